"""One record for each opcode. Importing a family file registers its records."""

from xlabench.ops import (  # noqa: F401
    batch_norm,
    collectives,
    contraction,
    control,
    conversion,
    custom,
    dot_variants,
    dynamic,
    elementwise,
    indexing,
    linear_algebra,
    movement,
    random,
    reduction,
    sorting,
    structure,
    transfer,
)

# isort: split
from xlabench.ops import asynchronous  # noqa: F401  (It wraps all of the others, so it comes last.)
from xlabench.ops.options import RunOptions
from xlabench.ops.record import OPS, Callee, Indexing, Op, Runtime, Site, find_op, opcodes_with
from xlabench.ops.traits import Trait

__all__ = ["OPS", "Callee", "Indexing", "Op", "RunOptions", "Runtime", "Site", "Trait", "find_op", "opcodes_with"]
