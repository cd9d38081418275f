"""The collectives of a partitioned module, each with its axes, its bytes and its reason."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xlabench.analysis.executions import run_counts
from xlabench.analysis.resharding import Cause, CauseWriter, Kind, causes_at, described
from xlabench.backends.units import bytes_text
from xlabench.investigate.interconnects import Interconnect, ring
from xlabench.ir import Instruction, Module, Source
from xlabench.ir.mesh import Mesh
from xlabench.ops import Trait
from xlabench.ops.replica_groups import parse_groups

LARGE_BYTES = 1 << 20
"""From this size on, the gather of a whole array is listed first."""

_COMBINED = re.compile(r"(|.*?/)\((.*:.*)\)(/.*|)")
_WRITTEN = re.compile(r"(?:^|/)(p(?:sum|max|min|permute|broadcast)\w*|all_gather\w*|all_to_all|reduce_scatter)$")
_SUMS = ("all-reduce", "reduce-scatter")


@dataclass(frozen=True)
class Collective:
    """One exchange between devices. Of an asynchronous one, its start."""

    instruction: Instruction
    opcode: str
    """Without `-start`."""
    axes: tuple[str, ...]
    devices: int
    """In each of its groups."""
    bytes: int
    """Of its result on one device, in one run."""
    count: int
    """Its runs in one of the module. A loop of unknown length counts once."""
    sent_bytes: int
    """What each device sends in all those runs, on a ring."""
    seconds: float
    """An estimate for all those runs."""
    serves: tuple[tuple[Instruction, int], ...]
    """The instruction that needs it, or each of those whose collectives XLA has combined, with its share of `bytes`."""
    kind: Kind
    """Why it is there: `written` by the user, for a `sum`, for a `disagreement`, or as an op needs the `whole`."""
    reasons: tuple[str, ...]
    """Several where XLA has combined collectives."""
    gathers_whole_array: bool

    @property
    def scope(self) -> str:
        """The innermost that is around all that it serves."""
        levels = zip(*(each.scope.split("/") for each, _ in self.serves))
        return "/".join(names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, levels))

    @property
    def source(self) -> Source | None:
        return self.serves[0][0].source

    @property
    def reason(self) -> str:
        operands = self.instruction.operands if self.opcode != "all-to-all" else ()
        is_combined = len(operands) > 1 and self.kind != "written"
        return f"{self.reasons[0]} (XLA has combined {len(operands)} in this one)" if is_combined else self.reasons[0]

    @property
    def is_conspicuous(self) -> bool:
        return self.gathers_whole_array and self.bytes >= LARGE_BYTES

    def __repr__(self) -> str:
        times = f" {self.count:,} times" if self.count != 1 else ""
        axes = ", ".join(self.axes) or "no axis"
        return f"{self.opcode} of {bytes_text(self.bytes)} over {axes}{times}: {self.reason}"


class CollectiveReader:
    def __init__(
        self, module: Module, mesh: Mesh, links: Mapping[str, Interconnect], whole: Module | None, explain: CauseWriter
    ) -> None:
        self._module, self._mesh, self._links, self._explain = module, mesh, links, explain
        self._causes: defaultdict[str, list[Cause]] = defaultdict(list)
        for cause in itertools.chain.from_iterable(map(causes_at, whole.instructions if whole else ())):
            # XLA names a collective after the value, or after its user.
            for op_name in {cause.value.metadata.op_name, cause.user.metadata.op_name}:
                self._causes[op_name].append(cause)
            if cause.kind == "sum":  # Or after a transpose of the sum, in the same scope.
                self._causes[cause.user.metadata.op_name.rpartition("/")[0] + "/"].append(cause)

    def collectives(self) -> list[Collective]:
        counts = run_counts(self._module)
        found = (each for each in self._module.instructions if each.node.has(Trait.COLLECTIVE))
        return [self._collective(each, counts[each.body.name]) for each in found if counts[each.body.name]]

    def _collective(self, instruction: Instruction, count: int) -> Collective:
        opcode, groups = instruction.opcode.removesuffix("-start"), self._groups(instruction)
        result = next((each for each in instruction.users if each.opcode == f"{opcode}-done"), instruction)
        shapes = result.shape.arrays
        size, axes = sum(shape.byte_size for shape in shapes), self._mesh.axes_between(groups)
        devices = max(map(len, groups), default=1) if axes else 1
        sent, steps = ring(opcode, size, devices)
        link = min((self._links[axis] for axis in axes), key=lambda each: each.bytes_per_second, default=None)
        seconds = count * (sent / link.bytes_per_second + steps * link.latency) if link else 0
        names = _op_names(instruction.metadata.op_name)
        causes = [self._cause(instruction, name, axes, shape.size) for name, shape in zip(names, shapes * len(names))]
        found = [cause for cause in causes if cause]
        user = found[0].user if found else _first_use(result, instruction)
        if _WRITTEN.search(names[0]) or self._module.header.partitions == 1:
            kind: Kind = "written"
            user, reasons = instruction, [f"the program asks for it: {described(instruction)}"]
        elif found:
            kind, reasons = found[0].kind, [self._explain(each, is_shift="permute" in opcode) for each in found]
        else:
            kind, reasons = _local_reason(instruction, opcode, axes, user)
            user = _origin(instruction.operands[0]) if kind == "sum" else user
        origins = (_origin(each).sharding for each in instruction.operands)
        wholes = [cause.value.shape for cause in found] + [each.shape for each in origins if each and each.shape]
        is_whole = devices == self._mesh.size or any(whole.size == each.size for whole in wholes for each in shapes)
        serves: tuple[tuple[Instruction, int], ...] = ((user if user.source else instruction, size),)
        if kind != "written" and len(found) == len(shapes) > 1:
            serves = tuple((cause.user, shape.byte_size) for cause, shape in zip(found, shapes))
        figures = devices, size, count, count * sent, seconds
        why = kind, tuple(dict.fromkeys(reasons)), opcode == "all-gather" and is_whole
        return Collective(instruction, opcode, axes, *figures, serves, *why)

    def _groups(self, instruction: Instruction) -> Sequence[Sequence[int]]:
        attrs = instruction.node.attrs
        if "source_target_pairs" in attrs:
            return list(attrs["source_target_pairs"])
        return parse_groups(attrs["replica_groups"]) or [range(self._mesh.size)]

    def _cause(self, collective: Instruction, op_name: str, axes: Sequence[str], size: int) -> Cause | None:
        """The likeliest of those of the same name and axis."""
        is_sum = collective.opcode.startswith(_SUMS)

        def likeness(cause: Cause) -> tuple[bool, ...]:
            named = cause.user if cause.user.metadata.op_name == op_name else cause.value
            value = cause.user if is_sum else cause.value
            shard = value.sharding.shard_shape.arrays[0].size if value.sharding else 0
            fits = size in (shard, shard * math.prod(self._mesh.shape[axis] for axis in axes))
            return named.stack[:1] == collective.stack[:1], fits, cause.kind == "disagreement"

        causes = self._causes.get(op_name, [])
        if is_sum or any(each.axis in axes for each in causes):  # XLA may move shards to another axis to gather them.
            causes = [each for each in causes if each.axis in axes]
        if is_sum:
            causes = [each for each in causes if each.kind == "sum" and each.user.metadata.op_name == op_name]
            nearby = self._causes.get(op_name.rpartition("/")[0] + "/", [])
            causes = causes or [each for each in nearby if each.axis in axes and each.user.source == collective.source]
        return max((each for each in causes if is_sum or each.kind != "sum"), key=likeness, default=None)


def _op_names(op_name: str) -> list[str]:
    """XLA names what it has combined `prefix/(one:other)/suffix`."""
    found = _COMBINED.fullmatch(op_name)
    return [f"{found[1]}{each}{found[3]}" for each in found[2].split(":")] if found else [op_name]


def _is_plumbing(instruction: Instruction) -> bool:
    inside = instruction.fused_instructions or [instruction]
    moves = Trait.VIEW | Trait.FORWARDS | Trait.GIVEN | Trait.ASYNCHRONOUS
    return all(each.node.has(moves) or each.opcode in ("copy", "convert") for each in inside)


def _origin(value: Instruction) -> Instruction:
    while len(value.operands) == 1 and _is_plumbing(value):
        value = value.operands[0]
    return value


def _summing(kernel: Instruction) -> Instruction | None:
    inside = reversed(kernel.fused_instructions)
    return next((each for each in inside if each.node.has(Trait.CONTRACTION | Trait.REDUCTION)), None)


def _first_use(value: Instruction, default: Instruction) -> Instruction:
    """The first instruction that computes with a value."""
    while value.users:
        value = value.users[0]
        if not _is_plumbing(value):
            return value
    return default


def _local_reason(
    collective: Instruction, opcode: str, axes: Sequence[str], user: Instruction
) -> tuple[Kind, list[str]]:
    """What the partitioned module alone tells."""
    over, values = " and ".join(map(repr, axes)), [_origin(each) for each in collective.operands]
    if opcode in _SUMS:
        partial = [described(_summing(each) or (each if each.source else collective)) for each in values]
        return "sum", [f"{each} sums over a dimension that is split over {over}" for each in partial]
    needs = "the result" if user == collective else described(user)
    if opcode == "all-gather":
        dimension = collective.node.attrs["dimensions"][0]
        wholes = (f"{needs} needs the whole of dimension {dimension} of {described(each)}" for each in values)
        return "whole", [f"{each}, which is split over {over}" for each in wholes]
    return "disagreement", [f"{needs} needs {described(values[0])} split over {over} in another way"]
