"""Dots for mixtures of experts and for block-scaled operands."""

import math

import numpy as np

from xlabench.core import Array, Shape, ShapeError
from xlabench.ops.attributes import INTS, Attribute
from xlabench.ops.checks import arrays, check_dimensions, listed
from xlabench.ops.contraction import DOT_ATTRIBUTES, dot_dimensions, dot_flops, dot_shape, wide_dot
from xlabench.ops.numeric import convert, cut, widen, widen_together, working_dtype
from xlabench.ops.record import Site, op


def _one_group(site: Site) -> Site:
    """The dot for one group, whose right operand keeps any group dimension at size 1."""
    lhs, rhs, _ = site.operands
    sizes = [1 if d in site["rhs_group_dims"] else n for d, n in enumerate(rhs.dimensions)]
    return site.with_shapes([lhs, Shape.array(rhs.element_type, sizes)], site.declared)


def _outer_dimensions(site: Site) -> list[int]:
    """The left dimensions over which the group sizes may vary: those that the ragged one lies within."""
    (batch, free, contracting), (ragged,) = dot_dimensions(site, 0), site["lhs_ragged_dims"]
    order = batch + (contracting if ragged in contracting else free)
    return order[: order.index(ragged)]


def _ragged_dot_shape(site: Site) -> Shape:
    (lhs, rhs, groups), ragged, grouped = arrays(site), site["lhs_ragged_dims"], site["rhs_group_dims"]
    check_dimensions(ragged, lhs.rank, "ragged dimensions")
    check_dimensions(site["rhs_batch_dims"] + site["rhs_contracting_dims"] + grouped, rhs.rank, "right dimensions")
    product, (batch, free, contracting) = dot_shape(_one_group(site)), dot_dimensions(site, 0)
    if len(ragged) != 1 or len(grouped) != (ragged[0] in free):
        raise ShapeError("needs one ragged dimension, and one group dimension just where the ragged one is free")
    outer = tuple(lhs.dimensions[d] for d in _outer_dimensions(site))
    fits = groups.rank and groups.dimensions[:-1] in ((), outer) and groups.element_type.is_integer
    if not fits or any(rhs.dimensions[d] != groups.dimensions[-1] for d in grouped):
        raise ShapeError(f"has group sizes that do not fit its operands: {listed(site.operands)}")
    sizes = list(product.dimensions)
    for d in grouped:
        del sizes[len(batch) + len(free) + dot_dimensions(site, 1)[1].index(d)]
    return Shape.array(product.element_type, [groups.dimensions[-1], *sizes] if ragged[0] in contracting else sizes)


@op(
    "ragged-dot",
    _ragged_dot_shape,
    attributes={
        **DOT_ATTRIBUTES,
        "lhs_ragged_dims": Attribute(INTS, "The one left dimension that the group sizes divide."),
        "rhs_group_dims": Attribute(INTS, "The right dimension with an entry for each group.", ()),
    },
    flops=lambda site: 2 * site.operands[0].size * _columns(site),
    examples=[
        "f32[5,2] ragged-dot(f32[5,3], f32[2,3,2], s32[2]={1, 3}), lhs_contracting_dims={1}, rhs_contracting_dims={1}, "
        "lhs_ragged_dims={0}, rhs_group_dims={0}",
        "f32[2,5,2] ragged-dot(f32[5,3], f32[3,2], s32[2]={1, 2}), lhs_contracting_dims={1}, rhs_contracting_dims={0}, "
        "lhs_ragged_dims={1}",
    ],
)
def _ragged_dot(site: Site, lhs: Array, rhs: Array, sizes: Array) -> Array:
    """A dot for each run of a left dimension: with its own right matrix or, if that is summed over, its own result."""
    (ragged,), grouped, (batch, free, _) = site["lhs_ragged_dims"], site["rhs_group_dims"], dot_dimensions(site, 0)
    if ragged in batch:
        return wide_dot(site, lhs, rhs)
    result = np.zeros(site.shape.dimensions, working_dtype(site.shape.element_type))
    outer = _outer_dimensions(site)[: sizes.ndim - 1]
    ends = np.maximum(widen(sizes).astype(np.int64), 0).cumsum(-1)
    positions, lhs = np.arange(lhs.shape[ragged]), widen(lhs)
    groups = (positions[:, None] >= ends[..., None, :]).sum(-1)
    # Each position's group, with the dimensions of the left operand.
    groups = np.moveaxis(
        groups.reshape(*groups.shape, *[1] * (lhs.ndim - groups.ndim)), range(groups.ndim), [*outer, ragged]
    )
    for group in range(sizes.shape[-1]):
        if not len(members := np.nonzero(groups == group)[ragged]):
            continue
        run = slice(members.min(), members.max() + 1)
        left = np.where(cut(groups, ragged, run) == group, cut(lhs, ragged, run), lhs.dtype.type(0))
        if grouped:
            right, out = cut(rhs, grouped[0], slice(group, group + 1)), cut(result, (batch + free).index(ragged), run)
        else:
            partner = site["rhs_contracting_dims"][site["lhs_contracting_dims"].index(ragged)]
            right, out = cut(rhs, partner, run), result[group, ...]
        out += wide_dot(site.with_shapes(site.operands, Shape.array(out.dtype, out.shape)), left, right)
    return convert(result, site.shape.element_type)


def _columns(site: Site) -> int:
    rhs = _one_group(site).operands[1]
    return math.prod(rhs.dimensions[d] for d in dot_dimensions(site, 1)[1])


def _scaled_dot_shape(site: Site) -> Shape:
    for operand, scale in zip(arrays(site), site.operands[2:]):
        divides = scale.rank == operand.rank and all(
            m and n % m == 0 for n, m in zip(operand.dimensions, scale.dimensions)
        )
        if not (divides or not scale.rank) or not (operand.element_type.is_float and scale.element_type.is_float):
            raise ShapeError(f"needs floats, and scales whose sizes divide theirs, got {listed([operand, scale])}")
    return dot_shape(site)


@op(
    "scaled-dot",
    _scaled_dot_shape,
    attributes=DOT_ATTRIBUTES,
    flops=dot_flops,
    examples=[
        "f32[2,3] scaled-dot(f8e4m3fn[2,4], f8e4m3fn[4,3], bf16[2,2], bf16[2,3]), lhs_contracting_dims={1}, "
        "rhs_contracting_dims={0}"
    ],
)
def _scaled_dot(site: Site, lhs: Array, rhs: Array, lhs_scale: Array, rhs_scale: Array) -> Array:
    """A dot of operands that are first multiplied by their scales, each of which covers a block of elements."""
    scaled = []
    for operand, blocks in ((lhs, lhs_scale), (rhs, rhs_scale)):
        x, scale = widen_together(operand, blocks)
        for axis, count in enumerate(scale.shape):
            scale = scale.repeat(x.shape[axis] // count, axis)
        scaled.append(x * scale)
    return convert(wide_dot(site, *scaled), site.shape.element_type)
