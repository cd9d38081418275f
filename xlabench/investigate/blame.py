"""Which pass changed the result."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Unpack

from xlabench.analysis.diff import Diff, diff
from xlabench.backends import CompileOptions, backend_for, trace
from xlabench.backends.units import error_text
from xlabench.core import Error, Literal
from xlabench.evaluator import Run, execute
from xlabench.investigate.finding import Finding, WorkbenchCall, name_and_line, seeded_run
from xlabench.investigate.tolerance import difference_text, tolerance_for, worst_error
from xlabench.ir import Instruction, Module
from xlabench.ops import Trait
from xlabench.ops.options import RunKeywords
from xlabench.passes.pipeline import TARGETS, PassSpec, resolve
from xlabench.passes.rewrite import LABELS, Rule, RulePass
from xlabench.passes.stages import Stage, run_pass


class StepError(NamedTuple):
    """A pass that changed the module, and how far the result then was from the original's."""

    name: str
    pass_name: str
    error: float


@dataclass(frozen=True, eq=False, repr=False)
class Blame(Finding):
    """The first pass after which the result is beyond the tolerance."""

    run: Run
    tolerance: float
    steps: tuple[StepError, ...]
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
        """Its stage's name, such as `dce#2`."""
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
        old, new = (trace(each, *self.run.arguments, **self.run.options.keywords) for each in (self.before, self.after))
        for each in old:
            twin = self.diff.counterpart(each)
            if each.node.has(Trait.GENERATED):  # A rule that folds constants may leave one with another value.
                continue
            if twin is None or twin not in new or not twin.shape.compatible(each.shape, ignore_precision=True):
                continue
            pairs = zip(new.history(twin), old.history(each))
            if any(worst_error(a.value, b.value) > self.tolerance for a, b in pairs):
                replaced = (x for x in each.operands if self.diff.counterpart(x) is None)
                return next((x for x in replaced if not x.node.has(Trait.GENERATED)), each)
        root = self.before.entry.root
        return root if self.diff.counterpart(root) is None else None

    @property
    def effect(self) -> str:
        if self.actual is None:
            return f"leaves a module that does not run: {self.problem}"
        where = difference_text(self.actual, self.expected)
        if math.isinf(self.error):
            return f"changes a value outright: {where}"
        moved = f"moves the result by {error_text(self.error)}, beyond the tolerance of {error_text(self.tolerance)}"
        return f"{moved}: {where}" if self.expected.shape.is_tuple else moved

    def workbench(self) -> WorkbenchCall:
        return WorkbenchCall.of(self.run.on(self.before), stages={self.step: self.after}, diff="stage")

    def __repr__(self) -> str:
        rule = f", by its rule {self.rule}," if self.rule not in (None, self.pass_name) else ""
        where = f"\nfirst at {name_and_line(self.instruction)}" if self.instruction else ""
        return f"{self.step}{rule} {self.effect}{where}\n{self.diff!r}"


def blame_pass(
    module: Module,
    *arguments: Any,
    passes: Iterable[PassSpec] | PassSpec | None = None,
    tolerance: float | None = None,
    target: str = TARGETS[0],
    **options: Unpack[RunKeywords],
) -> Blame | None:
    """Find the first pass, and rule, after which the evaluator's result moves.

    Args:
        module: The program.
        *arguments: By default, seeded random ones.
        passes, target: As for `optimize`.
        tolerance: The relative L2 error that each array of the result may have. By default it is 1e-4, or four
            rounding steps of a 16-bit float type that the module uses.
        **options: The keywords of `evaluate`.

    Returns:
        The `.pass_name`, `.rule` and `.instruction` at fault, or None if no pass moves the result.

    Example:
        >>> module = xb.computation("f32[]")(lambda x: xb.hlo.log(xb.hlo.exponential(x)))
        >>> xb.blame_pass(module, 100, passes=["algsimp(unsafe=True)"]).rule
        'log-of-exp'
    """
    run, chosen = seeded_run(module, arguments, options), CompileOptions(tuple(resolve(passes, target)))
    return blame_stage(run, backend_for(target).stages(module, chosen), tolerance)


def blame_stage(run: Run, stages: Sequence[Stage], tolerance: float | None, *, lenient: bool = False) -> Blame | None:
    """The first stage whose result in the evaluator is not that of the run.

    A stage that cannot run is to blame, unless `lenient`: between two of XLA's passes a module need not be valid.
    """
    tolerance, expected = tolerance_for(run.module, tolerance), execute(run)

    def has_moved(module: Module) -> bool:
        return _outcome(run.on(module), expected)[0] > tolerance

    before, steps = run.module, list[StepError]()
    for stage in (stage for stage in stages[1:] if not stage.is_idle):
        try:
            error = worst_error(execute(run.on(stage.module)).value, expected.value)
        except Error as problem:
            if lenient and stage is stages[-1]:
                raise Error(f"no step that can run changes the result, but {stage.name} cannot: {problem}") from None
            if lenient:
                continue
            error = math.inf
        steps.append(StepError(stage.name, stage.pass_name, error))
        if error > tolerance:
            after, rules = _guilty_rules(stage, before, has_moved)
            _, actual, why_not = _outcome(run.on(after), expected)
            return Blame(run, tolerance, tuple(steps), before, after, expected, actual, why_not, rules)
        before = stage.module
    return None


def _outcome(run: Run, expected: Literal) -> tuple[float, Literal | None, str]:
    """Its error, and its result or else why it has none."""
    try:
        actual = execute(run)
    except Error as error:
        return math.inf, None, str(error)
    return worst_error(actual.value, expected.value), actual, ""


def _guilty_rules(stage: Stage, before: Module, has_moved: Callable[[Module], bool]) -> tuple[Module, tuple[Rule, ...]]:
    """Switches off each rule that the change does not need, the safest first."""
    step, after, fired = stage.step, stage.module, stage.rules
    if not isinstance(step, RulePass):
        return after, ()
    suspects = sorted((rule for rule in step.rules if rule.name in fired), key=lambda rule: LABELS.index(rule.label))
    step, guilty = step.without(*(rule.name for rule in step.active_rules if rule.name not in fired)), []
    for rule in suspects:
        fewer = step.without(rule.name)
        if has_moved(without := run_pass(fewer, before).module):
            step, after = fewer, without
        else:
            guilty.append(rule)
    return after, tuple(reversed(guilty))
