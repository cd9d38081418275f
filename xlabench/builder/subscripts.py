"""NumPy's indexing, in terms of HLO."""

from functools import partialmethod
from typing import Any

import numpy as np

from xlabench.builder import operators
from xlabench.builder.builder import Builder, builder_of, emit
from xlabench.builder.location import mistake, reports_mistakes
from xlabench.builder.shapes import broadcast_to, broadcast_together, spread
from xlabench.builder.tracer import Tracer, implements
from xlabench.ops.attributes import SliceDim
from xlabench.ops.checks import listed, scalars_of


class _Subscript:
    """Integers, slices, None, `...`, and computed integers, which are scalars or arrays that broadcast together."""

    def __init__(self, x: Tracer, key: Any, builder: Builder) -> None:
        items = _spelt_out(x, key if isinstance(key, tuple) else (key,))
        computed = {
            position: builder.lift(item)
            for position, item in enumerate(items)
            if not (item is None or isinstance(item, slice | int | np.integer)) or isinstance(item, bool)
        }
        if not all(index.shape.element_type.is_integer for index in computed.values()):
            shapes = listed([index.shape for index in computed.values()])
            raise mistake(f"an index can hold integers and arrays of them, got {shapes}; for a mask, use np.where")
        self.ranges, self.sizes = _static(x, [slice(None) if at in computed else item for at, item in enumerate(items)])
        """The part of each dimension that the static entries keep, and that part's sizes as NumPy gives them."""
        remaining = [at for at, item in enumerate(items) if at in computed or not isinstance(item, int | np.integer)]
        places = {remaining.index(at): index for at, index in computed.items()}
        self.indices = {d: wrapped(index, self.sizes[d]) for d, index in places.items()}
        """By the dimension of that part."""
        picks = [position for position, item in enumerate(items) if not (item is None or isinstance(item, slice))]
        # The indices' dimensions stand where they are, or first where a slice separates two of them.
        self.start = picks[0] if picks and picks[-1] - picks[0] < len(picks) else 0

    def part(self, x: Tracer) -> Tracer:
        ascending = [each if each.step > 0 else each[::-1] for each in self.ranges]
        bounds = [SliceDim(r[0], r[-1] + 1, r.step) if r else SliceDim(0, 0) for r in ascending]
        if bounds != [SliceDim(0, size) for size in x.shape.dimensions]:
            x = emit("slice", x, slice=bounds)
        return self._flipped(x).reshape(self.sizes)

    def with_part(self, x: Tracer, part: Tracer) -> Tracer:
        part = self._flipped(part.reshape([len(each) for each in self.ranges]))
        if part.shape.dimensions == x.shape.dimensions or not part.size:
            return part if part.size else x
        starts = [min(each[0], each[-1]) for each in self.ranges]
        gaps = [abs(each.step) - 1 if len(each) > 1 else 0 for each in self.ranges]
        if not any(gaps):
            return emit("dynamic-update-slice", x, part, *starts)
        ends = [size - 1 - max(each[0], each[-1]) for size, each in zip(x.shape.dimensions, self.ranges)]
        padding, inside = list(zip(starts, ends, gaps)), spread(builder_of(x).constant(True), part.shape.dimensions, ())
        spaced = emit("pad", part, np.zeros((), x.dtype), padding=padding)
        return emit("select", emit("pad", inside, False, padding=padding), spaced, x)

    def _flipped(self, x: Tracer) -> Tracer:
        flipped = [d for d, each in enumerate(self.ranges) if each.step < 0]
        return emit("reverse", x, dimensions=flipped) if flipped else x

    def vectors(self) -> tuple[Tracer, int, list[int]]:
        """The indices as a gather takes them, their number of batch dimensions, and the result's other dimensions."""
        first, *rest = columns = broadcast_together("an index", list(self.indices.values()))
        if rest:
            wide = max((each.shape.element_type for each in columns), key=lambda each: each.bits)
            columns = [each.astype(wide).reshape(*first.shape, 1) for each in columns]
        vectors = emit("concatenate", *columns, dimensions=[first.ndim]) if rest else first
        others = [d if d < self.start else d + first.ndim for d in range(len(self.sizes) - len(columns))]
        return vectors, first.ndim, others


@implements("getitem")
def subscript(x: Tracer, key: Any) -> Tracer:
    """A computed index that is out of range is clamped."""
    if x.shape.is_tuple:
        return emit("get-tuple-element", x, index=key + len(x) if isinstance(key, int) and -len(x) <= key < 0 else key)
    builder = builder_of(x)
    index = _Subscript(x, key, builder)
    part, axes = index.part(x), list(index.indices)
    if not axes:
        return part
    box = [1 if d in axes else n for d, n in enumerate(index.sizes)]
    if not any(each.ndim for each in index.indices.values()):
        like = max(index.indices.values(), key=lambda each: each.shape.element_type.bits)
        starts = [
            index.indices[d].astype(like.dtype) if d in axes else builder.lift(0, like.shape) for d in range(part.ndim)
        ]
        return emit("dynamic-slice", part, *starts, dynamic_slice_sizes=box).squeeze(axes)
    vectors, rank, others = index.vectors()
    numbers: dict[str, Any] = {"offset_dims": others, "collapsed_slice_dims": axes, "start_index_map": axes}
    return emit("gather", part, vectors, index_vector_dim=rank, slice_sizes=box, **numbers)


@implements("at")
class _At:
    """What `x.at` and `x.at[key]` give. An update at a computed index that is out of range is dropped, as in JAX."""

    def __init__(self, x: Tracer, key: Any = ...) -> None:
        self._x, self._key = x, key

    def __getitem__(self, key: Any) -> "_At":
        return _At(self._x, key)

    def get(self) -> Tracer:
        return subscript(self._x, self._key)

    @reports_mistakes
    def _update(self, opcode: str | None, values: Any) -> Tracer:
        builder = builder_of(self._x, values)
        x = builder.lift(self._x)
        index, values = _Subscript(x, self._key, builder), builder.lift(values, x.shape)
        if values.dtype != x.dtype:
            raise mistake(f"cannot update {listed([x.shape])} with {listed([values.shape])}; call astype")

        def combine(old: Tracer, new: Tracer) -> Tracer:
            return emit(opcode, old, new) if opcode else new

        if not (axes := list(index.indices)):
            new = broadcast_to(values, index.sizes)
            return index.with_part(x, combine(index.part(x), new) if opcode else new)
        (vectors, rank, others), combine.__name__ = index.vectors(), opcode or "set"
        sizes = [n for d, n in enumerate(index.sizes) if d not in axes]
        sizes[index.start : index.start] = vectors.shape.dimensions[:rank]
        numbers: dict[str, Any] = {"inserted_window_dims": axes, "scatter_dims_to_operand_dims": axes}
        numbers["to_apply"] = builder.callee(combine, scalars_of([x.shape, x.shape]))
        operands = index.part(x), vectors, broadcast_to(values, sizes)
        scattered = emit("scatter", *operands, update_window_dims=others, index_vector_dim=rank, **numbers)
        return index.with_part(x, scattered)

    set, multiply = partialmethod(_update, None), partialmethod(_update, "multiply")
    add, subtract = partialmethod(_update, "add"), partialmethod(_update, "subtract")
    min, max = partialmethod(_update, "minimum"), partialmethod(_update, "maximum")


def _spelt_out(x: Tracer, key: tuple[Any, ...]) -> list[Any]:
    """The index with an entry for every dimension."""
    dots = [position for position, item in enumerate(key) if item is Ellipsis]
    missing = x.ndim - sum(item is not None and item is not Ellipsis for item in key)
    if missing < 0 or len(dots) > 1 or not x.shape.is_array:
        raise mistake(f"too many indices for {listed([x.shape])}")
    at = dots[0] if dots else len(key)
    return [*key[:at], *[slice(None)] * missing, *key[at + 1 :]]


def _static(x: Tracer, items: list[Any]) -> tuple[list[range], list[int]]:
    ranges: list[range] = []
    sizes = []
    for item in items:
        if item is None:
            sizes.append(1)
            continue
        size = x.shape.dimensions[len(ranges)]
        try:
            chosen = range(size)[item]
        except (IndexError, TypeError, ValueError):
            hint = "; hlo.dynamic_slice takes a start that is computed" if isinstance(item, slice) else ""
            raise mistake(f"cannot take {item} from dimension {len(ranges)} of {listed([x.shape])}{hint}") from None
        if isinstance(chosen, int):
            chosen = range(chosen, chosen + 1)
        else:
            sizes.append(len(chosen))
        ranges.append(chosen)
    return ranges, sizes


def wrapped(index: Tracer, size: int) -> Tracer:
    """A negative index counts from the end."""
    if not index.shape.element_type.is_signed:
        return index
    if index.node.opcode == "constant" and (index.node.attrs["value"].value >= 0).all():
        return index
    index = index.astype("s32") if index.shape.element_type.bits < 32 else index
    return operators.select(index < 0, index + size, index)
