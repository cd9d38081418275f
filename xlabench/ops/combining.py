"""Applying a reducer to whole arrays, directly in NumPy where it is an op that NumPy has."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from xlabench.core import Array, ElementType
from xlabench.ops import arithmetic
from xlabench.ops.numeric import bits_of, convert, unpack, widen_together
from xlabench.ops.record import Callee, Site, inverse

Combine = Callable[[Sequence[Array], Sequence[Array]], list[Array]]
"""Takes the values so far and the next ones, one array of each for every operand of a variadic op."""

UFUNCS: dict[str | None, np.ufunc] = {
    "add": np.add,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_EXTREMA: dict[np.ufunc, Callable[[Array, Array], Any]] = {
    np.maximum: arithmetic.maximum,
    np.minimum: arithmetic.minimum,
}
_BLOCK = 64


def known_ufunc(site: Site, attribute: str = "to_apply") -> np.ufunc | None:
    """The NumPy function that may stand in for a reducer, on arrays of the working type."""
    callee = site.callee(attribute)
    ufunc, element_type = UFUNCS.get(callee.binary_op), callee.program_shape.result.element_type
    if ufunc is np.add:  # Only a sum may skip the roundings of its steps.
        return ufunc
    narrow_product = ufunc is np.multiply and element_type.is_float and element_type.bits < 32
    complex_extremum = ufunc in _EXTREMA and element_type.is_complex
    return None if narrow_product or complex_extremum or _converts(callee) else ufunc


def _converts(callee: Callee) -> bool:
    """Whether a computation with a `binary_op` holds more than that op and its two parameters."""
    return len(callee.nodes) > 3


def identity(opcode: str, element_type: ElementType) -> Array:
    """The value that changes nothing as an operand of add, multiply, maximum, minimum, and, or or xor."""
    if opcode in ("maximum", "minimum"):
        extreme = np.array(-np.inf if opcode == "maximum" else np.inf)
        if element_type is ElementType.PRED:
            return np.asarray(extreme > 0)
        value = convert(extreme, element_type)
        if element_type.is_float and np.isnan(value):  # The type has no infinities.
            limits = ml_dtypes.finfo(element_type.dtype)
            return np.asarray(limits.min if opcode == "maximum" else limits.max)
        return value
    return convert(np.array({"add": -0.0, "multiply": 1, "and": -1}.get(opcode, 0)), element_type)


def combiner(site: Site, arrays: Sequence[Array]) -> tuple[Combine, list[Array]]:
    """A site's reducer as a function of whole arrays, and some arrays in the type that it takes."""
    if ufunc := known_ufunc(site):
        function = _EXTREMA.get(ufunc, ufunc)
        return lambda left, right: [np.asarray(function(left[0], right[0]))], widen_together(*arrays)
    return lambda left, right: unpack(site.runtime.apply(site["to_apply"], *left, *right)), list(arrays)


def fold_last_axis(combine: Combine, rows: Sequence[Array]) -> list[Array]:
    """Reduce as a tree of neighbours, which keeps the elements in order for a reducer that does not commute."""
    while (length := rows[0].shape[-1]) > 1:
        merged = combine([r[..., : length - 1 : 2] for r in rows], [r[..., 1::2] for r in rows])
        if length % 2:
            merged = [np.concatenate([m, r[..., -1:].astype(m.dtype)], -1) for m, r in zip(merged, rows)]
        rows = merged
    return [r[..., 0] for r in rows]


def scan(combine: Combine, arrays: Sequence[Array], axis: int, direction: int) -> list[Array]:
    """The running totals from one end, in linear time and as trees, so that errors grow with the logarithm."""

    def join(nearer: Sequence[Array], further: Sequence[Array]) -> list[Array]:
        return combine(nearer, further) if direction > 0 else combine(further, nearer)

    def totals(rows: list[Array]) -> list[Array]:
        if (length := len(rows[0])) < 2:
            return rows
        odd = totals(join([x[: length - 1 : 2] for x in rows], [x[1::2] for x in rows]))
        results = [x.astype(total.dtype) for x, total in zip(rows, odd)]
        for result, total in zip(results, odd):
            result[1::2] = total
        if length > 2:
            for result, even in zip(results, join([x[: (length - 1) // 2] for x in odd], [x[2::2] for x in rows])):
                result[2::2] = even
        return results

    return [
        np.moveaxis(x[::direction], 0, axis) for x in totals([np.moveaxis(x, axis, 0)[::direction] for x in arrays])
    ]


def reduce_axes(ufunc: np.ufunc, x: Array, axes: Sequence[int]) -> Array:
    """A reduction of a non-empty array that follows its order in memory, with sums in blocks or pairs."""
    order = sorted(range(x.ndim), key=lambda d: -abs(x.strides[d]))
    x, kept = x.transpose(order), [d for d in order if d not in axes]
    runs: list[list[int]] = []
    for position, d in enumerate(order):
        if d in axes and runs and runs[-1][1] == position:
            runs[-1][1] += 1
        elif d in axes:
            runs.append([position, position + 1])
    for start, stop in reversed(runs):
        before, after = x.shape[:start], x.shape[stop:]
        x = _reduce_middle(ufunc, x.reshape(math.prod(before), -1, math.prod(after))).reshape(before + after)
    return x.transpose(inverse(kept))


def _reduce_middle(ufunc: np.ufunc, x: Array) -> Array:
    if x.dtype.kind not in "fc" or ufunc is np.multiply:
        # Without `initial`, NumPy multiplies by 1 first, which makes NaN of a complex infinity.
        return np.asarray(ufunc.reduce(x, 1, x.dtype, initial=None))
    if ufunc in _EXTREMA:
        result: Array = ufunc.reduce(x, 1)
        if not result.all():
            # NumPy does not order -0 below +0. The right zero has a row's least bits: signed ones for a minimum.
            zeros = bits_of(x, signed=ufunc is np.minimum).min(1).view(x.dtype)
            result = np.where(result == 0, zeros, result)
        return result
    zero = -x.dtype.type(0)
    while x.shape[2] > 1 and (length := x.shape[1]) > _BLOCK:  # Along the last axis NumPy sums pairwise already.
        whole = length - length % _BLOCK
        sums = x[:, :whole].reshape(len(x), -1, _BLOCK, x.shape[2]).sum(2, initial=zero)
        x = np.concatenate([sums, x[:, whole:]], 1) if whole < length else sums
    return np.asarray(x.sum(1, initial=zero))


def combine_at(site: Site, attribute: str, results: Sequence[Array], at: Array, updates: Sequence[Array]) -> None:
    """Combine updates into flat arrays in place. Updates to one element apply in order, each one rounded."""
    ufunc, callee, dtype = known_ufunc(site, attribute), site.callee(attribute), results[0].dtype
    element_type = callee.program_shape.result.element_type
    exact = (ufunc not in _EXTREMA or dtype.kind in "iub") and not _converts(callee)
    if ufunc and exact and dtype == updates[0].dtype == element_type.dtype and element_type.bits >= 8:
        ufunc.at(results[0], at, updates[0])
        return
    # Round k applies each element's k-th update.
    order = np.argsort(at, kind="stable")
    pending = np.flatnonzero(np.diff(at[order], prepend=-1))
    limits = np.append(pending[1:], len(order))[: len(pending)]
    while len(pending):
        chosen = order[pending]
        targets = at[chosen]
        new = site.runtime.apply(site[attribute], *(r[targets] for r in results), *(u[chosen] for u in updates))
        for result, value in zip(results, unpack(new)):
            result[targets] = convert(value, ElementType.of(result.dtype))
        more = pending + 1 < limits
        pending, limits = pending[more] + 1, limits[more]
