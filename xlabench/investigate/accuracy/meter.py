"""Each instruction's error, from a run in f64 and a narrow one. Of their values it keeps only samples."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from xlabench.backends import NO_PASSES, Backend
from xlabench.core import ElementType, Literal, Shape, Value
from xlabench.core.nesting import leaves
from xlabench.evaluator import Interpreter, Run
from xlabench.investigate.accuracy.sampling import SampledInstruction, sample
from xlabench.investigate.tolerance import relative_error
from xlabench.ir import Instruction, Module
from xlabench.ops import Trait
from xlabench.ops.numeric import compact, rounded, widen
from xlabench.passes.retyping import swapped

_EXECUTIONS_IN_A_DOUBLING = 16
_NOISE = 2.0**40
"""An error of so many ulps leaves 12 of f64's 52 bits."""


class Errors(NamedTuple):
    """Relative L2 errors, each of the execution in which it was worst, and counts over all executions."""

    instruction: Instruction
    own: float = 0
    """What it gives in the narrow type, from exact operands."""
    inherited: float = 0
    """What it would give in the wide type, from the operands that it really got."""
    total: float = 0
    overflows: int = 0
    """Elements that it rounds, of its result or of a wide operand, which are too large for the type."""
    underflows: int = 0
    """Those that are so small that they become zero. In a large array, an estimate from a sample."""


def combined(rows: Iterable[Errors]) -> tuple[float, float, float, int, int]:
    _, own, inherited, total, overflows, underflows = zip(*rows)
    return max(own), max(inherited), max(total), sum(overflows), sum(underflows)


Execution = tuple[str, int, int]
"""An instruction's path, a device, and how often it had run there."""
Measure = Callable[[Instruction, Sequence[Value], Value, Execution | None], Errors]
"""Takes an instruction, its operands, its value, and a key for this execution if it is one that is compared."""


class Meter:
    def __init__(
        self, run: Run, measured: Sequence[Instruction], wide: Module, narrow: Module, dtype: ElementType | None
    ) -> None:
        """The instructions are of the run's module, and have namesakes in the wide and the narrow one."""
        self.errors: dict[str, Errors] = {}
        self.devices: dict[str, int] = {}
        """Where each instruction's own error was worst."""
        self._run, self._dtype = run, dtype
        self._measured = {each.path: each for each in measured}
        self._samplers = {each.path: SampledInstruction(each) for each in measured}
        self._wide, self._narrow = Interpreter(wide, run.device_options), Interpreter(narrow, run.device_options)
        self._exact: dict[Execution, Value] = {}
        self._real: dict[Execution, tuple[Value, Value]] = {}
        """A narrow value, and what the wide instruction makes of its operands."""
        self._is_stopped = False

    def measure(self, wide: Backend, narrow: Callable[[], Backend]) -> tuple[Literal, Literal]:
        """The results of both runs. The wide one computes while the narrow one loads its backend and compiles."""
        with ThreadPoolExecutor(1, "xlabench-f64") as pool:
            try:
                reference = pool.submit(self._observe, wide, self._wide.module, self._from_exact_operands)
                if any(map(self._run.module.has_side_effect, self._run.module.entry_body.nodes)):
                    reference.result()

                def afterwards(*seen: Any) -> Errors:
                    reference.result()  # Each run uses every core, and two at once take longer than in turn.
                    return self._from_real_operands(*seen)

                result, real = self._observe(narrow(), self._narrow.module, afterwards)
                exact, own = reference.result()
            finally:
                self._is_stopped = True
        compared: dict[str, list[Errors]] = {}
        for (path, device), errors in (*own.items(), *real.items()):
            if errors.own > max((each.own for each in compared.setdefault(path, [])), default=0):
                self.devices[path] = device
            compared[path].append(errors)
        # The narrow run may take a branch or an iteration that the wide one did not.
        for key in self._exact.keys() & self._real.keys():
            total, inherited = (relative_error(each, self._exact[key]) for each in self._real[key])
            compared[key[0]].append(Errors(self._measured[key[0]], inherited=inherited, total=total))
        self.errors = {path: Errors(self._measured[path], *combined(rows)) for path, rows in compared.items()}
        return exact, result

    def _observe(
        self, backend: Backend, module: Module, measure: Measure
    ) -> tuple[Literal, dict[tuple[str, int], Errors]]:
        """A value is held until the last measured instruction that reads it has run."""
        run = self._run.on(module)
        readers = Counter(_viewed(x).path for each in self._measured.values() for x in set(each.operands))
        views = Interpreter(module, run.device_options)
        numbers = {each.path: number for number, each in enumerate(module.entry.parameters)}
        held: dict[tuple[str, int], list[Value]] = {}
        executions: Counter[tuple[str, int]] = Counter()
        errors: dict[tuple[str, int], Errors] = {}

        def read(operand: Instruction, device: int) -> Value:
            if _is_view(operand):  # NumPy makes it for nothing, where a backend would hand over a copy.
                value, node = read(operand.operands[0], device), operand.node
                kind = ElementType.of(value.dtype)
                view = node._replace(shape=node.shape.with_type(kind))
                return views.run_node(view, [operand.operands[0].shape.with_type(kind)], [value])
            if (path := operand.path) in numbers:
                return run.device_arguments[device][numbers[path]]
            held[path, device][1] -= 1
            return held[path, device][0] if held[path, device][1] else held.pop((path, device))[0]

        def see(seen: Instruction, value: Value, device: int) -> None:
            if self._is_stopped:
                raise KeyboardInterrupt
            if readers[path := seen.path]:
                held[path, device] = [value, readers[path]]
            if instruction := self._measured.get(path):
                values = {x.name: read(x, device) for x in set(instruction.operands)}
                count = executions[path, device]
                executions[path, device] += 1
                is_compared = count % (1 << (count // _EXECUTIONS_IN_A_DOUBLING // 2).bit_length()) == 0
                operands = [values[name] for name in instruction.node.operands]
                new = measure(instruction, operands, value, (path, device, count) if is_compared else None)
                so_far = errors.get((path, device), Errors(instruction))
                errors[path, device] = Errors(instruction, *combined([so_far, new]))

        watched = [module[path] for path in {**readers, **self._measured} if path not in numbers]
        with np.errstate(all="ignore"):
            return backend.observe(run, watched, see, NO_PASSES), errors

    def _from_exact_operands(
        self, instruction: Instruction, operands: Sequence[Value], value: Value, key: Execution | None
    ) -> Errors:
        sampler, shape = self._samplers[instruction.path], self._narrowed(instruction.shape)
        overflows, underflows = _out_of_range(value, shape)
        own = math.inf if overflows else 0.0
        if key:
            exact = self._exact[key] = sampler.of_result(value)
            if not overflows:
                ours = exact
                if _can_rerun(instruction):
                    shapes = [self._narrowed(each.shape) for each in instruction.operands]
                    ours = sampler.rerun(self._narrow, list(map(rounded, sampler.of_operands(operands), shapes)))
                own = relative_error(rounded(ours, shape), exact)
                own = 0 if _is_of_noise(own, shape) else own
        return Errors(instruction, own, overflows=overflows, underflows=underflows)

    def _from_real_operands(
        self, instruction: Instruction, operands: Sequence[Value], value: Value, key: Execution | None
    ) -> Errors:
        sampler = self._samplers[instruction.path]
        # By the original names, the operands are as they were before this instruction rounded them.
        counts = [_out_of_range(x, self._narrowed(each.shape)) for x, each in zip(operands, instruction.operands)]
        if key:
            real = rounded(sampler.of_result(value), self._narrowed(instruction.shape))
            inherited = sampler.rerun(self._wide, sampler.of_operands(operands)) if _can_rerun(instruction) else real
            self._real[key] = real, inherited
        overflows, underflows = (sum(each) for each in zip((0, 0), *counts))
        return Errors(instruction, math.inf if overflows else 0, overflows=overflows, underflows=underflows)

    def _narrowed(self, shape: Shape) -> Shape:
        return swapped(shape, ElementType.F32, self._dtype) if self._dtype else shape


def _is_of_noise(error: float, shape: Shape) -> bool:
    """Whether even f64 has hardly a digit of the value, as of a bias's gradient before a softmax, which is zero."""
    type_ = shape.element_type
    return type_.is_float and _NOISE * float(ml_dtypes.finfo(type_.dtype).eps) < error < math.inf


def _is_view(instruction: Instruction) -> bool:
    node = instruction.node
    is_view = node.has(Trait.VIEW | Trait.GENERATED) and len(node.operands) == 1 and not node.has(Trait.READS_BITS)
    return is_view and node.shape.is_array and node.shape.element_type is instruction.operands[0].shape.element_type


def _viewed(instruction: Instruction) -> Instruction:
    while _is_view(instruction):
        instruction = instruction.operands[0]
    return instruction


def _can_rerun(instruction: Instruction) -> bool:
    """What moves a large array makes no error but the rounding of what it moves."""
    node = instruction.node
    moves_much = node.has(Trait.MOVES_DATA) and any(each.shape.byte_size > 1 << 20 for each in instruction.operands)
    has_effect = node.has(Trait.COLLECTIVE | Trait.ASYNCHRONOUS) or instruction.module.has_side_effect(node)
    return not (moves_much or has_effect)


def _out_of_range(value: Value, shape: Shape) -> tuple[int, int]:
    """How many elements become infinite, and how many zero, in a shape's types."""
    overflows = underflows = 0
    for array, (_, leaf) in zip(leaves(value), shape.leaves()):
        if leaf.element_type.is_float and array.dtype != leaf.element_type.dtype and array.size:
            distinct, largest = widen(compact(array)), float(ml_dtypes.finfo(leaf.element_type.dtype).max)
            if not -largest <= distinct.min() <= distinct.max() <= largest:
                large = distinct[np.abs(distinct) > largest]
                lost = np.isfinite(large) & ~np.isfinite(widen(rounded(large, leaf)))
                overflows += int(np.count_nonzero(lost)) * array.size // distinct.size
            some = sample(distinct)
            flushed = (some != 0) & (widen(rounded(some, leaf)) == 0)
            underflows += int(np.count_nonzero(flushed)) * array.size // some.size
    return overflows, underflows
