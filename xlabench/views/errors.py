"""Two values side by side, with how far apart they are."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from xlabench.backends.units import number_text
from xlabench.core import Array, ElementType, Error, Literal
from xlabench.evaluator.distance import Distance, as_double, chunks, distance
from xlabench.views.heatmap import color_range, facets, heatmap_html
from xlabench.views.hlo import shape_html
from xlabench.views.literal import (
    FoldedLeaf,
    element_text,
    fits_in_table,
    folded_leaves,
    index_text,
    labelled_leaves,
    leaves,
    value_table,
)
from xlabench.views.markup import Content, Html, beside, facts, join, note, tag
from xlabench.views.page import Picture
from xlabench.views.summary import summarize


def _ulps(actual: Array, reference: Array) -> Array:
    """The error is infinite where a NaN or an infinity meets anything else."""
    types = [ElementType.of(array.dtype).real for array in (actual, reference)]
    floats = [ml_dtypes.finfo(each.dtype) for each in types if each.is_float]
    with np.errstate(all="ignore"):
        if not floats and actual.dtype == reference.dtype and actual.itemsize == 8:
            # Doubles cannot tell large integers apart, and the unsigned difference cannot overflow.
            gap = np.subtract(np.maximum(actual, reference), np.minimum(actual, reference))
            return np.asarray(gap).astype(np.uint64).astype(np.float64)
        a, b = as_double(actual), as_double(reference)
        error = np.abs(a - b)
        if floats:
            coarser = min(floats, key=lambda info: info.nmant)
            exponent = np.frexp(np.maximum(np.abs(b), float(coarser.smallest_normal)))[1]
            error = np.ldexp(error, coarser.nmant + 1 - exponent)
        same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.where(np.isfinite(a) & np.isfinite(b), error, np.inf))


def ulps(actual: Array, reference: Array) -> Array:
    """Each element's error, in units of the last place of the coarser type."""
    errors = [_ulps(*runs) for runs in chunks(actual, reference, order="C")]
    return np.concatenate([np.zeros(0), *errors]).reshape(actual.shape)


def _pair_html(actual: Array, reference: Array, apart: Distance, titles: Sequence[str]) -> Html:
    if actual.size == 0:
        return note("No elements.")

    def panel(title: str, array: Array, span: tuple[float, float] | None = None) -> Content:
        picture = value_table(array) if fits_in_table(array.shape) else heatmap_html(array, summarize(array), 200, span)
        return tag("div.xb-legend", title), picture

    if not apart.unequal:
        return join(note("Every element is the same in both."), panel("", actual))
    errors = ulps(actual, reference)
    worst = tuple(map(int, np.unravel_index(np.argmax(errors), errors.shape)))
    values = " against ".join(element_text(array, worst, 9) for array in (actual, reference))
    figures = [
        ("relative L2 error", number_text(apart.relative, 3)),
        ("largest error", f"{number_text(float(errors[worst]), 3)} ulp"),
        ("elements that differ", f"{apart.unequal:,} of {actual.size:,}"),
        ("NaN or ∞ in one only", tag("span.bad", f"{apart.mismatched:,}") if apart.mismatched else None),
        (f"worst, at {index_text(worst)}", values),
    ]
    low, high = color_range(facets(reference, summarize(reference))[0])
    span = (low, high) if low < high else None
    pair = panel(titles[0], actual, span), panel(titles[1], reference, span)
    return join(facts(figures), beside(*pair, panel("error in ulps", errors)))


def side_by_side_view(actual: Literal, reference: Literal, titles: Sequence[str]) -> Picture:
    sizes = [[(index, leaf.dimensions) for index, leaf in side.shape.leaves()] for side in (actual, reference)]
    if sizes[0] != sizes[1]:
        raise Error(f"values side by side need the same dimensions, got {actual.shape} and {reference.shape}")
    lines, parts = [], []
    for (label, a), (_, b) in zip(labelled_leaves(actual), leaves(reference)):
        if a.shape.is_array and b.shape.is_array:
            arrays, label = (np.asarray(a), np.asarray(b)), label and f"{label} "
            apart = distance(arrays[:1], arrays[1:])
            count = f"{apart.unequal:,} of {a.shape.size:,} elements differ"
            lines.append(f"{label}{a.shape}: relative error {apart}, {count}")
            line = tag("span.muted", label), shape_html(a.shape), tag("span.muted", f" error {apart}")
            parts.append(FoldedLeaf(line, functools.partial(_pair_html, *arrays, apart, titles), apart.error))
    content = folded_leaves(parts) if len(parts) != 1 else parts[0].draw()
    return Picture(content, "\n".join(lines[:200]))


def side_by_side(actual: Any, reference: Any) -> Picture:
    """Draw two values beside the error of each element, in ulps of the coarser of their types.

    Args:
        actual, reference: Literals, arrays or tuples of them, with the same dimensions.

    Returns:
        A picture, which a notebook displays.

    Example:
        >>> xb.views.side_by_side(np.float32([1, 2]), np.float32([1, 2]))
        f32[2]{0}: relative error none, 0 of 2 elements differ
    """
    return side_by_side_view(Literal.of(actual), Literal.of(reference), ("actual", "reference"))
