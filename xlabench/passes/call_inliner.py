from dataclasses import dataclass

from xlabench.ir import Body, Editor, ModuleEditor, Node, Origin
from xlabench.passes.base import Pass


@dataclass(frozen=True)
class CallInliner(Pass):
    """Replaces each call with the instructions that it calls, so that later passes see through it."""

    name = "call-inliner"

    def run(self, edit: ModuleEditor) -> None:
        for editor in edit.editors():
            for node in editor:
                if node.opcode == "call" and not editor.has_control_edges(node):
                    inline(editor, node, edit.bodies[node.attrs["to_apply"]])


def inline(editor: Editor, call: Node, callee: Body) -> None:
    """Put a computation's instructions in the place of the call or fusion that runs it."""
    names: dict[str, str] = {}
    for node in callee.nodes:
        if node.opcode == "parameter":
            argument = editor[call.operands[node.attrs["number"]]]
            read_as_bytes = any(callee[user].opcode == "bitcast" for user in callee.users[node.name])
            if read_as_bytes and argument.shape != node.shape:
                argument = editor.add("copy", [argument], parents=[call], shape=node.shape)
            names[node.name] = argument.name
            continue
        moved = node._replace(
            operands=tuple(names[name] for name in node.operands),
            control=tuple(names[name] for name in node.control),
            origin=Origin.after(editor.owner.step, [node.origin or Origin((), (f"{callee.name}/{node.name}",))]),
        )
        names[node.name] = editor.adopt(moved, at=call).name
    editor.replace(call, editor[names[callee.root]])
