from pathlib import Path

import pytest

import xlabench as xb

WORKLOADS = sorted((Path(__file__).parent.parent / "benchmarks" / "workloads").glob("*.hlo"))


@pytest.mark.parametrize("path", WORKLOADS, ids=lambda path: path.stem)
def test_optimized_workload_prints_to_a_fixed_point(path):
    text = str(xb.optimize(xb.load(path)))
    assert str(xb.parse(text)) == text
