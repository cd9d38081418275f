import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import xlabench as xb
from xlabench.interop import conversion
from xlabench.interop.compilation import XlaCompilation, program_of
from xlabench.interop.worker import WORKER
from xlabench.widgets.interrupts import raise_in

pytest.importorskip("jax")

DOUBLE = xb.computation("f32[4]")(lambda x: x + x)
FOREVER = xb.parse("""
    again { n = f32[] parameter(0)  z = f32[] constant(0)  ROOT c = pred[] compare(n, z), direction=GE }
    step { n = f32[] parameter(0)  ROOT m = f32[] cosine(n) }
    ENTRY e { n = f32[] parameter(0)  ROOT w = f32[] while(n), condition=again, body=step }""")
ONE = [[np.ones((), "f4")]]


def doubles(compilation):
    return compilation.call("run", [[np.arange(4, dtype="f4")]])[0][0].tolist() == [0, 2, 4, 6]


def test_one_process_serves_all_and_an_executable_outlives_it():
    double = XlaCompilation(program_of(DOUBLE))
    first = WORKER.pid
    assert doubles(double) and WORKER.pid == first
    threading.Timer(0.3, os.kill, (first, signal.SIGABRT)).start()
    with pytest.raises(xb.Error, match=r"crashed \(Aborted\)"):
        XlaCompilation(program_of(FOREVER)).call("run", ONE)
    assert doubles(double) and WORKER.pid != first


@pytest.mark.parametrize("how", ["stop", "interrupt", "timeout"])
def test_an_endless_program_can_be_stopped(how):
    endless, main = XlaCompilation(program_of(FOREVER)), threading.get_ident()
    if how == "timeout":
        endless.timeout = 0.2
    else:
        threading.Timer(0.2, WORKER.stop if how == "stop" else lambda: raise_in(main, KeyboardInterrupt)).start()
    with pytest.raises(KeyboardInterrupt if how == "interrupt" else xb.Error):
        endless.call("run", ONE)
    assert XlaCompilation(program_of(DOUBLE)).passes


def test_it_ends_with_its_parent_and_leaves_no_files():
    script = """if True:
        import os, threading
        from tests.interop.test_worker import *
        endless = XlaCompilation(program_of(FOREVER))
        print(WORKER.pid, WORKER.folder.path, flush=True)
        threading.Timer(0.3, os.kill, (os.getpid(), 9)).start()
        endless.call("run", ONE)"""
    root = Path(xb.__file__).parents[1]
    pid, folder = subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=root).stdout.decode().split()
    status, deadline = Path(f"/proc/{pid}/stat"), time.monotonic() + 20
    while Path(folder).exists() or (status.exists() and " Z " not in status.read_text()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_an_old_jax_is_named(monkeypatch):
    monkeypatch.setattr(conversion, "jax_version", lambda: "0.4.30")
    with pytest.raises(xb.Error, match=r"needs jax 0\.10\.2 or later, and this is jax 0\.4\.30"):
        xb.from_jax(abs, 1.0)


def test_the_cuda_plugin_is_hidden_from_a_jax_that_cannot_use_it(tmp_path):
    plugin = tmp_path / "jax_plugins" / "xla_cuda12"
    plugin.mkdir(parents=True)
    (plugin / "__init__.py").write_text("def initialize(): print('initialized')")
    (tmp_path / "hide.pth").write_text(Path(conversion.__file__).with_name("xlabench_cuda.pth").read_text())
    script = f"import importlib, site; site.addsitedir({str(tmp_path)!r})"
    command = [sys.executable, "-S", "-c", f"{script}; importlib.import_module('jax_plugins.xla_cuda12').initialize()"]
    assert subprocess.check_output(command) == b""
    (tmp_path / "jax_cuda12_plugin").mkdir()
    assert subprocess.check_output(command).strip() == b"initialized"


def test_a_misspelt_flag_is_looked_up_among_all_that_xla_has():
    with pytest.raises(xb.Error, match="did you mean 'xla_gpu_enable_triton_gemm'"):
        XlaCompilation(program_of(DOUBLE, flags={"xla_gpu_enable_triton_gem": True}))
