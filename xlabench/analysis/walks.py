"""A search that may meet cycles, and need not see everything."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def reached(starts: Iterable[T], step: Callable[[T], Iterable[T]], limit: float = math.inf) -> list[T]:
    """All that some steps reach, the nearest first, up to a limit."""
    waiting, seen = deque(starts), dict[T, None]()
    while waiting and len(seen) < limit:
        if (each := waiting.popleft()) not in seen:
            seen[each] = None
            waiting += step(each)
    return list(seen)
