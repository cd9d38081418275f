"""What the passes on `while` share: a loop's state as separate elements."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from xlabench.analysis.trip_count import trip_count
from xlabench.core import Shape
from xlabench.ir import Body, Editor, Node, Sharding
from xlabench.passes.term import Terms, rounds_implicitly


class WhileLoop:
    """A `while` whose condition and body only take elements of the state, and whose body ends in a tuple."""

    def __init__(self, editor: Editor, node: Node) -> None:
        self.editor, self.name = editor, node.name
        self._private: set[str] = set()

    @staticmethod
    def of(editor: Editor, node: Node) -> WhileLoop | None:
        if not node.shape.is_tuple or node.pinned or editor.has_control_edges(node):
            return None
        loop = WhileLoop(editor, node)
        body, condition, root = loop.body, loop.condition, loop.body[loop.body.root]
        states = (editor[node.operands[0]], root, *body.parameters, *condition.parameters)
        if root.opcode != "tuple" or not all(state.shape.compatible(node.shape) for state in states):
            return None
        if any(leaf.dynamic for leaf in node.shape.arrays) or rounds_implicitly(body.by_name, root):
            return None
        return loop if _takes_elements(body) and _takes_elements(condition) else None

    @property
    def node(self) -> Node:
        return self.editor[self.name]

    @property
    def body(self) -> Body:
        return self._frozen("body")

    @property
    def condition(self) -> Body:
        return self._frozen("condition")

    def _frozen(self, role: str) -> Body:
        return self.editor.owner.commit(self.node.attrs[role])

    def edit(self, role: str) -> Editor:
        """An editor of the body or the condition that no other instruction sees."""
        owner = self.editor.owner
        if role not in self._private:
            self._private.add(role)
            self.editor.update(self.name, attrs={**self.node.attrs, role: owner.unshared(self.node.attrs[role]).name})
        return owner.edit(self.node.attrs[role])

    @property
    def is_read_by_element(self) -> bool:
        """Whether nothing after the loop takes its state whole."""
        editor = self.editor
        return editor.root != self.name and all(takes_element(editor, editor[u]) for u in editor.users(self.name))

    def invariants(self) -> set[int]:
        """The elements that the body hands on unchanged."""
        body = self.body
        taken = elements_taken(body)
        return {i for i, name in enumerate(body[body.root].operands) if taken.get(name) == i}

    def known_initial(self, index: int) -> Node | None:
        state = self.editor[self.node.operands[0]]
        value = self.editor[state.operands[index]] if state.opcode == "tuple" else None
        return value if value and value.shape.compatible(state.shape.elements[index]) else None

    def initial(self, index: int) -> Node:
        return self.known_initial(index) or self.editor.element(self.editor[self.node.operands[0]], index, self.node)

    def carry(self, value: Node) -> Node:
        """Add an invariant element to a state that is built by a tuple, and give it as the body sees it."""
        kept = {i: i for i in range(len(self.node.shape.elements))}

        def grow(editor: Editor, node: Node, *operands: str) -> Node:
            return editor.update(node.name, operands=node.operands + operands, **_restated(node, kept, [value]))

        grow(self.editor, self.editor[self.node.operands[0]], value.name)
        grow(self.editor, self.node)
        for inside in (self.edit("condition"), self.edit("body")):
            state = grow(inside, next(node for node in inside if node.opcode == "parameter"))
        carried = inside.element(state, len(kept), state)
        grow(inside, inside[inside.root], carried.name)
        return carried

    def restate(self, kept: Sequence[int], added: Mapping[str, Node] = {}) -> None:
        """Keep some elements of the state, and carry values from outside in the place of some of the body's.

        An element that goes must be invariant or unused after the loop, and unused by what stays inside.
        """
        editor, invariants = self.editor, self.invariants()
        place = {old: new for new, old in enumerate(kept)}
        extra = list(added.values())
        for role in ("body", "condition"):
            _restate_inside(self.edit(role), place, extra, list(added) if role == "body" else None)
            self._frozen(role)
        old, users = self.node, [editor[name] for name in editor.users(self.name)]
        whole = dict.fromkeys(user.name for user in users if not takes_element(editor, user))
        count = len(old.shape.elements)
        initial = [self.initial(i) for i in range(count)]
        state = editor.add("tuple", [initial[i] for i in kept] + extra, parents=[editor[old.operands[0]], old])
        loop = editor.update(self.name, operands=(state.name,), note="", **_restated(old, place, extra))

        def final(i: int) -> Node:
            return initial[i] if i in invariants else editor.element(loop, place[i], old)

        if whole or editor.root == self.name:
            editor.redirect(list(whole), old, editor.add("tuple", [final(i) for i in range(count)], parents=[old]))
        for user in users:
            if user.name not in whole and (index := user.attrs["index"]) in invariants:
                editor.replace(user, initial[index], except_in=(self.name,))
            elif user.name not in whole:
                editor.update(user.name, attrs={"index": place[index]})
        editor.remove_dead([*old.operands, *(value.name for value in initial)])


def counted_loops(editor: Editor) -> Iterator[tuple[WhileLoop, int | None]]:
    """Each loop with its trip count, if that is known. Later loops come first, since they may read earlier ones."""
    bodies = editor.owner.bodies
    caller = bodies[editor.name]
    trips = {node.name: trip_count(node, caller, bodies) for node in caller.nodes if node.opcode == "while"}
    for name in reversed(trips):
        if name in editor and (loop := WhileLoop.of(editor, editor[name])):
            yield loop, trips[name]


def takes_element(editor: Editor, user: Node) -> bool:
    return Terms(editor)[user.name].opcode == "get-tuple-element"


def elements_taken(body: Body) -> dict[str, int]:
    """Which element of the state each reader of the parameter takes."""
    return {name: body[name].attrs["index"] for name in body.users[body.parameters[0].name]}


def _takes_elements(body: Body) -> bool:
    state = body.parameters[0]
    readers = [body[name] for name in body.users[state.name]]
    if any(r.opcode != "get-tuple-element" or rounds_implicitly(body.by_name, r) for r in readers):
        return False
    ends = [state, body[body.root], *readers]
    edges = {name for node in body.nodes if node.control for name in (node.name, *node.control)}
    return not body.users[body.root] and not any(node.pinned or node.name in edges for node in ends)


def _restated(state: Node, place: Mapping[int, int], extra: Sequence[Node]) -> dict[str, Any]:
    """The shape and the sharding of a state that keeps some elements and gains some values."""
    elements, sharding = state.shape.elements, state.sharding
    if sharding and sharding.elements:
        of_arrays = iter(sharding.elements)
        by_element = [list(itertools.islice(of_arrays, len(element.arrays))) for element in elements]
        parts = [each.text for i in place for each in by_element[i]]
        parts += [value.sharding.text if value.sharding else "{unknown}" for value in extra]
        fits = all(by_element) and parts and all(value.shape.is_array for value in extra)
        sharding = Sharding("{" + ", ".join(parts) + "}") if fits else None
    return {
        "shape": Shape.tuple_of([*(elements[i] for i in place), *(value.shape for value in extra)]),
        "sharding": sharding,
    }


def _restate_inside(
    editor: Editor, place: Mapping[int, int], extra: Sequence[Node], replaced: list[str] | None
) -> None:
    state = next(node for node in editor if node.opcode == "parameter")
    readers = list(editor.users(state.name))
    state = editor.update(state.name, **_restated(state, place, extra))
    if replaced is not None:
        carried = [editor.element(state, i, editor[name]) for i, name in enumerate(replaced, len(place))]
        root = editor[editor.root]
        operands = (*(root.operands[i] for i in place), *(value.name for value in carried))
        editor.update(root.name, operands=operands, **_restated(root, place, extra))
        for name, value in zip(replaced, carried):
            editor.replace_uses(editor[name], value)
    editor.remove_dead(list(editor.nodes))
    for name in readers:
        if name in editor:
            editor.update(name, attrs={"index": place[editor[name].attrs["index"]]})
