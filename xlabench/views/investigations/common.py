"""What the views of findings share."""

from __future__ import annotations

import math
from collections.abc import Iterable

from xlabench.backends.units import error_text
from xlabench.views.chart import Axis
from xlabench.views.markup import Content, Html, code, note

_HOPELESS = 8


def sentence(verdict: str) -> str:
    return f"{verdict[0].upper()}{verdict[1:]}."


def next_steps(*more: Content) -> Html:
    return note(*more, " " if more else "", code("xb.Workbench(…)"), " opens this result.")


def error_axis(label: str, errors: Iterable[float]) -> Axis:
    """Whole decades around some errors."""
    usable = [error for error in errors if 0 < error < math.inf] or [1e-7]
    # An exact value of almost zero gives an error of any size, which must not flatten all the others.
    usable = [min(error, _HOPELESS) for error in usable]
    low, high = math.floor(math.log10(min(usable)) - 0.05), math.ceil(math.log10(max(usable)) + 0.05)
    return Axis(label, 10.0 ** max(low, high - 12), 10.0**high, error_text, log=True)


def on_axis(error: float, axis: Axis) -> float:
    """Zero and infinity stand at the axis's ends."""
    return min(max(error, axis.low), axis.high)
