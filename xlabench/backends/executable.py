"""What every backend's compiled program can do."""

from __future__ import annotations

import copy
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from xlabench.analysis.cost import Work, cost
from xlabench.backends.timing import KernelProfile, Profile, Roofline, Timing, check_seconds, repeat
from xlabench.core import Displayable, Error, Literal
from xlabench.evaluator import RunOptions, flat_arguments
from xlabench.evaluator.inputs import random_arguments
from xlabench.ir import Instruction, Module
from xlabench.kernels.plan.steps import Copy, Launch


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
    _profile_note = ""

    def __init__(self, module: Module, donate: frozenset[int], options: Mapping[str, Any]) -> None:
        self.module = module
        """The module after the passes."""
        self._donate, self._options, self._defaults = donate, options, RunOptions.of(**options)

    def __call__(self, *arguments: Any, **options: Any) -> Literal:
        raise NotImplementedError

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

    def profile(self, *arguments: Any, seconds: float = 0.3, **options: Any) -> Profile:
        """Time whole calls and each kernel, for about so many seconds. Without arguments it takes seeded ones."""
        check_seconds(seconds)
        values = self._prepared(arguments or self._seeded(options), options)
        self.time(*values, **options)
        roofline = self._roofline()
        total = Timing(tuple(repeat(lambda: self.time(*values, **options), seconds / 2)))
        runs = repeat(lambda: self._sample_kernels(self._spare(values), options), seconds / 2)
        works = cost(self.module).by_path
        groups: dict[tuple[Instruction, bool], list[list[Sample]]] = {}
        for number, run in enumerate(runs):
            for sample in run:
                if sample.launches:
                    key = sample.instruction, sample.copied_bytes is None
                    groups.setdefault(key, [[] for _ in runs])[number].append(sample)
        kernels = tuple(_summary(group, works, roofline) for group in groups.values())
        return Profile(self.module, self.backend, total, kernels, roofline, self._profile_note)

    def time(self, *arguments: Any, **options: Any) -> float:
        """The seconds that one call takes, after its arguments are laid out. It donates copies of them."""
        values = self._spare(self._prepared(arguments, options))
        began = time.perf_counter()
        self(*values, **options)
        return time.perf_counter() - began

    def _chosen(self, options: Mapping[str, Any]) -> RunOptions:
        """A call's keywords over those given to `compile`."""
        return RunOptions.of(**{**self._options, **options})

    def _prepared(self, arguments: Sequence[Any], options: Mapping[str, Any]) -> Sequence[Any]:
        """The arguments in the form that a call takes with the least work, so that a timing is the program's."""
        if self._chosen(options).device_count > self._defaults.device_count == 1:
            raise Error("to time a run on several devices, give replicas and partitions to xb.compile")
        return flat_arguments(self.module, arguments)

    def _seeded(self, options: Mapping[str, Any]) -> Sequence[Any]:
        values, devices = random_arguments(self.module), self._chosen(options).device_count
        return values if devices == 1 else [[value] * devices for value in values]

    def _spare(self, arguments: Sequence[Any]) -> list[Any]:
        arguments = flat_arguments(self.module, arguments)
        return [copy.deepcopy(each) if n in self._donate else each for n, each in enumerate(arguments)]

    def _sample_kernels(self, arguments: Sequence[Any], options: Mapping[str, Any]) -> list[Sample]:
        """Run once, timing each kernel."""
        raise NotImplementedError

    def _roofline(self) -> Roofline | None:
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        raise Error("an executable holds machine code and cannot be copied or pickled; send its module instead")

    def __repr__(self) -> str:
        fallbacks = f", {len(self.fallbacks)} left to the evaluator" * bool(self.fallbacks)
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
