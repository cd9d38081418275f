"""The layouts that the workbench offers for a module's parameters and result."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from xlabench.core import Layout, Shape
from xlabench.ir import Module

IMAGE_ORDERS = ("NCHW", "NHWC")

_Roles = tuple[int, int, tuple[int, ...]]
"""The batch or output-feature dimension, the feature or input-feature one, and the spatial ones."""


class Presets:
    def __init__(self, module: Module) -> None:
        self._module = module

    @cached_property
    def arrays(self) -> Mapping[str, Shape]:
        """Each array of the signature that has dimensions, by its key for `with_layouts`."""
        module, signature = self._module, self._module.signature
        is_taken = any("result" in body.by_name for body in module.bodies.values())
        names = [*(node.name for node in module.entry_body.parameters), "ROOT" if is_taken else "result"]
        return {
            name + ("{" + ",".join(map(str, path)) + "}" if path else ""): leaf
            for name, shape in zip(names, (*signature.parameters, signature.result))
            for path, leaf in shape.leaves()
            if leaf.rank
        }

    @cached_property
    def _roles(self) -> Mapping[tuple[int, ...], _Roles]:
        """What the first convolution on arrays of some dimensions takes those dimensions for."""
        roles: dict[tuple[int, ...], _Roles] = {}
        for body in self._module.bodies.values():
            for node in body.nodes:
                if node.opcode == "convolution":
                    d = node.attrs["dim_labels"]
                    shapes = *(body[name].shape for name in node.operands), node.shape
                    for shape, role in zip(shapes, (d[:3], (d.kernel_output, d.kernel_input, d.kernel_spatial), d[6:])):
                        roles.setdefault(shape.dimensions, role)
        return roles

    def image_layout(self, shape: Shape, order: str) -> Layout | None:
        """NCHW or NHWC. Where no convolution says otherwise, the dimensions of a rank-4 array are N, C, H, W."""
        if (roles := self._roles.get(shape.dimensions, (0, 1, (2, 3)) if shape.rank == 4 else None)) is None:
            return None
        batch, feature, spatial = roles
        return Layout(((batch, feature, *spatial) if order == "NCHW" else (batch, *spatial, feature))[::-1])

    def choices(self, shape: Shape) -> dict[str, str]:
        """Layouts as text, each with its label."""
        default = Layout.default(shape.rank)
        named = {str(layout): order for order in IMAGE_ORDERS if (layout := self.image_layout(shape, order))}
        named.setdefault(str(default), "row-major")
        named.setdefault(str(Layout(default.major_to_minor)), "column-major")
        for order in itertools.permutations(default.minor_to_major) if shape.rank == 3 else ():
            named.setdefault(str(Layout(order)), "")
        named[str(replace(default, tiles=((8, 128)[-shape.rank :],)))] = "tiled"
        return {text: f"{text} {name}".strip() for text, name in named.items()}
