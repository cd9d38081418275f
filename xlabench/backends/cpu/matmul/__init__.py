"""Matrix products. A few routines serve every shape and layout, so a dot's own code is little more than a table."""

from collections.abc import Iterator

from xlabench.backends.cpu.host import Host
from xlabench.backends.cpu.matmul.contraction import Axis, Contraction
from xlabench.backends.cpu.matmul.product import Form, Product, plan_product
from xlabench.backends.cpu.matmul.surroundings import Operand
from xlabench.kernels.task import Task
from xlabench.ops import Site
from xlabench.ops.contraction import dot_dimensions


def plan(task: Task, host: Host, threads: int) -> Product | None:
    return plan_product(task, "dot", _forms, host, threads)


def _forms(site: Site) -> Iterator[Form]:
    (lhs, rhs), result = site.operands, iter(site.shape.strides)
    (batch, rows, depth), (rhs_batch, columns, rhs_depth) = (dot_dimensions(site, side) for side in (0, 1))
    axes = [Axis(lhs.dimensions[i], lhs.strides[i], rhs.strides[j], next(result)) for i, j in zip(batch, rhs_batch)]
    axes += [Axis(lhs.dimensions[i], lhs.strides[i], 0, next(result)) for i in rows]
    axes += [Axis(rhs.dimensions[j], 0, rhs.strides[j], next(result)) for j in columns]
    axes += [Axis(lhs.dimensions[i], lhs.strides[i], rhs.strides[j]) for i, j in zip(depth, rhs_depth)]
    yield Form([Contraction(tuple(axes))], (Operand(lhs), Operand(rhs)))
