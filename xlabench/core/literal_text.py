"""The text form of a literal, as it stands inside `constant(...)`."""

import re
from typing import Any

import numpy as np

from xlabench.core.errors import ParseError
from xlabench.core.literal import Array, Literal
from xlabench.core.shape import Shape

_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_SCALAR = re.compile(r"[^\s,{}()]+")


def parse_literal(text: str, shape: Shape) -> Literal:
    words = _SCALAR.findall(_COMMENT.sub(" ", text))
    element_type = shape.element_type
    expected = shape.size * (2 if element_type.is_complex else 1)
    if not shape.is_array or len(words) != expected:
        raise ParseError(f"a constant of {shape} needs {expected} numbers, got {len(words)}")
    try:
        if element_type.is_integer:
            flat = np.array([int(word) for word in words], element_type.dtype)
        elif element_type == "pred":
            flat = np.array([word not in ("false", "0") for word in words], bool)
        else:
            flat = np.array([float(word) for word in words]).astype(element_type.real.dtype).view(element_type.dtype)
    except (ValueError, OverflowError) as error:
        raise ParseError(f"bad {element_type} constant: {error}") from None
    return Literal(shape, flat.reshape(shape.dimensions))


def literal_text(literal: Literal) -> str:
    return _nested(literal.value)


def _nested(array: Array) -> str:
    if array.ndim == 0:
        return _scalar(array[()])
    return "{" + ", ".join(_nested(array[i, ...]) for i in range(len(array))) + "}"


def _scalar(value: Any) -> str:
    if isinstance(value, np.complexfloating):
        return f"({_scalar(value.real)}, {_scalar(value.imag)})"
    return str(value).lower().removesuffix(".0")
