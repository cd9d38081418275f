"""What each instruction asks of its own layout and its operands'."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from xlabench.core import Shape
from xlabench.ir import Body, Module
from xlabench.ops import OPS, Trait, opcodes_with
from xlabench.ops.contraction import dot_dimensions
from xlabench.ops.custom import cudnn
from xlabench.ops.record import inverse
from xlabench.passes.layout import libraries
from xlabench.passes.layout.interfaces import Interfaces
from xlabench.passes.layout.network import ConstraintGraph, Link, LogicalBuffer, OrderMap, Tree, leaves
from xlabench.passes.layout.orders import reshaped, selected

_PIN_COST = 1 << 200

_CONVOLUTION_ROLES = {
    "convolution": ("input", "filter", "output"),
    cudnn.CONV_FORWARD: ("input", "filter", "output"),
    cudnn.CONV_BACKWARD_INPUT: ("output", "filter", "input"),
    cudnn.CONV_BACKWARD_FILTER: ("input", "output", "filter"),
}
_CUDNN_BATCH_NORMS = (cudnn.BATCH_NORM_INFERENCE, cudnn.BATCH_NORM_TRAINING, cudnn.BATCH_NORM_BACKWARD)


@dataclass
class BodyLayouts:
    """The buffers of one computation."""

    values: dict[str, Tree] = field(default_factory=dict)
    """What the users of each instruction get."""
    wanted: dict[str, dict[int, Tree]] = field(default_factory=dict)
    """The form in which an instruction must have some of its operands."""
    unpinned: dict[str, Tree] = field(default_factory=dict)
    """What each pinned instruction makes, which is its value unless it cannot work in that layout."""
    result: Tree = None


def constrain(module: Module, target: str, convolution_layout: str) -> tuple[ConstraintGraph, dict[str, BodyLayouts]]:
    """The network of a module, and a plan for each computation whose layouts are open to choice."""
    network = ConstraintGraph()
    interfaces = Interfaces(module, network)
    walk = partial(_ConstraintBuilder, module, network, interfaces, target, convolution_layout)
    return network, {name: walk(module.bodies[name]).run() for name in module.reachable if name in interfaces.weights}


@dataclass
class _ConstraintBuilder:
    module: Module
    network: ConstraintGraph
    interfaces: Interfaces
    target: str
    convolution_layout: str
    body: Body
    plan: BodyLayouts = field(default_factory=BodyLayouts)

    def run(self) -> BodyLayouts:
        plan, special = self.plan, False
        self.weight = self.interfaces.weights[self.body.name]
        for node in self.body.nodes:
            rule = _RULES.get(node.opcode, _ConstraintBuilder.as_written)
            self.node, self.label = node, f"{node.opcode} {node.name}"
            self.operands = [plan.values[name] for name in node.operands]
            self.given, self.shapes = list(self.operands), self.body.operand_shapes(node)
            if special and rule not in _TAKE_ANY_LAYOUT:
                self._make_operands_dense()
            value = rule(self)
            if node.pinned:
                value = self._pin(value)
            plan.values[node.name] = value
            if rule in _TAKE_ANY_LAYOUT or node.pinned:
                special = special or (node.opcode != "tuple" and not all(each.is_dense for each in leaves(value)))
        plan.result = self.interfaces.result(self.body)
        self._connect(plan.values[self.body.root], plan.result)
        return plan

    def _connect(self, have: Tree, want: Tree, cost: int | None = None) -> None:
        """Link two values that a copy must bridge if they differ."""
        for source, target in zip(leaves(have), leaves(want)):
            # A copy costs a little more than a transpose of the same array, which saves a step.
            price = cost or (0 if source.remade else self.weight * source.shape.byte_size + 1)
            self.network.add(Link(source, target, price, needs_copy=True))

    def _want(self, index: int, tree: Tree) -> None:
        self.plan.wanted.setdefault(self.node.name, {})[index] = tree
        self._connect(self.given[index], tree)

    def _prefer(self, source: Tree, target: Tree, *maps: OrderMap, extra: int = 0) -> None:
        """Link two arrays that the instruction can rearrange between, at the cost of striding through the smaller."""
        if isinstance(source, LogicalBuffer) and isinstance(target, LogicalBuffer):
            cost = 0 if source.remade else self.weight * min(source.shape.byte_size, target.shape.byte_size) + extra
            self.network.add(Link(source, target, cost, False, *maps))

    def _hint(self, source: Tree, target: Tree, dimensions: Iterable[int]) -> None:
        """Let the target, which has some of the source's dimensions, keep their order unless it has cause not to."""
        if isinstance(source, LogicalBuffer) and isinstance(target, LogicalBuffer) and len(target.order) > 1:
            self.network.add(Link(source, target, 0, False, partial(selected, tuple(dimensions)), lambda _: None))

    def _make_operands_dense(self) -> None:
        for index, operand in enumerate(self.operands):
            if isinstance(operand, LogicalBuffer) and not operand.is_dense:
                self.operands[index] = self.network.buffer(operand.shape, f"operand {index} of {self.label}")
                self._want(index, self.operands[index])

    def _pin(self, value: Tree) -> Tree:
        pinned = self.network.fixed(self.node.shape, self.label, "is pinned to")
        if all(own.fixed and own.layout == pin.layout for own, pin in zip(leaves(value), leaves(pinned))):
            return value
        self.plan.unpinned[self.node.name] = value
        self._connect(value, pinned, _PIN_COST)
        return pinned

    def _fix(self, operands: Sequence[Shape], result: Shape, verb: str) -> Tree:
        for index, shape in enumerate(operands):
            self._want(index, self.network.fixed(shape, f"operand {index} of {self.label}", verb))
        return self.network.fixed(result, self.label, verb)

    def _shared_result(self) -> tuple[LogicalBuffer | None, Tree]:
        """One buffer for all the results, which have the same dimensions, and the value that it makes."""
        shape = self.node.shape
        first = shape.elements[0] if shape.elements else shape
        if not first.is_array:
            return None, self.free()
        buffer = self.network.buffer(first, self.label)
        return buffer, (buffer,) * len(shape.elements) if shape.is_tuple else buffer

    def _alike(self, result: LogicalBuffer | None) -> list[int]:
        """The operands that are arrays of a result's rank."""
        rank = len(result.order) if result else 0
        return [i for i, shape in enumerate(self.shapes) if shape.rank == rank > 1]

    # Each rule links one kind of instruction to its operands and gives its value.

    def free(self) -> Tree:
        return self.network.free(self.node.shape, self.label)

    def as_written(self) -> Tree:
        return self._fix(self.shapes, self.node.shape, "must keep")

    def parameter(self) -> Tree:
        return self.interfaces.parameter(self.body, self.node)

    def structural(self) -> Tree:
        value: Tree = OPS[self.node.opcode].forwarded(self.node.attrs, self.operands)
        return value

    def control_flow(self) -> Tree:
        operands, result = self.interfaces.call_site(self.node)
        for index, tree in operands.items():
            self._want(index, tree)
        return result

    def generated(self) -> Tree:
        value = self.free()
        if isinstance(value, LogicalBuffer):
            value.remade = True
            if self.operands:
                self._hint(value, self.operands[0], self.node.attrs["dimensions"])
        return value

    def copy(self) -> Tree:
        value = self.free()
        if isinstance(value, LogicalBuffer) and value.layout != self.node.shape.layout:
            value = self.network.fixed(self.node.shape, self.label, "is written with")  # Tiles, say, are its purpose.
        for source, target in zip(leaves(self.operands[0]), leaves(value)):
            self.network.add(Link(source, target, 0, needs_copy=False))
        return value

    def elementwise(self) -> Tree:
        result, value = self._shared_result()
        for index in self._alike(result):
            self._want(index, result)
        return value

    def windowed(self) -> Tree:
        result, value = self._shared_result()
        for index in self._alike(result):
            self._prefer(self.operands[index], result)
        return value

    def update(self) -> Tree:
        """The result overwrites its first operands in place."""
        result, value = self._shared_result()
        for index in self._alike(result):
            if index < max(len(self.node.shape.elements), 1):
                self._want(index, result)
            elif not self.node.has(Trait.SCATTERS):
                self._prefer(self.operands[index], result)
        return value

    def collective(self) -> Tree:
        value = self.free()
        for index, (operand, result) in enumerate(zip(self.operands, leaves(value))):
            if isinstance(operand, LogicalBuffer) and len(operand.order) == len(result.order):
                self._want(index, result)
        return value

    def reduce(self) -> Tree:
        result, value = self._shared_result()
        first, *others = self.operands[: len(self.operands) // 2]
        for other in others:
            self._prefer(other, first)
        reduced = self.node.attrs["dimensions"]
        self._hint(first, result, (d for d in range(self.shapes[0].rank) if d not in reduced))
        return value

    def transpose(self) -> Tree:
        value, permutation = self.free(), self.node.attrs["dimensions"]
        forward, backward = (partial(selected, tuple(each)) for each in (permutation, inverse(permutation)))
        self._prefer(self.operands[0], value, forward, backward)
        return value

    def reshape(self) -> Tree:
        value, old, new = self.free(), self.shapes[0].dimensions, self.node.shape.dimensions
        # It is slower to index than a copy or a transpose of the same array, so those move the data if they can.
        self._prefer(self.operands[0], value, partial(reshaped, old, new), partial(reshaped, new, old), extra=2)
        return value

    def dot(self) -> Tree:
        site, on_gpu = self.body.site(self.node, self.module.bodies), self.target == "gpu"
        test = libraries.is_strided_batch if on_gpu else libraries.has_minor_matrices
        need = "a strided batch of matrices" if on_gpu else "a layout with its batch major"

        def matrices(shape: Shape, role: str, *dimensions: Sequence[int]) -> LogicalBuffer:
            groups = tuple(map(tuple, dimensions))
            label = self.label if role == "its result" else f"{role} of {self.label}"
            accepts, fallback = partial(test, shape.dimensions, groups), libraries.matrix_order(shape, groups)
            return self.network.restricted(shape, label, f"{self.label} needs {role} in {need}", accepts, fallback)

        for side in (0, 1) if on_gpu else ():
            self._want(side, matrices(site.operands[side], f"operand {side}", *dot_dimensions(site, side)))
        batch, rows, _ = map(len, dot_dimensions(site, 0))
        everything = range(site.shape.rank)
        return matrices(
            site.shape, "its result", everything[:batch], everything[batch:][:rows], everything[batch + rows :]
        )

    def convolution(self) -> Tree:
        node = self.node
        kind = node.attrs.get("custom_call_target", node.opcode)
        if kind == "convolution" and self.target == "cpu":
            return self._cpu_convolution()
        result, *scratch = node.shape.elements or (node.shape,)
        shapes = dict(zip(_CONVOLUTION_ROLES[kind], (*self.shapes, result)))
        format_ = libraries.convolution_format(self.convolution_layout, shapes["input"])
        orders, label = libraries.convolution_orders(node.attrs["dim_labels"], format_), f"convolution {node.name}"
        *operands, value = (
            self.network.fixed(shape.with_layout(orders[role]), label, "needs", f" for its {role} ({format_})")
            for role, shape in shapes.items()
        )
        for index, operand in enumerate(operands):
            self._want(index, operand)
        return (value, *(self.network.free(each, label) for each in scratch)) if node.shape.is_tuple else value

    def _cpu_convolution(self) -> Tree:
        shape, result = self.node.shape, self.network.buffer(self.node.shape, self.label)
        order = libraries.convolution_orders(self.node.attrs["dim_labels"], "NHWC")["output"]
        minor = order[0]
        reason = f"{self.label} is quickest with its features minor"
        best = self.network.restricted(shape, self.label, reason, lambda order: order[0] == minor, order)
        self.network.add(Link(best, result, self.weight * shape.byte_size // 4, needs_copy=False))
        return result

    def batch_norm(self) -> Tree:
        value = self.free()
        for index in self._alike(next(leaves(value))):
            self._want(index, next(leaves(value)))
        return value

    def custom_call(self) -> Tree:
        node, shapes = self.node, self.shapes
        target = node.attrs["custom_call_target"]
        if target in _CONVOLUTION_ROLES:
            return self.convolution()
        if target in _CUDNN_BATCH_NORMS:
            return self.batch_norm()
        if (stated := node.attrs["operand_layout_constraints"]) is not None:
            return self._fix(stated, node.shape, "is stated to have")
        return self._fix([shape.with_default_layout() for shape in shapes], node.shape.with_default_layout(), "needs")

    def fusion(self) -> Tree:
        inside = self.module.bodies[self.node.attrs["calls"]].program_shape
        return self._fix(inside.parameters, inside.result, "was fused with")


_Rule = Callable[[_ConstraintBuilder], Tree]

_BY_TRAIT = {
    Trait.ELEMENTWISE | Trait.ZIPS: _ConstraintBuilder.elementwise,
    Trait.STRUCTURAL: _ConstraintBuilder.structural,
    Trait.CONTROL_FLOW: _ConstraintBuilder.control_flow,
    Trait.GENERATED: _ConstraintBuilder.generated,
    Trait.KEEPS_DIMENSIONS: _ConstraintBuilder.windowed,
    Trait.UPDATES: _ConstraintBuilder.update,
    Trait.SIDE_EFFECT: _ConstraintBuilder.as_written,
    Trait.COLLECTIVE: _ConstraintBuilder.collective,
    Trait.ASYNCHRONOUS: _ConstraintBuilder.as_written,
}
"""A later entry comes before an earlier one, and an opcode's own rule before all."""
_RULES: dict[str, _Rule] = {
    **dict.fromkeys(OPS, _ConstraintBuilder.free),
    **{opcode: rule for trait, rule in _BY_TRAIT.items() for opcode in opcodes_with(trait)},
    **dict.fromkeys(("batch-norm-inference", "batch-norm-training", "batch-norm-grad"), _ConstraintBuilder.batch_norm),
    "parameter": _ConstraintBuilder.parameter,
    "copy": _ConstraintBuilder.copy,
    "bitcast": _ConstraintBuilder.as_written,
    "set-dimension-size": _ConstraintBuilder.elementwise,
    "ragged-all-to-all": _ConstraintBuilder.as_written,
    "reduce": _ConstraintBuilder.reduce,
    "transpose": _ConstraintBuilder.transpose,
    "reshape": _ConstraintBuilder.reshape,
    "dot": _ConstraintBuilder.dot,
    "convolution": _ConstraintBuilder.convolution,
    "custom-call": _ConstraintBuilder.custom_call,
    "fusion": _ConstraintBuilder.fusion,
    "rng": _ConstraintBuilder.free,
}

# These state their operands' layouts in full or pass them on, so only they can meet or give a tiled or padded one.
_TAKE_ANY_LAYOUT = frozenset(
    (
        _ConstraintBuilder.parameter,
        _ConstraintBuilder.structural,
        _ConstraintBuilder.copy,
        _ConstraintBuilder.as_written,
        _ConstraintBuilder.custom_call,
        _ConstraintBuilder.fusion,
    )
)
