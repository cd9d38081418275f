"""Rules for reshapes, broadcasts and transposes."""

import math
from collections.abc import Sequence

from xlabench.ops import Trait, opcodes_with
from xlabench.passes.layout.orders import matching_runs
from xlabench.passes.rewrite import RuleList
from xlabench.passes.term import Term

RULES = RuleList()
ELEMENTWISE = opcodes_with(Trait.ELEMENTWISE)


def inserted_units(x: Term) -> list[int] | None:
    """For a reshape that only inserts dimensions of size 1, where each of its operand's dimensions goes."""
    if x.opcode != "reshape":
        return None
    source, kept = x.operand.dimensions, list[int]()
    for d, size in enumerate(x.dimensions):
        if len(kept) < len(source) and size == source[len(kept)]:
            kept.append(d)
        elif size != 1:
            return None
    return kept if len(kept) == len(source) < len(x.dimensions) else None


def _is_sorted(dimensions: Sequence[int]) -> bool:
    return list(dimensions) == sorted(dimensions)


def _is_pointwise(x: Term, operands: Sequence[Term]) -> bool:
    """A bitcast-convert between widths is not: it adds or drops a dimension."""
    return {operand.dimensions for operand in operands} - {()} == {x.dimensions}


@RULES.on("reshape")
def merge_reshapes(x: Term) -> Term | None:
    """A reshape of a reshape is one reshape, and one to the same dimensions is none."""
    source = x.operand
    return source.reshape(x.dimensions) if source.opcode == "reshape" or source.dimensions == x.dimensions else None


@RULES.on("reshape", of="broadcast")
def reshape_of_broadcast(x: Term, source: Term) -> Term | None:
    """A reshape that keeps repeated and real dimensions apart goes before the broadcast."""
    if not x.shape.size or not _is_sorted(source["dimensions"]):
        return None
    real: list[int] = []
    for before, after in matching_runs(source.dimensions, x.dimensions):
        kinds = {d in source["dimensions"] for d in before}
        if len(kinds) > 1:
            return None
        real += after if True in kinds else ()
    return source.operand.reshape(x.dimensions[d] for d in real).broadcast(x.dimensions, real)


@RULES.on("broadcast")
def trivial_broadcast(x: Term) -> Term | None:
    """A broadcast that repeats nothing is a reshape, or nothing at all."""
    source = x.operand
    if source.shape.size != x.shape.size or not _is_sorted(x["dimensions"]):
        return None
    return source.reshape(x.dimensions)


@RULES.on("broadcast")
def merge_broadcasts(x: Term) -> Term | None:
    """A broadcast of a broadcast, or of a reshape that only adds dimensions of size 1, is one broadcast."""
    source = x.operand
    inner = source["dimensions"] if source.opcode == "broadcast" else inserted_units(source)
    return None if inner is None else source.operand.broadcast(x.dimensions, (x["dimensions"][d] for d in inner))


@RULES.on("transpose")
def trivial_transpose(x: Term) -> Term | None:
    """A transpose that moves only dimensions of size 1 is a reshape, or nothing at all."""
    source = x.operand
    moved = [d for d in x["dimensions"] if source.dimensions[d] != 1]
    return source.reshape(x.dimensions) if _is_sorted(moved) else None


@RULES.on("transpose", of="transpose")
def merge_transposes(x: Term, source: Term) -> Term | None:
    """A transpose of a transpose is one transpose."""
    return x.with_operands(source.operand, dimensions=tuple(source["dimensions"][d] for d in x["dimensions"]))


@RULES.on("transpose", of="broadcast")
def transpose_of_broadcast(x: Term, source: Term) -> Term | None:
    """A transpose that keeps the real dimensions of a broadcast in order is a broadcast."""
    dimensions = [x["dimensions"].index(d) for d in source["dimensions"]]
    return source.operand.broadcast(x.dimensions, dimensions) if _is_sorted(dimensions) else None


@RULES.on("reverse")
def merge_reverses(x: Term) -> Term | None:
    """Two reversals of a dimension cancel, and reversing a dimension of size 1 does nothing."""
    source, flipped = x.operand, set(x["dimensions"])
    if source.opcode == "reverse":
        source, flipped = source.operand, flipped ^ set(source["dimensions"])
    dimensions = tuple(d for d in sorted(flipped) if x.dimensions[d] > 1)
    if source is x.operand and 0 < len(dimensions) == len(x["dimensions"]):
        return None
    return x.with_operands(source, dimensions=dimensions) if dimensions else source


@RULES.on("copy")
def trivial_copy(x: Term) -> Term | None:
    """A copy into the same layout does nothing."""
    return x.operand if x.operand.shape == x.shape else None


@RULES.on(*ELEMENTWISE)
def sink_broadcasts(x: Term) -> Term | None:
    """Arithmetic on broadcasts happens once, before broadcasting."""
    if not x.dimensions:
        return None
    operands = x.operands
    if any(each.dimensions and each.opcode != "broadcast" for each in operands) or not _is_pointwise(x, operands):
        return None
    kept = sorted({d for each in operands if each.dimensions for d in each["dimensions"]})
    sizes = [x.dimensions[d] for d in kept]
    if math.prod(sizes) >= x.shape.size:
        return None
    smaller = [o.operand.broadcast(sizes, map(kept.index, o["dimensions"])) if o.dimensions else o for o in operands]
    return x.with_operands(*smaller, sizes=sizes).broadcast(x.dimensions, kept)


@RULES.on(*ELEMENTWISE)
def sink_unit_reshapes(x: Term) -> Term | None:
    """Arithmetic happens before dimensions of size 1 are added, so a row's statistics keep the shape of its reduce."""
    if 1 not in x.dimensions:
        return None
    operands = x.operands
    sizes = next((o.operand.dimensions for o in operands if inserted_units(o) is not None), None)
    if sizes is None or not _is_pointwise(x, operands):
        return None
    smaller = [operand.reshape(sizes) if operand.dimensions else operand for operand in operands]
    return x.with_operands(*smaller, sizes=sizes).reshape(x.dimensions)
