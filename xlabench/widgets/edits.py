"""What each of the workbench's controls does to the state."""

import re
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from xlabench.backends.options import parse_flag
from xlabench.core import Error
from xlabench.passes.pipeline import resolve
from xlabench.spmd import mesh_of
from xlabench.widgets.options import with_option
from xlabench.widgets.selection import search
from xlabench.widgets.session import Session
from xlabench.widgets.state import CHOICES, State


def edited(session: Session, state: State, action: str, key: Any, value: Any) -> State:
    """A control names its action and its key, and gives its value."""
    match action:
        case "set":
            return state.changed(**{key: value or None if key in CHOICES else value})
        case "toggle":
            name = state.row_name(key)
            is_on = name in state.off if value is None else value
            return replace(state, off=state.off - {name} if is_on else state.off | {name})
        case "option":
            name, _, option = key.rpartition(" ")
            return state.with_pass(name, with_option(state.rows[name], option, value))
        case "move":
            return _moved(state, key, int(value))
        case "add":
            return state.with_added(resolve([value], state.target)) if value else state
        case "stage":
            return replace(state, stage=key or session.stages.checked_name(state, int(value)))
        case "step":
            names = session.stages.names(state)
            position = names.index(state.stage if state.stage in names else names[-1]) + int(value)
            return replace(state, stage=names[min(max(position, 0), len(names) - 1)])
        case "layout" | "sharding":
            if not isinstance(key, Hashable):
                raise Error(f"a {action} is set for one parameter or instruction, not for {key!r}")
            entry = session.presets.by_label({key: None if isinstance(value, str) and not value else value})
            return state.changed(**{f"{action}s": {**getattr(state, f"{action}s"), **entry}})
        case "preset":
            return session.presets.with_image_order(state, key)
        case "mesh":
            return state.changed(mesh=_axes(value))
        case "axis":
            mesh = mesh_of(session.experiments.original)
            size = int(value) if value.strip().isdecimal() else value
            return state.changed(mesh={**(state.mesh or (mesh.shape if mesh else {})), key: size})
        case "unshard":
            return state.changed(mesh={}, shardings={})
        case "flag":
            flags = map(parse_flag, re.sub(r"\s*=\s*", "=", value).split())
            return state.changed(flags={**state.flags, **dict(flags)})
        case "unflag":
            return state.changed(flags={**state.flags, key: None})
        case "select":
            return replace(state, selected=key or None, search=state.search if key else "", element="")
        case "search":  # The same query again goes on to the next match.
            paths = [each.path for each in search(session.shown.module, value)]
            after = paths.index(state.selected) + 1 if value == state.search and state.selected in paths else 0
            return replace(state, search=value, selected=paths[after % len(paths)] if paths else None, element="")
        case "flip":
            return replace(state, flipped=state.flipped ^ {key}, selected=key)
        case "fold":  # The key is a scope's, after + to open it or after - to close it.
            return replace(state, flipped=state.flipped - {f"+{key[1:]}", f"-{key[1:]}"} | {key})
    raise Error(f"a workbench has no control {action!r}")


def _moved(state: State, name: str, distance: int) -> State:
    rows, position = list(state.rows.items()), list(state.rows).index(name)
    rows.insert(max(position + distance, 0), rows.pop(position))
    moved = replace(state, passes=tuple(step for _, step in rows))
    renamed = {old: new for new, (old, _) in zip(moved.rows, rows)}  # Two runs of one pass may change places.
    return replace(moved, off=frozenset(renamed.get(name, name) for name in state.off))


def _axes(text: str) -> dict[str, int]:
    axes = [re.fullmatch(r"\s*(\w+)\s*[=:]\s*(\d+)\s*", part) for part in text.split(",") if part.strip()]
    if not all(axes):
        raise Error(f"a mesh is written as data=4, model=2, not as {text!r}")
    return {axis[1]: int(axis[2]) for axis in axes if axis}
