"""The two halves of a layout's picture: the logical array and linear memory, in matching colours."""

from __future__ import annotations

import math
import string
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xlabench.backends.units import bytes_text, telling_digits
from xlabench.core import Array, Layout, Shape
from xlabench.core.integers import ceil_div, round_up
from xlabench.views import colors
from xlabench.views.literal import Index, element_text, fits_in_table, grids, index_text
from xlabench.views.markup import Html, join, note, tag

CACHE_LINE = 64
_WHOLE_UP_TO = 160
_MAX_ROWS = 16


class Face(NamedTuple):
    """How one element looks, wherever it lies."""

    text: str
    color: str | None = None
    key: str | None = None
    """Shared by the cells of one element, which the widgets light up together."""


Faces = Callable[[Index], Face]


def layout_of(shape: Shape) -> Layout:
    return shape.layout or Layout.default(shape.rank)


def element_bits(shape: Shape) -> int:
    return layout_of(shape).element_size_in_bits or 8 * shape.element_type.byte_size


def window(shape: Shape) -> tuple[int, ...]:
    """How much of each dimension is drawn: all of a small array, and a corner of a large one."""
    sizes = shape.dimensions
    if shape.size <= _WHOLE_UP_TO and fits_in_table(sizes):
        return sizes
    last = {1: (16,), 2: (4, 6)}.get(shape.rank, (2, 4))
    leading = [d for d in shape.minor_to_major if d < shape.rank - 2 and sizes[d] > 1][:2]
    return tuple(map(min, sizes, (*(2 if d in leading else 1 for d in range(shape.rank - 2)), *last)))


def faces_of(shape: Shape, values: Array | None) -> Faces:
    """A hue for each row, or for each plane above rank 2, that deepens along it. Letters stand in for values."""
    corner = window(shape)
    numbers = {index: n for n, index in enumerate(np.ndindex(*corner))}
    run = math.prod(corner[-2:] if shape.rank > 2 and math.prod(corner[:-2]) > 1 else corner[-1:])
    shown = [] if values is None else values[tuple(slice(size) for size in corner)].ravel().tolist()
    digits = telling_digits(shown, 2)

    def face(index: Index) -> Face:
        has_value = values is not None and all(i < n for i, n in zip(index, values.shape))
        text = element_text(values, index, digits) if values is not None and has_value else ""
        if (n := numbers.get(index)) is None:
            return Face(text)
        hue, depth = colors.SERIES[n // run % len(colors.SERIES)], n % run / max(run - 1, 1)
        if values is None:
            text = string.ascii_letters[n] if len(numbers) <= len(string.ascii_letters) else str(n)
        return Face(text, colors.tint(hue, 0.2 + 0.4 * depth), str(n))

    return face


def cell(face: Face, small: str, hint: str, classes: str = "") -> Html:
    """`small` is written under the element."""
    if face.color is None:
        return tag(f"td.other{classes}", "·", title=f"{hint}: {face.text}" if face.text else hint)
    style = f"background-color:{face.color}"
    return tag(f"td{classes}", face.text, " ", tag("small", small), style=style, title=hint, data_k=face.key)


def _tile_sizes(shape: Shape) -> dict[int, int]:
    """The outermost tile's size along each logical dimension."""
    tile = next(iter(layout_of(shape).tiles), ())
    return {dimension: size for dimension, size in zip(shape.minor_to_major, reversed(tile)) if size > 0}


def _with_padding(shape: Shape) -> Sequence[int]:
    """The window, with the padding of the last two dimensions where there is room to draw it."""
    corner, tiles = window(shape), _tile_sizes(shape)
    sizes = layout_of(shape).padded_dimensions or shape.dimensions
    padded = [round_up(size, tiles.get(d, 1)) for d, size in enumerate(sizes)]
    wanted = (*corner[:-2], *padded[-2:])
    has_room = corner == shape.dimensions and math.prod(wanted) <= _WHOLE_UP_TO and fits_in_table(wanted)
    return wanted if has_room else corner


def logical_html(shape: Shape, faces: Faces) -> Html:
    """Each element over its offset."""
    tiles, offsets = _tile_sizes(shape), shape.offset_map

    def draw(index: Index) -> Html:
        sides = zip((shape.rank - 1, shape.rank - 2), (".left", ".top"))
        borders = "".join(side for d, side in sides if d in tiles and index[d] % tiles[d] == 0)
        if any(i >= size for i, size in zip(index, shape.dimensions)):
            return tag(f"td.hatched{borders}", title="padding")
        offset = offsets.offsets(index)
        return cell(faces(index), str(offset), f"{index_text(index)} is at offset {offset:,}", borders)

    corner = window(shape)
    part = "" if corner == shape.dimensions else f": the first {'×'.join(map(str, corner))}"
    return join(
        tag("div.xb-legend", "Logical array", part, ". Under each element is its offset"),
        grids(_with_padding(shape), draw, "cells"),
    )


def memory_html(shape: Shape, faces: Faces) -> Html:
    """The cache lines that hold the window's elements, 16 elements to a row at most."""
    offsets, bits = shape.offset_map, element_bits(shape)
    per_row = min(max(8 * CACHE_LINE // bits, 1), 16)
    total = ceil_div(offsets.size, per_row)
    touched = sorted({offsets.offsets(index) // per_row for index in np.ndindex(*window(shape))})
    rows = list(range(total)) if total <= _MAX_ROWS and window(shape) == shape.dimensions else touched
    tile = math.prod(_tile_sizes(shape).values())

    def slot(offset: int) -> Html:
        border = ".left" if tile > 1 and offset % tile == 0 else ""
        if (index := shape.logical_index(offset)) is None:
            return tag(f"td.other.hatched{border}", str(layout_of(shape).padding_value), title="padding")
        return cell(faces(index), ",".join(map(str, index)), f"offset {offset:,} holds {index_text(index)}", border)

    lines = []
    for previous, row, following in list(zip([-1, *rows], rows, [*rows[1:], total]))[:_MAX_ROWS]:
        line, start = row * per_row * bits // (8 * CACHE_LINE), row * per_row
        continues = row == previous + 1 and start * bits % (8 * CACHE_LINE) != 0
        label = tag("th", "" if continues else f"line {line:,}", title=f"byte {start * bits // 8:,}")
        skipped = (following - row - 1) * per_row * bits // 8
        gap = tag("th.gap", f"… {bytes_text(skipped)}", title="not drawn") if skipped else None
        lines.append(tag("tr", label, map(slot, range(start, offsets.size)[:per_row]), gap))
    return join(
        tag("div.xb-legend", f"Memory, in cache lines of {CACHE_LINE} bytes. Under each element is its index"),
        tag("table.xb-grid.cells", lines),
        note(f"{len(rows) - _MAX_ROWS} more rows with coloured elements left out.") if len(rows) > _MAX_ROWS else None,
    )
