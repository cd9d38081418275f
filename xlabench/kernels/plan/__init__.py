"""The launch and buffer plan."""

from collections.abc import Collection

from xlabench.analysis.aliasing import CONTROL_FLOW
from xlabench.analysis.cost import check_bounded
from xlabench.analysis.schedule import sequential_bodies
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

_MOST_INSTRUCTIONS = 2_000_000


def build_plan(module: Module, scratch_bytes: ScratchBytes, donate: Collection[int] = ()) -> Plan:
    """Plan a module in its instructions' order. The parameters whose numbers are in `donate` may be overwritten."""
    check_bounded(module)
    _check_inlined_size(module)
    return place(Lowering(module, scratch_bytes, donate))


def _check_inlined_size(module: Module) -> None:
    """Each call site gets its own steps, so a few lines of text can ask for more than any memory holds."""
    counts: dict[str, int] = {}
    for body in sequential_bodies(module):
        called = [counts[name] for node in body.nodes if node.opcode in CONTROL_FLOW for name in node.callees]
        counts[body.name] = len(body.nodes) + sum(called)
    if (count := counts[module.entry_name]) > _MOST_INSTRUCTIONS:
        raise Error(f"{module.name} has {count:,} instructions once its calls are inlined, which is too many to plan")
