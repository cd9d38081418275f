"""The shape of a new instruction."""

from dataclasses import replace

from numpy.typing import DTypeLike

from xlabench.core import ElementType, Shape, ShapeError
from xlabench.ops import Op, Site, Trait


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
        shrunk = [leaf for leaf in op.result_shape(site.with_shapes(smaller, result)).arrays if leaf.is_array]
    except ShapeError:
        return result

    def marked(leaf: Shape) -> Shape:
        pairs = enumerate(zip(leaf.dimensions, shrunk.pop(0).dimensions))
        return replace(leaf, dynamic=tuple(d for d, (n, m) in pairs if n != m or d in leaf.dynamic))

    return result.map_arrays(marked)
