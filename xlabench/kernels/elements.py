"""The value of one element of a tensor, as an expression. Each op's rule says which operand elements it needs."""

import itertools
import math
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, TypeVar

from xlabench.core import ElementType, Shape
from xlabench.core.nesting import leaves
from xlabench.ir import Body
from xlabench.kernels import complex_rules, scalar  # noqa: F401
from xlabench.kernels.expr import Combiner, Expr, Rules
from xlabench.kernels.index import Index, combination, variables_for
from xlabench.kernels.program import LoopProgram
from xlabench.kernels.values import Tensor, Unsupported, flatten

T = TypeVar("T")
At = tuple[Index, ...]
Needs = Generator[tuple[Tensor, At], Expr, T]
"""Yields each element that it needs and is sent its value, so that a long chain takes no Python stack."""
Rule = Callable[["Elements", Tensor, At], Needs[Expr]]

RULES: Rules[Rule] = Rules()
rule = RULES.on


def each(tensors: Sequence[Tensor], at: At) -> Needs[list[Expr]]:
    """The same element of several tensors, of which scalars stand for any."""
    values = []
    for tensor in tensors:
        values.append((yield tensor, at if tensor.sizes else ()))
    return values


class Elements:
    def __init__(self, program: LoopProgram, bodies: Mapping[str, Body]) -> None:
        self.program, self.graph, self.bodies = program, program.graph, bodies
        self._known: dict[tuple[Tensor, At], Expr] = {}

    def element(self, tensor: Tensor, at: At) -> Expr:
        return self.run(each([tensor], at))[0]

    def run(self, needs: Needs[T]) -> T:
        stack: list[tuple[Needs[Any], Any]] = [(needs, None)]
        value: Any = None
        while True:
            try:
                request = stack[-1][0].send(value)
            except StopIteration as finished:
                _, request = stack.pop()
                if not stack:
                    result: T = finished.value
                    return result
                value = self._known[request] = finished.value.to(request[0].shape.element_type)
                continue
            value = self._known.get(request)
            if value is None:
                stack.append((self._compute(*request), request))

    def materialize(self, tensor: Tensor) -> bool:
        """Give a buffer to a tensor that cannot be computed an element at a time, and say whether it is one."""
        return False

    def _compute(self, tensor: Tensor, at: At) -> Needs[Expr]:
        if tensor.scalar:
            return tensor.scalar
        if not tensor.shape.size:
            return self.graph.constant(tensor.shape.element_type, 0)
        if tensor.buffer is None:
            self.materialize(tensor)
        if tensor.buffer:
            return self.graph.load(tensor.buffer, combination(at, tensor.shape.strides))
        if tensor.opcode in RULES:
            return (yield from RULES[tensor.opcode](self, tensor, at))
        if not tensor.operands or any(operand.sizes not in ((), tensor.sizes) for operand in tensor.operands):
            raise Unsupported(tensor.opcode)
        args = yield from each(tensor.operands, at)
        return scalar.elementwise(tensor.opcode, tensor.attrs, tensor.shape.element_type, args)

    def call(self, callee: str, arguments: Sequence[Expr]) -> list[Expr]:
        """The results of a computation of scalars."""
        body = self.bodies[callee]
        if any(p.shape.is_tuple for p in body.parameters):
            raise Unsupported("a computation of tuples")
        tensors = [Tensor(Shape.array(argument.type), scalar=argument) for argument in arguments]
        return [self.element(leaf, ()) for leaf in leaves(flatten(body, self.bodies, tensors))]

    def binary_combiner(self, opcode: str, type_: ElementType) -> Combiner:
        result = scalar.SCALAR_RULES[opcode](*self.graph.arguments([type_, type_]))
        return Combiner((result,), scalar.identity(self.graph, opcode, type_))

    def combiner(self, callee: str) -> Combiner:
        """A reducer. Sums, minima and maxima of narrow floats are kept in f32."""
        body = self.bodies[callee]
        types = [leaf.element_type for leaf in body.program_shape.result.arrays]
        opcode, wide = body.binary_op, scalar.working_type(types[:1])
        if opcode and scalar.identity(self.graph, opcode, wide) and (wide is types[0] or opcode != "multiply"):
            return self.binary_combiner(opcode, wide)
        return Combiner(tuple(self.call(callee, self.graph.arguments(types * 2))))

    def fold(
        self,
        combiner: Combiner,
        inits: Sequence[Expr],
        sizes: Sequence[int],
        at: At,
        elements: Callable[[At], Needs[list[Expr]]],
        unroll: int,
    ) -> Needs[list[Expr]]:
        """Combine the elements at each place of a box, without a loop if there are at most `unroll`."""

        def converted(values: Sequence[Expr]) -> list[Expr]:
            return [value.to(result.type) for value, result in zip(values, combiner.results)]

        totals = converted(inits)
        if math.prod(sizes) <= unroll:
            for place in itertools.product(*map(range, sizes)):
                values = yield from elements(tuple(map(Index, place)))
                totals = self.graph.apply(combiner.results, totals + converted(values))
            return totals
        variables = variables_for(sizes, frozenset().union(*(index.free for index in at)))
        values = yield from elements(tuple(map(Index.of, variables)))
        return self.graph.reduce(variables, combiner, totals, converted(values))
