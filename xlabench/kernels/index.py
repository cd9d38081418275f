"""Integer expressions over loop variables, kept in a normal form and simplified by their ranges."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

Data: TypeAlias = Any
"""An `Expr`, of which an index knows only the `free` variables."""


class Var(NamedTuple):
    """A loop variable in [0, size). Loops that use the same one can share the values that depend on it."""

    size: int
    number: int

    def __repr__(self) -> str:
        return f"i{self.number}_{self.size}"


@dataclass(frozen=True)
class Quotient:
    """The numerator is never negative."""

    numerator: Index
    divisor: int


@dataclass(frozen=True)
class Remainder:
    """The numerator is never negative."""

    numerator: Index
    divisor: int


@dataclass(frozen=True)
class Dynamic:
    """An integer from data, of any type, clamped to [low, high], where low <= 0 <= high."""

    value: Data
    low: int
    high: int


Atom = Var | Quotient | Remainder | Dynamic


def _range(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Var):
        return 0, atom.size - 1
    if isinstance(atom, Dynamic):
        return atom.low, atom.high
    if isinstance(atom, Quotient):
        return atom.numerator.low // atom.divisor, atom.numerator.high // atom.divisor
    return 0, atom.divisor - 1


def free_in(atom: Atom) -> frozenset[Var]:
    if isinstance(atom, Var):
        return frozenset([atom])
    return frozenset(atom.value.free) if isinstance(atom, Dynamic) else atom.numerator.free


class Index:
    """A constant plus multiples of atoms. It always lies in [low, high]."""

    __slots__ = ("_key", "constant", "free", "high", "low", "terms")

    def __init__(self, constant: int = 0, terms: Iterable[tuple[Atom, int]] = ()) -> None:
        merged: dict[Atom, int] = {}
        for atom, factor in terms:
            merged[atom] = merged.get(atom, 0) + factor
        self.terms: dict[Atom, int] = {}
        self.free: frozenset[Var] = frozenset()
        below = above = 0
        for atom, factor in merged.items():
            low, high = _range(atom)
            if low == high:
                constant += low * factor
            elif factor:
                self.terms[atom] = factor
                self.free |= free_in(atom)
                below, above = below + min(low * factor, high * factor), above + max(low * factor, high * factor)
        self.constant, self.low, self.high = constant, constant + below, constant + above
        self._key = constant, frozenset(self.terms.items())

    @staticmethod
    def of(atom: Atom) -> Index:
        return Index(0, [(atom, 1)])

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.constant + other, self.terms.items()) if other else self
        return combination([self, other], [1, 1])

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __mul__(self, factor: int) -> Index:
        return combination([self], [factor])

    def __floordiv__(self, divisor: int) -> Index:
        whole, rest = self._separate(divisor)
        if rest.high < divisor:
            return whole
        if parts := rest._two_scales(divisor):
            scale, coarse, _ = parts
            return whole + coarse // (divisor // scale)
        inner = next(iter(rest.terms))
        if isinstance(inner, Quotient) and rest == Index.of(inner):
            return whole + inner.numerator // (inner.divisor * divisor)
        return whole + Index.of(Quotient(rest, divisor))

    def __mod__(self, divisor: int) -> Index:
        _, rest = self._separate(divisor)
        if rest.high < divisor:
            return rest
        if parts := rest._two_scales(divisor):
            scale, coarse, fine = parts
            return coarse % (divisor // scale) * scale + fine
        return Index.of(Remainder(rest, divisor))

    def _separate(self, divisor: int) -> tuple[Index, Index]:
        """(whole, rest) such that self = whole * divisor + rest, and rest starts in [0, divisor)."""
        rest = Index(self.constant, [term for term in self.terms.items() if term[1] % divisor])
        shift = rest.low // divisor
        whole = Index(shift, [(atom, n // divisor) for atom, n in self.terms.items() if n % divisor == 0])
        return whole, rest - shift * divisor

    def _two_scales(self, divisor: int) -> tuple[int, Index, Index] | None:
        """(scale, coarse, fine) such that self = coarse * scale + fine, fine < scale, and scale divides the divisor."""
        for scale in sorted({abs(n) for n in self.terms.values() if abs(n) > 1 and divisor % n == 0}, reverse=True):
            coarse, fine = self._separate(scale)
            if fine.high < scale:
                return scale, coarse, fine
        return None

    def stride(self, var: Var) -> int | None:
        """How far a step of the variable moves it, or None where that varies."""
        if var in self.free and any(atom != var and var in free_in(atom) for atom in self.terms):
            return None
        return self.terms.get(var, 0)

    def parts(self) -> Iterator[Index]:
        """Itself and every numerator inside it."""
        yield self
        for atom in self.terms:
            if isinstance(atom, Quotient | Remainder):
                yield from atom.numerator.parts()

    def values(self) -> list[Data]:
        """The data that it depends on."""
        return [atom.value for part in self.parts() for atom in part.terms if isinstance(atom, Dynamic)]

    def rebuilt(self, variable: Callable[[Var], Index], value: Callable[[Data], Data]) -> Index:
        def rebuild(atom: Atom) -> Index:
            if isinstance(atom, Var):
                return variable(atom)
            if isinstance(atom, Dynamic):
                return Index.of(Dynamic(value(atom.value), atom.low, atom.high))
            numerator = atom.numerator.rebuilt(variable, value)
            return numerator // atom.divisor if isinstance(atom, Quotient) else numerator % atom.divisor

        return combination([rebuild(atom) for atom in self.terms], list(self.terms.values()), self.constant)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return " + ".join([*(f"{n}*{atom}" for atom, n in self.terms.items()), str(self.constant)])


def combination(indices: Sequence[Index], factors: Sequence[int], constant: int = 0) -> Index:
    """The sum of some indices, each times its factor. It undoes a split into quotient and remainder."""
    terms = [(atom, n * factor) for index, factor in zip(indices, factors) for atom, n in index.terms.items()]
    total = Index(constant + sum(index.constant * factor for index, factor in zip(indices, factors)), terms)
    for atom, n in total.terms.items():
        if isinstance(atom, Remainder):
            quotient = atom.numerator // atom.divisor
            if all(total.terms.get(part) == m * n * atom.divisor for part, m in quotient.terms.items()):
                rest = Index(
                    total.constant, [t for t in total.terms.items() if t[0] != atom and t[0] not in quotient.terms]
                )
                return combination([rest, atom.numerator], [1, n], -quotient.constant * n * atom.divisor)
    return total


def strides_of(sizes: Sequence[int]) -> list[int]:
    """Row-major strides."""
    return [math.prod(sizes[d + 1 :]) for d in range(len(sizes))]


def unravel(offset: Index, sizes: Sequence[int], strides: Sequence[int]) -> tuple[Index, ...]:
    """The index in each dimension of an offset into a dense array."""
    return tuple(offset // stride % size for size, stride in zip(sizes, strides))


def variables_for(sizes: Iterable[int], taken: Iterable[Var] = ()) -> tuple[Var, ...]:
    """The first variable of each size that is not taken, so that like loops get the same ones."""
    used, chosen = set(taken), []
    for size in sizes:
        chosen.append(next(var for n in range(len(used) + 1) if (var := Var(size, n)) not in used))
        used.add(chosen[-1])
    return tuple(chosen)
