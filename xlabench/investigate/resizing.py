"""The same program on smaller arrays."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from xlabench.core import Error, Literal, Shape
from xlabench.ir import Body, Module, Node
from xlabench.ops import Trait
from xlabench.ops.numeric import box

_SIZE_ATTRIBUTES = ("dynamic_slice_sizes", "slice_sizes")


def dimension_sizes(module: Module) -> list[int]:
    """Those above 1, the largest first."""
    shapes = {node.shape for node in module.nodes}
    return sorted({size for shape in shapes for leaf in shape.arrays for size in leaf.dimensions} - {0, 1})[::-1]


def resized(module: Module, old: int, new: int) -> Module:
    """With every dimension of one size made smaller, and all that follows from those. It may not verify."""
    bodies: dict[str, Body] = {}
    for name, body in module.bodies.items():
        nodes: dict[str, Node] = {}
        for node in body.nodes:
            nodes[node.name] = _resized(node, old, new, body, nodes, bodies)
        bodies[name] = replace(body, nodes=tuple(nodes.values()))
    return replace(module, bodies=bodies, stated_signature=None, extras=(), function=None)


def _resized(node: Node, old: int, new: int, body: Body, done: dict[str, Node], bodies: dict[str, Body]) -> Node:
    def sizes(given: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(new if size == old else size for size in given)

    def smaller(leaf: Shape) -> Shape:
        return replace(leaf, dimensions=sizes(leaf.dimensions))

    shape, attrs = node.shape.map_arrays(smaller), dict[str, Any](node.attrs)
    operands = tuple(done[name].shape for name in node.operands)
    attrs |= {key: sizes(attrs[key]) for key in _SIZE_ATTRIBUTES if key in attrs}
    if node.opcode == "constant" and shape != node.shape and shape.is_array and not node.is_elided:
        attrs["value"] = Literal(shape, box(attrs["value"].value, map(slice, shape.dimensions)).copy())
    elif node.opcode == "slice":
        limits = zip(attrs["slice"], operands[0].dimensions)
        attrs["slice"] = tuple(d._replace(start=min(d.start, size - 1), limit=min(d.limit, size)) for d, size in limits)
    elif node.opcode == "reshape" and shape.size != operands[0].size:
        shape = _regrouped(shape, operands[0].size)
    elif node.opcode == "broadcast":
        taken = dict(zip(attrs["dimensions"], operands[0].dimensions))
        shape = replace(shape, dimensions=tuple(taken.get(d, size) for d, size in enumerate(shape.dimensions)))
    node = node._replace(shape=shape, attrs=attrs, sharding=None)
    if node.op and operands and not node.has(Trait.CONTROL_FLOW):
        inferred = node.op.result_shape(body.site(node, bodies).with_shapes(operands, shape))
        if inferred.is_array and shape.is_array:
            return node._replace(shape=replace(shape, dimensions=inferred.dimensions))
    return node


def _regrouped(shape: Shape, count: int) -> Shape:
    """A reshape that merges or splits a smaller dimension changes one of its own to match."""
    for d in sorted(range(shape.rank), key=lambda d: -shape.dimensions[d]):
        rest = shape.size // max(shape.dimensions[d], 1)
        if rest and count % rest == 0:
            return replace(shape, dimensions=(*shape.dimensions[:d], count // rest, *shape.dimensions[d + 1 :]))
    raise Error(f"no dimension of {shape} can hold {count} elements")
