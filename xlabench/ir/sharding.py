"""How a value is split over devices."""

from __future__ import annotations

import ast
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from xlabench.core import Array, Displayable, Shape, ShapeError
from xlabench.core.integers import ceil_div
from xlabench.core.shape import without_comments
from xlabench.ir.mesh import NAME, Mesh, MeshAxis, device_list, numbers

Spec = tuple[tuple[MeshAxis, ...], ...]
"""The axes that each dimension is split over, major first."""

_TILED = re.compile(
    r"devices=\[(?P<tiles>[\d,\s]+)\]\s*"
    r"(?:<=\[(?P<iota>[\d,\s]+)\](?:T\((?P<order>[\d,\s]+)\))?|(?P<listed>[\d,\s]+))"
    r"\s*(?:(?P<replicate>last_tile_dim_replicate)|last_tile_dims=\{(?P<groups>[^}]*)\})?"
)
_INSIDE = rf"(?:{NAME}|[^{{}}\"'])*"
_NAMED = re.compile(
    rf"(?:@(?P<symbol>[\w.$-]+)|mesh<?(?P<mesh>\[(?:{NAME}|[^\]\"'])*\](?:,\s*device_ids=(?:\[[^\]]*\]|\(.*?\)\)?))?)>?)"
    rf",?\s*(?:\[(?P<dimensions>(?:\{{{_INSIDE}\}}(?:p\d+)?,?\s*)*)\])?(?P<rest>.*)",
    re.DOTALL,
)
_DIMENSION = re.compile(rf"\{{({_INSIDE})\}}")
_ONE_DEVICE = re.compile(r"maximal\s+device=(\d+)|(?:maximal_mesh|single_device)\[device_id=(\d+)\]")
_SHARDY = re.compile(r'xla\.sdy\.sharding="((?:[^"\\]|\\.)*)"')
_SHARDY_VALUE = re.compile(rf"<(?:@|mesh<(?:{NAME}|[^>\"])*>)(?:{NAME}|[^<>\"])*>")


class _Named(NamedTuple):
    mesh: Mesh | None
    spec: Spec
    is_open: tuple[bool, ...]
    rest: str


@dataclass(frozen=True, repr=False)
class Sharding(Displayable):
    """How an instruction's value is split over devices. It prints as JAX spells it, such as `P("data", None)`.

    `text` is as XLA or Shardy wrote it. `shape` is that of the whole value, and `shard_shape` what one device holds.
    """

    text: str
    shape: Shape | None = None
    meshes: Mapping[str, Mesh] = field(default_factory=dict, compare=False)
    """Those that its module declares, by name."""

    @staticmethod
    def of_spec(spec: Spec, mesh: Mesh) -> Sharding:
        """In XLA's form with tiles, which every version reads."""
        tiles = mesh.tiles(spec)
        if tiles.shape[-1] == tiles.size:
            return Sharding("{replicated}")
        has_copies = tiles.shape[-1] > 1
        counts = ",".join(map(str, tiles.shape if has_copies else tiles.shape[:-1]))
        if mesh.device_ids or any(axis.size for axes in spec for axis in axes):
            devices = ",".join(map(str, tiles.ravel()))
        else:
            names = list(mesh.shape)
            order = [names.index(axis.name) for axes in spec for axis in axes]
            order += [i for i in range(len(names)) if i not in order]
            devices = f"<=[{','.join(map(str, mesh.shape.values()))}]T({','.join(map(str, order))})"
            devices = f"<=[{mesh.size}]" if order == sorted(order) else devices
        return Sharding(f"{{devices=[{counts}]{devices}{' last_tile_dim_replicate' if has_copies else ''}}}")

    @staticmethod
    def named(spec: Spec, mesh: Mesh) -> Sharding:
        """In XLA's form that spells out its mesh, and so stands on its own."""
        mesh.tiles(spec)  # For its errors.
        axes = ",".join(f"'{name}'={size}" for name, size in mesh.axes)
        dimensions = ", ".join("{" + ", ".join(axis.quoted("'") for axis in each) + "}" for each in spec)
        return Sharding(f"{{mesh[{axes}], {f'[{dimensions}]' if spec else 'replicated'}}}")

    @staticmethod
    def tuple_of(elements: Sequence[Sharding]) -> Sharding:
        return Sharding("{" + ", ".join(each.text for each in elements) + "}")

    @staticmethod
    def among(frontend_attributes: str) -> Sharding | None:
        """Shardy's, which stands beside XLA's or in its place, and says more."""
        found = _SHARDY.search(frontend_attributes)
        return Sharding(found[1].replace('\\"', '"')) if found else None

    def of(self, shape: Shape, meshes: Mapping[str, Mesh] | None = None, *, is_shard: bool = False) -> Sharding:
        """Knowing what it splits. With `is_shard`, the shape is one device's, as in a partitioned module."""
        known = replace(self, shape=shape, meshes=meshes or {})
        if not is_shard:
            return known
        wholes = (each._whole_shape() for each in known.leaves)
        return replace(known, shape=shape.with_arrays(wholes))

    def _whole_shape(self) -> Shape:
        assert self.shape is not None
        if self.devices is None:
            return self.shape
        return replace(self.shape, dimensions=tuple(map(math.prod, zip(self.shape.dimensions, self.tiles))))

    @cached_property
    def _plain(self) -> str:
        return re.sub(r"\s*metadata=\{(?:\"(?:[^\"\\]|\\.)*\"|[^{}\"]|\{[^{}]*\})*\}", "", without_comments(self.text))

    @cached_property
    def elements(self) -> tuple[Sharding, ...]:
        """Of a tuple, one for each array in it."""
        if self._plain.startswith("#sdy.sharding_per_value"):
            texts = _SHARDY_VALUE.findall(self._plain)
            texts = texts if len(texts) > 1 or (self.shape and self.shape.is_tuple) else []
        else:
            texts = _braced(self._plain[1:-1].strip())
        shapes = self.shape.arrays if self.shape else []
        if texts and shapes and len(texts) != len(shapes):
            raise ShapeError(f"the sharding has {len(texts)} parts, for a value of {len(shapes)} arrays")
        return tuple(Sharding(text, shapes[i] if shapes else None, self.meshes) for i, text in enumerate(texts))

    @cached_property
    def leaves(self) -> tuple[Sharding, ...]:
        """One for each array of its shape, be that a tuple or not."""
        if self.elements or not (self.shape and self.shape.is_tuple):
            return self.elements or (self,)
        return tuple(replace(self, shape=shape) for shape in self.shape.arrays)

    @cached_property
    def _named(self) -> _Named | None:
        if self.elements or _ONE_DEVICE.search(self._plain) or not (found := _NAMED.search(self._plain)):
            return None
        mesh = self.meshes.get(found["symbol"]) if found["symbol"] else Mesh.parse(found["mesh"])
        dimensions = _DIMENSION.findall(found["dimensions"] or "")
        is_open = tuple(text.rstrip().endswith("?") for text in dimensions)
        return _Named(mesh, tuple(map(MeshAxis.all_in, dimensions)), is_open, found["rest"])

    @property
    def mesh(self) -> Mesh | None:
        """The one that names its axes."""
        if self._named:
            return self._named.mesh
        return max(self.meshes.values(), key=lambda mesh: mesh.size, default=None)

    @cached_property
    def devices(self) -> Array | None:
        """The devices of each tile, with a last axis for those that hold the same one. None if nothing is split."""
        if named := self._named:
            return named.mesh.tiles(named.spec) if named.mesh and any(named.spec) else None
        if self.elements or not (found := _TILED.search(self._plain)):
            return None
        tiles, devices = numbers(found["tiles"]), device_list(found["iota"], found["order"], found["listed"])
        rank = len(tiles) - (1 if found["replicate"] else len(found["groups"].split(",")) if found["groups"] else 0)
        if math.prod(tiles) != len(set(devices.tolist())) or math.prod(tiles) != devices.size:
            raise ShapeError(f"the sharding {self.text[:120]} does not have one device for each tile")
        return devices.reshape(*tiles[:rank], math.prod(tiles[rank:]))

    @property
    def tiles(self) -> tuple[int, ...]:
        """Into how many parts each dimension is cut."""
        if self.devices is None:
            return (1,) * (self.shape.rank if self.shape else 0)
        return self.devices.shape[:-1]

    @cached_property
    def kind(self) -> str:
        """`tiled`, `replicated`, `maximal` (on one device), `manual`, `unreduced`, `unknown` or `tuple`."""
        if self.elements:
            return "tuple"
        if self.devices is not None or (self._named and any(self._named.spec)):
            return "tiled"
        if self.device is not None:
            return "maximal"
        words = re.search(r"\b(replicated|manual|unreduced)\b(?!=)", self._named.rest if self._named else self._plain)
        return words[1] if words else "replicated" if self._named else "unknown"

    @property
    def device(self) -> int | None:
        """The one that holds it all, for the kind `maximal`."""
        if self._named and (mesh := self._named.mesh) and not mesh.axes and mesh.device_ids:
            return mesh.device_ids[0]
        found = None if self.elements else _ONE_DEVICE.search(self._plain)
        return numbers(found[0])[0] if found else None

    @cached_property
    def axes(self) -> Spec | None:
        """The mesh's axes that split each dimension, or None where they have no names."""
        if self._named and self._named.spec:
            return self._named.spec
        if self.devices is None:
            return ((),) * len(self.tiles) if self.kind == "replicated" else None
        return self.mesh.spec_of(self.devices) if self.mesh else None

    @property
    def spec(self) -> tuple[Any, ...] | None:
        """The entries of JAX's `PartitionSpec`, such as `("data", None)`, or None where the axes have no names."""
        if self.axes is None:
            return None
        return tuple(tuple(map(str, axes)) if len(axes) > 1 else str(axes[0]) if axes else None for axes in self.axes)

    @property
    def shard_shape(self) -> Shape:
        """What one device holds."""
        assert self.shape is not None
        if self.shape.is_tuple:
            return self.shape.with_arrays(each.shard_shape for each in self.leaves)
        if self.devices is None:
            return self.shape
        self.check()
        return replace(self.shape, dimensions=tuple(map(ceil_div, self.shape.dimensions, self.tiles)))

    def check(self, *, evenly: bool = False) -> None:
        """That it fits its shape. XLA pads what does not divide, but for arguments and results."""
        for each in self.leaves:
            if each.devices is None or (shape := each.shape) is None:
                continue
            if len(each.tiles) != shape.rank:
                what = shape.text(layout=False)
                raise ShapeError(f"the sharding {each} has {len(each.tiles)} dimensions, and does not fit {what}")
            for dimension, (size, parts) in enumerate(zip(shape.dimensions, each.tiles)):
                if evenly and size % parts:
                    raise ShapeError(
                        f"the sharding {each} does not divide {shape.text(layout=False)}: "
                        f"dimension {dimension} has the size {size}, and is cut into {parts} parts"
                    )

    def __str__(self) -> str:
        if self.elements:
            return f"({', '.join(map(str, self.elements))})"
        if self.kind == "maximal":
            return f"on device {self.device}"
        if self.spec is None and self.devices is not None:
            copies = self.devices.shape[-1]
            return "×".join(map(str, self.tiles)) + " tiles" + (f", each on {copies} devices" if copies > 1 else "")
        if self.spec is None:
            return self.kind
        entries = [_entry_text(entry) for entry in self.spec]
        if named := self._named:
            is_open = named.is_open or [False] * len(entries)
            entries = ["P.UNCONSTRAINED" if open_ and text == "None" else text for text, open_ in zip(entries, is_open)]
            for key, axes in re.findall(rf"(unreduced|manual)=\w*\{{({_INSIDE})\}}", named.rest):
                entries.append(f"{key}={{{', '.join(_entry_text(str(axis)) for axis in MeshAxis.all_in(axes))}}}")
        return f"P({', '.join(entries)})"

    def __repr__(self) -> str:
        if self.shape is None:
            return str(self)
        return f"{self}: {self.shape.text(layout=False)} as {self.shard_shape.text(layout=False)} on each device"


def spec_from(given: object, shape: Shape) -> Spec:
    """From a user's `PartitionSpec` or `NamedSharding`, a tuple of entries, an axis's name, or the text of a spec."""
    entries: Any = getattr(given, "spec", given)
    if isinstance(entries, str):
        written = re.fullmatch(r"\s*(?:P|PartitionSpec)?\((.*)\)\s*", entries)
        try:
            entries = ast.literal_eval(f"[{written[1]}]") if written else [entries]
        except (ValueError, TypeError, SyntaxError):
            entries = None
    if not isinstance(entries, Iterable) or not shape.is_array:
        raise ShapeError(f'a sharding is for an array, and is a spec such as P("data", None), not {given!r}')
    spec = [() if each is None else tuple(each) if isinstance(each, tuple | list) else (each,) for each in entries]
    for name in (name for names in spec for name in names if not isinstance(name, str)):
        raise ShapeError(f"an entry of a sharding is None, an axis's name or a tuple of names, not {name!r}")
    if len(spec) > shape.rank:
        what = f"P({', '.join(_entry_text(each[0] if len(each) == 1 else each or None) for each in spec)})"
        raise ShapeError(f"the sharding {what} has {len(spec)} dimensions, and does not fit {shape.text(layout=False)}")
    return tuple(tuple(map(MeshAxis, names)) for names in spec) + ((),) * (shape.rank - len(spec))


def _entry_text(entry: str | tuple[str, ...] | None) -> str:
    if isinstance(entry, tuple):
        return f"({', '.join(map(_entry_text, entry))})"
    return "None" if entry is None else json.dumps(entry, ensure_ascii=False)


def _braced(text: str) -> list[str]:
    """The parts of `{a}, {b}`."""
    parts, depth, start = [], 0, 0
    for brace in re.finditer("[{}]", text if text.startswith("{") else ""):
        start = start if depth else brace.start()
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            parts.append(text[start : brace.end()])
    return parts
