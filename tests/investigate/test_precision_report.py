import math
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import xlabench as xb
from tests.investigate.programs import far_from_zero, standardize
from tests.investigate.test_first_nan import LOOP, THROUGH_A_LOOP, program
from xlabench import hlo
from xlabench.investigate.accuracy import mixed_precision
from xlabench.passes import LowerPrecision


def error_of(actual, exact):
    actual, exact = np.asarray(actual, np.float64), np.asarray(exact, np.float64)
    return np.linalg.norm(actual - exact) / np.linalg.norm(exact)


def bf16(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float64)


def test_own_and_inherited_error_by_hand():
    module = program("x = f32[64] parameter(0)\n e = f32[64] exponential(x)\n ROOT s = f32[64] sine(e)")
    x = np.linspace(0, 3, 64, dtype="f4")
    e, narrow_e = np.exp(x.astype("f8")), bf16(np.exp(bf16(x)))
    report = xb.precision(module, x)
    assert report["e"][1:3] == pytest.approx((error_of(narrow_e, e), 0))
    assert report["s"].own == pytest.approx(error_of(bf16(np.sin(bf16(e))), np.sin(e)))
    assert report["s"].inherited == pytest.approx(error_of(np.sin(narrow_e), np.sin(e)))
    assert report["s"].total == report.error == pytest.approx(error_of(bf16(np.sin(narrow_e)), np.sin(e)))


def test_the_line_that_cancels_comes_first():
    worst = xb.precision(standardize, *far_from_zero()).lines[0]
    assert "centred = " in Path(worst.source.file).read_text().splitlines()[worst.source.line - 1]
    assert max(worst.instructions, key=lambda each: each.own).instruction.opcode == "subtract"


@pytest.mark.parametrize(("dtype", "counts"), [("bf16", (0, 0)), ("f16", (1, 1)), ("f8e4m3fn", (2, 2))])
def test_overflow_and_underflow(dtype, counts):
    module = program("x = f32[5] parameter(0)\n ROOT e = f32[5] exponential(x)")
    report = xb.precision(module, np.array([0, 8, 12, -8, -20], "f4"), dtype=dtype)
    assert report["e"][-2:] == counts
    assert math.isinf(report.error) == bool(counts[0])


def test_a_constant_that_underflows_counts_for_its_user():
    report = xb.precision(standardize, *far_from_zero(), dtype="f16")
    assert [each.instruction.opcode for each in report.instructions if each.underflows] == ["add"]


def test_counts_add_up_over_a_loop():
    report = xb.precision(program(THROUGH_A_LOOP, LOOP), np.array([1e-12, 1, 1e-11], "f4"), dtype="f16")
    assert report["inverse"].overflows == 2


@pytest.mark.parametrize("most_runs", [1500, 40])
def test_keep_f32_meets_the_tolerance_with_nothing_to_spare(most_runs, monkeypatch):
    monkeypatch.setattr(mixed_precision, "_MOST_RUNS", most_runs)
    arguments = far_from_zero()
    exact, kept = xb.evaluate(standardize, *arguments), xb.precision(standardize, *arguments).keep_f32(0.01)
    assert kept.reachable
    assert [each.opcode for each in kept.instructions] == ["reduce", "divide", "subtract"]
    assert kept.module.signature == standardize.signature
    assert kept.error == pytest.approx(error_of(xb.evaluate(kept.module, *arguments), exact), rel=1e-3)
    for name in kept.names:
        fewer = LowerPrecision(keep=tuple(set(kept.names) - {name}))(standardize)
        assert error_of(xb.evaluate(fewer, *arguments), exact) > 0.01


def test_tolerances_at_the_extremes():
    report = xb.precision(standardize, *far_from_zero())
    assert report.keep_f32(1).names == ()
    assert not report.keep_f32(1e-12).reachable
    assert "unreachable" in repr(report.keep_f32(0))
    with pytest.raises(xb.Error, match="tolerance"):
        report.keep_f32("2%")


def test_a_program_that_is_narrow_already():
    @xb.computation("bf16[8,64]")
    def centre(x):
        return x - x.sum(axis=1, keepdims=True) / 64

    x = 40 + np.random.default_rng(0).standard_normal((8, 64))
    as_written, report = xb.precision(centre, x, dtype=None), xb.precision(centre, x)
    assert as_written.error == report.error > 0.02
    kept = report.keep_f32(0.01)
    assert kept.reachable and kept.module.signature == centre.signature


def test_bits_are_read_in_their_own_type():
    module = program(
        """x = f32[4] parameter(0)
        i = s32[4] bitcast-convert(x)
        y = f32[4] bitcast-convert(i)
        ROOT z = f32[4] add(y, y)"""
    )
    x = np.array([0.1, 0.2, 0.3, 0.4], "f4")
    assert np.array_equal(xb.precision(module, x).reference, 2 * x)


def test_bad_input():
    with pytest.raises(xb.Error, match="narrower than f32"):
        xb.precision(standardize, dtype="s8")
    with pytest.raises(xb.Error, match="computes nothing in f32"):
        xb.precision(xb.computation("s32[2]")(lambda x: hlo.negate(x)))


def test_with_few_runs_the_own_errors_guide_the_search(monkeypatch):
    monkeypatch.setattr(mixed_precision, "_MOST_RUNS", 18)
    kept = xb.precision(standardize, *far_from_zero()).keep_f32(0.01)
    assert kept.reachable and kept.runs <= 18
    assert "subtract" in [each.opcode for each in kept.instructions] and len(kept.instructions) <= 4
