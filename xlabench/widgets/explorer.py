"""The layout explorer."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from xlabench.core import Array, Error, Layout, Literal, Shape
from xlabench.core.layout import LayoutLike
from xlabench.views.arrangement import layout_of
from xlabench.views.hlo import shape_html
from xlabench.views.markup import Content, Html, join, problem, tag
from xlabench.views.shapes import layout_html, layout_text
from xlabench.widgets.inputs import button, labelled, text_box
from xlabench.widgets.panel import Panel, Region


class LayoutExplorer(Panel):
    """A widget that shows an array's elements in memory as you change its dimension order, padding and tiles.

    Args:
        subject: A shape, its text, an array or a Literal.
        layout: The layout to begin with, in place of the subject's own.

    Example:
        >>> explorer = xb.LayoutExplorer("f32[2,3]", "{0,1}")
        >>> str(explorer.shape)
        'f32[2,3]{0,1}'
    """

    def __init__(self, subject: Any = "f32[4,6]", layout: LayoutLike | None = None) -> None:
        self.comm = None  # For __del__, should the input be refused.
        is_shape = isinstance(subject, Shape | str)
        self._values: Array | None = None if is_shape else Literal.of(subject).value
        self._shape = _dense(subject if is_shape else Literal.of(subject).shape)
        self._shape = self._shape if layout is None else _dense(self._shape.with_layout(layout))
        self._refusal = ""
        super().__init__()

    @property
    def shape(self) -> Shape:
        """The array's shape, with the layout that the controls give it."""
        return self._shape

    @shape.setter
    def shape(self, shape: Shape | str) -> None:
        shape = _dense(shape)
        self._values = self._values if shape.compatible(self._shape) else None
        self._shape, self._refusal = shape, ""
        self._flush()

    def _act(self, action: str, key: str, value: Any) -> None:
        try:
            self.shape = value if action == "shape" else self.shape.with_layout(_edited(self.shape, action, key, value))
        except Error as error:
            self._refusal = str(error)
            self._flush()

    def _arrange(self, region: Region) -> Content:
        return tag("div.xb-top", region("head")), region("problem"), region("picture")

    def _regions(self) -> Mapping[str, str]:
        shape, layout = self.shape, layout_of(self.shape)
        order: list[Html] = []
        for place, dimension in enumerate(layout.minor_to_major):
            if place:
                order.append(button("⇄", "swap", str(place), hint="Swap these two"))
            order.append(tag("code", f" dim {dimension} "))
        padding = ",".join(map(str, layout.padded_dimensions))
        tiles = "".join(f"({','.join('*' if n < 0 else str(n) for n in tile)})" for tile in layout.tiles)
        roomier = ",".join(str(size + 1) for size in shape.dimensions)
        head = join(
            labelled("Shape", text_box("shape", "", str(shape), "Shape")),
            tag("span.xb-field", tag("span.muted", "Fastest to slowest "), order, " "),
            labelled("Pad to", text_box("padding", "", padding, "Padded dimensions", f"such as {roomier}")),
            labelled("Tiles", text_box("tiles", "", tiles, "Tiles", "such as 2,2")),
        )
        array = shape if self._values is None else Literal(shape, self._values)
        picture = join(tag("div.xb-heading", shape_html(shape)), layout_html(array))
        refusal = problem("Not changed", self._refusal) if self._refusal else ""
        return {"head": head, "problem": refusal, "picture": picture}

    def __repr__(self) -> str:
        return layout_text(self.shape)


def _dense(shape: Shape | str) -> Shape:
    shape = Shape.parse(shape) if isinstance(shape, str) else shape
    if not shape.is_array or shape.is_sparse or shape.is_unbounded:
        raise Error(f"the layout explorer takes one dense array, not {shape}; xb.views.layout draws any shape")
    return shape


def _edited(shape: Shape, action: str, key: str, text: str) -> Layout:
    layout = layout_of(shape)
    if action == "swap":
        order, place = list(layout.minor_to_major), int(key)
        order[place - 1 : place + 1] = order[place - 1 : place + 1][::-1]
        return replace(layout, minor_to_major=tuple(order))
    sizes = re.sub(r"(?<=[\d*])\s*[x×,\s]\s*(?=[\d*])", ",", text.strip()).removeprefix("T").strip("()[]")
    if action == "padding":
        return replace(layout, padded_dimensions=Layout.parse(f"{{:PAD({sizes})}}").padded_dimensions)
    return replace(layout, tiles=Layout.parse(f"{{:T({sizes})}}").tiles if sizes else ())
