"""Run a program on a backend and compare its result with the evaluator's."""

import argparse
import math
from typing import NamedTuple

import numpy as np

import xlabench as xb
from xlabench.cli import arrays, common
from xlabench.core import Array, ElementType

_MISMATCH = 1
_TOLERANCES = {"f64": 1e-9, "f32": 1e-3, "f16": 1e-2, "bf16": 5e-2}
_SMALL_FLOAT_TOLERANCE = 0.25


def add_arguments(parser: argparse.ArgumentParser) -> None:
    backends = ("cpu", "gpu", "gpu-emulator", "evaluator")
    parser.add_argument("file", metavar="FILE", help="a program, or - for standard input")
    parser.add_argument("--backend", choices=backends, default="cpu", help="where to run it (default: cpu)")
    common.add_passes(parser)
    parser.add_argument("--inputs", metavar="NPZ", help="the arguments (default: seeded random ones)")
    parser.add_argument("--seed", type=_count, default=0, metavar="N", help="for random arguments and rng (default: 0)")
    parser.add_argument("--rtol", type=_bound, metavar="X", help="the relative tolerance (default: by the types)")
    parser.add_argument("--atol", type=_bound, metavar="X", help="the absolute tolerance (default: by the values)")
    parser.add_argument("--max-loop-iterations", type=_count, metavar="N", help="fail if a loop runs for longer")
    parser.add_argument("--profile", action="store_true", help="also print each kernel's time")
    parser.add_argument("-o", "--output", metavar="NPZ", help="save the backend's result")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 up, got {text!r}")
    return int(text)


def _bound(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number from 0 up, got {text!r}")


def main(options: argparse.Namespace) -> int:
    from xlabench.evaluator.inputs import random_arguments

    module = common.read_module(options.file)
    limits = {"seed": options.seed, "max_loop_iterations": options.max_loop_iterations}
    executable = xb.compile(module, options.backend, options.passes, **limits)
    values = arrays.read_arguments(module, options.inputs) if options.inputs else random_arguments(module, options.seed)
    expected, result = xb.evaluate(module, *values, **limits), executable(*values)
    if options.output:
        arrays.write_result(result, options.output)

    print(f"{module.name} on {options.backend}, with {options.inputs or f'random arguments (seed {options.seed})'}")
    if fallbacks := [each.name for each in executable.fallbacks]:
        print(f"left to the evaluator: {', '.join(fallbacks[:8])}{', ...' * (len(fallbacks) > 8)}")
    rtol = _default_tolerance(module) if options.rtol is None else options.rtol
    agrees = True
    for (path, shape), ours, theirs in zip(expected.shape.leaves(), result.leaves(), expected.leaves()):
        verdict = _compare(ours, theirs, rtol, options.atol)
        agrees &= verdict.agrees
        label = "{" + ",".join(map(str, path)) + "}" if path else ""
        print(f"result{label} {shape.text(layout=False)}: {verdict.text}")
    if options.profile:
        print(executable.profile(*values))
    print(f"{'agrees with' if agrees else 'DIFFERS from'} the evaluator (rtol {rtol:g})")
    return 0 if agrees else _MISMATCH


def _default_tolerance(module: "xb.Module") -> float:
    """That of the coarsest float type in the program, since its roundings reach every later value."""
    shapes = {each.shape for computation in module.computations for each in computation.instructions}
    types = {leaf.element_type.real for shape in shapes for _, leaf in shape.leaves() if leaf.is_array}
    return max((_TOLERANCES.get(each, _SMALL_FLOAT_TOLERANCE) for each in types if each.is_float), default=0)


class _Verdict(NamedTuple):
    agrees: bool
    text: str


def _compare(actual: Array, expected: Array, rtol: float, atol: float | None) -> _Verdict:
    """Integers must be equal. A float may be off by `atol + rtol * abs(expected)`, and NaN matches NaN."""
    element_type = ElementType.of(expected.dtype)
    if actual.shape != expected.shape:
        return _Verdict(False, f"has the dimensions {list(actual.shape)}, not {list(expected.shape)}")
    remark = ""
    if element_type.is_float or element_type.is_complex:
        wide = np.complex128 if element_type.is_complex else np.float64
        with np.errstate(all="ignore"):
            a, b = actual.astype(wide), expected.astype(wide)
            sizes = np.abs(b[np.isfinite(b)])
            floor = rtol * float(np.sum(sizes / sizes.size)) if atol is None else atol
            wrong = ~np.isclose(a, b, rtol, floor, equal_nan=True)
            errors = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))
        remark = f"; {b.size - sizes.size:,} elements are NaN or infinite" * (sizes.size < b.size)
    else:
        wrong = errors = actual != expected
    if not wrong.any():
        return _Verdict(True, (f"largest difference {errors.max():.2g}" if errors.any() else "equal") + remark)
    worst = np.unravel_index(np.argmax(np.where(wrong, errors, 0)), wrong.shape)
    example = f"at {list(map(int, worst))} got {actual[worst]!s}, expected {expected[worst]!s}"
    return _Verdict(False, f"{np.count_nonzero(wrong):,} of {wrong.size:,} elements differ; {example}")
