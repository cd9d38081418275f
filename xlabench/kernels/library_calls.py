"""What XLA:GPU leaves to NVIDIA's libraries, as plain HLO, so that every backend runs it on its own kernels.

A call's formula is the evaluator's own, traced. The plan keeps the call, so a user's function for it still comes first.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from xlabench.builder import Builder, Tracer
from xlabench.builder.builder import emit
from xlabench.builder.functions.reductions import sort
from xlabench.builder.statistics import cumulative
from xlabench.core import Error
from xlabench.ir import Body
from xlabench.kernels.task import Task
from xlabench.ops import Site, Trait
from xlabench.ops.checks import one_or_tuple, parts_of
from xlabench.ops.custom import cub
from xlabench.ops.custom.call import TARGETS, backend_config, stored


def as_plain_hlo(task: Task) -> Task:
    """Any other task stays as it is, and so does a call that the evaluator will refuse with a reason."""
    target = task.root.attrs.get("custom_call_target", "")
    expand: Callable[..., Any]
    if len(task.body.nodes) != len(task.root.operands) + 1:
        return task
    if target in TARGETS and TARGETS[target].formula:
        expand = _formula
    elif target in cub.SORT_TARGETS:
        expand = _radix_sort
    elif task.root.opcode == "scan" and (opcode := _cumulative_op(task)):
        expand = functools.partial(_running_totals, opcode)
    else:
        return task
    b, site = Builder("library_call"), task.body.site(task.root, task.bodies)
    parameters = {node.name: b.parameter(node.shape) for node in task.body.parameters}
    try:
        bodies = dict(b.build(expand(site, *(parameters[name] for name in task.root.operands))).bodies)
    except Error:
        return task
    entry = bodies.pop(b.name)
    count = len(parts_of(entry[entry.root].shape))
    result, workspaces = one_or_tuple(task.outputs[:count]), tuple(task.outputs[count:])
    nodes = tuple(node._replace(shape=result) if node.name == entry.root else node for node in entry.nodes)
    return replace(task, body=Body(entry.name, nodes, entry.root), bodies=bodies, workspaces=workspaces)


def _formula(site: Site, *operands: Tracer) -> Any:
    formula = TARGETS[site["custom_call_target"]].formula
    assert formula is not None
    results = zip(stored(site, formula(site, _apply, *operands)), parts_of(site.shape))
    values = [x.astype(shape.element_type) for x, shape in results]
    return tuple(values) if len(values) > 1 else values[0]


def _apply(opcode: str, site: Site, *operands: Tracer) -> Tracer:
    """bf16 holds every value of a smaller float, and cuBLAS multiplies it."""
    wide = [x.astype("bf16") if x.shape.element_type.is_float and x.dtype.itemsize == 1 else x for x in operands]
    return emit(opcode, *wide, shape=site.shape, **site.attrs)


def _radix_sort(site: Site, *operands: Tracer) -> Tracer:
    def precedes(a: Tracer, b: Tracer, *values: Tracer) -> Tracer:
        a, b = (b, a) if backend_config(site).get("descending") else (a, b)
        if not a.shape.element_type.is_float:
            return a < b
        return emit("compare", *(np.where(x == 0, abs(x), x) for x in (a, b)), direction="LT", type="TOTALORDER")

    return sort(list(operands), precedes)


def _cumulative_op(task: Task) -> str | None:
    """For a scan that gives the running totals of one array, as XLA:GPU writes `cumsum`: the op that totals."""
    body = task.bodies[task.root.attrs["to_apply"]]
    results = body[body.root].operands
    if task.root.attrs["num_carries"] != 1 or len(body.nodes) != 4 or len(results) != 2 or results[0] != results[1]:
        return None
    step = body[results[0]]
    is_whole = {shape.element_type for shape in (*task.inputs, *task.outputs)} == {step.shape.element_type}
    takes_both = sorted(step.operands) == sorted(parameter.name for parameter in body.parameters)
    return step.opcode if step.has(Trait.ASSOCIATIVE) and is_whole and takes_both and task.inputs[0].size else None


def _running_totals(opcode: str, site: Site, x: Any, init: Tracer) -> tuple[Tracer, Tracer]:
    (axis,), step = site["dimensions"], -1 if site["is_reverse"] else 1
    rows = np.moveaxis(x, axis, 0)[::step]
    totals: Any = emit(
        opcode, cumulative(opcode, rows, 0).astype(x.dtype), np.broadcast_to(init, rows.shape.dimensions)
    )
    return np.moveaxis(totals[::step], 0, axis), totals[-1]
