from dataclasses import dataclass

from xlabench.core import Error
from xlabench.evaluator import Interpreter, RunOptions
from xlabench.ir import ModuleEditor
from xlabench.ops import Trait, opcodes_with
from xlabench.passes.base import Pass
from xlabench.passes.term import Term, Terms

# Not loops, which may not end, nor custom calls and collectives, whose meaning is settled only at run time.
_PURE = Trait.ELEMENTWISE | Trait.MOVES_DATA | Trait.CONTRACTION | Trait.APPLIES_SCALARS
FOLDABLE = opcodes_with(_PURE, without=Trait.GENERATED | Trait.SIDE_EFFECT)
_OPERAND_BUDGET = 16
"""How many times the budget for a result an operand may hold."""


@dataclass(frozen=True)
class ConstantFolding(Pass):
    """Computes at compile time what depends only on constants, up to `max_elements` for each result. It leaves
    broadcasts, loops, custom calls, side effects and whatever the evaluator cannot run."""

    name = "constant_folding"

    max_elements: int = 4096

    def run(self, edit: ModuleEditor) -> None:
        for editor in edit.editors(having=("constant",), fused=False):
            terms = Terms(editor)
            known = {name for name, node in editor.nodes.items() if node.opcode == "constant"}
            for node in editor:
                if not node.operands or not known.issuperset(node.operands):
                    continue
                if node.has(Trait.GENERATED):
                    known.add(node.name)
                elif (term := terms[node.name]).opcode in FOLDABLE:
                    terms.read = [term]
                    if constant := folded(term, self.max_elements):
                        editor.replace(node, constant.node)
                        known.add(constant.name)


def folded(x: Term, max_elements: int) -> Term | None:
    """An instruction's value as a constant, if its operands are constant and the work is within the budget."""
    if not x.shape.is_array or x.shape.size > max_elements:
        return None
    operands, values = x.operands, []
    for operand in operands:
        value = operand.value if operand.shape.size <= _OPERAND_BUDGET * max_elements else None
        if value is None:
            return None
        values.append(value)
    interpreter = Interpreter(x.editor.owner.module, RunOptions(max_loop_iterations=0))
    try:
        return x.constant(interpreter.run_node(x.node, [operand.shape for operand in operands], values))
    except Error:
        return None
