"""The benchmark programs, shrunk, through the GPU's whole pipeline."""

import numpy as np
import pytest

import xlabench as xb
from tests.backends.gpu.support import WORKLOAD_NAMES, WORKLOADS, executable, small_workload
from xlabench.backends.gpu.emulator import shared_emulator
from xlabench.evaluator.inputs import random_arguments


def agrees(name, devices):
    module = small_workload(name)
    arguments = random_arguments(module)
    expected = xb.evaluate(module, *arguments).leaves()
    optimized = xb.optimize(module, target="gpu")
    for device in devices:
        compiled = executable(optimized, device)
        assert not compiled.fallbacks
        for a, b in zip(compiled(*arguments).leaves(), expected, strict=True):
            a, b, tolerance = a.astype(np.float64), b.astype(np.float64), 1e-4 if b.dtype == np.float32 else 1e-2
            assert np.linalg.norm(a - b) < tolerance * np.linalg.norm(b)


def test_all_are_here():
    assert sorted(path.stem for path in WORKLOADS.glob("*.hlo")) == WORKLOAD_NAMES


@pytest.mark.parametrize("name", WORKLOAD_NAMES)
def test_agrees_with_the_evaluator(name, devices):
    agrees(name, devices)


@pytest.mark.parametrize("name", ["attention", "embedding_grad", "lstm_scan"])
def test_under_the_sanitizers(name):
    agrees(name, [shared_emulator("sanitize")])
