from dataclasses import dataclass

from xlabench.ir import ModuleEditor
from xlabench.passes.base import Pass


@dataclass(frozen=True)
class DCE(Pass):
    """Removes instructions whose values nothing uses, and computations that nothing calls. Side effects stay."""

    name = "dce"

    def run(self, edit: ModuleEditor) -> None:
        for name in edit.module.reachable:
            body = edit.bodies[name]
            if unused := [each for each, users in body.users.items() if not users and each != body.root]:
                edit.edit(name).remove_dead(unused)
        for name in edit.module.bodies.keys() - set(edit.module.reachable):
            del edit.bodies[name]
