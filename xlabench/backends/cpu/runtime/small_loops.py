"""A loop of tiny kernels as one function, in which its small buffers become registers."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from xlabench.backends.cpu.host import this_host
from xlabench.backends.cpu.kernel import CpuKernel
from xlabench.backends.cpu.llvm import I8, I32, I64, PTR, VOID, Function, Unit, Val
from xlabench.kernels.plan import Branch, Buffer, Copy, Launch, Loop, Plan, Step, walk
from xlabench.kernels.plan.steps import blocks, dense_size

SYMBOL = "small_loop"

# Merging costs milliseconds of compile time and saves nanoseconds for each launch.
_FEWEST_LAUNCHES = 2000
_GUESSED_TRIPS = 1000
_MOST_SOURCE = 60_000
_MOST_WORK = 4096
"""Elements written in one iteration, beyond which dispatch no longer matters."""
_LARGEST_LOCAL = 256
_VECTOR_BYTES = 64

_MASKED_STORE = re.compile(r"declare void @llvm\.masked\.store\.(\w+)\.p0\((<[^>]*>), ptr, i32, (<[^>]*>)\)")
# A load cannot take its value from a masked store that is still in flight. Memory of known size is this thread's own,
# and there the whole vector can be written.
_BLENDED_STORE = """
define internal void @store.{0}({1} %value, ptr %at, i32 %alignment, {2} %mask) {{
  %room = call i64 @llvm.objectsize.i64.p0(ptr %at, i1 true, i1 false, i1 false)
  %needed = ptrtoint ptr getelementptr ({1}, ptr null, i64 1) to i64
  %is.own = icmp uge i64 %room, %needed
  br i1 %is.own, label %blend, label %masked
blend:
  %old = load {1}, ptr %at, align 1
  %new = select {2} %mask, {1} %value, {1} %old
  store {1} %new, ptr %at, align 1
  ret void
masked:
  call void @llvm.masked.store.{0}.p0({1} %value, ptr %at, i32 1, {2} %mask)
  ret void
}}"""


class SmallLoop(NamedTuple):
    """`void small_loop(ptr buffers, ptr count, i64 stop)` goes on while the condition holds and count < stop."""

    loop: Loop
    buffers: list[Buffer]
    sources: list[str]
    """The function's module, and those to inline into it."""

    @property
    def key(self) -> str:
        return hashlib.blake2b(self.sources[0].encode(), digest_size=12).hexdigest()


def small_loops(plan: Plan, kernels: Mapping[str, CpuKernel]) -> Iterator[SmallLoop]:
    """The innermost loops that are worth it."""
    stack = [(step, 1) for step in plan.steps if isinstance(step, Loop | Branch)]
    while stack:
        step, runs = stack.pop()
        if isinstance(step, Loop):
            runs *= _GUESSED_TRIPS if step.trips is None else step.trips
            if merged := _merged(step, runs, kernels):
                yield merged
        stack += [(inner, runs) for block in blocks(step) for inner in block if isinstance(inner, Loop | Branch)]


def _merged(loop: Loop, runs: int, kernels: Mapping[str, CpuKernel]) -> SmallLoop | None:
    steps = list(walk((loop.condition if loop.trips is None else []) + loop.body))
    used: dict[str, CpuKernel] = {}
    work = 0
    for step in steps:
        if isinstance(step, Launch):
            if not step.task or step.task.key not in kernels:
                return None
            used[step.task.key] = kernels[step.task.key]
            work += 0 if step.task.in_place else sum(view.shape.size for view in step.outputs)
        elif isinstance(step, Loop) or (isinstance(step, Copy) and step.may_swap):
            return None
    if work > _MOST_WORK or runs * len(steps) < _FEWEST_LAUNCHES:
        return None
    if any(each.routines or each.imports or any(stage.items > 1 for stage in each.stages) for each in used.values()):
        return None
    if sum(len(used[step.task.key].source) for step in steps if isinstance(step, Launch) and step.task) > _MOST_SOURCE:
        return None
    writer = _LoopMerger(used)
    writer.write(loop)
    sources = [str(writer.unit), *(_with_blended_stores(kernel.source) for kernel in used.values())]
    return SmallLoop(loop, writer.buffers, sources)


def _with_blended_stores(source: str) -> str:
    helpers = [_BLENDED_STORE.format(*match) for match in _MASKED_STORE.findall(source)]
    if not helpers:
        return source
    calls = re.sub(r"call void @llvm\.masked\.store\.(\w+)\.p0\(", r"call void @store.\1(", source)
    return "\n".join([calls, *helpers, "declare i64 @llvm.objectsize.i64.p0(ptr, i1, i1, i1)"])


class _LoopMerger:
    def __init__(self, kernels: Mapping[str, CpuKernel]) -> None:
        self.unit, self._kernels = Unit(this_host()), kernels
        self._f = Function(self.unit, SYMBOL, "buffers count", "stop")
        self.buffers: list[Buffer] = []
        self._addresses: dict[int, Val] = {}
        self._homes: dict[int, tuple[Val, int]] = {}
        self._written: dict[int, None] = {}

    def write(self, loop: Loop) -> None:
        f, lines = self._f, list[str]()
        _, count_at, stop = f.parameters
        if loop.trips is not None:
            stop = f.intrinsic("umin", stop, loop.trips)
        counter = f.stack(8)
        f.store(f.load(I64, count_at), counter)
        with f.at(lines):
            lines += ["br label %again", "again:"]
            count = f.load(I64, counter)
            lines += [f"br {f.compare('ult', count, stop)}, label %test, label %done", "test:"]
            if loop.trips is None:
                self._steps(loop.condition)
                holds = f.compare("ne", f.load(I8, self._address(loop.predicate)), 0)
                lines += [f"br {holds}, label %body, label %done", "body:"]
            self._steps(loop.body)
            f.store(count + 1, counter)
            lines += ["br label %again", "done:"]
        f.entry += lines
        f.store(count, count_at)
        for group in self._written:
            if group in self._homes:
                home, size = self._homes[group]
                f.memcpy(home, self._addresses[group], size)

    def _steps(self, steps: Sequence[Step]) -> None:
        f = self._f
        for step in steps:
            if isinstance(step, Launch) and step.task:
                table = f.stack(8 * len(step.buffers))
                for number, buffer in enumerate(step.buffers):
                    f.store_at(self._address(buffer), table, number)
                for symbol, items in self._kernels[step.task.key].stages:
                    if items:
                        f.call(VOID, symbol, table, 0, items, 0)
                self._written.update({view.buffer.group: None for view in step.outputs})
            elif isinstance(step, Copy):
                source = self._address(step.source)
                f.memcpy(self._address(step.target), source, step.size)
                self._written[step.target.group] = None
            elif isinstance(step, Branch):
                at = self._address(step.selector.buffer)
                if step.selector.shape.element_type == "pred":
                    choice = f.cast("zext", f.compare("eq", f.load(I8, at), 0), I32)
                else:
                    choice = f.intrinsic("umin", f.load(I32, at), len(step.branches) - 1)
                for number, block in enumerate(step.branches):
                    with f.when(f.compare("eq", choice, number)):
                        self._steps(block)

    def _address(self, buffer: Buffer) -> Val:
        if buffer.group not in self._addresses:
            f = self._f
            with f.at(f.entry):
                address = f.load_at(PTR, f.parameters[0], len(self.buffers))
                size = dense_size(buffer.shape)
                if size <= _LARGEST_LOCAL:
                    self._homes[buffer.group] = address, size
                    home, address = address, f.stack(size + _VECTOR_BYTES)
                    f.memcpy(address, home, size)
            self._addresses[buffer.group] = address
            self.buffers.append(buffer)
        return self._addresses[buffer.group]
