import numpy as np
import pytest

import xlabench as xb
from tests.kernels.test_plan import loop_module
from xlabench.backends.comparison import Comparison
from xlabench.backends.cpu.runtime import arguments
from xlabench.backends.timing import Timing


@pytest.mark.parametrize("backend", ["evaluator", "cpu"])
def test_a_profile_counts_each_launch_of_a_loop(backend):
    module = loop_module("next = f32[64,64] add(x, w)")
    profile = xb.compile(module, backend, passes=[]).profile(seconds=0.01)
    kernel = profile["next"]
    assert (kernel.launches, kernel.flops, kernel.bytes_accessed) == (5, 5 * 4096, 5 * 3 * 4 * 4096)
    assert kernel.time.median > 0
    assert len(kernel.time.samples) > 1
    assert (kernel.roofline_share is None) == (backend == "evaluator")
    assert "next" in repr(profile)
    with pytest.raises(xb.Error, match="did not run as a kernel"):
        profile["first"]


def test_a_profile_marks_fallbacks_and_inserted_copies():
    module = loop_module('next = f32[64,64] custom-call(x), custom_call_target="twice"')
    profile = xb.compile(module, passes=[]).profile(seconds=0.01, custom_calls={"twice": lambda _, x: 2 * x})
    assert [kernel.name for kernel in profile.kernels if kernel.is_fallback] == ["next"]
    assert profile["loop"].name == "copy for loop"


def test_measuring_leaves_donated_arguments_alone():
    x = np.ones(8, np.float32)
    executable = xb.compile(xb.computation(x)(lambda x: x + x), donate=[0])
    executable.profile(x, seconds=0.01)
    comparison = xb.compare(executable, executable.module, x, seconds=0.01)
    assert (x == 1).all()
    assert len(comparison.a.samples) == len(comparison.b.samples) >= 10


def test_measuring_leaves_donated_leaves_of_a_pytree_alone():
    tree = {"a": np.ones(8, np.float32), "b": np.ones(8, np.float32)}
    executable = xb.compile(xb.computation("f32[8]", "f32[8]")(lambda a, b: a + b), donate=[1])
    executable.time(tree)
    executable.profile(tree, seconds=0)
    assert (tree["b"] == 1).all()


def test_arguments_are_laid_out_once_and_not_in_each_timed_call(monkeypatch):
    copies, copied = [], arguments._copied
    monkeypatch.setattr(arguments, "_copied", lambda *pair: copies.append(pair) or copied(*pair))
    executable, x = xb.compile(xb.computation("f32[4,4]{0,1}")(lambda x: -x)), np.ones((4, 4), np.float32)
    executable.profile(x, seconds=0)
    comparison = xb.compare(executable, executable, x, names=("before", "after"), seconds=0)
    assert len(copies) == 3
    assert comparison.names == ("before", "after")


@pytest.mark.parametrize("bad", [{"seconds": "1"}, {"seconds": float("nan")}, {"names": "ab"}, {"names": ("a",)}])
def test_bad_options_of_a_comparison_are_named(bad):
    module = xb.computation("f32[2]")(lambda x: -x)
    with pytest.raises(xb.Error, match=next(iter(bad))):
        xb.compare(module, module, **bad)


def test_several_devices_are_timed_only_under_the_evaluators_name():
    module = xb.computation("f32[2]")(lambda x: -x)
    assert xb.compile(module, replicas=2).profile(seconds=0).backend == "evaluator"
    assert xb.compare(module, module, replicas=2, seconds=0).speedup > 0
    with pytest.raises(xb.Error, match="give replicas"):
        xb.compile(module).profile(replicas=2)


def comparison(ratios):
    return Comparison(("old", "new"), Timing(tuple(ratios)), Timing((1.0,) * len(ratios)))


def test_a_comparison_claims_only_what_its_rounds_show():
    assert comparison([2.0] * 10).verdict == "new is 2.00 times as fast as old"
    assert comparison([0.5] * 10).verdict == "old is 2.00 times as fast as new"
    assert comparison([1.01] * 40).verdict == "no measurable difference"
    assert comparison([2.0] * 5).verdict == "no measurable difference"
    assert comparison([0.8] * 3 + [1.5] * 7).verdict == "no measurable difference"
