from xlabench.ir import ModuleEditor
from xlabench.passes.base import Pass


class DCE(Pass):
    """Removes instructions whose values nothing uses, and computations that nothing calls. Side effects stay."""

    name = "dce"

    def run(self, edit: ModuleEditor) -> None:
        for editor in edit.editors():
            editor.remove_dead(list(editor.nodes))
        for name in edit.module.bodies.keys() - set(edit.module.reachable):
            del edit.bodies[name]
