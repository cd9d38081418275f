"""Run a program on a backend and compare its result with the evaluator's."""

import argparse

import numpy as np

import xlabench as xb
from xlabench.backends.registry import DEFAULT
from xlabench.backends.units import error_text
from xlabench.cli import arrays, common
from xlabench.core import Array
from xlabench.investigate.finding import seeded_run
from xlabench.investigate.tolerance import tolerance_for, worst_element, worst_error

_MISMATCH = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a program, or - for standard input")
    common.add_compiler(parser, DEFAULT)
    parser.add_argument("--inputs", metavar="NPZ", help="the arguments (default: seeded random ones)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="for random arguments and rng (default: 0)")
    parser.add_argument("--tolerance", type=float, metavar="X", help="the relative L2 error allowed in each array")
    parser.add_argument("--max-loop-iterations", type=int, metavar="N", help="fail if a loop runs for longer")
    parser.add_argument("--profile", action="store_true", help="also print each kernel's time")
    parser.add_argument("-o", "--output", metavar="NPZ", help="save the backend's result")


def main(options: argparse.Namespace) -> int:
    common.check_output(options.output, options.file, options.inputs)
    module = common.read_module(options.file)
    tolerance = tolerance_for(module, options.tolerance)
    limits = {"seed": options.seed, "max_loop_iterations": options.max_loop_iterations}
    executable = xb.compile(module, options.backend, **limits, **common.compile_keywords(options))
    values = (
        arrays.read_arguments(module, options.inputs) if options.inputs else seeded_run(module, (), limits).arguments
    )
    expected, result = xb.evaluate(module, *values, **limits), executable(*values)
    if options.output:
        arrays.write_result(result, options.output)

    print(f"{module.name} on {options.backend}, with {options.inputs or f'random arguments (seed {options.seed})'}")
    if fallbacks := [each.name for each in executable.fallbacks]:
        print(f"left to the evaluator: {arrays.listed(fallbacks)}")
    agrees = True
    for (path, shape), ours, theirs in zip(expected.shape.leaves(), result.leaves(), expected.leaves()):
        if (error := worst_error(ours, theirs)) > tolerance:
            agrees, remark = False, f"; {worst_element(ours, theirs, 'it')}"
        else:
            remark = _non_finite(theirs)
        label = "{" + ",".join(map(str, path)) + "}" if path else ""
        print(f"result{label} {shape.text(layout=False)}: error {error_text(error)}{remark}")
    if not executable.is_timed:
        print("the device is not there, so these are the evaluator's values for the compiled module")
    if options.profile:
        print(executable.profile(*values))
    print(f"{'agrees with' if agrees else 'DIFFERS from'} the evaluator, at a tolerance of {error_text(tolerance)}")
    return 0 if agrees else _MISMATCH


def _non_finite(expected: Array) -> str:
    """Agreeing on NaNs proves little, and random arguments often make them."""
    count = expected.size - np.count_nonzero(np.isfinite(expected))
    return f"; {count:,} of {expected.size:,} elements are NaN or infinite in both" if count else ""
