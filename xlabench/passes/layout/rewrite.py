"""Writing the chosen layouts into a computation, with the copies and bitcasts that they call for."""

from collections.abc import Callable
from typing import Any

from xlabench.analysis.why import CONFLICT
from xlabench.core import Shape
from xlabench.ir import Editor, Node, Origin
from xlabench.ops import Site, Trait
from xlabench.passes.layout.constraints import BodyLayouts
from xlabench.passes.layout.explain import Explainer
from xlabench.passes.layout.network import LogicalBuffer, Tree, laid_out
from xlabench.passes.layout.renaming import take_name


class LayoutWriter:
    def __init__(self, editor: Editor, plan: BodyLayouts, explainer: Callable[[], Explainer]) -> None:
        self.editor, self.plan, self.explainer = editor, plan, explainer
        self._converted: dict[tuple[str, Shape], Node] = {}

    def run(self) -> None:
        editor, plan = self.editor, self.plan
        for node in editor:
            operands = list(node.operands)
            for index, want in plan.wanted.get(node.name, {}).items():
                name = operands[index]
                operands[index] = self._convert(editor[name], plan.values[name], want, node).name
            if tuple(operands) != node.operands:
                node = editor.update(node.name, operands=tuple(operands))
            node = self._lay_out(node, plan.unpinned.get(node.name, plan.values[node.name]))
            if node.name in plan.unpinned:
                self._keep_pin(node)
        root = editor[editor.root]
        if (result := self._convert(root, plan.values[root.name], plan.result, None)).name != root.name:
            editor.set_root(result)
        editor.remove_dead([name for name, _ in self._converted])

    def _lay_out(self, node: Node, tree: Tree) -> Node:
        editor, shape = self.editor, laid_out(node.shape, tree)
        if shape is not node.shape:
            editor.owner.use_rule("propagation")
            note = self.explainer().chain(tree) if isinstance(tree, LogicalBuffer) else f"its elements make it {shape}"
            node = editor.update(node.name, note=note, shape=shape, attrs=_attrs(node, shape))
        if node.op and node.op.is_bitcast:
            operand = editor[node.operands[0]].shape
            if not (operand.dynamic or shape.dynamic) and node.op.is_bitcast(Site((operand,), node.attrs, shape, {})):
                editor.owner.use_rule(f"{node.opcode}-to-bitcast")
                note = f"{operand} and {shape} are the same bytes"
                node = editor.update(node.name, note=note, opcode="bitcast", attrs={})
        return node

    def _keep_pin(self, node: Node) -> None:
        """Where an instruction cannot work in its pinned layout, its name and its users go to a copy."""
        editor, have, want = self.editor, self.plan.unpinned[node.name], self.plan.values[node.name]
        if laid_out(node.shape, want) is not node.shape:
            inner = editor.adopt(node._replace(pinned=False, origin=editor.origin(node)), at=node)
            take_name(editor, node, self._convert(inner, have, want, node))

    def _convert(self, node: Node, have: Tree, want: Tree, user: Node | None) -> Node:
        """An instruction's value in the wanted layouts. The user of a root is None."""
        if have is want or (shape := laid_out(node.shape, want)) is node.shape:
            return node
        if (node.name, shape) not in self._converted:
            if isinstance(have, LogicalBuffer) and isinstance(want, LogicalBuffer):
                result = self._convert_array(node, shape, have, want, user or node)
            else:
                assert isinstance(have, tuple) and isinstance(want, tuple)
                result = self._convert_tuple(node, shape, have, want, user)
            self._converted[node.name, shape] = result
        return self._converted[node.name, shape]

    def _convert_array(self, node: Node, shape: Shape, have: LogicalBuffer, want: LogicalBuffer, user: Node) -> Node:
        editor, note = self.editor, self.explainer().conflict(have, want)
        if have.remade and want.is_dense and node.has(Trait.GENERATED):
            editor.owner.use_rule("remake")
            operands, attrs = editor.operands(node), _attrs(node, shape)
            return editor.add(node.opcode, operands, attrs, parents=[node], shape=shape, note=note)
        moves = bool(shape.dynamic) or not node.shape.reshape_is_bitcast(shape)
        editor.owner.use_rule(CONFLICT if moves else "same-bytes")
        made = editor.add("copy" if moves else "bitcast", [node], parents=[user, node], shape=shape)
        # The user lends it a place and a line of source, but not a history.
        step = editor.owner.step._replace(note=note)
        return editor.update(made.name, origin=Origin((step,), editor.origin(node).originals))

    def _convert_tuple(
        self, node: Node, shape: Shape, have: tuple[Tree, ...], want: tuple[Tree, ...], user: Node | None
    ) -> Node:
        editor, parent, is_built = self.editor, user or node, node.opcode == "tuple"
        editor.owner.use_rule("tuple")
        elements = editor.operands(node) if is_built else [editor.element(node, i, parent) for i in range(len(have))]
        elements = [self._convert(*each, parent) for each in zip(elements, have, want)]
        editor.owner.use_rule("tuple")
        if is_built and self._is_only_for(node, user):
            return editor.update(node.name, operands=tuple(element.name for element in elements), shape=shape)
        return editor.add("tuple", elements, parents=[parent])

    def _is_only_for(self, node: Node, user: Node | None) -> bool:
        """Whether a tuple can be changed in place, which keeps its name."""
        users = self.editor.users(node.name)
        if node.pinned or node.name not in self.plan.values:
            return False
        if user is None:
            return not users
        is_one_use = user.operands.count(node.name) == len(users) == 1 and node.name != self.editor.root
        return is_one_use and user.opcode != "tuple"


def _attrs(node: Node, shape: Shape) -> Any:
    literal = node.attrs.get("value")
    return {"value": literal.with_layout(shape.layout)} if literal is not None and shape.is_array else node.attrs
