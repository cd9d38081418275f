"""A buffer plan as a timeline."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from xlabench.analysis.cost import whose
from xlabench.analysis.rollup import RolledUp, scope_tree
from xlabench.analysis.stacks import stacked_value
from xlabench.backends.units import bytes_text, text_table
from xlabench.core import Displayable, Error
from xlabench.ir import Instruction, Module
from xlabench.kernels.plan.steps import Allocation, Buffer, Plan, walk
from xlabench.ops import Trait

_ROWS_SHOWN, _PARTS_SHOWN = 12, 4
KEPT = "kept for the backward pass"
ROLES = ("arguments", "constants", KEPT, "gradients", "results", "scratch")


class Moment(NamedTuple):
    """Memory while one instruction runs."""

    peak_bytes: int
    temp_bytes: int
    live: tuple[Buffer, ...]
    """Largest first."""


@dataclass(frozen=True, eq=False, repr=False)
class Memory(RolledUp[int], Displayable):
    """The buffer plan that a module runs with. `memory["name"]` is what is live while that instruction runs."""

    module: Module
    backend: str
    steps: tuple[Instruction, ...]
    """The instruction behind each kernel, copy, loop and branch, in program order."""
    spans: Sequence[tuple[Instruction, range]]
    """The steps of each instruction that has a place in that order."""
    buffers: tuple[Buffer, ...]
    """Each has `.instruction`, `.shape`, `.size`, `.kind`, `.offset`, and its `.first` and `.last` step."""
    kernel_count: int
    argument_bytes: int
    constant_bytes: int
    result_bytes: int
    """Without the results that take a donated argument's place."""
    temp_bytes: int
    """The size of the arena, which holds all that is not an argument, a constant or a result."""

    @staticmethod
    def of(plan: Plan, backend: str) -> Memory:
        results = [view.buffer.allocation for view in plan.results]
        return Memory(
            plan.module,
            backend,
            steps=tuple(step.instruction for step in walk(plan.steps)) or (plan.module.entry.root,),
            spans=plan.spans,
            buffers=tuple(buffer for buffer in plan.buffers if buffer.size and buffer.first <= buffer.last),
            kernel_count=len(plan.launches),
            argument_bytes=sum(view.buffer.allocation.size for view in plan.arguments),
            constant_bytes=sum(allocation.size for allocation in plan.constants),
            result_bytes=sum(allocation.size for allocation in results if allocation.kind == "result"),
            temp_bytes=plan.arena.size,
        )

    @property
    def where(self) -> str:
        """Whose figures these are."""
        return self.backend + whose(self.module)

    @cached_property
    def timeline(self) -> tuple[int, ...]:
        """The bytes that are live at each step."""
        changes = [0] * (len(self.steps) + 1)
        for buffer in self.buffers:
            changes[buffer.first] += buffer.size
            changes[buffer.last + 1] -= buffer.size
        return tuple(itertools.accumulate(changes[:-1]))

    @property
    def peak_bytes(self) -> int:
        """The most that is live at once, with arguments, constants and results."""
        return max(self.timeline)

    @property
    def peak_step(self) -> int:
        return self.timeline.index(self.peak_bytes)

    @cached_property
    def at_peak(self) -> tuple[Buffer, ...]:
        return self.live_at(self.peak_step)

    @property
    def total_bytes(self) -> int:
        """All that a call holds."""
        return self.argument_bytes + self.constant_bytes + self.result_bytes + self.temp_bytes

    def figures(self) -> list[tuple[Instruction, int]]:
        """The bytes that are live at the peak."""
        return [(holder, buffer.size) for holder, buffer in zip(self._holders, self.at_peak)]

    @cached_property
    def _holders(self) -> list[Instruction]:
        """A donated argument stays itself as it is updated, and a scan's stack counts for what computes its rows."""
        return [self._argument_in(b) or stacked_value(b.instruction, b.index) for b in self.at_peak]

    def _argument_in(self, buffer: Buffer) -> Instruction | None:
        """What has another shape only borrows the memory of an argument that is dead."""
        given = self._arguments.get(buffer.allocation)
        return given.instruction if given and given.shape.compatible(buffer.shape) else None

    @cached_property
    def _arguments(self) -> dict[Allocation, Buffer]:
        return {b.allocation: b for b in self.buffers if b.kind == "argument" and b.instruction.is_argument}

    @property
    def has_scopes(self) -> bool:
        return any(holder.scope for holder in self._holders)

    def role(self, buffer: Buffer) -> str:
        """What a buffer is for, as one of `ROLES`."""
        if self._argument_in(buffer):
            return "arguments"
        if buffer.kind in ("argument", "constant") and buffer.instruction.node.has(Trait.GIVEN):
            return f"{buffer.kind}s"
        made, last = buffer.instruction.metadata, self.steps[self._last_use(buffer)].metadata
        if made.phase == "backward" and buffer.kind != "scratch":
            return "gradients"
        # What reads it last may be a kernel that goes on to the optimizer's update.
        is_forward = [each.phase == "forward" and "jvp(" in each.op_name for each in (made, last)]
        if buffer.kind == "temp":
            return KEPT if is_forward == [True, False] else "scratch"
        return "results" if buffer.kind == "result" or buffer.last == len(self.steps) - 1 > buffer.first else "scratch"

    def _last_use(self, buffer: Buffer) -> int:
        """A stack's memory is one buffer after another, as a loop updates it in place."""
        if (value := stacked_value(buffer.instruction, buffer.index)) == buffer.instruction:
            return buffer.last
        same_place = (b for b in self.buffers if b.offset == buffer.offset and b.allocation is buffer.allocation)
        return max(b.last for b in same_place if stacked_value(b.instruction, b.index) == value)

    def figures_by_role(self) -> dict[str, list[tuple[Instruction, int]]]:
        roles: dict[str, list[tuple[Instruction, int]]] = {role: [] for role in ROLES}
        for buffer, figure in zip(self.at_peak, self.figures()):
            roles[self.role(buffer)].append(figure)
        return {role: figures for role, figures in roles.items() if figures}

    def by_role(self) -> dict[str, int]:
        """The bytes at the peak that are arguments, are kept for the backward pass, are gradients, and so on."""
        return {role: sum(size for _, size in figures) for role, figures in self.figures_by_role().items()}

    def compare(self, other: Memory) -> MemoryChange:
        """What is live at another plan's peak, against what is at this one's."""
        if not isinstance(other, Memory):
            raise Error(f"a memory plan is compared with another from xb.memory, not with {type(other).__name__}")
        return MemoryChange(self, other)

    def live_at(self, step: int) -> tuple[Buffer, ...]:
        """Largest first."""
        return tuple(sorted((b for b in self.buffers if b.first <= step <= b.last), key=lambda b: -b.size))

    def __getitem__(self, key: str | Instruction) -> Moment:
        instruction = self.module[key]
        steps = [step for each, span in self.spans if each == instruction for step in span]
        if not steps:
            raise Error(f"%{instruction.name} runs inside a kernel or not at all, so it has no place in the plan")
        step = max(steps, key=self.timeline.__getitem__)
        live = self.live_at(step)
        return Moment(self.timeline[step], sum(b.size for b in live if b.kind in ("temp", "scratch")), live)

    def __repr__(self) -> str:
        parts = {"arguments": self.argument_bytes, "constants": self.constant_bytes}
        parts |= {"results": self.result_bytes, "temporaries": self.temp_bytes}
        live = self.at_peak
        lines = [
            f"{self.module.name} on {self.where}: " + ", ".join(f"{k} {bytes_text(n)}" for k, n in parts.items()),
            f"The peak is {bytes_text(self.peak_bytes)}, at %{self.steps[self.peak_step].name}:",
        ]
        if self.has_scopes:
            for role, figures in self.figures_by_role().items():
                tree = scope_tree(figures)
                lines.append(f"{bytes_text(tree.figure):>12}  {role}")
                lines += [f"{bytes_text(part.figure):>12}    {name}" for name, part in tree.outline(_PARTS_SHOWN)]
            return "\n".join(lines)
        rows = [(bytes_text(b.size), b.kind, b.instruction.label, b.shape, b.instruction.source or "") for b in live]
        return "\n".join([*lines, text_table((">", "", "", "", ""), rows, _ROWS_SHOWN)])


@dataclass(frozen=True, eq=False, repr=False)
class MemoryChange(RolledUp[int], Displayable):
    """Two plans at their peaks. Its figures are the second's less the first's."""

    before: Memory
    after: Memory

    @property
    def peak_bytes(self) -> int:
        return self.after.peak_bytes - self.before.peak_bytes

    def figures(self) -> list[tuple[Instruction, int]]:
        return [(each, -size) for each, size in self.before.figures()] + self.after.figures()

    @property
    def rows(self) -> list[tuple[str, int, int]]:
        """The peak and each role in it, before and after."""
        old, new = self.before.by_role(), self.after.by_role()
        roles = [(role, old.get(role, 0), new.get(role, 0)) for role in ROLES if role in old | new]
        return [("peak", self.before.peak_bytes, self.after.peak_bytes), *roles]

    def __repr__(self) -> str:
        return "\n".join(f"{bytes_text(old):>12} -> {bytes_text(new):>10}  {name}" for name, old, new in self.rows)
