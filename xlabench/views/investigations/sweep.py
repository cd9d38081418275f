"""The trade-offs among the points of a grid."""

from __future__ import annotations

from collections.abc import Sequence

from xlabench.backends.units import bytes_text, seconds_text
from xlabench.core import plural
from xlabench.investigate.sweeps import Point, Sweep
from xlabench.views import colors
from xlabench.views.chart import Axis, Chart, Dot, Key
from xlabench.views.chart_svg import chart_html
from xlabench.views.figures import Plots, plots
from xlabench.views.investigations.common import error_axis, next_steps, on_axis
from xlabench.views.markup import Content, Html, beside, chip, clip, code, heading, join, measured, table, tag
from xlabench.views.page import render

_KEYS = (Key("best trade-off", colors.GREEN), Key("beaten by another point", colors.GREY))


def trade_off_chart(sweep: Sweep, against: str) -> Chart:
    """Time against "error" or "memory". A label is the point's number in the table."""
    best, placed = sweep.best, [(n, point, f) for n, point in enumerate(sweep.points) if (f := point.figures)]
    errors, times, peaks = zip(*(figures for *_, figures in placed)) if placed else ((1,), (1,), (1,))
    label = "estimated time" if "estimated time" in sweep.headings else "time for a call"
    x = Axis(label, 0, 1.1 * max(times), seconds_text)
    y = Axis("peak memory", 0, 1.15 * max(*peaks, 1), bytes_text, base=2, whole=True)
    if against == "error":
        y = error_axis("relative L2 error", errors)
    dots = []
    for number, point, (error, time, peak) in placed:
        height, is_best = on_axis(error, y) if against == "error" else peak, point in best
        color, label = _KEYS[not is_best].color, str(number) if is_best or len(placed) <= 12 else ""
        dots.append(Dot(time, height, color, label, f"{number}: {point!r}", hollow=not is_best))
    return Chart(x, y, sorted(dots, key=lambda dot: not dot.hollow), _KEYS if against == "error" else (), 430, 220)


@plots.register
def _plots(sweep: Sweep) -> Plots:
    return {"error": lambda: trade_off_chart(sweep, "error"), "memory": lambda: trade_off_chart(sweep, "memory")}


def _cells(point: Point, headings: Sequence[str], is_best: bool) -> Sequence[Content]:
    labels = [tag("span", clip(label, 48), title=label) for label in point.labels.values()]
    remark: Content = chip("★ best", "good") if is_best else "" if point.was_tried else chip("not tried")
    if point.problem:
        remark = chip("failed", "bad"), " ", clip(point.problem, 160)
    return *labels, *(point.texts.get(name, "") for name in headings), remark


@render.register
def _sweep(sweep: Sweep) -> Html:
    best, failed, headings = sweep.best, len(sweep.failed), sweep.headings
    rows = [(str(number), *_cells(point, headings, point in best)) for number, point in enumerate(sweep.points)]
    drawn = ("error", "memory") if "error" in headings else ("memory",) if headings else ()
    charts = [chart_html(trade_off_chart(sweep, against)) for against in drawn]
    columns = (">", *sweep.points[0].labels, *(f">{name}" for name in headings), "")
    count = plural(len(rows), "point") + (f", of which {failed:,} failed" if failed else "")
    advice = "No point beats a best one in all of error, time and memory. ", code(".points[i]"), " is one point."
    body = measured(beside(*charts), table(columns, rows))
    return join(heading(sweep.run.module.name, count), body, next_steps(advice))
