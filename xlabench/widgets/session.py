"""A workbench without its widget: the state, and the two threads that keep the drawing up to date.

One thread runs the passes up to the shown stage and draws. The other does what the drawing found missing: compiling,
running and timing. Its outcomes are stored by what they are outcomes of, so a late one cannot replace a newer one.
"""

from __future__ import annotations

import atexit
import contextlib
import itertools
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from IPython import get_ipython

from xlabench.backends.options import split_keywords
from xlabench.core import Error
from xlabench.investigate.finding import WorkbenchCall
from xlabench.ir import Module
from xlabench.ir.module import check_module
from xlabench.passes.pipeline import with_partitioning
from xlabench.passes.stages import INPUT
from xlabench.views.markup import Html, join, problem, tag
from xlabench.widgets import controls, strip, tabs
from xlabench.widgets.experiments import Experiments
from xlabench.widgets.inputs import button
from xlabench.widgets.jobs import CachedJob, JobCache, Worker
from xlabench.widgets.presets import Presets
from xlabench.widgets.reproduce import reproduce, spelling
from xlabench.widgets.scene import LARGE, Scene
from xlabench.widgets.stages import Shown, Stages
from xlabench.widgets.state import PROGRAM_FIELDS, State

T = TypeVar("T")

_SETTLE_SECONDS = 0.15
"""A run waits so long after a change is drawn, for the next click and for the browser to finish painting.

A compile that has begun cannot be stopped, and would take the interpreter from the next change.
"""

_KEEP_ARRAYS = 3
_PLAIN_FIELDS = [name for name in PROGRAM_FIELDS if name not in ("passes", "off")]

_numbers = itertools.count(1)
live_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


class Session:
    def __init__(self, module: Module, arguments: Sequence[Any], settings: Mapping[str, Any]) -> None:
        check_module(module)
        self._cache, self._changed = JobCache(), threading.Condition()
        options, settings = split_keywords(settings)
        stages, baseline = settings.pop("stages", None), settings.pop("baseline", None)
        for name, value, what in (("stages", stages, "modules"), ("baseline", baseline, "settings")):
            if value is not None and not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
                raise Error(f"{name} is a dict of {what} by name, not {value!r:.80}")
        self.number = next(_numbers)
        self.given = WorkbenchCall(module, arguments, options if stages is None else options | {"stages": stages})
        self.experiments = Experiments(module, arguments, options, self._cache, self._undisturbed)
        self.stages, self.presets = Stages(self.experiments, stages, self._cache), Presets(module)
        self._drawer = Worker(self._draw, self._changed, lambda: self.on_change())
        self._runner = Worker(self._run, self._changed, lambda: self.on_change())
        self._usual = State(stage=INPUT if module.instruction_count > LARGE else None)
        self.state = self._checked(self._usual.changed(**settings), None)
        self._first_state = self.state if baseline is None else self._checked(self._usual.changed(**baseline), None)
        self.shown = self.stages.unchanged(replace(self.state, stage=INPUT))
        self.baseline: Shown | None = None
        self.problem: str | None = None
        self.regions: dict[str, str] = {}
        """The HTML of each part of the workbench, as last drawn."""
        self.drawn_code: str | None = None
        self.on_change: Callable[[], None] = lambda: None
        self._generation, self._drawn, self._drawings, self._changed_at = 0, -1, 0, time.monotonic()
        self._wanted: list[CachedJob[Any]] = []
        self._refusal: str | None = None
        self._is_cancelled = self._may_run_heavy = False
        # Running a cell again leaves its last workbench alive but out of sight, so older ones give up their arrays.
        for older in sorted(live_sessions, key=lambda session: -session._changed_at)[_KEEP_ARRAYS - 1 :]:
            older._cache.clear(bulky_only=True)
        live_sessions.add(self)

    def _checked(self, state: State, old: State | None) -> State:
        """With the user's passes, and with a stage, layouts, shardings and passes that exist."""
        if self.stages.given is not None and (state.layouts or state.precision or state.mesh or state.shardings):
            raise Error("these stages were given, so their layouts, shardings and precision cannot change")
        labelled = self.presets.by_label
        state = state.changed(layouts=labelled(state.layouts), shardings=labelled(state.shardings))
        source = self._cache.get(self.stages.input(state))
        if not self.stages.has_more(state):
            state = replace(state, passes=tuple(with_partitioning(source, state.passes)))
        state = state.with_users_passes()
        is_same_backend = old is not None and old.backend == state.backend
        self.stages.check_switches(state, state.backend_off - (old.off if old and is_same_backend else frozenset()))
        if state.stage is None or (old and state.stage == old.stage and not self._still_has(state, old)):
            return replace(state, stage=None)
        return replace(state, stage=self.stages.checked_name(state, state.stage))

    def _still_has(self, state: State, old: State) -> bool:
        """Whether a change has left the shown stage in place."""
        if (stage := self.stages.listing(state).get(state.stage or "")) is not None:
            return state.backend == old.backend and stage.pass_name not in state.backend_off
        return state.stage in self.stages.names(state)

    def change(self, edit: Callable[[State], State]) -> None:
        """Returns at once. A state that cannot be is refused with an error, and changes nothing."""
        if self not in live_sessions:
            raise Error("this workbench is closed")
        with self._changed:
            old, self.state = self.state, self._checked(edit(self.state), self.state)
            self._refusal = None
            if _program(old) != _program(self.state):
                self._is_cancelled, self._changed_at = False, time.monotonic()
                if self.baseline:  # Otherwise the first state is still being worked out, to become the baseline.
                    self._drawer.interrupt()
            self.redraw()

    def redraw(self) -> None:
        with self._changed:
            self._generation += 1
            if self in live_sessions:
                self._drawer.wake()

    def refuse(self, message: str) -> None:
        """Show why something that the user entered was not taken."""
        self._refusal = message
        self.redraw()

    def pin(self) -> None:
        self.baseline = self.shown
        self.redraw()

    def run(self) -> None:
        """Run a large program too."""
        self._may_run_heavy = True
        self.resume()

    def resume(self) -> None:
        self._is_cancelled = False
        self.redraw()

    def cancel(self) -> None:
        with self._changed:
            self._is_cancelled, self._wanted = True, []
            self._drawer.interrupt()
            self._runner.interrupt()
            self.redraw()

    def close(self) -> None:
        self.on_change = lambda: None
        live_sessions.discard(self)
        self.cancel()
        self.wait(timeout=10)
        self._cache.clear()

    def wait(self, timeout: float | None = None, *, runs: bool = True) -> bool:
        """Until the state is drawn and, with `runs`, nothing is left to do. False if the time ran out."""

        def is_done() -> bool:
            return self.is_idle or (not runs and self._drawn == self._generation)

        with self._changed:
            return self._changed.wait_for(is_done, timeout)

    @property
    def is_idle(self) -> bool:
        return not (self._drawer.is_busy or self._runner.is_busy)

    def scene(self) -> Scene:
        parts = self.stages, self.experiments, self._cache
        return Scene(self.state, self.shown, self.baseline or self.shown, *parts, self._may_run_heavy)

    @property
    def code(self) -> str:
        shell = get_ipython()
        names = spelling(self.given, self.number, shell.user_ns if shell else None)
        baseline = self.baseline.state if self.baseline else self._first_state
        return reproduce(self.state, baseline, self._usual.stage, names)

    def draw(self, scene: Scene) -> dict[str, str]:
        """In the order in which the background should do what is missing."""
        self.drawn_code = self.code
        failure = problem("Showing the last state that worked", self.problem) if self.problem else None
        return {
            "view": tabs.view_html(scene),
            "controls": controls.controls_html(scene, self.presets),
            "strip": strip.strip_html(scene),
            "head": controls.head_html(scene, self.drawn_code),
            "tabs": tabs.tabs_html(scene),
            "inspector": tabs.inspector_html(scene),
            "problem": join(failure, problem("Not changed", self._refusal) if self._refusal else None),
        }

    def _draw(self) -> None:
        with self._changed:
            generation, state, is_cancelled = self._generation, self.state, self._is_cancelled
            self._drawings += 1
        if self.baseline is None:
            with contextlib.suppress(Error):
                self.shown = self.shown if is_cancelled else self.stages.show(self._first_state)
            self.baseline = self.shown
        shown, failure = self.shown, None
        try:
            if is_cancelled and _program(state) != _program(shown.state):
                raise Error("Cancelled before the passes finished.")
            shown = shown if is_cancelled else self.stages.show(state)
        except Error as error:
            failure = str(error)
        with self._changed:
            if generation != self._generation:
                return
            is_new = _program(shown.state) != _program(self.shown.state)
            self.shown, self.problem = shown, failure
            scene = self.scene()
        regions = self.draw(scene)
        with self._changed:
            if generation != self._generation:
                return
            self.regions, self._drawn = regions, generation
            self._changed_at = time.monotonic() if is_new else self._changed_at
            self._want([] if self._is_cancelled else scene.wanted)
        self.on_change()
        with self._changed:
            self._changed.notify_all()

    def _want(self, jobs: list[CachedJob[Any]]) -> None:
        self._wanted, running = jobs, self._runner.jobs
        if running and not any(running[0].is_like(job) for job in jobs):
            self._runner.interrupt()
        if jobs:
            self._runner.wake()

    def _run(self) -> None:
        while (left := self._changed_at + _SETTLE_SECONDS - time.monotonic()) > 0:
            time.sleep(left)
        if self._drawn == self._generation and self._wanted:
            self._cache.outcome(self._wanted[0])
            self._wanted = []
            self._drawer.wake()

    def _undisturbed(self, measure: Callable[[], T]) -> T:
        while True:
            while self._drawer.is_busy:
                time.sleep(0.01)
            drawings, result = self._drawings, measure()
            if drawings == self._drawings:
                return result

    @property
    def status(self) -> Html:
        """What is being done, with the means to stop it."""
        if self._is_cancelled:
            return tag("span.muted", "Cancelled ", button("Resume", "resume"))
        jobs = self._drawer.jobs or self._runner.jobs or self._wanted[:1]
        return tag("span.xb-busy", jobs[-1].label, "… ", button("Cancel", "cancel")) if jobs else Html()


def _program(state: State) -> tuple[object, ...]:
    """The settings that decide what is compiled and run."""
    return list(state.pipeline.items()), state.backend_off, *(getattr(state, name) for name in _PLAIN_FIELDS)


@atexit.register
def _stop_all() -> None:
    """A thread that is in native code while the interpreter ends could crash it."""
    for session in list(live_sessions):
        session.close()
