"""The generator for everything that is loops over elements: fusions, data movement, reductions and scatters."""

from dataclasses import dataclass

from xlabench.backends.cpu.host import Host
from xlabench.backends.cpu.kernel import CpuKernel, Linker
from xlabench.backends.cpu.loops.nest import write_stages
from xlabench.backends.cpu.loops.schedule import LoopSchedule, take_schedules
from xlabench.kernels.lowering import lower
from xlabench.kernels.task import Task
from xlabench.ops import Trait


@dataclass(frozen=True)
class LoopPlan:
    name: str
    host: Host
    schedules: list[LoopSchedule]
    scratch_bytes: int

    def kernel(self) -> CpuKernel:
        unit = Linker(self.host)
        return unit.kernel(write_stages(unit, self.name, self.schedules), self.scratch_bytes)


def plan(task: Task, host: Host, threads: int) -> LoopPlan | None:
    if sum(node.has(Trait.CONTRACTION) for node in task.body.nodes) > 1:
        return None  # One after another, each product gets a kernel of its own.
    program = lower(task)
    if program is None:
        return None
    planned = take_schedules(program, host, threads)
    return LoopPlan(f"loops_{task.key}", host, planned, program.scratch_bytes)
