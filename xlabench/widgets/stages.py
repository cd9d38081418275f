"""The module after each pass, or at each step of a given sequence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from xlabench.core import Error, did_you_mean
from xlabench.ir import Module
from xlabench.passes import Pass
from xlabench.passes.pipeline import run_pass
from xlabench.passes.rewrite import RulePass
from xlabench.views.hlo import unfused_count
from xlabench.widgets.state import INPUT, State
from xlabench.widgets.tasks import Kind, Outcome, Store, Task

_PINNED, _PASS, _GIVEN = Kind(16), Kind(96), Kind(64)


@dataclass(frozen=True)
class Stage:
    module: Module
    rules: tuple[tuple[str, int], ...] = ()
    """How often each of the pass's rules fired."""

    @cached_property
    def count(self) -> int:
        return unfused_count(self.module)


class Shown(NamedTuple):
    """The stage that a state asks for."""

    state: State
    name: str
    module: Module
    previous: Module | None


class Stages:
    """A pass is remembered by the module that it was given, so toggling an idle pass costs nothing."""

    def __init__(self, module: Module, given: Mapping[str, Module] | None, store: Store) -> None:
        self.module, self.given, self._store = module, given, store

    def names(self, state: State) -> list[str]:
        return [INPUT, *(state.pipeline if self.given is None else self.given)]

    def checked_name(self, state: State, name: str | int) -> str:
        names = self.names(state)
        if isinstance(name, int) and -len(names) <= name < len(names):
            return names[name]
        if name in names:
            return str(name)
        if self.given is None and isinstance(name, str):
            raise Error(f"no pass that is on is named {name!r}{did_you_mean(name, names)}")
        raise Error(f"there is no stage {name!r}{did_you_mean(str(name), names)}")

    def input(self, state: State) -> Task[Stage]:
        key, module = tuple(state.layouts.items()), self.module
        return Task(
            _PINNED, key, "Pinning layouts", lambda: Stage(module.with_layouts(state.layouts) if key else module)
        )

    def _given(self, name: str) -> Task[Stage]:
        given = self.given or {}
        return Task(_GIVEN, name, f"Reading {name}", lambda: Stage(given[name]))

    def show(self, state: State) -> Shown:
        """Runs the passes up to the state's stage."""
        names = self.names(state)
        position = names.index(state.stage) if state.stage else len(names) - 1
        modules = [self._store.get(self.input(state)).module]
        if self.given is not None:
            modules += [self._store.get(self._given(name)).module for name in names[1 : position + 1][-2:]]
        for number, step in enumerate(state.pipeline.values() if self.given is None else (), 1):
            if number <= position:
                modules.append(self._store.get(_pass(step, modules[-1], number, len(names) - 1)).module)
        return Shown(state, names[position], modules[-1], modules[-2] if position else None)

    def known(self, state: State) -> tuple[dict[str, Outcome], Task[Stage] | None]:
        """The outcome of each stage so far, and the pass that would come next. Given stages are read only on demand."""
        outcomes: dict[str, Outcome] = {}
        if self.given is not None:
            tasks = {INPUT: self.input(state)} | {name: self._given(name) for name in self.given}
            return {name: found for name, task in tasks.items() if (found := self._store.peek(task))}, None
        task, steps = self.input(state), list(state.pipeline.values())
        for number, name in enumerate(self.names(state)):
            if (outcome := self._store.peek(task)) is None:
                return outcomes, task
            outcomes[name] = outcome
            if outcome.error is not None or number == len(steps):
                break
            task = _pass(steps[number], outcome.value.module, number + 1, len(steps))
        return outcomes, None


def _pass(step: Pass, module: Module, number: int, total: int) -> Task[Stage]:
    def run() -> Stage:
        after = run_pass(step, module)
        fired = step.fired(module) if isinstance(step, RulePass) and after is not module else Counter[str]()
        return Stage(after, tuple(fired.most_common(8)))

    # A user's pass may have options that cannot be hashed.
    return Task(_PASS, (module, type(step), repr(step)), f"Pass {number} of {total}: {step.name}", run)
