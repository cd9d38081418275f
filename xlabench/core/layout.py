"""How an array's elements are arranged in linear memory."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass

from xlabench.core.display import Displayable
from xlabench.core.errors import ParseError, ShapeError

_TEXT = re.compile(r"\{\s*([\d\s,]*)(?::(.*))?\}", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Layout(Displayable):
    """The order of an array's dimensions in memory, from the fastest-varying to the slowest."""

    minor_to_major: tuple[int, ...] = ()
    other: str = ""
    """Properties after the colon that xlabench does not interpret, as written."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "minor_to_major", tuple(self.minor_to_major))

    @staticmethod
    @functools.cache
    def default(rank: int) -> Layout:
        """Row-major: the last dimension varies fastest."""
        return Layout(tuple(reversed(range(rank))))

    @staticmethod
    def parse(text: str) -> Layout:
        match = _TEXT.fullmatch(text.strip())
        if not match:
            raise ParseError(f"{text!r} is not a layout; one looks like {{1,0}}")
        return Layout(tuple(map(int, re.findall(r"\d+", match[1]))), (match[2] or "").strip())

    @staticmethod
    def of(spec: Layout | str | tuple[int, ...] | list[int]) -> Layout:
        """A layout from its text or its minor-to-major order."""
        if isinstance(spec, Layout):
            return spec
        return Layout.parse(spec) if isinstance(spec, str) else Layout(tuple(spec))

    @property
    def major_to_minor(self) -> tuple[int, ...]:
        return self.minor_to_major[::-1]

    @property
    def is_permutation(self) -> bool:
        """Whether it only orders the dimensions: dense, with no padding, tiles or packing."""
        return not self.other

    def validate(self, dimensions: tuple[int, ...]) -> None:
        if sorted(self.minor_to_major) != list(range(len(dimensions))):
            raise ShapeError(f"layout {self} must list each of {len(dimensions)} dimensions once")

    def __str__(self) -> str:
        return "{" + ",".join(map(str, self.minor_to_major)) + (f":{self.other}" if self.other else "") + "}"

    def __repr__(self) -> str:
        return f"Layout({self})"
