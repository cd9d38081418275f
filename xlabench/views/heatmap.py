"""A large array as pictures of its last two dimensions, one for each of the first few indices of the others."""

from __future__ import annotations

import base64
import itertools
import math
import struct
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xlabench.backends.units import number_text, telling_digits
from xlabench.core import Array
from xlabench.core.integers import ceil_div
from xlabench.views import colors
from xlabench.views.chart_svg import rectangle, svg, text
from xlabench.views.markup import Html, join, note, swatch, tag
from xlabench.views.summary import Summary, as_real, summarize

_MAX_FACETS = 8
_MAX_MARKS = 60
_LEVELS = 15
_INFINITE, _NAN = 2 * _LEVELS + 1, 2 * _LEVELS + 2
_MOST_OUTLIERS = 8
_MARGIN = 7


class Facet(NamedTuple):
    label: str
    values: Array
    """The most telling element of each block: a NaN, or else an infinity, or else the farthest from the mean."""
    steps: tuple[int, int]


def facets(array: Array, summary: Summary) -> tuple[list[Facet], int]:
    """The most telling planes, and the number of planes in all."""
    planes = np.atleast_2d(array)
    leading = planes.shape[:-2]
    total = math.prod(leading)
    indices = list(itertools.islice(np.ndindex(leading), _MAX_FACETS))
    if total > _MAX_FACETS:
        indices = sorted(list(dict.fromkeys([*_telling_planes(planes, summary), *indices]))[:_MAX_FACETS])
    most = (64, 128) if total == 1 else (40, 40)
    labels = [f"[{', '.join(map(str, index))}, :, :]" if index else "" for index in indices]
    middle = summary.mean if summary.finite else 0
    return [_sample(label, planes[index], most, middle) for label, index in zip(labels, indices)], total


def _telling_planes(planes: Array, summary: Summary) -> list[tuple[int, ...]]:
    """Those with a NaN, then the one with the most extreme element, then those with an infinity."""

    def having(found: Array, most: int) -> list[tuple[int, ...]]:
        return list(map(tuple, np.argwhere(found.any(axis=(-2, -1)))[:most].tolist()))

    with np.errstate(all="ignore"):
        values = np.abs(planes) if planes.dtype.kind == "c" else planes
        return [
            *(having(np.isnan(planes), _MAX_FACETS) if summary.nans else ()),
            *having(values == np.float64(_extreme(summary)), 1),
            *(having(np.isinf(planes), _MAX_FACETS) if summary.infinities else ()),
        ]


def _extreme(summary: Summary) -> float:
    return max(summary.high, summary.low, key=lambda value: abs(value / 2 - summary.mean / 2))


def _sample(label: str, plane: Array, most: tuple[int, int], middle: float) -> Facet:
    down, across = (ceil_div(size, limit) for size, limit in zip(plane.shape, most))
    values = np.empty((ceil_div(plane.shape[0], down), ceil_div(plane.shape[1], across)))
    for row in range(len(values)):
        band = plane[row * down : (row + 1) * down]
        columns = _farthest(band, middle)
        padded = np.pad(columns, (0, -len(columns) % across), mode="edge")
        values[row] = _farthest(padded.reshape(-1, across).T, middle)
    return Facet(label, values, (down, across))


def _farthest(block: Array, middle: float) -> Array:
    """Of each column. `argmax` takes a NaN before all else."""
    real = as_real(block)
    with np.errstate(all="ignore"):
        return np.take_along_axis(real, np.abs(real / 2 - middle / 2).argmax(axis=0, keepdims=True), axis=0).ravel()


def color_range(shown: Sequence[Facet]) -> tuple[float, float]:
    """Within three deviations of the mean, so that an outlier cannot wash out the rest. It is even about zero."""
    summary = summarize(np.stack([facet.values for facet in shown]))
    if not summary.finite:
        return 0, 0
    low = max(summary.low, summary.mean - 3 * summary.deviation)
    high = min(summary.high, summary.mean + 3 * summary.deviation)
    reach = max(-low, high)
    return (-reach, reach) if low < 0 < high else (low, high)


def _levels(values: Array, low: float, high: float) -> Array:
    """Indices into the palette, which runs from blue through clear to orange."""
    with np.errstate(all="ignore"):
        shares = values / high if low < 0 < high else ((values / 2 - low / 2) / ((high / 2 - low / 2) or 1)).clip(0)
        levels = np.rint(np.nan_to_num(shares).clip(-1, 1) * _LEVELS) + _LEVELS
    return np.select([np.isnan(values), np.isinf(values)], [_NAN, _INFINITE], levels).astype(np.uint8)


def _png(levels: Array) -> Html:
    """Stored, not deflated, so that the bytes do not depend on the version of zlib."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    shades = range(-_LEVELS, _LEVELS + 1)
    palette = [colors.BLUE if shade < 0 else colors.ORANGE for shade in shades] + [colors.GREY, colors.PINK]
    chunks = [
        chunk(b"IHDR", struct.pack(">IIBBBBB", levels.shape[1], levels.shape[0], 8, 3, 0, 0, 0)),
        chunk(b"PLTE", b"".join(bytes(colors.channels(color)) for color in palette)),
        chunk(b"tRNS", bytes([*(255 * abs(shade) // _LEVELS for shade in shades), 110])),
        chunk(b"IDAT", zlib.compress(np.pad(levels, ((0, 0), (1, 0))).tobytes(), level=0)),
        chunk(b"IEND", b""),
    ]
    return Html("data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(chunks)).decode())


def _facet_html(facet: Facet, scale: tuple[float, float], outlier: float | None, room: tuple[int, int]) -> Html:
    rows, columns = facet.values.shape
    across, down = min(room[0] / columns, 20), min(room[1] / rows, 20)
    width, height, top = columns * across, rows * down, _MARGIN + (12 if facet.label else 0)
    image, size = _png(_levels(facet.values, *scale)), {"width": round(width), "height": round(height)}

    def places(found: Array) -> list[tuple[float, float, float]]:
        cells = np.argwhere(found)[:_MAX_MARKS].tolist()
        return [(_MARGIN + (j + 0.5) * across, top + (i + 0.5) * down, facet.values[i, j]) for i, j in cells]

    def ring(kind: str, x: float, y: float) -> Html:
        return tag(f"circle.{kind}", cx=f"{x:.1f}", cy=f"{y:.1f}", r=_MARGIN - 1)

    # Where there are many, as under a mask, their colour shows them and marks would hide all else.
    infinite, nan = np.isinf(facet.values), np.isnan(facet.values)
    signs = places(infinite) if infinite.sum() <= _MAX_MARKS else []
    crosses = places(nan) if nan.sum() <= _MAX_MARKS else places(nan)[:1]
    return svg(
        max(width, 6 * len(facet.label)) + 2 * _MARGIN,
        top + height + _MARGIN,
        "heat map",
        text(_MARGIN, 11, facet.label, "muted") if facet.label else None,
        tag("image", href=image, x=_MARGIN, y=top, **size, preserveAspectRatio="none"),
        rectangle(_MARGIN, top, width, height, fill="none", stroke="#8888"),
        [text(x, y + 3.5, "▲" if value > 0 else "▼", "", "middle") for x, y, value in signs],
        [ring("outlier", x, y) for x, y, _ in places(facet.values == outlier)] if outlier is not None else None,
        [(ring("nan", x, y), text(x, y + 3.5, "×", "nan", "middle")) for x, y, _ in crosses],
    )


def _outlier(shown: Sequence[Facet], summary: Summary) -> float | None:
    """The most extreme value, if it is rare and far from the rest. One pixel of it would be missed."""
    extreme = _extreme(summary)
    count = sum(int((facet.values == extreme).sum()) for facet in shown)
    return extreme if 0 < count <= _MOST_OUTLIERS and abs(extreme - summary.mean) > 8 * summary.deviation else None


def heatmap_html(array: Array, summary: Summary, width: int = 352, span: tuple[float, float] | None = None) -> Html:
    """`span` is the range of the colours, for pictures that must share one."""
    shown, total = facets(array, summary)
    room = (width, width // 2) if total == 1 else (88, 88)
    low, high = span or color_range(shown)
    outlier, digits = _outlier(shown, summary), telling_digits([low, high], 3)
    lowest, highest = (number_text(value, digits) for value in (low, high))
    scale = [
        swatch(colors.BLUE if low < 0 < high else "#8882", f"≤ {lowest}" if low > summary.low else lowest),
        swatch("#8882", "0") if low < 0 < high else None,
        swatch(colors.ORANGE, f"≥ {highest}" if high < summary.high else highest),
    ]
    down, across = shown[0].steps
    remarks = [
        f"The most extreme element of each {down}×{across} block." if down * across > 1 else "",
        f"{len(shown)} of {total:,} planes." if total > len(shown) else "",
    ]
    present = {"▲ +∞": np.inf, "▼ -∞": -np.inf}
    signs = [sign for sign, value in present.items() if any((facet.values == value).any() for facet in shown)]
    pictures = [_facet_html(facet, (low, high), outlier, room) for facet in shown]
    return join(
        tag("div.xb-facets", pictures, style=f"max-width:{width + 56}px;gap:0"),
        tag(
            "div.xb-legend",
            scale if summary.finite else None,
            swatch(colors.PINK, "× NaN") if summary.nans else None,
            swatch(colors.tint(colors.GREY, 0.45), ", ".join(signs)) if signs else None,
            None if outlier is None else f"○ {number_text(outlier, digits)}",
        ),
        note(" ".join(filter(None, remarks))),
    )
