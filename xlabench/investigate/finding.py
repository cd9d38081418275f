"""What the investigations share: the run that they examine, and the way into the workbench."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from xlabench.core import Displayable
from xlabench.evaluator import Run, run_options
from xlabench.ir import Instruction, Module, Source

T = TypeVar("T")


class WorkbenchCall(NamedTuple):
    """What `xb.Workbench` is called with to show a finding."""

    module: Module
    arguments: Sequence[Any]
    settings: Mapping[str, Any]

    @staticmethod
    def of(run: Run, **settings: Any) -> WorkbenchCall:
        return WorkbenchCall(run.module, run.arguments, run.options.keywords | settings)


class Finding(Displayable):
    """An investigation's result. `xb.Workbench(finding)` opens it."""

    def workbench(self) -> WorkbenchCall:
        raise NotImplementedError


class LazyMapping(Mapping[str, T]):
    """A function of each value of a mapping, which is computed when it is asked for."""

    def __init__(self, inputs: Mapping[str, Any], function: Callable[[Any], T]) -> None:
        self._inputs, self._function = inputs, function

    def __getitem__(self, key: str) -> T:
        return self._function(self._inputs[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._inputs)

    def __len__(self) -> int:
        return len(self._inputs)


def seeded_run(module: Module, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Run:
    """The run of an investigation, on seeded random arguments unless it has some."""
    return Run.seeded(module, arguments, run_options(module, keywords))


def name_and_line(instruction: Instruction, source: Source | None = None) -> str:
    """`%div.1 (divide) at model.py:31`."""
    name, source = instruction.argument or f"%{instruction.name}", source or instruction.source
    return f"{name} ({instruction.opcode}) at {source}" if source else f"{name} ({instruction.opcode})"


def line_of(instruction: Instruction) -> Source | None:
    """As a key that two programs share. A fusion has that of the instruction that it ends in."""
    source = next((each.source for each in (*instruction.fused_instructions[::-1], instruction) if each.source), None)
    return source and source._replace(function="")
