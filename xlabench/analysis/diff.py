"""What changed between two modules."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from xlabench.analysis.matching import Matching, Place
from xlabench.core import Displayable
from xlabench.ir import Body, Computation, Instruction, Module, Node
from xlabench.ir.module import check_module
from xlabench.ir.printer import abridged, attribute_texts, operands_text
from xlabench.ops import Trait

Kind = Literal["same", "changed", "added", "removed", "moved-in", "moved-out"]

_MARKS = {"changed": "~", "added": "+", "removed": "-", "moved-in": ">", "moved-out": "<"}


class DiffLine(NamedTuple):
    """One instruction, before and after. One that moved has a line in the computation it left and in the other."""

    kind: Kind
    before: Instruction | None
    after: Instruction | None
    details: tuple[str, ...] = ()
    """What changed, such as `layout {1,0} -> {0,1}`."""


@dataclass(frozen=True)
class ComputationDiff:
    before: Computation | None
    after: Computation | None
    lines: tuple[DiffLine, ...]
    """Every instruction of either, in the order of `after`."""
    reordered: bool = False

    @property
    def name(self) -> str:
        return next(side.name for side in (self.after, self.before) if side)

    def __bool__(self) -> bool:
        return any(line.kind != "same" for line in self.lines)


@dataclass(frozen=True, repr=False)
class Diff(Displayable):
    """The changes from one module to another. It is false if only names, metadata or the order of lines differ."""

    before: Module
    after: Module
    computations: tuple[ComputationDiff, ...]
    header: tuple[str, ...] = ()
    """Changes to the signature and the module's attributes."""
    matching: Matching = field(kw_only=True, compare=False)

    @property
    def added(self) -> tuple[Instruction, ...]:
        return tuple(line.after for line in self._lines("added") if line.after)

    @property
    def removed(self) -> tuple[Instruction, ...]:
        return tuple(line.before for line in self._lines("removed") if line.before)

    @property
    def changed(self) -> tuple[DiffLine, ...]:
        return self._lines("changed")

    @property
    def moved(self) -> tuple[DiffLine, ...]:
        """The instructions that went to another computation."""
        return self._lines("moved-in")

    @property
    def summary(self) -> str:
        counts = Counter(line.kind for part in self.computations for line in part.lines)
        kinds: tuple[Kind, ...] = ("added", "removed", "changed", "moved-in")
        parts = [f"{counts[kind]:,} {kind.removesuffix('-in')}" for kind in kinds if counts[kind]]
        if not parts and any(part.reordered for part in self.computations):
            parts.append("reordered")
        return ", ".join([*parts, "header changed"] if self.header else parts) or "no change"

    def counterpart(self, instruction: str | Instruction) -> Instruction | None:
        """What an instruction of `before` is in `after`, or None if it was removed."""
        return self._by_path[False][self.before[instruction].path].after

    def line_of(self, instruction: Instruction) -> DiffLine:
        """For an instruction of either module."""
        return self._by_path[instruction.module is self.after][instruction.path]

    def original(self, instruction: Instruction) -> Instruction | None:
        """What an instruction of `after` was in `before`, or is a duplicate of."""
        if before := self._by_path[True][instruction.path].before:
            return before
        place = self.matching.original_of((instruction.body.name, instruction.name))
        return _at(self.before, place) if place else None

    @cached_property
    def _by_path(self) -> tuple[Mapping[str, DiffLine], Mapping[str, DiffLine]]:
        lines = [line for part in self.computations for line in part.lines if line.kind != "moved-in"]
        return {x.before.path: x for x in lines if x.before}, {x.after.path: x for x in lines if x.after}

    def _lines(self, kind: Kind) -> tuple[DiffLine, ...]:
        return tuple(line for part in self.computations for line in part.lines if line.kind == kind)

    def __bool__(self) -> bool:
        return bool(self.header) or any(self.computations)

    def __str__(self) -> str:
        return "\n".join([self.summary, *self.listing()])

    def listing(self) -> list[str]:
        """Each instruction that differs, those of the entry first."""
        lines = list(self.header)
        for part in sorted(filter(None, self.computations), key=lambda part: part.name != self.after.entry_name):
            lines.append(f"%{part.name}" + (" (added)" if not part.before else "" if part.after else " (removed)"))
            for kind, before, after, details in part.lines:
                if kind != "same":
                    lines.append(f"  {_MARKS[kind]} {(before if kind == 'moved-out' else after or before)!r}")
                    lines += [f"      {detail}" for detail in details]
        return lines

    def __repr__(self) -> str:
        return abridged(str(self))


def diff(before: Module, after: Module, *, by_name: bool = False) -> Diff:
    """Compare two modules by provenance and structure, so that renumbering is not a change.

    `by_name` is for steps of one compilation by XLA, whose names are the best evidence.
    """
    for module in (before, after):
        check_module(module)
    comparison = _Comparison(before, after, by_name)
    sources = {new: old for old, new in comparison.matching.bodies.items()}
    pairs: list[tuple[Body | None, Body | None]] = [
        (body, None) for name, body in before.bodies.items() if name not in comparison.matching.bodies
    ]
    pairs += [(before.bodies[sources[name]] if name in sources else None, body) for name, body in after.bodies.items()]
    header = _changes(_header(before), _header(after))
    computations = tuple(comparison.computation(*pair) for pair in pairs)
    return Diff(before, after, computations, tuple(header), matching=comparison.matching)


def _header(module: Module) -> dict[str, str]:
    """Without XLA:GPU's hash of the text, which any renaming changes."""
    fields = {key: re.sub(r'fingerprint_before_lhs="\w*"', "", text) for key, text in module.extras}
    return {"signature": str(module.signature), **fields}


def _changes(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    for key in {**old, **new}:
        if old.get(key) != new.get(key):
            before, after = (abridged(side.get(key, "none"), max_width=160) for side in (old, new))
            yield f"{key} {before} -> {after}"


class _Comparison:
    def __init__(self, before: Module, after: Module, by_name: bool) -> None:
        self.before, self.after = before, after
        self.matching = Matching(before, after, by_name=by_name)
        self.moved_to = dict(self.matching.moves())
        self.moved_from = {target: source for source, target in self.moved_to.items()}

    def computation(self, old: Body | None, new: Body | None) -> ComputationDiff:
        pairs = self.matching.nodes.get(old.name, {}) if old else {}
        sources = {b: a for a, b in pairs.items()}
        # What is gone is shown after the last instruction before it that stayed.
        gone: dict[str | None, list[DiffLine]] = {}
        stayed = None
        for node in old.nodes if old else ():
            if node.name in pairs:
                stayed = node.name
            elif old:
                gone.setdefault(stayed, []).append(self._gone(old, node))
        lines = gone.get(None, [])
        for node in new.nodes if new else ():
            if old and new and node.name in sources:
                was = old[sources[node.name]]
                details = () if old is new else tuple(self._details(old, was, new, node, pairs))
                handles = Instruction(self.before, old, was), Instruction(self.after, new, node)
                lines.append(DiffLine("changed" if details else "same", *handles, details))
                lines += gone.get(was.name, ())
            elif new:
                lines.append(self._come(new, node))
        order = [pairs[node.name] for node in old.nodes if node.name in pairs] if old else []
        reordered = bool(new and order != [node.name for node in new.nodes if node.name in sources])
        sides = Computation(self.before, old) if old else None, Computation(self.after, new) if new else None
        return ComputationDiff(*sides, tuple(lines), reordered)

    def _gone(self, body: Body, node: Node) -> DiffLine:
        handle, target = Instruction(self.before, body, node), self.moved_to.get((body.name, node.name))
        if target is None:
            return DiffLine("removed", handle, None)
        return DiffLine("moved-out", handle, _at(self.after, target), (f"moved to {target[0]}",))

    def _come(self, body: Body, node: Node) -> DiffLine:
        handle, source = Instruction(self.after, body, node), self.moved_from.get((body.name, node.name))
        if source is None:
            return DiffLine("added", None, handle)
        return DiffLine("moved-in", _at(self.before, source), handle, (f"moved from {source[0]}",))

    def _details(self, old: Body, a: Node, new: Body, b: Node, pairs: Mapping[str, str]) -> Iterator[str]:
        if a.opcode != b.opcode:
            yield f"opcode {a.opcode} -> {b.opcode}"
        if a.shape is not b.shape and a.shape != b.shape:
            if a.shape.is_array and a.shape.compatible(b.shape) and a.shape.layout != b.shape.layout:
                yield f"layout {a.shape.layout} -> {b.shape.layout}"
            else:
                yield from _changes({"shape": str(a.shape)}, {"shape": str(b.shape)})
        if tuple(map(pairs.get, a.operands)) != b.operands:
            if len(a.operands) == len(b.operands):
                places = enumerate(zip(a.operands, b.operands))
                yield from (f"operand {i} %{x} -> %{y}" for i, (x, y) in places if pairs.get(x) != y)
            else:
                yield f"operands ({operands_text(a)}) -> ({operands_text(b)})"
        if (a.control or b.control) and set(map(pairs.get, a.control)) != set(b.control):
            yield f"control-predecessors {{{', '.join(a.control)}}} -> {{{', '.join(b.control)}}}"
        if a.attrs != b.attrs or a.extras != b.extras or a.sharding != b.sharding:
            same = {x: y for x, y in zip(a.callees, b.callees) if self.matching.same_callee(x, y)}
            yield from _changes(_attributes(a.with_callees(lambda name: same.get(name, name))), _attributes(b))
        if a.pinned != b.pinned:
            yield "now pinned" if b.pinned else "no longer pinned"
        if (a.name == old.root) != (b.name == new.root):
            yield "now the root" if b.name == new.root else "no longer the root"


def _at(module: Module, place: Place) -> Instruction:
    body = module.bodies[place[0]]
    return Instruction(module, body, body[place[1]])


def _attributes(node: Node) -> dict[str, str]:
    inline = {node.opcode: operands_text(node)} if node.has(Trait.GIVEN) else {}
    return inline | {key: text for key, text in attribute_texts(node._replace(control=())) if key != "metadata"}
