"""Fixing the layouts that a user asks for."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

from xlabench.core import Error, Layout, ProgramShape, Shape, ShapeError
from xlabench.core.shape import ShapeIndex
from xlabench.ir.editor import Editor, ModuleEditor
from xlabench.ir.graph import Body, Node
from xlabench.ir.mesh import numbers
from xlabench.ir.module import Instruction, Module, numbered_parameter

Layouts = dict[ShapeIndex, Layout]
"""Of some of the arrays in a shape, by their paths."""

_ELEMENT = re.compile(r"(.+?)\s*\{([\d\s,]*)\}")


def with_layouts(self: Module, layouts: Mapping[Any, Any]) -> Module:
    """The same program with some layouts pinned.

    Args:
        layouts: A key is an instruction (a handle, a name or a path such as `params['w']`), a parameter number or
            "result"; "name{1}" or (key, 1) is an element of a tuple. A layout is a `Layout`, its text or a
            minor-to-major order; a tuple takes a list of them, with None for elements to leave alone.

    Example:
        >>> print(xb.parse("x = f32[2,3] parameter(0)").with_layouts({"x": "{0,1}"})["x"].shape)
        f32[2,3]{0,1}
    """
    if not isinstance(layouts, Mapping):
        raise Error(f"with_layouts takes a dict such as {{'w': '{{0,1}}'}}, not {type(layouts).__name__}")
    pins: defaultdict[Instruction | None, Layouts] = defaultdict(dict)
    entry, signature = self.entry_body, self.signature
    returned = _places_in_result(entry)
    for key, layout in layouts.items():
        target, path = _find(self, key)
        try:
            found = _layouts_at(_shape(target) if target else signature.result, path, layout)
        except Error as error:
            raise ShapeError(f"cannot pin {target.name if target else 'the result'}: {error}") from None
        pins[target] |= found
        if target and target.body is entry and not target.is_argument:
            pins[None] |= {place + at: each for place in returned[target.name] for at, each in found.items()}
    edit, result = ModuleEditor(self, "with_layouts"), _relaid(signature.result, pins.pop(None, {}))
    parameters = list(signature.parameters)
    for target, found in pins.items():
        assert target is not None
        _pin(edit.edit(target.body.name), target.name, shape := _relaid(_shape(target), found))
        if target.is_argument:
            parameters[target.node.attrs["number"]] = shape
    module, signature = edit.finish(), ProgramShape(tuple(parameters), result)
    return module if signature == module.signature else replace(module, stated_signature=signature)


Module.with_layouts = with_layouts


def _find(module: Module, key: Any) -> tuple[Instruction | None, ShapeIndex]:
    """The instruction that a key names, or None for the result, and a path into its tuple.

    "result" is the result unless an instruction has that name. "ROOT" always is, and so is the entry's root tuple.
    """
    path: ShapeIndex = ()
    if isinstance(key, tuple) and key:
        key, path = key[0], key[1:]
    elif isinstance(key, str) and (match := _ELEMENT.fullmatch(key)):
        key, path = match[1], tuple(numbers(match[2]))
    if isinstance(key, Integral):
        return numbered_parameter(module, int(key)), path
    if key == "ROOT" or (key == "result" and not any(key in body.by_name for body in module.bodies.values())):
        return None, path
    entry = module.entry_body
    # A parameter of the entry is what users mean by a name that a callee happens to use too.
    named = isinstance(key, str) and key in entry.by_name and entry[key].opcode == "parameter"
    found = module[f"{entry.name}/{key}" if named else key]
    return None if found.opcode == "tuple" and found == module.entry.root else found, path


def _shape(target: Instruction) -> Shape:
    """An argument's is the one that the caller sees."""
    return target.module.signature.parameters[target.node.attrs["number"]] if target.is_argument else target.shape


def _layouts_at(whole: Shape, path: ShapeIndex, layout: Any) -> Layouts:
    """What a user's layout for the part of a shape at a path says of each array, checked."""
    shape = whole
    for i in path:
        if not (isinstance(i, Integral) and 0 <= i < len(shape.elements)):
            raise ShapeError(f"{shape.text(layout=False)} has no element {i!r}")
        shape = shape.elements[i]
    if layout is None:
        return {}
    if not shape.is_tuple:
        shape.with_layout(layout := Layout.of(layout))  # For its errors.
        return {path: layout}
    is_list = isinstance(layout, list | tuple) and not any(isinstance(each, int) for each in layout)
    if not is_list or len(layout) != len(shape.elements):
        raise ShapeError(
            f"{shape.text(layout=False)} is a tuple; give a list of {len(shape.elements)} layouts, "
            "or name one element, as in 'name{0}'"
        )
    return {at: each for i, part in enumerate(layout) for at, each in _layouts_at(whole, (*path, i), part).items()}


def _relaid(shape: Shape, layouts: Layouts) -> Shape:
    return shape.with_arrays(leaf.with_layout(layouts[at]) if at in layouts else leaf for at, leaf in shape.leaves())


def _places_in_result(body: Body) -> defaultdict[str, list[ShapeIndex]]:
    places: defaultdict[str, list[ShapeIndex]] = defaultdict(list)
    stack: list[tuple[Node, ShapeIndex]] = [(body[body.root], ())]
    while stack:
        node, path = stack.pop()
        places[node.name].append(path)
        if node.opcode == "tuple":
            stack += [(body[name], (*path, i)) for i, name in enumerate(node.operands)]
    return places


def _pin(editor: Editor, name: str, shape: Shape) -> None:
    if editor[name].pinned and editor[name].shape == shape:
        return
    node = editor.set_shape(name, shape, note=f"pinned to {shape.layout or shape}", pinned=True)
    if (literal := node.attrs.get("value")) is not None and shape.layout:
        editor.update(name, attrs={"value": literal.with_layout(shape.layout)})
