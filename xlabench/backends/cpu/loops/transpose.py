"""Stages a block of an operand on the stack, transposed, so that the loops over it read whole vectors."""

from collections.abc import Mapping

from xlabench.backends.cpu.llvm import Val, vector
from xlabench.backends.cpu.loops.conversions import memory_type
from xlabench.backends.cpu.loops.emitter import Scope
from xlabench.backends.cpu.loops.memory import MemoryEmitter
from xlabench.backends.cpu.loops.schedule import TILE
from xlabench.kernels.expr import Expr
from xlabench.kernels.index import Var


def stage_tile(
    emitter: MemoryEmitter, load: Expr, across: Var, along: Var, ranges: Mapping[Var, tuple[Val, Val]]
) -> None:
    """The load is contiguous `across`, and will be read in vectors `along` the other variable."""
    f, buffer, element = emitter.f, load.buffer, memory_type(load.type)
    side = min(f.host.vector_bytes // max(load.type.byte_size, 4), 16)
    tile, base, stride = f.stack(TILE * TILE * load.type.byte_size), emitter.base(buffer), load.index.terms[along]
    checked = across.size % side or along.size % side or load.index.low < 0 or load.index.high >= buffer.size

    def slot(row: Val, column: Val) -> Val:
        row, column = row - ranges[across][0], column - ranges[along][0]
        return f.address(element, tile, row * TILE + column)

    with f.loop(*ranges[along], side) as columns, f.loop(*ranges[across], side) as rows:
        with emitter.scope(Scope(f.block, {along: columns.index, across: rows.index})):
            corner = emitter.first_lane(load.index)
        starts = [corner + n * stride for n in range(side)]
        square = []
        for start in starts:
            pointer = f.address(element, base, start)
            mask = emitter.inside(buffer, start, side) if checked else None
            square.append(f.load(vector(element, side), pointer, mask))
        for start in starts:  # The next block's.
            emitter.prefetch(buffer, f.address(element, base, start), TILE * stride * load.type.byte_size)
        target = slot(rows.index, columns.index)
        for n, row in enumerate(f.transposed(square)):
            f.store_at(row, target, n * TILE)

    def read() -> Val:
        outer, inner = emitter.binder(across), emitter.binder(along)
        value = f.load(vector(element, inner.lanes), slot(outer.variables[across], inner.variables[along]))
        return f.compare("ne", value, 0) if load.type == "pred" else value

    emitter.staged[load], emitter.prefetch_distance = read, TILE * load.type.byte_size
