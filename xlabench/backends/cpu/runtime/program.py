"""Assembles a plan into the records that driver.ll runs."""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import TypeAlias

import numpy as np

from xlabench.analysis.cost import fusion_bytes, fusion_flops
from xlabench.backends.cpu.kernel import ALIGNMENT, CompiledStage
from xlabench.backends.cpu.runtime.compilation import Code, LoadedKernel
from xlabench.backends.cpu.runtime.native import COPY_ITEM_BYTES, FUEL, Operation, native
from xlabench.backends.cpu.runtime.pages import allocator
from xlabench.backends.cpu.runtime.small_loops import SYMBOL
from xlabench.backends.cpu.runtime.threads import ThreadPool
from xlabench.core import Array, Shape
from xlabench.core.integers import ceil_div, round_up
from xlabench.kernels.plan import Branch, Buffer, Copy, Launch, Loop, Plan, Step, walk
from xlabench.kernels.task import Task
from xlabench.ops import Trait

Place: TypeAlias = tuple[int, int]
"""The number of one of a call's arrays and an offset in it. Array 0 is the arena, and with -1 it is an address."""

_SHARED_COPY_ITEMS = 4
_LINE_WORDS = 16
_LONG_LAUNCH = 200_000_000
"""Nanoseconds."""


class ThunkTable:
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
        self._since_pause, self._run_native = 0, native().run
        self._long: set[int] = set()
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

    def run(self, arrays: tuple[Array, ...], resume: int, limit: int, flushes: bool) -> int:
        """Go on from a record to the end, which gives 0, or to the next record in `exits`."""
        run = native().run_flushing if flushes else self._run_native
        while True:
            if resume in self._long:
                stop = _on_another_thread(functools.partial(self._run_part, run, arrays, resume, limit))
            else:
                stop = run(self.address, arrays, resume, limit)
            if stop >= 0:
                return int(stop)
            resume = -stop

    def _run_part(self, run: Callable[..., int], arrays: tuple[Array, ...], resume: int, limit: int) -> int:
        """Its frame keeps the code and the arrays alive, should the caller give up."""
        return run(self.address, arrays, resume, limit)

    def _launch(self, launch: Launch) -> None:
        position, loaded = self._entries(launch.buffers), self._code.of(launch)
        if loaded is None:
            self.exits[self._add(Operation.FALLBACK)] = launch, position
            self.fallbacks[launch] = None
        elif loaded.kernel.checks:
            self._stages(loaded, loaded.kernel.checks, position, 0)
            self._add(Operation.SWITCH, position + len(launch.buffers) - 1, 1, 1)
            if_failed, if_passed = self._add(Operation.JUMP), self._add(Operation.JUMP)
            self._jump_here(if_failed)
            self.exits[self._add(Operation.FALLBACK)] = launch, position
            done = self._add(Operation.JUMP)
            self._jump_here(if_passed)
            self._stages(loaded, loaded.kernel.stages, position, _cost(launch))
            self._jump_here(done)
        else:
            self._stages(loaded, loaded.kernel.stages, position, _cost(launch))
        self._tick(self.sums.get(launch, 0))
        self._since_pause += _cost(launch)
        if self._since_pause > 4 * FUEL:
            self._pause()

    def _stages(self, loaded: LoadedKernel, stages: Sequence[CompiledStage], position: int, cost: int) -> None:
        """A long stage runs in slices on another thread. Ctrl-C then ends the call at once, and the kernel soon."""
        for symbol, items in stages:
            slices = max(min(cost // _LONG_LAUNCH, items // (4 * self._pool.threads)), 1)
            for n in range(slices):
                if cost > _LONG_LAUNCH:
                    self._long.add(self._pause())
                part = range(items * n // slices, items * (n + 1) // slices)
                self._stage(loaded.library[symbol], position, part, is_shared=items > 1)

    def _pause(self) -> int:
        """Gives the record at which the run resumes."""
        self._since_pause = 0
        return self._add(Operation.PAUSE, b=len(self._records) + 1) + 1

    def _jump_here(self, record: int) -> None:
        self._records[record][2] = len(self._records)

    def _copy_table(self, copy: Copy) -> int:
        return self._entries([copy.source, copy.target, copy.size])

    def _copy(self, copy: Copy, position: int) -> None:
        items = ceil_div(copy.size, COPY_ITEM_BYTES)
        self._stage(native().copy, position, range(items), is_shared=items >= _SHARED_COPY_ITEMS)
        self._tick(self.sums.get(copy, 0))

    def _stage(self, function: int, position: int, items: range, *, is_shared: bool) -> None:
        bounds = items.start << 32 | items.stop
        if is_shared and self._pool.threads > 1:
            self.uses_threads = True
            self._add(Operation.SHARE, position, function, bounds, self._pool.address)
        elif items:
            self._add(Operation.CALL, position, function, bounds)

    def _loop(self, loop: Loop) -> None:
        counter, first_entry = self._counters[loop], len(self._table)
        enter = self._add(Operation.ENTER, counter)
        cost, swaps = min(sum(map(_cost, walk([loop]))), FUEL), []
        for step in loop.body:
            self._assemble([step])
            if isinstance(step, Copy) and step.may_swap:
                swaps.append((step, self._records[self._add(Operation.SWAP, self._copy_table(step))]))
        self._jump_here(enter)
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
        self._jump_here(skip)

    def _branch(self, branch: Branch) -> None:
        is_pred = branch.selector.shape.element_type == "pred"
        self._add(Operation.SWITCH, self._entries([branch.selector.buffer]), len(branch.branches) - 1, is_pred)
        cases = [self._add(Operation.JUMP) for _ in branch.branches]
        ends = []
        for case, block in zip(cases, branch.branches):
            self._jump_here(case)
            self._assemble(block)
            ends.append(self._add(Operation.JUMP))
        for end in ends:
            self._jump_here(end)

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
    """Only a matrix product is sure to run at the processor's peak. Anything else may be scalar code."""
    per_flop = 1 / 32 if task.has_product else 4 if task.is_sort else 1 / 4
    calls = sum(node.shape.size for node in task.body.nodes if node.has(Trait.TRANSCENDENTAL))
    return int(8 * calls + fusion_bytes(task.body) / 16 + fusion_flops(task.body, task.bodies) * per_flop)


def _on_another_thread(work: Callable[[], int]) -> int:
    result: Future[int] = Future()
    threading.Thread(target=lambda: result.set_result(work()), name="xlabench-kernel", daemon=True).start()
    while not wait([result], timeout=0.05).done:  # A signal that another thread received does not end a wait.
        pass
    return result.result()
