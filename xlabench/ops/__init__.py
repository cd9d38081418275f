"""One record for each opcode. Importing a family file registers its records."""

from xlabench.ops import contraction, control, elementwise, indexing, movement, reduction, structure  # noqa: F401
from xlabench.ops.record import OPS, Callee, Op, Runtime, Site, Trait, find_op

__all__ = ["OPS", "Callee", "Op", "Runtime", "Site", "Trait", "find_op"]
