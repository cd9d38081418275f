import pytest

import xlabench as xb
from xlabench.backends.executable import Executable
from xlabench.passes.base import REGISTRY
from xlabench.widgets import session


@pytest.fixture
def open_bench(monkeypatch):
    """Opens workbenches that time briefly, and afterwards closes them and forgets the test's own passes."""
    monkeypatch.setattr(session, "_SETTLE_SECONDS", 0)
    monkeypatch.setitem(Executable.profile.__kwdefaults__, "seconds", 0.001)
    benches, known = [], set(REGISTRY)

    def open_bench(*arguments, **settings):
        benches.append(xb.Workbench(*arguments, **settings))
        return benches[-1]

    yield open_bench
    for bench in benches:
        bench.close()
    for name in set(REGISTRY) - known:
        del REGISTRY[name]
