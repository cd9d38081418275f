"""HLO's element types and their NumPy counterparts."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from xlabench.core.errors import ShapeError, did_you_mean


class ElementType(StrEnum):
    """An element type. It equals its HLO spelling, so `shape.element_type == "f32"` works."""

    bits: int
    dtype: np.dtype[Any]

    def __new__(cls, spelling: str, bits: int = 0, dtype: DTypeLike = np.bool_) -> ElementType:
        member = str.__new__(cls, spelling)
        member._value_ = spelling
        member.bits = bits
        member.dtype = np.dtype(dtype)
        return member

    PRED = "pred", 8, np.bool_
    S1 = "s1", 1, ml_dtypes.int1
    S2 = "s2", 2, ml_dtypes.int2
    S4 = "s4", 4, ml_dtypes.int4
    S8 = "s8", 8, np.int8
    S16 = "s16", 16, np.int16
    S32 = "s32", 32, np.int32
    S64 = "s64", 64, np.int64
    U1 = "u1", 1, ml_dtypes.uint1
    U2 = "u2", 2, ml_dtypes.uint2
    U4 = "u4", 4, ml_dtypes.uint4
    U8 = "u8", 8, np.uint8
    U16 = "u16", 16, np.uint16
    U32 = "u32", 32, np.uint32
    U64 = "u64", 64, np.uint64
    F4E2M1FN = "f4e2m1fn", 4, ml_dtypes.float4_e2m1fn
    F6E2M3FN = "f6e2m3fn", 6, ml_dtypes.float6_e2m3fn
    F6E3M2FN = "f6e3m2fn", 6, ml_dtypes.float6_e3m2fn
    F8E3M4 = "f8e3m4", 8, ml_dtypes.float8_e3m4
    F8E4M3 = "f8e4m3", 8, ml_dtypes.float8_e4m3
    F8E4M3B11FNUZ = "f8e4m3b11fnuz", 8, ml_dtypes.float8_e4m3b11fnuz
    F8E4M3FN = "f8e4m3fn", 8, ml_dtypes.float8_e4m3fn
    F8E4M3FNUZ = "f8e4m3fnuz", 8, ml_dtypes.float8_e4m3fnuz
    F8E5M2 = "f8e5m2", 8, ml_dtypes.float8_e5m2
    F8E5M2FNUZ = "f8e5m2fnuz", 8, ml_dtypes.float8_e5m2fnuz
    F8E8M0FNU = "f8e8m0fnu", 8, ml_dtypes.float8_e8m0fnu
    BF16 = "bf16", 16, ml_dtypes.bfloat16
    F16 = "f16", 16, np.float16
    F32 = "f32", 32, np.float32
    F64 = "f64", 64, np.float64
    C64 = "c64", 64, np.complex64
    C128 = "c128", 128, np.complex128
    TOKEN = "token"
    OPAQUE = "opaque"
    TUPLE = "tuple"

    @staticmethod
    def of(spec: DTypeLike | ElementType) -> ElementType:
        """The type with this HLO spelling or NumPy dtype."""
        if isinstance(spec, str) and spec in _BY_SPELLING:
            return _BY_SPELLING[spec]
        try:
            return _BY_DTYPE[np.dtype(spec).newbyteorder("=")]
        except (TypeError, ValueError, SyntaxError, KeyError):
            raise ShapeError(f"{spec} is not an HLO element type{did_you_mean(str(spec), _BY_SPELLING)}") from None

    @staticmethod
    def parse(spelling: str) -> ElementType:
        """The type with this HLO spelling. NumPy's would mislead here: its `f8` has 8 bytes."""
        if spelling not in _BY_SPELLING or spelling == "tuple":
            raise ShapeError(f"{spelling} is not an HLO element type{did_you_mean(spelling, _BY_SPELLING)}")
        return _BY_SPELLING[spelling]

    @property
    def byte_size(self) -> int:
        """Bytes that one unpacked element takes."""
        return (self.bits + 7) // 8

    @property
    def is_float(self) -> bool:
        return self[0] in "fb"

    @property
    def is_complex(self) -> bool:
        return self[0] == "c"

    @property
    def is_signed(self) -> bool:
        return self[0] == "s"

    @property
    def is_unsigned(self) -> bool:
        return self[0] == "u"

    @property
    def is_integer(self) -> bool:
        return self[0] in "su"

    @property
    def real(self) -> ElementType:
        """The type of a complex number's parts; any other type is its own."""
        return {"c64": ElementType.F32, "c128": ElementType.F64}.get(self, self)

    def __repr__(self) -> str:
        return repr(self.value)


_BY_SPELLING = {member.value: member for member in ElementType}
_BY_DTYPE = {member.dtype: member for member in ElementType if member.bits}
