"""Rules for values that are known at compile time."""

import numpy as np

from xlabench.ops import OPS, Trait, opcodes_with
from xlabench.passes.constant_folding import FOLDABLE, folded
from xlabench.passes.rewrite import RuleList
from xlabench.passes.term import Term

RULES = RuleList()
_SMALL = 8


@RULES.on("broadcast", "iota", *(name for name in FOLDABLE if not OPS[name].has(Trait.ELEMENTWISE)))
def empty_result(x: Term) -> Term | None:
    """An array with no elements needs no operands."""
    if 0 not in x.dimensions or (x.opcode == "broadcast" and x.scalar is not None):
        return None
    return x.full(0)


@RULES.on(*FOLDABLE)
def fold_scalars(x: Term) -> Term | None:
    """Scalars and index vectors that depend only on constants are computed now, so that other rules see them."""
    return folded(x, _SMALL)


@RULES.on("constant")
def uniform_constant(x: Term) -> Term | None:
    """A constant whose elements are all the same is a broadcast scalar."""
    value = x.value if x.shape.size > 1 else None
    if value is None or value.flat[0].tobytes() != value.flat[-1].tobytes():
        return None
    rows = np.ascontiguousarray(value).reshape(-1, 1).view(np.uint8)
    return x.full(value.flat[0]) if (rows == rows[0]).all() else None


@RULES.on("reshape", "transpose", "reverse", *opcodes_with(Trait.READS_PART), of="broadcast")
def move_uniform(x: Term, source: Term) -> Term | None:
    """Any selection of elements from a broadcast scalar is a broadcast scalar."""
    return None if source.operand.dimensions else source.operand.broadcast(x.dimensions, ())


@RULES.on("iota")
def iota_of_one(x: Term) -> Term | None:
    """An iota along a dimension of size 1 is 0."""
    return x.full(0) if x.dimensions[x["iota_dimension"]] == 1 else None
