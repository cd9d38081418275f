"""The signature of a computation."""

from __future__ import annotations

from dataclasses import dataclass

from xlabench.core.errors import ParseError
from xlabench.core.shape import Shape


@dataclass(frozen=True, slots=True)
class ProgramShape:
    """The shapes of a computation's parameters and result.

    Example:
        >>> xb.ProgramShape.parse("(f32[2], s32[]) -> f32[2]").parameters[1].rank
        0
    """

    parameters: tuple[Shape, ...]
    result: Shape

    @staticmethod
    def parse(text: str) -> ProgramShape:
        parameters, arrow, result = text.partition("->")
        shapes = Shape.parse(parameters) if arrow else None
        if not shapes or not shapes.is_tuple:
            raise ParseError(f"{text[:80]!r} is not a program shape; one looks like (f32[4])->f32[]")
        return ProgramShape(shapes.elements, Shape.parse(result))

    @property
    def has_layout(self) -> bool:
        return all(shape.has_layout for shape in (*self.parameters, self.result))

    def with_default_layout(self) -> ProgramShape:
        return ProgramShape(tuple(map(Shape.with_default_layout, self.parameters)), self.result.with_default_layout())

    def without_layout(self) -> ProgramShape:
        return ProgramShape(tuple(map(Shape.without_layout, self.parameters)), self.result.without_layout())

    def compatible(self, other: ProgramShape) -> bool:
        """Whether they are equal but for layouts."""
        same_parameters = Shape.tuple_of(self.parameters).compatible(Shape.tuple_of(other.parameters))
        return same_parameters and self.result.compatible(other.result)

    def text(self, *, layout: bool = True) -> str:
        return f"{Shape.tuple_of(self.parameters).text(layout=layout)}->{self.result.text(layout=layout)}"

    def __repr__(self) -> str:
        return self.text()
