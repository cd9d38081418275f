"""Running a program on XLA itself. XLA aborts on some valid programs, so it does so in a child process."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from xlabench.core import Array, Error
from xlabench.interop import xla_run
from xlabench.interop.conversion import require_jax


class XlaRun(NamedTuple):
    results: list[Array]
    samples: list[float]
    """The seconds that each call took."""
    version: str


def run_on_xla(
    text: str, arrays: Sequence[Array], *, seconds: float, timeout: float, flags: Mapping[str, Any]
) -> XlaRun:
    require_jax("running a module on XLA")
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "exchange")
        exchange.write_bytes(pickle.dumps((text, list(arrays), seconds, dict(flags))))
        command = [sys.executable, "-P", xla_run.__file__, str(exchange)]
        try:
            child = subprocess.run(
                command, capture_output=True, timeout=timeout, env=os.environ | {"JAX_PLATFORMS": "cpu"}
            )
        except subprocess.TimeoutExpired:
            raise Error(f"XLA had not finished after timeout={timeout:g} seconds") from None
        except OSError as error:
            raise Error(f"jaxlib could not be started: {error}") from None
        said = child.stderr.decode(errors="replace").partition("*** Check failure")[0].strip()[-1000:]
        if child.returncode < 0:
            raise Error(f"XLA crashed on this module ({signal.strsignal(-child.returncode)}). {said}".strip())
        if child.returncode:
            raise Error(f"XLA cannot run this module: {said}")
        return XlaRun(*pickle.loads(exchange.read_bytes()))
