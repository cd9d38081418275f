"""The story of a NaN."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xlabench.core import Array
from xlabench.evaluator import Run
from xlabench.investigate.finding import Finding, WorkbenchCall, name_and_line
from xlabench.investigate.nan.marks import CLEAN
from xlabench.investigate.nan.taint import Event
from xlabench.ir import Instruction, Metadata, Module, Source
from xlabench.ir.metadata import users_frame
from xlabench.ops import Trait
from xlabench.ops.numeric import widen


class CallSite(NamedTuple):
    """A call, fusion, branch or loop that was running."""

    instruction: Instruction
    iteration: int | None
    """For a loop, counted from 0."""

    def __str__(self) -> str:
        return f"%{self.instruction.name}" + ("" if self.iteration is None else f" (iteration {self.iteration})")


@dataclass(frozen=True)
class OperandValue:
    """What an instruction read for one element. Where it read many, this is the one at fault, or
    of an overflow the largest in the array."""

    instruction: Instruction
    index: tuple[int, ...] | None
    value: Any


@dataclass(frozen=True, eq=False, repr=False)
class Occurrence:
    """The making of one element that is a NaN, an infinity or a zero."""

    instruction: Instruction
    call_path: tuple[CallSite, ...]
    """From the entry inwards."""
    index: tuple[int, ...]
    value: Any
    operands: tuple[OperandValue, ...]

    @staticmethod
    def of(module: Module, event: Event, index: tuple[int, ...], behind: int = CLEAN) -> Occurrence:
        instruction = Instruction(module, event.stack[-1].body, event.node)
        calls = tuple(
            CallSite(Instruction(module, outer.body, inner.caller), inner.iteration)
            for outer, inner in zip(event.stack, event.stack[1:])
            if inner.caller
        )
        if event.values is None:
            return Occurrence(instruction, calls, index, None, ())
        result, values, marks = event.values

        def read(operand: Instruction, value: Any, marks: Array) -> OperandValue:
            at: tuple[int, ...] | None = None
            if operand.shape.is_array and value.ndim == 0:
                at = ()
            elif event.node.has(Trait.ELEMENTWISE) and value.shape == result.shape:
                at = index
            elif behind != CLEAN and (found := np.argwhere(marks == behind)).size:
                at = tuple(found[0].tolist())
            elif event.kind == "inf" and operand.shape.is_array and value.size:
                at = tuple(map(int, np.unravel_index(np.abs(widen(value)).argmax(), value.shape)))
            return OperandValue(operand, at, None if at is None else _element(value, at))

        operands = tuple(map(read, instruction.operands, values, marks))
        return Occurrence(instruction, calls, index, _element(result, index), operands)

    @property
    def metadata(self) -> Metadata:
        """Its instruction's, in the calls that were running."""
        nodes = (*(call.instruction.node for call in self.call_path), self.instruction.node)
        return functools.reduce(lambda outer, inner: inner.within(outer), (node.metadata for node in nodes))

    @property
    def source(self) -> Source | None:
        return users_frame(self.metadata.stack)

    @property
    def scope(self) -> str:
        return "" if self.instruction.argument else self.metadata.scope

    @property
    def phase(self) -> str:
        return self.metadata.phase

    @property
    def iteration(self) -> int | None:
        """Of the innermost loop, counted from 0."""
        return next((call.iteration for call in reversed(self.call_path) if call.iteration is not None), None)

    @property
    def equation(self) -> str:
        """Such as `multiply(inf, 0) = nan`."""
        read = ", ".join("…" if each.index is None else f"{each.value:.6g}" for each in self.operands)
        result = "±inf" if self.value is None else f"{self.value:.6g}"
        return f"{self.instruction.opcode}({read}) = {result}" if read else result

    @property
    def whereabouts(self) -> str:
        """Such as `in layer_3/mlp, in the backward pass`."""
        phases = {"backward": "in the backward pass", "recomputed": "recomputed for the backward pass"}
        return ", ".join(filter(None, (self.scope and f"in {self.scope}", phases.get(self.phase))))

    def __repr__(self) -> str:
        lines = [", ".join(filter(None, (name_and_line(self.instruction, self.source), self.whereabouts)))]
        if self.call_path:
            lines.append(f"in {' > '.join(map(str, self.call_path))}")
        return "\n  ".join([*lines, f"element {list(self.index)}: {self.equation}"])


def _element(array: Array, index: tuple[int, ...]) -> Any:
    return widen(np.asarray(array[index])).item()


class Growth(NamedTuple):
    """The largest magnitude in each array of a loop's state, before some of its iterations."""

    loop: Instruction
    iterations: Sequence[int]
    largest: Mapping[str, Sequence[float]]
    """By the name of what the array started as."""


@dataclass(frozen=True, eq=False, repr=False)
class FirstNan(Occurrence, Finding):
    run: Run
    """Of the module in the arithmetic that gives the NaN."""
    cause: Instruction | None = None
    """What made the infinity behind the NaN, or else the offending operand. None for an argument or a constant."""
    infinity: Occurrence | None = None
    """Where, when and from what the cause made that infinity."""
    zero: Occurrence | None = None
    """The same for the zero that was divided by."""
    because: tuple[str, ...] = ()
    """What a compiler does that strict arithmetic does not, where the NaN needs that."""
    device: int | None = None
    """Where there are several."""
    growth: Growth | None = None
    """Of the outermost loop around the NaN or its infinity."""

    @property
    def caveat(self) -> str:
        return f"strict arithmetic has no NaN here: it takes {' and '.join(self.because)}" if self.because else ""

    def workbench(self) -> WorkbenchCall:
        return WorkbenchCall.of(self.run, passes=(), tab="values", selected=self.instruction.path)

    def __repr__(self) -> str:
        lines = [f"first NaN{'' if self.device is None else f' on device {self.device}'}: {super().__repr__()}"]
        if self.infinity:
            lines.append(f"caused by the infinity from {self.infinity!r}")
        elif self.cause:
            lines.append(f"caused by its operand {name_and_line(self.cause)}")
        if self.zero:
            lines.append(f"the zero comes from {self.zero!r}")
        return "\n".join(filter(None, [*lines, self.caveat]))
