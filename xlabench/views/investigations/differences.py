"""Two programs' differences: the totals, then by line, scope and opcode, then each instruction."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from xlabench.analysis.rollup import merged_name, pattern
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

_ROWS, _OPEN_UP_TO, _DEEPEST = 12, 40, 16


def _colored(change: str) -> Content:
    return change and tag("span.bad" if change.startswith("+") else "span.good", change)


def _table(title: str, rows: Iterable[tuple[Content, Delta]], limit: int = _ROWS) -> Html:
    cells = [(key, each.texts[0], *map(_colored, each.texts[1:])) for key, each in rows]
    return table((title, *DELTA_COLUMNS), cells, limit=limit, noun=title)


def _scope_rows(scopes: Iterable[tuple[str, Delta]], level: int = 0) -> Iterator[tuple[Content, Delta]]:
    """Each scope's changes with those of all inside it, under its parent's. Repeated layers share a row."""
    layers: dict[str, list[tuple[str, str, Delta]]] = {}
    for scope, delta in scopes:
        name, _, rest = scope.partition("/")
        layers.setdefault(pattern(name), []).append((name, rest, delta))
    for members in layers.values():
        names, rests, deltas = zip(*members)
        label = tag("span", merged_name(dict.fromkeys(names)) or "no scope", style=f"margin-left:{14 * level}px")
        yield label, Delta.total(deltas)
        yield from _scope_rows([(rest, delta) for rest, delta in zip(rests, deltas) if rest], level + 1)


@render.register
def _program_diff(diff: ProgramDiff) -> Html:
    def line(source: Source | None) -> Content:
        return (source_label(source), " ", code(clip(diff.line_texts.get(source, ""), 70))) if source else "no line"

    totals = [
        (name, (figure_text(name, a), " → ", figure_text(name, b), " ", _colored(change_text(name, b - a))))
        for name, (a, b) in diff.totals.items()
        if a != b
    ]
    lines, scopes = diff.by_line(), diff.by_scope(_DEEPEST)
    count = sum(line.kind != "same" for part in diff.computations for line in part.lines)
    return join(
        heading(diff.after.name, diff.summary),
        note(diff.parting and str(diff.parting)),
        facts(totals),
        beside(
            _table("line", ((line(source), each) for source, each in lines.items())) if any(lines) else None,
            _table("scope", _scope_rows(scopes.items()), 3 * _ROWS) if any(scopes) else None,
            _table("opcode", ((code(opcode), each) for opcode, each in diff.by_opcode().items())),
        ),
        fold("Each instruction", diff_html(diff, budget=BUDGET * 3 // 4), is_open=count <= _OPEN_UP_TO),
    )
