"""The value that stands for an instruction while a computation is being built."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from xlabench.core import Error, Shape, ShapeError
from xlabench.ir import Node
from xlabench.ops.checks import listed

if TYPE_CHECKING:
    from xlabench.builder.builder import Builder


def _operator(opcode: str, *, reflected: bool = False, **attributes: Any) -> Callable[[Tracer, Any], Tracer]:
    def method(self: Tracer, other: Any) -> Tracer:
        operands = broadcast_together(opcode, *((other, self) if reflected else (self, other)))
        return self.builder.add(opcode, *operands, **attributes)

    return method


class Tracer:
    """An instruction under construction. Its operators broadcast as NumPy's do."""

    __array_ufunc__ = None

    def __init__(self, builder: Builder, node: Node) -> None:
        self.builder, self.name, self.shape = builder, node.name, node.shape

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __lt__, __le__ = _operator("compare", direction="LT"), _operator("compare", direction="LE")
    __gt__, __ge__ = _operator("compare", direction="GT"), _operator("compare", direction="GE")

    def __neg__(self) -> Tracer:
        return self.builder.add("negate", self)

    def __matmul__(self, other: Any) -> Tracer:
        other = self.builder.lift(other)
        left, right = (self.shape.rank - 1,), (max(other.shape.rank - 2, 0),)
        return self.builder.add("dot", self, other, lhs_contracting_dims=left, rhs_contracting_dims=right)

    def reshape(self, *sizes: int) -> Tracer:
        return self.builder.add("reshape", self, shape=Shape.array(self.shape.element_type, sizes))

    def sum(self, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> Tracer:
        return self._reduce("add", 0, axis, keepdims)

    def max(self, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> Tracer:
        return self._reduce("maximum", -np.inf, axis, keepdims)

    def _reduce(self, opcode: str, init: float, axis: int | tuple[int, ...] | None, keepdims: bool) -> Tracer:
        rank, scalar = self.shape.rank, Shape.array(self.shape.element_type)
        axes = tuple(range(rank) if axis is None else (int(a) + rank * bool(a < 0) for a in np.atleast_1d(axis)))
        reducer = self.builder.callee(lambda a, b: a.builder.add(opcode, a, b), [scalar, scalar])
        result = self.builder.add(
            "reduce", self, self.builder.constant(init, scalar), dimensions=axes, to_apply=reducer
        )
        return (
            result.reshape(*(1 if d in axes else n for d, n in enumerate(self.shape.dimensions)))
            if keepdims
            else result
        )

    def __bool__(self) -> bool:
        raise Error(f"{self} has no value while it is being built; use hlo.select, hlo.conditional or hlo.while_")

    def __repr__(self) -> str:
        return f"%{self.name}: {self.shape}"


def broadcast_together(opcode: str, *operands: Any) -> list[Tracer]:
    """Operands of one size, by NumPy's rules. A Python scalar takes the first tracer's type."""
    first = next(operand for operand in operands if isinstance(operand, Tracer))
    scalar, builder = Shape.array(first.shape.element_type), first.builder
    tracers = [
        builder.constant(x, scalar) if isinstance(x, int | float | complex) else builder.lift(x) for x in operands
    ]
    try:
        sizes = np.broadcast_shapes(*(tracer.shape.dimensions for tracer in tracers))
    except ValueError:
        raise ShapeError(f"{opcode} cannot broadcast {listed([t.shape for t in tracers])} together") from None
    return [broadcast_to(tracer, sizes) for tracer in tracers]


def broadcast_to(x: Tracer, sizes: tuple[int, ...]) -> Tracer:
    if x.shape.dimensions == sizes:
        return x
    kept = tuple(d for d, n in enumerate(x.shape.dimensions, len(sizes) - x.shape.rank) if n == sizes[d])
    x = x if len(kept) == x.shape.rank else x.reshape(*(sizes[d] for d in kept))
    return x.builder.add("broadcast", x, shape=Shape.array(x.shape.element_type, sizes), dimensions=kept)
