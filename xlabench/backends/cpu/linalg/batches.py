"""A batch of matrices as LAPACK wants it: one after another, each by columns."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xlabench.backends.cpu.kernel import ALIGNMENT, StageFunction
from xlabench.backends.cpu.llvm import I1, I8, VOID, Val
from xlabench.core import ElementType, Shape
from xlabench.core.integers import round_up
from xlabench.kernels.elements import At
from xlabench.kernels.expr import Expr, MemRef
from xlabench.kernels.lowering import Lowering
from xlabench.kernels.task import Task
from xlabench.kernels.values import Tensor, Unsupported
from xlabench.kernels.writer import loops_over


@dataclass(frozen=True)
class Slab:
    """Each matrix's share of an array."""

    tensor: Tensor
    size: int
    source: Slab | None = None
    """The operand that it starts as. Any other result starts as zeros."""
    is_operand: bool = False
    skipped: int = 0
    """Elements at its start that the routine is not given."""

    @property
    def buffer(self) -> MemRef:
        assert self.tensor.buffer is not None
        return self.tensor.buffer

    @property
    def byte_size(self) -> int:
        return self.size * self.buffer.type.byte_size

    def start(self, f: StageFunction, number: Val) -> Val:
        first = f.address(I8, f.start(self.buffer), number * self.byte_size)
        return f.address(I8, first, self.skipped * self.buffer.type.byte_size)

    def initialize(self, f: StageFunction, number: Val) -> None:
        start = f.address(I8, self.start(f, number), -self.skipped * self.buffer.type.byte_size)
        if self.source:
            f.memcpy(start, self.source.start(f, number), self.byte_size)
        elif not self.is_operand:
            f.call(VOID, "llvm.memset.p0.i64", start, f.const(I8, 0), self.byte_size, f.const(I1, 0))


class Workspace(NamedTuple):
    offset: int
    """In the thread's scratch."""


Argument = Slab | Workspace | str | int | float


class BatchedCall(NamedTuple):
    name: str
    arguments: Sequence[Argument]
    """In LAPACK's order. A string is a letter."""

    @property
    def slabs(self) -> list[Slab]:
        return [argument for argument in self.arguments if isinstance(argument, Slab)]


class MatrixBatch(Lowering):
    """Gives a call's arrays as slabs. It raises Unsupported for any of another shape, which LAPACK would overrun."""

    def __init__(self, task: Task, type_: ElementType) -> None:
        super().__init__(task)
        self.operands: Sequence[Tensor] = self.results[0].operands
        self.type = type_
        self.batch = max((operand.sizes for operand in self.operands), key=len, default=())[:-2]
        self.count, self.workspace_bytes = math.prod(self.batch), 0
        self.must_be_finite: Slab | None = None
        self._finishes: dict[int, Callable[[At], Expr] | None] = {}

    def sizes(self, number: int, rank: int = 2) -> tuple[int, ...]:
        """Of an operand, without the batch."""
        if number >= len(self.operands) or len(self.operands[number].sizes) != len(self.batch) + rank:
            raise Unsupported("an operand that is missing or of another rank")
        return self.operands[number].sizes[len(self.batch) :]

    def _shape(self, sizes: Sequence[int], type_: ElementType | None) -> Shape:
        shape = Shape.array(type_ or self.type, [*self.batch, *sizes])
        if not 0 < math.prod(sizes) < 1 << 28 or not self.count:
            raise Unsupported("a matrix that is empty, or too large for 32-bit sizes")
        return shape.with_layout([*range(len(self.batch), shape.rank), *reversed(range(len(self.batch)))])

    def _fitting(self, tensors: Sequence[Tensor], number: int, shape: Shape) -> Tensor:
        """An array if it lies as the shape says, and otherwise room for it."""
        tensor = _checked(tensors, number, shape)
        pairs = zip(shape.dimensions, shape.strides, tensor.shape.strides)
        return tensor if all(size == 1 or a == b for size, a, b in pairs) else self.temporary(shape)

    def operand(self, number: int, *sizes: int, type_: ElementType | None = None) -> Slab:
        tensor = self._fitting(self.operands, number, self._shape(sizes, type_))
        if tensor is not self.operands[number]:
            self.write([self.operands[number]], [tensor])
        return Slab(tensor, math.prod(sizes), is_operand=True)

    def result(self, number: int, *sizes: int, type_: ElementType | None = None, source: Slab | None = None) -> Slab:
        tensor = self._fitting(self.outputs, number, self._shape(sizes, type_))
        self._finishes[number] = None if tensor is self.outputs[number] else lambda at: self.element(tensor, at)
        return Slab(tensor, math.prod(sizes), source)

    def overwritten(self, operand: int, result: int, *sizes: int, type_: ElementType | None = None) -> Slab:
        return self.result(result, *sizes, type_=type_, source=self.operand(operand, *sizes, type_=type_))

    def info(self, number: int) -> Slab:
        return self.result(number, type_=ElementType.S32)

    def private(self, *sizes: int, type_: ElementType | None = None, source: Slab | None = None) -> Slab:
        """An array that is no result, but that one can be made from."""
        return Slab(self.temporary(self._shape(sizes, type_)), math.prod(sizes), source)

    def computed(self, number: int, sizes: Sequence[int], type_: ElementType, element: Callable[[At], Expr]) -> None:
        """A result that is made after the call."""
        _checked(self.outputs, number, self._shape(sizes, type_))
        self._finishes[number] = element

    def work(self, size: int, type_: ElementType | None = None) -> Workspace:
        if size >= 1 << 31:
            raise Unsupported("a workspace too large for 32-bit sizes")
        offset = self.workspace_bytes
        self.workspace_bytes += round_up(size * (type_ or self.type).byte_size, ALIGNMENT)
        return Workspace(offset)

    def check_complete(self) -> None:
        if len(self._finishes) != len(self.outputs):
            raise Unsupported("more results than the routine has")

    def write_results(self) -> None:
        for number, element in self._finishes.items():
            if element:
                at, variables = loops_over(self.outputs[number].shape)
                self.add_stage([self.store(self.outputs[number], at, element(at), variables)])


def _checked(tensors: Sequence[Tensor], number: int, shape: Shape) -> Tensor:
    if number >= len(tensors) or not tensors[number].shape.compatible(shape):
        raise Unsupported(str(shape))
    return tensors[number]
