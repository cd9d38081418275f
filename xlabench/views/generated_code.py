"""The code that a backend generated, kernel by kernel."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from xlabench.backends.executable import Executable
from xlabench.views import units
from xlabench.views.hlo import shape_html
from xlabench.views.markup import (
    BUDGET,
    Content,
    Html,
    escape,
    facts,
    fold,
    heading,
    join,
    left_out,
    link,
    links,
    note,
    tag,
    within,
)
from xlabench.views.page import render

_MAX_LINES = 500
_TOKEN = re.compile(
    r"(//.*|^\s*;.*|^#.*)|\b(define|declare|br|ret|call|phi|load|store|extern|void|for|if|else|while|return|const|__\w+__)\b",
    re.MULTILINE,
)


def source_html(source: str) -> Html:
    """LLVM IR or CUDA C++, with comments and keywords set off."""
    lines = source.splitlines()
    pieces = _TOKEN.split("\n".join(line[:200] for line in lines[:_MAX_LINES]))
    marked = [
        tag(kind, piece) if kind else escape(piece, len(piece))
        for piece, kind in zip(pieces, ["", "i", "b"] * len(pieces))
        if piece
    ]
    return join(tag("pre.xb-code", marked), left_out(len(lines) - _MAX_LINES, "line", "`.source` has them all."))


def sources_html(
    sources: Mapping[str, str], selected: str | None = None, about: Callable[[str], Content] | None = None
) -> Html:
    """The selected kernel's code, or else the first one's, and a list of the others."""
    if not sources:
        return note("No code was generated.")
    shown = selected if selected and selected in sources else next(iter(sources))
    others = within(BUDGET // 8, (join(link(path, shown), "\N{EM SPACE}") for path in sources))
    kernels = join(others, left_out(len(sources) - len(others), "kernel"))
    return join(
        fold(units.count(len(sources), "kernel"), kernels, is_open=len(sources) <= 24) if len(sources) > 1 else None,
        heading(link(shown), units.count(sources[shown].count("\n") + 1, "line")),
        about(shown) if about else None,
        source_html(sources[shown]),
    )


def fallbacks_html(executable: Executable) -> Html | None:
    return note("Left to the evaluator: ", links(executable.fallbacks)) if executable.fallbacks else None


@render.register
def _executable(executable: Executable) -> Html:
    """Without the code, which depends on the machine."""
    module = executable.module
    parameters = [(each.name, shape_html(each.shape)) for each in module.entry.parameters]
    return join(
        heading(
            module.name, f"compiled for {executable.backend}", units.count(module.instruction_count, "instruction")
        ),
        facts([*parameters[:12], ("result", shape_html(module.signature.result))]),
        left_out(len(parameters) - 12, "parameter"),
        fallbacks_html(executable),
    )
