"""Memory and checkpoints of layers in a `lax.scan`, beside the same model with real checkpoints."""

import re

import numpy as np
import pytest

import xlabench as xb
from xlabench.backends import find_backend

jax = pytest.importorskip("jax")
jnp = jax.numpy
io_callback = pytest.importorskip("jax.experimental").io_callback

LAYERS, ROWS, WIDE = 8, 200, 32
ARGUMENTS = [np.random.default_rng(0).standard_normal(s, np.float32) / 4 for s in [(LAYERS, 8, WIDE), WIDE, (ROWS, 8)]]
FORMS = [{}, {"reverse": True}, {"unroll": 2}, {"jitted": True}, {"accumulated": True}]


def step(checkpointed=(), jitted=False, accumulated=False, **scan_options):
    def scoped(name, function):
        wrap = any(scope.endswith(name) for scope in checkpointed)
        return jax.named_scope(name)(jax.checkpoint(function) if wrap else function)

    def loss(weights, bias, x):
        def layer(x, w):
            hidden = scoped("up", lambda x, w: jax.nn.gelu(jnp.tanh(x) @ w + bias))(x, w)
            return x + scoped("down", lambda h, w: jnp.sin(h @ w.T))(hidden, w), None

        def layers(x, weights):
            return jax.lax.scan(scoped("layer", layer), x, weights, **scan_options)[0]

        return (scoped("model", jax.jit(layers) if jitted else layers)(x, weights) ** 2).mean()

    def in_two_batches(weights, bias, x):
        return jax.lax.scan(lambda g, x: (g + jax.grad(loss)(weights, bias, x), None), 0 * weights, x.reshape(2, -1, 8))

    return xb.from_jax(in_two_batches if accumulated else jax.grad(loss, (0, 1)), *ARGUMENTS)


@pytest.mark.parametrize("backend", ["cpu", "xla-cpu"])
@pytest.mark.parametrize("form", FORMS[:4], ids=str)
def test_a_stack_counts_for_what_computes_its_rows(form, backend):
    plan = xb.memory(step(**form), backend)
    scopes, roles, stack = plan.by_scope(), plan.by_role(), LAYERS * ROWS * WIDE * 4
    assert next(iter(scopes)) == "model/layer/up" and scopes["model/layer/up"] >= 4 * stack
    assert set(scopes) <= {"", "weights", "bias", "x", "model", "model/layer", "model/layer/up", "model/layer/down"}
    assert roles["kept for the backward pass"] >= 4 * stack and "model/layer/up" in repr(plan)


@pytest.mark.parametrize(
    "scopes", [["model/layer"], ["model/layer/up"], ["model/layer/up", "model/layer/down"]], ids=str
)
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_recomputing_keeps_the_values_and_costs_what_real_checkpoints_do(form, scopes):
    given, real = step(**form), step(scopes, **form)
    foretold = xb.optimize(given, [xb.passes.Rematerialization(scopes)])
    assert xb.evaluate(foretold, *ARGUMENTS) == xb.evaluate(given, *ARGUMENTS)
    assert xb.cost(foretold).flops == pytest.approx(xb.cost(real).flops, rel=0.01)
    before, after, wanted = (xb.memory(module).peak_bytes for module in (given, foretold, real))
    assert before - after == pytest.approx(before - wanted, rel=0.1)


def test_the_advice_names_the_scanned_layer():
    given = step()
    advice = xb.rematerialize(given, xb.memory(given).peak_bytes // 5)
    assert advice.fits and advice.scopes == ("model/layer",)


def test_a_stack_that_xla_gpu_writes_asynchronously_counts_alike():
    if reason := find_backend("xla-gpu").why_unavailable():
        pytest.skip(reason)
    plan = xb.memory(step(), "xla-gpu", card="H100")
    assert plan.by_scope()["model"] < LAYERS * ROWS * WIDE * 4 < plan.by_scope()["model/layer/up"] / 4


@pytest.mark.parametrize("backend", ["cpu", "xla-cpu"])
def test_a_donated_cache_that_a_loop_updates_stays_that_argument(backend):
    def decode(cache, x):
        def token(i, state):
            cache = state[0].at[i].set(state[1])
            return cache, jnp.tanh(cache.sum(0))

        return jax.lax.fori_loop(0, 64, token, (cache, x))

    plan = xb.memory(xb.from_jax(jax.jit(decode, donate_argnums=0), "f32[64,512]", "f32[512]"), backend)
    assert plan.by_scope()["cache"] == 64 * 512 * 4 and plan.by_role()["arguments"] == plan.argument_bytes


def test_the_scope_that_holds_most_starts_open():
    *_, last = re.findall(r"<details open[^>]*><summary>.*?<b>(.*?)</b>", xb.memory(step())._repr_html_())
    assert last == "layer"


def test_a_side_effect_in_a_scanned_layer_is_not_repeated():
    calls = []

    def draw(_):
        calls.append(None)
        return np.float32(0.5), np.float32(2)

    @jax.named_scope("layer")
    def layer(x, w):
        a, b = io_callback(draw, (jax.ShapeDtypeStruct((), "f4"),) * 2, jax.lax.stop_gradient(x))
        return jnp.sin(jnp.tanh(x * w + a) + b), None

    x, weights = np.linspace(0, 1, 8, dtype="f4"), np.ones((3, 8), "f4")
    given = xb.from_jax(jax.grad(lambda x, weights: jax.lax.scan(layer, x, weights)[0].sum()), x, weights)
    again = xb.optimize(given, [xb.passes.Rematerialization("layer")])
    assert any(each.phase == "recomputed" for each in again.instructions)
    assert xb.evaluate(again, x, weights) == xb.evaluate(given, x, weights) and len(calls) == 6
