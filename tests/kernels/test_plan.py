import itertools

import numpy as np
import pytest

import xlabench as xb
from tests.guarded import run_guarded
from tests.kernels.aliasing_programs import aliasing_program
from tests.kernels.fusion_programs import fusion_program
from xlabench.backends.cpu.runtime import small_loops
from xlabench.kernels.plan import Copy, Loop, build_plan, walk


def loop_module(body, state="f32[64,64]"):
    """Five iterations of a body that gives `next` from `x`, with `w` as unchanged state."""
    whole = f"(s32[], {state}, f32[64,64])"
    return xb.parse(f"""
    body {{
      s = {whole} parameter(0)
      i = s32[] get-tuple-element(s), index=0
      x = {state} get-tuple-element(s), index=1
      w = f32[64,64] get-tuple-element(s), index=2
      one = s32[] constant(1)
      {body}
      j = s32[] add(i, one)
      ROOT t = {whole} tuple(j, next, w)
    }}
    condition {{
      s = {whole} parameter(0)
      i = s32[] get-tuple-element(s), index=0
      n = s32[] constant(5)
      ROOT go = pred[] compare(i, n), direction=LT
    }}
    keep {{ ROOT kept = f32[64,64] parameter(0) }}
    flip {{
      p = f32[64,64] parameter(0)
      ROOT flipped = f32[64,64] negate(p)
    }}
    ENTRY main {{
      a = {state} parameter(0)
      b = f32[64,64] parameter(1)
      zero = s32[] constant(0)
      first = {whole} tuple(zero, a, b)
      loop = {whole} while(first), condition=condition, body=body
      ROOT last = {state} get-tuple-element(loop), index=1
    }}""")


def large_copies(steps):
    return [step for step in walk(steps) if isinstance(step, Copy) and step.size > 4]


def plan_of(module, donate=()):
    return build_plan(module, lambda task: 0, donate)


@pytest.mark.parametrize(
    "body",
    [
        "next = f32[64,64] add(x, w)",
        "r = f32[1,64] slice(w), slice={[0:1], [0:64]}\n next = f32[64,64] dynamic-update-slice(x, r, i, one)",
        "p = pred[] compare(i, one), direction=GT\n"
        "next = f32[64,64] conditional(p, x, x), true_computation=flip, false_computation=keep",
        "b = f32[4096] bitcast(x)\n n = f32[4096] negate(b)\n next = f32[64,64] bitcast(n)",
    ],
)
def test_loop_state_is_written_in_place_and_unchanged_state_is_never_copied(body):
    plan = plan_of(loop_module(body))
    (loop,) = [step for step in plan.steps if isinstance(step, Loop)]
    assert large_copies(loop.body) == []
    assert [copy.source.instruction.name for copy in large_copies(plan.steps)] == ["a"]
    assert plan.arena.size < 4 * 4096
    assert large_copies(plan_of(loop_module(body), donate=[0]).steps) == []


def test_state_that_cannot_be_written_in_place_takes_turns_in_two_buffers():
    module = loop_module("next = f32[64,64] transpose(x), dimensions={1,0}")
    (loop,) = [step for step in plan_of(module).steps if isinstance(step, Loop)]
    assert [copy.may_swap for copy in large_copies(loop.body)] == [True]
    x = np.arange(4096, dtype=np.float32).reshape(64, 64)
    assert np.array_equal(xb.compile(module, passes=[])(x, x), x.T)


def test_a_fusion_without_a_kernel_is_lowered_as_a_call():
    module = xb.parse("""
    fused { p = f32[8] parameter(0)
      n = f32[8] negate(p)
      ROOT e = f32[8] exponential(n) }
    ENTRY main { x = f32[8] parameter(0)
      ROOT f = f32[8] fusion(x), kind=kLoop, calls=fused }""")
    plan = build_plan(module, lambda task: None if task.root.opcode == "exponential" else 0)
    assert [(launch.instruction.name, launch.task is None) for launch in plan.launches] == [("n", False), ("e", True)]


@pytest.mark.parametrize(
    ("read", "in_place"),
    [
        ("dynamic-slice(p, i), dynamic_slice_sizes={4}", True),
        ("dynamic-slice(p, j), dynamic_slice_sizes={4}", False),
        ("slice(p), slice={[0:4]}", False),
    ],
)
def test_a_fused_update_is_in_place_only_if_it_reads_no_more_than_it_writes(read, in_place):
    module = xb.parse(f"""
    fused {{ p = f32[64] parameter(0)
      i = s32[] parameter(1)
      j = s32[] parameter(2)
      old = f32[4] {read}
      new = f32[4] negate(old)
      ROOT u = f32[64] dynamic-update-slice(p, new, i) }}
    ENTRY main {{ x = f32[64] parameter(0)
      i = s32[] parameter(1)
      j = s32[] parameter(2)
      ROOT f = f32[64] fusion(x, i, j), kind=kLoop, calls=fused }}""")
    assert plan_of(module).launches[0].task.in_place == in_place
    arguments = np.arange(64, dtype=np.float32), 2, 1
    assert xb.compile(module, passes=[])(*arguments) == xb.evaluate(module, *arguments)


@pytest.mark.parametrize("seed", range(40))
def test_programs_that_shuffle_their_state_agree_with_the_evaluator(seed):
    module, arguments = aliasing_program(seed, side=96 if seed % 2 else 12)
    expected = xb.evaluate(module, *arguments)
    assert run_guarded(module, *arguments) == expected
    assert xb.compile(module, passes=[])(*arguments) == expected
    assert xb.compile(module, passes=["hlo-memory-scheduler"])(*arguments) == expected
    assert xb.compile(module, passes=[], donate=range(len(arguments)))(*arguments) == expected


@pytest.mark.parametrize("seed", range(20))
def test_buffers_that_live_together_never_overlap(seed):
    memory = xb.memory(aliasing_program(seed, side=96)[0])
    for a, b in itertools.combinations(memory.buffers, 2):
        if a.allocation is b.allocation and a.first <= b.last and b.first <= a.last:
            assert a.offset + a.size <= b.offset or b.offset + b.size <= a.offset
    assert all(buffer.offset + buffer.size <= buffer.allocation.size for buffer in memory.buffers)
    assert memory.peak_bytes <= memory.total_bytes


@pytest.mark.parametrize("seed", range(30))
def test_loops_that_run_as_one_function_agree_with_the_evaluator(seed, monkeypatch):
    monkeypatch.setattr(small_loops, "_FEWEST_LAUNCHES", 0)
    module, arguments = aliasing_program(seed, side=3 + seed % 9)
    expected = xb.evaluate(module, *arguments)
    assert run_guarded(module, *arguments) == expected
    assert xb.compile(module, passes=[])(*arguments) == expected


@pytest.mark.parametrize("seed", range(45))
def test_odd_fusions_may_overwrite_their_arguments_and_agree_with_the_evaluator(seed):
    only = [None, ["rows", "elementwise"], ["dot", "rows", "move", "elementwise"]][seed % 3]
    module, arguments = fusion_program(seed, [4, 5, 33, 67][seed % 4], only)
    expected = xb.evaluate(module, *arguments)
    assert run_guarded(module, *arguments, fence=True) == expected
    assert xb.compile(module, passes=[], donate=range(3))(*arguments) == expected


@pytest.mark.parametrize(("side", "spread", "in_place"), [(64, 0, True), (64, 1, False), (4, 0, False)])
def test_a_row_kernel_overwrites_an_operand_that_it_reads_only_in_its_own_row(side, spread, in_place):
    module = xb.parse(f"""
    sum {{ a = f32[] parameter(0)
      b = f32[] parameter(1)
      ROOT c = f32[] add(a, b) }}
    fused {{ p = f32[{side},{side}] parameter(0)
      zero = f32[] constant(0)
      sums = f32[{side}] reduce(p, zero), dimensions={{1}}, to_apply=sum
      wide = f32[{side},{side}] broadcast(sums), dimensions={{{spread}}}
      ROOT d = f32[{side},{side}] subtract(p, wide) }}
    ENTRY main {{ x = f32[{side},{side}] parameter(0)
      ROOT f = f32[{side},{side}] fusion(x), kind=kInput, calls=fused }}""")
    (launch,) = plan_of(module, donate=[0]).launches
    assert (launch.inputs[0].buffer.group == launch.outputs[0].buffer.group) == in_place


def test_an_optimizer_updates_all_of_its_donated_state_in_place():
    module = xb.parse("""HloModule m
        update { g = f32[64] parameter(0)  w = f32[64] parameter(1)  m = f32[64] parameter(2)
                 n = f32[64] add(m, g)  v = f32[64] subtract(w, n)  ROOT t = (f32[64], f32[64]) tuple(v, n) }
        ENTRY e { w = f32[64] parameter(0)  m = f32[64] parameter(1)  g = f32[64] reverse(w), dimensions={0}
                  ROOT f = (f32[64], f32[64]) fusion(g, w, m), kind=kLoop, calls=update }""")
    assert [view.buffer.allocation.kind for view in plan_of(module, donate=[0, 1]).results] == ["argument"] * 2
