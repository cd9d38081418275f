"""Chooses how each stage of a task maps to threads, and puts the task's kernel together."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from xlabench.backends.gpu.cuda import cudnn, loops, pivots, reductions, scatters
from xlabench.backends.gpu.cuda.function import CudaFunction
from xlabench.backends.gpu.cuda.products import CublasCall, StoredProducts, on_cublas
from xlabench.backends.gpu.cuda.sorting import BitonicSort
from xlabench.backends.gpu.cuda.transposes import transposed
from xlabench.backends.gpu.device import MAX_PARAMETERS, CudaLaunch, Gemm, Routine
from xlabench.backends.gpu.routines import find_routine
from xlabench.kernels.expr import MemRef
from xlabench.kernels.library_calls import as_plain_hlo
from xlabench.kernels.lowering import Lowering
from xlabench.kernels.program import LoopNest, LoopProgram
from xlabench.kernels.task import Task
from xlabench.kernels.values import Unsupported
from xlabench.ops import Trait
from xlabench.ops.custom.cusolver import PIVOTS_TARGETS

PRELUDE = Path(__file__).with_name("prelude.cuh").read_text()


class Part(NamedTuple):
    """Bytes of one of a kernel's buffers: its inputs, its outputs, then its scratch."""

    slot: int
    offset: int
    size: int

    @staticmethod
    def of(buffer: MemRef, first: int = 0) -> Part:
        width = buffer.type.byte_size
        return Part(buffer.slot, buffer.byte_offset + first * width, (buffer.size - first) * width)


class DeviceCall(NamedTuple):
    what: CudaLaunch | Gemm | Routine
    arguments: tuple[Part, ...]

    @property
    def kind(self) -> str:
        if isinstance(self.what, CudaLaunch):
            return self.what.symbol.rsplit("_", 2)[0]
        return "cuBLAS" if isinstance(self.what, Gemm) else f"CuPy {self.what.name}"


@dataclass(frozen=True, eq=False)
class Kernel:
    """All that one instruction does on the device."""

    source: str
    """Its functions, which need the prelude, and its library calls as comments."""
    calls: tuple[DeviceCall, ...]
    scratch_bytes: int

    @property
    def launches(self) -> list[CudaLaunch]:
        return list(dict.fromkeys(call.what for call in self.calls if isinstance(call.what, CudaLaunch)))

    @property
    def gemms(self) -> list[Gemm]:
        return [call.what for call in self.calls if isinstance(call.what, Gemm)]


def translation_unit(kernels: Iterable[Kernel]) -> str:
    return "\n".join([PRELUDE, *(kernel.source for kernel in kernels)])


@functools.lru_cache(maxsize=2048)
def generate(task: Task, tf32: bool = False) -> Kernel | None:
    """The task's kernel, or None where it must go to the evaluator."""
    plain = as_plain_hlo(task)
    if routine := find_routine(plain):
        parts = tuple(Part(slot, 0, shape.byte_size) for slot, shape in enumerate(routine.shapes))
        source = f"// {routine.name}, by CuPy with {routine.library}\n"
        return Kernel(source, (DeviceCall(routine, parts),), 0)
    try:
        program, steps = _steps(plain, tf32)
    except Unsupported:
        return None
    roles = [f"operand {n}: {shape}" for n, shape in enumerate(task.inputs)]
    roles += [*(f"result {n}: {shape}" for n, shape in enumerate(task.outputs)), "scratch"]
    texts: dict[str, None] = {}
    launches: dict[str, CudaLaunch] = {}
    calls = []
    for step in steps:
        if isinstance(step, CublasCall):
            calls.append(DeviceCall(step.call, tuple(Part.of(*start) for start in step.starts)))
            texts[_comment(step, roles)] = None
            continue
        if len(step.buffers) > MAX_PARAMETERS:
            return None
        fresh = CudaLaunch(f"{step.kind}_{task.key[:10]}_{len(launches)}", step.grid, step.threads, step.shared_bytes)
        launch = launches.setdefault(step.source("", roles), fresh)
        calls.append(DeviceCall(launch, tuple(map(Part.of, step.buffers))))
        texts[step.source(launch.symbol, roles)] = None
    return Kernel("\n".join(texts), tuple(calls), program.scratch_bytes)


def _steps(task: Task, tf32: bool) -> tuple[LoopProgram, Sequence[CudaFunction | CublasCall]]:
    target = task.root.attrs.get("custom_call_target")
    if task.is_sort:
        sort = BitonicSort(task)
        return sort.program, [*_mapped(sort.program, sort.program.stages), *sort.functions()]
    if target in PIVOTS_TARGETS:
        lowering = Lowering(task)
        return lowering.program, [pivots.permutation(lowering)]
    if target in cudnn.BATCH_NORM_TARGETS and task.inputs[0].size:
        lowering, steps = Lowering(task), []
        for stages, condition in cudnn.batch_norm(lowering, target):
            for step in _mapped(lowering.program, stages):
                if condition and isinstance(step, CudaFunction):
                    step.require(condition)
                steps.append(step)
        return lowering.program, steps
    products = sum(node.has(Trait.CONTRACTION) for node in task.body.nodes)
    lowering = StoredProducts(task) if products > 1 else Lowering(task)
    lowering.write_outputs()
    program = lowering.program
    return program, list(_mapped(program, program.stages, use_cublas=products > 0, tf32=tf32))


def _mapped(
    program: LoopProgram, stages: Sequence[LoopNest], *, use_cublas: bool = False, tf32: bool = False
) -> Iterator[CudaFunction | CublasCall]:
    pending: list[LoopNest | CublasCall] = [*reversed(stages)]
    while pending:
        stage = pending.pop()
        parts: Sequence[LoopNest | CublasCall]
        if isinstance(stage, CublasCall):
            yield stage
        elif stage.ordered:
            if parts := scatters.last_writers(program, stage):
                pending += reversed(parts)
            else:
                yield scatters.atomic(stage) or loops.in_turn(stage)
        elif not stage.reductions:
            yield transposed(stage) or loops.loop(stage)
        elif parts := (use_cublas and on_cublas(program, stage, tf32)) or reductions.divided(program, stage):
            pending += reversed(parts)
        else:
            yield reductions.reduction(stage)


def _comment(product: CublasCall, roles: Sequence[str]) -> str:
    call = product.call
    sizes = f"m={call.m} n={call.n} k={call.k} batch={call.batch}"
    lines = [f"// cublasGemmStridedBatchedEx: {sizes}{' TF32' if call.tf32 else ''}"]
    for name, matrix, (buffer, first) in zip("ABC", (call.a, call.b, call.c), product.starts):
        how = f"ld={matrix.leading} stride={matrix.batch_stride}{' transposed' if matrix.transposed else ''}"
        lines.append(f"//   {name}: {how}{f' from element {first}' if first else ''}, in {roles[buffer.slot]}")
    return "\n".join(lines) + "\n"
