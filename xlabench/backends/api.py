"""Compiling, planning and comparing, on any backend."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterable, Mapping
from typing import Any, Unpack, overload

from xlabench.backends.backend import Backend
from xlabench.backends.comparison import Comparison
from xlabench.backends.executable import Executable
from xlabench.backends.memory_report import Memory, Moment
from xlabench.backends.options import BackendKeywords, CompileKeywords, CompileOptions, split_keywords
from xlabench.backends.registry import BACKENDS, DEFAULT, find_backend
from xlabench.backends.timing import Timing, check_seconds
from xlabench.core import Error, did_you_mean
from xlabench.evaluator import run_options
from xlabench.ir import Instruction, Module, verify
from xlabench.ir.module import check_module
from xlabench.ops.options import RUN_KEYWORDS, RunKeywords
from xlabench.passes.pipeline import PassSpec

_MIN_ROUNDS, _MAX_ROUNDS = 10, 60
Passes = Iterable[PassSpec] | PassSpec | None


def compile(
    module: Module, backend: str = DEFAULT, passes: Passes = None, **options: Unpack[CompileKeywords]
) -> Executable:
    """Compile a module for a backend.

    Args:
        module: The program.
        backend: "cpu", "gpu", "gpu-emulator" or "evaluator", or XLA itself as "xla-cpu" or "xla-gpu".
        passes: xlabench's passes to run, as names or objects. None is the backend's default pipeline.
        off: The names of passes to leave out, XLA's own for its backends.
        donate: Parameters, by number, name or path, whose arguments a call may overwrite.
        tf32: On a GPU, whether cuBLAS may round the f32 operands of dots and convolutions to TF32.
        card: The GPU to compile for, such as "H100".
        flags: XLA's flags, for its backends.
        **options: The keywords of `evaluate`, as defaults for each call.

    Returns:
        An executable. Call it as you would `evaluate`; its `.module` is the program after the passes.

    Example:
        >>> square = xb.compile(xb.computation("f32[2]")(lambda x: x * x))
        >>> square([3, 4])
        f32[2]{0} [ 9., 16.]
    """
    chosen = find_backend(backend)
    running, keywords = split_keywords({"passes": passes, **options})
    return chosen.compile(module, compile_options(module, chosen, keywords), run_options(module, running))


@overload
def memory(
    module: Module, backend: str = DEFAULT, passes: Passes = None, **options: Unpack[BackendKeywords]
) -> Memory: ...
@overload
def memory(
    module: Instruction, backend: str = DEFAULT, passes: Passes = None, **options: Unpack[BackendKeywords]
) -> Moment: ...
def memory(
    module: Module | Instruction, backend: str = DEFAULT, passes: Passes = None, **options: Unpack[BackendKeywords]
) -> Memory | Moment:
    """The memory that `xb.compile(module, backend, ...)` would use on each device. Nothing is run or allocated.

    Args:
        module: A module, or one of its instructions. A module that a compiler has scheduled is taken as it stands.
        backend: As for `compile`.
        passes: As for `compile`. `[]` plans the module as it is written, which is the default for an instruction.
        **options: `off`, `donate`, `card` and `flags`, as for `compile`.

    Returns:
        The buffer assignment, with `.peak_bytes`, `.temp_bytes`, `.buffers` and `.by_scope()`. For an instruction,
        what is live while it runs.

    Example:
        >>> xb.memory(xb.computation("f32[1024]")(lambda x: x * x + x)).peak_bytes
        8192
    """
    if isinstance(module, Instruction):
        return memory(module.module, backend, () if passes is None else passes, **options)[module]
    chosen = find_backend(backend)
    return chosen.memory(module, compile_options(module, chosen, {"passes": passes, **options}))


def compile_options(module: Module, backend: Backend, keywords: Mapping[str, Any]) -> CompileOptions:
    """The options that a user's keywords give, once they and the module have been checked."""
    check_module(module)
    verify(module)
    given = {name: value for name, value in keywords.items() if value is not None and value is not False}
    for name in given.keys() - set(backend.keywords):
        if takers := [each for each in BACKENDS if name in find_backend(each).keywords]:
            raise Error(f"{name} is an option of {' and '.join(takers)}, not of {backend.name!r}")
        raise Error(f"{name!r} is not an option{did_you_mean(name, [*backend.keywords, *RUN_KEYWORDS])}")
    return CompileOptions.of(module, given)


def compare(
    a: Module | Executable,
    b: Module | Executable,
    *arguments: Any,
    names: tuple[str, str] | None = None,
    seconds: float = 0.5,
    **options: Unpack[RunKeywords],
) -> Comparison:
    """Time two programs in turns on the same arguments.

    Args:
        a, b: Executables of any backends, or modules to compile for the CPU with the default passes.
        *arguments: By default, seeded random ones.
        names: What the verdict calls the two.
        seconds: About how long to measure for.
        **options: The keywords of `evaluate`.

    Returns:
        A comparison, with `.speedup`, its `.interval` and a `.verdict`.

    Example:
        >>> module = xb.computation("f32[4096]")(lambda x: x * x + x)
        >>> comparison = xb.compare(xb.compile(module, passes=[]), module, names=("unfused", "fused"), seconds=0.01)
    """
    check_seconds(seconds)
    if names is not None and not (isinstance(names, tuple | list) and [type(name) for name in names] == [str, str]):
        raise Error(f"names must be two strings, got {names!r}")
    pair = [each if isinstance(each, Executable) else compile(each, **options) for each in (a, b)]
    values = pair[0].run_of(arguments, options).arguments
    timers = [each.timer(each.run_of(values, options)) for each in pair]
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
    choices = list(names or ()), [each.module.name for each in pair], [each.backend for each in pair], ["a", "b"]
    first, second = next(choice for choice in choices if len(set(choice)) == 2)
    return Comparison((first, second), *(Timing(tuple(each)) for each in samples))
