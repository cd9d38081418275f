"""A part of a large instruction that stands for the whole: some of its result's elements, and all that they read."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from xlabench.core import Array, Shape, Value
from xlabench.core.nesting import map_leaves
from xlabench.evaluator import Interpreter
from xlabench.ir import Instruction
from xlabench.ops import Trait
from xlabench.ops.numeric import rounded

SAMPLE_SIZE = 4096
_MOST_READ = 1 << 16

Counts = tuple[int, ...]
"""How many indices of each dimension are taken."""


def sample(value: Value, limit: int = SAMPLE_SIZE) -> Value:
    """The same elements of all arrays of the same dimensions."""
    return map_leaves(lambda array: _taken(array, _counts(array.shape, limit)), value)


@functools.lru_cache(1024)
def _counts(sizes: Counts, limit: int) -> Counts:
    counts = list(sizes)
    while math.prod(counts) > limit:
        counts[counts.index(max(counts))] //= 2
    return tuple(counts)


@functools.lru_cache(1024)
def _indices(size: int, count: int) -> Array:
    """Drawn, since a stride could fall in step with heads or channels. The first is often unlike the others."""
    drawn = 1 + np.random.default_rng(size).choice(size - 1, count - 1, replace=False)
    return np.sort(np.append(drawn, 0))


def _taken(array: Array, counts: Counts) -> Array:
    """The dimension that shrinks most goes first."""
    for axis in sorted(range(array.ndim), key=lambda axis: counts[axis] / max(array.shape[axis], 1)):
        if counts[axis] < array.shape[axis]:
            array = array.swapaxes(0, axis)[_indices(array.shape[axis], counts[axis])].swapaxes(0, axis)
    return array


class SampledInstruction:
    def __init__(self, instruction: Instruction) -> None:
        self._instruction, node = instruction, instruction.node
        shapes = [each.shape for each in instruction.operands]
        self._limit = SAMPLE_SIZE
        self._operand_counts: list[Counts] | None = None
        if not node.shape.is_array or any(shape.dynamic or shape.is_tuple for shape in shapes):
            return
        if not (node.op and node.op.indexing and node.has(Trait.ELEMENTWISE | Trait.REDUCTION | Trait.CONTRACTION)):
            return
        if node.has(Trait.CONTRACTION) and node.shape.size > SAMPLE_SIZE:
            self._limit = SAMPLE_SIZE // 4
        elif node.has(Trait.REDUCTION):
            self._limit = max(min(_MOST_READ * node.shape.size // max(shapes[0].size, 1), SAMPLE_SIZE), 16)
        loops = node.op.indexing(instruction.body.site(node, instruction.module.bodies))
        counts = _counts(node.shape.dimensions, self._limit) + loops.reduced
        self._operand_counts = [loops.at(number, counts) for number in range(len(shapes))]

    def of_result(self, value: Value) -> Value:
        return sample(value, self._limit)

    def of_operands(self, operands: Sequence[Value]) -> list[Value]:
        """An op that has no rule here reads all of them."""
        return list(operands if self._operand_counts is None else map(_taken, operands, self._operand_counts))

    def rerun(self, interpreter: Interpreter, operands: Sequence[Value]) -> Value:
        """The sample that its namesake in the interpreter's module makes of sampled operands."""
        body = interpreter.module.bodies[self._instruction.body.name]
        node = body[self._instruction.name]
        shapes = [body[name].shape for name in node.operands]
        if self._operand_counts is None:
            return self.of_result(interpreter.run_node(node, shapes, list(map(rounded, operands, shapes))))
        shapes = [Shape.array(shape.element_type, counts) for shape, counts in zip(shapes, self._operand_counts)]
        small = Shape.array(node.shape.element_type, _counts(node.shape.dimensions, self._limit))
        return interpreter.run_node(node._replace(shape=small), shapes, list(map(rounded, operands, shapes)))
