"""What the two rewriters share."""

from collections.abc import Sequence
from typing import Any

from xlabench.core import Shape
from xlabench.ir import Editor, Node


def can_call(editor: Editor, node: Node) -> bool:
    """Whether cuDNN takes an instruction's arrays: real numbers, in sizes that are known and not zero."""
    shapes = [shape for each in (node, *editor.operands(node)) for shape in each.shape.arrays]
    return all(s.size and not s.dynamic and (s.element_type.is_float or s.element_type.is_integer) for s in shapes)


def add_call(editor: Editor, node: Node, target: str, operands: Sequence[Node], shape: Shape, **attrs: Any) -> Node:
    """A call that does an instruction's work, named after it and ordered after its control predecessors."""
    attrs = {"custom_call_target": target, **attrs}
    call = editor.add("custom-call", operands, attrs, parents=[node], shape=shape, name=f"cudnn-{node.name}")
    kept = tuple(pair for pair in node.extras if pair[0] in ("operand_precision", "frontend_attributes"))
    return editor.update(call.name, control=node.control, extras=kept)
