"""Failing, slow and endless work."""

import contextlib
import dataclasses
import subprocess
import sys
import threading
import time
import weakref

import ipywidgets
import numpy as np
import pytest
from llvmlite.binding import ffi

import xlabench as xb
from tests.widgets.driving import PATIENCE, activation, click, region
from xlabench.backends import Backend
from xlabench.views.hlo import unfused_count
from xlabench.widgets.interrupts import raise_in
from xlabench.widgets.jobs import CachedJob, JobCache, JobKind

ENDLESS = xb.parse("""
step { x = f32[] parameter(0)  ROOT y = f32[] cosine(x) }
again { x = f32[] parameter(0)  ROOT more = pred[] compare(x, x), direction=EQ }
ENTRY main { x = f32[] parameter(0)  ROOT loop = f32[] while(x), condition=again, body=step }""")


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def status(bench):
    return region(bench, "status", wait=False).text


def test_a_failing_pass_keeps_the_last_good_view(open_bench):
    class Broken(xb.passes.Pass):
        def run(self, edit):
            raise KeyError("no luck")

    bench = open_bench(activation)
    good = region(bench, "view").text
    click(bench, "toggle", "broken", True)
    assert "the pass broken failed: KeyError: 'no luck'" in region(bench, "problem").text
    assert region(bench, "view").text == good and "broken failed" in region(bench, "controls").text
    with pytest.raises(xb.Error, match="no luck"):
        str(bench.module)
    assert region(bench.toggle("broken"), "problem").text == ""


def test_an_odd_pass_cannot_break_the_workbench(open_bench):
    @dataclasses.dataclass(frozen=True)
    class Fussy(xb.passes.Pass):
        def __post_init__(self):
            raise ValueError("never")

    @dataclasses.dataclass(frozen=True)
    class Quits(xb.passes.Pass):
        table: object = dataclasses.field(default_factory=lambda: np.zeros(3))

        def run(self, edit):
            raise KeyboardInterrupt

    bench = open_bench(activation, backend="evaluator").toggle("quits")
    assert "KeyboardInterrupt" in region(bench, "problem").text and "fussy" not in bench.state.rows
    assert bench.toggle("quits").toggle("fusion").figures["kernels"] == 4


def test_the_baseline_is_the_first_state_however_soon_it_changes(open_bench):
    assert "Kernels 4 ▲ 3" in region(open_bench(activation, backend="evaluator").toggle("fusion"), "strip").text


def test_a_failing_run_shows_its_error_in_place(open_bench):
    bench = open_bench(ENDLESS, max_loop_iterations=3)
    assert "Time – failed" in region(bench, "strip").text and "while(" in region(bench, "view").text
    assert "max_loop_iterations" in region(bench.update(tab="values"), "view").text


@pytest.mark.parametrize("backend", ["cpu", "evaluator"])
def test_an_endless_run_leaves_the_controls_working_and_can_be_cancelled(open_bench, backend):
    bench = open_bench(ENDLESS, backend=backend)
    until(lambda: "Running on" in status(bench))
    bench.update(tab="memory")
    until(lambda: "Live at the peak" in region(bench, "view", wait=False).text)
    with pytest.raises(xb.Error, match="still at work"):
        bench.wait(0.05)
    click(bench, "cancel")
    assert region(bench, "status").text == "Cancelled Resume"
    click(bench, "resume")
    until(lambda: "Running on" in status(bench))


def test_an_endless_pass_stops_when_it_is_switched_off_or_cancelled(open_bench):
    class Spin(xb.passes.Pass):
        def run(self, edit):
            while True:
                time.sleep(0.001)

    bench = open_bench(activation, backend="evaluator").wait(PATIENCE)
    for stop in (lambda: bench.toggle("spin"), bench.cancel):
        bench.toggle("spin", True)
        until(lambda: ": spin" in status(bench))
        stop()
        assert "fusion(" in region(bench, "view").text
    assert "Cancelled before the passes finished" in region(bench, "problem").text


def test_an_interrupt_that_was_swallowed_comes_again(open_bench):
    class Stubborn(xb.passes.Pass):
        def run(self, edit):
            for _ in range(2):
                with contextlib.suppress(KeyboardInterrupt):
                    while True:
                        time.sleep(0.001)

    bench = open_bench(activation, backend="evaluator").wait(PATIENCE).toggle("stubborn")
    until(lambda: ": stubborn" in status(bench))
    assert "fusion(" in region(bench.toggle("stubborn"), "view").text


def test_a_late_result_never_replaces_a_newer_one(open_bench, monkeypatch):
    started, release, compile_ = threading.Event(), threading.Event(), Backend.compile

    def slow_compile(*arguments):
        started.set()
        release.wait(PATIENCE)
        return compile_(*arguments)

    monkeypatch.setattr(Backend, "compile", slow_compile)
    bench = open_bench(activation, backend="evaluator", precision="bf16", tab="values")
    assert started.wait(PATIENCE)
    bench.update(precision=None, passes=[])
    assert bench.module is activation  # It did not wait for the compiler.
    release.set()
    assert str(bench.figures["error"]) == "none" and "Every element is the same" in region(bench, "view").text


def test_a_timing_is_taken_again_if_anything_was_drawn_meanwhile(open_bench):
    bench = open_bench(activation, backend="evaluator").wait(PATIENCE)
    takes = []

    def measure():
        takes.append(len(takes))
        if len(takes) == 1:
            bench.update(tab="memory").wait(PATIENCE)
        return takes[-1]

    assert bench._session._undisturbed(measure) == 1


def test_a_run_waits_for_the_next_click_even_after_a_slow_pass(open_bench, monkeypatch):
    times = {}

    class Slow(xb.passes.Pass):
        def __call__(self, module):
            time.sleep(0.2)
            times["drawn"] = time.monotonic()
            return xb.optimize(module, "algsimp")

    def compile_(*arguments, original=Backend.compile):
        times["compiled"] = time.monotonic()
        return original(*arguments)

    bench = open_bench(activation, backend="evaluator", passes=[]).wait(PATIENCE)
    monkeypatch.setattr(Backend, "compile", compile_)
    monkeypatch.setattr("xlabench.widgets.session._SETTLE_SECONDS", 0.15)
    bench.update(passes=[Slow()], off=[]).wait(PATIENCE)
    assert times["compiled"] - times["drawn"] >= 0.15


def test_many_quick_changes_end_on_the_last_and_leave_nothing_behind(open_bench):
    bench = open_bench(activation, backend="evaluator").wait(PATIENCE)
    names, widgets = list(bench.state.rows), len(ipywidgets.Widget.get_manager_state()["state"])
    for number in range(150):
        bench.toggle(names[number * 7 % len(names)])
        time.sleep(0.001 * (number % 4))
    expected = xb.optimize(activation, bench.state.pipeline.values())
    assert str(bench.module) == str(expected) and bench.figures["instructions"] == unfused_count(expected)
    assert len(ipywidgets.Widget.get_manager_state()["state"]) == widgets
    bench.close()
    until(lambda: not any(thread.name == "xlabench workbench" for thread in threading.enumerate()))


def test_older_workbenches_give_up_their_arrays_but_still_work(open_bench):
    first = open_bench(activation, backend="evaluator")
    timing, held = first.figures["time"], weakref.ref(first.arguments[0])
    for _ in range(3):
        open_bench(activation, backend="evaluator")
    assert held() is None and first.figures["time"] is timing
    assert "deviation" in region(first.update(tab="values"), "view").text
    first.close()
    with pytest.raises(xb.Error, match="closed"):
        first.toggle("fusion")


def test_python_ends_cleanly_while_a_workbench_runs_for_ever():
    program = f"import time, xlabench as xb; xb.Workbench(xb.parse({str(ENDLESS)!r})).wait(runs=False); time.sleep(1)"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=PATIENCE)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_a_thread_is_not_interrupted_inside_llvmlite():
    """That would leave LLVM's lock held, and nothing in the process could compile again."""
    inside, leave, seen = threading.Event(), threading.Event(), []

    def work():
        try:
            exec(compile("inside.set(); leave.wait()", ffi.__file__, "exec"), {"inside": inside, "leave": leave})
            while True:
                time.sleep(0.001)
        except LookupError:
            seen.append(leave.is_set())

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    assert inside.wait(PATIENCE) and not raise_in(thread.ident, LookupError)
    leave.set()
    until(lambda: raise_in(thread.ident, LookupError))
    thread.join(PATIENCE)
    assert seen == [True]


def test_the_cache_forgets_what_was_used_longest_ago():
    cache, kind, computed = JobCache(), JobKind(2), []
    for key in "abacab":
        cache.get(CachedJob(kind, key, "", lambda key=key: computed.append(key)))
    assert "".join(computed) == "abcb"
