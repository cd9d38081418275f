"""Where a backend's values part from the evaluator's, and why."""

from __future__ import annotations

import contextlib
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

from xlabench.backends import NO_PASSES, REFERENCE, Backend, Executable, find_backend
from xlabench.backends.backend import Liberty
from xlabench.backends.options import CompileOptions
from xlabench.backends.taps import observable
from xlabench.core import Error, Value
from xlabench.evaluator import Run, execute
from xlabench.evaluator.preflight import MemoryGuard
from xlabench.investigate.arithmetic import fewest, with_liberties
from xlabench.investigate.blame import blame_stage
from xlabench.investigate.finding import name_and_line
from xlabench.investigate.tolerance import worst_error
from xlabench.ir import Instruction
from xlabench.ops import Trait


class Divergence(NamedTuple):
    backend: str
    """The one that is further from strict arithmetic."""
    instruction: Instruction | None
    """The first whose value is beyond the tolerance. None if watching the instructions makes the difference go."""
    because: tuple[str, ...]

    def __str__(self) -> str:
        where = f"first at {name_and_line(self.instruction)}" if self.instruction else "at no one instruction"
        return f"{self.backend} departs from strict arithmetic {where}, by {' and '.join(self.because)}"


def divergence(run: Run, executables: Sequence[Executable], tolerance: float) -> Divergence:
    run, reference = run.partitioned(), find_backend(REFERENCE)
    strict = execute(run)
    results = [(each, each.run(run)) for each in executables]
    executable, result = max(results, key=lambda pair: worst_error(pair[1].value, strict.value))
    backend, apart = find_backend(executable.backend), worst_error(strict.value, result.value)

    def suffice(liberties: Sequence[Liberty]) -> bool:
        error = worst_error(execute(with_liberties(run, liberties)).value, result.value)
        return error <= tolerance or error < apart / 4

    # Watching an instruction makes a compiler round it, so the evaluator takes the compiler's liberties instead.
    if backend.liberties and suffice(backend.liberties):
        needed = fewest(backend.liberties, suffice)
        first = _first_apart(run, with_liberties(run, needed), reference, NO_PASSES, tolerance)
        return Divergence(backend.name, first, tuple(each.value for each in needed))
    with contextlib.suppress(Error):
        if blame := blame_stage(run, executable.stages, tolerance, lenient=True):
            return Divergence(backend.name, blame.instruction, (f"the pass {blame.pass_name}",))
    first = _first_apart(run, run, backend, executable.options, tolerance)
    return Divergence(backend.name, first, ("the way its kernel computes, such as the order of a sum",))


def _first_apart(
    strict: Run, other: Run, backend: Backend, options: CompileOptions, tolerance: float
) -> Instruction | None:
    idle = Trait.GIVEN | Trait.FORWARDS | Trait.CONTROL_FLOW
    watched = [each for each in observable(strict.module) if each in other.module and not each.node.has(idle)]
    expected: dict[tuple[str, int], deque[Value]] = defaultdict(deque)
    guard, found = MemoryGuard("keeping more values"), list[Instruction]()

    def keep(instruction: Instruction, value: Value, device: int) -> None:
        expected[instruction.path, device].append(value)
        guard.add(value)

    def compare(instruction: Instruction, value: Value, device: int) -> None:
        values = expected[instruction.path, device]
        if values and not found and worst_error(value, values.popleft()) > tolerance:
            found.append(strict.module[instruction])

    find_backend(REFERENCE).observe(strict, watched, keep, NO_PASSES)
    backend.observe(other, [other.module[each] for each in watched], compare, options)
    return found[0] if found else None
