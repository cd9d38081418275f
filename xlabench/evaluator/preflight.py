"""What is refused before a run starts."""

import contextlib
import os
import re
import weakref
from collections.abc import Mapping
from pathlib import Path

from xlabench.core import EvaluationError, Shape, Value
from xlabench.evaluator.interpreter import describe
from xlabench.ir import Body, Module, Node, verify
from xlabench.ir.module import check_module
from xlabench.ops import Trait
from xlabench.ops.structure import ELIDED_CONSTANT

_ALWAYS_FITS, _CHECK_EVERY, _BYTES_FOR_AN_ENTRY = 1 << 26, 1 << 28, 512
_runnable: weakref.WeakSet[Module] = weakref.WeakSet()
_needs: weakref.WeakKeyDictionary[Module, int] = weakref.WeakKeyDictionary()


def check_runnable(module: Module) -> None:
    """Raise unless a module is valid, and states all of its sizes and constants."""
    check_module(module)
    if module not in _runnable:
        verify(module)
        for name in module.reachable:
            for node in module.bodies[name].nodes:
                check_stated(node, name)
        _runnable.add(module)


def check_stated(node: Node, body_name: str) -> None:
    if node.shape.is_unbounded:
        cause = f"{node.shape} has a dimension of unknown size"
    elif node.is_elided:
        cause = ELIDED_CONSTANT
    else:
        return
    raise EvaluationError(f"cannot run {describe(node)} in {body_name}: {cause}")


def check_fits(needed: int, what: str) -> None:
    """Raise where some work would need more bytes of memory than are free."""
    if needed > _ALWAYS_FITS and needed > (free := free_memory()):
        raise EvaluationError(f"{what} needs about {_gib(needed)} of memory, but only {_gib(free)} are free")


class MemoryGuard:
    """Counts the values that an observer keeps, and now and then makes sure that there is room for more."""

    def __init__(self, what: str) -> None:
        self._what, self._unchecked = what, 0

    def add(self, value: Value) -> None:
        self._unchecked += getattr(value, "nbytes", 0) + _BYTES_FOR_AN_ENTRY
        if self._unchecked > _CHECK_EVERY:
            check_fits(2 * self._unchecked, self._what)
            self._unchecked = 0


def _gib(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size < 1 << 100 else f"2^{size.bit_length() - 1} bytes"


def free_memory() -> int:
    """What this process could still allocate, within its container's limit if it has one."""
    limits = [1 << 47]
    with contextlib.suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(OSError, IndexError):
        limits.append(1024 * _field("/proc/meminfo", "MemAvailable"))
    with contextlib.suppress(OSError, IndexError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - _field("/sys/fs/cgroup/memory.stat", "anon"))
    return min(limits)


def _field(path: str, name: str) -> int:
    return int(re.findall(rf"^{name}:?\s+(\d+)", Path(path).read_text(), re.MULTILINE)[0])


def evaluation_bytes(module: Module) -> int:
    """An estimate of the most memory that evaluating a module holds at once, apart from its arguments."""
    if module not in _needs:
        peaks: dict[str, int] = {}
        for name in module.reachable:
            peaks[name] = _peak(module.bodies[name], peaks)
        _needs[module] = max(peaks[module.entry_name], logical_bytes(module.signature.result))
    return _needs[module]


def logical_bytes(shape: Shape) -> int:
    return sum(leaf.size * leaf.element_type.byte_size for leaf in shape.arrays)


def _peak(body: Body, callee_peaks: Mapping[str, int]) -> int:
    held: dict[str, int] = {}
    live = peak = 0
    for node in body.nodes:
        size = logical_bytes(node.shape)
        ending = sum(held[name] for name in set(node.operands) if body.users[name][-1] == node.name)
        if node.has(Trait.GIVEN | Trait.GENERATED | Trait.VIEW | Trait.FORWARDS):
            # A view only keeps its operands alive, but whatever reads it may have to spell it out.
            held[node.name], peak = min(ending, size), max(peak, size if node.opcode != "parameter" else 0)
        else:
            held[node.name], peak = size, max(peak, live + max([size, *map(callee_peaks.__getitem__, node.callees)]))
        live += (held[node.name] if body.users[node.name] else 0) - ending
    return peak
