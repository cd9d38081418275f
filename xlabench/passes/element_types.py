"""Which element types can stand in for which."""

import functools

import numpy as np
from numpy.typing import DTypeLike

from xlabench.core import ElementType, Error
from xlabench.core.physical import integer_range
from xlabench.ops.numeric import convert

_SIGNIFICAND_BITS = {"bf16": 8, "f16": 11, "f32": 24, "f64": 53}


def narrow_float(spec: DTypeLike) -> ElementType:
    element_type = ElementType.of(spec)
    if not element_type.is_float or element_type.bits >= 32:
        raise Error(f"expected a float type narrower than f32, such as bf16, f16 or f8e4m3fn, not {element_type}")
    return element_type


@functools.cache
def holds_every_value(wide: ElementType, narrow: ElementType) -> bool:
    """Whether converting from one type to the other never changes a value, infinities and signed zeros included."""
    if wide is narrow:
        return True
    if wide.is_complex or narrow.is_complex or wide == "pred" or (narrow.is_float and not wide.is_float):
        return False
    if narrow == "pred":
        return wide not in ("f8e8m0fnu", "s1")  # One has no 0, and the other no 1.
    if narrow.is_integer:
        if wide.is_float:
            return narrow.bits <= _SIGNIFICAND_BITS.get(wide, 0)
        (low, high), (least, greatest) = integer_range(wide), integer_range(narrow)
        return low <= least and greatest <= high
    if narrow.bits > 8:
        return wide.bits > narrow.bits
    values = np.arange(1 << narrow.bits, dtype=np.uint8).view(narrow.dtype)
    with np.errstate(all="ignore"):
        before, after = values.astype(np.float64), convert(values, wide).astype(np.float64)
    numbers = ~np.isnan(before)
    return before[numbers].tobytes() == after[numbers].tobytes() and bool(np.isnan(after[~numbers]).all())
