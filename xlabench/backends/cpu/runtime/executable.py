"""A module compiled for this machine's processor."""

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from xlabench.backends.cpu.host import Host, available_threads, this_host
from xlabench.backends.cpu.kernel import ALIGNMENT
from xlabench.backends.cpu.runtime.arguments import Binder
from xlabench.backends.cpu.runtime.compilation import KernelCompiler
from xlabench.backends.cpu.runtime.native import native
from xlabench.backends.cpu.runtime.pages import POOL, allocator, byte_strides
from xlabench.backends.cpu.runtime.program import Place, ThunkTable
from xlabench.backends.cpu.runtime.roofline import measure_roofline
from xlabench.backends.cpu.runtime.threads import thread_pool
from xlabench.backends.executable import Executable, Sample, by_instruction
from xlabench.backends.fallback import run_fallback
from xlabench.backends.options import NO_PASSES, CompileOptions
from xlabench.backends.timing import Roofline
from xlabench.core import Array, EvaluationError, Literal, Shape, Value
from xlabench.core.nesting import nest
from xlabench.evaluator import Interpreter, Run, RunOptions, check_fits
from xlabench.ir import Instruction, Module
from xlabench.kernels.plan import Buffer, Launch, View, build_plan
from xlabench.text import parse

_NO_LIMIT = -1
_ADDRESS_SPACE = 1 << 47


class CpuExecutable(Executable):
    """A call's arrays are its state and arena, then the arguments, then the results that need memory of their own."""

    backend = "cpu"

    def __init__(
        self,
        module: Module,
        options: CompileOptions = NO_PASSES,
        defaults: RunOptions = RunOptions(),  # noqa: B008
        *,
        host: Host | None = None,
        threads: int | None = None,
    ) -> None:
        super().__init__(module, options, defaults)
        self._pool = thread_pool(threads or available_threads())
        workers = ThreadPoolExecutor(available_threads(), "xlabench-llvm")
        try:
            compilation = KernelCompiler(host or this_host(), self._pool.threads, workers)
            self.plan = plan = build_plan(module, compilation.request, self._donated)
            native()  # It is built while LLVM compiles the kernels.
            self._code = compilation.finish(plan)
        finally:
            workers.shutdown(wait=False, cancel_futures=True)

        own = [view for view in plan.results if view.buffer.allocation.kind == "result"]
        self._numbers = {view.buffer.allocation: 1 + n for n, view in enumerate(plan.arguments + own)} | {plan.arena: 0}
        self._needed_bytes = plan.arena.size + sum(view.buffer.allocation.size for view in own)
        self._result_shape = shape = module.signature.result
        self._first_result = 1 + len(plan.arguments)
        self._is_flat = len(own) == len(plan.results) and not any(element.is_tuple for element in shape.elements)
        self._bind = Binder(plan, self._donated, _layout_changer)
        self._allocators = [allocator(view.shape, view.buffer.allocation.size) for view in own]
        self._purpose, self._may_not_fit = f"running {module.name}", True
        if self._needed_bytes > _ADDRESS_SPACE:
            check_fits(self._needed_bytes, self._purpose)
        self._programs: dict[tuple[frozenset[str], bool], ThunkTable] = {}
        self._program = self._program_for(self._defaults)

    def _call(self, arguments: Sequence[Any], options: RunOptions, given_up: frozenset[int]) -> Literal:
        program = self._program if options is self._defaults else self._program_for(options)
        arrays = self._allocate(program, arguments, given_up)
        self._run(program, arrays, options)
        shape, tree = self._result_shape, self._result_tree
        if self._is_flat:
            return Literal(shape, arrays[self._first_result :] if shape.is_tuple else arrays[-1], tree)
        return Literal(shape, nest(shape, iter([self._result(view, arrays) for view in self.plan.results])), tree)

    @cached_property
    def fallbacks(self) -> tuple[Instruction, ...]:
        return tuple(dict.fromkeys(step.instruction for step in self._program.fallbacks))

    @cached_property
    def sources(self) -> Mapping[str, str]:
        return by_instruction(self._llvm_modules())

    @property
    def source(self) -> str:
        return "\n".join(dict.fromkeys(text for _, text in self._llvm_modules()))

    def _llvm_modules(self) -> Iterator[tuple[Instruction, str]]:
        for launch in self.plan.launches:
            if loaded := self._code.of(launch):
                yield launch.instruction, loaded.kernel.source
                yield from ((launch.instruction, routine.source) for routine in loaded.kernel.routines)
        for loop, merged in self._code.small_loops.items():
            yield loop.instruction, merged.sources[0]

    def _locate(self, buffer: Buffer) -> Place:
        constant = buffer.allocation.value
        return (self._numbers[buffer.allocation], buffer.offset) if constant is None else (-1, constant.ctypes.data)

    def _program_for(self, options: RunOptions, *, timed: bool = False) -> ThunkTable:
        """A user's function for a custom call comes before a kernel for it."""
        supplied = frozenset(options.custom_calls)
        if (supplied, timed) not in self._programs:
            code = self._code.without_custom_calls(supplied, self.plan) if supplied else self._code
            self._programs[supplied, timed] = ThunkTable(self.plan, code, self._pool, self._locate, timed=timed)
        return self._programs[supplied, timed]

    def _laid_out(self, arguments: Sequence[Value]) -> Sequence[Value]:
        arrays = iter(self._bind(arguments, self._donated))
        return [nest(shape, arrays) for shape in self.module.signature.parameters]

    def _allocate(self, program: ThunkTable, arguments: Sequence[Any], given_up: frozenset[int]) -> tuple[Array, ...]:
        if self._may_not_fit:
            check_fits(self._needed_bytes, self._purpose)
            self._may_not_fit = self._needed_bytes > POOL.capacity
        try:
            return program.new_arena(), *self._bind(arguments, given_up), *[new() for new in self._allocators]
        except MemoryError:
            raise EvaluationError(f"{self._purpose} needs more memory than the system gives") from None

    def _run(self, program: ThunkTable, arrays: tuple[Array, ...], options: RunOptions) -> None:
        interpreter, limit = None, options.max_loop_iterations
        limit = _NO_LIMIT if limit is None else min(limit, 1 << 62)
        if program.uses_threads and not self._pool.is_started:
            self._pool.start()
        resume = 0
        while stop := program.run(arrays, resume, limit, options.flush_subnormals):
            step, position = program.exits[stop]
            if not isinstance(step, Launch):
                raise EvaluationError(f"%{step.instruction.name}: the loop ran past max_loop_iterations={limit}")
            interpreter = interpreter or Interpreter(self.module, options)
            _fall_back(interpreter, step, _state(program, arrays[0])[position:])
            resume = stop + 1

    def _result(self, view: View, arrays: Sequence[Array]) -> Array:
        array = arrays[self._numbers[view.buffer.allocation]]
        if view.buffer.allocation.kind == "result":
            return array
        donated = array.ravel("K").view(np.uint8)
        return np.ndarray(view.shape.dimensions, view.shape.element_type.dtype, donated, 0, byte_strides(view.shape))

    def _sample_kernels(self, run: Run) -> list[Sample]:
        program = self._program_for(run.options, timed=True)
        arrays = self._allocate(program, run.arguments, frozenset())
        state = _state(program, arrays[0])
        state[:] = 0
        self._run(program, arrays, run.options)
        words, tick = state.tolist(), native().seconds_per_tick()
        return [
            Sample.of(step, words[at] * tick, words[at + 1], step in program.fallbacks)
            for step, at in program.sums.items()
        ]

    def _roofline(self) -> Roofline:
        return measure_roofline(self._pool)


@lru_cache(maxsize=64)
def _layout_changer(source: Shape, target: Shape) -> CpuExecutable:
    text = f"ENTRY lay_out {{ x = {source} parameter(0)\n ROOT y = {target} copy(x) }}"
    return CpuExecutable(parse(text))


def _state(program: ThunkTable, arena: Array) -> Array:
    start = -arena.ctypes.data % ALIGNMENT
    return arena[start : start + program.state_bytes].view(np.int64)


def _fall_back(interpreter: Interpreter, launch: Launch, addresses: Array) -> None:
    arrays = [_array_at(int(address), view) for address, view in zip(addresses, launch.inputs + launch.outputs)]
    inputs, outputs = arrays[: len(launch.inputs)], arrays[len(launch.inputs) :]
    # An output may be an input's memory, and a user's function or queue may keep what it is given.
    if launch.task or launch.node.opcode == "custom-call" or interpreter.module.has_side_effect(launch.node):
        inputs = [array.copy("K") for array in inputs]
    for target, result in zip(outputs, run_fallback(interpreter, launch, inputs)):
        target[...] = result


def _array_at(address: int, view: View) -> Array:
    memory = memoryview((ctypes.c_char * view.size).from_address(address))
    return np.ndarray(view.shape.dimensions, view.shape.element_type.dtype, memory, 0, byte_strides(view.shape))
