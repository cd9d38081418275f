"""Memory for results and arenas, whose pages stay warm from one call to the next."""

import ctypes
import functools
import itertools
import mmap
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xlabench.core import Array, Shape
from xlabench.core.integers import round_up
from xlabench.kernels.plan import ALIGNED_RESULT_BYTES

_HUGE_PAGE = 1 << 21
_COLOURS = [(5 * 64 * n) % 4096 for n in range(64)]
"""Arrays that a kernel walks side by side should not start at one offset in a page: they would share cache sets."""


class _Pages(NamedTuple):
    memory: mmap.mmap
    start: int
    size: int


class PagePool:
    """Hands out arrays, and takes their memory back when the last view of one dies. It keeps `capacity` bytes at most.

    It has no lock, since an array can die anywhere, in here too: each change is one atomic operation.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._idle: defaultdict[int, list[_Pages]] = defaultdict(list)
        self._lent: dict[int, tuple[weakref.ref[Array], _Pages]] = {}
        self._colours = itertools.cycle(_COLOURS)

    @property
    def idle_bytes(self) -> int:
        return sum([size * len(idle) for size, idle in list(self._idle.items())])

    def array(self, size: int, dimensions: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...]) -> Array:
        """`size` comes from `size_class`."""
        try:
            pages = self._idle[size].pop()
        except IndexError:
            pages = self._map(size)
        array: Array = np.ndarray(dimensions, dtype, pages.memory, pages.start, strides)
        reference = weakref.ref(array, self._take_back)
        self._lent[id(reference)] = reference, pages
        return array

    def _take_back(self, reference: weakref.ref[Array]) -> None:
        _, pages = self._lent.pop(id(reference))
        if pages.size <= self.capacity:
            self._idle[pages.size].append(pages)
        excess = self.idle_bytes - self.capacity
        if excess > 0:
            for size in sorted(self._idle, key=lambda size: size == pages.size):
                while excess > 0 and self._idle[size]:
                    del self._idle[size][:1]
                    excess -= size

    def _map(self, size: int) -> _Pages:
        is_huge = size >= _HUGE_PAGE // 2 and hasattr(mmap, "MADV_HUGEPAGE")
        length = size + mmap.PAGESIZE + 2 * _HUGE_PAGE * is_huge
        try:
            memory = mmap.mmap(-1, length) if sys.platform == "win32" else mmap.mmap(-1, length, mmap.MAP_PRIVATE)
        except (OSError, OverflowError):
            raise MemoryError from None
        start = 0
        if is_huge:
            start = -ctypes.addressof(ctypes.c_char.from_buffer(memory)) % _HUGE_PAGE
            try:
                memory.madvise(mmap.MADV_HUGEPAGE, start, (size + _HUGE_PAGE // 2) // _HUGE_PAGE * _HUGE_PAGE)
            except OSError:
                start = 0
        return _Pages(memory, start + next(self._colours), size)


POOL = PagePool(512 << 20)


def size_class(size: int) -> int:
    """The next of eight sizes in each doubling."""
    step = 1 << max(size.bit_length() - 4, 0)
    return round_up(size, step)


def byte_strides(shape: Shape) -> tuple[int, ...]:
    return tuple([stride * shape.element_type.dtype.itemsize for stride in shape.strides])


def allocator(shape: Shape, size: int) -> Callable[[], Array]:
    """Makes arrays in a dense shape's layout, each at the start of `size` bytes."""
    dtype, strides = shape.element_type.dtype, byte_strides(shape)
    if size >= ALIGNED_RESULT_BYTES:
        return functools.partial(POOL.array, size_class(size), shape.dimensions, dtype, strides)
    if shape.minor_to_major == tuple(reversed(range(shape.rank))) or not shape.size:
        return functools.partial(np.empty, shape.dimensions, dtype)
    return lambda: np.ndarray(shape.dimensions, dtype, strides=strides)
