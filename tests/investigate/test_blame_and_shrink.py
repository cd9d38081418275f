import math
import random
from dataclasses import dataclass

import numpy as np
import pytest

import xlabench as xb
from tests.investigate.programs import LARGE, softplus_of_large, standardize
from tests.investigate.test_first_nan import LOOP, THROUGH_A_LOOP, program
from xlabench import hlo


@pytest.fixture
def wrong_rule():
    @xb.passes.rule("subtract")
    def swap_under_sine(x):
        left, right = x.operands
        return right - left if left.opcode == "sine" else None

    return swap_under_sine


def test_the_unsafe_rule_is_named():
    blame = xb.blame_pass(softplus_of_large, LARGE, passes=["cse", "algsimp(unsafe=True)", "fusion"])
    assert (blame.pass_name, blame.rule, blame.error) == ("algsimp", "log-of-exp", math.inf)
    assert blame.instruction.opcode == "log"
    assert "element [3] of the result is 101.0 in place of inf" in repr(blame)
    assert xb.blame_pass(softplus_of_large, LARGE) is None
    assert xb.blame_pass(softplus_of_large, LARGE / 10, passes="algsimp(unsafe=True)") is None


def test_a_wrong_pass_of_the_user_is_named():
    @dataclass(frozen=True)
    class SineForTanh(xb.passes.Pass):
        def run(self, edit):
            edit.use_rule("near-zero")
            for editor in edit.editors(having=["tanh"]):
                for node in editor:
                    if node.opcode == "tanh":
                        editor.replace(node, editor.add("sine", editor.operands(node), parents=[node]))

    passes = ["algsimp", SineForTanh(), "fusion"]
    blame = xb.blame_pass(standardize, passes=passes)
    assert (blame.pass_name, blame.rule, blame.instruction.opcode) == ("sine-for-tanh", "near-zero", "tanh")
    assert xb.blame_pass(standardize, passes=passes, tolerance=2 * blame.error) is None


def test_a_small_output_is_not_hidden_by_a_large_one(wrong_rule):
    module = xb.computation("f32[4]")(lambda x: (x * 1e9, hlo.sine(x) - x))
    assert xb.blame_pass(module, passes=[wrong_rule]).error == pytest.approx(2)


def test_a_pass_that_makes_a_loop_endless():
    @xb.passes.rule("add")
    def stand_still(x):
        return x.operands[0]

    blame = xb.blame_pass(program(THROUGH_A_LOOP, LOOP), passes=[stand_still], max_loop_iterations=10)
    assert "max_loop_iterations" in blame.problem
    assert "does not run" in repr(blame)


def haystack(size):
    @xb.computation("f32[8]", "f32[8]")
    def large(x, y):
        rng, values = random.Random(0), [x, y]
        for number in range(size // 2):
            a, b = values[-1], rng.choice(values)
            values.append(hlo.sine(a) - b if number == size // 5 else hlo.tanh(rng.choice([a.__add__, a.__sub__])(b)))
        return values[-1], values[size // 4]

    return large


def test_a_planted_fault_in_900_instructions(wrong_rule):
    module = haystack(900)
    small = xb.shrink(module, lambda m: xb.blame_pass(m, passes=[wrong_rule], tolerance=0))
    assert module.instruction_count > 900 and small.instruction_count < 6
    assert xb.blame_pass(xb.parse(str(small)), passes=[wrong_rule])


def test_a_predicate_with_arguments_of_its_own():
    @xb.computation("f32[4]", "f32[4]")
    def deep(x, y):
        for _ in range(20):
            x, y = hlo.abs(x) + 1, hlo.tanh(y)
        return y + (x * 0) * hlo.exponential(x)

    small = xb.shrink(deep, lambda m: xb.first_nan(m, LARGE, LARGE))
    assert small.instruction_count < 8
    assert xb.first_nan(small, LARGE, LARGE)


def test_a_fault_inside_a_loop_comes_out_of_it():
    small = xb.shrink(program(THROUGH_A_LOOP, LOOP), lambda m: " rsqrt(" in str(m))
    assert [each.opcode for each in small.entry.instructions] == ["parameter", "rsqrt"]
    assert "model.py" not in str(small)


def test_a_fault_that_needs_one_iteration_of_a_loop():
    x = np.array([1, 4, 0], "f4")
    small = xb.shrink(program(THROUGH_A_LOOP, LOOP), lambda m: (nan := xb.first_nan(m, x)) and nan.infinity)
    assert len(small.computations) == 1 and small.instruction_count < 10


def test_the_predicate_meets_no_endless_loop():
    endless = []

    def has_a_loop(module):
        try:
            xb.first_nan(module, max_loop_iterations=100)
        except xb.Error as error:
            endless.append(error)
        return " while(" in str(module) and " rsqrt(" in str(module)

    module = program(THROUGH_A_LOOP, LOOP)
    assert xb.shrink(module, has_a_loop).instruction_count < module.instruction_count
    assert not endless


def test_shrink_needs_a_failure():
    with pytest.raises(xb.Error, match="not true"):
        xb.shrink(standardize, lambda m: False)
    with pytest.raises(ZeroDivisionError):
        xb.shrink(standardize, lambda m: 1 / 0)


def test_extracting_an_instruction():
    module = program(THROUGH_A_LOOP, LOOP)
    x = np.array([1, 4, 16], "f4")
    assert np.array_equal(xb.evaluate(xb.extract_instruction(module, "product"), x, x), x * x)
    assert xb.extract_instruction(module, "stored", depth=1).instruction_count == 6
    assert np.array_equal(xb.evaluate(xb.extract_instruction(module, "all", depth=None), x), [1, 0.5, 0.25])
    assert len(xb.extract_instruction(module, "loop").computations) == 3
    assert xb.extract_instruction(module, "main/x").instruction_count == 1


@pytest.mark.parametrize(
    ("replacement", "expected"),
    [
        (hlo.sqrt, [1, 8, 64]),
        (lambda v: v - v.sum(), [0, 0, 0]),
        ("item", [1, 16, 256]),
        (2, [2, 8, 32]),
        (np.array([3]), [3, 12, 48]),
        (xb.computation("f32[1]")(hlo.negate), [-1, -16, -256]),
    ],
)
def test_replacing_an_instruction(replacement, expected):
    changed = xb.replace_instruction(program(THROUGH_A_LOOP, LOOP), "inverse", replacement)
    assert np.array_equal(xb.evaluate(xb.parse(str(changed)), np.array([1, 4, 16], "f4")), expected)


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        ("stored", "depends on it"),
        ("product", "another instruction of step"),
        ([1, 2], "f32.1."),
        (standardize, "must take"),
    ],
)
def test_a_replacement_that_does_not_fit(replacement, message):
    with pytest.raises(xb.Error, match=message):
        xb.replace_instruction(program(THROUGH_A_LOOP, LOOP), "inverse", replacement)


def test_sizes_shrink_through_slices_reshapes_and_constants():
    table = np.arange(96, dtype=np.float32).reshape(12, 8)
    module = xb.computation("f32[12,8]")(lambda x: hlo.tanh((x + table).reshape(96)[3:90]))
    needed = {"constant", "reshape", "slice", "tanh"}
    small = xb.shrink(module, lambda smaller: needed <= {each.opcode for each in smaller.instructions})
    assert max(each.shape.size for each in small.instructions) <= 2
