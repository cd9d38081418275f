"""Passes against the evaluator, on random modules."""

import random

import pytest

import xlabench as xb
from tests.passes.programs import program
from tests.random_modules import CONSTRUCTS, assert_close, assert_identical, random_arguments, random_module
from xlabench import passes
from xlabench.passes.base import REGISTRY

CHANGE_PRECISION = (passes.LowerPrecision, passes.SimplifyFPConversions)
STEPS = [kind() for kind in REGISTRY.values() if kind.is_built_in() and kind not in CHANGE_PRECISION]
# A sum's order follows the transposes and broadcasts before it, so sums can move even when no value does.
SUMS = ("dot", "convolution", "reduce", "normalize")


def check(module, steps, seed, target="cpu"):
    result, arguments = xb.optimize(module, steps, target), random_arguments(module, seed)
    assert_close(xb.evaluate(result, *arguments), xb.evaluate(module, *arguments))
    return result


@pytest.mark.parametrize("seed", range(12))
def test_each_pass_alone(seed):
    module = random_module(seed)
    for step in STEPS:
        check(module, [step], seed)


@pytest.mark.parametrize("target", ["cpu", "gpu"])
@pytest.mark.parametrize("seed", range(100, 120))
def test_the_default_pipeline(seed, target):
    result = check(random_module(seed), None, seed, target)
    assert str(xb.parse(str(result))) == str(result)


@pytest.mark.parametrize("seed", range(200, 260))
def test_some_passes_in_any_order(seed):
    chooser = random.Random(seed)
    subset = [step for step in passes.default_passes() if chooser.random() < 0.6]
    check(random_module(seed), chooser.sample(STEPS, 6) if seed % 2 else subset, seed)


@pytest.mark.parametrize("seed", range(300, 360))
def test_exact_rules_keep_every_bit(seed):
    focus = ("slice", "pad", "concatenate", "broadcast", "reshape", "transpose", "binary", "convert", "unary")
    module = random_module(seed, 30, only=focus if seed % 2 else None, without=SUMS, sizes=(1, 2, 3, 4, 6))
    simplifier, arguments = passes.AlgebraicSimplifier(rounding=False), random_arguments(module, seed, special=True)
    result = xb.optimize(module, ["call-inliner", "simplify-while-loops", simplifier, "constant_folding", "cse"])
    assert_identical(xb.evaluate(result, *arguments), xb.evaluate(module, *arguments))


@pytest.mark.parametrize("seed", range(400, 415))
def test_lowering_to_f16_stays_near_and_keeping_everything_changes_nothing(seed):
    smooth = ("binary", "transcendental", "reshape", "broadcast", "reduce", "dot", "while", "call", "gather", "pad")
    module = random_module(seed, 8, types=("f32",), only=smooth)
    lowered, arguments = xb.optimize(module, [passes.LowerPrecision("f16")]), random_arguments(module, seed)
    assert lowered is not module
    got, want = (xb.evaluate(each, *arguments).leaves() for each in (lowered, module))
    assert all(abs(a - b).max(initial=0) < 0.1 for a, b in zip(got, want))
    assert passes.LowerPrecision(keep=passes.LowerPrecision.candidates(module))(module) is module


@pytest.mark.parametrize("name", CONSTRUCTS)
def test_the_generator_repeats_itself(name):
    assert str(random_module(1, 6, only=[name])) == str(random_module(1, 6, only=[name]))


@pytest.mark.parametrize(
    "steps", [*([step] for step in STEPS), None], ids=lambda steps: steps[0].name if steps else "all"
)
def test_draws_keep_their_number_and_order(steps):
    """Each draw advances one generator, so dropping, merging or moving any of them changes a result."""

    def draw(name):
        return f"{name} = f32[4] rng(low, high), distribution=rng_uniform"

    bounds = "low = f32[] constant(0); high = f32[] constant(1)"
    state = "s: (s32[], f32[4]); i = get-tuple-element(s), index=0"
    module = program(
        f"{bounds}; {draw('first')}; {draw('unused')}; called = call(first), to_apply=noisy; zero = s32[] constant(0); "
        "t = tuple(zero, first); w = while(t), condition=going, body=step; "
        f"c = conditional(zero, first, first), branch_computations={{noisy, noisy}}; {draw('last')}; "
        "sum = add(last, first); r = tuple(sum, c, called)",
        noisy=f"x: f32[4]; {bounds}; {draw('ignored')}; {draw('noise')}; r = add(x, noise)",
        going=f"{state}; n = s32[] constant(3); r = compare(i, n), direction=LT",
        step=f"{state}; one = s32[] constant(1); j = add(i, one); {bounds}; {draw('noise')}; r = tuple(j, noise)",
    )
    assert_identical(xb.evaluate(xb.optimize(module, steps)), xb.evaluate(module))
