"""Repeated measurements, and the profile that is made of them."""

from __future__ import annotations

import math
import numbers
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from xlabench.analysis.rollup import RolledUp
from xlabench.backends.units import bytes_text, metric_text, percent_text, seconds_text, text_table
from xlabench.core import Displayable, Error, plural
from xlabench.ir import Instruction, Module

_ROWS_SHOWN = 30
_MIN_RUNS, _MAX_RUNS = 3, 200

T = TypeVar("T")


def repeat(measure: Callable[[], T], seconds: float) -> list[T]:
    """Several measurements, but only one of something that alone takes far longer than allowed."""
    began, results = time.perf_counter(), [measure()]
    while len(results) < _MAX_RUNS:
        if time.perf_counter() - began > (seconds if len(results) >= _MIN_RUNS else 10 * seconds):
            break
        results.append(measure())
    return results


def check_seconds(seconds: object) -> None:
    if not (isinstance(seconds, numbers.Real) and 0 <= float(seconds) < math.inf):
        raise Error(f"seconds must be a finite number of at least 0, got {seconds!r}")


@dataclass(frozen=True, repr=False)
class Timing:
    """The seconds that something took in each of several runs."""

    samples: tuple[float, ...]

    @cached_property
    def median(self) -> float:
        return statistics.median(self.samples)

    @cached_property
    def quartiles(self) -> tuple[float, float]:
        if len(self.samples) < 2:
            return self.median, self.median
        low, _, high = statistics.quantiles(self.samples, n=4, method="inclusive")
        return low, high

    @property
    def spread(self) -> float:
        """Half the distance between the quartiles."""
        return (self.quartiles[1] - self.quartiles[0]) / 2

    def __repr__(self) -> str:
        return f"{seconds_text(self.median)} ± {seconds_text(self.spread)}"


@dataclass(frozen=True)
class Roofline:
    """The most that a device was measured to do in a second."""

    flops: float
    """In f32 multiply-adds, each of which counts as two."""
    bandwidth: float
    """Bytes moved, when no cache holds them."""
    cache_bandwidths: tuple[tuple[int, float], ...] = ()
    """The same for less data, as (bytes touched, bandwidth) in rising size."""

    def seconds(self, flops: float, bytes_accessed: float) -> float:
        """The least time in which one kernel could do this work."""
        rate = next((rate for size, rate in self.cache_bandwidths if bytes_accessed <= size), self.bandwidth)
        return max(flops / self.flops, bytes_accessed / rate)


@dataclass(frozen=True)
class KernelProfile:
    """One kernel. Its time, FLOPs and bytes are summed over its launches in one run."""

    instruction: Instruction
    time: Timing
    launches: int
    flops: int
    bytes_accessed: int
    is_fallback: bool = False
    is_inserted: bool = False
    """Whether it is a copy that lowering made for the instruction, and not the instruction's own work."""
    roofline_share: float | None = None
    """The least time that the roofline allows, over the time taken."""

    @property
    def name(self) -> str:
        return f"copy for {self.instruction.name}" if self.is_inserted else self.instruction.name


@dataclass(frozen=True, eq=False, repr=False)
class Profile(RolledUp[float], Displayable):
    """Where a run's time goes. `profile["name"]` is one instruction's kernel."""

    module: Module
    backend: str
    total: Timing
    """Whole calls, timed apart from the kernels."""
    kernels: tuple[KernelProfile, ...]
    """In program order."""
    roofline: Roofline | None
    note: str = ""
    """What a reader must know about these times."""

    @property
    def slowest(self) -> list[KernelProfile]:
        """The kernels, the slowest first."""
        return sorted(self.kernels, key=lambda kernel: -kernel.time.median)

    def figures(self) -> list[tuple[Instruction, float]]:
        """Each kernel's median seconds."""
        return [(kernel.instruction, kernel.time.median) for kernel in self.kernels]

    def __getitem__(self, key: str | Instruction) -> KernelProfile:
        instruction = self.module[key]
        found = [kernel for kernel in self.kernels if kernel.instruction == instruction]
        if not found:
            raise Error(f"%{instruction.name} did not run as a kernel of its own")
        return min(found, key=lambda kernel: kernel.is_inserted)

    def __repr__(self) -> str:
        def row(kernel: KernelProfile) -> tuple[object, ...]:
            work = f"{kernel.launches:,}", metric_text(kernel.flops), bytes_text(kernel.bytes_accessed)
            share = "" if kernel.roofline_share is None else percent_text(kernel.roofline_share)
            remark = "(fallback)" if kernel.is_fallback else ""
            return kernel.name, kernel.time, *work, share, str(kernel.instruction.shape)[:48], remark

        title = f"{self.module.name} on {self.backend}: {self.total} a call, {plural(len(self.kernels), 'kernel')}"
        columns = "kernel", ">time", ">launches", ">FLOPs", ">bytes", ">roofline", "shape", ""
        return "\n".join([title, text_table(columns, list(map(row, self.slowest)), _ROWS_SHOWN), self.note]).rstrip()
