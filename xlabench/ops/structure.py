"""Where values come from, tuples, and ops that only order other ops."""

import numpy as np

from xlabench.core import Array, EvaluationError, Shape, ShapeError, Value
from xlabench.ops.attributes import INLINE, INT, TEXT, Attribute
from xlabench.ops.checks import check_dimensions, check_scalar, check_tokens, listed, stated_array
from xlabench.ops.numeric import TOKEN, convert
from xlabench.ops.record import Site, op
from xlabench.ops.traits import Trait

_STRUCTURAL = Trait.FORWARDS | Trait.STRUCTURAL
_PASSES_THROUGH = _STRUCTURAL | Trait.ANY_SIZE | Trait.PASSES_THROUGH
ELIDED_CONSTANT = (
    "its values were left out of the text as {...}. To keep them, import the program with xb.from_jax, "
    "or dump it with XLA_FLAGS=--xla_dump_large_constants=true"
)


@op(
    "parameter",
    lambda site: site.shape,
    attributes={"number": Attribute(INLINE, "Which argument this is.")},
    traits=Trait.GIVEN | Trait.FIXED_TYPES,
    examples=["f32[2] parameter(0)"],
)
def _parameter(site: Site) -> Value:
    """One of the computation's arguments."""
    raise EvaluationError("a parameter has no value outside a call")


def _constant_shape(site: Site) -> Shape:
    literal = site["value"]
    if literal is not None and not literal.shape.compatible(site.shape):
        raise ShapeError(f"of {listed([site.shape])} cannot hold a literal of {listed([literal.shape])}")
    return site.shape


@op(
    "constant",
    _constant_shape,
    attributes={"value": Attribute(INLINE, "The literal, or None where the text elided it.")},
    traits=Trait.GIVEN | Trait.FIXED_TYPES | Trait.GENERATED | Trait.FREE_WHEN_FUSED,
    examples=["f32[2] constant({1, 2.5})"],
)
def _constant(site: Site) -> Value:
    """A value that is part of the program."""
    if site["value"] is None:
        raise EvaluationError(ELIDED_CONSTANT)
    return site["value"].value


def _iota_shape(site: Site) -> Shape:
    check_dimensions([site["iota_dimension"]], stated_array(site).rank)
    return site.shape


@op(
    "iota",
    _iota_shape,
    attributes={"iota_dimension": Attribute(INT, "The dimension along which it counts.")},
    traits=Trait.GENERATED | Trait.FREE_WHEN_FUSED,
    examples=["s32[3,4] iota(), iota_dimension=1"],
)
def _iota(site: Site) -> Array:
    """Each element's index along one dimension."""
    sizes, axis = site.shape.dimensions, site["iota_dimension"]
    counts = convert(np.arange(sizes[axis]), site.shape.element_type)
    return np.broadcast_to(counts.reshape([n if d == axis else 1 for d, n in enumerate(sizes)]), sizes)


@op(
    "tuple",
    lambda site: Shape.tuple_of(site.operands),
    traits=_STRUCTURAL | Trait.ANY_SIZE,
    examples=["(f32[2], s32[]) tuple(f32[2], s32[])"],
)
def _tuple(site: Site, *elements: Value) -> Value:
    """Its operands as one tuple."""
    return elements


def _element_shape(site: Site) -> Shape:
    (operand,), index = site.operands, int(site["index"])
    if not 0 <= index < len(operand.elements):
        raise ShapeError(f"cannot take element {index} of {operand.text(layout=False)}")
    return operand.elements[index]


@op(
    "get-tuple-element",
    _element_shape,
    attributes={"index": Attribute(INT, "Which element to take.")},
    traits=_STRUCTURAL,
    examples=["s32[] get-tuple-element((f32[2], s32[])), index=1"],
)
def _get_tuple_element(site: Site, elements: Value) -> Value:
    """One element of a tuple."""
    return elements[site["index"]]


def _tuple_select_shape(site: Site) -> Shape:
    condition, on_true, on_false = site.operands
    check_scalar(condition, "pred", "condition")
    if not on_true.compatible(on_false, ignore_precision=True):
        raise ShapeError(f"needs choices of one shape, got {listed([on_true, on_false])}")
    return on_true


@op(
    "tuple-select",
    _tuple_select_shape,
    traits=Trait.FIXED_TYPES | Trait.ANY_SIZE,
    examples=["(f32[2], s32[]) tuple-select(pred[], (f32[2], s32[]), (f32[2], s32[]))"],
)
def _tuple_select(site: Site, condition: Array, on_true: Value, on_false: Value) -> Value:
    """One of two whole tuples, as older versions of XLA chose it."""
    return on_true if condition else on_false


@op("after-all", lambda site: Shape.token(), examples=["token[] after-all(token[], token[])"])
def _after_all(site: Site, *tokens: Value) -> Value:
    """A token that is ready when all of its operands are."""
    return TOKEN


def _add_dependency_shape(site: Site) -> Shape:
    check_tokens(site.operands[1:])
    return site.operands[0]


@op(
    "add-dependency", _add_dependency_shape, traits=_PASSES_THROUGH, examples=["f32[2] add-dependency(f32[2], token[])"]
)
def _add_dependency(site: Site, x: Value, token: Value) -> Value:
    """Its first operand, once the token is ready."""
    return x


@op(
    "opt-barrier",
    lambda site: site.operands[0],
    traits=_PASSES_THROUGH,
    examples=["(f32[2], s32[]) opt-barrier((f32[2], s32[]))"],
)
def _opt_barrier(site: Site, x: Value) -> Value:
    """Its operand. No pass may look through it."""
    return x


@op(
    "domain",
    lambda site: site.operands[0],
    attributes={"domain": Attribute(TEXT, "The sharding on each side.", "")},
    traits=_PASSES_THROUGH,
    examples=['f32[2] domain(f32[2]), domain={kind="sharding", entry={replicated}, exit={replicated}}'],
)
def _domain(site: Site, x: Value) -> Value:
    """Its operand, at the border between two regions of sharding."""
    return x
