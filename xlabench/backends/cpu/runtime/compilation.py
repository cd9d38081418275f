"""Compiles a plan's kernels while it is being made, and keeps them for the next plan."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Container
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeAlias

from xlabench.backends.cpu.generate import generate
from xlabench.backends.cpu.host import Host
from xlabench.backends.cpu.kernel import CompiledStage, CpuKernel
from xlabench.backends.cpu.runtime import jit, object_cache, small_loops
from xlabench.kernels.plan import Launch, Loop, Plan
from xlabench.kernels.task import Task

_Key: TypeAlias = tuple[str, Host, int]


class LoadedKernel(NamedTuple):
    kernel: CpuKernel
    library: jit.Library


class Code(NamedTuple):
    """All the code of a plan. A kernel that needs a function which this process lacks is left out."""

    kernels: dict[str, LoadedKernel]
    small_loops: dict[Loop, small_loops.SmallLoop]

    def of(self, launch: Launch) -> LoadedKernel | None:
        return self.kernels.get(launch.task.key) if launch.task else None

    def without_custom_calls(self, targets: Container[str], plan: Plan) -> Code:
        tasks = [launch.task for launch in plan.launches if launch.task]
        dropped = {task.key for task in tasks if task.root.attrs.get("custom_call_target") in targets}
        if not dropped:
            return self
        return Code({key: kernel for key, kernel in self.kernels.items() if key not in dropped}, {})


class KernelCache:
    """The kernels that were used last. One that drops out is freed once no executable has it."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._kernels: OrderedDict[_Key, LoadedKernel] = OrderedDict()

    def get(self, key: _Key) -> LoadedKernel | None:
        with jit.LOCK:
            if key in self._kernels:
                self._kernels.move_to_end(key)
            return self._kernels.get(key)

    def put(self, key: _Key, kernel: LoadedKernel) -> None:
        with jit.LOCK:
            self._kernels[key] = kernel
            while len(self._kernels) > self.capacity:
                self._kernels.popitem(last=False)


CACHE = KernelCache(1024)
_routines: dict[tuple[Host, str], jit.Library] = {}


class KernelCompiler:
    """Python writes the next kernel while LLVM compiles the earlier ones on other threads."""

    def __init__(self, host: Host, threads: int, workers: ThreadPoolExecutor) -> None:
        self._host, self._threads, self._workers = host, threads, workers
        self._loaded: dict[str, LoadedKernel] = {}
        self._pending: dict[str, tuple[CpuKernel, Future[bytes]]] = {}
        self._pending_routines: dict[str, Future[bytes]] = {}

    def request(self, task: Task) -> int | None:
        """Start on a task's kernel. Gives its scratch bytes, or None where there is no kernel."""
        if self._is_cached(task.key):
            return self._loaded[task.key].kernel.scratch_bytes
        kernel = generate(task, self._host, self._threads)
        if kernel is None:
            return None
        for symbol, source in kernel.routines:
            if (self._host, symbol) not in _routines and symbol not in self._pending_routines:
                self._pending_routines[symbol] = self._workers.submit(object_cache.compiled, source, self._host)
        self._pending[task.key] = kernel, self._workers.submit(jit.emit, jit.parse(kernel.source), self._host)
        return kernel.scratch_bytes

    def finish(self, plan: Plan) -> Code:
        kernels = {key: each.kernel for key, each in self._loaded.items()} | {k: v[0] for k, v in self._pending.items()}
        loops = {merged.loop: merged for merged in small_loops.small_loops(plan, kernels)}
        for merged in loops.values():
            if not self._is_cached(merged.key) and merged.key not in self._pending:
                module = jit.parse_inlined(merged.sources, small_loops.SYMBOL)
                image = self._workers.submit(jit.emit, module, self._host, optimize=True)
                self._pending[merged.key] = CpuKernel(merged.sources[0], (CompiledStage(small_loops.SYMBOL, 1),)), image
        self._link()
        return Code(self._loaded, {loop: merged for loop, merged in loops.items() if merged.key in self._loaded})

    def _is_cached(self, key: str) -> bool:
        if loaded := CACHE.get((key, self._host, self._threads)):
            self._loaded[key] = loaded
        return loaded is not None

    def _link(self) -> None:
        for symbol, image in self._pending_routines.items():
            try:
                _routines.setdefault((self._host, symbol), jit.Library(image.result(), [symbol], {}))
            except jit.MissingSymbolError:
                continue
        for key, (kernel, image) in self._pending.items():
            found = {symbol: _routines.get((self._host, symbol)) for symbol, _ in kernel.routines}
            imports = {symbol: library[symbol] for symbol, library in found.items() if library} | {**kernel.imports}
            exports = [stage.symbol for stage in (*kernel.checks, *kernel.stages)]
            try:
                library = jit.Library(image.result(), exports, imports)
            except jit.MissingSymbolError:
                continue
            self._loaded[key] = LoadedKernel(kernel, library)
            CACHE.put((key, self._host, self._threads), self._loaded[key])
