"""The launch and buffer plan."""

from collections.abc import Collection

from xlabench.core import Error
from xlabench.ir import Module
from xlabench.kernels.plan.lowering import Lowering
from xlabench.kernels.plan.placement import ALIGNED_RESULT_BYTES, place
from xlabench.kernels.plan.steps import Allocation, Branch, Buffer, Copy, Launch, Loop, Plan, Step, View, walk
from xlabench.kernels.plan.tasks import ScratchBytes

__all__ = [
    "ALIGNED_RESULT_BYTES",
    "Allocation",
    "Branch",
    "Buffer",
    "Copy",
    "Launch",
    "Loop",
    "Plan",
    "Step",
    "View",
    "build_plan",
    "walk",
]


def build_plan(module: Module, scratch_bytes: ScratchBytes, donate: Collection[int] = ()) -> Plan:
    """Plan a module in its instructions' order. The parameters whose numbers are in `donate` may be overwritten."""
    try:
        return place(Lowering(module, scratch_bytes, donate))
    except RecursionError:
        raise Error(f"{module.name} nests calls and loops too deeply to compile; inline its calls first") from None
