"""Buffer assignment: gives each buffer an allocation, an offset and its span of steps."""

import itertools
from collections.abc import Collection

from xlabench.analysis.heap import Block, Heap
from xlabench.kernels.plan.coalescing import AliasSet, coalesce
from xlabench.kernels.plan.liveness import POINTS, Liveness
from xlabench.kernels.plan.steps import Allocation, Plan, Step, blocks
from xlabench.kernels.plan.thunk_emitter import ThunkEmitter

ALIGNED_RESULT_BYTES = 1 << 15
"""A backend aligns results of this size as it does the arena, since they hold other buffers until they are written."""


def assign_buffers(emitter: ThunkEmitter) -> Plan:
    liveness = Liveness(emitter)
    groups, needless = coalesce(emitter, liveness)
    steps = _Renumbering(emitter.order, needless)
    for block in [emitter.steps, *(block for step in emitter.order for block in blocks(step))]:
        block[:] = [step for step in block if step not in needless]

    extents = {group: _extent(group, steps) for group in groups}
    arena, homes = Allocation("temp", 0), {}
    for group in groups:
        if group.owner:
            is_constant = group.owner.kind == "constant"
            homes[group] = group.owner.allocation if is_constant else Allocation(group.owner.kind, extents[group].size)
    hosts = [group for group in homes if not group.is_read_only and extents[group].size >= ALIGNED_RESULT_BYTES]
    unaligned = {number for number, group in enumerate(hosts) if homes[group].kind == "argument"}
    heap = Heap([extents[group] for group in hosts], steps.final + 1)
    for number, group in enumerate(sorted(groups, key=lambda group: -extents[group].size)):
        extent, allocation, offset = extents[group], homes.get(group, arena), 0
        if not group.owner and extent.size and extent.first <= extent.last:
            host, offset = heap.place(extent, unaligned if group.members[0].kind == "scratch" else ())
            allocation = arena if host is None else homes[hosts[host]]
        for buffer in group.members:
            buffer.allocation, buffer.offset, buffer.group = allocation, offset, number
        _share_out(group, extent, liveness, steps)
    arena.size = heap.arena_size

    constants = [allocation for allocation in homes.values() if allocation.kind == "constant"]
    spans = [(instruction, steps.span(start, end)) for instruction, start, end in emitter.spans]
    return Plan(
        emitter.module, emitter.steps, emitter.buffers, emitter.arguments, emitter.results, constants, arena, spans
    )


class _Renumbering:
    """From the emitter's numbers to those of the steps that stay."""

    def __init__(self, order: list[Step], dropped: Collection[Step]) -> None:
        self._kept_before = list(itertools.accumulate((step not in dropped for step in order), initial=0))
        self.final = max(self._kept_before[-1] - 1, 0)

    def first(self, point: int) -> int:
        return self._kept_before[max(point, 0) // POINTS]

    def last(self, point: int) -> int:
        return self._kept_before[point // POINTS + 1] - 1

    def span(self, start: int, end: int) -> range:
        first = min(self._kept_before[start], self.final)
        return range(first, max(first + 1, self._kept_before[end]))


def _extent(group: AliasSet, steps: _Renumbering) -> Block:
    size = max([buffer.size for buffer in group.members])
    if group.is_read_only or not steps.final:
        return Block(size, 0, steps.final)
    if not group.live_range:
        return Block(size, 0, -1)
    return Block(size, steps.first(group.live_range[0][0]), steps.last(group.live_range[-1][1]))


def _share_out(group: AliasSet, extent: Block, liveness: Liveness, steps: _Renumbering) -> None:
    """Let each member have the memory from its first write to the next member's, so that no byte counts twice."""
    members = group.members
    if len(members) == 1:
        members[0].first, members[0].last = extent.first, extent.last
        return
    members.sort(key=lambda buffer: min(liveness.live_ranges[buffer], default=(-1, -1)))
    written = [buffer for buffer in members if buffer.kind != "result"]
    starts = [
        extent.first,
        *(steps.first(min(liveness.live_ranges[buffer], default=(0, 0))[0]) for buffer in written[1:]),
    ]
    for buffer, first, following in zip(written, starts, [*starts[1:], extent.last + 1]):
        buffer.first, buffer.last = first, min(following - 1, extent.last)
    if len(written) < len(members):
        for buffer in written:
            if buffer.first <= extent.last == buffer.last and buffer.kind == "temp":
                buffer.kind = "result"
