"""The element rules: HLO's elementwise instructions as scalar expressions, with every rounding spelt out."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ml_dtypes

from xlabench.core import ElementType
from xlabench.kernels.expr import COMPLEX_RULES, F32, F64, PRED, Expr, Graph, Rules
from xlabench.kernels.small_types import is_small, rounded_bits
from xlabench.kernels.values import Unsupported
from xlabench.ops import combining

ScalarRule = Callable[..., Expr]
"""From operands in their working type to a result, which is then rounded to the instruction's type."""

C_FUNCTIONS = {
    **{name: name for name in ("acos", "acosh", "asin", "asinh", "atan2", "atanh", "cbrt", "cosh", "erf", "exp2")},
    **{name: name for name in ("lgamma", "log", "log2", "sinh", "tan", "tanh")},
    "cosine": "cos",
    "exponential": "exp",
    "exponential-minus-one": "expm1",
    "log-plus-one": "log1p",
    "power": "pow",
    "sine": "sin",
}
"""The primitives that a backend may leave to C's math library, with their names there."""
_INSTRUCTIONS = (
    "abs add and ceil count-leading-zeros divide floor fma maximum minimum multiply negate not or popcnt remainder "  # noqa: SIM905
    "round-nearest-afz round-nearest-even rsqrt shift-left shift-right-arithmetic shift-right-logical sqrt subtract "
    "xor".split()
)
"""The other primitives. Each backend spells these, and every other op is written in terms of them."""
_ON_PREDICATES = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}


def _primitive(opcode: str, x: Expr, *others: Expr) -> Expr:
    return x.apply(_ON_PREDICATES.get(opcode, opcode) if x.type is PRED else opcode, *others)


SCALAR_RULES = Rules[ScalarRule]({op: functools.partial(_primitive, op) for op in (*_INSTRUCTIONS, *C_FUNCTIONS)})
scalar_rule = SCALAR_RULES.on
"""Defines an elementwise op for every backend."""


def working_type(types: Sequence[ElementType]) -> ElementType:
    """What an op on operands of these types computes in."""
    is_double = any(type_.real is F64 for type_ in types)
    if any(type_.is_complex for type_ in types):
        return ElementType.C128 if is_double else ElementType.C64
    if types[0].is_float:
        return F64 if is_double else F32
    return ElementType.of(f"{types[0][0]}8") if is_small(types[0]) else types[0]


def unsigned(bits: int) -> ElementType:
    return ElementType.of(f"u{bits}")


def elementwise(opcode: str, attrs: Mapping[str, Any], result: ElementType, args: Sequence[Expr]) -> Expr:
    match opcode:  # These have no working type.
        case "convert":
            return args[0].to(result)
        case "select":
            return args[1].to(result).where(args[0], args[2].to(result))
        case "reduce-precision":
            x = args[0].to(F32) if is_small(args[0].type) else args[0]
            return _reduce_precision(x, attrs["exponent_bits"], attrs["mantissa_bits"]).to(result)
    types = [arg.type for arg in args] + ([result] if result.is_float else [])
    # Rounding an f32 fma again would not be rounding once.
    type_ = F64 if opcode == "fma" and result.bits < 32 else working_type(types)
    wide = [arg.to(type_) for arg in args]
    if opcode == "compare":
        if attrs["type"] == "TOTALORDER" and type_.is_float:
            is_plain = args[0].type is args[1].type and not is_small(args[0].type)
            wide = [total_order_key(arg) for arg in (args if is_plain else wide)]
        return wide[0].compare(attrs["direction"], wide[1])
    rules = COMPLEX_RULES if type_.is_complex else _ON_SMALL_INTEGERS if result.is_integer and is_small(result) else {}
    if opcode in rules:
        return rules[opcode](*(wide if type_.is_complex else args)).to(result)
    if opcode not in SCALAR_RULES or type_.is_complex:
        raise Unsupported(opcode)
    return SCALAR_RULES[opcode](*wide).to(result)


def _bits(x: Expr) -> Expr:
    """Of a small integer, without a sign's extension."""
    return x.view(unsigned(x.type.bits)).to(ElementType.U8)


_ON_SMALL_INTEGERS: dict[str, ScalarRule] = {
    "shift-left": lambda x, y: _bits(x) << _bits(y),
    "shift-right-logical": lambda x, y: _bits(x) >> _bits(y),
    "shift-right-arithmetic": lambda x, y: (
        x.view(ElementType.of(f"s{x.type.bits}"))
        .to(ElementType.S8)
        .apply("shift-right-arithmetic", _bits(y).view(ElementType.S8))
    ),
    "popcnt": lambda x: _bits(x).apply("popcnt"),
    "count-leading-zeros": lambda x: _bits(x).apply("count-leading-zeros") - (8 - x.type.bits),
    "mulhi": lambda x, y: x.to(ElementType.S16) * y.to(ElementType.S16) >> x.type.bits,
}
"""The ops that depend on the width. All others are done in a byte, and wrap."""


@scalar_rule("complex")
def make_complex(real: Expr, imag: Expr) -> Expr:
    return real.graph.joined(ElementType.C128 if real.type is F64 else ElementType.C64, [real, imag])


@scalar_rule("real")
def _real(x: Expr) -> Expr:
    return x


@scalar_rule("imag")
def _imag(x: Expr) -> Expr:
    return x.like(0)


@scalar_rule("is-finite")
def _is_finite(x: Expr) -> Expr:
    return abs(x) < math.inf


@scalar_rule("sign")
def _sign(x: Expr) -> Expr:
    return x.unless(x > 0, 1) if x.type.is_unsigned else x.unless(x > 0, 1).unless(x < 0, -1)


@scalar_rule("clamp")
def _clamp(low: Expr, x: Expr, high: Expr) -> Expr:
    return _primitive("minimum", _primitive("maximum", low, x), high)


@scalar_rule("logistic")
def _logistic(x: Expr) -> Expr:
    small = (-abs(x)).apply("exponential")
    return small.where(x < 0, 1) / (small + 1)


@scalar_rule("mulhi")
def _multiply_high(x: Expr, y: Expr) -> Expr:
    if x.type.bits < 64:
        wide = ElementType.of(f"{x.type[0]}{2 * x.type.bits}")
        return x.to(wide) * y.to(wide) >> x.type.bits
    low = (1 << 32) - 1
    middle = (x >> 32) * (y & low) + ((x & low) * (y & low) >> 32)
    high = (x >> 32) * (y >> 32) + (middle >> 32) + ((x & low) * (y >> 32) + (middle & low) >> 32)
    return high - y.where(x < 0, 0) - x.where(y < 0, 0) if x.type.is_signed else high


@scalar_rule("digamma")
def _digamma(x: Expr) -> Expr:
    """Reflected to the positive side and stepped up past 10, from where the asymptotic series converges."""
    x = x.to(F64)
    start = x.unless(x < 0, 1 - x)
    far = start + 10
    series = x.like(0)
    for coefficient in (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + coefficient) * (1 / (far * far))
    value = far.apply("log") - 0.5 / far - series
    for step in range(9, 0, -1):
        value -= 1 / (start + step)
    value -= 1 / start
    fraction = x - x.apply("round-nearest-even")
    reflected = (value - math.pi / (fraction * math.pi).apply("tan")).unless(fraction.equals(0), math.nan)
    return value.unless(x < 0, reflected)


def _reduce_precision(x: Expr, exponent_bits: int, mantissa_bits: int) -> Expr:
    """In the working type. It is defined on the operand's own bits, which shows at the operand's subnormals."""
    own, wide = ml_dtypes.finfo(x.type.dtype), x.to(working_type([x.type]))
    result = wide
    if mantissa_bits < own.nmant:
        bits, dropped = x.view(unsigned(x.type.bits)), own.nmant - mantissa_bits
        result = (rounded_bits(bits, dropped) >> dropped << dropped).view(x.type).to(wide.type)
    if exponent_bits < own.nexp:
        reach = (1 << exponent_bits - 1) - 1
        result = result.unless(abs(result) >= 2.0 ** (reach + 1), copy_sign(wide.like(math.inf), wide))
        result = result.unless(abs(result) < 2.0 ** (1 - reach), copy_sign(wide.like(0), wide))
    return result.unless(wide.is_nan, wide)


def copy_sign(size: Expr, sign: Expr) -> Expr:
    """For a size whose own sign bit is clear."""
    bits = unsigned(size.type.bits)
    return (size.view(bits) | sign.view(bits) & 1 << bits.bits - 1).view(size.type)


def total_order_key(value: Expr) -> Expr:
    """An integer that sorts as the float does in IEEE's total order."""
    bits = value.view(ElementType.of(f"s{value.type.bits}"))
    return bits ^ bits.apply("shift-right-arithmetic", value.type.bits - 1) >> 1


def identity(graph: Graph, opcode: str, type_: ElementType) -> Expr | None:
    """The value that leaves any other unchanged, for the ops that may take their elements in any order."""
    if opcode not in combining.UFUNCS or (type_.is_complex and opcode != "add"):
        return None
    return graph.constant(type_, complex(-0.0, -0.0) if type_.is_complex else combining.identity(opcode, type_))
