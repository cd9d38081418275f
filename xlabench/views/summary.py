"""Statistics of an array, gathered a chunk at a time so that a large one is never copied."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from xlabench.backends.units import metric_text
from xlabench.core import Array
from xlabench.evaluator.distance import chunks
from xlabench.views.chart import Axis, Box, Chart

_BINS = 40


def as_real(array: Array) -> Array:
    """As float64. A complex number becomes its magnitude."""
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(array) if array.dtype.kind == "c" else array).astype(np.float64)


def _finite(run: Array) -> Array:
    values = as_real(run)
    return values if (finite := np.isfinite(values)).all() else values[finite]


class Summary(NamedTuple):
    """The range, mean, deviation and histogram are those of the finite elements."""

    finite: int
    nans: int
    infinities: int
    zeros: int
    low: float
    high: float
    mean: float
    deviation: float
    histogram: Array


def summarize(array: Array) -> Summary:
    finite = nans = zeros = 0
    low, high = math.inf, -math.inf
    for (run,) in chunks(array):
        kept = _finite(run)
        finite, zeros = finite + kept.size, zeros + int(np.count_nonzero(kept == 0))
        nans += int(np.count_nonzero(np.isnan(run))) if kept.size < run.size else 0
        low, high = float(kept.min(initial=low)), float(kept.max(initial=high))
    histogram = np.zeros(_BINS, np.int64)
    infinities = array.size - finite - nans
    if not finite:
        return Summary(0, nans, infinities, 0, math.nan, math.nan, math.nan, math.nan, histogram)
    # Sums of each value's place in the range neither overflow nor cancel.
    half_span, total, squares = high / 2 - low / 2, 0.0, 0.0
    for (run,) in chunks(array):
        places = (_finite(run) / 2 - low / 2) / (half_span or 1)
        total, squares = total + float(places.sum()), squares + float(np.square(places).sum())
        histogram += np.bincount(np.minimum(places * _BINS, _BINS - 1).astype(np.intp), minlength=_BINS)
    middle = total / finite
    deviation = math.sqrt(max(squares / finite - middle**2, 0)) * 2 * half_span
    return Summary(finite, nans, infinities, zeros, low, high, _between(low, high, middle), deviation, histogram)


def _between(low: float, high: float, share: float) -> float:
    return low * (1 - share) + high * share


def histogram_chart(summary: Summary) -> Chart:
    low, high = (summary.low, summary.high) if summary.finite else (0, 1)
    if low == high:
        boxes = [Box(low, low, 0, summary.finite)]
    else:
        edges = [_between(low, high, i / _BINS) for i in range(_BINS + 1)]
        boxes = [Box(a, b, 0, int(count)) for a, b, count in zip(edges, edges[1:], summary.histogram) if count]
    counts = Axis("elements", 0, max(int(summary.histogram.max()), 2), metric_text, whole=True)
    return Chart(Axis("", low, high), counts, boxes, width=270, height=170)
