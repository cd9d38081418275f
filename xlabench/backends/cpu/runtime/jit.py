"""LLVM text to machine code in this process."""

import ctypes
import itertools
import os
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

from llvmlite import binding
from llvmlite.binding import ffi

from xlabench.backends.cpu.host import Host

T = TypeVar("T")
Parsed: TypeAlias = Any
"""An LLVM module with a context of its own, so that any thread may compile it."""

_idle_machines: defaultdict[Host, list[Any]] = defaultdict(list)
_library_numbers = itertools.count()
_emitting: set[int] = set()
"""The threads that are in LLVM without llvmlite's lock."""

LOCK = threading.RLock()
"""For the compiler's shared state. No other thread holds it at a fork."""


def _before_fork() -> None:
    """A child would wait for ever on a lock that another thread held."""
    LOCK.acquire()
    ffi.lib._lock.__enter__()
    while _emitting:
        time.sleep(0.001)


def _after_fork() -> None:
    ffi.lib._lock.__exit__()
    LOCK.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def once(make: Callable[[], T]) -> Callable[[], T]:
    """Like `functools.cache`, but threads that race get the same object: a second one's code would be freed in use."""
    made: list[T] = []

    def get() -> T:
        if not made:
            with LOCK:
                if not made:
                    made.append(make())
        return made[0]

    return get


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C back. Inside llvmlite it could leave the lock held, or a freed object to be freed again."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held: list[tuple[int, Any]] = []
    signal.signal(signal.SIGINT, lambda *received: held.append(received))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])


class MissingSymbolError(RuntimeError):
    """The code needs a library function that this process lacks."""


class Library:
    """Loaded code. It is freed with this object."""

    @_uninterrupted()
    def __init__(self, image: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> None:
        builder = binding.JITLibraryBuilder().add_object_img(image).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        try:
            self._tracker = builder.link(_engine(), f"xlabench{next(_library_numbers)}")
        except RuntimeError as error:
            raise MissingSymbolError(str(error)) from None

    def __getitem__(self, symbol: str) -> int:
        return int(self._tracker[symbol])


@_uninterrupted()
def parse(source: str) -> Parsed:
    module = _parse_into(binding.create_context(), source)
    module.verify()
    return module


@_uninterrupted()
def parse_inlined(sources: Sequence[str], symbol: str) -> Parsed:
    """Several modules as one, in which all else is marked for inlining into one function."""
    context = binding.create_context()
    module, *others = (_parse_into(context, source) for source in sources)
    for other in others:
        module.link_in(other)
    for function in module.functions:
        if not function.is_declaration and function.name != symbol:
            function.linkage = "internal"
            function.add_function_attribute("alwaysinline")
    module.verify()
    return module


def _parse_into(context: Any, source: str) -> Parsed:
    module = binding.parse_assembly(source, context)
    # A context frees its modules, and the garbage collector may finalize the context first.
    module._owned = True
    return module


@_uninterrupted()
def emit(module: Parsed, host: Host, *, optimize: bool = False) -> bytes:
    """The object file. Other threads may run Python or compile meanwhile."""
    try:
        machine = _idle_machines[host].pop()
    except IndexError:
        machine = _target_machine(host)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    if optimize:
        _optimize(module, machine)
    # llvmlite's own method holds one lock for the whole process, which separate contexts and machines do not need.
    locked = ffi.lib.LLVMPY_TargetMachineEmitToMemory
    with ffi.OutputString() as message:
        with ffi.lib._lock:
            _emitting.add(threading.get_ident())
        try:
            buffer = getattr(locked, "_cfn", locked)(machine, module, 1, message)
        finally:
            _emitting.remove(threading.get_ident())
        if not buffer:
            raise RuntimeError(str(message))
    image = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    _idle_machines[host].append(machine)
    return image


def _optimize(module: Parsed, machine: Any) -> None:
    """Inlines, and then keeps in registers what the inlined functions passed each other through memory."""
    passes = binding.create_new_module_pass_manager()
    cleanup = ("sroa", "sccp", "simplify_cfg", "instruction_combine")
    for name in ("always_inliner", *cleanup * 3, "global_dead_code_eliminate"):
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))


@once
def _target() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(binding.get_process_triple())


def _target_machine(host: Host) -> Any:
    features = host.feature_string
    if sys.platform == "win32":
        return _target().create_target_machine(host.cpu, features, opt=2, jit=True)
    return _target().create_target_machine(host.cpu, features, opt=2, reloc="pic", codemodel="small")


@once
def _engine() -> Any:
    _target()
    return binding.create_lljit_compiler(use_jit_link=sys.platform != "win32", suppress_errors=True)
