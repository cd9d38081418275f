"""HLO text that XLA reads."""

from xlabench.core import ProgramShape
from xlabench.core.literal_text import literal_text
from xlabench.ir.graph import Body, Extras, Node
from xlabench.ops.attributes import INLINE

PIN_MARK = "/*pinned*/"
"""Follows a pinned instruction's shape. XLA skips it as a comment."""


def header_text(name: str, signature: ProgramShape | None, extras: Extras) -> str:
    layout = f", entry_computation_layout={{{signature}}}" if signature else ""
    return f"HloModule {name}{layout}{_pairs(extras)}"


def body_text(body: Body, *, is_entry: bool = False) -> str:
    lines = [f"  {'ROOT ' if node.name == body.root else ''}{node_text(node)}" for node in body.nodes]
    return "\n".join([f"{'ENTRY ' if is_entry else ''}%{body.name} {{", *lines, "}" + _pairs(body.extras)])


def node_text(node: Node) -> str:
    shape = f"{node.shape} {PIN_MARK}" if node.pinned else node.shape
    return f"%{node.name} = {shape} {node.opcode}({operands_text(node)}){_pairs(attribute_texts(node))}"


def operands_text(node: Node) -> str:
    """What stands between an instruction's parentheses."""
    if node.opcode == "parameter":
        return str(node.attrs["number"])
    if node.opcode == "constant":
        return "{...}" if node.is_elided else literal_text(node.attrs["value"])
    return ", ".join([f"%{name}" for name in node.operands])


def attribute_texts(node: Node) -> Extras:
    """Each attribute that is printed, with its text."""
    texts = [
        (name, attribute.codec.show(node.attrs[name]))
        for name, attribute in (node.op.attributes.items() if node.op else ())
        if attribute.codec is not INLINE and node.attrs[name] != attribute.default
    ]
    if node.control:
        texts.append(("control-predecessors", "{" + ", ".join(f"%{name}" for name in node.control) + "}"))
    return (*texts, *common_texts(node))


def common_texts(node: Node) -> Extras:
    """The attributes that any instruction may have, which no op record names."""
    sharding = [("sharding", node.sharding.text)] if node.sharding else []
    metadata = [("metadata", node.metadata.text)] if node.metadata.text else []
    return (*sharding, *node.extras, *metadata)


def abridged(text: str, max_lines: int = 200, max_width: int = 400) -> str:
    """Text cut to a size that a terminal or a notebook can hold."""
    lines = text.splitlines()
    kept = [line if len(line) <= max_width else line[:max_width] + " ..." for line in lines[:max_lines]]
    if len(lines) > max_lines:
        kept.append(f"... {len(lines) - max_lines:,} more lines; str() gives all")
    return "\n".join(kept)


def _pairs(pairs: Extras) -> str:
    return "".join([f", {key}={value}" for key, value in pairs])
