"""Which of two programs is faster."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass
from functools import cached_property

from xlabench.backends.timing import Timing
from xlabench.core import Displayable

_CONFIDENCE = 0.99
_NOISE_FLOOR = 1.03
"""Where buffers and code happen to lie moves the same program's time by about this much."""


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayable):
    """Two programs timed in turns: sample n of each is from round n."""

    names: tuple[str, str]
    a: Timing
    b: Timing

    @cached_property
    def _ratios(self) -> list[float]:
        return sorted(a / b for a, b in zip(self.a.samples, self.b.samples))

    @property
    def speedup(self) -> float:
        """The median of a's time over b's: above 1, b is faster."""
        return statistics.median(self._ratios)

    @property
    def interval(self) -> tuple[float, float]:
        """Where the speedup lies with 99% confidence, by the sign test. Too few rounds leave it unbounded."""
        rounds, tail, outside = len(self._ratios), 0, 0
        while (tail := tail + math.comb(rounds, outside)) / 2**rounds <= (1 - _CONFIDENCE) / 2:
            outside += 1
        return (self._ratios[outside - 1], self._ratios[-outside]) if outside else (0.0, math.inf)

    @property
    def is_measurable(self) -> bool:
        low, high = self.interval
        return low > _NOISE_FLOOR or high < 1 / _NOISE_FLOOR

    @property
    def verdict(self) -> str:
        if not self.is_measurable:
            return "no measurable difference"
        faster, slower = self.names[::-1] if self.speedup > 1 else self.names
        return f"{faster} is {max(self.speedup, 1 / self.speedup):.2f} times as fast as {slower}"

    def __repr__(self) -> str:
        times = f"{self.names[0]}: {self.a}, {self.names[1]}: {self.b}"
        return f"{self.verdict} ({times}; {len(self.a.samples)} rounds)"
