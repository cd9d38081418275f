"""The `xlabench` command. Each subcommand is a file with `add_arguments` and `main`."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import metadata

from xlabench.cli import doctor, lab, memory, opt, report, run
from xlabench.core import Error

_COMMANDS = {"lab": lab, "run": run, "opt": opt, "memory": memory, "report": report, "doctor": doctor}
_FAILED, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="xlabench", description="A workbench for XLA's HLO.", allow_abbrev=False)
    top.add_argument("--version", action="store_true", help="print the version")
    commands = top.add_subparsers(dest="command", metavar="COMMAND")
    for name, command in _COMMANDS.items():
        summary = command.__doc__
        command.add_arguments(commands.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and give its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    split = words.index("--") if words[:1] == ["lab"] and "--" in words else len(words)
    options = parser().parse_args(words[:split], argparse.Namespace(jupyter_options=words[split + 1 :]))
    if options.version or options.command is None:
        print(f"xlabench {metadata.version('xlabench')}" if options.version else parser().format_help().rstrip())
        return 0
    try:
        status: int = _COMMANDS[options.command].main(options)
        sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`. Python flushes once more at exit, which must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:
        if os.environ.get("XLABENCH_TRACEBACK"):
            raise
        print(f"xlabench: {_explained(error)}", file=sys.stderr)
        return _FAILED
    return status


def _explained(error: Exception) -> str:
    if isinstance(error, Error):
        return str(error)
    if isinstance(error, OSError):
        return ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
    if isinstance(error, MemoryError):
        return "out of memory"
    return f"internal error, {type(error).__name__}: {error}; XLABENCH_TRACEBACK=1 shows where"
