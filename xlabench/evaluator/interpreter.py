"""Runs computations one instruction at a time, by the op records' NumPy rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xlabench.core import Array, EvaluationError, Shape, Value
from xlabench.ir import Body, Module, Node
from xlabench.ops import Site, Trait
from xlabench.ops.numeric import convert


class Frame(NamedTuple):
    """One running computation."""

    body: Body
    caller: Node | None
    iteration: int | None


Observer = Callable[[Sequence[Frame], Node, Sequence[Value], Value], Value]
"""Sees the call stack, an instruction, its operands and its result, and gives the value to go on with."""


class _Step(NamedTuple):
    node: Node
    site: Site
    last_uses: list[str]


class Interpreter:
    """The state of one run. An observer sees every instruction but those of reducers and comparators."""

    def __init__(
        self, module: Module, *, max_loop_iterations: int | None = None, observer: Observer | None = None
    ) -> None:
        self.module, self.max_loop_iterations, self.observer = module, max_loop_iterations, observer
        self._stack: list[Frame] = []
        self._running: Node | None = None
        self._steps: dict[str, list[_Step]] = {}

    def run(self, arguments: Sequence[Value]) -> Value:
        with np.errstate(all="ignore"):
            return self.call(self.module.entry_name, *arguments)

    def run_node(self, node: Node, operand_shapes: Sequence[Shape], operands: Sequence[Value]) -> Value:
        """Run one instruction on its own, as constant folding and an executor's fallback do."""
        site = Site(tuple(operand_shapes), node.attrs, node.shape, self.module.bodies, self)
        with np.errstate(all="ignore"):
            return self._execute(node, site, operands)

    def call(self, callee: str, *arguments: Value, iteration: int | None = None) -> Value:
        body, caller = self.module.bodies[callee], self._running
        self._stack.append(Frame(body, caller, iteration))
        try:
            values: dict[str, Value] = {}
            for node, site, last_uses in self._plan(body):
                operands = [values[name] for name in node.operands]
                if node.opcode == "parameter":
                    value = _rounded(arguments[node.attrs["number"]], node.shape)
                else:
                    value = self._execute(node, site, operands)
                values[node.name] = self.observer(self._stack, node, operands, value) if self.observer else value
                for name in last_uses:
                    del values[name]
            return values[body.root]
        finally:
            self._stack.pop()
            self._running = caller

    def apply(self, callee: str, *arrays: Array) -> Value:
        body, observer, self.observer = self.module.bodies[callee], self.observer, None
        sizes = np.broadcast_shapes(*(x.shape for x in arrays))
        try:
            if self._is_elementwise(body):
                return _spread(self.call(callee, *arrays), sizes)
            spread = [np.broadcast_to(x, sizes) for x in arrays]
            results = [self.call(callee, *(x[(*index, ...)] for x in spread)) for index in np.ndindex(sizes)]
            return _gathered(results, body.program_shape.result, sizes)
        finally:
            self.observer = observer

    def _execute(self, node: Node, site: Site, operands: Sequence[Value]) -> Value:
        op, self._running = node.op, node
        if op is None:
            raise EvaluationError(f"cannot run %{node.name}: xlabench does not know the opcode {node.opcode}")
        return _rounded(op.evaluate(site, *operands), node.shape)

    def _is_elementwise(self, body: Body) -> bool:
        """Whether a computation of scalars gives the right values when it runs on whole arrays."""
        return all(
            all(leaf.rank == 0 for _, leaf in node.shape.leaves())
            and (
                node.has(Trait.ELEMENTWISE)
                or node.opcode in ("parameter", "constant", "tuple", "get-tuple-element", "copy")
                or (node.opcode in ("call", "fusion") and self._is_elementwise(self.module.bodies[node.callees[0]]))
            )
            for node in body.nodes
        )

    def _plan(self, body: Body) -> list[_Step]:
        if body.name not in self._steps:
            steps = {node.name: _Step(node, body.site(node, self.module.bodies, self), []) for node in body.nodes}
            for name, users in body.users.items():
                if name != body.root:
                    steps[users[-1] if users else name].last_uses.append(name)
            self._steps[body.name] = list(steps.values())
        return self._steps[body.name]


def _rounded(value: Value, shape: Shape) -> Value:
    """A value in the declared type, which differs from a rule's where float types are mixed."""
    if shape.is_tuple:
        return tuple(map(_rounded, value, shape.elements))
    return convert(value, shape.element_type) if shape.is_array else value


def _spread(value: Value, sizes: tuple[int, ...]) -> Value:
    return tuple(_spread(v, sizes) for v in value) if isinstance(value, tuple) else np.broadcast_to(value, sizes)


def _gathered(results: Sequence[Value], shape: Shape, sizes: tuple[int, ...]) -> Value:
    if shape.is_tuple:
        return tuple(_gathered([r[i] for r in results], element, sizes) for i, element in enumerate(shape.elements))
    return np.array(results, shape.element_type.dtype).reshape(sizes)
