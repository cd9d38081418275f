"""An instruction as a rewrite rule sees it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from xlabench.core import Array, ElementType, Literal, Shape, ShapeError, did_you_mean
from xlabench.ir import Body, Editor, Node
from xlabench.ops import Site, Trait, opcodes_with
from xlabench.ops.record import known_op

OPAQUE = "opaque"
_CHANGES_TYPE = frozenset(opcodes_with(Trait.CHANGES_TYPE))
_REPEATS = frozenset({"broadcast", "reshape"})


class Terms:
    """The terms of one computation, and what the running rule has read and made."""

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.read: list[Term] = []
        """The matched instruction, then each one that the rule looked into."""
        self.made: list[str] = []
        self._terms: dict[str, Term] = {}

    def __getitem__(self, name: str) -> Term:
        term = self._terms.get(name)
        if term is None:
            term = self._terms[name] = Term(self, self.editor[name])
        return term

    def laid_out(self, shape: Shape) -> Shape:
        """What may replace the matched instruction keeps the layout that was written."""
        matched = self.read[0].shape
        return matched if shape.is_array and shape.compatible(matched) else shape


def _operator(opcode: str, *, reflected: bool = False) -> Callable[[Term, Term | float], Term]:
    return lambda self, other: self.new(opcode, other, self) if reflected else self.new(opcode, self, other)


class Term:
    """An instruction that a rule matches or builds. `term["dimensions"]` is an attribute.

    One that must stay as it is has the opcode "opaque", so no rule matches it or looks through it: one with a side
    effect, a control edge, a pinned layout or a dynamic dimension, or one that mixes float types.
    """

    def __init__(self, terms: Terms, node: Node) -> None:
        self._terms, self.name, self.shape = terms, node.name, node.shape
        self.attributes: Mapping[str, Any] = node.attrs
        self.dimensions, self.element_type = node.shape.dimensions, node.shape.element_type
        editor = self.editor = terms.editor
        self.opcode = OPAQUE if editor.is_fixed(node) or rounds_implicitly(editor.nodes, node) else node.opcode

    def __getitem__(self, attribute: str) -> Any:
        try:
            return self.attributes[attribute]
        except KeyError:
            hint = did_you_mean(str(attribute), self.attributes)
            raise ShapeError(f"{self.node.opcode} has no attribute {attribute!r}{hint}") from None

    def __repr__(self) -> str:
        return f"%{self.name} = {self.shape} {self.opcode}"

    @property
    def node(self) -> Node:
        return self.editor[self.name]

    @property
    def operands(self) -> list[Term]:
        terms = self._terms
        terms.read.append(self)
        return [terms[name] for name in terms.editor[self.name].operands]

    @property
    def operand(self) -> Term:
        """The first operand."""
        return self.operand_at(0)

    def operand_at(self, number: int) -> Term:
        """One operand, without the cost of listing a wide tuple's."""
        terms = self._terms
        terms.read.append(self)
        try:
            return terms[terms.editor[self.name].operands[number]]
        except IndexError:
            raise ShapeError(f"{self} has no operand; test .opcode before looking inside") from None

    @cached_property
    def part_starts(self) -> list[int]:
        """Of a concatenate, where each operand starts, and then where the last one ends."""
        return list(itertools.accumulate((part.dimensions[self["dimensions"][0]] for part in self.operands), initial=0))

    @property
    def has_one_use(self) -> bool:
        return len(self.editor.users(self.name)) + (self.editor.root == self.name) == 1

    @property
    def site(self) -> Site:
        """It as its op's record sees it."""
        return Site(tuple(operand.shape for operand in self.operands), self.attributes, self.shape, {})

    def callee(self, attribute: str = "to_apply") -> Body:
        return self.editor.owner.bodies[self[attribute]]

    @property
    def value(self) -> Array | None:
        """The elements of a constant array, or of a broadcast scalar constant."""
        if self.opcode == "constant" and self.shape.is_array and self.attributes["value"] is not None:
            return np.asarray(self.attributes["value"])
        scalar = self.scalar
        return None if scalar is None else np.broadcast_to(scalar, self.dimensions)

    @property
    def scalar(self) -> Array | None:
        """The value of a constant of one element, broadcast or not."""
        term, terms = self, self._terms
        while term.opcode in _REPEATS:
            term = terms[terms.editor.nodes[term.name].operands[0]]
        if term.opcode != "constant" or not term.shape.is_array or term.shape.size != 1:
            return None
        literal = term.attributes["value"]
        return None if literal is None else np.asarray(literal.value).reshape(())

    def is_all(self, number: float) -> bool:
        """Whether every element is known to equal a number."""
        scalar = self.scalar
        return scalar is not None and bool(scalar.item() == number)

    def new(self, opcode: str, *operands: Term | float, shape: Shape | str | None = None, **attributes: Any) -> Term:
        """A new instruction. A number fills this term's shape. Give `shape` where the operands do not imply it."""
        terms, editor = self._terms, self.editor
        nodes = [editor.nodes[(x if isinstance(x, Term) else self.full(x)).name] for x in operands]
        if shape is None:
            op, owner = known_op(opcode), editor.owner
            site = Site(tuple([node.shape for node in nodes]), owner.attributes(op, attributes), None, owner.bodies)
            shape = op.result_shape(site)
        elif isinstance(shape, str):
            shape = Shape.parse(shape)
        if opcode not in ("bitcast", "copy"):
            shape = terms.laid_out(shape)
        parents = [editor.nodes[term.name] for term in dict.fromkeys(terms.read)]
        node = editor.add(opcode, nodes, attributes, parents=parents, shape=shape)
        terms.made.append(node.name)
        return terms[node.name]

    def with_operands(self, *operands: Term, sizes: Iterable[int] | None = None, **attributes: Any) -> Term:
        """The same op on other operands, perhaps with other result sizes and attributes."""
        shape = self.shape if sizes is None else Shape.array(self.element_type, sizes)
        term = self.new(self.opcode, *operands, shape=shape, **{**self.attributes, **attributes})
        if (node := self.node).extras or node.sharding:
            self.editor.update(term.name, extras=node.extras, sharding=node.sharding if sizes is None else None)
        return term

    def constant(self, value: Any, element_type: ElementType | str | None = None) -> Term:
        """A new constant, of this term's type unless another is given."""
        with np.errstate(all="ignore"):
            array = np.array(value, ElementType.of(element_type or self.element_type).dtype)
        shape = self._terms.laid_out(Shape.array(array.dtype, array.shape))
        return self.new("constant", shape=shape, value=Literal(shape, array))

    def full(self, value: Any) -> Term:
        """An array of this shape in which every element is one value."""
        return self.constant(value).broadcast(self.dimensions, ())

    def reshape(self, dimensions: Iterable[int]) -> Term:
        sizes = tuple(dimensions)
        source = self.operand if self.opcode == "reshape" and sizes != self.dimensions else self
        if sizes == source.dimensions:
            return source
        return self.new("reshape", source, shape=Shape.array(self.element_type, sizes))

    def broadcast(self, sizes: Iterable[int], dimensions: Iterable[int]) -> Term:
        """This term repeated to some sizes, with each of its dimensions becoming the one that `dimensions` says."""
        sizes, dimensions = tuple(sizes), tuple(dimensions)
        if dimensions == tuple(range(len(sizes))):
            return self
        return self.new("broadcast", self, shape=Shape.array(self.element_type, sizes), dimensions=dimensions)

    def convert(self, element_type: ElementType | str) -> Term:
        if element_type == self.element_type:
            return self
        return self.new("convert", self, shape=self.shape.with_type(ElementType.of(element_type)))

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __pow__ = _operator("power")

    def __neg__(self) -> Term:
        return self.new("negate", self)


def rounds_implicitly(nodes: Mapping[str, Node], node: Node) -> bool:
    """Whether an instruction mixes float types, so that looking through it would lose a rounding."""
    opcode = node.opcode
    if opcode == "get-tuple-element":
        return not nodes[node.operands[0]].shape.elements[node.attrs["index"]].compatible(node.shape)
    if opcode == "tuple":
        return not all(nodes[name].shape.compatible(shape) for name, shape in zip(node.operands, node.shape.elements))
    if opcode in _CHANGES_TYPE or node.shape.is_tuple:
        return False
    first = node.shape.element_type
    for name in node.operands:
        other = nodes[name].shape.element_type
        if other is not first and other.is_float:
            if first.is_float:
                return True
            first = other
    return False
