"""What every backend's compiled program can do."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Unpack

from xlabench.analysis.cost import Work, cost
from xlabench.backends.memory_report import Memory
from xlabench.backends.options import CompileOptions
from xlabench.backends.timing import KernelProfile, Profile, Roofline, Timing, check_seconds, repeat
from xlabench.core import Displayable, Error, Literal, Value
from xlabench.evaluator import Run, RunOptions, execute
from xlabench.ir import Instruction, Module
from xlabench.kernels.plan.steps import Copy, Launch
from xlabench.ops.options import RunKeywords
from xlabench.passes.stages import Stage


class Sample(NamedTuple):
    """The time that one kernel took in one run, over all its launches."""

    instruction: Instruction
    seconds: float
    launches: int
    is_fallback: bool = False
    copied_bytes: int | None = None
    """For a copy that lowering made."""

    @staticmethod
    def of(step: Launch | Copy, seconds: float, launches: int, is_fallback: bool = False) -> Sample:
        if isinstance(step, Copy):
            copied = None if step.instruction.opcode == "copy" else step.size
        else:
            copied = None if step.node is step.instruction.node else step.node.shape.byte_size
        return Sample(step.instruction, seconds, launches, is_fallback, copied)


class Executable(Displayable):
    """A compiled module. Call it with arrays, and with the keywords of `evaluate`, for a `Literal`."""

    backend: str
    is_timed = True
    """False where it was compiled for a device that is not there."""
    stages: Sequence[Stage] = ()
    """The input, and the module after each pass."""
    assign_buffers: Callable[[], Memory]
    _profile_note = ""

    def __init__(self, module: Module, options: CompileOptions, defaults: RunOptions) -> None:
        self.module = module
        """The module after the passes."""
        self.options, self._defaults = options, defaults
        self._donated = options.donate | module.donated
        """The parameters that the program writes to."""
        self._result_tree = module.result_tree

    def __call__(self, *arguments: Any, **options: Unpack[RunKeywords]) -> Literal:
        chosen = self._defaults.updated(options) if options else self._defaults
        if options and chosen.device_count != self._defaults.device_count:
            return execute(Run.of(self.module, arguments, chosen))
        return self._call(arguments, chosen, self.options.donate)

    def run(self, run: Run) -> Literal:
        """Leaves the run's arguments as they are."""
        return self._call(run.arguments, run.options, frozenset())

    def _call(self, arguments: Sequence[Any], options: RunOptions, given_up: frozenset[int]) -> Literal:
        """Of the donated arguments, those that are not given up must be copied first."""
        raise NotImplementedError

    @cached_property
    def memory(self) -> Memory:
        """The buffer assignment that it runs with."""
        return self.assign_buffers()

    @property
    def fallbacks(self) -> tuple[Instruction, ...]:
        """The instructions that have no kernel, and so run in the evaluator."""
        return ()

    @property
    def sources(self) -> Mapping[str, str]:
        """The generated code of each kernel, by its instruction's `computation/name`."""
        return {}

    @property
    def source(self) -> str:
        """All the generated code."""
        return "\n".join(dict.fromkeys(self.sources.values()))

    def run_of(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Run:
        """A call's run, on seeded arguments if it has none."""
        options = self._defaults.updated(keywords)
        if options.device_count != self._defaults.device_count:
            raise Error("the devices are chosen when compiling, so give replicas and partitions to xb.compile")
        return Run.seeded(self._interface, arguments, options)

    @property
    def _interface(self) -> Module:
        """What arguments are checked against."""
        return self.module

    def time(self, *arguments: Any, **options: Unpack[RunKeywords]) -> float:
        """The seconds that one call takes, after its arguments are laid out. It donates copies of them."""
        return self.timer(self.run_of(arguments, options))()

    def timer(self, run: Run) -> Callable[[], float]:
        """A function that makes one call and gives its seconds."""
        arguments = self._laid_out(run.arguments)

        def measure() -> float:
            spare = self._spare(arguments)
            began = time.perf_counter()
            self._call(spare, run.options, self._donated)
            return time.perf_counter() - began

        return measure

    def profile(self, *arguments: Any, seconds: float = 0.3, **options: Unpack[RunKeywords]) -> Profile:
        """Time whole calls and each kernel, for about so many seconds. Without arguments it takes seeded ones."""
        check_seconds(seconds)
        run = self.run_of(arguments, options)
        run = replace(run, arguments=tuple(self._laid_out(run.arguments)))
        timer = self.timer(run)
        timer()
        roofline = self._roofline()
        total = Timing(tuple(repeat(timer, seconds / 2)))
        runs = repeat(lambda: self._sample_kernels(run), seconds / 2)
        works = cost(self.module).by_path
        groups: dict[tuple[Instruction, bool], list[list[Sample]]] = {}
        for number, samples in enumerate(runs):
            for sample in samples:
                if sample.launches:
                    key = sample.instruction, sample.copied_bytes is None
                    groups.setdefault(key, [[] for _ in runs])[number].append(sample)
        kernels = tuple(_summary(group, works, roofline) for group in groups.values())
        return Profile(self.module, self.backend, total, kernels, roofline, self._profile_note)

    def _laid_out(self, arguments: Sequence[Value]) -> Sequence[Value]:
        """The arguments in the form that a call takes with the least work, so that a timing is the program's."""
        return arguments

    def _spare(self, arguments: Sequence[Value]) -> list[Value]:
        return [copy.deepcopy(each) if n in self._donated else each for n, each in enumerate(arguments)]

    def _sample_kernels(self, run: Run) -> list[Sample]:
        """Run once, timing each kernel."""
        raise NotImplementedError

    def _roofline(self) -> Roofline | None:
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        raise Error("an executable holds machine code and cannot be copied or pickled; send its module instead")

    def __repr__(self) -> str:
        fallbacks = f", {len(self.fallbacks)} left to the evaluator" if self.fallbacks else ""
        return f"Executable({self.module.name} on {self.backend}: {self.module.signature}{fallbacks})"


def by_instruction(sources: Iterable[tuple[Instruction, str]]) -> dict[str, str]:
    """Each instruction's distinct pieces of code as one text."""
    texts: dict[str, dict[str, None]] = {}
    for instruction, text in sources:
        texts.setdefault(instruction.path, {})[text] = None
    return {path: "\n".join(parts) for path, parts in texts.items()}


def _summary(runs: list[list[Sample]], works: Mapping[str, Work], roofline: Roofline | None) -> KernelProfile:
    """One row for an instruction, however many call sites it was inlined at."""
    samples = next(run for run in runs if run)
    first, launches = samples[0], sum(sample.launches for sample in samples)
    if first.copied_bytes is None:
        flops, moved = (count * launches for count in works[first.instruction.path])
    else:
        flops, moved = 0, sum(2 * (sample.copied_bytes or 0) * sample.launches for sample in samples)
    timing = Timing(tuple(sum(sample.seconds for sample in run) for run in runs))
    share = None
    if roofline and timing.median:
        share = launches * roofline.seconds(flops / launches, moved / launches) / timing.median
    is_inserted = first.copied_bytes is not None
    return KernelProfile(first.instruction, timing, launches, flops, moved, first.is_fallback, is_inserted, share)
