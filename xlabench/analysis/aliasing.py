"""Which values may share memory."""

import itertools
import math
from collections.abc import Callable, Container

from xlabench.core import Shape
from xlabench.core.nesting import leaves, nest
from xlabench.ir import Body, Node
from xlabench.ops import OPS, Trait
from xlabench.ops.control import branches

WIDE_CONCATENATE = 64
"""With more operands than this, each is written by a launch of its own, so that those of one shape share a kernel."""
SHORT_ROW = 4
"""Kernels spell out a reduction of up to so many elements for each use, so it may read after a write."""


def unchanged_results(body: Body, of_callee: Callable[[str], list[int | None]]) -> list[int | None]:
    """For each array of a computation's result, the array of its parameters that it is, if any."""
    numbers = itertools.count()
    origins = {parameter.name: nest(parameter.shape, numbers) for parameter in body.parameters}
    types = [leaf.element_type for parameter in body.parameters for leaf in parameter.shape.arrays]

    def through(callee: str, *operands: object) -> list[int | None]:
        given = leaves(operands)
        return [None if number is None else given[number] for number in of_callee(callee)]

    for node in body.nodes:
        if node.name in origins:
            continue
        operands, shapes = [origins[name] for name in node.operands], node.shape.arrays
        found: list[int | None] = [None] * len(shapes)
        if node.has(Trait.STRUCTURAL):
            found = leaves(OPS[node.opcode].forwarded(node.attrs, operands))
        elif node.opcode == "call":
            found = through(node.attrs["to_apply"], *operands)
        elif node.opcode == "while":
            state = leaves(operands[0])
            found = [state[i] if kept == i else None for i, kept in enumerate(of_callee(node.attrs["body"]))]
        elif node.opcode == "conditional":
            choices = map(through, branches(node.attrs), operands[1:])
            found = [each[0] if len(set(each)) == 1 else None for each in zip(*choices)]
        # Where float types are mixed, a value is rounded on its way.
        kept = (n if n is not None and types[n] is shape.element_type else None for n, shape in zip(found, shapes))
        origins[node.name] = nest(node.shape, kept)
    return leaves(origins[body.root])


def overwritable_parameters(kernel: Body) -> frozenset[int]:
    """The parameters that a kernel reads only at the place that it is about to write, or to reduce that row."""
    root = kernel[kernel.root]
    first, *others = root.shape.arrays or [root.shape]
    if not all(_lie_alike(first, other) for other in others) or any(p.shape.is_tuple for p in kernel.parameters):
        return frozenset()
    local = _read_elementwise(kernel, root if root.opcode == "tuple" else None, _row_reductions(kernel, first))
    return frozenset(n for n, p in enumerate(kernel.parameters) if p.name in local and _lie_alike(p.shape, first))


def update_count(node: Node) -> int:
    """How many of its first operands an instruction gives back with a part changed."""
    return len(node.op.updates(node.operands)) if node.op else 0


def updated_parameters(kernel: Body) -> tuple[int, ...]:
    """For a kernel that only changes a part of some parameters: their numbers, one for each output. Else nothing."""
    root = kernel[kernel.root]
    count = update_count(root)
    if not count or any(parameter.shape.is_tuple for parameter in kernel.parameters):
        return ()
    targets = [kernel[name] for name in root.operands[:count]]
    for target, output in zip(targets, root.shape.arrays):
        fits = target.shape.element_type is output.element_type and _lie_alike(target.shape, output)
        if not fits or target.opcode != "parameter" or root.operands.count(target.name) > 1:
            return ()
        if not all(user == root.name or _reads_the_window(kernel[user], kernel) for user in kernel.users[target.name]):
            return ()
    return tuple(target.attrs["number"] for target in targets)


def _reads_the_window(node: Node, kernel: Body) -> bool:
    """Whether it is the read of `x[i] = f(x[i])`."""
    root = kernel[kernel.root]
    return (
        (node.opcode, root.opcode) == ("dynamic-slice", "dynamic-update-slice")
        and node.operands[1:] == root.operands[2:]
        and node.shape.dimensions == kernel[root.operands[1]].shape.dimensions
        and node.name not in root.operands[2:]
        and node.name in _read_elementwise(kernel, root)
    )


def _row_reductions(kernel: Body, output: Shape) -> set[str]:
    """The reductions of a row kernel, and the broadcasts that spread their results back over the same rows."""
    if any(node.has(Trait.CONTRACTION) for node in kernel.nodes):
        return set()
    reductions = [node for node in kernel.nodes if node.opcode == "reduce"]
    if not reductions or any(kernel[node.operands[0]].shape.dimensions != output.dimensions for node in reductions):
        return set()
    reduced, *others = {frozenset(node.attrs["dimensions"]) for node in reductions}
    if others or math.prod(output.dimensions[d] for d in reduced) <= SHORT_ROW:
        return set()
    kept = tuple(d for d in range(output.rank) if d not in reduced)
    spreads = [n for n in kernel.nodes if n.opcode == "broadcast" and n.shape.dimensions == output.dimensions]
    return {node.name for node in reductions} | {n.name for n in spreads if tuple(n.attrs["dimensions"]) == kept}


def _read_elementwise(kernel: Body, sink: Node | None, also: Container[str] = ()) -> set[str]:
    """The instructions that reach the root through elementwise ops alone. A `sink` and `also` count as such."""
    local: set[str] = set()
    transparent: set[str] = set()
    for node in reversed(kernel.nodes):
        if transparent.issuperset(kernel.users[node.name]):
            local.add(node.name)
            # Between widths, a bitcast-convert adds or drops a dimension.
            regroups = node.has(Trait.READS_BITS) and node.shape.rank != kernel[node.operands[0]].shape.rank
            is_elementwise = node.has(Trait.ELEMENTWISE) and not regroups
            if is_elementwise or node is sink or node.name in also:
                transparent.add(node.name)
    return local


def _lie_alike(a: Shape, b: Shape) -> bool:
    return a is b or (a.dimensions == b.dimensions and a.minor_to_major == b.minor_to_major)
