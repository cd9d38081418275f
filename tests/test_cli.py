import contextlib
import io
import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import xlabench as xb
from xlabench import cli
from xlabench.cli import lab

PROGRAM = """HloModule round_trip
ENTRY main {
  x = f32[3] parameter(0)
  unused = f32[3] negate(x)
  e = f32[3] exponential(x)
  ROOT y = f32[3] log(e)
}
"""
UNSAFE = "--passes=algsimp(unsafe=True, rounding=False),dce"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "a.hlo").write_text(PROGRAM)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def xlabench(capsys):
    def call(*words, status=0):
        assert cli.main(words) == status
        out, err = capsys.readouterr()
        assert bool(err) == (status == 2)
        return out + err

    return call


def test_opt_runs_the_named_passes(xlabench, folder, monkeypatch):
    assert xlabench("opt", "a.hlo", "--passes=").strip() == str(xb.parse(PROGRAM)).strip()
    assert xlabench("opt", "a.hlo").strip() == str(xb.optimize(xb.parse(PROGRAM))).strip()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PROGRAM.encode())))
    assert xlabench("opt", "-", UNSAFE, "-o", "out.hlo") == ""
    assert xb.load(folder / "out.hlo").entry.root.opcode == "parameter"


def test_every_listed_pass_is_accepted(xlabench):
    listed = xlabench("opt", "--list-passes").splitlines()
    names = [line.split("(")[0].strip() for line in listed if line.startswith("  ") and line[2] != " "]
    assert {"algsimp", "fusion", "defuser"} < set(names)
    xlabench("opt", "a.hlo", "--passes", ",".join(names))


def test_a_failed_opt_leaves_the_output_file_alone(xlabench, folder):
    xlabench("opt", "a.hlo", "--passes=nothing", "-o", "a.hlo", status=2)
    assert (folder / "a.hlo").read_text() == PROGRAM


def test_run_agrees_and_saves_the_result(xlabench):
    np.savez("in.npz", x=[1, 2, 3])
    assert "agrees with the evaluator" in xlabench("run", "a.hlo", "--inputs=in.npz", "-o", "out.npz")
    np.testing.assert_allclose(np.load("out.npz")["arr_0"], [1, 2, 3], rtol=1e-6)
    assert "roofline" in xlabench("run", "a.hlo", "--profile")


def test_the_seed_chooses_the_arguments(xlabench):
    def result(seed):
        xlabench("run", "a.hlo", "--backend=evaluator", f"--seed={seed}", "-o", "out.npz")
        return np.load("out.npz")["arr_0"].tolist()

    assert result(1) == result(1) != result(2)


def test_run_fails_on_a_mismatch_and_shows_the_element(xlabench):
    np.savez("in.npz", [1, 100, 3])
    printed = xlabench("run", "a.hlo", "--inputs=in.npz", UNSAFE, status=1)
    assert "element [1] of it is 100.0 in place of inf" in printed


def test_the_tolerance_is_relative_and_can_be_set(xlabench):
    np.savez("in.npz", [1e-6, 2e-6, 3e-6])  # exp keeps only a few bits of these.
    xlabench("run", "a.hlo", "--inputs=in.npz", UNSAFE, status=1)
    xlabench("run", "a.hlo", "--inputs=in.npz", UNSAFE, "--tolerance=0.2")


def test_tuples_and_narrow_types_go_through_files(xlabench, folder):
    (folder / "t.hlo").write_text("ENTRY e { ROOT p = (bf16[2], (s4[], pred[0])) parameter(0) }")
    np.savez("in.npz", **{"p.0": np.array([1.5, np.nan], ml_dtypes.bfloat16), "p.1.0": -3, "p.1.1": []})
    assert "result{1,0} s4[]: error 0" in xlabench("run", "t.hlo", "--inputs=in.npz", "-o", "out.npz")
    np.testing.assert_equal(list(np.load("out.npz").values()), [np.array([1.5, np.nan]), -3, np.zeros(0, bool)])


def test_report_writes_one_page(xlabench, folder):
    xlabench("report", "a.hlo", "-o", "a.html")
    page = (folder / "a.html").read_text("utf-8")
    assert page.startswith("<!DOCTYPE html>") and "round_trip" in page and " src=" not in page


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("opt", "needs a FILE"),
        ("opt missing.hlo", "cannot read missing.hlo"),
        ("opt bad.hlo", "bad.hlo:2:"),
        ("opt a.hlo --passes=fusoin", "did you mean 'fusion'"),
        ("opt a.hlo -o no/such/folder", "no/such/folder: No such file"),
        ("run a.hlo --inputs=missing.npz", "missing.npz: No such file"),
        ("run a.hlo --inputs=a.hlo", "not an .npz file"),
        ("run a.hlo --inputs=objects.npz", "not an .npz file of numbers"),
        ("run a.hlo --inputs=misnamed.npz", "has the arrays (z), but round_trip takes (x)"),
        ("run a.hlo --inputs=short.npz", "argument 0 (x): expected f32[3]"),
        ("run a.hlo --tolerance=-1", "a tolerance is"),
        ("run endless.hlo --max-loop-iterations=5", "iterations"),
        ("lab bad.hlo --no-launch", "bad.hlo:2:"),
        ("lab --dir=a.hlo --no-launch", "a.hlo: File exists"),
    ],
)
def test_an_error_is_one_message(xlabench, folder, line, message):
    (folder / "bad.hlo").write_text("ENTRY e { x = f32[2] parameter(0)\n y = f32[3] negate(x) }")
    (folder / "endless.hlo").write_text(str(xb.computation("s32[]")(lambda x: xb.hlo.while_(lambda i: i == i, abs, x))))
    for name, arrays in {"objects": {"x": [{}]}, "misnamed": {"z": 1}, "short": {"x": [1]}}.items():
        np.savez(name, **arrays)
    printed = xlabench(*line.split(), status=2)
    assert printed.startswith("xlabench: ") and message in printed and "internal error" not in printed


def test_a_closed_pipe_is_no_error():
    command = [sys.executable, "-m", "xlabench", "opt", "-", "--passes="]
    with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1, cwd=lab._PACKAGE.parent) as process:
        process.stdout.close()
        process.stdin.write(PROGRAM.encode())
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_lab_copies_the_tutorials_and_keeps_edits(xlabench, folder):
    tour = folder / xlabench("lab", "--dir=mine", "--no-launch").strip()
    assert json.loads(tour.read_text("utf-8"))["cells"]
    copies = sorted(tour.parent.iterdir())
    tour.write_text("edited")
    for other in copies:
        if other != tour:
            other.unlink()
    xlabench("lab", "--dir=mine", "--no-launch")
    assert tour.read_text() == "edited" and sorted(tour.parent.iterdir()) == copies


def test_lab_writes_a_notebook_for_a_file_and_replaces_none(xlabench, folder):
    program = (folder / "a.hlo").rename(folder / "it's é.hlo")
    (folder / "it's é.ipynb").write_text("someone's work")
    notebook = folder / xlabench("lab", program.name, "--no-launch").strip()
    assert (folder / "it's é.ipynb").read_text() == "someone's work"
    assert folder / xlabench("lab", program.name, "--no-launch").strip() == notebook
    assert opened_by(notebook) == "round_trip"


def test_lab_opens_a_dump_folder(xlabench, folder):
    (folder / "dump").mkdir()
    (folder / "dump/module_0001.round_trip.before_optimizations.txt").write_text(PROGRAM)
    assert opened_by(folder / xlabench("lab", "dump", "--no-launch").strip()) == "round_trip"


def opened_by(notebook):
    namespace = {}
    exec(json.loads(notebook.read_text("utf-8"))["cells"][0]["source"], namespace)
    with contextlib.closing(namespace["bench"]) as bench:
        return bench.module.name


def test_xla_is_a_backend(xlabench):
    pytest.importorskip("jax")
    on_xla = "a.hlo", "--backend", "xla-cpu"
    assert "is_scheduled=true" in xlabench("opt", *on_xla, "--flag", "xla_cpu_enable_fast_math=False")
    assert "simplification:\n" in (listed := xlabench("opt", *on_xla, "--list-passes")) and "\n  * " in listed
    assert "did you mean 'algsimp'" in xlabench("opt", *on_xla, "--off", "algsimpl", status=2)
    assert "on xla-cpu: arguments 12 B" in xlabench("memory", *on_xla)
    assert "agrees" in xlabench("run", *on_xla, "--off=algsimp", "--profile")
