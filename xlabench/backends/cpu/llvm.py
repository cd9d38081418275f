"""Writes LLVM IR as text, with structured loops. It is several times quicker than llvmlite's object builder."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from xlabench.backends.cpu.host import Host

I1, I8, I16, I32, I64, F32, F64, PTR, VOID = "i1", "i8", "i16", "i32", "i64", "float", "double", "ptr", "void"

Block = list[str]
"""Lines of IR. An open loop has its own, so code can still be added in front of it."""


def _operator(on_integers: str, on_floats: str = "") -> tuple[Callable[[Val, Val | float], Val], ...]:
    """A method, and its reflection for a number on the left."""

    def method(self: Val, other: Val | float) -> Val:
        return self.f.binary(on_floats if self.is_float else on_integers, self, other)

    return method, lambda self, other: method(self.like(other), self)


@dataclass(slots=True)
class Val:
    """A value of a function. An operator on it adds an instruction there; `//`, `%` and `>>` are unsigned."""

    f: Function
    type: str
    ref: str

    __add__, __radd__ = _operator("add", "fadd")
    __sub__, __rsub__ = _operator("sub", "fsub")
    __mul__, __rmul__ = _operator("mul", "fmul")
    __truediv__, __rtruediv__ = _operator("", "fdiv")
    __floordiv__, __rfloordiv__ = _operator("udiv")
    __mod__, __rmod__ = _operator("urem")
    __and__, __rand__ = _operator("and")
    __or__, __ror__ = _operator("or")
    __xor__, __rxor__ = _operator("xor")
    __lshift__, __rlshift__ = _operator("shl")
    __rshift__, __rrshift__ = _operator("lshr")

    def __neg__(self) -> Val:
        return self.f.op(self.type, f"fneg {self}") if self.is_float else 0 - self

    def __abs__(self) -> Val:
        return self.f.intrinsic("fabs", self) if self.is_float else self.f.intrinsic("abs", self, self.f.const(I1, 0))

    def view(self, element: str) -> Val:
        """Each lane's bits as another type."""
        return self.f.cast("bitcast", self, element)

    def like(self, other: Val | float) -> Val:
        """A number as a constant of this type."""
        return other if isinstance(other, Val) else self.f.const(self.type, other)

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    @property
    def lanes(self) -> int:
        """0 for a scalar."""
        return _lanes_of(self.type)

    @property
    def element(self) -> str:
        return _element_of(self.type)

    @property
    def is_float(self) -> bool:
        return self.element in (F32, F64)


def vector(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def _lanes_of(type_: str) -> int:
    return int(type_[1 : type_.index(" ")]) if type_[0] == "<" else 0


def _element_of(type_: str) -> str:
    return type_[type_.rindex(" ") + 1 : -1] if type_[0] == "<" else type_


def mangled(type_: str) -> str:
    """A type as the names of overloaded intrinsics spell it."""
    element, lanes = _element_of(type_), _lanes_of(type_)
    return (f"v{lanes}" if lanes else "") + {F32: "f32", F64: "f64", "half": "f16", PTR: "p0"}.get(element, element)


def _number(element: str, value: float) -> str:
    if element in (F32, F64):
        rounded = struct.unpack("f", struct.pack("f", value))[0] if element == F32 else value
        return "0x" + struct.pack(">d", rounded).hex().upper()
    bits = int(element[1:])
    return str((int(value) + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1))


class Unit:
    """An LLVM module for a processor."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.functions: list[Function] = []
        self.globals: dict[str, str] = {}

    def __str__(self) -> str:
        return "\n".join([*map(str, self.functions), *self.globals.values(), ""])


@dataclass
class CountedLoop:
    """`values` are the carried values: in the body this iteration's, and after it the last. Set `next` in the body."""

    index: Val
    values: list[Val]
    step: Val | int
    """The body may set it."""
    next: Sequence[Val] = ()


class Function:
    def __init__(self, unit: Unit, name: str, pointers: str, integers: str, linkage: str = "") -> None:
        """It takes some pointers and then some i64s, whose names are given with spaces, and returns nothing."""
        self.unit, self.host, self.name, self._linkage = unit, unit.host, name, linkage
        self.parameters = [Val(self, PTR, f"%{each}") for each in pointers.split()]
        self.parameters += [Val(self, I64, f"%{each}") for each in integers.split()]
        self.entry: Block = []
        self.block = self.entry
        self._allocas: Block = []
        self._numbers = itertools.count()
        unit.functions.append(self)

    def __str__(self) -> str:
        header = f"define {self._linkage} void @{self.name}({', '.join(map(str, self.parameters))}) nounwind {{"
        lines = [line if line[-1] == ":" else f"  {line}" for line in (*self._allocas, *self.entry, "ret void")]
        return "\n".join([" ".join(header.split()), *lines, "}\n"])

    def do(self, text: str) -> None:
        self.block.append(text)

    def op(self, type_: str, text: str) -> Val:
        """An instruction with a result."""
        result = Val(self, type_, f"%v{next(self._numbers)}")
        self.block.append(f"{result.ref} = {text}")
        return result

    def const(self, type_: str, value: float) -> Val:
        """A scalar, or a vector with it in every lane."""
        text = _number(element := _element_of(type_), value)
        return Val(self, type_, f"splat ({element} {text})" if type_[0] == "<" else text)

    def const_vector(self, element: str, values: Sequence[float]) -> Val:
        lanes = ", ".join([f"{element} {_number(element, value)}" for value in values])
        return Val(self, vector(element, len(values)), f"<{lanes}>")

    def index(self, value: Val | int) -> Val:
        """A Python integer as an i64."""
        return value if isinstance(value, Val) else Val(self, I64, str(value))

    def binary(self, opcode: str, a: Val, b: Val | float) -> Val:
        return self.op(a.type, f"{opcode} {a}, {a.like(b).ref}")

    def compare(self, predicate: str, a: Val, b: Val | float) -> Val:
        return self.op(vector(I1, a.lanes), f"{'fcmp' if a.is_float else 'icmp'} {predicate} {a}, {a.like(b).ref}")

    def select(self, condition: Val, a: Val | float, b: Val | float) -> Val:
        """A number takes the other choice's type, and two numbers are i64."""
        typed = a if isinstance(a, Val) else b if isinstance(b, Val) else self.index(0)
        return self.op(typed.type, f"select {condition}, {typed.like(a)}, {typed.like(b)}")

    def cast(self, opcode: str, value: Val, element: str) -> Val:
        """Convert each lane."""
        type_ = vector(element, value.lanes)
        return value if type_ == value.type else self.op(type_, f"{opcode} {value} to {type_}")

    def splat(self, value: Val, lanes: int) -> Val:
        """A scalar in every lane. A vector, or a scalar where no lanes are asked for, stays as it is."""
        if value.lanes or not lanes:
            return value
        type_ = vector(value.type, lanes)
        if value.ref[0] not in "%@":
            return Val(self, type_, f"splat ({value})")
        first = self.op(type_, f"insertelement {type_} poison, {value}, i64 0")
        return self.op(type_, f"shufflevector {first}, {type_} poison, <{lanes} x i32> zeroinitializer")

    def shuffle(self, a: Val, b: Val | None, lanes: Sequence[int]) -> Val:
        picks = ", ".join([f"i32 {lane}" for lane in lanes])
        second = b or f"{a.type} poison"
        return self.op(vector(a.element, len(lanes)), f"shufflevector {a}, {second}, <{len(lanes)} x i32> <{picks}>")

    def by_parts(self, lanes: int, compute: Callable[..., Val], *operands: Val) -> Val:
        """Compute on vectors of a width that an instruction has, and join the results."""
        if operands[0].lanes == lanes:
            return compute(*operands)
        half = operands[0].lanes // 2
        halves = ([self.shuffle(x, None, range(start, start + half)) for x in operands] for start in (0, half))
        low, high = (self.by_parts(lanes, compute, *parts) for parts in halves)
        return self.shuffle(low, high, range(2 * half))

    def transposed(self, square: Sequence[Val]) -> list[Val]:
        """As many vectors as each has lanes, mirrored by exchanging ever larger blocks."""
        rows, lanes = list(square), len(square)
        for bit in (1 << n for n in range(lanes.bit_length() - 1)):
            low = [lanes + j - bit if j & bit else j for j in range(lanes)]
            high = [lanes + j if j & bit else j + bit for j in range(lanes)]
            for i in range(lanes):
                if not i & bit:
                    x, y = rows[i], rows[i + bit]
                    rows[i], rows[i + bit] = self.shuffle(x, y, low), self.shuffle(x, y, high)
        return rows

    def first_lanes(self, count: Val, lanes: int) -> Val:
        """The mask of the lanes below a count."""
        counts = self.splat(self.cast("trunc", count, I32), lanes)
        return self.compare("slt", self.const_vector(I32, range(lanes)), counts)

    def any_lane(self, mask: Val) -> Val:
        return self.call(I1, f"llvm.vector.reduce.or.{mangled(mask.type)}", mask) if mask.lanes else mask

    def lane_zero(self, value: Val) -> Val:
        return self.op(value.element, f"extractelement {value}, i64 0")

    def call(self, result: str, name: str | Val, *operands: Val | int) -> Val:
        """Call through a pointer, call a function of this unit, or declare and call any other."""
        arguments = list(map(self.index, operands))
        if isinstance(name, str) and all(function.name != name for function in self.unit.functions):
            self.unit.globals[name] = f"declare {result} @{name}({', '.join([a.type for a in arguments])})"
        text = f"call {result} {name.ref if isinstance(name, Val) else '@' + name}({', '.join(map(str, arguments))})"
        if result != VOID:
            return self.op(result, text)
        self.do(text)
        return Val(self, VOID, "")

    def intrinsic(self, name: str, first: Val, *rest: Val | float) -> Val:
        """An intrinsic, such as `fmuladd` or `smin`, that is overloaded on its first operand's type and gives that."""
        return self.call(first.type, f"llvm.{name}.{mangled(first.type)}", first, *map(first.like, rest))

    def address(self, element: str, base: Val, offset: Val | int) -> Val:
        """The pointer some elements on. A vector of offsets gives a vector of pointers."""
        offset = self.index(offset)
        if offset.ref == "0":
            return base
        return self.op(vector(PTR, offset.lanes), f"getelementptr {element}, {base}, {offset}")

    def load(self, type_: str, pointer: Val, mask: Val | None = None) -> Val:
        """Load without assuming alignment. Lanes that are masked off touch no memory and read as zero."""
        if mask is None and not pointer.lanes:
            return self.op(type_, f"load {type_}, {pointer}, align 1")
        name = f"llvm.masked.{'gather' if pointer.lanes else 'load'}.{mangled(type_)}.{mangled(pointer.type)}"
        mask = mask or self.const(vector(I1, pointer.lanes), 1)
        return self.call(type_, name, pointer, self.const(I32, 1), mask, Val(self, type_, "zeroinitializer"))

    def store(self, value: Val, pointer: Val, mask: Val | None = None) -> None:
        if mask is None and not pointer.lanes:
            self.do(f"store {value}, {pointer}, align 1")
            return
        name = f"llvm.masked.{'scatter' if pointer.lanes else 'store'}.{mangled(value.type)}.{mangled(pointer.type)}"
        self.call(VOID, name, value, pointer, self.const(I32, 1), mask or self.const(vector(I1, pointer.lanes), 1))

    def load_at(self, type_: str, base: Val, offset: Val | int, mask: Val | None = None) -> Val:
        """`base[offset]`. For a vector too, the offset counts single elements."""
        return self.load(type_, self.address(_element_of(type_), base, offset), mask)

    def store_at(self, value: Val, base: Val, offset: Val | int, mask: Val | None = None) -> None:
        self.store(value, self.address(value.element, base, offset), mask)

    def memcpy(self, target: Val, source: Val, byte_size: int) -> None:
        self.call(VOID, "llvm.memcpy.p0.p0.i64", target, source, byte_size, self.const(I1, 0))

    def prefetch(self, pointer: Val, *, writes: bool = False, level: int = 1) -> None:
        """Into the first level of cache, or only a further one."""
        locality, is_data = 4 - level, 1
        self.call(VOID, "llvm.prefetch.p0", pointer, *(self.const(I32, n) for n in (writes, locality, is_data)))

    def stack(self, byte_size: int) -> Val:
        """Memory that lasts for the call. Threads' stacks are small, so keep it to tens of kilobytes."""
        with self.at(self._allocas):
            return self.op(PTR, f"alloca [{byte_size} x i8], align 64")

    @contextmanager
    def at(self, block: Block) -> Iterator[None]:
        """Write at the end of another open block, which is in front of the loops that are open inside it."""
        previous, self.block = self.block, block
        try:
            yield
        finally:
            self.block = previous

    @contextmanager
    def loop(
        self, start: Val | int, stop: Val | int, step: Val | int = 1, carried: Sequence[Val] = ()
    ) -> Iterator[CountedLoop]:
        """Count up from start while below stop."""
        label, body = f"loop{next(self._numbers)}", Block()
        index, first, last = Val(self, I64, f"%{label}.i"), self.index(start), self.index(stop)
        loop = CountedLoop(index, [Val(self, value.type, f"%{label}.{n}") for n, value in enumerate(carried)], step)
        with self.at(body):
            yield loop
        runs = isinstance(start, int) and isinstance(stop, int) and start < stop
        following = Val(self, I64, f"{index.ref}.next")
        phis = [
            f"phi {a.type} [{a.ref}, %{label}.enter], [{b.ref}, %{label}.next]"
            for a, b in zip([first, *carried], [following, *loop.next], strict=True)
        ]

        def enter_if_below(value: Val) -> str:
            return f"br {self.compare('slt', value, last)}, label %{label}, label %{label}.done"

        self.block += [f"br label %{label}.enter", f"{label}.enter:"]
        self.block += [f"br label %{label}" if runs else enter_if_below(first), f"{label}:"]
        self.block += [f"{value.ref} = {phi}" for value, phi in zip([index, *loop.values], phis)]
        self.block += [*body, f"br label %{label}.next", f"{label}.next:"]
        self.do(f"{following.ref} = add nsw {index}, {self.index(loop.step).ref}")
        self.block += [enter_if_below(following), f"{label}.done:"]
        loop.values = list(loop.next) if runs else [self.op(value.type, phi) for value, phi in zip(carried, phis[1:])]

    @contextmanager
    def when(self, condition: Val) -> Iterator[None]:
        label, body = f"if{next(self._numbers)}", Block()
        with self.at(body):
            yield
        self.block += [f"br {condition}, label %{label}, label %{label}.done", f"{label}:"]
        self.block += [*body, f"br label %{label}.done", f"{label}.done:"]
