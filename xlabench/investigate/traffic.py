"""What a sharded program sends, and why."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Unpack

from xlabench.analysis.cost import cost
from xlabench.analysis.resharding import CauseWriter
from xlabench.analysis.rollup import RolledUp, merged_scopes
from xlabench.backends import XLA, Executable, compile, find_backend
from xlabench.backends.gpu.cards import Card
from xlabench.backends.options import BackendKeywords
from xlabench.backends.units import bytes_text, seconds_text, text_table
from xlabench.backends.xla.estimates import estimate_on, notes_on_loops
from xlabench.backends.xla.executable import XlaExecutable
from xlabench.backends.xla.folder import DumpFolder
from xlabench.backends.xla.targets import find_target
from xlabench.core import Displayable, Error, plural
from xlabench.interop.compilation import PARTITIONER
from xlabench.interop.conversion import require_jax
from xlabench.investigate.collectives import Collective, CollectiveReader
from xlabench.investigate.interconnects import Interconnect, find_interconnect
from xlabench.ir import Instruction, Module
from xlabench.ir.mesh import Mesh, MeshAxis, numbers
from xlabench.ir.module import check_module
from xlabench.spmd import mesh_of, partition_count, propagated
from xlabench.spmd.partitioning import ready_for_xla

COLUMNS = ("collective", "over", ">result", ">runs", ">estimate", "where", "why")
_LAYER_NUMBER = re.compile(r"(?<=[_.\[/])\d+")


class Repeats(tuple[Collective, ...]):
    """Collectives that differ only in the number of their layer. They share a row, with the first one's reason."""

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self)

    @property
    def scopes(self) -> list[str]:
        """The first few, since XLA may have combined the collectives of every scope."""
        scopes = merged_scopes(user.scope for each in self for user, _ in each.serves if user.scope)
        return scopes if len(scopes) <= 3 else [*scopes[:2], f"{len(scopes) - 2:,} more"]

    @property
    def texts(self) -> tuple[str, ...]:
        """The axes, the size of one, and the runs and the time of all."""
        runs = sum(each.count for each in self)
        return ", ".join(self[0].axes), bytes_text(self[0].bytes), f"{runs:,}", seconds_text(self.seconds)


@dataclass(frozen=True, eq=False, repr=False)
class Communication(RolledUp[int], Displayable):
    """The collectives of a partitioned module. Gathers of large whole arrays come first, and then the slowest."""

    module: Module
    """What each device runs."""
    mesh: Mesh
    collectives: tuple[Collective, ...]
    compiler: str
    """Whose choices these are."""
    card: Card
    interconnects: Mapping[str, Interconnect]
    """Of each axis."""

    @property
    def sent_bytes(self) -> int:
        """By each device, in one run."""
        return sum(each.sent_bytes for each in self.collectives)

    @property
    def seconds(self) -> float:
        """An estimate, as if no collective overlapped another or the arithmetic."""
        return sum(each.seconds for each in self.collectives)

    @cached_property
    def compute_seconds(self) -> float:
        """An estimate of all the rest, on the card."""
        return estimate_on(self.module, self.card).seconds

    def by_axes(self) -> dict[tuple[str, ...], int]:
        """The bytes that each device sends along each set of axes."""
        totals: Counter[tuple[str, ...]] = Counter()
        for each in self.collectives:
            totals[each.axes] += each.sent_bytes
        return dict(totals.most_common())

    def figures(self) -> list[tuple[Instruction, int]]:
        """The bytes that each device sends, for the instruction that needs them."""
        parts = ((each, user, share) for each in self.collectives if each.bytes for user, share in each.serves)
        return [(user, each.sent_bytes * share // each.bytes) for each, user, share in parts]

    @property
    def notes(self) -> list[str]:
        return notes_on_loops(cost(self.module)) if self.collectives else []

    @cached_property
    def repeats(self) -> list[Repeats]:
        """The collectives, with those of repeated layers together."""
        groups: dict[Hashable, list[Collective]] = {}
        for each in self.collectives:
            unnumbered = _LAYER_NUMBER.sub("#", f"{each.scope}: {each.reason}")
            groups.setdefault((each.opcode, each.axes, each.bytes, each.source, unnumbered), []).append(each)
        return sorted(map(Repeats, groups.values()), key=lambda each: (not each[0].is_conspicuous, -each.seconds))

    @property
    def links(self) -> str:
        return " and ".join(dict.fromkeys(each.name for each in self.interconnects.values()))

    def __repr__(self) -> str:
        title = f"{self.module.name} on {self.mesh}, {self.compiler}: {plural(len(self.collectives), 'collective')}"
        if not self.collectives:
            return title
        rows = [(each[0].opcode, *each.texts, ", ".join(each.scopes), each[0].reason) for each in self.repeats]
        sent = f"{bytes_text(self.sent_bytes)}: an estimated {seconds_text(self.seconds)} on {self.links}"
        compute = f"{seconds_text(self.compute_seconds)} of compute on the {self.card.name}"
        table = text_table(COLUMNS, rows, 40)
        return "\n".join([title, f"Each device sends {sent}, beside {compute}", table, *self.notes])


def communication(
    module: Module | Executable | DumpFolder,
    backend: str = XLA,
    *,
    interconnect: Any = None,
    mesh: Any = None,
    **options: Unpack[BackendKeywords],
) -> Communication:
    """List what the devices of a sharded program send each other, and why.

    Args:
        module: A sharded module, which XLA then compiles. Or one that is partitioned already, an executable or a
            dump, which are read as they are and need no jax.
        backend: Whose collectives to list: those of "xla-cpu", or of "xla-gpu", which also makes reduce-scatters.
        interconnect: A name such as "NVLink 4", "PCIe 5" or "InfiniBand", or bytes a second, or a dict with one of
            those for each axis. By default, what the card usually has.
        mesh: For a module that has lost its axes' names, a dict such as `{"data": 4, "model": 2}`.
        **options: `card`, which is "H100" unless given, and `off` and `flags` as for `compile`.

    Returns:
        `.collectives`, each with its `.instruction`, `.axes`, `.bytes`, `.count`, `.seconds` and `.reason`; and
        `.sent_bytes`, `.seconds` and `.compute_seconds` for each device. The times are estimates.

    Example:
        >>> total = xb.computation("f32[8,4]")(lambda x: x.sum(0))
        >>> sent = xb.communication(xb.with_shardings(total, {0: ("data", None)}, mesh={"data": 4}))
        >>> [(each.opcode, each.axes, each.bytes) for each in sent.collectives]
        [('all-reduce', ('data',), 16)]
    """
    card = options.get("card") or (module.card if isinstance(module, XlaExecutable) else None) or "H100"
    if "card" in find_backend(backend).keywords:
        options["card"] = card
    else:
        options.pop("card", None)
    if isinstance(module, DumpFolder):
        steps = module.steps
        before = next((each.previous for each in steps if each.pass_name == PARTITIONER), None)
        forms = steps[-1].module, before.module if before else None, steps[0].module
        return _read(*forms, "as XLA dumped it", card, interconnect, mesh)
    if isinstance(module, Executable):
        source = module.input if isinstance(module, XlaExecutable) else module.stages[0].module
        return communication_of(module.module, source, f"from {module.backend}", card, interconnect, mesh)
    check_module(module)
    if partition_count(module) == 1 or module.is_partitioned:
        return communication_of(module, module, "as it stands", card, interconnect, mesh)
    require_jax(f"partitioning {module.name}")
    partitioned = compile(module, backend, **options).module
    return communication_of(partitioned, module, f"from {backend}", card, interconnect, mesh)


def communication_of(
    partitioned: Module, source: Module, compiler: str, card: Any, interconnect: Any = None, mesh: Any = None
) -> Communication:
    """Of what some compiler has made of a source, which gives the reasons if it is a sharded module of whole arrays."""
    if source.is_partitioned or partition_count(source) == 1:
        return _read(partitioned, None, source, compiler, card, interconnect, mesh)
    if not partitioned.is_partitioned:
        require_jax(f"partitioning {source.name}")
    return _read(partitioned, propagated(source), ready_for_xla(source), compiler, card, interconnect, mesh)


def _read(
    partitioned: Module, whole: Module | None, stated: Module, compiler: str, card: Any, interconnect: Any, mesh: Any
) -> Communication:
    """`whole` has a sharding for each instruction, and `stated` only those that the user wrote."""
    count = partition_count(partitioned) * partitioned.header.replicas
    grid = Mesh.of(mesh) if mesh is not None else mesh_of(partitioned) or _likely_mesh(partitioned, count)
    if grid.size != count and mesh is not None:
        raise Error(f"{grid} has {grid.size} devices, but {partitioned.name} runs on {count}")
    target = card if isinstance(card, Card) else find_target(card).card
    links = _links(interconnect, grid, target)
    named = whole and replace(whole, extras=(("frontend_attributes", f"{{{Mesh.declaration({'mesh': grid})}}}"),))
    reader = CollectiveReader(partitioned, grid, links, named, CauseWriter(stated))
    collectives = sorted(reader.collectives(), key=lambda each: (not each.is_conspicuous, -each.seconds))
    return Communication(partitioned, grid, tuple(collectives), compiler, target, links)


def _likely_mesh(module: Module, count: int) -> Mesh:
    """XLA's text has no mesh, but its lists of devices are mostly that mesh's transposes."""
    groups = [node.attrs["replica_groups"] for node in module.nodes if node.attrs.get("replica_groups")]
    texts = groups + [node.sharding.text for node in module.nodes if node.sharding]
    meshes = [Mesh.parse(found[0]) for text in texts if (found := re.match(r"mesh\[.*?\](?=\s*\{)", text))]
    if named := [each for each in meshes if each.size == count and not each.axes[0][0].startswith("axis_")]:
        return named[0]
    shapes = [tuple(numbers(each)) for text in texts for each in re.findall(r"<=\[([\d,]+)\]T", text)]
    shapes += [tuple(size for _, size in each.axes) for each in meshes]
    shapes += [tuple(numbers(each)) for text in texts for each in re.findall(r"^\[(\d+,\d+)\]<=\[\d+\]$", text)]
    votes = Counter(tuple(size for size in shape if size > 1) for shape in shapes if math.prod(shape) == count)
    shape = max(votes, key=lambda each: (len(each), votes[each]), default=(count,)) or (count,)
    if module.header.replicas > 1 and module.header.partitions == 1 and len(shape) == 1:
        return Mesh((("replica", count),))
    return Mesh(tuple((f"axis_{number}", size) for number, size in enumerate(shape)))


def _links(given: Any, mesh: Mesh, card: Card) -> dict[str, Interconnect]:
    by_axis = dict(given) if isinstance(given, Mapping) else dict.fromkeys(mesh.shape, given)
    for name in by_axis:
        mesh.size_of(MeshAxis(str(name)))
    return {name: find_interconnect(by_axis.get(name), card.name) for name in mesh.shape}
