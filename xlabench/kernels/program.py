"""A kernel as stages of stores, before a backend maps them to loops or threads."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from xlabench.core import ElementType
from xlabench.core.integers import round_up
from xlabench.kernels.expr import Expr, Graph, MemRef, Rewrite, reachable
from xlabench.kernels.index import Index, Var


class Store(NamedTuple):
    """Writes a value for each combination of the variables at which the guard is true."""

    buffer: MemRef
    offset: Index
    value: Expr
    variables: tuple[Var, ...]
    """From the buffer's slowest to its fastest. None has size 1."""
    guard: Expr | None = None

    @property
    def parts(self) -> list[Store]:
        """The same in the types that backends know."""
        places = zip(self.buffer.parts(self.offset), self.value.parts)
        return [Store(buffer, offset, value, self.variables, self.guard) for (buffer, offset), value in places]

    @property
    def inputs(self) -> list[Expr]:
        return [self.value, *self.offset.values(), *filter(None, [self.guard])]

    def rewritten(self, rewrite: Rewrite) -> Store:
        offset, value, guard = rewrite.index(self.offset), rewrite.expr(self.value), self.guard
        return Store(self.buffer, offset, value, rewrite.variables(self.variables), guard and rewrite.expr(guard))


class LoopNest(NamedTuple):
    """One stage of a kernel: stores that may run together once the stages before have finished.

    All stores have the first one's variables, or else just the `rows`. Outputs may share buffers with inputs, so
    at each point compute all the values before storing any, and store each element once.
    """

    stores: tuple[Store, ...]
    ordered: tuple[Var, ...] = ()
    """Variables whose iterations read what earlier ones wrote, so they must run in turn, the first outermost."""

    @property
    def variables(self) -> tuple[Var, ...]:
        return self.stores[0].variables

    @property
    def roots(self) -> list[Expr]:
        return [expr for store in self.stores for expr in store.inputs]

    @property
    def reductions(self) -> list[Expr]:
        """Those that are not inside another's loop, each after those that it needs."""
        found = [expr for expr in reachable(self.roots, lambda expr: expr.op != "reduce") if expr.op == "reduce"]
        for outer in found:
            inside = reachable(outer.inputs, lambda expr: expr.op != "reduce")
            found += [e for e in inside if e.op == "reduce" and e.free.isdisjoint(outer.bound) and e not in found]
        return sorted(found, key=lambda expr: expr.serial)

    @property
    def rows(self) -> frozenset[Var]:
        """The variables that the reduction with the most results depends on."""
        return max((expr.free for expr in self.reductions), key=trips, default=frozenset())


def trips(variables: Iterable[Var]) -> int:
    return math.prod([var.size for var in variables])


@dataclass
class LoopProgram:
    scratch_slot: int
    graph: Graph = field(default_factory=Graph)
    stages: list[LoopNest] = field(default_factory=list)
    scratch_bytes: int = 0

    def temporary(self, type_: ElementType, size: int) -> MemRef:
        buffer = MemRef(self.scratch_slot, type_, size, self.scratch_bytes)
        self.scratch_bytes += round_up(size * type_.byte_size, 256)
        return buffer

    def rewritten(
        self,
        stage: LoopNest,
        variables: Mapping[Var, Index] | None = None,
        replacements: Mapping[Expr, Expr] | None = None,
    ) -> LoopNest:
        """A stage with expressions replaced, or with variables replaced wherever they are bound."""
        rewrite = self.graph.rewriter(stage.roots, variables, replacements, rebind=True)
        return LoopNest(tuple(store.rewritten(rewrite) for store in stage.stores), stage.ordered)
