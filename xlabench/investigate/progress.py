"""One line that says how far some work is, and goes when it is done."""

import contextlib
import sys
from collections.abc import Callable, Iterator

Report = Callable[[int, int], object]
"""Takes how many are done, and of how many."""

_WIDTH = 24


@contextlib.contextmanager
def progress_line(label: str) -> Iterator[Report]:
    """Shows in a notebook or a terminal, and stays out of logs."""

    def line(done: int, total: int) -> str:
        return f"{label} {'█' * (_WIDTH * done // total):░<{_WIDTH}} {done} of {total}"

    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        handle = ipython.display.display({"text/plain": ""}, raw=True, display_id=True)
        try:
            yield lambda done, total: handle.update({"text/plain": line(done, total)}, raw=True)
        finally:
            handle.update({"text/plain": ""}, raw=True)
    elif sys.stderr and sys.stderr.isatty():
        try:
            yield lambda done, total: print(f"\r{line(done, total)}", end="", file=sys.stderr, flush=True)
        finally:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    else:
        yield lambda done, total: None
