"""Where the time goes: a bar for each kernel, and the roofline."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xlabench.backends.comparison import Comparison
from xlabench.backends.timing import KernelProfile, Profile, Roofline, Timing
from xlabench.backends.units import bytes_text, metric_text, percent_text, seconds_text
from xlabench.core import Error, plural
from xlabench.views import colors
from xlabench.views.chart import Axis, Box, Chart, Dot, Key, Line
from xlabench.views.chart_svg import chart_html
from xlabench.views.hlo import shape_html
from xlabench.views.links import link
from xlabench.views.markup import Content, Html, beside, chip, facts, heading, join, measured, note, table
from xlabench.views.page import render
from xlabench.views.rollup import rollup_html

_BARS = 12
_DOTS = 200
_FALLBACK = Key("left to the evaluator", colors.ORANGE, hatched=True)


def _slowest(profile: Profile, most: int, selected: str | None) -> list[KernelProfile]:
    ordered = profile.slowest
    return ordered[:most] + [kernel for kernel in ordered[most:] if kernel.instruction.path == selected]


def _bars(rows: Sequence[tuple[str, Timing, Box]], label: str, width: int, legend: Sequence[Key] = ()) -> Chart:
    """Each row's box gives its look. A whisker spans the quartiles."""
    marks: list[Box | Line] = []
    for i, (name, timing, look) in enumerate(rows):
        marks.append(look._replace(x1=timing.median, y0=i - 0.36, y1=i + 0.36, hint=f"{name}: {timing}"))
        if timing.spread:
            low, high = timing.quartiles
            ends = [(low, i - 0.15), (low, i + 0.15), (low, i), (high, i), (high, i - 0.15), (high, i + 0.15)]
            marks.append(Line(ends))
    longest = max((timing.quartiles[1] for _, timing, _ in rows), default=0) or 1e-6
    names = Axis("", len(rows) - 0.5, -0.5, names=[name for name, _, _ in rows])
    return Chart(Axis(label, 0, 1.05 * longest, seconds_text), names, marks, legend, width, 44 + 18 * len(rows))


def kernels_chart(profile: Profile, selected: str | None = None, width: int = 720, time: str = "time") -> Chart:
    def look(kernel: KernelProfile) -> Box:
        color = _FALLBACK.color if kernel.is_fallback else colors.BLUE
        return Box(0, 0, 0, 0, color, instruction=kernel.instruction.path, hatched=kernel.is_fallback)

    kernels = _slowest(profile, _BARS, selected)
    label = "median time, and its quartiles" if any(kernel.time.spread for kernel in kernels) else time
    legend = [_FALLBACK] if any(kernel.is_fallback for kernel in kernels) else []
    return _bars([(kernel.name, kernel.time, look(kernel)) for kernel in kernels], label, width, legend)


def roofline_chart(profile: Profile, roof: Roofline, selected: str | None = None, width: int = 720) -> Chart:
    def dot(kernel: KernelProfile, is_slowest: bool) -> Dot:
        path, rate = kernel.instruction.path, kernel.flops / kernel.time.median
        color = _FALLBACK.color if kernel.is_fallback else colors.BLUE
        label = kernel.name if is_slowest or path == selected else ""
        hint = f"{kernel.name}: {metric_text(rate, 'FLOP/s')}"
        return Dot(kernel.flops / kernel.bytes_accessed, rate, color, label, hint, path, hollow=kernel.is_fallback)

    kernels = enumerate(_slowest(profile, _DOTS, selected))
    dots = [dot(each, i == 0) for i, each in kernels if each.flops and each.bytes_accessed and each.time.median]
    ridge = roof.flops / roof.bandwidth
    left, right = min([ridge / 100, *(dot.x / 2 for dot in dots)]), max([ridge * 10, *(dot.x * 2 for dot in dots)])
    low = min([left * roof.bandwidth, *(dot.y / 2 for dot in dots)])
    high = 3 * max([roof.flops, *(dot.y for dot in dots)])
    corners = [(left, left * roof.bandwidth), (ridge, roof.flops), (right, roof.flops)]
    label = f"{metric_text(roof.bandwidth, 'B/s')}, {metric_text(roof.flops, 'FLOP/s')}"
    x = Axis("FLOPs for each byte", left, right, log=True)
    y = Axis(f"FLOP/s; the roof is {label}", low, high, metric_text, log=True)
    roofs = [Line(corners)]
    cached = max((rate for _, rate in roof.cache_bandwidths), default=0)
    if roof.bandwidth < cached < roof.flops / left:
        corners = [(ridge, roof.flops), (roof.flops / cached, roof.flops), (left, left * cached)]
        roofs.append(Line(corners, "in cache", dashed=True))
    return Chart(x, y, [*roofs, *dots], width=width, height=260)


def _kernel_row(kernel: KernelProfile, whole: float, selected: str | None) -> list[Content]:
    inserted = chip("inserted copy") if kernel.is_inserted else None
    return [
        (link(kernel.instruction, selected), " ", inserted, chip("evaluator", "warn") if kernel.is_fallback else None),
        repr(kernel.time) if kernel.time.spread else seconds_text(kernel.time.median),
        percent_text(kernel.time.median / whole),
        f"{kernel.launches:,}",
        metric_text(kernel.flops),
        bytes_text(kernel.bytes_accessed),
        "" if kernel.roofline_share is None else percent_text(kernel.roofline_share),
        shape_html(kernel.instruction.shape),
    ]


def kernels_html(profile: Profile, selected: str | None = None, time: str = "time") -> Html:
    """The scopes and lines, the bars, the roofline and the table."""
    if not profile.kernels:
        return note("This program launches no kernel.")
    roof, whole = profile.roofline, sum(kernel.time.median for kernel in profile.kernels) or 1
    shown = _slowest(profile, 40, selected)
    columns = ["kernel", f">{time}", ">share", ">launches", ">FLOPs", ">bytes", ">of roofline", "shape"]
    tree = rollup_html(profile.figures(), seconds_text)
    return join(
        (heading(f"{time.capitalize()} by scope and line"), tree) if tree else None,
        beside(
            chart_html(kernels_chart(profile, selected, 400 if roof else 700, time), selected),
            chart_html(roofline_chart(profile, roof, selected, 340), selected) if roof else None,
        ),
        table(columns, [_kernel_row(kernel, whole, selected) for kernel in shown]),
        note(f"The slowest {len(shown)} of {len(profile.kernels):,}.") if len(shown) < len(profile.kernels) else None,
    )


def profile_html(profile: Profile, selected: str | None = None) -> Html:
    figures = [
        ("a call", repr(profile.total)),
        ("calls timed", f"{len(profile.total.samples):,}"),
        ("in kernels", seconds_text(sum(kernel.time.median for kernel in profile.kernels))),
        ("FLOPs", metric_text(sum(kernel.flops for kernel in profile.kernels))),
        ("read and written", bytes_text(sum(kernel.bytes_accessed for kernel in profile.kernels))),
    ]
    return join(note(profile.note), measured(facts(figures), kernels_html(profile, selected)))


@render.register
def _profile(profile: Profile) -> Html:
    title = heading(profile.module.name, f"{plural(len(profile.kernels), 'kernel')} on {profile.backend}")
    return join(title, profile_html(profile))


def comparison_chart(comparison: Comparison) -> Chart:
    sides = zip(comparison.names, (comparison.a, comparison.b), (colors.BLUE, colors.ORANGE))
    rows = [(name, timing, Box(0, 0, 0, 0, color, repr(timing))) for name, timing, color in sides]
    return _bars(rows, "median time, and its quartiles", 560)


@render.register
def _comparison(comparison: Comparison) -> Html:
    low, high = comparison.interval
    interval = f"; the ratio is {low:.2f} to {high:.2f} with 99% confidence" if math.isfinite(high) else ""
    rounds = plural(len(comparison.a.samples), "round")
    return measured(heading(comparison.verdict, rounds + interval), chart_html(comparison_chart(comparison)))


def trace_events(profile: Profile) -> dict[str, Any]:
    """Chrome's trace format. A profile keeps no start times, so the kernels' medians are laid end to end."""
    process = {"name": f"{profile.module.name} on {profile.backend}: median times in program order"}
    events: list[dict[str, Any]] = [{"ph": "M", "name": "process_name", "pid": 1, "args": process}]
    start = 0.0
    for kernel in profile.kernels:
        instruction, microseconds = kernel.instruction, 1e6 * kernel.time.median
        details = {
            "shape": str(instruction.shape),
            "source": str(instruction.source or ""),
            "launches": kernel.launches,
            "flops": kernel.flops,
            "bytes": kernel.bytes_accessed,
            "spread_us": 1e6 * kernel.time.spread,
            "fallback": kernel.is_fallback,
        }
        place = {"ph": "X", "pid": 1, "tid": 1, "ts": start, "dur": microseconds}
        events.append({"name": kernel.name, "cat": instruction.opcode, **place, "args": details})
        start += microseconds
    return {"traceEvents": events, "displayTimeUnit": "ns"}


def chrome_trace(profile: Profile, path: str | os.PathLike[str]) -> None:
    """Write a profile as a JSON file that Perfetto and chrome://tracing open.

    Args:
        profile: What `executable.profile()` gives.
        path: The file to write.

    Example:
        >>> import tempfile
        >>> profile = xb.compile(xb.computation("f32[64]")(lambda x: x * x)).profile(seconds=0.01)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     xb.views.chrome_trace(profile, f"{folder}/trace.json")
    """
    if not isinstance(profile, Profile):
        raise Error(f"chrome_trace takes what executable.profile(...) gives, not {type(profile).__name__}")
    try:
        Path(path).write_text(json.dumps(trace_events(profile)), encoding="utf-8")
    except (OSError, TypeError, ValueError) as error:
        raise Error(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None
