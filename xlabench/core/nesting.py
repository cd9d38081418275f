"""Values that nest as shapes do: anything for an array, and a Python tuple for a tuple."""

from collections.abc import Callable, Iterator
from typing import Any

from xlabench.core.shape import Shape


def leaves(value: Any) -> list[Any]:
    """From left to right."""
    return [leaf for part in value for leaf in leaves(part)] if isinstance(value, tuple) else [value]


def nest(shape: Shape, parts: Iterator[Any]) -> Any:
    """The inverse of `leaves`."""
    return tuple([nest(element, parts) for element in shape.elements]) if shape.is_tuple else next(parts)


def map_leaves(function: Callable[..., Any], *values: Any) -> Any:
    if isinstance(values[0], tuple):
        return tuple([map_leaves(function, *parts) for parts in zip(*values)])
    return function(*values)
