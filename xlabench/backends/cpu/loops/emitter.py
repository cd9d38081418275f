"""Writes expressions inside a nest of loops, each in the outermost loop where it can be computed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from xlabench.backends.cpu.llvm import I32, I64, Block, Function, Val
from xlabench.backends.cpu.loops.arithmetic import emit_elementwise, has_plain_nans
from xlabench.backends.cpu.loops.conversions import register_type, round_to_bf16
from xlabench.kernels.expr import ARGUMENTS, TERM, Expr, reachable
from xlabench.kernels.index import Atom, Dynamic, Index, Quotient, Var, free_in


@dataclass
class Scope:
    """The body of one loop. In a vector loop, `vector`'s value is that of the first lane."""

    block: Block
    variables: dict[Var, Val]
    vector: Var | None = None
    lanes: int = 0
    mask: Val | None = None
    """The lanes that are inside the loop's range, where some may not be."""
    known: dict[object, Val] = field(default_factory=dict)


Body = Callable[[Sequence[Val]], Sequence[Val]]
"""From the carried values to the next ones."""


class Emitter:
    """Elementwise expressions and indices. Subclasses add memory and reductions."""

    def __init__(self, function: Function) -> None:
        self.f = function
        self.scopes = [Scope(function.block, {})]

    @contextmanager
    def scope(self, scope: Scope) -> Iterator[None]:
        self.scopes.append(scope)
        yield
        self.scopes.pop()

    def depth(self, free: frozenset[Var]) -> int:
        """Of the innermost loop over one of the variables."""
        for depth in range(len(self.scopes) - 1, 0, -1):
            if not free.isdisjoint(self.scopes[depth].variables):
                return depth
        return 0

    def binder(self, var: Var) -> Scope:
        return next(scope for scope in reversed(self.scopes) if var in scope.variables)

    def vector_scope(self, free: frozenset[Var]) -> Scope | None:
        """The loop whose lanes differ in a value that depends on these variables."""
        return next((s for s in reversed(self.scopes) if s.vector in free and self.binder(s.vector) is s), None)

    def hoisted(self, key: object, free: frozenset[Var], compute: Callable[[], Val]) -> Val:
        depth, scopes = self.depth(free), self.scopes
        home = scopes[depth]
        if key not in home.known:
            self.scopes = scopes[: depth + 1]
            with self.f.at(home.block):
                home.known[key] = compute()
            self.scopes = scopes
        return home.known[key]

    def loop(self, var: Var, start: Val | int, stop: Val | int, body: Body, carried: Sequence[Val] = ()) -> list[Val]:
        with self.f.loop(start, stop, 1, carried) as loop, self.scope(Scope(self.f.block, {var: loop.index})):
            loop.next = body(loop.values)
        return loop.values

    def vector_loop(
        self,
        var: Var,
        start: Val | int,
        stop: Val | int,
        lanes: int,
        body: Body,
        carried: Sequence[Val] = (),
        *,
        ends: bool = True,
    ) -> list[Val]:
        """Start is a multiple of the lanes, and so is stop unless it `ends` the variable and is its size."""
        f, whole = self.f, var.size - var.size % lanes
        spans = [(start, stop, ends and stop != whole and whole != var.size)]
        if spans[0][2] and whole and f.host.vector_bytes < 64:  # Here masks cost too much to have on every step.
            middle = min(stop, whole) if isinstance(stop, int) else f.intrinsic("smin", stop, whole)
            spans = [(start, middle, False), (middle, stop, True)]
        for first, limit, masked in spans:
            with f.loop(first, limit, lanes, carried) as loop:
                scope = Scope(f.block, {var: loop.index}, var, lanes)
                if masked:
                    left = f.intrinsic("smin", var.size - loop.index, lanes)
                    scope.mask = f.first_lanes(left, lanes)
                with self.scope(scope):
                    loop.next = body(loop.values)
            carried = loop.values
        return list(carried)

    def apply(self, results: Sequence[Expr], arguments: Sequence[Val]) -> list[Val]:
        """The values of expressions over `argument`s, which may be vectors."""
        lanes = max(argument.lanes for argument in arguments)
        scope = Scope(self.f.block, {ARGUMENTS: self.f.index(0)}, ARGUMENTS if lanes else None, lanes)
        scope.known = {expr: arguments[expr.data] for expr in reachable(results) if expr.op == "argument"}
        with self.scope(scope):
            return [self.spread(result, lanes) for result in results]

    def spread(self, expr: Expr, lanes: int) -> Val:
        """A value as a vector, even if it is the same in every lane."""
        value = self.value(expr)
        if value.lanes or not lanes:
            return value
        return self.hoisted((expr, lanes), expr.free, lambda: self.f.splat(value, lanes))

    def value(self, root: Expr) -> Val:
        stack = [root]
        while True:
            expr = stack[-1]
            known = self.scopes[self.depth(expr.free)].known
            if expr not in known:
                missing = [e for e in self.needs(expr) if e not in self.scopes[self.depth(e.free)].known]
                if missing:
                    stack += reversed(missing)
                    continue
                self.hoisted(expr, expr.free, functools.partial(self.compute, expr))
            stack.pop()
            if not stack:
                return known[root]

    def needs(self, expr: Expr) -> Sequence[Expr]:
        """The values that `compute` reads."""
        if _adds_a_term(expr):
            return [*expr.args[1].args, expr.args[0]]
        return expr.args[0].args if _rounds_to_bf16(expr) else expr.inputs

    def compute(self, expr: Expr) -> Val:
        f = self.f
        if expr.op == "constant":
            return f.const(register_type(expr.type), expr.value if expr.type in ("f32", "f64") else expr.data)
        if expr.op == "index":
            value = self.index(expr.index)
            return f.cast("sext" if expr.type == "s64" else "trunc", value, register_type(expr.type))
        if expr.op == "holds":
            return f.compare("sge", self.index(expr.index), 0)
        needs = self.needs(expr)
        lanes = max(self.value(arg).lanes for arg in needs)
        args = [self.spread(arg, lanes) for arg in needs]
        if _adds_a_term(expr):
            return f.intrinsic("fmuladd", *args)
        if _rounds_to_bf16(expr):
            return round_to_bf16(f, args[0], has_plain_nans(needs[0]))
        return emit_elementwise(f, expr, args)

    def first_lane(self, index: Index) -> Val:
        """An index in which a vector variable appears only as a term, at the first lane."""

        def compute() -> Val:
            depth = self.depth(index.free)
            here = [term for term in index.terms.items() if self.depth(free_in(term[0])) == depth]
            outer = Index(index.constant, [term for term in index.terms.items() if term not in here])
            total = self.first_lane(outer)
            for atom, factor in here:
                term = self.binder(atom).variables[atom] if isinstance(atom, Var) else self._atom(atom, I64)
                term = term if factor == 1 else term * factor
                total = term if total.ref == "0" else total + term
            return total

        return self.hoisted(("first lane", index), index.free, compute) if index.terms else self.f.index(index.constant)

    def index(self, index: Index) -> Val:
        """An i64, or a vector of the narrowest type that holds it where the lanes differ."""
        scope = self.vector_scope(index.free)
        if scope is None:
            return self.first_lane(index)
        f, var, lanes = self.f, scope.vector, scope.lanes
        element = I32 if all(max(-part.low, part.high) < 1 << 30 for part in index.parts()) else I64

        def spread(part: Index, step: int) -> Val:
            """The part that moves with the lanes is shared by all indices, and the rest is hoisted."""

            def compute() -> Val:
                first = f.splat(f.cast("trunc", self.first_lane(part), element), lanes)
                return first + f.const_vector(element, range(0, lanes * step, step)) if step else first

            return self.hoisted((part, element, lanes), part.free, compute)

        def compute() -> Val:
            total = spread(Index(index.constant, [t for t in index.terms.items() if var not in free_in(t[0])]), 0)
            for atom, factor in index.terms.items():
                if atom == var:
                    total = total + spread(Index.of(atom) * factor, factor)
                elif var in free_in(atom):
                    total = total + self._atom(atom, element) * factor
            return total

        return self.hoisted(index, index.free, compute)

    def _atom(self, atom: Atom, element: str) -> Val:
        f = self.f
        assert not isinstance(atom, Var)
        if isinstance(atom, Dynamic):
            value, signed = self.value(atom.value), atom.value.type.is_signed
            if atom.value.type.bits < int(element[1:]):
                value = f.cast("sext" if signed else "zext", value, element)
            value = f.intrinsic("smin" if signed else "umin", value, atom.high)
            return f.cast("trunc", f.intrinsic("smax", value, atom.low) if signed else value, element)
        numerator = f.cast("sext", self.index(atom.numerator), element)
        return f.binary("udiv" if isinstance(atom, Quotient) else "urem", numerator, atom.divisor)


def _adds_a_term(expr: Expr) -> bool:
    return expr.op == "add" and expr.args[1].data is TERM


def _rounds_to_bf16(expr: Expr) -> bool:
    if expr.op != "convert" or expr.type != "f32":
        return False
    narrow = expr.args[0]
    return narrow.op == "convert" and narrow.type == "bf16" and narrow.args[0].type == "f32"
