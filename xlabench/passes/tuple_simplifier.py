from dataclasses import dataclass

from xlabench.passes.rewrite import RuleList, RulePass
from xlabench.passes.term import Term

RULES = RuleList()


@RULES.on("get-tuple-element", of="tuple")
def element_of_tuple(x: Term, source: Term) -> Term | None:
    """An element of a tuple that was just built is the value that went in."""
    return source.operand_at(x["index"])


@RULES.on("tuple")
def tuple_of_elements(x: Term) -> Term | None:
    """A tuple of all the elements of another, in order, is that tuple."""
    parts = x.operands
    if not parts or not all(part.opcode == "get-tuple-element" and part["index"] == i for i, part in enumerate(parts)):
        return None
    source = parts[0].operand
    return source if source.shape == x.shape and all(part.operand is source for part in parts) else None


@dataclass(frozen=True)
class TupleSimplifier(RulePass):
    """Removes tuples that are built only to be taken apart, and the reverse."""

    name = "tuple-simplifier"
    rules = RULES
