"""What a CPU code generator gives the runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xlabench.backends.cpu.host import Host
from xlabench.backends.cpu.llvm import I8, PTR, Function, Unit, Val
from xlabench.kernels.expr import MemRef

ALIGNMENT = 64
"""Of scratch. Other buffers are aligned at least to their elements."""


class CompiledStage(NamedTuple):
    """A function `void symbol(ptr buffers, i64 begin, i64 end, i64 thread)` that does the items in [begin, end).

    `buffers` is an array of pointers: the task's inputs, its outputs, then scratch. The runtime shares the items
    out among threads in ranges that are never empty, and waits for all before the next stage. A generator gives
    small work one item, which then runs without waking a thread. `thread` is below the count that it was given.
    """

    symbol: str
    items: int


class SharedRoutine(NamedTuple):
    """An LLVM module that defines one function for any shape. It is compiled once for each host, and kept."""

    symbol: str
    source: str

    @staticmethod
    def of(function: Function) -> SharedRoutine:
        return SharedRoutine(function.name, str(function.unit))


@dataclass(frozen=True)
class CpuKernel:
    source: str
    """An LLVM module in text, with explicit vectors: it needs no IR passes."""
    stages: Sequence[CompiledStage]
    scratch_bytes: int = 0
    routines: Sequence[SharedRoutine] = ()
    """Those that the source declares."""
    checks: Sequence[CompiledStage] = ()
    """Stages that run first, and set the first byte of scratch to whether these inputs must go to the evaluator."""
    imports: Mapping[str, int] = field(default_factory=dict)
    """The addresses of the library functions that the source declares."""


class Linker(Unit):
    """A kernel's module under construction, with the routines that it calls."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.routines: dict[str, SharedRoutine] = {}
        self.checks: list[CompiledStage] = []
        self.imports: dict[str, int] = {}

    def link(self, routine: SharedRoutine) -> str:
        self.globals[routine.symbol] = f"declare void @{routine.symbol}()"
        return self.routines.setdefault(routine.symbol, routine).symbol

    def kernel(self, stages: Sequence[CompiledStage], scratch_bytes: int) -> CpuKernel:
        return CpuKernel(str(self), stages, scratch_bytes, tuple(self.routines.values()), self.checks, self.imports)


class StageFunction(Function):
    """A stage under construction."""

    def __init__(self, unit: Unit, symbol: str) -> None:
        super().__init__(unit, symbol, "buffers", "begin end thread")
        self._table, self.begin, self.end, self.thread = self.parameters
        self._buffers: dict[int, Val] = {}

    def buffer(self, number: int) -> Val:
        if number not in self._buffers:
            with self.at(self.entry):
                self._buffers[number] = self.load(PTR, self.address(PTR, self._table, number))
        return self._buffers[number]

    def start(self, array: MemRef) -> Val:
        return self.address(I8, self.buffer(array.slot), array.byte_offset)

    def workspace(self, array: MemRef, thread_bytes: int, *, is_shared: bool = True) -> Val:
        """This thread's part of some scratch. Work that is not shared out has just one part."""
        start = self.start(array)
        return self.address(I8, start, self.thread * thread_bytes) if is_shared else start
