"""The figures that are always visible, each with its change from the baseline."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from xlabench.backends.timing import Profile, Timing
from xlabench.backends.units import bytes_text, percent_text, seconds_text
from xlabench.evaluator.distance import Distance
from xlabench.views.hlo import unfused_count
from xlabench.views.markup import Content, Html, join, measured, note, tag
from xlabench.widgets.inputs import button
from xlabench.widgets.scene import Missing, Scene
from xlabench.widgets.stages import Shown

_NOISE = 0.05
"""Times that were not taken in turns drift by about this much."""


def _copies(scene: Scene, shown: Shown) -> int:
    return sum(node.opcode == "copy" for node in shown.module.nodes)


def _peak(scene: Scene, shown: Shown) -> int:
    return scene.plan(shown).peak_bytes


class EstimatedTime(NamedTuple):
    seconds: float
    card: str


def _time(scene: Scene, shown: Shown) -> Timing | EstimatedTime:
    times = scene.times(shown)
    return times.total if isinstance(times, Profile) else EstimatedTime(times.seconds, times.card.name)


def _error(scene: Scene, shown: Shown) -> Distance:
    return scene.run(scene.experiments.error(scene.runnable(shown)))


def _moved(is_up: bool, text: str) -> Html:
    return tag("span.bad" if is_up else "span.good", "▲ " if is_up else "▼ ", text)


def _ratio(now: float, before: float) -> str:
    return f"{now / before:.3g}×" if now >= 2 * before else percent_text(abs(now / before - 1))


def _amount_change(now: int, before: int, show: Callable[[int], str]) -> Content:
    if now == before:
        return "same"
    has_ratio = now and before and abs(now - before) * 1000 >= before
    return _moved(now > before, show(abs(now - before)) + (f" ({_ratio(now, before)})" if has_ratio else ""))


def _time_change(now: Timing | EstimatedTime, before: Timing | EstimatedTime) -> Content:
    if isinstance(now, Timing) and isinstance(before, Timing):
        slower, faster = sorted((now, before), key=lambda timing: -timing.median)
        is_noise = slower.quartiles[0] <= faster.quartiles[1] * (1 + _NOISE)
        return "within noise" if is_noise else _pace(now.median, before.median)
    if not isinstance(now, Timing) and not isinstance(before, Timing):
        return _pace(now.seconds, before.seconds) if abs(now.seconds - before.seconds) > 0.005 * now.seconds else "same"
    return "baseline was " + ("estimated" if isinstance(now, Timing) else "measured")


def _pace(now: float, before: float) -> Content:
    ratio = f"{max(now, before) / min(now, before):.3g}× " if now and before else ""
    return _moved(now > before, ratio + ("slower" if now > before else "faster"))


def _error_change(now: Distance, before: Distance) -> Content:
    if str(now) == str(before):
        return "same"
    if now.mismatched == before.mismatched and before.relative / 2 < now.relative < before.relative * 2:
        return f"was {before}"
    return _moved((now.mismatched, now.relative) > (before.mismatched, before.relative), f"was {before}")


def _time_text(time: Timing | EstimatedTime) -> Content:
    if not isinstance(time, Timing):
        return seconds_text(time.seconds), tag("small", f" {time.card} estimate")
    return seconds_text(time.median), tag("small", f" ± {seconds_text(time.spread)}")


class Figure(NamedTuple):
    name: str
    label: str
    hint: str
    find: Callable[[Scene, Shown], Any]
    show: Callable[[Any], Any] = "{:,}".format
    change: Callable[[Any, Any], Content] | None = None
    """For one that is measured, and so varies from run to run. Any other is an amount."""


_COUNTED = (
    Figure("instructions", "Instructions", "A fusion counts as one", lambda _, shown: unfused_count(shown.module)),
    Figure("kernels", "Kernels", "In the plan that runs", lambda scene, shown: scene.plan(shown).kernel_count),
    Figure("copies", "Copies", "Copy instructions, fused or not", _copies),
    Figure("peak_bytes", "Peak memory", "The most that is live at once, with arguments and results", _peak, bytes_text),
)
_OF_DEVICES = (
    Figure("collectives", "Collectives", "In each device's program", lambda *at: len(Scene.traffic(*at).collectives)),
    Figure("sent_bytes", "Sent", "By each device, in one run", lambda *at: Scene.traffic(*at).sent_bytes, bytes_text),
)
_MEASURED = (
    Figure("time", "Time", "The median call, and half the range of the quartiles", _time, _time_text, _time_change),
    Figure("error", "Error", "Relative L2, against the original in the evaluator", _error, str, _error_change),
)


def figures_of(scene: Scene) -> tuple[Figure, ...]:
    """In the order in which they are worked out."""
    return *_COUNTED, *(_OF_DEVICES if scene.has_devices else ()), *_MEASURED


def _qualifier(scene: Scene, figure: Figure) -> str:
    """What must be said of a figure that is not quite of what is shown."""
    shown = scene.shown
    if figure.name == "error" and scene.runs_in_evaluator(shown):
        return "in the evaluator"
    if figure.name == "time" and isinstance(times := scene.times(shown), Profile):
        return "" if times.backend == shown.state.backend else f"in the {times.backend}"
    return "a device" if figure.name in ("peak_bytes", "sent_bytes") and scene.has_devices else ""


def _cell(scene: Scene, figure: Figure, is_baseline: bool) -> Html:
    value: Content
    change: Content = None
    qualifier = ""
    try:
        now, qualifier = figure.find(scene, scene.shown), _qualifier(scene, figure)
    except Missing as missing:
        value = tag("span.muted", "…" if missing.why == "pending" else "–")
        if missing.why == "on request":
            change = button("Run", "run", hint=missing.message)
        elif missing.why != "pending":
            change = tag("span.bad" if missing.why == "failed" else "span", missing.why, title=missing.message)
    else:
        value = figure.show(now)
        compare = figure.change or functools.partial(_amount_change, show=figure.show)
        with contextlib.suppress(Missing):
            change = None if is_baseline else compare(now, figure.find(scene, scene.baseline))
    content = join(tag("div.xb-value", value), tag("div.xb-change", change or "\N{NO-BREAK SPACE}"))
    label = tag("div.xb-label", f"{figure.label}, {qualifier}" if qualifier else figure.label)
    return tag("td", label, measured(content) if figure.change else content, title=figure.hint, data_figure=figure.name)


def strip_html(scene: Scene) -> Html:
    shown = scene.shown
    now, pinned = ((each.module, each.program, each.state.target) for each in (shown, scene.baseline))
    is_baseline = now == pinned
    cells = [_cell(scene, figure, is_baseline) for figure in figures_of(scene)]
    pin = button("Pin as baseline", "pin", hint="Measure changes from what is shown now", disabled=is_baseline)
    remark = tag("div.xb-change", "this is the baseline" if is_baseline else "▲▼ from the baseline")
    is_midway = scene.stages.has_more(shown.state) and shown.state.stage is not None
    caveat = note(f"From Kernels on, the figures are those after all of {shown.state.backend}'s passes.")
    return join(tag("table.xb-strip", tag("tr", cells, tag("td.xb-pin", pin, remark))), caveat if is_midway else None)
