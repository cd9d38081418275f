"""Rules for elementwise arithmetic."""

import functools
import math
from typing import Any

import numpy as np

from xlabench.core import ElementType
from xlabench.ops import OPS, Trait, opcodes_with
from xlabench.ops.combining import identity
from xlabench.passes.element_types import holds_every_value
from xlabench.passes.rewrite import RuleList
from xlabench.passes.term import Term

RULES = RuleList()
_VIEWS = frozenset(opcodes_with(Trait.VIEW, without=Trait.READS_BITS))
_JOINS = {
    ("add", "add"): "add",
    ("add", "subtract"): "subtract",
    ("subtract", "add"): "subtract",
    ("subtract", "subtract"): "add",
    ("multiply", "multiply"): "multiply",
}
"""For two ops in turn, each with a constant: the op that makes one constant of the two."""


def _either_way(x: Term) -> list[tuple[Term, Term]]:
    """Its two operands, and the same swapped if they commute."""
    left, right = x.operands
    return [(left, right), (right, left)] if OPS[x.opcode].has(Trait.COMMUTATIVE) else [(left, right)]


@functools.cache
def _identity(opcode: str, element_type: ElementType) -> Any:
    return identity(opcode, element_type).item()


def _beside_identity(x: Term) -> Term | None:
    """The one operand, if the other equals the op's identity."""
    return next((kept for kept, other in _either_way(x) if other.is_all(_identity(x.opcode, x.element_type))), None)


def _is_zero(x: Term, *, negative: bool) -> bool:
    """Whether every element is an integer 0, or a float zero of this sign."""
    scalar = x.scalar
    if scalar is None or x.element_type.is_complex or scalar.item() != 0:
        return False
    return not x.element_type.is_float or (math.copysign(1, scalar.item()) < 0) == negative


def _is_never_minus_zero(x: Term) -> bool:
    while x.opcode in _VIEWS:
        x = x.operand
    if x.opcode == "reduce":
        return x.callee().binary_op == "add" and _is_zero(x.operands[1], negative=False)
    return x.opcode == "add" and any(_is_zero(operand, negative=False) for operand in x.operands)


@RULES.on("add")
def add_zero(x: Term) -> Term | None:
    """x + 0 is x for integers. For floats the zero must be -0, or x a sum from +0, since -0 + 0 is +0."""
    for kept, zero in _either_way(x):
        if _is_zero(zero, negative=True) or (_is_zero(zero, negative=False) and _is_never_minus_zero(kept)):
            return kept
    return None


@RULES.on("subtract", "shift-left", "shift-right-logical", "shift-right-arithmetic")
def right_zero(x: Term) -> Term | None:
    """Subtracting +0 and shifting by 0 do nothing."""
    left, right = x.operands
    return left if _is_zero(right, negative=False) else None


@RULES.on("multiply")
def multiply_by_one(x: Term) -> Term | None:
    """x * 1 is x, but not for complex numbers, where an infinite part makes the other NaN."""
    return None if x.element_type.is_complex else _beside_identity(x)


@RULES.on("multiply", "and")
def integer_times_zero(x: Term) -> Term | None:
    """An integer or pred times 0, or and-ed with 0, is 0."""
    if x.element_type.is_float or x.element_type.is_complex:
        return None
    return next((zero for zero in x.operands if zero.is_all(0)), None)


@RULES.on("divide")
def divide_by_power_of_two(x: Term) -> Term | None:
    """A float divided by a power of two is multiplied by its exact reciprocal, and x / 1 is x."""
    left, right = x.operands
    divisor = right.scalar
    if divisor is None or x.element_type.is_complex:
        return None
    if divisor.item() == 1:
        return left
    if not x.element_type.is_float or abs(math.frexp(divisor.item())[0]) != 0.5:
        return None
    reciprocal = 1 / divisor.item()
    with np.errstate(all="ignore"):
        is_exact = math.isfinite(reciprocal) and np.array(reciprocal, divisor.dtype).item() == reciprocal
    return left * reciprocal if is_exact else None


@RULES.on("maximum", "minimum")
def trivial_extremum(x: Term) -> Term | None:
    """The maximum of x and itself or the least value is x, and likewise the minimum."""
    left, right = x.operands
    return None if x.element_type.is_complex else left if left is right else _beside_identity(x)


@RULES.on("and", "or", "xor")
def trivial_logic(x: Term) -> Term | None:
    """And with all ones, or with 0 and xor with 0 do nothing."""
    return _beside_identity(x)


@RULES.on("negate", "not")
def double_negation(x: Term) -> Term | None:
    """Two negations cancel, as do two complements."""
    has_no_sign = x.element_type == "f8e8m0fnu"  # Its negation is NaN.
    return x.operand.operand if x.operand.opcode == x.opcode and not has_no_sign else None


@RULES.on("abs")
def abs_of_non_negative(x: Term) -> Term | None:
    """The absolute value of a float square or of another absolute value is itself. An integer square can wrap."""
    source = x.operand
    is_square = source.opcode == "multiply" and source.element_type.is_float and len(set(source.operands)) == 1
    return source if is_square or source.opcode == "abs" else None


@RULES.on("power", label="rounding")
def small_power(x: Term) -> Term | None:
    """A float to the power 1, 2, 3, -1 or -2 is multiplied out."""
    base, exponent = x.operands
    power = next((n for n in (1, 2, 3, -1, -2) if exponent.is_all(n)), None)
    # In a type of 8 bits, one more rounding is more than a last bit.
    if power is None or not x.element_type.is_float or (power in (3, -2) and x.element_type.bits < 16):
        return None
    factor = result = base if power > 0 else 1 / base
    for _ in range(abs(power) - 1):
        result = result * factor
    return result


@RULES.on("power", label="rounding")
def half_power(x: Term) -> Term | None:
    """A float to the power 0.5 or -0.5 is a square root or its reciprocal, corrected at -0 and -inf."""
    base, exponent = x.operands
    if not (x.element_type.is_float and x.element_type.bits >= 16 and (exponent.is_all(0.5) or exponent.is_all(-0.5))):
        return None
    opcode, at_infinity = ("sqrt", math.inf) if exponent.is_all(0.5) else ("rsqrt", 0)
    is_minus_infinity = x.new("compare", base, base.full(-math.inf), direction="EQ")
    return x.new("select", is_minus_infinity, x.full(at_infinity), x.new("abs", x.new(opcode, base)))


@RULES.on("select")
def trivial_select(x: Term) -> Term | None:
    """A select on a constant, or between a value and itself, is that value."""
    condition, on_true, on_false = x.operands
    return on_true if on_true is on_false or condition.is_all(True) else on_false if condition.is_all(False) else None


@RULES.on("select")
def select_true_false(x: Term) -> Term | None:
    """A select between true and false is its condition."""
    condition, on_true, on_false = x.operands
    is_mask = x.element_type == "pred" and condition.dimensions == x.dimensions
    return condition if is_mask and on_true.is_all(True) and on_false.is_all(False) else None


@RULES.on("select", of="not")
def select_of_not(x: Term, condition: Term) -> Term | None:
    """A select on a complement swaps its choices."""
    _, on_true, on_false = x.operands
    return x.with_operands(condition.operand, on_false, on_true)


@RULES.on("compare")
def compare_with_itself(x: Term) -> Term | None:
    """An integer compared with itself has a known answer. A float may be NaN."""
    left, right = x.operands
    if left is not right or left.element_type.is_float or left.element_type.is_complex:
        return None
    return x.full(x["direction"] in ("EQ", "LE", "GE"))


@RULES.on("convert", "bitcast-convert")
def trivial_convert(x: Term) -> Term | None:
    """A conversion to the same type does nothing."""
    return x.operand if x.operand.element_type is x.element_type else None


@RULES.on("convert", of="convert")
def merge_converts(x: Term, middle: Term) -> Term | None:
    """A conversion that loses nothing is skipped on the way to a third type, unless that turns saturation into wrap."""
    first, second = middle.operand.element_type, middle.element_type
    same_kind = first.is_float == second.is_float or first == "pred" or first is x.element_type
    return middle.operand.convert(x.element_type) if same_kind and holds_every_value(second, first) else None


@RULES.on("log", "exponential", label="unsafe")
def log_of_exp(x: Term) -> Term | None:
    """log(exp(x)) and exp(log(x)) are x, which forgets overflow, underflow and negative x."""
    return x.operand.operand if {x.opcode, x.operand.opcode} == {"log", "exponential"} else None


@RULES.on("multiply", "divide", of="exponential", label="unsafe")
def merge_exponentials(x: Term, left: Term) -> Term | None:
    """exp(a) * exp(b) is exp(a + b) and exp(a) / exp(b) is exp(a - b), which overflow at other points."""
    right, opcode = x.operand_at(1), {"multiply": "add", "divide": "subtract"}[x.opcode]
    return left.with_operands(x.new(opcode, left.operand, right.operand)) if right.opcode == left.opcode else None


@RULES.on("divide", label="unsafe")
def divide_by_constant(x: Term) -> Term | None:
    """A float divided by a constant is multiplied by the rounded reciprocal, so c / c may fall short of 1."""
    left, right = x.operands
    divisor = right.scalar
    return left * (1 / divisor.item()) if x.element_type.is_float and divisor is not None and divisor.item() else None


@RULES.on("add", label="unsafe")
def float_add_zero(x: Term) -> Term | None:
    """x + 0 is x for floats too, which keeps a -0 that the sum would make +0."""
    return _beside_identity(x)


@RULES.on("add", "subtract", "multiply", label="unsafe")
def reassociate_constants(x: Term) -> Term | None:
    """(x + a) ± b is x + (a ± b) for constants, and likewise for products, which skips a rounding or an overflow."""
    for inner, second in _with_constant(x):
        if joined := _JOINS.get((inner.opcode, x.opcode)):
            for kept, first in _with_constant(inner):
                return x.new(inner.opcode, kept, x.new(joined, first, second))
    return None


def _with_constant(x: Term) -> list[tuple[Term, Term]]:
    """Its operands, if they can be taken as a variable and then a constant."""
    return [(a, b) for a, b in _either_way(x) if b.scalar is not None and a.scalar is None]
