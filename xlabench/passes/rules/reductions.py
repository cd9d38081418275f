"""Rules for reduces and dots."""

from xlabench.ops.checks import others
from xlabench.ops.contraction import dot_indexing
from xlabench.ops.record import inverse
from xlabench.passes.rewrite import RuleList
from xlabench.passes.rules.shapes import inserted_units
from xlabench.passes.rules.slicing import is_uniform
from xlabench.passes.term import Term

RULES = RuleList()


@RULES.on("reduce")
def trivial_reduce(x: Term) -> Term | None:
    """A reduce of one element for each result applies its op once, and a reduce of none gives the init value."""
    if x.shape.is_tuple or x.operand.shape.size > x.shape.size:
        return None
    source, init = x.operands
    if not source.shape.size:
        return init.broadcast(x.dimensions, ())
    opcode = x.callee().binary_op
    if opcode is None or not is_uniform(x):
        return None
    return x.new(opcode, init.broadcast(x.dimensions, ()), source.reshape(x.dimensions))


@RULES.on("reduce")
def reduce_of_unit_reshape(x: Term) -> Term | None:
    """A reduce happens before dimensions of size 1 are added."""
    kept = None if x.shape.is_tuple else inserted_units(x.operand)
    if kept is None:
        return None
    source, reduced = x.operand.operand, tuple(kept.index(d) for d in x["dimensions"] if d in kept)
    sizes = [source.dimensions[d] for d in others(len(kept), reduced)]
    return x.with_operands(source, x.operands[1], sizes=sizes, dimensions=reduced).reshape(x.dimensions)


@RULES.on("dot", label="rounding")
def dot_without_a_sum(x: Term) -> Term | None:
    """A dot that contracts no dimension is a product of broadcasts."""
    left, right = x.operands
    if x["lhs_contracting_dims"] or not left.element_type is right.element_type is x.element_type:
        return None
    factors = []
    for operand, loops in zip((left, right), dot_indexing(x.site).operands):
        ordered = operand if loops == sorted(loops) else x.new("transpose", operand, dimensions=tuple(inverse(loops)))
        factors.append(ordered.broadcast(x.dimensions, sorted(loops)))
    return factors[0] * factors[1]
