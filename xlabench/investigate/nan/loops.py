"""Runs a long loop in native code, but for the iterations in which a NaN or an infinity enters its state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from xlabench.analysis.cost import cost
from xlabench.backends import DEFAULT, CompileOptions, Executable, find_backend
from xlabench.core import ElementType, EvaluationError, Value
from xlabench.core.nesting import leaves
from xlabench.evaluator import Interpreter
from xlabench.investigate.nan.taint import Taint
from xlabench.ir import Node
from xlabench.ops import Site
from xlabench.ops.numeric import widen
from xlabench.ops.record import NumpyRule
from xlabench.text import parse

_WORK_IN_THE_EVALUATOR, _WORK_OF_AN_INSTRUCTION = 1e8, 2e4
"""In bytes accessed. A loop is traced for about as long as it would take to compile."""
_SAMPLES_IN_A_DOUBLING = 24

_ADVANCE = """
stub.condition {{ p = {state} parameter(0)  ROOT c = pred[] constant(false) }}
stub.body {{ ROOT p = {state} parameter(0) }}
advance.condition {{
  p = (s64[], {state}) parameter(0)  zero = s64[] constant(0)
  left = pred[] compare(p#0, zero), direction=GT
  more = pred[] call(p#1), to_apply=stub.condition
  ROOT both = pred[] and(left, more) }}
advance.body {{
  p = (s64[], {state}) parameter(0)  one = s64[] constant(1)
  next = {state} call(p#1), to_apply=stub.body
  ROOT t = (s64[], {state}) tuple(s64[] subtract(p#0, one), next) }}
ENTRY advance.main {{
  count = s64[] parameter(0)  state = {state} parameter(1)
  start = (s64[], {state}) tuple(count, state)
  ROOT loop = (s64[], {state}) while(start), condition=advance.condition, body=advance.body
}}"""

Samples = dict[int, list[float]]
"""By iteration, the largest magnitude in each array of a state."""


class FastForward(Interpreter):
    """Notes how the state of each outermost loop grows. If it `may_skip`, a long loop's iterations run unseen."""

    def __init__(self, *arguments: Any, may_skip: bool, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.samples: dict[str, Samples] = {}
        """By the loop's body."""
        self._native: dict[str, Executable] = {}
        self._may_skip = may_skip and self.options.device_count == 1

    def _execute(self, node: Node, site: Site, rule: NumpyRule, operands: Sequence[Value]) -> Value:
        if node.opcode == "while":
            return super()._execute(node, site, lambda site, state: self._loop(node, state), operands)
        return super()._execute(node, site, rule, operands)

    def _loop(self, node: Node, state: Value) -> Value:
        is_outermost = all(frame.iteration is None for frame in self._stack)
        samples: Samples = {}
        if is_outermost and node.attrs["body"] not in self.samples:
            self.samples[node.attrs["body"]] = samples
        iteration, seen = 0, _specials(state)
        while self.call(node.attrs["condition"], state, iteration=iteration):
            if iteration == self.options.max_loop_iterations:
                raise EvaluationError(f"the loop ran past max_loop_iterations={iteration}")
            if is_outermost:
                samples[iteration] = _largest(state)
            count, state = self._skip(node, state, iteration, seen)
            if not count:
                count, state = 1, self.call(node.attrs["body"], state, iteration=iteration)
                seen |= _specials(state)
            iteration += count
        return state

    @cached_property
    def _weights(self) -> dict[str, float]:
        """The work of tracing one iteration of each loop, by its body."""
        module, works, weights = self.module, cost(self.module).by_path, dict[str, float]()
        for name, body in module.bodies.items():
            accessed = sum(works[f"{name}/{node.name}"].bytes_accessed for node in body.nodes)
            called = sum(weights[callee] for callee in body.callees)
            weights[name] = accessed + called + _WORK_OF_AN_INSTRUCTION * len(body.nodes)
        return weights

    def _skip(self, node: Node, state: Value, iteration: int, seen: set[tuple[int, bool]]) -> tuple[int, Value]:
        """Run some iterations unseen, and say how many."""
        is_long = self._may_skip and iteration * self._weights[node.attrs["body"]] > _WORK_IN_THE_EVALUATOR
        if not is_long or self.module.has_side_effect(node):
            return 0, state
        count = iteration // _SAMPLES_IN_A_DOUBLING + 1
        if self.options.max_loop_iterations is not None:
            count = min(count, self.options.max_loop_iterations - iteration)
        while count:
            left, later = self._advance(node)(count, state).value
            if _specials(later) <= seen:
                if isinstance(self.observer, Taint):
                    self.observer.carry(state, later)
                return count - int(left), later
            count //= 2
        return 0, state

    def _advance(self, node: Node) -> Executable:
        """A program that runs at most some iterations of a loop, and gives how many were left and the state."""
        if node.attrs["body"] not in self._native:
            template = parse(_ADVANCE.format(state=node.shape))
            names = {"stub.condition": node.attrs["condition"], "stub.body": node.attrs["body"]}
            bodies = dict(self.module.bodies)
            for name, body in template.bodies.items():
                if name not in names:
                    nodes = tuple(each.with_callees(lambda callee: names.get(callee, callee)) for each in body.nodes)
                    bodies[name] = replace(body, nodes=nodes)
            module = replace(template, bodies=bodies, frames=self.module.frames)
            module = module.with_bodies({name: bodies[name] for name in module.reachable})
            self._native[node.attrs["body"]] = find_backend(DEFAULT).compile(module, CompileOptions(), self.options)
        return self._native[node.attrs["body"]]


def _floats(state: Value) -> list[tuple[int, np.ndarray]]:
    return [(n, widen(leaf)) for n, leaf in enumerate(leaves(state)) if ElementType.of(leaf.dtype).is_float]


def _specials(state: Value) -> set[tuple[int, bool]]:
    """Each array that has a NaN, with True, and each that has an infinity, with False."""
    flawed = [(number, leaf) for number, leaf in _floats(state) if not np.isfinite(leaf).all()]
    return {(n, nan) for n, leaf in flawed for nan in (True, False) if (np.isnan if nan else np.isinf)(leaf).any()}


def _largest(state: Value) -> list[float]:
    sizes = [np.nan] * len(leaves(state))
    for number, leaf in _floats(state):
        sizes[number] = float(np.abs(leaf).max(initial=0))
    return sizes
