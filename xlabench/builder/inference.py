"""The attributes and the shape of a new instruction."""

from dataclasses import replace
from typing import Any

from numpy.typing import DTypeLike

from xlabench.core import ElementType, Shape, ShapeError
from xlabench.ops import Op, Site, Trait
from xlabench.ops.attributes import INLINE, STRING


def checked_attributes(op: Op, given: dict[str, Any]) -> dict[str, Any]:
    """Attributes from Python values or their text. A trip through the text checks them and makes them immutable."""
    attrs = op.complete(given)
    for key, value in given.items():
        codec = op.attributes[key].codec
        if codec is INLINE or value is op.attributes[key].default:
            continue
        try:
            attrs[key] = codec.parse(value if isinstance(value, str) and codec is not STRING else codec.show(value))
        except (ValueError, TypeError, AttributeError, LookupError):
            raise ShapeError(f"{op.opcode} needs {codec.expects} for {key}, got {value!r}") from None
    return attrs


def result_shape(op: Op, site: Site, result_type: DTypeLike | None) -> Shape:
    if result_type is not None:  # The rules that let a result have any type read it from the stated shape.
        element_type = ElementType.of(result_type)
        inferred = op.result_shape(site.with_shapes(site.operands, site.declared or Shape.array(element_type)))
        site.declared = _with_dynamic(op, site, inferred.with_type(element_type).with_default_layout())
    else:
        inferred = op.result_shape(site)
    if site.declared is None:
        return inferred if op.has(Trait.FORWARDS) else _with_dynamic(op, site, inferred.with_default_layout())
    if not site.declared.compatible(inferred, ignore_precision=True):
        raise ShapeError(f"{op.opcode} gives {inferred.text(layout=False)}, not {site.declared.text(layout=False)}")
    return site.declared


def _with_dynamic(op: Op, site: Site, result: Shape) -> Shape:
    """The result, with each dimension marked dynamic that would shrink if the operands' dynamic ones did."""
    if not any(shape.dynamic for shape in site.operands) or op.opcode in ("set-dimension-size", "dynamic-reshape"):
        return result
    if op.has(Trait.ELEMENTWISE):
        return replace(result, dynamic=tuple(sorted({d for shape in site.operands for d in shape.dynamic})))
    smaller = [
        replace(s, dimensions=tuple(n // 2 if d in s.dynamic else n for d, n in enumerate(s.dimensions)))
        for s in site.operands
    ]
    try:
        shrunk = [leaf for _, leaf in op.result_shape(site.with_shapes(smaller, result)).leaves() if leaf.is_array]
    except ShapeError:
        return result

    def marked(leaf: Shape) -> Shape:
        pairs = enumerate(zip(leaf.dimensions, shrunk.pop(0).dimensions))
        return replace(leaf, dynamic=tuple(d for d, (n, m) in pairs if n != m or d in leaf.dynamic))

    return result.map_arrays(marked)
