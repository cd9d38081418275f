"""Where values come from, and tuples."""

import numpy as np

from xlabench.core import Array, EvaluationError, Shape, Value
from xlabench.ops.attributes import INLINE, INT, Attribute
from xlabench.ops.checks import check_dimensions, require
from xlabench.ops.numeric import convert
from xlabench.ops.record import Site, Trait, op


@op("parameter", 0, lambda site: site.shape, attributes={"number": Attribute(INLINE, "Which argument this is.")})
def _parameter(site: Site) -> Value:
    """One of the computation's arguments."""
    raise EvaluationError("a parameter has no value outside a call")


@op(
    "constant",
    0,
    lambda site: site.shape,
    attributes={"value": Attribute(INLINE, "The literal, or None where the text elided it.")},
    examples=["f32[2] constant({1, 2.5})"],
)
def _constant(site: Site) -> Value:
    """A value that is part of the program."""
    if site["value"] is None:
        raise EvaluationError("its values were left out of the text as {...}")
    return site["value"].value


def _iota_shape(site: Site) -> Shape:
    check_dimensions([site["iota_dimension"]], site.shape.rank)
    return site.shape


@op(
    "iota",
    0,
    _iota_shape,
    attributes={"iota_dimension": Attribute(INT, "The dimension along which it counts.")},
    examples=["s32[3,4] iota(), iota_dimension=1"],
)
def _iota(site: Site) -> Array:
    """Each element's index along one dimension."""
    sizes, axis = site.shape.dimensions, site["iota_dimension"]
    counts = convert(np.arange(sizes[axis]), site.shape.element_type)
    return np.broadcast_to(counts.reshape([n if d == axis else 1 for d, n in enumerate(sizes)]), sizes)


@op(
    "tuple",
    None,
    lambda site: Shape.tuple_of(site.operands),
    traits=Trait.FORWARDS,
    examples=["(f32[2], s32[]) tuple(f32[2], s32[])"],
)
def _tuple(site: Site, *elements: Value) -> Value:
    """Its operands as one tuple."""
    return elements


def _element_shape(site: Site) -> Shape:
    (operand,), index = site.operands, site["index"]
    if not 0 <= index < len(operand.elements):
        require(False, f"cannot take element {index} of {operand.text(layout=False)}")
    return operand.elements[index]


@op(
    "get-tuple-element",
    1,
    _element_shape,
    attributes={"index": Attribute(INT, "Which element to take.")},
    traits=Trait.FORWARDS,
    examples=["s32[] get-tuple-element((f32[2], s32[])), index=1"],
)
def _get_tuple_element(site: Site, elements: Value) -> Value:
    """One element of a tuple."""
    return elements[site["index"]]
