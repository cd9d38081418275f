from dataclasses import dataclass

from xlabench.ir import Body, ModuleEditor
from xlabench.ops import Trait
from xlabench.passes.base import Pass
from xlabench.passes.call_inliner import transplant
from xlabench.passes.loops import WhileLoop, counted_loops, elements_taken, takes_element

_SMALL_TABLE = 64


@dataclass(frozen=True)
class WhileLoopUnroller(Pass):
    """Writes out each iteration of a short counted loop of elementwise work, such as the rounds of a random number
    generator, so that all of it can become one kernel."""

    name = "while_loop_unroller"

    max_trips: int = 8
    max_instructions: int = 1000

    def run(self, edit: ModuleEditor) -> None:
        for editor in edit.editors(having=("while",)):
            for loop, trips in counted_loops(editor):
                if trips is None or trips > self.max_trips or trips * len(loop.body.nodes) > self.max_instructions:
                    continue
                if _is_elementwise(loop.body) and not edit.has_side_effect(loop.node):
                    unroll(loop, trips)


def _is_elementwise(body: Body) -> bool:
    """Moving data counts only within small tables, such as a round's constants."""
    return all(
        node.has(Trait.GIVEN | Trait.GENERATED | Trait.FORWARDS | Trait.ELEMENTWISE)
        or node.opcode == "reshape"
        or (node.has(Trait.MOVES_DATA) and max(node.shape.size, body[node.operands[0]].shape.size) <= _SMALL_TABLE)
        for node in body.nodes
    )


def unroll(loop: WhileLoop, trips: int) -> None:
    editor, node, body = loop.editor, loop.node, loop.body
    taken, root = elements_taken(body), body[body.root]
    inner = [each for each in body.nodes if each is not body.parameters[0] and each is not root]
    state = [loop.initial(i) for i in range(len(node.shape.elements))]
    made = [value.name for value in state]
    for trip in range(trips):
        given = {name: state[i] for name, i in taken.items()}
        names = transplant(editor, body, inner, given, at=node, note=f"iteration {trip} of {node.name}")
        state = [editor[names[name]] for name in root.operands]
        made += names.values()
    result = editor.add("tuple", state, parents=[node])
    editor.replace(node, result)
    for user in [editor[name] for name in editor.users(result.name)]:
        if takes_element(editor, user):
            editor.replace(user, editor[result.operands[user.attrs["index"]]])
    editor.remove_dead([*made, result.name])
