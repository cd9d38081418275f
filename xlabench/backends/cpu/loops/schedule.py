"""Decides each stage's loop order, its vector variable, and how threads share it."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xlabench.backends.cpu.host import Host
from xlabench.backends.cpu.loops.costs import Costs
from xlabench.backends.cpu.loops.memory import MAX_SHUFFLED_STRIDE, interleaved
from xlabench.backends.cpu.loops.reductions import registers_for, work
from xlabench.core.integers import ceil_div
from xlabench.kernels import staging
from xlabench.kernels.expr import Expr, reachable
from xlabench.kernels.index import Index, Var
from xlabench.kernels.program import LoopNest, LoopProgram, trips

TILE = 64
"""Elements along each side of the block that a transposed operand is staged in."""
_MOST_TILES = 3
_WORTH_A_THREAD = 20_000
"""Instructions, a few microseconds' worth."""
_WORTH_MORE_CODE = 1 << 18
"""Elements."""
_OWN_ELEMENTS = 128
_ITEMS_PER_THREAD = 32
_MOST_IN_AN_ITEM = 20_000_000
"""Instructions. Ctrl-C stops a kernel between items."""
_LONGEST_RUN, _MOST_PARTIALS = 256, 1 << 16
"""Elements that one accumulator takes before its error grows, and partial results that scratch may hold."""


@dataclass
class LoopSchedule:
    stage: LoopNest
    blocks: dict[Var, int]
    """The variables that items divide up, outermost first, each with how much of it an item covers."""
    loops: list[Var]
    """The loops inside an item, outermost first."""
    vector: Var | None
    lanes: int
    tiles: list[Expr]
    """Loads that are contiguous along the last loop but one, and so are transposed on the stack."""
    parallel: bool

    @property
    def block_count(self) -> int:
        return math.prod(ceil_div(var.size, block) for var, block in self.blocks.items())


def take_schedules(program: LoopProgram, host: Host, threads: int) -> list[LoopSchedule]:
    """Schedule the stages that a program has so far, and remove them from it."""
    done, pending, program.stages = [], program.stages[::-1], []
    while pending:
        stage = pending.pop()
        costs = Costs(host, stage.roots)
        cost, vector = _best_vector(stage, costs)
        if parts := _in_two(program, stage, costs, vector, cost, threads):
            pending += reversed([each for part in parts for each in staging.without_repeats(program, part)])
            continue
        if _has_many_collisions(stage, threads) and (shares := staging.privatized(program, stage, threads)):
            pending += reversed(shares)
            continue
        if (packed := _with_rows_packed(program, stage, costs)) and (best := _best_vector(packed, costs))[0] < cost:
            stage, (cost, vector) = packed, best
        done.append(_schedule(stage, costs, vector, cost, threads if cost > _WORTH_A_THREAD else 1))
    return done


def _has_many_collisions(stage: LoopNest, threads: int) -> bool:
    """Whether it is a scatter that threads cannot share by columns, with far more updates than places."""
    steps, columns = trips(stage.ordered), trips(stage.variables) // trips(stage.ordered)
    is_long = steps > _WORTH_A_THREAD and steps * columns > 2 * threads * stage.stores[0].buffer.size
    is_shared = any(
        stage.stores[0].offset.terms.get(var, 0) >= _OWN_ELEMENTS for var in set(stage.variables) - set(stage.ordered)
    )
    return threads > 1 and is_long and columns < threads * _OWN_ELEMENTS and not is_shared


def _best_vector(stage: LoopNest, costs: Costs) -> tuple[float, Var | None]:
    def cost(var: Var | None) -> float:
        stores = sum(
            costs.access(first.offset, var) if not rest else 2 * (1 + len(rest)) * costs.steps(first.variables, var)
            for first, *rest in interleaved(stage.stores, var)
        )
        return costs.total(stage.roots, var, _tiles(stage, var, costs)[1]) + 1.5 * stores

    options = [*(var for var in reversed(stage.variables) if var not in stage.ordered), None]
    if stage.ordered and stage.stores[0].offset.values():  # A scatter's separate targets are for threads, not lanes.
        options = [var for var in options if not var or abs(stage.stores[0].offset.terms.get(var, 0)) < _OWN_ELEMENTS]
    return min(((cost(var), var) for var in options), key=lambda pair: pair[0])


def _with_rows_packed(program: LoopProgram, stage: LoopNest, costs: Costs) -> LoopNest | None:
    """The stage with a variable that runs over several of its rows, where they are too short to fill a vector."""
    if len(stage.variables) < 2 or stage.ordered or stage.reductions or stage.variables[-1].size >= costs.width:
        return None
    row, column = stage.variables[-2:]
    count = max(n for n in range(1, 4 * costs.width // column.size + 1) if row.size % n == 0)
    group, place = (Index.of(program.graph.fresh_variable(n)) for n in (row.size // count, count * column.size))
    return program.rewritten(stage, {row: group * count + place // column.size, column: place % column.size})


def _tiles(stage: LoopNest, vector: Var | None, costs: Costs) -> tuple[Var | None, list[Expr]]:
    """Loads that would be gathers along the vector variable, and another variable along which they are not."""
    if vector is None or stage.ordered or stage.reductions or vector.size < costs.width // 2:
        return None, []
    strided = [
        expr
        for expr in reachable(stage.roots)
        if expr.op == "load" and not expr.inputs and abs(expr.index.stride(vector) or 0) > MAX_SHUFFLED_STRIDE
    ]
    for across in stage.variables:
        tiles = [expr for expr in strided if expr.index.stride(across) == 1]
        if tiles and across.size >= costs.width // 2:
            return across, tiles[:_MOST_TILES]
    return None, []


def _in_two(
    program: LoopProgram, stage: LoopNest, costs: Costs, vector: Var | None, cost: float, threads: int
) -> tuple[LoopNest, LoopNest] | None:
    """Give reductions a stage of their own where they are too long for one accumulator or too few to share out."""
    rows = stage.rows
    too_few = cost > 4 * _WORTH_A_THREAD and costs.steps(rows, vector) < 2 * threads and threads > 1
    for group in staging.siblings(stage.reductions):
        first, length = group[0], trips(group[0].bound)
        run = length if vector in rows or costs.best(first)[1] is None else length // (4 * costs.width)
        if not (too_few or run > 2 * _LONGEST_RUN):
            continue
        if len(stage.variables) > len(rows):
            return staging.hoisted(program, stage, group)
        var = max(first.bound, key=lambda var: var.size)
        parts = min(max(run // _LONGEST_RUN, 8 * threads), _MOST_PARTIALS // trips(rows), var.size // 2, length // 64)
        if first.combiner.identity is not None and parts > 1:
            return staging.split(program, stage, group, var, _chunk(var.size, parts))
    return None


def _chunk(size: int, parts: int) -> int:
    """About a part's length, and if possible a divisor, which needs no check at the end."""
    wanted = ceil_div(size, parts)
    near = range(wanted, min(2 * wanted, size // 2, wanted + 4096) + 1)
    return max((n for n in near if size % n == 0), key=lambda n: (min(n & -n, 64), -n), default=wanted)


def _schedule(stage: LoopNest, costs: Costs, vector: Var | None, cost: float, threads: int) -> LoopSchedule:
    rows = stage.rows if stage.reductions else frozenset(stage.variables).difference(stage.ordered)
    across, tiles = _tiles(stage, vector, costs)
    shared = sorted((var for var in stage.variables if var in rows), key=lambda var: (var == vector, var == across))
    inner = sorted((var for var in stage.variables if var not in rows), key=lambda var: var == vector)
    lanes = costs.lanes(vector) if vector else 0
    is_long = vector and trips(stage.variables) >= _WORTH_MORE_CODE and work(stage.roots, [vector]) > 16
    is_short = vector and vector.size <= 4 * costs.width and not stage.reductions and not stage.ordered and not across
    if vector and is_short and len(shared) > 1:
        lanes = 1 << (vector.size - 1).bit_length()
    elif vector and vector in rows and (stage.reductions or is_long):
        lanes = costs.lanes(vector, registers_for(stage.roots, [vector]))
    if across and vector:
        blocks = dict.fromkeys(shared, 1) | {across: TILE, vector: TILE}
        return LoopSchedule(stage, blocks, [across, vector], vector, lanes, tiles, threads > 1)

    blocks, wanted = {}, 1 if threads == 1 else threads if stage.ordered else threads * _ITEMS_PER_THREAD
    wanted *= 1 if stage.ordered else ceil_div(int(cost), wanted * _MOST_IN_AN_ITEM) or 1
    for var in shared:
        if wanted > 1:
            step = lanes if var == vector else 1
            if stage.ordered and var == shared[-1]:  # Threads that write one cache line again and again are very slow.
                step *= max(_OWN_ELEMENTS // (step * abs(stage.stores[0].offset.terms.get(var, 1))), 1)
            blocks[var] = max(var.size // step // wanted, 1) * step
            wanted = ceil_div(wanted, ceil_div(var.size, blocks[var]))
    if stage.ordered:  # They go just outside the vector loop, whose lanes they then share.
        loops = [*(var for var in shared if var != vector), *stage.ordered, *filter(None, [vector])]
    elif vector and vector.size <= lanes and not stage.reductions:  # Its one step goes first, so that it hoists.
        loops = [vector, *shared[:-1]]
    else:
        loops = shared + inner
    loops = [var for var in loops if blocks.get(var) != 1]
    is_parallel = any(block < var.size for var, block in blocks.items())
    return LoopSchedule(stage, blocks, loops, vector, lanes, [], is_parallel)
