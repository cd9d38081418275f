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
