"""Ops that rearrange, cut and index arrays."""

from collections.abc import Sequence

from xlabench.builder.builder import Operand, ShapeLike, builder_of, emit, emit_given, lifted, typed
from xlabench.builder.location import mistake
from xlabench.builder.shapes import axis_of, spread
from xlabench.builder.tracer import Tracer
from xlabench.core import Layout


def copy(x: Operand, layout: Layout | str | tuple[int, ...] | None = None) -> Tracer:
    """The same values in a new buffer, perhaps with another layout such as "{0,1}"."""
    (x,) = lifted(x)
    return emit("copy", x, shape=x.shape if layout is None else x.shape.with_layout(layout))


def bitcast(x: Operand, shape: ShapeLike) -> Tracer:
    """The same bytes read as another shape, so its value depends on both layouts."""
    return emit("bitcast", x, shape=shape)


def broadcast(x: Operand, sizes: Sequence[int], dimensions: Sequence[int] | None = None) -> Tracer:
    """`x` repeated to these sizes. `dimensions` says where each of its own goes; by default they come last."""
    (x,) = lifted(x)
    return spread(x, sizes, range(len(sizes) - x.ndim, len(sizes)) if dimensions is None else dimensions)


def reshape(x: Operand, sizes: Sequence[int]) -> Tracer:
    """The same elements, in row-major order, with other dimensions. One of those may be -1."""
    return lifted(x)[0].reshape(sizes)


def transpose(x: Operand, dimensions: Sequence[int]) -> Tracer:
    """`x` with its dimensions permuted: result dimension i is its `dimensions[i]`."""
    return emit("transpose", x, dimensions=dimensions)


def reverse(x: Operand, dimensions: Sequence[int]) -> Tracer:
    """`x` back to front along some dimensions."""
    return emit("reverse", x, dimensions=dimensions)


def slice_(x: Operand, starts: Sequence[int], limits: Sequence[int], strides: Sequence[int] | None = None) -> Tracer:
    """A strided box of `x`, with an entry in each list for each dimension."""
    strides = [1] * len(starts) if strides is None else strides
    if not len(starts) == len(limits) == len(strides):
        raise mistake(f"slice needs as many limits and strides as starts, got {starts}, {limits} and {strides}")
    return emit("slice", x, slice=list(zip(starts, limits, strides)))


def concatenate(parts: Sequence[Operand], dimension: int = 0) -> Tracer:
    """Arrays one after another along a dimension."""
    values = typed(*parts)
    return emit("concatenate", *values, dimensions=[axis_of(values[0], dimension) if values else dimension])


def pad(x: Operand, value: Operand, padding: Sequence[Sequence[int]]) -> Tracer:
    """`x` with (low, high) or (low, high, interior) copies of a value in each dimension. A negative edge crops."""
    if not all(isinstance(amounts, Sequence) and len(amounts) in (2, 3) for amounts in padding):
        raise mistake(f"pad needs (low, high) or (low, high, interior) for each dimension, got {padding}")
    return emit("pad", *typed(x, value), padding=padding)


def dynamic_slice(x: Operand, starts: Sequence[Operand], sizes: Sequence[int]) -> Tracer:
    """A box of `x` whose start, a scalar for each dimension, is clamped to keep it inside."""
    return emit("dynamic-slice", x, *builder_of(x, *starts).typed(*starts), dynamic_slice_sizes=sizes)


def dynamic_update_slice(x: Operand, update: Operand, starts: Sequence[Operand]) -> Tracer:
    """`x` with a box overwritten. Its start, a scalar for each dimension, is clamped to keep it inside."""
    builder = builder_of(x, update, *starts)
    return emit("dynamic-update-slice", *builder.typed(x, update), *builder.typed(*starts))


def gather(
    x: Operand,
    indices: Operand,
    *,
    offset_dims: Sequence[int],
    collapsed_slice_dims: Sequence[int],
    start_index_map: Sequence[int],
    index_vector_dim: int,
    slice_sizes: Sequence[int],
    operand_batching_dims: Sequence[int] = (),
    start_indices_batching_dims: Sequence[int] = (),
    indices_are_sorted: bool = False,
) -> Tracer:
    """One slice of `x` for each index vector, clamped to stay inside. `x[indices]` writes the common case."""
    return emit_given("gather", locals(), x, indices)


def topk(x: Operand, k: int, *, largest: bool = True) -> Tracer:
    """(the k largest or smallest along the last dimension, their indices). Ties go to the lower index."""
    return emit("topk", x, k=k, largest=largest)


def get_dimension_size(x: Operand, dimension: int) -> Tracer:
    """The size of a dimension as s32[]: for a dynamic one its actual size, not its bound."""
    return emit("get-dimension-size", x, dimensions=[dimension])


def set_dimension_size(x: Operand, size: Operand, dimension: int) -> Tracer:
    """`x` with a dimension made dynamic, at an actual size of at most its present one."""
    return emit("set-dimension-size", x, size, dimensions=[dimension])


def dynamic_reshape(x: Operand, sizes: Sequence[Operand], shape: ShapeLike) -> Tracer:
    """The same elements in a shape such as "f32[<=4,2]", with an actual size for each dimension."""
    return emit("dynamic-reshape", x, *sizes, shape=shape)
