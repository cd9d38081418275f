"""Dicts, lists and tuples of values, as parameters and results."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from xlabench.builder.tracer import Tracer
from xlabench.core import Shape
from xlabench.core.pytree import PyTree, split


def structure(value: Any, *, of_tuples: bool = False) -> PyTree:
    """With `of_tuples`, a value of a tuple shape has its arrays as leaves."""
    shape = value.shape if isinstance(value, Tracer) else value
    kind, parts = split(shape.elements) if of_tuples and isinstance(shape, Shape) and shape.is_tuple else _split(value)
    return PyTree(kind, tuple(parts), tuple(structure(each, of_tuples=of_tuples) for each in parts.values()))


def _split(value: Any) -> tuple[Any, dict[Any, Any]]:
    """A list of numbers is one array."""
    return (None, {}) if isinstance(value, Shape) or hasattr(value, "dtype") or _is_array(value) else split(value)


def _is_array(value: Any) -> bool:
    return all(map(_is_array, value)) if isinstance(value, list) else isinstance(value, numbers.Number | np.bool_)


def children(value: Any) -> list[Any] | None:
    """What a container holds, in JAX's order, or None for a leaf."""
    kind, parts = _split(value)
    return None if kind is None else list(parts.values())


def leaves(value: Any) -> list[Any]:
    return structure(value).flatten(value, "")


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    return structure(value).unflatten(map(function, leaves(value)))


def has_keys(value: Any) -> bool:
    """Whether an HLO tuple of it would lose its structure, since it holds a dict or a class."""
    parts = children(value)
    return value is not None and parts is not None and (type(value) not in (list, tuple) or any(map(has_keys, parts)))


def arrays_in(value: Tracer) -> list[Tracer]:
    return [leaf for element in value for leaf in arrays_in(element)] if value.shape.is_tuple else [value]


def restructured(value: Tracer, like: Any) -> Any:
    """A tuple in the structure of the Python value that it was made from, if that has keys."""
    return structure(like, of_tuples=True).unflatten(iter(arrays_in(value))) if has_keys(like) else value
