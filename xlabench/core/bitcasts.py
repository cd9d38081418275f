"""Whether a reshape or a transpose leaves every byte where it is."""

from collections.abc import Sequence
from dataclasses import replace

from xlabench.core.layout import Layout
from xlabench.core.shape import Shape


def reshape_is_bitcast(operand: Shape, result: Shape) -> bool:
    """Whether reshaping one into the other moves nothing. With padding or tiles, only if the two are equal."""
    if not _same_storage(operand, result):
        return False
    if _layout(operand).is_permutation and _layout(result).is_permutation:
        return operand.size == 0 or _runs(operand) == _runs(result)
    return operand.dimensions == result.dimensions and operand.layout == result.layout


def transpose_is_bitcast(operand: Shape, result: Shape, permutation: Sequence[int]) -> bool:
    """Whether a transpose moves nothing, where the result's dimension i is the operand's `permutation[i]`."""
    if sorted(permutation) != list(range(operand.rank)) or not _same_storage(operand, result):
        return False
    if _layout(operand).is_sparse:
        return list(permutation) == sorted(permutation) and reshape_is_bitcast(operand, result)
    relabelled = transposed(operand, permutation)
    return relabelled.dimensions == result.dimensions and reshape_is_bitcast(relabelled, result)


def transposed(operand: Shape, permutation: Sequence[int]) -> Shape:
    """The result of a transpose of a dense array, in the layout that makes it a bitcast."""
    layout, new = _layout(operand), {old: i for i, old in enumerate(permutation)}
    padding = tuple(layout.padded_dimensions[d] for d in permutation) if layout.padded_dimensions else ()
    return replace(
        operand,
        dimensions=tuple(operand.dimensions[d] for d in permutation),
        layout=replace(layout, minor_to_major=tuple(new[d] for d in layout.minor_to_major), padded_dimensions=padding),
        dynamic=tuple(sorted(new[d] for d in operand.dynamic)),
    )


def _layout(shape: Shape) -> Layout:
    return shape.layout or Layout.default(shape.rank)


def _same_storage(a: Shape, b: Shape) -> bool:
    same_elements = a.is_array and a.element_type is b.element_type and a.size == b.size
    return same_elements and _layout(a).memory_space == _layout(b).memory_space


def _runs(shape: Shape) -> list[tuple[int, int]]:
    """Sizes and strides with every two dimensions merged that can be. Equal runs mean equal offsets throughout."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(shape.dimensions, shape.strides):
        if size != 1:
            merges = runs and runs[-1][1] == size * stride
            runs.append((runs.pop()[0] * size if merges else size, stride))
    return runs
