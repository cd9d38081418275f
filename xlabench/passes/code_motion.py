from dataclasses import dataclass

from xlabench.ir import ModuleEditor
from xlabench.ir.graph import post_order
from xlabench.ops import Trait, opcodes_with
from xlabench.passes.base import Pass, instructions
from xlabench.passes.call_inliner import transplant
from xlabench.passes.constant_folding import FOLDABLE
from xlabench.passes.loops import WhileLoop, elements_taken
from xlabench.passes.while_simplifier import drop_unused_state

_MOVABLE = frozenset(FOLDABLE + opcodes_with(Trait.FREE_WHEN_FUSED))


@dataclass(frozen=True)
class WhileLoopInvariantCodeMotion(Pass):
    """Computes before a loop what is the same in every iteration. Broadcasts and other free ops stay inside, and so
    does cheap work whose result is more than `max_growth` times the size of what it reads."""

    name = "while-loop-invariant-code-motion"

    max_growth: float = 2.0

    def run(self, edit: ModuleEditor) -> None:
        for editor, node in instructions(edit, "while"):
            if (loop := WhileLoop.of(editor, node)) and (hoisted := self._worth_hoisting(loop)):
                _hoist(loop, hoisted)
                drop_unused_state(loop)

    def _worth_hoisting(self, loop: WhileLoop) -> list[str]:
        body, invariants = loop.body, loop.invariants()
        inside = loop.editor.owner.edit(body.name)
        # For each invariant value, the bytes that it is made from.
        read = {name: body[name].shape.byte_size for name, i in elements_taken(body).items() if i in invariants}
        worthwhile = set()
        for node in body.nodes:
            if node.opcode in _MOVABLE and all(name in read for name in node.operands) and not inside.is_fixed(node):
                size, total = node.shape.byte_size, sum(read[name] for name in dict.fromkeys(node.operands))
                is_worthwhile = node.has(Trait.CONTRACTION | Trait.REDUCTION | Trait.SORTS) or (
                    not node.has(Trait.FREE_WHEN_FUSED) and size <= self.max_growth * total
                )
                read[node.name] = size if is_worthwhile or node.has(Trait.GIVEN) else min(total, size)
                if is_worthwhile:
                    worthwhile.add(node.name)
        varying = [node.name for node in body.nodes if node.name not in read and not inside.is_dead(node)]
        reached = post_order(varying, lambda name: () if name in worthwhile else body[name].operands)
        return [name for name in reached if name in worthwhile]


def _hoist(loop: WhileLoop, hoisted: list[str]) -> None:
    editor, body = loop.editor, loop.body
    taken = elements_taken(body)
    needed = post_order(hoisted, lambda name: () if name in taken else body[name].operands)
    given = {name: loop.initial(taken[name]) for name in needed if name in taken}
    note = f"is the same in each iteration of {loop.name}"
    names = transplant(editor, body, [body[name] for name in needed], given, at=loop.node, note=note)
    loop.restate(range(len(loop.node.shape.elements)), {name: editor[names[name]] for name in hoisted})
