"""Sums of products as cuBLAS calls.

An operand whose strides cuBLAS can follow is used where it lies. Any other is first written to scratch, which for
a convolution's input is im2col.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from xlabench.backends.gpu.cuda.spelling import is_narrow_float
from xlabench.backends.gpu.device import MAX_BATCH, Gemm, Matrix
from xlabench.kernels.expr import Expr, Graph, MemRef, reachable
from xlabench.kernels.index import Index, Var, combination, strides_of
from xlabench.kernels.lowering import Lowering
from xlabench.kernels.program import LoopNest, LoopProgram, Store, trips
from xlabench.kernels.staging import without_repeats
from xlabench.kernels.values import Tensor
from xlabench.ops import Trait

_MAX_CALLS = 16
_MAX_SCRATCH_BYTES = 2 << 30

Axis = tuple[Var, ...]
"""Variables that move as one, the slowest first."""


class Place(NamedTuple):
    buffer: MemRef
    offset: Index

    def stride(self, axis: Axis) -> int:
        return self.offset.terms.get(axis[-1], 0) if axis else 0


class CublasCall(NamedTuple):
    """A call, and for each of A, B and C its buffer and first element."""

    call: Gemm
    starts: tuple[tuple[MemRef, int], ...]


class _Axes(NamedTuple):
    m: Axis
    n: Axis
    k: Axis
    batch: Axis
    repeated: Axis
    """What cuBLAS's one batch stride cannot cover, so that each step is a call."""

    @property
    def planes(self) -> list[tuple[Axis, Axis]]:
        return [(self.m, self.k), (self.k, self.n), (self.m, self.n)]


class StoredProducts(Lowering):
    """For a task with several products, such as attention: each is computed once, however many loops read it."""

    def materialize(self, tensor: Tensor) -> bool:
        if not tensor.has(Trait.CONTRACTION) or tensor not in tensor.results:
            return super().materialize(tensor)
        target = self.temporary(tensor.shape)
        self.write([replace(tensor)], [target])  # The copy is not among its results, so it is computed.
        tensor.buffer = target.buffer
        return True


def on_cublas(program: LoopProgram, stage: LoopNest, tf32: bool) -> list[LoopNest | CublasCall]:
    """The steps that do a stage with a matrix product on cuBLAS, or none where it has none that cuBLAS can do."""
    reduction = next(filter(_is_product, stage.reductions), None)
    if reduction is None:
        return []
    operands = _stored_forms(program.graph, *reduction.elements[0].args)
    result = program.graph.make("result", reduction.type, reduction, data=0)
    places = [*map(_place_of, operands), _result_place(stage, result, operands[0])]
    spans = [operands[0].free, operands[1].free, reduction.free]
    types = [operands[0].type, operands[1].type, reduction.type]

    def scratch_bytes(kept: Sequence[Place | None]) -> int:
        return sum(trips(span) * type_.byte_size for place, span, type_ in zip(kept, spans, types) if not place)

    choices = sorted(itertools.product(*(dict.fromkeys([place, None]) for place in places)), key=scratch_bytes)
    found = next(((kept, axes) for kept in choices if (axes := _best_axes(kept, spans))), None)
    if found is None or scratch_bytes(found[0]) > _MAX_SCRATCH_BYTES:
        return []
    (kept, axes), before, after, final = found, [], [], []
    for place, value, plane, type_ in zip(kept, [*operands, result], axes.planes, types):
        if place is None:
            variables = _scratch_order(value, plane, axes)
            offset = combination([Index.of(var) for var in variables], strides_of([var.size for var in variables]))
            place = Place(program.temporary(type_, trips(variables)), offset)
            if value is result:
                rest = program.rewritten(stage, replacements={result: program.graph.load(*place)})
                after = without_repeats(program, rest)
            else:
                before += without_repeats(program, LoopNest((Store(*place, value, variables),)))
        final.append(place)
    return [*before, *_calls(final, axes, tf32 and types[0] == "f32"), *after]


def _is_product(reduction: Expr) -> bool:
    init, term = reduction.inits[0], reduction.elements[0]
    is_sum = reduction.combiner.identity is not None and reduction.combiner.results[0].op == "add"
    if not (is_sum and term.type.is_float and term.op == "multiply" and init.op == "constant" and init.value == 0):
        return False
    a, b = (operand.free for operand in term.args)
    return bool(a - b) and bool(b - a) and a & b >= set(reduction.bound)


def _stored_forms(graph: Graph, *operands: Expr) -> list[Expr]:
    """The operands in 16 bits if both were widened from one such type, since cuBLAS widens them itself."""

    def narrow(value: Expr) -> Expr:
        if value.op == "select" and value.args[2].op == "constant" and not value.args[2].data:
            inner = narrow(value.args[1])
            return inner.where(value.args[0], graph.constant(inner.type, 0))
        is_widened = value.op == "convert" and value.type == "f32" and is_narrow_float(value.args[0].type)
        return value.args[0] if is_widened else value

    narrowed = [narrow(operand) for operand in operands]
    return narrowed if narrowed[0].type is narrowed[1].type else list(operands)


def _strided(buffer: MemRef, index: Index) -> Place | None:
    is_affine = all(isinstance(atom, Var) and n > 0 for atom, n in index.terms.items())
    is_inside = buffer.table is None and index.low >= 0 and index.high < buffer.size
    return Place(buffer, index) if is_affine and is_inside else None


def _place_of(operand: Expr) -> Place | None:
    return _strided(operand.buffer, operand.index) if operand.op == "load" else None


def _result_place(stage: LoopNest, result: Expr, operand: Expr) -> Place | None:
    """Where the stage stores the product, if that is all it does."""
    store = stage.stores[0]
    rounded = store.value.op == "convert" and store.value.args[0] is result and store.value.type is operand.type
    is_all = len(stage.stores) == 1 and not store.guard and set(store.variables) == result.free
    return _strided(store.buffer, store.offset) if is_all and (store.value is result or rounded) else None


def _merged(variables: frozenset[Var], places: Sequence[Place]) -> list[Axis]:
    """As few axes as the strides allow."""
    axes: list[Axis] = []
    for var in sorted(variables, key=lambda var: ([-place.stride((var,)) for place in places], var)):
        if axes and all(place.stride(axes[-1]) == place.stride((var,)) * var.size for place in places):
            axes[-1] += (var,)
        else:
            axes.append((var,))
    return axes


def _best_axes(kept: Sequence[Place | None], spans: Sequence[frozenset[Var]]) -> _Axes | None:
    """The largest matrices that cuBLAS can read and write in the places that are kept."""
    (a, b, c), places = spans, [place for place in kept if place]
    rows, columns, depths, batches = (_merged(group, places) for group in (a - b, b - a, a - c, a & b & c))
    options = []
    for m, n in itertools.product(rows, columns) if len(depths) == 1 else ():
        rest = sorted((axis for axis in rows + columns + batches if axis not in (m, n)), key=trips, reverse=True)
        axes = _Axes(m, n, depths[0], rest[0] if rest else (), tuple(var for axis in rest[1:] for var in axis))
        fits = trips(axes.repeated) <= _MAX_CALLS and max(map(trips, axes)) < 2**31
        if fits and all(place is None or _matrix(place, *plane, ()) for place, plane in zip(kept, axes.planes)):
            options.append(axes)
    return max(options, key=lambda axes: trips(axes.m + axes.n), default=None)


def _matrix(place: Place, rows: Axis, columns: Axis, batch: Axis) -> Matrix | None:
    for transposed, (fast, slow) in enumerate([(rows, columns), (columns, rows)]):
        if place.stride(fast) == 1 and trips(fast) <= place.stride(slow) < 2**31:
            return Matrix(place.buffer.type, place.stride(slow), place.stride(batch), bool(transposed))
    return None


def _scratch_order(value: Expr, plane: tuple[Axis, Axis], axes: _Axes) -> Axis:
    """Of a matrix's two axes, the one along which its source is contiguous goes last."""
    loads = [expr.index for expr in reachable([value], lambda expr: expr.op != "reduce") if expr.op == "load"]
    slow, fast = sorted(plane, key=lambda axis: any(abs(index.terms.get(axis[-1], 0)) == 1 for index in loads))
    return (*(var for var in axes.repeated + axes.batch if var in value.free), *slow, *fast)


def _calls(places: Sequence[Place], axes: _Axes, tf32: bool) -> Iterator[CublasCall]:
    if places[2].stride(axes.m) != 1:
        # cuBLAS cannot transpose its result, but the transpose of A B is the product of B's and A's.
        places, axes = [places[1], places[0], places[2]], axes._replace(m=axes.n, n=axes.m)
    a, b, c = (_matrix(place, *plane, axes.batch) for place, plane in zip(places, axes.planes))
    assert a and b and c
    batch = trips(axes.batch)
    for first, *steps in itertools.product(range(0, batch, MAX_BATCH), *(range(var.size) for var in axes.repeated)):
        call = Gemm(trips(axes.m), trips(axes.n), trips(axes.k), min(batch - first, MAX_BATCH), a, b, c, tf32)
        moves = [(axes.batch, first), *(((var,), i) for var, i in zip(axes.repeated, steps))]
        offsets = [place.offset.constant + sum(place.stride(axis) * i for axis, i in moves) for place in places]
        yield CublasCall(call, tuple((place.buffer, offset) for place, offset in zip(places, offsets)))
