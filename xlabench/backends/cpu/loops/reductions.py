"""The loops of reductions, and what they keep on the stack for the loops after them."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from xlabench.backends.cpu.llvm import VOID, Function, Val, vector
from xlabench.backends.cpu.loops.conversions import register_type
from xlabench.backends.cpu.loops.costs import Costs, weight
from xlabench.backends.cpu.loops.emitter import Body
from xlabench.backends.cpu.loops.memory import MemoryEmitter
from xlabench.kernels.expr import TERM, Expr, reachable
from xlabench.kernels.index import Var

_ROW_BYTES = 32768
"""The most that a stage keeps on the stack for one row: it should stay in the first-level cache."""
_MOST_LANES = 64


def work(roots: Iterable[Expr], variables: Iterable[Var]) -> int:
    """The weight of one iteration of the loop over some variables."""
    varying = frozenset(variables)
    return sum(weight(e) for e in reachable(roots, lambda e: not e.free.isdisjoint(varying)) if e.free & varying)


def registers_for(roots: Iterable[Expr], variables: Iterable[Var]) -> int:
    """Several registers at once hide each instruction's wait for the one before, at the price of more code."""
    return 4 if work(roots, variables) <= 8 else 2


class LoopEmitter(MemoryEmitter):
    """Writes any expression."""

    def __init__(self, function: Function, roots: Sequence[Expr], buffers: Callable[[int], Val]) -> None:
        super().__init__(function, buffers)
        self.costs = Costs(function.host, roots)
        self._keep: dict[Expr, Var] = {}

    def needs(self, expr: Expr) -> Sequence[Expr]:
        return () if expr.op == "reduce" else super().needs(expr)

    def compute(self, expr: Expr) -> Val:
        if expr.op == "reduce":
            self.reduce([expr])
            return Val(self.f, VOID, "")
        if expr.op == "result":
            return self.scopes[-1].known[expr.args[0], "result", expr.data]
        return super().compute(expr)

    def keep_shared(self, groups: Sequence[Sequence[Expr]], last: Sequence[Expr], var: Var) -> None:
        """Note the costly values that several of a row's loops over a variable need, so that the first saves them."""
        loops = [[e for reduction in group for e in reduction.elements] for group in groups if group[0].bound == (var,)]

        def inside(roots: Sequence[Expr], stop: Callable[[Expr], bool]) -> list[Expr]:
            reached = reachable(roots, lambda e: var in e.free and e.op != "reduce" and not stop(e))
            return [e for e in reached if var in e.free]

        counts = Counter(e for roots in [*loops, last] for e in inside(roots, lambda e: False))
        room = _ROW_BYTES
        for expr in dict.fromkeys(e for roots in [*loops, last] for e in inside(roots, lambda e: counts[e] > 1)):
            size = var.size * expr.type.byte_size
            is_storable = expr.type != "pred" and expr.op != "reduce" and size <= room
            if counts[expr] > 1 and is_storable and work([expr], [var]) > 6:
                self._keep[expr], room = var, room - size

    def reduce(self, group: Sequence[Expr]) -> None:
        """Run sibling reductions in one loop, here."""
        first, home = group[0], self.scopes[-1]
        across = self.vector_scope(first.free)
        var = None if across else self.costs.best(first)[1]
        lanes = across.lanes if across else 0
        totals = [self.spread(init, lanes) for reduction in group for init in reduction.inits]
        if var is None:
            totals = self._nest(self._slowest_first(first), lambda so_far: self._step(group, so_far, lanes), totals)
        elif first.combiner.identity is None:
            totals = self._in_order(group, var, totals)
        else:
            totals = self._combine(group, totals, self._across_lanes(group, self._in_lanes(group, var)))
        results = iter(totals)
        for reduction in group:
            home.known[reduction] = Val(self.f, VOID, "")
            home.known |= {(reduction, "result", n): next(results) for n in range(len(reduction.inits))}

    def _slowest_first(self, reduction: Expr) -> list[Var]:
        if reduction.combiner.identity is None:
            return list(reduction.bound)
        loads = [expr.index for expr in reachable(reduction.elements) if expr.is_access]
        return sorted(reduction.bound, key=lambda var: -sum(abs(index.terms.get(var, 0)) for index in loads))

    def _nest(self, variables: Sequence[Var], body: Body, carried: Sequence[Val]) -> list[Val]:
        if not variables:
            return list(body(carried))
        var, *inner = variables
        return self.loop(var, 0, var.size, functools.partial(self._nest, inner, body), carried)

    def _combine(self, group: Sequence[Expr], left: Sequence[Val], right: Sequence[Val]) -> list[Val]:
        results: list[Val] = []
        for reduction in group:
            own = slice(len(results), len(results) + len(reduction.inits))
            results += self.apply(reduction.combiner.results, [*left[own], *right[own]])
        return results

    def _step(self, group: Sequence[Expr], so_far: Sequence[Val], lanes: int) -> list[Val]:
        results: list[Val] = []
        for reduction in group:
            own, element = so_far[len(results) :][: len(reduction.inits)], reduction.elements[0]
            is_sum = reduction.combiner.identity and reduction.combiner.results[0].op == "add"
            if is_sum and element.data is TERM:
                results.append(self.f.intrinsic("fmuladd", *(self.spread(arg, lanes) for arg in element.args), own[0]))
            else:
                results += self._combine([reduction], own, [self.spread(e, lanes) for e in reduction.elements])
        return results

    def _in_lanes(self, group: Sequence[Expr], var: Var) -> list[Val]:
        """A vector of partial results for each reduction."""
        elements = [reduction.elements[0] for reduction in group]
        lanes = self.costs.lanes(var, registers_for(elements, [var]) if var.size >= 128 else 1)
        needed = reachable(elements, lambda e: var in e.free and e.op != "reduce" and e not in self.staged)
        saved = [expr for expr in needed if self._keep.get(expr) == var and expr not in self.staged]
        rows = {e: self.f.stack((var.size + _MOST_LANES) * e.type.byte_size) for e in saved if group[0].bound == (var,)}

        def slot(expr: Expr) -> Val:
            return self.f.address(register_type(expr.type), rows[expr], self.binder(var).variables[var])

        def read(expr: Expr) -> Val:
            return self.f.load(vector(register_type(expr.type), self.binder(var).lanes), slot(expr))

        def step(so_far: Sequence[Val]) -> list[Val]:
            totals, mask = self._step(group, so_far, lanes), self.scopes[-1].mask
            for expr in rows:
                self.f.store(self.value(expr), slot(expr))
            return [self.f.select(mask, new, old) for new, old in zip(totals, so_far)] if mask else totals

        identities = [self.spread(r.combiner.identity, lanes) for r in group if r.combiner.identity]
        outer = [other for other in self._slowest_first(group[0]) if other != var]
        totals = self._nest(outer, lambda so_far: self.vector_loop(var, 0, var.size, lanes, step, so_far), identities)
        self.staged |= {expr: functools.partial(read, expr) for expr in rows}
        return totals

    def _across_lanes(self, group: Sequence[Expr], vectors: Sequence[Val]) -> list[Val]:
        """Combine halves or, to keep the order, neighbours."""
        while (lanes := vectors[0].lanes) > 1:
            in_order = group[0].combiner.identity is None
            neighbours, halves = (range(0, lanes, 2), range(1, lanes, 2)), (range(lanes // 2), range(lanes // 2, lanes))
            picks = neighbours if in_order else halves
            left, right = ([self.f.shuffle(value, None, pick) for value in vectors] for pick in picks)
            vectors = self._combine(group, left, right)
        return [self.f.lane_zero(value) for value in vectors]

    def _in_order(self, group: Sequence[Expr], var: Var, inits: Sequence[Val]) -> list[Val]:
        lanes = min(self.costs.width * 4, 1 << var.size.bit_length() - 1)
        whole = var.size - var.size % lanes

        def chunk(so_far: Sequence[Val]) -> list[Val]:
            vectors = [self.spread(element, lanes) for reduction in group for element in reduction.elements]
            return self._combine(group, so_far, self._across_lanes(group, vectors))

        def row(so_far: Sequence[Val]) -> list[Val]:
            totals = self.vector_loop(var, 0, whole, lanes, chunk, so_far)
            if whole == var.size:
                return totals
            return self.loop(var, whole, var.size, lambda so_far: self._step(group, so_far, 0), totals)

        return self._nest(group[0].bound[:-1], row, inits)
