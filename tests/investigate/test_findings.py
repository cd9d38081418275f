from dataclasses import replace

import numpy as np
import pytest

import xlabench as xb
from tests.investigate.programs import LARGE, far_from_zero, softplus_of_large, standardize, write_dump
from tests.investigate.test_first_nan import LOOP, THROUGH_A_LOOP, program
from tests.views.checks import shown

HOSTILE = "<img src=x>"
looping = program(THROUGH_A_LOOP, LOOP.replace("model.py", HOSTILE))
FINDINGS = {
    "iteration 2": lambda folder: xb.first_nan(looping, np.array([1, 4, 0], "f4")),
    "overflows": lambda folder: xb.precision(looping, np.array([1e-12, 4, 0], "f4"), dtype="f16"),
    "Compute 1 line in f32": lambda folder: xb.precision(standardize, *far_from_zero()).keep_f32(0.01),
    "cannot be met": lambda folder: xb.precision(standardize).keep_f32(0),
    "log-of-exp": lambda folder: xb.blame_pass(softplus_of_large, LARGE, passes="algsimp(unsafe=True)"),
    "0000 fusion": lambda folder: xb.load_dump(write_dump(folder, softplus_of_large, ["fusion"])),
    "★ best": lambda folder: xb.sweep(
        replace(standardize, name=HOSTILE), passes={HOSTILE: [], "bad": HOSTILE}, backend="evaluator", seconds=0
    ),
}


@pytest.mark.parametrize("words", FINDINGS)
def test_each_shows_itself_and_opens_in_the_workbench(words, tmp_path):
    finding = FINDINGS[words](tmp_path)
    page = finding._repr_html_()
    assert words in page and HOSTILE not in page
    assert " object at " not in repr(finding)
    bench = xb.Workbench(finding)
    try:
        assert bench.module.signature.compatible(finding.workbench().module.signature)
        assert bench.state.selected == finding.workbench().settings.get("selected")
    finally:
        bench.close()


def test_plots():
    assert xb.views.plot(xb.precision(standardize)).axes[0].get_yscale() == "log"
    assert xb.views.plot(FINDINGS["★ best"](None), "memory").axes[0].get_title("left") == "peak memory"


def test_a_diff_shows_each_lines_code_and_short_figures():
    pytest.importorskip("jax")
    before = xb.from_jax(lambda x: x + x, "f32[1000,1000]")
    after = xb.from_jax(lambda x: x * x * x + x, "f32[1000,1000]")
    for text in (repr(changes := xb.diff(before, after)), shown(changes).text):
        assert "+2 M" in text and "lambda x: x * x * x + x" in text


def test_repeated_layers_share_a_row_of_the_communication():
    jax = pytest.importorskip("jax")

    def model(layers, x):
        for number, w in enumerate(layers):
            with jax.named_scope(f"layer_{number}"):
                x = jax.numpy.tanh(x @ w.T) @ w
        return x

    module = xb.from_jax(model, ["f32[8,8]"] * 3, "f32[8,8]")
    sent = xb.communication(xb.with_shardings(module, {"layers": ("model",), "x": ()}, mesh={"model": 2}))
    assert [len(each) for each in sent.repeats] == [3] and sent.repeats[0].seconds == sent.seconds
    assert "layer_0–2" in repr(sent) and "and 2 like it" in shown(sent).text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: xb.sweep(m, progress=True), "progress is a function"),
        (lambda m: xb.sweep(m, seconds=-1), "seconds must be"),
        (lambda m: xb.compare_backends(m, backends=2), "backends names two"),
        (lambda m: xb.diff(m, m).by_scope("1"), "depth is"),
        (lambda m: xb.views.graph(m, max_nodes="9"), "1 to 300 nodes"),
        (lambda m: xb.views.graph(m, color=3), "coloured by"),
        (lambda m: xb.views.graph(m, color={m.entry.root: "red"}), "must have a number"),
        (lambda m: xb.views.graph(m, expand=3), "no instruction"),
        (lambda m: xb.views.bits(np.ones(2), 0.5), "not an index"),
        (lambda m: xb.views.plot(np.array(["a"])), "type"),
        (lambda m: xb.Workbench(m, stages=[m]), "stages is a dict"),
        (lambda m: xb.Workbench(m, off=3), "no pass"),
        (lambda m: xb.Workbench(m, search=3), "are text"),
    ],
)
def test_an_option_of_the_wrong_kind_is_named(call, message):
    with pytest.raises(xb.Error, match=message):
        call(softplus_of_large)


def test_seeded_arguments_suit_a_step_of_adam():
    jax = pytest.importorskip("jax")

    def step(w, m, v, g):
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
        return jax.jit(lambda w, m, v: w - 1e-3 * m / (jax.numpy.sqrt(v / 0.01) + 1e-8))(w, m, v)

    module = xb.from_jax(step, *["f32[64]"] * 4)
    assert xb.first_nan(module) is None
    assert [bool((each < 0).any()) for each in xb.precision(module).run.arguments] == [True, True, False, True]


def test_the_array_that_is_furthest_off_is_named_with_its_size():
    pytest.importorskip("jax")
    module, x = xb.from_jax(lambda x: {"loss": x.sum(), "noise": x + 1 - 1}, "f32[2]"), np.float32([4e-8, 1e-7])
    assert "result['noise'], whose largest magnitude is 1e-7, is off by 100%" in repr(xb.precision(module, x))
    module = xb.from_jax(lambda x: {"loss": x.sum(), "noise": x * 2e-31}, "f32[2]")  # XLA flushes subnormals.
    named = "result['noise'], whose largest magnitude is"
    assert named in xb.compare_backends(module, x, backends=("evaluator", "xla-cpu"), seconds=0).verdict


def test_repeated_layers_share_a_row_of_a_diff():
    jax = pytest.importorskip("jax")

    def model(x, activation):
        for number in range(48):
            with jax.named_scope(f"layer_{number}"), jax.named_scope("mlp"):
                x = activation(x)
        return x

    before, after = (xb.from_jax(lambda x, f=f: model(x, f), "f32[10]") for f in (lambda x: -x, lambda x: -(x * x)))
    assert "layer_0–47 +48 +480 +5.625 KiB mlp +48 +480" in shown(xb.diff(before, after)).text


def test_a_results_arrays_have_their_paths_and_the_flawed_one_is_not_left_out():
    pytest.importorskip("jax")
    module = xb.from_jax(lambda x: {"a": [x + n for n in range(19)], "b": x / 0 * 0}, "f32[3,8,40,40]")
    result = xb.evaluate(module, np.ones((3, 8, 40, 40), np.float32))
    text = shown(result).text
    assert "[19] ['b'] f32[3,8,40,40]{3,2,1,0} has NaN" in text and "more arrays left out" in text
    assert "[2] ['a'][2] f32" in repr(xb.views.side_by_side(result, result))


def test_a_partitioned_module_alone_gives_reasons_for_its_collectives():
    pytest.importorskip("jax")
    module = xb.computation("f32[8,16]", "f32[16,4]")(lambda x, w: x @ w)
    sharded = xb.with_shardings(module, {0: (None, "model"), 1: ("model", None)}, mesh={"model": 2})
    (each,) = xb.communication(xb.compile(sharded, "xla-cpu").module).collectives
    assert (each.opcode, each.kind, each.bytes) == ("all-reduce", "sum", 128)
    assert "sums over a dimension that is split over 'model'" in repr(each)
