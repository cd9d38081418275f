"""What each of the workbench's controls does to the state."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from xlabench.passes.pipeline import resolve
from xlabench.widgets.options import options_of, with_option
from xlabench.widgets.selection import search
from xlabench.widgets.session import Session
from xlabench.widgets.state import CHOICES, State

Edit = Callable[[Session, State, str, Any], State]
"""Takes a control's key and its value."""


def _set(session: Session, state: State, name: str, value: str) -> State:
    return state.changed(**{name: value or None if name in CHOICES else value})


def toggle(session: Session, state: State, name: str, is_on: bool | None) -> State:
    name = state.row_name(name)
    is_on = name in state.off if is_on is None else is_on
    return replace(state, off=state.off - {name} if is_on else state.off | {name})


def _option(session: Session, state: State, key: str, value: str | bool) -> State:
    name, _, option = key.rpartition(" ")
    return state.with_pass(name, with_option(state.rows[name], option, value))


def _move(session: Session, state: State, name: str, distance: str) -> State:
    rows = list(state.rows.items())
    position = list(state.rows).index(name)
    rows.insert(max(position + int(distance), 0), rows.pop(position))
    moved = replace(state, passes=tuple(step for _, step in rows))
    return replace(moved, off=frozenset(new for new, (old, _) in zip(moved.rows, rows) if old in state.off))


def _add(session: Session, state: State, _: str, name: str) -> State:
    return state.with_added(resolve([name], state.target)) if name else state


def _stage(session: Session, state: State, name: str, number: str) -> State:
    return replace(state, stage=name or session.stages.checked_name(state, int(number)))


def _step(session: Session, state: State, _: str, distance: str) -> State:
    names = session.stages.names(state)
    position = names.index(state.stage or names[-1]) + int(distance)
    return replace(state, stage=names[min(max(position, 0), len(names) - 1)])


def layout(session: Session, state: State, key: Any, value: Any) -> State:
    return state.changed(layouts={**state.layouts, key: None if value == "" else value})


def preset(session: Session, state: State, order: str, _: object) -> State:
    """Every image and filter of the signature, and the convolutions too, in one order. No order clears them all."""
    if not order:
        return state.changed(layouts={})
    layouts = {key: session.presets.image_layout(shape, order) for key, shape in session.presets.arrays.items()}
    for name, step in state.rows.items():
        if "convolution_layout" in options_of(step):
            state = state.with_pass(name, with_option(step, "convolution_layout", order))
    return state.changed(layouts={**state.layouts, **{key: each for key, each in layouts.items() if each}})


def _select(session: Session, state: State, path: str, _: object) -> State:
    return replace(state, selected=path or None, search=state.search if path else "", element="")


def _search(session: Session, state: State, _: str, query: str) -> State:
    """The same query again goes on to the next match."""
    paths = [each.path for each in search(session.shown.module, query)]
    after = paths.index(state.selected) + 1 if query == state.search and state.selected in paths else 0
    return replace(state, search=query, selected=paths[after % len(paths)] if paths else None, element="")


def _flip(session: Session, state: State, path: str, _: object) -> State:
    return replace(state, flipped=state.flipped ^ {path}, selected=path)


EDITS: Mapping[str, Edit] = {
    "set": _set,
    "toggle": toggle,
    "option": _option,
    "move": _move,
    "add": _add,
    "stage": _stage,
    "step": _step,
    "layout": layout,
    "preset": preset,
    "select": _select,
    "search": _search,
    "flip": _flip,
}
