"""Ops that combine many elements with a computation."""

import math
from collections.abc import Sequence

import numpy as np

from xlabench.core import Array, Shape, Value
from xlabench.ops.attributes import CALLEE, INTS, Attribute
from xlabench.ops.checks import arrays, check_call, check_dimensions, listed, one_or_tuple, others, require
from xlabench.ops.numeric import convert, widen
from xlabench.ops.record import Site, op


def _reduce_shape(site: Site) -> Shape:
    operands, count = arrays(site, 2), len(site.operands) // 2
    inputs, inits = operands[:count], operands[count:]
    if len(inits) != count or any(s.rank for s in inits) or len({s.dimensions for s in inputs}) > 1:
        require(False, f"needs arrays of one size and a scalar init value for each, got {listed(operands)}")
    check_dimensions(site["dimensions"], inputs[0].rank)
    check_call(site.callee("to_apply"), [*inits, *(Shape.array(s.element_type) for s in inputs)], one_or_tuple(inits))
    kept = [inputs[0].dimensions[d] for d in others(inputs[0].rank, site["dimensions"])]
    return one_or_tuple([Shape.array(init.element_type, kept) for init in inits])


def fold_last_axis(site: Site, rows: Sequence[Array], inits: Sequence[Array]) -> list[Array]:
    """Reduce as a tree of neighbours, which keeps the elements in order for a reducer that does not commute."""

    def combine(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
        result = site.runtime.apply(site["to_apply"], *left, *right)
        return list(result) if len(inits) > 1 else [result]

    if site.callee("to_apply").binary_op == "add" and site.operands[0].element_type.is_float:
        return [np.ascontiguousarray(widen(rows[0])).sum(-1) + widen(inits[0])]
    if rows[0].shape[-1] == 0:
        return [np.broadcast_to(init, rows[0].shape[:-1]) for init in inits]
    while (length := rows[0].shape[-1]) > 1:
        merged = combine([r[..., : length - 1 : 2] for r in rows], [r[..., 1::2] for r in rows])
        rows = [np.concatenate([m, r[..., -1:]], -1) for m, r in zip(merged, rows)] if length % 2 else merged
    return combine(inits, [r[..., 0] for r in rows])


@op(
    "reduce",
    None,
    _reduce_shape,
    attributes={
        "dimensions": Attribute(INTS, "The dimensions to reduce away."),
        "to_apply": Attribute(CALLEE, "Combines the values so far with the next elements."),
    },
    flops=lambda site: sum(shape.size for shape in site.operands[: len(site.operands) // 2]),
    examples=["f32[3] reduce(f32[3,5], f32[]), dimensions={1}, to_apply=add_f32"],
)
def _reduce(site: Site, *operands: Array) -> Value:
    """Arrays folded along some dimensions. The init value applies once."""
    count, reduced = len(operands) // 2, sorted(site["dimensions"])
    sizes = operands[0].shape
    kept = others(len(sizes), reduced)
    as_rows = [*(sizes[d] for d in kept), math.prod(sizes[d] for d in reduced)]
    rows = [x.transpose(kept + reduced).reshape(as_rows) for x in operands[:count]]
    folded = fold_last_axis(site, rows, operands[count:])
    results = [convert(x, shape.element_type) for x, (_, shape) in zip(folded, site.shape.leaves())]
    return tuple(results) if count > 1 else results[0]
