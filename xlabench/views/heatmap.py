"""A large array as pictures of its last two dimensions, one for each of the first few indices of the others."""

from __future__ import annotations

import base64
import itertools
import math
import struct
import zlib
from typing import NamedTuple

import numpy as np

from xlabench.core import Array
from xlabench.core.integers import ceil_div
from xlabench.views import colors, units
from xlabench.views.chart_svg import rectangle, svg, text
from xlabench.views.markup import Html, join, note, swatch, tag
from xlabench.views.summary import Summary, as_real

_MAX_FACETS = 8
_MAX_MARKS = 60
_LEVELS = 15
_NOT_FINITE = 2 * _LEVELS + 1


class Facet(NamedTuple):
    label: str
    values: Array
    """A sample of the plane, in which a NaN or an infinity stands for its whole block."""
    steps: tuple[int, int]


def facets(array: Array) -> tuple[list[Facet], int]:
    """Some planes, those with a NaN or an infinity first, and the number of planes in all."""
    planes = np.atleast_2d(array)
    leading = planes.shape[:-2]
    total = math.prod(leading)
    indices = list(itertools.islice(np.ndindex(leading), _MAX_FACETS))
    if total > _MAX_FACETS:
        with np.errstate(all="ignore"):
            flawed = np.argwhere(~np.isfinite(planes).all(axis=(-2, -1)))[:_MAX_FACETS].tolist()
        indices = sorted(list(dict.fromkeys([*map(tuple, flawed), *indices]))[:_MAX_FACETS])
    most = (64, 128) if total == 1 else (40, 40)
    labels = [f"[{', '.join(map(str, index))}, :, :]" if index else "" for index in indices]
    return [_sample(label, planes[index], most) for label, index in zip(labels, indices)], total


def _sample(label: str, plane: Array, most: tuple[int, int]) -> Facet:
    down, across = (ceil_div(size, limit) for size, limit in zip(plane.shape, most))
    values = as_real(plane[::down, ::across])
    for row in range(len(values)):
        band = plane[row * down : (row + 1) * down]
        with np.errstate(all="ignore"):
            finite = np.isfinite(band)
        if not finite.all():
            rows, columns = np.nonzero(~finite)
            values[row, columns // across] = as_real(band[rows, columns])
    return Facet(label, values, (down, across))


def color_range(summary: Summary) -> tuple[float, float]:
    """Within three deviations of the mean, so that an outlier cannot wash out the rest. It is even about zero."""
    if not summary.finite:
        return 0, 0
    low, high = (
        max(summary.low, summary.mean - 3 * summary.deviation),
        min(summary.high, summary.mean + 3 * summary.deviation),
    )
    reach = max(-low, high)
    return (-reach, reach) if low < 0 < high else (low, high)


def _levels(values: Array, summary: Summary) -> Array:
    """Indices into the palette, which runs from blue through clear to orange."""
    low, high = color_range(summary)
    with np.errstate(all="ignore"):
        shares = values / high if low < 0 < high else ((values / 2 - low / 2) / ((high / 2 - low / 2) or 1)).clip(0)
        levels = np.rint(np.nan_to_num(shares).clip(-1, 1) * _LEVELS) + _LEVELS
    return np.where(np.isfinite(values), levels, _NOT_FINITE).astype(np.uint8)


def _png(levels: Array) -> Html:
    """Stored, not deflated, so that the bytes do not depend on the version of zlib."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    shades = range(-_LEVELS, _LEVELS + 1)
    palette = [colors.BLUE if shade < 0 else colors.ORANGE for shade in shades] + [colors.PINK]
    chunks = [
        chunk(b"IHDR", struct.pack(">IIBBBBB", levels.shape[1], levels.shape[0], 8, 3, 0, 0, 0)),
        chunk(b"PLTE", b"".join(bytes(colors.channels(color)) for color in palette)),
        chunk(b"tRNS", bytes(255 * abs(shade) // _LEVELS for shade in shades)),
        chunk(b"IDAT", zlib.compress(np.pad(levels, ((0, 0), (1, 0))).tobytes(), level=0)),
        chunk(b"IEND", b""),
    ]
    return Html("data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(chunks)).decode())


def _facet_html(facet: Facet, summary: Summary, room: tuple[int, int]) -> Html:
    rows, columns = facet.values.shape
    across, down = min(room[0] / columns, 20), min(room[1] / rows, 20)
    width, height, top = columns * across, rows * down, 13 if facet.label else 1
    image = _png(_levels(facet.values, summary))
    marks = [
        text(
            (column + 0.5) * across + 1, top + (row + 0.5) * down + 3.5, _sign(facet.values[row, column]), "", "middle"
        )
        for row, column in np.argwhere(~np.isfinite(facet.values))[:_MAX_MARKS].tolist()
    ]
    return svg(
        max(width, 6 * len(facet.label)) + 2,
        top + height + 1,
        "heat map",
        text(1, 9, facet.label, "muted") if facet.label else None,
        tag("image", href=image, x=1, y=top, width=round(width), height=round(height), preserveAspectRatio="none"),
        rectangle(1, top, width, height, fill="none", stroke="#8888"),
        marks,
    )


def _sign(value: float) -> str:
    return "×" if math.isnan(value) else "▲" if value > 0 else "▼"


def heatmap_html(array: Array, summary: Summary, width: int = 352) -> Html:
    shown, total = facets(array)
    room = (width, width // 2) if total == 1 else (88, 88)
    low, high = color_range(summary)
    scale = [
        swatch(colors.BLUE if low < 0 < high else "#8882", "≤ " * (low > summary.low) + units.number(low, 3)),
        swatch("#8882", "0") if low < 0 < high else None,
        swatch(colors.ORANGE, "≥ " * (high < summary.high) + units.number(high, 3)),
    ]
    down, across = shown[0].steps
    remarks = [
        f"One element of each {down}×{across} block." * (down * across > 1),
        f"{len(shown)} of {total:,} planes." * (total > len(shown)),
    ]
    return join(
        tag("div.xb-facets", [_facet_html(facet, summary, room) for facet in shown], style=f"max-width:{width + 48}px"),
        tag(
            "div.xb-legend",
            scale if summary.finite else None,
            swatch(colors.PINK, "× NaN, ▲ +∞, ▼ -∞") if summary.nans or summary.infinities else None,
        ),
        note(" ".join(filter(None, remarks))) if any(remarks) else None,
    )
