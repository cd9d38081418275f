from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from xlabench.ir import Body, ModuleEditor, Node
from xlabench.ops import Trait, opcodes_with
from xlabench.passes.base import Pass

_COMMUTATIVE = frozenset(opcodes_with(Trait.COMMUTATIVE))


@dataclass(frozen=True)
class CSE(Pass):
    """Computes each value once: instructions with the same op, operands and attributes become one, even where they
    call equal computations under different names."""

    name = "cse"

    def run(self, edit: ModuleEditor) -> None:
        twins: dict[str, str] = {}
        first_with_structure: dict[Hashable, str] = {}
        for name in edit.module.reachable:
            _merge(edit, edit.bodies[name], twins)
            if name != edit.module.entry_name:
                twins[name] = first_with_structure.setdefault(_structure(edit.commit(name), twins), name)


def _merge(edit: ModuleEditor, body: Body, twins: Mapping[str, str]) -> None:
    editor, first = edit.edit(body.name), dict[Hashable, str]()
    for node in editor:
        operands = tuple(sorted(node.operands)) if node.opcode in _COMMUTATIVE else node.operands
        key = _key(node, operands, twins)
        twin = first.setdefault(key, node.name)
        if twin == node.name or node.opcode == "opt-barrier" or node.shape.element_type == "token":
            continue
        if twin not in editor or editor.is_fixed(editor[twin]):
            first[key] = node.name
        elif not editor.is_fixed(node):
            editor.replace(node, editor[twin])


def _key(node: Node, operands: Hashable, twins: Mapping[str, str]) -> Hashable:
    if node.attrs and node.callees:
        node = node.with_callees(twins.__getitem__)
    # Constants whose values were left out of the text are not known to be equal.
    identity = node.name if node.is_elided else None
    return node.opcode, node.shape, operands, tuple(node.attrs.values()), node.extras, node.sharding, identity


def _structure(body: Body, twins: Mapping[str, str]) -> Hashable:
    """What two computations share if they differ only in names."""
    number = {node.name: i for i, node in enumerate(body.nodes)}
    inputs = ((tuple([number[name] for name in n.operands + n.control]), n.pinned) for n in body.nodes)
    return number[body.root], tuple(_key(node, each, twins) for node, each in zip(body.nodes, inputs))
