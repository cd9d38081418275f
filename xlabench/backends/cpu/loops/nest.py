"""Writes each scheduled stage as a function."""

from collections.abc import Sequence

from xlabench.backends.cpu.kernel import CompiledStage, StageFunction
from xlabench.backends.cpu.llvm import I1, Unit, Val, vector
from xlabench.backends.cpu.loops.conversions import memory_type
from xlabench.backends.cpu.loops.emitter import Scope
from xlabench.backends.cpu.loops.reductions import LoopEmitter
from xlabench.backends.cpu.loops.schedule import LoopSchedule
from xlabench.backends.cpu.loops.transpose import stage_tile
from xlabench.core.integers import ceil_div
from xlabench.kernels.expr import Expr, reachable
from xlabench.kernels.index import Index, Var
from xlabench.kernels.program import trips
from xlabench.kernels.staging import reads_target, siblings

_WORTH_VECTORS, _WORTH_PEELING = 1024, 1 << 15


def write_stages(unit: Unit, name: str, schedules: Sequence[LoopSchedule]) -> list[CompiledStage]:
    stages = []
    for number, schedule in enumerate(schedules):
        _Nest(f := StageFunction(unit, f"{name}_{number}"), schedule).write()
        stages.append(CompiledStage(f.name, schedule.block_count if schedule.parallel else 1))
    return stages


def _overrun(load: Expr) -> int:
    """How many elements outside its buffer a load may reach."""
    return max(-load.index.low, load.index.high - load.buffer.size + 1)


class _Nest:
    def __init__(self, function: StageFunction, schedule: LoopSchedule) -> None:
        self.f, self.schedule, self.stage = function, schedule, schedule.stage
        self.emitter = LoopEmitter(function, self.stage.roots, function.buffer)
        self.groups, self.rows = siblings(self.stage.reductions), self.stage.rows
        self.ranges: dict[Var, tuple[Val, Val]] = {}
        if self.groups and schedule.vector not in self.rows:
            self._share_row_values()

    def _share_row_values(self) -> None:
        inner = [var for var in self.stage.variables if var not in self.rows]
        last = [store.value for store in self.stage.stores if len(store.variables) > len(self.rows)]
        var = self.groups[0][0].bound[0]
        self.emitter.keep_shared(self.groups, last if inner == [var] else [], var)

    def write(self) -> None:
        f, schedule = self.f, self.schedule
        if not schedule.blocks:
            self._inside(schedule.loops)
            return
        with f.loop(*((f.begin, f.end) if schedule.parallel else (0, schedule.block_count))) as item:
            rest, fixed = item.index, {}
            for n, (var, block) in reversed(list(enumerate(schedule.blocks.items()))):
                count = ceil_div(var.size, block)
                start, rest = (rest % count, rest // count) if n else (rest, rest)
                if var in schedule.loops:
                    start = start * block
                    self.ranges[var] = start, f.intrinsic("smin", start + block, var.size)
                else:
                    fixed[var] = start
            with self.emitter.scope(Scope(f.block, fixed)):
                for load in schedule.tiles:
                    stage_tile(self.emitter, load, schedule.loops[0], schedule.loops[1], self.ranges)
                self._inside(schedule.loops)

    def _inside(self, loops: Sequence[Var]) -> list[Val]:
        """Write what belongs in the loops that are open, then the next loop."""
        emitter, bound = self.emitter, set(self.stage.variables).difference(loops)
        if bound == self.rows:
            for group in self.groups:
                emitter.reduce(group)
        if loops:
            var = loops[0]
            start, stop = self.ranges.get(var, (0, var.size))
            if var == self.schedule.vector and len(loops) == 1 and (tests := self._border_tests(var)):
                self._peeled(var, start, stop, tests)
            elif var == self.schedule.vector:
                emitter.vector_loop(var, start, stop, self.schedule.lanes, lambda _: self._inside(loops[1:]))
            elif len(loops) == 1 and self._updates_single_elements(var):
                lanes = emitter.costs.lanes(var, 2)
                emitter.vector_loop(var, start, stop, lanes, lambda _: self._scatter_lanes(var))
            else:
                emitter.loop(var, start, stop, lambda _: self._inside(loops[1:]))
        emitter.store_all([store for store in self.stage.stores if set(store.variables) == bound])
        return []

    def _border_tests(self, var: Var) -> dict[Expr, list[Index]]:
        """The tests that fail only near the ends of a long loop, each with the indices that it needs at least 0."""
        stage, tests = self.stage, {}
        if stage.reductions or stage.ordered or self.schedule.tiles or trips(stage.variables) < _WORTH_PEELING:
            return {}
        for expr in reachable(stage.roots) if var.size >= 8 * self.schedule.lanes else ():
            index, stride = expr.index, expr.index.stride(var)
            if expr.op == "holds" and stride in (1, -1) and -index.low < var.size // 8:
                tests[expr] = [index]
            elif expr.op == "load" and stride == 1 and 0 < _overrun(expr) < expr.buffer.size // 8:
                tests[expr] = [index, expr.buffer.size - 1 - index]
        return tests

    def _peeled(self, var: Var, start: Val | int, stop: Val | int, tests: dict[Expr, list[Index]]) -> None:
        """A loop over the inside without those tests, and one for each border with them."""
        f, emitter, lanes = self.f, self.emitter, self.schedule.lanes
        low, high = f.index(start), f.index(stop)
        for index in (index for indices in tests.values() for index in indices):
            first = emitter.first_lane(index - Index.of(var) * index.terms[var])
            if index.terms[var] > 0:
                low = f.intrinsic("smax", low, lanes - 1 - first)
            else:
                high = f.intrinsic("smin", high, first + 1)
        low = f.intrinsic("smin", low, stop) & -lanes
        high = f.intrinsic("smax", high & -lanes, low)

        def inside(_: Sequence[Val]) -> list[Val]:
            emitter.scopes[-1].known |= {expr: f.const(vector(I1, lanes), 1) for expr in tests if expr.op == "holds"}
            emitter.guarded = {(expr.buffer, expr.index) for expr in tests if expr.op == "load"}
            self._inside([])
            emitter.guarded = set()
            return []

        emitter.vector_loop(var, low, high, lanes, inside, ends=False)
        with f.loop(0, 2) as side, emitter.scope(Scope(f.block, {})):
            is_first = f.compare("eq", side.index, 0)
            bounds = f.select(is_first, start, high), f.select(is_first, low, stop)
            emitter.vector_loop(var, *bounds, lanes, lambda _: self._inside([]))

    def _updates_single_elements(self, var: Var) -> bool:
        """Whether the innermost loop is a long scatter's, and of a value that needs only the old one at its place."""
        store, roots = self.stage.stores[0], self.stage.roots
        is_long = var in self.stage.ordered and var.size >= _WORTH_VECTORS and self.schedule.vector is None
        reads = [expr for expr in reachable(roots) if expr.op == "current"]
        is_plain = len(self.stage.stores) == 1 and all(expr.index == store.offset for expr in reads)
        return is_long and is_plain and any(var in value.free for value in store.offset.values())

    def _scatter_lanes(self, var: Var) -> list[Val]:
        """Places and updates are worked out in vectors, and only applied one after another."""
        f, emitter, store = self.f, self.emitter, self.stage.stores[0]
        scope, element = emitter.scopes[-1], memory_type(store.buffer.type)
        needed = reachable([store.value], lambda expr: expr.op != "current" and reads_target(expr))
        varying = [expr for expr in needed if var in expr.free and not reads_target(expr)]
        offsets = emitter.index(store.offset)
        for mask in filter(None, [scope.mask, emitter.spread(store.guard, scope.lanes) if store.guard else None]):
            offsets = f.select(mask, offsets, -1)
        vectors = [offsets, *(f.cast("zext", emitter.value(e), memory_type(e.type)) for e in varying)]
        slots = [f.stack(8 * scope.lanes) for _ in vectors]
        for value, slot in zip(vectors, slots):
            f.store(value, slot)
        base = emitter.base(store.buffer)
        for lane in range(scope.lanes):
            offset, *values = (f.load_at(v.element, slot, lane) for v, slot in zip(vectors, slots))
            with f.when(f.compare("sge", offset, 0)):
                pointer = f.address(element, base, offset)
                given = dict(zip(varying, values)) | {e: f.load(element, pointer) for e in needed if e.op == "current"}
                known = {e: f.compare("ne", value, 0) if e.type == "pred" else value for e, value in given.items()}
                with emitter.scope(Scope(f.block, {var: offset}, known=dict(known.items()))):
                    f.store(f.cast("zext", emitter.value(store.value), element), pointer)
        return []
