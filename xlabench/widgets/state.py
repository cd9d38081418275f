"""All that a user can set in the workbench, as one plain value."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from xlabench.backends import BACKENDS, DEFAULT, Backend, CompileOptions, find_backend
from xlabench.backends.gpu.cards import CARDS, DEFAULT_CARD
from xlabench.backends.options import as_list
from xlabench.core import Error, Layout, did_you_mean
from xlabench.ir import Instruction
from xlabench.ir.mesh import Mesh
from xlabench.passes import LowerPrecision, Pass
from xlabench.passes.base import REGISTRY
from xlabench.passes.pipeline import TARGETS, default_passes, resolve, row_name
from xlabench.passes.spmd_partitioning import SpmdPartitioning
from xlabench.passes.stages import numbered

CHOICES: Mapping[str, Collection[str | None]] = {
    "target": TARGETS,
    "backend": BACKENDS,
    "card": tuple(CARDS),
    "precision": (None, "bf16", "f16", "f8e4m3fn", "f8e5m2"),
    "tab": ("hlo", "graph", "values", "layout", "memory", "timings", "code", "collectives"),
    "diff": (None, "none", "stage", "baseline", "original"),
    "color": ("kind", "type", "layout", "sharding", "time", "error"),
    "by": (None, "instruction", "scope"),
}


class _Frozen(dict[Any, Any]):
    """Refuses changes, which a workbench would never hear of."""

    def __setitem__(self, *_: Any) -> None:
        raise Error("a state does not change; call the workbench's update(), set_layout() or set_sharding()")

    def __reduce__(self) -> tuple[Any, ...]:
        return _Frozen, (dict(self),)


@dataclass(frozen=True)
class State:
    """A workbench's settings. `workbench.update(...)` changes some, and `workbench.state = other` all."""

    target: str = TARGETS[0]
    backend: str = DEFAULT
    card: str = DEFAULT_CARD
    """The GPU that estimates are for."""
    passes: tuple[Pass, ...] = field(default_factory=lambda: tuple(default_passes()))
    """In order, with their options, whether on or off."""
    off: frozenset[str] = frozenset()
    """The names of the passes that do not run. The second `dce` of xlabench's pipeline is `dce#2`."""
    flags: Mapping[str, Any] = field(default_factory=_Frozen)
    """XLA's, for its backends."""
    precision: str | None = None
    """The type that f32 arithmetic is lowered to."""
    layouts: Mapping[Any, str] = field(default_factory=_Frozen)
    """As `Module.with_layouts` takes them."""
    mesh: Mapping[str, int] = field(default_factory=_Frozen)
    """The size of each axis. An empty one is the module's own."""
    shardings: Mapping[Any, str] = field(default_factory=_Frozen)
    """As `with_shardings` takes them."""
    stage: str | None = None
    """The pass after which the module is shown and run, "input" for none, or None for the last."""
    tab: str = "hlo"
    selected: str | None = None
    search: str = ""
    diff: str | None = None
    """What the HLO is compared with. None is the stage before while stepping, and otherwise the baseline."""
    color: str = "kind"
    by: str | None = None
    """What a node of the graph is. None is a scope where the instructions would not fit."""
    flipped: frozenset[str] = frozenset()
    """The fusions and scopes that the user opened or closed in the graph."""
    element: str = ""
    """The index of the element whose bits are shown."""

    @property
    def rows(self) -> dict[str, Pass]:
        """Every pass, by a name that is unique."""
        return numbered(self.passes)

    @property
    def pipeline(self) -> dict[str, Pass]:
        """Those of xlabench's passes that run."""
        first = {"precision": LowerPrecision(self.precision)} if self.precision else {}
        return first | {name: each for name, each in self.rows.items() if name not in self.off}

    @property
    def backend_off(self) -> frozenset[str]:
        """Those of the backend's own passes that do not run."""
        return self.off.difference(self.rows)

    def row_name(self, name: str) -> str:
        """A pass's name in `off`, from any of its spellings. A backend switches all runs of its own pass at once."""
        try:
            return row_name(name, self.rows)
        except Error:
            if find_backend(self.backend).has_own_passes:
                return str(name).partition("#")[0]
            raise

    def changed(self, **changes: Any) -> State:
        """A checked copy. The target and the backend follow each other, and each brings its pipeline."""
        for name, value in changes.items():
            if name not in FIELDS:
                raise Error(f"a workbench has no setting {name!r}{did_you_mean(name, FIELDS)}")
            if name in CHOICES and value not in list(CHOICES[name]):
                raise Error(f"{name} is one of {', '.join(map(repr, CHOICES[name]))}, not {value!r}")
        backend, target = self._backend_and_target(changes)
        changes |= {"backend": backend.name, "target": target}
        if "passes" in changes:
            is_usual = changes["passes"] is None
            changes["passes"] = tuple(usual_passes(backend, target) if is_usual else resolve(changes["passes"], target))
        elif (backend.name, target) != (self.backend, self.target):
            changes["passes"] = self._passes_for(backend, target)
        if "flags" not in backend.keywords and changes.setdefault("flags", {}):
            raise Error(f"flags are XLA's, and the backend {backend.name!r} takes none")
        changes |= {name: _Frozen(check(changes[name])) for name, check in _MAPPINGS.items() if name in changes}
        if isinstance(selected := changes.get("selected"), Instruction):
            changes["selected"] = selected.path
        elif not isinstance(selected, str | None):
            raise Error(f"selected is an instruction or its name, not {type(selected).__name__}")
        state = replace(self, **changes)
        if not isinstance(state.search, str) or not isinstance(state.element, str):
            raise Error(f"search and element are text, not {state.search!r} and {state.element!r}")
        off: Iterable[str] = self.off.intersection(self.rows, state.rows)
        if "off" in changes:
            off = map(state.row_name, as_list(changes["off"]))
        elif backend.name == self.backend:
            off = self.backend_off.union(off)
        return replace(state, off=frozenset(off), flipped=frozenset(map(str, as_list(state.flipped))))

    def _backend_and_target(self, changes: Mapping[str, Any]) -> tuple[Backend, str]:
        backend = find_backend(changes.get("backend", self.backend))
        follows_backend = "backend" in changes and not backend.runs_any_target
        target = changes.get("target", backend.target if follows_backend else self.target)
        if target == self.target or "backend" in changes or backend.runs_any_target:
            return backend, target
        fitting = [each for each in map(find_backend, BACKENDS) if each.target == target]
        return min(fitting, key=lambda each: each.has_own_passes != backend.has_own_passes), target

    def _passes_for(self, backend: Backend, target: str) -> tuple[Pass, ...]:
        """Its pipeline, with the passes that the user added."""
        old, new = usual_passes(find_backend(self.backend), self.target), usual_passes(backend, target)
        if repr(old) == repr(new):
            return self.passes
        usual = {each.name for each in (*old, *new, SpmdPartitioning())}
        return _with_inserted(new, [each for each in self.passes if each.name not in usual])

    def with_pass(self, name: str, step: Pass) -> State:
        """With one row replaced."""
        return replace(self, passes=tuple(step if key == name else each for key, each in self.rows.items()))

    def with_added(self, steps: Iterable[Pass]) -> State:
        return replace(self, passes=_with_inserted(self.passes, steps))

    def with_users_passes(self) -> State:
        """With each pass that the user defined: a new one is off, and a redefined one takes the old one's place."""
        state, mine = self, {each.name: each for each in available_passes() if not each.is_built_in()}
        for name, each in self.rows.items():
            if each.name in mine and type(each) is not type(mine[each.name]):
                state = state.with_pass(name, mine[each.name])
        new = [each for name, each in mine.items() if name not in self.rows]
        return replace(state.with_added(new), off=state.off | {each.name for each in new})


FIELDS = tuple(each.name for each in dataclasses.fields(State))
PROGRAM_FIELDS = FIELDS[: FIELDS.index("stage") + 1]
"""Those that decide what is compiled and run."""


def usual_passes(backend: Backend, target: str) -> list[Pass]:
    if backend.has_own_passes:
        return []
    return backend.passes(CompileOptions()) if backend.target == target else default_passes(target)


def available_passes() -> list[Pass]:
    """Each pass that can be made without options."""
    made = []
    for kind in list(REGISTRY.values()):
        with contextlib.suppress(Exception):
            made.append(kind())
    return made


def _with_inserted(passes: Iterable[Pass], more: Iterable[Pass]) -> tuple[Pass, ...]:
    """More passes go before layouts are assigned, where they still see plain instructions."""
    passes = tuple(passes)
    at = next((i for i, each in enumerate(passes) if each.name == "layout-assignment"), len(passes))
    return (*passes[:at], *more, *passes[at:])


def _entries(given: object, name: str, example: str) -> dict[Any, Any]:
    """Without those that are None."""
    if not isinstance(given, Mapping | None):
        raise Error(f"{name} is a dict such as {example}, not {type(given).__name__}")
    items = (given or {}).items()
    return {key.path if isinstance(key, Instruction) else key: value for key, value in items if value is not None}


def _layouts(given: object) -> dict[Any, str]:
    return {key: str(Layout.of(layout)) for key, layout in _entries(given, "layouts", "{'w': '{0,1}'}").items()}


def _flags(given: object) -> dict[str, Any]:
    flags = _entries(given, "flags", "{'xla_allow_excess_precision': False}")
    return {str(name).removeprefix("--"): value for name, value in flags.items()}


def _shardings(given: object) -> dict[Any, str]:
    return {key: spec_text(spec) for key, spec in _entries(given, "shardings", "{'x': P('data')}").items()}


def spec_text(spec: Any) -> str:
    """From any form that `with_shardings` takes, which is also what checks it."""
    entries = getattr(spec, "spec", spec)
    if isinstance(entries, str) and "(" in entries:
        return entries
    return f"P({', '.join(map(repr, as_list(entries)))})".replace("'", '"')


_MAPPINGS: Mapping[str, Callable[[Any], Mapping[Any, Any]]] = {
    "layouts": _layouts,
    "flags": _flags,
    "mesh": lambda given: {} if given is None or given == {} else Mesh.of(given).shape,
    "shardings": _shardings,
}
