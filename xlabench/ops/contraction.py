"""Sums of products: dot and convolution."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xlabench.core import Array, ElementType, Shape, ShapeError
from xlabench.ops.attributes import CONV_DIMS, INT, INTS, WINDOW, Attribute, ConvDims, PadDim
from xlabench.ops.checks import arrays, check_dimensions, common_type, listed, others
from xlabench.ops.movement import pad_array
from xlabench.ops.numeric import convert, widen, working_dtype
from xlabench.ops.record import Indexing, Site, inverse, op
from xlabench.ops.traits import Trait
from xlabench.ops.windows import window_count, window_padding, window_span

_SCRATCH_ELEMENTS = 1 << 20
"""About how many products or patch elements exist at one time."""


def _result_type(site: Site) -> ElementType:
    """The stated type, which may be wider than the operands' but not of a lesser kind."""
    operands = site.operands[:2]
    if site.declared is None or not site.declared.is_array:
        return common_type(operands)
    if _kind(site.declared.element_type) < max(_kind(shape.element_type) for shape in operands):
        raise ShapeError(f"cannot give {site.declared.element_type} from {listed(operands)}")
    return site.declared.element_type


def _kind(element_type: ElementType) -> int:
    return 2 if element_type.is_complex else int(element_type.is_float)


def _accumulated(site: Site, *operands: Array) -> list[Array]:
    """The operands in the type that their products are summed in."""
    result, widened = site.shape.element_type, [widen(x) for x in operands]
    inexact = [x.dtype for x in widened if x.dtype.kind in "fc"]
    return [x.astype(np.result_type(working_dtype(result), *inexact), copy=False) for x in widened]


def _in_halves(lhs: Array, rhs: Array) -> Array:
    """BLAS may keep one running sum, however long, so it is given a block of the terms at a time."""
    longest = {"f": 4096, "c": 512}.get(lhs.dtype.kind, math.inf)
    if lhs.shape[2] <= longest:
        return np.asarray(lhs @ rhs)
    if lhs.dtype == np.complex64:
        return _in_halves(lhs.astype(np.complex128), rhs.astype(np.complex128)).astype(lhs.dtype)
    half = lhs.shape[2] // 2
    return _in_halves(lhs[..., :half], rhs[:, :half]) + _in_halves(lhs[..., half:], rhs[:, half:])


def _matmul(site: Site, lhs: Array, rhs: Array) -> Array:
    """The products of [batch, m, k] and [batch, k, n]."""
    if site.evaluator is None or site.evaluator.options.fast_path:
        return _in_halves(lhs, rhs)
    result = np.empty((*lhs.shape[:2], rhs.shape[2]), lhs.dtype)
    columns, step = np.ascontiguousarray(rhs.swapaxes(1, 2))[:, None], _SCRATCH_ELEMENTS // (rhs.size + 1) + 1
    for start in range(0, lhs.shape[1], step):
        products = np.multiply(lhs[:, start : start + step, None], columns, order="C")
        result[:, start : start + step] = products.sum(-1, lhs.dtype)
    return result


def dot_dimensions(site: Site, side: int) -> tuple[list[int], list[int], list[int]]:
    """The batch, free and contracting dimensions of the left (0) or right (1) operand."""
    prefix = ("lhs", "rhs")[side]
    batch, contracting = list(site[f"{prefix}_batch_dims"]), list(site[f"{prefix}_contracting_dims"])
    return batch, others(site.operands[side].rank, batch, contracting), contracting


def dot_shape(site: Site) -> Shape:
    sizes = []
    for side, operand in enumerate(arrays(site)[:2]):
        batch, free, contracting = dot_dimensions(site, side)
        check_dimensions(batch + contracting, operand.rank, "batch and contracting dimensions")
        sizes.append([[operand.dimensions[d] for d in group] for group in (batch, free, contracting)])
    lhs, rhs = sizes
    if lhs[0] != rhs[0] or lhs[2] != rhs[2]:
        what = "batch" if lhs[0] != rhs[0] else "contracting"
        raise ShapeError(f"needs {what} dimensions of equal size, got {listed(site.operands[:2])}")
    return Shape.array(_result_type(site), lhs[0] + lhs[1] + rhs[1])


def dot_indexing(site: Site) -> Indexing:
    (batch, rows, depth), (rhs_batch, columns, rhs_depth) = dot_dimensions(site, 0), dot_dimensions(site, 1)
    first_column, rank = len(batch + rows), len(batch + rows + columns)
    summed = range(rank, rank + len(depth))
    lhs = dict(zip(batch + rows + depth, [*range(first_column), *summed]))
    rhs = dict(zip(rhs_batch + columns + rhs_depth, [*range(len(batch)), *range(first_column, rank), *summed]))
    sizes = tuple(site.operands[0].dimensions[d] for d in depth)
    return Indexing([[loops[d] for d in sorted(loops)] for loops in (lhs, rhs)], sizes)


def dot_flops(site: Site) -> int:
    return 2 * site.shape.size * math.prod(site.operands[0].dimensions[d] for d in site["lhs_contracting_dims"])


def wide_dot(site: Site, lhs: Array, rhs: Array) -> Array:
    """A dot's sums before they are rounded to its type."""
    matrices = []
    for side, x in enumerate(_accumulated(site, lhs, rhs)):
        groups = dot_dimensions(site, side)
        ordered = x.transpose([d for group in groups for d in group])
        matrices.append(ordered.reshape([math.prod(x.shape[d] for d in group) for group in groups]))
    return _matmul(site, matrices[0], matrices[1].swapaxes(1, 2)).reshape(site.shape.dimensions)


DOT_ATTRIBUTES = {
    "lhs_batch_dims": Attribute(INTS, "Left dimensions that pair with the right's and stay.", ()),
    "lhs_contracting_dims": Attribute(INTS, "Left dimensions that are summed over.", ()),
    "rhs_batch_dims": Attribute(INTS, "Right dimensions that pair with the left's and stay.", ()),
    "rhs_contracting_dims": Attribute(INTS, "Right dimensions that are summed over.", ()),
}


@op(
    "dot",
    dot_shape,
    attributes=DOT_ATTRIBUTES,
    traits=Trait.CONTRACTION | Trait.CHANGES_TYPE,
    flops=dot_flops,
    indexing=dot_indexing,
    examples=[
        "f32[3,5] dot(f32[3,4], f32[4,5]), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        "s32[2,3,5] dot(s8[4,2,3], s8[2,5,4]), lhs_batch_dims={1}, lhs_contracting_dims={0}, rhs_batch_dims={0}, "
        "rhs_contracting_dims={2}",
    ],
)
def _dot(site: Site, lhs: Array, rhs: Array) -> Array:
    """A batched matrix product: batch dimensions, then the left's free ones, then the right's."""
    return convert(wide_dot(site, lhs, rhs), site.shape.element_type)


def _check_labels(site: Site) -> None:
    dims, rank = site["dim_labels"], len(site["window"]) + 2
    ranks_match = all(shape.rank == rank for shape in site.operands)
    if not ranks_match or any(sorted([*dims[i : i + 2], *dims[i + 2]]) != list(range(rank)) for i in (0, 3, 6)):
        raise ShapeError(f"has a window and labels that do not match the ranks of {listed(site.operands)}")


def _convolution_shape(site: Site) -> Shape:
    (lhs, rhs), window = arrays(site), site["window"]
    dims: ConvDims = site["dim_labels"]
    groups, batch_groups = site["feature_group_count"], site["batch_group_count"]
    _check_labels(site)
    if min(groups, batch_groups) != 1:
        raise ShapeError(f"needs positive group counts with at most one above 1, got {groups} and {batch_groups}")
    batch, features = lhs.dimensions[dims.input_batch], rhs.dimensions[dims.kernel_output]
    if lhs.dimensions[dims.input_feature] != rhs.dimensions[dims.kernel_input] * groups:
        raise ShapeError(f"needs input features to match the kernel's, got {listed(site.operands)}")
    if batch % batch_groups or features % (groups * batch_groups):
        raise ShapeError(f"cannot split {listed(site.operands)} into {groups * batch_groups} equal groups")
    if any(rhs.dimensions[d] != dim.size for d, dim in zip(dims.kernel_spatial, window)):
        raise ShapeError(f"has the window {WINDOW.show(window)}, which is not the size of the kernel {listed([rhs])}")
    sizes = {dims.output_batch: batch // batch_groups, dims.output_feature: features}
    for source, target, dim in zip(dims.input_spatial, dims.output_spatial, window):
        sizes[target] = window_count(lhs.dimensions[source], dim)
    return Shape.array(_result_type(site), (sizes[d] for d in range(lhs.rank)))


def _convolution_flops(site: Site) -> int:
    kernel = site.operands[1]
    return 2 * site.shape.size * kernel.size // max(int(kernel.dimensions[site["dim_labels"].kernel_output]), 1)


def _patches(x: Array, attrs: Mapping[str, Any], counts: Sequence[int]) -> Array:
    """A view of [batch, *spatial, feature] as [group, batch, *places, *taps, feature]."""
    window, groups, batch_groups = attrs["window"], attrs["feature_group_count"], attrs["batch_group_count"]
    padding = (PadDim(0, 0), *map(window_padding, window), PadDim(0, 0))
    x = pad_array(x, np.zeros((), x.dtype), padding) if any(map(any, padding)) else np.ascontiguousarray(x)
    if groups > 1:
        x = np.moveaxis(x.reshape(*x.shape[:-1], groups, -1), -2, 0)
    else:
        x = x.reshape(batch_groups, -1, *x.shape[1:])
    spatial = tuple(range(2, x.ndim - 1))
    boxes = np.lib.stride_tricks.sliding_window_view(x, tuple(map(window_span, window)), spatial)
    places = [slice(0, n * dim.stride, dim.stride) for n, dim in zip(counts, window)]
    taps = [slice(None, None, dim.window_dilation) for dim in window]
    return np.moveaxis(boxes[:, :, *places, :, *taps], x.ndim - 1, -1)


CONVOLUTION_ATTRIBUTES = {
    "window": Attribute(WINDOW, "The kernel's size, stride, padding and dilations in each spatial dimension.", ()),
    "dim_labels": Attribute(CONV_DIMS, "input_kernel->output: b batch, f feature, i and o the kernel's features."),
    "feature_group_count": Attribute(INT, "Groups of input features, each with its own output features.", 1),
    "batch_group_count": Attribute(INT, "Groups of the batch, each with its own output features.", 1),
}


@op(
    "convolution",
    _convolution_shape,
    attributes=CONVOLUTION_ATTRIBUTES,
    traits=Trait.CONTRACTION | Trait.CHANGES_TYPE,
    flops=_convolution_flops,
    examples=[
        "f32[1,4,2] convolution(f32[1,4,3], f32[3,3,2]), window={size=3 pad=1_1}, dim_labels=b0f_0io->b0f",
        "f32[2,6,3,8] convolution(f32[2,4,5,5], f32[6,2,2,2]), dim_labels=bf01_oi01->bf01, feature_group_count=2, "
        "window={size=2x2 stride=2x1 pad=1_1x0_1 lhs_dilate=1x2 rhs_dilate=1x2 rhs_reversal=0x1}",
        "f32[2,3,4] convolution(f32[4,5,3], f32[3,3,4]), window={size=3}, dim_labels=b0f_0io->b0f, batch_group_count=2",
    ],
)
def _convolution(site: Site, lhs: Array, rhs: Array) -> Array:
    """A kernel's sum of products at each place of a window."""
    if 0 in (lhs.size, rhs.size, site.shape.size):
        return np.zeros(site.shape.dimensions, site.shape.element_type.dtype)
    dims: ConvDims = site["dim_labels"]
    lhs, rhs = _accumulated(site, lhs, rhs)
    order = (dims.output_batch, *dims.output_spatial, dims.output_feature)
    sizes = [site.shape.dimensions[d] for d in order]
    patches = _patches(
        lhs.transpose(dims.input_batch, *dims.input_spatial, dims.input_feature), site.attrs, sizes[1:-1]
    )
    groups = len(patches)
    kernel = rhs.transpose(*dims.kernel_spatial, dims.kernel_input, dims.kernel_output)
    kernel = np.flip(kernel, tuple(d for d, dim in enumerate(site["window"]) if dim.reversed))
    kernel = np.ascontiguousarray(kernel.reshape(-1, groups, sizes[-1] // groups).swapaxes(0, 1))

    # Patches overlap, so they are copied out a piece at a time: along the batch, and within a large image too.
    result = np.empty((*sizes[:-1], groups, kernel.shape[2]), lhs.dtype)
    split = int(len(sizes) > 2 and patches.size // sizes[0] > _SCRATCH_ELEMENTS)
    step = max(_SCRATCH_ELEMENTS * math.prod(sizes[: split + 1]) // patches.size, 1)
    for outer in np.ndindex(*sizes[:split]):
        for start in range(0, sizes[split], step):
            piece = (*outer, slice(start, start + step))
            sums = _matmul(site, patches[:, *piece].reshape(groups, -1, kernel.shape[1]), kernel)
            result[piece] = sums.swapaxes(0, 1).reshape(result[piece].shape)
    return convert(result.reshape(sizes).transpose(inverse(order)), site.shape.element_type)
