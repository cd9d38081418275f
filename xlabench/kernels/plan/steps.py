"""A whole program as buffers and the steps that fill them, which XLA calls thunks."""

from __future__ import annotations

import typing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from xlabench.core import Array, Shape
from xlabench.core.shape import ShapeIndex
from xlabench.ir import Instruction, Module, Node
from xlabench.kernels.task import Task

Kind: TypeAlias = typing.Literal["argument", "result", "constant", "temp", "scratch"]


@dataclass(eq=False, slots=True)
class Allocation:
    """Memory that a backend provides in one piece."""

    kind: Kind
    size: int
    value: Array | None = None
    """A constant's elements in memory order, or None where the text left them out."""


@dataclass(eq=False, slots=True)
class Buffer:
    """The memory of one array. Buffers overlap where their lives do not, and coincide where a step works in place."""

    instruction: Instruction
    shape: Shape
    size: int
    kind: Kind
    index: ShapeIndex = ()
    """Which array of the instruction's result it is."""
    allocation: Allocation = field(init=False)
    offset: int = 0
    first: int = 0
    last: int = -1
    """The steps, numbered as `walk` gives them, through which the memory is this buffer's."""
    group: int = 0
    """Equal for buffers that are the same memory throughout."""


def dense_size(shape: Shape) -> int:
    """An array's bytes without padding or packing. A token takes one."""
    return shape.size * shape.element_type.dtype.itemsize


@dataclass(frozen=True, slots=True)
class View:
    """A buffer read as a dense array."""

    buffer: Buffer
    shape: Shape

    @property
    def size(self) -> int:
        return dense_size(self.shape)


@dataclass(eq=False, slots=True)
class Launch:
    """Runs a kernel. Without a task, the evaluator runs `node` on operands of `operand_shapes` instead."""

    instruction: Instruction
    node: Node
    """The instruction's own, or a change of layout or precision that lowering made for it."""
    operand_shapes: tuple[Shape, ...]
    task: Task | None
    inputs: list[View]
    outputs: list[View]
    scratch: Buffer | None = None

    @property
    def buffers(self) -> list[Buffer]:
        """In the order that a kernel takes them."""
        return [view.buffer for view in self.inputs + self.outputs] + ([self.scratch] if self.scratch else [])


@dataclass(eq=False, slots=True)
class Copy:
    """Copies bytes."""

    instruction: Instruction
    source: Buffer
    target: Buffer
    size: int
    may_swap: bool = False
    """For loop state: a backend may exchange the two addresses instead, if it puts things right after the loop."""


@dataclass(eq=False, slots=True)
class Loop:
    instruction: Instruction
    condition: list[Step]
    predicate: Buffer
    body: list[Step]
    trips: int | None = None
    """Where it is known, and the condition has no side effect: a backend may then count instead of running that."""


@dataclass(eq=False, slots=True)
class Branch:
    """A `pred` selector takes branch 0 when true. An `s32` out of range takes the last."""

    instruction: Instruction
    selector: View
    branches: list[list[Step]]


Step: TypeAlias = Launch | Copy | Loop | Branch


def blocks(step: Step) -> list[list[Step]]:
    if isinstance(step, Loop):
        return [step.condition, step.body]
    return step.branches if isinstance(step, Branch) else []


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Every step in program order, a loop or a branch before what is inside it."""
    stack = list(reversed(steps))
    while stack:
        step = stack.pop()
        yield step
        for block in reversed(blocks(step)):
            stack += reversed(block)


@dataclass(frozen=True, eq=False)
class Plan:
    module: Module
    steps: list[Step]
    buffers: list[Buffer]
    arguments: list[View]
    """One for each array of the parameters, with an allocation of its own. Only a donated one is written."""
    results: list[View]
    """One for each array of the result, at the start of an allocation of its own or of a donated argument."""
    constants: list[Allocation]
    arena: Allocation
    spans: list[tuple[Instruction, range]]
    """The steps of each instruction that lowering met, or for one that does no work, the step nearest to it."""

    @property
    def launches(self) -> list[Launch]:
        return [step for step in walk(self.steps) if isinstance(step, Launch)]
