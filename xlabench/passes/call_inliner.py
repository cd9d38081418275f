from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from xlabench.ir import Body, Editor, ModuleEditor, Node, Origin
from xlabench.ops import Trait
from xlabench.passes.base import Pass, instructions
from xlabench.passes.retyping import converted


@dataclass(frozen=True)
class CallInliner(Pass):
    """Replaces each call with the instructions that it calls, so that later passes see through it. A call stays if it
    has control edges, is marked `inlineable="false"`, or would grow its computation past `max_instructions`."""

    name = "call-inliner"

    max_instructions: int = 1_000_000

    def run(self, edit: ModuleEditor) -> None:
        for editor, node in instructions(edit, "call"):
            callee = edit.bodies[node.attrs["to_apply"]]
            fits = len(editor.nodes) + len(callee.nodes) <= self.max_instructions
            allowed = 'inlineable="false"' not in (node.extra("frontend_attributes") or "")
            if fits and allowed and not editor.has_control_edges(node):
                inline(editor, node, callee)


def inline(editor: Editor, call: Node, callee: Body, arguments: Sequence[str] | None = None) -> None:
    """Put a computation's instructions in the place of the instruction that runs it, by default on all its operands."""
    arguments = call.operands if arguments is None else arguments
    given = {parameter.name: editor[name] for parameter, name in zip(callee.parameters, arguments)}
    names = transplant(editor, callee, callee.nodes, given, at=call)
    result = converted(editor, editor[names[callee.root]], call.shape, parent=call)
    editor.replace(call, _in_layout(editor, result, call, call) if call.pinned else result)


def transplant(
    editor: Editor, source: Body, nodes: Iterable[Node], given: Mapping[str, Node], *, at: Node, note: str = ""
) -> dict[str, str]:
    """Copy instructions from another computation, with values given for some of them, and say their new names."""
    names: dict[str, str] = {}
    step = editor.owner.step._replace(note=note)
    for node in nodes:
        if node.name in given:
            value = converted(editor, given[node.name], node.shape, parent=at)
            editor.inherit(node, value.name)
            keeps_layout = node.pinned or (value.shape != node.shape and _is_read_as_bytes(source, node))
            names[node.name] = (_in_layout(editor, value, node, at) if keeps_layout else value).name
            continue
        moved = node._replace(
            operands=tuple([names[name] for name in node.operands]),
            control=tuple([names[name] for name in node.control]),
            metadata=node.metadata.within(at.metadata) if at.has(Trait.CONTROL_FLOW) else node.metadata,
            origin=Origin.after(step, [node.origin or Origin((), (f"{source.name}/{node.name}",))]),
        )
        names[node.name] = editor.adopt(moved, at=at).name
    return names


def _is_read_as_bytes(body: Body, node: Node) -> bool:
    return any(body[user].opcode == "bitcast" for user in body.users[node.name])


def _in_layout(editor: Editor, value: Node, model: Node, call: Node) -> Node:
    copy = editor.add("copy", [value], parents=[call], shape=model.shape, note=f"keeps the layout of {model.name}")
    return editor.update(copy.name, pinned=model.pinned)
