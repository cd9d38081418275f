"""Values: a table when small, and a heat map with statistics when large."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xlabench.backends.units import bytes_text, number_text, percent_text, telling_digits
from xlabench.core import Array, Literal
from xlabench.core.pytree import PyTree
from xlabench.views import colors
from xlabench.views.chart_svg import chart_html
from xlabench.views.heatmap import heatmap_html
from xlabench.views.hlo import shape_html
from xlabench.views.markup import (
    BUDGET,
    Content,
    Html,
    beside,
    facts,
    fold,
    heading,
    join,
    left_out,
    note,
    table,
    tag,
    within,
)
from xlabench.views.page import render
from xlabench.views.summary import Summary, as_real, histogram_chart, summarize

_IN_ORDER_UP_TO, _MAX_LEAVES = 4, 24
_MAX_ROWS, _MAX_COLUMNS, _MAX_PLANES, _MAX_CELLS = 20, 16, 8, 320

Index = tuple[int, ...]


def index_text(index: Sequence[int]) -> str:
    return f"[{', '.join(map(str, index))}]"


def element_text(array: Array, index: Index, digits: int = 4) -> str:
    return number_text(array[index].item(), digits)


def array_digits(array: Array) -> int:
    """Seven for a scalar, and for a small array as many as tell its values apart."""
    return 7 if array.size == 1 else telling_digits(array.ravel().tolist())


def fits_in_table(dimensions: Sequence[int]) -> bool:
    *leading, rows, columns = (1, 1, *dimensions)
    is_small = math.prod(leading) <= _MAX_PLANES and math.prod(dimensions) <= _MAX_CELLS
    return is_small and rows <= _MAX_ROWS and columns <= _MAX_COLUMNS


def grids(dimensions: Sequence[int], cell: Callable[[Index], Html], kind: str = "") -> Html:
    """A table of the last two dimensions for each index of the others."""
    rank = len(dimensions)
    *_, rows, columns = (1, 1, *dimensions)
    head = tag("tr", tag("th") if rank > 1 else None, [tag("th", str(j)) for j in range(columns)]) if rank else None

    def grid(plane: Index) -> Html:
        def row(i: int) -> Html:
            cells = [cell((*plane, i, j)[max(2 - rank, 0) :]) for j in range(columns)]
            return tag("tr", tag("th", str(i)) if rank > 1 else None, cells)

        label = tag("div.xb-legend", index_text(plane)[:-1], ", :, :]") if plane else None
        return tag("div", label, tag(f"table.xb-grid.{kind}", head, map(row, range(rows))))

    return tag("div.xb-facets", map(grid, np.ndindex(*dimensions[:-2])))


def value_table(array: Array) -> Html:
    real = as_real(array)
    digits = array_digits(array)
    largest = np.abs(real[np.isfinite(real)]).max(initial=0) or 1

    def cell(index: Index) -> Html:
        value, words = float(real[index]), element_text(array, index, digits)
        if not math.isfinite(value):
            return tag("td.special", words)
        shade = colors.tint(colors.BLUE if value < 0 else colors.ORANGE, round(8 * (abs(value) / largest)) * 0.04)
        return tag("td", words, style=f"background-color:{shade}")

    return grids(array.shape, cell)


def _statistics(array: Array, summary: Summary) -> Html:
    def first(found: Callable[[Array], Array], count: int) -> Content:
        if not count:
            return None
        index = np.unravel_index(np.argmax(found(array)), array.shape)
        return tag("span.bad", f"{count:,}, first at {index_text([int(i) for i in index])}")

    digits = telling_digits([summary.low, summary.high, summary.mean])
    figures = {"min": summary.low, "max": summary.high, "mean": summary.mean}
    texts = {name: number_text(value, digits) for name, value in figures.items()}
    texts["deviation"] = number_text(summary.deviation)
    of = " magnitude" if array.dtype.kind == "c" else ""
    moments = [(name + of, words) for name, words in texts.items() if summary.finite]
    zeros = percent_text(summary.zeros / array.size) if summary.zeros else None
    flaws = ("NaN", first(np.isnan, summary.nans)), ("infinite", first(np.isinf, summary.infinities))
    return facts([*moments, ("zeros", zeros), *flaws])


def _array_html(array: Array) -> Html:
    if array.size == 0:
        return tag("div.muted", "No elements.")
    if array.size <= _MAX_COLUMNS and fits_in_table(array.shape):
        return value_table(array)
    summary = summarize(array)
    picture = value_table(array) if fits_in_table(array.shape) else heatmap_html(array, summary)
    return join(_statistics(array, summary), beside(picture, chart_html(histogram_chart(summary))))


def leaves(literal: Literal) -> list[tuple[Index, Literal]]:
    """Each array or token inside, with its path through the tuples."""
    return [(path, functools.reduce(operator.getitem, path, literal)) for path, _ in literal.shape.leaves()]


def labelled_leaves(literal: Literal) -> list[tuple[str, Literal]]:
    """Each with its index in the tuples, and its path in the function's own result where that says more."""
    labelled = []
    for (index, leaf), path in zip(leaves(literal), PyTree.of(literal.tree).paths):
        label = index_text(index) if index else ""
        labelled.append((label if path.replace("][", ", ") == label else f"{label} {path}".strip(), leaf))
    return labelled


class FoldedLeaf(NamedTuple):
    """One leaf of a tuple."""

    line: Content
    draw: Callable[[], Content]
    rank: float = 0
    """Of many, the highest come first, so that those that are left out are not the ones that went wrong."""


def folded_leaves(parts: Sequence[FoldedLeaf]) -> Html:
    """The first is open, or all of a few."""
    ordered = sorted(parts, key=lambda part: -part.rank)[:_MAX_LEAVES] if len(parts) > _IN_ORDER_UP_TO else parts
    folds = (fold(part.line, part.draw(), is_open=i == 0 or len(parts) <= 3) for i, part in enumerate(ordered))
    shown = within(BUDGET // 2, folds)
    return join(shown, left_out(len(parts) - len(shown), "array", "Index the tuple to see one."))


def severity(literal: Literal) -> int:
    """2 with a NaN, 1 with an infinity, and otherwise 0."""
    arrays = [np.asarray(leaf) for _, leaf in leaves(literal) if leaf.shape.is_dense]
    flawed = [array for array in arrays if not np.isfinite(array).all()]
    return 2 if any(np.isnan(array).any() for array in flawed) else 1 if flawed else 0


def flaws_html(literal: Literal) -> Content:
    words = (None, " has infinities", " has NaN")[severity(literal)]
    return words and tag("span.bad", words)


def values_html(literal: Literal) -> Html:
    """Without a heading."""
    if literal.shape.is_sparse:
        indices, values = literal.entries()
        rows = [[index_text(index), element_text(values, (n,))] for n, index in enumerate(indices[:_MAX_ROWS].tolist())]
        rest = left_out(len(values) - len(rows), "value"), note("All else is zero.")
        return join(table(["index", ">value"], rows), rest)
    if not literal.shape.is_tuple:
        return _array_html(np.asarray(literal)) if literal.shape.is_array else note("No elements.")

    def part(label: str, leaf: Literal) -> FoldedLeaf:
        is_scalar = leaf.shape.is_array and leaf.shape.rank == 0
        remark = f" = {element_text(np.asarray(leaf), (), 7)}" if is_scalar else flaws_html(leaf)
        line = tag("span.muted", label, " "), shape_html(leaf.shape), remark
        return FoldedLeaf(line, lambda: values_html(leaf), severity(leaf))

    return folded_leaves([part(*each) for each in labelled_leaves(literal)])


@render.register
def _literal(literal: Literal) -> Html:
    shape = literal.shape
    title = f"tuple of {len(shape.elements)}" if shape.is_tuple else shape_html(shape)
    return join(heading(title, bytes_text(shape.byte_size)), values_html(literal))
