"""Attention as one kernel: a dot, work along its rows such as a softmax, and a second dot, a few rows at a time.

A block of scores stays in its thread's cache. The work on it is an ordinary loop program, which reads the block's
position from scratch, so that masks and biases are indexed as they are anywhere else.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from xlabench.backends.cpu.host import Host
from xlabench.backends.cpu.kernel import ALIGNMENT, CompiledStage, Linker, StageFunction
from xlabench.backends.cpu.llvm import I8, VOID, Val
from xlabench.backends.cpu.loops import KernelPlan
from xlabench.backends.cpu.loops.conversions import memory_type
from xlabench.backends.cpu.loops.memory import MemoryEmitter
from xlabench.backends.cpu.loops.nest import write_stages
from xlabench.backends.cpu.loops.schedule import take_schedules
from xlabench.backends.cpu.matmul import packing
from xlabench.backends.cpu.matmul.contraction import Contraction, ContractionAxis, Lanes, dot_axes
from xlabench.backends.cpu.matmul.epilogue import ProductLowering, has_loops, upstream
from xlabench.backends.cpu.matmul.macrokernel import call_macrokernel
from xlabench.backends.cpu.matmul.schedule import GemmSchedule
from xlabench.backends.cpu.matmul.tiling import OperandSource, tiles
from xlabench.backends.cpu.matmul.vectors import Vectors
from xlabench.core import ElementType
from xlabench.core.integers import ceil_div, round_up
from xlabench.kernels.elements import At, Needs
from xlabench.kernels.expr import Expr, MemRef, reachable
from xlabench.kernels.index import Dynamic, Index, Var, combination
from xlabench.kernels.program import LoopProgram, Store
from xlabench.kernels.scalar import working_type
from xlabench.kernels.task import Task
from xlabench.kernels.values import Tensor, Unsupported
from xlabench.ops import Site, Trait
from xlabench.ops.contraction import dot_dimensions

_BLOCK_BYTES, _MOST_ROWS = 128 << 10, 64


def plan(task: Task, host: Host, threads: int) -> AttentionPlan | None:
    if sum(node.opcode == "dot" for node in task.body.nodes) != 2 or task.workspaces:
        return None
    # With the rows in the lanes neither keys nor values need packing, but a mask in memory would be gathered.
    lowering = _AttentionLowering(task, host, rows_in_lanes=True)
    if lowering.gathers:
        lowering = _AttentionLowering(task, host, rows_in_lanes=False)
    return AttentionPlan(f"attention_{task.key}", lowering, threads)


class _Place(NamedTuple):
    """How an index into an array of the scores' size lies in a block."""

    row: int
    column: int
    corner: At


class _BlockProduct(NamedTuple):
    schedule: GemmSchedule
    arrays: Sequence[tuple[MemRef, Index, bool]]
    """For a, b and the result: where each starts, and whether that is in the thread's own scratch."""


class _AttentionLowering(ProductLowering):
    """`block` is the program for one block of rows. `product` is the second dot."""

    def __init__(self, task: Task, host: Host, rows_in_lanes: bool) -> None:
        super().__init__(task, "dot")
        self.side = int(has_loops(self.product.operands[1:]))
        weights, self.values = self.product.operands[self.side], self.product.operands[1 - self.side]
        between = upstream([weights], lambda tensor: tensor.opcode != "dot")
        self.first = next((tensor for tensor in between if tensor.opcode == "dot"), weights)
        _, free, depth = dot_dimensions(self.product.site, self.side)
        types = [x.shape.element_type for dot in (self.first, self.product) for x in (dot, *dot.operands)]
        is_plain = self.first.opcode == "dot" and not has_loops([*self.first.operands, self.values])
        if not (is_plain and free and len(depth) == 1 and all(t.is_float for t in types) and weights.shape.size):
            raise Unsupported("attention")
        self.vectors = Vectors(wide := working_type(types), host)
        self.row, self.column = max(free, key=weights.sizes.__getitem__), depth[0]
        self.sizes, columns = weights.sizes, weights.sizes[self.column]
        tile = tiles(self.vectors, Lanes.COLUMNS)[0]
        step = tile.vectors * self.vectors.lanes if rows_in_lanes else 8 * tile.rows
        fitting = min(_BLOCK_BYTES // (columns * wide.byte_size), _MOST_ROWS)
        self.rows = min(max(fitting // step, 1) * step, self.sizes[self.row])
        self.strides = (1, self.rows) if rows_in_lanes else (columns, 1)

        whole, self.program = self.program, LoopProgram(self.program.scratch_slot, self.graph)
        self.block, self.position = self.program, self.program.temporary(ElementType.S64, len(self.sizes))
        last = [0 if d == self.column else n - 1 for d, n in enumerate(self.sizes)]
        last[self.row] = max(self.sizes[self.row] - self.rows, 1)
        starts = (Dynamic(self.graph.load(self.position, Index(d)), 0, n) for d, n in enumerate(last))
        self.corner = tuple(map(Index.of, starts))
        self.scores = self.program.temporary(wide, self.rows * columns)
        self.places: dict[Tensor, _Place] = {}
        users = Counter(operand for tensor in between for operand in tensor.operands)
        shared = [x for x in between if users[x] > 1 and x.has(Trait.TRANSCENDENTAL) and self.first in upstream([x])]
        self._kept = {self.first: self.scores} | {
            x: self.program.temporary(working_type([x.shape.element_type]), self.scores.size)
            for x in shared
            if x.shape.size == weights.shape.size
        }
        i, j = self.graph.fresh_variable(self.rows), Var(columns, 0)
        at = list(self.corner)
        at[self.row] += Index.of(i)
        at[self.column] = Index.of(j)
        self._write_block(self.scores, Index.of(i), Index.of(j), self.element(weights, tuple(at)))
        read = (expr for stage in self.block.stages for expr in reachable(stage.roots))
        loads = [expr.index for expr in read if expr.op == "load" and expr.buffer.slot < whole.scratch_slot]
        self.gathers = any(len(index.free) > 1 and abs(index.stride(i) or 0) > 1 for index in loads)
        self.program = whole

    def _write_block(self, buffer: MemRef, i: Index, j: Index, value: Expr) -> None:
        variables = (*j.free, *i.free) if self.strides[0] == 1 else (*i.free, *j.free)
        self.add_stage([Store(buffer, combination((i, j), self.strides), value.to(buffer.type), variables)])

    def _compute(self, tensor: Tensor, at: At) -> Needs[Expr]:
        """The scores, and any costly value that the row's loops share, are read from a block."""
        if tensor not in self._kept or self.program is not self.block:
            return (yield from super()._compute(tensor, at))
        start, moving = self.corner[self.row], [d for d, index in enumerate(at) if index.free]
        row = next((d for d in moving if start.terms.keys() <= at[d].terms.keys()), None)
        if row is None or len(moving) != 2:
            raise Unsupported("a row that reads other rows")
        column = sum(moving) - row
        i, j = at[row] - start, at[column]
        corner = tuple(start if d == row else Index() if d == column else x for d, x in enumerate(at))
        place = _Place(row, column, corner)
        pairs = (i, self.rows), (j, self.sizes[self.column])
        is_whole = all(x == Index.of(min(x.free)) and x.high == n - 1 for x, n in pairs)
        if not is_whole or tensor.sizes[column] != j.high + 1 or self.places.get(tensor, place) != place:
            raise Unsupported("a row that is read out of order")
        if tensor not in self.places and tensor is not self.first:
            self._write_block(self._kept[tensor], i, j, (yield from super()._compute(tensor, at)))
        self.places[tensor] = place
        return self.graph.load(self._kept[tensor], combination((i, j), self.strides))

    def dense(self, dot: Tensor, side: int, long: str) -> Tensor:
        """An operand in the sums' type, with the rows of each matrix one after another."""
        operand, (batch, free, depth) = dot.operands[side], dot_dimensions(dot.site, side)
        order = [*batch, *free, *depth] if long == "free" else [*batch, *depth, *free]
        shape = operand.shape.with_type(self.vectors.wide).with_layout(order[::-1])
        inner = [d for d in free + depth if operand.sizes[d] > 1]
        is_compact = set(inner) == set([d for d in operand.shape.minor_to_major if operand.sizes[d] > 1][: len(inner)])
        if operand.buffer and operand.buffer.type is self.vectors.wide and (is_compact or long == "neither"):
            return operand
        self.write([operand], [copy := self.temporary(shape)])
        return copy


class AttentionPlan(KernelPlan):
    def __init__(self, name: str, lowering: _AttentionLowering, threads: int) -> None:
        self.lowering, self.vectors = lowering, lowering.vectors
        program, host = lowering.program, lowering.vectors.host
        if lowering.first not in lowering.places:
            raise Unsupported("scores that are never read")
        scores, values = self._scores(), lowering.dense(lowering.product, 1 - lowering.side, "depth")
        super().__init__(name, program, host, threads)
        site, shape = lowering.product.site, lowering.outputs[0].shape.with_type(self.vectors.wide)
        result = lowering.result if lowering.is_bare else lowering.finish_later(shape, 1)
        self.products = [scores, self._weighted_sums(site, values, shape.strides, result)]
        self.after = self.take_loops()
        self.stages = take_schedules(lowering.block, host, 1)
        self.gemm_room = lowering.block.temporary(ElementType.U8, max(p.schedule.thread_bytes for p in self.products))
        self.counts = [ceil_div(n, lowering.rows) if d == lowering.row else n for d, n in enumerate(lowering.sizes)]
        self.counts[lowering.column] = 1
        self.thread_bytes = round_up(lowering.block.scratch_bytes, ALIGNMENT)
        self.workspace = program.temporary(ElementType.U8, self.thread_bytes * threads)

    def _product(self, axes: Sequence[ContractionAxis], arrays: Sequence[tuple[MemRef, Index, bool]]) -> _BlockProduct:
        sources = [OperandSource(self.vectors.wide)] * 2
        schedule = GemmSchedule.choose([Contraction(tuple(axes))], sources, arrays[2][0].size, self.vectors, 1)
        return _BlockProduct(schedule, [arrays[1], arrays[0], arrays[2]] if schedule.swapped else arrays)

    def _scores(self) -> _BlockProduct:
        lowering, dot = self.lowering, self.lowering.first
        row, column, corner = lowering.places[dot]
        batch, rows, _ = dot_dimensions(dot.site, 0)
        keys = int(column >= len(batch) + len(rows))
        lhs, rhs = (lowering.dense(dot, side, "free" if side == keys else "neither") for side in (0, 1))
        assert lhs.buffer and rhs.buffer
        axes = dot_axes(dot.site, [lhs.shape.strides, rhs.shape.strides], [0] * len(corner))
        down, across = lowering.strides
        block = [axes[row]._replace(size=lowering.rows, c=down), axes[column]._replace(c=across)]
        a, b = (combination(corner, [getattr(axis, name) for axis in axes]) for name in "ab")
        arrays = [(lhs.buffer, a, False), (rhs.buffer, b, False), (lowering.scores, Index(), True)]
        return self._product([*block, *axes[len(corner) :]], arrays)

    def _weighted_sums(self, site: Site, values: Tensor, strides: Sequence[int], result: MemRef) -> _BlockProduct:
        lowering, side = self.lowering, self.lowering.side
        assert values.buffer
        # The weights' strides stand in for the numbers of their dimensions, from 1.
        numbers = range(1, len(lowering.sizes) + 1)
        axes = dot_axes(site, [values.shape.strides, numbers] if side else [numbers, values.shape.strides], strides)
        axes = [ContractionAxis(x.size, x.b, x.a, x.c) if side else x for x in axes]
        steps = {0: 0, lowering.row + 1: lowering.strides[0], lowering.column + 1: lowering.strides[1]}
        block = [
            x._replace(size=lowering.rows if x.a == lowering.row + 1 else x.size, a=steps[x.a])
            for x in axes
            if x.a in steps
        ]
        corner = [lowering.corner[x.a - 1] if x.a else Index() for x in axes]
        b, c = (combination(corner, [getattr(axis, name) for axis in axes]) for name in "bc")
        return self._product(block, [(lowering.scores, Index(), True), (values.buffer, b, False), (result, c, False)])

    def write(self, unit: Linker) -> list[CompiledStage]:
        lowering, slot = self.lowering, self.workspace.slot
        rows = write_stages(unit, f"{self.name}_rows", self.stages)
        f = StageFunction(unit, self.name)
        own, table = f.workspace(self.workspace, self.thread_bytes), f.stack(8 * (slot + 1))
        for n in range(slot + 1):
            f.store_at(f.buffer(n) if n < slot else own, table, n)
        with f.loop(f.begin, f.end) as item:
            rest, position = item.index, f.address(I8, own, lowering.position.byte_offset)
            for d in sorted(range(len(self.counts)), key=lambda d: (d != lowering.row, -d)):
                rest, start = rest // self.counts[d], rest % self.counts[d]
                if d == lowering.row:  # The last block overlaps the one before, whose rows it gives again.
                    start = f.intrinsic("smin", start * lowering.rows, lowering.sizes[d] - lowering.rows)
                f.store_at(start, position, d)
            emitter = MemoryEmitter(f, lambda _: own)

            def pointer(array: MemRef, offset: Index, is_own: bool) -> Val:
                base = f.address(I8, own, array.byte_offset) if is_own else f.start(array)
                return f.address(memory_type(array.type), base, emitter.index(offset))

            for product, between in zip(self.products, (rows, [])):
                finish = unit.link(packing.store(product.arrays[2][0].type, self.vectors))
                jobs = product.schedule.jobs(unit, finish, None)
                arrays = [pointer(*each) for each in (*product.arrays, (self.gemm_room, Index(), True))]
                call_macrokernel(f, unit, self.vectors, jobs, arrays, 0, 1)
                for stage in between:
                    f.call(VOID, stage.symbol, table, 0, 1, 0)
        return [CompiledStage(f.name, math.prod(self.counts))]
