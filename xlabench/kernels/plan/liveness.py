"""When each buffer holds a value that is still needed.

Time has three points for each step: one at which it reads what it may overwrite, one at which it writes and reads all
else, and one after it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from xlabench.kernels.plan.steps import Branch, Buffer, Copy, Launch, Loop, Step, blocks
from xlabench.kernels.plan.thunk_emitter import ThunkEmitter

POINTS = 3
EARLY, LATE, AFTER = range(POINTS)

LiveRange: TypeAlias = list[tuple[int, int]]
"""Closed ranges of points."""


class Liveness:
    def __init__(self, emitter: ThunkEmitter) -> None:
        self._emitter = emitter
        self.number = {step: number for number, step in enumerate(emitter.order)}
        self.live_ranges: defaultdict[Buffer, LiveRange] = defaultdict(list)
        self._first_write: dict[Buffer, int] = {}
        for step, number in self.number.items():
            for buffer in _writes(step):
                self._first_write.setdefault(buffer, number)
        results = [view.buffer for view in emitter.results]
        for buffer in self._block(emitter.steps, 0, len(emitter.order), results):
            self.live_ranges[buffer].append((-1, -1))

    def end(self, step: Step) -> int:
        """The number of the first step after this one and all inside it."""
        while last := next((block[-1] for block in reversed(blocks(step)) if block), None):
            step = last
        return self.number[step] + 1

    def _block(self, steps: list[Step], start: int, end: int, live_out: Iterable[Buffer]) -> Iterable[Buffer]:
        """Go backwards through the steps numbered from start up to end, and give what is live before them."""
        live = dict.fromkeys(live_out, end * POINTS - 1)
        for step in reversed(steps):
            number = self.number[step]
            if isinstance(step, Loop | Branch):
                # What it does not touch just stays live, so that a row of loops takes linear time.
                inside = self._emitter.order[number:end]
                read = [buffer for each in inside for buffer, _ in self._reads(each)]
                touched = read + [buffer for each in inside for buffer in _writes(each)]
                after = {buffer: live.pop(buffer) for buffer in touched if buffer in live}
                self._close(after, end * POINTS)
                before = self._loop(step, end, read, after) if isinstance(step, Loop) else self._branch(step, after)
                live.update(dict.fromkeys(before, number * POINTS + AFTER))
            else:
                late = number * POINTS + LATE
                for buffer in _writes(step):
                    self.live_ranges[buffer].append((late, live.pop(buffer, late)))
                for buffer, point in self._reads(step):
                    live[buffer] = max(live.get(buffer, -1), number * POINTS + point)
            end = number
        self._close(live, start * POINTS)
        return live

    def _loop(self, loop: Loop, end: int, read: list[Buffer], live_out: Iterable[Buffer]) -> Iterable[Buffer]:
        number = self.number[loop]
        around = dict.fromkeys([*live_out, *(buffer for buffer in read if self._first_write.get(buffer, -1) < number)])
        middle = self.number[loop.body[0]] if loop.body else end
        self._block(loop.body, middle, end, around)
        self._block(loop.condition, number + 1, middle, [*around, loop.predicate])
        return around

    def _branch(self, branch: Branch, live_out: Iterable[Buffer]) -> Iterable[Buffer]:
        live_in, start = [branch.selector.buffer], self.number[branch] + 1
        for block in branch.branches:
            end = self.end(block[-1]) if block else start
            live_in += self._block(block, start, end, live_out)
            start = end
        return live_in

    def _close(self, live: dict[Buffer, int], point: int) -> None:
        for buffer, last in live.items():
            if point <= last:
                self.live_ranges[buffer].append((point, last))

    def _reads(self, step: Step) -> Iterator[tuple[Buffer, int]]:
        if isinstance(step, Launch):
            overwritable = self._emitter.overwritable[step]
            for number, view in enumerate(step.inputs):
                yield view.buffer, EARLY if number in overwritable else LATE
        elif isinstance(step, Copy):
            yield step.source, EARLY if step in self._emitter.optional_copies else LATE
        else:
            yield step.predicate if isinstance(step, Loop) else step.selector.buffer, LATE


def _writes(step: Step) -> list[Buffer]:
    if isinstance(step, Launch):
        return [view.buffer for view in step.outputs] + ([step.scratch] if step.scratch else [])
    return [step.target] if isinstance(step, Copy) else []
