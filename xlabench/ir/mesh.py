"""Devices arranged along named axes."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

import numpy as np

from xlabench.core import Array, ShapeError, did_you_mean

MOST_DEVICES = 1 << 22

NAME = r"""(?:"(?:[^"\\]|\\.)*"|'[^']*')"""
"""Shardy quotes an axis's name in one way, and XLA in the other."""
_AXIS = re.compile(rf"({NAME})\s*=\s*(\d+)")
_PART = re.compile(rf"({NAME})(:\(\d+\)\d+)?")
_IDS = re.compile(r"device_ids?=(?:\(\[([\d,\s]+)\](?:T\(([\d,\s]+)\))?\)|[(\[]?([\d,\s]+))")
_DECLARED = re.compile(rf"([\w.$-]+) = #sdy\.mesh<((?:{NAME}|[^>\"'])*)>")


class MeshAxis(NamedTuple):
    """An axis of a mesh, or the part of it of a `size` that follows a part of the size `before`."""

    name: str
    before: int = 1
    size: int | None = None

    def __str__(self) -> str:
        return self.name if self.size is None else f"{self.name}:({self.before}){self.size}"

    def quoted(self, quote: str) -> str:
        return f"{quote}{self.name}{quote}{str(self).removeprefix(self.name)}"

    @staticmethod
    def all_in(text: str) -> tuple[MeshAxis, ...]:
        axes = tuple(MeshAxis(name[1:-1], *numbers(part)) for name, part in _PART.findall(text))
        if any(0 in axis for axis in axes):
            raise ShapeError(f"a part of an axis has positive sizes, unlike that in {text[:80]}")
        return axes


@dataclass(frozen=True, repr=False)
class Mesh:
    """The names and sizes of a module's device axes, major first."""

    axes: tuple[tuple[str, int], ...]
    device_ids: tuple[int, ...] = ()
    """In the mesh's row-major order, where they do not count up from 0."""

    @staticmethod
    def of(given: object) -> Mesh:
        """From a user's dict of sizes, or from one of JAX's meshes."""
        sizes = getattr(given, "shape", given)
        if not isinstance(sizes, Mapping) or not sizes:
            raise ShapeError(f"a mesh is a dict of sizes such as mesh={{'data': 4, 'model': 2}}, not {given!r}")
        for name, size in sizes.items():
            is_plain = isinstance(name, str) and re.fullmatch(r"[\w .-]+", name)
            if not is_plain or not isinstance(size, Integral) or int(size) < 1:
                raise ShapeError(f"a mesh's axis has a plain name and a positive size, unlike {name!r}: {size!r}")
        return Mesh.parse(", ".join(f'"{name}"={size}' for name, size in sizes.items()))

    @staticmethod
    def parse(text: str) -> Mesh:
        """From `["x"=2], device_ids=[1, 0]`, as Shardy writes it, or XLA's `['x'=2], device_ids=(1,0)`."""
        axes, ids = tuple((name[1:-1], numbers(size)[0]) for name, size in _AXIS.findall(text)), _IDS.search(text)
        if not 0 < math.prod(size for _, size in axes) <= MOST_DEVICES:
            raise ShapeError(f"a mesh has from 1 to {MOST_DEVICES:,} devices, but not {text[:80]}")
        return Mesh(axes, tuple(device_list(*ids.groups()).tolist()) if ids else ())

    @staticmethod
    def declared_in(text: str) -> dict[str, Mesh]:
        """By name, those of a module's `frontend_attributes`."""
        return {name: Mesh.parse(inside) for name, inside in _DECLARED.findall(text.replace('\\"', '"'))}

    @staticmethod
    def declaration(meshes: Mapping[str, Mesh]) -> str:
        """The inverse of `declared_in`."""
        texts = []
        for name, mesh in meshes.items():
            axes = ", ".join(f'"{axis}"={size}' for axis, size in mesh.axes)
            ids = f", device_ids={list(mesh.device_ids)}" if mesh.device_ids else ""
            texts.append(f"{name} = #sdy.mesh<[{axes}]{ids}>")
        return "xla.sdy.meshes={" + ", ".join(texts) + "}"

    @property
    def shape(self) -> dict[str, int]:
        return dict(self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape.values())

    @cached_property
    def _factors(self) -> list[MeshAxis]:
        """Each axis as parts of prime size, of which any part that XLA makes of a usual mesh consists."""
        return [MeshAxis(name, before, prime) for name, size in self.axes for before, prime in _primes(size)]

    def _grid(self, parts: Iterable[MeshAxis]) -> Array:
        try:
            return np.reshape(self.device_ids or np.arange(self.size), [self.size_of(part) for part in parts])
        except ValueError:
            raise ShapeError(f"{self} does not have one device for each place") from None

    def size_of(self, axis: MeshAxis) -> int:
        if axis.name not in self.shape:
            hint = did_you_mean(axis.name, self.shape) or f"; its axes are {', '.join(map(repr, self.shape))}"
            raise ShapeError(f"the mesh has no axis {axis.name!r}{hint}")
        return self.shape[axis.name] if axis.size is None else axis.size

    def tiles(self, spec: Iterable[Iterable[MeshAxis]]) -> Array:
        """The devices of each tile where dimensions are split over some axes, with a last axis of copies."""
        spans = [[(a.name, a.before, a.before * self.size_of(a)) for a in axes] for axes in spec]
        parts = []
        for name, size in self.axes:
            cuts = sorted({1, size, *(cut for span in itertools.chain(*spans) if span[0] == name for cut in span[1:])})
            parts += [MeshAxis(name, start, stop // max(start, 1)) for start, stop in itertools.pairwise(cuts)]
        order = [
            i
            for name, start, stop in itertools.chain(*spans)
            for i, part in enumerate(parts)
            if part.name == name and start <= part.before < stop
        ]
        if twice := next((parts[i].name for i in order if order.count(i) > 1), None):
            raise ShapeError(f"the axis {twice!r} can split an array only once")
        counts = [math.prod(stop // start for _, start, stop in each) for each in spans]
        order += [i for i in range(len(parts)) if i not in order]
        return self._grid(parts).transpose(order).reshape(*counts, -1)

    def spec_of(self, tiles: Array) -> tuple[tuple[MeshAxis, ...], ...] | None:
        """The inverse of `tiles`, or None where the tiles do not follow the axes."""
        if tiles.size != self.size or tiles.max() >= self.size:
            return None
        places = np.unravel_index(np.argsort(tiles.ravel())[self._grid(self._factors)], tiles.shape)
        spec = []
        for place in places[:-1]:
            strides = [int(np.take(place, 1, axis=i).flat[0]) for i in range(len(self._factors))]
            order = sorted((i for i, stride in enumerate(strides) if stride), key=lambda i: -strides[i])
            spec.append(self._merged(self._factors[i] for i in order))
        try:
            return tuple(spec) if np.array_equal(np.sort(self.tiles(spec)), np.sort(tiles)) else None
        except ShapeError:
            return None

    def axes_between(self, groups: Iterable[Iterable[int]]) -> tuple[str, ...]:
        """The axes along which the devices of some group differ."""
        grid = self._grid(MeshAxis(name) for name in self.shape)
        places = dict(zip(grid.ravel().tolist(), np.ndindex(grid.shape)))
        differ = set()
        for group in groups:
            members = [places[device] for device in group if device in places]
            differ |= {name for name, along in zip(self.shape, zip(*members)) if len(set(along)) > 1}
        return tuple(name for name in self.shape if name in differ)

    def _merged(self, parts: Iterable[MeshAxis]) -> tuple[MeshAxis, ...]:
        merged: list[MeshAxis] = []
        for part in parts:
            if merged and (last := merged[-1]).name == part.name and last.before * self.size_of(last) == part.before:
                part = MeshAxis(part.name, last.before, self.size_of(merged.pop()) * self.size_of(part))
            merged.append(part)
        return tuple(MeshAxis(part.name) if part.size == self.shape[part.name] else part for part in merged)

    def __repr__(self) -> str:
        return f"Mesh({', '.join(f'{name}={size}' for name, size in self.axes)})"


def _primes(number: int) -> Iterator[tuple[int, int]]:
    """Each prime factor, after the product of those before it."""
    before, prime = 1, 2
    while before < number:
        if number // before % prime:
            prime += 1
        else:
            yield before, prime
            before *= prime


def device_list(iota: str | None, order: str | None, listed: str | None) -> Array:
    """From the parts of `[2,2]T(1,0)`, or from `0,2,1,3`."""
    if iota is None:
        return np.array(numbers(listed))
    try:
        if 0 < math.prod(numbers(iota)) <= MOST_DEVICES:
            return np.arange(math.prod(numbers(iota))).reshape(numbers(iota)).transpose(numbers(order) or None).ravel()
    except ValueError:
        pass
    written = f"[{iota[:60]}]T({order[:60]})" if order else f"[{iota[:60]}]"
    raise ShapeError(f"{written} is no order of at most {MOST_DEVICES:,} devices")


def numbers(text: str | None) -> list[int]:
    """All the counts and indices in the text of an attribute."""
    words = re.findall(r"\d+", text or "")
    if max(map(len, words), default=0) > 18:
        raise ShapeError(f"{max(words, key=len)[:40]} is too large a number")
    return list(map(int, words))
