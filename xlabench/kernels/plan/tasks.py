"""The kernel task of each instruction, and how its buffers may overlap."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from xlabench.analysis.aliasing import overwritable_parameters, updated_parameters
from xlabench.core import Layout, Shape
from xlabench.ir import Body, Module, Node
from xlabench.kernels.task import Task

ScratchBytes: TypeAlias = Callable[[Task], int | None]
"""A backend's answer for a task: the scratch that its kernel needs, or None where it has no kernel."""


class Choice(NamedTuple):
    task: Task | None = None
    scratch_bytes: int = 0
    updated: tuple[int, ...] = ()
    """The inputs that are the outputs."""
    overwritable: frozenset[int] = frozenset()
    """The inputs that may be an output."""


def is_dense(shape: Shape) -> bool:
    if shape.is_tuple:
        return all(map(is_dense, shape.elements))
    return shape.layout is None or shape.layout.is_permutation


def dense(shape: Shape) -> Shape:
    """The shape that kernels see: its dimensions in the same order, without padding, tiles, packing or sparsity."""
    return shape if is_dense(shape) else shape.map_arrays(_dense_array)


def _dense_array(shape: Shape) -> Shape:
    is_sparse = shape.layout is not None and shape.layout.is_sparse
    return shape.with_layout(Layout.default(shape.rank) if is_sparse else Layout(shape.minor_to_major))


def repacks(node: Node, body: Body) -> bool:
    """Whether it is a bitcast whose value depends on more than the order of dimensions."""
    return node.opcode == "bitcast" and not (is_dense(node.shape) and is_dense(body[node.operands[0]].shape))


class Tasks:
    """Asks the backend once about each distinct task."""

    def __init__(self, module: Module, scratch_bytes: ScratchBytes) -> None:
        self._module, self._scratch_bytes = module, scratch_bytes
        self._bodies: dict[str, Body] = {}
        self._repacking: set[str] = set()
        self._by_key: dict[str, Choice] = {}
        self._by_form: dict[tuple[object, ...], Choice] = {}
        for name in module.reachable:
            body = module.bodies[name]
            if self._repacking.intersection(body.callees):
                self._repacking.add(name)
            if not all(is_dense(node.shape) for node in body.nodes):
                if any(repacks(node, body) for node in body.nodes):
                    self._repacking.add(name)
                body = replace(body, nodes=tuple(node._replace(shape=dense(node.shape)) for node in body.nodes))
            self._bodies[name] = body

    def of_instruction(self, node: Node, body: Body) -> Choice:
        is_repacking = repacks(node, body) or (self._repacking and self._repacking.intersection(node.callees))
        if node.op is None or is_repacking or self._module.has_side_effect(node):
            return Choice()
        seen = self._bodies[body.name]
        return self._choose(seen[node.name], seen, self._bodies)

    def of_helper(self, node: Node, shapes: Sequence[Shape]) -> Choice:
        operands = [Node.parameter(node.operands[n], shape, n) for n, shape in enumerate(shapes)]
        return self._choose(node, Body(node.name, (*operands, node), node.name), {})

    def _choose(self, node: Node, body: Body, bodies: Mapping[str, Body]) -> Choice:
        # A model repeats its layers, and this is much quicker to find than a task's digest.
        form = node.opcode, node.shape, repr(node.attrs), body.operand_shapes(node)
        if (choice := self._by_form.get(form)) is None:
            task = Task.of(node, body, bodies)
            if task.key not in self._by_key:
                self._by_key[task.key] = self._ask(task)
            choice = self._by_form[form] = self._by_key[task.key]
        return choice

    def _ask(self, task: Task) -> Choice:
        if not all(shape.is_array for shape in (*task.inputs, *task.root.shape.arrays)):
            return Choice()
        if updated := updated_parameters(task.body):
            task = replace(task, key=f"{task.key}u", in_place=True)
        scratch = self._scratch_bytes(task)
        if scratch is None:
            return Choice()
        return Choice(task, scratch, updated, overwritable_parameters(task.body))
