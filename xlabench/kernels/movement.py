"""Index maps: which operand element each element of a data-moving op is."""

from collections.abc import Sequence

import numpy as np

from xlabench.core import Literal
from xlabench.kernels.elements import At, Elements, Needs, each, rule
from xlabench.kernels.expr import Expr, MemRef
from xlabench.kernels.index import Dynamic, Index, combination, strides_of, unravel
from xlabench.kernels.scalar import unsigned, working_type
from xlabench.kernels.values import Tensor, Unsupported
from xlabench.ops import Trait
from xlabench.ops.attributes import PadDim
from xlabench.ops.checks import others
from xlabench.ops.indexing import DimensionNumbers


@rule("constant")
def _constant(elements: Elements, tensor: Tensor, at: At) -> Needs[Expr]:
    yield from ()
    if not isinstance(tensor["value"], Literal) or len(tensor.results) > 1:
        raise Unsupported("a constant that is elided or a tuple")
    type_, flat = tensor.shape.element_type, np.ravel(tensor["value"].value)
    if flat.tobytes() == flat[:1].tobytes() * flat.size:
        return elements.graph.constant(type_, flat[0])
    table = MemRef(-1, type_, flat.size, table=flat.tobytes())
    return elements.graph.load(table, combination(at, strides_of(tensor.sizes)))


@rule("iota")
def _iota(elements: Elements, tensor: Tensor, at: At) -> Needs[Expr]:
    yield from ()
    return elements.graph.index(at[tensor["iota_dimension"]])


@rule("copy", "broadcast", "transpose")
def _permute(elements: Elements, tensor: Tensor, at: At) -> Needs[Expr]:
    (operand,) = tensor.operands
    return (yield operand, tuple(i if n > 1 else Index() for i, n in zip(tensor.indexing.at(0, at), operand.sizes)))


@rule("reverse")
def _reverse(elements: Elements, tensor: Tensor, at: At) -> Needs[Expr]:
    flipped = tensor["dimensions"]
    return (yield tensor.operands[0], tuple(tensor.sizes[d] - 1 - i if d in flipped else i for d, i in enumerate(at)))


@rule("slice")
def _slice(elements: Elements, tensor: Tensor, at: At) -> Needs[Expr]:
    return (yield tensor.operands[0], tuple(i * r.stride + r.start for i, r in zip(at, tensor["slice"])))


@rule("reshape")
def _reshape(elements: Elements, tensor: Tensor, at: At) -> Needs[Expr]:
    (operand,) = tensor.operands
    return (yield operand, unravel(combination(at, strides_of(tensor.sizes)), operand.sizes, strides_of(operand.sizes)))


@rule("bitcast", "bitcast-convert")
def _bitcast(elements: Elements, tensor: Tensor, at: At) -> Needs[Expr]:
    """Both keep a linear order of bits: a bitcast that of memory, and a bitcast-convert the logical one."""
    (operand,), graph = tensor.operands, elements.graph
    source, target = operand.shape.element_type, tensor.shape.element_type
    if is_logical := tensor.has(Trait.ELEMENTWISE):
        offset, strides = combination(at, strides_of(tensor.sizes)), strides_of(operand.sizes)
    elif all(shape.layout is None or shape.layout.is_permutation for shape in (tensor.shape, operand.shape)):
        offset, strides = combination(at, tensor.shape.strides), list(operand.shape.strides)
    else:
        raise Unsupported("a bitcast of a tiled or padded layout")
    is_packed = not is_logical and min(source.bits, target.bits) < 8
    if source is not target and (source.is_complex or target.is_complex or is_packed):
        raise Unsupported("a bitcast of complex numbers or of parts of bytes")
    if source.bits == target.bits:
        return (yield operand, at if is_logical else unravel(offset, operand.sizes, strides)).view(target)
    if 6 in (source.bits, target.bits):
        raise Unsupported("a bitcast of 6 bits")
    wide = unsigned(max(source.bits, target.bits))
    if source.bits > target.bits:
        count = source.bits // target.bits
        whole = (yield operand, unravel(offset // count, operand.sizes, strides)).view(wide)
        return (whole >> graph.index(offset % count * target.bits).to(wide)).to(unsigned(target.bits)).view(target)
    count, bits = target.bits // source.bits, graph.constant(wide, 0)
    for n in range(count):
        part = yield operand, unravel(offset * count + n, operand.sizes, strides)
        bits |= part.view(unsigned(source.bits)).to(wide) << n * source.bits
    return bits.view(target)


def within(at: Sequence[Index], sizes: Sequence[int]) -> list[Index]:
    """The conditions under which an index is inside an array."""
    return [condition for i, size in zip(at, sizes) for condition in (i, size - 1 - i)]


def either(elements: Elements, conditions: Sequence[Index], tensor: Tensor, at: At, otherwise: Expr) -> Needs[Expr]:
    """A tensor's element where the conditions hold, and another value elsewhere."""
    if not tensor.shape.size or any(condition.high < 0 for condition in conditions):
        return otherwise
    return (yield tensor, at).to(otherwise.type).where(elements.graph.all_hold(conditions), otherwise)


@rule("concatenate")
def _concatenate(elements: Elements, tensor: Tensor, at: At) -> Needs[Expr]:
    (axis,), end = tensor["dimensions"], tensor.sizes[tensor["dimensions"][0]]
    value = None
    for part in reversed(tensor.operands):
        start = end - part.sizes[axis]
        shifted = (*at[:axis], at[axis] - start, *at[axis + 1 :])
        if start < end and at[axis].high >= start and at[axis].low < end:
            if value is None:
                value = (yield part, shifted).to(tensor.shape.element_type)
            else:
                value = yield from either(elements, [end - 1 - at[axis]], part, shifted, value)
        end = start
    return value or elements.graph.constant(tensor.shape.element_type, 0)


def unpadded(at: Sequence[Index], sizes: Sequence[int], padding: Sequence[PadDim]) -> tuple[list[Index], At]:
    """For a place in a padded array: the conditions under which it is one of the array's elements, and which."""
    shifted = [i - pad.low for i, pad in zip(at, padding)]
    steps = [pad.interior + 1 for pad in padding]
    conditions = within(shifted, [(size - 1) * step + 1 for size, step in zip(sizes, steps)])
    conditions += [i % step * -1 for i, step in zip(shifted, steps)]
    return conditions, tuple(i // step for i, step in zip(shifted, steps))


@rule("pad")
def _pad(elements: Elements, tensor: Tensor, at: At) -> Needs[Expr]:
    operand, fill = tensor.operands
    conditions, source = unpadded(at, operand.sizes, tensor["padding"])
    otherwise = (yield fill, ()).to(tensor.shape.element_type)
    return (yield from either(elements, conditions, operand, source, otherwise))


def clamped(value: Expr, low: int, high: int) -> Index:
    value = value.to(working_type([value.type]))
    return Index(min(max(value.value, low), high)) if value.op == "constant" else Index.of(Dynamic(value, low, high))


def box_start(operand: Tensor, starts: Sequence[Tensor], sizes: Sequence[int]) -> Needs[list[Index]]:
    """Where a dynamic slice or update starts."""
    if any(start.sizes for start in starts):
        values = []
        for d in range(len(sizes)):
            values.append((yield starts[0], (Index(d),)))
    else:
        values = yield from each(starts, ())
    return [clamped(value, 0, n - size) for value, n, size in zip(values, operand.sizes, sizes)]


@rule("dynamic-slice")
def _dynamic_slice(elements: Elements, tensor: Tensor, at: At) -> Needs[Expr]:
    operand, *starts = tensor.operands
    corner = yield from box_start(operand, starts, tensor.sizes)
    return (yield operand, tuple(i + start for i, start in zip(at, corner)))


@rule("dynamic-update-slice")
def _dynamic_update_slice(elements: Elements, tensor: Tensor, at: At) -> Needs[Expr]:
    operand, update, *starts = tensor.operands
    corner = yield from box_start(operand, starts, update.sizes)
    inside = tuple(i - start for i, start in zip(at, corner))
    old = (yield operand, at).to(tensor.shape.element_type)
    return (yield from either(elements, within(inside, update.sizes), update, inside, old))


def window_place(dims: DimensionNumbers, indices: Tensor, rank: int, at: At) -> Needs[tuple[list[Index], list[Expr]]]:
    """For an element that is gathered or scattered: its place in the operand but for the index vector, and that."""
    batch, spanned = [at[d] for d in others(len(at), dims.window)], dims.spanned(rank)
    place = [at[spanned[d]] if d in spanned else Index() for d in range(rank)]
    for d, followed in dims.followed.items():
        place[d] = batch[followed]
    vector, axis = [], dims.vector_dim
    for n in range(len(dims.index_map)):
        entry = [Index(n)] if axis < len(indices.sizes) else []
        vector.append((yield indices, (*batch[:axis], *entry, *batch[axis:])))
    return place, vector


@rule("gather")
def _gather(elements: Elements, tensor: Tensor, at: At) -> Needs[Expr]:
    (operand, indices), dims = tensor.operands, DimensionNumbers.of(tensor.attrs)
    place, vector = yield from window_place(dims, indices, len(operand.sizes), at)
    for d, entry in zip(dims.index_map, vector):
        place[d] += clamped(entry, 0, operand.sizes[d] - tensor["slice_sizes"][d])
    return (yield operand, tuple(place))


@rule("map")
def _map(elements: Elements, tensor: Tensor, at: At) -> Needs[Expr]:
    return elements.call(tensor["to_apply"], (yield from each(tensor.operands, at)))[0]
