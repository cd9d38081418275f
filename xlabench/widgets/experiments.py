"""Everything that the workbench asks of the backends and the investigations, each as a job that is remembered."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from xlabench.analysis.cost import Cost, cost
from xlabench.analysis.diff import Diff, diff
from xlabench.backends import NO_PASSES, REFERENCE, CompileOptions, find_backend
from xlabench.backends.backend import Estimate
from xlabench.backends.executable import Executable
from xlabench.backends.gpu.estimates import Report
from xlabench.backends.gpu.nvrtc import Resources
from xlabench.backends.memory_report import Memory
from xlabench.backends.timing import Profile
from xlabench.backends.tracing import value_of
from xlabench.core import Literal
from xlabench.evaluator import Run, execute, run_options
from xlabench.evaluator.distance import Distance, distance
from xlabench.evaluator.preflight import check_fits, check_runnable
from xlabench.evaluator.run import bound_arguments
from xlabench.investigate.accuracy import instruction_errors
from xlabench.investigate.accuracy.meter import Errors
from xlabench.investigate.traffic import Communication, communication_of
from xlabench.ir import Instruction, Module
from xlabench.passes.stages import Stage
from xlabench.spmd import partition_count, propagated
from xlabench.widgets.jobs import CachedJob, JobCache, JobKind, cached_job

_DIFF = JobKind(12)
_EXECUTABLE = JobKind(4, interruptible=False, is_bulky=True)
_REMOTE_EXECUTABLE = JobKind(32)
"""A backend with passes of its own compiles in another process, which holds the code and can be stopped."""

_HEAVY_FLOPS, _HEAVY_BYTES = 3e11, 2 << 30


class Program(NamedTuple):
    """What a backend is given to compile."""

    module: Module
    backend: str = REFERENCE
    options: CompileOptions = NO_PASSES


class Experiments:
    """`undisturbed` calls a timing again if the workbench was drawn meanwhile."""

    def __init__(
        self,
        original: Module,
        arguments: Sequence[Any],
        options: Mapping[str, Any],
        cache: JobCache,
        undisturbed: Callable[[Callable[[], Profile]], Profile],
    ) -> None:
        self.original, self._get, self._undisturbed = original, cache.get, undisturbed
        self.run_options = run_options(original, options)
        # Copies, so that a later change to the user's arrays cannot make remembered results false.
        self._given = copy.deepcopy(bound_arguments(original, arguments, self.run_options)) if arguments else None

    def device_count(self, module: Module) -> int:
        return self.run_options.replicas * max(self.run_options.partitions, partition_count(module))

    def executable(self, program: Program) -> CachedJob[Executable]:
        backend = find_backend(program.backend)
        build = functools.partial(backend.compile, program.module, program.options, self.run_options)
        kind = _REMOTE_EXECUTABLE if backend.has_own_passes else _EXECUTABLE
        return CachedJob(kind, program, f"Compiling for {backend.name}", build)

    def diff(self, before: Module, after: Module, stage: Stage | None = None) -> CachedJob[Diff]:
        """A stage that led from one to the other knows best what became of each instruction."""
        return CachedJob(_DIFF, (before, after), "Comparing", lambda: stage.diff if stage else diff(before, after))

    @cached_job("Planning memory", JobKind(24))
    def plan(self, program: Program) -> Memory:
        if (backend := find_backend(program.backend)).has_own_passes:
            return self._get(self.executable(program)).memory
        return backend.memory(program.module, program.options)

    @cached_job("Counting FLOPs", JobKind(8))
    def cost(self, module: Module) -> Cost:
        return cost(module)

    @cached_job("Reading the collectives", JobKind(16))
    def communication(self, program: Program, source: Module, card: str) -> Communication:
        partitioned = self._get(self.plan(program)).module
        if (replicas := self.run_options.replicas) != partitioned.header.replicas:  # A keyword gave them.
            extras = dict(partitioned.extras) | {"replica_count": str(replicas)}
            partitioned = replace(partitioned, extras=tuple(extras.items()))
        return communication_of(partitioned, source, f"from {program.backend}", card)

    @cached_job("Propagating shardings", JobKind(4))
    def propagated(self, module: Module) -> Module:
        return propagated(module)

    @cached_job("Looking for the device", JobKind(8))
    def why_unavailable(self, backend: str) -> str | None:
        return find_backend(backend).why_unavailable()

    @cached_job("Looking for the device", JobKind(8))
    def why_not_timed(self, backend: str) -> str | None:
        return find_backend(backend).why_not_timed()

    @cached_job("Estimating", JobKind(8))
    def estimate(self, program: Program) -> Estimate:
        return find_backend(program.backend).estimate(program.module, program.options)

    @cached_job("Reading the code", JobKind(4))
    def sources(self, program: Program) -> Mapping[str, str]:
        return self._get(self.executable(program)).sources

    @cached_job("Compiling with NVRTC", JobKind(8, interruptible=False))
    def resources(self, report: Report) -> Mapping[str, Resources] | None:
        return report.resources()

    @cached_job("Checking that it can run", JobKind(1))
    def is_heavy(self) -> bool:
        """Whether a run is so large that the user should ask for it. It fails where none is possible."""
        module = self.original
        check_runnable(module)
        size = sum(shape.byte_size for shape in (*module.signature.parameters, module.signature.result))
        check_fits(2 * size, f"running {module.name}")
        return size > _HEAVY_BYTES or self._get(self.cost(module)).flops > _HEAVY_FLOPS

    @cached_job("Making arguments", JobKind(1, is_bulky=True))
    def arguments(self) -> Sequence[Any]:
        self._get(self.is_heavy())
        return self._given or Run.seeded(self.original, (), self.run_options).arguments

    @cached_job("Running on the {0.backend}", JobKind(2, is_bulky=True))
    def result(self, program: Program) -> Literal:
        return self._get(self.executable(program)).run(self._run(program.module))

    @cached_job("Timing", JobKind(16))
    def profile(self, program: Program) -> Profile:
        self._get(self.result(program))
        executable, arguments = self._get(self.executable(program)), self._get(self.arguments())
        return self._undisturbed(lambda: executable.profile(*arguments))

    @cached_job("Evaluating the original program", JobKind(1, is_bulky=True))
    def reference(self) -> Literal:
        return execute(self._run(self.original))

    @cached_job("Measuring the error", JobKind(16))
    def error(self, program: Program) -> Distance:
        return distance(self._get(self.result(program)).leaves(), self._get(self.reference()).leaves())

    @cached_job("Evaluating {1.label}", JobKind(3, is_bulky=True))
    def value(self, module: Module, instruction: Instruction) -> Literal:
        """Stages share the instructions that no pass has touched, so the module is part of the key."""
        return value_of(instruction, self._run(module))

    @cached_job("Measuring each instruction's error", JobKind(4))
    def errors(self, module: Module) -> Mapping[str, Errors]:
        """Each instruction's error against the same program in f64."""
        return instruction_errors(self._run(module))

    def _run(self, module: Module) -> Run:
        return Run(module, tuple(self._get(self.arguments())), self.run_options)
