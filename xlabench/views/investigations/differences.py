"""Two programs' differences: the totals, then by line, scope and opcode, then each instruction."""

from __future__ import annotations

from collections.abc import Iterable

from xlabench.investigate.differences import DELTA_COLUMNS, Delta, ProgramDiff, change_text, figure_text
from xlabench.ir import Source
from xlabench.views.diff import diff_html
from xlabench.views.links import source_label
from xlabench.views.markup import (
    BUDGET,
    Content,
    Html,
    beside,
    clip,
    code,
    facts,
    fold,
    heading,
    join,
    note,
    table,
    tag,
)
from xlabench.views.page import render

_ROWS, _OPEN_UP_TO = 12, 40


def _colored(change: str) -> Content:
    return change and tag("span.bad" if change.startswith("+") else "span.good", change)


def _table(title: str, rows: Iterable[tuple[Content, Delta]], limit: int = _ROWS) -> Html:
    cells = [(key, each.texts[0], *map(_colored, each.texts[1:])) for key, each in rows]
    return table((title, *DELTA_COLUMNS), cells, limit=limit, noun=title)


def _scope_tree(diff: ProgramDiff) -> list[tuple[Content, Delta]]:
    """Each scope's changes with those of all inside it, under its parent's."""
    places: dict[tuple[str, ...], tuple[int, ...]] = {(): ()}
    rows: dict[tuple[int, ...], tuple[Content, Delta]] = {}
    for level in range(max((scope.count("/") + 1 for scope in diff.by_scope()), default=0)):
        for scope, delta in diff.by_scope(level + 1).items():
            if len(path := tuple(scope.split("/"))) > level and path[:-1] in places:
                places[path] = (*places[path[:-1]], len(rows))
                rows[places[path]] = tag("span", path[-1] or "no scope", style=f"margin-left:{14 * level}px"), delta
    return [rows[place] for place in sorted(rows)]


@render.register
def _program_diff(diff: ProgramDiff) -> Html:
    def line(source: Source | None) -> Content:
        return (source_label(source), " ", code(clip(diff.line_texts.get(source, ""), 70))) if source else "no line"

    totals = [
        (name, (figure_text(name, a), " → ", figure_text(name, b), " ", _colored(change_text(name, b - a))))
        for name, (a, b) in diff.totals.items()
        if a != b
    ]
    lines = diff.by_line()
    count = sum(line.kind != "same" for part in diff.computations for line in part.lines)
    return join(
        heading(diff.after.name, diff.summary),
        note(diff.parting and str(diff.parting)),
        facts(totals),
        beside(
            _table("line", ((line(source), each) for source, each in lines.items())) if any(lines) else None,
            _table("scope", _scope_tree(diff), 3 * _ROWS) if any(diff.by_scope()) else None,
            _table("opcode", ((code(opcode), each) for opcode, each in diff.by_opcode().items())),
        ),
        fold("Each instruction", diff_html(diff, budget=BUDGET * 3 // 4), is_open=count <= _OPEN_UP_TO),
    )
