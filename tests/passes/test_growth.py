"""The passes and the memory plan do work in proportion to a module's width. Calls are counted, not timed."""

import cProfile
import pstats

import pytest

import xlabench as xb


def lines(template, numbers):
    return "\n".join(template.format(i=i, next=i + 1) for i in numbers)


def names(prefix, numbers):
    return ", ".join(f"{prefix}{i}" for i in numbers)


def constants_in_a_loops_state(n):
    state, each = "(" + ", ".join(["f32[]"] * (n + 1)) + ")", range(n)
    return f"""
    body {{ p = {state} parameter(0)  a0 = get-tuple-element(p), index={n}
      {lines("g{i} = get-tuple-element(p), index={i}  a{next} = add(a{i}, g{i})", each)}
      ROOT t = tuple({names("g", each)}, a{n}) }}
    condition {{ p = {state} parameter(0)  a = get-tuple-element(p), index={n}  ROOT l = is-finite(a) }}
    ENTRY e {{ x = f32[] parameter(0)  {lines("c{i} = f32[] constant({i})", each)}
      t = tuple({names("c", each)}, x)  w = while(t), condition=condition, body=body
      ROOT r = get-tuple-element(w), index={n} }}"""


def loops_in_a_row(n):
    return f"""
    body {{ p = f32[] parameter(0)  ROOT t = add(p, p) }}
    condition {{ p = f32[] parameter(0)  ROOT l = is-finite(p) }}
    ENTRY e {{ {lines("x{i} = f32[] parameter({i})  w{i} = while(x{i}), condition=condition, body=body", range(n))}
      ROOT r = tuple({names("w", range(n))}) }}"""


def slices_of_a_concatenate(n):
    return f"""ENTRY e {{ {lines("x{i} = f32[1] parameter({i})", range(n))}
      c = concatenate({names("x", range(n))}), dimensions={{0}}
      {lines("s{i} = slice(c), slice={{[{i}:{next}]}}", range(n))}
      ROOT r = tuple({names("s", range(n))}) }}"""


def operands_that_each_need_a_copy(n):
    return f"""ENTRY e {{ {lines("x{i} = f32[2,3]{{0,1}} parameter({i})", range(n))}
      ROOT r = f32[2] custom-call({names("x", range(n))}), custom_call_target="any" }}"""


def calls(text):
    module, profile = xb.parse(text), cProfile.Profile()
    profile.runcall(xb.memory, module)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize(
    "make", [constants_in_a_loops_state, loops_in_a_row, slices_of_a_concatenate, operands_that_each_need_a_copy]
)
def test_work_is_linear(make):
    calls(make(2))  # Imports count too.
    assert calls(make(400)) < 4.6 * calls(make(100))
