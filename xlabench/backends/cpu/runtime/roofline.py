"""Measures what this machine can do at best."""

import functools
import time

import numpy as np

from xlabench.backends.cpu.host import Host, this_host
from xlabench.backends.cpu.kernel import StageFunction
from xlabench.backends.cpu.llvm import F32, I8, I64, Unit, Val, vector
from xlabench.backends.cpu.runtime import jit
from xlabench.backends.cpu.runtime.native import COPY_ITEM_BYTES, native
from xlabench.backends.cpu.runtime.pages import allocator
from xlabench.backends.cpu.runtime.threads import ThreadPool
from xlabench.backends.timing import Roofline
from xlabench.core import Shape

_CHAINS, _ROUNDS, _LOADS = 12, 20_000, 8
_CACHED_BYTES = (1 << 15, 1 << 19, 1 << 22)
"""For each thread: about what the first, second and third level hold."""
_UNCACHED_BYTES = 1 << 27
_SINK_BYTES = 512
_TRIES = 4


@functools.cache
def measure_roofline(pool: ThreadPool) -> Roofline:
    pool.start()
    host = this_host()
    lanes, items = host.vector_bytes // 4, 32 * pool.threads
    library = jit.Library(jit.emit(jit.parse(_stages(host)), host), ["multiply_adds", "read"], {})
    sinks = np.zeros(_SINK_BYTES * pool.threads, np.uint8)
    seconds = _least_seconds(pool, library["multiply_adds"], [sinks.ctypes.data], items)

    largest = max(_UNCACHED_BYTES, 2 * _CACHED_BYTES[-1] * pool.threads)
    memory = allocator(Shape.array("u8", [largest]), largest)()
    memory[:] = 0
    start, half = memory.ctypes.data, largest // 2

    def reading(share: int) -> float:
        rounds = max(1, (1 << 26) // share)
        table = [sinks.ctypes.data, start, share // host.vector_bytes, rounds]
        return share * rounds * pool.threads / _least_seconds(pool, library["read"], table, pool.threads)

    copying = largest / _least_seconds(pool, native().copy, [start, start + half, half], half // COPY_ITEM_BYTES)
    return Roofline(
        2 * lanes * _CHAINS * _ROUNDS * items / seconds,
        max(copying, reading(largest // pool.threads // 4096 * 4096)),
        tuple((share * pool.threads, reading(share)) for share in _CACHED_BYTES),
    )


def _stages(host: Host) -> str:
    """Each has enough independent chains to hide latency, and stores their sum so that none is dropped."""
    unit, floats = Unit(host), vector(F32, host.vector_bytes // 4)

    def store_sum(f: StageFunction, values: list[Val]) -> None:
        total = functools.reduce(lambda a, b: a + b, values)
        f.store(total, f.address(I8, f.buffer(0), f.thread * _SINK_BYTES))

    f = StageFunction(unit, "multiply_adds")
    factor, starts = f.const(floats, 0.75), [f.const(floats, n) for n in range(_CHAINS)]
    with f.loop(f.begin * _ROUNDS, f.end * _ROUNDS, carried=starts) as loop:
        loop.next = [f.intrinsic("fmuladd", value, factor, factor) for value in loop.values]
    store_sum(f, loop.values)

    f = StageFunction(unit, "read")
    vectors, rounds = (f.cast("ptrtoint", f.buffer(number), I64) for number in (2, 3))
    first, last = (bound * vectors for bound in (f.begin, f.end))
    with f.loop(0, rounds):
        with f.loop(first, last, _LOADS, starts[:_LOADS]) as loop:
            at = f.address(floats, f.buffer(1), loop.index)
            loaded = [f.load(floats, f.address(floats, at, n)) for n in range(_LOADS)]
            loop.next = [a + b for a, b in zip(loop.values, loaded)]
        store_sum(f, loop.values)
    return str(unit)


def _least_seconds(pool: ThreadPool, stage: int, buffers: list[int], items: int) -> float:
    table, times = np.array(buffers, np.int64), []
    for _ in range(_TRIES):
        began = time.perf_counter()
        native().share(pool.address, stage, table.ctypes.data, 0, items)
        times.append(time.perf_counter() - began)
    return min(times)
