import numpy as np
import pytest

import xlabench as xb
from tests.passes.programs import REDUCERS, formula, opcodes, program
from xlabench import passes

RNG = "f32[4] rng(low, high), distribution=rng_uniform"
BOUNDS = "low = f32[] constant(0); high = f32[] constant(1)"
EFFECT = 'f32[] custom-call(low), custom_call_target="log", custom_call_has_side_effect=true'


def test_cse_merges_commuted_operands_and_equal_reducers():
    module = program(
        "x: f32[4]; y: f32[4]; z: f32[]; a = add(x, y); b = add(y, x); s = reduce(a, z), dimensions={0}, to_apply=sum; "
        "t = reduce(b, z), dimensions={0}, to_apply=twin; r = subtract(s, t)",
        twin=REDUCERS["sum"].replace("r =", "other ="),
    )
    result = xb.optimize(module, ["cse"])
    assert opcodes(result)[3:] == ["add", "reduce", "subtract"]
    assert len(result.computations) == 2


@pytest.mark.parametrize(
    "text",
    [
        "x: f32[4]; y: f32[4]; a = subtract(x, y); b = subtract(y, x)",
        "a = f32[] constant(0); b = f32[] constant(-0)",
        "a = f32[20] constant({...}); b = f32[20] constant({...})",
        "x: f32[2,2]; a = f32[2,2]{0,1} negate(x); b = negate(x)",
        "x: f32[4]; a = opt-barrier(x); b = opt-barrier(x)",
        "x: f32[4]; a = negate(x); b = negate(x), control-predecessors={a}",
        "x: f32[4]; z: f32[]; a = reduce(x, z), dimensions={0}, to_apply=sum; "
        "b = reduce(x, z), dimensions={0}, to_apply=sum_of_squares",
        f"{BOUNDS}; a = {RNG}; b = {RNG}",
        f"{BOUNDS}; a = {EFFECT}; b = {EFFECT}",
        "x: f32[4]; a = f32[4] an-unknown-op(x); b = f32[4] an-unknown-op(x)",
    ],
)
def test_cse_keeps_apart(text):
    module = program(f"{text}; r = tuple(a, b)")
    assert passes.CSE()(module) is module


def test_cse_keeps_calls_that_draw():
    module = program("a = call(), to_apply=f; b = call(), to_apply=f; r = add(a, b)", f=f"{BOUNDS}; r = {RNG}")
    assert passes.CSE()(module) is module


def test_dce_removes_unused_values_and_computations_but_not_effects():
    module = program(
        f"x: f32[4]; unused: f32[]; {BOUNDS}; a = negate(x); b = abs(a); c = {RNG}; d = {EFFECT}; r = sine(x)",
        never="x: f32[]",
    )
    result = xb.optimize(module, ["dce"])
    assert [each.name for each in result.entry.instructions] == ["x", "unused", "low", "high", "c", "d", "r"]
    assert len(result.computations) == 1
    assert passes.DCE()(result) is result


def test_folding_follows_chains_and_reads_broadcasts():
    module = program(
        "a = s32[3] constant({1, 2, 3}); two = s32[] constant(2); b = s32[3] broadcast(two), dimensions={}; "
        "c = multiply(a, b); r = reduce(c, two), dimensions={0}, to_apply=int_sum"
    )
    assert formula(xb.optimize(module, ["constant_folding"])) == "s32[] 14"


def test_folding_has_a_budget():
    module = program("a = s32[3] constant({1, 2, 3}); r = concatenate(a, a), dimensions={0}")
    assert passes.ConstantFolding(max_elements=5)(module) is module
    assert opcodes(passes.ConstantFolding(max_elements=6)(module)) == ["constant"]


@pytest.mark.parametrize(
    "text",
    [
        f"{BOUNDS}; r = {RNG}",
        f"{BOUNDS}; b = opt-barrier(low); r = negate(b)",
        f'{BOUNDS}; r = f32[] custom-call(low), custom_call_target="mine"',
        f"{BOUNDS}; r = all-reduce(high), to_apply=sum",
        f"{BOUNDS}; r = f32[4] broadcast(high), dimensions={{}}",
        f"{BOUNDS}; r = negate(low), control-predecessors={{high}}",
        "a = f32[20] constant({...}); r = negate(a)",
        f"{BOUNDS}; r = map(low), dimensions={{}}, to_apply=unknown",
    ],
)
def test_folding_leaves(text):
    module = program(text, unknown='x: f32[]; r = f32[] custom-call(x), custom_call_target="mine"')
    assert passes.ConstantFolding()(module) is module


def test_a_folded_bitcast_reads_its_operands_layout():
    module = program("a = s32[2,2]{0,1} constant({{1, 2}, {3, 4}}); r = s32[4] bitcast(a)")
    np.testing.assert_array_equal(xb.evaluate(passes.ConstantFolding()(module)), [1, 3, 2, 4])
