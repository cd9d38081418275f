"""Shapes of arrays, tuples and programs."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from numpy.typing import DTypeLike

from xlabench.core.display import Displayable
from xlabench.core.element_type import ElementType
from xlabench.core.errors import ParseError, ShapeError
from xlabench.core.layout import Layout

ShapeIndex = tuple[int, ...]
"""A path into nested tuples."""


@dataclass(frozen=True, slots=True)
class Shape(Displayable):
    """An element type with dimensions and a layout, or a tuple of shapes."""

    element_type: ElementType
    dimensions: tuple[int, ...] = ()
    layout: Layout | None = None
    elements: tuple[Shape, ...] = ()
    dynamic: tuple[int, ...] = ()
    """The dimensions whose size is only a bound."""

    @staticmethod
    def array(element_type: DTypeLike, dimensions: Iterable[int] = (), layout: Layout | None = None) -> Shape:
        """An array shape, row-major unless a layout is given."""
        sizes = tuple(dimensions)
        return Shape(ElementType.of(element_type), sizes, layout or Layout.default(len(sizes)))

    @staticmethod
    def tuple_of(elements: Iterable[Shape]) -> Shape:
        return Shape(ElementType.TUPLE, elements=tuple(elements))

    @staticmethod
    def token() -> Shape:
        return Shape(ElementType.TOKEN)

    @staticmethod
    def parse(text: str) -> Shape:
        """Read a shape such as `f32[2,3]{0,1}` or `(s32[], f32[4])`. A missing layout is the default one."""
        shape, end = read_shape(text, 0)
        if text[end:].strip():
            raise ParseError(f"unexpected {text[end:].strip()!r} after the shape {shape}")
        return shape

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
        return math.prod(self.dimensions)

    @property
    def byte_size(self) -> int:
        """Bytes in memory, summed over a tuple's arrays."""
        if self.is_tuple:
            return sum(element.byte_size for element in self.elements)
        return self.size * self.element_type.byte_size

    @property
    def minor_to_major(self) -> tuple[int, ...]:
        return (self.layout or Layout.default(self.rank)).minor_to_major

    @property
    def strides(self) -> tuple[int, ...]:
        """Each dimension's step in elements, when the array is dense in its layout's order."""
        strides, step = [0] * self.rank, 1
        for dimension in self.minor_to_major:
            strides[dimension] = step
            step *= self.dimensions[dimension]
        return tuple(strides)

    def linear_index(self, index: Sequence[int]) -> int:
        """The offset in memory, in elements, of the element at a logical index."""
        if len(index) != self.rank or not all(0 <= i < n for i, n in zip(index, self.dimensions)):
            raise ShapeError(f"index {tuple(index)} is outside {self}")
        return sum(i * stride for i, stride in zip(index, self.strides))

    def with_type(self, element_type: ElementType) -> Shape:
        return Shape(element_type, self.dimensions, self.layout, (), self.dynamic)

    def with_layout(self, layout: Layout | str | tuple[int, ...]) -> Shape:
        layout = Layout.of(layout)
        if not self.is_array:
            raise ShapeError(f"{self} is not an array, so it cannot have a layout")
        layout.validate(self.dimensions)
        return Shape(self.element_type, self.dimensions, layout, (), self.dynamic)

    def with_default_layout(self) -> Shape:
        return self.map_arrays(lambda leaf: leaf.with_layout(Layout.default(leaf.rank)))

    def leaves(self) -> Iterator[tuple[ShapeIndex, Shape]]:
        """Each shape inside that is not a tuple, with its path, from left to right."""
        if not self.is_tuple:
            yield (), self
        for i, element in enumerate(self.elements):
            for path, leaf in element.leaves():
                yield (i, *path), leaf

    def at(self, path: ShapeIndex) -> Shape:
        return functools.reduce(lambda shape, i: shape.elements[i], path, self)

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
        return (
            self.dimensions == other.dimensions
            and len(self.elements) == len(other.elements)
            and all(x.compatible(y, ignore_precision=ignore_precision) for x, y in zip(self.elements, other.elements))
        )

    def text(self, *, layout: bool = True) -> str:
        if self.is_tuple:
            return "(" + ", ".join(element.text(layout=layout) for element in self.elements) + ")"
        sizes = ",".join(f"<={n}" if d in self.dynamic else str(n) for d, n in enumerate(self.dimensions))
        order = str(self.layout) if layout and self.layout else ""
        return f"{self.element_type}[{sizes}]{'' if order == '{}' else order}"

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return self.text()


@dataclass(frozen=True, slots=True)
class ProgramShape:
    """The shapes of a computation's parameters and result."""

    parameters: tuple[Shape, ...]
    result: Shape

    @staticmethod
    def parse(text: str) -> ProgramShape:
        parameters, arrow, result = text.partition("->")
        if not arrow:
            raise ParseError(f"{text!r} is not a program shape; one looks like (f32[4])->f32[]")
        return ProgramShape(Shape.parse(parameters).elements, Shape.parse(result))

    def __str__(self) -> str:
        return f"{Shape.tuple_of(self.parameters)}->{self.result}"


_SPACE = re.compile(r"(?:\s+|/\*.*?\*/)*", re.DOTALL)
_ARRAY = re.compile(r"([a-z]\w*)\[([\d\s,<=]*)\](\{[\d\s,]*(?::[^{}]*)?\})?")


def read_shape(text: str, position: int) -> tuple[Shape, int]:
    """The shape that starts at a position, and where it ends."""
    position = _skip(text, position)
    if match := _ARRAY.match(text, position):
        return _array(*match.groups()), match.end()
    if not text.startswith("(", position):
        raise ParseError(f"expected a shape such as f32[2,3], got {text[position : position + 20]!r}")
    elements = []
    position = _skip(text, position + 1)
    while not text.startswith(")", position):
        element, position = read_shape(text, position)
        elements.append(element)
        position = _skip(text, position)
        position += text.startswith(",", position)
    return Shape.tuple_of(elements), position + 1


def _skip(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position


@functools.lru_cache(maxsize=4096)
def _array(type_text: str, sizes_text: str, layout_text: str | None) -> Shape:
    element_type = ElementType.of(type_text)
    if not element_type.bits:
        return Shape(element_type)
    sizes = re.findall(r"(<=)?\s*(\d+)", sizes_text)
    layout = Layout.parse(layout_text) if layout_text else Layout.default(len(sizes))
    dynamic = tuple(d for d, (bound, _) in enumerate(sizes) if bound)
    return Shape(element_type, tuple(int(n) for _, n in sizes), dynamic=dynamic).with_layout(layout)
