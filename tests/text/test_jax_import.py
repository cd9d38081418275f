import numpy as np
import pytest

import xlabench as xb

jax = pytest.importorskip("jax")
TABLE = np.random.default_rng(0).standard_normal(50).astype(np.float32)


def model(weights, x, unused):
    return {"out": weights["scale"] * x + TABLE}


@pytest.mark.parametrize(("wrap", "optimized"), [(lambda f: f, False), (lambda f: f, True), (jax.jit, False)])
def test_constants_stay_whole_and_each_leaf_is_a_parameter(wrap, optimized):
    module = xb.from_jax(wrap(model), {"scale": np.float32(2)}, "f32[50]", np.int32(0), optimized=optimized)
    assert module.signature.text(layout=False) == "(f32[], f32[50], s32[])->f32[50]"
    np.testing.assert_allclose(xb.evaluate(xb.parse(str(module)), 2, np.ones(50), 0), 2 + TABLE, atol=1e-6)


def test_source_lines_are_the_users():
    source = xb.from_jax(model, {"scale": 2.0}, TABLE, 0).entry.root.source
    assert (source.file, source.line) == (__file__, model.__code__.co_firstlineno + 1)
    sources = {i.source.file for i in xb.from_jax(jax.lax.neg, TABLE).entry.instructions if i.source}
    assert sources == {__file__}


def test_static_arguments_and_lowered_functions():
    power = jax.jit(lambda x, n: x**n, static_argnums=1)
    for module in (xb.from_jax(power, np.float32(1), 3), xb.from_jax(power.lower(np.float32(1), 3))):
        assert np.asarray(xb.evaluate(module, 2)) == 8


def test_a_function_that_cannot_be_traced():
    with pytest.raises(xb.Error, match="JAX cannot trace model"):
        xb.from_jax(model, {}, TABLE, 0)


BACKENDS = pytest.mark.parametrize("backend", ["evaluator", "cpu"])
PARAMS = {"w": np.float32([1, 2]), "b": np.float32([10, 20])}


@BACKENDS
def test_pytrees_go_in_and_come_out(backend):
    module = xb.from_jax(
        lambda params, scale: {"y": (params["w"] - params["b"]) * scale, "none": None}, PARAMS, scale=2.0
    )
    run = xb.compile(module, backend)
    for arguments in (PARAMS, 2), (PARAMS, {"scale": 2}), (PARAMS["b"], PARAMS["w"], 2):
        tree = run(*arguments).tree
        assert (tree["y"].tolist(), tree["none"]) == ([-18, -36], None)
    assert [each.label for each in module.entry.parameters] == ["params['b']", "params['w']", "scale"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"W": PARAMS["w"], "b": PARAMS["b"]}, r"without params\['W'\], and params\['w'\] is missing"),
        ((PARAMS["w"], PARAMS["b"]), r"params should hold \['b'\], \['w'\]"),
        ({"w": np.ones(3), "b": PARAMS["b"]}, r"\(params\['w'\]\): expected f32\[2\]"),
    ],
)
def test_another_pytree_is_refused(given, message):
    module = xb.optimize(xb.from_jax(lambda params: params["w"] - params["b"], PARAMS))
    with pytest.raises(xb.Error, match=message):
        xb.compile(module)(given)


def test_the_text_of_a_function_still_knows_its_keys():
    module = xb.parse(str(xb.from_jax(lambda params: params["w"] - params["b"], PARAMS)))
    assert np.asarray(xb.evaluate(module, PARAMS)).tolist() == [-9, -18]
    with pytest.raises(xb.Error, match=r"takes params\['b'\] where it was given \['W'\]"):
        xb.evaluate(module, {"W": PARAMS["w"], "b": PARAMS["b"]})


def test_a_lowered_function_takes_the_argument_that_jax_dropped():
    module = xb.from_jax(jax.jit(lambda params: params["w"] * 2).lower(PARAMS))
    assert xb.evaluate(module, PARAMS).tree.tolist() == [2, 4]


def test_donation_survives_an_unused_argument():
    assert xb.from_jax(jax.jit(lambda x, unused: x + 1, donate_argnums=0), "f32[4]", "f32[]").donated == {0}


@BACKENDS
def test_typed_keys_are_arguments(backend):
    key = jax.random.key(7)
    got = xb.compile(xb.from_jax(lambda key: jax.random.normal(key, (8,)), key), backend)(key)
    np.testing.assert_allclose(got, jax.random.normal(key, (8,)), rtol=1e-5)


@BACKENDS
@pytest.mark.parametrize("ordered", [False, True])
def test_host_callbacks_are_called(backend, ordered, capsys):
    from jax.experimental import io_callback

    seen = []

    def step(x, i):
        jax.debug.callback(lambda i: seen.append(int(i)), i, ordered=ordered)
        return io_callback(lambda x: np.asarray(x) + 1, x, x, ordered=ordered), None

    def function(x):
        jax.debug.print("start {}", x[0], ordered=ordered)
        return jax.pure_callback(np.sort, x, jax.lax.scan(step, x, np.arange(3))[0])

    result = xb.compile(xb.from_jax(function, "f32[2]"), backend)([5, 1])
    assert (result.tree.tolist(), seen, capsys.readouterr().out) == ([4, 8], [0, 1, 2], "start 5.0\n")


def test_a_flax_model_has_its_layers_and_the_users_lines():
    linen = pytest.importorskip("flax.linen")

    class Net(linen.Module):
        @linen.compact
        def __call__(self, x):
            return linen.Dense(2, name="head")(linen.LayerNorm()(x))

    x = np.ones((1, 3), np.float32)
    variables = Net().init(jax.random.key(0), x)
    module = xb.from_jax(Net().apply, variables, x)
    (dot,) = (each for each in module.entry.instructions if each.opcode == "dot")
    assert (dot.scope, dot.source.file) == ("Net/head", __file__) and "linen.Dense" in dot.source_text
    np.testing.assert_allclose(xb.evaluate(module, variables, x).tree, Net().apply(variables, x), atol=1e-6)


def test_a_step_under_nnx_jit_gives_the_model_that_it_updates():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # It lags behind the newest jax.

    def step(model, x):
        loss, gradient = nnx.value_and_grad(lambda model: model(x).sum())(model)
        model.kernel[...] -= gradient["kernel"][...]
        return loss

    model, x = nnx.Linear(3, 2, rngs=nnx.Rngs(0)), np.ones((4, 3), np.float32)
    before = np.asarray(model.kernel[...])
    module = xb.from_jax(nnx.jit(step, donate_argnums=0), model, x)
    loss, updated = xb.evaluate(module, model, x).tree
    np.testing.assert_allclose(loss, 4 * before.sum(), rtol=1e-5)
    np.testing.assert_allclose(updated.kernel[...], before - 4, rtol=1e-5)
    assert module.entry.parameters[1].label.startswith("model.kernel") and "input_output_alias" in str(module)
    static = xb.from_jax(nnx.jit(lambda model, x, _: step(model, x), static_argnums=2), model, x, "name")
    assert xb.cost(static).flops == xb.cost(module).flops
