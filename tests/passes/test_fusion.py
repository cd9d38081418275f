from pathlib import Path

import pytest

import xlabench as xb
from tests.random_modules import assert_identical, random_arguments, random_module
from xlabench import hlo
from xlabench.passes import Defuser, Fusion

WORKLOADS = Path(__file__).parents[2] / "benchmarks" / "workloads"
NO_WORK = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast")


def kernels(module):
    return [i for i in module.entry.instructions if i.opcode not in NO_WORK]


def opcodes(fusion):
    return [i.opcode for i in fusion.called_computations[0].instructions]


def named(module, opcode):
    return [i for c in module.computations for i in c.instructions if i.opcode == opcode]


@pytest.mark.parametrize("name", ["gelu", "softmax", "layer_norm", "adam_update", "rms_swiglu_bf16", "transpose_add"])
def test_one_kernel_is_enough_for(name):
    assert [i.opcode for i in kernels(xb.optimize(xb.load(WORKLOADS / f"{name}.hlo")))] == ["fusion"]


@pytest.mark.parametrize(
    ("name", "option"), [("gelu", "loop"), ("softmax", "reduce"), ("softmax", "rows"), ("adam_update", "multi_output")]
)
def test_each_kind_can_be_switched_off(name, option):
    module = xb.optimize(xb.load(WORKLOADS / f"{name}.hlo"), ["algsimp"])
    assert len(kernels(Fusion(**{option: False})(module))) > len(kernels(Fusion()(module)))


def test_costly_work_is_not_repeated_through_a_broadcast():
    module = xb.computation("f32[100,50]", "f32[50]")(lambda x, y: x * hlo.tanh(y))
    fused = Fusion()(module)
    assert [i.opcode for i in kernels(fused)] == ["tanh", "fusion"]
    verdict = xb.why_not_fused(fused, *kernels(fused))
    assert not verdict.fusible
    assert "reads each element many times" in verdict.reason


def test_work_for_each_row_is_done_once_in_the_same_kernel():
    module = xb.computation("f32[100,50]", "f32[100,1]")(lambda x, y: x * hlo.tanh(y))
    assert len(kernels(Fusion()(module))) == 1


def test_column_statistics_keep_their_own_kernel_and_siblings_share_one():
    module = xb.optimize(xb.computation("f32[100,50]")(lambda x: (x.sum(axis=0), x.max(axis=0), x + 1)))
    assert [opcodes(i).count("reduce") for i in kernels(module) if i.shape.is_tuple] == [2]
    module = xb.optimize(xb.computation("f32[100,50]")(lambda x: x - x.sum(axis=0)))
    assert "each would be recomputed" in xb.why_not_fused(module, named(module, "reduce")[0], module.entry.root).reason


def test_an_epilogue_joins_its_dot_on_the_cpu_alone():
    module = xb.computation("f32[64,32]", "f32[32,16]", "f32[16]")(lambda x, w, b: hlo.tanh(x @ w + b))
    (fusion,) = kernels(xb.optimize(module))
    assert fusion.attributes["kind"] == "kOutput"
    for_gpu = xb.optimize(module, target="gpu")
    assert xb.why_not_fused(for_gpu, *kernels(for_gpu)).reason == "a dot is not a loop over elements"


def test_a_pinned_instruction_stays_in_memory():
    module = xb.computation("f32[8,8]")(lambda x: -hlo.tanh(x * x)).with_layouts({"tanh.1": "{0,1}"})
    fused = Fusion()(module)
    assert fused["tanh.1"].computation.name == fused.entry.name
    assert xb.why_not_fused(fused, "tanh.1", fused.entry.root).reason == "its layout is pinned"


def test_why_not_fused_before_the_pass_after_it_and_for_strangers():
    module = xb.computation("f32[8]")(lambda x: -hlo.tanh(x * x))
    assert xb.why_not_fused(module, "negate.1", "tanh.1").fusible
    assert "already" in xb.why_not_fused(Fusion()(module), "tanh.1", "negate.1").reason
    with pytest.raises(xb.Error, match="not neighbours"):
        xb.why_not_fused(module, "multiply.1", "negate.1")


def test_every_boundary_in_a_training_step_has_a_reason():
    module = xb.optimize(xb.load(WORKLOADS / "mlp_train.hlo"))
    pairs = [(a, b) for b in kernels(module) for a in b.operands if a.opcode != "parameter"]
    assert pairs
    assert all(xb.why_not_fused(module, a, b).reason for a, b in pairs)


@pytest.mark.parametrize("seed", range(30))
def test_fusing_and_defusing_change_no_value(seed):
    module = random_module(seed, size=25, max_elements=300)
    arguments = random_arguments(module, seed)
    fused = xb.optimize(module, [Fusion(epilogues=True)])
    defused = xb.optimize(fused, [Defuser()])
    assert not named(defused, "fusion")
    for changed in fused, defused:
        assert_identical(xb.evaluate(changed, *arguments), xb.evaluate(module, *arguments))
