"""XLA's partitioner as a pass."""

from dataclasses import dataclass

from xlabench.ir import Module
from xlabench.ir.module import check_module
from xlabench.passes.base import Pass
from xlabench.spmd import partition


@dataclass(frozen=True)
class SpmdPartitioning(Pass):
    """Has XLA propagate the shardings and rewrite the module as what one device runs, with collectives between them."""

    def __call__(self, module: Module) -> Module:
        check_module(module)
        return partition(module)
