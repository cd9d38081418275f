"""Checks the investigations' answers on the sample programs. Usage: python .ci/samples.py SAMPLES_FOLDER"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import xlabench as xb

Checks = Iterator[tuple[str, bool]]


def sample(folder: Path, name: str) -> tuple[xb.Module, list[np.ndarray]]:
    with np.load(folder / f"{name}.npz") as arrays:
        return xb.load(folder / f"{name}.hlo"), [arrays[f"arr_{i}"] for i in range(len(arrays))]


def nan_gradient(folder: Path) -> Checks:
    module, arguments = sample(folder, "nan_gradient")
    found = xb.first_nan(module, *arguments)
    print(found)
    yield "there is a NaN", found is not None
    if found:
        forward, backward = (each for each in module.entry.instructions if each.opcode == "while")
        yield "mul.5 makes it", found.instruction.name == "mul.5"
        yield "in the backward loop", found.call_path[0].instruction == backward
        yield "div.1 causes it", found.cause.name == "div.1"
        yield "in the forward loop", bool(found.infinity) and found.infinity.call_path[0].instruction == forward
        yield "at line 31", {each.source[:2] for each in (found, found.cause)} == {("make_samples.py", 31)}


def bf16_drift(folder: Path) -> Checks:
    module, arguments = sample(folder, "bf16_drift")
    report = xb.precision(module, *arguments)
    kept = report.keep_f32(0.02)
    print(report, kept, sep="\n")
    exact = np.asarray(xb.evaluate(module, *arguments), np.float64)

    def error(candidate: xb.Module) -> float:
        return float(np.linalg.norm(np.asarray(xb.evaluate(candidate, *arguments)) - exact) / np.linalg.norm(exact))

    fewer = (xb.passes.LowerPrecision("bf16", tuple(set(kept.names) - {name}))(module) for name in kept.names)
    yield "all in bf16 is off by 3.35%", abs(report.error - 0.0335) < 0.0002
    yield "at most 8 instructions stay in f32", len(kept.names) <= 8
    yield "they reach 2%", error(kept.module) <= 0.02
    yield "none can be dropped", all(error(each) > 0.02 for each in fewer)
    yield "the signature stays", kept.module.signature == module.signature


def dump(folder: Path) -> Checks:
    opened = xb.load_dump(folder / "dump")
    print(opened)
    passes = [step.pass_name for step in opened.steps]
    yield "one module, with 41 states", (opened.modules, len(opened.all_steps)) == (("module_0004.jit_train_step",), 41)
    yield "the passes are in order", passes[1:3] == ["algsimp", "dce"] and passes.index("cse") < passes.index("fusion")
    yield "idle passes are hidden", "shape-canonicalizer" not in passes
    yield "fusion saves traffic", opened.steps[-1].cost.bytes_accessed < opened.steps[0].cost.bytes_accessed
    yield "no step changes the result", opened.first_difference() is None


def main(folder: Path) -> int:
    wrong = 0
    for check in (nan_gradient, bf16_drift, dump):
        print(f"\n== {check.__name__}")
        for claim, holds in check(folder):
            print("ok   " if holds else "WRONG", claim)
            wrong += not holds
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
