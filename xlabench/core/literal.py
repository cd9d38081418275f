"""Values with their shapes."""

from __future__ import annotations

import sys
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from xlabench.core import physical
from xlabench.core.element_type import ElementType
from xlabench.core.errors import Error, ShapeError
from xlabench.core.layout import LayoutLike
from xlabench.core.nesting import leaves
from xlabench.core.physical import Array as Array
from xlabench.core.physical import Entries
from xlabench.core.pytree import PyTree
from xlabench.core.shape import Shape, shape_of
from xlabench.display import Displayable

Value: TypeAlias = Any
"""An array in logical order, whatever its strides, or a Python tuple of values."""

_HASHED = 16
"""How many leading elements a hash looks at."""


class Literal(Displayable):
    """An array or a tuple of them, with its shape and layout.

    `np.asarray(literal)` gives an array, `.leaves()` all of a tuple's, and `.tree` a function's own pytree.

    Example:
        >>> xb.Literal.of([[1, 2], [3, 4]], "f32[2,2]{0,1}").physical()
        array([1., 3., 2., 4.], dtype=float32)
    """

    __slots__ = ("_entries", "_pytree", "_value", "shape")

    def __init__(self, shape: Shape, value: Value, pytree: PyTree | None = None) -> None:
        if not isinstance(shape, Shape) or isinstance(value, list):
            raise ShapeError('write Literal.of(value) or Literal.of(value, "f32[2,3]") to make a literal')
        self.shape = shape
        self._value, self._pytree = value, pytree
        self._entries: Entries | None = None
        if shape.is_sparse and value is not None:
            stored = _is_stored(value)
            self._store(np.argwhere(stored), value[stored])

    def _store(self, indices: Array, values: Array) -> None:
        if len(values) > self.shape.physical_size:
            raise ShapeError(f"{self.shape} holds at most {self.shape.physical_size} elements, got {len(values)}")
        self._entries = indices, values

    @staticmethod
    def of(value: Any, shape: Shape | str | None = None) -> Literal:
        """A literal from an array, a scalar, nested lists or a tuple of those.

        Without a shape, Python floats are f32 and Python integers s32.
        """
        if shape is not None:
            shape = shape_of(shape)
            return Literal(shape, conform(value, shape))
        if isinstance(value, Literal):
            return value
        if isinstance(value, tuple):
            parts = [Literal.of(part) for part in value]
            return Literal(Shape.tuple_of(p.shape for p in parts), tuple(p.value for p in parts))
        array = as_array(value)
        python_type = None if hasattr(value, "dtype") else {"f": "f32", "i": "s32", "c": "c64"}.get(array.dtype.kind)
        return Literal.of(array, Shape.array(python_type or array.dtype, array.shape))

    @staticmethod
    def sparse(shape: Shape | str, indices: ArrayLike, values: ArrayLike) -> Literal:
        """A literal of a shape such as `f32[9,9]sparse{4}`, from one index for each value."""
        shape = shape_of(shape)
        if not shape.is_sparse:
            raise ShapeError(f"{shape} is not sparse; a sparse shape looks like f32[9,9]sparse{{4}}")
        values, indices = as_array(values), as_array(indices)
        count = values.size
        values = conform(values, Shape.array(shape.element_type, [count]))
        if indices.ndim == 1 and (shape.rank == 1 or count == 0) and len(indices) == count:
            indices = indices.reshape(count, shape.rank)
        indices = conform(indices, Shape.array("s64", [count, shape.rank]))
        if (outside := ((indices < 0) | (indices >= shape.dimensions)).any(axis=1)).any():
            raise ShapeError(f"index {indices[outside][0].tolist()} is outside {shape}")
        indices, order, repeats = np.unique(indices, axis=0, return_index=True, return_counts=True)
        if len(order) < count:
            raise ShapeError(f"index {indices[repeats > 1][0].tolist()} is given twice")
        literal = Literal(shape, None)
        literal._store(indices, np.asarray(values)[order])
        return literal

    @property
    def value(self) -> Value:
        """The elements in logical order. A sparse literal builds its dense array on first use."""
        if self._value is None and self._entries:
            try:
                self._value = np.zeros(self.shape.dimensions, self.shape.element_type.dtype)
            except (MemoryError, ValueError):
                raise Error(f"{self.shape} does not fit in memory as a dense array") from None
            self._value.reshape(-1)[self._offsets()] = self._entries[1]
        return self._value

    @property
    def tree(self) -> Any:
        """A function's result as NumPy arrays in the function's own pytree. For any other literal, `value`."""
        return self._pytree.unflatten(iter(self.leaves())) if self._pytree else self.value

    def entries(self) -> Entries:
        """What a sparse literal stores: one row of indices for each value, in row-major order, and the values."""
        if self._entries is None:
            raise Error(f"{self.shape} is not sparse; .with_layout('sparse{{n}}') makes it so")
        return self._entries

    def leaves(self) -> list[Array]:
        """Every array inside, from left to right, in logical order."""
        return leaves(self.value)

    def physical(self) -> Array:
        """The flat buffer of `shape.byte_size` bytes that memory holds, padding included.

        Its dtype is the element type's, but uint8 for a layout that is sparse or has an element size.
        """
        if self._entries:
            return physical.sparse_buffer(self._entries, self.shape)
        return physical.dense_buffer(np.asarray(self), self.shape)

    @staticmethod
    def from_physical(buffer: Array, shape: Shape | str) -> Literal:
        """The literal that a buffer of elements or bytes holds. It is a view where the layout allows."""
        shape = shape_of(shape)
        buffer, wanted = np.ravel(buffer), shape.element_type
        if shape.is_tuple:
            raise ShapeError(f"a tuple {shape} has one buffer for each of its arrays")
        if buffer.dtype != wanted.dtype and buffer.dtype != np.uint8:
            buffer = conform(buffer, Shape.array(wanted, buffer.shape))
        if shape.is_array and buffer.nbytes != shape.byte_size:
            raise ShapeError(f"{shape} takes {shape.byte_size} bytes, got a buffer of {buffer.nbytes}")
        if shape.is_sparse:
            return Literal.sparse(shape, *physical.sparse_entries(buffer, shape))
        return Literal(shape, physical.dense_array(buffer, shape))

    def with_layout(self, layout: LayoutLike) -> Literal:
        """The same values, laid out another way."""
        shape = self.shape.with_layout(layout)
        if self._entries and shape.is_sparse:
            return Literal.sparse(shape, *self._entries)
        return Literal(shape, self.value)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if self.shape.is_tuple:
            raise Error(f"a tuple {self.shape} is not one array; index it, or call .leaves()")
        return np.array(self.value, dtype=dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        if self.shape.is_tuple:
            part = self.shape[index]
            return Literal(Shape.tuple_of(part) if isinstance(index, slice) else part, self.value[index])
        return self.value[index]

    def __len__(self) -> int:
        return len(self.value)

    def __float__(self) -> float:
        return float(self._only_element())

    def __int__(self) -> int:
        return int(self._only_element())

    def __complex__(self) -> complex:
        return complex(self._only_element())

    def __format__(self, spec: str) -> str:
        return format(self._only_element(), spec) if spec else repr(self)

    def __bool__(self) -> bool:
        """A scalar's truth. Anything else is true unless it is empty, as a list is."""
        return bool(len(self) if self.shape.is_tuple or self.shape.rank else self.value)

    def _only_element(self) -> Any:
        if not self.shape.is_array or self.shape.size != 1:
            raise Error(f"{self.shape} is not one number; index it, or use np.asarray")
        return np.asarray(self).item()

    def __eq__(self, other: object) -> bool:
        """Whether the shapes are the same but for layouts, and the elements bit for bit."""
        if not isinstance(other, Literal):
            return NotImplemented
        if not self.shape.compatible(other.shape):
            return False
        if self._entries and other._entries:
            ours, theirs = ([part[_is_stored(e[1])] for part in e] for e in (self._entries, other._entries))
        else:
            ours, theirs = self.leaves(), other.leaves()
        return all(a is b or (a.shape == b.shape and a.tobytes() == b.tobytes()) for a, b in zip(ours, theirs))

    def __hash__(self) -> int:
        if self._entries:  # As its dense equal hashes, without building that.
            offsets, head = self._offsets(), np.zeros(min(self.shape.size, _HASHED), self.shape.element_type.dtype)
            head[offsets[offsets < _HASHED]] = self._entries[1][offsets < _HASHED]
            return hash(((self.shape.dimensions, head.tobytes()),))
        return hash(tuple((leaf.shape, leaf.flat[:_HASHED].tobytes()) for leaf in self.leaves()))

    def _offsets(self) -> Array:
        return self.entries()[0] @ np.array(self.shape.strides, np.int64)

    def __repr__(self) -> str:
        if self.shape.is_tuple:
            return "(" + ",\n ".join(repr(self[i]) for i in range(len(self))) + ")"
        if self._entries:
            indices, values = (np.array2string(part, separator=", ") for part in self._entries)
            return f"{self.shape}\nindices {' '.join(indices.split())}\nvalues {values}"
        if not self.shape.is_array:
            return str(self.shape)
        separator = "\n" if self.shape.rank > 1 else " "
        return f"{self.shape}{separator}{np.array2string(self.value, separator=', ')}"


def _is_stored(values: Array) -> Array:
    """A sparse literal leaves out only elements whose bits are all zero, so it keeps -0.0."""
    data = np.ravel(values).view(np.uint8).reshape(*np.shape(values), values.itemsize)
    return np.asarray(data.any(axis=-1))


def as_array(value: Any) -> Array:
    if hasattr(value, "mask") and np.ma.is_masked(value):
        raise ShapeError("expected an array, got one with masked elements; say what they are with .filled(...)")
    if not isinstance(value, np.ndarray) and str(getattr(value, "dtype", "")).startswith("key<"):
        value = sys.modules["jax"].random.key_data(value)
    try:
        array = np.asarray(value)
        if array.dtype == object and all(isinstance(n, int | float) for n in array.flat):  # Integers beyond 64 bits.
            array = array.astype(np.float64)
    except (ValueError, TypeError, OverflowError) as error:
        raise ShapeError(f"expected an array, got a {type(value).__name__} that is not one: {error}") from None
    if array.dtype.kind in "OSUMm":
        raise ShapeError(f"expected an array of numbers, got {repr(value)[:60]}")
    return array


def conform(value: Any, shape: Shape) -> Value:
    """A user's value as one of this shape, converted only where that loses no meaning."""
    if isinstance(value, Literal):
        value = value.value
    if shape.is_tuple:
        if not isinstance(value, tuple | list) or len(value) != len(shape.elements):
            raise ShapeError(f"expected a tuple of {len(shape.elements)} for {shape.text(layout=False)}")
        return tuple(conform(part, element) for part, element in zip(value, shape.elements))
    if not shape.is_array:
        return np.zeros((), shape.element_type.dtype)
    array, wanted = as_array(value), shape.element_type
    if array.shape != shape.dimensions and not _within_bounds(array.shape, shape):
        raise ShapeError(f"expected {shape.text(layout=False)}, got dimensions {list(array.shape)}")
    if array.dtype == wanted.dtype:
        return array
    given, inexact = ElementType.of(array.dtype), wanted.is_float or wanted.is_complex
    if array.size and (given.is_complex > wanted.is_complex or (given.is_float and not inexact)):
        raise ShapeError(f"expected {shape.text(layout=False)}, got {given} values")
    if array.size and not inexact:
        low, high = physical.integer_range(wanted)
        if int(array.min()) < low or int(array.max()) > high:
            raise ShapeError(f"expected {shape.text(layout=False)}, got values that {wanted} cannot hold")
    if not np.can_cast(array.dtype, wanted.dtype, "unsafe"):  # NumPy lacks some casts between narrow types.
        array = array.astype(np.float32)
    with np.errstate(all="ignore"):
        converted = array.astype(wanted.dtype)
        if inexact and (lost := _overflowed(array, converted, wanted)).any():
            raise ShapeError(f"expected {shape.text(layout=False)}, got {array[lost][0]}, which {wanted} cannot hold")
    return converted


def _overflowed(given: Array, converted: Array, wanted: ElementType) -> Array:
    """Where a number became infinite, or in a type that has no infinity, NaN or the largest number."""
    if wanted.bits >= 8:
        return np.asarray((np.isfinite(given) & ~np.isfinite(converted)) | (np.isinf(given) & np.isnan(converted)))
    return np.asarray(~(np.abs(given.astype(np.float64)) < 1.25 * float(ml_dtypes.finfo(wanted.dtype).max)))


def _within_bounds(sizes: tuple[int, ...], shape: Shape) -> bool:
    if shape.is_unbounded:
        raise ShapeError(f"{shape.text(layout=False)} has a dimension of unknown size; export it with fixed sizes")
    pairs = enumerate(zip(sizes, shape.dimensions))
    return len(sizes) == shape.rank and all(n == bound or (n < bound and d in shape.dynamic) for d, (n, bound) in pairs)
