"""Pieces of vector code that the routines of a matrix product share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from xlabench.backends.cpu.host import Host
from xlabench.backends.cpu.llvm import I64, Function, Val, mangled, vector
from xlabench.backends.cpu.loops.conversions import convert, memory_type
from xlabench.core import ElementType


@dataclass(frozen=True)
class Vectors:
    """The registers that sums are kept in."""

    wide: ElementType
    host: Host

    @property
    def element(self) -> str:
        return memory_type(self.wide)

    @cached_property
    def lanes(self) -> int:
        return self.host.vector_bytes // self.wide.byte_size

    @property
    def type(self) -> str:
        return vector(self.element, self.lanes)

    def load(self, f: Function, stored: ElementType, base: Val, offset: Val | int, mask: Val | None = None) -> Val:
        element = memory_type(stored)
        value = f.load(vector(element, self.lanes), f.address(element, base, offset), mask)
        return convert(f, self.host, value, stored, self.wide)

    def __str__(self) -> str:
        return mangled(self.type)


def entry(f: Function, table: Val, index: Val | int) -> Val:
    return f.load(I64, f.address(I64, table, index))


@contextmanager
def runs(f: Function, skipped: Val, count: Val, length: Val) -> Iterator[tuple[Val, Val]]:
    """Loop over [0, count) cut into runs, of which the first lacks `skipped` points. Gives each one's bounds."""
    with f.loop(f.binary("mul", skipped, -1), count, length) as run:
        yield f.intrinsic("smax", run.index, 0), f.intrinsic("smin", f.binary("add", run.index, length), count)
