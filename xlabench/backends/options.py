"""How a module is to be compiled."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

from xlabench.core import Error, did_you_mean
from xlabench.ir import Module
from xlabench.ops.options import RUN_KEYWORDS, RunKeywords
from xlabench.passes.pipeline import PassSpec


class BackendKeywords(TypedDict, total=False):
    """`CompileOptions` as a user writes them, but for the passes."""

    off: Iterable[str] | str
    donate: Iterable[int | str]
    tf32: bool
    card: Any
    flags: Mapping[str, Any]


class CompileKeywords(BackendKeywords, RunKeywords, total=False):
    pass


@dataclass(frozen=True)
class CompileOptions:
    passes: tuple[PassSpec, ...] | None = None
    """None is the backend's default pipeline."""
    off: frozenset[str] = frozenset()
    """The names of passes that do not run."""
    donate: frozenset[int] = frozenset()
    """The parameters whose arguments the caller gives up. Those that only the module's header donates are copied."""
    tf32: bool = False
    card: Any = None
    flags: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @staticmethod
    def of(module: Module, keywords: Mapping[str, Any]) -> CompileOptions:
        given = dict(keywords)
        if "passes" in given:
            given["passes"] = tuple(as_list(given["passes"]))
        if not isinstance(given.get("flags", {}), Mapping):
            raise Error(f"flags is a dict such as {{'xla_allow_excess_precision': False}}, not {given['flags']!r}")
        given["off"] = frozenset(map(str, as_list(given.get("off", ()))))
        given["donate"] = frozenset(n for each in as_list(given.get("donate", ())) for n in _parameters(module, each))
        return CompileOptions(**given)


NO_PASSES = CompileOptions(passes=())


def split_keywords(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that are for a run, and all the others."""
    running = {name: value for name, value in keywords.items() if name in RUN_KEYWORDS}
    return running, {name: value for name, value in keywords.items() if name not in running}


def parse_flag(text: str) -> tuple[str, Any]:
    """`name=value` as XLA_FLAGS has it, where a name alone means true."""
    name, equals, value = text.partition("=")
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return name, kind(value)
    return name, {"true": True, "false": False}.get(value.lower() if equals else "true", value.strip("\"'"))


def as_list(given: Any) -> list[Any]:
    """One thing where a user may give several stands for a list of it."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _parameters(module: Module, key: object) -> list[int]:
    """By number, by name, or all that lie under a path such as `state['params']`."""
    parameters = module.entry.parameters
    if isinstance(key, Hashable) and not isinstance(key, bool):
        within = (f"{key}[", f"{key}.")
        found = [
            number
            for number, each in enumerate(parameters)
            if key in (number, each.name, each.label) or each.argument.startswith(within)
        ]
        if found:
            return found
    hint = did_you_mean(str(key), [each.label for each in parameters])
    raise Error(f"cannot donate {key!r}: {module.name} has no such parameter{hint}")
