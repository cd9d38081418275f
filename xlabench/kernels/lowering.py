"""From a task to stages of stores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xlabench.core import ElementType, Shape
from xlabench.core.nesting import leaves, nest
from xlabench.kernels import folds
from xlabench.kernels.elements import At, Elements, Needs, each
from xlabench.kernels.expr import PRED, Buffer, Combiner, Expr
from xlabench.kernels.index import Index, Var, combination, strides_of, variables_for
from xlabench.kernels.movement import box_start, clamped, index_vector, within
from xlabench.kernels.program import Program, Stage, Store, trips
from xlabench.kernels.scalar import arithmetic
from xlabench.kernels.staging import without_repeats
from xlabench.kernels.task import Task
from xlabench.kernels.values import Tensor, Unsupported, flatten
from xlabench.ops.attributes import WindowDim
from xlabench.ops.checks import others


def lower(task: Task) -> Program | None:
    """The task as loops, or None if it has an op or a type that has no such form."""
    try:
        lowering = Lowering(task)
        lowering.write_outputs()
    except Unsupported:
        return None
    return lowering.program


def _in_memory(shape: Shape, slot: int) -> Tensor:
    return Tensor(shape, buffer=Buffer(slot, shape.element_type, shape.size))


def _loops(shape: Shape) -> tuple[At, tuple[Var, ...]]:
    """An index over a whole array, and its variables from the slowest in memory to the fastest."""
    variables = variables_for(shape.dimensions)
    return tuple(map(Index.of, variables)), tuple(
        variables[d] for d in shape.minor_to_major[::-1] if variables[d].size > 1
    )


def _running_axis(tensor: Tensor) -> tuple[int, int] | None:
    """For a reduce-window that is a cumulative sum or the like, its axis and direction."""
    if tensor.opcode != "reduce-window" or len(tensor.results) > 1:
        return None
    axes = [d for d, dim in enumerate(tensor["window"]) if dim != WindowDim(1)]
    n = tensor.operands[0].sizes[axes[0]] if len(axes) == 1 else 0
    kinds = {WindowDim(n, pad_low=n - 1): 1, WindowDim(n, pad_high=n - 1): -1}
    direction = kinds.get(tensor["window"][axes[0]]) if n > folds.SMALL_WINDOW else None
    return (axes[0], direction) if direction else None


class Lowering(Elements):
    """`results` are the task's outputs as values, and `outputs` the memory that they go to."""

    def __init__(self, task: Task) -> None:
        inputs = [_in_memory(shape, slot) for slot, shape in enumerate(task.inputs)]
        self.outputs = [_in_memory(shape, slot) for slot, shape in enumerate(task.outputs, len(inputs))]
        super().__init__(Program(len(inputs) + len(self.outputs)), task.bodies)
        self._in_place, unused = task.in_place, iter(inputs)
        self.results = leaves(flatten(task.body, task.bodies, [nest(p.shape, unused) for p in task.body.parameters]))

    def write_outputs(self) -> None:
        results = self.results
        while all(t.opcode == "copy" and t.shape.compatible(t.operands[0].shape) for t in results) and results:
            results = [tensor.operands[0] for tensor in results]
        if (
            results
            and results == results[0].results
            and self._write_specially(results[0], self.outputs, self._in_place)
        ):
            return
        self._write(self.results, self.outputs)

    def materialize(self, tensor: Tensor) -> bool:
        if tensor.opcode not in ("scatter", "select-and-scatter") and not self._is_running(tensor):
            return False
        targets = [self._temporary(result.shape) for result in tensor.results]
        self._write_specially(tensor, targets, in_place=False)
        for result, target in zip(tensor.results, targets):
            result.buffer = target.buffer
        return True

    def _is_running(self, tensor: Tensor) -> bool:
        return bool(_running_axis(tensor)) and self.combiner(tensor["to_apply"]).identity is not None

    def _temporary(self, shape: Shape) -> Tensor:
        return Tensor(shape, buffer=self.program.temporary(shape.element_type, shape.size))

    def _store(
        self, target: Tensor, at: At, value: Expr, variables: tuple[Var, ...], guard: Expr | None = None
    ) -> Store:
        assert target.buffer is not None
        offset = combination(at, target.shape.strides)
        return Store(target.buffer, offset, self.graph.convert(value, target.buffer.type), variables, guard)

    def _current(self, target: Tensor, at: At, variables: tuple[Var, ...]) -> Expr:
        offset = combination(at, target.shape.strides)
        return self.graph.make("current", target.shape.element_type, data=(target.buffer, variables), index=offset)

    def _add_stage(self, stores: Sequence[Store], ordered: tuple[Var, ...] = ()) -> None:
        if stores:
            largest_first = sorted(stores, key=lambda store: -trips(store.variables))
            self.program.stages += without_repeats(self.program, Stage(tuple(largest_first), ordered))

    def _write(self, tensors: Sequence[Tensor], targets: Sequence[Tensor], corner: Sequence[Index] = ()) -> None:
        stores = []
        for tensor, target in zip(tensors, targets):
            if tensor.shape.size:
                at, variables = _loops(replace(target.shape, dimensions=tensor.sizes))
                shifted = tuple(i + start for i, start in zip(at, corner)) or at
                stores.append(self._store(target, shifted, self.element(tensor, at), variables))
        self._add_stage(stores)

    def _write_specially(self, tensor: Tensor, targets: Sequence[Tensor], in_place: bool) -> bool:
        """Write an op that is better driven by its operands than by its result, and say whether it is one."""
        if not tensor.shape.size:
            return False
        if tensor.opcode in ("dynamic-update-slice", "scatter") and not in_place:
            if tensor.opcode != "scatter" and 2 * tensor.operands[1].shape.size >= tensor.shape.size:
                return False  # One pass that selects beats a copy that is then mostly overwritten.
            self._write(tensor.operands[: len(targets)], targets)
        if tensor.opcode == "dynamic-update-slice":
            operand, update, *starts = tensor.operands
            self._write([update], targets, self.run(box_start(operand, starts, update.sizes)))
        elif tensor.opcode == "concatenate":
            corner, (axis,) = [Index()] * len(tensor.sizes), tensor["dimensions"]
            for part in tensor.operands:
                self._write([part], targets, corner)
                corner[axis] += part.sizes[axis]
        elif tensor.opcode == "scatter":
            self._scatter(tensor, targets)
        elif tensor.opcode == "select-and-scatter":
            self._select_and_scatter(tensor, targets[0])
        elif self._is_running(tensor):
            self._running(tensor, targets[0])
        else:
            return False
        return True

    def _scatter(self, tensor: Tensor, targets: Sequence[Tensor]) -> None:
        indices, *updates = tensor.operands[len(targets) :]
        if not updates[0].shape.size:
            return
        rank, window_dims, vector_dim = len(tensor.sizes), tensor["update_window_dims"], tensor["index_vector_dim"]
        at, variables = _loops(updates[0].shape)
        batch = [at[d] for d in others(len(at), window_dims)]
        spanned = others(rank, tensor["inserted_window_dims"], tensor["input_batching_dims"])
        place = dict.fromkeys(range(rank), Index()) | {d: at[w] for d, w in zip(spanned, window_dims)}
        for d, follows in zip(tensor["input_batching_dims"], tensor["scatter_indices_batching_dims"]):
            place[d] = batch[follows - (follows > vector_dim)]
        indexed = tensor["scatter_dims_to_operand_dims"]
        distinct = frozenset().union(*(place[d].free for d in range(rank) if d not in indexed))
        colliding = [var for i in batch for var in i.free if var not in distinct]
        ordered = (*colliding, *(var for d in indexed for var in place[d].free))
        conditions = []
        for d, entry in zip(indexed, self.run(index_vector(indices, vector_dim, batch, len(indexed)))):
            room = tensor.sizes[d] - place[d].high
            start = clamped(entry, -1, room)
            conditions += within([start], [room])
            place[d] += start
        guard, target_at = self.graph.all_hold(conditions), tuple(place.values())
        if guard.op == "constant" and not guard.data:
            return
        old = [self._current(target, target_at, variables) for target in targets]
        new = self.call(tensor["to_apply"], old + self.run(each(updates, at)))
        stores = [
            self._store(t, target_at, v, variables, guard if guard.op != "constant" else None)
            for t, v in zip(targets, new)
        ]
        self._add_stage(stores, ordered if colliding else ())

    def _running(self, tensor: Tensor, target: Tensor) -> None:
        """Each total is the one before combined with one more element, in the combiner's wider type."""
        (operand, init), combiner, graph = tensor.operands, self.combiner(tensor["to_apply"]), self.graph
        axis, direction = _running_axis(tensor) or (0, 0)
        type_ = combiner.results[0].type
        totals = target if type_ is target.shape.element_type else self._temporary(target.shape.with_type(type_))
        at, variables = _loops(target.shape)
        step = at[axis]
        here = (*at[:axis], step if direction > 0 else tensor.sizes[axis] - 1 - step, *at[axis + 1 :])
        before = self._current(totals, (*here[:axis], here[axis] - direction, *here[axis + 1 :]), variables)
        so_far = graph.select(graph.all_hold([step - 1]), before, graph.convert(self.element(init, ()), type_))
        (total,) = graph.apply(combiner.results, [so_far, graph.convert(self.element(operand, here), type_)])
        self._add_stage([self._store(totals, here, total, variables)], tuple(step.free))
        if totals is not target:
            self._write([totals], [target])

    def _select_and_scatter(self, tensor: Tensor, target: Tensor) -> None:
        """First note the tap that each window selects; then each element collects from the windows that chose it."""
        (operand, source, init), window, graph = tensor.operands, tensor["window"], self.graph
        s32, sizes = ElementType.S32, [dim.size for dim in window]
        choices, none = self._temporary(source.shape.with_type(s32)), graph.constant(s32, -1)

        def tap_number(tap: Sequence[Index]) -> Expr:
            return graph.convert(graph.index(combination(tap, strides_of(sizes))), s32)

        if source.shape.size:
            at, variables = _loops(source.shape)

            def candidate(tap: At) -> Needs[list[Expr]]:
                conditions, place = folds.window_element(at, tap, operand.sizes, window)
                return [(yield operand, place), graph.select(graph.all_hold(conditions), tap_number(tap), none)]

            chooser = self._chooser(tensor["select"], operand.shape.element_type, none)
            inits = [graph.constant(operand.shape.element_type, 0), none]
            _, choice = self.run(self.fold(chooser, inits, sizes, at, candidate, folds.SMALL_WINDOW))
            self._add_stage([self._store(choices, at, choice, variables)])

        here, variables = _loops(target.shape)
        padded = [i * dim.base_dilation + dim.pad_low for i, dim in zip(here, window)]
        type_ = target.shape.element_type
        so_far, _, value, chosen = self.arguments([type_, PRED, type_, PRED])
        combined = graph.convert(self.call(tensor["scatter"], [so_far, value])[0], type_)
        started = self.arguments([type_, PRED])[1]
        kept = graph.select(chosen, graph.select(started, combined, value), so_far)
        collector = Combiner((kept, arithmetic(graph, "or", started, chosen)))
        reach = [((dim.size - 1) * dim.window_dilation) // dim.stride + 1 for dim in window]

        def contribution(back: At) -> Needs[list[Expr]]:
            steps = [n - 1 - k for n, k in zip(reach, back)]
            place = tuple(p // dim.stride - k for p, k, dim in zip(padded, steps, window))
            gaps = [p % dim.stride + k * dim.stride for p, k, dim in zip(padded, steps, window)]
            tap = [gap // dim.window_dilation for gap, dim in zip(gaps, window)]
            conditions = within(place, source.sizes) + within(tap, sizes)
            conditions += [gap % dim.window_dilation * -1 for gap, dim in zip(gaps, window)]
            picked = graph.make("compare", PRED, (yield choices, place), tap_number(tap), data="EQ")
            return [(yield source, place), arithmetic(graph, "and", graph.all_hold(conditions), picked)]

        inits = [self.element(init, ()), graph.constant(PRED, True)]
        total, _ = self.run(self.fold(collector, inits, reach, here, contribution, folds.SMALL_WINDOW))
        self._add_stage([self._store(target, here, total, variables)])

    def _chooser(self, select: str, type_: ElementType, none: Expr) -> Combiner:
        """Of two (value, tap) pairs, the one that the select computation prefers; a tap on padding never wins."""
        graph = self.graph
        best, best_tap, value, tap = self.arguments([type_, none.type] * 2)
        has_best, is_padding = (
            graph.make("compare", PRED, best_tap, none, data="NE"),
            graph.make("compare", PRED, tap, none, data="EQ"),
        )
        keep = arithmetic(
            graph, "or", is_padding, arithmetic(graph, "and", has_best, self.call(select, [best, value])[0])
        )
        return Combiner((graph.select(keep, best, value), graph.select(keep, best_tap, tap)))
