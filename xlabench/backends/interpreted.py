"""An executable that runs in the evaluator."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from xlabench.analysis.executions import kernels_in
from xlabench.backends.executable import Executable, Sample
from xlabench.backends.options import CompileOptions
from xlabench.core import Literal, Value
from xlabench.evaluator import Frame, Run, RunOptions, execute
from xlabench.ir import Instruction, Module, Node
from xlabench.ops import Trait


class InterpretedExecutable(Executable):
    """Runs a module in the evaluator. It stands in for any backend where sizes are known only at run time."""

    backend = "evaluator"

    def __init__(self, module: Module, options: CompileOptions, defaults: RunOptions, instead_of: str) -> None:
        super().__init__(module, options, defaults)
        self._stands_in = instead_of != self.backend
        if self._stands_in:
            self._profile_note = (
                f"These are the evaluator's times: the {instead_of} backend runs neither dynamic dimensions "
                "nor several devices."
            )

    def _call(self, arguments: Sequence[Any], options: RunOptions, given_up: frozenset[int]) -> Literal:
        return execute(Run.of(self.module, arguments, options))

    @property
    def fallbacks(self) -> tuple[Instruction, ...]:
        return tuple(self._kernels.values()) if self._stands_in else ()

    @cached_property
    def _kernels(self) -> dict[tuple[str, str], Instruction]:
        return {(each.body.name, each.name): each for each in kernels_in(self.module)}

    def _sample_kernels(self, run: Run) -> list[Sample]:
        seconds: defaultdict[Instruction, float] = defaultdict(float)
        launches: Counter[Instruction] = Counter()
        last = time.perf_counter()

        def observe(stack: Sequence[Frame], node: Node, operands: Sequence[Value], value: Value) -> Value:
            nonlocal last
            now = time.perf_counter()
            # What runs inside a fusion counts towards the fusion, which is seen after it.
            if all(frame.caller is None or frame.caller.has(Trait.CONTROL_FLOW) for frame in stack):
                if instruction := self._kernels.get((stack[-1].body.name, node.name)):
                    seconds[instruction] += now - last
                    launches[instruction] += 1
                last = time.perf_counter()
            return value

        execute(run, lambda device: None if device else observe)
        return [Sample(each, seconds[each], launches[each], self._stands_in) for each in seconds]
