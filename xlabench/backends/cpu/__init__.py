"""The executor that compiles to native code through LLVM."""

from collections.abc import Collection

from xlabench.backends.cpu.generate import scratch_bytes
from xlabench.backends.cpu.host import this_host
from xlabench.backends.cpu.runtime.affinity import available_threads
from xlabench.ir import Module
from xlabench.kernels.plan import Plan, build_plan


def plan_module(module: Module, donate: Collection[int]) -> Plan:
    """The plan that an executable of this module runs, without its code."""
    host, threads = this_host(), available_threads()
    return build_plan(module, lambda task: scratch_bytes(task, host, threads), donate)
