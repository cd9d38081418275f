"""What a module knows of the Python function that it came from, beyond its text."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from xlabench.core.pytree import PyTree


@dataclass(frozen=True, eq=False)
class PythonFunction:
    arguments: Mapping[str, PyTree]
    """The structure of each of the function's arguments, by its name. Keyword arguments come last, sorted."""
    result: PyTree
    keywords: tuple[str, ...] = ()
    """The names of those that were given by keyword."""
    kept: tuple[int, ...] | None = None
    """The leaves that are parameters, where JAX has dropped unused ones."""
    callbacks: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """What the module's calls to the host run, in the form of `evaluate`'s `custom_calls`."""
