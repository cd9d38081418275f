"""XLA's buffer assignment and live ranges, as it dumps them."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from xlabench.analysis.executions import kernels_in
from xlabench.backends.memory_report import Memory
from xlabench.core import Error, Shape
from xlabench.ir import Instruction, Module
from xlabench.kernels.plan.steps import Allocation, Buffer, Kind

_ALLOCATION = re.compile(r"^allocation \d+: (?:0x\w+, )?size (\d+)(.*)((?:\n value: .*)*)", re.MULTILINE)
_VALUE = re.compile(r"<\d+ ([^\s{]+)(\{[\d,]*\})?[^>]*> \(size=(\d+),offset=(\d+)\): (.*)")
_PLACE = re.compile(r"^ {4}\d+:(\S+)$", re.MULTILINE)
_RANGE = re.compile(r"^ {4}([^\s{]+)(\{[\d,]*\}):(\d+)-(\d+)", re.MULTILINE)
_KINDS: Mapping[str, Kind] = {
    "parameter ": "argument",
    "constant": "constant",
    "maybe-live-out": "result",
    "preallocated-temp": "temp",
}


def memory_from_dump(module: Module, files: Sequence[Path], backend: str) -> Memory:
    text = "\n".join(path.read_text(errors="replace") for path in files)
    _, _, live = text.partition("InstructionSequence:")
    if not live or not text.startswith("BufferAssignment"):
        names = "…after_optimizations-buffer-assignment.txt and …after_optimizations-live-range.txt"
        raise Error(f"the dump has no buffer assignment and live ranges of {module.name}, which are in {names}")
    named = {each.name: each for each in module.instructions}
    steps = _steps(_PLACE.findall(live), named, module.entry.root)
    ranges = {(name, index): (int(first), int(last)) for name, index, first, last in _RANGE.findall(live)}
    buffers, sizes = [], dict.fromkeys(_KINDS.values(), 0)
    for size, facts, values in _ALLOCATION.findall(text):
        if kind := next((kind for words, kind in _KINDS.items() if words in facts), None):
            sizes[kind] += int(size)
            buffers += _buffers(Allocation(kind, int(size)), values, named, steps, ranges)
    return Memory(
        module,
        backend,
        steps=steps,
        spans=[(each, range(place, place + 1)) for place, each in enumerate(steps)],
        buffers=tuple(buffers),
        kernel_count=len(kernels_in(module)),
        argument_bytes=sizes["argument"],
        constant_bytes=sizes["constant"],
        result_bytes=sizes["result"],
        temp_bytes=sizes["temp"],
    )


def _steps(names: Sequence[str], named: Mapping[str, Instruction], root: Instruction) -> tuple[Instruction, ...]:
    """XLA's text leaves out the inside of an asynchronous op, and some tuple elements. The next one stands in."""
    steps = list(itertools.accumulate(reversed(names), lambda after, name: named.get(name, after), initial=root))
    return tuple(steps[:0:-1]) or (root,)


def _buffers(
    allocation: Allocation,
    text: str,
    named: Mapping[str, Instruction],
    steps: Sequence[Instruction],
    ranges: Mapping[tuple[str, str], tuple[int, int]],
) -> list[Buffer]:
    end, places = len(steps) - 1, defaultdict[int, list[Buffer]](list)
    for name, index, size, offset, shape in _VALUE.findall(text):
        if int(size) and (span := ranges.get((name, index or "{}"), (0, end) if allocation.kind != "temp" else None)):
            first, last = min(span[0], end), min(span[1], end)
            path = tuple(map(int, re.findall(r"\d+", index))) if name in named else ()
            buffer = Buffer(named.get(name, steps[first]), _shape(shape), int(size), allocation.kind, path)
            buffer.allocation, buffer.offset, buffer.first, buffer.last = allocation, int(offset), first, last
            places[buffer.offset].append(buffer)
    for sharing in places.values():  # What is written in place takes over its operand's memory, which counts once.
        sharing.sort(key=lambda buffer: (buffer.first, buffer.last))
        for buffer, following in itertools.pairwise(sharing):
            following.last = max(following.last, buffer.last) if following.size == buffer.size else following.last
            buffer.last = min(buffer.last, following.first - 1)
        if allocation.kind in ("argument", "constant"):  # They are there from the start, whatever XLA's range says.
            sharing[0].first = 0
            sharing[-1].last = end
    return [buffer for sharing in places.values() for buffer in sharing if buffer.first <= buffer.last]


def _shape(text: str) -> Shape:
    try:
        return Shape.parse(text)
    except Error:  # XLA cuts a long tuple short.
        return Shape.tuple_of(())
