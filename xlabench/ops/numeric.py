"""Conversions with XLA's semantics, for NumPy rules."""

from typing import Any

import ml_dtypes
import numpy as np

from xlabench.core import Array, ElementType


def working_dtype(element_type: ElementType) -> np.dtype[Any]:
    """What arithmetic on a type is done in: f32 for narrow floats, a whole byte for narrow integers."""
    if element_type.is_float and element_type.bits < 32:
        return np.dtype(np.float32)
    if element_type.is_integer and element_type.bits < 8:
        return np.dtype(np.int8 if element_type.is_signed else np.uint8)
    return element_type.dtype


def widen(x: Array) -> Array:
    return x.astype(working_dtype(ElementType.of(x.dtype)), copy=False)


def convert(x: Array, to: ElementType) -> Array:
    """Floats become integers by truncation and saturation, and NaN becomes 0."""
    x = np.asarray(x)
    if x.dtype == to.dtype:
        return x
    x = widen(x)
    if to == "pred":
        return np.asarray(x != 0)
    if x.dtype.kind == "c" and not to.is_complex:
        x = x.real
    if x.dtype.kind == "f" and to.is_integer:
        limits, x, work = ml_dtypes.iinfo(to.dtype), x.astype(np.float64), working_dtype(to)
        low, high = work.type(limits.min), work.type(limits.max)
        inside = np.where((x > float(low)) & (x < float(high)), x, 0).astype(work)
        x = np.where(x <= float(low), low, np.where(x >= float(high), high, inside))
    return x.astype(to.dtype)


def bits_of(x: Array, *, signed: bool = False) -> Array:
    return x.view(f"{'i' if signed else 'u'}{x.itemsize}")


def total_order_key(x: Array) -> Array:
    """Integers that sort as the floats do in IEEE's total order."""
    bits = bits_of(x, signed=True)
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
