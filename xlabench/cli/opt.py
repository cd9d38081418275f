"""Run passes on a program and print its HLO."""

import argparse
import dataclasses
import itertools
import textwrap
from collections.abc import Sequence

import xlabench as xb
from xlabench.backends import backend_for, find_backend
from xlabench.backends.api import compile_options
from xlabench.cli import common
from xlabench.passes.base import REGISTRY
from xlabench.passes.stages import Stage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", nargs="?", help="a program, or - for standard input")
    common.add_compiler(parser)
    parser.add_argument("-o", "--output", metavar="OUT", default="-", help="a file to write instead of printing")
    parser.add_argument("--list-passes", action="store_true", help="list the passes and their options")


def main(options: argparse.Namespace) -> int:
    if options.list_passes and not (options.file and options.backend):
        text = _pass_list(options.target)
    elif options.file is None:
        raise xb.Error("opt needs a FILE, or - for standard input")
    else:
        common.check_output(options.output, options.file)
        stages = _stages(options)
        text = _stage_list(stages) if options.list_passes else str(stages[-1].module)
    common.write_text(text.rstrip("\n") + "\n", options.output)
    return 0


def _stages(options: argparse.Namespace) -> Sequence[Stage]:
    module = common.read_module(options.file)
    backend = find_backend(options.backend) if options.backend else backend_for(options.target)
    return backend.stages(module, compile_options(module, backend, common.compile_keywords(options)))


def _stage_list(stages: Sequence[Stage]) -> str:
    """The passes that ran on a program, by pipeline. A star marks those that changed it."""
    lines = []
    ran = (stage for stage in stages if stage.seconds is not None)
    for pipeline, group in itertools.groupby(ran, lambda stage: stage.pipeline):
        lines += [f"{pipeline or 'passes'}:", *(f"  {' ' if each.is_idle else '*'} {each.pass_name}" for each in group)]
    return "\n".join(lines)


def _pass_list(target: str) -> str:
    def entry(step: xb.passes.Pass) -> str:
        fields = [f"{each.name}={getattr(step, each.name)!r}" for each in dataclasses.fields(step) if each.init]
        explanation = textwrap.fill(step.explanation, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
        listed = f"({', '.join(fields)})" if fields else ""
        return f"  {step.name}{listed}\n{explanation}"

    pipeline = xb.passes.default_passes(target)
    used = {step.name for step in pipeline}
    others = [kind() for name, kind in sorted(REGISTRY.items()) if kind.is_built_in() and name not in used]
    lines = [f"The pipeline for the {target}, in order:", *map(entry, pipeline), "", "Others:", *map(entry, others)]
    return "\n".join(lines)
