"""Chooses the code generator for a task."""

from xlabench.backends.cpu.host import Host
from xlabench.backends.cpu.kernel import Kernel
from xlabench.kernels.task import Task


def generate(task: Task, host: Host, threads: int) -> Kernel | None:
    """The task's kernel, with symbols named after its key, or None where it must go to the evaluator."""
    return None


def scratch_bytes(task: Task, host: Host, threads: int) -> int:
    """What the task's kernel needs, without writing its code."""
    return 0
