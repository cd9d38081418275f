"""NumPy's arithmetic, in terms of HLO."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from xlabench.builder.builder import builder_of, emit, lifted, typed
from xlabench.builder.location import mistake
from xlabench.builder.shapes import broadcast_to, broadcast_together
from xlabench.builder.tracer import NUMPY, Tracer, implements
from xlabench.core import Shape
from xlabench.ops import Trait, opcodes_with
from xlabench.ops.checks import listed


def elementwise(opcode: str, *operands: Any, **keywords: Any) -> Tracer:
    return emit(opcode, *broadcast_together(opcode, typed(*operands)), **keywords)


@implements("where")
def select(condition: Any, on_true: Any, on_false: Any, **keywords: Any) -> Tracer:
    builder = builder_of(condition, on_true, on_false)
    operands = [builder.lift(condition), *builder.typed(on_true, on_false)]
    return emit("select", *broadcast_together("select", operands), **keywords)


def inexact(x: Tracer) -> Tracer:
    type_ = x.shape.element_type
    return x if type_.is_float or type_.is_complex else x.astype("f64" if type_.bits == 64 else "f32")


@implements("divide")
def true_divide(x: Any, y: Any) -> Tracer:
    operands = [
        inexact(builder_of(x, y).lift(v)) if isinstance(getattr(v, "shape", None), Shape) else v for v in (x, y)
    ]
    return elementwise("divide", *operands)


def _truncated(x: Any, y: Any) -> tuple[Tracer, Tracer, Tracer, Tracer]:
    """The operands, HLO's remainder, and where that has the other sign than Python's."""
    left, right = broadcast_together("remainder", typed(x, y))
    rest = emit("remainder", left, right)
    return left, right, rest, (rest != 0) & ((rest < 0) != (right < 0))


@implements("remainder")
def modulo(x: Any, y: Any) -> Tracer:
    _, divisor, rest, is_off = _truncated(x, y)
    return select(is_off, rest + divisor, rest)


@implements("floor_divide")
def floor_divide(x: Any, y: Any) -> Tracer:
    dividend, divisor, rest, is_off = _truncated(x, y)
    if rest.shape.element_type.is_float:  # The remainder by zero is NaN, but the quotient is infinite.
        quotient = ((dividend - select(divisor == 0, 0, rest)) / divisor).round()
    else:
        quotient = emit("divide", dividend, divisor)
    return select(is_off, quotient - 1, quotient)


@implements("right_shift")
def shift_right(x: Any, y: Any) -> Tracer:
    value, amount = typed(x, y)
    kind = "arithmetic" if value.shape.element_type.is_signed else "logical"
    return elementwise(f"shift-right-{kind}", value, amount)


@implements("matmul")
def matmul(x: Any, y: Any, **keywords: Any) -> Tracer:
    left, right = typed(x, y)
    if not left.ndim or not right.ndim or left.shape.dimensions[-1] != right.shape.dimensions[max(right.ndim - 2, 0)]:
        raise mistake(f"dot needs contracting dimensions of equal size, got {listed([left.shape, right.shape])}")
    batch: tuple[int, ...] = ()
    if left.ndim > 1 and right.ndim > 2:
        try:
            batch = np.broadcast_shapes(left.shape.dimensions[:-2], right.shape.dimensions[:-2])
        except ValueError:
            raise mistake(f"dot cannot broadcast the batches of {listed([left.shape, right.shape])} together") from None
        left, right = (broadcast_to(v, batch + v.shape.dimensions[-2:]) for v in (left, right))
    return emit(
        "dot",
        left,
        right,
        lhs_batch_dims=range(len(batch)),
        rhs_batch_dims=range(len(batch)),
        lhs_contracting_dims=[left.ndim - 1],
        rhs_contracting_dims=[max(right.ndim - 2, 0)],
        **keywords,
    )


@implements("astype")
def astype(x: Tracer, element_type: DTypeLike) -> Tracer:
    """The type is given as HLO spells it or as a NumPy dtype."""
    unchanged = element_type == x.shape.element_type or (not isinstance(element_type, str) and element_type == x.dtype)
    return x if unchanged else emit("convert", x, result_type=element_type)


@implements("clip")
def clip(x: Tracer, min: Any = None, max: Any = None) -> Tracer:
    raised = x if min is None else elementwise("maximum", x, min)
    return raised if max is None else elementwise("minimum", raised, max)


@implements("round")
def round_(x: Tracer) -> Tracer:
    if x.shape.element_type.is_complex:
        return emit("complex", round_(x.real), round_(x.imag))
    return emit("round-nearest-even", x) if x.shape.element_type.is_float else x


def _logaddexp(x: Any, y: Any) -> Tracer:
    x, y = typed(x, y)
    return select(x == y, x + math.log(2), np.maximum(x, y) + np.log1p(np.exp(-abs(x - y))))


def _logical(opcode: str, *operands: Any) -> Tracer:
    return elementwise(opcode, *(x.astype("pred") for x in lifted(*operands)))


_OPCODES = {
    # Where both have a name, it is for the same function. The exceptions are written above.
    **{name: name for name in opcodes_with(Trait.ELEMENTWISE) if name not in NUMPY and name != "select"},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan2", "sinh", "cosh", "tanh")},
    **{f"bitwise_{name}": name for name in ("and", "or", "xor")},
    "negative": "negate",
    "absolute": "abs",
    "invert": "not",
    "left_shift": "shift-left",
    "fmod": "remainder",
    "exp": "exponential",
    "expm1": "exponential-minus-one",
    "log1p": "log-plus-one",
    "sin": "sine",
    "cos": "cosine",
    "rint": "round-nearest-even",
    "isfinite": "is-finite",
}
_COMPARISONS = {
    "equal": "EQ",
    "not_equal": "NE",
    "less": "LT",
    "less_equal": "LE",
    "greater": "GT",
    "greater_equal": "GE",
}
NUMPY.update(
    {name: partial(elementwise, opcode) for name, opcode in _OPCODES.items()}
    | {name: partial(elementwise, "compare", direction=direction) for name, direction in _COMPARISONS.items()}
    | {f"logical_{name}": partial(_logical, name) for name in ("and", "or", "xor", "not")},
    reciprocal=lambda x: 1 / x,
    log10=lambda x: np.log(x) / math.log(10),
    isinf=lambda x: abs(x) == np.inf,
    logaddexp=_logaddexp,
    positive=lambda x: x,
    square=lambda x: x * x,
    isnan=lambda x: x != x,
    conjugate=lambda x: emit("complex", x.real, -x.imag) if x.shape.element_type.is_complex else x,
)
