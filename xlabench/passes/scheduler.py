from dataclasses import dataclass, replace

from xlabench.analysis.schedule import Scheduling, sequential_bodies
from xlabench.ir import Module, ModuleEditor
from xlabench.passes.base import Pass


@dataclass(frozen=True)
class MemoryScheduler(Pass):
    """Orders each computation's instructions so that less memory is live at once, and so that an update in place comes
    after all other reads of what it overwrites. Side effects and control dependencies keep their order.
    """

    name = "hlo-memory-scheduler"

    def __call__(self, module: Module) -> Module:
        module = super().__call__(module)
        if module.header.is_scheduled:
            return module
        return replace(module, extras=tuple((dict(module.extras) | {"is_scheduled": "true"}).items()))

    def run(self, edit: ModuleEditor) -> None:
        for body in sequential_bodies(edit.module):
            order = Scheduling(body, edit.module).best_order()
            if order != [node.name for node in body.nodes]:
                edit.edit(body.name).reorder(order)
