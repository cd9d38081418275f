"""Pieces of vector code that the routines of a matrix product share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from xlabench.backends.cpu.host import Host
from xlabench.backends.cpu.llvm import I64, Function, Val, mangled, vector
from xlabench.backends.cpu.loops.conversions import convert, memory_type
from xlabench.core import ElementType

Load = Callable[[Function, Val, Val, int, Val | None], Val]
"""From a source, an offset, a number of lanes and a mask to a vector."""


class DotInstruction(Enum):
    """An instruction that multiplies the narrow numbers in each 32-bit word, and adds all products to one sum."""

    S16_PAIRS = ElementType.S16
    S8_QUADS = ElementType.S8
    BF16_PAIRS = ElementType.BF16

    @property
    def count(self) -> int:
        return 32 // self.value.bits

    @staticmethod
    def of(operands: set[ElementType], sums: ElementType, host: Host) -> DotInstruction | None:
        if sums == "f32":
            is_fast = operands == {"bf16"} and "avx512bf16" in host.features and host.vector_bytes == 64
            return DotInstruction.BF16_PAIRS if is_fast else None
        if sums != "s32":
            return None
        widest = max(type_.bits + type_.is_unsigned for type_ in operands)
        if "neon" in host.features:
            return DotInstruction.S8_QUADS if widest <= 8 and "dotprod" in host.features else None
        return DotInstruction.S16_PAIRS if widest <= 16 and "sse2" in host.features else None


@dataclass(frozen=True)
class Vectors:
    """The registers that sums are kept in."""

    wide: ElementType
    host: Host
    instruction: DotInstruction | None = None
    """With one, the operands' elements are its words, which are moved about as if they were of the sums' type."""

    @property
    def element(self) -> str:
        return memory_type(self.wide)

    @cached_property
    def lanes(self) -> int:
        return self.host.vector_bytes // self.wide.byte_size

    @property
    def type(self) -> str:
        return vector(self.element, self.lanes)

    def load(
        self, f: Function, stored: ElementType, base: Val, offset: Val | int, mask: Val | None = None, lanes: int = 0
    ) -> Val:
        value = f.load_at(vector(memory_type(stored), lanes or self.lanes), base, offset, mask)
        return convert(f, value, stored, self.wide)

    def loader(self, stored: ElementType) -> Load:
        return lambda f, source, offset, lanes, mask: self.load(f, stored, source, offset, mask, lanes)

    def multiply_add(self, f: Function, x: Val, y: Val, total: Val) -> Val:
        if self.instruction is None:
            return f.intrinsic("fmuladd", x, y, total) if self.wide.is_float else total + x * y
        bits = 8 * self.host.vector_bytes
        element = "bfloat" if self.wide.is_float else memory_type(self.instruction.value)
        narrow = vector(element, self.lanes * self.instruction.count)
        x, y = (f.op(narrow, f"bitcast {words} to {narrow}") for words in (x, y))
        if self.instruction is DotInstruction.BF16_PAIRS:
            return f.call(self.type, "llvm.x86.avx512bf16.dpbf16ps.512", total, x, y)
        if self.instruction is DotInstruction.S8_QUADS:
            return f.call(self.type, "llvm.aarch64.neon.sdot.v4i32.v16i8", total, x, y)
        if self.fuses_additions:
            return f.call(self.type, f"llvm.x86.avx512.vpdpwssd.{bits}", total, x, y)
        name = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[bits]
        return total + f.call(self.type, f"llvm.x86.{name}", x, y)

    @property
    def fuses_additions(self) -> bool:
        """Otherwise each product needs a register on its way to the sum."""
        if self.wide.is_float:
            return self.host.has_fma
        has_vnni = ("avx512vnni" if self.host.vector_bytes == 64 else "avxvnni") in self.host.features
        return "neon" in self.host.features or (has_vnni and self.instruction is not None)

    def __str__(self) -> str:
        return mangled(self.type) + (f".{self.instruction.value}" if self.instruction else "")


def entry(f: Function, table: Val, index: Val | int) -> Val:
    return f.load_at(I64, table, index)


@contextmanager
def runs(f: Function, skipped: Val, count: Val, length: Val) -> Iterator[tuple[Val, Val]]:
    """Loop over [0, count) cut into runs, of which the first lacks `skipped` points. Gives each one's bounds."""
    with f.loop(skipped * -1, count, length) as run:
        yield f.intrinsic("smax", run.index, 0), f.intrinsic("smin", run.index + length, count)
