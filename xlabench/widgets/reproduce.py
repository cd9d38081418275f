"""A state as the Python that reproduces it. Every name passes through `repr`, so none can become code."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

from xlabench import passes
from xlabench.passes import Pass
from xlabench.passes.pipeline import default_passes
from xlabench.widgets.options import is_literal, options_of
from xlabench.widgets.state import FIELDS, State

_NOT_SETTINGS = ("passes", "search", "flipped", "element")


def _pass_code(step: Pass, usual: Mapping[type[Pass], Pass]) -> str:
    """Its name with the options that the name alone would not give, or else its constructor."""
    try:
        defaults = options_of(usual.get(type(step)) or type(step)())
    except TypeError:
        defaults = {}
    options = {key: value for key, value in options_of(step).items() if key not in defaults or value != defaults[key]}
    if not all(map(is_literal, options.values())):
        return re.sub(r"\b\w+(?=\()", lambda name: "xb.passes." * (name[0] in passes.__all__) + name[0], repr(step))
    written = ", ".join(f"{key}={value!r}" for key, value in options.items())
    return repr(step.name + f"({written})" * bool(written))


def _passes_code(steps: Iterable[Pass], target: str) -> str:
    usual = {type(step): step for step in default_passes(target)}
    items = [_pass_code(step, usual).replace(" ", "\0") for step in steps]
    lines = textwrap.wrap(", ".join(items), 90, break_long_words=False, break_on_hyphens=False)
    return "[" + "\n    ".join(lines).replace("\0", " ") + "]"


def _settings(state: State) -> dict[str, str]:
    usual = State().changed(target=state.target).with_users_passes()
    settings: dict[str, Any] = {"target": state.target} if state.target != "cpu" else {}
    settings |= {name: getattr(state, name) for name in FIELDS if getattr(state, name) != getattr(usual, name)}
    written = {
        name: repr(sorted(value) if name == "off" else value)
        for name, value in settings.items()
        if name not in _NOT_SETTINGS
    }
    if state.passes != usual.passes or not usual.off <= state.off:
        written |= {"passes": _passes_code(state.passes, state.target), "off": repr(sorted(state.off))}
    return written


def reproduce(state: State, *, has_given_stages: bool) -> str:
    """Lines that use the names `xb`, `module` and `arguments`, and `stages` where the workbench was given some."""
    settings = _settings(state)
    if has_given_stages:
        settings["stages"] = "stages"
        lines = [
            f"program = {{'input': module, **stages}}[{state.stage!r}]"
            if state.stage
            else "*_, program = stages.values()"
        ]
    else:
        names = list(state.pipeline)
        last = len(names) if state.stage is None else names.index(state.stage) + 1 if state.stage in names else 0
        pinned = f"module.with_layouts({dict(state.layouts)!r})" if state.layouts else "module"
        steps = _passes_code(list(state.pipeline.values())[:last], state.target)
        lines = [f"passes = {steps}", f"program = xb.optimize({pinned}, passes, target={state.target!r})"]
    keywords = "".join(f", {name}={value}" for name, value in settings.items())
    lines += [
        f"# To run it: xb.compile(program, backend={state.backend!r}, passes=[])(*arguments)",
        f"xb.Workbench(module, *arguments{keywords})",
    ]
    return "\n".join(lines)
