"""The arguments that several commands take: a program, passes, and a file to write."""

import argparse
import contextlib
import os
import sys
from pathlib import Path
from typing import Any

import xlabench as xb
from xlabench.backends.options import parse_flag
from xlabench.backends.registry import BACKENDS
from xlabench.passes.pipeline import TARGETS


def add_compiler(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    """Without a default, the target chooses the backend."""
    if default is None:
        parser.add_argument("--target", choices=TARGETS, default=TARGETS[0], help="what to compile for (default: cpu)")
    parser.add_argument(
        "--backend", choices=BACKENDS, default=default, help=f"the compiler (default: {default or 'the target'})"
    )
    parser.add_argument(
        "--passes",
        type=split_passes,
        metavar="A,B",
        help="passes by name, such as 'algsimp(unsafe=True),dce'; empty for none (default: the target's pipeline)",
    )
    parser.add_argument("--card", help="the GPU to compile for, by its name or the file of its target config")
    parser.add_argument(
        "--off", type=split_passes, metavar="A,B", help="passes to leave out, XLA's own for its backends"
    )
    parser.add_argument(
        "--flag", type=parse_flag, action="append", metavar="NAME=VALUE", help="one of XLA's flags, for its backends"
    )


def compile_keywords(options: argparse.Namespace) -> dict[str, Any]:
    flags = dict(options.flag) if options.flag else None
    return {"passes": options.passes, "card": options.card, "off": options.off, "flags": flags}


def split_passes(text: str) -> list[str]:
    """At the commas that are outside a pass's options."""
    names, depth = [""], 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if character == "," and depth <= 0:
            names.append("")
        else:
            names[-1] += character
    return [name.strip() for name in names if name.strip()]


def read_module(file: str) -> xb.Module:
    return xb.parse(sys.stdin.buffer.read()) if file == "-" else xb.load(file)


def check_output(output: str | None, *inputs: str | None) -> None:
    """Refuse to write over a file that the command reads, by whatever path, link or redirection."""
    if output is None or output == "-" or not Path(output).is_file():
        return
    for each in filter(None, inputs):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.stat(output), os.fstat(sys.stdin.fileno()) if each == "-" else os.stat(each)):
                raise xb.Error(f"writing to {output} would destroy the input; give -o another file")


def write_text(text: str, file: str) -> None:
    """In UTF-8, whatever the terminal's encoding."""
    if file == "-":
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode())
    else:
        Path(file).write_bytes(text.encode())
