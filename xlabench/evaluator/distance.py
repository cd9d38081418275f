"""How far apart two results are."""

import math
import typing
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xlabench.core import Array


class Distance(NamedTuple):
    relative: float
    """The L2 norm of the difference over that of the reference, where both are finite."""
    unequal: int
    mismatched: int
    """Elements where a NaN or an infinity meets anything else."""

    @property
    def error(self) -> float:
        """As one number, which a mismatched element makes infinite."""
        return math.inf if self.mismatched else self.relative

    def __str__(self) -> str:
        if self.mismatched:
            return f"{self.mismatched:,} NaN or ∞"
        return f"{self.relative:.2g}".replace("e-0", "e-").replace("inf", "+∞") if self.unequal else "none"


def chunks(*arrays: Array, order: typing.Literal["C", "K"] = "K") -> Iterator[tuple[Array, ...]]:
    """Matching runs of the elements of arrays of one shape."""
    for run in np.nditer(arrays, ["external_loop", "buffered", "zerosize_ok"], buffersize=1 << 16, order=order):
        yield run if isinstance(run, tuple) else (run,)


def as_double(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def distance(actual: Sequence[Array], reference: Sequence[Array]) -> Distance:
    """Between two lists of arrays with the same dimensions."""
    error = norm = 0.0
    unequal = mismatched = 0
    for pair in zip(actual, reference, strict=True):
        for run, reference_run in chunks(*pair):
            with np.errstate(invalid="ignore"):
                a, b = as_double(run), as_double(reference_run)
                differs = run != reference_run if run.dtype == reference_run.dtype else a != b
            if not (finite := np.isfinite(a) & np.isfinite(b)).all():
                differs &= ~(np.isnan(a) & np.isnan(b))
                mismatched += int(np.count_nonzero(differs & ~finite))
                a, b = a[finite], b[finite]
            unequal += int(np.count_nonzero(differs))
            error, norm = math.hypot(error, _norm(a / 2 - b / 2)), math.hypot(norm, _norm(b) / 2)
    return Distance(error / norm if norm else math.inf if error else 0, unequal, mismatched)


def _norm(values: Array) -> float:
    sizes = np.abs(values)
    largest = float(sizes.max(initial=0))
    return largest * math.sqrt(np.square(sizes / largest).sum()) if largest else 0
