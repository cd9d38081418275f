"""Sums of products over strided arrays: the one form that dots and convolutions are brought to."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import NamedTuple

from xlabench.ops import Site
from xlabench.ops.contraction import dot_indexing


class ContractionAxis(NamedTuple):
    """A loop, with its step in elements through each array. It is summed over if it does not move in the result."""

    size: int
    a: int = 0
    b: int = 0
    c: int = 0


class Contraction(NamedTuple):
    """c += a * b at each point of the axes, from a starting offset in each array."""

    axes: tuple[ContractionAxis, ...]
    a: int = 0
    b: int = 0
    c: int = 0

    @property
    def products(self) -> int:
        return count(self.axes)

    def swapped(self) -> Contraction:
        return Contraction(tuple(ContractionAxis(x.size, x.b, x.a, x.c) for x in self.axes), self.b, self.a, self.c)

    def nested(self, *inner: Contraction) -> Contraction:
        """Over the axes of all of them."""
        axes, a, b, c = zip(self, *inner)
        return Contraction(sum(axes, ()), sum(a), sum(b), sum(c))

    def share(self, part: int, parts: int, spacing: int) -> Contraction:
        """Some of the terms of each sum, with a result that lies `spacing` elements after the previous part's."""
        summed = [i for i, x in enumerate(self.axes) if not x.c]
        even = [i for i in summed if self.axes[i].size % parts == 0 or self.axes[i].size > 8 * parts]
        cut = max(even, key=lambda i: abs(self.axes[i].a)) if even else max(summed, key=lambda i: self.axes[i].size)
        axis = self.axes[cut]
        first, last = (axis.size * n // parts for n in (part, part + 1))
        axes = (*self.axes[:cut], axis._replace(size=last - first), *self.axes[cut + 1 :])
        return Contraction(axes, self.a + first * axis.a, self.b + first * axis.b, self.c + part * spacing)


def count(axes: Iterable[ContractionAxis]) -> int:
    return math.prod(axis.size for axis in axes)


def steps(axes: Sequence[ContractionAxis], array: str) -> list[tuple[int, int]]:
    """The size and stride in one array of axes that are listed innermost first, merged where they can be."""
    merged: list[tuple[int, int]] = []
    for axis in (axis for axis in axes if axis.size):
        stride = getattr(axis, array)
        if merged and stride == math.prod(merged[-1]):
            merged[-1] = (merged[-1][0] * axis.size, merged[-1][1])
        else:
            merged.append((axis.size, stride))
    return merged or [(1, 1)]


def run_length(axes: Sequence[ContractionAxis], array: str) -> int:
    """How many consecutive points of the axes are neighbours in an array."""
    size, stride = steps(axes, array)[0]
    return size if stride == 1 else 1


class Lanes(Enum):
    """What a vector's lanes run along."""

    COLUMNS = "columns"
    """Each element of a multiplies a vector of b, as in most products."""
    BOTH = "both"
    """Columns that move in a too, as the features of a depthwise convolution do, or the pixels of a blur."""
    DEPTH = "depth"
    """The terms of each sum, as suits a matrix times a few vectors."""


class Matrices(NamedTuple):
    """A contraction as a batch of matrix products. Each group lists its axes innermost first."""

    source: Contraction
    lanes: Lanes
    batch: tuple[ContractionAxis, ...]
    rows: tuple[ContractionAxis, ...]
    columns: tuple[ContractionAxis, ...]
    depth: tuple[ContractionAxis, ...]

    @staticmethod
    def of(source: Contraction, lanes: Lanes) -> Matrices:
        axes = [axis for axis in source.axes if axis.size != 1]
        kept = sorted((axis for axis in axes if axis.c), key=lambda axis: axis.c)
        columns = _neighbours_in_a(kept) if lanes is Lanes.BOTH else [axis for axis in kept if not axis.a]
        rows = [axis for axis in kept if not axis.b and axis not in columns]
        batch = [axis for axis in kept if axis.b and axis not in columns]
        # Packing reads b along the columns or else along the depth; failing that, a is read in its own order.
        order = "a" if run_length(columns, "b") > 1 else "b"
        depth = sorted((axis for axis in axes if not axis.c), key=lambda axis: abs(getattr(axis, order)))
        return Matrices(source, lanes, tuple(batch), tuple(rows), tuple(columns), tuple(depth))


def _neighbours_in_a(axes: Sequence[ContractionAxis]) -> list[ContractionAxis]:
    """Axes that together walk a's elements in order, up to enough for a few vectors."""
    chosen: list[ContractionAxis] = []
    while count(chosen) < 64 and (axis := next((x for x in axes if x.a == count(chosen)), None)):
        chosen.append(axis)
    return chosen


def dot_axes(site: Site, strides: Sequence[Sequence[int]], result_strides: Sequence[int]) -> list[ContractionAxis]:
    """One for each dimension of a dot's result, and then those that it sums over."""
    indexing = dot_indexing(site)
    a, b = (dict(zip(loops, own)) for loops, own in zip(indexing.operands, strides))
    loops = itertools.zip_longest(site.shape.dimensions + indexing.reduced, result_strides, fillvalue=0)
    return [ContractionAxis(size, a.get(loop, 0), b.get(loop, 0), c) for loop, (size, c) in enumerate(loops)]
