"""Ops that read or write at indices known only at run time."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from xlabench.core import Array, ElementType, Shape, ShapeError, Value
from xlabench.ops.attributes import BOOL, CALLEE, INT, INTS, Attribute
from xlabench.ops.checks import (
    arrays,
    check_call,
    check_dimensions,
    check_same_dimensions,
    common_type,
    listed,
    one_or_tuple,
    others,
    parts_of,
    scalars_of,
)
from xlabench.ops.combining import combine_at
from xlabench.ops.numeric import bits_of, box, convert, pack, unpack, widen
from xlabench.ops.record import Site, op
from xlabench.ops.traits import Trait

_LARGE_WINDOW = 2048
"""From this many elements on, a scatter is quicker one window at a time than with an index for each element."""


def _as_index(x: Array) -> Array:
    """Indices as int64, with those too large for it still too large for any array."""
    return np.asarray(np.minimum(x, 1 << 62) if x.dtype == np.uint64 else widen(x)).astype(np.int64)


def _check_fit(operand: Shape, sizes: Sequence[int]) -> None:
    if len(sizes) != operand.rank or not all(0 <= size <= n for size, n in zip(sizes, operand.dimensions)):
        raise ShapeError(f"cannot fit a slice of {list(sizes)} in {listed([operand])}")


def _check_box(operand: Shape, starts: Sequence[Shape], sizes: Sequence[int]) -> None:
    # Until 2019 the starts came as one vector.
    forms = [()] * operand.rank, [(operand.rank,)]
    if [s.dimensions for s in starts] not in forms or not all(s.element_type.is_integer for s in starts):
        raise ShapeError(f"needs {operand.rank} integer scalars as start indices, got {listed(starts)}")
    _check_fit(operand, sizes)


def _clamped_box(x: Array, starts: Sequence[Array], sizes: Sequence[int]) -> tuple[slice, ...]:
    numbers = starts[0] if starts and starts[0].ndim else starts
    clamped = [min(max(int(start), 0), n - size) for start, n, size in zip(numbers, x.shape, sizes)]
    return tuple(slice(start, start + size) for start, size in zip(clamped, sizes))


def _dynamic_slice_shape(site: Site) -> Shape:
    operand, *starts = arrays(site)
    _check_box(operand, starts, site["dynamic_slice_sizes"])
    return Shape.array(operand.element_type, site["dynamic_slice_sizes"])


@op(
    "dynamic-slice",
    _dynamic_slice_shape,
    attributes={"dynamic_slice_sizes": Attribute(INTS, "The size of the slice in each dimension.")},
    traits=Trait.MOVES_DATA | Trait.READS_PART | Trait.KEEPS_DIMENSIONS,
    examples=["f32[2,2] dynamic-slice(f32[4,5], s32[], s32[]), dynamic_slice_sizes={2,2}"],
)
def _dynamic_slice(site: Site, x: Array, *starts: Array) -> Array:
    """A box of the operand at a start that is clamped to keep it inside."""
    return np.asarray(x[_clamped_box(x, starts, site["dynamic_slice_sizes"])])


def _dynamic_update_slice_shape(site: Site) -> Shape:
    operand, update, *starts = arrays(site, 2)
    _check_box(operand, starts, update.dimensions)
    return operand.with_type(common_type([operand, update]))


@op(
    "dynamic-update-slice",
    _dynamic_update_slice_shape,
    traits=Trait.MOVES_DATA | Trait.UPDATES,
    data_operands=slice(2),
    examples=["f32[4,5] dynamic-update-slice(f32[4,5], f32[2,2], s32[], s32[])"],
)
def _dynamic_update_slice(site: Site, x: Array, update: Array, *starts: Array) -> Array:
    """The operand with a box overwritten, at a start that is clamped to keep it inside."""
    result = convert(x, site.shape.element_type).copy()
    result[_clamped_box(x, starts, update.shape)] = convert(update, site.shape.element_type)
    return result


_VECTOR_DIM = Attribute(INT, "The dimension of the indices that holds each index vector.")
_SORTED = Attribute(BOOL, "A promise that the indices are in order.", False)
_BATCHING = Attribute(INTS, "Operand dimensions that advance with a dimension of the indices.", ())
_INDICES_BATCHING = Attribute(INTS, "The dimension of the indices that each batching dimension follows.", ())
_INDEX_MAP = Attribute(INTS, "The operand dimension that each entry of an index vector starts.")
_GATHER_NUMBERS = {
    "offset_dims": Attribute(INTS, "The result dimensions that run over a slice."),
    "collapsed_slice_dims": Attribute(INTS, "Slice dimensions of size 1 that the result leaves out."),
    "start_index_map": _INDEX_MAP,
    "operand_batching_dims": _BATCHING,
    "start_indices_batching_dims": _INDICES_BATCHING,
    "index_vector_dim": _VECTOR_DIM,
}
_SCATTER_NUMBERS = {
    "update_window_dims": Attribute(INTS, "The dimensions of the updates that run over a window."),
    "inserted_window_dims": Attribute(INTS, "Window dimensions of size 1 that the updates leave out."),
    "scatter_dims_to_operand_dims": _INDEX_MAP,
    "input_batching_dims": _BATCHING,
    "scatter_indices_batching_dims": _INDICES_BATCHING,
    "index_vector_dim": _VECTOR_DIM,
}


class DimensionNumbers(NamedTuple):
    """Where a gather or a scatter has its windows. Their attributes say the same under other names."""

    window: tuple[int, ...]
    collapsed: tuple[int, ...]
    index_map: tuple[int, ...]
    batching: tuple[int, ...]
    indices_batching: tuple[int, ...]
    vector_dim: int

    @staticmethod
    def of(attrs: Mapping[str, Any]) -> "DimensionNumbers":
        names = _GATHER_NUMBERS if "offset_dims" in attrs else _SCATTER_NUMBERS
        return DimensionNumbers._make(attrs[name] for name in names)

    def spanned(self, rank: int) -> dict[int, int]:
        """For each operand dimension that a window runs over, that dimension of the result or of the updates."""
        return dict(zip(others(rank, self.collapsed, self.batching), self.window))

    @property
    def followed(self) -> dict[int, int]:
        """For each batching dimension of the operand, the dimension of the batch of index vectors that it follows."""
        return {d: other - (other > self.vector_dim) for d, other in zip(self.batching, self.indices_batching)}


def _batch_sizes(operand: Shape, indices: Shape, numbers: DimensionNumbers) -> list[int]:
    """The sizes over which the index vectors range, once the indices are known to suit the operand."""
    *_, index_map, batching, indices_batching, vector_dim = numbers
    if not indices.element_type.is_integer:
        raise ShapeError(f"needs integer indices, got {listed([indices])}")
    if not 0 <= vector_dim <= indices.rank:
        raise ShapeError(f"has index_vector_dim {vector_dim} outside {listed([indices])}")
    if (length := (*indices.dimensions, 1)[vector_dim]) != len(index_map):
        raise ShapeError(f"maps {len(index_map)} dimensions, but each index in {listed([indices])} has {length}")
    check_dimensions(index_map + batching, operand.rank, "indexed and batching dimensions")
    check_dimensions(indices_batching, indices.rank, "batching dimensions of the indices")
    paired = [operand.dimensions[d] for d in batching] == [indices.dimensions[d] for d in indices_batching]
    if not paired or vector_dim in indices_batching:
        raise ShapeError(f"has batching dimensions that do not pair up in {listed([operand, indices])}")
    return [n for d, n in enumerate(indices.dimensions) if d != vector_dim]


def _check_ascending(site: Site, attribute: str, rank: int) -> None:
    check_dimensions(site[attribute], rank, attribute)
    if list(site[attribute]) != sorted(site[attribute]):
        raise ShapeError(f"needs {attribute} in ascending order, got {list(site[attribute])}")


def _starts(indices: Array, numbers: DimensionNumbers) -> dict[int, Array]:
    """For each operand dimension that is indexed, the start of every window, over the batch dimensions."""
    axis = numbers.vector_dim
    vectors = _as_index(indices[..., None] if axis == indices.ndim else np.moveaxis(indices, axis, -1))
    positions = np.indices(vectors.shape[:-1], sparse=True)
    starts = {d: vectors[..., i] for i, d in enumerate(numbers.index_map)}
    return starts | {d: np.broadcast_to(positions[other], vectors.shape[:-1]) for d, other in numbers.followed.items()}


def _gather_shape(site: Site) -> Shape:
    (operand, indices), sizes, numbers = arrays(site), site["slice_sizes"], DimensionNumbers.of(site.attrs)
    batch, dropped = _batch_sizes(operand, indices, numbers), numbers.collapsed + numbers.batching
    _check_fit(operand, sizes)
    check_dimensions(dropped, operand.rank, "collapsed and batching dimensions")
    if any(sizes[d] > 1 for d in dropped):
        raise ShapeError(f"can only leave out slice dimensions of size 1, got {list(dropped)} of {list(sizes)}")
    kept = [sizes[d] for d in others(operand.rank, dropped)]
    if len(kept) != len(numbers.window):
        raise ShapeError(f"keeps {len(kept)} slice dimensions, but has {len(numbers.window)} offset_dims")
    if 0 in sizes and 0 not in kept + batch:
        raise ShapeError(f"cannot fill its result from empty slices of {list(sizes)}")
    rank = len(batch) + len(kept)
    _check_ascending(site, "offset_dims", rank)
    return Shape.array(operand.element_type, [(kept if d in numbers.window else batch).pop(0) for d in range(rank)])


@op(
    "gather",
    _gather_shape,
    attributes={
        **_GATHER_NUMBERS,
        "slice_sizes": Attribute(INTS, "The size of each slice in each operand dimension."),
        "indices_are_sorted": _SORTED,
    },
    traits=Trait.MOVES_DATA | Trait.READS_PART,
    examples=[
        "f32[3,4] gather(f32[5,4], s32[3,1]), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, "
        "index_vector_dim=1, slice_sizes={1,4}",
        "s32[2,2,3] gather(s32[2,6], s32[2,3]), offset_dims={1}, collapsed_slice_dims={}, start_index_map={1}, "
        "operand_batching_dims={0}, start_indices_batching_dims={0}, index_vector_dim=2, slice_sizes={1,2}",
    ],
)
def _gather(site: Site, x: Array, indices: Array) -> Array:
    """One slice of the operand for each index vector, clamped to stay inside."""
    if site.shape.size == 0:
        return np.empty(site.shape.dimensions, x.dtype)
    sizes, offset_dims = site["slice_sizes"], site["offset_dims"]
    starts = _starts(indices, DimensionNumbers.of(site.attrs))
    batch = [n for d, n in enumerate(site.shape.dimensions) if d not in offset_dims]
    # NumPy cannot take windows of every narrow type, but it can of their bits.
    windows = np.lib.stride_tricks.sliding_window_view(bits_of(x) if x.itemsize <= 2 else x, sizes).view(x.dtype)
    slices = windows[tuple(np.clip(starts.get(d, 0), 0, n - sizes[d]) for d, n in enumerate(x.shape))]
    kept = [site.shape.dimensions[d] for d in offset_dims]
    slices = np.broadcast_to(slices, (*batch, *sizes)).reshape(*batch, *kept, 1)[..., 0]
    return np.moveaxis(slices, range(len(batch), slices.ndim), offset_dims)


def _scatter_shape(site: Site) -> Shape:
    operands, count = arrays(site, 3), len(site.operands) // 2
    if len(operands) % 2 == 0:
        raise ShapeError(f"needs operands, indices, and as many updates as operands, got {listed(operands)}")
    targets, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    check_same_dimensions(targets)
    check_same_dimensions(updates)
    target, update, window_dims = targets[0], updates[0], site["update_window_dims"]
    numbers = DimensionNumbers.of(site.attrs)
    batch, dropped = _batch_sizes(target, indices, numbers), numbers.collapsed + numbers.batching
    check_dimensions(dropped, target.rank, "inserted and batching dimensions")
    _check_ascending(site, "update_window_dims", update.rank)
    limits = [target.dimensions[d] for d in others(target.rank, dropped)]
    fits = len(limits) == len(window_dims) and all(update.dimensions[d] <= n for d, n in zip(window_dims, limits))
    if not fits or [update.dimensions[d] for d in others(update.rank, window_dims)] != batch:
        raise ShapeError(f"has updates that do not fit its operand and indices: {listed([target, indices, update])}")
    for pair in zip(targets, updates):
        common_type(pair)
    check_call(site.callee("to_apply"), scalars_of([*targets, *updates]), one_or_tuple(scalars_of(targets)))
    return one_or_tuple(targets)


@op(
    "scatter",
    _scatter_shape,
    attributes={
        **_SCATTER_NUMBERS,
        "indices_are_sorted": _SORTED,
        "unique_indices": Attribute(BOOL, "A promise that no two windows overlap.", False),
        "to_apply": Attribute(CALLEE, "Combines an element with its update."),
    },
    traits=Trait.UPDATES | Trait.SCATTERS | Trait.APPLIES_SCALARS,
    flops=lambda site: site.operands[-1].size * (len(site.operands) // 2),
    examples=[
        "f32[5,4] scatter(f32[5,4], s32[3,1], f32[3,4]), update_window_dims={1}, inserted_window_dims={0}, "
        "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add_f32",
        "s32[2,6] scatter(s32[2,6], s32[2,3], s32[2,2,3]), update_window_dims={1}, inserted_window_dims={}, "
        "scatter_dims_to_operand_dims={1}, input_batching_dims={0}, scatter_indices_batching_dims={0}, "
        "index_vector_dim=2, to_apply=maximum_s32",
    ],
)
def _scatter(site: Site, *operands: Array) -> Value:
    """The operand with each window of updates combined into it, in order. A window partly outside is dropped."""
    count = len(operands) // 2
    results = [convert(x, shape.element_type).copy() for x, shape in zip(operands, parts_of(site.shape))]
    if results[0].size == 0:
        return pack(results)
    sizes, numbers = results[0].shape, DimensionNumbers.of(site.attrs)
    spanned, starts = numbers.spanned(len(sizes)), _starts(operands[count], numbers)
    window = [operands[-1].shape[spanned[d]] if d in spanned else 1 for d in range(len(sizes))]
    batch = others(operands[-1].ndim, numbers.window)
    updates = [u.transpose([*batch, *numbers.window]) for u in operands[-count:]]
    inside = np.ones(updates[0].shape[: len(batch)], bool)
    for d, start in starts.items():
        inside &= (start >= 0) & (start <= sizes[d] - window[d])
    corners = np.zeros((np.count_nonzero(inside), len(sizes)), np.int64)
    for d, start in starts.items():
        corners[:, d] = start[inside]
    combine = _combine_windows if math.prod(window) >= _LARGE_WINDOW else _combine_elements
    combine(site, results, corners, [u[inside].reshape(len(corners), *window) for u in updates])
    return pack(results)


def _combine_windows(site: Site, results: Sequence[Array], corners: Array, updates: Sequence[Array]) -> None:
    for corner, *windows in zip(corners, *updates):
        olds = [box(result, map(slice, corner, corner + windows[0].shape)) for result in results]
        news = unpack(site.runtime.apply(site["to_apply"], *olds, *windows))
        # A variadic combiner may hand back one of the old windows, which is about to be overwritten.
        for old, new in zip(olds, [new.copy() for new in news] if len(news) > 1 else news):
            old[...] = convert(new, ElementType.of(old.dtype))


def _combine_elements(site: Site, results: Sequence[Array], corners: Array, updates: Sequence[Array]) -> None:
    strides, window = np.array(Shape.array("s32", results[0].shape).strides, np.int64), updates[0].shape[1:]
    offsets = strides @ np.indices(window).reshape(len(window), math.prod(window))
    targets = ((corners @ strides)[:, None] + offsets).ravel()
    combine_at(site, "to_apply", [r.reshape(-1) for r in results], targets, [u.ravel() for u in updates])
