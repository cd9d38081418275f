"""Say what is installed and which backends work, as a report to paste into a bug."""

import argparse
import os
import platform
import re
import sys
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from xlabench.backends import BACKENDS, find_backend

_PACKAGES = re.compile(
    r"xlabench|numpy|scipy|ml-dtypes|llvmlite|numba|matplotlib|pygraphviz|anywidget|ipywidgets|ipython|ipykernel"
    r"|jupyterlab|torch|jax|jaxlib|jax-cuda.*|cupy.*|cuda-pathfinder|nvidia-(cublas|cufft|cusolver|cuda-).*"
)
_SECONDS_FOR_A_BACKEND = 60
_FAILED = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def main(options: argparse.Namespace) -> int:
    _say(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}, {os.cpu_count()} CPUs")
    versions = {re.sub(r"[_.]", "-", each.name or "").lower(): each.version for each in metadata.distributions()}
    _say("\nPackages")
    for name in sorted(filter(_PACKAGES.fullmatch, versions)):
        _say(f"  {name} {versions[name]}")
    if len(copies := sorted(name for name in versions if re.fullmatch(r"cupy(-cuda\w+)?", name))) > 1:
        _say(f"  {' and '.join(copies)} overwrite each other; uninstall all of them, then install one")
    _say("\nBackends")
    failed = [name for name in BACKENDS if not _is_sound(name)]
    _say(f"\nFAILED: {', '.join(failed)}" if failed else "\nEvery backend that can run here agrees with the evaluator.")
    return _FAILED if failed else 0


def _is_sound(name: str) -> bool:
    """Report on a backend. One that cannot run here is sound."""
    try:
        backend = find_backend(name)
        if reason := backend.why_unavailable():
            _say(f"  {name}: not available. {reason}")
            return True
        checks, device = backend.checks(), backend.describe_device()
    except Exception as error:
        _say(f"  {name}: {_failure(error)}")
        return False
    heading = f"  {name}{f' ({device})' if device else ''}:"
    if len(checks) > 1:
        _say(heading)
    deadline, outcomes = time.monotonic() + _SECONDS_FOR_A_BACKEND, []
    for what, check in checks.items():
        outcomes.append(_outcome(check) if time.monotonic() < deadline else "not run, for lack of time")
        _say(f"{f'    {what}:' if len(checks) > 1 else heading} {outcomes[-1]}")
    return not any(outcome.startswith("FAILED") for outcome in outcomes)


def _outcome(check: Callable[[], None]) -> str:
    try:
        check()
    except Exception as error:
        return _failure(error)
    return "works"


def _failure(error: Exception) -> str:
    return f"FAILED with {type(error).__name__}: {' '.join(str(error).split())}"


def _say(text: str) -> None:
    """At once, in case the next check crashes, and with only the last part of any path."""
    for folder in (sys.prefix, os.getcwd(), str(Path.home())):  # These may have spaces in them.
        text = re.sub(rf"{re.escape(folder)}\b", "/~", text) if len(folder) > 1 else text
    print(re.sub(r"""(?<![\w/.])(?:[A-Z]:)?[/\\][^\s'"]*[/\\]""", ".../", text)[:600], flush=True)
