"""Cutting a failing module down."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import numpy as np

from xlabench.analysis.trip_count import trip_count
from xlabench.core import Error, Literal, Shape
from xlabench.evaluator import execute
from xlabench.investigate.finding import seeded_run
from xlabench.investigate.resizing import dimension_sizes, resized
from xlabench.investigate.surgery import as_parameters, with_entry
from xlabench.ir import Module, ModuleEditor, Node, verify
from xlabench.ir.graph import Namer, post_order
from xlabench.ir.metadata import NO_METADATA, FrameTables
from xlabench.ir.module import check_module
from xlabench.passes import CallInliner, ConditionalSimplifier, Defuser, TupleSimplifier, WhileLoopSimplifier
from xlabench.passes.loops import counted_loops
from xlabench.passes.while_unroller import unroll

_UNKNOWN_TRIPS, _SPARE_TRIPS = 1000, 16
_MOST_UNROLLED, _SIZES_TRIED = 2000, 3
_CUTS = ((True, True), (False, True), (True, False), (False, False))
"""Whether a cut makes new inputs, and new outputs, the most thorough first. Only the entry's signature may change."""
_FLATTENERS = (CallInliner(), Defuser(), TupleSimplifier(), WhileLoopSimplifier(), ConditionalSimplifier())


def shrink(module: Module, predicate: Callable[[Module], object]) -> Module:
    """Cut a failing module down to few instructions on small arrays, for a bug report.

    Args:
        module: A module for which the predicate is true.
        predicate: Says whether a module still fails. It sees valid modules only, whose parameters and result may
            differ from the original's. One on which it raises counts as not failing.

    Returns:
        The smallest module found for which the predicate is true.

    Example:
        >>> module = xb.computation("f32[64,32]")(lambda x: xb.hlo.tanh(x * 2).sum())
        >>> xb.shrink(module, lambda smaller: "tanh(" in str(smaller)).signature
        (f32[1,1]{1,0})->f32[1,1]{1,0}
    """
    check_module(module)
    if not callable(predicate):
        raise Error("shrink takes a Module, and a function that says whether a Module still fails")
    verify(module)
    if not predicate(module):
        raise Error(f"the predicate is not true of {module.name} itself, so there is no failure to keep")
    shrinker = _Shrinker(module, predicate)
    rolled = shrinker.settle()
    # What a loop carries from one iteration to the next can only be cut once the loop is written out.
    if shrinker.attempt(_unrolled, smaller=False):
        shrinker.best = min(rolled, shrinker.settle(), key=_size)
    shrinker.resize()
    shrinker.attempt(_without_metadata, smaller=False)
    return shrinker.best


def _size(module: Module) -> tuple[int, int]:
    """Instructions, then the edges between them."""
    return module.instruction_count, sum(len(node.operands) for node in module.nodes)


def _trip_counts(module: Module) -> list[int | None]:
    return [trip_count(each.node, each.body, module.bodies) for each in module.instructions if each.opcode == "while"]


def _overruns(module: Module, limit: int) -> bool:
    """A cut can make a loop endless, and the predicate would then never return."""
    if all(trips is not None and trips <= limit for trips in _trip_counts(module)):
        return False
    try:
        execute(seeded_run(module, (), {"max_loop_iterations": limit}))
    except Error as error:
        return "max_loop_iterations" in str(error)
    return False


class _Shrinker:
    def __init__(self, module: Module, predicate: Callable[[Module], object]) -> None:
        self.best, self._predicate = module, predicate
        self._tried: set[int] = set()
        limit = max((_UNKNOWN_TRIPS if n is None else n + _SPARE_TRIPS for n in _trip_counts(module)), default=0)
        # Where the original's loops do not end either, that may be the very fault.
        self._trip_limit = None if _overruns(module, limit) else limit

    def attempt(self, change: Callable[..., Module], *arguments: object, smaller: bool = True) -> bool:
        """Keep `change(best, *arguments)` if it still fails."""
        with contextlib.suppress(Error):
            candidate = change(self.best, *arguments)
            if (smaller and _size(candidate) >= _size(self.best)) or (key := hash(str(candidate))) in self._tried:
                return False
            self._tried.add(key)
            verify(candidate)
            if self._trip_limit is not None and _overruns(candidate, self._trip_limit):
                return False
            with contextlib.suppress(Exception):
                if self._predicate(candidate):
                    self.best = candidate
                    return True
        return False

    def settle(self) -> Module:
        size = None
        while size != (size := _size(self.best)):
            self._round()
        return self.best

    def resize(self) -> None:
        while any(self.attempt(resized, *sizes, smaller=False) for sizes in _smaller_sizes(self.best)):
            self.settle()

    def _round(self) -> None:
        for step in _FLATTENERS:
            self.attempt(step)
        self._halve(self.best.entry_name)
        for name in reversed(self.best.reachable):
            if name in self.best.bodies:
                self.attempt(with_entry, self.best.bodies[name])
        for name in reversed(self.best.reachable[:-1]):
            self._halve(name)
        self.attempt(_cut, self.best.entry_name, (), True, False)  # It drops the parameters that nothing reads.

    def _halve(self, name: str) -> None:
        """Removes runs of instructions from a computation, from half of them down to one at a time."""
        length = len(self.best.bodies[name].nodes) if name in self.best.bodies else 1
        while length > 1 and name in self.best.bodies:
            names = [node.name for node in self.best.bodies[name].nodes if node.opcode != "parameter"]
            length = max((min(length, len(names)) + 1) // 2, 1)
            for start in reversed(range(0, len(names), length)):
                ways = _CUTS if name == self.best.entry_name else _CUTS[-1:]
                any(self.attempt(_cut, name, set(names[start : start + length]), *way) for way in ways)


def _smaller_sizes(module: Module) -> Iterator[tuple[int, int]]:
    """Each size of dimension with 1 and with about its half. Two that became equal could not be told apart again."""
    sizes = dimension_sizes(module)
    for size in sizes:
        free = (each for each in range(size // 2, size) if each not in sizes)
        yield from ((size, each) for each in (1, *itertools.islice(free, _SIZES_TRIED)))


def _cut(module: Module, name: str, gone: Collection[str], new_inputs: bool, new_outputs: bool) -> Module:
    """A removed value becomes a parameter, or else an operand of its shape or ones.

    With `new_outputs`, the result is whatever then has no user.
    """
    body = module.bodies[name]
    nodes: dict[str, Node] = {}
    names: dict[str, str] = {}
    namer = Namer(body.by_name)
    for node in body.nodes:
        operands = tuple(names[each] for each in node.operands)
        names[node.name] = node.name
        if node.name not in gone:
            control = tuple(each for each in node.control if each not in gone)
            nodes[node.name] = node._replace(operands=operands, control=control)
        elif new_inputs:
            nodes[node.name] = as_parameters([node])[0]
        elif alike := [each for each in operands if nodes[each].shape.compatible(node.shape)]:
            names[node.name] = alike[0]
        else:
            _add_ones(nodes, namer, node.name, node.shape)
    root = names[body.root]
    if new_outputs:
        # A root tuple is built afresh, or it would hold on to the stand-in of each removed result.
        left = {*gone, body.root} if body[body.root].opcode == "tuple" else set(gone)
        stayed = [nodes[node.name] for node in body.nodes if node.name not in left and node.opcode != "parameter"]
        used = {each for node in stayed for each in node.operands}
        ends = tuple(node.name for node in stayed if node.name not in used) or (root,)
        root = ends[0] if len(ends) == 1 else namer.fresh("results")
        nodes.setdefault(root, Node(root, "tuple", Shape.tuple_of(nodes[each].shape for each in ends), ends))
    effects = [node.name for node in nodes.values() if module.has_side_effect(node)]
    live = set(post_order([root, *effects], lambda each: nodes[each].operands + nodes[each].control))
    kept = [node for node in nodes.values() if node.name in live and node.opcode != "parameter"]
    parameters = list(body.parameters)
    if new_inputs:
        parameters = as_parameters([n for n in nodes.values() if n.name in live and n.opcode == "parameter"])
    changed = replace(body, nodes=(*parameters, *kept), root=root)
    if name == module.entry_name:
        return with_entry(module, changed)
    return with_entry(module.with_bodies({**module.bodies, name: changed}), module.entry_body)


def _add_ones(nodes: dict[str, Node], namer: Namer, name: str, shape: Shape) -> str:
    if shape.is_tuple:
        parts = tuple(_add_ones(nodes, namer, namer.fresh(name), each) for each in shape.elements)
        nodes[name] = Node(name, "tuple", shape, parts)
    elif not shape.is_array:
        nodes[name] = Node(name, "after-all", shape)
    elif shape.rank:
        one = _add_ones(nodes, namer, namer.fresh("one"), Shape.array(shape.element_type))
        nodes[name] = Node(name, "broadcast", shape, (one,), {"dimensions": ()})
    else:
        value = Literal(shape, np.ones((), shape.element_type.dtype))
        nodes[name] = Node(name, "constant", shape, attrs={"value": value})
    return name


def _unrolled(module: Module) -> Module:
    edit = ModuleEditor(module, "shrink")
    for editor in edit.editors(having=("while",)):
        for loop, trips in counted_loops(editor):
            if trips and trips * len(loop.body.nodes) <= _MOST_UNROLLED and not edit.has_side_effect(loop.node):
                unroll(loop, trips)
    if (unrolled := edit.finish()) is module:
        raise Error("no loop is short enough to write out")
    return unrolled


def _without_metadata(module: Module) -> Module:
    """A bug report need not carry the names of its author's files."""
    bodies = {
        name: replace(body, nodes=tuple(node._replace(metadata=NO_METADATA) for node in body.nodes))
        for name, body in module.bodies.items()
    }
    return replace(module, bodies=bodies, frames=FrameTables())
