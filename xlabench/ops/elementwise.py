"""Ops whose result at an index depends only on their operands at that index."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from xlabench.core import Array, ElementType, Shape, ShapeError
from xlabench.ops import arithmetic
from xlabench.ops.attributes import Attribute, choice
from xlabench.ops.checks import arrays, check_same_dimensions, common_type, listed
from xlabench.ops.numeric import choose, convert, total_order_key, widen, widen_together
from xlabench.ops.record import Op, Site, op, register
from xlabench.ops.traits import Trait

# The first letters of the element types that an op accepts.
FLOAT, INEXACT, INTEGER, BITS, REAL, NUMBER, ANY = "fb", "fbc", "su", "sup", "sufb", "sufbc", "psufbc"
MONOID, COSTLY = Trait.COMMUTATIVE | Trait.ASSOCIATIVE, Trait.TRANSCENDENTAL
EXTREMUM, DIVISION = MONOID | Trait.PICKS_OPERAND, Trait.DIVIDES | Trait.SINGULAR_AT_ZERO
TOTAL, SINGULAR = COSTLY | Trait.DEFINED_EVERYWHERE, COSTLY | Trait.SINGULAR_AT_ZERO


def one_per_element(site: Site) -> int:
    return site.shape.size


def same_shape(site: Site, accepts: str = ANY) -> Shape:
    first = arrays(site)[0]
    check_same_dimensions(site.operands)
    element_type = common_type(site.operands)
    if element_type[0] not in accepts:
        raise ShapeError(f"is not defined for {listed(site.operands)}")
    return first if element_type is first.element_type else first.with_type(element_type)


def elementwise(
    opcode: str,
    arity: int,
    accepts: str,
    function: Callable[..., Any],
    summary: str,
    traits: Trait = Trait.NONE,
    *,
    gives: Callable[[ElementType], ElementType] | None = None,
) -> None:
    """Register an op that computes in its operands' working type and rounds once.

    The function of an op for integers alone gets their width in bits first.
    """

    def infer(site: Site) -> Shape:
        shape = same_shape(site, accepts)
        return shape.with_type(gives(shape.element_type)) if gives else shape

    def rule(site: Site, *operands: Array) -> Array:
        result_type = site.shape.element_type
        if accepts == INTEGER:
            return convert(function(result_type.bits, *map(widen, operands)), result_type)
        if result_type is ElementType.F64:  # The result may be the widest of the float types that are mixed.
            operands = tuple(x if x.dtype.kind == "c" else convert(x, result_type) for x in operands)
        return convert(function(*map(widen, operands)), result_type)

    sample = ElementType.F32 if "f" in accepts else ElementType.S32
    example = f"{gives(sample) if gives else sample}[5] {opcode}({', '.join([f'{sample}[5]'] * arity)})"
    traits, steps = traits | Trait.ELEMENTWISE, max(arity - 1, 1)
    register(Op(opcode, summary, arity, infer, rule, {}, traits, lambda site: steps * site.shape.size, [example]))


def _complex_of(parts: ElementType) -> ElementType:
    if parts.bits < 32:
        raise ShapeError(f"needs f32 or f64 parts, got {parts}")
    return ElementType.C128 if parts is ElementType.F64 else ElementType.C64


_gives_real = functools.partial(elementwise, gives=lambda element_type: element_type.real)

_gives_real("abs", 1, NUMBER, np.abs, "The magnitude.")
_gives_real("real", 1, INEXACT, np.real, "The real part.")
_gives_real("imag", 1, INEXACT, np.imag, "The imaginary part, which is 0 for a float.")
elementwise("complex", 2, FLOAT, arithmetic.make_complex, "A complex number from its parts.", gives=_complex_of)
elementwise(
    "is-finite", 1, FLOAT, np.isfinite, "Whether it is neither infinite nor NaN.", gives=lambda _: ElementType.PRED
)

elementwise("negate", 1, NUMBER, np.negative, "The negation.")
elementwise("sign", 1, NUMBER, arithmetic.sign, "x / |x|. Zeros and NaN are their own sign.")
elementwise("floor", 1, FLOAT, np.floor, "The nearest integer that is not larger.")
elementwise("ceil", 1, FLOAT, np.ceil, "The nearest integer that is not smaller.")
elementwise("round-nearest-afz", 1, FLOAT, arithmetic.round_half_away, "The nearest integer; ties go away from zero.")
elementwise("round-nearest-even", 1, FLOAT, np.rint, "The nearest integer; ties go to the even one.")

elementwise("exponential", 1, INEXACT, np.exp, "e to the power of x.", TOTAL)
elementwise("exponential-minus-one", 1, INEXACT, arithmetic.expm1, "exp(x) - 1, accurate near 0.", TOTAL)
elementwise("exp2", 1, INEXACT, np.exp2, "2 to the power of x.", TOTAL)
elementwise("log2", 1, INEXACT, np.log2, "The logarithm to base 2.", SINGULAR)
elementwise("log", 1, INEXACT, np.log, "The natural logarithm.", SINGULAR)
elementwise("log-plus-one", 1, INEXACT, arithmetic.log1p, "log(1 + x), accurate near 0.", COSTLY)
elementwise("logistic", 1, INEXACT, arithmetic.logistic, "1 / (1 + exp(-x)).", TOTAL)
elementwise("erf", 1, FLOAT, arithmetic.erf, "The error function.", TOTAL)
elementwise("sqrt", 1, INEXACT, np.sqrt, "The square root.", SINGULAR)
elementwise("rsqrt", 1, INEXACT, arithmetic.rsqrt, "The reciprocal of the square root.", SINGULAR)
elementwise("cbrt", 1, INEXACT, arithmetic.cbrt, "The cube root.", COSTLY)
elementwise("sine", 1, INEXACT, np.sin, "The sine.", TOTAL)
elementwise("cosine", 1, INEXACT, np.cos, "The cosine.", TOTAL)
elementwise("tan", 1, INEXACT, np.tan, "The tangent.", COSTLY)
elementwise("asin", 1, INEXACT, np.arcsin, "The inverse sine.", COSTLY)
elementwise("acos", 1, INEXACT, np.arccos, "The inverse cosine.", COSTLY)
elementwise("sinh", 1, INEXACT, np.sinh, "The hyperbolic sine.", COSTLY)
elementwise("cosh", 1, INEXACT, np.cosh, "The hyperbolic cosine.", COSTLY)
elementwise("tanh", 1, INEXACT, np.tanh, "The hyperbolic tangent.", TOTAL)
elementwise("asinh", 1, INEXACT, np.arcsinh, "The inverse hyperbolic sine.", COSTLY)
elementwise("acosh", 1, INEXACT, np.arccosh, "The inverse hyperbolic cosine.", COSTLY)
elementwise("atanh", 1, INEXACT, np.arctanh, "The inverse hyperbolic tangent.", COSTLY)
elementwise("atan2", 2, INEXACT, arithmetic.atan2, "The angle of the point (x, y), given y and then x.", COSTLY)
elementwise("power", 2, NUMBER, arithmetic.power, "x to the power of y. Integers truncate.", SINGULAR)

elementwise("add", 2, ANY, np.add, "The sum.", MONOID)
elementwise(
    "mulhi", 2, INTEGER, arithmetic.multiply_high, "The upper half of the double-width product.", Trait.COMMUTATIVE
)
elementwise("subtract", 2, NUMBER, np.subtract, "The difference.")
elementwise("multiply", 2, ANY, np.multiply, "The product.", MONOID)
elementwise("fma", 3, FLOAT, arithmetic.fused_multiply_add, "x * y + z, rounded once.")
elementwise("divide", 2, NUMBER, arithmetic.divide, "The quotient. Integers truncate, and x / 0 is all ones.", DIVISION)
elementwise(
    "remainder", 2, REAL, arithmetic.remainder, "The remainder, with the sign of x. An integer x % 0 is x.", DIVISION
)
elementwise("maximum", 2, ANY, arithmetic.maximum, "The larger operand. NaN propagates, and +0 is above -0.", EXTREMUM)
elementwise("minimum", 2, ANY, arithmetic.minimum, "The smaller operand. NaN propagates, and -0 is below +0.", EXTREMUM)

elementwise("not", 1, BITS, np.invert, "The logical or bitwise complement.")
elementwise("and", 2, BITS, np.bitwise_and, "The logical or bitwise and.", MONOID)
elementwise("or", 2, BITS, np.bitwise_or, "The logical or bitwise or.", MONOID)
elementwise("xor", 2, BITS, np.bitwise_xor, "The logical or bitwise exclusive or.", MONOID)
elementwise("popcnt", 1, INTEGER, arithmetic.population_count, "The number of bits that are set.")
elementwise("count-leading-zeros", 1, INTEGER, arithmetic.leading_zeros, "The number of zeros above the top set bit.")
elementwise("shift-left", 2, INTEGER, arithmetic.shift_left, "A left shift. Too large an amount gives 0.")
elementwise("shift-right-logical", 2, INTEGER, arithmetic.shift_right_logical, "A right shift that fills with zeros.")
elementwise(
    "shift-right-arithmetic", 2, INTEGER, arithmetic.shift_right_arithmetic, "A right shift that repeats the top bit."
)

_COMPARISONS: dict[str, np.ufunc] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}
_COMPARED_TYPES = {None: ANY, "FLOAT": INEXACT, "TOTALORDER": ANY, "SIGNED": "s", "UNSIGNED": "up"}


@op(
    "compare",
    lambda site: same_shape(site, _COMPARED_TYPES[site["type"]]).with_type(ElementType.PRED),
    attributes={
        "direction": Attribute(choice(*_COMPARISONS), "Which comparison to make."),
        "type": Attribute(choice("FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"), "TOTALORDER orders NaNs too.", None),
    },
    traits=Trait.ELEMENTWISE,
    flops=one_per_element,
    examples=[
        "pred[5] compare(f32[5], f32[5]), direction=LT",
        "pred[5] compare(bf16[5], bf16[5]), direction=GE, type=TOTALORDER",
    ],
)
def _compare(site: Site, x: Array, y: Array) -> Array:
    """Whether a comparison holds."""
    keys = map(total_order_key, widen_together(x, y)) if site["type"] == "TOTALORDER" else (widen(x), widen(y))
    return np.asarray(_COMPARISONS[site["direction"]](*keys))


def _select_shape(site: Site) -> Shape:
    condition, on_true, on_false = arrays(site)
    if condition.element_type is not ElementType.PRED:
        raise ShapeError(f"needs a pred condition, got {listed([condition])}")
    check_same_dimensions(site.operands if condition.rank else site.operands[1:])
    return on_true.with_type(common_type([on_true, on_false]))


@op(
    "select",
    _select_shape,
    traits=Trait.ELEMENTWISE,
    flops=one_per_element,
    examples=["f32[5] select(pred[5], f32[5], f32[5])", "s32[5] select(pred[], s32[5], s32[5])"],
)
def _select(site: Site, condition: Array, on_true: Array, on_false: Array) -> Array:
    """The second operand where the first is true, and the third elsewhere."""
    result_type = site.shape.element_type
    return choose(condition, convert(on_true, result_type), convert(on_false, result_type))


def _clamp_shape(site: Site) -> Shape:
    operand = arrays(site)[1]
    if any(bound.dimensions not in ((), operand.dimensions) for bound in site.operands):
        raise ShapeError(f"needs bounds that are scalars or of its operand's shape, got {listed(site.operands)}")
    return operand.with_type(common_type(site.operands))


@op(
    "clamp",
    _clamp_shape,
    traits=Trait.ELEMENTWISE | Trait.PICKS_OPERAND,
    flops=lambda site: 2 * site.shape.size,
    examples=["f32[5] clamp(f32[5], f32[5], f32[5])", "s32[5] clamp(s32[], s32[5], s32[])"],
)
def _clamp(site: Site, low: Array, x: Array, high: Array) -> Array:
    """The second operand, raised to the first and then lowered to the third."""
    raised = np.asarray(arithmetic.maximum(widen(low), widen(x)))
    return convert(arithmetic.minimum(raised, widen(high)), site.shape.element_type)
