"""A plot as plain data. `chart_svg` draws it in a page, and `chart_figure` as a matplotlib figure."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xlabench.backends.units import number_text, telling_digits
from xlabench.views import colors


@dataclass(frozen=True)
class Axis:
    """`low` is at the left or the bottom, and may be the larger one."""

    label: str
    low: float
    high: float
    show: Callable[[float], str] = number_text
    log: bool = False
    base: int = 10
    """2 puts ticks at multiples of a power of two, for bytes."""
    whole: bool = False
    """Whether ticks stand only at integers."""
    names: Sequence[str] | None = None
    """Labels for 0, 1, 2 and so on, in place of numbers."""

    def fraction(self, value: float) -> float:
        """How far along the axis a value lies."""
        scale = (lambda x: math.log10(max(x, 1e-300))) if self.log else (lambda x: x / 2)
        span = scale(self.high) - scale(self.low)
        return (scale(value) - scale(self.low)) / span if span else 0.5

    def ticks(self, most: int = 6) -> list[tuple[float, str]]:
        if self.names is not None:
            return list(enumerate(self.names))
        low, high = sorted((self.low, self.high))
        if self.log:
            powers = range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
            values = [10.0**power for power in powers[:: len(powers) // most + 1]] or [low, high]
        elif (rough := high / most - low / most) > 1e-300:
            unit = float(self.base) ** math.floor(math.log(rough, self.base))
            step = max(next(unit * k for k in (1, 2, 5, 10) if unit * k >= rough), self.whole)
            values = [k * step for k in range(math.ceil(low / step), math.floor(high / step) + 1)]
        else:
            values = [low]
        if self.show is number_text:
            digits = telling_digits(values)
            return [(value, number_text(value, digits)) for value in values]
        return [(value, self.show(value)) for value in values]


class Box(NamedTuple):
    x0: float
    x1: float
    y0: float
    y1: float
    color: str = colors.BLUE
    label: str = ""
    """Written inside, where it fits."""
    hint: str = ""
    instruction: str = ""
    """The path that a click selects."""
    hatched: bool = False


class Dot(NamedTuple):
    x: float
    y: float
    color: str = colors.BLUE
    label: str = ""
    hint: str = ""
    instruction: str = ""
    hollow: bool = False


class Line(NamedTuple):
    """In the colour of the text. Its label stands at its last point."""

    points: Sequence[tuple[float, float]]
    label: str = ""
    dashed: bool = False


class Key(NamedTuple):
    label: str
    color: str
    hatched: bool = False


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    marks: Sequence[Box | Dot | Line]
    legend: Sequence[Key] = ()
    width: int = 720
    height: int = 260
