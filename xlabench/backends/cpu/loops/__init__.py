"""The generator for everything that is loops over elements: fusions, data movement, reductions and scatters."""

from xlabench.backends.cpu.host import Host
from xlabench.backends.cpu.kernel import CompiledStage, CpuKernel, Linker
from xlabench.backends.cpu.loops.nest import write_stages
from xlabench.backends.cpu.loops.schedule import LoopSchedule, take_schedules
from xlabench.kernels.lowering import lower
from xlabench.kernels.program import LoopProgram
from xlabench.kernels.task import Task
from xlabench.ops import Trait


class KernelPlan:
    """A program's loops and scratch, before any code is written. A special generator has a stage among the loops."""

    def __init__(self, name: str, program: LoopProgram, host: Host, threads: int) -> None:
        self.name, self.program, self.host, self.threads = name, program, host, threads
        self.before = self.take_loops()
        self.after: list[LoopSchedule] = []

    def take_loops(self) -> list[LoopSchedule]:
        """Those that have been added to the program since the last time."""
        return take_schedules(self.program, self.host, self.threads)

    def write(self, unit: Linker) -> list[CompiledStage]:
        """What runs between the loops `before` and those `after`."""
        return []

    @property
    def scratch_bytes(self) -> int:
        return self.program.scratch_bytes

    def kernel(self) -> CpuKernel:
        unit = Linker(self.host)
        stages = write_stages(unit, self.name, self.before) + self.write(unit)
        return unit.kernel(stages + write_stages(unit, f"{self.name}_finish", self.after), self.scratch_bytes)


def plan(task: Task, host: Host, threads: int) -> KernelPlan | None:
    if sum(node.has(Trait.CONTRACTION) for node in task.body.nodes) > 1:
        return None  # One after another, each product gets a kernel of its own.
    program = lower(task)
    return KernelPlan(f"loops_{task.key}", program, host, threads) if program else None
