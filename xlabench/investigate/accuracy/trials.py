"""Running forms of one program in other types, and scoring each against the same program in f64."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from xlabench.analysis.cost import cost
from xlabench.backends import DEFAULT, NO_PASSES, REFERENCE, Backend, CompileOptions, find_backend
from xlabench.core import Error, Literal
from xlabench.evaluator import Run
from xlabench.investigate.tolerance import relative_error
from xlabench.ir import Module

Metric = Callable[[Any, Any], Any]

_WORTH_COMPILING = 1e8
_FLOPS_FOR_A_BYTE, _BYTES_FOR_AN_INSTRUCTION = 20, 1e5


def work(module: Module) -> float:
    """A rough measure of a run's time, in bytes accessed."""
    counted = cost(module)
    overhead = module.instruction_count * _BYTES_FOR_AN_INSTRUCTION
    return counted.bytes_accessed + counted.flops / _FLOPS_FOR_A_BYTE + overhead


def strict_backend(module: Module) -> Backend:
    """Without passes, native code rounds as the evaluator does. A small program is done before it would be compiled."""
    return find_backend(DEFAULT if work(module) > _WORTH_COMPILING else REFERENCE)


def with_root_sharding(module: Module, original: Module) -> Module:
    """A partitioned module's result is put together by the sharding of its root, which a conversion may now be."""
    body, sharding = module.entry_body, original.entry.root.node.sharding
    if body[body.root].sharding == sharding:
        return module
    nodes = tuple(node._replace(sharding=sharding) if node.name == body.root else node for node in body.nodes)
    return module.with_bodies({**module.bodies, body.name: replace(body, nodes=nodes)})


@dataclass(frozen=True, eq=False)
class Trials:
    run: Run
    reference: Literal
    backend: Backend | None
    """None for strict arithmetic."""
    metric: Metric | None

    def result(self, module: Module) -> Literal:
        backend = self.backend or strict_backend(self.run.module)
        run = self.run.on(module)
        return backend.compile(module, CompileOptions() if self.backend else NO_PASSES, run.options).run(run)

    def score(self, result: Literal) -> float:
        if self.metric is None:
            return relative_error(result.value, self.reference.value)
        score = self.metric(result.tree, self.reference.tree)
        try:
            return math.inf if math.isnan(float(score)) else abs(float(score))
        except (TypeError, ValueError):
            raise Error(f"metric must give one number, not {type(score).__name__}") from None
