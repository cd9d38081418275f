"""Taking instructions out of a module, and putting others in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xlabench.builder import computation
from xlabench.core import Error, Literal, Shape, ShapeError
from xlabench.ir import Body, Editor, Instruction, Module, ModuleEditor, Node, verify
from xlabench.ir.graph import CycleError, Namer, post_order
from xlabench.ir.module import check_module
from xlabench.ops import Trait
from xlabench.passes.call_inliner import transplant

_MOST_COPIED = 100_000
_ABOUT_THE_SIGNATURE = ("alias", "buffer_donor", "allow_spmd", "spmd_")


def extract_instruction(module: Module, instruction: str | Instruction, *, depth: int | None = 0) -> Module:
    """Make a module of one instruction, with a parameter for each distinct operand.

    Args:
        module: The program.
        instruction: A handle or a name.
        depth: How many levels of its producers to take along. None takes them all.

    Returns:
        A module whose result is the instruction's value.

    Example:
        >>> module = xb.parse("x = f32[2] parameter(0)  y = f32[2] negate(x)  ROOT z = f32[2] add(x, y)")
        >>> xb.extract_instruction(module, "y").instruction_count
        2
    """
    check_module(module)
    target = module[instruction]
    if depth is not None and not (isinstance(depth, int) and depth >= 0):
        raise Error(f"depth is a count of levels, or None for all, not {depth!r}")
    body, kept, level = target.body, {target.name}, [target.name]
    for _ in range(len(body.nodes) if depth is None else depth):
        level = list({name for user in level for name in body[user].operands} - kept)
        kept.update(level)
        if not level:
            break
    computed = [node._replace(control=()) for node in body.nodes if node.name in kept and node.opcode != "parameter"]
    inputs = [node.name for node in body.parameters if node.name in kept]
    inputs += [name for node in computed for name in node.operands if name not in kept]
    nodes = (*as_parameters([body[name] for name in dict.fromkeys(inputs)]), *computed)
    return replace(with_entry(module, Body(body.name, nodes, target.name)), name=target.name)


def as_parameters(nodes: Sequence[Node]) -> list[Node]:
    return [Node.parameter(node.name, node.shape, i)._replace(metadata=node.metadata) for i, node in enumerate(nodes)]


def with_entry(module: Module, entry: Body) -> Module:
    """A module of a computation and what it calls. What the header said of another signature goes."""
    bodies = {**module.bodies, entry.name: entry}
    reached = {name: bodies[name] for name in post_order([entry.name], lambda name: bodies[name].callees)}
    if entry.program_shape == module.entry_body.program_shape:
        return replace(module, bodies=reached, entry_name=entry.name)
    extras = tuple(pair for pair in module.extras if not any(word in pair[0] for word in _ABOUT_THE_SIGNATURE))
    return Module(module.name, reached, entry.name, None, extras, module.frames)


def replace_instruction(module: Module, instruction: str | Instruction, replacement: Any) -> Module:
    """Put something else of the same shape in one instruction's place.

    Args:
        module: The program.
        instruction: A handle or a name.
        replacement: A function or a module that takes the instruction's operands, another instruction of its
            computation, or a value. A scalar fills the whole shape.

    Returns:
        The changed module.

    Example:
        >>> module = xb.parse("x = f32[] parameter(0)  y = f32[] negate(x)  ROOT z = f32[] add(x, y)")
        >>> xb.evaluate(xb.replace_instruction(module, "y", 10), 1)
        f32[] 11.
    """
    check_module(module)
    target = module[instruction]
    edit = ModuleEditor(module, "replace-instruction")
    editor = edit.edit(target.body.name)
    try:
        editor.replace(target.node, _replacement(editor, target, replacement))
        result = edit.finish()
    except CycleError:
        raise Error(f"cannot replace %{target.name} with an instruction that depends on it") from None
    verify(result)
    return result


def _replacement(editor: Editor, target: Instruction, replacement: Any) -> Node:
    node = target.node
    if isinstance(replacement, str | Instruction):
        is_local = isinstance(replacement, str) and replacement in editor
        other = target.module[f"{editor.name}/{replacement}" if is_local else replacement]
        if other.body is not target.body or other == target:
            raise Error(f"only another instruction of {editor.name} can replace %{node.name}, not {other.path}")
        if node.name in post_order([other.name], lambda name: editor[name].operands):
            raise CycleError(node.name, other.name)
        return other.node
    if isinstance(replacement, Module):
        return _inlined(editor, node, replacement)
    if callable(replacement):
        return _inlined(editor, node, computation(*(each.shape for each in target.operands))(replacement))
    try:
        if node.shape.rank and np.ndim(replacement) == 0:
            scalar = editor.constant(Literal.of(replacement, Shape.array(node.shape.element_type)), parents=[node])
            return editor.add("broadcast", [scalar], {"dimensions": ()}, parents=[node], shape=node.shape)
        return editor.constant(Literal.of(replacement, node.shape), parents=[node])
    except (ShapeError, ValueError) as error:
        raise ShapeError(f"cannot replace %{node.name} with that value: {error}") from None


def _inlined(editor: Editor, node: Node, part: Module) -> Node:
    parameters = part.entry_body.parameters
    names = node.operands if len(parameters) == len(node.operands) else tuple(dict.fromkeys(node.operands))
    operands = [editor[name] for name in names]
    if len(parameters) != len(operands) or not all(p.shape.compatible(x.shape) for p, x in zip(parameters, operands)):
        shapes = ", ".join(editor[name].shape.text(layout=False) for name in node.operands)
        raise ShapeError(f"what replaces %{node.name} must take ({shapes}), but is {part.signature.text(layout=False)}")
    renamed: dict[str, str] = {}

    def adopted(name: str) -> Body:
        body = part.bodies[name]
        return replace(body, nodes=tuple(each.with_callees(renamed.__getitem__) for each in body.nodes))

    for name in part.reachable[:-1]:
        renamed[name] = editor.owner.add_body(adopted(name))
    entry = adopted(part.entry_name)
    given = {parameter.name: operand for parameter, operand in zip(parameters, operands)}
    return editor[transplant(editor, entry, entry.nodes, given, at=node)[entry.root]]


def flatten_call_graph(module: Module) -> Module:
    """With a copy of a computation for each further call of it, so that each instruction has one scope and one line."""
    bodies, namer, claimed = dict(module.bodies), Namer(module.bodies), set[str]()
    pending, room = [module.entry_name], _MOST_COPIED

    def own(name: str) -> str:
        nonlocal room
        if name in claimed:
            if (room := room - len(module.bodies[name].nodes)) < 0:
                return name
            copy = namer.fresh(name)
            bodies[copy], name = replace(module.bodies[name], name=copy), copy
        claimed.add(name)
        pending.append(name)
        return name

    while pending:
        body = bodies[pending.pop()]
        if body.callees:
            nodes = (node.with_callees(own) if node.has(Trait.CONTROL_FLOW) else node for node in body.nodes)
            bodies[body.name] = replace(body, nodes=tuple(nodes))
    return with_entry(module.with_bodies(bodies), bodies[module.entry_name]) if room < _MOST_COPIED else module
