"""The workers that kernels share their items with. threads.ll has the native half."""

import ctypes
import os
import threading

import numpy as np

from xlabench.backends.cpu.runtime.native import native

_LINE_WORDS, _HEADER_LINES, _LOCK_WORD = 16, 2, 7

_allocate_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire_lock = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)


class ThreadPool:
    """The calling thread and `threads - 1` workers, which spin for under a millisecond and then sleep."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        memory = np.zeros((_HEADER_LINES + threads + 1) * _LINE_WORDS, np.uint64)
        # Workers outlive the interpreter's clean-up, so their memory must too.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))
        start = -memory.ctypes.data // 8 % _LINE_WORDS
        self._lines = memory[start : start + (_HEADER_LINES + threads) * _LINE_WORDS].reshape(-1, _LINE_WORDS)
        self.address = self._lines.ctypes.data
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def start(self) -> None:
        """Start the workers, if this process has not yet."""
        with self._starting:
            for thread in range(1, self.threads):
                queue = self._lines[_HEADER_LINES + thread]
                if not queue[_LOCK_WORD]:
                    queue[_LOCK_WORD] = lock = _allocate_lock()
                    _acquire_lock(lock, 1)
                    name = f"xlabench-cpu-{thread}"
                    threading.Thread(target=native().serve, args=(self.address, thread), name=name, daemon=True).start()
            self.is_started = True

    def _reset(self) -> None:
        self._lines[:] = 0
        self._lines[0, 0] = self.threads
        self._starting = threading.Lock()
        self.is_started = False


_pools: dict[int, ThreadPool] = {}


def thread_pool(threads: int) -> ThreadPool:
    return _pools.get(threads) or _pools.setdefault(threads, ThreadPool(threads))
