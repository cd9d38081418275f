"""What the investigations share: the run that they examine, and the way into the workbench."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import ml_dtypes
import numpy as np

from xlabench.core import Array, Displayable, ElementType, Error, Literal, Value
from xlabench.core.nesting import leaves
from xlabench.evaluator import Run, run_options
from xlabench.evaluator.distance import as_double, distance
from xlabench.ir import Instruction, Module, Source

T = TypeVar("T")

_LEAST_TOLERANCE = 1e-4


class WorkbenchCall(NamedTuple):
    """What `xb.Workbench` is called with to show a finding."""

    module: Module
    arguments: Sequence[Any]
    settings: Mapping[str, Any]

    @staticmethod
    def of(run: Run, **settings: Any) -> WorkbenchCall:
        return WorkbenchCall(run.module, run.arguments, run.options.keywords | settings)


class Finding(Displayable):
    """An investigation's result. `xb.Workbench(finding)` opens it."""

    def workbench(self) -> WorkbenchCall:
        raise NotImplementedError


class LazyMapping(Mapping[str, T]):
    """A function of each value of a mapping, which is computed when it is asked for."""

    def __init__(self, inputs: Mapping[str, Any], function: Callable[[Any], T]) -> None:
        self._inputs, self._function = inputs, function

    def __getitem__(self, key: str) -> T:
        return self._function(self._inputs[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._inputs)

    def __len__(self) -> int:
        return len(self._inputs)


def seeded_run(module: Module, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Run:
    """The run of an investigation, on seeded random arguments unless it has some."""
    return Run.seeded(module, arguments, run_options(module, keywords))


def relative_error(actual: Value, reference: Value) -> float:
    """The relative L2 error over all arrays. It is infinite where a NaN or an infinity is in only one."""
    ours, theirs = leaves(actual), leaves(reference)
    return distance(ours, theirs).error if [a.shape for a in ours] == [b.shape for b in theirs] else math.inf


def worst_error(actual: Value, reference: Value) -> float:
    """Of the array that moved most, so that a large result does not hide a small one. Integers must be equal."""

    def error(a: Any, b: Any) -> float:
        element_type = ElementType.of(b.dtype)
        if element_type.is_float or element_type.is_complex:
            return relative_error(a, b)
        return 0 if a.shape == b.shape and (a == b).all() else math.inf

    return max(map(error, leaves(actual), leaves(reference)), default=0)


def difference_text(actual: Literal, reference: Literal) -> str:
    """Of two results whose worst error is infinite, an element that makes it so."""
    for number, (a, b) in enumerate(zip(actual.leaves(), reference.leaves())):
        if math.isinf(worst_error(a, b)):
            return worst_element(a, b, f"array {number} of the result" if reference.shape.is_tuple else "the result")
    return "no element differs outright"


def worst_element(actual: Array, reference: Array, name: str) -> str:
    """Of two arrays that differ, such as `element [1] of the result is inf in place of 3.0`."""
    if actual.shape != reference.shape:
        return f"{name} has the dimensions {list(actual.shape)} in place of {list(reference.shape)}"
    with np.errstate(all="ignore"):
        differs = (actual != reference) & ~(np.isnan(actual) & np.isnan(reference))
        gaps = np.where(differs, np.abs(as_double(actual) - as_double(reference)), -1)
    index = [int(i) for i in np.unravel_index(np.argmax(gaps), gaps.shape)]
    element = f"element {index} of " if index else ""
    return f"{element}{name} is {actual[*index]!s} in place of {reference[*index]!s}"


def checked_tolerance(tolerance: object) -> float:
    if not isinstance(tolerance, numbers.Real) or not float(tolerance) >= 0:
        raise Error(f"a tolerance is a relative error of 0 or more, such as 0.02 for 2%, not {tolerance!r}")
    return float(tolerance)


def tolerance_for(module: Module, given: float | None) -> float:
    """By default, what reordering sums may cost in the module's coarsest type of 16 bits or more."""
    if given is not None:
        return checked_tolerance(given)
    shapes = {node.shape for name in module.reachable for node in module.bodies[name].nodes}
    types = {leaf.element_type for shape in shapes for leaf in shape.arrays}
    steps = [float(ml_dtypes.finfo(each.dtype).eps) for each in types if each.is_float and each.bits == 16]
    return max(_LEAST_TOLERANCE, 4 * max(steps, default=0))


def name_and_line(instruction: Instruction, source: Source | None = None) -> str:
    """`%div.1 (divide) at model.py:31`."""
    name, source = instruction.argument or f"%{instruction.name}", source or instruction.source
    return f"{name} ({instruction.opcode}) at {source}" if source else f"{name} ({instruction.opcode})"


def line_of(instruction: Instruction) -> Source | None:
    """As a key that two programs share. A fusion has that of the instruction that it ends in."""
    source = next((each.source for each in (*instruction.fused_instructions[::-1], instruction) if each.source), None)
    return source and source._replace(function="")
