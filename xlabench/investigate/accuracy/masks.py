"""Masks as a cast model has them."""

import ml_dtypes
import numpy as np

from xlabench.analysis.forwarding import Position, forwarded_from
from xlabench.analysis.walks import reached
from xlabench.core import ElementType, Literal, Shape
from xlabench.ir import Module, ModuleEditor

_SCALAR = Shape.array("f32")


def with_narrow_masks(module: Module, dtype: ElementType) -> Module:
    """Attention fills a mask with `finfo(dtype).min`. That of f32 would overflow, unlike the cast model's own."""
    edit, largest = ModuleEditor(module, "narrow-masks"), float(ml_dtypes.finfo(dtype.dtype).max)
    selects = (each for each in module.instructions if each.opcode == "select")
    choices: list[Position] = [(x, ()) for each in selects for x in each.operands[1:]]
    for fill, _ in reached(choices, _earlier):
        value = fill.node.attrs["value"] if fill.opcode == "constant" else None
        if value is not None and fill.shape.compatible(_SCALAR) and abs(np.asarray(value)) == np.finfo(np.float32).max:
            narrow = Literal(fill.shape, np.array(np.copysign(largest, value), np.float32))
            edit.edit(fill.body.name).update(fill.name, attrs={"value": narrow})
    return edit.finish()


def _earlier(position: Position) -> list[Position]:
    at, _ = position
    return [(at.operands[0], ())] if at.opcode in ("broadcast", "reshape") else forwarded_from(position)
