"""Turns a module into steps (thunks) on buffers, with every copy that could be needed. Coalescing then drops most."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from xlabench.analysis import aliasing
from xlabench.analysis.trip_count import trip_count
from xlabench.core import Array, ElementType, Shape
from xlabench.core.nesting import leaves, nest
from xlabench.core.shape import ShapeIndex
from xlabench.ir import Body, Instruction, Module, Node
from xlabench.kernels.plan.steps import Allocation, Branch, Buffer, Copy, Kind, Launch, Loop, Step, View
from xlabench.kernels.plan.tasks import Choice, ScratchBytes, Tasks, dense, repacks
from xlabench.ops import OPS, Trait
from xlabench.ops.control import branches

Views: TypeAlias = Any
"""A view for each array of a value, nested as its shape is."""


class ThunkEmitter:
    """Calls are inlined, and tuples become their arrays."""

    def __init__(self, module: Module, scratch_bytes: ScratchBytes, donate: Collection[int]) -> None:
        self.module = module
        self.steps: list[Step] = []
        self.order: list[Step] = []
        """Every step, as `walk` gives them."""
        self.buffers: list[Buffer] = []
        self.optional_copies: dict[Copy, int] = {}
        """Each with the depth of the loops around it."""
        self.overwritable: dict[Launch, frozenset[int]] = {}
        self.spans: list[tuple[Instruction, int, int]] = []
        self._tasks = Tasks(module, scratch_bytes)
        self._block, self._depth = self.steps, 0
        self._constants: dict[tuple[str, str], Views] = {}
        self._unchanged_results: Callable[[str], list[int | None]] = functools.cache(
            lambda name: aliasing.unchanged_results(module.bodies[name], self._unchanged_results)
        )

        given = [self._new(*pair, "argument") for pair in zip(module.entry.parameters, module.signature.parameters)]
        self.arguments: list[View] = leaves(tuple(given))
        self.donated = {view.buffer for number in donate for view in leaves(given[number])}
        root, shape = module.entry.root, module.signature.result
        values = leaves(self._fit(self._inline(module.entry_name, given), shape, root))
        self.results = [self._array(v.buffer.instruction, leaf, "result") for v, leaf in zip(values, shape.arrays)]
        for value, result in zip(values, self.results):
            self._copy(value.buffer.instruction, value, result)

    def _inline(self, name: str, arguments: Sequence[Views]) -> Views:
        body = self.module.bodies[name]
        values: dict[str, Views] = {}
        for node in body.nodes:
            instruction, start = Instruction(self.module, body, node), len(self.order)
            if node.opcode == "parameter":
                value = arguments[node.attrs["number"]]
            else:
                value = self._lower(instruction, [values[operand] for operand in node.operands])
            values[node.name] = self._fit(value, node.shape, instruction)
            self.spans.append((instruction, start, len(self.order)))
        return values[body.root]

    def _lower(self, instruction: Instruction, operands: list[Views]) -> Views:
        node = instruction.node
        if node.has(Trait.STRUCTURAL):
            return OPS[node.opcode].forwarded(node.attrs, operands)
        match node.opcode:
            case "constant":
                return self._constant(instruction)
            case "call":
                return self._inline(node.attrs["to_apply"], operands)
            case "while":
                return self._while(instruction, operands[0])
            case "conditional":
                return self._conditional(instruction, operands[0], operands[1:])
            case "copy":
                return self._explicit_copy(instruction, operands[0])
            case "bitcast" | "reshape" if _keeps_bytes(node, instruction.body):
                return View(operands[0].buffer, dense(node.shape))
            case "concatenate" if len(operands) > aliasing.WIDE_CONCATENATE and node.shape.size:
                return self._concatenate(instruction, leaves(tuple(operands)))
        if not any(leaf.size for leaf in node.shape.arrays) and not self.module.has_side_effect(node):
            return self._new(instruction, node.shape)
        choice = self._tasks.of_instruction(node, instruction.body)
        if choice.task is None and node.opcode == "fusion":
            return self._inline(node.attrs["calls"], operands)
        return self._launch(instruction, node, instruction.body.operand_shapes(node), choice, leaves(tuple(operands)))

    def _launch(
        self, instruction: Instruction, node: Node, shapes: tuple[Shape, ...], choice: Choice, inputs: list[View]
    ) -> Views:
        result = self._new(instruction, node.shape)
        launch = Launch(instruction, node, shapes, choice.task, inputs, leaves(result))
        for number, output in zip(choice.updated, launch.outputs):
            self._copy(instruction, inputs[number], output)
            inputs[number] = output
        if choice.scratch_bytes:
            launch.scratch = self._array(instruction, Shape.array("u8", [choice.scratch_bytes]), "scratch").buffer
        self.overwritable[launch] = choice.overwritable
        self._emit(launch)
        return result

    def _while(self, instruction: Instruction, initial: Views) -> Views:
        node = instruction.node
        state = leaves(self._fit(initial, node.shape, instruction))
        changed = [i for i, origin in enumerate(self._unchanged_results(node.attrs["body"])) if origin != i]
        shapes, indices = node.shape.arrays, [index for index, _ in node.shape.leaves()]
        for i in changed:
            state[i] = self._copy(instruction, state[i], self._array(instruction, shapes[i], index=indices[i]))
        whole = nest(node.shape, iter(state))
        loop = Loop(instruction, [], Buffer(instruction, node.shape, 0, "temp"), [])
        if not self.module.has_side_effect(node):
            loop.trips = trip_count(node, instruction.body, self.module.bodies)
        self._emit(loop)
        self._depth += 1
        with self._inside(loop.condition):
            loop.predicate = self._inline(node.attrs["condition"], [whole]).buffer
        with self._inside(loop.body):
            results = leaves(self._inline(node.attrs["body"], [whole]))
            # The state is assigned all at once, so what moves from one place in it to another is set aside first.
            overwritten = {state[i].buffer for i in changed}
            for i in changed:
                results[i] = self._fit_array(results[i], shapes[i], instruction)
                if results[i].buffer in overwritten:
                    results[i] = self._copy(instruction, results[i], self._array(instruction, shapes[i]))
            for i in changed:
                self._copy(instruction, results[i], state[i])
        self._depth -= 1
        return whole

    def _conditional(self, instruction: Instruction, selector: View, operands: list[Views]) -> Views:
        names, shapes = branches(instruction.node.attrs), instruction.shape.arrays
        given = [leaves(operand) for operand in operands]
        kept = [[None if n is None else g[n] for n in self._unchanged_results(name)] for name, g in zip(names, given)]
        common = [views[0] if len(set(views)) == 1 else None for views in zip(*kept)]
        results = [view or self._array(instruction, shape) for view, shape in zip(common, shapes)]
        branch = Branch(instruction, selector, [[] for _ in names])
        self._emit(branch)
        for name, operand, block in zip(names, operands, branch.branches):
            with self._inside(block):
                for value, result, same in zip(leaves(self._inline(name, [operand])), results, common):
                    if same is None:
                        self._copy(instruction, self._fit_array(value, result.shape, instruction), result)
        return nest(instruction.shape, iter(results))

    def _explicit_copy(self, instruction: Instruction, operand: Views) -> Views:
        copies = []
        for source, shape in zip(leaves(operand), instruction.shape.arrays):
            target = self._fit_array(source, shape, instruction)
            if target.buffer is source.buffer:
                target = self._array(instruction, shape)
                self._emit(Copy(instruction, source.buffer, target.buffer, source.size))
            copies.append(target)
        return nest(instruction.shape, iter(copies))

    def _constant(self, instruction: Instruction) -> Views:
        key, literal = (instruction.body.name, instruction.name), instruction.node.attrs["value"]
        if key not in self._constants:
            self._constants[key] = self._new(instruction, instruction.shape, "constant")
            views = leaves(self._constants[key])
            arrays: Sequence[Array | None] = [None] * len(views) if literal is None else literal.leaves()
            for view, array in zip(views, arrays):
                if array is not None:
                    array = np.ascontiguousarray(array.transpose(view.shape.minor_to_major[::-1]))
                view.buffer.allocation = Allocation("constant", view.buffer.size, array)
        return self._constants[key]

    def _fit(self, value: Views, shape: Shape, instruction: Instruction) -> Views:
        """A value in the layout and precision that a shape states."""
        if isinstance(value, tuple):
            return tuple([self._fit(part, element, instruction) for part, element in zip(value, shape.elements)])
        return value if value.shape is shape else self._fit_array(value, shape, instruction)

    def _fit_array(self, view: View, shape: Shape, instruction: Instruction) -> View:
        wanted = dense(shape)
        same_type = view.shape.element_type is wanted.element_type
        if same_type and (view.shape.minor_to_major == wanted.minor_to_major or view.shape.reshape_is_bitcast(wanted)):
            return View(view.buffer, wanted)
        if not wanted.size:
            return self._array(instruction, shape)
        return self._helper(instruction, "copy" if same_type else "convert", shape, [view])

    def _helper(self, instruction: Instruction, opcode: str, shape: Shape, inputs: list[View], **attrs: Any) -> View:
        """Launch an op that the module does not have, on an instruction's behalf."""
        names = tuple(f"{instruction.name}.{n}" for n in range(len(inputs)))
        node, shapes = Node(instruction.name, opcode, shape, names, attrs), tuple(view.shape for view in inputs)
        choice = self._tasks.of_helper(node._replace(shape=dense(shape)), shapes)
        view: View = self._launch(instruction, node, shapes, choice, inputs)
        return view

    def _concatenate(self, instruction: Instruction, parts: list[View]) -> View:
        shape, (axis,) = instruction.shape, instruction.node.attrs["dimensions"]
        zero = self._table(instruction, np.zeros((), shape.element_type.dtype))
        result, corner = self._helper(instruction, "broadcast", shape, [zero], dimensions=()), [0] * shape.rank
        for part in parts:
            start = self._table(instruction, np.array(corner))
            result = self._helper(instruction, "dynamic-update-slice", shape, [result, part, start])
            corner[axis] += part.shape.dimensions[axis]
        return result

    def _table(self, instruction: Instruction, array: Array) -> View:
        view = self._array(instruction, Shape.array(ElementType.of(array.dtype), array.shape), "constant")
        view.buffer.allocation = Allocation("constant", view.buffer.size, array)
        return view

    def _copy(self, instruction: Instruction, source: View, target: View) -> View:
        copy = Copy(instruction, source.buffer, target.buffer, source.size)
        self.optional_copies[copy] = self._depth
        self._emit(copy)
        return target

    def _new(self, instruction: Instruction, shape: Shape, kind: Kind = "temp") -> Views:
        return nest(shape, (self._array(instruction, array, kind, index) for index, array in shape.leaves()))

    def _array(self, instruction: Instruction, shape: Shape, kind: Kind = "temp", index: ShapeIndex = ()) -> View:
        view = View(Buffer(instruction, shape, 0, kind, index), dense(shape))
        view.buffer.size = view.size if view.shape is shape else max(view.size, shape.byte_size)
        self.buffers.append(view.buffer)
        return view

    def _emit(self, step: Step) -> None:
        self._block.append(step)
        self.order.append(step)

    @contextmanager
    def _inside(self, block: list[Step]) -> Iterator[None]:
        outer, self._block = self._block, block
        yield
        self._block = outer


def _keeps_bytes(node: Node, body: Body) -> bool:
    if node.opcode == "bitcast":
        return not repacks(node, body)
    operand = body[node.operands[0]].shape
    return operand.element_type is node.shape.element_type and dense(operand).reshape_is_bitcast(dense(node.shape))
