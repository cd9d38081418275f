"""Making an instruction compute in other types, with conversions around it so that its users see no change."""

from collections.abc import Mapping, Sequence
from typing import Any

from xlabench.core import ElementType, Shape
from xlabench.ir import Body, Editor, ModuleEditor, Node
from xlabench.ops import Trait


def swapped(shape: Shape, old: ElementType, new: ElementType) -> Shape:
    return shape.map_arrays(lambda leaf: leaf.with_type(new) if leaf.element_type is old else leaf)


def types_in(*shapes: Shape) -> set[ElementType]:
    return {leaf.element_type for shape in shapes for leaf in shape.arrays}


def converted(editor: Editor, value: Node, shape: Shape, *, parent: Node) -> Node:
    """A value in a shape's element types. A tuple is taken apart and built again."""
    if value.shape.compatible(shape):
        return value
    if not shape.is_tuple:
        return editor.add("convert", [value], parents=[parent], shape=value.shape.with_type(shape.element_type))
    parts = [editor.element(value, i, parent) for i in range(len(shape.elements))]
    parts = [converted(editor, part, element, parent=parent) for part, element in zip(parts, shape.elements)]
    return editor.add("tuple", parts, parents=[parent])


def binary_body(name: str, opcode: str, element_type: ElementType) -> Body:
    """A reducer that applies one op to two scalars."""
    scalar = Shape.array(element_type)
    left, right = (Node.parameter(each, scalar, i) for i, each in enumerate(("left", "right")))
    return Body(name, (left, right, Node(opcode, opcode, scalar, ("left", "right"))), opcode)


class Retyper:
    """Moves instructions from one element type to another, sharing the conversions that it adds."""

    def __init__(self, edit: ModuleEditor, old: ElementType, new: ElementType) -> None:
        self.edit, self.old, self.new = edit, old, new
        self.twins: dict[tuple[str, str], str] = {}
        """For a computation and an instruction of the old type, the same value in the new type."""
        self._callees: dict[str, str] = {}

    def operand(self, editor: Editor, value: Node, user: Node) -> Node:
        key = editor.name, value.name
        if key not in self.twins:
            self.twins[key] = converted(editor, value, swapped(value.shape, self.old, self.new), parent=user).name
        return editor[self.twins[key]]

    def retype(
        self,
        editor: Editor,
        node: Node,
        operands: Sequence[bool] | None = None,
        shape: Shape | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Node:
        """Convert the chosen operands, or all, and change the result; give what the users now read.

        The instruction keeps its name, its place and its control edges, so a side effect still happens once.
        """
        pairs = zip(editor.operands(node), operands or [True] * len(node.operands))
        names = tuple(self.operand(editor, value, node).name if chosen else value.name for value, chosen in pairs)
        if node.has(Trait.APPLIES_SCALARS):
            attrs = node.with_callees(self._callee).attrs
        users = list(editor.users(node.name))
        shape = shape or swapped(node.shape, self.old, self.new)
        note = f"computes in {self.new} instead of {self.old}"
        changed = editor.update(node.name, operands=names, shape=shape, attrs=attrs or node.attrs, note=note)
        restored = converted(editor, changed, node.shape, parent=changed)
        editor.redirect(users, node, restored)
        return restored

    def _callee(self, name: str) -> str:
        """A copy of a computation of scalars that takes and gives the new type. Other callers keep the original."""
        body = self.edit.commit(name)
        signature = body.program_shape
        if self.old not in types_in(*signature.parameters, signature.result):
            return name
        if name not in self._callees:
            is_plain = len(types_in(*signature.parameters, signature.result)) == 1
            if is_plain and body.binary_op:
                self._callees[name] = self.edit.add_body(binary_body(name, body.binary_op, self.new))
            else:
                self._callees[name] = self._wrapped(body)
        return self._callees[name]

    def _wrapped(self, body: Body) -> str:
        editor = self.edit.edit(self.edit.add_body(body))
        for parameter in body.parameters:
            self.retype(editor, parameter)
        root = editor[editor.root]
        editor.set_root(converted(editor, root, swapped(root.shape, self.old, self.new), parent=root))
        return self.edit.commit(editor.name).name
