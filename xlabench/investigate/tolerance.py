"""How far a result is from its reference, where, and how far it may be."""

import math
import numbers
from typing import Any

import ml_dtypes
import numpy as np

from xlabench.backends.units import error_text, number_text
from xlabench.core import Array, ElementType, Error, Literal, Value
from xlabench.core.nesting import leaves
from xlabench.core.pytree import PyTree
from xlabench.evaluator.distance import as_double, distance
from xlabench.ir import Module

_LEAST_TOLERANCE = 1e-4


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
    """The array of two results that is furthest apart, by its path. Its size tells a fault from mere rounding noise."""
    paths = PyTree.of(reference.tree).paths
    errors = list(map(worst_error, actual.leaves(), reference.leaves()))
    worst = errors.index(max(errors))
    ours, theirs = actual.leaves()[worst], reference.leaves()[worst]
    name = f"result{paths[worst]}" if paths[worst] else "the result"
    if math.isinf(errors[worst]):
        return worst_element(ours, theirs, name)
    largest = np.abs(as_double(theirs)).max(initial=0, where=np.isfinite(theirs))
    return f"{name}, whose largest magnitude is {number_text(float(largest), 2)}, is off by {error_text(errors[worst])}"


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
