"""Gives buffers the same memory where that saves a copy or lets a kernel work in place."""

import bisect
from collections import defaultdict
from dataclasses import dataclass

from xlabench.kernels.plan.liveness import AFTER, POINTS, Liveness, LiveRange
from xlabench.kernels.plan.steps import Buffer, Copy, Loop
from xlabench.kernels.plan.thunk_emitter import ThunkEmitter

_SMALLEST_SWAP = 512


@dataclass(eq=False, slots=True)
class AliasSet:
    """Buffers that are one piece of memory."""

    members: list[Buffer]
    live_range: LiveRange
    """Sorted, and without overlaps."""
    owner: Buffer | None = None
    """The argument, constant or result whose memory it is."""
    is_read_only: bool = False

    def is_live(self, first: int, last: int) -> bool:
        before = bisect.bisect_left(self.live_range, (last + 1,))
        return before > 0 and self.live_range[before - 1][1] >= first

    def extend(self, first: int, last: int) -> None:
        self.live_range = _joined([*self.live_range, (first, last)])


def coalesce(emitter: ThunkEmitter, liveness: Liveness) -> tuple[list[AliasSet], set[Copy]]:
    """The groups, and the copies that they make needless."""
    groups = {}
    for buffer in emitter.buffers:
        owner = buffer if buffer.kind in ("argument", "constant", "result") else None
        is_read_only = buffer.kind in ("argument", "constant") and buffer not in emitter.donated
        groups[buffer] = AliasSet([buffer], _joined(liveness.live_ranges[buffer]), owner, is_read_only)

    copies = emitter.optional_copies
    for copy in sorted(copies, key=lambda copy: (-copies[copy], -copy.size)):
        _merge(groups, copy.source, copy.target)
    for launch, numbers in emitter.overwritable.items():
        # A donated operand comes first, as its memory is there anyway: an optimizer's state before the gradient.
        sources = [launch.inputs[number] for number in sorted(numbers)]
        for source in sorted(sources, key=lambda source: source.buffer not in emitter.donated):
            any(out.size == source.size and _merge(groups, source.buffer, out.buffer) for out in launch.outputs)
    _reuse_donated(emitter, groups)

    needless = {copy for copy in copies if groups[copy.source] is groups[copy.target] or not copy.size}
    for step in emitter.order:
        if isinstance(step, Loop):
            kept = [each for each in step.body if isinstance(each, Copy) and each in copies and each not in needless]
            _allow_swaps(step, kept, groups, liveness)
    return list(dict.fromkeys(groups.values())), needless


def _reuse_donated(emitter: ThunkEmitter, groups: dict[Buffer, AliasSet]) -> None:
    """Write results over donated arguments, of those that no kernel has paired already by working in place."""
    paired = {groups[view.buffer] for view in emitter.results} & {groups[buffer] for buffer in emitter.donated}
    donated: defaultdict[int, list[Buffer]] = defaultdict(list)
    for view in emitter.arguments:
        if view.buffer in emitter.donated and groups[view.buffer] not in paired:
            donated[view.size].append(view.buffer)
    for result in [view for view in emitter.results if groups[view.buffer] not in paired]:
        free = donated[result.size]
        if taken := next((each for each in free if _merge(groups, each, result.buffer)), None):
            free.remove(taken)


def _merge(groups: dict[Buffer, AliasSet], one: Buffer, other: Buffer) -> bool:
    a, b = groups[one], groups[other]
    if a is b:
        return True
    if len(a.members) < len(b.members):
        a, b = b, a
    if a.is_read_only or b.is_read_only or (a.owner and b.owner and a.owner.kind == b.owner.kind == "argument"):
        return False
    if any(a.is_live(*span) for span in b.live_range):
        return False
    a.members += b.members
    a.live_range = _joined(a.live_range + b.live_range)
    a.owner = b.owner if b.owner and (a.owner is None or b.owner.kind == "argument") else a.owner
    groups.update(dict.fromkeys(b.members, a))
    return True


def _allow_swaps(loop: Loop, copies: list[Copy], groups: dict[Buffer, AliasSet], liveness: Liveness) -> None:
    """Where the next state cannot be written over the last, the two can take turns in two buffers."""
    first, last = liveness.number[loop] * POINTS + AFTER, liveness.end(loop) * POINTS - 1
    swapped: set[AliasSet] = set()
    for copy in copies:
        source, target = groups[copy.source], groups[copy.target]
        after = liveness.number[copy] * POINTS + AFTER
        is_state = copy.instruction == loop.instruction and target.is_live(first, first) and target.is_live(last, last)
        if copy.size < _SMALLEST_SWAP or not is_state or source.is_read_only or swapped & {source, target}:
            continue
        if not source.is_live(after, last) and not source.is_live(first, first):
            copy.may_swap = True
            swapped |= {source, target}
            source.extend(first, first)
            source.extend(last, last)


def _joined(spans: LiveRange) -> LiveRange:
    joined: LiveRange = []
    for first, last in sorted(spans):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = joined[-1][0], max(last, joined[-1][1])
        else:
            joined.append((first, last))
    return joined
