"""cuDNN's convolutions and batch normalizations.

A convolution call's window, dim_labels and feature_group_count are always those of the forward convolution. A
batch-norm call's last two operands are epsilon and the feature index, as scalars.
"""

from typing import Any, NamedTuple

import numpy as np

from xlabench.core import Array, EvaluationError, Shape, ShapeError, Value
from xlabench.ops import batch_norm
from xlabench.ops.attributes import ConvDims
from xlabench.ops.checks import listed, others, parts_of
from xlabench.ops.custom.call import backend_config, check_operand_count, check_result, target
from xlabench.ops.movement import padded_size
from xlabench.ops.numeric import widen, widen_together, working_dtype, zeros
from xlabench.ops.record import OPS, Site
from xlabench.ops.windows import window_padding, window_span

CONV_FORWARD = "__cudnn$convForward"
CONV_BACKWARD_INPUT = "__cudnn$convBackwardInput"
CONV_BACKWARD_FILTER = "__cudnn$convBackwardFilter"
CONV_TARGETS = (CONV_FORWARD, CONV_BACKWARD_INPUT, CONV_BACKWARD_FILTER)
BATCH_NORM_INFERENCE = "__cudnn$batchNormalizationForwardInference"
BATCH_NORM_TRAINING = "__cudnn$batchNormalizationForwardTraining"
BATCH_NORM_BACKWARD = "__cudnn$batchNormalizationBackward"


def main_result(site: Site) -> Shape:
    """The result of a library call, without the scratch buffer that may follow it."""
    parts = parts_of(site.shape)
    if not parts or not parts[0].is_array:
        raise ShapeError(f"gives an array and scratch space, not {listed([site.shape])}")
    return parts[0]


def with_scratch(site: Site, result: Array) -> Value:
    return (result, *map(zeros, site.shape.elements[1:])) if site.shape.is_tuple else result


class PlainConvolution(NamedTuple):
    """A `convolution` on a cuDNN call's two operands, in the same order, that gives element 0 of its result."""

    attrs: dict[str, Any]
    regroup: int = 1
    """Above 1 for a grouped backward-input call, whose filter needs `regrouping` first."""
    reverse: tuple[int, ...] = ()
    """Result dimensions to flip afterwards, for the filter gradient of a window with rhs_reversal."""
    scale: float = 1.0


def plain_convolution(site: Site) -> PlainConvolution:
    """What a call to one of `CONV_TARGETS` computes. The site must have passed the verifier."""
    dims: ConvDims | str = site["dim_labels"]
    if isinstance(dims, str):
        raise EvaluationError(f"a convolution with vectorized features, {dims}, is not supported")
    name, window, groups = site["custom_call_target"], site["window"], site["feature_group_count"]
    config = backend_config(site)
    config = config.get("cudnn_conv_backend_config", config)
    scale = config.get("conv_result_scale", 1) if isinstance(config, dict) else 1
    scale = float(scale) if isinstance(scale, int | float) else 1.0
    attrs = {key: site[key] for key in OPS["convolution"].attributes}
    if name == CONV_FORWARD:
        return PlainConvolution(attrs, scale=scale)
    input_, _, output = _roles(site)
    sizes = [(input_.dimensions[i], output.dimensions[o]) for i, o in zip(dims.input_spatial, dims.output_spatial)]
    turned = []
    for dim, (size, places) in zip(window, sizes):
        reach = (places - 1) * dim.stride + window_span(dim)  # How much of the padded input the windows cover.
        high = dim.pad_high + reach - padded_size(size, window_padding(dim))
        if name == CONV_BACKWARD_FILTER:
            swapped = dim._replace(stride=dim.window_dilation, window_dilation=dim.stride)
            turned.append(swapped._replace(size=places, pad_high=high, reversed=False))
        else:
            swapped, edge = dim._replace(stride=dim.base_dilation, base_dilation=dim.stride), window_span(dim) - 1
            turned.append(swapped._replace(pad_low=edge - dim.pad_low, pad_high=edge - high, reversed=not dim.reversed))
    attrs["window"] = tuple(turned)
    if name == CONV_BACKWARD_INPUT:
        attrs["dim_labels"] = ConvDims(*dims[6:], dims.kernel_output, dims.kernel_input, dims.kernel_spatial, *dims[:3])
        return PlainConvolution(attrs, regroup=groups, scale=scale)
    # The batch is summed over, so it plays the features' part.
    attrs["dim_labels"] = ConvDims(dims.input_feature, dims.input_batch, dims.input_spatial, *dims[6:], *dims[3:6])
    attrs["feature_group_count"], attrs["batch_group_count"] = 1, groups
    return PlainConvolution(
        attrs, reverse=tuple(d for d, w in zip(dims.kernel_spatial, window) if w.reversed), scale=scale
    )


def regrouping(shape: Shape, groups: int, source: int, target: int) -> tuple[Shape, tuple[int, ...], Shape]:
    """The reshape, transpose and reshape that make the groups in one dimension the major part of another."""
    sizes = list(shape.dimensions)
    sizes[source] //= groups
    apart = Shape.array(shape.element_type, [*sizes[:source], groups, *sizes[source:]])
    order = others(apart.rank, [source])
    order.insert(target, source)
    sizes[target] *= groups
    return apart, tuple(order), Shape.array(shape.element_type, sizes)


def _regroup_filter(kernel: Array, dims: ConvDims, groups: int) -> Array:
    """A forward filter with its groups moved from the output features to the input features."""
    return np.concatenate(np.split(kernel, groups, dims.kernel_output), dims.kernel_input)


def _roles(site: Site) -> tuple[Shape, Shape, Shape]:
    """The forward convolution's input, filter and output."""
    (first, second), result, name = site.operands, main_result(site), site["custom_call_target"]
    if name == CONV_FORWARD:
        return first, second, result
    return (result, second, first) if name == CONV_BACKWARD_INPUT else (first, result, second)


def _forward_site(site: Site) -> Site:
    input_, kernel, output = _roles(site)
    return site.with_shapes([input_, kernel], output)


def _check_convolution(site: Site) -> None:
    check_operand_count(site, 2)
    if isinstance(site["dim_labels"], str):
        return
    if site["dim_labels"] is None:
        raise ShapeError("needs dim_labels")
    if site["batch_group_count"] != 1 and site["custom_call_target"] != CONV_FORWARD:
        raise ShapeError("cannot have batch groups")
    forward = _forward_site(site)
    output = OPS["convolution"].infer(forward)
    if output.dimensions != forward.shape.dimensions:
        raise ShapeError(f"describes a convolution of {listed(forward.operands)}, which gives {listed([output])}")


def _convolution_flops(site: Site) -> int:
    return 0 if isinstance(site["dim_labels"], str) else OPS["convolution"].flops(_forward_site(site))


@target(*CONV_TARGETS, check=_check_convolution, flops=_convolution_flops)
def _convolution(site: Site, lhs: Array, rhs: Array) -> Value:
    plain, result = plain_convolution(site), main_result(site)
    if plain.regroup > 1:
        rhs = _regroup_filter(rhs, site["dim_labels"], plain.regroup)
    unrounded = Shape.array(working_dtype(result.element_type), result.dimensions)
    as_op = Site(site.operands, plain.attrs, unrounded, site.callees, site.evaluator)
    sums = np.flip(OPS["convolution"].evaluate(as_op, lhs, rhs), plain.reverse)
    return with_scratch(site, sums if plain.scale == 1 else sums * plain.scale)


def _check_batch_norm(site: Site) -> None:
    name = site["custom_call_target"]
    check_operand_count(site, 5 if name == BATCH_NORM_TRAINING else 7)
    *data, epsilon, feature = site.operands
    if epsilon.rank or feature.rank or not epsilon.element_type.is_float or not feature.element_type.is_integer:
        raise ShapeError(f"needs epsilon and the feature index as its last operands, got {listed([epsilon, feature])}")
    # The feature index is a value, so any dimension of the vectors' size may be the one.
    index = next((d for d, n in enumerate(data[0].dimensions) if (n,) == data[1].dimensions), 0)
    vector = batch_norm.feature_vector(data, index, with_gradient=name == BATCH_NORM_BACKWARD)
    check_result(site.shape, data[0] if name == BATCH_NORM_INFERENCE else Shape.tuple_of([data[0], vector, vector]))


@target(
    BATCH_NORM_INFERENCE,
    BATCH_NORM_TRAINING,
    BATCH_NORM_BACKWARD,
    check=_check_batch_norm,
    flops=lambda site: (4 if site["custom_call_target"] == BATCH_NORM_INFERENCE else 8) * site.operands[0].size,
)
def _batch_norm(site: Site, *operands: Array) -> Value:
    (x, scale, *rest), name = widen_together(*operands[:-2]), site["custom_call_target"]
    epsilon, feature = float(widen(operands[-2])), int(operands[-1])
    if not 0 <= feature < x.ndim or x.shape[feature] != len(scale):
        raise EvaluationError(f"dimension {feature} of {listed(site.operands[:1])} does not hold {len(scale)} features")
    if name == BATCH_NORM_BACKWARD:
        mean, inverse, grad = rest
        return batch_norm.gradients(x, scale, mean, inverse, grad, feature)
    mean, variance = batch_norm.moments(x, feature) if name == BATCH_NORM_TRAINING else rest[1:]
    inverse = batch_norm.inverse_deviation(variance, epsilon)
    result = batch_norm.normalize(x, scale, rest[0], mean, inverse, feature)
    return (result, mean, inverse) if name == BATCH_NORM_TRAINING else result
