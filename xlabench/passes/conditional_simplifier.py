from dataclasses import dataclass

from xlabench.core import Shape
from xlabench.ir import Editor, ModuleEditor, Node
from xlabench.ops.control import branches
from xlabench.passes.base import Pass, instructions
from xlabench.passes.call_inliner import inline
from xlabench.passes.loops import takes_element
from xlabench.passes.term import Terms


@dataclass(frozen=True)
class ConditionalSimplifier(Pass):
    """Replaces a conditional whose branch is known with that branch, and drops the results that nothing reads."""

    name = "simplify-conditional"

    def run(self, edit: ModuleEditor) -> None:
        for editor, node in instructions(edit, "conditional"):
            if editor.has_control_edges(node):
                continue
            if (branch := _known_branch(editor, node)) is not None:
                edit.use_rule("known-branch")
                inline(editor, node, edit.commit(branches(node.attrs)[branch]), [node.operands[branch + 1]])
            elif node.shape.is_tuple and editor.root != node.name and not node.pinned:
                edit.use_rule("drop-unused-results")
                _drop_unused_results(editor, node)


def _known_branch(editor: Editor, node: Node) -> int | None:
    selector, last = Terms(editor)[node.operands[0]], len(node.callees) - 1
    value = selector.scalar
    if value is None:
        return None if last else 0
    if selector.element_type == "pred":
        return 0 if value else 1
    return int(value) if 0 <= int(value) < last else last


def _drop_unused_results(editor: Editor, node: Node) -> None:
    edit, users = editor.owner, [editor[name] for name in editor.users(node.name)]
    bodies = [edit.commit(name) for name in node.callees]
    if not all(takes_element(editor, user) for user in users):
        return
    if not all(branch[branch.root].opcode == "tuple" and not branch.users[branch.root] for branch in bodies):
        return
    kept = {old: new for new, old in enumerate(sorted({user.attrs["index"] for user in users}))}
    if len(kept) == len(node.shape.elements):
        return

    def pruned(name: str) -> str:
        branch = edit.unshared(name)
        root = branch[branch.root]
        shape = Shape.tuple_of(root.shape.elements[i] for i in kept)
        branch.update(root.name, operands=tuple(root.operands[i] for i in kept), shape=shape)
        branch.remove_dead(root.operands)
        return edit.commit(branch.name).name

    shape = Shape.tuple_of(node.shape.elements[i] for i in kept)
    editor.update(node.name, attrs=node.with_callees(pruned).attrs, shape=shape, note="")
    for user in users:
        editor.update(user.name, attrs={"index": kept[user.attrs["index"]]})
