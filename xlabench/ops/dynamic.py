"""Bounded dynamic dimensions. The value of such a shape is an array of its actual size."""

import math
from dataclasses import replace

import numpy as np

from xlabench.core import Array, EvaluationError, Shape, ShapeError
from xlabench.ops.attributes import INTS, Attribute, PadDim
from xlabench.ops.checks import arrays, check_scalar, listed, single_dimension, stated_array
from xlabench.ops.movement import pad_array
from xlabench.ops.record import Site, op
from xlabench.ops.traits import Trait

_DIMENSION = {"dimensions": Attribute(INTS, "The one dimension concerned.")}


def _get_size_shape(site: Site) -> Shape:
    single_dimension(site, arrays(site)[0].rank)
    # Older versions of XLA gave u32.
    return Shape.array("u32" if site.declared is not None and site.declared.element_type == "u32" else "s32")


@op(
    "get-dimension-size",
    _get_size_shape,
    attributes=_DIMENSION,
    traits=Trait.ANY_SIZE,
    examples=["s32[] get-dimension-size(f32[2,3]), dimensions={1}"],
)
def _get_dimension_size(site: Site, x: Array) -> Array:
    """The size of a dimension: for a dynamic one its actual size, not its bound."""
    return np.array(x.shape[site["dimensions"][0]], site.shape.element_type.dtype)


def _set_size_shape(site: Site) -> Shape:
    operand, size = arrays(site)
    check_scalar(size, "s32", "size")
    return replace(operand, dynamic=tuple(sorted({*operand.dynamic, single_dimension(site, operand.rank)})))


def _checked_size(size: Array, bound: int) -> int:
    if not 0 <= size <= bound:
        raise EvaluationError(f"the size {size} is outside the bound of {bound}")
    return int(size)


@op(
    "set-dimension-size",
    _set_size_shape,
    attributes=_DIMENSION,
    traits=Trait.ANY_SIZE,
    examples=["f32[2,<=9] set-dimension-size(f32[2,9], s32[]=4), dimensions={1}"],
)
def _set_dimension_size(site: Site, x: Array, size: Array) -> Array:
    """The operand with a dimension made dynamic. Elements that a larger size uncovers are zero."""
    (axis,) = site["dimensions"]
    growth = _checked_size(size, site.shape.dimensions[axis]) - x.shape[axis]
    return pad_array(x, np.zeros((), x.dtype), tuple(PadDim(0, growth if d == axis else 0) for d in range(x.ndim)))


def _dynamic_reshape_shape(site: Site) -> Shape:
    (operand, *sizes), result = arrays(site), stated_array(site)
    if len(sizes) != result.rank or operand.size != result.size:
        raise ShapeError(
            f"to {listed([result])} needs as many elements and {result.rank} sizes, got {listed(site.operands)}"
        )
    for size in sizes:
        check_scalar(size, "s32", "size")
    return result.with_type(operand.element_type)


@op(
    "dynamic-reshape",
    _dynamic_reshape_shape,
    traits=Trait.ANY_SIZE,
    examples=["f32[<=2,3] dynamic-reshape(f32[6], s32[]=2, s32[]=3)"],
)
def _dynamic_reshape(site: Site, x: Array, *sizes: Array) -> Array:
    """The same elements with dimensions whose actual sizes are operands."""
    actual = list(map(_checked_size, sizes, site.shape.dimensions))
    if math.prod(actual) != x.size:
        raise EvaluationError(f"{x.size} elements cannot have the sizes {actual}")
    return x.reshape(actual)
