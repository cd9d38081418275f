"""Runs computations one instruction at a time, by the op records' NumPy rules."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from xlabench.core import Array, EvaluationError, Shape, ShapeError, Value, did_you_mean
from xlabench.core.literal import conform
from xlabench.core.nesting import map_leaves
from xlabench.evaluator.devices import Network
from xlabench.evaluator.dynamic import at_actual_size
from xlabench.evaluator.lifting import Lifter
from xlabench.evaluator.subnormals import flushing
from xlabench.ir import Body, Instruction, Module, Node
from xlabench.ops import OPS, RunOptions, Site, Trait
from xlabench.ops.numeric import compact, expand, owned, rounded, row_major, zeros
from xlabench.ops.record import NumpyRule

_LARGE = 1024
"""From this many elements on, it pays to look for broadcast operands."""


class Frame(NamedTuple):
    """One running computation."""

    body: Body
    caller: Node | None
    iteration: int | None


Observer = Callable[[Sequence[Frame], Node, Sequence[Value], Value], Value]
"""Sees the call stack, an instruction, its operands and its result, and gives the value to go on with."""


class InstructionError(EvaluationError):
    """An error that already names the instruction which caused it."""


class _Thunk(NamedTuple):
    node: Node
    site: Site
    rule: NumpyRule
    last_uses: tuple[str, ...]


class Interpreter:
    """The state of one run on one device. An observer sees every instruction but those of reducers and comparators."""

    def __init__(
        self,
        module: Module,
        options: RunOptions,
        *,
        observer: Observer | None = None,
        network: Network | None = None,
        device: int = 0,
    ) -> None:
        self.module, self.observer, self.device = module, observer, device
        self.options = options.with_custom_calls(module.function.callbacks) if module.function else options
        self.rng_counter = int(self.options.seed)
        self._network = network or Network(1)
        self._lifter = Lifter(module, self)
        self._stack: list[Frame] = []
        self._running: Node | None = None
        self._thunks = functools.cache(self._thunks_of)

    def run(self, arguments: Sequence[Value]) -> Value:
        with np.errstate(all="ignore"):
            return self.call(self.module.entry_name, *map(row_major, arguments))

    def run_node(self, node: Node, operand_shapes: Sequence[Shape], operands: Sequence[Value]) -> Value:
        """Run one instruction on its own, as constant folding and an executor's fallback do."""
        site = Site(tuple(operand_shapes), node.attrs, node.shape, self.module.bodies, self)
        with np.errstate(all="ignore"):
            return self._execute(node, site, self._rule(node, site), operands)

    def call(self, callee: str, *arguments: Value, iteration: int | None = None) -> Value:
        self._network.check_running()
        body, caller = self.module.bodies[callee], self._running
        self._stack.append(Frame(body, caller, iteration))
        try:
            values: dict[str, Value] = {}
            for node, site, rule, last_uses in self._thunks(body):
                operands = [values[name] for name in node.operands]
                if node.opcode == "parameter":
                    value = rounded(arguments[node.attrs["number"]], node.shape)
                else:
                    value = self._execute(node, site, rule, operands)
                values[node.name] = self.observer(self._stack, node, operands, value) if self.observer else value
                del value
                for name in last_uses:
                    del values[name]
            return values[body.root]
        finally:
            self._stack.pop()
            self._running = caller

    def apply(self, callee: str, *arrays: Array) -> Value:
        observer, self.observer = self.observer, None
        try:
            return self._lifter.apply(callee, arrays)
        finally:
            self.observer = observer

    @functools.cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng([self.options.seed, self.device])

    def call_registered(self, target: str, operands: Sequence[Value]) -> Value:
        node = self._running
        assert node is not None
        homes = [frame.body for frame in self._stack[-1:]] or self.module.bodies.values()
        body = next((b for b in homes if b.by_name.get(node.name) is node), None) or Body("", (node,), node.name)
        given = map_leaves(_read_only, tuple(operands))
        result = self.options.custom_calls[target](Instruction(self.module, body, node), *given)
        try:
            # A function that is called for its effect need not return anything.
            has_data = any(leaf.is_array for leaf in node.shape.arrays)
            return owned(conform(result, node.shape)) if has_data else zeros(node.shape)
        except ShapeError as error:
            raise EvaluationError(f"the function for {target!r} gave a wrong result: {error}") from None

    def exchange(self, value: Value) -> Sequence[Value]:
        assert self._running is not None
        if self._network.device_count != self.options.device_count:
            raise EvaluationError("a collective over several devices can only run as part of a whole module")
        return self._network.exchange(self.device, self._running, value)

    def post(self, channel: Hashable, device: int, value: Value) -> None:
        self._network.post((channel, device), value)

    def collect(self, channel: Hashable) -> Value:
        return self._network.collect(self.device, (channel, self.device))

    def _execute(self, node: Node, site: Site, rule: NumpyRule, operands: Sequence[Value]) -> Value:
        self._running = node
        try:
            return rounded(rule(site, *operands), node.shape)
        except InstructionError:
            raise
        except (EvaluationError, ShapeError) as error:
            raise InstructionError(f"cannot run {describe(node)}: {error}") from None
        except MemoryError:
            raise InstructionError(f"cannot run {describe(node)}: it needs more memory than there is") from None

    def _rule(self, node: Node, site: Site) -> NumpyRule:
        return flushing(node, _rule(node, site)) if self.options.flush_subnormals else _rule(node, site)

    def _thunks_of(self, body: Body) -> list[_Thunk]:
        steps, used_later = [], {body.root}
        for node in reversed(body.nodes):
            site = body.site(node, self.module.bodies, self)
            last_uses = tuple({node.name, *node.operands} - used_later)
            used_later.update(last_uses)
            steps.append(_Thunk(node, site, self._rule(node, site), last_uses))
        return steps[::-1]


def describe(node: Node) -> str:
    return f"%{node.name} ({node.opcode})"


def _rule(node: Node, site: Site) -> NumpyRule:
    op = node.op
    if op is None:
        return functools.partial(_unknown, node.opcode)
    if any(shape.dynamic for shape in site.operands):
        return functools.partial(at_actual_size, op)
    is_large = op.has(Trait.ELEMENTWISE) and node.shape.size >= _LARGE
    if is_large and all(shape.dimensions in ((), node.shape.dimensions) for shape in site.operands):
        return functools.partial(_without_repeats, op.evaluate) if site.operands[-1].rank else op.evaluate
    return op.evaluate


def _unknown(opcode: str, site: Site, *operands: Value) -> Value:
    raise EvaluationError(
        f"xlabench keeps this opcode as text, and does not know what it computes{did_you_mean(opcode, OPS)}"
    )


def _without_repeats(rule: NumpyRule, site: Site, *operands: Array) -> Array:
    return expand(rule(site, *map(compact, operands)), site.shape.dimensions)


def _read_only(array: Array) -> Array:
    """A view through which a user's function cannot change an argument or a constant."""
    view = array.view()
    view.setflags(write=False)
    return view
