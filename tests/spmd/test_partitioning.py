import re

import numpy as np
import pytest

import xlabench as xb
from xlabench.interop import conversion
from xlabench.spmd import partition

jax = pytest.importorskip("jax")
jnp, lax, P = jax.numpy, jax.lax, jax.P
AUTO, EXPLICIT = jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit

rng = np.random.default_rng(0)
X, W = rng.standard_normal((8, 16), "f4"), rng.standard_normal((16, 16), "f4")


def mesh_of(sizes=(2, 4), kind=AUTO):
    return jax.sharding.AbstractMesh(sizes, ("data", "model"), (kind,) * 2)


MESH = mesh_of()


def on(array, *spec, mesh=MESH):
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=jax.NamedSharding(mesh, P(*spec)))


def manual(mesh):
    specs = {"in_specs": (P("data", "model"), P("model")), "out_specs": P("data")}
    return jax.shard_map(lambda x, w: lax.psum(x @ w, "model"), mesh=mesh, **specs)


PROGRAMS = {
    "automatic, with a large constant": lambda: (lambda x, w: (x @ w + W[0]) - W[0], MESH),
    "manual": lambda: (manual(MESH), MESH),
    "manual on one device": lambda: (manual(mesh_of((1, 1))), mesh_of((1, 1))),
    "explicit": lambda: (
        lambda x, w: jnp.dot(x, w, out_sharding=jax.NamedSharding(mesh_of(kind=EXPLICIT), P("data"))),
        mesh_of(kind=EXPLICIT),
    ),
}


@pytest.mark.parametrize("backend", ["evaluator", "cpu", "xla-cpu"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_from_whole_arguments_to_whole_results(name, backend):
    fn, mesh = PROGRAMS[name]()
    module = xb.from_jax(fn, on(X, "data", "model", mesh=mesh), on(W, "model", mesh=mesh))
    np.testing.assert_allclose(xb.compile(module, backend)(X, W), X @ W, atol=1e-4)


@pytest.fixture(scope="module")
def product():
    return xb.from_jax(lambda x, w: x @ w, on(X, "data", "model"), on(W, "model"))


def test_a_partitioned_module_needs_no_jax_and_goes_back_to_xla(product, monkeypatch):
    module = xb.parse(str(partition(product)))
    assert repr(module.entry.root.sharding) == 'P("data", None): f32[8,16] as f32[4,16] on each device'
    np.testing.assert_allclose(xb.compile(module, "xla-cpu")(X, W), X @ W, atol=1e-4)
    monkeypatch.setattr(conversion, "jax_version", lambda: "0.1")
    np.testing.assert_allclose(xb.evaluate(module, X, W), X @ W, atol=1e-4)
    assert xb.memory(module).argument_bytes == (X.nbytes // 8 + W.nbytes // 4)
    assert [(each.kind, each.axes) for each in xb.communication(module).collectives] == [("sum", ("model",))]


def test_memory_and_cost_are_of_one_device(product):
    for backend in ("cpu", "xla-cpu"):
        memory = xb.memory(product, backend)
        assert memory.argument_bytes == X.nbytes // 8 + W.nbytes // 4 and "each of 8 devices" in repr(memory)
    assert xb.cost(product).flops < 2 * 8 * 16 * 16 / 4 and "each of 8 devices" in repr(xb.cost(product))


def test_the_builder_states_shardings():
    @xb.computation("f32[8,16]")
    def total(x):
        return xb.hlo.annotate(x, sharding=("data", None), mesh={"data": 4}).sum(0)

    assert [each.axes for each in xb.communication(total).collectives] == [("data",)]
    np.testing.assert_allclose(xb.compile(total)(X), X.sum(0), atol=1e-5)


def constrained(x):
    return 2 * lax.with_sharding_constraint(jnp.tanh(x), jax.NamedSharding(MESH, P(None, "data")))


def looping(x, w):
    return lax.scan(lambda h, _: (jnp.tanh(h @ w), None), x, length=5)[0]


@pytest.mark.parametrize(
    ("fn", "arguments", "expected", "words"),
    [
        (looping, [on(X, "data", "model"), on(W, "model")], ("all-reduce", ("model",), 256, 5, "sum"), ["set by x"]),
        (
            manual(MESH),
            [on(X, "data", "model"), on(W, "model")],
            ("all-reduce", ("model",), 256, 1, "written"),
            ["psum"],
        ),
        (
            constrained,
            [on(X, "data")],
            ("all-to-all", ("data",), 256, 1, "disagreement"),
            ['x is P("data", None)', "sharding_constraint at"],
        ),
        (
            lambda a, b: a @ b,
            [on(np.tile(X, (64, 1)), "model"), on(W, "model")],
            ("all-gather", ("model",), 1024, 1, "disagreement"),
            ['b is P("model", None)'],
        ),
        (lambda x: lax.top_k(x, 2), [on(X, "data")], ("all-gather", ("data",), 512, 1, "whole"), ["top_k"]),
    ],
)
def test_each_collective_says_why(fn, arguments, expected, words):
    sent = xb.communication(xb.from_jax(fn, *arguments))
    (found,) = sent.collectives
    assert (found.opcode, found.axes, found.bytes, found.count, found.kind) == expected
    assert all(word in found.reason for word in words), found.reason
    assert found.opcode in xb.views.html(sent)


def test_the_estimate_is_a_rings(product):
    sent = xb.communication(product, interconnect={"model": 1e9})
    assert sent.sent_bytes == 2 * 3 * 256 // 4 and sent.seconds == pytest.approx(sent.sent_bytes / 1e9)
    with pytest.raises(xb.Error, match="did you mean 'InfiniBand'"):
        xb.communication(product, interconnect="InfinyBand")


def test_a_gather_of_a_whole_large_array_comes_first():
    large, larger = np.empty((1024, 256), "f4"), np.empty((2048, 2048), "f4")
    module = xb.from_jax(lambda x, w: (w @ w, lax.top_k(x, 1)), on(large, "data"), on(larger, "data", "model"))
    first, *others = xb.communication(module).collectives
    assert first.gathers_whole_array and first.bytes == large.nbytes and first.seconds < others[0].seconds


def test_a_dump_is_read_with_its_reasons(product):
    (found,) = xb.communication(xb.compile(product, "xla-cpu").dump).collectives
    assert found.axes == ("model",) and "x is split over 'model'" in found.reason


def test_other_shardings_send_other_things(product):
    assert not xb.communication(xb.with_shardings(product, {"x": P("data"), "w": P(None, "model")})).collectives
    module = xb.with_shardings(product, mesh=(4, 2))
    assert xb.communication(module).collectives[0].bytes == 128
    np.testing.assert_allclose(xb.compile(module)(X, W), X @ W, atol=1e-4)


def test_a_sweep_over_shardings_and_meshes(product):
    choices = {"summed": {}, "apart": {"x": P("data"), "w": P(None, "model")}}
    sweep = xb.sweep(product, shardings=choices, meshes=[(2, 4), (3, 2)], progress=lambda *_: None)
    assert [row["sent_bytes"] for row in sweep.rows] == [384, None, 0, None]
    assert all("does not divide" in each.problem for each in sweep.failed) and "estimated time" in xb.views.html(sweep)
    (point,) = xb.sweep(product, X, W, meshes=[(4, 2)], progress=lambda *_: None).points
    assert 0 <= point.error < 1e-5 and point.is_estimate


def test_a_reason_follows_each_array_through_a_scan():
    def loss(weights, x):
        return lax.scan(lambda h, w: (jnp.tanh(h @ w), None), x, weights)[0].sum()

    module = xb.from_jax(jax.grad(loss), "f32[3,16,16]", "f32[64,16]")
    sent = xb.communication(xb.with_shardings(module, {"weights": (None, "data"), "x": ("data",)}, mesh={"data": 4}))
    origins = {
        pair for each in sent.collectives for pair in re.findall(r"the (\w+) at \S+ is [^:]*?set by (\w+)", each.reason)
    }
    assert origins and all((name == "weights") == (op == "squeeze") for op, name in origins), origins
