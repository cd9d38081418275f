"""Batch normalization: statistics for each feature, over every other dimension."""

from collections.abc import Sequence

import numpy as np

from xlabench.core import Array, Shape, ShapeError, Value
from xlabench.ops.attributes import FLOAT, INT, Attribute
from xlabench.ops.checks import arrays, check_dimensions, check_same_dimensions, common_type, listed, others
from xlabench.ops.combining import reduce_axes
from xlabench.ops.numeric import widen_together
from xlabench.ops.record import Site, op
from xlabench.ops.traits import Trait

_ATTRIBUTES = {
    "epsilon": Attribute(FLOAT, "Added to the variance, so that it is never 0."),
    "feature_index": Attribute(INT, "The dimension that holds the features."),
}


def feature_vector(operands: Sequence[Shape], feature: int, *, with_gradient: bool = False) -> Shape:
    """The shape of one statistic, once the operand, its vectors and any gradient are known to fit together."""
    operand, *vectors = operands
    if with_gradient:
        check_same_dimensions([operand, vectors.pop()])
    check_dimensions([feature], operand.rank, "feature dimensions")
    if not common_type(operands).is_float:
        raise ShapeError(f"is not defined for {listed(operands)}")
    count = operand.dimensions[feature]
    if any(vector.dimensions != (count,) for vector in vectors):
        raise ShapeError(f"needs vectors of {count} features for {listed([operand])}, got {listed(vectors)}")
    return Shape.array(vectors[0].element_type, [count])


def _along(vector: Array, x: Array, feature: int) -> Array:
    return vector.reshape(-1, *[1] * (x.ndim - feature - 1)) if x.size else np.zeros((), x.dtype)


def _feature_sums(x: Array, feature: int) -> Array:
    return reduce_axes(np.add, x, others(x.ndim, [feature])) if x.size else np.zeros(x.shape[feature], x.dtype)


def moments(x: Array, feature: int) -> tuple[Array, Array]:
    """Each feature's mean and variance."""
    count = x.size // max(x.shape[feature], 1)
    mean = _feature_sums(x, feature) / count
    return mean, _feature_sums(np.square(x - _along(mean, x, feature)), feature) / count


def inverse_deviation(variance: Array, epsilon: float) -> Array:
    return np.asarray(1 / np.sqrt(variance + epsilon))


def normalize(x: Array, scale: Array, offset: Array, mean: Array, inverse: Array, feature: int) -> Array:
    scale, offset, mean, inverse = (_along(vector, x, feature) for vector in (scale, offset, mean, inverse))
    return np.asarray((x - mean) * inverse * scale + offset)


def gradients(x: Array, scale: Array, mean: Array, inverse: Array, grad: Array, feature: int) -> tuple[Array, ...]:
    """The gradients of the operand, the scale and the offset."""
    count = x.size // max(x.shape[feature], 1)
    unit = (x - _along(mean, x, feature)) * _along(inverse, x, feature)
    grad_scale, grad_offset = _feature_sums(grad * unit, feature), _feature_sums(grad, feature)
    centred = grad - _along(grad_offset / count, x, feature) - unit * _along(grad_scale / count, x, feature)
    return centred * _along(scale * inverse, x, feature), grad_scale, grad_offset


def _inference_shape(site: Site) -> Shape:
    feature_vector(arrays(site), site["feature_index"])
    return site.operands[0]


def _triple_shape(site: Site) -> Shape:
    vector = feature_vector(arrays(site), site["feature_index"], with_gradient=len(site.operands) == 5)
    return Shape.tuple_of([site.operands[0], vector, vector])


@op(
    "batch-norm-inference",
    _inference_shape,
    attributes=_ATTRIBUTES,
    traits=Trait.CHANGES_TYPE,
    flops=lambda site: 4 * site.operands[0].size,
    examples=["f32[4,3] batch-norm-inference(f32[4,3], f32[3], f32[3], f32[3], f32[3]), epsilon=4.0, feature_index=1"],
)
def _inference(site: Site, x: Array, scale: Array, offset: Array, mean: Array, variance: Array) -> Value:
    """(operand - mean) / sqrt(variance + epsilon) * scale + offset, from (operand, scale, offset, mean, variance)."""
    x, scale, offset, mean, variance = widen_together(x, scale, offset, mean, variance)
    return normalize(x, scale, offset, mean, inverse_deviation(variance, site["epsilon"]), site["feature_index"])


@op(
    "batch-norm-training",
    _triple_shape,
    attributes=_ATTRIBUTES,
    flops=lambda site: 8 * site.operands[0].size,
    examples=[
        "(f32[4,3], f32[3], f32[3]) batch-norm-training(f32[4,3], f32[3], f32[3]), epsilon=0.01, feature_index=1"
    ],
)
def _training(site: Site, x: Array, scale: Array, offset: Array) -> Value:
    """The operand normalized by its own statistics, then scaled and offset; with its mean and variance."""
    (x, scale, offset), feature = widen_together(x, scale, offset), site["feature_index"]
    mean, variance = moments(x, feature)
    return normalize(x, scale, offset, mean, inverse_deviation(variance, site["epsilon"]), feature), mean, variance


@op(
    "batch-norm-grad",
    _triple_shape,
    attributes=_ATTRIBUTES,
    flops=lambda site: 9 * site.operands[0].size,
    examples=[
        "(f32[4,3], f32[3], f32[3]) batch-norm-grad(f32[4,3], f32[3], f32[3], f32[3], f32[4,3]), epsilon=4.0, "
        "feature_index=1"
    ],
)
def _grad(site: Site, x: Array, scale: Array, mean: Array, variance: Array, grad: Array) -> Value:
    """The gradients of the operand, scale and offset, from (operand, scale, mean, variance, output gradient)."""
    x, scale, mean, variance, grad = widen_together(x, scale, mean, variance, grad)
    return gradients(x, scale, mean, inverse_deviation(variance, site["epsilon"]), grad, site["feature_index"])
