"""HLO's elementwise instructions as scalar expressions, with every rounding spelt out."""

from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from xlabench.core import ElementType
from xlabench.kernels.expr import F32, F64, PRED, Expr, Graph
from xlabench.kernels.values import Unsupported
from xlabench.ops import combining

ARITHMETIC = frozenset(
    "abs add and ceil count-leading-zeros divide floor is-finite maximum minimum multiply negate not or popcnt "  # noqa: SIM905
    "remainder round-nearest-afz round-nearest-even shift-left shift-right-arithmetic shift-right-logical sign sqrt "
    "subtract xor".split()
)
FUNCTIONS = frozenset(
    "acos acosh asin asinh atan2 atanh cbrt cosh cosine erf exponential exponential-minus-one log log-plus-one "  # noqa: SIM905
    "logistic power rsqrt sine sinh tan tanh".split()
)
C_NAMES = {
    "abs": "fabs",
    "cosine": "cos",
    "exponential": "exp",
    "exponential-minus-one": "expm1",
    "log-plus-one": "log1p",
    "power": "pow",
    "remainder": "fmod",
    "round-nearest-afz": "round",
    "round-nearest-even": "rint",
    "sine": "sin",
}
"""The float functions that C's math library spells differently from HLO."""
_ON_PREDICATES = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}


def working_type(types: Sequence[ElementType]) -> ElementType:
    """What an op on operands of these types computes in."""
    return (F64 if F64 in types else F32) if types[0].is_float else types[0]


def unsigned(bits: int) -> ElementType:
    return ElementType.of(f"u{bits}")


def elementwise(graph: Graph, opcode: str, attrs: Mapping[str, Any], result: ElementType, args: Sequence[Expr]) -> Expr:
    if opcode in ("convert", "real"):
        return graph.convert(args[0], result)
    if opcode == "imag":
        return graph.constant(result, 0)
    if opcode == "select":
        return graph.select(args[0], graph.convert(args[1], result), graph.convert(args[2], result))
    type_ = working_type([arg.type for arg in args] + [result] * result.is_float)
    wide = [graph.convert(arg, type_) for arg in args]
    if opcode == "compare":
        if attrs["type"] == "TOTALORDER" and type_.is_float:
            wide = [total_order_key(graph, arg) for arg in (args if args[0].type is args[1].type else wide)]
        return graph.make(opcode, PRED, *wide, data=attrs["direction"])
    if opcode == "clamp":
        value = arithmetic(graph, "minimum", arithmetic(graph, "maximum", wide[0], wide[1]), wide[2])
    elif opcode == "reduce-precision":
        value = _reduce_precision(graph, args[0], attrs["exponent_bits"], attrs["mantissa_bits"])
    elif opcode in ARITHMETIC or opcode in FUNCTIONS:
        value = arithmetic(graph, opcode, *wide)
    else:
        raise Unsupported(opcode)
    return graph.convert(value, result)


def _reduce_precision(graph: Graph, x: Expr, exponent_bits: int, mantissa_bits: int) -> Expr:
    """In the working type. It is defined on the operand's own bits, which shows at the operand's subnormals."""
    own, type_ = ml_dtypes.finfo(x.type.dtype), working_type([x.type])
    wide, dropped = graph.convert(x, type_), own.nmant - mantissa_bits
    if x.type == "f16" and dropped > 0:

        def on_bits(opcode: str, bits: Expr, n: int) -> Expr:
            return arithmetic(graph, opcode, bits, graph.constant(bits.type, n))

        bits = graph.reinterpret(x, ElementType.U16)
        odd = on_bits("and", on_bits("shift-right-logical", bits, dropped), 1)
        bits = on_bits(
            "and", arithmetic(graph, "add", on_bits("add", bits, (1 << dropped - 1) - 1), odd), -1 << dropped
        )
        is_nan = graph.make("compare", PRED, wide, wide, data="NE")
        wide = graph.select(is_nan, wide, graph.convert(graph.reinterpret(bits, x.type), type_))
    exponent_bits = exponent_bits if exponent_bits < own.nexp else np.finfo(type_.dtype).nexp
    return graph.make("reduce-precision", type_, wide, data=(exponent_bits, mantissa_bits))


def arithmetic(graph: Graph, opcode: str, *args: Expr) -> Expr:
    """An op on operands that are already in one working type."""
    type_ = args[0].type
    opcode = _ON_PREDICATES.get(opcode, opcode) if type_ is PRED else opcode
    return graph.make(opcode, PRED if opcode == "is-finite" else type_, *args)


def total_order_key(graph: Graph, value: Expr) -> Expr:
    """An integer that sorts as the float does in IEEE's total order."""
    type_ = ElementType.of(f"s{value.type.bits}")
    bits = graph.reinterpret(value, type_)
    sign = graph.make("shift-right-arithmetic", type_, bits, graph.constant(type_, type_.bits - 1))
    flip = graph.make("shift-right-logical", type_, sign, graph.constant(type_, 1))
    return graph.make("xor", type_, bits, flip)


def identity(graph: Graph, opcode: str, type_: ElementType) -> Expr | None:
    """The value that leaves any other unchanged, for the ops that may take their elements in any order."""
    return graph.constant(type_, combining.identity(opcode, type_)) if opcode in combining.UFUNCS else None
