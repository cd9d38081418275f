"""A pipeline's run: the module after each pass, whoever ran them."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from xlabench.analysis.cost import Cost, cost
from xlabench.analysis.diff import Diff, diff
from xlabench.core import Displayable, Error
from xlabench.core.errors import failure_text
from xlabench.ir import Module, verify
from xlabench.passes.base import Pass

INPUT = "input"
"""The name of the stage before any pass."""


class PassError(Error):
    """A pass that raised, or left the module invalid."""


class Stage(Displayable):
    """A module after one pass. It is computed, or read, when it is first asked for."""

    pipeline = ""
    """The group of passes that it belongs to."""
    step: Pass | None = None
    """The pass, if it is one of xlabench's kind."""

    def __init__(self, name: str, pass_name: str, previous: Stage | None, read: Callable[[], Module]) -> None:
        self.name, self.pass_name, self.previous, self._read = name, pass_name, previous, read

    @property
    def module(self) -> Module:
        return self._read()

    @property
    def seconds(self) -> float | None:
        """How long its pass took, where that is known."""
        return None

    @property
    def rules(self) -> Mapping[str, int]:
        """How often each of its pass's rules fired, where that is known."""
        return {}

    @property
    def is_idle(self) -> bool:
        return self.previous is not None and self.previous.module is self.module

    @property
    def diff(self) -> Diff:
        """From the stage before."""
        return diff((self.previous or self).module, self.module)

    @property
    def cost(self) -> Cost:
        return cost(self.module)

    def __repr__(self) -> str:
        return f"Stage({self.name})"


class PassResult(NamedTuple):
    module: Module
    seconds: float = 0
    rules: Mapping[str, int] = {}
    """How often each of the pass's rules fired."""


Runner = Callable[[Pass, Module], PassResult]


def run_pass(step: Pass, module: Module) -> PassResult:
    """Run one pass and verify what it changed."""
    began = time.perf_counter()
    try:
        result, fired = step.applied(module)
    except Exception as error:
        raise PassError(f"the pass {step.name} failed: {failure_text(error)}") from error
    seconds = time.perf_counter() - began
    if result is module:
        return PassResult(result, seconds)
    if not isinstance(result, Module):
        raise PassError(f"the pass {step.name} must give a Module, not {type(result).__name__}")
    try:
        verify(result, since=module)
    except Error as error:
        raise PassError(f"the pass {step.name} broke the module: {error}") from error
    if not module.signature.compatible(result.signature) and result.is_partitioned == module.is_partitioned:
        raise PassError(f"the pass {step.name} changed the signature from {module.signature} to {result.signature}")
    return PassResult(result, seconds, fired)


class PassStage(Stage):
    previous: Stage
    step: Pass

    def __init__(self, name: str, step: Pass, previous: Stage, runner: Runner) -> None:
        self.name, self.pass_name, self.previous, self.step, self._runner = name, step.name, previous, step, runner

    @property
    def module(self) -> Module:
        return self._result.module

    @cached_property
    def _result(self) -> PassResult:
        waiting: list[Stage] = [self]
        while isinstance(earlier := waiting[-1].previous, PassStage) and "_result" not in vars(earlier):
            waiting.append(earlier)
        for earlier in reversed(waiting[1:]):  # From the first on, so that a long pipeline does not recurse.
            earlier.module  # noqa: B018
        return self._runner(self.step, self.previous.module)

    @property
    def seconds(self) -> float:
        return self._result.seconds

    @property
    def rules(self) -> Mapping[str, int]:
        return self._result.rules


def numbered(passes: Iterable[Pass]) -> dict[str, Pass]:
    """Passes by names that are unique: the second `dce` is `dce#2`."""
    seen: Counter[str] = Counter()
    named = {}
    for step in passes:
        seen[step.name] += 1
        named[step.name if seen[step.name] == 1 else f"{step.name}#{seen[step.name]}"] = step
    return named


def pass_stages(module: Module, passes: Mapping[str, Pass], runner: Runner = run_pass) -> list[Stage]:
    """The input, and then a stage for each pass. A runner may remember what passes made."""
    stages = [Stage(INPUT, INPUT, None, lambda: module)]
    for name, step in passes.items():
        stages.append(PassStage(name, step, stages[-1], runner))
    return stages
