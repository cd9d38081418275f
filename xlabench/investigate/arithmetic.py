"""The liberties that a compiler takes with float arithmetic, each as a change to a run."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from xlabench.backends.backend import Liberty
from xlabench.core import ElementType
from xlabench.evaluator import Run
from xlabench.investigate.widening import widened
from xlabench.ir import Module, ModuleEditor


def with_liberties(run: Run, liberties: Collection[Liberty]) -> Run:
    """Instructions keep their names."""
    if Liberty.EXCESS_PRECISION in liberties:
        run = run.on(widened(run.module, {ElementType.BF16}, ElementType.F32))
    if Liberty.MULTIPLY_ADD in liberties:
        run = run.on(_contracted(run.module))
    if Liberty.FLUSH in liberties:
        run = replace(run, options=replace(run.options, flush_subnormals=True))
    return run


def fewest(liberties: Sequence[Liberty], suffice: Callable[[Sequence[Liberty]], bool]) -> Sequence[Liberty]:
    """Of some that suffice together."""
    subsets = (each for size in range(1, len(liberties)) for each in itertools.combinations(liberties, size))
    return next(filter(suffice, subsets), liberties)


def _contracted(module: Module) -> Module:
    """As LLVM does, it fuses a product that nothing else uses if there is one, and the first if there are two."""
    edit = ModuleEditor(module, "contract")
    for editor in edit.editors(having=("multiply",)):
        body = module.bodies[editor.name]
        for node in body.nodes:
            if node.opcode not in ("add", "subtract") or node.shape.element_type not in ("f32", "f64"):
                continue
            sides = [side for side, name in enumerate(node.operands) if body[name].opcode == "multiply"]
            if not sides or node.operands[0] == node.operands[1]:
                continue
            side = min(sides, key=lambda side: len(body.users[node.operands[side]]) > 1)
            terms = [*body[node.operands[side]].operands, node.operands[1 - side]]
            if node.opcode == "subtract":
                negated = 0 if side else 2
                terms[negated] = editor.add("negate", [editor[terms[negated]]], parents=[node]).name
            editor.update(node.name, opcode="fma", operands=tuple(terms), attrs={})
    return edit.finish()
