"""Which pass changed the result."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from xlabench.analysis.diff import Diff, diff
from xlabench.core import Error, Literal
from xlabench.evaluator import trace
from xlabench.investigate.finding import (
    Finding,
    Opening,
    Run,
    difference_text,
    error_text,
    placed,
    tolerance_for,
    worst_error,
)
from xlabench.ir import Instruction, Module
from xlabench.passes import Pass
from xlabench.passes.pipeline import PassSpec, resolve, run_pass, stages
from xlabench.passes.rewrite import LABELS, Rule, RulePass


class Checked(NamedTuple):
    """A pass that changed the module, and how far the result then was from the original's."""

    name: str
    pass_name: str
    error: float


@dataclass(frozen=True, eq=False, repr=False)
class Blame(Finding):
    """The first pass after which the result is beyond the tolerance."""

    run: Run
    tolerance: float
    steps: tuple[Checked, ...]
    """Up to and including the guilty one."""
    before: Module
    after: Module
    """Of a pass made of rules, what the guilty ones alone make."""
    expected: Literal
    actual: Literal | None
    """None if the module no longer runs."""
    problem: str = ""
    """Why not."""
    rules: tuple[Rule, ...] = ()
    """Those that it takes to move the result, the least safe first."""

    @property
    def pass_name(self) -> str:
        return self.steps[-1].pass_name

    @property
    def step(self) -> str:
        """The pass's name, after its number if it is from a dump."""
        return self.steps[-1].name

    @property
    def error(self) -> float:
        return self.steps[-1].error

    @property
    def rule(self) -> str | None:
        """None for a pass that does not name its rules."""
        if self.rules:
            return self.rules[0].name
        touched = (*self.diff.added, *(line.after for line in self.diff.changed if line.after))
        steps = [each.node.origin.steps[-1] for each in touched if each.node.origin and each.node.origin.steps]
        named = {step.rule for step in steps if step.pass_name == self.pass_name and step.rule}
        return named.pop() if len(named) == 1 else None

    @cached_property
    def diff(self) -> Diff:
        return diff(self.before, self.after)

    @cached_property
    def instruction(self) -> Instruction | None:
        """Of `before`, the first instruction whose value moved, or the operand of it that the pass replaced."""
        if self.actual is None:
            return None
        old, new = (trace(each, *self.run.arguments, **self.run.keywords) for each in (self.before, self.after))
        for each in old:
            twin = self.diff.counterpart(each)
            if twin is None or twin not in new or not twin.shape.compatible(each.shape, ignore_precision=True):
                continue
            pairs = zip(new.history(twin), old.history(each))
            if any(worst_error(a.value, b.value) > self.tolerance for a, b in pairs):
                return next((x for x in each.operands if self.diff.counterpart(x) is None), each)
        root = self.before.entry.root
        return root if self.diff.counterpart(root) is None else None

    @property
    def effect(self) -> str:
        if self.actual is None:
            return f"leaves a module that does not run: {self.problem}"
        if math.isinf(self.error):
            return f"changes a value outright: {difference_text(self.actual, self.expected)}"
        return f"moves the result by {error_text(self.error)}, beyond the tolerance of {error_text(self.tolerance)}"

    def workbench(self) -> Opening:
        return self.run._replace(module=self.before).opening(stages={self.step: self.after}, diff="stage")

    def __repr__(self) -> str:
        rule = f", by its rule {self.rule}," if self.rule not in (None, self.pass_name) else ""
        where = f"\nfirst at {placed(self.instruction)}" if self.instruction else ""
        return f"{self.step}{rule} {self.effect}{where}\n{self.diff!r}"


def blame_pass(
    module: Module,
    *arguments: Any,
    passes: Iterable[PassSpec] | PassSpec | None = None,
    tolerance: float | None = None,
    target: str = "cpu",
    **options: Any,
) -> Blame | None:
    """The first pass, and rule, after which the evaluator's result moves beyond a tolerance; None if none does.

    `passes` is as for `optimize`. The tolerance is a relative L2 error for each array of the result: by default 1e-4,
    or four rounding steps of a 16-bit float type that the module uses. Without arguments it takes seeded random ones.
    Other keywords are `evaluate`'s.
    """
    run = Run.of(module, arguments, options)
    judge, before = Judge(run, tolerance), module
    for step, after in stages(module, resolve(passes, target)):
        if after is not before and judge.check(step.name, step.name, after):
            return judge.blame(before, *_guilty_rules(step, before, after, judge.has_moved))
        before = after
    return None


class Judge:
    """Compares later forms of a module with the first."""

    def __init__(self, run: Run, tolerance: float | None) -> None:
        self._run, self._tolerance = run, tolerance_for(run.module, tolerance)
        self._expected = run.result()
        self._steps: list[Checked] = []

    def _error(self, module: Module, *, must_run: bool = False) -> float:
        try:
            return worst_error(self._run.result(module).value, self._expected.value)
        except Error:
            if must_run:
                raise
            return math.inf

    def has_moved(self, module: Module) -> bool:
        return self._error(module) > self._tolerance

    def check(self, name: str, pass_name: str, module: Module, *, must_run: bool = False) -> bool:
        """As `has_moved`, and notes the step. With `must_run`, a module that cannot run raises instead."""
        self._steps.append(Checked(name, pass_name, self._error(module, must_run=must_run)))
        return self._steps[-1].error > self._tolerance

    def blame(self, before: Module, after: Module, rules: tuple[Rule, ...] = ()) -> Blame:
        try:
            actual, problem = self._run.result(after), ""
        except Error as error:
            actual, problem = None, str(error)
        return Blame(
            self._run, self._tolerance, tuple(self._steps), before, after, self._expected, actual, problem, rules
        )


def _guilty_rules(
    step: Pass, before: Module, after: Module, has_moved: Callable[[Module], bool]
) -> tuple[Module, tuple[Rule, ...]]:
    """Switches off each rule that the change does not need, the safest first."""
    if not isinstance(step, RulePass):
        return after, ()
    fired = step.fired(before)
    suspects = sorted((rule for rule in step.rules if rule.name in fired), key=lambda rule: LABELS.index(rule.label))
    step, guilty = step.without(*(rule.name for rule in step.active_rules if rule.name not in fired)), []
    for rule in suspects:
        fewer = step.without(rule.name)
        if has_moved(without := run_pass(fewer, before)):
            step, after = fewer, without
        else:
            guilty.append(rule)
    return after, tuple(reversed(guilty))
