"""The workbench with XLA as its backend, and as the partitioner of a sharded program."""

import re

import pytest

import xlabench as xb
from tests.views.checks import Page
from tests.widgets.driving import PATIENCE, click, region
from tests.widgets.test_background import status, until
from xlabench.interop.worker import WORKER, XlaError

pytest.importorskip("jax")

activation = xb.computation("f32[32,32]", "f32[32,32]")(lambda a, b: xb.hlo.tanh(a / 4 + b) * xb.hlo.exponential(a))
product = xb.computation("f32[256,256]", "f32[256,256]")(lambda x, w: x @ w)


def test_xlas_passes_are_listed_stepped_to_and_switched(open_bench):
    bench = open_bench(activation).wait(PATIENCE)
    click(bench, "set", "backend", "xla-cpu")
    figures, compiled = bench.figures, xb.compile(activation, "xla-cpu")
    assert str(bench.module) == str(compiled.module) and figures["peak_bytes"] == compiled.memory.peak_bytes
    assert figures["time"].median > 0 and figures["error"].relative < 1e-5
    assert re.search(r"simplification algsimp [\d.]+ .s ?\d+ idle", region(bench, "controls").text)
    assert "define " in region(bench.update(tab="code"), "view").text
    assert "Live at the peak" in region(bench.update(tab="memory"), "view").text
    click(bench.update(tab="hlo"), "stage", "algsimp")
    assert "multiply(" in region(bench, "view").text and "after all of xla-cpu's passes" in region(bench, "strip").text
    click(bench, "toggle", "algsimp", False)
    assert bench.state.stage is None and "algsimp off" in region(bench, "controls").text
    assert bench.toggle("algsimp").figures["time"] is figures["time"]
    assert bench.toggle("fusion").figures["kernels"] > figures["kernels"]
    assert bench.update(backend="cpu").state == open_bench(activation).state


@pytest.mark.parametrize(
    "settings",
    [
        {"backend": "xla-cpu", "off": "fusion", "precision": "bf16", "flags": {"xla_allow_excess_precision": False}},
        {"backend": "xla-cpu", "stage": "algsimp"},
        {"mesh": {"data": 2}, "shardings": {"a": ("data",)}},
    ],
)
def test_the_code_reproduces_it(open_bench, settings):
    bench = open_bench(activation, **settings)
    lines, _, call = bench.code.rpartition("\nxb.Workbench")
    scope = {"xb": xb, "module": activation, "arguments": (), "open_bench": open_bench}
    exec(lines, scope)
    assert str(scope["program"]) == str(bench.module) and eval("open_bench" + call, scope).state == bench.state


def test_slips_and_aborts_leave_the_last_good_view(open_bench, monkeypatch):
    bench = open_bench(activation, backend="xla-cpu")
    good = region(bench, "view").text
    with pytest.raises(xb.Error, match="did you mean 'algsimp'"):
        bench.toggle("algsimpl")
    click(bench, "flag", "", "--xla_cpu_enable_fast_mat=true")
    assert "did you mean 'xla_cpu_enable_fast_math'" in region(bench, "problem").text
    assert region(bench, "view").text == good and "algsimp" in region(bench, "controls").text
    click(bench, "unflag", "xla_cpu_enable_fast_mat")

    def abort(*arguments, **keywords):
        raise XlaError("XLA crashed (Aborted)")

    with monkeypatch.context() as patch:
        patch.setattr(WORKER, "call", abort)
        assert "Aborted" in region(bench.toggle("cse"), "problem").text and "cse off" in region(bench, "controls").text
    assert region(bench.toggle("cse"), "problem").text == "" and region(bench, "view").text == good


def test_cancel_stops_a_compile(open_bench):
    bench = open_bench(activation, backend="xla-cpu").wait(PATIENCE)
    WORKER.stop()  # The next compile waits for a new process, which is long enough to be cancelled.
    bench.toggle("dce")
    until(lambda: "Compiling for xla-cpu" in status(bench))
    bench.cancel()
    assert "Cancelled before" in region(bench, "problem").text
    click(bench, "resume")
    assert region(bench, "problem").text == ""


@pytest.mark.parametrize("backend", ["cpu", "xla-cpu"])
def test_the_mesh_and_the_shardings_are_controls(open_bench, backend):
    bench = open_bench(product, backend=backend)
    whole = bench.figures["peak_bytes"]
    click(bench, "mesh", "", "data=2")
    click(bench, "sharding", "x", 'P("data", None)')
    figures = bench.figures
    assert figures["collectives"] == 0 and figures["peak_bytes"] < whole and figures["error"].relative < 1e-5
    assert 'P(None, "data")' in region(bench, "controls").values("value")
    bench.set_sharding("x", (None, "data")).set_sharding(1, ("data", None))
    assert (bench.figures["collectives"], bench.figures["sent_bytes"]) == (1, 256 * 256 * 4)
    assert "all-reduce" in region(bench.update(tab="collectives"), "view").text
    assert "split over data" in region(bench.update(tab="graph", color="sharding"), "view").text
    click(bench, "axis", "data", "3")
    assert "does not divide" in region(bench, "problem").text
    click(bench, "axis", "data", "256")
    assert bench.figures["sent_bytes"] == 256 * 256 * 4 * 2 * 255 // 256
    for tab in ("hlo", "graph", "memory", "collectives"):
        bench.update(tab=tab).wait(PATIENCE)
        assert "⚠" not in Page("".join(bench._sent.values())).text
    click(bench, "unshard")
    assert bench.figures["peak_bytes"] == whole


def test_a_program_with_a_typed_key_can_still_be_given_a_mesh(open_bench):
    jax = pytest.importorskip("jax")
    module = xb.from_jax(lambda key, x: x * jax.random.normal(key, x.shape), jax.random.key(0), "f32[4]")
    bench = open_bench(module, backend="evaluator").wait(PATIENCE)
    assert "Shardings" not in bench._repr_mimebundle_()[0]["text/html"]
    click(bench, "mesh", "", "data=2")
    assert "Shardings" in bench.wait(PATIENCE)._repr_mimebundle_()[0]["text/html"]
