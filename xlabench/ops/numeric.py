"""Conversions with XLA's semantics, for NumPy rules."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from xlabench.core import Array, ElementType, Shape, Value
from xlabench.core.nesting import map_leaves
from xlabench.core.physical import integer_range

TOKEN: Array = np.zeros((), bool)
"""The value of every token."""
TOKEN.setflags(write=False)


@functools.cache
def working_dtype(element_type: ElementType) -> np.dtype[Any]:
    """What arithmetic on a type is done in: f32 for narrow floats, a whole byte for narrow integers."""
    if element_type.is_float and element_type.bits < 32:
        return np.dtype(np.float32)
    if element_type.is_integer and element_type.bits < 8:
        return np.dtype(np.int8 if element_type.is_signed else np.uint8)
    return element_type.dtype


_WIDER = {t.dtype: working_dtype(t) for t in ElementType if working_dtype(t) != t.dtype}


def widen(x: Array) -> Array:
    wider = _WIDER.get(x.dtype)
    return x if wider is None else x.astype(wider)


def widen_together(*arrays: Array) -> list[Array]:
    """Arrays in the one working type that holds them all."""
    widened = [widen(x) for x in arrays]
    dtype = np.result_type(*widened)
    return [x.astype(dtype, copy=False) for x in widened]


def convert(x: Array, to: ElementType) -> Array:
    """Floats become integers by truncation and saturation, and NaN becomes 0."""
    x = np.asarray(x)
    if x.dtype == to.dtype:
        return x
    x = widen(x)
    if x.dtype.kind == "c" and not to.is_complex:
        x = x.real
    if to is ElementType.PRED:
        return np.asarray(x != 0)
    if x.dtype.kind == "f" and to.is_integer:
        x, work = x.astype(np.float64), working_dtype(to)
        low, high = map(work.type, integer_range(to))
        inside = np.where((x > float(low)) & (x < float(high)), x, 0).astype(work)
        x = np.where(x <= float(low), low, np.where(x >= float(high), high, inside))
    elif to.is_float and to.bits < 32:  # An f64 is rounded once, but XLA takes an integer by way of f32.
        x = _round_to_odd(x) if x.dtype == np.float64 else x.astype(np.float32, copy=False)
    if to is ElementType.F8E8M0FNU:
        # ml_dtypes 0.6 rounds up all that is above the least value.
        x = np.where((x > 2.0**-127) & (x < 1.5 * 2.0**-127), x.dtype.type(2.0**-127), x)
    return x.astype(to.dtype)


def _round_to_odd(x: Array) -> Array:
    """f64 as f32 in such a way that rounding it further is the same as rounding once."""
    near = x.astype(np.float32)
    truncated = bits_of(near) - (np.abs(near) > np.abs(x))
    return np.asarray(truncated | ((near != x) & (x == x))).view(np.float32)


def bits_of(x: Array, *, signed: bool = False) -> Array:
    return x.view(f"{'i' if signed else 'u'}{x.itemsize}")


def choose(condition: Array, on_true: Array, on_false: Array) -> Array:
    """`np.where` on arrays of one type, without the branch on each element that makes it slow for a random mask."""
    if condition.size < 1024 or on_true.itemsize > 8:
        return np.where(condition, on_true, on_false)
    kept = bits_of(on_false)
    return np.asarray((bits_of(on_true) ^ kept) * condition ^ kept).view(on_true.dtype)


def total_order_key(x: Array) -> Array:
    """Integers that sort as the floats do in IEEE's total order. Other types are their own keys."""
    x = widen(x)
    if x.dtype.kind != "f":
        return x
    bits = bits_of(x, signed=True)
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def box(x: Array, slices: Iterable[slice]) -> Array:
    """A slice in each of the first dimensions. Unlike plain indexing, it gives an array at rank 0 too."""
    index: list[Any] = [*slices, ...]
    return np.asarray(x[tuple(index)])


def cut(x: Array, axis: int, part: slice) -> Array:
    return box(x, [*[slice(None)] * axis, part])


def compact(x: Array) -> Array:
    """An array without the repeats of a broadcast, so that work on them is done once."""
    if 0 not in x.strides:
        return x
    return x[tuple([slice(None) if stride else slice(1) for stride in x.strides])]


def expand(x: Array, sizes: tuple[int, ...]) -> Array:
    """The inverse of `compact`."""
    return x if x.shape == sizes else np.broadcast_to(x, sizes)


def pack(values: Sequence[Value]) -> Value:
    """The result of a variadic op: a tuple unless there is just one."""
    return values[0] if len(values) == 1 else tuple(values)


def unpack(value: Value) -> list[Value]:
    return list(value) if isinstance(value, tuple) else [value]


def zeros(shape: Shape) -> Value:
    return tuple(map(zeros, shape.elements)) if shape.is_tuple else np.zeros(shape.dimensions, shape.element_type.dtype)


def owned(value: Value) -> Value:
    """A copy to hand to the user, since rules give views of arguments and constants."""
    return map_leaves(lambda x: x.copy(), value)


def row_major(value: Value) -> Value:
    """A user's value without its strides, which would decide the order of a sum and so its last bits."""
    return map_leaves(lambda x: np.asarray(x, order="C"), value)


def rounded(value: Value, shape: Shape) -> Value:
    """A value in the declared type, which may differ from a rule's where float types are mixed."""
    if type(value) is np.ndarray and value.dtype == shape.element_type.dtype:
        return value
    return tuple(map(rounded, value, shape.elements)) if shape.is_tuple else convert(value, shape.element_type)
