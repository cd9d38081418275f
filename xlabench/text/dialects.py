"""Today's spelling of what older XLAs, or lenient authors, wrote."""

from collections.abc import Sequence

from xlabench.core import Shape
from xlabench.ir import Body, Node
from xlabench.ops import OPS

_DIRECTIONS = {
    "equal-to": "EQ",
    "not-equal-to": "NE",
    "less-than": "LT",
    "less-than-or-equal-to": "LE",
    "greater-than": "GT",
    "greater-than-or-equal-to": "GE",
}
_RENAMED_ATTRIBUTES = {
    "gather": {
        "output_window_dims": "offset_dims",
        "elided_window_dims": "collapsed_slice_dims",
        "gather_dims_to_operand_dims": "start_index_map",
        "window_bounds": "slice_sizes",
    },
}


def modern_form(opcode: str, written: dict[str, str]) -> tuple[str, dict[str, str]]:
    """An instruction's opcode and the text of its attributes."""
    if opcode in _DIRECTIONS:
        return "compare", {"direction": _DIRECTIONS[opcode], **written}
    if renamed := _RENAMED_ATTRIBUTES.get(opcode):
        return opcode, {renamed.get(key, key): text for key, text in written.items()}
    if opcode == "broadcast" and "dimensions" not in written:
        return opcode, {"dimensions": "{}", **written}
    return opcode, written


def send_shape(stated: Shape, operand: Shape) -> Shape:
    """A send holds its operand's own buffer, so XLA ignores the layout that is stated for it."""
    if stated.elements and stated.elements[0].compatible(operand):
        return Shape.tuple_of((operand, *stated.elements[1:]))
    return stated


def ascending_comparator(name: str, operands: Sequence[Shape]) -> Body:
    """What a sort meant before it had a comparator: ascending by the first operand."""
    scalars = [Shape.array(operand.element_type) for operand in operands for _ in range(2)]
    nodes = [Node.parameter(f"p.{i}", shape, i) for i, shape in enumerate(scalars)]
    order = {"type": "TOTALORDER"} if operands[0].element_type.is_float else {}
    attrs = OPS["compare"].complete({"direction": "LT", **order})
    return Body(name, (*nodes, Node("less", "compare", Shape.array("pred"), ("p.0", "p.1"), attrs)), "less")


def unlisted_body(name: str, operands: Sequence[Shape], result: Shape) -> Body:
    """What stands for the computation of a fusion that was pasted without it. It cannot run."""
    nodes = [Node.parameter(f"p.{i}", shape, i) for i, shape in enumerate(operands)]
    attrs = OPS["custom-call"].complete({"custom_call_target": "unlisted fusion"})
    root = Node("unlisted", "custom-call", result, tuple(node.name for node in nodes), attrs)
    return Body(name, (*nodes, root), root.name)
