"""StableHLO and protos to HLO text. XLA aborts on some input, so it runs in a child process."""

import importlib.util
import subprocess
import sys

from xlabench.core import Error
from xlabench.interop import xla_text

_TIME_LIMIT_SECONDS = 600


def require_jax(purpose: str) -> None:
    if importlib.util.find_spec("jax") is None:
        raise Error(f"{purpose} needs jax; install it with: pip install 'xlabench[jax]'")


def stablehlo_to_hlo(program: bytes, name: str) -> str:
    """From StableHLO as text or bytecode."""
    return _convert("StableHLO", program, name)


def proto_to_hlo(proto: bytes, name: str) -> str:
    return _convert("HloModuleProto", proto, name)


def _convert(form: str, data: bytes, name: str) -> str:
    require_jax(f"{name} is {form}, and reading that")
    command = [sys.executable, "-P", xla_text.__file__, form]
    try:
        child = subprocess.run(command, input=data, capture_output=True, timeout=_TIME_LIMIT_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Error(f"jaxlib could not be run on {name}: {error}") from None
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip()[:1000] or f"it ended with status {child.returncode}"
        raise Error(f"jaxlib cannot read {name} as {form}: {cause}")
    return child.stdout.decode(errors="replace")
