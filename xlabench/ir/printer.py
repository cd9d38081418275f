"""HLO text that XLA reads."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xlabench.core.literal_text import literal_text
from xlabench.ir.graph import Body, Extras, Node
from xlabench.ops.attributes import INLINE

if TYPE_CHECKING:
    from xlabench.ir.module import Module

PIN_MARK = "/*pinned*/"
"""Follows a pinned instruction's shape. XLA skips it as a comment."""


def module_text(module: Module) -> str:
    parts = [header_text(module), module.frames.text]
    parts += [body_text(body, is_entry=body.name == module.entry_name) for body in module.bodies.values()]
    return "\n\n".join(filter(None, parts)) + "\n"


def header_text(module: Module) -> str:
    signature = f", entry_computation_layout={{{module.stated_signature}}}" if module.stated_signature else ""
    return f"HloModule {module.name}{signature}{_pairs(module.extras)}"


def body_text(body: Body, *, is_entry: bool = False) -> str:
    lines = [f"  {'ROOT ' * (node.name == body.root)}{node_text(node)}" for node in body.nodes]
    return "\n".join([f"{'ENTRY ' * is_entry}%{body.name} {{", *lines, "}" + _pairs(body.extras)])


def node_text(node: Node) -> str:
    shape = f"{node.shape} {PIN_MARK}" if node.pinned else node.shape
    return f"%{node.name} = {shape} {node.opcode}({operands_text(node)}){_pairs(attribute_texts(node))}"


def operands_text(node: Node) -> str:
    """What stands between an instruction's parentheses."""
    if node.opcode == "parameter":
        return str(node.attrs["number"])
    if node.opcode == "constant":
        return "{...}" if node.attrs["value"] is None else literal_text(node.attrs["value"])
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
    return (*texts, *node.extras)


def abridged(text: str, max_lines: int = 200, max_width: int = 400) -> str:
    """Text cut to a size that a terminal or a notebook can hold."""
    lines = text.splitlines()
    kept = [line if len(line) <= max_width else line[:max_width] + " ..." for line in lines[:max_lines]]
    return "\n".join(kept + [f"... {len(lines) - max_lines:,} more lines; str() gives all"] * (len(lines) > max_lines))


def _pairs(pairs: Extras) -> str:
    return "".join([f", {key}={value}" for key, value in pairs])
