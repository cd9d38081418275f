"""One module on two backends: layouts, fusions, memory, time and values."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Unpack

from xlabench.analysis.executions import kernels_in
from xlabench.backends import DEFAULT, XLA, Backend, CompileOptions, Executable, find_backend
from xlabench.backends.api import compile_options
from xlabench.backends.backend import Estimate
from xlabench.backends.memory_report import Memory
from xlabench.backends.options import CompileKeywords, split_keywords
from xlabench.backends.timing import Timing, check_seconds
from xlabench.backends.units import bytes_text, error_text, seconds_text, text_table
from xlabench.core import Error, Literal
from xlabench.evaluator import Run
from xlabench.investigate.clock import timed
from xlabench.investigate.divergence import Divergence, divergence
from xlabench.investigate.finding import Finding, WorkbenchCall, line_of, seeded_run
from xlabench.investigate.tolerance import difference_text, tolerance_for, worst_error
from xlabench.ir import Instruction, Module, Source
from xlabench.ops import Trait


@dataclass(frozen=True, eq=False)
class Side:
    """What one backend makes of a module."""

    backend: str
    memory: Memory
    time: Timing | None
    """Measured. None where the device is not there."""
    estimate: Estimate | None
    result: Literal | None
    executable: Executable | None = None

    @property
    def module(self) -> Module:
        return self.memory.module

    @cached_property
    def kernels(self) -> list[Instruction]:
        return kernels_in(self.module)

    @property
    def figures(self) -> dict[str, str]:
        copies = [each for each in self.kernels if _only_moves(each)]
        time = repr(self.time) if self.time else ""
        if self.estimate:
            time = f"an estimated {seconds_text(self.estimate.seconds)} on the {self.estimate.card.name}"
        return {
            "kernels": f"{len(self.kernels):,}",
            "fusions": f"{sum(bool(each.fused_instructions) for each in self.kernels):,}",
            "copies and transposes": f"{len(copies):,}",
            "peak memory": bytes_text(self.memory.peak_bytes),
            "temporaries": bytes_text(self.memory.temp_bytes),
            "time": time,
        }


class LineLayouts(NamedTuple):
    """The dots and convolutions of one line, each by the layouts of its operands and its result on either side."""

    source: Source | None
    first: tuple[str, ...]
    second: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class BackendComparison(Finding):
    """The same module on two backends."""

    module: Module
    first: Side
    second: Side
    tolerance: float
    run: Run | None
    """None if the values were not compared."""

    @cached_property
    def error(self) -> float | None:
        """The relative L2 error of the first's array that differs most from the second's."""
        ours, theirs = self.first.result, self.second.result
        return None if ours is None or theirs is None else worst_error(ours.value, theirs.value)

    @property
    def agrees(self) -> bool | None:
        return None if self.error is None else self.error <= self.tolerance

    @cached_property
    def first_difference(self) -> Divergence | None:
        """Where they disagree: the first `.instruction` that differs, and `.because` of what."""
        executables = [side.executable for side in (self.first, self.second) if side.executable]
        return divergence(self.run, executables, self.tolerance) if self.run and self.agrees is False else None

    @property
    def speedup(self) -> float | None:
        """The second's median time over the first's, if both were measured: above 1, the first is faster."""
        return self.second.time.median / self.first.time.median if self.first.time and self.second.time else None

    @property
    def names(self) -> tuple[str, str]:
        return self.first.backend, self.second.backend

    @property
    def rows(self) -> list[tuple[str, str, str]]:
        """Each figure's name, and its text on either side."""
        first, second = self.first.figures, self.second.figures
        return [(name, first[name], second[name]) for name in first]

    @property
    def verdict(self) -> str:
        first, second, name = self.first, self.second, self.module.name
        if self.error is None or first.result is None or second.result is None:
            return f"{name} on {first.backend} and on {second.backend}"
        verb, side = ("agrees with", "within") if self.agrees else ("differs from", "beyond")
        error = f"an error of {error_text(self.error)}, {side} {error_text(self.tolerance)}"
        if math.isinf(self.error):
            error = difference_text(first.result, second.result)
        elif not self.agrees and second.result.shape.is_tuple:
            error = f"{difference_text(first.result, second.result)}, beyond {error_text(self.tolerance)}"
        return f"{name} on {first.backend} {verb} {second.backend}: {error}"

    def kernels_by_line(self) -> dict[Source | None, tuple[list[Instruction], list[Instruction]]]:
        """Each side's kernels, under the line of the instruction that each ends in."""
        lines: dict[Source | None, tuple[list[Instruction], list[Instruction]]] = defaultdict(lambda: ([], []))
        for number, side in enumerate((self.first, self.second)):
            for kernel in side.kernels:
                lines[line_of(kernel)][number].append(kernel)
        return dict(sorted(lines.items(), key=lambda item: item[0] or Source("~", 0)))

    @cached_property
    def layouts(self) -> list[LineLayouts]:
        lines: dict[Source | None, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
        for number, side in enumerate((self.first, self.second)):
            for each in side.module.instructions:
                if text := product_layouts(each):
                    lines[line_of(each)][number].add(text)
        return [LineLayouts(source, tuple(sorted(a)), tuple(sorted(b))) for source, (a, b) in lines.items()]

    def workbench(self) -> WorkbenchCall:
        if self.run is None:
            return WorkbenchCall(self.module, (), {"backend": self.first.backend})
        return WorkbenchCall.of(self.run, backend=self.first.backend, tab="values")

    def __repr__(self) -> str:
        lines = self.verdict, self.first_difference, text_table(("", *self.names), self.rows)
        return "\n".join(map(str, filter(None, lines)))


def _only_moves(kernel: Instruction) -> bool:
    opcodes = {each.opcode for each in kernel.fused_instructions or [kernel]} - {"parameter", "bitcast"}
    return bool(opcodes) and opcodes <= {"copy", "transpose"}


def product_layouts(instruction: Instruction) -> str | None:
    """Of a convolution, the order in memory of its input, filter and output, as `NHWC OHWI NHWC`. Of a dot, shapes."""
    node = instruction.node
    shapes = [*(each.shape for each in instruction.operands[:2]), next(node.shape.leaves(), ((), node.shape))[1]]
    target = node.attrs.get("custom_call_target", "")
    if dims := node.attrs.get("dim_labels"):
        if "BackwardInput" in target or "BackwardFilter" in target:  # The labels are the forward convolution's.
            shapes = shapes[::-1] if "Input" in target else [shapes[0], shapes[2], shapes[1]]
        roles = (
            {dims.input_batch: "N", dims.input_feature: "C", **dict(zip(dims.input_spatial[::-1], "WHD"))},
            {dims.kernel_output: "O", dims.kernel_input: "I", **dict(zip(dims.kernel_spatial[::-1], "WHD"))},
            {dims.output_batch: "N", dims.output_feature: "C", **dict(zip(dims.output_spatial[::-1], "WHD"))},
        )
        orders = ([names.get(d, "?") for d in each.minor_to_major[::-1]] for names, each in zip(roles, shapes))
        return " ".join(map("".join, orders))
    if node.has(Trait.CONTRACTION) or target.startswith("__cublas"):
        return f"{shapes[0]} · {shapes[1]} → {shapes[-1]}"
    return None


def compare_backends(
    module: Module,
    *arguments: Any,
    backends: Sequence[str | Backend] = (DEFAULT, XLA),
    tolerance: float | None = None,
    seconds: float = 0.3,
    **options: Unpack[CompileKeywords],
) -> BackendComparison:
    """Put one module on two backends side by side: its layouts, fusions, memory, time and values.

    Args:
        module: The program.
        *arguments: By default, seeded random ones. Where a device is not there, values are compared only if given.
        backends: The two, such as `("gpu", "xla-gpu")`.
        tolerance: The relative error up to which the results agree, as for `blame_pass`.
        seconds: About how long to time each for. A device that is not there gives an estimate.
        **options: As for `compile`. Each goes to the backends that take it; `off` is for the second.

    Returns:
        A comparison with a `.first` and a `.second` side, `.layouts`, `.kernels_by_line()`, `.error` and `.speedup`.

    Example:
        >>> xb.compare_backends(xb.computation("f32[64]")(lambda x: x * x + x), seconds=0.01).agrees
        True
    """
    check_seconds(seconds)
    if not isinstance(backends, tuple | list) or len(backends) != 2:
        raise Error(f"backends names two, such as ('cpu', 'xla-cpu'), not {backends!r}")
    running, keywords = split_keywords(options)
    first, second = map(find_backend, backends)
    for_first = {name: value for name, value in keywords.items() if name in first.keywords and name != "off"}
    for_second = {name: value for name, value in keywords.items() if name in second.keywords or name not in for_first}
    pair = [(each, compile_options(module, each, own)) for each, own in ((first, for_first), (second, for_second))]
    is_run = bool(arguments) or not any(backend.why_not_timed() for backend, _ in pair)
    run = seeded_run(module, arguments, running) if is_run else None
    ours, theirs = (_side(module, backend, chosen, run, seconds) for backend, chosen in pair)
    return BackendComparison(module, ours, theirs, tolerance_for(module, tolerance), run)


def _side(module: Module, backend: Backend, options: CompileOptions, run: Run | None, seconds: float) -> Side:
    if run is None or backend.why_unavailable():
        estimate = backend.estimate(module, options) if backend.why_not_timed() else None
        return Side(backend.name, backend.memory(module, options), None, estimate, None)
    executable = backend.compile(run.module, options, run.options)
    result, is_timed = executable.run(run), executable.is_timed and not backend.why_not_timed()
    time = timed(executable, run.arguments, seconds).timing if is_timed else None
    estimate = None if time else backend.estimate(module, options)
    return Side(backend.name, executable.memory, time, estimate, result, executable)
