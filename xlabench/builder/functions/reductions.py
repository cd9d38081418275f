"""Ops that apply a function of scalars. It may use only its arguments and constants.

A variadic op takes a list or tuple wherever the plain one takes an array, and gives a tuple.
"""

from collections.abc import Callable, Sequence
from typing import Any

from xlabench.builder.builder import Operand, builder_of, emit, emit_given, lifted, typed
from xlabench.builder.functions.windows import Padding, PerDimension, make_window
from xlabench.builder.location import mistake
from xlabench.builder.shapes import axes_of, axis_of
from xlabench.builder.tracer import Tracer
from xlabench.ops.checks import listed, scalars_of

Function = Callable[..., Any]


def several(operands: Operand) -> list[Any]:
    return list(operands) if isinstance(operands, tuple | list) else [operands]


def scalar_callee(function: Function, operands: Sequence[Tracer]) -> str:
    """A function of one element of each of these, as a computation."""
    if not operands or not all(x.shape.is_array for x in operands):
        raise mistake(f"expected arrays, got {listed([x.shape for x in operands])}")
    return builder_of(*operands).callee(function, scalars_of([x.shape for x in operands]))


def _paired(arrays: Operand, partners: Operand, what: str) -> tuple[list[Tracer], list[Tracer]]:
    """Some arrays, and a value of the same type for each."""
    builder, values, others = builder_of(arrays, partners), several(arrays), several(partners)
    if not values or len(values) != len(others):
        raise mistake(f"expected {what} for each of {len(values)} arrays, got {len(others)}")
    inputs = [builder.lift(x) for x in values]
    return inputs, [builder.lift(other, x.shape) for other, x in zip(others, inputs)]


def map_(function: Function, *operands: Operand) -> Tracer:
    """`function(*elements)` at each index of arrays of one size."""
    inputs = lifted(*operands)
    callee = scalar_callee(function, inputs)
    return emit("map", *inputs, to_apply=callee, dimensions=range(inputs[0].ndim))


def reduce(x: Operand, init: Operand, reducer: Function, dimensions: int | Sequence[int] | None = None) -> Tracer:
    """`x` folded along some dimensions, by default all, with an associative `reducer(*so_far, *elements)`."""
    inputs, inits = _paired(x, init, "an init value")
    callee = scalar_callee(reducer, inits + inputs)
    return emit("reduce", *inputs, *inits, dimensions=axes_of(inputs[0], dimensions), to_apply=callee)


def reduce_window(
    x: Operand,
    init: Operand,
    reducer: Function,
    sizes: Sequence[int],
    *,
    strides: PerDimension = 1,
    padding: Padding = "valid",
    base_dilation: PerDimension = 1,
    window_dilation: PerDimension = 1,
) -> Tracer:
    """Each place of a window folded as by `reduce`. `padding` is "valid", "same", or (low, high) for each dimension."""
    inputs, inits = _paired(x, init, "an init value")
    window = make_window(inputs[0].shape.dimensions, sizes, strides, padding, base_dilation, window_dilation)
    return emit("reduce-window", *inputs, *inits, window=window, to_apply=scalar_callee(reducer, inits + inputs))


def select_and_scatter(
    x: Operand,
    source: Operand,
    init: Operand,
    select: Function,
    scatter: Function,
    sizes: Sequence[int],
    *,
    strides: PerDimension = 1,
    padding: Padding = "valid",
) -> Tracer:
    """The gradient of pooling: `scatter(old, source element)` goes to the element that each window selects.

    `select(chosen, next)` says whether to keep the element chosen so far.
    """
    x, source, init = typed(x, source, init)
    window = make_window(x.shape.dimensions, sizes, strides, padding)
    chooser, combiner = scalar_callee(select, [x, x]), scalar_callee(scatter, [init, source])
    return emit("select-and-scatter", x, source, init, window=window, select=chooser, scatter=combiner)


def sort(x: Operand, comparator: Function | None = None, dimension: int = -1, *, is_stable: bool = True) -> Tracer:
    """Arrays reordered together along a dimension, by default so that the first one ascends.

    `comparator(a0, b0, a1, b1, ...)` gets two elements of each array, and says whether the a's go first.
    """
    inputs = lifted(*several(x))

    def ascending(a: Tracer, b: Tracer, *rest: Tracer) -> Tracer:
        return emit("compare", a, b, direction="LT", type="TOTALORDER" if a.shape.element_type.is_float else None)

    callee = scalar_callee(comparator or ascending, [value for value in inputs for _ in "ab"])
    axis = axis_of(inputs[0], dimension)
    return emit("sort", *inputs, dimensions=[axis], is_stable=is_stable, to_apply=callee)


def scatter(
    x: Operand,
    indices: Operand,
    updates: Operand,
    combiner: Function,
    *,
    update_window_dims: Sequence[int],
    inserted_window_dims: Sequence[int],
    scatter_dims_to_operand_dims: Sequence[int],
    index_vector_dim: int,
    input_batching_dims: Sequence[int] = (),
    scatter_indices_batching_dims: Sequence[int] = (),
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
) -> Tracer:
    """`x` with each window of updates combined in by `combiner(*old, *new)`. A window partly outside is dropped."""
    builder = builder_of(x, indices, updates)
    targets, values = _paired([builder.lift(target) for target in several(x)], updates, "updates")
    return emit_given(
        "scatter", locals(), *targets, indices, *values, to_apply=scalar_callee(combiner, targets + values)
    )
