"""Every plot as a matplotlib figure."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from xlabench.backends.comparison import Comparison
from xlabench.backends.memory_report import Memory
from xlabench.backends.timing import Profile
from xlabench.core import Array, Error, Literal
from xlabench.views.chart import Chart
from xlabench.views.heatmap import color_range, facets
from xlabench.views.memory import memory_chart
from xlabench.views.summary import histogram_chart, summarize
from xlabench.views.timings import comparison_chart, kernels_chart, roofline_chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Plots = Mapping[str, Callable[[], Any]]
"""Each gives a Chart, or a figure that no Chart can describe."""


@functools.singledispatch
def plots(subject: object) -> Plots:
    """The plots that an object has, by name, the usual one first."""
    raise Error(f"a {type(subject).__name__} has no plot, unlike a Literal, a memory plan, a profile or xb.compare's")


@plots.register(Literal)
@plots.register(np.ndarray)
def _array(value: Literal | Array) -> Plots:
    if (array := np.asarray(Literal.of(value))).size == 0:
        raise Error("an array with no elements has no plot")
    return {"heatmap": lambda: _heatmap(array), "histogram": lambda: histogram_chart(summarize(array))}


@plots.register
def _memory(memory: Memory) -> Plots:
    return {"buffers": lambda: memory_chart(memory)}


@plots.register
def _profile(profile: Profile) -> Plots:
    roofline = {"roofline": lambda: roofline_chart(profile, roof)} if (roof := profile.roofline) else {}
    return {"kernels": lambda: kernels_chart(profile), **roofline}


@plots.register
def _comparison(comparison: Comparison) -> Plots:
    return {"times": lambda: comparison_chart(comparison)}


def _heatmap(array: Array) -> Figure:
    from xlabench.views.chart_figure import heatmap_figure

    shown, _ = facets(array, summarize(array))
    return heatmap_figure(shown, *color_range(shown))


def plot(subject: object, kind: str | None = None) -> Figure:
    """Draw a value or a result as a matplotlib figure, to restyle or save.

    Args:
        subject: A Literal, an array, a memory plan, a profile, a comparison, or an investigation's result with a chart.
        kind: "heatmap" or "histogram" for a value, and "kernels" or "roofline" for a profile. By default, the first.

    Returns:
        A `Figure`, which pyplot does not hold on to.

    Example:
        >>> figure = xb.views.plot(np.eye(4), "histogram")
        >>> _ = figure.axes[0].set_title("The identity")
    """
    from xlabench.views.chart_figure import chart_figure

    known = plots(subject)
    if kind is not None and kind not in list(known):
        raise Error(f"the plots of this {type(subject).__name__} are {', '.join(known)}, not {kind!r}")
    drawn = known[kind or next(iter(known))]()
    return chart_figure(drawn) if isinstance(drawn, Chart) else drawn
