"""What XLA has made of a module, with all that can be asked of it."""

from __future__ import annotations

import functools
import pkgutil
import threading
from collections.abc import Sequence
from functools import cached_property

from xlabench.analysis.why import LINEAGES, Lineage
from xlabench.backends.memory_report import Memory
from xlabench.backends.xla.folder import DumpFolder, stages_of
from xlabench.backends.xla.steps import lineage
from xlabench.interop.compilation import XlaCompilation, key_of
from xlabench.interop.server.messages import CompileRequest
from xlabench.interop.worker import Folder
from xlabench.ir import Instruction, Module
from xlabench.passes.stages import Stage
from xlabench.spmd.partitioning import as_part_of, read_result

_KEPT = 32


class XlaResult:
    def __init__(self, source: Module, program: CompileRequest, timeout: float) -> None:
        self.compilation = XlaCompilation(program, timeout)
        self._dumps = _Dumps(source, self.compilation)
        self.module = read_result(self.compilation.compiled, source, program["partitions"])
        LINEAGES[self.module] = self._dumps.lineage

    @property
    def dump(self) -> DumpFolder:
        return self._dumps.full

    @cached_property
    def stages(self) -> Sequence[Stage]:
        """The last is at hand. Any other takes the full dump."""
        passes = self.compilation.passes

        def read(number: int) -> Module:
            return self.module if number > len(passes) else self.dump.state_after(number).module

        return stages_of(passes, read)

    @cached_property
    def memory(self) -> Memory:
        return DumpFolder.open(self.compilation.folder.path, self.module.name).memory_of(self.module)


class _Dumps:
    """Apart from the result, since its module refers to this, and must not keep itself alive."""

    def __init__(self, source: Module, compilation: XlaCompilation) -> None:
        self._source, self._compilation = source, compilation

    @cached_property
    def full(self) -> DumpFolder:
        # A dump's investigations lie in a higher layer.
        kind: type[DumpFolder] = pkgutil.resolve_name("xlabench.investigate.dump:Dump")
        folder = self._compilation.full_dump
        finish = functools.partial(_as_of, self._source, folder)
        return kind.open(folder.path, self._source.name).knowing(self._compilation.passes, finish)

    def lineage(self, instruction: Instruction) -> Lineage:
        last = self.full.all_steps[-1]
        found = lineage(last, last.namesake(instruction))
        return found._replace(forms=(instruction, *found.forms[1:]))


def _as_of(source: Module, folder: Folder, step: Module) -> Module:
    """Each step holds this function, and so its folder."""
    return as_part_of(source, step)


_results: dict[tuple[str, object], XlaResult] = {}
_lock = threading.Lock()


def compiled_by_xla(source: Module, program: CompileRequest, timeout: float) -> XlaResult:
    """The latest results are kept, so that a state already seen comes back at once."""
    key = key_of(program), source.function
    result = _results.get(key) or XlaResult(source, program, timeout)
    with _lock:
        _results.pop(key, None)
        _results[key] = result
        if len(_results) > _KEPT:
            del _results[next(iter(_results))]
    return result
