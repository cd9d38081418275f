"""How a kernel's loops would walk over each instruction fused into it."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xlabench.analysis.aliasing import SHORT_ROW
from xlabench.core import Shape
from xlabench.ir import Node
from xlabench.ops import Site, Trait


class LoopLabel(NamedTuple):
    size: int
    number: int


class Derived(NamedTuple):
    """Some other function of some loops."""

    digest: int
    loops: frozenset[LoopLabel]
    depth: int
    """How many functions are composed in it."""


Label = LoopLabel | Derived | None
"""What indexes one dimension; nothing, if its size is 1."""


class Access(NamedTuple):
    labels: tuple[Label, ...]
    repeats: bool = False
    """Whether the loops come to the same element more than once."""

    @property
    def loops(self) -> frozenset[LoopLabel]:
        return _loops(self.labels)

    @property
    def depth(self) -> int:
        return _depth(self.labels)

    def in_memory_order(self, shape: Shape) -> tuple[Label, ...]:
        return tuple(filter(None, (self.labels[d] for d in shape.minor_to_major[::-1])))


@functools.lru_cache(maxsize=4096)
def _loops(labels: tuple[Label, ...]) -> frozenset[LoopLabel]:
    return frozenset().union(*(label.loops if isinstance(label, Derived) else {label} for label in labels if label))


@functools.lru_cache(maxsize=4096)
def _depth(labels: tuple[Label, ...]) -> int:
    return max((label.depth for label in labels if isinstance(label, Derived)), default=0)


def _derived(how: object, labels: tuple[Label, ...]) -> Derived:
    return Derived(hash((how, labels)), _loops(labels), _depth(labels) + 1)


def new_loops(sizes: Sequence[int], taken: Iterable[LoopLabel] = ()) -> tuple[Label, ...]:
    """Like loops get the same label, so a value that two of them read counts as read once."""
    used: set[LoopLabel] = set(taken)
    labels: list[Label] = []
    for size in sizes:
        loop = next(LoopLabel(size, n) for n in range(len(used) + 1) if LoopLabel(size, n) not in used)
        used.add(loop)
        labels.append(loop if size > 1 else None)
    return tuple(labels)


def reduced_size(node: Node, operand: Shape) -> int:
    return math.prod(operand.dimensions[d] for d in node.attrs["dimensions"])


def _regrouped(labels: Sequence[Label], sizes: Sequence[int], new_sizes: Sequence[int]) -> list[Label]:
    """A dimension keeps its label where a reshape leaves it whole."""
    spans, before = {}, 1
    for label, size in zip(labels, sizes):
        if size > 1:
            spans[before, before * size] = label
        before *= size
    regrouped: list[Label] = []
    before = 1
    for size in new_sizes:
        span = before, before * size
        touched = tuple(label for (start, end), label in spans.items() if start < span[1] and end > span[0])
        regrouped.append(None if size == 1 else spans.get(span) or _derived(span, touched))
        before *= size
    return regrouped


def operand_access(node: Node, operands: tuple[Shape, ...], number: int, access: Access) -> Access:
    """How an instruction that is read in some way reads an operand."""
    (labels, repeats), operand, shape = access, operands[number], node.shape
    if not operand.dimensions:
        return Access((), True)

    def somehow(again: bool) -> Access:
        return Access(tuple(_derived((node.name, number, d), labels) for d in range(operand.rank)), repeats or again)

    if node.has(Trait.ELEMENTWISE):
        return access if operand.dimensions == shape.dimensions else somehow(True)
    if node.op and node.op.indexing:
        indexing = node.op.indexing(Site(operands, node.attrs, shape, {}))
        read = indexing.at(number, labels + new_loops(indexing.reduced, access.loops))
        repeats = (repeats and math.prod(indexing.reduced) <= SHORT_ROW) or operand.size < shape.size
        return Access(tuple([label if size > 1 else None for label, size in zip(read, operand.dimensions)]), repeats)
    if node.has(Trait.UPDATES):
        return somehow(False)
    match node.opcode:
        case "reshape":
            return Access(tuple(_regrouped(labels, shape.dimensions, operand.dimensions)), repeats)
        case "bitcast":
            here, there = shape.minor_to_major[::-1], operand.minor_to_major[::-1]
            old, new = [shape.dimensions[d] for d in here], [operand.dimensions[d] for d in there]
            moved = dict(zip(there, _regrouped([labels[d] for d in here], old, new)))
            return Access(tuple(moved[d] for d in range(operand.rank)), repeats)
        case "slice":
            triples = zip(labels, node.attrs["slice"], operand.dimensions)
            return Access(tuple(x if r == (0, n, 1) else _derived(r, (x,)) for x, r, n in triples), repeats)
        case "reverse" | "dynamic-slice":
            return somehow(False)
        case "concatenate":
            # A gather or scatter reads each entry of an index vector by itself, so that part alone is computed.
            is_entry = operand.dimensions[node.attrs["dimensions"][0]] == 1 and access.depth > 0
            return somehow(not is_entry and access != Access(new_loops(shape.dimensions)))
        case "pad":
            return somehow(shape.size > 2 * operand.size)
        case "gather":
            return somehow(number == 0 and shape.size > operand.size)
        case "reduce-window":
            return somehow(any(dim.size > dim.stride for dim in node.attrs["window"]))
    return access if operand.dimensions == shape.dimensions else somehow(True)
