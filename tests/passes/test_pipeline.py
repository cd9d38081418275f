import pickle
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import xlabench as xb
from tests.passes.programs import find, formula, opcodes, program
from xlabench import passes
from xlabench.passes.base import REGISTRY
from xlabench.passes.pipeline import resolve
from xlabench.passes.stages import pass_stages

WORKLOADS = Path(__file__).parents[2] / "benchmarks" / "workloads"
BUILT_IN = [kind for kind in REGISTRY.values() if kind.is_built_in()]
DOUBLE = program("x: f32[4]; two = f32[] constant(2); b = f32[4] broadcast(two), dimensions={}; r = multiply(x, b)")


@pytest.fixture(autouse=True)
def _forget_users_passes():
    yield
    for name in [name for name, kind in REGISTRY.items() if not kind.is_built_in()]:
        del REGISTRY[name]


@pytest.mark.parametrize("kind", BUILT_IN, ids=lambda kind: kind.name)
def test_each_pass_is_a_public_explained_value(kind):
    step = kind()
    assert getattr(passes, kind.__name__) is kind
    assert len(step.explanation) > 40
    assert {pickle.loads(pickle.dumps(step)), kind()} == {step}
    for name in (kind.name.replace("-", "_"), kind.name.replace("_", "-"), kind.__name__):
        assert type(resolve([name])[0]) is kind


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_a_name_gets_its_targets_options(target):
    defaults = passes.default_passes(target)
    assert resolve([step.name for step in defaults], target) == defaults


def test_a_name_may_carry_options():
    assert resolve("algsimp(unsafe=True, disabled=['log_of_exp'])") == [
        passes.AlgebraicSimplifier(unsafe=True, disabled=("log-of-exp",))
    ]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("constant-foldng", "did you mean 'constant_folding'"),
        ("zzz", "there are .*cse"),
        ("algsimp(unsave=True)", "did you mean 'unsafe'"),
        ("algsimp(print('hello'))", "cannot read the options"),
        (3, "a pass is a name"),
    ],
)
def test_a_bad_pass_is_explained(spec, message):
    with pytest.raises(xb.Error, match=message):
        xb.optimize(DOUBLE, [spec])


def test_a_bad_module_or_target_is_explained():
    with pytest.raises(xb.Error, match="expected a Module, got"):
        xb.optimize(str(DOUBLE))
    with pytest.raises(xb.Error, match="expected a Module, got"):
        passes.CSE()(str(DOUBLE))
    with pytest.raises(xb.Error, match=r"write Fusion\(\)\(module\)"):
        passes.Fusion(DOUBLE)
    with pytest.raises(xb.Error, match="not 'tpu'"):
        xb.optimize(DOUBLE, target="tpu")


def test_a_users_rule_is_a_pass_like_the_others():
    @passes.rule("multiply", label="exact")
    def double_by_adding(x):
        """x * 2 is x + x."""
        value, factor = x.operands
        return value + value if factor.is_all(2) else None

    assert (double_by_adding.name, double_by_adding.explanation) == ("double-by-adding", "x * 2 is x + x.")
    assert resolve(["double_by_adding"]) == [double_by_adding]
    result = xb.optimize(DOUBLE, ["double_by_adding"])
    assert formula(result) == formula(program("x: f32[4]; r = add(x, x)"))
    assert result.entry.root.node.origin.steps[-1].pass_name == "double-by-adding"
    assert double_by_adding(result) is result


def test_a_users_rule_may_build_on_what_it_matched():
    @passes.rule("multiply")
    def scale(x):
        return x * 1.5

    np.testing.assert_array_equal(xb.evaluate(scale(DOUBLE), np.ones(4)), [3] * 4)


def test_a_users_rule_survives_a_trip_to_a_cluster():
    cloudpickle = pytest.importorskip("cloudpickle")

    @passes.rule("multiply")
    def first_factor(x):
        return x.operand

    returned = cloudpickle.loads(cloudpickle.dumps(first_factor))
    assert formula(returned(DOUBLE)) == formula(xb.optimize(DOUBLE, ["first-factor"])) == "f32[4] parameter()"


def test_a_rule_that_builds_and_gives_up_changes_nothing():
    @passes.rule("multiply")
    def hesitate(x):
        x.new("negate", x)

    assert hesitate(DOUBLE) is DOUBLE


def test_a_users_pass_has_a_name_and_options_and_can_be_redefined():
    for _ in range(2):

        @dataclass(frozen=True)
        class SwapOp(passes.Pass):
            new: str = "add"

            def run(self, edit):
                for editor in edit.editors():
                    for node in editor:
                        if node.opcode == "multiply":
                            editor.replace(node, editor.add(self.new, editor.operands(node), parents=[node]))

    assert REGISTRY["swap-op"] is SwapOp
    assert SwapOp().explanation == ""
    assert xb.optimize(DOUBLE, ["swap_op(new='subtract')"]).entry.root.opcode == "subtract"


def test_a_user_cannot_take_a_built_in_name():
    with pytest.raises(xb.Error, match="has a pass named 'cse'"):
        type("Cse", (passes.Pass,), {"run": print})


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (lambda x: 1 / 0, "failed: ZeroDivisionError"),
        (lambda x: 7, "must give a term or None"),
        (lambda x: x.operand.reshape([2, 2]), "cannot replace %r"),
        (lambda x: x.new("subtrakt", x, x), "did you mean 'subtract'"),
        (lambda x: x.new("add", x.operand, x.constant(1), shape=x.shape), "broke the module: .*one shape"),
    ],
)
def test_a_faulty_rule_is_named(rewrite, message):
    rewrite.__name__ = "faulty"
    with pytest.raises(xb.Error, match=f"the pass faulty .*{message}|the pass faulty {message}"):
        xb.optimize(DOUBLE, ["cse", passes.rule("multiply")(rewrite), "dce"])


@pytest.mark.parametrize(("result", "message"), [(None, "must give a Module"), (program("x: s32[]"), "changed the")])
def test_a_pass_that_gives_something_else_is_named(result, message):
    class Stray(passes.Pass):
        def __call__(self, module):
            return result

    with pytest.raises(xb.Error, match=f"the pass stray {message}"):
        xb.optimize(DOUBLE, [Stray])


def test_a_misused_decorator_is_explained():
    with pytest.raises(xb.Error, match="needs the opcodes"):
        passes.rule(lambda x: x)
    with pytest.raises(xb.Error, match="did you mean 'multiply'"):
        passes.rule("multiplyy")


def test_layer_norm_keeps_one_mean_and_no_reshapes():
    result = xb.optimize(xb.load(WORKLOADS / "layer_norm.hlo"), ["call-inliner", "algsimp", "cse"])
    assert len(find(result, "reduce")) == 2
    assert not {"reshape", "select", "divide"} & set(opcodes(result))


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_xla_reads_every_optimized_workload(target):
    xla = pytest.importorskip("jaxlib._hlo")
    for path in sorted(WORKLOADS.glob("*.hlo")):
        module = xb.optimize(xb.load(path), target=target)
        assert xla.hlo_module_from_text(str(module)).name == module.name


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: passes.LayoutAssignment(convolution_layuot="NHWC"), "did you mean 'convolution_layout'"),
        (lambda: passes.AlgebraicSimplifier(unsafe="no"), "unsafe of algsimp is True or False, not 'no'"),
        (lambda: passes.WhileLoopUnroller("8"), "is an integer"),
        (lambda: passes.LowerPrecision(keep=None), "is a name or a list"),
    ],
)
def test_options_are_checked_when_a_pass_is_made(make, cause):
    with pytest.raises(xb.Error, match=cause):
        make()


def test_a_pass_that_trips_on_an_invalid_module_names_the_fault():
    module = xb.parse("x = f32[2] parameter(0) y = f32[2,2] broadcast(x), dimensions={0} z = f32[1] slice(y)", False)
    with pytest.raises(xb.Error, match="slice needs the attribute slice"):
        passes.AlgebraicSimplifier()(module)


def test_a_rule_may_give_numbers_lists_and_text(monkeypatch):
    monkeypatch.setattr(passes.base, "REGISTRY", dict(REGISTRY))

    @passes.rule("tanh")
    def roundabout(x):
        flipped = x.new("transpose", x.new("clamp", -1, x.operand**3, 1), dimensions=[1, 0])
        whole = x.new("slice", flipped, slice=[(0, 2), (0, 1)])
        return x.new("transpose", x.new("pad", whole, x.constant(0), padding=[(0, 0), (0, 0)]), dimensions="{1,0}")

    result = xb.optimize(program("x: f32[1,2]; r = tanh(x)"), [roundabout, "cse", "algsimp"])
    assert np.asarray(xb.evaluate(result, [[0.5, 3]])).tolist() == [[0.125, 1]]


@pytest.mark.parametrize(
    ("rewrite", "cause"),
    [
        (lambda x: x["dimensions"], "tanh has no attribute 'dimensions'"),
        (lambda x: x.operand.operand, "parameter has no operand"),
        (lambda x: x.new("exp", x.operand), "did you mean 'exponential'"),
        (lambda x: x.new("reverse", x.operand, dimensions=0), "reverse needs .* for dimensions, got 0"),
    ],
)
def test_a_mistake_in_a_rule_is_named(rewrite, cause, monkeypatch):
    monkeypatch.setattr(passes.base, "REGISTRY", dict(REGISTRY))
    with pytest.raises(xb.Error, match=cause):
        passes.rule("tanh")(rewrite)(program("x: f32[2]; r = tanh(x)"))


def test_why_follows_an_original_instruction_to_what_it_became():
    module = program("x: f32[4,6]; t = tanh(x); u = sine(t); a = f32[24] reshape(u); r = f32[3,8] reshape(a)")
    assert xb.why(xb.optimize(module), module["t"]).instruction.opcode == "tanh"
    assert xb.why(passes.AlgebraicSimplifier()(module), "a").steps[-1].rule == "merge-reshapes"
    with pytest.raises(xb.Error, match="has no instruction 'b'"):
        xb.why(module, "b")


def test_layout_options_take_any_case():
    assert passes.LayoutAssignment("GPU", "nhwc") == passes.LayoutAssignment("gpu", "NHWC")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda module: passes.AlgebraicSimplifier(disabled=[1]), "a name or a list of them"),
        (lambda module: passes.Rematerialization(scopes=[1]), "a name or a list of them"),
        (lambda module: passes.AlgebraicSimplifier(disabled=module.entry.root), "has no rule"),
        (lambda module: passes.LowerPrecision.candidates(module.entry.root), "expected a Module"),
        (lambda module: passes.rule("abs")(lambda x: x.callee())(module), "no attribute 'to_apply'"),
        (lambda module: xb.optimize(module, ["algsimp(unsafe={[]})"]), "cannot read the options"),
    ],
)
def test_a_value_of_the_wrong_kind_is_named(call, cause):
    with pytest.raises(xb.Error, match=cause):
        call(xb.parse("x = f32[8] parameter(0)  ROOT y = abs(x)"))


def test_a_run_of_passes_is_freed_without_the_garbage_collector():
    module = xb.computation("f32[4]")(lambda x: x * 1 + x)
    stages = pass_stages(module, {"algsimp": xb.passes.AlgebraicSimplifier(), "dce": xb.passes.DCE()})
    assert stages[-1].module.instruction_count < module.instruction_count
    last = weakref.ref(stages[-1])
    del stages
    assert last() is None
