"""The search for what must stay in f32.

Errors mask each other: a wide divide gains nothing while the subtract after it rounds its operands. So the search
starts with everything wide, where each instruction's harm shows on its own, and narrows the most harmless first.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xlabench.analysis.rollup import merged_scopes
from xlabench.backends.units import error_text, text_table
from xlabench.core import ElementType, plural
from xlabench.evaluator import Run
from xlabench.investigate.accuracy.trials import Trials, with_root_sharding, work
from xlabench.investigate.finding import Finding, LazyMapping, WorkbenchCall
from xlabench.investigate.progress import Progress, progress_bar
from xlabench.investigate.tolerance import checked_tolerance
from xlabench.ir import Instruction, Module, Source
from xlabench.passes import LowerPrecision

_FEWEST_RUNS, _MOST_RUNS, _WORK_OF_ALL_RUNS = 18, 1500, 2e10
_ONE_BY_ONE = 12

Paths = frozenset[str]


class KeptLine(NamedTuple):
    """An edit to the user's program: compute this line, or some of its ops, in f32 in these scopes."""

    source: Source | None
    text: str
    ops: tuple[str, ...]
    """JAX's names for them, or else their opcodes."""
    scopes: tuple[str, ...]
    """With repeated layers merged."""
    instructions: tuple[Instruction, ...]

    @staticmethod
    def of(group: Sequence[Instruction]) -> KeptLine:
        ops = dict.fromkeys(each.node.metadata.op_name.rpartition("/")[2] or each.opcode for each in group)
        scopes = merged_scopes(each.scope for each in group if each.scope)
        return KeptLine(group[0].source, group[0].source_text, tuple(ops), tuple(scopes), tuple(group))


@dataclass(frozen=True, eq=False, repr=False)
class KeepF32(Finding):
    """Instructions to keep wide."""

    run: Run
    dtype: ElementType
    tolerance: float
    instructions: tuple[Instruction, ...]
    error: float
    module: Module
    """Narrow except for those instructions, with the original signature."""
    all_narrow_error: float
    error_without: Mapping[str, float]
    """The error if one of `names` were narrow too."""
    candidate_count: int
    runs: int
    is_minimal: bool
    """Whether the search went on until none of them could be narrowed. It stops sooner on a large program."""
    has_metric: bool = False

    @property
    def scopes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (each.scope for each in self.instructions))))

    @property
    def lines(self) -> tuple[KeptLine, ...]:
        groups: dict[Hashable, list[Instruction]] = {}
        for each in self.instructions:
            groups.setdefault(each.source or each, []).append(each)
        return tuple(KeptLine.of(group) for group in groups.values())

    def text(self, error: float) -> str:
        return f"{error:.3g}" if self.has_metric else error_text(error)

    @property
    def names(self) -> tuple[str, ...]:
        """As `LowerPrecision(keep=...)` takes them: with the computation only where a name alone is ambiguous."""
        return tuple(map(_shortest_name, self.instructions))

    @property
    def reachable(self) -> bool:
        """If not, `names` is every instruction and `error` is that of f32."""
        return self.error <= self.tolerance

    @property
    def verdict(self) -> str:
        error, tolerance = self.text(self.error), self.text(self.tolerance)
        if not self.reachable:
            return f"a tolerance of {tolerance} is unreachable: with everything in f32 the result is off by {error}"
        if not self.instructions:
            return f"nothing needs f32: all in {self.dtype} the result is off by {error}, within {tolerance}"
        kept = f"{len(self.instructions):,} of {self.candidate_count:,} instructions"
        fall = f"from {self.text(self.all_narrow_error)} to {error}"
        stopped = "" if self.is_minimal else f"; fewer may do, as the search stopped after {plural(self.runs, 'run')}"
        return f"with {kept} in f32 the error falls {fall}, within {tolerance}{stopped}"

    def workbench(self) -> WorkbenchCall:
        selected = self.instructions[0].path if self.instructions else None
        stages = {f"{self.dtype} and f32": self.module}
        return WorkbenchCall.of(self.run, stages=stages, tab="graph", color="type", selected=selected)

    def __repr__(self) -> str:
        if not self.reachable or not self.instructions:
            return self.verdict
        rows = [
            (line.source or f"%{line.instructions[0].name}", ", ".join(line.ops), ", ".join(line.scopes), line.text)
            for line in self.lines
        ]
        return f"{self.verdict}\n{text_table(('keep in f32', 'its ops', 'in' if self.scopes else '', ''), rows)}"


def _shortest_name(instruction: Instruction) -> str:
    homes = sum(instruction.name in body.by_name for body in instruction.module.bodies.values())
    return instruction.name if homes == 1 else instruction.path


def search(
    trials: Trials,
    module: Module,
    dtype: ElementType,
    own_errors: Mapping[str, float],
    all_narrow: float,
    tolerance: float,
) -> KeepF32:
    """`module` is the run's, in f32. `own_errors` say what to try first where runs are dear."""
    tolerance = checked_tolerance(tolerance)
    candidates = {each.path: each for each in LowerPrecision.candidates(module)}

    def lowered(kept: Paths) -> Module:
        return with_root_sharding(LowerPrecision(dtype, tuple(sorted(kept)))(module), module)

    errors: dict[Paths, float] = {frozenset(): all_narrow}

    def measure(kept: Paths) -> float:
        if kept not in errors:
            errors[kept] = trials.score(trials.result(lowered(kept)))
        return errors[kept]

    allowed = int(min(max(_WORK_OF_ALL_RUNS / work(module), _FEWEST_RUNS), _MOST_RUNS))
    kept, is_minimal = frozenset[str](), True
    if all_narrow > tolerance and measure(kept := frozenset(candidates)) <= tolerance:
        with progress_bar(f"Narrowing {module.name}") as progress:
            narrowing = _Narrowing(kept, measure, errors, own_errors, tolerance, allowed, progress)
            is_minimal = False
            with contextlib.suppress(KeyboardInterrupt, _OutOfRuns):
                for key in _levels(list(candidates.values())):
                    narrowing.narrow(key)
                is_minimal = True
        kept = narrowing.kept
    instructions = tuple(each for path, each in candidates.items() if path in kept)
    names = {_shortest_name(each): each.path for each in instructions if errors[kept] <= tolerance}
    error_without = LazyMapping(names, lambda path: measure(kept - {path}))  # Each takes a run.
    figures = errors[kept], lowered(kept), all_narrow, error_without, len(candidates), len(errors)
    return KeepF32(trials.run, dtype, tolerance, instructions, *figures, is_minimal, trials.metric is not None)


def _levels(candidates: Sequence[Instruction]) -> list[Mapping[str, Hashable]]:
    """Ever finer groups: a line, an op of that line in all layers, that op in one scope, and an instruction."""
    seen: Counter[Hashable] = Counter()
    lines, ops, scoped = {}, {}, {}
    for each in candidates:
        lines[each.path] = line = each.source or each.scope or each.path
        seen[line, each.scope, each.opcode] += 1
        ops[each.path] = line, each.opcode, seen[line, each.scope, each.opcode] if each.scope else each.metadata.frame
        scoped[each.path] = ops[each.path], each.scope
    return [lines, ops, scoped, {path: path for path in lines}]


class _OutOfRuns(Exception):
    pass


@dataclass
class _Narrowing:
    kept: Paths
    """Always a set that meets the tolerance."""
    measure: Callable[[Paths], float]
    errors: Mapping[Paths, float]
    own_errors: Mapping[str, float]
    tolerance: float
    allowed: int
    progress: Progress

    def narrow(self, keys: Mapping[str, Hashable]) -> None:
        """Until no group can be narrowed."""
        while True:
            members: dict[Hashable, set[str]] = {}
            for path in keys:
                if path in self.kept:
                    members.setdefault(keys[path], set()).add(path)
            groups, before = [frozenset(group) for group in members.values()], self.kept
            if len(groups) * max(_ONE_BY_ONE / 2, math.log2(len(groups) + 1)) <= self.allowed - len(self.errors):
                self._by_measure(groups)
            else:
                self._by_own_error(
                    sorted(groups, key=lambda group: max(self.own_errors.get(path, 0) for path in group))
                )
            if self.kept == before:
                return

    def _by_measure(self, groups: list[Paths]) -> None:
        """Measures what narrowing each group would cost, and narrows up to half of them."""
        groups.sort(key=lambda group: self._error(self.kept - group))
        count = len(groups) // 2 if len(groups) > _ONE_BY_ONE else 1
        while count and not self._attempt(groups[:count]):
            count //= 2

    def _by_own_error(self, groups: list[Paths]) -> None:
        """Tries all but the most harmful at once, and halves what fails."""
        pending = [groups[-1:], groups[:-1]]
        while pending:
            some = pending.pop()
            if some and not self._attempt(some) and len(some) > 1:
                cut = max(len(some) * 3 // 4, 1)
                pending += [some[cut:], some[:cut]]

    def _attempt(self, groups: Sequence[Paths]) -> bool:
        rest = self.kept.difference(itertools.chain(*groups))
        if suffices := self._error(rest) <= self.tolerance:
            self.kept = rest
        return suffices

    def _error(self, kept: Paths) -> float:
        if kept not in self.errors and len(self.errors) >= self.allowed:
            raise _OutOfRuns
        self.progress(len(self.errors), self.allowed)
        return self.measure(kept)
