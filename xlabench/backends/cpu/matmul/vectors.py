"""Pieces of vector code that the routines of a matrix product share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from xlabench.backends.cpu.host import Host
from xlabench.backends.cpu.llvm import I32, I64, VOID, Function, Val, const, const_vector, mangled, vector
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


def first_lanes(f: Function, count: Val, lanes: int) -> Val:
    """The mask of the lanes below a count."""
    return f.compare("slt", const_vector(I32, range(lanes)), f.splat(f.cast("trunc", count, I32), lanes))


def entry(f: Function, table: Val, index: Val | int) -> Val:
    return f.load(I64, f.address(I64, table, index))


def prefetch(f: Function, pointer: Val, writes: bool = False) -> None:
    f.call(VOID, "llvm.prefetch.p0", pointer, const(I32, writes), const(I32, 3), const(I32, 1))


@contextmanager
def runs(f: Function, skipped: Val, count: Val, length: Val) -> Iterator[tuple[Val, Val]]:
    """Loop over [0, count) cut into runs, of which the first lacks `skipped` points. Gives each one's bounds."""
    with f.loop(f.binary("mul", skipped, -1), count, length) as run:
        yield f.intrinsic("smax", run.index, 0), f.intrinsic("smin", f.binary("add", run.index, length), count)


def transposed(f: Function, rows: Sequence[Val]) -> list[Val]:
    """A square of vectors, mirrored by exchanging ever smaller blocks."""
    rows, lanes = list(rows), len(rows)
    for bit in (1 << n for n in range(lanes.bit_length() - 1)):
        low = [lanes + j - bit if j & bit else j for j in range(lanes)]
        high = [lanes + j if j & bit else j + bit for j in range(lanes)]
        for i in range(lanes):
            if not i & bit:
                x, y = rows[i], rows[i + bit]
                rows[i], rows[i + bit] = f.shuffle(x, y, low), f.shuffle(x, y, high)
    return rows
