"""From a task to stages of stores."""

from collections.abc import Sequence

from xlabench.core import ElementType, Shape
from xlabench.core.nesting import leaves, nest
from xlabench.kernels import folds, random_bits  # noqa: F401
from xlabench.kernels.elements import At, Needs, each
from xlabench.kernels.expr import PRED, Combiner, Expr, MemRef
from xlabench.kernels.fft import write_fft
from xlabench.kernels.index import Index, combination, strides_of
from xlabench.kernels.movement import box_start, clamped, window_place, within
from xlabench.kernels.program import LoopProgram
from xlabench.kernels.scans import scan_directions, write_scan
from xlabench.kernels.task import Task
from xlabench.kernels.values import Tensor, Unsupported, flatten
from xlabench.kernels.writer import StageWriter, loops_over
from xlabench.ops import Trait
from xlabench.ops.checks import others
from xlabench.ops.indexing import DimensionNumbers


def lower(task: Task) -> LoopProgram | None:
    """The task as loops, or None if it has an op or a type that has no such form."""
    try:
        lowering = Lowering(task)
        lowering.write_outputs()
    except Unsupported:
        return None
    return lowering.program


def _in_memory(shape: Shape, slot: int) -> Tensor:
    return Tensor(shape, buffer=MemRef(slot, shape.element_type, shape.size))


class Lowering(StageWriter):
    """`results` are the task's outputs as values, and `outputs` the memory that they go to."""

    def __init__(self, task: Task) -> None:
        inputs = [_in_memory(shape, slot) for slot, shape in enumerate(task.inputs)]
        self.outputs = [_in_memory(shape, slot) for slot, shape in enumerate(task.outputs, len(inputs))]
        used = len(inputs) + len(self.outputs)
        super().__init__(LoopProgram(used + len(task.workspaces)), task.bodies)
        for slot, shape in enumerate(task.workspaces, used):
            zero = Tensor(Shape.array(shape.element_type), scalar=self.graph.constant(shape.element_type, 0))
            self.write([Tensor(shape, "broadcast", [zero], {"dimensions": ()})], [_in_memory(shape, slot)])
        self._in_place, unused = task.in_place, iter(inputs)
        self.results = leaves(flatten(task.body, task.bodies, [nest(p.shape, unused) for p in task.body.parameters]))

    def write_outputs(self) -> None:
        results = self.results
        while all(t.opcode == "copy" and t.shape.compatible(t.operands[0].shape) for t in results) and results:
            results = [tensor.operands[0] for tensor in results]
        is_one_op = results and results == results[0].results
        if not (is_one_op and self._write_specially(results[0], self.outputs, self._in_place)):
            self.write(self.results, self.outputs)

    def materialize(self, tensor: Tensor) -> bool:
        if not tensor.has(Trait.SCATTERS) and tensor.opcode != "fft" and not scan_directions(tensor):
            return False
        targets = [self.temporary(result.shape) for result in tensor.results]
        self._write_specially(tensor, targets, in_place=False)
        for result, target in zip(tensor.results, targets):
            result.buffer = target.buffer
        return True

    def _write_specially(self, tensor: Tensor, targets: Sequence[Tensor], in_place: bool) -> bool:
        """Write an op that is better driven by its operands than by its result, and say whether it is one."""
        if not tensor.shape.size:
            return False
        if tensor.has(Trait.UPDATES) and not in_place:
            if not tensor.has(Trait.SCATTERS) and 2 * tensor.operands[1].shape.size >= tensor.shape.size:
                return False  # One pass that selects beats a copy that is then mostly overwritten.
            self.write(tensor.operands[: len(targets)], targets)
        match tensor.opcode:
            case "dynamic-update-slice":
                operand, update, *starts = tensor.operands
                self.write([update], targets, self.run(box_start(operand, starts, update.sizes)))
            case "concatenate":
                corner, (axis,) = [Index()] * len(tensor.sizes), tensor["dimensions"]
                for part in tensor.operands:
                    self.write([part], targets, corner)
                    corner[axis] += part.sizes[axis]
            case "scatter":
                self._scatter(tensor, targets)
            case "select-and-scatter":
                self._select_and_scatter(tensor, targets[0])
            case "reduce-window" if scan_directions(tensor):
                write_scan(self, tensor, targets)
            case "fft":
                write_fft(self, tensor, targets[0])
            case _:
                return False
        return True

    def _scatter(self, tensor: Tensor, targets: Sequence[Tensor]) -> None:
        indices, *updates = tensor.operands[len(targets) :]
        if not updates[0].shape.size:
            return
        dims, (at, variables) = DimensionNumbers.of(tensor.attrs), loops_over(updates[0].shape)
        place, vector = self.run(window_place(dims, indices, len(tensor.sizes), at))
        distinct = frozenset().union(*(i.free for d, i in enumerate(place) if d not in dims.index_map))
        colliding = [var for d in others(len(at), dims.window) for var in at[d].free if var not in distinct]
        ordered = (*colliding, *(var for d in dims.index_map for var in place[d].free))
        conditions = []
        for d, entry in zip(dims.index_map, vector):
            room = tensor.sizes[d] - place[d].high
            start = clamped(entry, -1, room)
            conditions += within([start], [room])
            place[d] += start
        guard, target_at = self.graph.all_hold(conditions), tuple(place)
        if guard.op == "constant" and not guard.data:
            return
        old = [self.current(target, target_at, variables) for target in targets]
        new = self.call(tensor["to_apply"], old + self.run(each(updates, at)))
        only_if = None if guard.op == "constant" else guard
        stores = [self.store(target, target_at, value, variables, only_if) for target, value in zip(targets, new)]
        self.add_stage(stores, ordered if colliding else ())

    def _select_and_scatter(self, tensor: Tensor, target: Tensor) -> None:
        """First note the tap that each window selects; then each element collects from the windows that chose it."""
        (operand, source, init), window, graph = tensor.operands, tensor["window"], self.graph
        s32, sizes = ElementType.S32, [dim.size for dim in window]
        choices, none = self.temporary(source.shape.with_type(s32)), graph.constant(s32, -1)

        def tap_number(tap: Sequence[Index]) -> Expr:
            return graph.index(combination(tap, strides_of(sizes))).to(s32)

        if source.shape.size:
            at, variables = loops_over(source.shape)

            def candidate(tap: At) -> Needs[list[Expr]]:
                conditions, place = folds.window_element(at, tap, operand.sizes, window)
                return [(yield operand, place), tap_number(tap).where(graph.all_hold(conditions), none)]

            chooser = self._chooser(tensor["select"], operand.shape.element_type, none)
            inits = [graph.constant(operand.shape.element_type, 0), none]
            _, choice = self.run(self.fold(chooser, inits, sizes, at, candidate, folds.SMALL_WINDOW))
            self.add_stage([self.store(choices, at, choice, variables)])

        here, variables = loops_over(target.shape)
        padded = [i * dim.base_dilation + dim.pad_low for i, dim in zip(here, window)]
        type_ = target.shape.element_type
        combined = self.call(tensor["scatter"], self.graph.arguments([type_, type_]))[0].to(type_)
        collector = folds.skipping_absent(self, Combiner((combined,)))
        reach = [((dim.size - 1) * dim.window_dilation) // dim.stride + 1 for dim in window]

        def contribution(back: At) -> Needs[list[Expr]]:
            steps = [n - 1 - k for n, k in zip(reach, back)]
            place = tuple(p // dim.stride - k for p, k, dim in zip(padded, steps, window))
            gaps = [p % dim.stride + k * dim.stride for p, k, dim in zip(padded, steps, window)]
            tap = [gap // dim.window_dilation for gap, dim in zip(gaps, window)]
            conditions = within(place, source.sizes) + within(tap, sizes)
            conditions += [gap % dim.window_dilation * -1 for gap, dim in zip(gaps, window)]
            picked = (yield choices, place).equals(tap_number(tap))
            return [(yield source, place), graph.all_hold(conditions) & picked]

        inits = [self.element(init, ()), graph.constant(PRED, True)]
        total, _ = self.run(self.fold(collector, inits, reach, here, contribution, folds.SMALL_WINDOW))
        self.add_stage([self.store(target, here, total, variables)])

    def _chooser(self, select: str, type_: ElementType, none: Expr) -> Combiner:
        """Of two (value, tap) pairs, the one that the select computation prefers; a tap on padding never wins."""
        best, best_tap, value, tap = self.graph.arguments([type_, none.type] * 2)
        keep = tap.equals(none) | best_tap.differs(none) & self.call(select, [best, value])[0]
        return Combiner((best.where(keep, value), best_tap.where(keep, tap)))
