"""Compiling, planning and comparing, on any backend."""

from __future__ import annotations

import functools
import importlib
import statistics
import time
from collections.abc import Hashable, Iterable
from typing import Any, overload

from xlabench.analysis.aliasing import arrays_of
from xlabench.backends.comparison import Comparison
from xlabench.backends.executable import Executable
from xlabench.backends.interpreted import InterpretedExecutable
from xlabench.backends.memory_report import Memory, Moment
from xlabench.backends.timing import Timing, check_seconds
from xlabench.core import Error, did_you_mean
from xlabench.evaluator import RunOptions, check_runnable
from xlabench.ir import Instruction, Module, verify
from xlabench.ir.module import check_module
from xlabench.passes import Pass
from xlabench.passes.pipeline import optimize

_TARGETS = {"evaluator": "cpu", "cpu": "cpu", "gpu": "gpu", "gpu-emulator": "gpu"}
_MIN_ROUNDS, _MAX_ROUNDS = 10, 60


def compile(
    module: Module,
    backend: str = "cpu",
    passes: Iterable[str | Pass] | None = None,
    *,
    donate: Iterable[int | str] = (),
    tf32: bool = False,
    **options: Any,
) -> Executable:
    """Run passes on a module and compile it for "cpu", "gpu", "gpu-emulator" or "evaluator".

    `passes` lists names or objects, and `None` is the backend's default pipeline. A call may overwrite the arguments
    that `donate` lists, by number or by parameter name. On a GPU, `tf32` lets cuBLAS round the f32 operands of dots
    and convolutions to TF32. Other keywords are `evaluate`'s, as defaults for each call.
    """
    donated = _donated(module, backend, donate)
    if tf32 and _TARGETS[backend] != "gpu":
        raise Error(f"tf32 is an option of the GPU backends, not of {backend!r}")
    module = optimize(module, passes, _TARGETS[backend])
    check_runnable(module)
    if backend == "evaluator" or _is_dynamic(module) or RunOptions.of(**options).device_count > 1:
        if backend == "gpu":
            from xlabench.backends.gpu.cupy_device import current_gpu

            current_gpu()  # Raises without one, as for any other module.
        return InterpretedExecutable(module, donated, options, instead_of=backend)
    if backend == "cpu":
        from xlabench.backends.cpu.runtime.executable import CpuExecutable

        return CpuExecutable(module, donated, options)
    from xlabench.backends.gpu import compile_module

    return compile_module(module, emulate=backend == "gpu-emulator", donate=donated, options=options, tf32=tf32)


@overload
def memory(module: Module, backend: str = "cpu", *, donate: Iterable[int | str] = ()) -> Memory: ...
@overload
def memory(module: Instruction, backend: str = "cpu", *, donate: Iterable[int | str] = ()) -> Moment: ...
def memory(module: Module | Instruction, backend: str = "cpu", *, donate: Iterable[int | str] = ()) -> Memory | Moment:
    """The buffer plan of a module as it stands, with no pass run, or what is live while one of its instructions runs.

    Nothing is compiled, run or allocated.
    """
    if isinstance(module, Instruction):
        return memory(module.module, backend, donate=donate)[module]
    donated = _donated(module, backend, donate)
    target = importlib.import_module(f"xlabench.backends.{_TARGETS[backend]}")
    return Memory(target.plan_module(module, donated), _TARGETS[backend])


def compare(
    a: Module | Executable,
    b: Module | Executable,
    *arguments: Any,
    names: tuple[str, str] | None = None,
    seconds: float = 0.5,
    **options: Any,
) -> Comparison:
    """Time two programs in turns on the same arguments, seeded random ones unless given, for about so many seconds.

    A module is compiled for the CPU with the default passes. To compare passes or backends, give executables.
    `names` are what the verdict calls the two.
    """
    check_seconds(seconds)
    if names is not None and not (isinstance(names, tuple | list) and [type(name) for name in names] == [str, str]):
        raise Error(f"names must be two strings, got {names!r}")
    pair = [each if isinstance(each, Executable) else compile(each, **options) for each in (a, b)]
    values = arguments or pair[0]._seeded(options)
    timers = [functools.partial(each.time, *each._prepared(values, options), **options) for each in pair]
    for timer in timers:
        timer()
    slowest = max(timer() for timer in timers)
    calls = max(1, min(int(seconds / (2 * _MAX_ROUNDS * slowest)), 100))
    samples: tuple[list[float], list[float]] = ([], [])
    began = time.perf_counter()
    for round_ in range(_MAX_ROUNDS):
        if round_ >= _MIN_ROUNDS and time.perf_counter() - began > seconds:
            break
        for side in (0, 1) if round_ % 2 else (1, 0):
            samples[side].append(statistics.median(timers[side]() for _ in range(calls)))
    first, second = names or (each.module.name for each in pair)
    return Comparison(("a", "b") if first == second else (first, second), *(Timing(tuple(each)) for each in samples))


def _donated(module: Module, backend: str, donate: Iterable[int | str]) -> frozenset[int]:
    """Checks what all entry points take, and gives the donated parameters' numbers."""
    check_module(module)
    if not isinstance(backend, str) or backend not in _TARGETS:
        raise Error(f"there is no backend {backend!r}{did_you_mean(str(backend), _TARGETS) or f': {list(_TARGETS)}'}")
    verify(module)
    numbers: dict[int | str, int] = {}
    for number, parameter in enumerate(module.entry_body.parameters):
        numbers[number] = numbers[parameter.name] = number
    wanted = list(donate) if isinstance(donate, Iterable) and not isinstance(donate, str) else [donate]
    for each in wanted:
        if isinstance(each, bool) or not isinstance(each, Hashable) or each not in numbers:
            hint = did_you_mean(str(each), map(str, numbers))
            raise Error(f"cannot donate {each!r}: {module.name} has no such parameter{hint}")
    return frozenset(numbers[each] for each in wanted)


def _is_dynamic(module: Module) -> bool:
    nodes = (node for name in module.reachable for node in module.bodies[name].nodes)
    return any(n.shape.dynamic or (n.shape.elements and any(a.dynamic for a in arrays_of(n.shape))) for n in nodes)
