"""The map between an element's logical index and its offset in memory."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xlabench.core.errors import ShapeError
from xlabench.core.integers import ceil_div, round_up
from xlabench.core.layout import COMBINE, Layout


class _TileLevel(NamedTuple):
    """One tile, applied to the most minor dimensions."""

    added: int
    """Dimensions of size 1 put in front, where the tile has more than the array."""
    groups: tuple[tuple[int, ...], ...]
    """For each of the tile's sizes, those of the dimensions that `*` folds into it."""
    sizes: tuple[int, ...]


class OffsetMap:
    """Works on integers and on integer arrays that broadcast together, and allocates nothing of the array's size."""

    def __init__(self, dimensions: tuple[int, ...], layout: Layout) -> None:
        if layout.is_sparse:
            raise ShapeError(f"the elements of a {layout} array have no fixed offsets")
        self._dimensions, self._layout = dimensions, layout
        sizes = [(layout.padded_dimensions or dimensions)[d] for d in layout.major_to_minor]
        self._tilings = []
        for tile in layout.tiles:
            added = max(len(tile) - len(sizes), 0)
            sizes = [1] * added + sizes
            ends = [i + 1 for i, n in enumerate(tile) if n != COMBINE]
            groups = tuple(tuple(sizes[-len(tile) :][start:end]) for start, end in zip([0, *ends], ends))
            inner = tuple(n for n in tile if n != COMBINE)
            sizes[-len(tile) :] = [*(ceil_div(math.prod(group), n) for group, n in zip(groups, inner)), *inner]
            self._tilings.append(_TileLevel(added, groups, inner))
        self._sizes = sizes
        self.size = round_up(math.prod(sizes), layout.tail_alignment)
        """The number of elements in memory, padding included."""

    def offsets(self, index: Sequence[Any]) -> Any:
        """The offsets of the elements at an index, given as an integer or an array for each dimension."""
        place = [index[d] for d in self._layout.major_to_minor]
        for added, groups, sizes in self._tilings:
            place = [0] * added + place
            folded = []
            for group in reversed(groups):
                folded.append(_ravel(place[-len(group) :], group))
                del place[-len(group) :]
            outer, inner = zip(*map(divmod, reversed(folded), sizes))
            place += [*outer, *inner]
        return _ravel(place, self._sizes)

    def indices(self, offsets: Any) -> tuple[tuple[Any, ...], Any]:
        """The index at each offset, one array for each dimension, and a mask that is false at padding."""
        held = (offsets >= 0) & (offsets < math.prod(self._sizes))
        place = _unravel(offsets, self._sizes)
        for added, groups, sizes in reversed(self._tilings):
            n = len(sizes)
            place, outers, inners = place[: -2 * n], place[-2 * n : -n], place[-n:]
            for group, size, outer, inner in zip(groups, sizes, outers, inners):
                folded = outer * size + inner
                held = held & (folded < math.prod(group))
                place += _unravel(folded, group)
            del place[:added]
        index = tuple(place[p] for p in self._layout.logical_to_physical)
        for i, size in zip(index, self._dimensions):
            held = held & (i < size)
        return index, held

    def table(self) -> NDArray[np.intp]:
        """Every element's offset, in an array of the logical dimensions."""
        return np.broadcast_to(self.offsets(np.indices(self._dimensions, sparse=True)), self._dimensions)


def _ravel(index: Sequence[Any], sizes: Sequence[int]) -> Any:
    offset = 0
    for i, size in zip(index, sizes):
        offset = offset * size + i
    return offset


def _unravel(offset: Any, sizes: Sequence[int]) -> list[Any]:
    index = []
    for size in reversed(sizes):
        offset, i = divmod(offset, size or 1)
        index.append(i)
    return index[::-1]


def same_offsets(sizes: tuple[int, ...], layout: Layout, new_sizes: tuple[int, ...], new_layout: Layout) -> bool:
    """Whether a reshape leaves every element where it is. With padding or tiles, only if nothing changes."""
    if layout.is_permutation and new_layout.is_permutation and layout.memory_space == new_layout.memory_space:
        return 0 in sizes or _runs(sizes, layout) == _runs(new_sizes, new_layout)
    return (sizes, layout) == (new_sizes, new_layout)


def strides(sizes: tuple[int, ...], minor_to_major: tuple[int, ...]) -> tuple[int, ...]:
    steps, step = [0] * len(sizes), 1
    for dimension in minor_to_major:
        steps[dimension] = step
        step *= sizes[dimension]
    return tuple(steps)


def _runs(sizes: tuple[int, ...], layout: Layout) -> list[tuple[int, int]]:
    """Sizes and strides with every two dimensions merged that can be. Equal runs mean equal offsets throughout."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(sizes, strides(sizes, layout.minor_to_major)):
        if size != 1:
            merges = runs and runs[-1][1] == size * stride
            runs.append((runs.pop()[0] * size if merges else size, stride))
    return runs
