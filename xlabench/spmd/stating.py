"""Stating a module's mesh and shardings, and checking them."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

from xlabench.core import Error, ShapeError, did_you_mean
from xlabench.ir import Editor, Instruction, Module, ModuleEditor, Node, Sharding
from xlabench.ir.graph import Extras
from xlabench.ir.header import with_donors
from xlabench.ir.mesh import Mesh, MeshAxis
from xlabench.ir.module import check_module, numbered_parameter
from xlabench.ir.sharding import Spec, spec_from

_CONSTRAINTS = ("Sharding", "xla.sdy.FuncResultSharding")
_STATED = re.compile(r'xla\.sdy\.sharding="(?:[^"\\]|\\.)*",?')
_DECLARATION = re.compile(r"xla\.sdy\.meshes=\{[^{}]*\},?")
_MANUAL_AXES = re.compile(r"manual_axes\{(.*?)\}")


def with_shardings(module: Module, shardings: Mapping[Any, Any] | None = None, *, mesh: Any = None) -> Module:
    """The same program on another mesh, or with other shardings.

    Args:
        module: A module of whole arrays, sharded or not.
        shardings: For a parameter's number, name or path, a `PartitionSpec` or a tuple of its entries, or None to
            leave the choice to XLA. A path such as `state['params']` stands for all the parameters under it. For any
            other instruction, or for "result", it is a constraint, as `with_sharding_constraint` makes.
        mesh: The sizes of the axes as a dict such as `{"data": 4, "model": 2}`, or as a tuple, or one of JAX's meshes.

    Returns:
        The module, not yet partitioned.

    Example:
        >>> module = xb.computation("f32[8,4]")(lambda x: x + x)
        >>> xb.with_shardings(module, {0: ("data", None)}, mesh={"data": 4}).entry.parameters[0].sharding
        P("data", None): f32[8,4] as f32[2,4] on each device
    """
    check_module(module)
    if module.is_partitioned:
        raise Error(f"{module.name} is partitioned already; shardings can be changed only before that")
    if not isinstance(shardings, Mapping | None):
        raise Error(f"with_shardings takes a dict such as {{'x': P('data')}}, not {type(shardings).__name__}")
    named = _parameters_by_key(module)
    given = {each: spec for key, spec in (shardings or {}).items() for each in _targets(module, named, key)}
    if mesh is None:
        mesh = next((spec.mesh for spec in given.values() if hasattr(spec, "mesh")), None)
    old = mesh_of(module)
    new = _mesh(mesh, old)
    name = next((name for name, each in module.meshes.items() if each is old), "mesh")
    edit = ModuleEditor(module, "with_shardings")
    for each in module.instructions:
        with _naming(each):
            if each in given:
                _state(edit.edit(each.body.name), each, given[each], new, name)
            elif new != old or not module.meshes:
                _restate(edit, each, old, new, name)
    meshes = {key: new if each.axes == (old and old.axes) else each for key, each in module.meshes.items()}
    result = replace(edit.finish(), extras=_header(module, meshes | {name: new}, new.size))
    check_shardings(result, new.size)
    return result


def without_shardings(module: Module) -> Module:
    edit = ModuleEditor(module, "without_shardings")
    for each in (each for each in module.instructions if each.sharding):
        editor = edit.edit(each.body.name)
        node = editor[each.name]
        if node.attrs.get("custom_call_target") in _CONSTRAINTS:
            editor.replace(node, editor[node.operands[0]])
        else:
            _annotate(editor, node, None, Mesh(()), "")
    return edit.finish()


def mesh_of(module: Module) -> Mesh | None:
    """The largest that it names. JAX declares one without axes for a typed key, which is none."""
    declared = [mesh for mesh in module.meshes.values() if mesh.axes]
    return max(declared or inline_meshes(module), key=lambda mesh: mesh.size, default=None)


def inline_meshes(module: Module) -> set[Mesh]:
    """Those that shardings spell out themselves."""
    stated = {node.sharding for node in module.nodes if node.sharding and "mesh[" in node.sharding.text}
    return {leaf.mesh for each in stated for leaf in each.leaves if leaf.mesh and leaf.mesh.axes}


def _parameters_by_key(module: Module) -> Mapping[str, list[Instruction]]:
    """Under its name, its path, and each shorter path that holds it."""
    named = defaultdict(list)
    for each in module.entry.parameters:
        outer = (each.argument[: step.start()] for step in re.finditer(r"[\[.]", each.argument))
        for key in {each.name, each.label, *outer}:
            named[key].append(each)
    return named


def _targets(module: Module, named: Mapping[str, list[Instruction]], key: Any) -> list[Instruction]:
    if isinstance(key, Integral):
        return [numbered_parameter(module, int(key))]
    if key in named:
        return named[key]
    if key == "result" and key not in module:
        root = module.entry.root
        return list(root.operands) if root.opcode == "tuple" else [root]
    if key not in module and (hint := did_you_mean(str(key), [each.label for each in module.entry.parameters])):
        raise Error(f"{module.name} has no parameter {key!r}{hint}")
    return [module[key]]


def _mesh(given: Any, old: Mesh | None) -> Mesh:
    if given is None and old:
        return old
    if isinstance(given, tuple | list) and old and len(given) == len(old.axes):
        given = dict(zip(old.shape, given))
    new = Mesh.of(given)
    if old and new.shape.keys() < old.shape.keys():
        new = Mesh(tuple((old.shape | new.shape).items()))
    return old if old and old.axes == new.axes else new


def _state(editor: Editor, instruction: Instruction, given: Any, mesh: Mesh, name: str) -> None:
    node = editor[instruction.name]
    if not instruction.is_argument and node.attrs.get("custom_call_target") not in _CONSTRAINTS:
        if given is None:
            return
        attrs = {"custom_call_target": "Sharding"}
        constraint = editor.add("custom-call", [node], attrs, parents=[node], shape=node.shape)
        editor.replace_uses(node, constraint)
        node = editor[constraint.name]
    if given is None and not instruction.is_argument:
        editor.replace(node, editor[node.operands[0]])
    else:
        _annotate(editor, node, None if given is None else spec_from(given, node.shape), mesh, name)


def _restate(edit: ModuleEditor, instruction: Instruction, old: Mesh | None, new: Mesh, name: str) -> None:
    node = instruction.node
    for manual in _MANUAL_AXES.findall((node.extra("frontend_attributes") or "").replace("\\", "")):
        for axis in MeshAxis.all_in(manual):
            if old and new.size_of(axis) != (size := old.size_of(axis)):
                raise ShapeError(f"shard_map was traced with {axis.name}={size}; trace it again for another size")
    if not (sharding := instruction.sharding) or sharding.kind not in ("tiled", "replicated"):
        return
    axes = sharding.axes or replace(sharding, meshes={name: new}).axes
    if axes is None:
        raise ShapeError(f"its sharding {sharding.text} does not follow the axes of {new}")
    if sharding.text.startswith("#sdy"):  # It names axes, so only XLA's form beside it goes out of date.
        if node.sharding:
            edit.edit(instruction.body.name).update(node.name, sharding=Sharding.of_spec(axes, new))
    else:
        _annotate(edit.edit(instruction.body.name), node, axes, new, name)


def _annotate(editor: Editor, node: Node, spec: Spec | None, mesh: Mesh, name: str) -> None:
    """In Shardy's form and in XLA's, as JAX does."""
    stated = ""
    if spec is not None:
        dimensions = ", ".join("{" + ", ".join(axis.quoted('\\"') for axis in axes) + "}" for axes in spec)
        value = f"<@{name}, [{dimensions}]>"
        value = f"#sdy.sharding{value}" if node.opcode == "parameter" else f"#sdy.sharding_per_value<[{value}]>"
        stated = f'xla.sdy.sharding="{value}"'
    extras = _with_frontend_attribute(node.extras, _STATED, stated)
    sharding = None if spec is None else Sharding.of_spec(spec, mesh)
    editor.update(node.name, extras=tuple(extras.items()), sharding=sharding)


def _with_frontend_attribute(extras: Extras, old: re.Pattern[str], new: str) -> dict[str, str]:
    fields = dict(extras)
    others = old.sub("", fields.pop("frontend_attributes", "{}")[1:-1]).strip(", ")
    attributes = ",".join(filter(None, (others, new)))
    return fields | {"frontend_attributes": f"{{{attributes}}}"} if attributes else fields


def _header(module: Module, meshes: Mapping[str, Mesh], count: int) -> Extras:
    """A donated argument may no longer be split as the result that it was to become, so XLA pairs them anew."""
    extras = _with_frontend_attribute(module.extras, _DECLARATION, Mesh.declaration(meshes))
    extras.pop("num_partitions", None)
    if count > 1:
        extras = with_donors(extras | {"num_partitions": str(count)}, module.header.donated)
    return tuple(extras.items())


def check_shardings(module: Module, count: int) -> None:
    root = module.entry.root
    for each in (each for each in module.instructions if each.node.sharding or each.node.extras):
        with _naming(each):
            if sharding := each.sharding:
                sharding.check(evenly=each.is_argument or each == root)
                _check_devices(sharding, count)


def _check_devices(sharding: Sharding, count: int) -> None:
    for each in sharding.leaves:
        if each.devices is not None and (each.devices.size != count or each.devices.max() >= count):
            raise ShapeError(f"the sharding {each} is for {each.devices.size} devices, but the module has {count}")


@contextlib.contextmanager
def _naming(instruction: Instruction) -> Iterator[None]:
    try:
        yield
    except ShapeError as error:
        raise ShapeError(f"{instruction.argument or f'%{instruction.name}'}: {error}") from None
