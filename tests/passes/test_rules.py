"""Each rule: a program before and after it, and programs that it must leave alone."""

import dataclasses

import numpy as np
import pytest

import xlabench as xb
from tests.passes.programs import formula, program
from tests.random_modules import assert_close, assert_identical, random_arguments
from xlabench.passes.base import REGISTRY
from xlabench.passes.rewrite import RuleList, RulePass


def full(name, shape, value):
    """Instructions that make `name` a broadcast constant."""
    scalar = shape.split("[")[0] + "[]"
    return f"{name}0 = {scalar} constant({value}); {name} = {shape} broadcast({name}0), dimensions={{}}"


def by(opcode, type_, value, *, swap=False):
    return f"x: {type_}[9]; {full('c', type_ + '[9]', value)}; r = {opcode}({'c, x' if swap else 'x, c'})"


def converts(*types):
    return f"v0: {types[0]}[9]; " + "; ".join(f"v{i + 1} = {t}[9] convert(v{i})" for i, t in enumerate(types[1:]))


def scatter(indices, combiner):
    return (
        f"x: f32[5,4]; u: f32[2,3]; {indices}; r = f32[5,4] scatter(x, i, u), update_window_dims={{0,1}}, "
        f"inserted_window_dims={{}}, scatter_dims_to_operand_dims={{1,0}}, index_vector_dim=0, to_apply={combiner}"
    )


X, INT, MATRIX = "x: f32[9]", "x: s32[9]", "x: f32[4,6]"
ZERO = "z = f32[] constant(0)"
ROWS = "x: f32[4]; b = f32[4,6] broadcast(x), dimensions={0}"
JOINED = "x: f32[4]; y: f32[5]; j = concatenate(x, y), dimensions={0}"
PADDED = f"{X}; {ZERO}; p = pad(x, z), padding=2_3"
GATHER = "offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,6}"
PRODUCT = "x: f32[3,4]; y: f32[4,5]; d = dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
CONVOLUTION = "f32[2,6,4] convolution({}, w), window={{size=2}}, dim_labels={}_0io->b0f"
PAIR = "t: (f32[2], f32[2]); a = get-tuple-element(t), index=0; b = get-tuple-element(t), index=1"

# rule: [(before, after or None where it must not fire)]
CASES = {
    "empty-result": [
        (f"{X}; r = slice(x), slice={{[2:2]}}", f"{X}; {full('r', 'f32[0]', 0)}"),
        (f"x: f32[0,3]; {ZERO}; r = reduce(x, z), dimensions={{0}}, to_apply=sum", None),
    ],
    "fold-scalars": [
        ("a = s8[] constant(100); r = add(a, a)", "r = s8[] constant(-56)"),
        (f"{full('c', 'f32[9]', 2)}; r = add(c, c)", None),
    ],
    "uniform-constant": [
        ("r = f32[3] constant({2, 2, 2})", full("r", "f32[3]", 2)),
        ("r = f32[3] constant({0, -0, 0})", None),
    ],
    "move-uniform": [
        (
            "x: f32[]; i: s32[]; b = f32[9] broadcast(x), dimensions={}; "
            "r = dynamic-slice(b, i), dynamic_slice_sizes={2}",
            "x: f32[]; i: s32[]; r = f32[2] broadcast(x), dimensions={}",
        ),
        (f"{ROWS}; r = reverse(b), dimensions={{0}}", None),
    ],
    "iota-of-one": [
        ("r = s32[1,4] iota(), iota_dimension=0", full("r", "s32[1,4]", 0)),
        ("r = s32[1,4] iota(), iota_dimension=1", None),
    ],
    "add-zero": [
        (by("add", "s32", 0, swap=True), INT),
        (by("add", "f32", "-0"), X),
        (
            f"{MATRIX}; {full('c', 'f32[4]', 0)}; s = reduce(x, c0), dimensions={{1}}, to_apply=sum; r = add(c, s)",
            f"{MATRIX}; {ZERO}; s = reduce(x, z), dimensions={{1}}, to_apply=sum",
        ),
        (by("add", "f32", 0), None),
    ],
    "right-zero": [
        (by("subtract", "f32", 0), X),
        (by("shift-left", "s32", 0), INT),
        (by("subtract", "f32", "-0"), None),
        (by("subtract", "s32", 0, swap=True), None),
    ],
    "multiply-by-one": [(by("multiply", "f32", 1, swap=True), X), (by("multiply", "c64", "(1, 0)"), None)],
    "integer-times-zero": [
        (by("multiply", "s32", 0), f"{INT}; {full('r', 's32[9]', 0)}"),
        (by("multiply", "f32", 0), None),
    ],
    "divide-by-power-of-two": [
        (by("divide", "f32", -4), by("multiply", "f32", -0.25)),
        (by("divide", "s32", 1), INT),
        (by("divide", "f32", 3), None),
        (by("divide", "s32", 4), None),
        (by("divide", "f16", 2.0**-20), None),
    ],
    "trivial-extremum": [
        (by("maximum", "f32", "-inf"), X),
        (by("minimum", "u8", 255), "x: u8[9]"),
        (by("minimum", "f32", "-inf"), None),
        (by("maximum", "s32", 0), None),
    ],
    "trivial-logic": [(by("and", "s32", -1), INT), (by("or", "s32", 0), INT), (by("and", "s32", 1), None)],
    "double-negation": [
        (f"{X}; n = negate(x); r = negate(n)", X),
        (f"{INT}; n = not(x); r = negate(n)", None),
        ("x: f8e8m0fnu[9]; n = negate(x); r = negate(n)", None),
    ],
    "abs-of-non-negative": [
        (f"{X}; s = multiply(x, x); r = abs(s)", f"{X}; s = multiply(x, x)"),
        ("x: s8[9]; s = multiply(x, x); r = abs(s)", None),
        (f"{X}; y: f32[9]; s = multiply(x, y); r = abs(s)", None),
    ],
    "small-power": [
        (by("power", "f32", 3), f"{X}; s = multiply(x, x); r = multiply(s, x)"),
        (by("power", "f32", -1), by("divide", "f32", 1, swap=True)),
        (by("power", "f32", 2.5), None),
        (by("power", "f8e4m3fn", 3), None),
        (by("power", "s32", -1), None),
    ],
    "half-power": [
        (
            by("power", "f32", 0.5),
            f"{X}; {full('low', 'f32[9]', '-inf')}; {full('high', 'f32[9]', 'inf')}; s = sqrt(x); a = abs(s); "
            "p = compare(x, low), direction=EQ; r = select(p, high, a)",
        ),
        (by("power", "f32", 0.25), None),
    ],
    "trivial-select": [
        (f"{X}; y: f32[9]; {full('p', 'pred[9]', 'false')}; r = select(p, y, x)", f"{X}; y: f32[9]; r = f32[9] x"),
        ("x: f32[2]; y: f32[2]; p = pred[2] constant({true, false}); r = select(p, x, y)", None),
    ],
    "select-true-false": [
        (
            f"p: pred[9]; {full('t', 'pred[9]', 'true')}; {full('f', 'pred[9]', 'false')}; r = select(p, t, f)",
            "p: pred[9]",
        ),
        (f"p: pred[9]; {full('t', 'pred[9]', 'true')}; {full('f', 'pred[9]', 'false')}; r = select(p, f, t)", None),
    ],
    "select-of-not": [
        (
            f"{X}; y: f32[9]; p: pred[9]; n = not(p); r = select(n, x, y)",
            f"{X}; y: f32[9]; p: pred[9]; r = select(p, y, x)",
        ),
        ("x: pred[9]; p: pred[9]; n = not(x); r = select(p, n, x)", None),
    ],
    "compare-with-itself": [
        (f"{INT}; r = compare(x, x), direction=LE", f"{INT}; {full('r', 'pred[9]', 'true')}"),
        (f"{X}; r = compare(x, x), direction=EQ", None),
    ],
    "trivial-convert": [(converts("f32", "f32"), X), (converts("s32", "u32"), None)],
    "merge-converts": [
        (converts("bf16", "f32", "bf16"), "x: bf16[9]"),
        (converts("s8", "s32", "u16"), converts("s8", "u16")),
        (converts("f32", "bf16", "f32"), None),
        (converts("f16", "bf16", "f16"), None),
        (converts("f8e5m2", "f8e4m3fn", "f32"), None),
        (converts("s8", "f32", "u8"), None),
        (converts("s8", "u16", "s32"), None),
        (converts("s32", "f32", "s32"), None),
        (converts("pred", "s1", "s32"), None),
    ],
    "log-of-exp": [(f"{X}; e = exponential(x); r = log(e)", X), (f"{X}; e = exponential(x); r = exponential(e)", None)],
    "merge-exponentials": [
        (
            f"{X}; y: f32[9]; a = exponential(x); b = exponential(y); r = divide(a, b)",
            f"{X}; y: f32[9]; d = subtract(x, y); r = exponential(d)",
        ),
        (f"{X}; a = exponential(x); r = multiply(a, x)", None),
    ],
    "divide-by-constant": [(by("divide", "f32", 5), by("multiply", "f32", 0.2)), (by("divide", "s32", 5), None)],
    "float-add-zero": [(by("add", "f32", 0), X), (by("add", "f32", 1), None)],
    "reassociate-constants": [
        (by("add", "f32", 1) + "; s = add(r, c)", f"{X}; {full('c', 'f32[9]', 1)}; d = add(c, c); r = add(x, d)"),
        (by("add", "f32", 1) + "; s = multiply(r, c)", None),
    ],
    "merge-reshapes": [
        (f"{MATRIX}; a = f32[24] reshape(x); r = f32[3,8] reshape(a)", f"{MATRIX}; r = f32[3,8] reshape(x)"),
        (f"{MATRIX}; a = f32[24] reshape(x); r = f32[4,6] reshape(a)", MATRIX),
        (f"{MATRIX}; r = f32[6,4] reshape(x)", None),
    ],
    "reshape-of-broadcast": [
        (
            f"{ROWS}; r = f32[2,2,1,3,2] reshape(b)",
            "x: f32[4]; a = f32[2,2] reshape(x); r = f32[2,2,1,3,2] broadcast(a), dimensions={0,1}",
        ),
        (f"{ROWS}; r = f32[6,4] reshape(b)", None),
    ],
    "trivial-broadcast": [
        (f"{X}; r = f32[9,1] broadcast(x), dimensions={{0}}", f"{X}; r = f32[9,1] reshape(x)"),
        ("x: f32[3,3]; r = f32[3,3] broadcast(x), dimensions={1,0}", None),
    ],
    "merge-broadcasts": [
        (
            f"{ROWS}; r = f32[2,4,6] broadcast(b), dimensions={{1,2}}",
            "x: f32[4]; r = f32[2,4,6] broadcast(x), dimensions={1}",
        ),
        (
            f"{X}; a = f32[1,9] reshape(x); r = f32[1,2,9] broadcast(a), dimensions={{0,2}}",
            f"{X}; r = f32[1,2,9] broadcast(x), dimensions={{2}}",
        ),
        (f"{X}; a = f32[3,3] reshape(x); r = f32[3,2,3] broadcast(a), dimensions={{0,2}}", None),
    ],
    "trivial-transpose": [
        ("x: f32[1,9]; r = transpose(x), dimensions={1,0}", "x: f32[1,9]; r = f32[9,1] reshape(x)"),
        ("x: f32[3,3]; r = transpose(x), dimensions={1,0}", None),
    ],
    "merge-transposes": [
        (
            "x: f32[2,3,4]; a = transpose(x), dimensions={1,0,2}; r = transpose(a), dimensions={0,2,1}",
            "x: f32[2,3,4]; r = transpose(x), dimensions={1,2,0}",
        ),
        (f"{MATRIX}; a = f32[6,4] reshape(x); r = transpose(a), dimensions={{1,0}}", None),
    ],
    "transpose-of-broadcast": [
        (f"{ROWS}; r = transpose(b), dimensions={{1,0}}", "x: f32[4]; r = f32[6,4] broadcast(x), dimensions={1}"),
        (f"{MATRIX}; b = f32[4,6,2] broadcast(x), dimensions={{0,1}}; r = transpose(b), dimensions={{1,0,2}}", None),
    ],
    "merge-reverses": [
        (
            f"{MATRIX}; a = reverse(x), dimensions={{0,1}}; r = reverse(a), dimensions={{1}}",
            f"{MATRIX}; r = reverse(x), dimensions={{0}}",
        ),
        (f"{MATRIX}; r = reverse(x), dimensions={{1}}", None),
    ],
    "trivial-copy": [(f"{MATRIX}; r = copy(x)", MATRIX), (f"{MATRIX}; r = f32[4,6]{{0,1}} copy(x)", None)],
    "sink-broadcasts": [
        (
            f"{ROWS}; {full('c', 'f32[4,6]', 3)}; r = add(b, c)",
            f"x: f32[4]; {full('c', 'f32[4]', 3)}; s = add(x, c); r = f32[4,6] broadcast(s), dimensions={{0}}",
        ),
        (f"{ROWS}; y: f32[6]; c = f32[4,6] broadcast(y), dimensions={{1}}; r = add(b, c)", None),
        ("x: u8[4]; b = u8[4,4] broadcast(x), dimensions={1}; r = u32[4] bitcast-convert(b)", None),
    ],
    "sink-unit-reshapes": [
        (f"{X}; a = f32[9,1] reshape(x); r = negate(a)", f"{X}; n = negate(x); r = f32[9,1] reshape(n)"),
        (f"{X}; a = f32[3,1,3] reshape(x); r = negate(a)", None),
    ],
    "whole-slice": [
        (f"{X}; i: s32[]; r = dynamic-slice(x, i), dynamic_slice_sizes={{9}}", f"{X}; i: s32[]; r = f32[9] x"),
        (f"{X}; r = slice(x), slice={{[0:9:2]}}", None),
    ],
    "merge-slices": [
        (
            f"{X}; a = slice(x), slice={{[1:9:2]}}; r = slice(a), slice={{[1:4:2]}}",
            f"{X}; r = slice(x), slice={{[3:8:4]}}",
        ),
        (f"{X}; i: s32[]; a = dynamic-slice(x, i), dynamic_slice_sizes={{5}}; r = slice(a), slice={{[1:2]}}", None),
    ],
    "slice-of-broadcast": [
        (
            f"{ROWS}; r = slice(b), slice={{[1:3], [0:5]}}",
            "x: f32[4]; s = slice(x), slice={[1:3]}; r = f32[2,5] broadcast(s), dimensions={0}",
        ),
        (f"{MATRIX}; r = slice(x), slice={{[1:3], [0:5]}}", None),
    ],
    "slice-of-concatenate": [
        (f"{JOINED}; r = slice(j), slice={{[5:9:3]}}", "x: f32[4]; y: f32[5]; r = slice(y), slice={[1:5:3]}"),
        (f"{JOINED}; r = slice(j), slice={{[3:5]}}", None),
    ],
    "slice-of-pad": [
        (f"{PADDED}; r = slice(p), slice={{[2:11]}}", X),
        (f"{PADDED}; r = slice(p), slice={{[2:12]}}", None),
        (f"{PADDED}_1; r = slice(p), slice={{[2:5]}}", None),
    ],
    "constant-dynamic-slice": [
        (
            f"{X}; i = u8[] constant(190); r = dynamic-slice(x, i), dynamic_slice_sizes={{2}}",
            f"{X}; r = slice(x), slice={{[7:9]}}",
        ),
        (
            f"{X}; i = s8[] constant(-66); r = dynamic-slice(x, i), dynamic_slice_sizes={{2}}",
            f"{X}; r = slice(x), slice={{[0:2]}}",
        ),
        (f"{X}; i: s32[]; r = dynamic-slice(x, i), dynamic_slice_sizes={{2}}", None),
        (f"{MATRIX}; {full('i', 's32[2]', 1)}; r = dynamic-slice(x, i), dynamic_slice_sizes={{2,2}}", None),
    ],
    "trivial-update": [
        (f"{X}; y: f32[9]; i: s32[]; r = dynamic-update-slice(y, x, i)", f"{X}; y: f32[9]; i: s32[]; r = f32[9] x"),
        (f"{X}; y: f32[8]; i: s32[]; r = dynamic-update-slice(x, y, i)", None),
    ],
    "trivial-pad": [
        (f"{X}; {ZERO}; r = pad(x, z), padding=-1_-2", f"{X}; r = slice(x), slice={{[1:7]}}"),
        (f"{X}; {ZERO}; r = pad(x, z), padding=-1_1", None),
    ],
    "trivial-concatenate": [
        (f"{X}; y: f32[0]; r = concatenate(y, x), dimensions={{0}}", f"{X}; y: f32[0]; r = f32[9] x"),
        (JOINED, None),
    ],
    "gather-of-one-window": [
        (
            f"{MATRIX}; i: u8[1,1]; r = gather(x, i), {GATHER}",
            f"{MATRIX}; i: u8[1,1]; s = u8[] reshape(i); z = u8[] constant(0); "
            "r = dynamic-slice(x, s, z), dynamic_slice_sizes={1,6}",
        ),
        (f"{MATRIX}; i: s32[2,1]; r = gather(x, i), {GATHER}", None),
    ],
    "scatter-of-one-window": [
        (
            scatter("i = s32[2] constant({1, 3})", "overwrite"),
            "x: f32[5,4]; u: f32[2,3]; i = s32[] constant(3); j = s32[] constant(1); "
            "r = dynamic-update-slice(x, u, i, j)",
        ),
        (
            scatter("i = s32[2] constant({0, 0})", "sum"),
            "x: f32[5,4]; u: f32[2,3]; i = s32[] constant(0); s = slice(x), slice={[0:2], [0:3]}; a = add(s, u); "
            "r = dynamic-update-slice(x, a, i, i)",
        ),
        (scatter("i = s32[2] constant({2, 0})", "overwrite"), "x: f32[5,4]; u: f32[2,3]; r = f32[5,4] x"),
        (scatter("i: s32[2]", "overwrite"), None),
        (scatter("i = s32[2] constant({0, 0})", "sum_of_squares"), None),
    ],
    "trivial-reduce": [
        (
            "x: f32[9,1]; z: f32[]; r = reduce(x, z), dimensions={1}, to_apply=sum",
            "x: f32[9,1]; z: f32[]; b = f32[9] broadcast(z), dimensions={}; a = f32[9] reshape(x); r = add(b, a)",
        ),
        ("x: f32[9,1]; z: f32[]; r = reduce(x, z), dimensions={1}, to_apply=sum_of_squares", None),
    ],
    "reduce-of-unit-reshape": [
        (
            f"{MATRIX}; {ZERO}; a = f32[1,4,1,6] reshape(x); r = reduce(a, z), dimensions={{2,3}}, to_apply=sum",
            f"{MATRIX}; {ZERO}; s = reduce(x, z), dimensions={{1}}, to_apply=sum; r = f32[1,4] reshape(s)",
        ),
        (f"{MATRIX}; {ZERO}; a = f32[1,6,4] reshape(x); r = reduce(a, z), dimensions={{2}}, to_apply=sum", None),
    ],
    "dot-without-a-sum": [
        (
            "x: f32[4]; y: f32[6]; r = dot(x, y)",
            f"{ROWS}; y: f32[6]; c = f32[4,6] broadcast(y), dimensions={{1}}; r = multiply(b, c)",
        ),
        (PRODUCT, None),
        ("x: s8[4]; y: s8[6]; r = s32[4,6] dot(x, y)", None),
    ],
    "element-of-tuple": [
        (f"{X}; t = tuple(x); r = get-tuple-element(t), index=0", X),
        (f"{X}; t = tuple(x); b = opt-barrier(t); r = get-tuple-element(b), index=0", None),
        (f"{X}; t = (bf16[9]) tuple(x); r = f32[9] get-tuple-element(t), index=0", None),
    ],
    "tuple-of-elements": [(f"{PAIR}; r = tuple(a, b)", "t: (f32[2], f32[2])"), (f"{PAIR}; r = tuple(b, a)", None)],
    "transposed-dot-operand": [
        (
            "x: f32[4,3]; y: f32[4,5]; t = transpose(x), dimensions={1,0}; "
            "d = dot(t, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
            "x: f32[4,3]; y: f32[4,5]; d = dot(x, y), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
        ),
        (
            "x: f32[3,3,4]; y: f32[4]; t = transpose(x), dimensions={1,0,2}; "
            "d = dot(t, y), lhs_contracting_dims={2}, rhs_contracting_dims={0}",
            None,
        ),
    ],
    "transposed-dot": [
        (
            f"{PRODUCT}; r = transpose(d), dimensions={{1,0}}",
            "x: f32[3,4]; y: f32[4,5]; d = dot(y, x), lhs_contracting_dims={0}, rhs_contracting_dims={1}",
        ),
        (f"{PRODUCT}; t = transpose(d), dimensions={{1,0}}; r = tuple(t, d)", None),
    ],
    "transposed-convolution-operand": [
        (
            "x: f32[3,2,7]; w: f32[2,3,4]; t = transpose(x), dimensions={1,2,0}; r = " + CONVOLUTION.format("t", "b0f"),
            "x: f32[3,2,7]; w: f32[2,3,4]; r = " + CONVOLUTION.format("x", "fb0"),
        ),
        ("x: f32[3,2,7]; w: f32[2,3,4]; t = f32[2,7,3] reshape(x); r = " + CONVOLUTION.format("t", "b0f"), None),
    ],
    "reversed-kernel": [
        (
            "x: f32[2,7,3]; k: f32[2,3,4]; w = reverse(k), dimensions={0}; r = " + CONVOLUTION.format("x", "b0f"),
            "x: f32[2,7,3]; w: f32[2,3,4]; r = " + CONVOLUTION.format("x", "b0f").replace("=2", "=2 rhs_reversal=1"),
        ),
        ("x: f32[2,7,3]; k: f32[2,3,4]; w = reverse(k), dimensions={1}; r = " + CONVOLUTION.format("x", "b0f"), None),
    ],
    "skip-rounding": [(converts("f32", "bf16", "f32"), X), (converts("f32", "s32", "f32"), None)],
}
PASSES = [kind for kind in REGISTRY.values() if issubclass(kind, RulePass) and kind.is_built_in()]
RULES = {rule.name: (kind, rule) for kind in PASSES for rule in kind.rules if kind is not xb.passes.BatchNormExpander}


def only(name):
    kind, _ = RULES[name]
    step = kind(disabled=tuple(rule.name for rule in kind.rules if rule.name != name))
    return dataclasses.replace(step, unsafe=True) if kind is xb.passes.AlgebraicSimplifier else step


def expected(text):
    """The formula of a program, where a last line `r = f32[9] x` makes the parameter x the result."""
    *rest, last = text.split("; ")
    return formula(program("; ".join(rest))["x"]) if last.endswith("] x") else formula(program(text))


def test_each_rule_has_a_case_of_each_kind():
    assert CASES.keys() == RULES.keys()
    assert all({after is None for _, after in cases} == {True, False} for cases in CASES.values())


@pytest.mark.parametrize(("name", "before", "after"), [(n, *case) for n, cases in CASES.items() for case in cases])
def test_rule(name, before, after):
    module = program(before)
    result = xb.optimize(module, [only(name)])
    if after is None:
        assert result is module
        return
    assert formula(result) == expected(after)
    label = RULES[name][1].label
    if label != "unsafe" and not any(shape.is_tuple for shape in module.signature.parameters):
        for seed in range(3):
            arguments = random_arguments(module, seed, special=label == "exact" or "power" in name)
            check = assert_identical if label == "exact" else assert_close
            check(xb.evaluate(result, *arguments), xb.evaluate(module, *arguments))


@pytest.mark.parametrize(
    "text",
    [
        f"{X}; n = negate(x); m = abs(x), control-predecessors={{n}}; r = negate(n); t = tuple(r, m)",
        f"{X}; n = negate(x); b = opt-barrier(n); r = negate(b)",
        f"{X}; n = bf16[9] negate(x); r = f32[9] negate(n)",
        f"{X}; a = bf16[3,3] reshape(x); r = bf16[9] reshape(a)",
        "x: f32[<=9]; n = negate(x); r = negate(n)",
        "x: f32[<=9]; r = f32[9] slice(x), slice={[0:9]}",
    ],
)
def test_no_rule_looks_through_what_must_stay(text):
    module = program(text)
    assert xb.passes.AlgebraicSimplifier(unsafe=True)(module) is module


def test_a_pinned_instruction_stays():
    module = program(f"{MATRIX}; n = negate(x); r = negate(n)").with_layouts({"n": "{0,1}"})
    assert xb.passes.AlgebraicSimplifier()(module) is module


def test_a_bitcast_keeps_reading_the_same_bytes():
    module = program(f"{MATRIX}; a = f32[4,6]{{0,1}} reshape(x); r = f32[24] bitcast(a)")
    x = np.arange(24, dtype=np.float32).reshape(4, 6)
    result = xb.passes.AlgebraicSimplifier()(module)
    assert result is not module
    np.testing.assert_array_equal(xb.evaluate(result, x), x.T.ravel())


def test_folding_settles_under_a_bitcast_of_another_layout():
    module = program(f"{full('c', 'f32[2,3]', 3)}; n = f32[2,3]{{0,1}} copy(c); b = s32[6] bitcast(n)")
    simplifier = xb.passes.AlgebraicSimplifier()
    assert simplifier.fired(module).total() < 10
    assert xb.evaluate(simplifier(module)) == xb.evaluate(module)


def test_rules_that_undo_each_other_are_an_error():
    rules = RuleList()
    rules.on("negate")(lambda x: -x.operand)

    class Endless(RulePass, abstract=True):
        name = "endless"

    Endless.rules = rules
    with pytest.raises(xb.Error, match="undo each other"):
        xb.optimize(program(f"{X}; r = negate(x)"), [Endless()])


def test_unsafe_and_rounding_rules_are_options():
    module = program(by("power", "f32", 2) + "; e = exponential(r); l = log(e)")
    assert list(xb.passes.AlgebraicSimplifier().fired(module)) == ["small-power"]
    assert list(xb.passes.AlgebraicSimplifier(unsafe=True).fired(module)) == ["small-power", "log-of-exp"]
    assert list(xb.passes.AlgebraicSimplifier(unsafe=True).without("small_power").fired(module)) == ["log-of-exp"]
    assert xb.passes.AlgebraicSimplifier(rounding=False)(module) is module
    with pytest.raises(xb.Error, match="did you mean 'log-of-exp'"):
        xb.passes.AlgebraicSimplifier(disabled=("log-exp",))


def test_a_new_instruction_knows_its_rule_and_originals():
    module = program(f"{MATRIX}; a = f32[24] reshape(x); r = f32[3,8] reshape(a)")
    origin = xb.passes.AlgebraicSimplifier()(module).entry.root.node.origin
    assert [step[:2] for step in origin.steps] == [("algsimp", "merge-reshapes")]
    assert origin.originals == ("main/r", "main/a")
