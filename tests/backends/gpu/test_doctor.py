"""`xlabench doctor`, with and without a card."""

import sys
from pathlib import Path
from unittest import mock

import pytest

import xlabench as xb
from tests.backends.gpu.support import kinds
from xlabench.backends import registry
from xlabench.backends.checks import program
from xlabench.backends.gpu import checks
from xlabench.backends.gpu.emulator import Emulator
from xlabench.cli import main


def doctor(capsys, *backends):
    with mock.patch.dict(registry.BACKENDS, {name: registry.BACKENDS[name] for name in backends}, clear=True):
        return main(["doctor"]), capsys.readouterr().out


def test_a_missing_backend_has_a_reason_and_is_no_failure(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    status, report = doctor(capsys, "cpu", "gpu", "gpu-emulator")
    assert status == 0
    for line in ("  numpy 2.", "cpu: works", "gpu: not available. CuPy is not installed", "gpu-emulator: works"):
        assert line in report


def test_the_checks_of_a_card(fake, capsys):
    status, report = doctor(capsys, "gpu")
    assert status == 0, report
    assert "gpu (Fake GPU, sm_80, CuPy for CUDA 13, driver for CUDA 13.0):" in report
    assert report.count(": works") == len(checks.PROGRAMS) + 3
    assert "graph" in fake.log


@pytest.mark.parametrize("name", checks.PROGRAMS)
def test_each_check_runs_the_kind_that_it_names(name):
    first, second, *_ = [*name.split(), ""]
    found = kinds(xb.optimize(program(checks.PROGRAMS[name])[0], target="gpu")).split(" + ")
    assert (f"CuPy {second}" if first == "CuPy" else first) in found


def test_a_wrong_result_fails(monkeypatch, capsys):
    monkeypatch.setattr(Emulator, "gemm", lambda *_: None)
    status, report = doctor(capsys, "gpu-emulator")
    assert status == 1
    assert "result 0 differs from the evaluator's" in report


def test_the_report_has_no_paths(monkeypatch, capsys):
    def fail(*_):
        raise OSError(f"cannot open '/data/someone/lib/libx.so' or {Path.home()}/private/liby.so")

    monkeypatch.setattr(Emulator, "allocate", fail)
    assert "cannot open '.../libx.so' or .../liby.so" in doctor(capsys, "gpu-emulator")[1]
