"""HLO text, highlighted and explained."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from xlabench.backends.units import bytes_text
from xlabench.core import Error, Shape, plural
from xlabench.ir import Body, Computation, Instruction, Module, Node, printer
from xlabench.ops import find_op
from xlabench.views.links import links, origin_html, source_label
from xlabench.views.markup import (
    BUDGET,
    Content,
    Html,
    byte_length,
    clip,
    escape,
    heading,
    join,
    left_out,
    note,
    tag,
    within,
)
from xlabench.views.page import render

_OPEN_UP_TO = 60
_MAX_OPERANDS = 64
_LONG_ATTRIBUTE = 100
_LINES_BEFORE_SELECTED = 100

_COMMON_ATTRIBUTES = {
    "metadata": "Where the instruction came from: the framework's op name and the line of source.",
    "backend_config": "Settings that only one backend reads.",
    "frontend_attributes": "Hints that the framework passes through XLA.",
    "sharding": "How the value is split over devices.",
    "control-predecessors": "Instructions that must run first although their values are not used.",
    "parameter_replication": "Whether each leaf of the parameter is the same on every replica.",
    "output_to_operand_aliasing": "Which parts of the result take an operand's buffer.",
    "statistics": "Figures that XLA attaches for its own viewers.",
    "origin": "The value of the unoptimized module that this one stands for.",
}


@functools.lru_cache(maxsize=4096)
def shape_html(shape: Shape) -> Html:
    """A shape whose layout stands out only where it is not the default one."""
    if shape.is_tuple:
        shown = [shape_html(element) for element in shape.elements[:8]]
        rest = f", … {len(shape.elements) - 8} more" if len(shape.elements) > 8 else ""
        return join("(", Html(", ".join(shown)), rest, ")")
    plain = shape.text(layout=False)
    layout = str(shape)[len(plain) :]
    if shape == shape.with_default_layout():
        return tag("var", plain, tag("small", layout) if layout else None)
    return tag("var", plain, tag("mark", layout, title="Not the default layout. Dimensions run from minor to major."))


@functools.lru_cache(maxsize=512)
def _opcode_html(opcode: str) -> Html:
    if op := find_op(opcode):
        return tag("b", opcode, title=clip(op.summary, 160))
    return tag("b.unknown", opcode, title="xlabench does not know this opcode, and cannot run it.")


def _operands_html(node: Node) -> str:
    if not node.operands:
        return escape(_inline_text(node), 160)
    shown = ", ".join([f"<q>%{escape(name, 200)}</q>" for name in node.operands[:_MAX_OPERANDS]])
    return shown + (f", … {len(node.operands) - _MAX_OPERANDS} more" if len(node.operands) > _MAX_OPERANDS else "")


def _inline_text(node: Node) -> str:
    if node.opcode == "constant" and not node.is_elided and node.shape.byte_size > 4096:
        return f"… {bytes_text(node.shape.byte_size)} of values"
    return printer.operands_text(node)


def _attributes_html(instruction: Instruction) -> Iterator[str]:
    module, node = instruction.module, instruction.node
    known = node.op.attributes if node.op else {}
    for key, value in printer.attribute_texts(node)[:32]:
        meaning = known[key].doc if key in known else _COMMON_ATTRIBUTES.get(key)
        if key == "sharding":
            meaning = f"{meaning} {_sharding_text(instruction)}"
        kind = "" if meaning else ' class="unknown"'
        hint = meaning or "xlabench does not know this attribute, and keeps it as written."
        name = f'<dfn{kind} title="{escape(hint)}">{escape(key, 80)}</dfn>'
        callee = module.bodies.get(value[1:]) if key in known and value.startswith("%") else None
        if callee:
            yield f', {name}=<q data-i="{escape(f"{callee.name}/{callee.root}")}">{escape(value, 200)}</q>'
        elif key == "metadata" or len(value) > _LONG_ATTRIBUTE:
            yield f", <details><summary>{name}</summary>={escape(value, 600)}</details>"
        else:
            yield f", {name}={escape(value)}"


def _sharding_text(instruction: Instruction) -> str:
    try:
        return clip(str(instruction.sharding), 200)
    except Error:
        return ""


def line_html(
    instruction: Instruction, selected: str | None = None, kind: str = "", *remarks: Content, is_gone: bool = False
) -> Html:
    """One instruction. This is the hot loop of the workbench, hence the plain strings."""
    node, path = instruction.node, "" if is_gone else instruction.path
    classes = f"xb-line {kind} on" if path == selected else f"xb-line {kind}".strip()
    root = "<em>ROOT</em> " if node.name == instruction.body.root else ""
    argument = "" if instruction.argument == node.name else instruction.argument
    label = f'<span class="xb-remark">{escape(argument, 200)}</span>' if argument else ""
    return Html(
        f'<div class="{classes}" data-i="{escape(path)}">{root}'
        f"%{escape(node.name, 200)} = {shape_html(node.shape)} {_opcode_html(node.opcode)}({_operands_html(node)})"
        f"{''.join(_attributes_html(instruction))} {label}{join(remarks)}{source_label(instruction.source)}</div>"
    )


def computation_fold(module: Module, body: Body, remark: Content, lines: Content, *, is_open: bool) -> Html:
    title = [tag("em", "ENTRY"), " "] if body.name == module.entry_name else []
    summary = tag("summary", title, tag("b", "%", clip(body.name, 200)), " ", tag("span.muted", remark))
    return tag("details.xb-computation", summary, lines, open=is_open, data_key=body.name)


def listing(*content: Content) -> Html:
    return tag("pre.xb-hlo", *content)


def _body_html(module: Module, body: Body, selected: str | None, budget: int, is_open: bool) -> Html:
    def lines(start: int) -> list[Html]:
        return within(budget, (line_html(Instruction(module, body, node), selected) for node in body.nodes[start:]))

    start, shown = 0, lines(0)
    where, _, name = (selected or "").rpartition("/")
    if where == body.name and name in body.by_name:
        position = next(i for i, node in enumerate(body.nodes) if node.name == name)
        if position >= len(shown):
            start = position - min(position, _LINES_BEFORE_SELECTED, len(shown) // 4)
            shown = lines(start)
    content = [left_out(start, "instruction"), *shown, left_out(len(body.nodes) - start - len(shown), "instruction")]
    remark = plural(len(body.nodes), "instruction")
    return computation_fold(module, body, remark, content, is_open=is_open or where == body.name)


def bodies_html(module: Module, bodies: Sequence[Body], selected: str | None = None, budget: int = BUDGET) -> Html:
    """Computations, the first one open. The one with the selected instruction is never left out."""
    where = (selected or "").rpartition("/")[0]
    all_open = sum(len(body.nodes) for body in bodies) <= _OPEN_UP_TO
    folds: dict[str, Html] = {}
    for body in sorted(bodies, key=lambda body: body.name != where):
        if budget < 5000:
            break
        share = budget if len(bodies) == 1 else budget * 3 // 4
        is_open = body is bodies[0] or (all_open and not body.binary_op)
        folds[body.name] = _body_html(module, body, selected, share, is_open)
        budget -= byte_length(folds[body.name])
    shown = [folds[body.name] for body in bodies if body.name in folds]
    return listing(shown, left_out(len(bodies) - len(shown), "computation", "str(module) gives all of the text."))


def entry_first(module: Module) -> list[Body]:
    """Then what the entry calls, and so on outwards; then what nothing calls."""
    order, seen = [module.entry_body], {module.entry_name}
    for body in order:
        order += [module.bodies[name] for name in body.callees if name not in seen]
        seen.update(body.callees)
    return order + [body for name, body in module.bodies.items() if name not in seen]


def unfused_count(module: Module) -> int:
    """The number of instructions, with each fusion as one."""
    fused = {node.callees[0] for node in module.nodes if node.opcode == "fusion"}
    return sum(len(body.nodes) for name, body in module.bodies.items() if name not in fused)


def module_heading(module: Module) -> Html:
    counts = plural(module.instruction_count, "instruction"), plural(len(module.bodies), "computation")
    return heading(module.name, " in ".join(counts))


@render.register
def _module(module: Module) -> Html:
    return join(module_heading(module), bodies_html(module, entry_first(module)))


@render.register
def _computation(computation: Computation) -> Html:
    return bodies_html(computation.module, [computation.body])


@render.register
def _instruction(instruction: Instruction) -> Html:
    users = instruction.users
    used_by = note("Used by ", links(users)) if users else None
    return join(listing(line_html(instruction)), origin_html(instruction), used_by)
