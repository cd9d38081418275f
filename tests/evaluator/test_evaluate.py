"""Runs: their arguments, limits and results."""

import _thread
import sys
import threading
import tracemalloc

import numpy as np
import pytest

import xlabench as xb
from tests.op_examples import run_op
from xlabench import hlo
from xlabench.evaluator import Interpreter, evaluate_instruction, evaluate_op, try_evaluate_instruction
from xlabench.evaluator.inputs import random_arguments
from xlabench.ops import RunOptions

MODULE = xb.parse("""
twice {
  a = f32[2] parameter(0)
  ROOT b = f32[2] add(a, a)
}
ENTRY main {
  x = f32[2] parameter(0)
  n = s32[] parameter(1)
  c = f32[2] constant({1, 2})
  doubled = f32[2] call(c), to_apply=twice
  ROOT product = f32[2] multiply(x, c)
}""")


@xb.computation("s32[]")
def count_to(limit):
    def step(total, i):
        inner = hlo.while_(lambda j: j < limit, lambda j: j + 1, 0)
        return total + inner, hlo.annotate(i + 1, name="next")

    return hlo.while_(lambda total, i: i < limit, step, (0, 0))[0]


def values(literal):
    return np.asarray(literal).tolist()


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (([1, 2],), {}, r"\(x, n\) takes 2 arguments, got 1"),
        (([1, 2, 3], 0), {}, r"argument 0 \(x\): expected f32\[2\]"),
        (([1, 2], 0.5), {}, r"argument 1 \(n\): expected s32\[\]"),
        (([1, 2], 2**40), {}, "cannot hold"),
        ((None, 0), {}, "argument 0"),
        (([1, 2], 0), {"sed": 1}, "did you mean 'seed'"),
        (([1, 2], 0), {"max_loop_iterations": -1}, "at least 0"),
        (([1, 2], 0), {"custom_calls": {"f": 3}}, "to a function"),
    ],
)
def test_bad_arguments(arguments, options, cause):
    with pytest.raises(xb.Error, match=cause):
        xb.evaluate(MODULE, *arguments, **options)


@pytest.mark.parametrize("with_jax", [False, True])
def test_pytrees_are_flattened_as_jax_does(with_jax, monkeypatch):
    pytest.importorskip("jax") if with_jax else monkeypatch.delitem(sys.modules, "jax", raising=False)
    for arguments in [({"b": 7, "a": [np.float32([3, 4]), None]},), ({"w": [3, 4]}, 7), ([3, 4], (7,))]:
        assert values(xb.evaluate(MODULE, *arguments)) == [3, 8]


def test_result_shares_no_memory():
    x = np.float32([1, 2])
    first, second = xb.evaluate(xb.computation(x)(lambda x: (x, x)), x).leaves()
    assert first.flags.writeable and not np.shares_memory(first, x) and not np.shares_memory(first, second)


def test_invalid_module_is_refused():
    with pytest.raises(xb.Error, match="negate gives"):
        xb.evaluate(xb.parse("ENTRY e { x = f32[2] parameter(0)\n y = f32[3] negate(x) }", verify=False), [1, 2])


def test_elided_constant_is_refused_with_the_way_to_get_it():
    with pytest.raises(xb.Error, match=r"%weights .*xb\.from_jax.*xla_dump_large_constants"):
        xb.evaluate(xb.parse("ENTRY e { weights = f32[100] constant({...}) }"))


def test_unknown_size_is_refused():
    with pytest.raises(xb.Error, match="unknown size"):
        xb.evaluate(xb.parse("ENTRY e { a = f32[?] iota(), iota_dimension=0 }"))
    module = xb.parse("f { a = f32[?] iota(), iota_dimension=0 b = f32[] constant(1) } e { c = call(), to_apply=f }")
    for name in "ac":
        with pytest.raises(xb.Error, match="unknown size"):
            evaluate_instruction(module[name])


def test_run_that_cannot_fit_is_refused_before_it_starts():
    @xb.computation()
    def huge():
        return hlo.outfeed(1, hlo.after_all()), hlo.sine(hlo.iota("f32[1000000,1000000,100]")).sum()

    sink = []
    with pytest.raises(xb.Error, match="GiB of memory"):
        xb.evaluate(huge, outfeed=sink)
    assert not sink


def test_random_arguments_that_cannot_fit_are_refused():
    with pytest.raises(xb.Error, match="GiB of memory"):
        random_arguments(xb.computation("f32[1000000,1000000,100]")(lambda x: x))


def test_loop_limit_is_for_each_execution_of_each_loop():
    assert values(xb.evaluate(count_to, 5, max_loop_iterations=5)) == 25
    with pytest.raises(xb.Error, match=r"%while.*max_loop_iterations=4"):
        xb.evaluate(count_to, 5, max_loop_iterations=4)


@pytest.mark.parametrize("replicas", [1, 2])
def test_ctrl_c_stops_an_endless_loop(replicas):
    endless = xb.computation()(lambda: hlo.while_(lambda i: True, lambda i: i + 1, 0))
    before, timer = set(threading.enumerate()), threading.Timer(0.1, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        xb.evaluate(endless, replicas=replicas)
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


def test_rng_repeats_from_its_seed():
    module = xb.computation()(lambda: (hlo.rng(0, 1, "bf16[2000]"), hlo.rng(5, 2, "f32[2000]", "rng_normal")))
    assert xb.evaluate(module, seed=1) == xb.evaluate(module, seed=1) != xb.evaluate(module, seed=2)
    uniform, normal = (leaf.astype(float) for leaf in xb.evaluate(module).leaves())
    assert uniform.min() >= 0 and uniform.max() < 1
    np.testing.assert_allclose([uniform.mean(), normal.mean(), normal.std()], [0.5, 5, 2], rtol=0.06)


def test_value_is_freed_after_its_last_use():
    x = np.ones(1 << 18, np.float32)

    @xb.computation(x)
    def chain(x):
        for _ in range(30):
            x = -x
        return x

    tracemalloc.start()
    xb.evaluate(chain, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * x.nbytes


def test_function_of_scalars_runs_once_on_whole_arrays():
    def function(a):
        return hlo.conditional(
            a > 0, [lambda: hlo.call(hlo.negate, a), lambda: hlo.bitcast(a, "u32[]").astype("s32") * 2]
        )

    class Counting(Interpreter):
        calls = 0

        def call(self, *arguments, **keywords):
            self.calls += 1
            return super().call(*arguments, **keywords)

    interpreter = Counting(xb.computation("s32[3]")(lambda x: hlo.map(function, x)), RunOptions())
    assert interpreter.run([np.int32([3, -4, 0])]).tolist() == [-3, -8, 0]
    assert interpreter.calls == 1


def test_function_of_scalars_may_hold_a_loop():
    module = xb.computation("s32[3]")(lambda x: hlo.map(lambda a: hlo.while_(lambda v: v < 9, lambda v: v * 2, a), x))
    assert values(xb.evaluate(module, [1, 3, 20])) == [16, 12, 20]


def test_dynamic_parameter_has_its_actual_size():
    module = xb.computation("f32[<=4]")(lambda x: (hlo.get_dimension_size(x, 0), (x + 1).sum(), hlo.sort(x), x @ x))
    assert [leaf.tolist() for leaf in xb.evaluate(module, [2, 1]).leaves()] == [2, 5, [1, 2], 5]
    with pytest.raises(xb.Error, match="outside the bound of 2"):
        run_op("f32[<=2] set-dimension-size(f32[2], s32[]), dimensions={0}", [1, 2], 3)


def test_async_sugar():
    module = xb.parse("""ENTRY e {
      x = f32[] parameter(0)
      start = ((f32[]), f32[], u32[]) negate-start(x)
      update = ((f32[]), f32[], u32[]) negate-update(start)
      done = f32[] negate-done(update)
    }""")
    assert values(xb.evaluate(module, 2)) == -2


@pytest.mark.parametrize(
    ("start", "done"),
    [
        ("f32[4] all-gather-start(x), dimensions={0}", "f32[4] all-gather-done(start)"),
        ("(f32[2], f32[4]) all-gather-start(x), dimensions={0}", "f32[4] all-gather-done(start)"),
        ("f32[2] all-reduce-start(x), to_apply=add", "f32[2] all-reduce-done(start)"),
        ("(f32[2], f32[2]) all-reduce-start(x), to_apply=add", "f32[2] all-reduce-done(start)"),
    ],
)
def test_async_collectives_in_both_forms_of_their_state(start, done):
    module = xb.parse(f"""add {{ a = f32[] parameter(0) b = f32[] parameter(1) c = add(a, b) }}
      ENTRY e {{ x = f32[2] parameter(0) start = {start} done = {done} }}""")
    expected = [1, 2, 3, 4] if "gather" in start else [4, 6]
    assert values(xb.evaluate(module, [[1, 2], [3, 4]], replicas=2)[1]) == expected


def test_async_result_that_is_bound_late_loads_but_does_not_run():
    module = xb.parse("x = f32[] parameter(0) s = ((f32[]), (), s32[]) negate-start(x) d = f32[] negate-done(s)")
    with pytest.raises(xb.Error, match=r"write f32\[\] there"):
        xb.evaluate(module, 2)


def test_send_and_recv_without_tokens():
    module = xb.parse("""ENTRY e {
      x = f32[] parameter(0)
      send = (f32[], u32[]) send(x), channel_id=1
      sent = () send-done(send), channel_id=1
      recv = (f32[], u32[]) recv(), channel_id=1
      got = f32[] recv-done(recv), channel_id=1
    }""")
    assert values(xb.evaluate(module, 2)) == 2


def test_one_computation():
    assert values(xb.evaluate(MODULE.computations[0], [3, 4])) == [6, 8]


def test_one_instruction():
    assert values(evaluate_instruction(MODULE["doubled"])) == [2, 4]
    assert values(evaluate_instruction(MODULE["product"], {"x": [5, 5]})) == [5, 10]
    assert values(evaluate_instruction(MODULE["product"], {MODULE["x"]: [5, 5], "c": [0, 1]})) == [0, 5]
    assert try_evaluate_instruction(MODULE["product"]) is None
    with pytest.raises(xb.Error, match="%x is not a constant"):
        evaluate_instruction(MODULE["product"])
    with pytest.raises(xb.Error, match="%n is not an operand"):
        evaluate_instruction(MODULE["product"], {"n": 1})


def test_one_op_on_literals():
    x = xb.Literal.of([1.0, 2.0])
    assert values(evaluate_op("negate", x)) == [-1, -2]
    assert values(evaluate_op("subtract", x, [3.0, 3.0])) == [-2, -1]
    assert values(evaluate_op("dot", x, x, lhs_contracting_dims=[0], rhs_contracting_dims=[0])) == 5
    assert evaluate_op("convert", x, result_type="s8").shape.element_type == "s8"


def test_trace_keeps_each_value_of_a_loop():
    trace = xb.trace(count_to, 3)
    assert [values(literal) for literal in trace.history("next")] == [1, 2, 3]
    assert values(trace["next"]) == 3 and values(trace.result) == 9
    assert count_to["next"] in list(trace)
    idle = xb.trace(count_to, 0)
    assert "next" not in idle and idle.history("next") == []
    with pytest.raises(xb.Error, match="did not run"):
        idle["next"]


def test_trace_outlives_changes_to_the_arguments():
    x = np.float32([1, 2])
    trace = xb.trace(MODULE, x, 0)
    x[:] = 0
    assert values(trace["x"]) == [1, 2]


def test_values_in_the_wrong_container_get_an_error():
    module = xb.parse("x = f32[] parameter(0)  ROOT y = f32[] negate(x)")
    with pytest.raises(xb.Error, match="is a dict such as"):
        xb.evaluate_instruction(module["y"], [2])
    with pytest.raises(xb.Error, match="for each of 2 devices"):
        xb.evaluate(module, xb.Literal.of(1.0), replicas=2)


@pytest.mark.parametrize("x", [np.float32([1e-20, 2]), np.complex64([1e-20 + 2e-20j, 2]), np.complex128([1e-155j, 2])])
@pytest.mark.parametrize("square", [lambda x: x * x, lambda x: hlo.map(hlo.multiply, x, x)])
def test_subnormals_are_flushed_in_complex_numbers_maps_and_lone_instructions(x, square):
    module = xb.computation(x)(square)
    assert xb.evaluate(module, x)[0] != 0
    assert np.asarray(xb.evaluate(module, x, flush_subnormals=True)).tolist() == [0, 4]
    alone = xb.evaluate_instruction(module.entry.root, {module.entry.parameters[0]: x}, flush_subnormals=True)
    assert np.asarray(alone).tolist() == [0, 4]
