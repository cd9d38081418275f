"""Factorizations and solves: generated code for tiny matrices, and SciPy's LAPACK by its C pointers for the rest."""

from __future__ import annotations

import ctypes
import importlib
import math

from xlabench.backends.cpu.host import Host
from xlabench.backends.cpu.kernel import CompiledStage, Linker, StageFunction
from xlabench.backends.cpu.linalg import tiny
from xlabench.backends.cpu.linalg.batches import Argument, BatchedCall, MatrixBatch, Slab, Workspace
from xlabench.backends.cpu.linalg.routines import describe
from xlabench.backends.cpu.llvm import I1, I8, I32, VOID, Val
from xlabench.backends.cpu.loops import KernelPlan
from xlabench.backends.cpu.loops.conversions import memory_type
from xlabench.core import ElementType
from xlabench.core.integers import ceil_div
from xlabench.kernels.task import Task

_WORTH_THREADS = 20_000
"""Multiply-adds."""
_LARGEST_ON_ONE_THREAD = 96 * 96
"""Elements. LAPACK shares a larger matrix among threads of its own."""


def plan(task: Task, host: Host, threads: int) -> LinalgPlan | None:
    found = describe(task)
    return LinalgPlan(f"linalg_{task.key}", *found, host, threads) if found else None


class LinalgPlan(KernelPlan):
    """Stages that lay the operands out, then a call for each matrix, then stages that make the results."""

    def __init__(self, name: str, batch: MatrixBatch, call: BatchedCall, host: Host, threads: int) -> None:
        super().__init__(name, batch.program, host, threads)
        self.batch, self.call = batch, call
        batch.write_results()
        self.after = self.take_loops()
        self.lanes = tiny.lanes_for(call, batch, host)
        """How many matrices generated code takes at a time, with 0 for scalar code, or None for LAPACK."""
        size = max(slab.size for slab in call.slabs)
        work = batch.count * (size * math.isqrt(size) + 500)
        self.is_shared = size <= _LARGEST_ON_ONE_THREAD and work > _WORTH_THREADS
        self.thread_bytes = batch.workspace_bytes if self.lanes is None else tiny.workspace_bytes(call, self.lanes)
        self.workspace = batch.program.temporary(ElementType.U8, self.thread_bytes * (threads if self.is_shared else 1))

    def write(self, unit: Linker) -> list[CompiledStage]:
        f, steps = StageFunction(unit, self.name), ceil_div(self.batch.count, self.lanes or 1)
        workspace = f.workspace(self.workspace, self.thread_bytes, is_shared=self.is_shared)
        with f.loop(*((f.begin, f.end) if self.is_shared else (0, steps))) as step:
            if self.lanes is None:
                unit.imports[symbol := f"scipy.{self.call.name}"] = _address(self.call.name)
                self._write_call(f, symbol, step.index, workspace)
            else:
                tiny.write(f, self.call, self.batch.count, self.lanes, step.index, workspace)
        return [CompiledStage(f.name, steps if self.is_shared else 1)]

    def _write_call(self, f: StageFunction, symbol: str, number: Val, workspace: Val) -> None:
        call, matrix, part = self.call, self.batch.must_be_finite, memory_type(self.batch.type.real)

        def pointer(argument: Argument) -> Val:
            """Fortran takes everything by reference."""
            if isinstance(argument, Slab):
                return argument.start(f, number)
            if isinstance(argument, Workspace):
                return f.address(I8, workspace, argument.offset)
            slot = f.stack(16)
            if isinstance(argument, float):
                f.store(f.const(part, argument), slot)
                f.store_at(f.const(part, 0), slot, 1)
            else:
                f.store(f.const(I32, ord(argument) if isinstance(argument, str) else argument), slot)
            return slot

        for slab in call.slabs:
            slab.initialize(f, number)
        arguments = [pointer(argument) for argument in call.arguments]
        if matrix is None:
            f.call(VOID, symbol, *arguments)
            return
        # LAPACK may never return from a NaN. JAX turns the failure into NaNs.
        start, count = matrix.start(f, number), matrix.byte_size // self.batch.type.real.byte_size
        with f.loop(0, count, carried=[f.const(I1, 1)]) as i:
            size = abs(f.load_at(part, start, i.index))
            i.next = [i.values[0] & f.compare("olt", size, math.inf)]
        f.store(f.const(I32, -4), arguments[-1])
        with f.when(i.values[0]):
            f.call(VOID, symbol, *arguments)


def _address(name: str) -> int:
    library = importlib.import_module(f"scipy.linalg.cython_{'blas' if name.endswith('trsm') else 'lapack'}")
    capsule = library.__pyx_capi__[name]
    api, pointer = ctypes.pythonapi, ctypes.c_void_p
    get_name = ctypes.PYFUNCTYPE(pointer, ctypes.py_object)(("PyCapsule_GetName", api))
    get_pointer = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, pointer)(("PyCapsule_GetPointer", api))
    return int(get_pointer(capsule, get_name(capsule)))
