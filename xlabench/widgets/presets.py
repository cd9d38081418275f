"""The layouts and shardings that the workbench offers for a module's parameters and result."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from xlabench.core import Layout, Shape
from xlabench.ir import Instruction, Module
from xlabench.ir.mesh import Mesh
from xlabench.passes import LayoutAssignment
from xlabench.widgets.state import State, spec_text

IMAGE_ORDERS = ("NCHW", "NHWC")
_MOST_SHARDINGS = 24

_Roles = tuple[int, int, tuple[int, ...]]
"""The batch or output-feature dimension, the feature or input-feature one, and the spatial ones."""


class Presets:
    def __init__(self, module: Module) -> None:
        self._module = module

    @cached_property
    def parameters(self) -> Mapping[str, Instruction]:
        """By their labels, where those tell them apart."""
        parameters = self._module.entry.parameters
        counts = Counter(each.label for each in parameters)
        return {each.label if counts[each.label] == 1 else each.name: each for each in parameters}

    def by_label(self, settings: Mapping[Any, Any]) -> dict[Any, Any]:
        """With each parameter under the key of its control, however it was named."""
        aliases = (enumerate(self.parameters), ((each.name, key) for key, each in self.parameters.items()))
        keys: dict[Any, str] = {alias: key for alias, key in itertools.chain(*aliases) if key in self._module}
        return {keys.get(key, key): value for key, value in settings.items()}

    @cached_property
    def arrays(self) -> Mapping[str, Shape]:
        """Each array of the signature that has dimensions, by its key for `with_layouts`."""
        module, signature = self._module, self._module.signature
        is_taken = any("result" in body.by_name for body in module.bodies.values())
        names = [*self.parameters, "ROOT" if is_taken else "result"]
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
        for each in self._module.instructions:
            if each.opcode == "convolution":
                d = each.node.attrs["dim_labels"]
                filter_roles = d.kernel_output, d.kernel_input, d.kernel_spatial
                for array, role in zip((*each.operands, each), (d[:3], filter_roles, d[6:])):
                    roles.setdefault(array.shape.dimensions, role)
        return roles

    def image_layout(self, shape: Shape, order: str) -> Layout | None:
        """NCHW or NHWC. Where no convolution says otherwise, the dimensions of a rank-4 array are N, C, H, W."""
        if (roles := self._roles.get(shape.dimensions, (0, 1, (2, 3)) if shape.rank == 4 else None)) is None:
            return None
        batch, feature, spatial = roles
        return Layout(((batch, feature, *spatial) if order == "NCHW" else (batch, *spatial, feature))[::-1])

    def with_image_order(self, state: State, order: str) -> State:
        """Every image and filter of the signature, and the convolutions too, in one order. "" clears them all."""
        layouts = {key: layout for key, shape in self.arrays.items() if (layout := self.image_layout(shape, order))}
        return with_convolutions(state, order).changed(layouts={**state.layouts, **layouts} if order else {})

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


def with_convolutions(state: State, order: str | None) -> State:
    """With the GPU's convolutions in an order, or in the usual one."""
    for name, step in state.rows.items():
        if isinstance(step, LayoutAssignment):
            layout: Any = order or LayoutAssignment.convolution_layout
            state = state.with_pass(name, replace(step, convolution_layout=layout))
    return state


def sharding_choices(shape: Shape, mesh: Mesh) -> list[str]:
    """The ways to split an array evenly along a mesh's axes, the simplest first."""
    sizes = dict(list(mesh.shape.items())[:3])
    placements = itertools.product([None, *range(min(shape.rank, 6))], repeat=len(sizes))
    choices = []
    for places in sorted(placements, key=lambda places: -places.count(None)):
        spec = [tuple(axis for axis, place in zip(sizes, places) if place == d) for d in range(shape.rank)]
        if all(size % math.prod(sizes[axis] for axis in axes) == 0 for size, axes in zip(shape.dimensions, spec)):
            choices.append(spec_text([axes[0] if len(axes) == 1 else axes or None for axes in spec]))
    return choices[:_MOST_SHARDINGS]
