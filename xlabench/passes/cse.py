from collections.abc import Hashable
from dataclasses import dataclass

from xlabench.ir import ModuleEditor, Node
from xlabench.ops import Trait
from xlabench.passes.base import Pass


@dataclass(frozen=True)
class CSE(Pass):
    """Computes each value once: instructions with the same op, operands and attributes become one."""

    name = "cse"

    def run(self, edit: ModuleEditor) -> None:
        for editor in edit.editors():
            first: dict[Hashable, str] = {}
            for node in editor:
                if node.pinned or editor.has_control_edges(node) or edit.module.has_side_effect(node):
                    continue
                twin = first.setdefault(_key(node), node.name)
                if twin != node.name:
                    editor.replace(node, editor[twin])


def _key(node: Node) -> Hashable:
    operands = tuple(sorted(node.operands)) if node.has(Trait.COMMUTATIVE) else node.operands
    extras = tuple(pair for pair in node.extras if pair[0] != "metadata")
    return node.opcode, node.shape, operands, tuple(node.attrs.values()), extras
