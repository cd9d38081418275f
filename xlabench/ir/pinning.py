"""Fixing the layouts that a user asks for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from xlabench.core import Layout, ProgramShape, Shape, ShapeError
from xlabench.ir.editor import ModuleEditor
from xlabench.ir.module import Module


def pin_layouts(module: Module, layouts: Mapping[Any, Layout | str | tuple[int, ...]]) -> Module:
    edit = ModuleEditor(module, "with_layouts")
    parameters, result = list(module.signature.parameters), module.signature.result
    for key, layout in layouts.items():
        instruction = module[key]
        try:
            shape = instruction.shape.with_layout(layout)
        except ShapeError as error:
            raise ShapeError(f"cannot pin {instruction.name}: {error}") from None
        edit.edit(instruction.body.name).set_shape(instruction.name, shape, pinned=True)
        if instruction.body is module.entry_body:
            root = instruction.body[instruction.body.root]
            if instruction.opcode == "parameter":
                parameters[instruction.node.attrs["number"]] = shape
            if instruction.name == root.name:
                result = shape
            elif root.opcode == "tuple":
                pairs = zip(root.operands, result.elements)
                result = Shape.tuple_of(shape if name == instruction.name else old for name, old in pairs)
    return replace(edit.finish(), stated_signature=ProgramShape(tuple(parameters), result)) if layouts else module
