"""Ops whose result at an index depends only on their operands at that index."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xlabench.core import Array, ElementType, Shape, ShapeError
from xlabench.ops.attributes import Attribute, choice
from xlabench.ops.checks import arrays, common_type, listed, require
from xlabench.ops.numeric import bits_of, convert, total_order_key, widen
from xlabench.ops.record import Site, Trait, op

# The first letters of the element types that an op accepts.
FLOAT, INEXACT, INTEGER, BITS, NUMBER, ANY = "fb", "fbc", "su", "sup", "sufbc", "psufbc"
COMMUTES, COSTLY = Trait.COMMUTATIVE, Trait.TRANSCENDENTAL


def one_per_element(site: Site) -> int:
    return site.shape.size


def same_shape(site: Site) -> Shape:
    first, *rest = arrays(site)
    for other in rest:
        if other.dimensions != first.dimensions:
            raise ShapeError(f"needs operands of one shape, got {listed(site.operands)}")
    element_type = common_type(site.operands)
    return first if element_type is first.element_type else first.with_type(element_type)


def elementwise(
    opcode: str, arity: int, accepts: str, function: Callable[..., Any], summary: str, traits: Trait = Trait.NONE
) -> None:
    """Register an op that computes in its operands' working type and rounds once."""

    def infer(site: Site) -> Shape:
        shape = same_shape(site)
        if shape.element_type[0] not in accepts:
            raise ShapeError(f"is not defined for {shape.element_type}")
        return shape

    def rule(site: Site, *operands: Array) -> Array:
        return convert(function(*map(widen, operands)), site.shape.element_type)

    sample = "f32[5]" if "f" in accepts else "s32[5]"
    example = f"{sample} {opcode}({', '.join([sample] * arity)})"
    traits |= Trait.ELEMENTWISE
    op(opcode, arity, infer, summary=summary, traits=traits, flops=one_per_element, examples=[example])(rule)


def _divide(x: Array, y: Array) -> Any:
    if x.dtype.kind not in "iu":
        return x / y
    divisor = np.where(y == 0, 1, y)
    return np.where(y == 0, ~x.dtype.type(0), (x - np.fmod(x, divisor)) // divisor)


def _extremum(pick: np.ufunc, merge_zeros: np.ufunc) -> Callable[[Array, Array], Any]:
    def function(x: Array, y: Array) -> Any:
        if x.dtype.kind != "f":
            return pick(x, y)
        x, y = x.astype(np.result_type(x, y), copy=False), y.astype(np.result_type(x, y), copy=False)
        # NumPy does not order -0 below +0. Equal values differ at most in that sign bit.
        return np.where(x == y, np.asarray(merge_zeros(bits_of(x), bits_of(y))).view(x.dtype), pick(x, y))

    return function


def _shift_left(x: Array, y: Array) -> Any:
    return np.asarray(bits_of(x) << bits_of(y)).view(x.dtype)


def _shift_right(x: Array, y: Array) -> Any:
    return np.asarray(bits_of(x) >> bits_of(y)).view(x.dtype)


maximum, minimum = _extremum(np.maximum, np.bitwise_and), _extremum(np.minimum, np.bitwise_or)

elementwise("negate", 1, NUMBER, np.negative, "The negation.")
elementwise("not", 1, BITS, np.invert, "The logical or bitwise complement.")
elementwise("exponential", 1, INEXACT, np.exp, "e to the power of x.", COSTLY)
elementwise("log", 1, INEXACT, np.log, "The natural logarithm.", COSTLY)
elementwise("tanh", 1, INEXACT, np.tanh, "The hyperbolic tangent.", COSTLY)
elementwise("sqrt", 1, INEXACT, np.sqrt, "The square root.", COSTLY)
elementwise("rsqrt", 1, INEXACT, lambda x: 1 / np.sqrt(x), "The reciprocal of the square root.", COSTLY)
elementwise("add", 2, ANY, np.add, "The sum.", COMMUTES)
elementwise("subtract", 2, NUMBER, np.subtract, "The difference.")
elementwise("multiply", 2, ANY, np.multiply, "The product.", COMMUTES)
elementwise("divide", 2, NUMBER, _divide, "The quotient. Integers truncate, and x / 0 is all ones.")
elementwise("maximum", 2, ANY, maximum, "The larger operand. NaN propagates, and +0 is above -0.", COMMUTES)
elementwise("minimum", 2, ANY, minimum, "The smaller operand. NaN propagates, and -0 is below +0.", COMMUTES)
elementwise("and", 2, BITS, np.bitwise_and, "The logical or bitwise and.", COMMUTES)
elementwise("or", 2, BITS, np.bitwise_or, "The logical or bitwise or.", COMMUTES)
elementwise("xor", 2, BITS, np.bitwise_xor, "The logical or bitwise exclusive or.", COMMUTES)
elementwise("shift-left", 2, INTEGER, _shift_left, "A left shift. Too large an amount gives 0.")
elementwise("shift-right-logical", 2, INTEGER, _shift_right, "A right shift that fills with zeros.")

_COMPARISONS: dict[str, np.ufunc] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


@op(
    "compare",
    2,
    lambda site: same_shape(site).with_type(ElementType.PRED),
    attributes={
        "direction": Attribute(choice(*_COMPARISONS), "Which comparison to make."),
        "type": Attribute(choice("FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"), "TOTALORDER orders NaNs too.", None),
    },
    traits=Trait.ELEMENTWISE,
    flops=one_per_element,
    examples=["pred[5] compare(f32[5], f32[5]), direction=LT"],
)
def _compare(site: Site, x: Array, y: Array) -> Array:
    """Whether a comparison holds."""
    x, y = widen(x), widen(y)
    if site["type"] == "TOTALORDER" and x.dtype.kind == "f":
        x, y = total_order_key(x), total_order_key(y)
    return np.asarray(_COMPARISONS[site["direction"]](x, y))


def _select_shape(site: Site) -> Shape:
    condition, on_true, on_false = arrays(site)
    require(condition.element_type == "pred", f"needs a pred condition, got {condition.element_type}")
    if on_true.dimensions != on_false.dimensions or condition.dimensions not in ((), on_true.dimensions):
        raise ShapeError(f"needs operands of one shape, got {listed(site.operands)}")
    return on_true.with_type(common_type([on_true, on_false]))


@op(
    "select",
    3,
    _select_shape,
    traits=Trait.ELEMENTWISE,
    flops=one_per_element,
    examples=["f32[5] select(pred[5], f32[5], f32[5])"],
)
def _select(site: Site, condition: Array, on_true: Array, on_false: Array) -> Array:
    """The second operand where the first is true, and the third elsewhere."""
    result_type = site.shape.element_type
    return np.where(condition, convert(on_true, result_type), convert(on_false, result_type))


def _convert_shape(site: Site) -> Shape:
    require(site.shape.is_array, f"cannot give {site.shape}")
    return arrays(site)[0].with_type(site.shape.element_type)


@op("convert", 1, _convert_shape, traits=Trait.ELEMENTWISE, flops=one_per_element, examples=["bf16[5] convert(f32[5])"])
def _convert(site: Site, x: Array) -> Array:
    """The same values in another type. Floats round to nearest even, and saturate on the way to integers."""
    return convert(x, site.shape.element_type)


def _bitcast_convert_shape(site: Site) -> Shape:
    shape = _convert_shape(site)
    require(shape.byte_size == site.operands[0].byte_size, "needs types of one width")
    return shape


@op("bitcast-convert", 1, _bitcast_convert_shape, traits=Trait.ELEMENTWISE, examples=["u32[5] bitcast-convert(f32[5])"])
def _bitcast_convert(site: Site, x: Array) -> Array:
    """The same bits read as another type."""
    return x.view(site.shape.element_type.dtype)
