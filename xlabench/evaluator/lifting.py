"""Runs a computation of scalars, such as a reducer or a comparator, on whole arrays at once."""

import functools
from collections.abc import Sequence

import numpy as np

from xlabench.core import Array, Shape, Value
from xlabench.core.nesting import map_leaves
from xlabench.evaluator.subnormals import flushing
from xlabench.ir import Module, Node
from xlabench.ops import OPS, Runtime, Site, Trait
from xlabench.ops.control import branches
from xlabench.ops.numeric import choose, expand, rounded
from xlabench.ops.record import NumpyRule

_Rules = list[tuple[Node, Site, NumpyRule]]


class Lifter:
    """Only a computation that holds an array, a loop or a side effect is run once for each element."""

    def __init__(self, module: Module, runtime: Runtime) -> None:
        self._module, self._runtime = module, runtime
        self._programs: dict[str, _Rules | None] = {}

    def apply(self, callee: str, arrays: Sequence[Array]) -> Value:
        sizes = np.broadcast_shapes(*(x.shape for x in arrays))
        if self._program(callee) is not None:
            return map_leaves(lambda x: expand(x, sizes), self._run(callee, arrays))
        spread = [expand(x, sizes) for x in arrays]
        results = [self._runtime.call(callee, *(x[(*index, ...)] for x in spread)) for index in np.ndindex(sizes)]
        return _stacked(results, self._module.bodies[callee].program_shape.result, sizes)

    def _run(self, callee: str, arguments: Sequence[Value]) -> Value:
        values: dict[str, Value] = {}
        for node, site, rule in self._programs[callee] or ():
            if node.opcode == "parameter":
                value = arguments[node.attrs["number"]]
            else:
                value = rule(site, *[values[name] for name in node.operands])
            values[node.name] = rounded(value, node.shape)
        return values[self._module.bodies[callee].root]

    def _program(self, callee: str) -> _Rules | None:
        if callee not in self._programs:
            body = self._module.bodies[callee]
            program = [(n, body.site(n, self._module.bodies), rule) for n in body.nodes if (rule := self._rule(n))]
            self._programs[callee] = program if len(program) == len(body.nodes) else None
        return self._programs[callee]

    def _rule(self, node: Node) -> NumpyRule | None:
        """The instruction's rule for whole arrays, if it has one."""
        if any(leaf.rank for leaf in node.shape.arrays) or any(self._program(c) is None for c in node.callees):
            return None
        if node.opcode == "bitcast":
            return lambda site, x: x.view(site.shape.element_type.dtype)
        if node.has(Trait.ELEMENTWISE | Trait.GIVEN | Trait.FORWARDS):
            rule = OPS[node.opcode].evaluate
            return flushing(node, rule) if self._runtime.options.flush_subnormals else rule
        if node.has(Trait.VIEW):  # On a scalar, it changes nothing.
            return OPS["copy"].evaluate
        if node.has(Trait.CALLS) or node.opcode == "map":
            return lambda site, *operands: self._run(node.callees[0], operands)
        return self._every_branch if node.opcode == "conditional" else None

    def _every_branch(self, site: Site, selector: Array, *arguments: Value) -> Value:
        index = ~selector if selector.dtype == bool else selector
        *results, chosen = [rounded(self._run(b, [x]), site.shape) for b, x in zip(branches(site.attrs), arguments)]
        for number, result in enumerate(results):
            chosen = map_leaves(functools.partial(choose, index == number), result, chosen)
        return chosen


def _stacked(results: Sequence[Value], shape: Shape, sizes: tuple[int, ...]) -> Value:
    if shape.is_tuple:
        return tuple(_stacked([r[i] for r in results], element, sizes) for i, element in enumerate(shape.elements))
    return np.array(results, shape.element_type.dtype).reshape(sizes)
