import numpy as np
import pytest

import xlabench as xb
from tests.investigate.programs import LARGE, UNSAFE_XLA, softplus_of_large
from tests.investigate.test_first_nan import program

pytest.importorskip("jax")


def test_tuples_layouts_and_bitcasts_agree():
    module = program(
        """p = (bf16[2,3,4]{0,2,1}, s64[]) parameter(0)
        x = bf16[2,3,4]{0,2,1} get-tuple-element(p), index=0
        n = s64[] get-tuple-element(p), index=1
        y = bf16[2,6,2]{1,0,2} bitcast(x)
        inner = (s64[]) tuple(n)
        ROOT t = (bf16[2,6,2]{1,0,2}, (s64[])) tuple(y, inner)"""
    )
    check = xb.check_against_xla(module, seconds=0.01)
    assert check.agrees and check.result == check.xla_result
    assert len(check.xla_time.samples) >= 3


def test_an_unsafe_rewrite_by_xla_shows():
    check = xb.check_against_xla(softplus_of_large, LARGE, seconds=0.01, flags=UNSAFE_XLA)
    assert not check.agrees
    assert (np.asarray(check.result)[3], np.asarray(check.xla_result)[3]) == (np.inf, 101)
    assert "differs from xla-cpu" in xb.views.html(check)
