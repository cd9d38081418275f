import pytest

import xlabench as xb
from tests.investigate.programs import LARGE, UNSAFE_XLA, softplus_of_large, write_dump
from xlabench.investigate import dump as dumps

PASSES = ["algsimp", "algsimp(unsafe=True)", "fusion"]


@pytest.fixture
def dump(tmp_path):
    return xb.load_dump(write_dump(tmp_path, softplus_of_large, PASSES))


def named(opcode):
    return next(each.name for each in softplus_of_large.entry.instructions if each.opcode == opcode)


def test_steps_are_listed_without_parsing(dump, monkeypatch):
    monkeypatch.delattr(dumps, "load")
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
