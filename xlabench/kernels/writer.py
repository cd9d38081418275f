"""Adds stages of stores to a kernel's program."""

from collections.abc import Sequence
from dataclasses import replace

from xlabench.core import Shape
from xlabench.kernels.elements import At, Elements
from xlabench.kernels.expr import Expr
from xlabench.kernels.index import Index, Var, combination, variables_for
from xlabench.kernels.program import LoopNest, Store, trips
from xlabench.kernels.staging import without_repeats
from xlabench.kernels.values import Tensor


def loops_over(shape: Shape) -> tuple[At, tuple[Var, ...]]:
    """An index over a whole array, and its variables from the slowest in memory to the fastest."""
    variables = variables_for(shape.dimensions)
    in_memory = (variables[d] for d in shape.minor_to_major[::-1])
    return tuple(map(Index.of, variables)), tuple(var for var in in_memory if var.size > 1)


def along(at: At, axis: int, place: Index) -> At:
    return (*at[:axis], place, *at[axis + 1 :])


class StageWriter(Elements):
    def temporary(self, shape: Shape) -> Tensor:
        return Tensor(shape, buffer=self.program.temporary(shape.element_type, shape.size))

    def store(
        self, target: Tensor, at: At, value: Expr, variables: tuple[Var, ...], guard: Expr | None = None
    ) -> Store:
        assert target.buffer is not None
        offset = combination(at, target.shape.strides)
        return Store(target.buffer, offset, value.to(target.buffer.type), variables, guard)

    def current(self, target: Tensor, at: At, variables: tuple[Var, ...]) -> Expr:
        assert target.buffer is not None
        return self.graph.current(target.buffer, combination(at, target.shape.strides), variables)

    def add_stage(self, stores: Sequence[Store], ordered: tuple[Var, ...] = ()) -> None:
        if stores:
            parts = [part for store in stores for part in store.parts]
            largest_first = sorted(parts, key=lambda store: -trips(store.variables))
            self.program.stages += without_repeats(self.program, LoopNest(tuple(largest_first), ordered))

    def write(self, tensors: Sequence[Tensor], targets: Sequence[Tensor], corner: Sequence[Index] = ()) -> None:
        stores = []
        for tensor, target in zip(tensors, targets):
            if tensor.shape.size:
                at, variables = loops_over(replace(target.shape, dimensions=tensor.sizes))
                shifted = tuple(i + start for i, start in zip(at, corner)) or at
                stores.append(self.store(target, shifted, self.element(tensor, at), variables))
        self.add_stage(stores)


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return replace(shape, dimensions=(*shape.dimensions[:axis], size, *shape.dimensions[axis + 1 :]))
