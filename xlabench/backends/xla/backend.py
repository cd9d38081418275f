"""XLA:CPU and XLA:GPU as backends."""

from __future__ import annotations

import functools
import numbers
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from xlabench.backends.backend import Backend, Estimate, Liberty
from xlabench.backends.executable import Executable
from xlabench.backends.gpu.cards import CARDS, DEFAULT_CARD, Card, find_card
from xlabench.backends.memory_report import Memory
from xlabench.backends.options import CompileOptions
from xlabench.backends.xla.callbacks import with_callbacks
from xlabench.backends.xla.compiled import XlaResult, compiled_by_xla
from xlabench.backends.xla.estimates import estimate_on
from xlabench.backends.xla.executable import DescribedExecutable, XlaExecutable
from xlabench.backends.xla.targets import find_target
from xlabench.core import Error, did_you_mean
from xlabench.evaluator import run_options
from xlabench.interop.compilation import program_of
from xlabench.interop.conversion import why_no_jax
from xlabench.interop.server import devices
from xlabench.interop.server.messages import Flag
from xlabench.interop.worker import TIMEOUT_SECONDS, WORKER
from xlabench.ir import Module
from xlabench.ops import RunOptions
from xlabench.passes.pipeline import optimize
from xlabench.passes.stages import Stage
from xlabench.spmd.partitioning import partition_count, ready_for_xla
from xlabench.text import parse

_SMALLEST = "HloModule probe\nENTRY main { x = f32[] parameter(0)  ROOT y = f32[] negate(x) }"


class XlaDevice(NamedTuple):
    """What XLA is to compile for."""

    card: Card | None = None
    target_config: str | None = None
    """None for this machine's own."""


class XlaCpuBackend(Backend):
    name = "xla-cpu"
    keywords: ClassVar[tuple[str, ...]] = ("passes", "off", "donate", "flags")
    platform: ClassVar[Literal["cpu", "cuda"]] = "cpu"
    has_own_passes = True
    liberties = tuple(Liberty)

    def __init__(self, timeout: float = TIMEOUT_SECONDS) -> None:
        self._timeout = timeout
        self._passes: dict[XlaDevice, dict[str, None]] = {}
        """The names that XLA has been seen to run."""

    def why_unavailable(self) -> str | None:
        lacking = why_no_jax()
        return lacking and f"the {self.name} backend needs {lacking}"

    def device(self, options: CompileOptions, count: int) -> XlaDevice:
        return XlaDevice()

    def stages(self, module: Module, options: CompileOptions) -> Sequence[Stage]:
        """Those that ran, so none that is switched off."""
        return self._compiled(module, options, run_options(module, {})).result.stages

    def compile(self, module: Module, options: CompileOptions, defaults: RunOptions) -> Executable:
        return self._compiled(module, options, defaults)

    def memory(self, module: Module, options: CompileOptions) -> Memory:
        return self._compiled(module, options, run_options(module, {})).result.memory

    def _compiled(self, module: Module, options: CompileOptions, defaults: RunOptions) -> XlaExecutable:
        if reason := self.why_unavailable():
            raise Error(reason)
        if options.passes:
            module = optimize(module, options.passes, self.target)
        if defaults.partitions > 1 and not module.is_partitioned:  # The caller gives each device its own arguments.
            module = _as_partitioned(module, defaults.partitions)
        module = ready_for_xla(module)
        partitions = partition_count(module)
        device = self.device(options, partitions * defaults.replicas)
        served = {*defaults.custom_calls, *(module.function.callbacks if module.function else ())}
        calling, calls = with_callbacks(module, () if device.target_config else served, self.target)

        def result(off: Collection[str], of: Module = calling) -> XlaResult:
            flags = _checked(options.flags)
            if device.target_config:  # What a custom call does is of no matter to a card that is not there.
                flags.setdefault("xla_gpu_mock_custom_calls", True)
            counts = {"replicas": defaults.replicas, "partitions": partitions, "callbacks": len(calls)}
            program = program_of(
                of, self.platform, device.target_config, donate=options.donate, off=off, flags=flags, **counts
            )
            made = compiled_by_xla(of, program, self._timeout)
            known.update(dict.fromkeys(name for each in made.compilation.passes for name in (each.name, each.pipeline)))
            return made

        # XLA accepts any name, and runs some passes only for some modules.
        known = self._passes.setdefault(device, {})
        if options.off - known.keys():
            result((), parse(_SMALLEST))
        if options.off - known.keys():
            result(())
        for name in sorted(options.off - known.keys()):
            raise Error(f"XLA runs no pass {name!r} here{did_you_mean(name, known) or '; see .dump.stages'}")
        kind = DescribedExecutable if device.target_config else XlaExecutable
        return kind(module, result(options.off), options, defaults, calls, device.card)


class XlaGpuBackend(XlaCpuBackend):
    name = "xla-gpu"
    target = "gpu"
    keywords = (*XlaCpuBackend.keywords, "card")
    cards = tuple(CARDS)
    platform = "cuda"
    liberties = Liberty.MULTIPLY_ADD, Liberty.EXCESS_PRECISION

    def why_unavailable(self) -> str | None:
        found = devices.cuda_compiler()
        if found and (found[1] or devices.may_have_gpus()):
            return super().why_unavailable()
        install = "pip install jax jax-cuda12-pjrt nvidia-cuda-nvcc-cu12"
        return f"the xla-gpu backend needs jax and XLA's CUDA compiler; on Linux, install them with: {install}"

    def why_not_timed(self) -> str | None:
        return self.why_unavailable() or (None if _real_gpus() else "this machine has no GPU that JAX can use")

    def device(self, options: CompileOptions, count: int) -> XlaDevice:
        """This machine's own GPUs, if there are enough of the kind asked for."""
        real = _real_gpus()
        own = next((card for name, card in CARDS.items() if real and re.search(rf"\b{name}\b", real[0])), None)
        card, config = find_target(options.card or (own or find_card(DEFAULT_CARD)).name)
        return XlaDevice(card, None if len(real) >= count and (options.card is None or card is own) else config)

    def estimate(self, module: Module, options: CompileOptions) -> Estimate:
        executable = self._compiled(module, options, run_options(module, {}))
        assert executable.card
        return estimate_on(executable.module, executable.card)


@functools.cache
def _real_gpus() -> list[str]:
    return WORKER.call("devices.real_gpu_names").result if devices.may_have_gpus() else []


def _as_partitioned(module: Module, count: int) -> Module:
    entry = replace(module.entry_body, name=f"{module.entry_name}_spmd")
    bodies = {name: body for name, body in module.bodies.items() if name != module.entry_name} | {entry.name: entry}
    extras = dict(module.extras) | {"num_partitions": str(count)}
    return replace(module, bodies=bodies, entry_name=entry.name, extras=tuple(extras.items()))


def _checked(flags: Mapping[str, Any]) -> dict[str, Flag]:
    checked: dict[str, Any] = {}
    for name, value in flags.items():
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(name, str) or not isinstance(value, str | numbers.Real | np.bool_):
            raise Error(f"a flag has a name and a bool, a number or a string, unlike {name!r}: {value!r}")
        checked[name.removeprefix("--")] = value.item() if isinstance(value, np.generic) else value
    if "xla_dump_to" in checked:  # The worker stays in the folder that it began in.
        checked["xla_dump_to"] = os.path.abspath(checked["xla_dump_to"])
    return checked
