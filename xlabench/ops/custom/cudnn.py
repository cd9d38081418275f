"""cuDNN's convolutions and normalizations.

A convolution call's window, dim_labels and feature_group_count are always those of the forward convolution. A
batch-norm call's last two operands are epsilon and the feature index, as scalars.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xlabench.core import Array, EvaluationError, Shape, ShapeError, Value
from xlabench.ops import batch_norm
from xlabench.ops.attributes import ConvDims
from xlabench.ops.checks import listed, others
from xlabench.ops.custom.call import (
    ApplyOp,
    backend_config,
    check_operand_count,
    check_result,
    check_results,
    formula,
    main_result,
    number_in,
    scalable,
    target,
    unrounded,
)
from xlabench.ops.movement import padded_size
from xlabench.ops.numeric import widen, widen_together
from xlabench.ops.record import OPS, Site
from xlabench.ops.windows import window_padding, window_span

CONV_FORWARD = "__cudnn$convForward"
CONV_BACKWARD_INPUT = "__cudnn$convBackwardInput"
CONV_BACKWARD_FILTER = "__cudnn$convBackwardFilter"
CONV_TARGETS = (CONV_FORWARD, CONV_BACKWARD_INPUT, CONV_BACKWARD_FILTER)
CONV_SECTION = "cudnn_conv_backend_config"
BATCH_NORM_INFERENCE = "__cudnn$batchNormalizationForwardInference"
BATCH_NORM_TRAINING = "__cudnn$batchNormalizationForwardTraining"
BATCH_NORM_BACKWARD = "__cudnn$batchNormalizationBackward"


class PlainConvolution(NamedTuple):
    """A `convolution` on a cuDNN call's two operands, in the same order, that gives element 0 of its result."""

    attrs: dict[str, Any]
    regroup: int = 1
    """Above 1 for a grouped backward-input call, whose filter needs `regrouping` first."""
    reverse: tuple[int, ...] = ()
    """Result dimensions to flip afterwards, for the filter gradient of a window with rhs_reversal."""
    scale: float = 1.0


def is_vectorized(site: Site) -> bool:
    """Whether int8 features are split over two dimensions, the second of which has no label or a `?`."""
    return isinstance(site["dim_labels"], str) or site.operands[0].rank == len(site["window"]) + 3


def plain_convolution(site: Site) -> PlainConvolution:
    """What a call to one of `CONV_TARGETS` computes. The site must have passed the verifier."""
    if is_vectorized(site):
        raise EvaluationError("a convolution with vectorized features is not supported")
    dims: ConvDims = site["dim_labels"]
    name, window, groups = site["custom_call_target"], site["window"], site["feature_group_count"]
    scale = number_in(backend_config(site, CONV_SECTION), "conv_result_scale", 1)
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


def _roles(site: Site) -> tuple[Shape, Shape, Shape]:
    """The forward convolution's input, filter and output."""
    (first, second), result, name = site.operands, main_result(site), site["custom_call_target"]
    if name == CONV_FORWARD:
        return first, second, result
    return (result, second, first) if name == CONV_BACKWARD_INPUT else (first, result, second)


def _forward_site(site: Site) -> Site:
    input_, kernel, output = _roles(site)
    return site.with_shapes([input_, kernel], output)


def check_convolution(site: Site) -> None:
    check_operand_count(site, 2)
    if is_vectorized(site):
        return
    if site["dim_labels"] is None:
        raise ShapeError("needs dim_labels")
    if site["batch_group_count"] != 1 and site["custom_call_target"] != CONV_FORWARD:
        raise ShapeError("cannot have batch groups")
    forward = _forward_site(site)
    output = OPS["convolution"].infer(forward)
    if output.dimensions != forward.shape.dimensions:
        raise ShapeError(f"describes a convolution of {listed(forward.operands)}, which gives {listed([output])}")


def convolution_flops(site: Site) -> int:
    return 0 if is_vectorized(site) else OPS["convolution"].flops(_forward_site(site))


@formula(*CONV_TARGETS, check=check_convolution, flops=convolution_flops)
def convolution(site: Site, apply: ApplyOp, lhs: Any, rhs: Any) -> list[Any]:
    """The sums times the call's scale."""
    plain, dims = plain_convolution(site), site["dim_labels"]
    operands = site.operands
    if plain.regroup > 1:
        apart, order, merged = regrouping(operands[1], plain.regroup, dims.kernel_output, dims.kernel_input)
        rhs, operands = rhs.reshape(apart.dimensions).transpose(order).reshape(merged.dimensions), (operands[0], merged)
    sums = apply("convolution", replace(site, operands=operands, attrs=plain.attrs, declared=unrounded(site)), lhs, rhs)
    sums = np.flip(sums, plain.reverse) if plain.reverse else sums
    return [sums if plain.scale == 1 else scalable(sums)[0] * plain.scale]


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


_LAYER_NORM_OPERANDS = {"LAYER_FWD_INFER": 3, "LAYER_FWD_TRAIN": 3, "LAYER_BWD": 5}


def _layer_norm_kind(site: Site) -> str:
    return str(backend_config(site, "cudnn_norm_backend_config").get("kind", "LAYER_FWD_INFER"))


def _check_layer_norm(site: Site) -> None:
    if (kind := _layer_norm_kind(site)) not in _LAYER_NORM_OPERANDS:
        raise ShapeError(f"needs a kind among {', '.join(_LAYER_NORM_OPERANDS)}, got {kind}")
    check_operand_count(site, _LAYER_NORM_OPERANDS[kind])
    x, scale, *rest = (shape.dimensions for shape in site.operands)
    if len(x) != len(scale) or any(n not in (1, size) for n, size in zip(scale, x)):
        raise ShapeError(f"needs a scale that has the normalized dimensions, got {listed(site.operands[:2])}")
    moments = tuple(size // n if n else 1 for n, size in zip(scale, x))
    if rest != ([x, moments, moments] if kind == "LAYER_BWD" else [scale]):
        raise ShapeError(f"of kind {kind} cannot take {listed(site.operands)}")
    check_results(site, x, *{"LAYER_BWD": [scale, scale], "LAYER_FWD_TRAIN": [moments, moments]}.get(kind, []))


@formula("__cudnn$norm", check=_check_layer_norm, flops=lambda site: 8 * site.operands[0].size)
def _layer_norm(site: Site, apply: ApplyOp, *operands: Any) -> list[Any]:
    """Forward, (x, scale, bias) give y. Backward, (x, scale, dy, mean, 1 / deviation) give (dx, dscale, dbias)."""
    (x, scale, *rest), kind = scalable(widen(operands[0]), *operands[1:]), _layer_norm_kind(site)
    axes = tuple(d for d, size in enumerate(scale.shape) if size != 1)
    if kind == "LAYER_BWD":
        grad, mean, inverse = rest
        unit, scaled, batch = (x - mean) * inverse, grad * scale, tuple(others(x.ndim, axes))
        centred = scaled - scaled.mean(axes, keepdims=True) - unit * (scaled * unit).mean(axes, keepdims=True)
        return [centred * inverse, *(each.sum(batch, keepdims=True) for each in (grad * unit, grad))]
    epsilon = number_in(backend_config(site, "cudnn_norm_backend_config"), "epsilon", 0)
    mean, inverse = x.mean(axes, keepdims=True), 1 / np.sqrt(x.var(axes, keepdims=True) + epsilon)
    moments = (mean, inverse) if kind == "LAYER_FWD_TRAIN" else ()
    return [(x - mean) * inverse * scale + rest[0], *moments]
