"""Links to instructions, and to the lines of the user's code that they came from."""

import linecache
from collections.abc import Sequence
from pathlib import PurePath

from xlabench.ir import Instruction, Source
from xlabench.ir.metadata import users_frame
from xlabench.views.markup import Html, clip, code, join, left_out, note, tag

_MOST_CALLERS = 12


def link(instruction: Instruction | str, selected: str | None = None) -> Html:
    """An instruction's name, from its handle or path. A click on it in the workbench selects it."""
    path = instruction if isinstance(instruction, str) else instruction.path
    label = path.rpartition("/")[2] if isinstance(instruction, str) else instruction.label
    return tag("code.xb-link.on" if path == selected else "code.xb-link", clip(label, 80), data_i=path)


def links(instructions: Sequence[Instruction | str], most: int = 24) -> Html:
    rest = f" and {len(instructions) - most:,} more" if len(instructions) > most else ""
    return join(Html(", ".join(map(link, instructions[:most]))), rest)


def source_place(source: Source) -> str:
    """`model.py:12`, without the folders."""
    return str(source) if source.is_in_cell else f"{clip(PurePath(source.file).name, 40)}:{source.line}"


def source_label(source: Source | None) -> Html:
    if source is None:
        return Html()
    return tag("span.src", source_place(source), title=clip(source.text, 120) or source.function or None)


def callers_html(instruction: Instruction) -> Html:
    """Its line, which unfolds to the calls that led there, each with its text where that is known."""
    source, stack = instruction.source, instruction.stack
    if source is None:
        return Html()
    callers = stack[stack.index(source) + 1 :]
    own = [frame for frame in callers if users_frame([frame, source]) == frame]  # Not a library's, unless all are.
    if not own:
        return source_label(source)

    def caller(frame: Source) -> Html:
        # A file is read only for a function that was traced here: HLO text may name any path.
        text = linecache.getline(frame.file, frame.line).strip() if instruction.module.function else frame.text
        function = f" in {frame.function} " if frame.function else " "
        return tag("div", "from ", source_label(frame), function, code(clip(text, 90)))

    rows = list(map(caller, own[:_MOST_CALLERS]))
    more = left_out(len(own) - len(rows), "caller")
    return tag("details.xb-callers", tag("summary", source_label(source), title="Show its callers"), rows, more)


def line_label(instructions: Sequence[Instruction]) -> Html:
    """The line that some instructions share, with its text where that is known."""
    first = instructions[0]
    text = tag("code", clip(first.source_text, 70)) if first.source_text else links(instructions, 2)
    return join(callers_html(first) or tag("span.muted", "no line"), " ", text)


def origin_html(instruction: Instruction) -> Html | None:
    """Its scope and its line, with the callers a click away."""
    if not instruction.source and not instruction.scope:
        return None
    phase = "" if instruction.phase == "forward" else f" ({instruction.phase})"
    scope = ["In ", tag("b", clip(instruction.scope, 200)), phase, " "] if instruction.scope else None
    text = tag("code", clip(instruction.source_text, 120)) if instruction.source_text else None
    return note(scope, callers_html(instruction), " ", text)
