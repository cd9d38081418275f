"""The numeric contract of docs/numerics.md."""

from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import bfloat16, int4, uint4

import xlabench as xb
from tests.op_examples import run_op
from xlabench import hlo
from xlabench.evaluator import evaluate_op

NAN, INF, MIN = np.nan, np.inf, -(2**31)


@pytest.mark.parametrize(
    ("opcode", "dtype", "operands", "expected"),
    [
        ("divide", np.int32, [[7, -7, 5, MIN], [-2, 2, 0, -1]], [-3, -3, -1, MIN]),
        ("divide", uint4, [[7], [0]], [15]),
        ("remainder", np.int32, [[7, -7, 5, MIN], [-2, 2, 0, -1]], [1, -1, 5, 0]),
        ("power", np.int32, [[2, 1, -1, -1, 0, 3], [-1, -5, -3, -2, 0, 21]], [0, 1, -1, 1, 1, 1870418611]),
        ("mulhi", np.int8, [[-128, 100], [-128, -100]], [64, -40]),
        ("mulhi", np.int64, [[-(2**63), -3, 2**62], [2**63 - 1, -5, 12]], [-(2**62), 0, 3]),
        ("mulhi", np.uint64, [[2**64 - 1], [2**64 - 1]], [2**64 - 2]),
        ("add", int4, [[7], [1]], [-8]),
        ("shift-left", np.int8, [[1, 1, 1], [7, 8, -1]], [-128, 0, 0]),
        ("shift-right-logical", int4, [[-1, -1], [1, 4]], [7, 0]),
        ("shift-right-arithmetic", np.uint8, [[128, 128, 64], [1, 200, 9]], [192, 255, 0]),
        ("shift-right-arithmetic", uint4, [[8], [1]], [12]),
        ("count-leading-zeros", np.int64, [[0, 1, -1, 2**53 - 1]], [64, 63, 0, 11]),
        ("count-leading-zeros", int4, [[0, 1, -1]], [4, 3, 0]),
        ("popcnt", int4, [[-1, 5]], [4, 2]),
        ("maximum", np.float32, [[0.0, -0.0, NAN, 1], [-0.0, 0.0, 1, NAN]], [0.0, 0.0, NAN, NAN]),
        ("minimum", bfloat16, [[0.0, -0.0], [-0.0, 0.0]], [-0.0, -0.0]),
        ("sign", np.float32, [[-0.0, NAN, -3]], [-0.0, NAN, -1]),
        ("round-nearest-afz", np.float32, [[0.49999997, -2.5, -0.2, INF, 8388609]], [0, -3, -0.0, INF, 8388609]),
        ("round-nearest-even", np.float32, [[2.5, -0.5]], [2, -0.0]),
        ("logistic", np.float32, [[-INF, 0, INF, NAN]], [0, 0.5, 1, NAN]),
        ("multiply", np.float32, [[2.0**-100], [2.0**-40]], [2.0**-140]),
    ],
)
def test_edge(opcode, dtype, operands, expected):
    got = np.asarray(evaluate_op(opcode, *(np.array(x).astype(dtype) for x in operands)))
    assert got.dtype == dtype
    assert repr(got.tolist()) == repr(np.array(expected).astype(dtype).tolist())


def test_floats_saturate_on_the_way_to_integers():
    x = [NAN, INF, -INF, 1e30, -1.9, 2.0**63]
    assert run_op("s64[6] convert(f32[6])", x).tolist() == [0, 2**63 - 1, -(2**63), 2**63 - 1, -1, 2**63 - 1]
    assert run_op("u4[6] convert(f32[6])", x).tolist() == [0, 15, 0, 15, 0, 15]


def test_f64_rounds_once_to_a_narrow_float():
    just_above_a_tie = 1 + 2.0**-8 + 2.0**-40
    assert run_op("bf16[2] convert(f64[2])", [just_above_a_tie, 1e300]).tolist() == [1 + 2.0**-7, INF]


def test_mixed_floats_compute_in_the_widest_and_round_once():
    assert run_op("f32[] add(bf16[], bf16[])", 256, 1) == 257
    assert run_op("f64[] add(f32[], f32[])", 2**24, 1) == 2**24 + 1
    assert run_op("bf16[] add(bf16[], f32[])", 256, 1.001) == 258


def test_reduce_precision_rounds_to_even_and_flushes():
    text = "f32[5] reduce-precision(f32[5]), exponent_bits=5, mantissa_bits=10"
    got = run_op(text, [1 + 2.0**-11, 1 + 3 * 2.0**-11, 65520, -1e-5, NAN])
    assert repr(got.tolist()) == repr([1.0, 1 + 2.0**-9, INF, -0.0, NAN])


def test_bitcast_convert_puts_low_bits_first():
    assert run_op("u8[2] bitcast-convert(u16[])", 0x0102).tolist() == [2, 1]
    assert run_op("u8[] bitcast-convert(s4[2])", [-1, 2]) == 0x2F


def test_stochastic_convert_compares_the_fraction_with_the_bits():
    assert run_op("s8[3] stochastic-convert(f32[3], u32[3])", [1.25, -1.25, 1.25], [0, 0, 2**31]).tolist() == [2, -2, 1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(),
        lambda x: x @ x,
        lambda x: x.cumsum()[-1],
        lambda x: hlo.convolution(x[None, None], x[None, None])[0, 0, 0],
        lambda x: hlo.reduce(x, 0, lambda a, b: (a.astype("f32") + b.astype("f32")).astype("bf16")),
    ],
)
@pytest.mark.parametrize("fast_path", [True, False])
def test_narrow_sums_accumulate_in_f32(function, fast_path):
    x = np.ones(4096, bfloat16)
    assert np.asarray(xb.evaluate(xb.computation(x)(function), x, fast_path=fast_path)) == 4096


@pytest.mark.parametrize("axis", [0, 1])
def test_long_sums_do_not_drift(axis):
    x = np.full((1 << 19, 2) if axis == 0 else (2, 1 << 19), 0.1, np.float32)
    np.testing.assert_allclose(xb.evaluate(xb.computation(x)(lambda x: x.sum(axis)), x), 0.1 * (1 << 19), rtol=3e-6)


def test_converts_in_a_combiner_round_unless_it_sums_a_reduction():
    def in_bf16(function):
        return lambda a, b: function(a.astype("bf16"), b.astype("bf16")).astype("f32")

    @xb.computation("f32[2]")
    def module(x):
        numbers = {"update_window_dims": [], "inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0]}
        scattered = hlo.scatter(x[:1], [0], x[1:], in_bf16(hlo.add), index_vector_dim=1, **numbers)
        return hlo.reduce(x, 0, in_bf16(hlo.add)), hlo.reduce(x, 1, in_bf16(hlo.multiply)), scattered

    assert xb.evaluate(module, [257, 1]).leaves() == [258, 256, [256]]


def test_init_value_applies_once():
    assert run_op("s32[] reduce(s32[100], s32[]), dimensions={0}, to_apply=add_s32", [1] * 100, 5) == 105
    text = "s32[3] reduce-window(s32[1], s32[]), window={size=3 pad=2_2}, to_apply=add_s32"
    assert run_op(text, [1], 5).tolist() == [6, 6, 6]


def test_reductions_keep_the_sign_of_zero():
    text = "f32[2] reduce(f32[2,3], f32[]), dimensions={1}, to_apply="
    x = [[-0.0, 0.0, -1], [-0.0, -0.0, -0.0]]
    assert np.signbit(run_op(text + "maximum_f32", x, -INF)).tolist() == [False, True]
    assert np.signbit(run_op(text + "add_f32", x, -0.0)).tolist() == [True, True]


@pytest.mark.parametrize("opcode", ["maximum", "minimum"])
def test_extreme_of_every_mix_of_zeros_and_numbers(opcode):
    order = [-1.5, -0.0, 0.0, 1.5]
    places = np.indices((4, 4, 4)).reshape(3, -1).T
    text = f"f32[64] reduce(f32[64,3], f32[]), dimensions={{1}}, to_apply={opcode}_f32"
    got = run_op(text, np.float32(order)[places], -INF if opcode == "maximum" else INF)
    assert got.tobytes() == np.float32(order)[getattr(np, opcode).reduce(places, 1)].tobytes()


def test_a_complex_product_multiplies_by_nothing_but_its_init_value():
    x, init = np.complex64([complex(INF, 1)]), np.complex64(1 + 1j)
    module = xb.computation(x, init)(lambda x, init: hlo.reduce(x, init, hlo.multiply, [0]))
    assert complex(xb.evaluate(module, x, init)) == complex(INF, INF)


def test_cholesky_fills_only_a_failed_matrix_with_nan():
    good, bad = run_op("f32[2,2,2] cholesky(f32[2,2,2]), lower=true", [[[4, 9], [2, 5]], [[1, 0], [2, 1]]])
    assert good.tolist() == [[2, 0], [1, 2]]
    assert np.isnan(bad).all()


def test_strides_of_an_argument_do_not_move_a_sum():
    x = np.random.default_rng(0).standard_normal((300, 200), np.float32)
    sums = xb.computation(x)(lambda x: (x.sum(), x.sum(0), x.sum(1), x @ x[0]))
    for same in (np.asfortranarray(x), np.repeat(x, 2, 1)[:, ::2], x[::-1].copy()[::-1]):
        assert xb.evaluate(sums, same) == xb.evaluate(sums, x)


def test_a_cumulative_sum_costs_one_step_for_each_element():
    assert xb.cost(xb.computation("f32[8,1000]")(lambda x: x.cumsum(1))).flops == 8000
    pool = xb.computation("f32[1000]")(lambda x: hlo.reduce_window(x, 0.0, hlo.add, [4], strides=[2]))
    assert xb.cost(pool).flops == 4 * 499


def test_topk_uses_the_total_order():
    assert run_op("(f32[5], s32[5]) topk(f32[5]), k=5", [-NAN, 0.0, NAN, -0.0, 0.0])[1].tolist() == [2, 1, 4, 3, 0]


def test_bitcast_reads_both_layouts():
    assert run_op("s32[3,2]{0,1} bitcast(s32[2,3]{1,0})", [[0, 1, 2], [3, 4, 5]]).tolist() == [[0, 3], [1, 4], [2, 5]]
    assert run_op("s32[8] bitcast(s32[2,4]{1,0:T(2,2)})", np.arange(8).reshape(2, 4)).tolist() == [
        0,
        1,
        4,
        5,
        2,
        3,
        6,
        7,
    ]


def test_older_dynamic_slice_takes_one_vector_of_starts():
    text = "s32[1,2] dynamic-slice(s32[2,3], s32[2]), dynamic_slice_sizes={1,2}"
    assert run_op(text, [[0, 1, 2], [3, 4, 5]], [1, 9]).tolist() == [[4, 5]]


def test_bit_generators_give_the_published_answers():
    """The first vectors of Random123's known-answer tests, for a zero key and counter."""
    text = "(u64[{0}], u32[{1}]) rng-bit-generator(u64[{0}]), algorithm={2}"
    assert run_op(text.format(2, 2, "rng_three_fry"), [0, 0])[1].tolist() == [0x6B200159, 0x99BA4EFE]
    state, bits = run_op(text.format(3, 4, "rng_philox"), [0, 0, 0])
    assert (state.tolist(), bits.tolist()) == ([0, 1, 0], [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_fma_rounds_once(dtype):
    generator, info = np.random.default_rng(0), np.finfo(dtype)
    x, y = (np.ldexp(generator.normal(size=600), generator.integers(info.minexp, info.maxexp, 600) // 2) for _ in "xy")
    with np.errstate(all="ignore"):
        x, y = x.astype(dtype), y.astype(dtype)
        z = np.nan_to_num(-x * y * generator.choice([1, 1, 0.3, 1e-9], 600).astype(dtype))
    x[0], y[0], z[0] = info.max, 2, -info.max  # Only the product overflows.
    shape = f"f{info.bits}[600]"
    module = xb.parse("".join(f"{n} = {shape} parameter({i})\n" for i, n in enumerate("xyz")) + "r = fma(x, y, z)")
    results = xb.evaluate(module, x, y, z).value
    assert results[0] == info.max
    for *operands, result in zip(x[1:], y[1:], z[1:], results[1:]):
        if abs(result) < info.max:
            a, b, c = (Fraction(float(each)) for each in operands)
            near = [result, np.nextafter(result, dtype(np.inf)), np.nextafter(result, dtype(-np.inf))]
            errors = [abs(Fraction(float(each)) - a * b - c) for each in near]
            assert errors[0] == min(errors)


@pytest.mark.parametrize("backend", ["evaluator", "cpu", "gpu-emulator", "xla-cpu"])
@pytest.mark.parametrize("source", ["s32", "u32", "s64", "u64"])
def test_an_integer_becomes_a_narrow_float_by_way_of_f32(source, backend):
    """In f32 the first is a tie of bf16, which goes down to even, and the second one of f8e8m0fnu, which goes up."""
    if backend == "xla-cpu":
        pytest.importorskip("jax")
    module = xb.parse(
        f"x = {source}[2] parameter(0)  a = bf16[2] convert(x)  b = f8e8m0fnu[2] convert(x)  c = tuple(a, b)"
    )
    x = np.array([2**24 + 2**16 + 1, 3 * 2**28 - 1], xb.Shape.parse(f"{source}[]").element_type.dtype)
    results = xb.compile(module, backend)(x).leaves()
    assert [each.astype(float).tolist() for each in results] == [[2**24, 3 * 2**28], [2**24, 2**30]]
