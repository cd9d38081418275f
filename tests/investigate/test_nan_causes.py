import numpy as np
import pytest

import xlabench as xb
from tests.investigate.test_first_nan import ADD, f32, program
from xlabench import hlo
from xlabench.backends.reference import EvaluatorBackend
from xlabench.investigate.nan import loops


def test_a_fused_multiply_add_is_named():
    a = np.random.default_rng(0).standard_normal(64, np.float32)
    module = xb.computation("f32[64]", "f32[64]")(lambda a, b: hlo.sqrt(a * a - b * b))
    assert xb.first_nan(module, a, a, backend="evaluator") is None
    nan = xb.first_nan(module, a, a)
    assert (nan.instruction.opcode, nan.because) == ("sqrt", ("a fused multiply-add",))


def test_a_flushed_subnormal_is_named():
    @xb.computation("f32[2]", "f32[2]")
    def entropy(p, logits):
        e = hlo.exponential(logits - logits.max())
        return p * hlo.log(e / e.sum())

    nan = xb.first_nan(entropy, f32(1, 0), f32(0, -95))
    assert (nan.equation, nan.because) == ("multiply(0, -inf) = nan", ("a subnormal flushed to zero",))
    assert (nan.cause.opcode, nan.zero.equation) == ("log", "exponential(-95) = 0")


def test_excess_precision_is_named():
    module = xb.computation("bf16[]", "bf16[]")(lambda x, y: hlo.sqrt((x - y) - x))
    assert xb.first_nan(module, 256, 0.25).because == ("excess precision",)


def test_a_pass_is_named_for_a_backend(monkeypatch):
    unsafe = xb.passes.AlgebraicSimplifier(unsafe=True)
    monkeypatch.setattr("xlabench.passes.pipeline.default_passes", lambda target: [xb.passes.CSE(), unsafe])
    module = xb.computation("f32[]")(lambda x: hlo.sqrt((x + 12582912.0) + -12582912.0))
    assert xb.first_nan(module, -0.25, backend="evaluator") is None
    assert xb.first_nan(module, -0.25, backend="cpu").because == ("the pass algsimp",)


def test_a_strict_nan_needs_no_excuse():
    assert xb.first_nan(xb.computation("f32[2]")(lambda x: hlo.sqrt(x * x - 4)), f32(1, 3)).because == ()


def test_a_zero_divisor_is_followed_back_to_the_argument():
    module = xb.computation("f32[2,3]")(lambda x: x / hlo.sqrt((x * x).sum(axis=1, keepdims=True)))
    nan = xb.first_nan(module, f32([0, 1, 2], [0, 0, 0]))
    assert (nan.index, nan.zero.instruction.opcode, nan.zero.index) == ((1, 0), "parameter", (1, 0))


@pytest.mark.parametrize(
    ("middle", "index"),
    [
        ("f32[1,1,4] convolution(logs, ones), window={size=2 pad=0_1}, dim_labels=bf0_oi0->bf0", 2),
        ("f32[1,1,4] reduce-window(logs, zero), window={size=1x1x2 pad=0_0x0_0x0_1}, to_apply=sum", 2),
        ("f32[1,1,4] sort(logs), dimensions={2}, is_stable=true, to_apply=less", 3),
        (
            "f32[1,1,4] scatter(logs, at, one), update_window_dims={0,1}, inserted_window_dims={2},"
            " scatter_dims_to_operand_dims={2}, index_vector_dim=0, to_apply=sum",
            3,
        ),
    ],
)
def test_the_element_is_kept(middle, index):
    less = "less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = pred[] compare(a, b), direction=LT }"
    module = program(
        f"""x = f32[1,1,4] parameter(0)
        logs = f32[1,1,4] log(x)
        zero = f32[] constant(0)
        ones = f32[1,1,2] constant({{{{{{1, 1}}}}}})
        at = s32[1] constant({{1}})
        one = f32[1,1] constant({{{{1}}}})
        middle = {middle}
        ROOT last = f32[1,1,1] slice(middle), slice={{[0:1], [0:1], [{index}:{index + 1}]}}""",
        f"{ADD}\n{less}",
    )
    assert xb.first_nan(module, f32([[-1, 1, 2, -2]])).index == (0, 0, 3)


def test_a_long_loop_is_traced_only_where_it_goes_wrong(monkeypatch):
    @xb.computation("f32[4]")
    def diverging(x):
        return hlo.while_(lambda i, w, d: i < 3000, lambda i, w, d: (i + 1, w * 1.1, w - w), (0, x, x))[2]

    traced, call = [], loops.FastForward.call
    monkeypatch.setattr(loops, "_WORK_IN_THE_EVALUATOR", 0)
    monkeypatch.setattr(loops.FastForward, "call", lambda *a, **k: traced.append(a[1]) or call(*a, **k))
    w, steps = np.float32(4), 0
    with np.errstate(over="ignore"):
        while np.isfinite(w):
            w, steps = w * np.float32(1.1), steps + 1
    nan = xb.first_nan(diverging, f32(1, 2, 4, 3), backend="evaluator")
    assert (nan.infinity.iteration, nan.infinity.index, nan.iteration) == (steps - 1, (2,), steps)
    assert traced.count(nan.instruction.computation.name) < 10
    assert max(size for sizes in nan.growth.largest.values() for size in sizes if size < np.inf) > 1e38
    assert "largest magnitude" in nan._repr_html_()


def test_the_device_is_named():
    module = xb.computation("f32[]")(lambda x: hlo.all_reduce(hlo.log(x), hlo.add))
    nan = xb.first_nan(module, [1, 2, -3], replicas=3)
    assert (nan.instruction.opcode, nan.device) == ("log", 2) and "on device 2" in repr(nan)


def test_the_backward_pass_and_the_scope_are_named():
    jax = pytest.importorskip("jax")

    def loss(x):
        with jax.named_scope("norm"):
            return jax.numpy.linalg.norm(x)

    nan = xb.first_nan(xb.from_jax(jax.grad(loss), "f32[2]"), f32(0, 0))
    assert (nan.scope, nan.phase, nan.source.line) == ("norm", "backward", loss.__code__.co_firstlineno + 2)


def test_an_op_without_a_rule_is_probed_for_the_nan_that_it_passes_on():
    module = program("""x = f32[2,4] parameter(0)  y = f32[2,4] parameter(1)
      early = f32[2,4] sqrt(x)  late = f32[2,4] log(y)  both = f32[2,4] add(early, late)
      spectrum = c64[2,3] fft(both), fft_type=RFFT, fft_length={4}
      ROOT second = c64[1,3] slice(spectrum), slice={[1:2], [0:3]}""")
    nan = xb.first_nan(module, f32([1, -1, 1, 1], [1, 1, 1, 1]), f32([1, 1, 1, 1], [1, 1, -1, 1]))
    assert (nan.instruction.name, nan.index) == ("late", (1, 2))


def test_a_nan_of_a_backends_own_kernels_is_found_by_watching_them():
    module = program("x = f32[2] parameter(0)  y = f32[2] negate(x)  ROOT r = f32[2] sqrt(y)")

    class Faulty(EvaluatorBackend):
        name = "faulty"

        def build(self, module, options, defaults):
            return super().build(xb.replace_instruction(module, "y", lambda x: x), options, defaults)

    nan = xb.first_nan(module, f32(0, -4), backend=Faulty())
    assert (nan.instruction.name, nan.index, nan.because) == ("r", (1,), ("the kernels of faulty",))
