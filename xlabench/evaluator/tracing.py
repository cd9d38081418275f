"""A run that keeps the value of every instruction."""

from collections.abc import Iterator, Sequence
from typing import Any

from xlabench.core import Displayable, Error, Literal, Value
from xlabench.evaluator.api import as_module, execute
from xlabench.evaluator.interpreter import Frame
from xlabench.evaluator.preflight import Hoard
from xlabench.ir import Computation, Instruction, Module, Node
from xlabench.ops import RunOptions
from xlabench.ops.numeric import owned


class Trace(Displayable):
    """The values of one run. `trace["name"]` is an instruction's last one, and iterating gives those that ran."""

    def __init__(self, module: Module, result: Literal, values: dict[tuple[str, str], list[Value]]) -> None:
        self.module, self.result, self._values = module, result, values

    def history(self, name: str | Instruction) -> list[Literal]:
        """Each value that an instruction had, in order: one for each iteration of a loop or call around it."""
        instruction = self.module[name]
        return [Literal(instruction.shape, owned(value)) for value in self._recorded(instruction)]

    def __getitem__(self, name: str | Instruction) -> Literal:
        instruction = self.module[name]
        if not (values := self._recorded(instruction)):
            raise Error(f"{instruction.path} has no value: it did not run, or is part of a reducer or a comparator")
        return Literal(instruction.shape, owned(values[-1]))

    def __contains__(self, name: str | Instruction) -> bool:
        try:
            return bool(self._recorded(self.module[name]))
        except Error:
            return False

    def __iter__(self) -> Iterator[Instruction]:
        for body_name, name in self._values:
            body = self.module.bodies[body_name]
            yield Instruction(self.module, body, body[name])

    def __len__(self) -> int:
        return len(self._values)

    def _recorded(self, instruction: Instruction) -> list[Value]:
        return self._values.get((instruction.body.name, instruction.name), [])

    def __repr__(self) -> str:
        count = sum(map(len, self._values.values()))
        return f"Trace of {self.module.name}: {count:,} values of {len(self):,} instructions"


def trace(module: Module | Computation, *arguments: Any, **options: Any) -> Trace:
    """Evaluate a module and keep every instruction's values. It takes the keywords of `evaluate`."""
    module = as_module(module)
    values: dict[tuple[str, str], list[Value]] = {}
    hoard = Hoard("keeping more values")

    def record(stack: Sequence[Frame], node: Node, operands: Sequence[Value], value: Value) -> Value:
        if len(stack) == 1 and node.opcode == "parameter":
            value = owned(value)  # The caller may change its arrays later.
        values.setdefault((stack[-1].body.name, node.name), []).append(value)
        hoard.add(value)
        return value

    return Trace(module, execute(module, arguments, RunOptions.of(**options), record), values)
