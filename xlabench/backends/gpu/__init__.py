"""The GPU executor: CUDA kernels and cuBLAS calls, on CuPy or on an emulator."""

import os
from collections.abc import Mapping
from typing import Any

from xlabench.backends.gpu.cards import CARDS, DEFAULT_CARD
from xlabench.backends.gpu.cupy_device import current_gpu, why_no_gpu
from xlabench.backends.gpu.emulator import shared_emulator
from xlabench.backends.gpu.estimates import Report, estimate
from xlabench.backends.gpu.executable import GpuExecutable
from xlabench.backends.gpu.planning import plan_module
from xlabench.ir import Module

__all__ = ["CARDS", "DEFAULT_CARD", "Report", "compile_module", "estimate", "plan_module", "why_no_gpu"]


def compile_module(
    module: Module, *, emulate: bool, donate: frozenset[int], options: Mapping[str, Any], tf32: bool = False
) -> GpuExecutable:
    device = shared_emulator(os.environ.get("XLABENCH_EMULATOR", "")) if emulate else current_gpu()
    return GpuExecutable(module, donate, options, device, tf32=tf32)
