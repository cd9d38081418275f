"""What each control of the workbench does."""

import dataclasses
import pickle
import re
import types
from collections.abc import Mapping

import numpy as np
import pytest

import xlabench as xb
from tests.views.checks import ATTACK, Page
from tests.views.test_programs import chain, hostile_module, layered
from tests.widgets.driving import PATIENCE, activation, click, region
from xlabench import hlo
from xlabench.backends import BACKENDS
from xlabench.backends.reference import EvaluatorBackend
from xlabench.widgets.state import CHOICES

TABS = CHOICES["tab"]


class Toy(EvaluatorBackend):
    name, runs_any_target = "toy", False

    def passes(self, options):
        return [xb.passes.AlgebraicSimplifier()]


def test_a_toggle_changes_the_hlo_and_the_figures(open_bench):
    bench = open_bench(activation)
    fused = bench.figures
    assert str(bench.module) == str(xb.optimize(activation))
    assert fused["peak_bytes"] == xb.memory(bench.module).peak_bytes and fused["error"].relative < 1e-6
    click(bench, "toggle", "fusion", False)
    apart = bench.figures
    assert "fusion" not in str(bench.module) and (fused["kernels"], apart["kernels"]) == (1, 4)
    assert apart["peak_bytes"] > fused["peak_bytes"] and apart["time"] is not fused["time"]
    assert "Kernels 4 ▲ 3 (4×)" in region(bench, "strip").text
    assert "removed" in region(bench, "view").text
    assert bench.toggle("Fusion").figures["time"] is fused["time"]  # A state already seen is not run again.
    bench.toggle("fusion", False).pin().toggle("fusion")
    assert "Kernels 1 ▼ 3 (75%)" in region(bench, "strip").text


def test_a_layout_changes_the_picture_but_not_the_values(open_bench):
    a = np.arange(1024, dtype=np.float32).reshape(32, 32)
    bench = open_bench(activation, np.zeros((32, 32)), a, tab="layout")
    a[:] = 0  # The workbench has its own copy.
    assert "line 0 0 0,0 1 0,1" in region(bench, "view").text
    click(bench, "layout", "b", "{0,1}")
    assert "line 0 0 0,0 32 1,0" in region(bench, "view").text
    assert str(bench.module["activation/b"].shape.layout) == "{0,1}"
    assert bench.figures["error"].mismatched == 0
    assert bench.set_layout("b", None).state.layouts == {}


def test_image_presets_follow_the_convolution(open_bench):
    module = xb.computation("f32[2,8,8,3]", "f32[3,3,3,4]")(lambda x, k: hlo.convolution(x, k, "b01f_01io->b01f"))
    bench = open_bench(module, target="gpu")
    click(bench, "preset", "NCHW")
    assert bench.state.layouts == {"x": "{2,1,3,0}", "k": "{1,0,2,3}", "result": "{2,1,3,0}"}
    assert bench.figures["copies"] == 0
    click(bench, "preset", "NHWC")
    assert bench.state.layouts["x"] == "{3,2,1,0}" and bench.figures["copies"] == 0
    click(bench, "preset", "")
    assert bench.figures["copies"] > 0 and bench.state == open_bench(module, target="gpu").state


def test_precision_shows_as_error_in_the_strip_and_the_graph(open_bench):
    bench = open_bench(activation, precision="bf16", tab="graph", color="error", off="fusion")
    assert 1e-4 < bench.figures["error"].relative < 0.1
    errors = bench._session.scene().run(bench._session.experiments.errors(bench.module))
    assert errors[bench.module.entry.root.path].total == pytest.approx(bench.figures["error"].relative, rel=0.2)
    assert 1e-4 < errors[bench.module["a"].users[0].path].own < 2**-8  # The convert's own rounding.
    view = region(bench.toggle("fusion").update(flipped=[bench.module.entry.root.path]), "view")
    assert "relative error against f64" in view.text and "add the most error" in view.text
    assert re.search(r"fusion \S+ f32\[32,32\]\{1,0\} · 0\.\d+%", view.text)


def test_the_stepper_shows_each_stage_and_its_diff(open_bench):
    bench = open_bench(activation)
    click(bench, "stage", None, "0")
    assert bench.module is activation
    click(bench, "stage", "algsimp")
    assert len(bench.module.entry.instructions) == 6 and "3 removed" in region(bench, "view").text
    controls = region(bench, "controls").text
    assert (
        "algsimp −3" in controls and "call-inliner idle" in controls and " × 1" in controls and "fusion −3" in controls
    )
    click(bench, "step", None, "-1")
    assert bench.module is activation
    assert bench.update(stage="algsimp").toggle("algsimp").state.stage is None


def test_options_and_the_order_of_passes(open_bench):
    bench = open_bench(activation, passes=["dce", "algsimp", "dce", "constant_folding"], off="dce#2")
    click(bench, "option", "algsimp unsafe", True)
    click(bench, "option", "constant_folding max_elements", "7")
    click(bench, "move", "dce", "1")
    click(bench, "add", "", "cse")
    assert list(bench.state.pipeline) == ["algsimp", "dce", "constant_folding", "cse"]
    assert bench.state.rows["algsimp"].unsafe and bench.state.rows["constant_folding"].max_elements == 7
    click(bench, "option", "constant_folding max_elements", "many")
    assert "is an integer, not 'many'" in region(bench, "problem").text


def test_a_selection_shows_in_every_tab_and_follows_the_passes(open_bench):
    bench = open_bench(activation)
    bench.wait(PATIENCE)
    click(bench, "search", "", "TANH.")
    fusion = bench.module.entry.root
    inner = next(each for each in fusion.called_computations[0].instructions if each.opcode == "tanh")
    assert "driving.py" in region(bench, "inspector").text
    for tab, expected in {"hlo": inner, "graph": inner, "memory": fusion, "timings": fusion}.items():
        assert set(region(bench.update(tab=tab), "view").values("data-i", "on")) == {expected.path}
    for tab, expected in {"values": inner, "layout": inner, "code": fusion}.items():
        assert expected.path in region(bench.update(tab=tab), "view").values("data-i")
    assert region(bench.update(tab="hlo", stage="input"), "view").values("data-i", "on") == ["activation/tanh.1"]


def test_the_same_search_goes_on_to_the_next_match(open_bench):
    bench = open_bench(activation, stage="input").wait(PATIENCE)
    found = []
    for _ in range(3):
        click(bench, "search", "", "multiply")
        found.append(bench.state.selected.partition("/")[2])
    assert found == ["multiply.1", "multiply.2", "multiply.1"]


def test_the_values_of_an_instruction_and_their_bits(open_bench):
    bench = open_bench(activation, np.ones((32, 32)), np.full((32, 32), 0.5), tab="values", selected="add.1")
    click(bench, "set", "element", "3, 4")
    assert "mean 1.5" in region(bench, "view").text and "0x3fc00000" in region(bench, "view").text


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"off": ["fusion", "cse"], "layouts": {"b": (0, 1)}, "precision": "f16", "tab": "memory", "selected": "a"},
        {"backend": "gpu", "card": "H100", "stage": "algsimp"},
        {"backend": "evaluator", "passes": ["algsimp(unsafe=True)", "dce", "dce"], "stage": "input"},
        {"passes": [xb.passes.FloatNormalization(support=xb.passes.GpuFloatSupport())]},
    ],
)
def test_the_code_and_the_state_reproduce_a_workbench(open_bench, settings):
    bench = open_bench(activation, **settings)
    *lines, last = bench.code.split("\nxb.Workbench")
    scope = {"xb": xb, "module": activation, "arguments": (), "open_bench": open_bench}
    exec("".join(lines), scope)
    assert str(scope["program"]) == str(bench.module)
    assert eval("open_bench" + last, scope).state == bench.state
    other = open_bench(activation)
    other.state = pickle.loads(pickle.dumps(bench.state))
    assert other.state == bench.state


def test_the_code_uses_a_notebooks_names_and_keeps_the_baseline(open_bench, monkeypatch):
    a = np.ones((32, 32), np.float32)
    notebook = {"model": activation, "a": a, "program": "the user's own", "open_bench": open_bench}
    monkeypatch.setattr("xlabench.widgets.session.get_ipython", lambda: types.SimpleNamespace(user_ns=notebook))
    for arguments, expected in (((a, a), "(model, a, a, "), ((a, a + 1), "(model, *xb.Workbench.given(")):
        bench = open_bench(activation, *arguments, backend="evaluator", max_loop_iterations=9).toggle("fusion")
        lines, _, call = bench.code.rpartition("\nxb.Workbench")
        assert call.startswith(expected) and "max_loop_iterations=9" in call
        scope = dict(notebook)
        exec(lines, scope)
        assert scope["program"] == "the user's own" and str(scope["program_2"]) == str(bench.module)
        assert "Kernels 4 ▲ 3" in region(eval("open_bench" + call, scope), "strip").text


def test_the_scheduler_shows_what_it_moved(open_bench):
    module = xb.parse("""ENTRY e {
      x = f32[] parameter(0)  a = f32[999] broadcast(x), dimensions={}  b = f32[999] broadcast(x), dimensions={}
      c = f32[1] slice(a), slice={[0:1]}  d = f32[1] slice(b), slice={[0:1]}  ROOT r = f32[1] add(c, d) }""")
    text = region(open_bench(module, passes=["hlo-memory-scheduler"], stage=1), "view").text
    assert text.count("was line") == 1


@pytest.mark.parametrize("header", ["", ", replica_count=2"])
def test_replicas_need_no_arguments(open_bench, header):
    module = xb.parse(f"""HloModule m{header}
      sum {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT s = f32[] add(a, b) }}
      ENTRY e {{ x = f32[4] parameter(0)  ROOT y = f32[4] all-reduce(x), replica_groups={{}}, to_apply=sum }}""")
    bench = open_bench(module, **({} if header else {"replicas": 2}))
    figures = bench.figures
    assert str(figures["error"]) == "none" and figures["time"].median > 0
    assert (figures["collectives"], figures["sent_bytes"]) == (1, 16)
    assert "Time, in the evaluator" in region(bench, "strip").text
    for tab in TABS:
        assert "⚠" not in region(bench.update(tab=tab), "view").text


def test_a_backend_in_the_registry_appears(open_bench, monkeypatch):
    monkeypatch.setitem(BACKENDS, "toy", f"{__name__}:Toy")
    bench = open_bench(activation)
    assert "toy" in region(bench, "head").values("value")
    click(bench, "set", "backend", "toy")
    assert list(bench.state.rows) == ["algsimp"] and bench.figures["error"].relative < 1e-6


def test_parameters_go_by_their_paths(open_bench):
    module = xb.parse("""ENTRY e { p__w__.1 = f32[2,3] parameter(0), metadata={op_name="p['w']"}
      ROOT y = f32[2,3] negate(p__w__.1) }""")
    bench = open_bench(module, layouts={0: "{0,1}"}, backend="evaluator")
    assert bench.state.layouts == {"p['w']": "{0,1}"} and "p['w']" in region(bench, "controls").text
    for tab in ("hlo", "graph", "layout", "memory"):
        assert "p['w']" in region(bench.update(tab=tab), "view").text
    assert bench.set_layout("p__w__.1", None).state.layouts == {}


def test_a_scope_opens_and_closes(open_bench):
    bench = open_bench(layered(), passes=[], tab="graph", backend="evaluator")
    assert "+layer_0–19" in region(bench, "view").values("data-fold")
    click(bench, "fold", "+layer_0–19")
    click(bench, "fold", "+layer_0–19/layer_7")
    assert "+layer_0–19/layer_7/mlp" in region(bench, "view").values("data-fold")
    click(bench, "fold", "-layer_0–19")
    assert "layer_7" not in region(bench, "view").text


def test_a_users_pass_appears_and_a_new_version_replaces_it(open_bench):
    bench = open_bench(activation)
    for opcode in ("sine", "cosine"):

        @xb.passes.rule("tanh")
        def mine(term, opcode=opcode):
            """Not a tanh."""
            return term.new(opcode, *term.operands)

        bench.update()
        assert ("mine" in bench.state.off) == (opcode == "sine")
        assert f" {opcode}(" in str(bench.toggle("mine", True).module)
    assert bench.figures["error"].relative > 0.1 and "Not a tanh." in region(bench, "controls").text


def test_given_stages_are_read_only_when_shown(open_bench):
    class Steps(Mapping):
        read = ()

        def __getitem__(self, name):
            self.read += (name,)
            return chain(int(name))

        def __iter__(self):
            return map(str, range(2, 30))

        def __len__(self):
            return 28

    steps = Steps()
    bench = open_bench(chain(1), stages=steps, stage="5")
    assert bench.figures["instructions"] == 6 and "1 added" in region(bench, "view").text
    assert sorted(steps.read) == ["4", "5"]
    with pytest.raises(xb.Error, match="cannot change"):
        bench.update(precision="bf16")
    assert "expected a Module, got str" in region(open_bench(chain(1), stages={"text": "HloModule m"}), "problem").text


def test_a_finding_opens_on_its_instruction_and_arguments(open_bench):
    finding = xb.first_nan(xb.computation("f32[2]")(lambda x: hlo.log(x) + 1), np.float32([1, -1]))
    bench = open_bench(finding, tab="values")
    assert "log.1" in region(bench, "inspector").text and "0 NaN" in region(bench, "view").text


def test_a_value_in_a_loop_is_the_first_with_a_nan(open_bench):
    def countdown(n):
        return hlo.while_(lambda x: x < 2, lambda x: hlo.select(hlo.sqrt(x) > 9, x, x + 1), n)

    module = xb.computation("f32[]")(countdown)
    for start, expected in ((-1, "NaN"), (0, "1")):
        bench = open_bench(module, start, passes=[], tab="values", selected="sqrt.1", backend="evaluator")
        assert f"the last {expected} " in region(bench, "view").text


def test_without_a_gpu_times_are_estimates(open_bench, monkeypatch):
    monkeypatch.setattr("xlabench.backends.gpu.backend.why_no_gpu", lambda: "There is no driver.")
    bench = open_bench(activation)
    click(bench.wait(PATIENCE), "set", "target", "gpu")
    assert bench.state.backend == "gpu" and bench.state.rows["layout-assignment"].target == "gpu"
    assert bench.update(card="T4").figures["time"] == (xb.estimate(bench.module, "T4").seconds, "T4")
    assert "T4 estimate baseline was measured" in region(bench, "strip").text
    assert "There is no driver." in region(bench.update(tab="timings"), "view").text
    assert "on the evaluator" in region(bench.update(tab="values"), "view").text
    code = region(bench.update(tab="code"), "view").text
    assert "__global__" in code and "registers" in code
    assert "estimate for the T4" in region(bench.update(backend="gpu-emulator", tab="timings"), "view").text


@pytest.mark.parametrize(
    ("instruction", "reason"),
    [("f32[20] constant({...})", "constant"), ("f32[1000000,1000000] parameter(0)", "of memory")],
)
def test_a_module_that_cannot_run_has_its_static_views(open_bench, instruction, reason):
    bench = open_bench(xb.parse(f"ENTRY e {{ x = {instruction}\n ROOT y = negate(x) }}"))
    assert bench.figures["time"] is None and bench.figures["peak_bytes"] >= 160
    assert "cannot run" in region(bench, "strip").text
    for tab in TABS:
        text = region(bench.update(tab=tab), "view").text
        assert "⚠" not in text and ("Not run" in text and reason in text) == (tab in ("values", "timings", "code"))


def test_a_heavy_program_runs_only_when_asked(open_bench, monkeypatch):
    monkeypatch.setattr("xlabench.widgets.experiments._HEAVY_FLOPS", 10)
    bench = open_bench(activation)
    assert bench.figures["time"] is None and "run" in region(bench, "strip").values("data-do")
    click(bench, "run")
    assert bench.figures["time"].median > 0


def test_a_large_module_opens_on_its_input_and_the_passes_follow(open_bench):
    module = chain(3001)
    bench = open_bench(module, passes=["algsimp", "dce"], backend="evaluator")
    assert bench.module is module
    assert "algsimp −" in region(bench, "controls").text


def test_the_static_picture_is_the_same_each_time_but_for_measurements(open_bench):
    bundles = [open_bench(activation)._repr_mimebundle_()[0] for _ in range(2)]
    assert len({re.sub(r"<!--measured-->.*?<!--/measured-->", "", bundle["text/html"]) for bundle in bundles}) == 1
    assert bundles[0]["text/plain"].startswith("Workbench(activation on cpu")
    text = Page(bundles[0]["text/html"]).text
    assert "Peak memory 12 KiB" in text and "±" in text and "tanh(" in text


def test_text_from_a_file_stays_text(open_bench):
    module = hostile_module()
    name = module.entry.parameters[0].name
    bench = open_bench(module, passes=["dce"], layouts={0: "{1,0}"}, selected=name, search=ATTACK, backend="evaluator")
    for tab in TABS:
        bench.update(tab=tab).wait(PATIENCE)
        assert "<script>" in Page("".join(bench._sent.values())).text
    compile(bench.code, "code", "exec")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"precison": "bf16"}, "did you mean 'precision'"),
        ({"tab": "memroy"}, "tab is one of"),
        ({"off": ["fuson"]}, "did you mean 'fusion'"),
        ({"stage": "nothing"}, "no pass that is on"),
        ({"layouts": {"a": "{0,0}"}}, "cannot pin a"),
        ({"layouts": ["a"]}, "is a dict"),
        ({"selected": 3}, "selected is"),
        ({"flags": {"xla_cpu_enable_fast_math": True}}, "takes none"),
        ({"mesh": {"data": 0}}, "positive size"),
        ({"mesh": {"data": 3}, "shardings": {"a": ("data",)}}, "does not divide"),
        ({"mesh": {"data": 2}, "shardings": {"a": ("dat",)}}, "did you mean 'data'"),
    ],
)
def test_a_wrong_setting_is_refused_and_changes_nothing(open_bench, settings, message):
    with pytest.raises(xb.Error, match=message):
        open_bench(activation, **settings)
    bench = open_bench(activation, backend="evaluator")
    before = bench.state
    with pytest.raises(xb.Error, match=message):
        bench.update(**settings)
    assert bench.state == before


def test_other_wrong_input(open_bench):
    with pytest.raises(xb.Error, match="expected a Module, got"):
        open_bench("HloModule m")
    with pytest.raises(xb.Error, match="takes 2 arguments"):
        open_bench(activation, np.zeros(3))
    state = open_bench(activation, backend="evaluator").state
    with pytest.raises(xb.Error, match="set_layout"):
        state.layouts["a"] = "{0,1}"
    with pytest.raises(dataclasses.FrozenInstanceError):
        state.tab = "graph"
