"""Measures what this machine can do at best."""

from __future__ import annotations

import functools
import time

import numpy as np

from xlabench.backends.cpu.host import this_host
from xlabench.backends.cpu.kernel import StageFunction
from xlabench.backends.cpu.llvm import F32, Unit, const, vector
from xlabench.backends.cpu.runtime import jit
from xlabench.backends.cpu.runtime.native import COPY_ITEM_BYTES, native
from xlabench.backends.cpu.runtime.pages import allocator
from xlabench.backends.cpu.runtime.threads import ThreadPool
from xlabench.backends.timing import Roofline
from xlabench.core import Shape

_CHAINS, _ROUNDS = 12, 20_000
_TRIES = 5


@functools.cache
def measure_roofline(pool: ThreadPool) -> Roofline:
    pool.start()
    cached = [size * pool.threads for size in (1 << 19, 1 << 23) if size * pool.threads <= 1 << 25]
    return Roofline(_flops(pool), _bandwidth(pool, 1 << 27), tuple((size, _bandwidth(pool, size)) for size in cached))


def _flops(pool: ThreadPool) -> float:
    """Chains of multiply-adds on whole vectors, enough of them to hide the latency."""
    host, unit = this_host(), Unit()
    lanes, items = host.vector_bytes // 4, 32 * pool.threads
    f = StageFunction(unit, "multiply_adds")
    factor = f.load(vector(F32, lanes), f.buffer(0))
    starts = [const(factor.type, n) for n in range(_CHAINS)]
    with f.loop(f.binary("mul", f.begin, _ROUNDS), f.binary("mul", f.end, _ROUNDS), carried=starts) as loop:
        loop.next = [f.intrinsic("fmuladd", value, factor, factor) for value in loop.values]
    f.store(functools.reduce(lambda a, b: f.binary("fadd", a, b), loop.values), f.buffer(1))
    library = jit.load(str(unit), host, [f.name], {})
    numbers = np.full((2, lanes), 0.5, np.float32)
    seconds = _least_seconds(pool, library[f.name], [row.ctypes.data for row in numbers], items, repeats=1)
    return 2 * lanes * _CHAINS * _ROUNDS * items / seconds


def _bandwidth(pool: ThreadPool, touched: int) -> float:
    size = touched // 2
    source, target = (allocator(Shape.array("u8", [size]), size)() for _ in range(2))
    source[:] = 1
    buffers = [source.ctypes.data, target.ctypes.data, size]
    return touched / _least_seconds(pool, native().copy, buffers, size // COPY_ITEM_BYTES, (1 << 27) // touched)


def _least_seconds(pool: ThreadPool, stage: int, buffers: list[int], items: int, repeats: int) -> float:
    table, times = np.array(buffers, np.int64), []
    share = functools.partial(native().share, pool.address, stage, table.ctypes.data, items)
    for _ in range(_TRIES):
        began = time.perf_counter()
        for _ in range(repeats):
            share()
        times.append((time.perf_counter() - began) / repeats)
    return min(times)
