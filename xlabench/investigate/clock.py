"""Timing a program while the other workers on its machine stand still."""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from xlabench.backends import Executable
from xlabench.backends.timing import Timing, repeat


class Timed(NamedTuple):
    timing: Timing
    interval: tuple[float, float]
    """When it was measured, by its machine's clock."""


@contextlib.contextmanager
def machine_lock(*, alone: bool) -> Iterator[None]:
    """A lock among all of a user's threads and processes, which many can share or one can hold alone."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    path = Path(tempfile.gettempdir(), f"xlabench-timing-{os.getuid()}.lock")
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing would not do: a forked child may hold a copy.
        os.close(descriptor)


def timed(executable: Executable, arguments: Sequence[Any], seconds: float) -> Timed:
    with machine_lock(alone=True):
        began = time.time()
        samples = repeat(executable.timer(executable.run_of(arguments, {})), seconds)
        return Timed(Timing(tuple(samples)), (began, time.time()))
