"""How CUDA C++ and the prelude spell types, constants and scalar operations."""

import math
from collections.abc import Sequence

import numpy as np

from xlabench.core import ElementType
from xlabench.kernels.expr import F32, F64, PRED, Expr
from xlabench.kernels.scalar import C_FUNCTIONS

_ON_FLOATS = {"add": "{} + {}", "subtract": "{} - {}", "multiply": "{} * {}", "divide": "{} / {}", "negate": "-{}"}
_ON_BITS = {"and": "{} & {}", "or": "{} | {}", "xor": "{} ^ {}", "not": "~{}"}
_C_NAMES = C_FUNCTIONS | {
    "abs": "fabs",
    "remainder": "fmod",
    "round-nearest-afz": "round",
    "round-nearest-even": "rint",
}
_ON_INTEGERS = {
    **{op: f"wrapping_{op}" for op in ("abs", "add", "multiply", "negate", "subtract")},
    "count-leading-zeros": "leading_zeros",
    "divide": "quotient",
    "popcnt": "count_ones",
    "power": "integer_power",
    "remainder": "modulo",
    "shift-left": "shift_left",
    "shift-right-arithmetic": "shift_right_arithmetic",
    "shift-right-logical": "shift_right",
}
_COMPARISONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}
_INTEGER_SUFFIXES = {"s32": "", "u32": "u", "s64": "ll", "u64": "ull"}


def c_type(type_: ElementType) -> str:
    return "bool" if type_ is PRED else str(type_)


def is_narrow_float(type_: ElementType) -> bool:
    return type_.is_float and type_.bits < 32


def constant(expr: Expr) -> str:
    type_, value = expr.type, expr.value
    if type_ is PRED:
        return "true" if value else "false"
    if is_narrow_float(type_):
        return f"{type_}{{{expr.data:#x}}} /* {float(value):g} */"
    if type_.is_float and not math.isfinite(value):
        return f"bit_cast<{type_}>({expr.data:#x}{'u' if type_ is F32 else 'ull'}) /* {value} */"
    if type_.is_float:
        text = f"{np.float32(value)!s}f" if type_ is F32 else repr(value)
    elif value == -(2 ** (type_.bits - 1)):
        text = f"lowest<{type_}>"
    else:
        text = f"{value}{_INTEGER_SUFFIXES[type_]}" if type_ in _INTEGER_SUFFIXES else f"{type_}({value})"
    return f"({text})" if text[0] == "-" else text


def operation(expr: Expr, args: Sequence[str]) -> str:
    """An elementwise op on operands that are names or constants."""
    op, type_ = expr.op, expr.args[0].type
    if op == "convert":
        return _conversion(args[0], type_, expr.type)
    if op == "select":
        return "{} ? {} : {}".format(*args)
    if op == "compare":
        return f" {_COMPARISONS[expr.data]} ".join(args)
    if op == "not" and type_ is PRED:
        return f"!{args[0]}"
    if op in (infix := _ON_FLOATS if type_.is_float else _ON_BITS):
        return infix[op].format(*args)
    if op == "bitcast-convert":
        function = f"bit_cast<{c_type(expr.type)}>"
    elif op in ("maximum", "minimum"):
        function = op
    elif type_.is_float:
        function = _C_NAMES.get(op, op) + ("f" if type_ is F32 else "")
    else:
        function = _ON_INTEGERS[op]
    return f"{function}({', '.join(args)})"


def _conversion(value: str, source: ElementType, target: ElementType) -> str:
    if is_narrow_float(source):
        value, source = f"widen({value})", F32
    if target is PRED:
        return f"{value} != 0"
    if is_narrow_float(target):
        single = f"round_to_odd({value})" if source is F64 else _conversion(value, source, F32)
        return f"to_{target}({single})"
    if source.is_float and target.is_integer:
        return f"saturate<{target}>({value})"
    return value if source is target else f"{target}({value})"
