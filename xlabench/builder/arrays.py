"""NumPy's functions that join, cut, fill and reorder arrays, in terms of HLO."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from xlabench.builder.builder import builder_of, emit, lifted, typed
from xlabench.builder.functions import reductions
from xlabench.builder.location import mistake
from xlabench.builder.operators import select
from xlabench.builder.shapes import Axis, axes_of, axis_of, broadcast_to, flat_unless, positions, spread
from xlabench.builder.subscripts import wrapped
from xlabench.builder.tracer import NUMPY, Tracer, implements
from xlabench.core import ElementType
from xlabench.ops.checks import listed


def _numbers(value: Any) -> list[Any]:
    return list(value) if np.iterable(value) else [value]


def _along(x: Tracer, axis: int, index: Any) -> Tracer:
    return x[(*[slice(None)] * axis_of(x, axis), index)]


@implements("expand_dims")
def expand_dims(x: Tracer, axis: int | Sequence[int]) -> Tracer:
    rank, sizes = x.ndim + len(_numbers(axis)), iter(x.shape.dimensions)
    added = {a % rank for a in _numbers(axis) if -rank <= a < rank}
    if len(added) != rank - x.ndim:
        raise mistake(f"cannot give {listed([x.shape])} the new axes {axis}")
    return x.reshape([1 if d in added else next(sizes) for d in range(rank)])


@implements("moveaxis")
def moveaxis(x: Tracer, source: int | Sequence[int], destination: int | Sequence[int]) -> Tracer:
    sources, places = ([axis_of(x, axis) for axis in _numbers(each)] for each in (source, destination))
    if len(sources) != len(places):
        raise mistake(f"moveaxis needs a destination for each source, got {source} and {destination}")
    order = [d for d in range(x.ndim) if d not in sources]
    for place, moved in sorted(zip(places, sources)):
        order.insert(place, moved)
    return x.transpose(order)


@implements("concatenate")
def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Tracer:
    parts, axes = zip(*(flat_unless(x, axis) for x in typed(*arrays)))
    return emit("concatenate", *parts, dimensions=axes[:1])


@implements("stack")
def stack(arrays: Sequence[Any], axis: int = 0) -> Tracer:
    return concatenate([expand_dims(x, axis) for x in typed(*arrays)], axis)


@implements("hstack")
def hstack(arrays: Sequence[Any]) -> Tracer:
    parts = [x if x.ndim else x.ravel() for x in typed(*arrays)]
    return concatenate(parts, min(parts[0].ndim - 1, 1))


@implements("vstack")
def vstack(arrays: Sequence[Any]) -> Tracer:
    return concatenate([x if x.ndim > 1 else x.reshape(1, x.size) for x in typed(*arrays)])


@implements("array_split")
def array_split(x: Tracer, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tracer]:
    size, cuts = x.shape[axis_of(x, axis)], indices_or_sections
    if isinstance(cuts, int | np.integer):
        if cuts < 1:
            raise mistake(f"cannot split {listed([x.shape])} into {cuts} parts")
        cuts = [i * (size // cuts) + min(i, size % cuts) for i in range(1, cuts)]
    return [_along(x, axis, slice(start, end)) for start, end in itertools.pairwise([0, *cuts, size])]


@implements("split")
def split(x: Tracer, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tracer]:
    parts = array_split(x, indices_or_sections, axis)
    if isinstance(indices_or_sections, int | np.integer) and x.shape[axis] % len(parts):
        raise mistake(f"cannot split axis {axis} of {listed([x.shape])} into {len(parts)} equal parts")
    return parts


@implements("pad")
def pad(x: Tracer, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Tracer:
    try:
        widths = np.broadcast_to(pad_width, (x.ndim, 2)).astype(int, casting="same_kind").tolist()
        if mode not in ("constant", "edge", "reflect", "symmetric", "wrap") or np.any(np.less(widths, 0)):
            raise ValueError
    except (TypeError, ValueError):
        raise mistake(f"cannot pad {listed([x.shape])} by {pad_width} in the mode {mode!r}; see hlo.pad") from None
    if mode == "constant":
        return emit("pad", *typed(x, constant_values), padding=widths)
    for axis, (size, width) in enumerate(zip(x.shape.dimensions, widths)):
        x = _along(x, axis, np.pad(np.arange(size, dtype=np.int32), width, mode)) if any(width) else x
    return x


@implements("full_like")
def full_like(x: Tracer, fill_value: Any, dtype: DTypeLike | None = None, *, shape: Any = None) -> Tracer:
    type_ = x.shape.element_type if dtype is None else ElementType.of(dtype)
    fill = fill_value if isinstance(fill_value, Tracer) else builder_of(x).constant(np.array(fill_value, type_.dtype))
    return broadcast_to(fill.astype(type_), x.shape.dimensions if shape is None else _numbers(shape))


def _triangle(x: Tracer, k: int, *, lower: bool) -> Tracer:
    x = spread(x, [x.size, x.size], [1]) if x.ndim == 1 else x
    rows, columns = (positions(x, d, x.shape[axis_of(x, -2) :]) for d in (0, 1))
    diagonal = rows + k if k else rows
    return select(columns <= diagonal if lower else columns >= diagonal, x, np.zeros((), x.dtype))


@implements("take")
def take(x: Any, indices: Any, axis: int | None = None) -> Tracer:
    x, axis = flat_unless(builder_of(x, indices).lift(x), axis)
    return _along(x, axis, indices)


@implements("take_along_axis")
def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Tracer:
    x, indices = lifted(x, indices)
    x, axis = flat_unless(x, axis)
    if indices.ndim != x.ndim or not indices.shape.element_type.is_integer:
        raise mistake(f"take_along_axis needs integers of the array's rank, got {listed([x.shape, indices.shape])}")
    sizes = [m if d == axis or n == 1 else n for d, (n, m) in enumerate(zip(x.shape, indices.shape))]
    indices = broadcast_to(indices, sizes)
    batch = [d for d, size in enumerate(x.shape) if d != axis and size != 1]
    return emit(
        "gather",
        x,
        wrapped(indices, x.shape[axis]),
        offset_dims=(),
        collapsed_slice_dims=[d for d in range(x.ndim) if d not in batch],
        start_index_map=[axis],
        operand_batching_dims=batch,
        start_indices_batching_dims=batch,
        index_vector_dim=x.ndim,
        slice_sizes=[min(size, 1) for size in x.shape],
    )


@implements("roll")
def roll(x: Tracer, shift: int | Sequence[int], axis: Axis = None) -> Tracer:
    if axis is None:
        return roll(x.ravel(), shift, 0).reshape(x.shape)
    for places, along in np.broadcast(shift, axis):
        if cut := -int(places) % max(x.shape[axis_of(x, along)], 1):
            x = concatenate(array_split(x, [cut], along)[::-1], along)
    return x


@implements("tile")
def tile(x: Tracer, reps: int | Sequence[int]) -> Tracer:
    pairs = list(itertools.zip_longest(_numbers(reps)[::-1], x.shape.dimensions[::-1], fillvalue=1))[::-1]
    kept = range(2 * (len(pairs) - x.ndim) + 1, 2 * len(pairs), 2)
    return spread(x, list(itertools.chain(*pairs)), kept).reshape([count * size for count, size in pairs])


@implements("repeat")
def repeat(x: Tracer, repeats: int | Sequence[int], axis: int | None = None) -> Tracer:
    x, axis = flat_unless(x, axis)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if not isinstance(repeats, int | np.integer):
        return _along(x, axis, np.repeat(np.arange(size, dtype=np.int32), np.asarray(repeats)))
    copies = spread(x, [*before, size, repeats, *after], [d + (d > axis) for d in range(x.ndim)])
    return copies.reshape(*before, size * repeats, *after)


def _sorted(arrays: list[Tracer], axis: int) -> Tracer:
    """As in NumPy, NaNs come last and -0 equals +0."""

    def ascending(a: Tracer, b: Tracer, *rest: Tracer) -> Tracer:
        return (a < b) | ((a == a) & (b != b)) if a.shape.element_type.is_float else a < b

    return reductions.sort(arrays, ascending, axis)


@implements("sort")
def sort(x: Tracer, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Tracer:
    x, axis = flat_unless(x, axis)
    return _sorted([x], axis)


@implements("argsort")
def argsort(x: Tracer, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Tracer:
    x, axis = flat_unless(x, axis)
    return _sorted([x, positions(x, axis)], axis)[1]


@implements("diff")
def diff(x: Tracer, n: int = 1, axis: int = -1) -> Tracer:
    for _ in range(n):
        x = _along(x, axis, slice(1, None)) - _along(x, axis, slice(-1))
    return x


NUMPY.update(
    broadcast_to=lambda x, shape: broadcast_to(x, _numbers(shape)),
    zeros_like=lambda x, dtype=None, *, shape=None: full_like(x, 0, dtype, shape=shape),
    ones_like=lambda x, dtype=None, *, shape=None: full_like(x, 1, dtype, shape=shape),
    tril=lambda x, k=0: _triangle(x, k, lower=True),
    triu=lambda x, k=0: _triangle(x, k, lower=False),
    flip=lambda x, axis=None: emit("reverse", x, dimensions=axes_of(x, axis)),
    unstack=lambda x, *, axis=0: tuple(_along(x, axis, i) for i in range(x.shape[axis_of(x, axis)])),
    shape=lambda x: x.shape.dimensions,
    ndim=lambda x: x.ndim,
)
