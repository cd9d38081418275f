"""Values and time against XLA's own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

from xlabench.backends.registry import DEFAULT
from xlabench.backends.timing import Timing
from xlabench.backends.xla.backend import XlaCpuBackend
from xlabench.core import Literal
from xlabench.interop.conversion import require_jax
from xlabench.investigate.finding import seeded_run
from xlabench.investigate.side_by_side import BackendComparison, compare_backends
from xlabench.ir import Module
from xlabench.ops.options import RunKeywords


@dataclass(frozen=True, eq=False, repr=False)
class XlaCheck(BackendComparison):
    """A module on one of xlabench's backends, and on XLA:CPU."""

    @property
    def result(self) -> Literal | None:
        return self.first.result

    @property
    def xla_result(self) -> Literal | None:
        return self.second.result

    @property
    def time(self) -> Timing | None:
        return self.first.time

    @property
    def xla_time(self) -> Timing | None:
        return self.second.time


def check_against_xla(
    module: Module,
    *arguments: Any,
    backend: str = DEFAULT,
    tolerance: float | None = None,
    seconds: float = 0.3,
    timeout: float = 600,
    flags: Mapping[str, Any] | None = None,
    **options: Unpack[RunKeywords],
) -> XlaCheck:
    """Compare a backend's result and time with those of XLA:CPU. It needs jax.

    Args:
        module: The program.
        *arguments: By default, seeded random ones.
        backend: The one to check.
        tolerance, seconds: As for `compare_backends`.
        timeout: The seconds after which XLA is stopped.
        flags: XLA's, such as `{"xla_allow_excess_precision": False}`.
        **options: The keywords of `evaluate`.

    Returns:
        What `compare_backends` gives, with `.result`, `.xla_result`, `.time` and `.xla_time` too.

    Example:
        >>> xb.check_against_xla(xb.computation("f32[64]")(lambda x: x * x + x), seconds=0.01).agrees
        True
    """
    require_jax("check_against_xla")
    arguments = seeded_run(module, arguments, options).arguments
    backends = backend, XlaCpuBackend(timeout)
    comparison = compare_backends(
        module, *arguments, backends=backends, tolerance=tolerance, seconds=seconds, flags=flags or {}, **options
    )
    return XlaCheck(**vars(comparison))
