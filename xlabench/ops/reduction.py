"""Ops that combine many elements with a computation."""

import math
from collections.abc import Sequence

import numpy as np

from xlabench.core import Array, ElementType, Shape, ShapeError, Value
from xlabench.ops.attributes import CALLEE, INTS, WINDOW, Attribute, PadDim, WindowDim
from xlabench.ops.checks import (
    arrays,
    check_call,
    check_dimensions,
    common_type,
    listed,
    one_or_tuple,
    others,
    scalars_of,
)
from xlabench.ops.combining import (
    Combine,
    combine_at,
    combiner,
    fold_last_axis,
    identity,
    known_ufunc,
    reduce_axes,
    scan,
)
from xlabench.ops.movement import pad_array
from xlabench.ops.numeric import box, choose, convert, cut, expand, pack
from xlabench.ops.record import Indexing, Site, inverse, op
from xlabench.ops.traits import Trait
from xlabench.ops.windows import cumulative_direction, tap_slice, window_counts, window_padding

_REDUCER = Attribute(CALLEE, "Combines the values so far with the next elements.")


def _inputs_and_inits(site: Site) -> tuple[Sequence[Shape], Sequence[Shape]]:
    operands, count = arrays(site, 2), len(site.operands) // 2
    inputs, inits = operands[:count], operands[count:]
    if len(inits) != count or any(s.rank for s in inits) or len({s.dimensions for s in inputs}) > 1:
        raise ShapeError(f"needs arrays of one size and a scalar init value for each, got {listed(operands)}")
    for pair in zip(inputs, inits):
        common_type(pair)
    check_call(site.callee("to_apply"), [*inits, *scalars_of(inputs)], one_or_tuple(inits))
    return inputs, inits


def _reduce_shape(site: Site) -> Shape:
    inputs, inits = _inputs_and_inits(site)
    check_dimensions(site["dimensions"], inputs[0].rank)
    kept = [inputs[0].dimensions[d] for d in others(inputs[0].rank, site["dimensions"])]
    return one_or_tuple([Shape.array(init.element_type, kept) for init in inits])


def _reduce_indexing(site: Site) -> Indexing:
    sizes, reduced, count = site.operands[0].dimensions, sorted(site["dimensions"]), len(site.operands) // 2
    loops = inverse(others(len(sizes), reduced) + reduced)
    return Indexing([loops] * count + [[]] * count, tuple(sizes[d] for d in reduced))


@op(
    "reduce",
    _reduce_shape,
    attributes={"dimensions": Attribute(INTS, "The dimensions to reduce away."), "to_apply": _REDUCER},
    traits=Trait.REDUCTION | Trait.ZIPS | Trait.APPLIES_SCALARS,
    flops=lambda site: sum(shape.size for shape in site.operands[: len(site.operands) // 2]),
    indexing=_reduce_indexing,
    examples=[
        "f32[3] reduce(f32[3,5], f32[]), dimensions={1}, to_apply=add_f32",
        "s32[5] reduce(s32[3,5,2], s32[]), dimensions={0,2}, to_apply=maximum_s32",
        "(f32[3], s32[3]) reduce(f32[3,5], s32[3,5], f32[], s32[]), dimensions={1}, to_apply=argmax_f32",
    ],
)
def _reduce(site: Site, *operands: Array) -> Value:
    """Arrays folded along some dimensions. The init value applies once."""
    count, reduced, sizes = len(operands) // 2, sorted(site["dimensions"]), operands[0].shape
    kept = others(len(sizes), reduced)
    kept_sizes = tuple(sizes[d] for d in kept)
    if 0 in sizes:
        return pack([expand(init, kept_sizes) for init in operands[count:]])
    combine, values = combiner(site, operands)
    if ufunc := known_ufunc(site):
        folded = [reduce_axes(ufunc, values[0], reduced)]
    else:
        folded = fold_last_axis(combine, [x.transpose(kept + reduced).reshape(*kept_sizes, -1) for x in values[:count]])
    return pack(combine(values[count:], folded))


def _reduce_window_shape(site: Site) -> Shape:
    inputs, inits = _inputs_and_inits(site)
    counts = window_counts(inputs[0], site["window"])
    return one_or_tuple([Shape.array(init.element_type, counts) for init in inits])


def _reduce_window_flops(site: Site) -> int:
    """A cumulative window takes one step from its neighbour's value, however long it is."""
    pairs = zip(site["window"], site.operands[0].dimensions)
    taps = math.prod(int(dim.size) for dim, size in pairs if not cumulative_direction(dim, size))
    return taps * sum(leaf.size for leaf in site.shape.arrays)


def _skipping_padding(combine: Combine) -> Combine:
    """The same reducer for values that carry one more array, which says whether they are there."""

    def skipping(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
        merged = zip(combine(left[:-1], right[:-1]), left, right)
        chosen = [
            np.where(left[-1], np.where(right[-1], m, a.astype(m.dtype)), b.astype(m.dtype)) for m, a, b in merged
        ]
        return [*chosen, left[-1] | right[-1]]

    return skipping


def _slide(combine: Combine, parts: Sequence[Array], axis: int, dim: WindowDim, count: int) -> Sequence[Array]:
    """Fold each window along one axis, in order. Runs double in length, so a window costs log(size) steps."""

    def take(where: slice) -> list[Array]:
        return [cut(x, axis, where) for x in parts]

    total: Sequence[Array] = []
    tap, run = 0, 1
    while True:
        runs_left = (dim.size - tap) // run
        for _ in range(runs_left if runs_left <= 4 else runs_left % 2):
            piece = take(tap_slice(dim, tap, count))
            total, tap = combine(total, piece) if total else piece, tap + run
        if tap == dim.size:
            return total
        gap = run * dim.window_dilation
        parts, run = combine(take(slice(-gap)), take(slice(gap, None))), 2 * run


@op(
    "reduce-window",
    _reduce_window_shape,
    attributes={"window": Attribute(WINDOW, "The window in each dimension.", ()), "to_apply": _REDUCER},
    traits=Trait.REDUCTION | Trait.KEEPS_DIMENSIONS | Trait.ZIPS | Trait.APPLIES_SCALARS,
    flops=_reduce_window_flops,
    examples=[
        "f32[2,3] reduce-window(f32[4,5], f32[]), window={size=2x3 stride=2x2 pad=0_0x1_1}, to_apply=maximum_f32",
        "s32[9] reduce-window(s32[9], s32[]), window={size=9 pad=8_0}, to_apply=add_s32",
        "(f32[3], s32[3]) reduce-window(f32[4], s32[4], f32[], s32[]), "
        "window={size=3 stride=2 pad=1_1 lhs_dilate=2 rhs_dilate=2}, to_apply=argmax_f32",
    ],
)
def _reduce_window(site: Site, *operands: Array) -> Value:
    """Each place of a window folded to one value. The init value applies once, and padding is skipped."""
    count, window = len(operands) // 2, site["window"]
    counts = window_counts(site.operands[0], window)
    if 0 in counts:
        return pack([expand(init, counts) for init in operands[count:]])
    combine, values = combiner(site, operands)
    inits, fills = values[count:], values[count:]
    parts: Sequence[Array] = values[:count]
    if known_ufunc(site):
        fills = [identity(str(site.callee("to_apply").binary_op), ElementType.of(parts[0].dtype))]
    else:
        combine, inits = _skipping_padding(combine), [*inits, np.array(True)]
        parts, fills = [*parts, np.ones(parts[0].shape, bool)], [*fills, np.array(False)]
    for axis, dim in reversed(list(enumerate(window))):
        size = parts[0].shape[axis]
        if direction := cumulative_direction(dim, size):
            if known_ufunc(site) is np.multiply and parts[0].dtype.kind in "fc":
                # In any order, a product has a rounding for each factor.
                parts = [parts[0].astype(np.result_type(parts[0], np.float64))]
            # Each window is then one element of the running totals.
            parts = scan(combine, parts, axis, direction)
            before, after = (dim.size - 1, 0) if direction > 0 else (0, dim.size - 1)
            dim = WindowDim(1, dim.stride, dim.pad_low - before, dim.pad_high - after)
        if any(window_padding(dim)):
            padding = tuple(window_padding(dim) if d == axis else PadDim(0, 0) for d in range(len(window)))
            parts = [pad_array(x, fill.astype(x.dtype), padding) for x, fill in zip(parts, fills)]
        parts = _slide(combine, parts, axis, dim, counts[axis])
    return pack(combine(inits, parts)[:count])


def _select_and_scatter_shape(site: Site) -> Shape:
    operand, source, init = arrays(site)
    if init.rank or source.dimensions != window_counts(operand, site["window"]):
        raise ShapeError(f"needs a source element for each window and a scalar init value, got {listed(site.operands)}")
    common_type(site.operands)
    check_call(site.callee("select"), scalars_of([operand, operand]), Shape.array("pred"))
    check_call(site.callee("scatter"), scalars_of([init, source]), init)
    return operand.with_type(source.element_type)


@op(
    "select-and-scatter",
    _select_and_scatter_shape,
    attributes={
        "window": Attribute(WINDOW, "The window in each dimension.", ()),
        "select": Attribute(CALLEE, "Says whether to keep the element chosen so far rather than the next."),
        "scatter": Attribute(CALLEE, "Combines a result element with a source element."),
    },
    traits=Trait.SCATTERS | Trait.KEEPS_DIMENSIONS | Trait.APPLIES_SCALARS,
    flops=lambda site: site.operands[1].size * math.prod(int(dim.size) for dim in site["window"]),
    examples=[
        "f32[4,5] select-and-scatter(f32[4,5], f32[2,3], f32[]), window={size=2x3 stride=2x2 pad=0_0x1_1}, "
        "select=ge_f32, scatter=add_f32"
    ],
)
def _select_and_scatter(site: Site, x: Array, source: Array, init: Array) -> Array:
    """The gradient of pooling: each source element goes to the element that its window selects."""
    window, result_type = site["window"], site.shape.element_type
    result = np.full(x.size, convert(init, result_type))
    if x.size == 0 or source.size == 0:
        return result.reshape(x.shape)
    offsets, padding = np.arange(x.size).reshape(x.shape), tuple(map(window_padding, window))
    values = x
    if any(map(any, padding)):
        values, offsets = pad_array(x, x.flat[0], padding), pad_array(offsets, np.array(-1), padding)
    taps = [list(map(tap_slice, window, tap, source.shape)) for tap in np.ndindex(*(dim.size for dim in window))]
    best, chosen = box(values, taps[0]), box(offsets, taps[0])
    for tap in taps[1:]:
        candidate, offset = box(values, tap), box(offsets, tap)
        replace = (~site.runtime.apply(site["select"], best, candidate) | (chosen < 0)) & (offset >= 0)
        best, chosen = choose(replace, candidate, best), choose(replace, offset, chosen)
    combine_at(site, "scatter", [result], chosen[chosen >= 0], [source[chosen >= 0]])
    return result.reshape(x.shape)
