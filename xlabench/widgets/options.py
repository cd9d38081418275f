"""A pass's options as controls, and back."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import math
import typing
from collections.abc import Hashable
from typing import Any

from xlabench.core import Error
from xlabench.passes import Pass
from xlabench.views.markup import Html, clip, code
from xlabench.widgets.inputs import checkbox, labelled, select, text_box


def options_of(step: Pass) -> dict[str, Any]:
    return {field.name: getattr(step, field.name) for field in dataclasses.fields(step) if field.init}


def is_literal(value: object) -> bool:
    """Whether its `repr` reads back. Parsing it to find out, on a worker, can break Python 3.11's parse of a cell."""
    parts = value if isinstance(value, tuple | list) else [value]
    return all(
        isinstance(part, str | int | None) or (isinstance(part, float) and math.isfinite(part)) for part in parts
    )


@functools.lru_cache(maxsize=256)
def _choices(kind: Hashable, option: str) -> tuple[Any, ...]:
    with contextlib.suppress(NameError, TypeError):  # A user's annotations need not resolve.
        if typing.get_origin(hint := typing.get_type_hints(kind)[option]) is typing.Literal:
            return typing.get_args(hint)
    return ()


def _written(value: object) -> str:
    if isinstance(value, tuple) and all(isinstance(part, str) for part in value):
        return ", ".join(value)
    return value if isinstance(value, str) else repr(value)


def option_html(row: str, step: Pass, option: str) -> Html:
    value, key, label = getattr(step, option), f"{row} {option}", option.replace("_", " ")
    if isinstance(value, bool):
        control = checkbox("option", key, label, checked=value)
    elif choices := _choices(typing.cast(Hashable, type(step)), option):
        control = select("option", key, {repr(choice): str(choice) for choice in choices}, repr(value), label)
    elif is_literal(value):
        control = text_box("option", key, _written(value), label, "none")
    else:
        control = code(clip(type(value).__name__, 40))
    return labelled(label, control)


def with_option(step: Pass, option: str, entered: str | bool) -> Pass:
    """A pass with what the user entered: a Python literal, or plain words for a string or a tuple of them."""
    old, value = options_of(step)[option], typing.cast(Any, entered)
    if isinstance(entered, str):
        try:
            value = ast.literal_eval(entered.strip())
        except (SyntaxError, ValueError):
            value = tuple(entered.replace(",", " ").split()) if isinstance(old, tuple) else entered.strip()
    if isinstance(old, int | float) and not isinstance(value, type(old) | int):
        kind = "an integer" if isinstance(old, int) else "a number"
        raise Error(f"the option {option} of {step.name} is {kind}, not {entered!r}")
    return dataclasses.replace(step, **{option: value})
