"""What a backend is."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, Protocol

from xlabench.backends.checks import SMALL_PROGRAM, check, program
from xlabench.backends.executable import Executable
from xlabench.backends.interpreted import InterpretedExecutable
from xlabench.backends.memory_report import Memory
from xlabench.backends.options import CompileOptions
from xlabench.backends.taps import See, tapped
from xlabench.backends.timing import Profile
from xlabench.core import Error, Literal
from xlabench.evaluator import Run, check_runnable
from xlabench.ir import Instruction, Module
from xlabench.ops import RunOptions
from xlabench.passes.base import Pass
from xlabench.passes.pipeline import enabled, resolve, with_partitioning
from xlabench.passes.spmd_partitioning import SpmdPartitioning
from xlabench.passes.stages import Stage, pass_stages


class Estimate(Protocol):
    """A model's figure for the time on a device that is not there. It displays itself."""

    @property
    def seconds(self) -> float: ...

    @property
    def card(self) -> Any:
        """One of `gpu.cards`."""

    @property
    def notes(self) -> Sequence[str]:
        """What it leaves out."""

    def as_profile(self) -> Profile:
        """For the drawings that a measured profile has. It must never reach the user as one."""


class Liberty(enum.Enum):
    """A way in which a compiler's arithmetic departs from the evaluator's."""

    MULTIPLY_ADD = "a fused multiply-add"
    FLUSH = "a subnormal flushed to zero"
    EXCESS_PRECISION = "excess precision"


class Backend:
    """A compiler and what runs its code. One that uses xlabench's passes needs only `build` and `assign_buffers`."""

    name: ClassVar[str]
    target: ClassVar[str] = "cpu"
    """The kind of device, which chooses the default passes and layouts."""
    keywords: ClassVar[tuple[str, ...]] = ("passes", "off", "donate")
    """The fields of `CompileOptions` that it takes."""
    cards: ClassVar[tuple[str, ...]] = ()
    """What `card` may name."""
    has_own_passes: ClassVar[bool] = False
    """Whether compiling runs a pipeline of its own, after any of xlabench's passes."""
    runs_any_target: ClassVar[bool] = False
    """Whether it runs what the passes make for any kind of device."""
    liberties: ClassVar[tuple[Liberty, ...]] = ()

    def why_unavailable(self) -> str | None:
        """Why it cannot run programs on this machine, if it cannot."""
        return None

    def why_not_timed(self) -> str | None:
        """Why a run here would not give its device's time, so that an estimate must stand in."""
        return self.why_unavailable()

    def describe_device(self) -> str:
        """What a bug report should say of the device, beyond the machine's kind."""
        return ""

    def checks(self) -> dict[str, Callable[[], None]]:
        """Quick runs by name, each of which raises if the backend does not work on this machine."""

        def run() -> None:
            module, arguments = program(SMALL_PROGRAM)
            check(module, arguments, self.compile(module, CompileOptions(), RunOptions()))

        return {"a small program": run}

    def passes(self, options: CompileOptions) -> list[Pass]:
        return resolve(options.passes, self.target)

    def stages(self, module: Module, options: CompileOptions) -> Sequence[Stage]:
        """The input, and the module after each pass."""
        passes = with_partitioning(module, self.passes(options))
        return pass_stages(module, enabled(passes, options.off))

    def compile(self, module: Module, options: CompileOptions, defaults: RunOptions) -> Executable:
        if defaults.partitions > 1 and with_partitioning(module, ()):  # The caller says what each partition takes.
            options = dataclasses.replace(options, off=options.off | {SpmdPartitioning.name})
        stages = self.stages(module, options)
        module = stages[-1].module
        check_runnable(module)
        if _is_dynamic(module) or defaults.device_count > 1 or module.is_partitioned:
            if reason := self.why_unavailable():
                raise Error(reason)
            executable: Executable = InterpretedExecutable(module, options, defaults, instead_of=self.name)
        else:
            executable = self.build(module, options, defaults)
        executable.stages = stages
        executable.assign_buffers = lambda: self.assign_buffers(module, options.donate | module.donated)
        return executable

    def build(self, module: Module, options: CompileOptions, defaults: RunOptions) -> Executable:
        """Compile a module of static sizes, for one device, after its passes."""
        raise NotImplementedError

    def memory(self, module: Module, options: CompileOptions) -> Memory:
        """That of what `compile` would give. A module that is scheduled already needs no pass."""
        if options.passes is not None or options.off or not module.header.is_scheduled:
            module = self.stages(module, options)[-1].module
        return self.assign_buffers(module, options.donate | module.donated)

    def assign_buffers(self, module: Module, donated: frozenset[int]) -> Memory:
        """The memory of a module after its passes."""
        raise NotImplementedError

    def estimate(self, module: Module, options: CompileOptions) -> Estimate:
        """The time of what `compile` would give, where `why_not_timed` gives a reason."""
        raise Error(self.why_not_timed() or f"the {self.name} backend measures times, and does not estimate them")

    def observe(self, run: Run, instructions: Collection[Instruction], see: See, options: CompileOptions) -> Literal:
        """Run once, calling `see(instruction, value, device)` each time that one of some instructions has a value.

        No other value is held. An instruction that is watched gets a buffer, and so is rounded and not fused away.
        """
        run = tapped(run, instructions, see)
        return self.compile(run.module, dataclasses.replace(options, donate=frozenset()), run.options).run(run)

    def __repr__(self) -> str:
        return f"Backend({self.name})"


def _is_dynamic(module: Module) -> bool:
    nodes = (node for name in module.reachable for node in module.bodies[name].nodes)
    return any(n.shape.dynamic or (n.shape.elements and any(a.dynamic for a in n.shape.arrays)) for n in nodes)
