"""StableHLO and protos to HLO text. XLA aborts on some input, so it runs in a child process."""

import importlib.util
import json
import re
import subprocess
import sys

from xlabench.core import Error
from xlabench.interop import xla_text

BYTECODE_MAGIC = b"ML\xefR"

_TIME_LIMIT_SECONDS = 600
_PUBLIC = re.compile(rb"func\.func (?:public )?(@[\w.$]+)")


def require_jax(purpose: str) -> None:
    if importlib.util.find_spec("jax") is None:
        raise Error(f"{purpose} needs jax; install it with: pip install 'xlabench[jax]'")


def stablehlo_to_hlo(program: bytes, name: str) -> str:
    """From StableHLO as text or bytecode."""
    if not program.startswith(BYTECODE_MAGIC) and b"@main(" not in program and (first := _PUBLIC.search(program)):
        program = re.sub(rb"%b(?![\w.$])" % re.escape(first[1]), b"@main", program)  # XLA asks for that name.
    text = _convert("StableHLO", program, name)
    return text.replace('source_file="-"', f"source_file={json.dumps(name, ensure_ascii=False)}")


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
        if located := re.search(r" -(:\d+:\d+): error: (.*)", cause):
            cause = f"{name}{located[1]}: {located[2]}"
        raise Error(f"jaxlib cannot read {name} as {form}: {cause}")
    return child.stdout.decode(errors="replace")
