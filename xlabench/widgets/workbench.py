"""The workbench."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from IPython import get_ipython

from xlabench.core import Error
from xlabench.core.errors import failure_text
from xlabench.core.layout import LayoutLike
from xlabench.investigate import Finding
from xlabench.investigate.finding import WorkbenchCall
from xlabench.ir import Module
from xlabench.views.markup import Content, tag
from xlabench.views.timings import trace_events
from xlabench.widgets.edits import edited
from xlabench.widgets.panel import Panel, Region
from xlabench.widgets.scene import Missing
from xlabench.widgets.session import Session, live_sessions
from xlabench.widgets.state import FIELDS, State
from xlabench.widgets.strip import figures_of

_QUICK_INSTRUCTIONS, _QUICK_FLOPS, _QUICK_SECONDS = 300, 2e9, 15


class Workbench(Panel):
    """A widget that shows what passes, precision, layouts and shardings do to a program's HLO, values, time and memory.

    Args:
        module: A module, or what an investigation gives, such as the result of `first_nan`.
        *arguments: What it runs on. By default, seeded random ones.
        stages: Modules by name, to step through in place of the passes. Each is read only when it is shown.
        baseline: The settings that changes are measured from, as a dict. By default, those it opens with.
        **settings: The fields of its `state`, such as `backend="xla-cpu"`, `off=["fusion"]`,
            `layouts={"w": "{0,1}"}` and `mesh={"data": 4}`, and the keywords of `evaluate`.

    Example:
        >>> bench = xb.Workbench(xb.computation("f32[64]")(lambda x: x * x + x))
        >>> bench.figures["kernels"], bench.toggle("fusion").figures["kernels"]
        (1, 2)
        >>> bench.close()
    """

    def __init__(self, module: Module | Finding, *arguments: Any, **settings: Any) -> None:
        self.comm = None  # For __del__, should the session refuse its input.
        if isinstance(module, Finding):
            module, examined, suggested = module.workbench()
            arguments, settings = arguments or tuple(examined), {**suggested, **settings}
        self._session = Session(module, arguments, settings)
        super().__init__()
        self._session.on_change = self._flush_soon
        self._session.redraw()
        if shell := get_ipython():
            shell.events.register("post_run_cell", _follow_the_notebook)

    @staticmethod
    def given(number: int) -> WorkbenchCall:
        """The `.module`, `.arguments` and `.settings` of an open workbench, for copied code where they have no name."""
        for session in list(live_sessions):
            if session.number == number:
                return session.given
        raise Error("the workbench that this code was copied from is closed, or was of another kernel; copy it again")

    @property
    def state(self) -> State:
        """Every setting, as a frozen dataclass. It can be kept, compared and assigned."""
        return self._session.state

    @state.setter
    def state(self, state: State) -> None:
        if not isinstance(state, State):
            raise Error(f"a workbench's state is what .state gave, not {type(state).__name__}; update() takes keywords")
        self.update(**{name: getattr(state, name) for name in FIELDS})

    def update(self, **settings: Any) -> Workbench:
        """Change some fields of the state. Like each control, it returns before the work is done."""
        self._session.change(lambda state: state.changed(**settings))
        return self

    def toggle(self, name: str, on: bool | None = None) -> Workbench:
        """Switch a pass on or off, by default to the other."""
        return self._edit("toggle", name, on)

    def set_layout(self, name: Any, layout: LayoutLike | None) -> Workbench:
        """Pin the layout of a parameter, "result" or any instruction. None unpins it."""
        return self._edit("layout", name, layout)

    def set_sharding(self, name: Any, spec: Any) -> Workbench:
        """State how a parameter is split over the mesh, as `with_shardings` takes it. None is as it was written."""
        return self._edit("sharding", name, spec)

    def pin(self) -> Workbench:
        """Make the present state the baseline."""
        self._session.wait(runs=False)
        self._session.pin()
        return self

    def wait(self, timeout: float | None = None, *, runs: bool = True) -> Workbench:
        """Block until everything that is visible has been drawn and, with `runs`, run and timed."""
        if not self._session.wait(timeout, runs=runs):
            raise Error(f"the workbench is still at work after {timeout} s; cancel() stops it")
        self._flush()
        return self

    def cancel(self) -> None:
        """Stop the pass, the run or XLA's compile that is in progress."""
        self._session.cancel()

    @property
    def module(self) -> Module:
        """The module at the shown stage. This raises the error of a pass that failed."""
        self._session.wait(runs=False)
        if self._session.problem:
            raise Error(self._session.problem)
        return self._session.shown.module

    @property
    def arguments(self) -> Sequence[Any]:
        """What the module runs on."""
        scene = self._session.scene()
        return scene.cache.get(scene.experiments.arguments())

    @property
    def figures(self) -> dict[str, Any]:
        """The strip, once it is complete. A figure that cannot be had is None."""
        scene = self.wait()._session.scene()
        found: dict[str, Any] = dict.fromkeys(figure.name for figure in figures_of(scene))
        for figure in figures_of(scene):
            with contextlib.suppress(Missing):
                found[figure.name] = figure.find(scene, scene.shown)
        return found

    @property
    def code(self) -> str:
        """The lines that reproduce the state."""
        return self._session.code

    def close(self) -> None:
        """Stop its work, free what it holds, and take it off the page."""
        if self.comm is not None:
            self._session.close()
            super().close()

    def _edit(self, action: str, key: Any, value: Any) -> Workbench:
        self._session.change(lambda state: edited(self._session, state, action, key, value))
        return self

    def _act(self, action: str, key: str, value: Any) -> None:
        session = self._session
        commands = {"pin": session.pin, "run": session.run, "cancel": session.cancel, "resume": session.resume}
        commands["trace"] = self._send_trace
        try:
            if action in commands:
                commands[action]()
            else:
                self._edit(action, key, value)
        except Exception as error:
            session.refuse(failure_text(error))

    def _send_trace(self) -> None:
        scene = self._session.scene()
        profile = scene.run(scene.experiments.profile(scene.shown.program))
        self.send({"file": {"name": f"{scene.module.name}.trace.json", "text": json.dumps(trace_events(profile))}})

    def _arrange(self, region: Region) -> Content:
        main = tag("div.xb-main", map(region, ("tabs", "problem", "view", "inspector", "status")))
        return tag("div.xb-top", region("head")), region("strip"), tag("div.xb-body", region("controls"), main)

    def _regions(self) -> Mapping[str, str]:
        return self._session.regions | {"status": self._session.status}

    def _picture(self) -> Mapping[str, str]:
        """With the time and the error if the program is small enough to wait for."""
        session = self._session
        session.wait(runs=False)
        original, scene = session.experiments.original, session.scene()
        is_small = original.instruction_count <= _QUICK_INSTRUCTIONS
        cost = scene.cache.outcome(scene.experiments.cost(original)).value if is_small else None
        is_quick = cost and cost.flops <= _QUICK_FLOPS and not cost.uncounted_loops
        is_complete = is_quick and session.wait(_QUICK_SECONDS)
        return session.draw(replace(session.scene(), is_picture=True, is_static=not is_complete))

    def _last_picture(self) -> Mapping[str, str] | None:
        session = self._session
        return session.draw(replace(session.scene(), is_picture=True)) if session.is_idle else None

    def __repr__(self) -> str:
        state, names = self.state, self._session.stages.names(self.state)
        name = self._session.experiments.original.name
        return f"Workbench({name} on {state.backend}, at stage {state.stage or names[-1]})"


def _follow_the_notebook(result: object) -> None:
    """After each cell, in case it defined a pass, or a variable that copied code should use or keep clear of."""
    for session in list(live_sessions):
        if session.state.with_users_passes() != session.state:
            session.change(lambda state: state)
        elif session.drawn_code not in (None, session.code):
            session.redraw()
