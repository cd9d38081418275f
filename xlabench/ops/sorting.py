"""Ops that order elements."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from xlabench.core import Array, Shape, ShapeError, Value
from xlabench.ops.attributes import BOOL, CALLEE, INT, INTS, Attribute
from xlabench.ops.checks import (
    arrays,
    check_call,
    check_same_dimensions,
    listed,
    one_or_tuple,
    resized,
    scalars_of,
    single_dimension,
)
from xlabench.ops.numeric import pack, total_order_key, widen
from xlabench.ops.record import Site, op
from xlabench.ops.traits import Trait

Precedes = Callable[[Array, Array], Array]
"""The comparator, on flat positions of elements."""


def _sort_shape(site: Site) -> Shape:
    operands = arrays(site)
    check_same_dimensions(operands)
    single_dimension(site, operands[0].rank)
    check_call(site.callee("to_apply"), [s for s in scalars_of(operands) for _ in "ab"], Shape.array("pred"))
    return one_or_tuple(operands)


def _sort_flops(site: Site) -> int:
    operand = site.operands[0]
    return operand.size * math.ceil(math.log2(max(operand.dimensions[site["dimensions"][0]], 1)))


def _is_stably_sorted(order: Array, precedes: Precedes) -> bool:
    first, second = order[:, :-1], order[:, 1:]
    return bool((~precedes(second, first) & ((first < second) | precedes(first, second))).all())


def _merge_sort(order: Array, precedes: Precedes) -> Array:
    """A stable sort of each row. All merges of one level happen at once, by binary search."""
    rows, length = order.shape
    width, columns = 1, np.arange(length)
    while width < length:
        is_right = columns // width % 2 == 1
        right = columns[is_right]
        left_start, movers = right - right % width - width, order[:, right]
        passed = np.zeros(movers.shape, np.intp)  # How many of the left run stay ahead of each of the right run.
        for step in [*(width >> shift for shift in range(1, width.bit_length())), 1]:
            passed += step * ~precedes(movers, np.take_along_axis(order, left_start + passed + step - 1, 1))
        # A comparator that is no strict order could make two elements land in one place, unless these only grow.
        places = np.maximum.accumulate(left_start + passed, 1) + right % width
        merged, free = np.empty_like(order), np.ones((rows, length), bool)
        np.put_along_axis(merged, places, movers, 1)
        np.put_along_axis(free, places, False, 1)
        merged[free] = order[:, ~is_right].ravel()
        order, width = merged, 2 * width
    return order


def _with_nans_ordered(site: Site, operands: Sequence[Array], precedes: Precedes) -> Precedes:
    """A plain `<` or `>` is no order once there are NaNs. There they count as the largest values, as in NumPy."""

    def holds(number: int, a: float, b: float) -> bool:
        pair = {2 * number: a, 2 * number + 1: b}
        arguments = [np.array(pair.get(n, 1)).astype(operands[n // 2].dtype) for n in range(2 * len(operands))]
        return bool(site.runtime.apply(site["to_apply"], *arguments))

    keys = []
    for n, shape in enumerate(site.operands):
        if shape.element_type.is_float and (nans := np.isnan(widen(operands[n]))).any():
            is_strict = holds(n, 1, 2) != holds(n, 2, 1) and not holds(n, 1, 1)
            if is_strict and not holds(n, 1, math.nan) and not holds(n, math.nan, 1):
                keys.append(nans if holds(n, 1, 2) else ~nans)

    def ordered(a: Array, b: Array) -> Array:
        result = precedes(a, b)
        is_tie = ~result & ~precedes(b, a)
        for goes_last in keys:
            result = result | is_tie & goes_last[b] & ~goes_last[a]
            is_tie &= goes_last[a] == goes_last[b]
        return result

    return ordered if keys else precedes


def _sorted_order(rows: Sequence[Array], precedes: Precedes) -> Array:
    positions = np.arange(rows[0].size).reshape(rows[0].shape)
    # Most comparators order by the first operand, so NumPy's order for it is worth checking.
    keys = widen(rows[0])
    guess = positions[:, :1] + np.argsort(keys, 1, kind="stable")
    if _is_stably_sorted(guess, precedes):
        return guess
    guess = positions[:, -1:] - np.argsort(keys[:, ::-1], 1, kind="stable")[:, ::-1]
    return guess if _is_stably_sorted(guess, precedes) else _merge_sort(positions, precedes)


@op(
    "sort",
    _sort_shape,
    attributes={
        "dimensions": Attribute(INTS, "The one dimension to sort along."),
        "is_stable": Attribute(BOOL, "Whether equal elements must keep their order.", False),
        "to_apply": Attribute(CALLEE, "Takes two elements of each operand, and says whether the first goes first."),
    },
    traits=Trait.SORTS | Trait.ZIPS | Trait.APPLIES_SCALARS,
    flops=_sort_flops,
    examples=[
        "f32[3,7] sort(f32[3,7]), dimensions={1}, to_apply=lt_f32",
        "(s32[9,2], f32[9,2]) sort(s32[9,2], f32[9,2]), dimensions={0}, is_stable=true, to_apply=key_gt_s32",
    ],
)
def _sort(site: Site, *operands: Array) -> Value:
    """The operands, all reordered in the same way along one dimension. The evaluator's sort is always stable."""
    if operands[0].size == 0:
        return pack(operands)
    (axis,) = site["dimensions"]
    moved = [np.moveaxis(x, axis, -1) for x in operands]
    flat = [x.ravel() for x in moved]

    def precedes(a: Array, b: Array) -> Array:
        return np.asarray(site.runtime.apply(site["to_apply"], *(x[at] for x in flat for at in (a, b))))

    order = _sorted_order([x.reshape(-1, moved[0].shape[-1]) for x in flat], _with_nans_ordered(site, flat, precedes))
    return pack([np.moveaxis(x[order].reshape(moved[0].shape), -1, axis) for x in flat])


def _topk_shape(site: Site) -> Shape:
    (operand,), k = arrays(site), site["k"]
    if not operand.rank or not 0 <= k <= operand.dimensions[-1] or operand.element_type.is_complex:
        raise ShapeError(f"cannot take the top {k} of {listed([operand])}")
    values = resized(operand, operand.rank - 1, k)
    return Shape.tuple_of([values, Shape.array("s32", values.dimensions)])


def top_k(x: Array, k: int, largest: bool = True) -> tuple[Array, Array]:
    keys = total_order_key(x)
    indices = np.argsort(~keys if largest else keys, -1, kind="stable")[..., :k]
    return np.take_along_axis(x, indices, -1), indices.astype(np.int32)


@op(
    "topk",
    _topk_shape,
    attributes={
        "k": Attribute(INT, "How many elements to keep."),
        "largest": Attribute(BOOL, "Whether to keep the largest rather than the smallest.", True),
    },
    traits=Trait.SORTS,
    flops=lambda site: site.operands[0].size * int(site["k"]).bit_length(),
    examples=["(f32[3,2], s32[3,2]) topk(f32[3,7]), k=2", "(s32[4], s32[4]) topk(s32[9]), k=4, largest=false"],
)
def _topk(site: Site, x: Array) -> Value:
    """The first k along the last dimension in the total order, and their indices. Ties go to the lower index."""
    return top_k(x, site["k"], site["largest"])
