"""Boxes, arrows and clusters as SVG, whatever they stand for."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from xlabench.views import colors, graphviz
from xlabench.views.chart_svg import rectangle, svg, text
from xlabench.views.graph_colors import Coloring, FigureColoring, Paint
from xlabench.views.graphviz import Point
from xlabench.views.markup import Html, clip, join, left_out, swatch, tag

MAX_NODES = 300
_MAX_EDGES = 900
_CHARACTER, _PADDING = 6.05, 4
_LEAST_SCALE = 0.9
"""A wide graph shrinks this far before it scrolls."""


class Opener(NamedTuple):
    """A button that only the workbench shows."""

    sign: str
    hint: str
    action: Mapping[str, str]


class Vertex(NamedTuple):
    title: str
    paint: Paint
    name: str = ""
    detail: str = ""
    hint: str = ""
    path: str | None = None
    """The instruction that a click selects."""
    is_selected: bool = False
    is_dashed: bool = False
    opener: Opener | None = None

    @property
    def size(self) -> Point:
        first = len(self.title) + len(self.name) + (4 if self.opener else 1)
        return 14 + _CHARACTER * max(first, len(self.detail)), 32 if self.detail else 20


def legend_html(coloring: Coloring, vertices: Sequence[Vertex]) -> Html:
    if isinstance(coloring, FigureColoring):
        keys = [swatch(colors.tint(each.color, each.strength), each.figure) for each in coloring.scale()]
        return tag("div.xb-legend", keys, coloring.meaning)
    named = {each.paint.key: each.paint.color for each in vertices if each.paint.key}
    return tag("div.xb-legend", [swatch(colors.tint(color, 0.5), key) for key, color in list(named.items())[:12]])


def picture_html(
    label: str,
    vertices: Sequence[Vertex],
    edges: Sequence[tuple[int, int]],
    clusters: Sequence[tuple[Vertex, Sequence[int]]],
    rising: Collection[int] = (),
) -> Html:
    """Vertices are named by their places. The arrows from those that are `rising` point up."""
    sizes = [each.size for each in vertices]
    placed = graphviz.place(sizes, edges[:_MAX_EDGES], [inside for _, inside in clusters], rising)
    content = tag(
        "g",
        [_cluster(cluster, *corners) for (cluster, _), corners in zip(clusters, placed.clusters)],
        tag("path.edge", d=Html("".join(map(_spline, placed.arrows)))),
        tag("path.arrow", d=Html("".join(map(_arrowhead, placed.arrows)))),
        map(_box, vertices, placed.centers),
        transform=f"translate({_PADDING} {_PADDING})",
    )
    picture = svg(placed.width + 2 * _PADDING, placed.height + 2 * _PADDING, label, content)
    sized = tag("div", picture, style=f"min-width:{_LEAST_SCALE * placed.width:.0f}px")
    pane = tag("div.xb-graph.large" if placed.width > 1200 else "div.xb-graph", sized)
    return join(left_out(len(edges) - _MAX_EDGES, "arrow"), pane)


def _box(vertex: Vertex, center: Point) -> Html:
    (width, height), paint = vertex.size, vertex.paint
    x, y = center[0] - width / 2, center[1] - height / 2
    fill, dashes = colors.tint(paint.color, paint.strength), "4 2" if vertex.is_dashed else None
    return tag(
        "g.on" if vertex.is_selected else "g",
        tag("title", clip(vertex.hint, 240)),
        rectangle(x, y, width, height, rx=4, fill=fill, stroke=paint.color, stroke_dasharray=dashes),
        text(x + 7, y + 13.5, [tag("tspan", vertex.title, font_weight=600), " ", vertex.name]),
        text(x + 7, y + 26, vertex.detail) if vertex.detail else None,
        _button(x + width - 15, y + 4, vertex.opener),
        data_i=vertex.path,
        **(vertex.opener.action if vertex.opener and not vertex.path else {}),
    )


def _button(x: float, y: float, opener: Opener | None) -> Html | None:
    if opener is None:
        return None
    face = rectangle(x, y, 11, 11, rx=2, fill="#8883", stroke="#888"), text(x + 5.5, y + 9, opener.sign, "", "middle")
    return tag("g.xb-opener", tag("title", opener.hint), face, **opener.action)


def _cluster(vertex: Vertex, top_left: Point, bottom_right: Point) -> Html:
    (x, y), (right, bottom), paint = top_left, bottom_right, vertex.paint
    label = f"{paint.figure} · {vertex.title}" if paint.figure else vertex.title
    fill = colors.tint(paint.color, paint.strength / 3)
    return tag(
        "g.on" if vertex.is_selected else "g",
        rectangle(x, y, right - x, bottom - y, rx=6, fill=fill, stroke=paint.color),
        text(x + 7, y + 11.5, clip(label, int((right - x - 26) / _CHARACTER)), "muted"),
        _button(right - 15, y + 3, vertex.opener),
        data_i=vertex.path,
    )


def _spline(points: list[Point]) -> str:
    start, *rest = (f"{x:.0f} {y:.0f}" for x, y in points[1:])
    return f"M{start}C{' '.join(rest)}"


def _arrowhead(points: list[Point]) -> str:
    (tip_x, tip_y), (x, y) = points[0], points[-1]
    scale = 2.6 / (math.hypot(tip_x - x, tip_y - y) or 1)
    dx, dy = (tip_y - y) * scale, (x - tip_x) * scale
    return f"M{tip_x:.0f} {tip_y:.0f}L{x + dx:.1f} {y + dy:.1f} {x - dx:.1f} {y - dy:.1f}Z"
