"""What differs between two programs, in the user's own terms first."""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from xlabench.analysis import diff as instructions
from xlabench.analysis.cost import Work, cost
from xlabench.analysis.diff import Diff, DiffLine
from xlabench.analysis.executions import kernels_in, run_counts
from xlabench.analysis.rollup import check_depth
from xlabench.backends import Executable
from xlabench.backends.memory_report import Memory
from xlabench.backends.units import bytes_text, metric_text, text_table
from xlabench.backends.xla.folder import DumpFolder
from xlabench.core import Error
from xlabench.investigate.finding import line_of
from xlabench.ir import Instruction, Module, Source
from xlabench.ir.module import check_module, fusion_around
from xlabench.ir.printer import abridged
from xlabench.ops import Trait
from xlabench.passes.stages import Stage

Program = Module | Executable | DumpFolder | Stage
_Key = TypeVar("_Key")

DELTA_COLUMNS = (">instructions", ">FLOPs", ">bytes", ">kernels")
_ROWS_SHOWN, _LINES_SHOWN = 8, 40
_WIRING = ("operand", "moved", "calls", "to_apply", "control", "no")


class Delta(NamedTuple):
    """What has changed in one part of a program. FLOPs and bytes are those after, less those before."""

    added: int = 0
    removed: int = 0
    changed: int = 0
    flops: int = 0
    bytes_accessed: int = 0
    kernels: int = 0

    @staticmethod
    def total(deltas: Sequence[Delta]) -> Delta:
        return Delta(*map(sum, zip(*deltas)))

    @property
    def texts(self) -> tuple[str, ...]:
        """One for each of `DELTA_COLUMNS`."""
        counts = (f"{sign}{count:,}" for sign, count in zip("+-~", (self.added, self.removed, self.changed)) if count)
        figures = {"FLOPs": self.flops, "bytes": self.bytes_accessed, "kernels": self.kernels}
        return " ".join(counts), *itertools.starmap(change_text, figures.items())


class Parting(NamedTuple):
    """The first stages at which two compilations differ."""

    pass_name: str
    """`input`, if they began with different programs."""
    before: Stage
    after: Stage

    def __str__(self) -> str:
        return f"They part at the pass {self.pass_name}." if self.before.previous else "Their inputs differ."


@dataclass(frozen=True, repr=False)
class ProgramDiff(Diff):
    """The changes from one program to another, summed by source line, scope and opcode, and then one by one."""

    memories: tuple[Memory, Memory] | None = field(default=None, compare=False)
    stages: tuple[Sequence[Stage], Sequence[Stage]] | None = field(default=None, compare=False)

    @cached_property
    def parting(self) -> Parting | None:
        """Of two dumps or executables, the first pass after which they differ."""
        return _parting(*self.stages) if self.stages else None

    @cached_property
    def totals(self) -> dict[str, tuple[int, int]]:
        """Each figure before and after."""
        before, after = (_Figures(module).totals for module in (self.before, self.after))
        totals = {name: (before[name], after[name]) for name in before if name in after}
        if self.memories:
            old, new = self.memories
            totals["kernels"] = old.kernel_count, new.kernel_count
            totals["peak bytes"] = old.peak_bytes, new.peak_bytes
            totals["temporary bytes"] = old.temp_bytes, new.temp_bytes
        return totals

    def by_line(self) -> dict[Source | None, Delta]:
        return self._by(lambda each: line_of(_placed(each)))

    @cached_property
    def line_texts(self) -> dict[Source | None, str]:
        """The code on each of those lines, where that is known."""
        placed = (_placed(each) for each, _ in self._deltas)
        return {line_of(each): each.source_text for each in placed if not each.fused_instructions}

    def by_scope(self, depth: int | None = None) -> dict[str, Delta]:
        check_depth(depth)
        return self._by(lambda each: "/".join(_placed(each).scope.split("/")[:depth]))

    def by_opcode(self) -> dict[str, Delta]:
        return self._by(lambda each: each.opcode)

    def _by(self, key: Callable[[Instruction], _Key]) -> dict[_Key, Delta]:
        """The largest first. What is removed and added again in the same place is no change."""
        parts: defaultdict[_Key, list[Delta]] = defaultdict(list)
        for instruction, delta in self._deltas:
            parts[key(instruction)].append(delta)
        sums = {name: Delta.total(deltas) for name, deltas in parts.items()}
        kept = {name: each for name, each in sums.items() if each.added != each.removed or any(each[2:])}
        return dict(sorted(kept.items(), key=lambda item: _weight(item[1]), reverse=True))

    @cached_property
    def _deltas(self) -> list[tuple[Instruction, Delta]]:
        old, new = _Figures(self.before), _Figures(self.after)
        lines = (line for part in self.computations for line in part.lines if line.kind != "moved-in")
        return [pair for line in lines for pair in _deltas(line, old, new)]

    def _overview(self) -> list[str]:
        lines = [self.summary, *([str(self.parting)] if self.parting else [])]
        for name, (a, b) in self.totals.items():
            if a != b:
                lines.append(f"{name}: {figure_text(name, a)} -> {figure_text(name, b)} ({change_text(name, b - a)})")
        tables: list[Mapping[Any, Delta]] = [self.by_line(), self.by_scope(), self.by_opcode()]
        for title, table in zip(("line", "scope", "opcode"), tables):
            rows = [(key or "(none)", *each.texts, self.line_texts.get(key, "")) for key, each in table.items()]
            lines += [text_table((f"By {title}", *DELTA_COLUMNS, ""), rows, _ROWS_SHOWN)] if any(table) else []
        return lines

    def __str__(self) -> str:
        return "\n".join(self._overview() + self.listing())

    def __repr__(self) -> str:
        listing = "\n".join(self.listing())
        return "\n".join([*self._overview(), abridged(listing, _LINES_SHOWN)]).rstrip()


def figure_text(name: str, figure: int) -> str:
    return bytes_text(figure) if "bytes" in name else metric_text(figure) if name == "FLOPs" else f"{figure:,}"


def change_text(name: str, change: int) -> str:
    return f"{'+' if change > 0 else '-'}{figure_text(name, abs(change))}" if change else ""


def _placed(instruction: Instruction) -> Instruction:
    """Constants, their broadcasts and a compiler's copies have no line, so they count towards their first user's."""
    for _ in range(6):
        onward = instruction.users[0] if instruction.users else fusion_around(instruction)
        if instruction.source or onward is None:
            break
        instruction = onward
    return instruction


def _weight(delta: Delta) -> tuple[int, int]:
    return abs(delta.flops) + abs(delta.bytes_accessed), abs(delta.added - delta.removed) + delta.changed


class _Figures:
    """Each instruction's share of a module's work. In a fusion the arithmetic is inside, and the traffic outside."""

    def __init__(self, module: Module) -> None:
        self._counts = run_counts(module)
        self._kernels = set(kernels_in(module)) if module.header.is_scheduled else set()
        self.totals = {"instructions": module.instruction_count}
        try:
            counted = cost(module)
        except Error:  # Between two of XLA's passes a module need not be valid.
            self._works: Mapping[str, Work] = {}
        else:
            self._works = counted.by_path
            self.totals |= {"FLOPs": counted.flops, "bytes accessed": counted.bytes_accessed}

    def of(self, instruction: Instruction | None) -> tuple[int, int, int]:
        if instruction is None or instruction.node.has(Trait.CONTROL_FLOW):
            return 0, 0, 0
        (flops, moved), runs = self._works.get(instruction.path, Work()), self._counts[instruction.body.name]
        flops, moved = 0 if instruction.fused_instructions else flops, 0 if fusion_around(instruction) else moved
        return runs * flops, runs * moved, instruction in self._kernels


def _deltas(line: DiffLine, old: _Figures, new: _Figures) -> Iterator[tuple[Instruction, Delta]]:
    """Wiring is no change of its own: a callee's parameters, and which instruction an operand is."""
    before, after = line.before, line.after
    either = after or before
    if either is None or (either.opcode == "parameter" and not either.is_argument):
        return
    if before and after and before.opcode == after.opcode:
        is_changed = not all(each.startswith(_WIRING) for each in line.details)
        figures = (b - a for a, b in zip(old.of(before), new.of(after)))
        yield after, Delta(0, 0, int(is_changed), *figures)
        return
    if before:
        yield before, Delta(0, 1, 0, *(-figure for figure in old.of(before)))
    if after:
        yield after, Delta(1, 0, 0, *new.of(after))


def _parting(first: Sequence[Stage], second: Sequence[Stage]) -> Parting | None:
    """Walks both compilations in step. One that has ended stays at its last stage."""
    busy = [[stage for stage in stages if not stage.is_idle] for stages in (first, second)]
    left, right = map(deque, busy)
    while left or right:
        a, b = left[0] if left else busy[0][-1], right[0] if right else busy[1][-1]
        passed = [left, right]
        if _differ(a.module, b.module):  # A pass that only renames or reorders parts nothing, and is passed alone.
            passed = [side for side in passed if side and side[0].previous and not side[0].diff][:1]
        if not passed:
            return Parting(_culprit(first, second, a, b), a, b)
        for side in filter(None, passed):
            side.popleft()
    return None


def _differ(a: Module, b: Module) -> bool:
    if a is b or [each.nodes for each in a.bodies.values()] == [each.nodes for each in b.bodies.values()]:
        return False
    return any(instructions.diff(a, b).computations)


def _culprit(first: Sequence[Stage], second: Sequence[Stage], a: Stage, b: Stage) -> str:
    """Of two passes, the one that ran earlier: the other side has been through it without a change, or skipped it."""
    if a.previous is None or a.pass_name == b.pass_name:
        return "input" if a.previous is None else a.pass_name

    def comes_later(name: str, stages: Sequence[Stage], stage: Stage) -> int:
        following = [each.pass_name for each in itertools.dropwhile(lambda each: each is not stage, stages)]
        return following.index(name) if name in following else len(stages)

    return a.pass_name if comes_later(b.pass_name, first, a) <= comes_later(a.pass_name, second, b) else b.pass_name


def diff(before: Program, after: Program) -> ProgramDiff:
    """Compare two programs by provenance and structure, so that renumbering is not a change.

    Args:
        before, after: Modules, executables, dumps, or steps of them.

    Returns:
        A diff, which is false if nothing but names differs. It has `.added`, `.removed` and `.changed` instructions,
        `.by_line()`, `.by_scope()` and `.by_opcode()`, and `.totals`. For executables and dumps, those include kernels
        and memory, and `.parting` has the first pass after which the two differ.

    Example:
        >>> changes = xb.diff(*(xb.computation("f32[4]")(fn) for fn in (lambda x: x + x, lambda x: x * x + x)))
        >>> changes.by_opcode()["multiply"].flops
        4
    """
    (old, old_memory, old_stages), (new, new_memory, new_stages) = _opened(before), _opened(after)
    memories = (old_memory, new_memory) if old_memory and new_memory else None
    stages = (old_stages, new_stages) if old_stages and new_stages else None
    return ProgramDiff(**vars(instructions.diff(old, new)), memories=memories, stages=stages)


def _opened(program: Program) -> tuple[Module, Memory | None, Sequence[Stage] | None]:
    if isinstance(program, Executable):
        return program.module, program.memory, program.stages
    if isinstance(program, DumpFolder):
        try:
            return program.steps[-1].module, program.memory, program.stages
        except Error:  # It has no buffer assignment.
            return program.steps[-1].module, None, program.stages
    module = program.module if isinstance(program, Stage) else program
    check_module(module)
    return module, None, None
