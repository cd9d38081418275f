"""What one kernel has to compute, cut loose from the module so that equal work is compiled once."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from xlabench.core import ProgramShape, Shape
from xlabench.ir import Body, Node
from xlabench.ir.graph import post_order
from xlabench.kernels.expr import part_types
from xlabench.ops import Trait
from xlabench.ops.custom.annotations import TOP_K_TARGETS


@dataclass(frozen=True)
class Task:
    """A computation whose parameters and result have the layouts of their buffers. Equal tasks are one kernel.

    A kernel's buffers are the arrays of its parameters in order, then those of its result, then its scratch.
    An output may share a buffer with an input that has its layout and element size and that reaches the outputs
    only through elementwise ops, provided that all outputs have one size and layout. The way may also pass through
    reductions of rows and broadcasts back over them, so a kernel finishes a row's reductions before it stores that row.
    """

    body: Body = field(compare=False)
    bodies: Mapping[str, Body] = field(compare=False)
    """All that the body calls."""
    key: str
    """A digest of the structure, without names or metadata."""
    in_place: bool = False
    """For a root that is a dynamic-update-slice or a scatter of parameters: the outputs are those very buffers."""
    workspaces: tuple[Shape, ...] = ()
    """Buffers after the outputs that only get zeros: the scratch that a library call declares."""

    @staticmethod
    def of(node: Node, body: Body, bodies: Mapping[str, Body]) -> Task:
        """The task of an instruction, with one parameter for each operand."""
        operands = body.operand_shapes(node)
        inner = bodies[node.attrs["calls"]] if node.opcode == "fusion" else None
        if inner is None or inner.program_shape != ProgramShape(operands, node.shape):
            parameters = [Node.parameter(f"p{i}", shape, i) for i, shape in enumerate(operands)]
            root = node._replace(name=f"{node.opcode}.root", operands=tuple(p.name for p in parameters), control=())
            inner = Body(node.name, (*parameters, root), root.name)
        callees = {name: bodies[name] for name in post_order(inner.callees, lambda name: bodies[name].callees)}
        return Task(inner, callees, _digest([*callees.values(), inner]))

    @property
    def root(self) -> Node:
        return self.body[self.body.root]

    @property
    def is_sort(self) -> bool:
        """Or a top-k, of types that backends know. Neither has a loop form, so each backend has a generator."""
        sorts = self.root.has(Trait.SORTS) or self.root.attrs.get("custom_call_target") in TOP_K_TARGETS
        return sorts and all(part_types(shape.element_type) == (shape.element_type,) for shape in self.inputs)

    @property
    def has_product(self) -> bool:
        return any(node.has(Trait.CONTRACTION) for node in self.body.nodes)

    @property
    def inputs(self) -> list[Shape]:
        return [leaf for parameter in self.body.parameters for leaf in parameter.shape.arrays]

    @property
    def outputs(self) -> list[Shape]:
        return self.root.shape.arrays


_shape_text = functools.lru_cache(maxsize=4096)(repr)


def _digest(bodies: list[Body]) -> str:
    digest = hashlib.blake2b(digest_size=12)
    body_numbers = {body.name: str(i) for i, body in enumerate(bodies[:-1])}
    for body in bodies:
        numbers = {node.name: i for i, node in enumerate(body.nodes)}
        for node in body.nodes:
            if (literal := node.attrs.get("value")) is not None:
                attrs: object = [leaf.tobytes() for leaf in literal.leaves()]
            else:
                attrs = node.with_callees(body_numbers.__getitem__).attrs if node.callees else node.attrs
            operands = [numbers[name] for name in node.operands]
            digest.update(repr((node.opcode, _shape_text(node.shape), operands, attrs)).encode())
        digest.update(f"root {numbers[body.root]};".encode())
    return digest.hexdigest()
