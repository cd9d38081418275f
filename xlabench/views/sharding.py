"""An array cut into its shards, with the devices of each."""

from __future__ import annotations

import itertools

from xlabench.backends.units import bytes_text
from xlabench.core import Array
from xlabench.ir import Sharding
from xlabench.views import colors
from xlabench.views.hlo import shape_html
from xlabench.views.markup import Content, Html, beside, code, facts, heading, join, left_out, note, tag
from xlabench.views.page import render

_MOST_TILES, _MOST_FACETS, _MOST_ARRAYS = 16, 4, 8
_WIDTH, _HEIGHT = 320, 140


def _tile(devices: Array, number: int, style: str) -> Html:
    color = colors.tint(colors.SERIES[number % len(colors.SERIES)], 0.35)
    text, hint = ", ".join(map(str, devices[:4])), None
    if len(devices) > 4:
        text, hint = f"{devices[0]}, {devices[1]} … {devices[-1]}", f"on {len(devices):,} devices"
    return tag("td", text, style=f"background:{color};text-align:center;{style}", title=hint)


def _grid(tiles: Array, first: int, sizes: tuple[int, int], labels: tuple[str, str]) -> Html:
    """Rows and columns of tiles, each headed by its range of indices. `first` is the number of the first."""
    rows, columns = (min(count, _MOST_TILES) for count in tiles.shape[:2])
    style = f"width:{_WIDTH // columns}px;height:{_HEIGHT // rows}px"
    # Neighbours differ in colour whatever the number of columns.
    stride = tiles.shape[1] if tiles.shape[1] % len(colors.SERIES) else tiles.shape[1] + 3

    def span(i: int, size: int) -> str:
        return f"{i * size}:{(i + 1) * size}" if size else ""

    more = tag("td.other", "…")
    head = [tag("th", span(j, sizes[1]), style="text-align:center") for j in range(columns)]

    def row(i: int) -> Html:
        cells = [_tile(tiles[i, j], first + i * stride + j, f"{style};vertical-align:middle") for j in range(columns)]
        label = tag("th", span(i, sizes[0]), style="vertical-align:middle")
        return tag("tr", label, cells, more if tiles.shape[1] > columns else None)

    ending = tag("tr", tag("th"), [more] * columns) if tiles.shape[0] > rows else None
    title = tag("div.xb-legend", " · ".join(filter(None, labels)))
    return join(title, tag("table.xb-grid", tag("tr", tag("th"), head), map(row, range(rows)), ending))


def _picture(sharding: Sharding) -> Content:
    if sharding.devices is None or sharding.shape is None:
        words = {"replicated": "Every device holds all of it.", "manual": "Each device has a value of its own."}
        return note(words.get(sharding.kind, ""))
    tiles, sizes, axes = sharding.devices, sharding.shard_shape.dimensions, sharding.axes

    def label(dimension: int, mark: str) -> str:
        over = f" over {', '.join(map(str, axes[dimension]))}" if axes and axes[dimension] else ""
        return f"{mark} dimension {dimension}{over}"

    # The last two dimensions that are cut are drawn, and any other gives several pictures.
    drawn = sorted(sorted(range(len(sizes)), key=lambda d: (tiles.shape[d] > 1, d))[-2:])
    others = [d for d in range(len(sizes)) if d not in drawn]
    tiles = tiles.transpose(*others, *drawn, len(sizes))
    if len(drawn) == 1:
        return _grid(tiles[None], 0, (0, sizes[0]), ("", label(0, "→")))
    facets, places = [], itertools.product(*map(range, tiles.shape[: len(others)]))
    for number, place in enumerate(itertools.islice(places, _MOST_FACETS)):
        cut = [(d, i) for d, i in zip(others, place) if sharding.tiles[d] > 1]
        where = ", ".join(f"{label(d, '')}: {i * sizes[d]}:{(i + 1) * sizes[d]}" for d, i in cut)
        labels = label(drawn[0], "↓"), label(drawn[1], "→")
        first = number * tiles[place][..., 0].size
        facets.append((tag("b", where), _grid(tiles[place], first, (sizes[drawn[0]], sizes[drawn[1]]), labels)))
    count = tiles[..., 0, 0, 0].size
    return beside(*facets), left_out(count - len(facets), "slice")


@render.register
def sharding_html(sharding: Sharding) -> Html:
    if sharding.kind == "tuple":
        parts = sharding.elements
        return join(map(sharding_html, parts[:_MOST_ARRAYS]), left_out(len(parts) - _MOST_ARRAYS, "array"))
    if sharding.shape is None:
        return heading(code(str(sharding)))
    shard = sharding.shard_shape
    copies = sharding.devices.shape[-1] if sharding.devices is not None else 1
    figures = [
        ("the array", (shape_html(sharding.shape.without_layout()), f" {bytes_text(sharding.shape.byte_size)}")),
        ("on each device", (shape_html(shard.without_layout()), f" {bytes_text(shard.byte_size)}")),
        ("copies of each shard", f"{copies:,}" if copies > 1 else None),
    ]
    mesh = repr(sharding.mesh) if sharding.mesh and sharding.axes is not None else None
    return join(heading(str(sharding), mesh), facts(figures), _picture(sharding))
