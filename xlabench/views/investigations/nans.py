"""The story of a NaN, in the order in which it happened."""

from __future__ import annotations

import math

from xlabench.backends.units import number_text
from xlabench.core import Error
from xlabench.investigate.nan.report import CallSite, FirstNan, Growth, Occurrence
from xlabench.ir import Instruction, Source
from xlabench.views import colors
from xlabench.views.chart import Axis, Chart, Dot, Key, Line
from xlabench.views.chart_svg import chart_html
from xlabench.views.figures import Plots, plots
from xlabench.views.hlo import line_html, listing
from xlabench.views.investigations.common import next_steps
from xlabench.views.links import link, source_label
from xlabench.views.literal import index_text
from xlabench.views.markup import Content, Html, chip, clip, code, heading, join, note, table, tag
from xlabench.views.page import render

_SERIES, _DOTS = 5, 40


@render.register
def _first_nan(nan: FirstNan) -> Html:
    cause: Content = None
    if nan.infinity:
        cause = _story("The infinity behind it comes from", nan.infinity)
    elif nan.cause and not nan.zero:
        cause = _title("The operand at fault is", nan.cause, nan.cause.source), listing(line_html(nan.cause))
    verb = {"parameter": "comes in as", "constant": "is written in"}.get(nan.instruction.opcode, "is made by")
    where = "" if nan.device is None else f" on device {nan.device}"
    return join(
        note(chip("compiled only", "warn"), " ", nan.caveat.capitalize(), ".") if nan.because else None,
        _story(f"The first NaN{where} {verb}", nan),
        cause,
        _story("The zero comes from", nan.zero) if nan.zero else None,
        _growth(nan.growth) if nan.growth else None,
        next_steps(),
    )


def _story(words: str, made: Occurrence) -> Content:
    return _title(words, made.instruction, made.source, made.whereabouts), _occurrence(made)


def _title(words: str, instruction: Instruction, source: Source | None, whereabouts: str = "") -> Html:
    text = instruction.source_text if source == instruction.source else ""
    title = heading((words, " ", link(instruction), source_label(source)), whereabouts)
    return join(title, note(text and code(clip(text, 160))))


def _growth(growth: Growth) -> Content:
    return heading(("How the state of ", link(growth.loop), " grew")), chart_html(growth_chart(growth))


def growth_chart(growth: Growth) -> Chart:
    """The arrays that grew most."""
    series = {
        name: [(step, size) for step, size in zip(growth.iterations, sizes) if 0 < size < math.inf]
        for name, sizes in growth.largest.items()
    }
    grown = sorted(filter(series.__getitem__, series), key=lambda name: series[name][0][1] / series[name][-1][1])
    shown = dict(zip(grown, colors.SERIES[:_SERIES]))
    sizes = [size for name in shown for _, size in series[name]] or [1]
    low, high = math.floor(math.log10(min(sizes))), math.floor(math.log10(max(sizes))) + 1
    y = Axis("largest magnitude", 10.0 ** max(low, -300), 10.0 ** min(high, 308), log=True)
    dots = [
        Dot(*point, color, hint=f"{name}, iteration {point[0]}")
        for name, color in shown.items()
        for point in series[name][:: len(series[name]) // _DOTS + 1]
    ]
    keys = [Key(clip(name, 40), color) for name, color in shown.items()]
    x = Axis("iteration", 0, max(growth.iterations) + 1, whole=True)
    return Chart(x, y, [*(Line(series[name]) for name in shown), *dots], keys, height=200)


@plots.register
def _plots(nan: FirstNan) -> Plots:
    if (growth := nan.growth) is None:
        raise Error("this NaN is in no loop whose state changes, so there is nothing to plot")
    return {"growth": lambda: growth_chart(growth)}


@render.register
def _occurrence(made: Occurrence) -> Html:
    rows = [(link(each.instruction), _index(each.index), _value(each.value)) for each in made.operands]
    rows.append((join("→ ", link(made.instruction)), _index(made.index), _value(made.value)))
    path = [(" › ", _call(call)) for call in made.call_path]
    return join(
        note("In ", code(made.instruction.module.entry_name), path) if path else None,
        listing(line_html(made.instruction)),
        table(("instruction", "element", ">value"), rows, limit=20),
    )


def _index(index: tuple[int, ...] | None) -> str:
    return "" if index is None else index_text(index) if index else "scalar"


def _call(call: CallSite) -> Content:
    return link(call.instruction), None if call.iteration is None else (" ", chip(f"iteration {call.iteration}"))


def _value(value: complex | None) -> Content:
    if value is None:
        return None
    text = number_text(value, 6)
    return tag("b.bad", text) if "NaN" in text or "∞" in text else text
