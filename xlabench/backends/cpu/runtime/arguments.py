"""A call's arguments as arrays that lie in memory as their parameters' layouts say."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

from xlabench.backends.cpu.runtime.pages import allocator, byte_strides
from xlabench.core import Array, Literal, Shape
from xlabench.evaluator import bind_arguments, check_fits
from xlabench.kernels.plan import Plan, View

LayoutChanger: TypeAlias = Callable[[Shape, Shape], Callable[[Array], Literal]]
"""Compiles a copy from one layout to another."""

_WORTH_A_KERNEL = 1 << 18
"""Elements. NumPy transposes one at a time."""


class Binder:
    def __init__(self, plan: Plan, donate: Collection[int], layout_changer: LayoutChanger) -> None:
        self._plan, self._layout_changer = plan, layout_changer
        parameters = plan.module.signature.parameters
        owners = [number for number, shape in enumerate(parameters) for _ in shape.arrays]
        self._donated = {leaf: number for leaf, number in enumerate(owners) if number in donate}
        shapes = [view.shape for view in plan.arguments]
        self._usual = [(shape.dimensions, shape.element_type.dtype, byte_strides(shape)) for shape in shapes]
        self._is_plain = not donate and all(shape.is_array for shape in parameters)

    def __call__(self, arguments: Sequence[Any], given_up: Collection[int]) -> list[Array]:
        """One array for each of the plan's arguments. One that is in the right layout is not copied."""
        if self._is_plain and len(arguments) == len(self._usual):
            arrays = []
            for argument, usual in zip(arguments, self._usual):
                x = argument.value if type(argument) is Literal else argument
                if type(x) is not np.ndarray or (x.shape, x.dtype, x.strides) != usual or not x.flags.aligned:
                    break
                arrays.append(x)
            else:
                return arrays
        module = self._plan.module
        values = zip(module.signature.parameters, bind_arguments(module, arguments))
        leaves = [leaf for shape, value in values for leaf in Literal(shape, value).leaves()]
        views = self._plan.arguments
        arrays = [self._laid_out(leaf, view) for leaf, view in zip(leaves, views)]
        shared = _overlapping(arrays) if given_up else set()
        for number, parameter in self._donated.items():
            array, view = arrays[number], views[number]
            is_usable = parameter in given_up and number not in shared and array.flags.writeable
            if not is_usable or view.size < view.buffer.allocation.size:
                arrays[number] = _copied(array, view)
        return arrays

    def _laid_out(self, array: Array, view: View) -> Array:
        if _lies_in(array, view.shape.minor_to_major):
            return array
        order = tuple(sorted(range(array.ndim), key=array.strides.__getitem__))
        if array.size >= _WORTH_A_KERNEL and _lies_in(array, order):
            return self._layout_changer(view.shape.with_layout(order), view.shape)(array).leaves()[0]
        return _copied(array, view)


def _overlapping(arrays: Sequence[Array]) -> set[int]:
    """The places of those that may share memory with another."""
    found, end, last = set(), 0, 0
    for (low, high), number in sorted((byte_bounds(array), number) for number, array in enumerate(arrays)):
        if low < end:
            found |= {number, last}
        if high > end:
            end, last = high, number
    return found


def _lies_in(array: Array, minor_to_major: Sequence[int]) -> bool:
    return array.flags.aligned and array.transpose(minor_to_major[::-1]).flags.c_contiguous


def _copied(array: Array, view: View) -> Array:
    check_fits(view.size, f"laying out the argument for %{view.buffer.instruction.name}")
    copy = allocator(view.shape, view.buffer.allocation.size)()
    copy[...] = array
    return copy
