from collections.abc import Sequence
from dataclasses import dataclass

from xlabench.analysis.walks import reached
from xlabench.ir import Body, Editor, ModuleEditor, Node
from xlabench.passes.base import Pass
from xlabench.passes.loops import WhileLoop, counted_loops, elements_taken
from xlabench.passes.while_unroller import unroll


@dataclass(frozen=True)
class WhileLoopSimplifier(Pass):
    """Removes loops that run once or never, moves constants from the state into the body, reads unchanged elements
    from before the loop, and drops the elements that nothing needs."""

    name = "simplify-while-loops"

    def run(self, edit: ModuleEditor) -> None:
        for editor in edit.editors(having=("while",)):
            for loop, trips in counted_loops(editor):
                if trips is not None and trips < 2 and not any(map(edit.has_side_effect, loop.condition.nodes)):
                    edit.use_rule("unroll")
                    unroll(loop, trips)
                    continue
                edit.use_rule("sink-constants")
                _sink_constants(loop)
                edit.use_rule("drop-unused-state")
                drop_unused_state(loop)


def _constant_chain(editor: Editor, node: Node | None) -> list[Node]:
    """A scalar constant and its broadcasts, innermost first, if that is all that an instruction is."""
    chain: list[Node] = []
    while node and not editor.is_fixed(node) and node.opcode in ("constant", "broadcast"):
        chain.insert(0, node)
        if node.opcode == "constant":
            return chain if node.shape.is_array and node.shape.size == 1 else []
        node = editor[node.operands[0]]
    return []


def _sink_constants(loop: WhileLoop) -> None:
    chains = {i: _constant_chain(loop.editor, loop.known_initial(i)) for i in loop.invariants()}
    for role, body in (("body", loop.body), ("condition", loop.condition)):
        sunk = {name: i for name, i in elements_taken(body).items() if chains.get(i)}
        if role == "body":
            sunk = {name: i for name, i in sunk.items() if body.users[name] != [body.root]}
        if not sunk:
            continue
        editor = loop.edit(role)
        for name, index in sunk.items():
            made: list[Node] = []
            for link in chains[index]:
                made = [editor.add(link.opcode, made, link.attrs, parents=[editor[name]], shape=link.shape)]
            editor.replace_uses(editor[name], made[0])
        if role == "body":
            # The elements themselves stay invariant, so that uses after the loop read them from before.
            operands = list(editor[body.root].operands)
            for index in sunk.values():
                operands[index] = body[body.root].operands[index]
            editor.update(body.root, operands=tuple(operands))


def drop_unused_state(loop: WhileLoop) -> None:
    editor = loop.editor
    editor.remove_dead([loop.name, *editor.users(loop.name)])
    if loop.name not in editor:
        return
    invariants, count = loop.invariants(), len(loop.node.shape.elements)
    users = [editor[name] for name in editor.users(loop.name)]
    by_element = loop.is_read_by_element
    read_after = {user.attrs["index"] for user in users} if by_element else set(range(count))
    needed = _needed(editor.owner, loop.condition, [loop.condition.root], set()) | (read_after - invariants)
    needed = _needed(editor.owner, loop.body, [], needed)
    if len(needed) < count or (by_element and read_after & invariants):
        loop.restate(sorted(needed))


def _needed(edit: ModuleEditor, body: Body, values: list[str], elements: set[int]) -> set[int]:
    """The elements that some values, the side effects and the next values of some elements depend on, in any pass."""
    taken, results = elements_taken(body), body[body.root].operands

    def inputs(name: str) -> Sequence[str]:
        """The condition, whose root is the only value that is ever given, has no next values."""
        return body[name].operands if name not in taken else () if values else [results[taken[name]]]

    effects = [name for n in body.nodes if n.control or edit.has_side_effect(n) for name in (n.name, *n.control)]
    needed = reached([*values, *effects, *(results[i] for i in elements)], inputs)
    return elements | {taken[name] for name in needed if name in taken}
