"""NumPy's broadcasting and arithmetic, in terms of HLO."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from xlabench.builder.location import mistake
from xlabench.core import Shape
from xlabench.ops.checks import listed

if TYPE_CHECKING:
    from xlabench.builder.builder import Builder
    from xlabench.builder.tracer import Tracer


def typed_together(builder: Builder, operands: Sequence[Any]) -> list[Tracer]:
    """Operands as values of a computation. Python numbers and NumPy arrays take the type of the first that is one."""
    like = next((x.shape for x in operands if isinstance(getattr(x, "shape", None), Shape)), None)
    return [builder.lift(x, like) for x in operands]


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
    if x.shape.dimensions == tuple(sizes):
        return x
    kept = [d for d, n in enumerate(x.shape.dimensions, len(sizes) - x.ndim) if n == sizes[d]]
    return spread(x.reshape([sizes[d] for d in kept]), sizes, kept)


def spread(x: Tracer, sizes: Sequence[int], dimensions: Sequence[int]) -> Tracer:
    """A `broadcast` instruction."""
    dynamic = tuple(target for d, target in enumerate(dimensions) if d in x.shape.dynamic)
    shape = replace(array_like(x, sizes), dynamic=dynamic)
    return x.builder.add("broadcast", x, shape=shape, dimensions=dimensions)


def array_like(x: Tracer, sizes: Sequence[int]) -> Shape:
    if not x.shape.is_array or not all(isinstance(n, int | np.integer) and n >= 0 for n in sizes):
        raise mistake(f"cannot give {listed([x.shape])} the dimensions {list(sizes)}")
    return Shape.array(x.shape.element_type, map(int, sizes))


def axis_of(x: Tracer, axis: int) -> int:
    if not isinstance(axis, int | np.integer) or not -x.ndim <= axis < x.ndim:
        raise mistake(f"{listed([x.shape])} has no axis {axis!r}")
    return int(axis) % x.ndim


def elementwise(builder: Builder, opcode: str, *operands: Any, **keywords: Any) -> Tracer:
    return builder.add(opcode, *broadcast_together(opcode, typed_together(builder, operands)), **keywords)


def select(builder: Builder, condition: Any, on_true: Any, on_false: Any, **keywords: Any) -> Tracer:
    operands = [builder.lift(condition), *typed_together(builder, [on_true, on_false])]
    return builder.add("select", *broadcast_together("select", operands), **keywords)


def inexact(x: Tracer) -> Tracer:
    element_type = x.shape.element_type
    return (
        x if element_type.is_float or element_type.is_complex else x.astype("f64" if element_type.bits == 64 else "f32")
    )


def true_divide(builder: Builder, x: Any, y: Any) -> Tracer:
    operands = [inexact(builder.lift(v)) if isinstance(getattr(v, "shape", None), Shape) else v for v in (x, y)]
    return elementwise(builder, "divide", *operands)


def _truncated(builder: Builder, x: Any, y: Any) -> tuple[Tracer, Tracer, Tracer, Tracer]:
    """The operands, HLO's remainder, and where that has the other sign than Python's."""
    left, right = broadcast_together("remainder", typed_together(builder, [x, y]))
    rest = builder.add("remainder", left, right)
    return left, right, rest, (rest != 0) & ((rest < 0) != (right < 0))


def modulo(builder: Builder, x: Any, y: Any) -> Tracer:
    _, divisor, rest, is_off = _truncated(builder, x, y)
    return select(builder, is_off, rest + divisor, rest)


def floor_divide(builder: Builder, x: Any, y: Any) -> Tracer:
    dividend, divisor, rest, is_off = _truncated(builder, x, y)
    is_float = rest.shape.element_type.is_float
    quotient = ((dividend - rest) / divisor).round() if is_float else builder.add("divide", dividend, divisor)
    return select(builder, is_off, quotient - 1, quotient)


def shift_right(builder: Builder, x: Any, y: Any) -> Tracer:
    value, amount = typed_together(builder, [x, y])
    kind = "arithmetic" if value.shape.element_type.is_signed else "logical"
    return elementwise(builder, f"shift-right-{kind}", value, amount)


def matmul(builder: Builder, x: Any, y: Any, **keywords: Any) -> Tracer:
    left, right = typed_together(builder, [x, y])
    if not left.ndim or not right.ndim or left.shape.dimensions[-1] != right.shape.dimensions[max(right.ndim - 2, 0)]:
        raise mistake(f"dot needs contracting dimensions of equal size, got {listed([left.shape, right.shape])}")
    batch: tuple[int, ...] = ()
    if left.ndim > 1 and right.ndim > 2:
        try:
            batch = np.broadcast_shapes(left.shape.dimensions[:-2], right.shape.dimensions[:-2])
        except ValueError:
            raise mistake(f"dot cannot broadcast the batches of {listed([left.shape, right.shape])} together") from None
        left, right = (broadcast_to(v, batch + v.shape.dimensions[-2:]) for v in (left, right))
    return builder.add(
        "dot",
        left,
        right,
        lhs_batch_dims=range(len(batch)),
        rhs_batch_dims=range(len(batch)),
        lhs_contracting_dims=[left.ndim - 1],
        rhs_contracting_dims=[max(right.ndim - 2, 0)],
        **keywords,
    )
