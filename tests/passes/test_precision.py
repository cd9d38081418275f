import ml_dtypes
import numpy as np
import pytest

import xlabench as xb
from tests.passes.programs import find, formula, program
from xlabench import passes

BF16 = ml_dtypes.bfloat16


def run(step, module):
    result = xb.optimize(module, [step])
    assert result.signature == module.signature
    return result


def convert(text, eliminate="bf16", replace_with="f32", **computations):
    return run(passes.ElementTypeConverter(eliminate, replace_with), program(text, **computations))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x: bf16[4]; r = add(x, x)", "x: bf16[4]; w = f32[4] convert(x); s = add(w, w); r = bf16[4] convert(s)"),
        (
            "x: bf16[4]; r = compare(x, x), direction=LT",
            "x: bf16[4]; w = f32[4] convert(x); r = compare(w, w), direction=LT",
        ),
        ("r = bf16[4] iota(), iota_dimension=0", "i = f32[4] iota(), iota_dimension=0; r = bf16[4] convert(i)"),
        (
            "x: bf16[4]; r = (bf16[2], s32[2]) topk(x), k=2",
            "x: bf16[4]; w = f32[4] convert(x); t = (f32[2], s32[2]) topk(w), k=2; v = get-tuple-element(t), index=0; "
            "i = get-tuple-element(t), index=1; n = bf16[2] convert(v); r = tuple(n, i)",
        ),
    ],
)
def test_converter_computes_in_the_new_type(before, after):
    assert formula(convert(before)) == formula(program(after))


@pytest.mark.parametrize(
    "text",
    [
        "x: bf16[4]; c = bf16[] constant(1); t = tuple(x, c); r = get-tuple-element(t), index=0",
        "x: bf16[4]; b = u16[4] bitcast-convert(x); r = bf16[4] convert(b)",
        'x: bf16[4]; r = bf16[4] custom-call(x), custom_call_target="mine"',
        "k = after-all(); i = (bf16[4], token[]) infeed(k); x = get-tuple-element(i), index=0; "
        "o = token[] outfeed(x, k)",
    ],
)
def test_converter_leaves(text):
    module = program(text)
    assert passes.ElementTypeConverter("bf16", "f32")(module) is module


def test_converter_converts_a_reducer_and_not_its_reduce():
    root = convert("x: bf16[4]; z = bf16[] constant(0); r = reduce(x, z), dimensions={0}, to_apply=bf16_sum").entry.root
    assert [operand.opcode for operand in root.operands] == ["parameter", "constant"]
    assert root.called_computations[0].root.operands[0].shape.text() == "f32[]"


def test_converter_draws_once_and_keeps_control_edges():
    rng = "bf16[4] rng(a, b), distribution=rng_uniform"
    result = convert(f"a: bf16[]; b: bf16[]; first = {rng}; second = {rng}, control-predecessors={{first}}")
    first, second = find(result, "rng")
    assert first.shape.element_type == second.shape.element_type == "f32"
    assert second.node.control == (first.name,)


def test_converter_with_equal_types_changes_nothing():
    module = program("x: f32[4]; r = add(x, x)")
    assert passes.ElementTypeConverter("f32", np.float32)(module) is module


def test_converter_refuses_a_type_made_from_others():
    with pytest.raises(xb.Error, match="cannot eliminate f32 from %r: this real makes it from c64"):
        convert("x: c64[4]; r = real(x)", "f32", "f64")


@pytest.mark.parametrize(
    ("text", "types"),
    [
        ("x: f32[4]; r = complex(x, x)", ("f32", "f64")),
        ("x: f32[4]; r = c64[3] fft(x), fft_type=RFFT, fft_length={4}", ("f32", "f64")),
        ("x: c64[4]; r = abs(x)", ("c64", "c128")),
        ("x: u8[4]; n = not(x); r = compare(x, n), direction=LT, type=UNSIGNED", ("u8", "u32")),
        ("x: s32[4]; i: s32[]; r = dynamic-slice(x, i), dynamic_slice_sizes={2}", ("s32", "s64")),
    ],
)
def test_converter_serves_other_kinds_of_type(text, types):
    module, result = program(text), convert(text, *types)
    arguments = [np.full(shape.dimensions, 3, shape.element_type.dtype) for shape in module.signature.parameters]
    assert result is not module
    assert xb.evaluate(result, *arguments) == xb.evaluate(module, *arguments)


class Support(passes.FloatSupport):
    def supports_operand(self, instruction, index):
        return self.supports_output(instruction)

    def supports_output(self, instruction):
        return instruction.opcode in ("add", "subtract", "reduce", "tuple", "get-tuple-element")

    def supports_mixed_precision(self, instruction):
        return instruction.opcode in ("add", "tuple", "get-tuple-element")


NORMALIZE = passes.BFloat16Normalization(Support())
MIXED = "a: f32[4]; b: bf16[4]; c: f32[4]"


def test_supported_mixing_is_unchanged():
    module = program(f"{MIXED}; s = bf16[4] add(a, b); r = f32[4] add(s, c)")
    assert NORMALIZE(module) is module


@pytest.mark.parametrize("opcode", ["multiply", "subtract"])
def test_unsupported_types_and_mixing_are_widened(opcode):
    result = run(NORMALIZE, program(f"{MIXED}; s = bf16[4] {opcode}(a, b); r = bf16[4] {opcode}(s, c)"))
    assert formula(result) == formula(
        program(
            f"{MIXED}; w = f32[4] convert(b); s = {opcode}(a, w); n = bf16[4] convert(s); m = f32[4] convert(n); "
            f"t = {opcode}(m, c); r = bf16[4] convert(t)"
        )
    )


def test_a_mixed_reduce_gets_its_own_wide_reducer():
    reduce = "reduce({}, z), dimensions={{0}}, to_apply=bf16_sum"
    text = f"x: f32[4]; y: bf16[4]; z: bf16[]; other = {reduce.format('y')}; r = f32[] {reduce.format('x')}"
    result = run(NORMALIZE, program(text))
    root = result.entry.root
    assert (root.name, [operand.opcode for operand in root.operands]) == ("r", ["parameter", "convert"])
    assert str(root.called_computations[0].body.program_shape) == "(f32[], f32[])->f32[]"
    assert str(result["other"].called_computations[0].body.program_shape) == "(bf16[], bf16[])->bf16[]"


@pytest.mark.parametrize("opcode", ["all-reduce", "cross-replica-sum"])
def test_a_mixed_all_reduce_is_widened_element_by_element(opcode):
    text = (
        f"a: f32[4]; b: bf16[4]; s = (f32[4], bf16[4]) {opcode}(a, b), to_apply=sum; r = get-tuple-element(s), index=1"
    )
    result = run(NORMALIZE, program(text))
    assert result["s"].shape.text(layout=False) == "(f32[4], f32[4])"
    assert [operand.shape.element_type for operand in result["s"].operands] == ["f32", "f32"]
    assert (result.entry.root.name, result.entry.root.shape.element_type) == ("r", "bf16")


@pytest.mark.parametrize(
    ("support", "dtype", "narrow"),
    [
        (passes.CpuFloatSupport(), "f16", {"transpose"}),
        (passes.GpuFloatSupport(), "bf16", {"transpose", "add", "dot"}),
        (passes.GpuFloatSupport(), "f8e4m3fn", {"transpose", "dot"}),
    ],
)
def test_presets(support, dtype, narrow):
    module = program(
        f"x: {dtype}[4,4]; transpose = transpose(x), dimensions={{1,0}}; add = add(x, transpose); tanh = tanh(add); "
        "dot = dot(tanh, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    )
    result = run(passes.FloatNormalization(support, dtype), module)
    assert {n for n in ("transpose", "add", "tanh", "dot") if result[n].shape.element_type == dtype} == narrow


def test_bad_options_are_named():
    with pytest.raises(xb.Error, match="needs an instance of"):
        passes.BFloat16Normalization(Support)
    with pytest.raises(xb.Error, match="narrower than f32"):
        passes.LowerPrecision("s8")
    with pytest.raises(xb.Error, match="did you mean 'total'"):
        passes.LowerPrecision(keep=["totl"])(program("x: f32[4]; total = add(x, x)"))


def test_conversions_fold_only_into_ops_that_may_mix():
    text = f"{MIXED}; w = f32[4] convert(b); s = {{}}(a, w); r = bf16[4] convert(s)"
    fold = passes.ConversionFolding(Support())
    assert formula(run(fold, program(text.format("add")))) == formula(program(f"{MIXED}; s = bf16[4] add(a, b)"))
    module = program(text.format("subtract"))
    assert fold(module) is module


def test_a_result_that_is_also_used_wide_stays_wide():
    module = program("a: f32[4]; s = add(a, a); n = bf16[4] convert(s); r = tuple(s, n)")
    assert passes.ConversionFolding(Support())(module) is module


def test_lowering_rounds_around_each_instruction_that_is_not_kept():
    module = program("x: f32[4]; a = negate(x); b = f32[2,2] reshape(a); c = abs(b); d = tanh(c); e = sine(d)")
    assert [each.name for each in passes.LowerPrecision.candidates(module)] == ["a", "c", "d", "e"]
    assert formula(run(passes.LowerPrecision("f16", keep=["d", module["e"]]), module)) == formula(
        program(
            "x: f32[4]; n = f16[4] convert(x); a = negate(n); b = f16[2,2] reshape(a); c = abs(b); "
            "w = f32[2,2] convert(c); d = tanh(w); e = sine(d)"
        )
    )


@pytest.mark.parametrize("dtype", ["f8e4m3fn", "f8e4m3fnuz", "f8e5m2"])
def test_lowering_keeps_a_masked_softmax_finite_in_a_type_without_infinities(dtype):
    @xb.computation("f32[4]")
    def softmax(x):
        z = np.where(x < 3, x, -np.inf)
        e = np.exp(z - z.max())
        return e / e.sum()

    result = xb.evaluate(run(passes.LowerPrecision(dtype), softmax), [0, 1, 2, 3])
    np.testing.assert_allclose(result, xb.evaluate(softmax, [0, 1, 2, 3]), atol=0.06)


def test_lowering_reaches_into_calls_and_rounds_around_wide_only_ops():
    module = program(
        "x: f32[4]; y = call(x), to_apply=f; r = c64[3] fft(y), fft_type=RFFT, fft_length={4}",
        f="x: f32[4]; square = multiply(x, x)",
    )
    x = np.float32([1.001, 2.003, 3.007, 4.02])
    narrow = x.astype(BF16)
    for keep, squares in (((), narrow * narrow), (("square",), (x * x).astype(BF16))):
        result = xb.evaluate(run(passes.LowerPrecision(keep=keep), module), x)
        np.testing.assert_allclose(result, np.fft.rfft(squares.astype(np.float32)), rtol=1e-6)


@pytest.mark.parametrize(
    "steps",
    [
        [passes.ElementTypeConverter("bf16", "f32")],
        [passes.ElementTypeConverter("f32", "bf16")],
        [passes.BFloat16Normalization(Support())],
        [passes.BFloat16Normalization(), passes.ConversionFolding(Support()), passes.SimplifyFPConversions()],
        [passes.ElementTypeConverter(), passes.ConversionFolding(Support()), passes.BFloat16Normalization()],
        [passes.LowerPrecision()],
        [passes.LowerPrecision(), passes.BFloat16Normalization(), passes.AlgebraicSimplifier()],
    ],
)
@pytest.mark.parametrize(("dtype", "reducer"), [("bf16", "bf16_sum"), ("f32", "sum")])
def test_a_sum_of_4096_ones(steps, dtype, reducer):
    module = program(
        f"x: {dtype}[4096]; z = {dtype}[] constant(0); r = reduce(x, z), dimensions={{0}}, to_apply={reducer}"
    )
    for count in range(len(steps) + 1):
        assert float(np.asarray(xb.evaluate(xb.optimize(module, steps[:count]), np.ones(4096)))) == 4096


@pytest.mark.parametrize("view", ["reverse(x), dimensions={0}", "copy(x)", "reshape(x)"])
def test_lowering_does_not_round_in_a_view(view):
    module = xb.parse(f"x = f32[4] parameter(0)  ROOT y = f32[4] {view}")
    assert passes.LowerPrecision()(module) is module
