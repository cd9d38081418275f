"""A run that keeps the value of every instruction."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from xlabench.backends.options import NO_PASSES
from xlabench.backends.registry import REFERENCE, find_backend
from xlabench.backends.taps import observable
from xlabench.core import Displayable, Error, Literal, Value, plural
from xlabench.evaluator import Run, run_options
from xlabench.evaluator.api import as_module
from xlabench.evaluator.preflight import MemoryGuard
from xlabench.ir import Computation, Instruction, Module
from xlabench.ops.numeric import owned
from xlabench.ops.options import RunKeywords


@dataclass(frozen=True, eq=False, repr=False)
class Trace(Displayable):
    """The values of one run. `trace["name"]` is an instruction's last one, and iterating gives those that ran."""

    module: Module
    result: Literal
    device: int | None
    _values: Mapping[Instruction, list[Value]]

    def history(self, name: str | Instruction) -> list[Literal]:
        """Each value that an instruction had, in order: one for each iteration of a loop or call around it."""
        instruction = self.module[name]
        return [Literal(instruction.shape, owned(value)) for value in self._values.get(instruction, ())]

    def __getitem__(self, name: str | Instruction) -> Literal:
        if (instruction := self.module[name]) not in self._values:
            raise _has_no_value(instruction)
        return Literal(instruction.shape, owned(self._values[instruction][-1]))

    def __contains__(self, name: str | Instruction) -> bool:
        try:
            return self.module[name] in self._values
        except Error:
            return False

    def __iter__(self) -> Iterator[Instruction]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        count = sum(map(len, self._values.values()))
        where = "" if self.device is None else f" on device {self.device}"
        return f"Trace of {self.module.name}{where}: {count:,} values of {len(self):,} instructions"


def trace(
    module: Module | Computation,
    *arguments: Any,
    backend: str = REFERENCE,
    device: int = 0,
    **options: Unpack[RunKeywords],
) -> Trace:
    """Run a module as it is written, and keep every instruction's values.

    Args:
        module: A module, or one of its computations.
        *arguments: As for `evaluate`.
        backend: What computes the values.
        device: Of several, the one whose values to keep. A sharded module is partitioned first.
        **options: The keywords of `evaluate`.

    Returns:
        A trace: `trace["name"]` is an instruction's last value, and `trace.history("name")` all of them.

    Example:
        >>> module = xb.parse("x = f32[] parameter(0)  y = f32[] negate(x)  ROOT z = f32[] add(x, y)")
        >>> xb.trace(module, 2)["y"]
        f32[] -2.
    """
    module = as_module(module)
    run = Run.of(module, arguments, run_options(module, options)).partitioned()
    if device not in range(count := run.device_options.device_count):
        raise Error(f"there is no device {device!r}: {module.name} runs on {plural(count, 'device')}")
    values: dict[Instruction, list[Value]] = {}
    guard = MemoryGuard("keeping more values")

    def keep(instruction: Instruction, value: Value, seen_on: int) -> None:
        if seen_on == device:
            # The caller may change its arrays later.
            values.setdefault(instruction, []).append(owned(value) if instruction.is_argument else value)
            guard.add(value)

    result = find_backend(backend).observe(run, observable(run.module), keep, NO_PASSES)
    return Trace(run.module, result, device if count > 1 else None, values)


def value_of(instruction: Instruction, run: Run) -> Literal:
    """Of the values that an instruction has in the evaluator, the first with a NaN or else the last."""
    found: list[Literal] = []

    def keep(_: Instruction, value: Value, device: int) -> None:
        if device == 0 and not (found and any(np.isnan(leaf).any() for leaf in found[0].leaves())):
            found[:] = [Literal(instruction.shape, value)]

    if instruction.is_argument:
        return Literal(instruction.shape, run.device_arguments[0][instruction.node.attrs["number"]])
    find_backend(REFERENCE).observe(run, [instruction], keep, NO_PASSES)
    if not found:
        raise _has_no_value(instruction)
    return found[0]


def _has_no_value(instruction: Instruction) -> Error:
    return Error(f"{instruction.path} has no value: it did not run, or is part of a reducer or a comparator")
