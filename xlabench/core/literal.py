"""Values with their shapes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from xlabench.core.display import Displayable
from xlabench.core.errors import Error, ShapeError
from xlabench.core.layout import Layout
from xlabench.core.shape import Shape

Array: TypeAlias = NDArray[Any]
Value: TypeAlias = Any
"""An array in logical order, whatever its strides, or a Python tuple of values."""


class Literal(Displayable):
    """An array or a tuple of them, with its shape and layout."""

    __slots__ = ("shape", "value")

    def __init__(self, shape: Shape, value: Value) -> None:
        self.shape = shape
        self.value = value

    @staticmethod
    def of(value: Any, shape: Shape | str | None = None) -> Literal:
        """A literal from an array, a scalar, nested lists or a tuple of those.

        Without a shape, Python floats are f32 and Python integers s32.
        """
        if shape is not None:
            shape = Shape.parse(shape) if isinstance(shape, str) else shape
            return Literal(shape, conform(value, shape))
        if isinstance(value, Literal):
            return value
        if isinstance(value, tuple):
            parts = [Literal.of(part) for part in value]
            return Literal(Shape.tuple_of(p.shape for p in parts), tuple(p.value for p in parts))
        array = np.asarray(value)
        python_type = None if hasattr(value, "dtype") else {"f": "f32", "i": "s32", "c": "c64"}.get(array.dtype.kind)
        return Literal.of(array, Shape.array(python_type or array.dtype, array.shape))

    def leaves(self) -> list[Array]:
        """Every array inside, from left to right, in logical order."""
        return list(_leaves(self.value))

    def physical(self) -> Array:
        """The elements in the order that memory holds them."""
        return np.asarray(self).transpose(self.shape.minor_to_major[::-1]).reshape(-1)

    @staticmethod
    def from_physical(buffer: Array, shape: Shape) -> Literal:
        """The literal that a flat buffer holds. It is a view where the layout allows."""
        order = shape.minor_to_major[::-1]
        return Literal(shape, buffer.reshape([shape.dimensions[d] for d in order]).transpose(np.argsort(order)))

    def with_layout(self, layout: Layout | str | tuple[int, ...]) -> Literal:
        return Literal(self.shape.with_layout(layout), self.value)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if self.shape.is_tuple:
            raise Error(f"a tuple {self.shape} is not one array; index it, or call .leaves()")
        return np.array(self.value, dtype=dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        if self.shape.is_tuple:
            return Literal(self.shape.elements[index], self.value[index])
        return self.value[index]

    def __len__(self) -> int:
        return len(self.value)

    def __eq__(self, other: object) -> bool:
        """Whether the shapes are the same but for layouts, and the elements bit for bit."""
        if not isinstance(other, Literal):
            return NotImplemented
        pairs = zip(self.leaves(), other.leaves())
        return self.shape.compatible(other.shape) and all(a.tobytes() == b.tobytes() for a, b in pairs)

    def __hash__(self) -> int:
        return hash(tuple((leaf.shape, leaf.flat[:16].tobytes()) for leaf in self.leaves()))

    def __repr__(self) -> str:
        if self.shape.is_tuple:
            return "(" + ",\n ".join(repr(self[i]) for i in range(len(self))) + ")"
        separator = "\n" if self.shape.rank > 1 else " "
        return f"{self.shape}{separator}{np.array2string(self.value, separator=', ')}"


def _leaves(value: Value) -> Iterator[Array]:
    if isinstance(value, tuple):
        for element in value:
            yield from _leaves(element)
    else:
        yield value


def conform(value: Any, shape: Shape) -> Value:
    """A user's value as one of this shape, converted only where that loses no meaning."""
    if isinstance(value, Literal):
        value = value.value
    if shape.is_tuple:
        if not isinstance(value, tuple | list) or len(value) != len(shape.elements):
            raise ShapeError(f"expected a tuple of {len(shape.elements)} for {shape.text(layout=False)}")
        return tuple(conform(part, element) for part, element in zip(value, shape.elements))
    array, wanted = np.asarray(value), shape.element_type
    if array.shape != shape.dimensions:
        raise ShapeError(f"expected {shape.text(layout=False)}, got dimensions {list(array.shape)}")
    if array.dtype == wanted.dtype:
        return array
    given = Shape.array(array.dtype).element_type
    if given.is_complex > wanted.is_complex or (given.is_float and not (wanted.is_float or wanted.is_complex)):
        raise ShapeError(f"expected {shape.text(layout=False)}, got {given} values")
    with np.errstate(all="ignore"):
        converted = array.astype(wanted.dtype)
    if not (wanted.is_float or wanted.is_complex) and not np.array_equal(converted, array):
        raise ShapeError(f"expected {shape.text(layout=False)}, got values that {wanted} cannot hold")
    return converted
