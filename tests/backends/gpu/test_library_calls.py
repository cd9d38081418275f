"""The calls in XLA:GPU's own modules, on the CPU's kernels and the GPU's."""

import json

import numpy as np
import pytest

import xlabench as xb
from tests.random_modules import assert_close

DOT = {"lhs_contracting_dimensions": ["1"], "rhs_contracting_dimensions": ["0"]}
BATCHED = {"lhs_batch_dimensions": ["0"], "lhs_contracting_dimensions": ["2"], "rhs_contracting_dimensions": ["0"]}
WINDOW = ", window={size=3 pad=1_1}, dim_labels=b0f_o0i->b0f"
LT, FUSED = "__cublas$lt$matmul", "__cudnn$convBiasActivationForward"
GRAPH = "1:[f32]conv();2:[f32]scale(1);3:[f32]relu(2);4:[f32]amax(3);"


def gemm(target, result, operands, dimensions=DOT, **config):
    return target, result, operands, {"gemm_backend_config": {"dot_dimension_numbers": dimensions, **config}}, ""


def convolution(target, result, operands, window=WINDOW, **config):
    return target, result, operands, {"cudnn_conv_backend_config": config}, window


def fused(mode):
    operands = "f32[2,9,8] f32[6,3,8] f32[6] f32[2,9,6]{1,2,0}"
    settings = {"conv_result_scale": 0.5, "side_input_scale": 2, "leakyrelu_alpha": 0.25}
    return convolution(FUSED, "(f32[2,9,6], u8[0])", operands, activation_mode=mode, **settings)


def attention(form, results, operands, **config):
    settings = {"fmha_scale": 1 / 64, **config}
    return f"__cudnn$fmha{form}", f"({results}, u8[16])", operands, {"cudnn_fmha_backend_config": settings}, ""


def norm(kind, results, operands):
    config = {"cudnn_norm_backend_config": {"kind": kind, "epsilon": 0.25}}
    return "__cudnn$norm", f"({results}, u8[8])", operands, config, ""


Q, KV, ROWS, ONE = "f32[2,4,24,16]", "f32[2,2,40,16]", "f32[2,4,24]", "f32[1,1,1,1]"
BY_POSITION = {"lhs_batch_dimensions": ["0", "2"]}
CALLS = {
    "bare": gemm("__cublas$gemm", "f32[40,48]{0,1}", "f32[40,32] f32[32,48]"),
    "addend": gemm("__cublas$gemm", "(f16[40,48], s8[64])", "f16[40,32] f16[32,48] f16[40,48]", alpha_real=0.5, beta=1),
    "integers": gemm("__cublas$gemm", "(s32[8,12], s8[4])", "s8[8,16] s8[16,12] s32[8,12]", beta=1),
    "complex": gemm("__cublas$gemm", "(c64[8,12], s8[4])", "c64[8,16] c64[16,12]", alpha_real=1, alpha_imag=2),
    "one batched": gemm(LT, "(f32[3,8,12], s8[4])", "f32[3,8,16] f32[16,12]", BATCHED, epilogue="SILU"),
    "aux": gemm(LT, "(f32[40,48], f32[40,48], s8[8])", "f32[40,32] f32[32,48] f32[48]", epilogue="BIAS_GELU_AUX"),
    "column bias": gemm(LT, "(bf16[40,48]{0,1}, s8[0])", "bf16[40,32] bf16[32,48] bf16[40]", epilogue="BIAS_RELU"),
    "f8": gemm(
        f"{LT}$f8",
        "(f8e4m3fn[8,12], f32[], s8[4])",
        "f8e4m3fn[8,16] f8e5m2[16,12] f32[] f32[] f32[]",
        damax_output=True,
    ),
    **{mode: fused(mode) for mode in ("kRelu6", "kElu", "kLeakyRelu", "kSigmoid", "kGeluExact")},
    "int8": convolution(FUSED, "(s8[2,9,6], u8[8])", "s8[2,9,8] s8[6,3,8] f32[6]", conv_result_scale=0.75),
    "graph": convolution(
        "__cudnn$convForwardGraph", "(f32[2,9,6], f32[], u8[0])", "f32[2,9,8] f32[6,3,8] f32[]", serialized_graph=GRAPH
    ),
    "grouped gradient": convolution(
        "__cudnn$convBackwardInput", "(f32[2,9,8], u8[16])", "f32[2,9,6] f32[6,3,4]", WINDOW + ", feature_group_count=2"
    ),
    "attention": attention("Softmax", Q, f"{Q} {KV} {KV}"),
    "causal attention": attention(
        "ScaleBiasSoftmax",
        f"bf16[2,4,24,16]{{3,1,2,0}}, {ROWS}",
        "bf16[2,24,4,16] " * 3 + "bf16[1,4,24,24]",
        mask_type="CAUSAL",
        sliding_window_length=5,
        bmm1_dot_dimension_numbers=BY_POSITION,
    ),
    "padded attention": attention("Softmax", Q, f"{Q} {KV} {KV} s32[2] s32[2]", mask_type="PADDING"),
    "attention's gradient": attention(
        "ScaleBiasSoftmaxBackward",
        f"{Q}, {KV}, {KV}, f32[1,4,24,40]",
        f"{Q} {KV} {KV} {ROWS} {Q} f32[1,4,24,40] {Q}",
    ),
    "f8 attention": attention(
        "SoftmaxF8", f"{Q}, {ONE}, {ONE}", "f8e4m3fn[2,4,24,16] " * 3 + f"{ONE} " * 6, fmha_scale=1 / 512
    ),
    "layer norm": norm("LAYER_FWD_TRAIN", "f16[6,40], f32[6,1], f32[6,1]", "f16[6,40] f32[1,40] f32[1,40]"),
    "layer norm's gradient": norm(
        "LAYER_BWD", "f32[6,32], f32[1,32], f32[1,32]", "f32[6,32] f32[1,32] f32[6,32] f32[6,1] f32[6,1]"
    ),
    "prefix sum": (
        "xla.gpu.ext.cub_scan",
        "(f32[3,70]{0,1}, u8[9])",
        "f32[3,70]{0,1}",
        {"vector_length": 3, "row_length": 70, "is_reverse": True},
        "",
    ),
    "threefry": ("cu_threefry2x32_ffi", "(u32[50], u32[50])", "u32[50] " * 4, {}, ""),
    "solve": (
        "__cublas$triangularSolve",
        "(f32[2,4,3], s8[16])",
        "f32[2,4,4]{1,2,0} f32[2,4,3]",
        {"left_side": True},
        "",
    ),
}


def module_and_arguments(target, result, operands, config, more=""):
    shapes = operands.split()
    lines = [f"p{n} = {shape} parameter({n})" for n, shape in enumerate(shapes)]
    names, settings = ", ".join(f"p{n}" for n in range(len(shapes))), json.dumps(config)
    lines.append(
        f'ROOT r = {result} custom-call({names}), custom_call_target="{target}", backend_config={settings}{more}'
    )
    module, rng = xb.parse("ENTRY main {\n" + "\n".join(lines) + "\n}"), np.random.default_rng(0)
    values = [-4, -3, -2, -1, 1, 2, 3, 4]  # Sums of their products are exact in any order.
    return module, [rng.choice(values, s.dimensions).astype(s.element_type.dtype) for s in module.signature.parameters]


@pytest.mark.parametrize("backend", ["cpu", "gpu-emulator"])
@pytest.mark.parametrize("name", CALLS)
def test_it_has_a_kernel(name, backend):
    module, arguments = module_and_arguments(*CALLS[name])
    compiled = xb.compile(module, backend, passes=[])
    is_left = backend == "cpu" and "attention" in name  # The evaluator needs no transfer there, and has BLAS.
    assert bool(compiled.fallbacks) == is_left
    assert_close(compiled(*arguments), xb.evaluate(module, *arguments))


@pytest.mark.parametrize("name", ["addend", "aux", "kElu"])
def test_it_runs_on_the_products_of_both(name):
    module, _ = module_and_arguments(*CALLS[name])
    assert xb.estimate(module).kernels[0].gemms
    assert "product_" in "".join(xb.compile(module, passes=[]).sources.values())


@pytest.mark.parametrize(("name", "products"), [("attention", 2), ("attention's gradient", 5)])
def test_each_product_of_attention_is_one_call_of_cublas(name, products):
    module, _ = module_and_arguments(*CALLS[name])
    assert len(xb.estimate(module).kernels[0].gemms) == products


@pytest.mark.parametrize("backend", ["cpu", "gpu-emulator"])
def test_a_users_function_comes_first_and_an_unknown_epilogue_is_named(backend):
    module, arguments = module_and_arguments(*CALLS["bare"])
    custom_calls = {"__cublas$gemm": lambda *_: np.full((40, 48), 7)}
    assert (np.asarray(xb.compile(module, backend, passes=[])(*arguments, custom_calls=custom_calls)) == 7).all()
    module, arguments = module_and_arguments(*gemm(LT, "f32[2,2]", "f32[2,2] f32[2,2]", epilogue="BGRADA"))
    with pytest.raises(xb.Error, match="epilogue BGRADA is not built in"):
        xb.compile(module, backend)(*arguments)


@pytest.mark.parametrize("backend", ["cpu", "gpu-emulator"])
@pytest.mark.parametrize("descending", [False, True])
def test_cub_sorts_on_the_device_with_its_order_of_zeros_and_nans(backend, descending):
    call = "xla.gpu.ext.cub_sort_pairs", "(f32[2,8], s32[2,8], u8[99])", "f32[2,8] s32[2,8]", {"descending": descending}
    module, _ = module_and_arguments(*call)
    keys = np.float32([[0, -0.0, np.nan, 1, -np.nan, 0, -np.inf, 1]] * 2)
    values = np.arange(16, dtype=np.int32).reshape(2, 8)
    compiled = xb.compile(module, backend, passes=[])
    assert backend == "cpu" or not compiled.fallbacks
    for got, expected in zip(compiled(keys, values).leaves(), xb.evaluate(module, keys, values).leaves(), strict=True):
        assert got.tobytes() == expected.tobytes()


@pytest.mark.parametrize("backend", ["cpu", "gpu-emulator"])
@pytest.mark.parametrize(
    ("opcode", "type_", "is_reverse", "has_kernel"),
    [
        ("add", "f32", False, True),
        ("add", "s8", True, True),
        ("maximum", "bf16", True, True),
        ("xor", "pred", False, True),
        ("subtract", "f32", False, False),
    ],
)
def test_a_scan_of_running_totals_has_a_kernel(backend, opcode, type_, is_reverse, has_kernel):
    module = xb.parse(f"""
        step {{
          x = {type_}[3] parameter(0)  total = {type_}[3] parameter(1)  new = {type_}[3] {opcode}(x, total)
          ROOT r = ({type_}[3], {type_}[3]) tuple(new, new)
        }}
        ENTRY main {{
          x = {type_}[3,300] parameter(0)  init = {type_}[3] parameter(1)
          ROOT r = ({type_}[3,300]{{0,1}}, {type_}[3]) scan(x, init), dimensions={{1}}, num_carries=1,
            is_reverse={str(is_reverse).lower()}, to_apply=step
        }}""")
    rng = np.random.default_rng(0)
    arguments = [rng.integers(-9, 9, s.dimensions).astype(s.element_type.dtype) for s in module.signature.parameters]
    compiled = xb.compile(module, backend, passes=[])
    assert bool(compiled.fallbacks) != has_kernel
    assert_close(compiled(*arguments), xb.evaluate(module, *arguments))
