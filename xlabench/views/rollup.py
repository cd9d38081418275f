"""Figures by scope and by line, as a tree that folds."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from xlabench.analysis.rollup import ScopeTree, scope_tree
from xlabench.ir import Instruction, Source
from xlabench.views.links import line_label
from xlabench.views.markup import Content, Html, clip, left_out, meter, tag

_ROWS, _MOST_ROWS = 12, 600
_OPEN_SHARE, _MOST = 0.3, 0.75
"""Of the whole, from which a scope starts open: in the first two levels, and below them."""

Figures = Iterable[tuple[Instruction, float]]
Combined = Callable[[Iterable[float]], float]


def rollup_html(figures: Figures, show: Callable[[float], str], combined: Combined = sum) -> Html:
    """Scopes, with repeated layers merged, and in each its lines. Empty if no instruction has a scope or a line."""
    tree = scope_tree(((each, figure) for each, figure in figures if figure), combined)
    if not tree.children and not any(each.source for each, _ in tree.own):
        return Html()
    return tag("div.xb-tree", _TreeWriter(tree, show, combined).inside(tree, 0))


def grouped_html(groups: Mapping[str, Figures], show: Callable[[float], str]) -> Html:
    """A tree whose top level is some groups, each with scopes of its own."""
    parts = tuple(replace(scope_tree(figures), name=name) for name, figures in groups.items())
    tree = ScopeTree("", sum(part.figure for part in parts), 1, parts, ())
    return tag("div.xb-tree", _TreeWriter(tree, show, sum).inside(tree, 0))


class _TreeWriter:
    def __init__(self, root: ScopeTree, show: Callable[[float], str], combined: Combined) -> None:
        self._show, self._combined, self._room = show, combined, _MOST_ROWS
        parts = [abs(child.figure) for child in root.children] + [abs(figure) for _, figure in root.own]
        self._whole = combined([part for part in parts if math.isfinite(part)] or [0]) or 1

    def inside(self, tree: ScopeTree, depth: int) -> Content:
        lines: dict[Source | None, list[tuple[Instruction, float]]] = {}
        for instruction, figure in sorted(tree.own, key=lambda pair: -abs(pair[1])):
            lines.setdefault(instruction.source, []).append((instruction, figure))
        parts: list[tuple[float, ScopeTree | list[Instruction]]] = [(child.figure, child) for child in tree.children]
        parts += [(self._combined(f for _, f in own), [each for each, _ in own]) for own in lines.values()]
        parts = [part for part in parts if part[0]]
        shown = sorted(parts, key=lambda part: -abs(part[0]))[: max(min(_ROWS, self._room), 0)]
        self._room -= len(shown)
        rows = [self._scope(part, depth) if isinstance(part, ScopeTree) else self._line(f, part) for f, part in shown]
        return rows, left_out(len(parts) - len(shown), "smaller part")

    def _scope(self, tree: ScopeTree, depth: int) -> Html:
        name = tag("b", clip(tree.name, 60)), tag("span.muted", f" × {tree.repeats}") if tree.repeats > 1 else None
        if not tree.children and all(each.argument for each, _ in tree.own):
            return tag("div", self._row(name, tree.figure))
        is_open = bool(tree.children) and abs(tree.figure) >= self._whole * (_OPEN_SHARE if depth < 2 else _MOST)
        content = tag("div", self.inside(tree, depth + 1))
        return tag("details", tag("summary", self._row(name, tree.figure)), content, open=is_open)

    def _line(self, figure: float, instructions: list[Instruction]) -> Html:
        return tag("div", self._row(line_label(instructions), figure))

    def _row(self, label: Content, figure: float) -> Html:
        cells = tag("span.name", label), " ", tag("span.num", self._show(figure)), meter(abs(figure) / self._whole)
        return tag("span.xb-row", cells)
