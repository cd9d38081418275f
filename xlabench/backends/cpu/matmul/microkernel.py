"""The microkernel: the innermost loop of a matrix product, which keeps a tile of sums in registers."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from xlabench.backends.cpu.kernel import SharedRoutine
from xlabench.backends.cpu.llvm import I64, Function, Unit, Val
from xlabench.backends.cpu.matmul.contraction import Lanes
from xlabench.backends.cpu.matmul.vectors import Load, Vectors, entry
from xlabench.core import ElementType

LOOKAHEAD = 8
"""How many rows past a tile's own it reads the offsets of, to fetch them early."""

UNROLL = 4

_COMING_TURNS = 4
_ROOM_TO_PREFETCH = 16
"""Multiply-adds in a turn of the loop."""


class Tile(NamedTuple):
    lanes: Lanes
    rows: int
    vectors: int
    """In each row."""
    masked: bool = False
    """Whether the last vector may reach past the end of an operand."""
    streams: bool = False
    """Whether b's rows lie so far apart that the processor would not fetch them in time by itself."""
    unrolled: bool = False
    dense_a: bool = False
    """Whether a's elements are neighbours within each unrolled turn, so that only the first needs the table."""
    dense_b: bool = False
    """Whether b is a packed panel of just this tile's width, likewise."""

    def __str__(self) -> str:
        flags = [flag for flag in self._fields[3:] if getattr(self, flag)]
        return ".".join([f"{self.rows}x{self.vectors}", self.lanes.value, *flags])

    @property
    def cycles(self) -> float:
        """For one turn of the loop, with two multiply-adds and two loads a cycle, and a latency of four."""
        sums = self.rows * self.vectors
        loads = (sums if self.lanes is Lanes.BOTH else self.rows) + self.vectors
        return max(sums / 2, loads / 2, 4) + loads / 16


@functools.cache
def microkernel(tile: Tile, vectors: Vectors, stored: ElementType) -> SharedRoutine:
    symbol = f"microkernel.{stored}.{vectors}.{tile}"
    return SharedRoutine.of(write_microkernel(Unit(vectors.host), symbol, tile, vectors, vectors.loader(stored)))


def write_microkernel(unit: Unit, name: str, tile: Tile, vectors: Vectors, load: Load, linkage: str = "") -> Function:
    """sums[i, j] (+)= the sum over k of a[rows[i] + a_depth[k]] * b[b_start + j + b_depth[k]].

    With offsets from tables it reads any layout in place, and a convolution's windows too. Whatever the lanes run
    along must be neighbours in memory, and is not looked up.
    """
    f = Function(unit, name, "a rows a_depth b b_columns b_depth sums", "b_start stride depth columns adds", linkage)
    *_, sums, _, stride, _, _, adds = f.parameters
    totals = _along_depth(f, tile, vectors) if tile.lanes is Lanes.DEPTH else _along_columns(f, tile, vectors, load)
    rows = [f.address(vectors.element, sums, stride * i) for i in range(tile.rows)]
    targets = [f.address(totals[0].type, row, j) for row in rows for j in range(tile.vectors)]
    # At most one turn. Adding the earlier blocks last, and not starting from them, keeps the error small.
    with f.loop(0, f.intrinsic("smin", adds, 1), carried=totals) as added:
        added.next = [x + f.load(x.type, target) for x, target in zip(added.values, targets)]
    for total, target in zip(added.values, targets):
        f.store(total, target)
    return f


def _along_columns(f: Function, tile: Tile, vectors: Vectors, load: Load) -> list[Val]:
    a, rows, a_depth, b, _, b_depth, _, b_start, _, depth, columns, _ = f.parameters
    element, lanes = vectors.element, vectors.lanes
    starts = range(0, tile.vectors * lanes, lanes)
    mask = f.first_lanes(columns - starts[-1], lanes) if tile.masked else None

    def load_row(pointer: Val) -> list[Val]:
        return [f.load_at(vectors.type, pointer, j, mask if j == starts[-1] else None) for j in starts]

    def load_b(offset: Val) -> list[Val]:
        if mask:
            return [load(f, b, offset + j, lanes, mask if j == starts[-1] else None) for j in starts]
        row = load(f, b, offset, len(starts) * lanes, None)
        return [f.shuffle(row, None, range(j, j + lanes)) for j in starts]

    a_rows = [f.address(element, a, entry(f, rows, i)) for i in range(tile.rows)]

    def turn(k: Val, step: int, so_far: Sequence[Val]) -> list[Val]:
        """At depth k + step. The steps of an unrolled turn become displacements in the addresses."""
        a_offset = entry(f, f.address(I64, a_depth, k), 0 if tile.dense_a else step)
        displacement = step if tile.dense_a else 0
        pointers = [f.address(element, f.address(element, row, a_offset), displacement) for row in a_rows]
        if tile.dense_b:
            first = f.address(element, b, k * (len(starts) * lanes))
            right = load_row(f.address(element, first, step * len(starts) * lanes))
        else:
            right = load_b(b_start + entry(f, f.address(I64, b_depth, k), step))
        if tile.lanes is Lanes.COLUMNS and len(so_far) >= _ROOM_TO_PREFETCH:
            coming = entry(f, f.address(I64, rows, tile.rows), (k + step) & (LOOKAHEAD - 1))
            f.prefetch(f.address(element, a, coming + a_offset))
        if tile.streams:
            first = f.address(element, b, b_start)
            coming = f.address(element, first, entry(f, f.address(I64, b_depth, _COMING_TURNS + step), k))
            for j in starts[:: 64 // vectors.host.vector_bytes]:
                f.prefetch(f.address(element, coming, j))
        totals, products = iter(so_far), []
        for pointer in pointers:
            is_vector = tile.lanes is Lanes.BOTH
            left = load_row(pointer) if is_vector else [f.splat(f.load(element, pointer), lanes)] * tile.vectors
            products += [vectors.multiply_add(f, x, y, next(totals)) for x, y in zip(left, right)]
        return products

    totals, unroll = [f.const(vectors.type, 0)] * (tile.rows * tile.vectors), UNROLL if tile.unrolled else 1
    whole = depth & -unroll if tile.unrolled else 0
    spans: list[tuple[Val | int, Val | int, int]] = [(0, whole, unroll)] if tile.unrolled else []
    for start, stop, count in [*spans, (whole, depth, 1)]:
        with f.loop(start, stop, count, totals) as k:
            k.next = functools.reduce(lambda so_far, step: turn(k.index, step, so_far), range(count), k.values)
        totals = k.values
    return totals


def _along_depth(f: Function, tile: Tile, vectors: Vectors) -> list[Val]:
    a, rows, a_depth, b, b_columns, b_depth, _, b_start, _, depth, _, _ = f.parameters
    element, lanes = vectors.element, vectors.lanes
    a, b = f.address(element, a, entry(f, a_depth, 0)), f.address(element, b, entry(f, b_depth, 0))
    b = f.address(element, b, b_start - entry(f, b_columns, 0))
    a_rows = [f.address(element, a, entry(f, rows, i)) for i in range(tile.rows)]
    b_rows = [f.address(element, b, entry(f, b_columns, j)) for j in range(tile.vectors)]

    def added(totals: list[Val], k: Val, mask: Val | None) -> list[Val]:
        left, right = ([f.load_at(vectors.type, p, k, mask) for p in side] for side in (a_rows, b_rows))
        remaining = iter(totals)
        return [vectors.multiply_add(f, x, y, next(remaining)) for x in left for y in right]

    whole = depth & -lanes
    with f.loop(0, whole, lanes, [f.const(vectors.type, 0)] * (tile.rows * tile.vectors)) as k:
        k.next = added(k.values, k.index, None)
    totals = added(k.values, whole, f.first_lanes(depth - whole, lanes)) if tile.masked else k.values
    return [_sum_of_lanes(f, total) for total in totals]


def _sum_of_lanes(f: Function, value: Val) -> Val:
    while (half := value.lanes // 2) > 0:
        value = f.shuffle(value, None, range(half)) + f.shuffle(value, None, range(half, 2 * half))
    return f.lane_zero(value)
