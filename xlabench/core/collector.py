"""Keeps Python's cycle collector from slowing work on large modules."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes objects for each instruction and keeps them: each collection would walk all of them again."""
    if not gc.isenabled():  # Whoever paused it, perhaps on another thread, will resume it.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
