"""Assembles a plan into the records that driver.ll runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from xlabench.analysis.cost import fusion_bytes, fusion_flops
from xlabench.backends.cpu.kernel import ALIGNMENT
from xlabench.backends.cpu.runtime.compilation import Code
from xlabench.backends.cpu.runtime.native import COPY_ITEM_BYTES, FUEL, Operation, native
from xlabench.backends.cpu.runtime.pages import allocator
from xlabench.backends.cpu.runtime.small_loops import SYMBOL
from xlabench.backends.cpu.runtime.threads import ThreadPool
from xlabench.core import Array, Shape
from xlabench.core.integers import ceil_div, round_up
from xlabench.kernels.plan import Branch, Buffer, Copy, Launch, Loop, Plan, Step, walk
from xlabench.kernels.task import Task

Place: TypeAlias = tuple[int, int]
"""The number of one of a call's arrays and an offset in it. Array 0 is the arena, and with -1 it is an address."""

_SHARED_COPY_ITEMS = 4
_LINE_WORDS = 16


class Program:
    """A run's state is the last tick, the loop counters, the profile's sums and then every step's addresses."""

    def __init__(
        self,
        plan: Plan,
        code: Code,
        pool: ThreadPool,
        locate: Callable[[Buffer], Place],
        *,
        timed: bool = False,
    ) -> None:
        self._code, self._pool, self._is_timed = code, pool, timed
        self._records = [[Operation.BIND, 0, 0, 0, 0]]
        self._table: list[Buffer | int] = []
        self._data: list[Array] = []
        self._since_pause = 0
        self.uses_threads = False
        self.fallbacks: dict[Launch, None] = {}
        self.exits: dict[int, tuple[Step, int]] = {}
        """For each record that may return to Python: its step, and the word at which its addresses start."""
        self.sums: dict[Launch | Copy, int] = {}
        """For a timed program: the word with each step's ticks, which its count follows."""

        steps = list(walk(plan.steps))
        self._counters = {step: 1 + n for n, step in enumerate(each for each in steps if isinstance(each, Loop))}
        self._untimed = 1 + len(self._counters)
        if timed:
            timed_steps = [step for step in steps if isinstance(step, Launch | Copy)]
            self.sums = {step: self._untimed + 2 + 2 * n for n, step in enumerate(timed_steps)}
        self._table_start = _whole_lines(self._untimed + 2 + 2 * len(self.sums))

        self._tick(self._untimed)
        self._assemble(plan.steps)
        self._add(Operation.END)
        self.state_bytes = 8 * _whole_lines(self._position)
        places = [locate(entry) if isinstance(entry, Buffer) else (-1, entry) for entry in self._table]
        shifted = [(number, offset + self.state_bytes * (number == 0)) for number, offset in places]
        self._records[0][1:4] = self._table_start, self._store(shifted), len(places)
        self.address = self._store(self._records)
        size = ALIGNMENT + self.state_bytes + plan.arena.size
        self.new_arena = allocator(Shape.array("u8", [size]), size)
        """Gives array 0 of a call."""

    @property
    def _position(self) -> int:
        return self._table_start + len(self._table)

    def _assemble(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Loop):
                self._loop(step)
            elif isinstance(step, Branch):
                self._branch(step)
            elif isinstance(step, Launch):
                self._launch(step)
            elif not step.may_swap:
                self._copy(step, self._copy_table(step))

    def _launch(self, launch: Launch) -> None:
        position = self._entries(launch.buffers)
        if loaded := self._code.of(launch):
            for symbol, items in loaded.kernel.stages:
                self._stage(loaded.library[symbol], position, items, is_shared=items > 1)
        else:
            self.exits[self._add(Operation.FALLBACK)] = launch, position
            self.fallbacks[launch] = None
        self._tick(self.sums.get(launch, 0))
        self._since_pause += _cost(launch)
        if self._since_pause > 4 * FUEL:
            self._add(Operation.PAUSE, b=len(self._records) + 1)
            self._since_pause = 0

    def _copy_table(self, copy: Copy) -> int:
        return self._entries([copy.source, copy.target, copy.size])

    def _copy(self, copy: Copy, position: int) -> None:
        items = ceil_div(copy.size, COPY_ITEM_BYTES)
        self._stage(native().copy, position, items, is_shared=items >= _SHARED_COPY_ITEMS)
        self._tick(self.sums.get(copy, 0))

    def _stage(self, function: int, position: int, items: int, *, is_shared: bool) -> None:
        if is_shared and self._pool.threads > 1:
            self.uses_threads = True
            self._add(Operation.SHARE, position, function, items, self._pool.address)
        elif items:
            self._add(Operation.CALL, position, function, items)

    def _loop(self, loop: Loop) -> None:
        counter, first_entry = self._counters[loop], len(self._table)
        enter = self._add(Operation.ENTER, counter)
        cost, swaps = min(sum(map(_cost, walk([loop]))), FUEL), []
        for step in loop.body:
            self._assemble([step])
            if isinstance(step, Copy) and step.may_swap:
                swaps.append((step, self._records[self._add(Operation.SWAP, self._copy_table(step))]))
        self._records[enter][2] = len(self._records)
        if (merged := self._code.small_loops.get(loop)) and not self._is_timed:
            function = self._code.kernels[merged.key].library[SYMBOL]
            self._add(Operation.BURST, counter, function, self._entries(merged.buffers), cost)
        if loop.trips is None:
            self._assemble(loop.condition)
            test = self._add(Operation.TEST, counter, enter + 1, self._entries([loop.predicate]), cost)
        else:
            test = self._add(Operation.COUNT, counter, enter + 1, min(loop.trips, 1 << 62), cost)
        self.exits[test] = loop, 0
        if not swaps:
            return
        inside = [(n, e.group) for n, e in enumerate(self._table[first_entry:], first_entry) if isinstance(e, Buffer)]
        skip = self._add(Operation.JUMP_IF_EVEN, counter)
        for copy, swap in swaps:
            positions = [
                self._table_start + n for n, group in inside if group in (copy.source.group, copy.target.group)
            ]
            swap[2:4] = self._store(positions), len(positions)
            # After an odd count the state is in the other buffer, which is the copy's source once all is swapped back.
            self._add(Operation.SWAP, *swap[1:4])
            self._copy(copy, swap[1])
        self._records[skip][2] = len(self._records)

    def _branch(self, branch: Branch) -> None:
        is_pred = branch.selector.shape.element_type == "pred"
        self._add(Operation.SWITCH, self._entries([branch.selector.buffer]), len(branch.branches) - 1, is_pred)
        cases = [self._add(Operation.JUMP) for _ in branch.branches]
        ends = []
        for case, block in zip(cases, branch.branches):
            self._records[case][2] = len(self._records)
            self._assemble(block)
            ends.append(self._add(Operation.JUMP))
        for end in ends:
            self._records[end][2] = len(self._records)

    def _tick(self, position: int) -> None:
        if self._is_timed:
            self._add(Operation.TICK, position)

    def _entries(self, entries: Sequence[Buffer | int]) -> int:
        position = self._position
        self._table += entries
        return position

    def _add(self, operation: Operation, a: int = 0, b: int = 0, c: int = 0, d: int = 0) -> int:
        self._records.append([operation, a, b, c, d])
        return len(self._records) - 1

    def _store(self, words: Sequence[int] | Sequence[Sequence[int]]) -> int:
        self._data.append(np.array(words, np.int64))
        return self._data[-1].ctypes.data


def _whole_lines(words: int) -> int:
    return round_up(words, _LINE_WORDS)


def _cost(step: Step) -> int:
    """A rough guess at a step's nanoseconds, without those of the steps inside it."""
    if isinstance(step, Launch):
        return 5 + (_task_cost(step.task) if step.task else 0)
    return 5 + (step.size // 8 if isinstance(step, Copy) else 0)


@functools.lru_cache(maxsize=1024)
def _task_cost(task: Task) -> int:
    return fusion_bytes(task.body) // 16 + fusion_flops(task.body, task.bodies) // 32
