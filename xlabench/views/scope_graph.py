"""A computation as a graph of the user's scopes, each of which opens."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from xlabench.analysis.rollup import merged_name, pattern, place
from xlabench.core import Error, did_you_mean, plural
from xlabench.ir import Computation, Instruction
from xlabench.ops import Trait
from xlabench.views import colors
from xlabench.views.dataflow import instruction_vertex
from xlabench.views.graph_colors import Coloring, FigureColoring, Paint, by_kind
from xlabench.views.graph_svg import MAX_NODES, Opener, Vertex, legend_html, picture_html
from xlabench.views.links import source_place
from xlabench.views.markup import Html, clip, join, left_out, note

_AT_FIRST = 14
"""Scopes open by themselves, the largest first, while there are no more boxes than this."""
_REPEATS = 3
_LOOSE = 6
"""More instructions than this in one scope are grouped by their lines."""
_NUMBERS = re.compile(r"\d[\d,–]*")
_NO_SCOPE = "no scope"
_PHASES = {"forward": colors.BLUE, "backward": colors.ORANGE, "recomputed": colors.PINK, "argument": colors.YELLOW}

Path = tuple[str, ...]


class ScopeNode(NamedTuple):
    """One box. The backward pass has its own, so that the arrows run one way."""

    path: Path
    phase: str
    instruction: str = ""
    """The name of its one instruction, where all the scopes around that are open."""


def has_scopes(computation: Computation) -> bool:
    """Or at least lines."""
    return any(node.metadata.scope or node.metadata.stack for node in computation.body.nodes)


class ScopeGraph:
    """`folds` says of some scopes, by their keys, whether they are open. So are those around a selection."""

    def __init__(
        self, computation: Computation, folds: Mapping[str, bool], selected: Instruction | None = None
    ) -> None:
        self.computation, self.selected = computation, selected
        self._instructions = computation.instructions
        self._paths, self._phases = _places(self._instructions)
        self._sizes = Counter(path[:n] for path in self._paths.values() for n in range(1, len(path) + 1))
        around = self._paths.get(selected.name, ()) if selected else ()
        chosen = {path: folds[_key(path)] for path in self._sizes if _key(path) in folds}
        self.open = self._open_at_first() | {around[:n] for n in range(1, len(around) + 1)}
        self.open = {path for path in self._sizes if chosen.get(path, path in self.open)}

    def open_only(self, scopes: Iterable[str] | bool) -> None:
        """All, none, or some that are named as `Instruction.scope` is, with those around them."""
        named = {_scope(path): path for path in self._sizes}
        self.open = set(self._sizes) if scopes is True else set()
        for scope in () if isinstance(scopes, bool) else scopes:
            if not isinstance(scope, str) or scope not in named:
                raise Error(f"{self.computation.name} has no scope {scope!r}{did_you_mean(str(scope), named)}")
            self.open |= {named[scope][:n] for n in range(1, len(named[scope]) + 1)}

    def _open_at_first(self) -> set[Path]:
        """Not down to a scope's lines or instructions, and not the arguments."""
        inside: dict[Path, set[ScopeNode]] = defaultdict(set)
        for name, path in self._paths.items():
            for n in range(len(path) + 1):
                inside[path[:n]].add(ScopeNode(path[: n + 1], self._phases[name], name if n == len(path) else ""))
        places = {source_place(each.source) for each in self._instructions if each.source}
        lines = {path for path in self._sizes if path[-1] in places and path[0] != _NO_SCOPE}
        opened: set[Path] = set()
        boxes = set(inside[()])
        for path, _ in self._sizes.most_common():
            after = {box for box in boxes if box.path != path} | inside[path]
            is_coarse = not any(box.instruction or box.phase == "argument" or box.path in lines for box in inside[path])
            if any(box.path == path for box in boxes) and (len(boxes) == 1 or (is_coarse and len(after) <= _AT_FIRST)):
                boxes, opened = after, opened | {path}
        return opened

    def _group_of(self, name: str) -> ScopeNode:
        path = self._paths[name]
        closed = next((path[:n] for n in range(1, len(path) + 1) if path[:n] not in self.open), None)
        return ScopeNode(closed or path, self._phases[name], "" if closed else name)

    @functools.cached_property
    def groups(self) -> dict[ScopeNode, list[Instruction]]:
        groups: dict[ScopeNode, list[Instruction]] = defaultdict(list)
        for each in self._instructions:
            groups[self._group_of(each.name)].append(each)
        return groups

    def edges(self) -> list[tuple[ScopeNode, ScopeNode]]:
        group = {each.name: key for key, members in self.groups.items() for each in members}
        body = self.computation.body
        pairs = (
            (group[name], group[node.name])
            for node in body.nodes
            for name in node.operands
            if group[name].instruction or not body[name].has(Trait.GENERATED)  # One would tie all its scopes together.
        )
        edges = [pair for pair in dict.fromkeys(pairs) if pair[0] != pair[1]]
        # Nearly every scope reads the arguments, so their box has one arrow, to the first.
        boxed = [(a, b) for a, b in edges if a.phase == "argument" and len(a.path) == 1 and not a.instruction]
        dropped = set(boxed[1:])
        return [pair for pair in edges if pair not in dropped]

    def __str__(self) -> str:
        groups = self.groups.items()
        return "\n".join(f"{box.instruction or _scope(box.path)} ({box.phase}): {len(each)}" for box, each in groups)


def _key(path: Path) -> str:
    return "/".join(path)


def _scope(path: Path) -> str:
    """Without the steps that stand for repeated layers, but for the last."""
    return _key(tuple(step for step, after in zip(path, (*path[1:], "")) if not _merges(step, after)))


def _merges(step: str, after: str) -> bool:
    return bool(after) and step != after and _NUMBERS.sub("#", step) == _NUMBERS.sub("#", after)


def _places(instructions: Sequence[Instruction]) -> tuple[dict[str, Path], dict[str, str]]:
    """Each one's path and phase. What the compiler made and gave no place goes with its first user, or its operand."""
    paths: dict[str, Path] = {}
    phases: dict[str, str] = {each.name: each.phase for each in instructions}
    for each in instructions:
        if each.opcode == "parameter":
            paths[each.name], phases[each.name] = ("arguments", *place(each)[:-1]), "argument"
        elif steps := place(each) or ((_NO_SCOPE,) if each.source and not each.node.has(Trait.GENERATED) else ()):
            paths[each.name] = steps
    parts = ((each, each.node.operands) for each in instructions if each.node.has(Trait.FORWARDS))
    backwards = ((each, each.body.users[each.name]) for each in reversed(instructions))
    for each, neighbours in itertools.chain(parts, backwards, ((each, each.node.operands) for each in instructions)):
        placed = (name for name in neighbours if name in paths and phases[name] != "argument")
        if each.name not in paths and each != each.computation.root and (host := next(placed, None)):
            paths[each.name], phases[each.name] = paths[host], phases[host]
    for each in instructions:
        paths.setdefault(each.name, () if each == each.computation.root else (_NO_SCOPE,))
    paths = _with_repeats(paths)
    loose = Counter(paths.values())
    for each in instructions:
        if loose[paths[each.name]] > _LOOSE and each.source and phases[each.name] != "argument":
            paths[each.name] += (source_place(each.source),)
    return paths, phases


def _with_repeats(paths: Mapping[str, Path]) -> dict[str, Path]:
    """Repeated layers get one more scope around them: `layer_0–47`."""
    siblings: dict[tuple[Path, str], dict[str, None]] = defaultdict(dict)
    for path in set(paths.values()):
        for n, step in enumerate(path):
            siblings[path[:n], pattern(step)][step] = None
    merged = {key: (merged_name(names),) for key, names in siblings.items() if len(names) >= _REPEATS}

    @functools.cache
    def extended(path: Path) -> Path:
        return tuple(part for n, step in enumerate(path) for part in (*merged.get((path[:n], pattern(step)), ()), step))

    return {name: extended(path) for name, path in paths.items()}


def _paint(group: ScopeNode, members: Sequence[Instruction], coloring: Coloring) -> Paint:
    if isinstance(coloring, FigureColoring):
        return coloring.of_all(members)
    if coloring is by_kind:
        return Paint(_PHASES[group.phase], 0.22, group.phase)
    paint = coloring(max(members, key=lambda each: 0 if each.shape.is_tuple else each.shape.size))
    is_marked = any(coloring(each).is_marked for each in members)
    return paint._replace(figure=f"⇄ {paint.figure}" if is_marked and not paint.is_marked else paint.figure)


def _vertex(graph: ScopeGraph, group: ScopeNode, coloring: Coloring) -> Vertex:
    members = graph.groups[group]
    if group.instruction:
        vertex = instruction_vertex(members[0], coloring, graph.selected.path if graph.selected else None)
        return vertex._replace(opener=None) if members[0].fused_instructions else vertex
    paint, key = _paint(group, members, coloring), _key(group.path)
    count = plural(len(members), "array" if group.phase == "argument" else "instruction")
    return Vertex(
        clip(group.path[-1], 36),
        paint,
        "" if group.phase in ("forward", "argument") else group.phase,
        f"{count} · {paint.figure}" if paint.figure else count,
        key,
        is_selected=graph.selected in members,
        opener=Opener("+", "Open this scope", {"data_fold": f"+{key}"}),
    )


def scope_graph_html(graph: ScopeGraph, coloring: Coloring, most: int = MAX_NODES) -> Html:
    # Closed scopes first, so that what is left out is detail.
    kept = sorted(graph.groups, key=lambda each: bool(each.instruction) and graph.selected not in graph.groups[each])
    numbers = {group: number for number, group in enumerate(kept[:most])}
    if isinstance(coloring, FigureColoring):
        coloring = coloring.scaled_to(graph.groups[group] for group in numbers)
    vertices = [_vertex(graph, group, coloring) for group in numbers]
    edges = [(numbers[a], numbers[b]) for a, b in graph.edges() if a in numbers and b in numbers]
    members: dict[tuple[Path, str], list[int]] = defaultdict(list)
    for group, number in numbers.items():
        if around := group.path if group.instruction else group.path[:-1]:
            members[around, group.phase].append(number)
    clusters, is_own = [], coloring is by_kind or isinstance(coloring, FigureColoring)
    for (path, _), inside in members.items():
        closer = Opener("−", f"Close {_key(path)}", {"data_fold": f"-{_key(path)}"})
        name = "/".join(_scope(path).split("/")[-2:])
        clusters.append((Vertex(name, Paint(), opener=closer), inside))
    # The backward pass climbs back up beside the forward one, which halves the height.
    rising = {number for group, number in numbers.items() if group.phase in ("backward", "recomputed")}
    return join(
        legend_html(coloring, vertices),
        None if is_own else note("A scope has the colour of its largest array."),
        left_out(len(kept) - len(numbers), "instruction", "Close a scope to see others."),
        picture_html(f"scopes of {graph.computation.name}", vertices, edges, clusters, rising),
    )
