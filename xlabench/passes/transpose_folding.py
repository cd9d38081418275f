from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xlabench.ops.attributes import ConvDims
from xlabench.ops.contraction import dot_dimensions
from xlabench.passes.rewrite import RuleList, RulePass
from xlabench.passes.term import Term

RULES = RuleList()
_SIDES = ("lhs", "rhs")


@RULES.on("dot", label="rounding")
def transposed_dot_operand(x: Term) -> Term | None:
    """A dot reads through a transpose that keeps its operand's free dimensions in order."""
    operands = x.operands
    for i, (side, operand) in enumerate(zip(_SIDES, operands)):
        if operand.opcode != "transpose":
            continue
        order = operand["dimensions"]
        free = [order[d] for d in dot_dimensions(x.site, i)[1]]
        if free == sorted(free):
            keys = (f"{side}_batch_dims", f"{side}_contracting_dims")
            operands[i] = operand.operand
            return x.with_operands(*operands, **{key: tuple(order[d] for d in x[key]) for key in keys})
    return None


@RULES.on("transpose", of="dot", label="rounding")
def transposed_dot(x: Term, dot: Term) -> Term | None:
    """A transpose that swaps the two sides of a dot's result, and is its only user, swaps its operands instead."""
    if not dot.has_one_use:
        return None
    batch, rows, _ = map(len, dot_dimensions(dot.site, 0))
    middle = batch + rows
    if x["dimensions"] != (*range(batch), *range(middle, x.shape.rank), *range(batch, middle)):
        return None
    if dot.node.extra("operand_precision") not in (None, "{highest,highest}", "{high,high}"):
        return None
    pairs = zip(_SIDES, reversed(_SIDES))
    numbers = {f"{a}_{kind}_dims": dot[f"{b}_{kind}_dims"] for a, b in pairs for kind in ("batch", "contracting")}
    return dot.with_operands(*reversed(dot.operands), sizes=x.dimensions, **numbers)


def _relabelled(labels: ConvDims, role: int, order: Sequence[int]) -> ConvDims:
    """The labels after the input (0), kernel (1) or output (2) has each dimension d moved to `order[d]`."""
    fields: list[Any] = list(labels)
    first, second, spatial = fields[3 * role : 3 * role + 3]
    fields[3 * role : 3 * role + 3] = order[first], order[second], tuple(order[d] for d in spatial)
    return ConvDims(*fields)


@RULES.on("convolution", label="rounding")
def transposed_convolution_operand(x: Term) -> Term | None:
    """A convolution reads through a transpose by changing its dimension labels."""
    operands = x.operands
    for role, operand in enumerate(operands):
        if operand.opcode == "transpose":
            operands[role] = operand.operand
            return x.with_operands(*operands, dim_labels=_relabelled(x["dim_labels"], role, operand["dimensions"]))
    return None


@RULES.on("convolution", label="rounding")
def reversed_kernel(x: Term) -> Term | None:
    """A convolution reads through a reversal of its kernel's spatial dimensions by reversing its window."""
    (source, kernel), spatial = x.operands, x["dim_labels"].kernel_spatial
    if kernel.opcode != "reverse" or not set(kernel["dimensions"]) <= set(spatial):
        return None
    pairs = zip(x["window"], spatial)
    window = tuple(dim._replace(reversed=bool(dim.reversed) != (d in kernel["dimensions"])) for dim, d in pairs)
    return x.with_operands(source, kernel.operand, window=window)


@dataclass(frozen=True)
class TransposeFolding(RulePass):
    """Folds transposes into the dimension numbers of dots and convolutions, which can read any order."""

    name = "transpose-folding"
    rules = RULES
