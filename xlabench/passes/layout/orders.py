"""Minor-to-major orders, and how they carry across the ops that rearrange dimensions."""

import functools
from collections.abc import Sequence

Order = tuple[int, ...]
"""An array's dimensions from the most minor to the most major."""


def major_first(dimensions: Sequence[int]) -> Order:
    return tuple(reversed(dimensions))


def significant(sizes: Sequence[int], dimensions: Sequence[int]) -> tuple[int, ...]:
    """Without the dimensions of size 1, whose place in an order moves no byte."""
    return tuple([d for d in dimensions if sizes[d] != 1])


@functools.lru_cache(maxsize=4096)
def selected(dimensions: tuple[int, ...], order: Order) -> Order:
    """The order of an array whose dimension i is `dimensions[i]` of one in this order."""
    return tuple(dimensions.index(d) for d in order if d in dimensions)


@functools.lru_cache(maxsize=4096)
def reshaped(old: tuple[int, ...], new: tuple[int, ...], order: Order) -> Order | None:
    """The order in which a reshape's result is its operand's very bytes, if there is one."""
    if 0 in old:
        return major_first(range(len(new)))
    runs = _runs(old, new)
    remaining = list(significant(old, order[::-1]))
    result: list[int] = []
    while remaining:
        sources, targets = runs.get(remaining[0], ((), ()))
        if not sources or tuple(remaining[: len(sources)]) != sources:
            return None
        result += targets
        del remaining[: len(sources)]
    # Each dimension of size 1 goes beside its logical neighbour, so that row-major stays row-major.
    for d in range(len(new)):
        if new[d] == 1:
            result.insert(result.index(d - 1) + 1 if d else 0, d)
    return major_first(result)


def _runs(old: Sequence[int], new: Sequence[int]) -> dict[int, tuple[Order, Order]]:
    """The shortest runs of dimensions that hold the same elements on both sides, by the first old one of each."""
    sources, targets = (list(significant(sizes, range(len(sizes)))) for sizes in (old, new))
    runs = {}
    while sources:
        left, right = [sources.pop(0)], [targets.pop(0)]
        have, need = old[left[0]], new[right[0]]
        while have != need:
            if have < need:
                left.append(sources.pop(0))
                have *= old[left[-1]]
            else:
                right.append(targets.pop(0))
                need *= new[right[-1]]
        runs[left[0]] = tuple(left), tuple(right)
    return runs
