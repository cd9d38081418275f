from dataclasses import dataclass

from xlabench.ir import ModuleEditor
from xlabench.passes.base import Pass
from xlabench.passes.call_inliner import inline


@dataclass(frozen=True)
class Defuser(Pass):
    """Replaces each fusion with the instructions inside it, so that a module which XLA or xlabench has optimized can
    be simplified and fused afresh.
    """

    name = "defuser"

    def run(self, edit: ModuleEditor) -> None:
        for editor in edit.editors(having=("fusion",)):
            for node in editor:
                if node.opcode == "fusion" and not editor.has_control_edges(node):
                    inline(editor, node, edit.bodies[node.attrs["calls"]])
