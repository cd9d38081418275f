import numpy as np
import pytest

import xlabench as xb
from tests.passes.programs import find, formula, opcodes, program
from tests.random_modules import assert_identical, random_arguments
from xlabench import passes

STATE = "s: (s32[], f32[4], f32[4]); i = get-tuple-element(s), index=0"
ELEMENTS = f"{STATE}; a = get-tuple-element(s), index=1; b = get-tuple-element(s), index=2"
DRAW = "low = f32[] constant(0); high = f32[] constant(1); noise = f32[4] rng(low, high), distribution=rng_uniform"


def loop(body, *, trips=3, start="y: f32[4]", after="r = get-tuple-element(w), index=1"):
    """A counted loop over (i, a, b), whose body defines the tuple `next` from `j`, the next count."""
    return program(
        f"x: f32[4]; {start}; zero = s32[] constant(0); t = tuple(zero, x, y); "
        f"w = while(t), condition=going, body=step; {after}",
        before="a: f32[]; b: f32[]; r = compare(a, b), direction=LT",
        going=f"{STATE}; n = s32[] constant({trips}); r = compare(i, n), direction=LT",
        step=f"{ELEMENTS}; one = s32[] constant(1); j = add(i, one); {body}",
    )


def run(step, module):
    result, arguments = xb.optimize(module, [step]), random_arguments(module)
    assert_identical(xb.evaluate(result, *arguments), xb.evaluate(module, *arguments))
    return result


def state_sizes(module):
    return [len(each.shape.elements) for each in find(module, "while")]


@pytest.mark.parametrize(("trips", "loops"), [(0, 0), (1, 0), (2, 1)])
def test_a_loop_that_runs_once_or_never_goes(trips, loops):
    result = run(passes.WhileLoopSimplifier(), loop("c = add(a, b); next = tuple(j, c, b)", trips=trips))
    assert len(find(result, "while")) == loops


@pytest.mark.parametrize(
    ("work", "trips", "loops"),
    [("c = add(a, b)", 8, 0), ("c = add(a, b)", 9, 1), ("c = sort(a), dimensions={0}, to_apply=before", 3, 1)],
)
def test_short_elementwise_loops_are_unrolled(work, trips, loops):
    result = run(passes.WhileLoopUnroller(), loop(f"{work}; next = tuple(j, b, c)", trips=trips))
    assert len(find(result, "while")) == loops
    assert loops or "tuple" not in opcodes(result)


def test_unused_state_goes_even_if_it_feeds_itself():
    result = run(passes.WhileLoopSimplifier(), loop("c = negate(a); d = add(a, b); next = tuple(j, c, d)"))
    assert state_sizes(result) == [2]
    assert [each.name for each in find(result, "add")] == ["j"]


def test_state_that_feeds_a_used_element_stays():
    module = loop("next = tuple(j, b, a)")
    assert passes.WhileLoopSimplifier()(module) is module


def test_state_that_feeds_a_side_effect_stays():
    module = loop("k = after-all(); o = token[] outfeed(b, k); c = negate(a); d = negate(b); next = tuple(j, c, d)")
    assert passes.WhileLoopSimplifier()(module) is module


def test_an_unchanged_element_is_read_from_before_the_loop():
    after = "a = get-tuple-element(w), index=1; b = get-tuple-element(w), index=2; r = add(a, b)"
    result = run(passes.WhileLoopSimplifier(), loop("c = add(a, b); next = tuple(j, c, b)", after=after))
    assert result.entry.root.operands[1].name == "y"


def test_a_constant_moves_into_the_body_even_if_the_whole_state_is_the_result():
    start = "two = f32[] constant(2); y = f32[4] broadcast(two), dimensions={}"
    module = loop("c = add(a, b); next = tuple(j, c, b)", start=start, after="r = tuple(w)")
    result = run(passes.WhileLoopSimplifier(), module)
    assert state_sizes(result) == [2]
    assert result["c"].operands[1].opcode == "broadcast"


def test_loops_that_share_a_body_are_simplified_apart():
    after = (
        "v = while(t), condition=going, body=step; a = get-tuple-element(w), index=1; "
        "b = get-tuple-element(v), index=2; r = add(a, b)"
    )
    result = run(passes.WhileLoopSimplifier(), loop("c = negate(a); d = add(a, b); next = tuple(j, c, d)", after=after))
    assert state_sizes(result) == [2, 3]


def test_invariant_work_leaves_the_loop():
    module = loop("e = exponential(b); f = multiply(e, e); c = add(a, f); next = tuple(j, c, b)")
    result = run(passes.WhileLoopInvariantCodeMotion(), module)
    assert {"exponential", "multiply"} <= set(opcodes(result))
    assert len(find(result, "exponential")) == 1
    assert state_sizes(result) == [3]
    assert "each iteration of w" in result["f"].node.origin.steps[-1].note


def test_a_loop_whose_only_result_is_unchanged_goes_when_work_is_hoisted():
    module = loop("e = exponential(b); c = add(a, e); next = tuple(j, c, b)", after="r = get-tuple-element(w), index=2")
    assert opcodes(run(passes.WhileLoopInvariantCodeMotion(), module)) == ["parameter"] * 2


@pytest.mark.parametrize(
    "body",
    [
        "e = exponential(b); c = add(a, e); next = tuple(j, c, e)",
        f"{DRAW}; e = add(b, noise); c = add(a, e); next = tuple(j, c, b)",
        "h = opt-barrier(b); e = exponential(h); c = add(a, e); next = tuple(j, c, b)",
        "first = slice(b), slice={[0:1]}; f = f32[] reshape(first); e = f32[4] broadcast(f), dimensions={}; "
        "c = add(a, e); next = tuple(j, c, b)",
    ],
)
def test_varying_random_guarded_and_free_work_stays_in_the_loop(body):
    module = loop(body)
    assert passes.WhileLoopInvariantCodeMotion()(module) is module


BRANCHES = {name: f"x: f32[4]; a = {name}(x); b = tanh(x); r = tuple(b, a)" for name in ("sine", "cosine", "negate")}


@pytest.mark.parametrize(
    ("selector", "chosen"),
    [
        ("s32[] constant(1)", "cosine"),
        ("s32[] constant(-1)", "negate"),
        ("s32[] constant(3)", "negate"),
        ("pred[] constant(true)", "sine"),
        ("pred[] constant(false)", "cosine"),
    ],
)
def test_a_known_branch_is_inlined(selector, chosen):
    rest = "x), branch_computations={sine, cosine, negate}"
    rest = "), true_computation=sine, false_computation=cosine" if selector[0] == "p" else ", " + rest
    module = program(f"x: f32[4]; p = {selector}; r = conditional(p, x, x{rest}", **BRANCHES)
    assert opcodes(run(passes.ConditionalSimplifier(), module)) == ["parameter", chosen, "tanh", "tuple"]


def test_unread_results_of_a_conditional_go():
    text = "x: f32[4]; p: s32[]; c = conditional(p, x, x, x), branch_computations={sine, cosine, sine}"
    branches = {name: BRANCHES[name] for name in ("sine", "cosine")}
    assert not find(
        run(passes.ConditionalSimplifier(), program(f"{text}; r = get-tuple-element(c), index=1", **branches)), "tanh"
    )
    module = program(text, **branches)
    assert passes.ConditionalSimplifier()(module) is module


def test_inlining_keeps_the_rounding_at_a_mixed_call():
    module = program("x: f32[4]; r = f32[4] call(x), to_apply=f", f="x: bf16[4]; r = negate(x)")
    after = "x: f32[4]; n = bf16[4] convert(x); m = negate(n); r = f32[4] convert(m)"
    assert formula(run(passes.CallInliner(), module)) == formula(program(after))


def test_inlining_keeps_the_bytes_that_a_bitcast_reads():
    module = program("x: f32[2,3]; r = call(x), to_apply=f", f="x: f32[2,3]{0,1}; r = f32[6] bitcast(x)")
    assert opcodes(run(passes.CallInliner(), module)) == ["parameter", "copy", "bitcast"]


def test_inlining_keeps_pins():
    module = program("x: f32[2,3]; c = call(x), to_apply=f; r = abs(c)", f="y: f32[2,3]; n = negate(y)")
    result = run(passes.CallInliner(), module.with_layouts({"c": "{0,1}", "y": "{0,1}"}))
    assert [(each.node.pinned, str(each.shape)) for each in find(result, "copy")] == [(True, "f32[2,3]{0,1}")] * 2


def test_inlining_keeps_unused_draws_and_their_order():
    module = program(f"unused = call(), to_apply=f; {DRAW}", f=DRAW)
    assert opcodes(run(passes.CallInliner(), module)).count("rng") == 2


@pytest.mark.parametrize("attribute", ["control-predecessors={n}", 'frontend_attributes={inlineable="false"}'])
def test_some_calls_stay(attribute):
    module = program(f"x: f32[4]; n = negate(x); r = call(x), to_apply=f, {attribute}", f="x: f32[4]; r = abs(x)")
    assert passes.CallInliner()(module) is module


def test_inlining_stops_short_of_an_explosion():
    levels = {"f0": "x: f32[]; r = sine(x)"}
    levels |= {f"f{n + 1}": f"x: f32[]; a = call(x), to_apply=f{n}; r = call(a), to_apply=f{n}" for n in range(40)}
    result = passes.CallInliner(max_instructions=100)(program("x: f32[]; r = call(x), to_apply=f40", **levels))
    assert max(len(computation.instructions) for computation in result.computations) <= 100


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize(
    "rest",
    [
        "r = batch-norm-training(x, scale, mean)",
        "r = batch-norm-inference(x, scale, scale, mean, variance)",
        "r = batch-norm-grad(x, scale, mean, variance, y)",
    ],
)
def test_batch_norm_expands_to_the_same_values(rest, dtype):
    module = program(
        f"x: {dtype}[5,3,7]; y: {dtype}[5,3,7]; scale: {dtype}[3]; mean: {dtype}[3]; variance = abs(mean); "
        f"{rest}, epsilon=0.01, feature_index=1"
    )
    result, arguments = xb.optimize(module, [passes.BatchNormExpander()]), random_arguments(module)
    assert not any(opcode.startswith("batch-norm") for opcode in opcodes(result))
    for got, want in zip(xb.evaluate(result, *arguments).leaves(), xb.evaluate(module, *arguments).leaves()):
        tolerance = 1e-5 if dtype == "f32" else 1e-2
        np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=tolerance, atol=tolerance)


def test_a_pinned_batch_norm_is_not_expanded():
    module = program("x: f32[5,3]; s: f32[3]; r = batch-norm-inference(x, s, s, s, s), epsilon=0.01, feature_index=1")
    module = module.with_layouts({"r": "{0,1}"})
    assert passes.BatchNormExpander()(module) is module
