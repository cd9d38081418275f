"""The states of a module that XLA has dumped, and an instruction's way through them."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from xlabench import ir
from xlabench.analysis.diff import Diff, diff
from xlabench.analysis.why import LINEAGES, Lineage
from xlabench.backends.units import seconds_text, text_table
from xlabench.core import Displayable, Error
from xlabench.ir import Instruction, Module
from xlabench.ir.module import fusion_around
from xlabench.passes.stages import Stage
from xlabench.text import load

Finisher = Callable[[Module], Module]

_OPERANDS_ON = re.compile(r"(?<=\s)([a-z][\w-]*)\(.*", re.DOTALL)
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?%?(\S+) = (.*)", re.MULTILINE)
_MOST_STEPS_TOLD = 12


class XlaStage(Stage):
    """A module after one of XLA's passes."""

    seconds: float | None = None
    is_idle = False

    @property
    def diff(self) -> Diff:
        return _diff((self.previous or self).module, self.module)


@functools.lru_cache(maxsize=4)
def _diff(before: Module, after: Module) -> Diff:
    return diff(before, after, by_name=True)


class DumpStep(XlaStage):
    """One dumped state of a module. Its file is parsed only when it is asked for."""

    previous: DumpStep | None

    def __init__(self, name: str, pass_name: str, previous: DumpStep | None, path: Path, finish: Finisher) -> None:
        super().__init__(name, pass_name, previous, lambda: _read(self, self._modified))
        self.path, self.size, self.finish = path, path.stat().st_size, finish

    @property
    def _modified(self) -> int:
        return self.path.stat().st_mtime_ns if self.path.exists() else 0

    def lines(self) -> dict[str, str]:
        """Each instruction's text by its name, without parsing the file. Empty unless that is plain text."""
        return dict(_INSTRUCTION.findall(_text(self, self._modified)))

    def instruction_text(self, name: str) -> str | None:
        """An instruction's line, after its computation's name. It parses only where the text does not tell."""
        text = _text(self, self._modified)
        if text and (at := text.find(f" %{name} = ")) >= 0 and text.find(f" %{name} = ", at + 1) < 0:
            header = text[text.rfind("\n", 0, text.rfind("{\n", 0, at)) + 1 : at]
            return f"{header.removeprefix('ENTRY ').split()[0]} {text[at : text.find(chr(10), at)]}"
        if text and at < 0 and " %" in text and "#" not in name and f" {name} = " not in text and "#0" not in text:
            return None
        found = (each for each in self.module.instructions if each.name == name)
        return " ".join(f"%{each.body.name} {each}" for each in found) or None

    def namesake(self, instruction: Instruction) -> Instruction:
        """The same instruction, if this step has left it as it was."""
        module = self.module
        return module[instruction.path if instruction.path in module else instruction.name]

    def __repr__(self) -> str:
        return f"Step({self.name})"


@functools.lru_cache(maxsize=8)
def _read(step: DumpStep, modified: int) -> Module:
    """Between two passes a module need not be valid, and is still worth seeing."""
    module = step.finish(load(step.path, verify=False))
    LINEAGES[module] = functools.partial(lineage, step)
    return module


@functools.lru_cache(maxsize=2)
def _text(step: DumpStep, modified: int) -> str:
    return step.path.read_text(errors="replace") if modified and step.path.suffix == ".txt" else ""


class Change(NamedTuple):
    """What one step did to an instruction."""

    step: DumpStep
    kind: str
    """`present` at the first step, or `added`; then `changed`, `renamed`, `moved`, `duplicated` or `removed`."""
    instruction: Instruction
    details: tuple[str, ...] = ()


class History(tuple[Change, ...], Displayable):
    """The steps that touched one instruction, in order."""

    def __repr__(self) -> str:
        rows = [(each.step.name, each.kind, f"%{each.instruction.name}", "; ".join(each.details)) for each in self]
        return text_table(("",) * 4, rows, len(rows))


def _change(step: DumpStep, before: Instruction, after: Instruction) -> Change | None:
    line = step.diff.line_of(after)
    if line.before is None:
        return Change(step, "duplicated", after, (f"from %{before.name}", f"in {after.body.name}"))
    was = () if before.name == after.name else (f"was %{before.name}",)
    if line.kind != "same":
        return Change(step, line.kind.removesuffix("-out"), after, (*line.details, *was))
    return Change(step, "renamed", after, was) if was else None


def changes_until(step: DumpStep, instruction: Instruction, *, coarse: bool = False) -> Iterator[Change]:
    """From a step backwards, ending where the instruction was added. `coarse` passes over changes of its operands."""

    def seen(at: DumpStep) -> str | None:
        line = at.instruction_text(instruction.name)
        return _OPERANDS_ON.sub(r"\1", line) if line and coarse else line

    while previous := step.previous:
        if not step.is_idle and (seen(previous) != (now := seen(step)) or now is None):
            instruction = step.namesake(instruction)
            try:
                before = step.diff.original(instruction) or _replaced_by(step, instruction)
            except Error:  # The file before was cut short.
                break
            if before is None:
                yield Change(step, "added", instruction)
                return
            if before.opcode != instruction.opcode:
                yield Change(step, "changed", instruction, (f"in place of the {before.opcode} %{before.name}",))
            elif change := _change(step, before, instruction):
                yield change
            instruction = before
        step = previous
    yield Change(step, "present", step.namesake(instruction))


def _replaced_by(step: DumpStep, instruction: Instruction) -> Instruction | None:
    """What a new instruction replaces: XLA copies the metadata, so a removed one with that, and its opcode or size."""
    metadata = instruction.node.metadata
    if not metadata.op_name or instruction.opcode in ("fusion", "parameter", "copy"):
        return None
    gone = [each for each in step.diff.removed if each.node.metadata.op_name == metadata.op_name]
    gone = [each for each in gone if each.node.metadata.stack[:1] == metadata.stack[:1] and not each.fused_instructions]
    size = next(instruction.shape.leaves(), ((), instruction.shape))[1].size
    alike = [each for each in gone if each.opcode == instruction.opcode]
    return next(iter(alike or [each for each in gone if each.shape.is_array and each.shape.size == size]), None)


def changes_after(steps: Sequence[DumpStep], instruction: Instruction) -> Iterator[Change]:
    """From the first of some steps on, until the instruction is removed."""
    for previous, step in itertools.pairwise(steps):
        if (was := previous.instruction_text(instruction.name)) and was == step.instruction_text(instruction.name):
            continue
        before = step.diff.before[previous.namesake(instruction).path]
        after = step.diff.line_of(before).after
        if after is None:
            yield Change(step, "removed", before)
            return
        if change := _change(step, before, after):
            yield change
        instruction = after


def lineage(step: DumpStep, instruction: Instruction) -> Lineage:
    """For `xb.why`. A fusion of one instruction is followed as that instruction."""
    inside = [each for each in instruction.fused_instructions if each.opcode != "parameter"]
    forms = [instruction, *inside] if len(inside) == 1 else [instruction]
    changes = list(changes_until(step, forms[-1], coarse=True))
    told = [each for each in reversed(changes) if _is_notable(each)]
    told[1 : 1 - _MOST_STEPS_TOLD] = []
    steps = tuple(ir.Step(each.step.pass_name, note=_note(each)) for each in told)
    return Lineage(steps, (*forms, *(each.instruction for each in changes)), changes[-1].kind == "present")


def _is_notable(change: Change) -> bool:
    """Rebuilding the loop around an instruction is not, nor is inlining it."""
    if change.kind in ("moved", "duplicated"):
        return fusion_around(change.instruction) is not None
    return change.kind in ("added", "changed")


def _note(change: Change) -> str:
    details = [each for each in change.details if not each.startswith(("operand", "backend_config"))] or ["changed it"]
    what = f"added it as %{change.instruction.name}" if change.kind == "added" else "; ".join(details)
    took = "" if change.step.seconds is None else f" (the pass took {seconds_text(change.step.seconds)})"
    return ("duplicated " if change.kind == "duplicated" else "") + what + took
