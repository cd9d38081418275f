"""What a narrow float type costs each instruction."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import DTypeLike

from xlabench.analysis.rollup import RolledUp, merged_scopes
from xlabench.backends import REFERENCE, Backend, find_backend
from xlabench.backends.units import error_text, text_table
from xlabench.core import ElementType, Error, Literal, plural
from xlabench.evaluator import Run
from xlabench.investigate.accuracy.masks import with_narrow_masks
from xlabench.investigate.accuracy.meter import Errors, Meter, combined
from xlabench.investigate.accuracy.mixed_precision import KeepF32, search
from xlabench.investigate.accuracy.trials import Metric, Trials, strict_backend, with_root_sharding
from xlabench.investigate.finding import Finding, WorkbenchCall, name_and_line, seeded_run
from xlabench.investigate.surgery import flatten_call_graph
from xlabench.investigate.tolerance import difference_text
from xlabench.investigate.widening import widened
from xlabench.ir import Instruction, Module, Source
from xlabench.ops import Trait
from xlabench.ops.numeric import widen
from xlabench.ops.options import RunKeywords
from xlabench.passes import LowerPrecision
from xlabench.passes.element_types import narrow_float
from xlabench.passes.retyping import types_in

_F32, _F64 = ElementType.F32, ElementType.F64
_NARROWER_THAN_F64 = frozenset(each for each in ElementType if each.is_float and each.bits <= 32)
_LINES_SHOWN = 12


class LineErrors(NamedTuple):
    """The instructions of one source line, with their worst errors and the sums of their counts."""

    source: Source | None
    instructions: tuple[Errors, ...]
    own: float
    inherited: float
    total: float
    overflows: int
    underflows: int

    @property
    def scopes(self) -> list[str]:
        """With repeated layers merged."""
        return merged_scopes(filter(None, (each.instruction.scope for each in self.instructions)))


@dataclass(frozen=True, eq=False, repr=False)
class Precision(RolledUp[float], Finding):
    """A run in a narrow type against one in f64. `report["name"]` is one instruction's errors."""

    trials: Trials
    given: Module
    dtype: ElementType | None
    module: Module
    """The program with everything narrow."""
    error: float
    """The relative L2 error of its result, or the metric."""
    result: Literal
    by_path: Mapping[str, Errors]
    devices: Mapping[str, int]
    """Of several devices, the one on which each instruction's own error is worst."""

    @property
    def run(self) -> Run:
        return self.trials.run

    @property
    def reference(self) -> Literal:
        return self.trials.reference

    @property
    def instructions(self) -> tuple[Errors, ...]:
        """Those that compute something, in the order in which they first ran."""
        return tuple(self.by_path.values())

    def __getitem__(self, key: str | Instruction) -> Errors:
        instruction = (self.given if key in self.given else self.run.module)[key]
        if instruction.path not in self.by_path:
            raise Error(f"%{instruction.name} has no error of its own: it did not run, or rounds nothing")
        return self.by_path[instruction.path]

    def figures(self) -> list[tuple[Instruction, float]]:
        """Each instruction's own error."""
        return [(each.instruction, each.own) for each in self.instructions]

    @staticmethod
    def combined(figures: Iterable[float]) -> float:
        return max(figures)

    @property
    def lines(self) -> tuple[LineErrors, ...]:
        """By source line: overflows first, then the largest own error. An instruction that has no line stands alone."""
        groups: dict[Hashable, list[Errors]] = {}
        for each in self.instructions:
            source = each.instruction.source
            groups.setdefault(source[:2] if source else each.instruction, []).append(each)
        lines = [LineErrors(rows[0].instruction.source, tuple(rows), *combined(rows)) for rows in groups.values()]
        return tuple(sorted(lines, key=lambda line: (not line.overflows, -line.own)))

    @property
    def warnings(self) -> list[str]:
        """What the error alone would not tell."""
        found = []
        first = next((each for each in self.instructions if each.overflows), None)
        if first and not _count(self.result, finite=False):
            count = plural(sum(each.overflows for each in self.instructions), "value")
            found.append(f"overflows leave no NaN in the result: {count}, first in {name_and_line(first.instruction)}")
        if count_in_f64 := _count(self.reference, finite=False):
            found.append(f"the result has {plural(count_in_f64, 'element')} NaN or infinite in f64 too, left out here")
        if self.error and len(self.result.leaves()) > 1:
            found.append(f"the worst array: {difference_text(self.result, self.reference)}")
        if self.devices:
            worst = max(self.instructions, key=lambda each: each.own).instruction
            found.append(f"the largest own error, of %{worst.name}, is on device {self.devices.get(worst.path, 0)}")
        return found

    def keep_f32(self, tolerance: float) -> KeepF32:
        """Search for a few lines and instructions to keep in f32, so that the error meets a tolerance.

        Interrupting it gives the best answer so far.
        """
        if self.dtype is None:
            raise Error('keep_f32 needs a narrow type to lower the rest to, as in xb.precision(..., dtype="bf16")')
        own = {path: each.own for path, each in self.by_path.items()}
        return search(self.trials, _in_f32(self.run.module, self.dtype), self.dtype, own, self.error, tolerance)

    @property
    def title(self) -> str:
        where = f" on {self.trials.backend.name}" if self.trials.backend else ""
        return f"{self.run.module.name} {f'in {self.dtype}' if self.dtype else 'as written'}{where}"

    @property
    def verdict(self) -> str:
        if self.trials.metric:
            return f"the metric is {self.error:.3g}"
        return f"the result is off by {error_text(self.error)}"

    def workbench(self) -> WorkbenchCall:
        worst = max(self.instructions, key=lambda each: each.own).instruction.path if self.by_path else None
        stages = {str(self.dtype): self.module} if self.dtype else {}
        return WorkbenchCall.of(self.run, stages=stages, tab="graph", color="error", selected=worst)

    def __repr__(self) -> str:
        columns, rows = ("line", "worst", "own", "inherited", "total", "overflows", "underflows", ""), []
        for line in self.lines:
            worst = max(line.instructions, key=lambda each: each.own).instruction
            errors = map(error_text, (line.own, line.inherited, line.total))
            rows.append((line.source or "", worst.name, *errors, line.overflows, line.underflows, worst.scope))
        return "\n".join([f"{self.title}: {self.verdict}", *self.warnings, text_table(columns, rows, _LINES_SHOWN)])


def precision(
    module: Module,
    *arguments: Any,
    dtype: DTypeLike | None = "bf16",
    backend: str | None = None,
    metric: Metric | None = None,
    **options: Unpack[RunKeywords],
) -> Precision:
    """Measure what casting a program to a narrow float type costs, against a run in f64.

    Args:
        module: The program.
        *arguments: By default, seeded random ones.
        dtype: The type for all f32 arithmetic, but for means and variances, which JAX keeps wide. None measures the
            module as it is written.
        backend: Whose arithmetic to follow. None is strict arithmetic, in which each instruction rounds.
        metric: `fn(result, reference)` of the two results' pytrees, for a number in place of the relative L2 error.
        **options: The keywords of `evaluate`.

    Returns:
        A report with the result's `.error`, the errors of its `.lines`, `.by_scope()` and `.keep_f32(tolerance)`.

    Example:
        >>> centre = xb.computation("f32[64]")(lambda x: x - x.sum() / 64)
        >>> report = xb.precision(centre, 40 + np.linspace(-1, 1, 64))
        >>> [each.opcode for each in report.keep_f32(0.01).instructions]
        ['subtract']
    """
    if metric is not None and not callable(metric):
        raise Error(f"metric is a function of the result and the reference, not {type(metric).__name__}")
    chosen, narrow = None if backend is None else find_backend(backend), None if dtype is None else narrow_float(dtype)
    run = seeded_run(module, arguments, options).partitioned()
    flat = flatten_call_graph(given := run.module)
    run = run.on(with_narrow_masks(flat, narrow) if narrow else flat)
    meter, lowered = _meter(run, narrow)
    reference, result = meter.measure(_wide_backend(run.module), lambda: chosen or strict_backend(run.module))
    if _count(reference, finite=False) and not _count(reference, finite=True):
        raise Error(f"{module.name} gives only NaNs and infinities even in f64, so it has no error; try xb.first_nan")
    trials = Trials(run, reference, chosen, metric)
    if chosen:  # Watching an instruction makes it round.
        result = trials.result(lowered)
    devices = meter.devices if run.device_options.device_count > 1 else {}
    return Precision(trials, given, narrow, lowered, trials.score(result), result, meter.errors, devices)


def instruction_errors(run: Run) -> dict[str, Errors]:
    """Of a module as it is written, by path. A fusion or a call has the worst of what is inside it."""
    meter, _ = _meter(run, None)
    meter.measure(_wide_backend(run.module), lambda: strict_backend(run.module))
    errors = dict(meter.errors)
    for each in run.module.instructions:
        inside = each.called_computations[0].instructions if each.node.has(Trait.CALLS) else ()
        if rows := [errors[inner.path] for inner in inside if inner.path in errors]:
            errors[each.path] = Errors(each, *combined(rows))
    return errors


def _meter(run: Run, narrow: ElementType | None) -> tuple[Meter, Module]:
    module = run.module
    in_f32 = _in_f32(module, narrow) if narrow else widened(module, _NARROWER_THAN_F64, _F32)
    if not (candidates := LowerPrecision.candidates(in_f32, cast=narrow is not None)):
        raise Error(f"{module.name} computes nothing in f32 or {narrow or 'a narrower float type'}")
    lowered = with_root_sharding(LowerPrecision(narrow)(in_f32), module) if narrow else module
    wide = widened(module, {_F32, narrow} if narrow else _NARROWER_THAN_F64, _F64, wide_result=True)
    wide = with_root_sharding(wide, module)
    measured = [module[each] for each in candidates if all(each in form for form in (module, lowered, wide))]
    return Meter(run, measured, wide, lowered, narrow), lowered


def _wide_backend(module: Module) -> Backend:
    """NumPy is about as quick in f64 as native code, but for loops."""
    has_loops = any(node.opcode == "while" for node in module.nodes)
    return strict_backend(module) if has_loops else find_backend(REFERENCE)


def _in_f32(module: Module, dtype: ElementType) -> Module:
    """What is already narrow is made wide first, so that it can be kept so."""
    nodes = (node for name in module.reachable for node in module.bodies[name].nodes)
    return widened(module, {dtype}, _F32) if dtype in types_in(*(node.shape for node in nodes)) else module


def _count(result: Literal, *, finite: bool) -> int:
    """Of its floats."""
    floats = (widen(leaf) for leaf in result.leaves())
    return sum(int(np.count_nonzero(np.isfinite(leaf) == finite)) for leaf in floats if leaf.dtype.kind in "fc")
