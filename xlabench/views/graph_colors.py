"""The ways to colour a graph. Each also writes what its colour means, in the node or in a legend."""

from __future__ import annotations

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from xlabench.analysis.resharding import causes_at
from xlabench.backends.timing import Profile
from xlabench.backends.units import error_text, seconds_text
from xlabench.core import Error, Shape, did_you_mean
from xlabench.investigate.accuracy.meter import Errors
from xlabench.ir import Instruction, Node, Sharding
from xlabench.ops import Trait
from xlabench.views import colors


class Paint(NamedTuple):
    color: str = colors.GREY
    strength: float = 0.12
    key: str = ""
    """Its entry in the legend."""
    figure: str = ""
    """Written in the node."""
    is_marked: bool = False
    """Whether something changes there."""


Coloring = Callable[[Instruction], Paint]

_TYPE_COLORS = {"f32": colors.BLUE, "bf16": colors.ORANGE, "f16": colors.YELLOW, "f64": colors.SKY}


def _kind(node: Node) -> tuple[str, str]:
    if node.opcode == "parameter":
        return "parameter", colors.YELLOW
    if node.opcode == "fusion":
        return "fusion", colors.BLUE
    if node.has(Trait.CONTRACTION) or node.opcode == "custom-call":
        return "dot, convolution or library call", colors.GREEN
    if node.has(Trait.GIVEN | Trait.FORWARDS):
        return "no work", colors.GREY
    if node.opcode == "copy":
        return "copy", colors.RED
    if node.has(Trait.MOVES_DATA):
        return "moves data", colors.ORANGE
    return ("elementwise", colors.SKY) if node.has(Trait.ELEMENTWISE) else ("reduction or other", colors.PINK)


def by_kind(instruction: Instruction) -> Paint:
    key, color = _kind(instruction.node)
    return Paint(color, 0.22, key)


def _first_array(shape: Shape) -> Shape | None:
    return next((leaf for leaf in shape.arrays if leaf.is_array), None)


def by_type(instruction: Instruction) -> Paint:
    if (shape := _first_array(instruction.shape)) is None:
        return Paint()
    if shape.element_type in _TYPE_COLORS:
        return Paint(_TYPE_COLORS[shape.element_type], 0.28, shape.element_type)
    if shape.element_type.is_float or shape.element_type.is_complex:
        return Paint(colors.PINK, 0.28, "other floats")
    return Paint(colors.GREEN, 0.28, "integers and pred")


def by_layout(instruction: Instruction) -> Paint:
    shape = _first_array(instruction.shape)
    if shape is None or shape == shape.with_default_layout():
        return Paint(key="default layout")
    moved = sum(position * dimension for position, dimension in enumerate(shape.minor_to_major))
    return Paint(colors.SERIES[moved % len(colors.SERIES)], 0.3, str(shape.layout))


def by_sharding(instruction: Instruction) -> Paint:
    """A colour for each set of axes. An instruction at which a dimension's axes change is marked."""
    sharding = instruction.sharding
    if sharding is None and instruction.shape.is_array and not instruction.shape.rank and any(causes_at(instruction)):
        return Paint(key="replicated", figure="⇄ P()", is_marked=True)  # XLA states none for a scalar.
    if sharding is None or sharding.kind == "tuple":
        return Paint(strength=0.06, key="no sharding stated")
    mark = "⇄ " if _is_resharded(instruction, sharding) else ""
    if sharding.kind != "tiled":
        return Paint(key=sharding.kind, figure=f"{mark}{sharding}" if mark else "", is_marked=bool(mark))
    names = sorted(axis.name for axes in sharding.axes or () for axis in axes)
    order = list(sharding.mesh.shape) if sharding.mesh and names else []
    number = sum(1 << order.index(name) for name in set(names)) - 1 if order else zlib.crc32(str(sharding).encode())
    key = f"split over {' and '.join(dict.fromkeys(names))}" if names else str(sharding)
    color = colors.SERIES[number % len(colors.SERIES)]
    return Paint(color, 0.45 if mark else 0.25, key, f"{mark}{sharding}", bool(mark))


def _is_resharded(instruction: Instruction, sharding: Sharding) -> bool:
    is_constraint = instruction.opcode == "copy" or instruction.node.attrs.get("custom_call_target")
    if not is_constraint or len(instruction.operands) != 1:
        return any(causes_at(instruction))
    before = instruction.operands[0].sharding
    return before is not None and before.tiles != sharding.tiles


@dataclass(frozen=True)
class FigureColoring:
    """Darker for larger, given a figure for some instructions' paths."""

    figures: Mapping[str, float]
    show: Callable[[float], str]
    meaning: str = ""
    combined: Callable[[Iterable[float]], float] = sum
    """How a scope's figure follows from those in it."""
    top: float | None = None
    """The figure that is darkest, where that is not the largest instruction's."""

    def __call__(self, instruction: Instruction) -> Paint:
        return self.of_all([instruction])

    def of_all(self, instructions: Iterable[Instruction]) -> Paint:
        values = self._values(instructions)
        return self._paint(self.combined(values)) if values else Paint(strength=0.06)

    def scaled_to(self, groups: Iterable[Iterable[Instruction]]) -> FigureColoring:
        figures = (self.combined(values) for values in map(self._values, groups) if values)
        return replace(self, top=self.top or _largest(figures))

    def scale(self) -> list[Paint]:
        """For a legend."""
        return [self._paint(share * self._top) for share in (1 / 16, 1 / 4, 1)] if self._top else []

    @cached_property
    def _top(self) -> float:
        return self.top or _largest(self.figures.values())

    def _values(self, instructions: Iterable[Instruction]) -> list[float]:
        return [self.figures[each.path] for each in instructions if each.path in self.figures]

    def _paint(self, value: float) -> Paint:
        share = math.sqrt(min(abs(value) / (self._top or 1), 1)) if math.isfinite(value) else 1
        return Paint(colors.RED, 0.04 + 0.52 * share, figure=self.show(value))


def _largest(values: Iterable[float]) -> float:
    return max((abs(value) for value in values if math.isfinite(value)), default=0)


def by_time(profile: Profile, caveat: str = "") -> Coloring:
    seconds: dict[str, float] = defaultdict(float)
    for instruction, time in profile.figures():
        seconds[instruction.path] += time
    return FigureColoring(seconds, lambda time: seconds_text(time) + caveat, "time")


def by_error(errors: Mapping[str, Errors]) -> Coloring:
    """A sum that should cancel to zero has a huge relative error and does no harm, so none may set the scale."""
    totals = {path: each.total for path, each in errors.items()}
    for path, each in errors.items():
        if each.instruction.node.has(Trait.CALLS):
            inside = (inner.path for inner in reversed(each.instruction.called_computations[0].instructions))
            totals[path] = next((totals[inner] for inner in inside if inner in errors), each.total)
    finite = sorted(total for total in totals.values() if 0 < total < 1)
    meaning = "or more: relative error against f64. A fusion has its result's, and a scope the median."
    top = finite[len(finite) * 95 // 100] if finite else None
    return FigureColoring(totals, error_text, meaning, _median_unless_infinite, top)


def _median_unless_infinite(errors: Iterable[float]) -> float:
    ordered = sorted(errors)
    return ordered[len(ordered) // 2 if math.isfinite(ordered[-1]) else -1]


COLORINGS: Mapping[str, Coloring] = {"kind": by_kind, "type": by_type, "layout": by_layout, "sharding": by_sharding}


def named_coloring(name: str) -> Coloring:
    if name not in COLORINGS:
        raise Error(f"a graph is coloured by {', '.join(COLORINGS)}, not {name!r}{did_you_mean(name, COLORINGS)}")
    return COLORINGS[name]
