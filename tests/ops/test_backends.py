"""Every record's examples on each backend, and the table of them in the docs."""

import shutil

import numpy as np
import pytest

import xlabench as xb
from tests import op_table
from tests.op_examples import EXAMPLES

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="the GPU emulator needs g++")


@pytest.mark.parametrize("backend", ["cpu", pytest.param("gpu-emulator", marks=needs_compiler)])
@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example_agrees_with_the_evaluator(example, backend):
    expected = xb.evaluate(example.module(), *example.arguments(), **example.options())
    got = op_table.compiled(example, backend)(*example.arguments(), **example.options())
    for ours, reference in zip(got.leaves(), expected.leaves(), strict=True):
        assert (ours.dtype, ours.shape) == (reference.dtype, reference.shape)
        if reference.dtype in (np.float32, np.complex64):
            np.testing.assert_allclose(ours, reference, rtol=1e-5, atol=1e-6)
        else:
            assert ours.tolist() == reference.tolist()


@needs_compiler
def test_op_table_is_current():
    assert op_table.PAGE.read_text() == op_table.page(), "run: python -m tests.op_table"
