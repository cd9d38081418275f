"""NumPy's broadcasting and changes of shape, in terms of HLO."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xlabench.builder.builder import builder_of, emit
from xlabench.builder.location import mistake
from xlabench.builder.tracer import NUMPY, Tracer, implements
from xlabench.core import Shape
from xlabench.ops.checks import listed

Axis = int | Sequence[int] | None


def broadcast_together(opcode: str, operands: Sequence[Tracer]) -> list[Tracer]:
    shapes = [x.shape for x in operands]
    if not all(shape.is_array for shape in shapes):
        raise mistake(f"{opcode} needs arrays, got {listed(shapes)}")
    try:
        sizes = np.broadcast_shapes(*(shape.dimensions for shape in shapes))
    except ValueError:
        raise mistake(f"{opcode} cannot broadcast {listed(shapes)} together") from None
    return [broadcast_to(x, sizes) for x in operands]


def broadcast_to(x: Tracer, sizes: Sequence[int]) -> Tracer:
    if x.ndim > len(sizes) or any(n not in (1, size) for n, size in zip(x.shape.dimensions[::-1], sizes[::-1])):
        raise mistake(f"cannot broadcast {listed([x.shape])} to {list(sizes)}")
    if x.shape.dimensions == tuple(sizes):
        return x
    kept = [d for d, n in enumerate(x.shape.dimensions, len(sizes) - x.ndim) if n == sizes[d]]
    return spread(x.reshape([sizes[d] for d in kept]), sizes, kept)


def spread(x: Tracer, sizes: Sequence[int], dimensions: Sequence[int]) -> Tracer:
    """A `broadcast` instruction."""
    dynamic = tuple(target for d, target in enumerate(dimensions) if d in x.shape.dynamic)
    shape = replace(array_like(x, sizes), dynamic=dynamic)
    return emit("broadcast", x, shape=shape, dimensions=dimensions)


def array_like(x: Tracer, sizes: Sequence[int]) -> Shape:
    if not x.shape.is_array or not all(isinstance(n, int | np.integer) and n >= 0 for n in sizes):
        raise mistake(f"cannot give {listed([x.shape])} the dimensions {list(sizes)}")
    return Shape.array(x.shape.element_type, map(int, sizes))


def axis_of(x: Tracer, axis: int) -> int:
    if not isinstance(axis, int | np.integer) or not -x.ndim <= axis < x.ndim:
        raise mistake(f"{listed([x.shape])} has no axis {axis!r}")
    return int(axis) % x.ndim


def axes_of(x: Tracer, axis: Axis) -> list[int]:
    if axis is None:
        return list(range(x.ndim))
    return sorted(axis_of(x, a) for a in (axis if isinstance(axis, Sequence) else [axis]))


def flat_unless(x: Tracer, axis: int | None) -> tuple[Tracer, int]:
    """An array and an axis of it. Without an axis, NumPy works along the flattened array."""
    return (x.ravel(), 0) if axis is None else (x, axis_of(x, axis))


def positions(x: Tracer, axis: int, sizes: Sequence[int] | None = None) -> Tracer:
    """An `iota` in the computation of `x`, by default of its sizes."""
    shape = Shape.array("s32", x.shape.dimensions if sizes is None else sizes)
    return builder_of(x).add("iota", shape=shape, iota_dimension=axis)


def _sizes(arguments: tuple[Any, ...]) -> list[Any]:
    """Numbers that were passed either one by one or together."""
    first = arguments[0] if len(arguments) == 1 else arguments
    return list(first if np.iterable(first) else arguments)


@implements("reshape")
def reshape(x: Tracer, *sizes: int | Sequence[int] | Shape) -> Tracer:
    wanted = _sizes(sizes)
    free = wanted.index(-1) if wanted.count(-1) == 1 else None
    if free is not None:
        known = -math.prod(wanted)
        if known <= 0 or x.size % known:
            raise mistake(f"reshape cannot give {listed([x.shape])} the dimensions {wanted}")
        wanted[free] = x.size // known
    shape = array_like(x, wanted)
    if shape.dimensions == x.shape.dimensions:
        return x
    return emit("reshape", x, shape=replace(shape, dynamic=_dynamic_after(x, shape, free)))


def _dynamic_after(x: Tracer, result: Shape, free: int | None) -> tuple[int, ...]:
    """Which dimension a dynamic one becomes in a reshape: the one given as -1, or the one in the same place."""
    if not x.shape.dynamic:
        return ()
    before = math.prod(x.shape.dimensions[: x.shape.dynamic[0]])
    same = [d for d, n in enumerate(result.dimensions) if math.prod(result.dimensions[:d]) == before and n > 1]
    if len(x.shape.dynamic) > 1 or (free is None and not same):
        raise mistake(f"cannot tell which dimension of {listed([result])} is dynamic; use hlo.dynamic_reshape")
    return (same[0] if free is None else free,)


@implements("ravel")
def ravel(x: Tracer) -> Tracer:
    return x.reshape(-1 if x.size else 0)


@implements("squeeze")
def squeeze(x: Tracer, axis: Axis = None) -> Tracer:
    sizes = x.shape.dimensions
    dropped = [d for d, n in enumerate(sizes) if n == 1] if axis is None else axes_of(x, axis)
    return x.reshape([n for d, n in enumerate(sizes) if d not in dropped])


@implements("transpose")
def transpose(x: Tracer, *axes: int | Sequence[int] | None) -> Tracer:
    reverse = not axes or axes[0] is None
    return emit("transpose", x, dimensions=range(x.ndim)[::-1] if reverse else [axis_of(x, a) for a in _sizes(axes)])


@implements("swapaxes")
def swapaxes(x: Tracer, first: int, second: int) -> Tracer:
    a, b = axis_of(x, first), axis_of(x, second)
    return x.transpose([{a: b, b: a}.get(d, d) for d in range(x.ndim)])


NUMPY["matrix_transpose"] = lambda x: swapaxes(x, -1, -2)
