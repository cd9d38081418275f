"""A module's launch and buffer plan with the GPU's kernels, which needs no device."""

from collections.abc import Collection

from xlabench.backends.gpu.cuda.generate import Kernel, generate
from xlabench.ir import Module
from xlabench.kernels.plan import Launch, Plan, build_plan
from xlabench.kernels.task import Task


def plan_module(module: Module, donate: Collection[int] = ()) -> Plan:
    def scratch_bytes(task: Task) -> int | None:
        kernel = generate(task, False)
        return kernel.scratch_bytes if kernel else None

    return build_plan(module, scratch_bytes, donate)


def kernels_of(plan: Plan, tf32: bool) -> dict[Launch, Kernel]:
    """For each launch that is not left to the evaluator. Launches of equal tasks share a kernel."""
    by_task = {task: generate(task, tf32) for task in {launch.task for launch in plan.launches} if task}
    return {launch: kernel for launch in plan.launches if launch.task and (kernel := by_task[launch.task])}
