"""NumPy's reductions, in terms of HLO."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from xlabench.builder.builder import builder_of, emit
from xlabench.builder.location import mistake
from xlabench.builder.operators import inexact
from xlabench.builder.shapes import Axis, axes_of, flat_unless, positions
from xlabench.builder.tracer import NUMPY, Tracer
from xlabench.ops.attributes import WindowDim
from xlabench.ops.checks import listed, scalars_of
from xlabench.ops.combining import identity


def _kept(x: Tracer, result: Tracer, axes: Sequence[int], keepdims: bool) -> Tracer:
    if not isinstance(keepdims, int | np.bool_ | None):  # In that place NumPy takes a dtype or an array.
        raise mistake(f"a reduction with {keepdims!r} after its axis cannot be traced; for a type, call astype first")
    return result.reshape([1 if d in axes else n for d, n in enumerate(x.shape.dimensions)]) if keepdims else result


def _reducer(x: Tracer, opcode: str) -> tuple[Tracer, str]:
    """The init value and the computation that fold with one op."""
    if not x.shape.is_array:
        raise mistake(f"reduce needs an array, got {listed([x.shape])}")

    def reducer(a: Tracer, b: Tracer) -> Tracer:
        return emit(opcode, a, b)

    reducer.__name__, element_type = f"{opcode}_{x.shape.element_type}", x.shape.element_type
    # A sum starts from +0, as NumPy's does.
    init = np.zeros((), element_type.dtype) if opcode == "add" else identity(opcode, element_type)
    return builder_of(x).constant(init), builder_of(x).callee(reducer, scalars_of([x.shape, x.shape]))


def countable(x: Tracer) -> Tracer:
    return x.astype("s32") if x.shape.element_type == "pred" else x


def fold(opcode: str, x: Tracer, axis: Axis = None, keepdims: bool = False) -> Tracer:
    x = x.astype("pred") if opcode in ("and", "or") else countable(x) if opcode in ("add", "multiply") else x
    (init, reducer), axes = _reducer(x, opcode), axes_of(x, axis)
    return _kept(x, emit("reduce", x, init, dimensions=axes, to_apply=reducer), axes, keepdims)


def _widened(x: Tracer) -> Tracer:
    """Neither a sum, a square nor a count need fit in a narrow type."""
    return x.astype("f32") if x.shape.element_type.bits < 32 else x


def average(x: Tracer, axis: Axis = None, keepdims: bool = False, ddof: int = 0) -> Tracer:
    x, axes = inexact(x), axes_of(x, axis)
    total = fold("add", _widened(x), axis, keepdims)
    count: Tracer | int = math.prod(x.shape.dimensions[d] for d in axes if d not in x.shape.dynamic)
    for d in sorted(set(axes) & set(x.shape.dynamic)):
        count = emit("get-dimension-size", x, dimensions=[d]).astype(total.dtype) * count
    if ddof:
        count = (count - ddof).clip(0) if isinstance(count, Tracer) else max(count - ddof, 0)
    return (total / count).astype(x.dtype)


def variance(is_root: bool, x: Tracer, axis: Axis = None, keepdims: bool = False, ddof: int = 0) -> Tracer:
    """Or its square root, the standard deviation."""
    wide = _widened(x := inexact(x))
    centred = wide - wide.mean(axis, keepdims=True)
    distance = abs(centred) if x.shape.element_type.is_complex else centred
    result = average(distance * distance, axis, keepdims, ddof)
    return (emit("sqrt", result) if is_root else result).astype(x.shape.element_type.real)


def cumulative(opcode: str, x: Tracer, axis: int | None = None) -> Tracer:
    x, along = flat_unless(countable(x), axis)
    if x.size == 0:
        return x
    init, reducer = _reducer(x, opcode)
    window = [WindowDim(n, pad_low=n - 1) if d == along else WindowDim(1) for d, n in enumerate(x.shape.dimensions)]
    return emit("reduce-window", x, init, window=window, to_apply=reducer)


def position(opcode: str, x: Tracer, axis: int | None = None, keepdims: bool = False) -> Tracer:
    """The index of the first maximum or minimum. A NaN counts as either."""
    flat, along = flat_unless(x, axis)

    def better(value: Tracer, index: Tracer, other: Tracer, other_index: Tracer) -> tuple[Tracer, Tracer]:
        is_nan, other_is_nan = value != value, other != other
        wins = (value > other if opcode == "maximum" else value < other) | (is_nan & ~other_is_nan)
        keep = wins | (((value == other) | (is_nan & other_is_nan)) & (index < other_index))
        return emit("select", keep, value, other), emit("select", keep, index, other_index)

    better.__name__, builder = f"arg{opcode[:3]}", builder_of(x)
    indices = positions(flat, along)
    reducer = builder.callee(better, scalars_of([flat.shape, indices.shape]) * 2)
    inits = identity(opcode, x.shape.element_type), np.iinfo(np.int32).max
    pair = builder.add("reduce", flat, indices, *inits, dimensions=[along], to_apply=reducer)
    return _kept(x, pair[1], axes_of(x, axis), keepdims)


_FOLDS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum", "any": "or", "all": "and"}
NUMPY.update({name: partial(fold, opcode) for name, opcode in _FOLDS.items()})
NUMPY.update(amax=NUMPY["max"], argmax=partial(position, "maximum"))
NUMPY.update(amin=NUMPY["min"], argmin=partial(position, "minimum"))
NUMPY["mean"] = lambda x, axis=None, keepdims=False: average(x, axis, keepdims)
NUMPY.update(var=partial(variance, False), std=partial(variance, True))
NUMPY.update(cumsum=partial(cumulative, "add"), cumprod=partial(cumulative, "multiply"))
