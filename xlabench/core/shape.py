"""Shapes of arrays and tuples."""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import DTypeLike

from xlabench.core.element_type import ElementType
from xlabench.core.errors import MAX_NESTING, ParseError, ShapeError
from xlabench.core.layout import Layout, LayoutLike
from xlabench.core.offsets import OffsetMap, same_offsets, strides
from xlabench.display import Displayable

ShapeIndex = tuple[int, ...]
"""A path into nested tuples."""

UNBOUNDED = -1
"""The size of a dimension written `?`. A module with one can be read and printed, but not run."""


@dataclass(frozen=True, slots=True)
class Shape(Displayable):
    """An element type with dimensions and a layout, or a tuple of shapes.

    `Shape.parse`, `Shape.array` and `Shape.tuple_of` make one.

    Example:
        >>> shape = xb.Shape.parse("f32[2,3]{0,1}")
        >>> shape.dimensions, shape.byte_size, shape.linear_index([0, 1])
        ((2, 3), 24, 2)
    """

    element_type: ElementType
    dimensions: tuple[int, ...] = ()
    layout: Layout | None = None
    elements: tuple[Shape, ...] = ()
    dynamic: tuple[int, ...] = ()
    """The dimensions whose size is only a bound."""
    is_buffer: bool = False
    """Whether it is written `b(...)`: an array that custom calls change in place."""

    def __post_init__(self) -> None:
        if self.element_type.__class__ is not ElementType:
            raise ShapeError(
                f"write Shape.parse('f32[2,3]') or Shape.array('f32', [2, 3]), not Shape({self.element_type!r})"
            )

    @staticmethod
    def array(element_type: DTypeLike, dimensions: Iterable[int] = (), layout: LayoutLike | None = None) -> Shape:
        """An array shape, row-major unless a layout is given."""
        sizes = _integers(dimensions, "dimensions")
        if sizes and min(sizes) < UNBOUNDED:
            raise ShapeError(f"a dimension cannot be negative, got {list(sizes)}")
        shape = Shape(ElementType.of(element_type), sizes, Layout.default(len(sizes)))
        return shape if layout is None else shape.with_layout(layout)

    @staticmethod
    def tuple_of(elements: Iterable[Shape | str]) -> Shape:
        return Shape(ElementType.TUPLE, elements=tuple(map(shape_of, elements)))

    @staticmethod
    def token() -> Shape:
        return Shape(ElementType.TOKEN)

    @staticmethod
    def parse(text: str) -> Shape:
        """Read a shape such as `f32[2,3]{0,1}` or `(s32[], f32[4])`. A missing layout is the default one."""
        if not isinstance(text, str):
            raise ParseError(f"expected a shape's text such as 'f32[2,3]', got {repr(text)[:60]}")
        shape, end = read_shape(text, 0)
        if shape.is_tuple and text.startswith("{", end):
            raise ShapeError(f"a tuple cannot have a layout, but has {text[end:]}")
        if text[end:].strip():
            raise ParseError(f"unexpected {text[end:].strip()!r} after the shape {shape}")
        return shape

    def __getitem__(self, index: Any) -> Any:
        """An array's sizes, as with NumPy's `shape`, or a tuple's elements."""
        return (self.elements if self.is_tuple else self.dimensions)[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.elements if self.is_tuple else self.dimensions)

    @property
    def is_tuple(self) -> bool:
        return self.element_type is ElementType.TUPLE

    @property
    def is_array(self) -> bool:
        return self.element_type.bits > 0

    @property
    def rank(self) -> int:
        return len(self.dimensions)

    @property
    def size(self) -> int:
        """The number of logical elements of an array."""
        return 0 if self.dynamic and UNBOUNDED in self.dimensions else math.prod(self.dimensions)

    @property
    def is_unbounded(self) -> bool:
        """Whether it, or an array inside it, has a `?` dimension."""
        return UNBOUNDED in self.dimensions or any(element.is_unbounded for element in self.elements)

    @property
    def physical_size(self) -> int:
        """The number of elements that an array has room for, padding included."""
        layout = self.layout
        if layout is None or layout.is_permutation or self.is_unbounded:
            return self.size
        return self.offset_map.size if layout.max_sparse_elements is None else layout.max_sparse_elements

    @property
    def byte_size(self) -> int:
        """Bytes in memory with padding, packing and sparse indices, summed over a tuple's arrays."""
        if self.is_tuple:
            return sum(element.byte_size for element in self.elements)
        layout = self.layout
        if layout is None or layout.is_permutation:
            return self.size * self.element_type.byte_size
        bits = layout.element_size_in_bits or 8 * self.element_type.byte_size
        return (self.physical_size * (bits + 64 * self.rank * layout.is_sparse) + 7) // 8

    @property
    def minor_to_major(self) -> tuple[int, ...]:
        """The layout's order, or the default one for an array that is sparse or has no layout."""
        return (self.layout and self.layout.minor_to_major) or Layout.default(self.rank).minor_to_major

    @property
    def strides(self) -> tuple[int, ...]:
        """Each dimension's step in elements, when the array is dense in its layout's order."""
        return strides(self.dimensions, self.minor_to_major)

    @property
    def offset_map(self) -> OffsetMap:
        """`linear_index` and `logical_index` for whole arrays of indices."""
        if not self.is_array or self.is_unbounded:
            raise ShapeError(f"{self} is not an array of known size, so it has no offsets")
        return OffsetMap(self.dimensions, self.layout or Layout.default(self.rank))

    def linear_index(self, index: Sequence[int]) -> int:
        """The offset in memory, in elements, of the element at a logical index."""
        index = _integers(index, "indices")
        if len(index) != self.rank or not all(0 <= i < n for i, n in zip(index, self.dimensions)):
            raise ShapeError(f"index {index} is outside {self}")
        return int(self.offset_map.offsets(index))

    def logical_index(self, offset: int) -> tuple[int, ...] | None:
        """The index of the element at an offset in memory, or None where that is padding."""
        offset_map = self.offset_map
        if not 0 <= offset < offset_map.size:
            raise ShapeError(f"offset {offset} is outside the {offset_map.size} elements of {self}")
        index, held = offset_map.indices(offset)
        return tuple(map(int, index)) if held else None

    @property
    def has_layout(self) -> bool:
        """Whether every array inside has one. Tokens and opaque values need none."""
        return all(leaf.layout or not leaf.is_array for leaf in self.arrays)

    @property
    def is_dense(self) -> bool:
        return self.layout is not None and self.layout.is_dense

    @property
    def is_sparse(self) -> bool:
        return self.layout is not None and self.layout.is_sparse

    @property
    def is_padded(self) -> bool:
        """Whether its layout's padded dimensions make any dimension larger."""
        return self.layout is not None and self.layout.padded_dimensions not in ((), self.dimensions)

    def validate(self) -> None:
        """Raise unless each array inside has a layout that fits it, and nothing else has one."""
        if not self.is_array and self.layout:
            kind = "a tuple" if self.is_tuple else "a token" if self.element_type == "token" else "an opaque value"
            raise ShapeError(f"{kind} cannot have a layout, but has {self.layout}")
        if self.is_array and not self.layout:
            raise ShapeError(f"the array {self} has no layout")
        if self.layout:
            self.layout.validate(self.dimensions)
        for element in self.elements:
            element.validate()

    def with_type(self, element_type: ElementType | str) -> Shape:
        layout, element_type = self.layout, ElementType.of(element_type)
        if layout and layout.element_size_in_bits and element_type.bits != self.element_type.bits:
            layout = replace(layout, element_size_in_bits=0)
        return Shape(element_type, self.dimensions, layout, (), self.dynamic)

    def with_layout(self, layout: LayoutLike) -> Shape:
        shape = Shape(self.element_type, self.dimensions, Layout.of(layout), (), self.dynamic, self.is_buffer)
        shape.validate()
        return shape

    def with_default_layout(self) -> Shape:
        return self.map_arrays(lambda leaf: leaf.with_layout(Layout.default(leaf.rank)))

    def without_layout(self) -> Shape:
        return self.map_arrays(lambda leaf: replace(leaf, layout=None))

    def with_layouts_of(self, source: Shape | str) -> Shape:
        """This shape with another's layouts, and with none where the other has none."""
        source = shape_of(source)
        if self.is_tuple != source.is_tuple:
            raise ShapeError(f"cannot copy layouts from {source} to {self}: their tuple structures differ")
        if len(self.elements) != len(source.elements):
            raise ShapeError(f"cannot copy layouts from {source} to {self}: their tuple lengths differ")
        if self.is_tuple:
            return Shape.tuple_of(map(Shape.with_layouts_of, self.elements, source.elements))
        if source.layout is None:
            return self.without_layout()
        if self.rank != source.rank:
            raise ShapeError(f"cannot copy layouts from {source} to {self}: their ranks differ")
        return self.with_layout(source.layout)

    def layouts_equal(self, other: Shape | str) -> bool:
        """Whether all their layouts are equal. Sizes and element types do not count, but ranks do."""
        other = shape_of(other)
        return (
            (self.is_tuple, len(self.elements), self.rank) == (other.is_tuple, len(other.elements), other.rank)
            and self.layout == other.layout
            and all(map(Shape.layouts_equal, self.elements, other.elements))
        )

    def reshape_is_bitcast(self, result: Shape | str) -> bool:
        """Whether reshaping this array to another shape moves no byte."""
        result = shape_of(result)
        if not self.is_array or (self.element_type, self.size) != (result.element_type, result.size):
            return False
        before, after = (shape.layout or Layout.default(shape.rank) for shape in (self, result))
        return same_offsets(self.dimensions, before, result.dimensions, after)

    def transpose_is_bitcast(self, result: Shape | str, permutation: Sequence[int]) -> bool:
        """Whether a transpose moves no byte, where the result's dimension i is this array's `permutation[i]`."""
        result = shape_of(result)
        if sorted(permutation) != list(range(self.rank)) or not self.is_array:
            return False
        if self.is_sparse:
            return list(permutation) == sorted(permutation) and self.reshape_is_bitcast(result)
        relabelled = self.transposed(permutation)
        return relabelled.dimensions == result.dimensions and relabelled.reshape_is_bitcast(result)

    def transposed(self, permutation: Sequence[int]) -> Shape:
        """The result of a transpose of this dense array, in the layout that makes it a bitcast."""
        layout, new = self.layout or Layout.default(self.rank), {old: i for i, old in enumerate(permutation)}
        padding = tuple(layout.padded_dimensions[d] for d in permutation) if layout.padded_dimensions else ()
        layout = replace(layout, minor_to_major=tuple(new[d] for d in layout.minor_to_major), padded_dimensions=padding)
        sizes, dynamic = tuple(self.dimensions[d] for d in permutation), tuple(sorted(new[d] for d in self.dynamic))
        return replace(self, dimensions=sizes, layout=layout, dynamic=dynamic)

    def leaves(self) -> Iterator[tuple[ShapeIndex, Shape]]:
        """Each shape inside that is not a tuple, with its path, from left to right."""
        if not self.is_tuple:
            yield (), self
        for i, element in enumerate(self.elements):
            for path, leaf in element.leaves():
                yield (i, *path), leaf

    @property
    def arrays(self) -> list[Shape]:
        """The same without their paths."""
        return [leaf for element in self.elements for leaf in element.arrays] if self.is_tuple else [self]

    def at(self, path: ShapeIndex) -> Shape:
        return functools.reduce(lambda shape, i: shape.elements[i], path, self)

    def with_arrays(self, arrays: Iterator[Shape]) -> Shape:
        """The inverse of `arrays`: the same tuples around other shapes."""
        return Shape.tuple_of([each.with_arrays(arrays) for each in self.elements]) if self.is_tuple else next(arrays)

    def map_arrays(self, change: Callable[[Shape], Shape]) -> Shape:
        if self.is_tuple:
            return Shape.tuple_of(element.map_arrays(change) for element in self.elements)
        return change(self) if self.is_array else self

    def compatible(self, other: Shape, *, ignore_precision: bool = False) -> bool:
        """Whether they are equal but for layouts and, if asked, the choice among float types."""
        if self is other:
            return True
        a, b = self.element_type, other.element_type
        if a is not b and not (ignore_precision and a.is_float and b.is_float):
            return False
        if self.dimensions != other.dimensions or len(self.elements) != len(other.elements):
            return False
        pairs = zip(self.elements, other.elements)
        return not self.elements or all(x.compatible(y, ignore_precision=ignore_precision) for x, y in pairs)

    def text(self, *, layout: bool = True) -> str:
        if self.is_tuple:
            return "(" + ", ".join(element.text(layout=layout) for element in self.elements) + ")"
        bounds = enumerate(self.dimensions)
        sizes = ",".join(["?" if n == UNBOUNDED else f"<={n}" if d in self.dynamic else str(n) for d, n in bounds])
        order = str(self.layout) if layout and self.layout else ""
        text = f"{self.element_type}[{sizes}]{'' if order == '{}' else order}"
        return f"b({text})" if self.is_buffer else text

    def __repr__(self) -> str:
        return self.text()


def shape_of(spec: Shape | str) -> Shape:
    return spec if isinstance(spec, Shape) else Shape.parse(spec)


def _integers(values: Iterable[int], what: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise ShapeError(f"{what} are a sequence of integers such as [2, 3], not {repr(values)[:60]}") from None


COMMENT = r"/\*(?s:.*?)(?:\*/|\Z)|//[^\n]*+"
SPACE = rf"\s*+(?:(?:{COMMENT})\s*+)*+"
"""A pattern for whatever may stand between two tokens."""

_SPACE = re.compile(SPACE)
_COMMENT = re.compile(COMMENT)
# After a space, a brace opens a layout only if a number or a colon follows: it may be a computation's.
_LAYOUT = r"(?:\s*+(?=\{\s*[\d:]))?\{[-\d\s,]*+(?::(?:[^{}]++|\{[^{}]*+\})*+)?\}|\s*+sparse\s*\{[^{}]*+\}"
_ARRAY = re.compile(rf"([a-z]\w*+) ?\[([^\[\]]*+)\]({_LAYOUT})?")
_SIZE = re.compile(r"\s*(?:(<=)?\s*([0-9]{1,18})|\?)\s*")


def without_comments(text: str) -> str:
    """Text that holds no strings, with a space in place of each comment."""
    return _COMMENT.sub(" ", text) if "/" in text else text


def read_shape(text: str, position: int, depth: int = 0) -> tuple[Shape, int]:
    """The shape that starts at a position, and where it ends."""
    if match := _ARRAY.match(text, position):
        return _array(*match.groups()), match.end()
    if (start := _skip(text, position)) != position:
        return read_shape(text, start, depth)
    is_buffer = text.startswith("b(", position)
    if not text.startswith("(", position + is_buffer):
        found = text[position : position + 20].partition("\n")[0]
        raise ParseError(f"expected a shape such as f32[2,3], got {repr(found) if found else 'the end of the text'}")
    if depth == MAX_NESTING:
        raise ParseError(f"tuples are nested more than {MAX_NESTING} deep")
    elements: list[Shape] = []
    position = _skip(text, position + is_buffer + 1)
    while not text.startswith(")", position):
        if elements and not text.startswith(",", position):
            raise ParseError("expected ',' or ')' in a tuple shape")
        element, position = read_shape(text, _skip(text, position + bool(elements)), depth + 1)
        elements.append(element)
        position = _skip(text, position)
    if not is_buffer:
        return Shape.tuple_of(elements), position + 1
    if len(elements) != 1 or not elements[0].is_array:
        raise ParseError("a buffer shape b(...) holds one array")
    return replace(elements[0], is_buffer=True), position + 1


def _skip(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position


@functools.lru_cache(maxsize=4096)
def _array(type_text: str, sizes_text: str, layout_text: str | None) -> Shape:
    element_type, sizes, dynamic = ElementType.parse(type_text), [], []
    sizes_text = without_comments(sizes_text).strip()
    for dimension, word in enumerate(sizes_text.split(",") if sizes_text else ()):
        size = _SIZE.fullmatch(word)
        if not size:
            raise ParseError(f"{word.strip()[:30]!r} is not a dimension's size, such as 8, <=8 or ?")
        sizes.append(int(size[2] or UNBOUNDED))
        dynamic += [dimension] if size[1] or not size[2] else []
    if sizes and not element_type.bits:
        raise ShapeError(f"{element_type} cannot have dimensions")
    if math.prod(n for n in sizes if n > 0) >= 2**63:
        raise ShapeError(f"{type_text}[{sizes_text[:80]}] has more elements than 64 bits can count")
    shape = Shape(element_type, tuple(sizes), dynamic=tuple(dynamic))
    return shape.with_layout(layout_text) if layout_text else shape.with_default_layout()
