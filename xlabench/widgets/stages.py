"""The stages that a state asks for: those of its passes and then of its backend's own, or a given sequence."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from xlabench.backends import CompileOptions, find_backend
from xlabench.core import Error, did_you_mean
from xlabench.ir import Module
from xlabench.ir.module import check_module
from xlabench.passes import Pass
from xlabench.passes.stages import INPUT, PassResult, Stage, pass_stages, run_pass
from xlabench.spmd import with_shardings
from xlabench.widgets.experiments import Experiments, Program
from xlabench.widgets.jobs import CachedJob, JobCache, JobKind, cached_job
from xlabench.widgets.state import State

_INPUT, _PASS, _READ = JobKind(16), JobKind(96), JobKind(64)

Fetch = Callable[[CachedJob[Any]], Any]


class Shown(NamedTuple):
    """The stage that a state asks for."""

    state: State
    name: str
    module: Module
    program: Program
    """What is run. With a backend's own passes that is their input, since only the end of them can run."""
    source: Module
    """Before any pass, with the state's layouts and shardings."""
    stage: Stage | None = None
    previous: Module | None = None


class Progress(NamedTuple):
    """How far the passes have got."""

    finished: dict[str, Stage]
    failures: dict[str, str]
    following: CachedJob[Any] | None


class _Unfinished(Exception):
    def __init__(self, job: CachedJob[Any]) -> None:
        self.job = job


class Stages:
    """A pass is remembered by the module that it was given, so toggling an idle pass costs nothing."""

    def __init__(self, experiments: Experiments, given: Mapping[str, Module] | None, cache: JobCache) -> None:
        self.given, self._experiments, self._cache = given, experiments, cache
        self._latest: dict[str, Sequence[Stage]] = {}
        self._fullest: dict[str, tuple[frozenset[str], Sequence[Stage]]] = {}
        """For each backend, the stages with the fewest passes off, and those passes."""

    def input(self, state: State) -> CachedJob[Module]:
        def make() -> Module:
            module = self._experiments.original
            if state.mesh or state.shardings:
                module = with_shardings(module, state.shardings, mesh=state.mesh or None)
            return module.with_layouts(state.layouts) if state.layouts else module

        key = tuple(tuple(each.items()) for each in (state.layouts, state.mesh, state.shardings))
        return CachedJob(_INPUT, key, "Stating layouts and shardings", make)

    def show(self, state: State) -> Shown:
        """Runs the passes up to the state's stage."""
        ours = self._ours(state, self._cache.get)
        name = state.stage if state.stage in ours else list(ours)[-1]
        stage, has_previous = ours[name], True
        program = _program(state, (list(ours.values())[-1] if self.has_more(state) else stage).module)
        if self.has_more(state) and state.stage not in ours:
            theirs = self._theirs(state, program, self._cache.get)
            name = state.stage if state.stage in theirs else list(theirs)[-1]
            # Any stage but the last takes a second compile, which writes them all.
            stage, has_previous = theirs[name], name != list(theirs)[-1]

        def read() -> tuple[Module | None, Module]:
            return stage.previous.module if stage.previous and has_previous else None, stage.module

        previous, module = read() if name in ours else self._cache.get(CachedJob(_READ, stage, f"Reading {name}", read))
        return Shown(state, name, module, program, ours[INPUT].module, stage, previous)

    def unchanged(self, state: State) -> Shown:
        """What there is to show before any pass has run."""
        module = self._experiments.original
        return Shown(state, INPUT, module, _program(state, module), module)

    def progress(self, state: State) -> Progress:
        """Runs nothing. Given stages are read only when they are shown."""
        finished: dict[str, Stage] = {}
        name = INPUT
        try:
            for name, stage in self._ours(state, self._peek).items():
                with contextlib.suppress(*(() if self.given is None else (_Unfinished, Error))):
                    module, finished[name] = stage.module, stage
            if self.has_more(state):
                name = state.backend
                self._theirs(state, _program(state, module), self._peek)
        except _Unfinished as unfinished:
            return Progress(finished, {}, unfinished.job)
        except Error as error:
            return Progress(finished, {name: str(error)}, None)
        return Progress(finished, {}, None)

    def has_more(self, state: State) -> bool:
        """Whether the backend's own passes follow xlabench's."""
        return self.given is None and find_backend(state.backend).has_own_passes

    def listing(self, state: State) -> dict[str, Stage]:
        """The backend's own stages. While it compiles, or if it has failed, those that it gave last."""
        return _by_name(state, self._latest.get(state.backend, ()))

    def fullest_listing(self, state: State) -> dict[str, Stage]:
        """Those with the fewest passes off, which tell where the others would be."""
        return _by_name(state, self._fullest.get(state.backend, ((), ()))[1])

    def names(self, state: State) -> list[str]:
        """The stages to step through. A backend's own are hundreds, so its idle ones are passed over."""
        theirs = [name for name, stage in self.listing(state).items() if not stage.is_idle or name == state.stage]
        return [INPUT, *(state.pipeline if self.given is None else self.given), *theirs]

    def checked_name(self, state: State, name: str | int) -> str:
        listing = self.listing(state)
        is_known = name in (INPUT, *state.pipeline, *listing) if isinstance(name, str) else bool(listing)
        if self.has_more(state) and not is_known:
            self._compile(state)
        names = self.names(state)
        if isinstance(name, int) and -len(names) <= name < len(names):
            return names[name]
        if name in (names := [*names, *self.listing(state)]):
            return str(name)
        if self.given is None and isinstance(name, str):
            raise Error(f"no pass that is on is named {name!r}{did_you_mean(name, names)}")
        raise Error(f"there is no stage {name!r}{did_you_mean(str(name), names)}")

    def check_switches(self, state: State, names: frozenset[str]) -> None:
        """That the backend has some passes. It compiles if it has not been seen to run them."""

        def known() -> set[str]:
            stages = [*self.listing(state).values(), *self.fullest_listing(state).values()]
            return {name for each in stages for name in (each.pass_name, each.pipeline) if each.pipeline}

        if names - known() and self.has_more(state):
            self._compile(state.changed(off=state.off - state.backend_off))
        for name in sorted(names - known()):
            raise Error(f"{state.backend} runs no pass {name!r} here{did_you_mean(name, known())}")

    def _compile(self, state: State) -> None:
        last = list(self._ours(state, self._cache.get).values())[-1]
        self._theirs(state, _program(state, last.module), self._cache.get)

    def _ours(self, state: State, fetch: Fetch) -> dict[str, Stage]:
        numbers, total = itertools.count(1), len(state.pipeline)

        def run(step: Pass, module: Module) -> PassResult:
            key = module, type(step), repr(step)  # A user's pass may have options that cannot be hashed.
            label = f"Pass {next(numbers)} of {total}: {step.name}"
            result: PassResult = fetch(CachedJob(_PASS, key, label, lambda: run_pass(step, module)))
            return result

        stages = pass_stages(fetch(self.input(state)), state.pipeline if self.given is None else {}, run)
        for name in self.given or ():
            stages.append(Stage(name, name, stages[-1], functools.partial(fetch, self._read(name))))
        return {stage.name: stage for stage in stages}

    @cached_job("Reading {0}", _READ)
    def _read(self, name: str) -> Module:
        check_module(module := (self.given or {})[name])
        return module

    def _theirs(self, state: State, program: Program, fetch: Fetch) -> dict[str, Stage]:
        stages = self._latest[state.backend] = fetch(self._experiments.executable(program)).stages
        off, _ = self._fullest.setdefault(state.backend, (state.backend_off, stages))
        if off == state.backend_off or len(state.backend_off) < len(off):
            self._fullest[state.backend] = state.backend_off, stages
        return _by_name(state, stages)

    def _peek(self, job: CachedJob[Any]) -> Any:
        if self._cache.peek(job) is None:
            raise _Unfinished(job)
        return self._cache.get(job)


def _by_name(state: State, stages: Sequence[Stage]) -> dict[str, Stage]:
    """Without their input, and apart from any namesake among xlabench's passes."""
    ours = state.rows
    return {f"{state.backend} {each.name}" if each.name in ours else each.name: each for each in stages[1:]}


def _program(state: State, module: Module) -> Program:
    card = state.card if "card" in find_backend(state.backend).keywords else None
    options = CompileOptions(passes=(), off=state.backend_off, card=card, flags=dict(state.flags))
    return Program(module, state.backend, options)
