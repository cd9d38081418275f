"""A buffer plan: rectangles over program order and offset, and what is live at the peak."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from xlabench.backends.memory_report import Memory, MemoryChange
from xlabench.backends.units import bytes_text
from xlabench.core import plural
from xlabench.core.integers import ceil_div
from xlabench.kernels.plan.steps import Allocation, Buffer
from xlabench.views import colors
from xlabench.views.chart import Axis, Box, Chart, Key, Line
from xlabench.views.chart_svg import chart_html
from xlabench.views.hlo import shape_html
from xlabench.views.links import link, source_label
from xlabench.views.markup import Html, beside, facts, fold, heading, join, left_out, meter, table
from xlabench.views.page import render
from xlabench.views.rollup import grouped_html, rollup_html

_MAX_BOXES = 700
_MAX_POINTS = 500
_APART_UP_TO = 8
_ROWS = 12
_KEYS = {
    "argument": Key("argument", colors.GREY),
    "constant": Key("constant", colors.GREEN, hatched=True),
    "result": Key("result", colors.ORANGE, hatched=True),
    "temp": Key("temporary", colors.BLUE),
    "scratch": Key("scratch", colors.PINK, hatched=True),
}


def _stacked(memory: Memory) -> dict[Allocation, int]:
    """Where each allocation starts, when they are drawn one above another with the arena on top."""
    allocations = dict.fromkeys(buffer.allocation for buffer in memory.buffers)
    ordered = sorted(allocations, key=lambda allocation: list(_KEYS).index(allocation.kind))
    return dict(zip(ordered, itertools.accumulate((allocation.size for allocation in ordered), initial=0)))


def _boxes(memory: Memory, selected: str | None) -> list[Box]:
    """Largest first. Many arguments or constants are drawn as one, since they never come or go."""
    starts, boxes, alone = _stacked(memory), [], list(memory.buffers)
    for kind in ("argument", "constant"):
        group = [allocation for allocation in starts if allocation.kind == kind]
        if len(group) > _APART_UP_TO:
            low, high, key = starts[group[0]], starts[group[-1]] + group[-1].size, _KEYS[kind]
            label = f"{plural(len(group), kind)}, {bytes_text(high - low)}"
            boxes.append(Box(0, len(memory.steps), low, high, key.color, label, label, "", key.hatched))
            alone = [buffer for buffer in alone if buffer.kind != kind or buffer.instruction.path == selected]
    alone.sort(key=lambda buffer: (buffer.instruction.path != selected, -buffer.size))
    for buffer in alone:
        key, low, instruction = _KEYS[buffer.kind], starts[buffer.allocation] + buffer.offset, buffer.instruction
        life = f"steps {buffer.first} to {buffer.last}"
        hint = f"{instruction.label} {buffer.shape}\n{bytes_text(buffer.size)}, {key.label}, {life}"
        place = buffer.first, buffer.last + 1, low, low + buffer.size
        boxes.append(Box(*place, key.color, instruction.label, hint, instruction.path, key.hatched))
    return boxes


def _chart(memory: Memory, boxes: Sequence[Box]) -> Chart:
    steps = len(memory.steps)
    top = 1.1 * max(memory.peak_bytes, *(box.y1 for box in boxes), 1)
    live = Line(_live_points(memory))
    at = memory.peak_step + 0.5
    peak = Line([(at, 0), (at, top / 1.07)], f"peak {bytes_text(memory.peak_bytes)}", dashed=True)
    keys = [key for kind, key in _KEYS.items() if any(buffer.kind == kind for buffer in memory.buffers)]
    order = Axis("step, in program order", 0, steps, lambda step: f"{step:.0f}", whole=True)
    offsets = Axis("offset; the line is the bytes that are live", 0, top, bytes_text, base=2, whole=True)
    return Chart(order, offsets, [*boxes, live, peak], keys, width=860)


def memory_chart(memory: Memory) -> Chart:
    return _chart(memory, _boxes(memory, None))


def _live_table(memory: Memory, step: int, title: str, selected: str | None) -> Html:
    def row(buffer: Buffer) -> list[str]:
        share, instruction = meter(buffer.size / memory.timeline[step]), buffer.instruction
        described = shape_html(buffer.shape), _KEYS[buffer.kind].label, source_label(instruction.source)
        return [link(instruction, selected), bytes_text(buffer.size), share, *described]

    live = memory.live_at(step)
    return join(
        heading(title, [bytes_text(memory.timeline[step]), " while ", link(memory.steps[step]), " runs"]),
        table(["buffer of", ">size", "", "shape", "kind", "source"], [row(buffer) for buffer in live[:_ROWS]]),
        left_out(len(live) - _ROWS, "smaller buffer"),
    )


def _signed_size(figure: float) -> str:
    return f"{'−' if figure < 0 else '+'}{bytes_text(abs(figure))}" if figure else "same"


def change_html(change: MemoryChange) -> Html:
    rows = [[name, bytes_text(old), bytes_text(new), _signed_size(new - old)] for name, old, new in change.rows]
    curves = [_live_line(change.before, "before", dashed=True), _live_line(change.after, "after")]
    top = 1.1 * max(change.before.peak_bytes, change.after.peak_bytes, 1)
    x = Axis("share of the program's steps", 0, 1, "{:.0%}".format)
    chart = Chart(x, Axis("live", 0, top, bytes_text, base=2, whole=True), curves, width=460, height=170)
    return join(
        beside(table(["at the peak", ">before", ">after", ">change"], rows), chart_html(chart)),
        fold("The change by scope", rollup_html(change.figures(), _signed_size)),
    )


def _live_line(memory: Memory, label: str, *, dashed: bool = False) -> Line:
    return Line([(step / len(memory.steps), size) for step, size in _live_points(memory)], label, dashed)


def _live_points(memory: Memory) -> list[tuple[int, int]]:
    steps, stride = len(memory.steps), ceil_div(len(memory.steps), _MAX_POINTS)
    runs = [(i, min(i + stride, steps), max(memory.timeline[i : i + stride])) for i in range(0, steps, stride)]
    return [point for start, end, size in runs for point in ((start, size), (end, size))]


def memory_html(memory: Memory, selected: str | None = None) -> Html:
    boxes = _boxes(memory, selected)
    sizes = {
        "peak": memory.peak_bytes,
        "arguments": memory.argument_bytes,
        "constants": memory.constant_bytes,
        "results": memory.result_bytes,
        "arena of temporaries": memory.temp_bytes,
    }
    step = next((i for i, each in enumerate(memory.steps) if each.path == selected), memory.peak_step)
    title = heading("Live at the peak", ["while ", link(memory.steps[memory.peak_step]), " runs"])
    largest = _live_table(memory, memory.peak_step, "Live at the peak", selected)
    return join(
        facts((name, bytes_text(size)) for name, size in sizes.items()),
        (title, grouped_html(memory.figures_by_role(), bytes_text)) if memory.has_scopes else None,
        chart_html(_chart(memory, boxes[:_MAX_BOXES]), selected),
        left_out(len(boxes) - _MAX_BOXES, "smaller buffer"),
        fold("The largest buffers", largest) if memory.has_scopes else largest,
        _live_table(memory, step, "Live at the selection", selected) if step != memory.peak_step else None,
    )


@render.register
def _memory(memory: Memory) -> Html:
    return join(heading(memory.module.name, f"the memory plan on {memory.where}"), memory_html(memory))


@render.register
def _change(change: MemoryChange) -> Html:
    names = (f"{each.module.name} on {each.where}" for each in (change.before, change.after))
    return join(heading("Two memory plans", ", and then ".join(names)), change_html(change))
