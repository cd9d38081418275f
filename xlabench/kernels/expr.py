"""The scalar expressions that a kernel computes. Equal expressions are one object."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xlabench.core import Array, ElementType
from xlabench.kernels import small_types
from xlabench.kernels.index import Index, Var

PRED, F32, F64 = ElementType.PRED, ElementType.F32, ElementType.F64
ARGUMENTS = Var(2, -1)
"""What every `argument` depends on, as if a loop bound it."""
TERM = "term"
F = TypeVar("F")


class Rules(dict[str, F]):
    def on(self, *opcodes: str) -> Callable[[F], F]:
        """Make the decorated function the rule of some opcodes."""

        def register(rule: F) -> F:
            self.update(dict.fromkeys(opcodes, rule))
            return rule

        return register


COMPLEX_RULES: Rules[Callable[..., Expr]] = Rules()
"""What `apply` does on complex numbers. complex_rules.py fills it."""


@functools.cache
def part_types(type_: ElementType) -> tuple[ElementType, ...]:
    """What a backend holds a value as."""
    if type_.is_complex:
        return type_.real, type_.real
    return (ElementType.U8 if small_types.is_small(type_) else type_,)


class MemRef(NamedTuple):
    slot: int
    """Its place among the kernel's buffers: inputs, outputs, then scratch. A table has none."""
    type: ElementType
    size: int
    """In elements."""
    byte_offset: int = 0
    """Where it starts within the scratch."""
    table: bytes | None = None
    """The contents of an array constant that is part of the code."""

    def parts(self, offset: Index) -> list[tuple[MemRef, Index]]:
        """Where each part of an element is."""
        types = part_types(self.type)
        if types[0] is self.type:
            return [(self, offset)]
        whole = self._replace(type=types[0], size=self.size * len(types))
        return [(whole, offset * len(types) + n) for n in range(len(types))]


class Combiner(NamedTuple):
    """A reducer: from the `argument`s, the values so far and then the next ones, to the new values."""

    results: tuple[Expr, ...]
    identity: Expr | None = None
    """Known where it is one op that commutes. Any other must see its elements in order."""


def _operator(opcode: str, *, reflected: bool = False) -> Callable[[Expr, Expr | float], Expr]:
    def method(self: Expr, other: Expr | float) -> Expr:
        return self.like(other).apply(opcode, self) if reflected else self.apply(opcode, other)

    return method


def _comparison(direction: str) -> Callable[[Expr, Expr | float], Expr]:
    return lambda self, other: self.compare(direction, other)


class Expr:
    """One scalar value. Python's operators make more, of one type, and a number stands for a constant.

    What `data` and `index` hold depends on `op`:

    - `constant`: data is the bits, as an unsigned integer; `value` gives the number.
    - `index`: the index as an s32 or s64. `holds`: whether the index is at least 0.
    - `load`: the element at the index of the MemRef in data. Outside the buffer it must touch no memory and may
      give anything, since a `select` discards it.
    - `current`: a load from the buffer being written; data is (MemRef, the store's variables), so it is never hoisted.
    - `argument`: input number data of a combiner, a comparator or an epilogue.
    - `reduce`: args are the init values and then as many elements; data is (variables, Combiner), the first
      variable outermost. `result` is value number data of one.
    - `parts`: a complex number as its two parts, or a value of a small type as its bits. Every op takes these apart,
      so no backend meets them or their types.
    - `multiply` has the data `TERM` where it is a term of a dot, and so may be fused into its sum. Any other is
      rounded: fusion may have given another kernel a copy of it, and the two must agree.
    - `compare` with its direction, `reduce-precision` with (exponent bits, mantissa bits), and HLO's other
      elementwise opcodes. Only `convert`, `bitcast-convert` and `select` touch bf16 and f16; the last two keep widths.
    """

    __slots__ = ("args", "data", "free", "graph", "index", "inputs", "op", "serial", "type")

    def __init__(self, graph: Graph, op: str, type_: ElementType, args: tuple[Expr, ...], data: Any, index: Index):
        self.op, self.type, self.args, self.data, self.index = op, type_, args, data, index
        self.graph, self.serial = graph, len(graph.known)
        self.inputs: tuple[Expr, ...] = (*args, *index.values()) if index.terms else args
        """All that must be computed first."""
        self.free: frozenset[Var] = index.free.union(*[arg.free for arg in args])
        """The loop variables that it depends on."""
        if op == "reduce":
            self.free = self.free.difference(self.bound).union(*[init.free for init in self.inits])
        elif op == "current":
            self.free = self.free.union(data[1])
        elif op == "argument":
            self.free = frozenset([ARGUMENTS])

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.args if self.op == "parts" else (self,)

    @property
    def real(self) -> Expr:
        return self.args[0] if self.type.is_complex else self

    @property
    def imag(self) -> Expr:
        return self.args[1] if self.type.is_complex else self.like(0)

    def compare(self, direction: str, other: Expr | float) -> Expr:
        if self.type.is_complex:
            return COMPLEX_RULES["compare"](self, self.like(other), direction)
        return self.graph.make("compare", PRED, self, self.like(other), data=direction)

    def like(self, value: Expr | complex) -> Expr:
        return value if isinstance(value, Expr) else self.graph.constant(self.type, value)

    def apply(self, opcode: str, *others: Expr | float) -> Expr:
        """An op whose operands and result have one type."""
        if self.type.is_complex:
            return COMPLEX_RULES[opcode](self, *map(self.like, others))
        return self.graph.make(opcode, self.type, self, *map(self.like, others))

    def to(self, type_: ElementType) -> Expr:
        if self.type is type_:
            return self
        if type_.is_complex:
            return self.graph.joined(type_, [self.real.to(type_.real), self.imag.to(type_.real)])
        if self.op == "parts":
            value: Expr = self.real if self.type.is_complex else small_types.decode(self.args[0], self.type)
            return value.to(type_)
        if small_types.is_small(type_):
            return self.graph.joined(type_, [small_types.encode(self, type_)])
        return self.graph.make("convert", type_, self)

    def view(self, type_: ElementType) -> Expr:
        """The same bits as another type of the same width."""
        if self.type is type_:
            return self
        (bits,), (part,) = self.parts, part_types(type_)
        return self.graph.joined(type_, [bits if bits.type is part else self.graph.make("bitcast-convert", part, bits)])

    def where(self, condition: Expr, otherwise: Expr | complex) -> Expr:
        other = self.like(otherwise)
        if condition.op == "constant":
            return self if condition.data else other
        if self.op == "parts":
            return self.graph.joined(self.type, [a.where(condition, b) for a, b in zip(self.args, other.args)])
        return self if self is other else self.graph.make("select", self.type, condition, self, other)

    def unless(self, condition: Expr, instead: Expr | float) -> Expr:
        return self.like(instead).where(condition, self)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift-left"), _operator("shift-right-logical")
    __lt__, __le__, __gt__, __ge__ = _comparison("LT"), _comparison("LE"), _comparison("GT"), _comparison("GE")
    equals, differs = _comparison("EQ"), _comparison("NE")

    def __neg__(self) -> Expr:
        return self.args[0] if self.op == "negate" else self.apply("negate")

    def __invert__(self) -> Expr:
        return self.apply("not")

    def __abs__(self) -> Expr:
        return self.apply("abs")

    @property
    def is_nan(self) -> Expr:
        return self.differs(self)

    @property
    def value(self) -> Any:
        return np.array(self.data, f"u{self.type.byte_size}").view(self.type.dtype).item()

    @property
    def buffer(self) -> MemRef:
        buffer: MemRef = self.data if self.op == "load" else self.data[0]
        return buffer

    @property
    def is_access(self) -> bool:
        return self.op in ("load", "current")

    @property
    def bound(self) -> tuple[Var, ...]:
        variables: tuple[Var, ...] = self.data[0]
        return variables

    @property
    def combiner(self) -> Combiner:
        combiner: Combiner = self.data[1]
        return combiner

    @property
    def inits(self) -> tuple[Expr, ...]:
        return self.args[: len(self.args) // 2]

    @property
    def elements(self) -> tuple[Expr, ...]:
        return self.args[len(self.args) // 2 :]

    def __repr__(self) -> str:
        return f"{self.op}#{self.serial}:{self.type}"


def reachable(roots: Iterable[Expr], enter: Callable[[Expr], bool] = lambda expr: True) -> list[Expr]:
    """The roots and what they need, inputs first, without looking into those that `enter` refuses."""
    seen = set(roots)
    stack = list(seen)
    while stack:
        expr = stack.pop()
        if enter(expr):
            for needed in expr.inputs:
                if needed not in seen:
                    seen.add(needed)
                    stack.append(needed)
    return sorted(seen, key=lambda expr: expr.serial)


def parts_of(values: Iterable[Expr]) -> list[Expr]:
    return [part for value in values for part in value.parts]


_NO_INDEX = Index()


class Graph:
    """Makes the expressions of one kernel."""

    def __init__(self) -> None:
        self.known: dict[tuple[Any, ...], Expr] = {}
        self._fresh = 1000

    def make(self, op: str, type_: ElementType, *args: Expr, data: Any = None, index: Index = _NO_INDEX) -> Expr:
        key = op, type_, args, data, index
        if (expr := self.known.get(key)) is None:
            expr = self.known[key] = Expr(self, op, type_, args, data, index)
        return expr

    def fresh_variable(self, size: int) -> Var:
        self._fresh += 1
        return Var(size, self._fresh)

    def joined(self, type_: ElementType, parts: Sequence[Expr]) -> Expr:
        return parts[0] if parts[0].type is type_ else self.make("parts", type_, *parts)

    def regrouped(self, types: Sequence[ElementType], parts: Iterable[Expr]) -> list[Expr]:
        """The inverse of `parts_of`."""
        unused = iter(parts)
        return [self.joined(type_, [next(unused) for _ in part_types(type_)]) for type_ in types]

    def arguments(self, types: Sequence[ElementType]) -> list[Expr]:
        flat = [part for type_ in types for part in part_types(type_)]
        return self.regrouped(types, [self.make("argument", type_, data=n) for n, type_ in enumerate(flat)])

    def constant(self, type_: ElementType, value: complex | Array) -> Expr:
        part = part_types(type_)[0]
        words = np.array([value]).astype(type_.dtype).view(f"u{part.byte_size}").tolist()
        return self.joined(type_, [self.make("constant", part, data=bits) for bits in words])

    def load(self, buffer: MemRef, offset: Index) -> Expr:
        if offset.high < 0 or offset.low >= buffer.size or not buffer.size:
            return self.constant(buffer.type, 0)
        return self.joined(buffer.type, [self.make("load", b.type, data=b, index=i) for b, i in buffer.parts(offset)])

    def current(self, buffer: MemRef, offset: Index, variables: tuple[Var, ...]) -> Expr:
        parts = [self.make("current", b.type, data=(b, variables), index=i) for b, i in buffer.parts(offset)]
        return self.joined(buffer.type, parts)

    def index(self, index: Index) -> Expr:
        type_ = ElementType.S32 if max(-index.low, index.high) < 1 << 30 else ElementType.S64
        return self.make("index", type_, index=index) if index.terms else self.constant(type_, index.constant)

    def all_hold(self, conditions: Iterable[Index]) -> Expr:
        """Whether every one of some indices is at least 0."""
        result = true = self.constant(PRED, True)
        for condition in conditions:
            if condition.high < 0:
                return self.constant(PRED, False)
            if condition.low < 0:
                holds = self.make("holds", PRED, index=condition)
                result = holds if result is true else result & holds
        return result

    def reduce(
        self, variables: Sequence[Var], combiner: Combiner, inits: Sequence[Expr], elements: Sequence[Expr]
    ) -> list[Expr]:
        data = tuple(var for var in variables if var.size > 1), combiner
        if not data[0]:
            return self.apply(combiner.results, [*inits, *elements])
        types = [init.type for init in inits]
        if types[0].is_complex and combiner.identity:  # Only a sum has one, and its parts are independent.
            a, b = self.arguments([types[0].real] * 2)
            adder, pairs = Combiner((a + b,), combiner.identity.real), zip(inits[0].parts, elements[0].parts)
            return self.regrouped(types, [self.reduce(variables, adder, [init], [x])[0] for init, x in pairs])
        if any(init.op == "parts" for init in inits):
            flat = Combiner(tuple(parts_of(combiner.results)))
            return self.regrouped(types, self.reduce(variables, flat, parts_of(inits), parts_of(elements)))
        reduction = self.make("reduce", inits[0].type, *inits, *elements, data=data)
        return [self.make("result", init.type, reduction, data=n) for n, init in enumerate(inits)]

    def apply(self, results: Sequence[Expr], arguments: Sequence[Expr]) -> list[Expr]:
        """Expressions with each `argument` replaced."""
        arguments = parts_of(arguments)
        replacements = {expr: arguments[expr.data] for expr in reachable(results) if expr.op == "argument"}
        rewrite = self.rewriter(results, replacements=replacements)
        return [rewrite.expr(result) for result in results]

    def rewriter(
        self,
        roots: Iterable[Expr],
        variables: Mapping[Var, Index] | None = None,
        replacements: Mapping[Expr, Expr] | None = None,
        *,
        rebind: bool = False,
    ) -> Rewrite:
        """Replace expressions, and free variables. With `rebind`, also the variables that reductions bind."""
        rewrite = Rewrite(variables or {}, dict(replacements or {}))

        def affected(expr: Expr) -> bool:
            untouched = variables and not rebind and expr.free.isdisjoint(variables)
            return expr not in rewrite.done and not untouched

        for expr in filter(affected, reachable(roots, affected)):
            data = expr.data
            if expr.op == "reduce" and rebind:
                data = rewrite.variables(expr.bound), expr.combiner
            elif expr.op == "current":
                data = expr.buffer, rewrite.variables(data[1])
            args = map(rewrite.expr, expr.args)
            rewrite.done[expr] = self.make(expr.op, expr.type, *args, data=data, index=rewrite.index(expr.index))
        return rewrite


@dataclass
class Rewrite:
    mapping: Mapping[Var, Index]
    done: dict[Expr, Expr]

    def expr(self, expr: Expr) -> Expr:
        return self.done.get(expr, expr)

    def index(self, index: Index) -> Index:
        return index.rebuilt(lambda var: self.mapping.get(var) or Index.of(var), self.expr) if index.terms else index

    def variables(self, variables: Sequence[Var]) -> tuple[Var, ...]:
        indices = [self.mapping.get(var) or Index.of(var) for var in variables]
        atoms = [atom for index in indices for part in index.parts() for atom in part.terms]
        return tuple(dict.fromkeys(atom for atom in atoms if isinstance(atom, Var)))
