"""Sort and top-k. Each row's order is found first, and then every operand is moved once."""

from xlabench.backends.cpu.host import Host
from xlabench.backends.cpu.sorting.rows import RowSort
from xlabench.kernels.expr import Expr
from xlabench.kernels.lowering import Lowering
from xlabench.kernels.sort_keys import comparator_words, top_k_words
from xlabench.kernels.task import Task


def plan(task: Task, host: Host, threads: int) -> RowSort | None:
    root = task.root
    if not task.is_sort or task.workspaces or root.operands != tuple(p.name for p in task.body.parameters):
        return None
    lowering = Lowering(task)
    graph, types = lowering.graph, [shape.element_type for shape in task.inputs]
    arguments = graph.arguments([type_ for type_ in types for _ in range(2)])
    order: list[Expr] | Expr
    if root.opcode != "sort":
        axis, order = task.inputs[0].rank - 1, top_k_words(arguments[0], root.attrs.get("largest", True))
    else:
        (axis,), (less,) = root.attrs["dimensions"], lowering.call(root.attrs["to_apply"], arguments)
        order = comparator_words(less) or less
    # Positions are 32 bits wide, and elements are moved as they are.
    fits = task.inputs[0].dimensions[axis] < 1 << 31 and types == [s.element_type for s in task.outputs[: len(types)]]
    return RowSort(task, lowering.program, host, threads, axis, order) if fits else None
