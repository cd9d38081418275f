"""Cholesky, LU and triangular solves of tiny real matrices, with one matrix of the batch in each lane."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from xlabench.backends.cpu.host import Host
from xlabench.backends.cpu.kernel import ALIGNMENT, StageFunction
from xlabench.backends.cpu.linalg.batches import BatchedCall, MatrixBatch, Slab
from xlabench.backends.cpu.llvm import I8, I32, Function, Val, vector
from xlabench.backends.cpu.loops.conversions import memory_type
from xlabench.core.integers import round_up

_LARGEST_IN_LANES, _LARGEST_ALONE = 48 * 48, 12 * 12
"""Elements."""


def lanes_for(call: BatchedCall, batch: MatrixBatch, host: Host) -> int | None:
    """0 for scalar code, and None where LAPACK is better."""
    size, lanes = max(slab.size for slab in call.slabs), host.vector_bytes // batch.type.byte_size
    if call.name[1:] not in _ALGORITHMS or batch.type.is_complex:
        return None
    if batch.count >= max(lanes // 2, 2) and size <= _LARGEST_IN_LANES:
        return lanes
    return 0 if size <= _LARGEST_ALONE else None


def _room(slab: Slab, lanes: int) -> int:
    return round_up(max(slab.size, lanes) * lanes * slab.buffer.type.byte_size, ALIGNMENT)


def workspace_bytes(call: BatchedCall, lanes: int) -> int:
    return sum(_room(slab, lanes) for slab in call.slabs)


def write(f: StageFunction, call: BatchedCall, count: int, lanes: int, step: Val, workspace: Val) -> None:
    """Lanes past the end of the batch repeat its last matrix."""
    numbers = [f.intrinsic("smin", step * lanes + n, count - 1) for n in range(lanes)]
    arrays = {}
    for slab in call.slabs:
        type_ = vector(memory_type(slab.buffer.type), lanes)
        if not lanes:
            slab.initialize(f, step)
            arrays[slab] = _Array(f, slab.start(f, step), type_)
            continue
        arrays[slab], workspace = _Array(f, workspace, type_), f.address(I8, workspace, _room(slab, lanes))
        if source := slab if slab.is_operand else slab.source:
            for first, places, mask in _squares(f, source, numbers):
                for n, value in enumerate(f.transposed([f.load(type_, place, mask) for place in places])):
                    arrays[slab][first + n] = value
    _ALGORITHMS[call.name[1:]](f, *[arrays[x] if isinstance(x, Slab) else x for x in call.arguments])
    for slab in [slab for slab in call.slabs if lanes and not slab.is_operand]:
        for first, places, mask in _squares(f, slab, numbers):
            for value, place in zip(f.transposed([arrays[slab][first + n] for n in range(lanes)]), places):
                f.store(value, place, mask)


def _squares(f: StageFunction, slab: Slab, numbers: list[Val]) -> Iterator[tuple[Val, list[Val], Val | None]]:
    """A loop over as many elements of each matrix as there are lanes. The last turn overlaps the one before."""
    lanes, starts = len(numbers), [slab.start(f, number) for number in numbers]
    mask = f.const_vector("i1", [n < slab.size for n in range(lanes)]) if slab.size < lanes else None
    with f.loop(0, slab.size, lanes) as i:
        first = f.intrinsic("smin", i.index, max(slab.size - lanes, 0))
        yield first, [f.address(memory_type(slab.buffer.type), start, first) for start in starts], mask


class _Array:
    """Indexed by one number, or by a row and a column once it has strides."""

    def __init__(self, f: Function, start: Val, type_: str, strides: tuple[int, ...] = (1,)) -> None:
        self.f, self.start, self.type, self.strides = f, start, type_, strides

    def matrix(self, rows: int, transposed: bool = False) -> _Array:
        return _Array(self.f, self.start, self.type, (rows, 1) if transposed else (1, rows))

    def reversed(self, *sizes: int) -> _Array:
        """Backwards along its first dimensions."""
        start = self.f.address(self.type, self.start, sum((n - 1) * step for n, step in zip(sizes, self.strides)))
        strides = tuple(-step if d < len(sizes) else step for d, step in enumerate(self.strides))
        return _Array(self.f, start, self.type, strides)

    def _address(self, index: Any) -> Val:
        pointer = self.start
        for i, stride in zip(index if isinstance(index, tuple) else [index], self.strides):
            pointer = self.f.address(self.type, pointer, i if stride == 1 else i * stride)
        return pointer

    def __getitem__(self, index: Any) -> Val:
        return self.f.load(self.type, self._address(index))

    def __setitem__(self, index: Any, value: Val) -> None:
        self.f.store(value, self._address(index))


def _subtract_multiple(target: _Array, c: Val, source: _Array, k: Val, factor: Val, first: Val, end: int) -> None:
    """From column c of one matrix, a multiple of column k of another."""
    f, negated = target.f, -factor
    with f.loop(first, end) as i:
        target[i.index, c] = f.intrinsic("fmuladd", source[i.index, k], negated, target[i.index, c])


def _scale_below(f: Function, a: _Array, j: Val, rows: int, divisor: Val) -> None:
    with f.loop(j + 1, rows) as i:
        a[i.index, j] = a[i.index, j] / divisor


def _numbered(f: Function, index: Val, like: Val) -> Val:
    """As LAPACK counts, from 1."""
    return f.splat(f.cast("trunc", index + 1, I32), like.lanes)


def _note_failure(f: Function, info: _Array, fails: Val, j: Val) -> None:
    info[0] = f.select(fails & f.compare("eq", info[0], 0), _numbered(f, j, fails), info[0])


def _potrf(f: Function, uplo: str, n: int, a: _Array, _: int, info: _Array) -> None:
    a, info[0] = a.matrix(n, transposed=uplo == "U"), f.const(info.type, 0)
    with f.loop(0, n) as column:
        j = column.index
        _note_failure(f, info, f.compare("ole", a[j, j], 0), j)
        a[j, j] = root = f.intrinsic("sqrt", a[j, j])
        _scale_below(f, a, j, n, root)
        with f.loop(j + 1, n) as c:
            _subtract_multiple(a, c.index, a, j, a[c.index, j], c.index, n)


def _getrf(f: Function, m: int, n: int, a: _Array, _: int, pivots: _Array, info: _Array) -> None:
    a, info[0] = a.matrix(m), f.const(info.type, 0)
    with f.loop(0, min(m, n)) as column:
        j, first = column.index, a[column.index, column.index]
        with f.loop(j + 1, m, carried=[abs(first), _numbered(f, j, first)]) as i:
            candidate = abs(a[i.index, j]), _numbered(f, i.index, first)
            is_larger = f.compare("ogt", candidate[0], i.values[0])
            i.next = [f.select(is_larger, new, old) for new, old in zip(candidate, i.values)]
        pivots[j] = pivot = i.values[1]
        with f.loop(j + 1, m) as i:
            swaps = f.compare("eq", pivot, _numbered(f, i.index, first))
            with f.when(f.any_lane(swaps)), f.loop(0, n) as c:
                upper, lower = a[j, c.index], a[i.index, c.index]
                a[j, c.index], a[i.index, c.index] = f.select(swaps, lower, upper), f.select(swaps, upper, lower)
        is_singular = f.compare("oeq", a[j, j], 0)
        _note_failure(f, info, is_singular, j)
        _scale_below(f, a, j, m, f.select(is_singular, 1, a[j, j]))
        with f.loop(j + 1, n) as c:
            _subtract_multiple(a, c.index, a, j, a[j, c.index], j + 1, m)


def _trsm(f: Function, side: str, uplo: str, transpose: str, diagonal: str, m: int, n: int, *rest: Any) -> None:
    """By transposing and reversing, every form is a lower triangle on the left."""
    _, a, k, b, _ = rest
    flips = (transpose != "N") == (side == "L")
    a, b = a.matrix(k, transposed=flips), b.matrix(m, transposed=side == "R")
    if (uplo == "L") == flips:
        a, b = a.reversed(k, k), b.reversed(k)
    with f.loop(0, k) as j, f.loop(0, m * n // k) as c:
        x = b[j.index, c.index]
        if diagonal == "N":
            b[j.index, c.index] = x = x / a[j.index, j.index]
        _subtract_multiple(b, c.index, a, j.index, x, j.index + 1, k)


_ALGORITHMS: dict[str, Any] = {"potrf": _potrf, "getrf": _getrf, "trsm": _trsm}
