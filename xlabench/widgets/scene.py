"""One drawing of the workbench: what it is drawn from, and the slow work that it found missing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from xlabench.backends import find_backend
from xlabench.backends.backend import Estimate
from xlabench.backends.memory_report import Memory
from xlabench.backends.timing import Profile
from xlabench.core.errors import failure_text
from xlabench.investigate.traffic import Communication
from xlabench.ir import Instruction, Module
from xlabench.views.markup import Content, Html, join, note, problem
from xlabench.widgets.experiments import Experiments, Program
from xlabench.widgets.inputs import button
from xlabench.widgets.jobs import CachedJob, JobCache
from xlabench.widgets.selection import follow
from xlabench.widgets.stages import Shown, Stages
from xlabench.widgets.state import State

T = TypeVar("T")

LARGE = 3000
"""Above so many instructions, even static analysis happens in the background."""
_HEAVY_DEVICES = 16


class Missing(Exception):
    """Something to draw is not there: it is "pending", it "failed", the module "cannot run", or it is "on request"."""

    def __init__(self, why: str, message: str = "") -> None:
        self.why, self.message = why, message


@dataclass
class Scene:
    state: State
    """What the controls show."""
    shown: Shown
    """What the views show. Where the state fails, it is the last good one."""
    baseline: Shown
    stages: Stages
    experiments: Experiments
    cache: JobCache
    may_run_heavy: bool = False
    is_picture: bool = False
    """Whether it is for a saved notebook, where nothing can be clicked."""
    is_static: bool = False
    """Whether to leave out all background work, finished or not, so that the drawing is the same each time."""
    wanted: list[CachedJob[Any]] = field(default_factory=list)

    @property
    def module(self) -> Module:
        return self.shown.module

    @cached_property
    def has_devices(self) -> bool:
        """Whether it runs on several."""
        return self.experiments.device_count(self.shown.source) > 1

    @cached_property
    def selected(self) -> Instruction | None:
        return follow(self.module, self.state.selected)

    @property
    def selected_path(self) -> str | None:
        return self.selected.path if self.selected else None

    def analysis(self, job: CachedJob[T]) -> T:
        """The value of a static job, computed now unless the module is large."""
        return self._value(job, now=self.experiments.original.instruction_count <= LARGE)

    def later(self, job: CachedJob[T]) -> T:
        """The value of a slow job, if the background has finished it."""
        return self._value(job, now=False)

    def run(self, job: CachedJob[T]) -> T:
        """The same for a job that runs the program."""
        try:
            is_heavy = self.analysis(self.experiments.is_heavy())
        except Missing as missing:
            raise Missing(missing.why.replace("failed", "cannot run"), missing.message) from None
        if (is_heavy or self.experiments.device_count(self.shown.source) > _HEAVY_DEVICES) and not self.may_run_heavy:
            raise Missing("on request", "This program is large, so it runs only when you ask.")
        return self.later(job)

    def runnable(self, shown: Shown) -> Program:
        """What gives the values. Without a GPU, the evaluator runs the GPU's program."""
        is_absent = self._about_device(shown, self.experiments.why_unavailable)
        return Program(shown.program.module) if is_absent else shown.program

    def runs_in_evaluator(self, shown: Shown) -> bool:
        """Whether that stands in for the backend."""
        if find_backend(shown.state.backend).has_own_passes:
            return bool(self.why_not_timed(shown))
        return self.runnable(shown).backend != shown.state.backend

    def plan(self, shown: Shown) -> Memory:
        return self.analysis(self.experiments.plan(shown.program))

    def traffic(self, shown: Shown) -> Communication:
        return self.later(self.experiments.communication(shown.program, shown.source, shown.state.card))

    def why_not_timed(self, shown: Shown) -> str | None:
        return self._about_device(shown, self.experiments.why_not_timed)

    def _about_device(self, shown: Shown, question: Callable[[str], CachedJob[str | None]]) -> str | None:
        """Looking for a card is slow."""
        backend = shown.state.backend
        return self._value(question(backend), now=not find_backend(backend).cards)

    def times(self, shown: Shown) -> Profile | Estimate:
        """Measured, or for a GPU that is not there an estimate: no other backend's time may pass for a GPU's."""
        if self.why_not_timed(shown):
            return self.later(self.experiments.estimate(shown.program))
        return self.run(self.experiments.profile(shown.program))

    def _value(self, job: CachedJob[T], *, now: bool) -> T:
        outcome = self.cache.outcome(job) if now else None if self.is_static else self.cache.peek(job)
        if outcome is None:
            self.wanted.append(job)
            raise Missing("pending", job.label)
        if outcome.error is not None:
            raise Missing("failed", outcome.error)
        value: T = outcome.value
        return value


def why_missing(missing: Missing) -> Html:
    if missing.why == "failed":
        return problem("This failed", missing.message)
    if missing.why == "on request":
        return note(missing.message, " ", button("Run", "run"))
    return note(f"{missing.message}…" if missing.why == "pending" else f"Not run: {missing.message}")


def attempt(draw: Callable[[], Content]) -> Html:
    """A part of a tab, or in its place why it is not there."""
    try:
        return join(draw())
    except Missing as missing:
        return why_missing(missing)
    except Exception as error:
        return problem("This cannot be drawn", failure_text(error))
