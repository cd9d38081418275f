"""The CPU executor as a backend."""

from xlabench.backends.backend import Backend
from xlabench.backends.cpu.generate import scratch_bytes
from xlabench.backends.cpu.host import available_threads, this_host
from xlabench.backends.executable import Executable
from xlabench.backends.memory_report import Memory
from xlabench.backends.options import CompileOptions
from xlabench.ir import Module
from xlabench.kernels.plan import build_plan
from xlabench.ops import RunOptions


class CpuBackend(Backend):
    name = "cpu"

    def build(self, module: Module, options: CompileOptions, defaults: RunOptions) -> Executable:
        from xlabench.backends.cpu.runtime.executable import CpuExecutable  # A plan alone needs no JIT.

        return CpuExecutable(module, options, defaults)

    def assign_buffers(self, module: Module, donated: frozenset[int]) -> Memory:
        host, threads = this_host(), available_threads()
        return Memory.of(build_plan(module, lambda task: scratch_bytes(task, host, threads), donated), self.name)
