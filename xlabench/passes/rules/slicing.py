"""Rules for ops that cut, join, pad and index."""

import bisect
from collections.abc import Sequence

from xlabench.core import Shape
from xlabench.ops.attributes import SliceDim
from xlabench.ops.indexing import DimensionNumbers
from xlabench.passes.rewrite import RuleList
from xlabench.passes.term import Term

RULES = RuleList()


def _slice(source: Term, starts: Sequence[int], sizes: Sequence[int], strides: Sequence[int] | None = None) -> Term:
    if tuple(sizes) == source.dimensions:
        return source
    steps = strides or [1] * len(sizes)
    ranges = (SliceDim(at, at + (size - 1) * step + 1, step) for at, size, step in zip(starts, sizes, steps))
    return source.new("slice", source, slice=tuple(ranges))


@RULES.on("slice", "dynamic-slice")
def whole_slice(x: Term) -> Term | None:
    """A slice of everything is its operand."""
    return x.operand if x.operand.dimensions == x.dimensions else None


@RULES.on("slice", of="slice")
def merge_slices(x: Term, source: Term) -> Term | None:
    """A static slice of a static slice is one slice. Dynamic slices do not merge, because each one clamps."""
    if not x.shape.size:
        return None
    pairs = list(zip(source["slice"], x["slice"]))
    starts = [inner.start + outer.start * inner.stride for inner, outer in pairs]
    return _slice(source.operand, starts, x.dimensions, [inner.stride * outer.stride for inner, outer in pairs])


@RULES.on("slice", of="broadcast")
def slice_of_broadcast(x: Term, source: Term) -> Term | None:
    """A slice goes before a broadcast."""
    if not x.shape.size:
        return None
    real = source["dimensions"]
    starts, strides = [x["slice"][d].start for d in real], [x["slice"][d].stride for d in real]
    return _slice(source.operand, starts, [x.dimensions[d] for d in real], strides).broadcast(x.dimensions, real)


@RULES.on("slice", of="concatenate")
def slice_of_concatenate(x: Term, source: Term) -> Term | None:
    """A slice that lies within one part of a concatenation reads that part."""
    if not x.shape.size:
        return None
    (axis,), starts, strides = source["dimensions"], [r.start for r in x["slice"]], [r.stride for r in x["slice"]]
    number = bisect.bisect_right(source.part_starts, starts[axis]) - 1
    if starts[axis] + (x.dimensions[axis] - 1) * strides[axis] >= source.part_starts[number + 1]:
        return None
    starts[axis] -= source.part_starts[number]
    return _slice(source.operand_at(number), starts, x.dimensions, strides)


@RULES.on("slice", of="pad")
def slice_of_pad(x: Term, source: Term) -> Term | None:
    """A slice that holds no padding reads what was padded."""
    if not x.shape.size or any(p.interior for p in source["padding"]):
        return None
    starts, strides = [r.start - p.low for r, p in zip(x["slice"], source["padding"])], [r.stride for r in x["slice"]]
    spans = zip(starts, x.dimensions, strides, source.operand.dimensions)
    if all(0 <= start < limit - (size - 1) * stride for start, size, stride, limit in spans):
        return _slice(source.operand, starts, x.dimensions, strides)
    return None


@RULES.on("dynamic-slice")
def constant_dynamic_slice(x: Term) -> Term | None:
    """A dynamic slice at constant indices is a static slice at the clamped indices."""
    source, *indices = x.operands
    if len(indices) != x.shape.rank:  # Before 2019 the starts were one vector.
        return None
    starts = []
    for index, size, limit in zip(indices, x.dimensions, source.dimensions):
        start = index.scalar if size < limit else 0
        if start is None or not size:
            return None
        starts.append(min(max(int(start), 0), limit - size))
    return _slice(source, starts, x.dimensions)


@RULES.on("dynamic-update-slice")
def trivial_update(x: Term) -> Term | None:
    """An update of everything is the update, and an update of nothing is the operand."""
    source, update, *_ = x.operands
    return update if update.dimensions == x.dimensions else source if update.shape.size == 0 else None


@RULES.on("pad")
def trivial_pad(x: Term) -> Term | None:
    """A pad that adds nothing is a slice, or nothing at all."""
    source, padding = x.operand, x["padding"]
    if not x.shape.size or any(p.low > 0 or p.high > 0 or p.interior for p in padding):
        return None
    return _slice(source, [-p.low for p in padding], x.dimensions)


@RULES.on("concatenate")
def trivial_concatenate(x: Term) -> Term | None:
    """Empty parts of a concatenation go, and a concatenation of one part is that part."""
    operands = x.operands
    parts = [part for part in operands if part.shape.size]
    if len(parts) == 1:
        return parts[0]
    return x.with_operands(*parts) if 0 < len(parts) < len(operands) else None


@RULES.on("gather")
def gather_of_one_window(x: Term) -> Term | None:
    """A gather with one index vector is a dynamic slice, which clamps in the same way."""
    (source, indices), index_map = x.operands, x["start_index_map"]
    if not x.shape.size or not index_map or indices.shape.size != len(index_map):
        return None
    vector, zero = indices.reshape([len(index_map)]), indices.constant(0)
    starts = {d: _slice(vector, [i], [1]).reshape(()) for i, d in enumerate(index_map)}
    every_start = (starts.get(d, zero) for d in range(source.shape.rank))
    return x.new("dynamic-slice", source, *every_start, dynamic_slice_sizes=x["slice_sizes"]).reshape(x.dimensions)


@RULES.on("scatter")
def scatter_of_one_window(x: Term) -> Term | None:
    """A scatter of one window at a constant index is a dynamic-update-slice, or nothing if the window sticks out."""
    if x.shape.is_tuple:
        return None
    (source, indices, update), index_map, combiner = x.operands, x["scatter_dims_to_operand_dims"], x.callee()
    vector, overwrites = indices.value, combiner.root == combiner.parameters[1].name
    if vector is None or not index_map or vector.size != len(index_map) or not update.shape.size:
        return None
    if not is_uniform(x) or not (overwrites or combiner.binary_op) or max(x.dimensions) >= 2**31:
        return None
    spans = {d: update.dimensions[own] for d, own in DimensionNumbers.of(x.attributes).spanned(x.shape.rank).items()}
    given = dict(zip(index_map, map(int, vector.ravel())))
    starts, sizes = ([known.get(d, rest) for d in range(x.shape.rank)] for known, rest in ((given, 0), (spans, 1)))
    if not all(0 <= start <= limit - size for start, size, limit in zip(starts, sizes, x.dimensions)):
        return source
    window = update.reshape(sizes)
    if not overwrites:
        window = x.new(combiner[combiner.root].opcode, _slice(source, starts, sizes), window)
    return x.new("dynamic-update-slice", source, window, *(x.constant(start, "s32") for start in starts))


def is_uniform(x: Term) -> bool:
    """Whether an instruction's reducer or combiner works in the instruction's own type, and has no attributes."""
    scalar = Shape.array(x.element_type)
    return all(n.shape == scalar and (n.opcode == "parameter" or not n.attrs) for n in x.callee().nodes)
