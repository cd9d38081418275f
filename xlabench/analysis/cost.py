"""The static count of arithmetic and memory traffic."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from xlabench.analysis.rollup import RolledUp
from xlabench.analysis.trip_count import expected_trip_count
from xlabench.core import Displayable, Error
from xlabench.ir import Body, Instruction, Module, Node
from xlabench.ops import Trait
from xlabench.spmd import partition_count

_FREE, _CALLING = Trait.GIVEN | Trait.FORWARDS, Trait.CONTROL_FLOW | Trait.CALLS
_PARTIAL = Trait.READS_PART | Trait.UPDATES


class Work(NamedTuple):
    """What one execution of an instruction takes, with all that it calls."""

    flops: int = 0
    bytes_accessed: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class Cost(RolledUp[int], Displayable):
    """FLOPs and bytes moved for one run of a module. `cost["name"]` is one instruction's share."""

    module: Module
    flops: int
    bytes_accessed: int
    by_path: Mapping[str, Work]
    """One execution of each instruction, by `computation/name`."""
    uncounted_loops: tuple[Instruction, ...]
    """Loops whose trip count depends on data. They count as one iteration."""
    subject: Instruction | None = None
    """The instruction that was counted, where it is not the whole module."""

    def figures(self) -> Iterator[tuple[Instruction, int]]:
        """Each instruction's FLOPs in a whole run. Those of a computation with several callers are at each caller."""
        module = self.module
        pending = [(each, 1) for each in ([self.subject] if self.subject else module.entry.instructions)]
        for each, runs in pending:
            callees, flops = each.called_computations, self.by_path[each.path].flops
            is_shared = any(len(module.callers[callee.name]) > 1 for callee in callees)
            if each.node.has(Trait.CONTROL_FLOW) and not is_shared and flops:
                totals = {callee: sum(self.by_path[i.path].flops for i in callee.instructions) for callee in callees}
                ran = callees if each.opcode == "while" else [max(totals, key=totals.__getitem__)]
                trips = flops // sum(totals[callee] for callee in ran)
                pending += [(inner, runs * trips) for callee in ran for inner in callee.instructions]
            elif flops:
                yield each, runs * flops

    @property
    def whose(self) -> str:
        return whose(self.module)

    def __getitem__(self, key: str | Instruction) -> Work:
        return self.by_path[self.module[key].path]

    def __repr__(self) -> str:
        lines = [f"{self.module.name}: {self.flops:,} FLOPs, {self.bytes_accessed:,} bytes accessed{self.whose}"]
        lines += [f"%{loop.name} counts as one iteration: its trip count is unknown" for loop in self.uncounted_loops]
        return "\n".join(lines)


def whose(module: Module) -> str:
    """What must be said of the figures of a module for several devices."""
    count = partition_count(module)
    return "" if count == 1 else f", for {'each of' if module.is_partitioned else 'all'} {count:,} devices"


def cost(subject: Module | Instruction) -> Cost:
    """Of a module as it stands, sharded or not, or of one instruction."""
    if not isinstance(subject, Module | Instruction):
        raise Error(f"cost takes a Module or an instruction, not {type(subject).__name__}")
    module = subject if isinstance(subject, Module) else subject.module
    check_bounded(module)
    by_path: dict[str, Work] = {}
    totals: dict[str, Work] = {}
    uncounted = []

    def work(node: Node, body: Body, sizes: Mapping[str, int]) -> Work:
        op = node.op
        if op and op.has(_FREE):
            return Work()
        if not (op and op.has(_CALLING)):
            read, written = _traffic(node, sizes)
            return Work(op.flops(body.site(node, module.bodies)) if op else 0, sum(read) + written)
        inside = [totals[name] for name in node.callees]
        if not node.has(Trait.CONTROL_FLOW):
            return Work(inside[0].flops, fusion_bytes(module.bodies[node.attrs["calls"]]))
        if node.opcode != "while":
            return max(inside)
        if (trips := expected_trip_count(node, body, module.bodies)) is None:
            uncounted.append(Instruction(module, body, node))
        return Work(*(figure * (1 if trips is None else trips) for figure in _sum(inside)))

    for body in module.bodies.values():
        sizes = _byte_sizes(body)
        works = [work(node, body, sizes) for node in body.nodes]
        by_path.update(zip([f"{body.name}/{node.name}" for node in body.nodes], works))
        totals[body.name] = _sum(works)
    total = totals[module.entry_name] if isinstance(subject, Module) else by_path[subject.path]
    return Cost(module, *total, by_path, tuple(uncounted), None if isinstance(subject, Module) else subject)


def check_bounded(module: Module) -> None:
    for node in module.nodes:
        if node.shape.dynamic and node.shape.is_unbounded:
            raise Error(f"cannot count bytes: %{node.name} is {node.shape}, with a dimension of unknown size")


def _sum(works: list[Work]) -> Work:
    return Work(sum([work.flops for work in works]), sum([work.bytes_accessed for work in works]))


def fusion_flops(body: Body, bodies: Mapping[str, Body]) -> int:
    """The arithmetic of a body's own instructions."""
    return sum([node.op.flops(body.site(node, bodies)) for node in body.nodes if node.op])


def fusion_bytes(body: Body) -> int:
    """Values inside a fusion have no memory, and no parameter is read more than once."""
    sizes, read = _byte_sizes(body), dict.fromkeys([parameter.name for parameter in body.parameters], 0)
    for node in body.nodes:
        if not read.keys().isdisjoint(node.operands):
            for name, size in zip(node.operands, _traffic(node, sizes)[0]):
                if name in read:
                    read[name] += size
    _, written = _traffic(body[body.root], sizes)
    return written + sum([min(sizes[name], size) for name, size in read.items()])


def _byte_sizes(body: Body) -> dict[str, int]:
    return {node.name: node.shape.byte_size for node in body.nodes}


def _traffic(node: Node, sizes: Mapping[str, int]) -> tuple[list[int], int]:
    """The bytes that it reads of each operand, and those that it writes. Updates are counted as done in place."""
    read, written, op = [sizes[name] for name in node.operands], sizes[node.name], node.op
    if op is None or not op.has(_PARTIAL):
        return read, written
    if changed := [min(pair) for pair in op.updates(read)]:
        return (changed if op.has(Trait.SCATTERS) else [0]) + read[len(changed) :], sum(changed)
    return [written, *read[1:]], written
