"""Print the memory that a program needs on each device of a backend, without running it."""

import argparse
from pathlib import Path

import xlabench as xb
from xlabench.backends.registry import DEFAULT
from xlabench.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a program, a dump folder, or - for standard input")
    common.add_compiler(parser, DEFAULT)


def main(options: argparse.Namespace) -> int:
    if Path(options.file).is_dir():
        memory = xb.load_dump(options.file).memory
    else:
        memory = xb.memory(common.read_module(options.file), options.backend, **common.compile_keywords(options))
    common.write_text(f"{memory}\n", "-")
    return 0
