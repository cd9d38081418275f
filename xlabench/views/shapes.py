"""Where a shape's elements lie in memory, and what it takes to change that."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xlabench.backends.units import bytes_text, percent_text, telling_digits
from xlabench.core import Array, Error, Layout, Literal, Shape, plural
from xlabench.core.layout import LayoutLike
from xlabench.ir import Instruction
from xlabench.views import colors
from xlabench.views.arrangement import (
    CACHE_LINE,
    Face,
    Faces,
    cell,
    element_bits,
    faces_of,
    layout_of,
    logical_html,
    memory_html,
    window,
)
from xlabench.views.hlo import shape_html
from xlabench.views.literal import FoldedLeaf, Index, element_text, folded_leaves, grids, index_text, leaves
from xlabench.views.markup import Content, Html, beside, facts, heading, join, left_out, note, tag
from xlabench.views.page import Picture, render

_MAX_ENTRIES = 16
_MAX_RANK = 32


def _strides(shape: Shape) -> tuple[int, ...]:
    return Shape.array(shape.element_type, layout_of(shape).padded_dimensions or shape.dimensions, shape.layout).strides


def _lines_along(shape: Shape, dimension: int) -> int:
    """The cache lines that the first 16 elements along a dimension lie in."""
    offsets, steps = shape.offset_map.offsets, range(min(shape.dimensions[dimension], 16))
    places = (offsets([step * (d == dimension) for d in range(shape.rank)]) for step in steps)
    return len({place * element_bits(shape) // (8 * CACHE_LINE) for place in places})


def layout_facts(shape: Shape) -> list[tuple[str, str | None]]:
    layout, size = layout_of(shape), bytes_text(shape.byte_size)
    if layout.is_sparse:
        dense = bytes_text(shape.with_default_layout().byte_size)
        return [("size", size), ("room for", plural(shape.physical_size, "entry", "entries")), ("dense", dense)]
    unused = shape.physical_size - shape.size
    waste = f"{bytes_text(unused * element_bits(shape) // 8)} ({percent_text(unused / (shape.physical_size or 1))})"
    tiles = " then ".join("×".join("*" if n < 0 else str(n) for n in tile) for tile in layout.tiles)
    lines = ", ".join(str(_lines_along(shape, d)) for d in range(shape.rank))
    return [
        ("size", size),
        ("fastest to slowest", " → ".join(f"dim {d}" for d in layout.minor_to_major) if shape.rank > 1 else None),
        ("strides, in elements", None if tiles else ", ".join(map(str, _strides(shape)))),
        ("tiles", tiles),
        ("wasted on padding", waste if unused else None),
        ("bits an element", str(layout.element_size_in_bits or "")),
        ("memory space", str(layout.memory_space or "")),
        ("cache lines for 16 steps along each dim", lines if shape.byte_size > CACHE_LINE else None),
    ]


def _halves(shape: Shape, faces: Faces) -> Html:
    return beside(logical_html(shape, faces), memory_html(shape, faces))


def _sparse_html(shape: Shape, literal: Literal | None) -> Html:
    if literal is None:
        return note(f"Memory holds an index of {shape.rank} s64 for each entry, then the values. All else is zero.")
    indices, values = literal.entries()
    inside = np.flatnonzero((indices < window(shape)).all(axis=1)).tolist()
    positions = {tuple(indices[n].tolist()): n for n in inside}

    digits = telling_digits(values[[*inside, *range(len(values))[:_MAX_ENTRIES]]].tolist(), 3)

    def entry(n: int, small: str) -> Html:
        face = Face(element_text(values, (n,), digits), colors.tint(colors.SERIES[n % len(colors.SERIES)], 0.4), str(n))
        return cell(face, small, f"entry {n} is {index_text(indices[n].tolist())}")

    def draw(index: Index) -> Html:
        return entry(positions[index], f"#{positions[index]}") if index in positions else cell(Face(""), "", "zero")

    slots = range(min(shape.physical_size, _MAX_ENTRIES))
    unused = tag("td.other.hatched", title="unused")
    rows = {
        "index": [tag("td.other", ",".join(map(str, indices[n]))) if n < len(values) else unused for n in slots],
        "value": [entry(n, f"#{n}") if n < len(values) else unused for n in slots],
    }
    memory = tag("table.xb-grid.cells", [tag("tr", tag("th", name), cells) for name, cells in rows.items()])
    return beside(
        (tag("div.xb-legend", "Logical array"), grids(window(shape), draw, "cells")),
        (tag("div.xb-legend", f"Memory: {len(values):,} in use"), memory, left_out(len(values) - len(slots), "value")),
    )


def _values(subject: Shape | Literal) -> tuple[Shape, Array | None]:
    return (subject, None) if isinstance(subject, Shape) else (subject.shape, np.asarray(subject))


def _can_draw(shape: Shape) -> bool:
    return shape.is_array and shape.size > 0 and shape.rank <= _MAX_RANK


def layout_html(subject: Shape | Literal) -> Html:
    """Without a heading."""
    shape = subject if isinstance(subject, Shape) else subject.shape
    if shape.is_tuple:
        parts: Sequence[tuple[Index, Shape | Literal]]
        parts = leaves(subject) if isinstance(subject, Literal) else list(shape.leaves())
        lines = [(tag("span.muted", index_text(path), " "), shape_html(shape.at(path))) for path, _ in parts]
        return folded_leaves(
            [FoldedLeaf(line, functools.partial(layout_html, leaf)) for line, (_, leaf) in zip(lines, parts)]
        )
    if not _can_draw(shape):
        return note("It has too many dimensions to draw." if shape.rank > _MAX_RANK else "It has no elements to draw.")
    if shape.is_sparse:
        return join(facts(layout_facts(shape)), _sparse_html(shape, subject if isinstance(subject, Literal) else None))
    return join(facts(layout_facts(shape)), _halves(shape, faces_of(*_values(subject))))


def layout_text(shape: Shape) -> str:
    """The facts, and for a small array the index that each offset holds."""
    if shape.is_tuple or not _can_draw(shape):
        return str(shape)
    lines = [str(shape), *(f"  {name}: {value}" for name, value in layout_facts(shape) if value)]
    if not shape.is_sparse:
        held = map(shape.logical_index, range(shape.physical_size)[:32])
        slots = ["pad" if index is None else index_text(index).replace(" ", "") for index in held]
        lines.append("  memory: " + " ".join(slots) + (" ..." if shape.physical_size > 32 else ""))
    return "\n".join(lines)


def reinterpreted(source: Shape, copy: Shape) -> Shape | None:
    """The transpose of the source that has a copy's order but needs no copy, where both layouts are plain orders."""
    if not (layout_of(source).is_permutation and layout_of(copy).is_permutation):
        return None
    sizes = dict(zip(copy.minor_to_major, (source.dimensions[d] for d in source.minor_to_major)))
    return Shape.array(source.element_type, [sizes[d] for d in range(source.rank)], copy.layout)


def copy_remark(source: Shape, target: Shape) -> str:
    read, written = bytes_text(source.byte_size), bytes_text(target.byte_size)
    return f"keeps the array and rewrites memory: reads {read}, writes {written}"


def relayout_html(subject: Shape | Literal, *, copy: Shape | None = None, bitcast: Shape | None = None) -> Html:
    """An array, then its copy and its bitcast. Each element keeps its colour throughout."""
    source, values = _values(subject)
    if not all(_can_draw(shape) and not shape.is_sparse for shape in (source, copy or source, bitcast or source)):
        raise Error(f"only dense arrays with elements can be drawn before and after a copy, not {copy or source}")
    faces = faces_of(source, values)

    def same_bytes(index: Index) -> Face:
        assert bitcast is not None
        offset = bitcast.linear_index(index)
        before = source.logical_index(offset) if offset < source.physical_size else None
        return faces(before) if before is not None and bitcast.element_type == source.element_type else Face("")

    def panel(title: str, shape: Shape, remark: str, faces: Faces) -> Content:
        return heading([title, " ", shape_html(shape)], remark), _halves(shape, faces)

    return join(
        panel("From", source, bytes_text(source.byte_size), faces),
        panel("A copy to", copy, copy_remark(source, copy), faces) if copy else None,
        panel("A bitcast to", bitcast, "rereads the same memory: moves nothing", same_bytes) if bitcast else None,
    )


@render.register
def _shape(shape: Shape) -> Html:
    return join(heading(shape_html(shape)), layout_html(shape))


@render.register
def _layout(layout: Layout) -> Html | None:
    """On a small example array, which a padded or sparse layout would not suit."""
    rank = len(layout.minor_to_major)
    if layout.padded_dimensions or layout.is_sparse or sorted(layout.minor_to_major) != list(range(rank)):
        return None
    sizes = (4, 6) if rank == 2 and layout.tiles else ((2,) * (rank - 1) + (3,))[:rank]
    if math.prod(sizes) > 96:
        return None
    example = Shape.array("f32", sizes).with_layout(layout)
    return join(heading(str(layout), ["shown on ", shape_html(example)]), layout_html(example))


def layout(subject: Any, *, to: LayoutLike | None = None) -> Picture:
    """Draw an array's logical elements beside their places in linear memory.

    Args:
        subject: A shape, its text, an instruction, an array or a Literal.
        to: Another layout. The picture then has what a copy to it moves, and the bitcast that moves nothing.

    Returns:
        A picture, which a notebook displays.

    Example:
        >>> repr(xb.views.layout("f32[2,2]{0,1}")).splitlines()[-1]
        '  memory: [0,0] [1,0] [0,1] [1,1]'
    """
    subject = Shape.parse(subject) if isinstance(subject, str) else subject
    subject = subject.shape if isinstance(subject, Instruction) else subject
    subject = subject if isinstance(subject, Shape) else Literal.of(subject)
    shape = subject if isinstance(subject, Shape) else subject.shape
    if to is None:
        return Picture([heading(shape_html(shape)), layout_html(subject)], layout_text(shape))
    copy = shape.with_layout(to)
    bitcast = reinterpreted(shape, copy)
    lines = [layout_text(shape), f"A copy {copy_remark(shape, copy)}:", layout_text(copy)]
    lines += [f"A bitcast to {bitcast} moves nothing."] if bitcast else []
    return Picture(relayout_html(subject, copy=copy, bitcast=bitcast), "\n".join(lines))
