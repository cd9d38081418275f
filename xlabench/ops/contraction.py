"""Sums of products: dot and convolution."""

import math

import numpy as np

from xlabench.core import Array, ElementType, Shape
from xlabench.ops.attributes import CONV_DIMS, INT, INTS, WINDOW, Attribute, ConvDims, PadDim, WindowDim
from xlabench.ops.checks import arrays, check_dimensions, common_type, listed, others, require
from xlabench.ops.movement import pad_array, padded_size
from xlabench.ops.numeric import convert, working_dtype
from xlabench.ops.record import Site, op


def _result_type(site: Site) -> ElementType:
    return site.declared.element_type if site.declared and site.declared.is_array else common_type(site.operands)


def _accumulated(site: Site, *operands: Array) -> list[Array]:
    """The operands in the type that their products are summed in."""
    dtype = np.result_type(*(working_dtype(s.element_type) for s in (*site.operands, site.shape)))
    return [x.astype(dtype, copy=False) for x in operands]


def dot_dimensions(site: Site, side: int) -> tuple[list[int], list[int], list[int]]:
    """The batch, free and contracting dimensions of the left (0) or right (1) operand."""
    prefix = ("lhs", "rhs")[side]
    batch, contracting = list(site[f"{prefix}_batch_dims"]), list(site[f"{prefix}_contracting_dims"])
    return batch, others(site.operands[side].rank, batch, contracting), contracting


def _dot_shape(site: Site) -> Shape:
    sizes = []
    for side, operand in enumerate(arrays(site)):
        batch, free, contracting = dot_dimensions(site, side)
        check_dimensions(batch + contracting, operand.rank, "batch and contracting dimensions")
        sizes.append([[operand.dimensions[d] for d in group] for group in (batch, free, contracting)])
    lhs, rhs = sizes
    if lhs[0] != rhs[0] or lhs[2] != rhs[2]:
        what = "batch" if lhs[0] != rhs[0] else "contracting"
        require(False, f"needs {what} dimensions of equal size, got {listed(site.operands)}")
    return Shape.array(_result_type(site), lhs[0] + lhs[1] + rhs[1])


@op(
    "dot",
    2,
    _dot_shape,
    attributes={
        "lhs_batch_dims": Attribute(INTS, "Left dimensions that pair with the right's and stay.", ()),
        "lhs_contracting_dims": Attribute(INTS, "Left dimensions that are summed over.", ()),
        "rhs_batch_dims": Attribute(INTS, "Right dimensions that pair with the left's and stay.", ()),
        "rhs_contracting_dims": Attribute(INTS, "Right dimensions that are summed over.", ()),
    },
    flops=lambda s: 2 * s.shape.size * math.prod(s.operands[0].dimensions[d] for d in s["lhs_contracting_dims"]),
    examples=["f32[3,5] dot(f32[3,4], f32[4,5]), lhs_contracting_dims={1}, rhs_contracting_dims={0}"],
)
def _dot(site: Site, lhs: Array, rhs: Array) -> Array:
    """A batched matrix product: batch dimensions, then the left's free ones, then the right's."""
    matrices = []
    for side, x in enumerate(_accumulated(site, lhs, rhs)):
        groups = dot_dimensions(site, side)
        ordered = x.transpose([d for group in groups for d in group])
        matrices.append(ordered.reshape([math.prod(x.shape[d] for d in group) for group in groups]))
    product = matrices[0] @ matrices[1].swapaxes(1, 2)
    return convert(product.reshape(site.shape.dimensions), site.shape.element_type)


def window_padding(dim: WindowDim) -> PadDim:
    return PadDim(dim.pad_low, dim.pad_high, dim.base_dilation - 1)


def window_count(size: int, dim: WindowDim) -> int:
    """How many places a window has along a dimension."""
    require(min(dim.stride, dim.base_dilation, dim.window_dilation) > 0, "needs positive strides and dilations")
    span = (dim.size - 1) * dim.window_dilation + 1
    return max((padded_size(size, window_padding(dim)) - span) // dim.stride + 1, 0)


def _convolution_shape(site: Site) -> Shape:
    (lhs, rhs), window = arrays(site), site["window"]
    dims: ConvDims = site["dim_labels"]
    groups, batch_groups = site["feature_group_count"], site["batch_group_count"]
    if not lhs.rank == rhs.rank == len(window) + 2 == len(dims.input_spatial) + 2:
        require(False, f"has a window and labels that do not match the ranks of {listed(site.operands)}")
    if lhs.dimensions[dims.input_feature] != rhs.dimensions[dims.kernel_input] * groups:
        require(False, f"needs input features to match the kernel's, got {listed(site.operands)}")
    require(all(rhs.dimensions[d] == w.size for d, w in zip(dims.kernel_spatial, window)), "needs the kernel's window")
    sizes = {
        dims.output_batch: lhs.dimensions[dims.input_batch] // batch_groups,
        dims.output_feature: rhs.dimensions[dims.kernel_output],
    }
    for source, target, dim in zip(dims.input_spatial, dims.output_spatial, window):
        sizes[target] = window_count(lhs.dimensions[source], dim)
    return Shape.array(_result_type(site), (sizes[d] for d in range(lhs.rank)))


def _convolution_flops(site: Site) -> int:
    kernel = site.operands[1]
    return 2 * site.shape.size * kernel.size // max(int(kernel.dimensions[site["dim_labels"].kernel_output]), 1)


@op(
    "convolution",
    2,
    _convolution_shape,
    attributes={
        "window": Attribute(WINDOW, "The kernel's size, stride, padding and dilations in each spatial dimension.", ()),
        "dim_labels": Attribute(CONV_DIMS, "input_kernel->output: b batch, f feature, i and o the kernel's features."),
        "feature_group_count": Attribute(INT, "Groups of input features, each with its own output features.", 1),
        "batch_group_count": Attribute(INT, "Groups of the batch, each with its own output features.", 1),
    },
    flops=_convolution_flops,
    examples=["f32[1,4,2] convolution(f32[1,4,3], f32[3,3,2]), window={size=3 pad=1_1}, dim_labels=b0f_0io->b0f"],
)
def _convolution(site: Site, lhs: Array, rhs: Array) -> Array:
    """A kernel's sum of products at each place of a window."""
    dims: ConvDims = site["dim_labels"]
    window, groups, batch_groups = site["window"], site["feature_group_count"], site["batch_group_count"]
    lhs, rhs = _accumulated(site, lhs, rhs)
    x = lhs.transpose(dims.input_batch, *dims.input_spatial, dims.input_feature)
    x = pad_array(x, np.zeros((), x.dtype), (PadDim(0, 0), *map(window_padding, window), PadDim(0, 0)))
    kernel = rhs.transpose(*dims.kernel_spatial, dims.kernel_input, dims.kernel_output)
    kernel = np.flip(kernel, [d for d, dim in enumerate(window) if dim.reversed])
    order = (dims.output_batch, *dims.output_spatial, dims.output_feature)
    result = np.zeros([site.shape.dimensions[d] for d in order], x.dtype)
    parts = np.split(x, groups, -1) if groups > 1 else np.split(x, batch_groups, 0)
    for part, weights, out in zip(parts, np.split(kernel, len(parts), -1), np.split(result, len(parts), -1)):
        for tap in np.ndindex(weights.shape[:-2]):
            starts = [k * dim.window_dilation for k, dim in zip(tap, window)]
            box = [slice(s, s + n * dim.stride, dim.stride) for s, n, dim in zip(starts, out.shape[1:], window)]
            out += np.tensordot(part[(slice(None), *box)], weights[tap], 1)
    return convert(result.transpose(np.argsort(order)), site.shape.element_type)
