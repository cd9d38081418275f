"""Fourier transforms as Stockham passes, each a stage of butterflies that needs no reordering afterwards.

Between passes the real and imaginary parts lie in separate arrays, so that vectors hold them without shuffles.
"""

import cmath
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xlabench.core import Array, Shape
from xlabench.kernels.elements import At
from xlabench.kernels.expr import TERM, Expr, MemRef
from xlabench.kernels.index import Index, Var, combination
from xlabench.kernels.program import Store
from xlabench.kernels.scalar import make_complex
from xlabench.kernels.values import Tensor, Unsupported
from xlabench.kernels.writer import StageWriter, along, loops_over, resized

_RADICES = (8, 4, 2, 9, 3, 5, 7, 11, 13)
_LONG_TABLE, _LONGEST_TABLE = 1 << 12, 1 << 18
_PAGE, _LINE = 1024, 16
"""In f32 elements."""

Source = Callable[[At], Expr]
Sink = Callable[[At, Expr, tuple[Var, ...]], list[Store]]


class _Signal(NamedTuple):
    """A complex array that is read through a function."""

    shape: Shape
    read: Source


def write_fft(writer: StageWriter, tensor: Tensor, target: Tensor) -> None:
    (operand,), kind, lengths = tensor.operands, tensor["fft_type"], tensor["fft_length"]
    type_ = (operand if operand.shape.element_type.is_complex else target).shape.element_type
    fft, last = _Transformer(writer, 1 if kind[0] == "I" else -1), len(operand.sizes) - 1
    signal = _Signal(operand.shape.with_type(type_), lambda at: writer.element(operand, at).to(type_))
    scale = 1 / math.prod(lengths) if kind[0] == "I" else 1

    def sink(at: At, value: Expr, variables: tuple[Var, ...]) -> list[Store]:
        return [writer.store(target, at, _scaled(value, scale), variables)]

    axes = list(range(last, last - len(lengths), -1))
    if kind == "RFFT":
        signal, axes = fft.from_real(signal), axes[1:]
        signal = fft.stored(signal) if axes else signal
    if kind == "IRFFT":
        for axis in axes[1:]:
            signal = fft.transformed(signal, axis)
        fft.to_real(signal, lengths[-1], sink)
    elif axes:
        for axis in axes[:-1]:
            signal = fft.transformed(signal, axis)
        fft.transform(signal, axes[-1], sink)
    else:
        fft.copy(signal, sink)


class _Transformer:
    def __init__(self, writer: StageWriter, sign: int) -> None:
        """`sign` is that of the exponent."""
        self.writer, self.graph, self.sign = writer, writer.graph, sign

    def _scratch(self, shape: Shape) -> tuple[_Signal, Sink]:
        """Rows that are a whole number of pages apart would share cache sets, so they get a line more."""
        strides, size = [0] * shape.rank, 1
        for d in shape.minor_to_major:
            strides[d] = size = size + (_LINE if size % (_PAGE // 8) == 0 else 0)
            size *= shape.dimensions[d]
        planes = [self.writer.program.temporary(shape.element_type.real, size + _LINE) for _ in "ri"]

        def read(at: At) -> Expr:
            return make_complex(*[self.graph.load(plane, combination(at, strides)) for plane in planes])

        def sink(at: At, value: Expr, variables: tuple[Var, ...]) -> list[Store]:
            return [Store(plane, combination(at, strides), part, variables) for plane, part in zip(planes, value.parts)]

        return _Signal(shape, read), sink

    def copy(self, signal: _Signal, sink: Sink) -> None:
        at, variables = loops_over(signal.shape)
        self.writer.add_stage(sink(at, signal.read(at), variables))

    def stored(self, signal: _Signal) -> _Signal:
        stored, sink = self._scratch(signal.shape)
        self.copy(signal, sink)
        return stored

    def _table(self, values: Array, index: Index, like: Expr) -> Expr:
        type_ = like.type.real
        parts = [part.astype(type_.dtype).tobytes() for part in (values.real, values.imag)]
        return make_complex(*[self.graph.load(MemRef(-1, type_, len(values), table=part), index) for part in parts])

    def _twiddled(self, value: Expr, step: float, k: Index) -> Expr:
        """Times k steps round the circle. A long table is the product of two short ones."""
        count = k.high + 1
        fine = math.gcd(count, _LONG_TABLE)
        if count > (_LONG_TABLE if fine >= _LINE else _LONGEST_TABLE):
            fine = fine if fine >= _LINE else _LONG_TABLE  # Unless it divides the count, the tables are gathered from.
            return self._twiddled(self._twiddled(value, step, k % fine), step * fine, k // fine)
        table = np.exp(self.sign * 2j * np.pi * step * np.arange(count))
        return _product(value, self._table(table, k, value)) if step and k.terms else value

    def transformed(self, signal: _Signal, axis: int) -> _Signal:
        result, sink = self._scratch(signal.shape)
        self.transform(signal, axis, sink)
        return result

    def transform(self, signal: _Signal, axis: int, sink: Sink) -> None:
        radices, done = _radices(signal.shape.dimensions[axis]), 1
        if radices is None:
            self._bluestein(signal, axis, sink)
            return
        spare = [self._scratch(signal.shape) for _ in radices[1:3]]
        for number, radix in enumerate(radices[:-1]):
            self._pass(signal, axis, radix, done, spare[number % 2][1])
            signal, done = spare[number % 2][0], done * radix
        self._pass(signal, axis, radices[-1], done, sink)

    def _pass(self, signal: _Signal, axis: int, radix: int, done: int, sink: Sink) -> None:
        """From transforms of length `done` to ones that are `radix` times as long."""
        butterflies = signal.shape.dimensions[axis] // radix
        at, variables = loops_over(resized(signal.shape, axis, butterflies))
        pair = [self.graph.fresh_variable(size) for size in (butterflies // done, done)]
        group, k = map(Index.of, pair)
        variables = tuple(v for var in variables for v in (pair if var in at[axis].free else [var]) if v.size > 1)
        inputs = [signal.read(along(at, axis, group * done + k + r * butterflies)) for r in range(radix)]
        outputs = _dft([self._twiddled(x, r / (done * radix), k) for r, x in enumerate(inputs)], self.sign)
        places = [along(at, axis, group * (done * radix) + k + r * done) for r in range(radix)]
        self.writer.add_stage([store for place, x in zip(places, outputs) for store in sink(place, x, variables)])

    def _bluestein(self, signal: _Signal, axis: int, sink: Sink) -> None:
        """A length with a large prime factor, as a convolution with a chirp."""
        n = signal.shape.dimensions[axis]
        padded = 1 << (2 * n - 2).bit_length()
        if padded > 4 * _LONGEST_TABLE:
            raise Unsupported("a chirp too long to be part of the code")
        chirp = np.exp(self.sign * 1j * np.pi * (np.arange(n) ** 2 % (2 * n)) / n)
        spectrum = np.fft.fft(np.concatenate([chirp, np.zeros(padded - 2 * n + 1), chirp[:0:-1]]).conj()) / padded

        def weighted(read: Source, weights: Array) -> Source:
            return lambda at: _product(read(at), self._table(weights, at[axis], read(at)))

        def extended(at: At) -> Expr:
            return weighted(signal.read, chirp)(at).where(self.graph.all_hold([n - 1 - at[axis]]), 0)

        shape = resized(signal.shape, axis, padded)
        forward = _Transformer(self.writer, -1).transformed(self.stored(_Signal(shape, extended)), axis)
        back = _Transformer(self.writer, 1).transformed(_Signal(shape, weighted(forward.read, spectrum)), axis)
        self.copy(_Signal(signal.shape, weighted(back.read, chirp)), sink)

    def from_real(self, signal: _Signal) -> _Signal:
        """An even number of reals is half as many complex numbers, whose transform is then taken apart."""
        axis = signal.shape.rank - 1
        half, is_odd = divmod(signal.shape.dimensions[axis], 2)
        shape = resized(signal.shape, axis, half + 1)
        if is_odd:
            return _Signal(shape, self.transformed(signal, axis).read)

        def paired(at: At) -> Expr:
            return make_complex(*[signal.read(along(at, axis, at[axis] * 2 + n)).real for n in (0, 1)])

        packed, sink = self._scratch(shape)
        self.transform(_Signal(resized(shape, axis, half), paired), axis, sink)

        def separated(at: At) -> Expr:
            k, first = at[axis], packed.read(along(at, axis, Index()))
            a, b = (
                packed.read(along(at, axis, i)).where(self.graph.all_hold([half - 1 - i]), first) for i in (k, half - k)
            )
            value = _scaled(self._untangled(a, b, k, half), 0.5)
            return make_complex(value.real, value.imag.where(self.graph.all_hold([k - 1, half - 1 - k]), 0))

        return _Signal(shape, separated)

    def _untangled(self, a: Expr, mirror: Expr, k: Index, half: int) -> Expr:
        b = make_complex(mirror.real, -mirror.imag)
        return a + b + _rotated(self._twiddled(a - b, 0.5 / half, k), self.sign / 4)

    def to_real(self, signal: _Signal, length: int, sink: Sink) -> None:
        axis, half = signal.shape.rank - 1, length // 2

        def spectrum(at: At, k: Index) -> Expr:
            """What is its own mirror image has no imaginary part."""
            value = signal.read(along(at, axis, k))
            return make_complex(value.real, value.imag.where(self.graph.all_hold([k - 1, length - 1 - k * 2]), 0))

        def mirrored(at: At) -> Expr:
            far = spectrum(at, length - at[axis])
            return spectrum(at, at[axis]).where(
                self.graph.all_hold([half - at[axis]]), make_complex(far.real, -far.imag)
            )

        def packed(at: At) -> Expr:
            return self._untangled(spectrum(at, at[axis]), spectrum(at, half - at[axis]), at[axis], half)

        def unpaired(at: At, value: Expr, variables: tuple[Var, ...]) -> list[Store]:
            return [s for n in (0, 1) for s in sink(along(at, axis, at[axis] * 2 + n), value.parts[n], variables)]

        if length % 2:
            self.transform(self.stored(_Signal(resized(signal.shape, axis, length), mirrored)), axis, sink)
        else:
            self.transform(self.stored(_Signal(resized(signal.shape, axis, half), packed)), axis, unpaired)


def _radices(n: int) -> list[int] | None:
    """An 8 comes first if it can: the first pass interleaves its results, and the next has vectors that long."""
    radices: list[int] = []
    for radix in _RADICES:
        while n % radix == 0:
            radices, n = [*radices, radix], n // radix
    if radices.count(8) > 1 and 2 in radices:
        radices[radices.index(2) - 1 : radices.index(2) + 1] = [4, 4]
    return (radices or [1]) if n == 1 else None


def _scaled(z: Expr, factor: float) -> Expr:
    return z if factor == 1 else z.graph.joined(z.type, [part * factor for part in z.parts])


def _term(a: Expr, b: Expr | float) -> Expr:
    return a.graph.make("multiply", a.type, a, a.like(b), data=TERM)


def _product(z: Expr, w: Expr) -> Expr:
    return make_complex(z.real * w.real + _term(-z.imag, w.imag), z.real * w.imag + _term(z.imag, w.real))


def _rotated(z: Expr, turns: float) -> Expr:
    if turns % 0.25 == 0:
        for _ in range(int(turns * 4) % 4):
            z = make_complex(-z.imag, z.real)
        return z
    if turns % 0.125 == 0:
        return _rotated(_scaled(make_complex(z.real - z.imag, z.real + z.imag), 0.5**0.5), turns - 0.125)
    return _product(z, z.like(cmath.exp(2j * math.pi * turns)))


def _dft(x: Sequence[Expr], sign: int) -> list[Expr]:
    """A short transform as straight code."""
    n = len(x)
    if n <= 2:
        return [x[0] + x[1], x[0] - x[1]] if n == 2 else list(x)
    if factor := next((p for p in (2, 3) if n % p == 0 and n > p), None):
        parts = [_dft(x[r::factor], sign) for r in range(factor)]
        rows = [_dft([_rotated(p[k], sign * r * k / n) for r, p in enumerate(parts)], sign) for k in range(n // factor)]
        return [row[r] for r in range(factor) for row in rows]
    # An odd prime. Inputs and outputs pair up with their mirror images.
    pairs = [(x[j] + x[n - j], x[j] - x[n - j]) for j in range(1, n // 2 + 1)]
    results = [sum((both for both, _ in pairs), x[0]), *x[1:]]
    for k in range(1, n // 2 + 1):
        even, odd = list(x[0].parts), list[Expr]()
        for j, (both, difference) in enumerate(pairs, 1):
            angle = sign * 2 * math.pi * j * k / n
            even = [total + _term(part, math.cos(angle)) for total, part in zip(even, both.parts)]
            terms = [_term(part, math.sin(angle)) for part in difference.parts]
            odd = [total + term for total, term in zip(odd, terms)] if odd else terms
        centre, turned = make_complex(*even), make_complex(-odd[1], odd[0])
        results[k], results[n - k] = centre + turned, centre - turned
    return results
