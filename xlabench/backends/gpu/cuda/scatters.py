"""Ordered stages that need not run in turn: scatters whose order does not matter, and running totals."""

from xlabench.backends.gpu.cuda.function import BLOCK, Function
from xlabench.backends.gpu.cuda.loops import spread
from xlabench.backends.gpu.cuda.spelling import c_type, operation
from xlabench.backends.gpu.device import WARP
from xlabench.core import ElementType
from xlabench.kernels.expr import PRED, Expr, reachable
from xlabench.kernels.index import Index, combination, strides_of
from xlabench.kernels.program import Program, Stage, Store, trips
from xlabench.kernels.scalar import identity

_MAX_IN_TURN = 32
"""So few steps are left in order, which also keeps their rounding the same in every run."""
_HAS_ATOMIC_ADD = ("s32", "u32", "u64", "f32", "f64")


def _reads_target(*roots: Expr) -> bool:
    return any(expr.op == "current" for expr in reachable(roots))


def _unconverted(expr: Expr) -> Expr:
    while expr.op == "convert" and expr.type.is_float and expr.args[0].type.is_float:
        expr = expr.args[0]
    return expr


def _accumulation(stage: Stage) -> tuple[Expr, Expr, Expr] | None:
    """For a long stage that stores one commuting op of what was there and something new: the op and those two."""
    combined = _unconverted(stage.stores[0].value)
    if len(stage.stores) > 1 or trips(stage.ordered) <= _MAX_IN_TURN or len(combined.args) != 2:
        return None
    old, new = sorted(combined.args, key=_reads_target, reverse=True)
    commutes = combined.op in ("add", "multiply", "maximum", "minimum", "and", "or", "xor")
    return (combined, _unconverted(old), new) if commutes and not _reads_target(new) else None


def atomic(stage: Stage) -> Function | None:
    """A thread for each update, if the stage is a scatter with a commuting op."""
    store, parts = stage.stores[0], _accumulation(stage)
    if parts is None or store.buffer.type.bits < 16:
        return None
    combined, old, new = parts
    if old.op != "current" or old.index != store.offset:
        return None
    f = spread("scatter", stage, stage.variables)
    with f.guarded(store):
        update = f.value(new)
        target = f.let("auto", f"&{f.element(store)}", "target")
        if combined.op == "add" and store.value is combined and old in combined.args and old.type in _HAS_ATOMIC_ADD:
            f.line(f"atomicAdd({target}, {update});")
        else:
            with f.block(f"for ({c_type(old.type)} old = *{target};;)"):
                f.define({old: "old"})
                f.line(f"if (try_replace({target}, old, {f.value(store.value)})) break;")
    return f


def last_writers(program: Program, stage: Stage) -> list[Stage]:
    """For a long scatter that overwrites: stages that find each element's last update, and make only that one."""
    graph, first, steps = program.graph, stage.stores[0], trips(stage.ordered)
    is_one_place = all(store.offset == first.offset for store in stage.stores)
    if _reads_target(*stage.roots) or not is_one_place or not _MAX_IN_TURN < steps < 2**31:
        return []
    s32, sizes = ElementType.S32, [var.size for var in stage.ordered]
    turn = graph.convert(graph.index(combination([Index.of(var) for var in stage.ordered], strides_of(sizes))), s32)
    latest = program.temporary(s32, first.buffer.size)
    so_far = graph.make("current", s32, data=(latest, first.variables), index=first.offset)

    def noting(value: Expr) -> tuple[Store]:
        return (first._replace(buffer=latest, value=value),)

    def if_last(store: Store) -> Store:
        is_last = graph.make("compare", PRED, graph.load(latest, first.offset), turn, data="EQ")
        return store._replace(guard=graph.make("and", PRED, store.guard, is_last) if store.guard else is_last)

    return [
        Stage(noting(graph.constant(s32, 0))),
        Stage(noting(graph.make("maximum", s32, so_far, turn)), stage.ordered),
        Stage(tuple(map(if_last, stage.stores))),
    ]


def scan(program: Program, stage: Stage) -> Function | None:
    """A block for each row, if the stage is a running total and its rows alone would leave the card idle."""
    store, parts = stage.stores[0], _accumulation(stage)
    rows = [var for var in stage.variables if var not in stage.ordered]
    if parts is None or len(stage.ordered) > 1 or store.guard or store.value is not parts[0]:
        return None
    (combined, so_far, new), (var,) = parts, stage.ordered
    if so_far.op != "select" or so_far.args[0] is not program.graph.all_hold([Index.of(var) - 1]):
        return None
    if abs(store.offset.stride(var) or 0) != 1 and trips(rows) >= BLOCK * WARP:
        return None
    nothing = identity(program.graph, combined.op, combined.type)
    assert nothing is not None
    warps = 1 if var.size <= BLOCK else BLOCK // WARP
    f = Function.for_stage("scan", stage, trips(rows), warps * WARP)

    def both(a: str, b: str) -> str:
        return operation(combined, [a, b])

    f.unravel(f.let(f.index_type, f.block_number, "row"), rows)
    f.line(f"const int lane = threadIdx.x % {WARP}, warp = threadIdx.x / {WARP};")
    sums, carry = f.shared(combined.type, "sums", warps), f.variable(combined.type, f.value(so_far.args[2]), "carry")
    with f.block(f"for ({f.index_type} first = 0; first < {var.size}; first += {f.threads})"):
        f.bind(var, place := f.let(f.index_type, "first + threadIdx.x", "j"))
        total = f.variable(combined.type, f.value(nothing), "total")
        with f.only_if(f"{place} < {var.size}"):
            f.assign([total], [f.value(new)])
        with f.block(f"for (int gap = 1; gap < {WARP}; gap *= 2)", "unroll"):
            earlier = f.let(c_type(combined.type), f"shuffle({total}, lane < gap ? lane : lane - gap)")
            f.line(f"if (lane >= gap) {total} = {both(earlier, total)};")
        f.line(f"if (lane == {WARP - 1}) {sums}[warp] = {total};")
        f.line("__syncthreads();")
        with f.block(f"for (int other = 0; other < {warps}; ++other)", "unroll"):
            f.line(f"if (other == warp) {total} = {both(carry, total)};")
            f.assign([carry], [both(carry, f"{sums}[other]")])
        f.line("__syncthreads();")
        with f.only_if(f"{place} < {var.size}"):
            f.assign([f.element(store)], [total])
    return f
