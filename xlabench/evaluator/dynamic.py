"""Runs an op on operands that are smaller than the bounds of their dynamic dimensions."""

import math
from collections.abc import Sequence

import numpy as np

from xlabench.core import Array, Shape, ShapeError, Value
from xlabench.ops import Op, Site, Trait
from xlabench.ops.attributes import PadDim
from xlabench.ops.movement import pad_array
from xlabench.ops.numeric import box
from xlabench.ops.record import same_index


def at_actual_size(op: Op, site: Site, *operands: Value) -> Value:
    """The op as if its shapes had been static at the actual sizes.

    Where its attributes do not fit those, as with a slice past the actual size, the rest of each bound reads as zero.
    """
    if op.has(Trait.ANY_SIZE) or not all(shape.is_array for shape in site.operands):
        return op.evaluate(site, *operands)
    cropped = _cropped(op, site, operands)
    shapes = [_resized(shape, x.shape) for shape, x in zip(site.operands, cropped)]
    actual = site.with_shapes(shapes, _stated(op, site, cropped))
    try:
        inferred = op.result_shape(actual)
    except ShapeError:
        return op.evaluate(site, *map(_at_bound, operands, site.operands))
    actual.declared = inferred.with_type(site.shape.element_type) if site.shape.is_array else inferred
    return op.evaluate(actual, *cropped)


def _resized(shape: Shape, sizes: Sequence[int]) -> Shape:
    return Shape.array(shape.element_type, sizes)


def _at_bound(x: Array, shape: Shape) -> Array:
    return pad_array(x, np.zeros((), x.dtype), tuple(PadDim(0, n - m) for n, m in zip(shape.dimensions, x.shape)))


def _cropped(op: Op, site: Site, operands: Sequence[Array]) -> list[Array]:
    """A static operand, such as a broadcast constant, cut to the size of the dynamic one that it is paired with."""
    loops: Sequence[Sequence[int]]
    if indexing := same_index if op.has(Trait.ZIPS) else op.indexing:
        loops = indexing(site).operands
    elif op.opcode == "concatenate":  # Along its dimension, each operand has a loop of its own.
        loops = [[-1 - n if d in site["dimensions"] else d for d in range(x.ndim)] for n, x in enumerate(operands)]
    else:
        return list(operands)
    least: dict[int, int] = {}
    for own, x in zip(loops, operands):
        least |= {loop: min(size, least.get(loop, size)) for loop, size in zip(own, x.shape)}
    return [box(x, [slice(least[loop]) for loop in own]) for own, x in zip(loops, operands)]


def _stated(op: Op, site: Site, operands: Sequence[Array]) -> Shape:
    """The declared result at its actual size, for the ops whose shape rules read it."""
    sizes = list(site.shape.dimensions)
    if op.opcode == "broadcast":
        for d, size in zip(site["dimensions"], operands[0].shape):
            sizes[d] = size
    elif op.opcode == "reshape" and len(site.shape.dynamic) == 1:
        (d,) = site.shape.dynamic
        sizes[d] = operands[0].size // max(math.prod(sizes[:d] + sizes[d + 1 :]), 1)
    else:
        return site.shape
    return _resized(site.shape, sizes)
