"""Minor-to-major orders, and how they carry across the ops that rearrange dimensions."""

import functools
import math
from collections.abc import Iterator, Sequence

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
    runs = {sources[0]: (sources, targets) for sources, targets in matching_runs(old, new)}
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


def matching_runs(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[Order, Order]]:
    """The shortest runs of dimensions, bar those of size 1, that hold the same elements on both sides of a reshape."""
    sources, targets = (list(significant(sizes, range(len(sizes)))) for sizes in (old, new))
    while sources:
        left, right = [sources.pop(0)], [targets.pop(0)]
        while excess := math.prod(old[d] for d in left) - math.prod(new[d] for d in right):
            if excess < 0:
                left.append(sources.pop(0))
            else:
                right.append(targets.pop(0))
        yield tuple(left), tuple(right)
