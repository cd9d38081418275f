import numpy as np
import pytest

import xlabench as xb
from tests.investigate.programs import LARGE, UNSAFE_XLA, softplus_of_large, write_dump
from tests.views.checks import Page
from xlabench.backends.xla import steps

PASSES = ["algsimp", "algsimp(unsafe=True)", "fusion"]


@pytest.fixture
def dump(tmp_path):
    return xb.load_dump(write_dump(tmp_path, softplus_of_large, PASSES))


def named(opcode):
    return next(each.name for each in softplus_of_large.entry.instructions if each.opcode == opcode)


def test_steps_are_listed_without_parsing(dump, monkeypatch):
    monkeypatch.delattr(steps, "load")
    assert dump.modules == ("module_0001.tiny.name", "module_0002.softplus_of_large")
    assert [step.pass_name for step in dump.steps] == ["before_optimizations", "algsimp", "algsimp", "fusion"]
    assert len(dump.all_steps) == 8
    assert "4 idle" in repr(dump)
    assert dump["tiny.name"].name == dump[0].name == dump["module_0001"].name


def test_diff_and_cost_of_a_step(dump):
    assert {each.opcode for each in dump.steps[2].diff.removed} == {"log", "exponential"}
    assert dump.steps[3].cost.bytes_accessed < dump.steps[2].cost.bytes_accessed


def test_history(dump):
    assert [(c.step.name, c.kind) for c in dump.history(named("log"))][1:] == [("0002 algsimp", "removed")]
    assert [(c.step.name, c.kind) for c in dump.history(named("tanh"))][1:] == [("0004 fusion", "moved")]
    assert dump.history(dump.steps[-1].module.entry.root.name)[0].kind == "added"
    with pytest.raises(xb.Error, match="no step"):
        dump.history("nothing")


def test_first_difference(dump):
    blame = dump.first_difference(LARGE)
    assert (blame.pass_name, blame.step, blame.instruction.opcode) == ("algsimp", "0002 algsimp", "log")
    assert dump.first_difference(LARGE / 10) is None


def test_a_step_that_is_cut_short_is_passed_over(dump):
    dump.steps[1].path.write_text("HloModule cut\nENTRY e {")
    assert dump.first_difference(LARGE).step == "0002 algsimp"
    assert "cannot be read" in xb.views.html(dump)


def test_what_is_not_a_dump(tmp_path):
    (tmp_path / "notes.txt").write_text("")
    for path, message in (
        (tmp_path, "has no file"),
        (tmp_path / "notes.txt", "is a file"),
        (tmp_path / "no", "cannot"),
    ):
        with pytest.raises(xb.Error, match=message):
            xb.load_dump(path)


def test_a_dump_that_xla_wrote(tmp_path):
    jax = pytest.importorskip("jax")
    lowered = jax.jit(lambda x: jax.numpy.log(jax.numpy.exp(x)) + 1).lower(LARGE)
    lowered.compile(compiler_options={"xla_dump_to": str(tmp_path), "xla_dump_hlo_pass_re": ".*", **UNSAFE_XLA})
    assert xb.load_dump(tmp_path).first_difference(LARGE).pass_name == "algsimp"


def dump_of(folder, fn, *arguments):
    jax = pytest.importorskip("jax")
    jax.jit(fn).lower(*arguments).compile(compiler_options={"xla_dump_to": str(folder), "xla_dump_hlo_pass_re": ".*"})
    return xb.load_dump(folder)


def test_nothing_in_the_last_step_of_a_scan_was_removed(tmp_path):
    jax = pytest.importorskip("jax")

    def total(w, xs):
        return jax.lax.scan(lambda h, x: (jax.numpy.tanh(h @ w + x), h), xs[0], xs)[1].sum()

    dump = dump_of(tmp_path, jax.grad(total), np.ones((64, 64), "f4"), np.ones((5, 8, 64), "f4"))
    module = dump.steps[-1].module
    instructions = [each for part in module.computations for each in part.instructions]
    fusions = [each for each in instructions if each.opcode == "fusion"]
    assert fusions and all(change.kind != "removed" for each in fusions for change in dump.history(each.name))
    answer = xb.why(module, next(each for each in instructions if each.opcode == "tanh"))
    assert answer.originals and "fusion" in answer.steps[-1].pass_name and answer.source.file == __file__
    assert dump.memory.argument_bytes == 4 * (64 * 64 + 5 * 8 * 64)


def test_work_that_first_shows_in_a_nested_pipeline_is_the_passes(tmp_path):
    names = [
        "before_optimizations",
        "0000.outer.after_pipeline-start.before_partition",
        "0001.cleanup.after_pipeline-start.before_dce",
        "0002.outer.after_partition.before_inner",
        "0003.inner.after_pipeline-start.before_copy-insertion",
        "0004.copy-insertion.after_adding_copies",
        "0005.inner.after_copy-insertion.before_pipeline-end",
        "0006.outer.after_inner.before_pipeline-end",
    ]
    for name, opcode in zip(names, ["abs", "abs", *["sine"] * 3, *["copy"] * 3]):
        text = f"HloModule m\nENTRY e {{ x = f32[] parameter(0)  ROOT {opcode} = f32[] {opcode}(x) }}"
        (tmp_path / f"module_0001.m.{name}.txt").write_text(text)
    steps = [(step.pipeline, step.name) for step in xb.load_dump(tmp_path).steps[1:]]
    assert steps == [("outer", "0001 partition"), ("inner", "0004 copy-insertion: adding copies")]


def test_times_and_idle_passes_from_xlas_metadata(dump):
    runs = [("pipeline-start", "", 0, 1), ("dce", "", 1, 3), ("algsimp", "  module_changed: true\n", 3, 1003)]
    record = 'pass_metadata {\n  pass_name: "%s"\n  pipeline_name: "main"\n%s'
    record += "  start_timestamp_usec: %d\n  end_timestamp_usec: %d\n}\n"
    (dump.folder / "module_0002.metadata.textproto").write_text("".join(record % run for run in runs))
    (_, _), (name, stages), _ = dump.pipelines
    assert (name, [(each.name, each.is_idle) for each in stages]) == ("main", [("dce", True), ("algsimp", False)])
    assert dump.steps[1].seconds == stages[1].seconds == 0.001 and stages[1].module is dump.steps[1].module


def test_a_dump_without_a_buffer_assignment(dump):
    with pytest.raises(xb.Error, match="no buffer assignment"):
        dump.memory  # noqa: B018
    assert not xb.diff(dump, dump)


def test_work_outside_any_pass_is_named(tmp_path):
    for name, opcode in (("before_optimizations", "abs"), ("0000.last.after_pipeline-start.before_dce", "sine")):
        text = f"HloModule m\nENTRY e {{ x = f32[] parameter(0)  ROOT y = f32[] {opcode}(x) }}"
        (tmp_path / f"module_0001.m.{name}.txt").write_text(text)
    assert xb.load_dump(tmp_path).steps[-1].name == "0000 between pipelines"


def test_steps_past_what_a_display_parses_are_compared_by_their_lines(dump, monkeypatch):
    monkeypatch.setattr("xlabench.views.investigations.dump._PARSED_BYTES", 0)
    monkeypatch.delattr(steps, "load")
    assert "before_optimizations 8 main 0000 algsimp 3 removed, 1 changed 5" in Page(xb.views.html(dump)).text
