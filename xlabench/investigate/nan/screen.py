"""Telling from one strict run that no arithmetic would give a NaN."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from xlabench.core import Value
from xlabench.evaluator import Frame, Run, execute
from xlabench.ir import Body, Module, Node
from xlabench.ops import Trait

_NEAR_ZERO, _CANCELLED = 2.0**-30, 2.0**-10


def is_far_from_nans(run: Run) -> bool:
    """True of an f32 or f64 program without loops if its result is finite, no float that becomes an integer is a NaN,
    and no quotient, root or logarithm has an operand that is close to zero or has just lost most of its digits."""
    screen = _Screen(run.module)
    if not screen.is_clear:
        return False
    result = execute(run, lambda device: screen)
    return screen.is_clear and all(np.isfinite(leaf).all() for leaf in result.leaves())


class _Screen:
    def __init__(self, module: Module) -> None:
        bodies = [module.bodies[name] for name in module.reachable]
        self.is_clear = not any(_is_unpredictable(module, node) for body in bodies for node in body.nodes)
        self._sums = {id(node) for body in bodies for node in _sums_before_singularities(body)} if self.is_clear else ()

    def __call__(self, stack: Sequence[Frame], node: Node, operands: Sequence[Value], value: Value) -> Value:
        if not self.is_clear or not operands or not node.has(Trait.ELEMENTWISE) or operands[0].dtype.kind != "f":
            return value
        if node.has(Trait.SINGULAR_AT_ZERO):
            self.is_clear = bool(np.abs(operands[node.has(Trait.DIVIDES)]).min(initial=1) > _NEAR_ZERO)
        elif id(node) in self._sums:
            self.is_clear = bool((np.abs(value) >= _CANCELLED * np.abs(operands[0])).all())
        elif node.shape.element_type.is_integer:
            self.is_clear = not np.isnan(operands[0]).any()
        return value


def _is_unpredictable(module: Module, node: Node) -> bool:
    types = (leaf.element_type for leaf in node.shape.arrays)
    is_narrow = any((each.is_float and each.bits < 32) or each.is_complex for each in types)
    has_edges = node.has(Trait.TRANSCENDENTAL) and not node.has(Trait.SINGULAR_AT_ZERO | Trait.DEFINED_EVERYWHERE)
    return is_narrow or has_edges or node.opcode in ("while", "custom-call") or module.has_side_effect(node)


def _sums_before_singularities(body: Body) -> Iterator[Node]:
    wanted: set[str] = set()
    for node in reversed(body.nodes):
        if node.has(Trait.SINGULAR_AT_ZERO):
            wanted.add(node.operands[node.has(Trait.DIVIDES)])
        if node.name in wanted and node.has(Trait.ELEMENTWISE | Trait.MOVES_DATA):
            wanted.update(node.operands)
            if node.opcode in ("add", "subtract"):
                yield node
