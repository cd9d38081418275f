"""The hunt for the first NaN, in strict arithmetic and in a compiler's."""

from __future__ import annotations

import bisect
import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xlabench.backends import REFERENCE, XLA, Backend, CompileOptions, find_backend
from xlabench.backends.backend import Liberty
from xlabench.backends.taps import observable
from xlabench.core import Array, Error, Literal, Value
from xlabench.core.nesting import leaves
from xlabench.evaluator import Frame, Run, execute
from xlabench.investigate.arithmetic import fewest, with_liberties
from xlabench.investigate.nan.loops import FastForward, Samples
from xlabench.investigate.nan.marks import CLEAN
from xlabench.investigate.nan.report import FirstNan, Growth, Occurrence
from xlabench.investigate.nan.taint import Taint
from xlabench.ir import Instruction, Module, Node
from xlabench.ops import Trait
from xlabench.ops.numeric import widen
from xlabench.passes.stages import Stage


def search(run: Run, backend: str | None, masked: bool) -> FirstNan | None:
    found = _in_any_arithmetic(run, masked) if backend is None else _on_backend(run, find_backend(backend), masked)
    return found and _with_zero(found, masked)


def _in_any_arithmetic(run: Run, masked: bool) -> FirstNan | None:
    if run.options.infeed is not None:  # It can be read only once.
        return _traced(run, masked)
    strict, liberties = _traced(run, masked), tuple(Liberty)
    compiled = _traced(with_liberties(run, liberties), masked)
    if compiled and (not strict or _when(compiled, run.module) < _when(strict, run.module)):
        return _explained(compiled, run, liberties, masked)
    if strict or masked or any(map(run.module.has_side_effect, run.module.entry_body.nodes)):
        return strict
    with contextlib.suppress(Error):  # Only XLA knows what its passes do, and it may be missing or refuse.
        return _on_backend(run, find_backend(XLA), masked)
    return None


def _on_backend(run: Run, backend: Backend, masked: bool) -> FirstNan | None:
    if backend.name == REFERENCE:
        return _traced(run, masked)
    executable = backend.compile(run.module, CompileOptions(), run.options)
    if not _has_nan(executable.run(run)) and not masked:
        return None
    if found := _traced(with_liberties(run, backend.liberties), masked):
        strict = _traced(run, masked) if backend.liberties else found
        is_strict = strict and _when(strict, run.module) == _when(found, run.module)
        return strict if is_strict else _explained(found, run, backend.liberties, masked)

    def after(stage: Stage) -> FirstNan | None:
        try:
            return _traced(with_liberties(run.on(stage.module), backend.liberties), masked)
        except Error:
            return None

    stages = [stage for stage in executable.stages[1:] if not stage.is_idle]
    if stages and after(stages[-1]):
        guilty = stages[bisect.bisect_left(stages, True, hi=len(stages) - 1, key=lambda stage: bool(after(stage)))]
        found = after(guilty)
        return found and replace(found, because=(f"the pass {guilty.pass_name}",))
    return None if masked else _observed(run, backend)


def _has_nan(result: Literal) -> bool:
    return any(np.isnan(widen(leaf)).any() for leaf in result.leaves())


def _explained(found: FirstNan, run: Run, liberties: Sequence[Liberty], masked: bool) -> FirstNan:
    """With as few of the liberties as give the same NaN."""
    answers = {tuple(liberties): found}

    def suffice(some: Sequence[Liberty]) -> bool:
        if (other := _traced(with_liberties(run, some), masked)) is None:
            return False
        answers[tuple(some)] = other
        return _when(other, run.module) <= _when(found, run.module)

    needed = tuple(fewest(liberties, suffice))
    return replace(answers[needed], because=tuple(each.value for each in needed))


def _when(made: Occurrence, module: Module) -> list[int]:
    """A key that orders the executions of instructions, in any form of a module that keeps their names."""
    key: list[int] = []
    for instruction, iteration in (*made.call_path, (made.instruction, None)):
        names = list(module.bodies.get(instruction.body.name, instruction.body).by_name)
        key += [names.index(instruction.name) if instruction.name in names else len(names), iteration or 0]
    return key


def _traced(run: Run, masked: bool) -> FirstNan | None:
    """The first NaN in the evaluator."""
    count = run.device_options.device_count
    taints, watchers = [Taint(run) for _ in range(count)], dict[int, FastForward]()

    def watcher(*arguments: Any, device: int, **keywords: Any) -> FastForward:
        watchers[device] = FastForward(*arguments, may_skip=not masked, device=device, **keywords)
        return watchers[device]

    execute(run, taints.__getitem__, watcher)

    def found_on(device: int, mark: int | None) -> list[FirstNan]:
        if mark is None:
            return []
        nan = _nan(run, taints[device], mark, watchers[device].samples)
        return [replace(nan, device=device) if count > 1 else nan]

    marks = [taint.first_anywhere if masked else taint.reaching_the_result for taint in taints]
    found = [nan for pair in enumerate(marks) for nan in found_on(*pair)]
    if any(nan.instruction.node.has(Trait.COLLECTIVE | Trait.ASYNCHRONOUS | Trait.TRANSFERS) for nan in found):
        found += [nan for device, taint in enumerate(taints) for nan in found_on(device, taint.first_anywhere)]
    return min(found, key=lambda nan: _when(nan, run.module), default=None)


def _nan(run: Run, taint: Taint, mark: int, samples: dict[str, Samples]) -> FirstNan:
    event, index = taint.locate(mark)
    behind = CLEAN if event.behind is None else int(event.behind[index])
    nan = Occurrence.of(run.module, event, index, behind)
    infinity = None if behind == CLEAN else Occurrence.of(run.module, *taint.locate(behind))
    cause = infinity.instruction if infinity else _offending_operand(nan)
    loops = [call.instruction for made in (nan, infinity) if made for call in made.call_path if call.iteration]
    growth = _growth(loops[0], samples, nan) if loops else None
    return FirstNan(**vars(nan), run=run, cause=cause, infinity=infinity, growth=growth)


def _offending_operand(nan: Occurrence) -> Instruction | None:
    """The divisor of 0 / 0, the predicate that chose a NaN, or the argument that is out of a function's domain."""
    if not nan.operands:
        return None
    operand = nan.operands[nan.instruction.node.has(Trait.DIVIDES)].instruction
    for call, _ in reversed(nan.call_path):
        if operand.opcode != "parameter" or not call.node.has(Trait.CALLS):
            break
        operand = call.operands[operand.node.attrs["number"]]
    return operand


def _growth(loop: Instruction, samples: dict[str, Samples], nan: Occurrence) -> Growth | None:
    """Of the arrays that change, up to the NaN."""
    last = next((call.iteration for call in nan.call_path if call.instruction == loop), None)
    of_loop = samples.get(loop.node.attrs.get("body", ""), {})
    own = {iteration: sizes for iteration, sizes in of_loop.items() if last is None or iteration <= last}
    start = loop.operands[0]
    parts = start.operands if start.opcode == "tuple" else (start,)
    names = [part.label for part in parts for _ in part.shape.leaves()]
    largest = {
        f"{name} (state {number})" if names.count(name) > 1 else name: sizes
        for number, (name, sizes) in enumerate(zip(names, zip(*own.values())))
        if len({size for size in sizes if size == size}) > 1
    }
    return Growth(loop, list(own), largest) if largest else None


class _Reached(Exception):
    pass


def _with_zero(nan: FirstNan, masked: bool) -> FirstNan:
    """Zeros are too common to follow all along, so a further run follows them up to the instruction at fault."""
    made, run = nan.infinity or nan, nan.run
    position = int(made.instruction.node.has(Trait.DIVIDES))
    is_singular = len(made.operands) == 1 + position and made.operands[position].value == 0
    if not is_singular or run.options.infeed is not None:
        return nan
    taint, iterations = Taint(run, ["zero"]), [call.iteration for call in made.call_path]
    calls, index = [call.instruction.node for call in made.call_path], made.operands[position].index

    def observe(stack: Sequence[Frame], node: Node, operands: Sequence[Value], value: Value) -> Value:
        is_there = node is made.instruction.node and [frame.iteration for frame in stack[1:]] == iterations
        if is_there and all(frame.caller is call for frame, call in zip(stack[1:], calls)):
            raise _Reached(int(taint.marks(operands[position])[index]))
        return taint(stack, node, operands, value)

    try:
        execute(run, {nan.device or 0: observe}.get, functools.partial(FastForward, may_skip=not masked))
    except _Reached as reached:
        if (mark := reached.args[0]) != CLEAN:
            return replace(nan, zero=Occurrence.of(run.module, *taint.locate(mark)))
    return nan


def _observed(run: Run, backend: Backend) -> FirstNan | None:
    """The first NaN that the backend's own kernels give, where the evaluator cannot reproduce it."""
    found: list[tuple[Instruction, Array, int]] = []

    def see(instruction: Instruction, value: Value, device: int) -> None:
        if not found and not instruction.node.has(Trait.GIVEN | Trait.MOVES_DATA | Trait.FORWARDS):
            found.extend((instruction, nans, device) for x in leaves(value) if (nans := np.isnan(widen(x))).any())

    backend.observe(run, observable(run.module), see, CompileOptions())
    if not found:
        raise Error(f"{run.module.name} gives a NaN on {backend.name}, but not while its instructions are watched")
    instruction, nans, device = found[0]
    index = tuple(np.argwhere(nans)[0].tolist())
    where = device if run.device_options.device_count > 1 else None
    return FirstNan(instruction, (), index, np.nan, (), run, because=(f"the kernels of {backend.name}",), device=where)
