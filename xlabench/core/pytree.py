"""The dicts, lists, tuples and registered classes in which a Python function takes and gives its arrays."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from xlabench.core.errors import EvaluationError, did_you_mean


@dataclass(frozen=True)
class PyTree:
    """The structure of a value, with its leaves in JAX's order."""

    kind: Any = None
    """`dict`, `list`, a type of tuple, NoneType or one level of a JAX treedef. None for a leaf."""
    keys: tuple[Any, ...] = ()
    """Of a dict its keys, of a sequence its positions, and of a class its attributes as `.name`."""
    children: tuple[PyTree, ...] = ()

    @staticmethod
    def of(value: Any, stops: Callable[[Any], bool] = lambda value: False) -> PyTree:
        """`stops` says what else counts as a leaf."""
        kind, parts = (None, {}) if stops(value) else split(value)
        return PyTree(kind, tuple(parts), tuple(PyTree.of(part, stops) for part in parts.values()))

    @cached_property
    def paths(self) -> tuple[str, ...]:
        """Of each leaf, such as `['w'][0]`."""
        if self.kind is None:
            return ("",)
        return tuple(_step(key) + path for key, child in zip(self.keys, self.children) for path in child.paths)

    def flatten(self, value: Any, name: str) -> list[Any]:
        """The leaves of a value of this structure. An error calls the value by that name."""
        if self.kind is None:
            return [value]
        kind, parts = split(value)
        if kind is None or set(parts) != set(self.keys):
            raise EvaluationError(self._mismatch(name, value, kind, parts))
        if kind != self.kind and not isinstance(kind, type) and not isinstance(self.kind, type):
            raise EvaluationError(f"{name} is {kind}, but the function was traced on {self.kind}")
        pairs = zip(self.keys, self.children)
        return [leaf for key, child in pairs for leaf in child.flatten(parts[key], name + _step(key))]

    def unflatten(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        parts = [child.unflatten(leaves) for child in self.children]
        if self.kind is dict:
            return dict(zip(self.keys, parts))
        if not isinstance(self.kind, type):
            return self.kind.unflatten(parts)
        return self.kind(parts) if self.kind in (list, tuple) else self.kind(*parts)

    def _mismatch(self, name: str, value: Any, kind: Any, parts: Mapping[Any, Any]) -> str:
        if kind is None or not {type(key) for key in parts} & {type(key) for key in self.keys}:
            held = ", ".join(map(_step, self.keys[:6])) + (", ..." if len(self.keys) > 6 else "")
            got = type(value).__name__
            return f"{name} should hold {held or 'nothing'}, as when the function was traced; got {got}"
        missing = [key for key in self.keys if key not in parts]
        for key in parts:
            if key not in self.keys:
                lacking = f", and {name}{_step(missing[0])} is missing" if missing else ""
                hint = lacking or did_you_mean(str(key), map(str, self.keys))
                return f"the function was traced without {name}{_step(key)}{hint}"
        return f"{name}{_step(missing[0])} is missing"


class _FieldName(str):
    """A key that is written with a dot."""


def _step(key: Any) -> str:
    return f".{key}" if isinstance(key, _FieldName) else f"[{key!r}]"


def split(value: Any) -> tuple[Any, dict[Any, Any]]:
    """A node's kind, and its children by key. Only jax knows the classes that were registered with it."""
    if value is None:
        return type(None), {}
    if type(value) in (list, tuple):
        return type(value), dict(enumerate(value))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value), dict(zip(map(_FieldName, value._fields), value))
    if type(value) is not dict and (jax := sys.modules.get("jax")):
        children, treedef = jax.tree.flatten_with_path(value, is_leaf=lambda node: node is not value)
        if not children or children[0][0]:
            return treedef, {_jax_key(path[0]): child for path, child in children}
    if isinstance(value, Mapping):
        try:
            return dict, {key: value[key] for key in sorted(value)}
        except TypeError:
            raise EvaluationError(f"the keys of a dict of arrays must have an order, got {list(value)}") from None
    return None, {}


def _jax_key(entry: Any) -> Any:
    if hasattr(entry, "name"):
        return _FieldName(entry.name)
    return getattr(entry, "key", getattr(entry, "idx", entry))


def is_leaf(value: Any) -> bool:
    return hasattr(value, "dtype") or split(value)[0] is None


def holds_numbers(value: Any) -> bool:
    """Whether it is a number, or lists of them that may stand for one array."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, numbers.Number)
