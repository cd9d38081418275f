"""Raising an exception in another thread, as Ctrl-C does in the main one, but only where that is safe."""

import ctypes
import functools
import itertools
import operator
import re
import sys
from types import FrameType

# An exception here would be lost, leave a module half imported, a lock held or an LLVM object half freed, or reach a
# thread that is being started, which has its parent's id for a moment.
_DELICATE_FUNCTIONS = ("_find_and_load", "__del__", "__enter__", "__exit__", "_enter", "start", "submit")
_DELICATE_FILES = re.compile(r"[/\\](llvmlite[/\\]|runtime[/\\]jit\.py$|weakref\.py$)")


def _is_delicate(frame: FrameType | None) -> bool:
    while frame:
        if frame.f_code.co_name in _DELICATE_FUNCTIONS or _DELICATE_FILES.search(frame.f_code.co_filename):
            return True
        frame = frame.f_back
    return False


def raise_in(thread: int, exception: type[BaseException]) -> bool:
    """False if the thread is not in a place for it now."""
    top = sys._current_frames().get(thread)
    if top is None or _is_delicate(top):
        return False
    # The thread may have moved on since. These iterators are all C, so it cannot between the last look and the call.
    tops = map(operator.methodcaller("get", thread), itertools.starmap(sys._current_frames, [()]))
    if_unmoved = itertools.compress([ctypes.c_ulong(thread)], map(functools.partial(operator.is_, top), tops))
    return any(map(ctypes.pythonapi.PyThreadState_SetAsyncExc, if_unmoved, [ctypes.py_object(exception)]))
