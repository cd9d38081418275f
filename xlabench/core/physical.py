"""An array's elements as memory holds them, for every layout."""

import math
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from xlabench.core.element_type import ElementType
from xlabench.core.errors import ShapeError
from xlabench.core.shape import Shape

Array: TypeAlias = NDArray[Any]
Entries: TypeAlias = tuple[Array, Array]
"""A sparse array: one row of s64 indices for each value, in row-major order, and the values."""


def dense_buffer(array: Array, shape: Shape) -> Array:
    """A flat buffer of the element type, or of bytes where the layout has an element size."""
    if array.shape != shape.dimensions:  # A dynamic array takes the room of its bounds.
        array = np.pad(array, [(0, bound - size) for bound, size in zip(shape.dimensions, array.shape)])
    layout = shape.layout
    if layout is None or layout.is_permutation:
        return array.transpose(shape.minor_to_major[::-1]).ravel()
    buffer = np.full(shape.physical_size, _padding(layout.padding_value, shape.element_type), array.dtype)
    buffer[shape.offset_map.table()] = array
    return _pack(buffer, shape) if layout.element_size_in_bits else buffer


def dense_array(buffer: Array, shape: Shape) -> Array:
    """The logical array in a flat buffer, as a view where the layout only orders dimensions."""
    layout = shape.layout
    if layout is None or layout.is_permutation:
        order = shape.minor_to_major[::-1]
        physical = buffer.view(shape.element_type.dtype).reshape([shape.dimensions[d] for d in order])
        return physical.transpose(sorted(range(shape.rank), key=order.__getitem__))
    elements = _unpack(buffer, shape) if layout.element_size_in_bits else buffer.view(shape.element_type.dtype)
    return np.asarray(elements[shape.offset_map.table()])


def sparse_buffer(entries: Entries, shape: Shape) -> Array:
    """Bytes: as many rows of indices as the layout allows, -1 where unused, then as many values."""
    count, room = len(entries[1]), shape.physical_size
    indices, values = np.full((room, shape.rank), -1, np.int64), np.zeros(room, shape.element_type.dtype)
    indices[:count], values[:count] = entries
    return np.concatenate([indices.ravel().view(np.uint8), values.view(np.uint8)])


def sparse_entries(buffer: Array, shape: Shape) -> Entries:
    room, data = shape.physical_size, buffer.view(np.uint8)
    indices = data[: 8 * room * shape.rank].view(np.int64).reshape(room, shape.rank)
    values = data[indices.nbytes :].view(shape.element_type.dtype)
    used = (indices >= 0).all(axis=1) if shape.rank else np.arange(room) == 0
    return indices[used], values[used]


def _padding(value: float | str, element_type: ElementType) -> Any:
    if element_type.is_float or element_type.is_complex:
        infinite = float({"lowest": -math.inf, "highest": math.inf}.get(str(value), value))
        with np.errstate(all="ignore"):
            filler = np.array(infinite).astype(element_type.dtype)
        if math.isinf(infinite) and not np.isinf(filler):
            limits = ml_dtypes.finfo(element_type.dtype)
            return limits.min if infinite < 0 else limits.max
        return filler
    low, high = integer_range(element_type)
    number = {"lowest": low, "highest": high}.get(str(value), value)
    if isinstance(number, str) or not low <= number <= high or number % 1:
        raise ShapeError(f"{element_type} cannot hold the padding value {value}")
    return int(number)


def integer_range(element_type: ElementType) -> tuple[int, int]:
    """The least and the greatest value of an integer type or pred."""
    bits = 1 if element_type == "pred" else element_type.bits
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if element_type.is_signed else (0, 2**bits - 1)


def _bit_counts(shape: Shape) -> tuple[int, int]:
    """The bits that an element needs, and those that it is given."""
    needed = 1 if shape.element_type == "pred" else shape.element_type.bits
    given = shape.layout.element_size_in_bits if shape.layout else 0
    if given < needed:
        raise ShapeError(f"the elements of {shape} need {needed} bits, so they do not fit in {given}")
    return needed, given


def _pack(elements: Array, shape: Shape) -> Array:
    """Earlier elements take the lower bits of a byte."""
    needed, given = _bit_counts(shape)
    rows = elements.view(np.uint8).reshape(-1, elements.itemsize)
    bits = np.unpackbits(rows, axis=1, count=needed, bitorder="little")
    return np.packbits(np.pad(bits, [(0, 0), (0, given - needed)]), bitorder="little")


def _unpack(buffer: Array, shape: Shape) -> Array:
    needed, given = _bit_counts(shape)
    bits = np.unpackbits(buffer.view(np.uint8), count=shape.physical_size * given, bitorder="little")
    rows = np.packbits(bits.reshape(-1, given)[:, :needed], axis=1, bitorder="little")
    return rows.ravel().view(shape.element_type.dtype)
