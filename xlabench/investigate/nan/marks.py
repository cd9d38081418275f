"""Which of its operands' marked elements each element of a result reads.

A mark is an integer, and the least of several marks is the earliest.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from xlabench.core import Array, ElementType, Shape, Value
from xlabench.evaluator import Interpreter, Run
from xlabench.ir import Body, Node
from xlabench.ops import Trait
from xlabench.passes.retyping import binary_body

CLEAN = np.iinfo(np.int64).max

_S64, _F64 = ElementType.S64, ElementType.F64
_BITS_FOR_A_MARK, _MARKS_AT_ONCE, _MOST_MARKS = 24, 80, 320

Fold = Callable[[Array, tuple[int, ...]], Array]


def earliest(marks: Array, axes: tuple[int, ...]) -> Array:
    """One NaN among the terms spoils a sum."""
    return np.asarray(marks.min(axis=axes, initial=CLEAN))


def earliest_if_all(marks: Array, axes: tuple[int, ...]) -> Array:
    """A sum is zero on account of its terms only if they all are."""
    return np.where(marks.max(axis=axes, initial=0) == CLEAN, CLEAN, earliest(marks, axes))


class MarkRules:
    """Runs instructions on marks in place of values."""

    def __init__(self, run: Run) -> None:
        self._run, self._interpreter = run, Interpreter(run.module, run.device_options)

    def propagate(
        self, body: Body, node: Node, operands: Sequence[Value], marks: Sequence[Array], fold: Fold
    ) -> Array | None:
        """None for an instruction that has no rule here. Of several results, the marks that any of them reads."""
        shapes = [body[name].shape for name in node.operands]
        if node.opcode == "select":
            return np.where(operands[0], marks[1], marks[2])
        if node.has(Trait.ELEMENTWISE) or node.opcode == "map":
            fits = len({mark.shape for mark in marks} - {()}) <= 1
            return np.asarray(functools.reduce(np.minimum, marks)) if fits else None
        if node.op and node.op.indexing and node.has(Trait.REDUCTION | Trait.CONTRACTION):
            loops, rank = node.op.indexing(body.site(node, self._run.module.bodies)), node.shape.arrays[0].rank
            read = [_reduced(mark, by_dimension, rank, fold) for mark, by_dimension in zip(marks, loops.operands)]
            return np.asarray(functools.reduce(np.minimum, read))
        if node.op and node.has(Trait.MOVES_DATA) and shapes[0].element_type.bits == node.shape.element_type.bits:
            moved = range(len(operands))[node.op.data_operands]
            given = [(s.with_type(_S64), marks[i]) if i in moved else (s, operands[i]) for i, s in enumerate(shapes)]
            return np.asarray(self._rerun(node, node.shape.with_type(_S64), given))
        if fold is not earliest or any(shape.dynamic for shape in shapes):
            return None
        if node.opcode == "convolution":
            return self._through_convolution(node, shapes, marks)
        if node.opcode == "topk":
            given = list(zip(shapes, operands))
            return np.take_along_axis(marks[0], self._rerun(node, node.shape, given)[1], -1)
        if node.opcode in ("reduce-window", "scatter") and node.shape.is_array:
            given = [(shape.with_type(_S64), mark) for shape, mark in zip(shapes, marks)]
            combiner = binary_body("earliest mark", "minimum", _S64)
            if node.opcode == "scatter":
                given[1] = shapes[1], operands[1]
                own = self._run.module.bodies[node.callees[0]]
                if own.root == own.parameters[1].name:
                    combiner = Body(combiner.name, combiner.nodes[:2], combiner.nodes[1].name)
            return np.asarray(self._rerun(node, node.shape.with_type(_S64), given, combiner))
        return None

    def sorted(self, body: Body, node: Node, operands: Sequence[Value], marks: Array) -> Array:
        """Marks in the order into which a sort puts its operands."""
        shapes, own = [body[name].shape for name in node.operands], self._run.module.bodies[node.callees[0]]
        numbers = (2 * len(operands), 2 * len(operands) + 1)
        ignored = [Node.parameter(f"mark {n}", Shape.array(_S64), n) for n in numbers]
        given = [*zip(shapes, operands), (shapes[0].with_type(_S64), marks)]
        comparator = Body("with marks", (*ignored, *own.nodes), own.root)
        return np.asarray(self._rerun(node, Shape.tuple_of(shape for shape, _ in given), given, comparator)[-1])

    def _rerun(
        self, node: Node, shape: Shape, given: Sequence[tuple[Shape, Value]], callee: Body | None = None
    ) -> Value:
        interpreter = self._interpreter
        if callee:
            node, module = node.with_callees(lambda name: callee.name), self._run.module
            interpreter = Interpreter(module.with_bodies({**module.bodies, callee.name: callee}), interpreter.options)
        return interpreter.run_node(node._replace(shape=shape), *zip(*given))

    def _through_convolution(self, node: Node, shapes: Sequence[Shape], marks: Sequence[Array]) -> Array | None:
        """Each mark becomes a power of two far above all later ones, so a sum's exponent tells its earliest."""
        found = np.full(node.shape.dimensions, CLEAN)
        for side, own in enumerate(marks[:2]):
            present = np.unique(own[own != CLEAN])
            if present.size > _MOST_MARKS:
                return None
            for start in range(0, present.size, _MARKS_AT_ONCE):
                some = present[start : start + _MARKS_AT_ONCE]
                exponents = 990 - _BITS_FOR_A_MARK * np.searchsorted(some, own).clip(max=some.size - 1)
                values = [np.ones(shape.dimensions) for shape in shapes]
                values[side] = np.where(np.isin(own, some), np.ldexp(1.0, exponents), 0)
                given = [(shape.with_type(_F64), value) for shape, value in zip(shapes, values)]
                sums = self._rerun(node, node.shape.with_type(_F64), given)
                ranks = -((np.frexp(sums)[1] - 991) // _BITS_FOR_A_MARK)
                found = np.minimum(found, np.where(sums > 0, some[ranks.clip(0, some.size - 1)], CLEAN))
        return found


def _reduced(marks: Array, loops: Sequence[int], rank: int, fold: Fold) -> Array:
    """An operand's marks, folded over the loops that are reduced, with the others where the result has them."""
    kept = [loop for loop in loops if loop < rank]
    folded = fold(marks, tuple(d for d, loop in enumerate(loops) if loop >= rank))
    return np.expand_dims(folded.transpose(np.argsort(kept)), [loop for loop in range(rank) if loop not in kept])
