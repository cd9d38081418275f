"""Chooses the code generator for a task."""

import contextlib
import functools
from collections.abc import Callable

from xlabench.backends.cpu import attention, convolution, linalg, loops, matmul, sorting
from xlabench.backends.cpu.host import Host
from xlabench.backends.cpu.kernel import CpuKernel
from xlabench.backends.cpu.loops import KernelPlan
from xlabench.kernels.library_calls import as_plain_hlo
from xlabench.kernels.task import Task
from xlabench.kernels.values import Unsupported

_GENERATORS: tuple[Callable[[Task, Host, int], KernelPlan | None], ...] = (
    attention.plan,
    matmul.plan,
    convolution.plan,
    sorting.plan,
    linalg.plan,
    loops.plan,
)
"""The first that takes a task writes its kernel. One may give None at a glance, or raise Unsupported on the way."""


@functools.lru_cache(maxsize=384)
def _plan(task: Task, host: Host, threads: int) -> KernelPlan | None:
    task = as_plain_hlo(task)
    for generator in _GENERATORS:
        with contextlib.suppress(Unsupported):
            if plan := generator(task, host, threads):
                return plan
    return None


def generate(task: Task, host: Host, threads: int) -> CpuKernel | None:
    """The task's kernel, with symbols named after its key, or None where it must go to the evaluator."""
    plan = _plan(task, host, threads)
    return plan.kernel() if plan else None


def scratch_bytes(task: Task, host: Host, threads: int) -> int | None:
    """What the task's kernel needs, if it has one, without writing its code."""
    plan = _plan(task, host, threads)
    return plan.scratch_bytes if plan else None
