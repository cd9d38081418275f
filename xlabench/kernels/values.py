"""A task's instructions as one flat graph of arrays, with calls inlined and tuples taken apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from xlabench.core import Shape
from xlabench.core.nesting import leaves, nest
from xlabench.ir import Body
from xlabench.kernels.expr import Expr, MemRef
from xlabench.ops import OPS, Indexing, Site, Trait, find_op
from xlabench.ops.custom.special import SPECIAL_FUNCTIONS


class Unsupported(Exception):
    """The task has no loop form, so it needs another generator or the evaluator."""


@dataclass(eq=False)
class Tensor:
    """One array result of an instruction. One with a buffer is read from memory, and one with a scalar is that."""

    shape: Shape
    opcode: str = "parameter"
    operands: Sequence[Tensor] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    results: Sequence[Tensor] = ()
    """All the arrays that its instruction gives, itself among them."""
    buffer: MemRef | None = None
    scalar: Expr | None = None

    def __post_init__(self) -> None:
        shape = self.shape
        is_unreadable = self.buffer and shape.layout and not shape.layout.is_permutation
        if not shape.element_type.bits or shape.dynamic or is_unreadable:
            raise Unsupported(str(shape))

    def __getitem__(self, name: str) -> Any:
        return self.attrs[name]

    def has(self, trait: Trait) -> bool:
        return (op := find_op(self.opcode)) is not None and op.has(trait)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.shape.dimensions

    @property
    def site(self) -> Site:
        return Site(tuple(operand.shape for operand in self.operands), self.attrs, self.shape, {})

    @cached_property
    def indexing(self) -> Indexing:
        indexing = OPS[self.opcode].indexing
        assert indexing is not None
        return indexing(self.site)


Nested = Any
"""A tensor, or a Python tuple of nested ones."""


def _as_declared(value: Nested, shape: Shape) -> Nested:
    """Across a call a float may change type, and a bitcast inside reads the layout that is written there."""
    if isinstance(value, tuple):
        return tuple(map(_as_declared, value, shape.elements))
    return value if value.shape == shape else Tensor(shape, "copy", [value])


def flatten(body: Body, bodies: Mapping[str, Body], arguments: Sequence[Nested]) -> Nested:
    values: dict[str, Nested] = {}
    for node in body.nodes:
        operands = [values[name] for name in node.operands]
        if node.opcode == "parameter":
            value = arguments[node.attrs["number"]]
        elif node.has(Trait.STRUCTURAL):
            value = OPS[node.opcode].forwarded(node.attrs, operands)
        elif node.has(Trait.CALLS):
            value = flatten(bodies[node.callees[0]], bodies, operands)
        elif node.opcode == "copy":
            value = operands[0]
        else:
            results: list[Tensor] = []
            arrays = leaves(tuple(operands))
            opcode = SPECIAL_FUNCTIONS.get(node.attrs.get("custom_call_target", ""), node.opcode)
            results += [Tensor(leaf, opcode, arrays, node.attrs, results) for leaf in node.shape.arrays]
            value = nest(node.shape, iter(results))
        values[node.name] = _as_declared(value, node.shape)
    return values[body.root]
