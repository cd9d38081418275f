"""Packing: routines that move blocks between strided arrays and the dense panels that the microkernel works on."""

import functools
import math

from xlabench.backends.cpu.kernel import SharedRoutine
from xlabench.backends.cpu.llvm import I1, I8, I64, Function, Unit, Val, vector
from xlabench.backends.cpu.loops.conversions import convert, memory_type
from xlabench.backends.cpu.matmul.vectors import Load, Vectors, entry, runs
from xlabench.core import ElementType

_PACK = "panel source row_offsets column_offsets", "offset stride rows columns run skipped"


@functools.cache
def pack(stored: ElementType, vectors: Vectors, width: int) -> SharedRoutine:
    name = f"pack.{stored}.{vectors}.{width or 'transposed'}"
    return SharedRoutine.of(write_pack(Unit(vectors.host), name, vectors, width, vectors.loader(stored)))


def write_pack(unit: Unit, name: str, vectors: Vectors, width: int, load: Load, linkage: str = "") -> Function:
    """panel[i, j] = source[offset + row_offsets[i] + column_offsets[j]], for panels of a width, or 0 to transpose."""
    f = Function(unit, name, *_PACK, linkage)
    if not width:
        _pack_transposed(f, vectors, load)
        return f
    panel, source, row_offsets, column_offsets, offset, _, rows, columns, run, skipped = f.parameters
    is_whole = f.compare("sge", f.intrinsic("smin", columns, run - skipped), width)
    start = offset + entry(f, column_offsets, 0)
    with f.when(is_whole), f.loop(0, rows) as i:
        row = load(f, source, start + entry(f, row_offsets, i.index), width, None)
        f.store_at(row, panel, i.index * width)
    with f.when(is_whole ^ 1):
        _pack(f, vectors, load)
    return f


def _pack(f: Function, vectors: Vectors, load: Load) -> None:
    """Where columns are neighbours in runs."""
    panel, source, row_offsets, column_offsets, offset, stride, rows, columns, run, skipped = f.parameters
    element, lanes = vectors.element, vectors.lanes
    with runs(f, skipped, columns, run) as (first, last):
        whole = first + ((last - first) & -lanes)
        rest = f.first_lanes(last - whole, lanes)
        # Lanes past the last column are cleared, because stale subnormal numbers would be slow.
        written = f.first_lanes(stride - whole, lanes)
        shift = offset + (entry(f, column_offsets, first) - first)
        with f.loop(0, rows) as i:
            start = entry(f, row_offsets, i.index) + shift
            target = f.address(element, panel, i.index * stride)
            with f.loop(first, whole, lanes) as j:
                f.store_at(load(f, source, start + j.index, lanes, None), target, j.index)
            with f.when(f.compare("slt", whole, last)):
                f.store_at(load(f, source, start + whole, lanes, rest), target, whole, written)


def _pack_transposed(f: Function, vectors: Vectors, load: Load) -> None:
    """Where rows are neighbours in runs. It may go on for almost a vector's rows and columns more."""
    panel, source, row_offsets, column_offsets, offset, stride, rows, columns, run, skipped = f.parameters
    element, lanes = vectors.element, vectors.lanes
    square = f.stack(lanes * vectors.host.vector_bytes)
    with f.loop(0, columns, lanes) as j, runs(f, skipped, rows, run) as (first, last), f.loop(first, last, lanes) as i:
        start, left = offset + entry(f, row_offsets, i.index), last - i.index
        offsets = f.address(I64, column_offsets, j.index)

        def stage(n: Val | int, mask: Val | None) -> None:
            value = load(f, source, start + entry(f, offsets, n), lanes, mask)
            f.store(value, f.address(vectors.type, square, n))

        # Masks are slow, and on narrow elements they are much code.
        with f.when(f.compare("sge", left, lanes)):
            for n in range(lanes):
                stage(n, None)
        with f.when(f.compare("slt", left, lanes)), f.loop(0, lanes) as each:
            stage(each.index, f.first_lanes(left, lanes))
        target = f.address(element, panel, i.index * stride + j.index)
        for row in f.transposed([f.load(vectors.type, f.address(vectors.type, square, n)) for n in range(lanes)]):
            f.store(row, target)
            target = f.address(element, target, stride)


FINISH = "buffers result sums row_offsets", "stride rows columns offset ahead"
"""The parameters of a function that gives sums[i, j] to the result's element `offset + row_offsets[i] + j`.

The next call will be for the elements that are `ahead` of these, so it fetches their memory early.
"""


@functools.cache
def store(stored: ElementType, vectors: Vectors) -> SharedRoutine:
    """Finish sums that need no more than rounding."""
    f = Function(Unit(vectors.host), f"store.{stored}.{vectors}", *FINISH)
    _, result, sums, row_offsets, stride, rows, columns, offset, ahead = f.parameters
    element, lanes = vectors.element, vectors.lanes
    whole = columns & -lanes
    rest = f.first_lanes(columns - whole, lanes)
    with f.loop(0, rows) as i:
        source = f.address(element, sums, i.index * stride)
        target = f.address(memory_type(stored), result, offset + entry(f, row_offsets, i.index))

        def move(j: Val, mask: Val | None = None) -> None:
            value = convert(f, vectors.load(f, vectors.wide, source, j), vectors.wide, stored)
            f.store(value, place := f.address(value.element, target, j), mask)
            f.prefetch(f.address(value.element, place, ahead), writes=True)

        with f.loop(0, whole, lanes) as j:
            move(j.index)
        with f.when(f.compare("slt", whole, columns)):
            move(whole, rest)
    return SharedRoutine.of(f)


@functools.cache
def find_non_finite(stored: ElementType, vectors: Vectors) -> SharedRoutine:
    """Set a byte if an element in a range is infinite or NaN."""
    f = Function(Unit(vectors.host), f"find_non_finite.{stored}.{vectors}", "array found", "first last")
    array, found, first, last = f.parameters
    with f.loop(first, last, vectors.lanes, [f.const(vector(I1, vectors.lanes), 0)]) as i:
        value = vectors.load(f, stored, array, i.index, f.first_lanes(last - i.index, vectors.lanes))
        i.next = [i.values[0] | f.compare("ueq", abs(value), math.inf)]
    with f.when(f.any_lane(i.values[0])):
        f.store(f.const(I8, 1), found)
    return SharedRoutine.of(f)
