"""What changed between two modules, as HLO with a sign on each line."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from xlabench.analysis.diff import ComputationDiff, Diff, DiffLine
from xlabench.core import plural
from xlabench.views.hlo import computation_fold, line_html, listing
from xlabench.views.markup import BUDGET, Html, byte_length, clip, heading, join, left_out, note, tag, within
from xlabench.views.page import render

_CONTEXT = 3
_OPEN_UP_TO, _WHOLE_UP_TO = 12, 30
_SIGNS = {"added": "+", "removed": "−", "changed": "~", "moved-in": "→", "moved-out": "←"}


@render.register
def _diff(diff: Diff) -> Html:
    return join(heading(diff.after.name, diff.summary), diff_html(diff))


def diff_html(diff: Diff, selected: str | None = None, budget: int = BUDGET) -> Html:
    """The computations that changed, the entry first. A small module is shown whole."""
    where = (selected or "").rpartition("/")[0]
    is_order = not any(diff.computations)  # Where nothing else changed, the order is what there is to see.
    is_small = diff.after.instruction_count <= _WHOLE_UP_TO
    context = {where, *(body.name for body in diff.after.bodies.values() if is_small and not body.binary_op)}
    parts = [part for part in diff.computations if part or part.name in context or (is_order and part.reordered)]
    parts.sort(key=lambda part: (part.name != diff.after.entry_name, part.name != where, part.after is None))
    folds = []
    for part in parts:
        side = part.after or part.before
        if budget < 5000 or side is None:
            break
        rows = list(_rows(_with_moves(part) if is_order else part, selected))
        shown = within(budget * 3 // 4, (_row_html(row, selected) for row in rows))
        is_open = part is parts[0] or part.name == where or (len(parts) <= _OPEN_UP_TO and part.after is not None)
        content = [*shown, left_out(len(rows) - len(shown), "line")]
        folds.append(computation_fold(side.module, side.body, _remark(part), content, is_open=is_open))
        budget -= byte_length(folds[-1])
    unchanged = len(diff.computations) - len(parts)
    return listing(
        folds,
        left_out(len(parts) - len(folds), "changed computation"),
        [note(clip(line, 400).replace(" -> ", " → ")) for line in diff.header[:10]],
        note(plural(unchanged, "computation"), " unchanged.") if unchanged else None,
    )


def _remark(part: ComputationDiff) -> str:
    counts = Counter(line.kind for line in part.lines if line.kind != "same")
    state = ["new"] if part.before is None else ["gone"] if part.after is None else []
    changes = [f"{count:,} {kind.replace('-', ' ')}" for kind, count in counts.items()]
    return ", ".join(state + changes) or ("reordered" if part.reordered else "unchanged")


def _with_moves(part: ComputationDiff) -> ComputationDiff:
    """With the fewest lines marked whose moving explains the new order."""
    if not part.reordered or part.before is None:
        return part
    places = {node.name: place for place, node in enumerate(part.before.body.nodes)}
    old = [places[line.before.name] if line.before else -1 for line in part.lines]
    stayed = _longest_rising(old)

    def moved(line: DiffLine, place: int) -> DiffLine:
        return line._replace(kind="changed", details=(f"was line {old[place] + 1:,}, now {place + 1:,}",))

    return replace(part, lines=tuple(line if i in stayed else moved(line, i) for i, line in enumerate(part.lines)))


def _longest_rising(values: Sequence[int]) -> set[int]:
    """The places of a longest subsequence that rises."""
    ends: list[int] = []
    before: list[int | None] = []
    for place, value in enumerate(values):
        length = bisect.bisect_left(ends, value, key=values.__getitem__)
        before.append(ends[length - 1] if length else None)
        ends[length : length + 1] = [place]
    found, last = set(), ends[-1] if ends else None
    while last is not None:
        found.add(last)
        last = before[last]
    return found


def _rows(part: ComputationDiff, selected: str | None) -> Iterator[DiffLine | int]:
    """The lines near a change, with the length of each run of others."""
    marked = (i for i, line in enumerate(part.lines) if line.kind != "same" or _is(line, selected))
    near = {i + step for i in marked for step in range(-_CONTEXT, _CONTEXT + 1)}
    for is_near, group in itertools.groupby(enumerate(part.lines), lambda pair: pair[0] in near):
        lines = [line for _, line in group]
        yield from lines if is_near or len(lines) <= _CONTEXT or len(part.lines) <= _WHOLE_UP_TO else [len(lines)]


def _is(line: DiffLine, selected: str | None) -> bool:
    return selected is not None and line.after is not None and line.after.path == selected


def _row_html(row: DiffLine | int, selected: str | None) -> Html:
    if isinstance(row, int):
        return tag("div.xb-line.muted", f"⋯ {row:,} unchanged")
    is_gone = row.kind in ("removed", "moved-out")
    instruction = row.before if is_gone else row.after
    assert instruction is not None
    if row.kind == "same":
        return line_html(instruction, selected)
    sign = tag("del" if is_gone else "ins", _SIGNS[row.kind], title=row.kind.replace("-", " "))
    remark = details_html(row.details) if row.kind != "moved-in" else None
    return line_html(instruction, selected, row.kind, sign, remark, is_gone=is_gone)


def details_html(details: Sequence[str]) -> Html | None:
    return tag("span.xb-remark", clip("; ".join(details), 400).replace(" -> ", " → ")) if details else None
