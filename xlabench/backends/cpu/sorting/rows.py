"""The kernel that sorts each row."""

from collections.abc import Sequence

from xlabench.backends.cpu.host import Host
from xlabench.backends.cpu.kernel import ALIGNMENT, CompiledStage, Linker, StageFunction
from xlabench.backends.cpu.llvm import I32, I64, VOID, Val
from xlabench.backends.cpu.loops import KernelPlan
from xlabench.backends.cpu.loops.emitter import Scope
from xlabench.backends.cpu.loops.memory import MemoryEmitter
from xlabench.backends.cpu.sorting.merge import write_merge_sort
from xlabench.backends.cpu.sorting.radix import SLACK, order_by
from xlabench.core import ElementType, Shape
from xlabench.core.integers import round_up
from xlabench.kernels.expr import Expr, MemRef
from xlabench.kernels.index import Index, Var, combination, strides_of, unravel
from xlabench.kernels.program import LoopProgram, Store
from xlabench.kernels.task import Task

_ELEMENTS_PER_ITEM = 2048


class RowSort(KernelPlan):
    def __init__(
        self, task: Task, program: LoopProgram, host: Host, threads: int, axis: int, order: list[Expr] | Expr
    ) -> None:
        """`order` is the words of a key, the most significant first, or else the comparator."""
        super().__init__(f"sort_{task.key}", program, host, threads)
        self.task, self.graph, self.axis, self.order = task, program.graph, axis, order
        source, result = task.inputs[0], task.outputs[0]
        self.length, self.wanted = source.dimensions[axis], result.dimensions[axis]
        self.row = self.graph.fresh_variable(result.size and source.size // self.length)
        self.items = max(min(self.row.size, source.size // _ELEMENTS_PER_ITEM, 16 * threads), 1)
        self.capacity = round_up(self.length + SLACK, ALIGNMENT)
        self.thread_bytes = self.capacity * (8 + 8 + 4)
        self.workspace = program.temporary(ElementType.U8, self.thread_bytes * (threads if self.items > 1 else 1))

    def _offset(self, shape: Shape, position: Var) -> Index:
        """Of an element of the current row. Rows are taken in the order in which the first operand stores them."""
        source = self.task.inputs[0]
        others = [d for d in source.minor_to_major[::-1] if d != self.axis]
        sizes = [source.dimensions[d] for d in others]
        at = (*unravel(Index.of(self.row), sizes, strides_of(sizes)), Index.of(position))
        return combination(at, [shape.strides[d] for d in (*others, self.axis)])

    def _elements(self, position: Var) -> list[Expr]:
        return [
            self.graph.load(MemRef(slot, shape.element_type, shape.size), self._offset(shape, position))
            for slot, shape in enumerate(self.task.inputs)
        ]

    def _applied(self, exprs: Sequence[Expr], left: Var, right: Var) -> list[Expr]:
        return self.graph.apply(exprs, [x for pair in zip(self._elements(left), self._elements(right)) for x in pair])

    def write(self, unit: Linker) -> list[CompiledStage]:
        if not self.row.size:
            return []
        f = StageFunction(unit, self.name)
        left, right, place = map(self.graph.fresh_variable, (self.length, self.length, self.wanted))
        order = self._applied(self.order if isinstance(self.order, list) else [self.order], left, right)
        values = [*self._elements(left), self.graph.index(Index.of(left))]
        stores = []
        for slot, (shape, value) in enumerate(zip(self.task.outputs, values), len(self.task.inputs)):
            type_ = shape.element_type
            stores.append(Store(MemRef(slot, type_, shape.size), self._offset(shape, place), value.to(type_), ()))
        emitter = MemoryEmitter(f, f.buffer)
        items = f.workspace(self.workspace, self.thread_bytes, is_shared=self.items > 1)
        spare, keys = (f.address(I64, items, n * self.capacity) for n in (1, 2))
        first, last = (i * self.row.size // self.items for i in (f.begin, f.end))

        def less(a: Val, b: Val) -> Val:
            with emitter.scope(Scope(f.block, {left: a, right: b})):
                return emitter.value(order[0])

        with f.loop(first, last) as row, emitter.scope(Scope(f.block, {self.row: row.index})):
            if isinstance(self.order, list):
                for n, word in enumerate(reversed(order)):
                    self._write_keys(emitter, word, left, keys)
                    wanted = self.wanted if len(order) == 1 else self.length
                    f.call(VOID, unit.link(order_by(self.host)), keys, items, spare, self.length, wanted, n)
            else:
                items = write_merge_sort(f, items, spare, self.length, less)
            with f.loop(0, self.wanted) as i:
                position = f.cast("zext", f.load(I32, f.address(I64, items, i.index)), I64)
                with emitter.scope(Scope(f.block, {left: position, place: i.index})):
                    emitter.store_all(stores)
        return [CompiledStage(f.name, self.items)]

    def _write_keys(self, emitter: MemoryEmitter, word: Expr, position: Var, keys: Val) -> None:
        f, lanes = emitter.f, self.host.vector_bytes // 4

        def write(_: Sequence[Val]) -> list[Val]:
            f.store_at(emitter.spread(word, lanes), keys, emitter.binder(position).variables[position])
            return []

        emitter.vector_loop(position, 0, self.length, lanes, write)
