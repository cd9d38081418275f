"""Figures of instructions, added up by the user's scopes and lines."""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from xlabench.core import Error
from xlabench.ir import Instruction, Source

Figure = TypeVar("Figure", int, float)
Key = TypeVar("Key", bound=Hashable)

_PATH_STEP = re.compile(r"\[[^\]]*\]|\.?[^.\[]+")
_NUMBER = re.compile(r"(?<!\d)\d{1,18}(?=\D*$)")
_DEEPEST_TREE = 64


def place(instruction: Instruction) -> tuple[str, ...]:
    """Its scopes, or the steps of an argument's path. A fusion that has no scope takes one from inside."""
    if instruction.argument:
        return tuple(_PATH_STEP.findall(instruction.argument))
    scope = instruction.scope
    scope = scope or next(filter(None, (each.node.metadata.scope for each in instruction.fused_instructions[::-1])), "")
    return tuple(scope.split("/")) if scope else ()


def check_depth(depth: int | None) -> None:
    if depth is not None and not (isinstance(depth, numbers.Integral) and depth >= 1):
        raise Error(f"depth is a number of scopes, 1 or more, not {depth!r}")


def pattern(name: str) -> str:
    """What the names of repeated layers share: `layer_#`. A name's own `#` is doubled, to tell it from a number."""
    return _NUMBER.sub("#", name.replace("#", "##"))


def merged_name(names: Iterable[str]) -> str:
    """Names of one pattern as one: `layer_0–3,5`."""
    first, *others = names = list(names)
    if not others:
        return first
    runs: list[list[str]] = []
    for number in sorted((_NUMBER.findall(name)[0] for name in names), key=int):
        if runs and int(runs[-1][1]) + 1 == int(number):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return _NUMBER.sub(",".join(low if low == high else f"{low}–{high}" for low, high in runs), first)


def merged_scopes(scopes: Iterable[str]) -> list[str]:
    """Scopes that differ only in the number of one layer, as one: `layer_0–5/mlp`."""
    paths = [tuple(scope.split("/")) for scope in dict.fromkeys(scopes)]
    for level in range(max(map(len, paths), default=0)):
        groups: dict[tuple[str, ...], list[tuple[str, ...]]] = {}
        for path in paths:
            key = (*path[:level], *map(pattern, path[level : level + 1]), *path[level + 1 :])
            groups.setdefault(key, []).append(path)
        paths = []
        for first, *rest in groups.values():
            merged = merged_name(path[level] for path in (first, *rest)) if rest else None
            paths.append((*first[:level], merged, *first[level + 1 :]) if merged else first)
    return ["/".join(path) for path in paths]


@dataclass(frozen=True)
class ScopeTree:
    """A scope, or several repeated ones, with the figure of all that is in it."""

    name: str
    figure: float
    repeats: int
    children: tuple[ScopeTree, ...]
    """Largest first."""
    own: tuple[tuple[Instruction, float], ...]
    """The instructions that are in no scope below it."""

    def outline(self, most: int) -> list[tuple[str, ScopeTree]]:
        """Its largest parts with their paths. A part that is most of the whole gives way to its own parts."""
        parts = [(child.name, child) for child in self.children]
        while parts and sum(child.figure for child in parts[0][1].children) > 0.75 * self.figure:
            name, largest = parts.pop(0)
            parts += [(name + ("" if child.name[0] in "[." else "/") + child.name, child) for child in largest.children]
            parts.sort(key=lambda part: -part[1].figure)
        return parts[:most]


class RolledUp(Generic[Figure]):
    """A result that has a figure for each of some instructions."""

    def figures(self) -> Iterable[tuple[Instruction, Figure]]:
        raise NotImplementedError

    @staticmethod
    def combined(figures: Iterable[Figure]) -> Figure:
        return sum(figures)

    def by_scope(self, depth: int | None = None) -> dict[str, Figure]:
        """The figure of each scope, cut to a depth, largest first. An argument is under its name, and all else that
        has no scope under `""`."""
        check_depth(depth)
        return self._grouped(lambda each: "/".join(place(each)[: 1 if each.argument else depth]))

    def by_line(self) -> dict[Source | None, Figure]:
        """The figure of each line of the user's code, largest first."""
        return self._grouped(lambda each: each.source)

    def _grouped(self, key: Callable[[Instruction], Key]) -> dict[Key, Figure]:
        groups: dict[Key, list[Figure]] = {}
        for instruction, figure in self.figures():
            groups.setdefault(key(instruction), []).append(figure)
        return dict(sorted(((k, self.combined(group)) for k, group in groups.items()), key=lambda item: -item[1]))


def scope_tree(
    figures: Iterable[tuple[Instruction, float]], combined: Callable[[Iterable[float]], float] = sum
) -> ScopeTree:
    """Repeated layers are merged. Numbered scopes with different insides, such as two kinds of `Dense_#`, are not."""
    return _subtree("", 1, [(place(each)[:_DEEPEST_TREE], each, figure) for each, figure in figures], combined)


_Entry = tuple[tuple[str, ...], Instruction, float]


def _subtree(
    name: str, repeats: int, entries: Sequence[_Entry], combined: Callable[[Iterable[float]], float]
) -> ScopeTree:
    scopes: dict[str, list[_Entry]] = {}
    for path, instruction, figure in entries:
        if path:
            scopes.setdefault(path[0], []).append((path[1:], instruction, figure))
    alike: dict[Hashable, list[str]] = {}
    for child, inside in scopes.items():
        is_leaf = not any(path for path, _, _ in inside)
        lines = frozenset(each.source for _, each, _ in inside) if is_leaf else None
        alike.setdefault((pattern(child), lines), []).append(child)
    children = [
        _subtree(merged_name(names), len(names), [entry for child in names for entry in scopes[child]], combined)
        for names in alike.values()
    ]
    own = tuple((instruction, figure) for path, instruction, figure in entries if not path)
    total = combined([figure for _, _, figure in entries] or [0])
    return ScopeTree(name, total, repeats, tuple(sorted(children, key=lambda child: -child.figure)), own)
