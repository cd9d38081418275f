"""The elementwise work of a product's kernel: the prologue that gives an operand, and the epilogue on its sums."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xlabench.backends.cpu.llvm import PTR, Function, Unit, Val
from xlabench.backends.cpu.loops.conversions import memory_type
from xlabench.backends.cpu.loops.emitter import Scope
from xlabench.backends.cpu.loops.memory import MemoryEmitter
from xlabench.backends.cpu.matmul.packing import FINISH
from xlabench.backends.cpu.matmul.vectors import Vectors, entry
from xlabench.core import ElementType, Shape
from xlabench.ir.graph import post_order
from xlabench.kernels.expr import Expr, MemRef, reachable
from xlabench.kernels.index import Index, Quotient, Remainder, Var, unravel
from xlabench.kernels.lowering import Lowering
from xlabench.kernels.program import LoopNest, Store
from xlabench.kernels.small_types import is_small
from xlabench.kernels.task import Task
from xlabench.kernels.values import Tensor, Unsupported
from xlabench.ops import Trait
from xlabench.ops.attributes import PadDim

_LOOPS = Trait.CONTRACTION | Trait.REDUCTION | Trait.SCATTERS


class GemmOperand(NamedTuple):
    """An operand as the product reads it."""

    shape: Shape
    padding: tuple[PadDim, ...] | None = None
    """None for the argument itself. Otherwise this is a copy of it in scratch, in the type of the sums."""


class Epilogue(NamedTuple):
    """The stores for element `outer * inner.size + inner` of the results. All that they read is linear in `inner`."""

    stores: tuple[Store, ...]
    total: Expr
    """Stands for the product's element."""
    outer: Var
    inner: Var


class Prologue(NamedTuple):
    """Element `outer * inner.size + inner` of an operand. All that it reads is linear in `inner`."""

    value: Expr
    outer: Var
    inner: Var

    def load(self, f: Function, buffers: Val, offset: Val, lanes: int, mask: Val | None) -> Val:
        emitter = MemoryEmitter(f, functools.partial(f.load_at, PTR, buffers))
        emitter.prefetch_distance = 256
        place = {self.outer: offset // self.inner.size, self.inner: offset % self.inner.size}
        with emitter.scope(Scope(f.block, place, self.inner, lanes, mask)):
            value = emitter.spread(self.value, lanes)
        return f.select(mask, value, 0) if mask else value


class ProductLowering(Lowering):
    """Raises Unsupported unless the task is one product, and elementwise ops on it."""

    def __init__(self, task: Task, opcode: str) -> None:
        super().__init__(task)
        ends = [tensor for tensor in upstream(self.results, _is_elementwise) if not _is_elementwise(tensor)]
        products = [tensor for tensor in ends if tensor.opcode == opcode]
        layouts = {(output.sizes, output.shape.strides) for output in self.outputs}
        if len(products) != 1 or len(layouts) != 1 or products[0].sizes != self.outputs[0].sizes:
            raise Unsupported(opcode)
        self.product = products[0]
        # An epilogue has only its own element of the product, and no loops.
        if has_loops([tensor for tensor in ends if tensor is not self.product]):
            raise Unsupported(opcode)

    @property
    def is_bare(self) -> bool:
        """Whether the product is the result."""
        return self.results == [self.product] and not is_small(self.product.shape.element_type)

    @property
    def result(self) -> MemRef:
        return _buffer(self.outputs[0])

    def provide(self, source: Tensor, operand: GemmOperand, wide: ElementType) -> MemRef:
        """Where an operand can be read. For a copy, this adds the stage that makes it."""
        if operand.padding is None:
            return _buffer(source)
        target = self.temporary(operand.shape.with_type(wide))
        if source.sizes != target.sizes:
            type_ = source.shape.element_type
            zero = Tensor(Shape.array(type_), scalar=self.graph.constant(type_, 0))
            source = Tensor(operand.shape, "pad", [source, zero], {"padding": operand.padding})
        self.write([source], [target])
        return _buffer(target)

    def prologue(self, operand: Tensor, wide: ElementType) -> Prologue:
        """With runs as long as they can be."""
        shape, run = operand.shape, operand.shape.size
        while True:
            outer, inner = map(self.graph.fresh_variable, (shape.size // run, run))
            offset = Index(0, [(outer, run), (inner, 1)])
            value = self.element(operand, unravel(offset, shape.dimensions, shape.strides))
            atoms = [atom for expr in reachable([value]) for part in expr.index.parts() for atom in part.terms]
            divisions = [a for a in atoms if isinstance(a, Quotient | Remainder) and inner in a.numerator.terms]
            shorter = math.gcd(run, *(a.divisor // math.gcd(a.divisor, a.numerator.terms[inner]) for a in divisions))
            if shorter in (1, run):
                return Prologue(value.to(wide), outer, inner)
            run = shorter

    def epilogue(self, wide: ElementType) -> Epilogue:
        """With runs as long as they can be."""
        shape = self.outputs[0].shape
        runs = itertools.accumulate((shape.dimensions[d] for d in shape.minor_to_major), operator.mul, initial=1)
        *longer, shortest = sorted({run for run in runs if run > 1}, reverse=True)
        for run in longer:
            epilogue = self._epilogue(run, wide)
            read = reachable(LoopNest(epilogue.stores).roots)
            if all(expr.index.stride(epilogue.inner) is not None for expr in read):
                return epilogue
        return self._epilogue(shortest, wide)

    def _epilogue(self, run: int, wide: ElementType) -> Epilogue:
        shape = self.outputs[0].shape
        outer, inner = map(self.graph.fresh_variable, (shape.size // run, run))
        offset = Index(0, [(outer, run), (inner, 1)])
        at = unravel(offset, shape.dimensions, shape.strides)
        total = self.product.scalar = self.graph.load(MemRef(-1, wide, shape.size), offset)
        stores = [
            part
            for output, result in zip(self.outputs, self.results)
            for part in self.store(output, at, self.element(result, at), (outer, inner))._replace(offset=offset).parts
        ]
        return Epilogue(tuple(stores), total, outer, inner)

    def finish_later(self, shape: Shape, parts: int) -> MemRef:
        """Room for the product as a sum of some arrays. This adds the stage that makes the results from those."""
        room = self.program.temporary(shape.element_type, shape.size * parts)
        offsets = (room.byte_offset + n * shape.byte_size for n in range(parts))
        terms = (Tensor(shape, buffer=room._replace(size=shape.size, byte_offset=offset)) for offset in offsets)
        total = functools.reduce(lambda a, b: Tensor(shape, "add", [a, b]), terms)
        self.product.opcode, self.product.operands, self.product.scalar = "copy", [total], None
        self.write(self.results, self.outputs)
        return room


def _is_elementwise(tensor: Tensor) -> bool:
    return tensor.opcode == "copy" or tensor.has(Trait.ELEMENTWISE)


def has_loops(tensors: Sequence[Tensor]) -> bool:
    return any(tensor.has(_LOOPS) or tensor.opcode == "fft" for tensor in upstream(tensors))


def upstream(tensors: Sequence[Tensor], looks_through: Callable[[Tensor], bool] = lambda tensor: True) -> list[Tensor]:
    """The tensors and what they are made from, operands first."""
    return post_order(tensors, lambda tensor: tensor.operands if looks_through(tensor) else ())


def _buffer(tensor: Tensor) -> MemRef:
    assert tensor.buffer is not None
    return tensor.buffer


def write_finish(unit: Unit, epilogue: Epilogue, vectors: Vectors) -> str:
    """The function that applies an epilogue to a block of sums while it is in the cache."""
    f = Function(unit, "finish", *FINISH, "internal")
    buffers, _, sums, row_offsets, stride, rows, columns, offset, ahead = f.parameters
    stores, total, outer, inner = epilogue
    lanes, masks_are_free = vectors.lanes, vectors.host.vector_bytes == 64

    emitter = MemoryEmitter(f, functools.partial(f.load_at, PTR, buffers))
    loads = (expr for expr in reachable(LoopNest(stores).roots) if expr.is_access and expr is not total)
    streams = {load.buffer: False for load in loads if load.index == stores[0].offset}
    streams |= {store.buffer: True for store in stores}
    whole, zero = columns & -lanes, f.index(0)
    spans = [(zero, columns, True)] if masks_are_free else [(zero, whole, False), (whole, columns, True)]
    with f.loop(0, rows) as i:
        first = offset + entry(f, row_offsets, i.index)
        row = f.address(vectors.element, sums, i.index * stride)
        start = first % inner.size if outer.size > 1 else first
        with emitter.scope(Scope(f.block, {outer: first // inner.size})):
            for low, high, masked in spans:
                with f.loop(low, high, lanes) as j:
                    mask = f.first_lanes(columns - j.index, lanes) if masked else None
                    scope = Scope(f.block, {inner: start + j.index}, inner, lanes, mask)
                    scope.known[total] = vectors.load(f, vectors.wide, row, j.index)
                    with emitter.scope(scope):
                        emitter.store_all(stores)
                    coming = first + ahead + j.index
                    for array, writes in streams.items():
                        f.prefetch(f.address(memory_type(array.type), emitter.base(array), coming), writes=writes)
    return f.name
