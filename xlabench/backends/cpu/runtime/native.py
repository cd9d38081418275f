"""The runtime's own native code, which is compiled once for the process."""

import ctypes
import enum
import string
import sys
import time
from importlib import resources
from typing import Any

import numpy as np

from xlabench.backends.cpu.host import this_host
from xlabench.backends.cpu.runtime import jit, object_cache
from xlabench.core import Error

COPY_ITEM_BYTES = 1 << 15
FUEL = 20_000_000
"""About the nanoseconds after which a loop lets Python look for Ctrl-C."""


class Operation(enum.IntEnum):
    """What a record does with its fields. `a` is always the position of a word in the run's state."""

    END = 0
    BIND = enum.auto()
    """Fill c words from a on with addresses, from the (array number, offset) pairs at b. Number -1 is no array."""
    CALL = enum.auto()
    """Run the stage b on the buffers at a, from the item in c's high half up to the one in its low half."""
    SHARE = enum.auto()
    """The same, on the threads of the pool d."""
    SWAP = enum.auto()
    """Exchange the addresses at a and a + 1 in the c words whose positions are listed at b."""
    ENTER = enum.auto()
    """Clear the loop counter a, and go to record b."""
    TEST = enum.auto()
    """If the predicate whose address is word c holds, count an iteration in a, spend d fuel and go to record b."""
    COUNT = enum.auto()
    """The same, while there have been fewer than c iterations."""
    BURST = enum.auto()
    """Let the small loop b, on the buffers at c, run as many iterations as the fuel and the limit allow."""
    JUMP = enum.auto()
    JUMP_IF_EVEN = enum.auto()
    SWITCH = enum.auto()
    """Skip as many records as the selector whose address is at a says, b at most. It is a pred if c is 1."""
    TICK = enum.auto()
    """Add the time since the last tick to word a, and 1 to the word after it."""
    PAUSE = enum.auto()
    """Let Python look for Ctrl-C, and go on at record b."""
    FALLBACK = enum.auto()


class Native:
    def __init__(self) -> None:
        _check_object_layout()
        is_arm = "neon" in this_host().features
        constants = {
            **{operation.name: operation.value for operation in Operation},
            "COPY_ITEM_BYTES": COPY_ITEM_BYTES,
            "FUEL": FUEL,
            "TUPLE_ITEMS": tuple.__basicsize__,
            "ARRAY_DATA": object.__basicsize__,
            "CHUNKS_FOR_A_THREAD": 8,
            "SPINS_BEFORE_YIELD": 1 << 11,
            "SPINS_BEFORE_SLEEP": 1 << 15,
            "FLUSH_BITS": 1 << 24 if is_arm else 1 << 15 | 1 << 6,
        }
        names = "aarch64.ll" if is_arm else "x86_64.ll", "threads.ll", "driver.ll"
        texts = [(resources.files(__package__) / name).read_text() for name in names]
        source = string.Template("\n".join(texts)).substitute(constants)
        exports = "run", "run_flushing", "share", "serve", "copy", "ticks"
        self._library = library = jit.Library(object_cache.compiled(source, this_host()), exports, _imports())
        pointer, integer = ctypes.c_void_p, ctypes.c_int64
        runner = ctypes.CFUNCTYPE(integer, pointer, ctypes.py_object, integer, integer)
        self.run, self.run_flushing = runner(library["run"]), runner(library["run_flushing"])
        self.share = ctypes.CFUNCTYPE(None, pointer, pointer, pointer, integer, integer)(library["share"])
        self.serve = ctypes.CFUNCTYPE(None, pointer, integer)(library["serve"])
        self.ticks = ctypes.PYFUNCTYPE(integer)(library["ticks"])
        self.copy = library["copy"]
        self._first_tick, self._began = self.ticks(), time.perf_counter()

    def seconds_per_tick(self) -> float:
        time.sleep(max(0.0, self._began + 0.01 - time.perf_counter()))
        return float((time.perf_counter() - self._began) / (self.ticks() - self._first_tick))


@jit.once
def native() -> Native:
    return Native()


def _imports() -> dict[str, int]:
    functions: dict[str, Any] = {
        "acquire_lock": ctypes.pythonapi.PyThread_acquire_lock,
        "release_lock": ctypes.pythonapi.PyThread_release_lock,
    }
    if sys.platform == "win32":
        functions["yield_thread"] = ctypes.windll.kernel32.SwitchToThread
    else:
        functions["yield_thread"] = ctypes.CDLL(None).sched_yield
    return {name: ctypes.cast(function, ctypes.c_void_p).value or 0 for name, function in functions.items()}


def _check_object_layout() -> None:
    """The driver finds each array's data by itself, which is many times quicker than asking NumPy from Python."""
    probe = (np.zeros(1),)
    if sys.implementation.name == "cpython":
        item = ctypes.c_size_t.from_address(id(probe) + tuple.__basicsize__).value
        if item == id(probe[0]):
            data = ctypes.c_size_t.from_address(item + object.__basicsize__).value
            if data == probe[0].ctypes.data and sys.maxsize > 2**32:
                return
    raise Error("the cpu backend needs 64-bit CPython; backend='evaluator' runs anywhere")
