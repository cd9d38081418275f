"""Write one self-contained HTML page about a program, to attach to a bug."""

import argparse

import xlabench as xb
from xlabench.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a program, or - for standard input")
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="the page to write, or - to print it")
    common.add_compiler(parser)


def main(options: argparse.Namespace) -> int:
    common.check_output(options.output, options.file)
    module, keywords = common.read_module(options.file), common.compile_keywords(options)
    common.write_text(
        xb.views.report(module, target=options.target, backend=options.backend, **keywords), options.output
    )
    return 0
