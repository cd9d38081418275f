"""Answers in the user's own layers and lines."""

import numpy as np
import pytest

import xlabench as xb
from xlabench import hlo

jax = pytest.importorskip("jax")
jnp = jax.numpy


def training_step(checkpointed=()):
    def attention(w, x):
        return jax.nn.softmax((x @ w) @ x.T) @ x

    def mlp(w, x):
        return jnp.tanh(jax.nn.gelu(x @ w) @ w) @ w

    def loss(params, x):
        for i, w in enumerate(params):
            for part in (attention, mlp):
                with jax.named_scope(f"layer_{i}"), jax.named_scope(part.__name__):
                    is_chosen = f"layer_{i}" in checkpointed or f"layer_{i}/{part.__name__}" in checkpointed
                    x += (jax.checkpoint(part) if is_chosen else part)(w, x)
        return (x * x).mean()

    return xb.from_jax(jax.grad(loss), ["f32[256,256]"] * 6, "f32[2048,256]")


def test_memory_rolls_up_by_scope_and_role():
    plan = xb.memory(training_step())
    parts, roles = plan.by_scope(2), plan.by_role()
    assert sum(parts.values()) == sum(roles.values()) == sum(plan.by_line().values()) == plan.peak_bytes
    assert parts["params"] == 6 * 256 * 256 * 4 and parts["layer_2/attention"] >= 2048 * 2048 * 4
    assert max(roles, key=roles.get) == "kept for the backward pass"
    assert "layer_0–5" in plan._repr_html_() and "layer_0–5" in repr(plan)


def test_real_checkpoints_give_the_peak_that_was_foretold():
    step = training_step()
    before = xb.memory(step)
    advice = xb.rematerialize(step, 0.7 * before.peak_bytes)
    assert advice.fits and 0 < len(advice.scopes) < 12 and 0 < advice.extra_flops < xb.cost(step).flops / 3
    real = xb.memory(training_step(advice.scopes))
    assert real.peak_bytes == pytest.approx(advice.peak_bytes, rel=0.15)
    assert before.compare(real).peak_bytes == sum(before.compare(real).by_scope(1).values()) < 0
    assert "jax.checkpoint" in advice._repr_html_()


def test_what_cannot_fit_says_what_does():
    advice = xb.rematerialize(training_step(), 1000)
    assert not advice.fits and advice.peak_bytes < advice.before.peak_bytes and "At best" in repr(advice)
    assert xb.rematerialize(training_step(), 1 << 40).scopes == ()
    with pytest.raises(xb.Error, match="positive number of bytes"):
        xb.rematerialize(advice.module, "8GB")


def test_recomputing_changes_no_value():
    def loss(w, x):
        for i in range(3):
            with jax.named_scope(f"layer_{i}"):
                x = jnp.where(x > 0, jnp.tanh(x @ w), x)
        return x.sum()

    step = xb.from_jax(jax.grad(loss), "f32[4,4]", "f32[3,4]")
    w, x = np.random.default_rng(0).standard_normal((2, 4, 4), np.float32)
    again = xb.optimize(step, ["rematerialization(scopes='layer_*')"])
    assert {each.scope for each in again.entry.instructions if each.phase == "recomputed"} == {
        f"layer_{i}" for i in range(3)
    }
    assert xb.evaluate(again, w, x[:3]) == xb.evaluate(step, w, x[:3])
    with pytest.raises(xb.Error, match="did you mean 'layer_"):
        xb.optimize(step, ["rematerialization(scopes='layr_1')"])


def normalized(x):
    for name in ("first", "second"):
        with jax.named_scope(name):
            x = 30 * x / jnp.sqrt((x * x).mean(-1, keepdims=True)) + x.std()
    return x


def test_precision_foretells_the_cast_model():
    x = 20 * np.random.default_rng(0).standard_normal((4, 512), np.float32)
    report = xb.precision(xb.from_jax(normalized, x), x, dtype="f16")
    exact, cast = np.asarray(report.reference), np.asarray(normalized(jnp.asarray(x, "float16")), np.float64)
    assert report.error == pytest.approx(np.linalg.norm(cast - exact) / np.linalg.norm(exact), rel=0.1)
    assert not any(each.overflows for each in report.instructions) and set(report.by_scope(1)) == {"first", "second"}


def test_a_sum_that_the_user_divides_overflows_and_is_the_line_to_edit():
    def summed(x):
        with jax.named_scope("norm"):
            total = (x * x).sum()
            return x / (total / 512)

    x = np.full(512, 20, np.float32)
    report = xb.precision(xb.from_jax(summed, x), x, dtype="f16")
    assert "leave no NaN" in report.warnings[0] and report.lines[0].overflows
    kept = report.keep_f32(0.01)
    assert (kept.scopes, kept.lines[0].text, kept.lines[0].ops) == (("norm",), "total = (x * x).sum()", ("reduce_sum",))


def test_a_metric_takes_the_place_of_the_error():
    module = xb.from_jax(lambda x: {"loss": ((x + 64) - 64).sum()}, "f32[8]")
    x = np.full(8, 0.1, np.float32)
    report = xb.precision(module, x, metric=lambda got, want: got["loss"] - want["loss"])
    assert report.error == pytest.approx(0.8) and report.keep_f32(0.01).error <= 0.01


def test_a_result_of_only_nans_has_no_error():
    with pytest.raises(xb.Error, match="only NaNs"):
        xb.precision(xb.computation("f32[2]")(lambda x: hlo.log(x)), [-1, -2])


def test_samples_and_native_code_give_the_error_of_the_whole(monkeypatch):
    monkeypatch.setattr("xlabench.investigate.accuracy.trials._WORTH_COMPILING", 0)
    report = xb.precision(xb.computation("f32[2,200,96]", "f32[96,300]")(lambda x, w: hlo.tanh(x @ w / 16)))
    assert report.instructions[-1].total == pytest.approx(report.error, rel=0.1)
    assert report.instructions[0].own == pytest.approx(report.instructions[0].total, rel=0.01)


def test_an_interrupted_search_gives_its_best_answer_so_far():
    calls = []

    def metric(got, want):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return np.abs(got - want).max()

    module = xb.computation("f32[8]")(lambda x: hlo.tanh((x + 64) - 64) * 2 + 1)
    kept = xb.precision(module, metric=metric).keep_f32(0.02)
    assert kept.reachable and not kept.is_minimal and "fewer may do" in repr(kept)


@pytest.mark.parametrize(
    ("function", "value", "opcode", "cause"),
    [
        (lambda a, b: a * a - b * b, 0.1, "subtract", "a fused multiply-add"),
        (lambda a, b: jnp.exp(-95 * a) * b, 1, "exponential", "a subnormal flushed to zero"),
        (lambda a, b: (a + 12582912.0) - 12582912.0 + 0 * b, 0.3, "add", "the pass algsimp"),
    ],
)
def test_two_backends_name_the_first_instruction_that_differs(function, value, opcode, cause):
    x = np.full(16, value, np.float32)
    if np.array_equal(jax.jit(function)(x, x), xb.evaluate(xb.from_jax(function, x, x), x, x)):
        pytest.skip("this XLA does not take that liberty")
    found = xb.compare_backends(xb.from_jax(function, x, x), x, x, seconds=0).first_difference
    assert (found.backend, found.instruction.opcode) == ("xla-cpu", opcode)
    assert found.because == (cause,)


def test_shrinking_makes_arrays_smaller():
    module = xb.computation("f32[48,32]", "f32[32,16]")(lambda x, w: hlo.tanh(x @ w).reshape(96, 8)[:40] + 1)

    def fails(smaller):
        return any(
            each.opcode == "dot" and each.operands[0].shape.dimensions[1] > 2 for each in smaller.entry.instructions
        )

    assert [each.dimensions for each in xb.shrink(module, fails).signature.parameters] == [(1, 3), (3, 1)]


@pytest.mark.parametrize(
    ("dtype", "fill", "overflows"), [("bf16", None, False), ("f16", None, False), ("f16", -1e9, True)]
)
def test_a_mask_overflows_only_if_the_cast_models_would(dtype, fill, overflows):
    def masked(x):
        return jax.nn.softmax(jnp.where(x[:, :1] > 0, x, fill or jnp.finfo(x.dtype).min))

    x = np.random.default_rng(0).standard_normal((8, 8), np.float32)
    report = xb.precision(xb.from_jax(masked, x), x, dtype=dtype)
    assert any(each.overflows for each in report.instructions) == overflows
    assert (report.error < 0.01) == (not overflows)


def test_a_gradient_that_is_exactly_zero_is_not_the_worst_line():
    def loss(bias, x):
        return (jax.nn.softmax(x + bias[:, None]) * x).sum()

    bias, x = np.ones(8, np.float32), np.random.default_rng(0).standard_normal((8, 64), np.float32)
    report = xb.precision(xb.from_jax(jax.grad(loss, (0, 1)), bias, x), bias, x)
    assert max(each.total for each in report.instructions) > 1e9 and report.lines[0].own < 0.1
