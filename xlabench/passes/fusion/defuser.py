from dataclasses import dataclass

from xlabench.ir import Editor, ModuleEditor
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
            defuse(editor)


def defuse(editor: Editor) -> None:
    for node in editor:
        if node.opcode == "fusion" and not editor.has_control_edges(node):
            inline(editor, node, editor.owner.bodies[node.attrs["calls"]])
