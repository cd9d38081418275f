"""Running what `compiler` keeps, or else raising a KeyError.

Arguments and results have, for each port, a list with each device's array.
"""

import time
from typing import Any

import jax
import numpy as np
from jaxlib import _profiler

from .compiler import executables
from .traces import KernelEvent, events_of

jax.config.update("jax_enable_x64", True)

Arrays = list[list[Any]]

_MIN_RUNS, _MAX_RUNS = 3, 200
_held: dict[str, tuple[Arrays, list[Any]]] = {}


def run(key: str, arguments: Arrays) -> Arrays:
    return [[np.asarray(each) for each in result] for result in _call(key, _placed(key, arguments))]


def hold(key: str, name: str, arguments: Arrays) -> None:
    """Keep some arguments on the devices, for timings. There is room for the two sides of a comparison."""
    _held[name] = arguments, _placed(key, arguments)
    if len(_held) > 2:
        del _held[next(iter(_held))]


def time_calls(key: str, name: str, seconds: float | None) -> list[float] | None:
    """The time of each call that fits in so many seconds, or of just one. None if the arguments are not held."""
    if name not in _held:
        return None
    (arguments, placed), samples, began = _held[name], list[float](), time.perf_counter()
    while not samples or (seconds is not None and _has_time(len(samples), time.perf_counter() - began, seconds)):
        if any(each.is_deleted() for each in placed):
            placed[:] = _placed(key, arguments)
        start = time.perf_counter()
        _call(key, placed)
        samples.append(time.perf_counter() - start)
    return samples


def _has_time(runs: int, spent: float, seconds: float) -> bool:
    return runs < _MAX_RUNS and spent < (seconds if runs >= _MIN_RUNS else 10 * seconds)


def trace_calls(key: str, name: str, seconds: float) -> list[KernelEvent] | None:
    """The kernels of some calls, as XLA's profiler sees them."""
    options = _profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 0, False
    session = _profiler.ProfilerSession(options)
    try:
        samples = time_calls(key, name, seconds)
    finally:
        trace = session.stop()
    return events_of(trace) if samples else None


def _placed(key: str, arguments: Arrays) -> list[Any]:
    chosen = executables[key][1]
    # JAX is told that the devices hold the same, since only XLA looks at the arrays.
    everywhere = jax.sharding.NamedSharding(jax.sharding.Mesh(chosen, "device"), jax.sharding.PartitionSpec())
    placed = []
    for arrays in arguments:
        # XLA donates only memory of its own, and takes over a NumPy array that happens to be aligned.
        shards = [jax.device_put(array, device, may_alias=False) for array, device in zip(arrays, chosen)]
        placed.append(jax.make_array_from_single_device_arrays(arrays[0].shape, everywhere, shards))
    return list(jax.block_until_ready(placed))


def _call(key: str, placed: list[Any]) -> Arrays:
    results = executables[key][0].execute_sharded(placed, with_tokens=True)
    done = results.consume_token()
    arrays = results.disassemble_into_single_device_arrays()
    done.block_until_ready()
    return [[each.block_until_ready() for each in result] for result in arrays]
