"""Ops that rearrange elements in a way that their attributes fix."""

import numpy as np

from xlabench.core import Array, Literal, Shape, ShapeError, Value
from xlabench.core.integers import ceil_div
from xlabench.ops.attributes import INTS, PADDING, SLICE, Attribute, PadDim
from xlabench.ops.checks import arrays, check_dimensions, common_type, listed, resized, single_dimension, stated_array
from xlabench.ops.numeric import box, convert
from xlabench.ops.record import Indexing, Site, inverse, op, same_index
from xlabench.ops.traits import Trait

_VIEW = Trait.MOVES_DATA | Trait.VIEW


@op(
    "copy",
    lambda site: site.operands[0],
    traits=_VIEW | Trait.ANY_SIZE,
    indexing=same_index,
    examples=["f32[2,3]{0,1} copy(f32[2,3]{1,0})"],
)
def _copy(site: Site, x: Value) -> Value:
    """The same values in a new buffer, which may have another layout."""
    return x


def _bitcast_shape(site: Site) -> Shape:
    (operand,) = arrays(site)
    if operand.byte_size != stated_array(site).byte_size:
        raise ShapeError(f"needs as many bytes in {site.shape} as in {operand}")
    return site.shape


@op(
    "bitcast",
    _bitcast_shape,
    traits=_VIEW | Trait.FORWARDS | Trait.CHANGES_TYPE | Trait.READS_BITS | Trait.FREE_WHEN_FUSED,
    examples=["f32[3,2]{0,1} bitcast(f32[2,3]{1,0})"],
)
def _bitcast(site: Site, x: Array) -> Value:
    """The same bytes read as another shape, so its value depends on both layouts."""
    buffer = np.ascontiguousarray(Literal(site.operands[0], x).physical())
    return Literal.from_physical(buffer.view(site.shape.element_type.dtype), site.shape).value


def _broadcast_shape(site: Site) -> Shape:
    (operand,), result, dimensions = arrays(site), stated_array(site), site["dimensions"]
    check_dimensions(dimensions, result.rank)
    if operand.dimensions != tuple(result.dimensions[d] for d in dimensions):
        raise ShapeError(f"cannot map {listed([operand])} onto dimensions {list(dimensions)} of {listed([result])}")
    return result.with_type(operand.element_type)


@op(
    "broadcast",
    _broadcast_shape,
    attributes={"dimensions": Attribute(INTS, "The result dimension that each operand dimension becomes.")},
    traits=_VIEW | Trait.GENERATED | Trait.FREE_WHEN_FUSED,
    indexing=lambda site: Indexing([site["dimensions"]]),
    examples=["f32[2,3] broadcast(f32[3]), dimensions={1}"],
)
def _broadcast(site: Site, x: Array) -> Array:
    """The operand repeated along new dimensions."""
    sizes, dimensions = site.shape.dimensions, site["dimensions"]
    ordered = x.transpose(inverse(dimensions)) if x.ndim > 1 else x
    return np.broadcast_to(ordered.reshape([n if d in dimensions else 1 for d, n in enumerate(sizes)]), sizes)


def _reshape_shape(site: Site) -> Shape:
    (operand,) = arrays(site)
    if operand.size != stated_array(site).size:
        raise ShapeError(f"needs the same number of elements, got {listed([operand, site.shape])}")
    return site.shape.with_type(operand.element_type)


@op(
    "reshape",
    _reshape_shape,
    traits=_VIEW | Trait.FREE_WHEN_FUSED,
    is_bitcast=lambda site: site.operands[0].reshape_is_bitcast(site.shape),
    examples=["f32[3,2] reshape(f32[2,3])"],
)
def _reshape(site: Site, x: Array) -> Array:
    """The same elements, in logical row-major order, with other dimensions."""
    return x.reshape(site.shape.dimensions)


def _transpose_shape(site: Site) -> Shape:
    (operand,), order = arrays(site), site["dimensions"]
    if sorted(order) != list(range(operand.rank)):
        raise ShapeError(f"needs a permutation of the dimensions of {listed([operand])}, got {list(order)}")
    return Shape.array(operand.element_type, (operand.dimensions[d] for d in order))


@op(
    "transpose",
    _transpose_shape,
    attributes={"dimensions": Attribute(INTS, "The operand dimension that each result dimension comes from.")},
    traits=_VIEW,
    indexing=lambda site: Indexing([inverse(site["dimensions"])]),
    is_bitcast=lambda site: site.operands[0].transpose_is_bitcast(site.shape, site["dimensions"]),
    examples=["f32[3,2] transpose(f32[2,3]), dimensions={1,0}"],
)
def _transpose(site: Site, x: Array) -> Array:
    """The operand with its dimensions permuted."""
    return x.transpose(site["dimensions"])


def _reverse_shape(site: Site) -> Shape:
    (operand,) = arrays(site)
    check_dimensions(site["dimensions"], operand.rank)
    return operand


@op(
    "reverse",
    _reverse_shape,
    attributes={"dimensions": Attribute(INTS, "The dimensions to flip.")},
    traits=_VIEW | Trait.KEEPS_DIMENSIONS,
    examples=["f32[2,3] reverse(f32[2,3]), dimensions={1}"],
)
def _reverse(site: Site, x: Array) -> Array:
    """The operand back to front along some dimensions."""
    return np.asarray(np.flip(x, site["dimensions"]))


def _slice_shape(site: Site) -> Shape:
    (operand,), ranges = arrays(site), site["slice"]
    fits = all(0 <= r.start <= r.limit <= n and r.stride > 0 for r, n in zip(ranges, operand.dimensions))
    if len(ranges) != operand.rank or not fits:
        raise ShapeError(f"cannot take {SLICE.show(ranges)} from {listed([operand])}")
    return Shape.array(operand.element_type, (ceil_div(r.limit - r.start, r.stride) for r in ranges))


@op(
    "slice",
    _slice_shape,
    attributes={"slice": Attribute(SLICE, "[start:limit:stride] for each dimension.")},
    traits=_VIEW | Trait.READS_PART | Trait.KEEPS_DIMENSIONS | Trait.FREE_WHEN_FUSED,
    examples=["f32[2,2] slice(f32[4,5]), slice={[1:3], [0:4:2]}"],
)
def _slice(site: Site, x: Array) -> Array:
    """A strided box of the operand."""
    return box(x, (slice(*r) for r in site["slice"]))


def _concatenate_shape(site: Site) -> Shape:
    operands = arrays(site)
    axis = single_dimension(site, operands[0].rank)
    if len({(s.rank, s.dimensions[:axis], s.dimensions[axis + 1 :]) for s in operands}) > 1:
        raise ShapeError(f"needs operands that differ only in dimension {axis}, got {listed(operands)}")
    return resized(operands[0], axis, sum(s.dimensions[axis] for s in operands)).with_type(common_type(operands))


@op(
    "concatenate",
    _concatenate_shape,
    attributes={"dimensions": Attribute(INTS, "The one dimension along which to join.")},
    traits=Trait.MOVES_DATA | Trait.KEEPS_DIMENSIONS,
    data_operands=slice(None),
    examples=["f32[2,5] concatenate(f32[2,3], f32[2,2]), dimensions={1}"],
)
def _concatenate(site: Site, *parts: Array) -> Array:
    """The operands one after another along a dimension."""
    return np.concatenate([convert(part, site.shape.element_type) for part in parts], site["dimensions"][0])


def padded_size(size: int, padding: PadDim) -> int:
    return padding.low + size + max(size - 1, 0) * padding.interior + padding.high


def pad_array(x: Array, fill: Array, padding: tuple[PadDim, ...]) -> Array:
    """Interior padding comes first; a negative edge then crops."""
    result = np.full([max(padded_size(n, p), 0) for n, p in zip(x.shape, padding)], fill, x.dtype)
    source, target = [], []
    for size, total, (low, _, interior) in zip(x.shape, result.shape, padding):
        step = interior + 1
        first, limit = max(0, ceil_div(-low, step)), min(size, ceil_div(total - low, step))
        if first >= limit:
            return result
        source.append(slice(first, limit))
        target.append(slice(low + first * step, low + (limit - 1) * step + 1, step))
    result[tuple(target)] = x[tuple(source)]
    return result


def _pad_shape(site: Site) -> Shape:
    (operand, fill), padding = arrays(site), site["padding"]
    if fill.rank != 0:
        raise ShapeError(f"needs a scalar to pad with, got {listed([fill])}")
    sizes = [padded_size(n, p) for n, p in zip(operand.dimensions, padding)]
    if len(padding) != operand.rank or any(n < 0 for n in sizes) or any(p.interior < 0 for p in padding):
        raise ShapeError(f"cannot pad {listed([operand])} by {PADDING.show(padding)}")
    return Shape.array(common_type(site.operands), sizes)


@op(
    "pad",
    _pad_shape,
    attributes={"padding": Attribute(PADDING, "low_high_interior for each dimension; a negative edge crops.", ())},
    traits=Trait.MOVES_DATA | Trait.KEEPS_DIMENSIONS,
    data_operands=slice(2),
    examples=["f32[4,4] pad(f32[2,3], f32[]), padding=1_1_0x-1_0_1"],
)
def _pad(site: Site, x: Array, fill: Array) -> Array:
    """The operand with a value around and between its elements."""
    result_type = site.shape.element_type
    return pad_array(convert(x, result_type), convert(fill, result_type), site["padding"])
