from dataclasses import dataclass

import numpy as np

from xlabench.core import Error, Literal
from xlabench.evaluator import Interpreter
from xlabench.ir import ModuleEditor
from xlabench.passes.base import Pass


@dataclass(frozen=True)
class ConstantFolding(Pass):
    """Computes at compile time what depends only on constants, up to `max_elements` for each result."""

    name = "constant_folding"

    max_elements: int = 4096

    def run(self, edit: ModuleEditor) -> None:
        interpreter = Interpreter(edit.module, max_loop_iterations=0)
        for editor in edit.editors():
            for node in editor:
                operands = editor.operands(node)
                if not operands or any(o.opcode != "constant" or o.attrs["value"] is None for o in operands):
                    continue
                if node.opcode in ("broadcast", "opt-barrier") or not node.shape.is_array:
                    continue
                if node.shape.size > self.max_elements or edit.module.has_side_effect(node):
                    continue
                try:
                    value = interpreter.run_node(
                        node, [o.shape for o in operands], [o.attrs["value"].value for o in operands]
                    )
                except Error:
                    continue
                editor.replace(node, editor.constant(Literal(node.shape, np.array(value)), parents=[node]))
