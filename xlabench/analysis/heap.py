"""Packs blocks with known lives into as little memory as it can."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple

from xlabench.core.integers import round_up

ALIGNMENT = 64
_STEPS_IN_A_BUCKET = 32


class Block(NamedTuple):
    size: int
    first: int
    last: int


class Heap:
    """An arena that grows, and hosts: memory that is there anyway, and is free outside its own block's life."""

    def __init__(self, hosts: Sequence[Block]) -> None:
        self.arena_size = 0
        self._hosts = hosts
        self._buckets: defaultdict[int, list[tuple[int, int, int, int, int]]] = defaultdict(list)

    def place(self, block: Block, barred: Container[int] = ()) -> tuple[int | None, int]:
        """The host, or None for the arena, and the offset of the tightest gap. Place large blocks first."""
        size, first, last = block
        buckets = range(first // _STEPS_IN_A_BUCKET, last // _STEPS_IN_A_BUCKET + 1)
        taken: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        for space, start, end, _, _ in {e for b in buckets for e in self._buckets[b] if e[3] <= last and first <= e[4]}:
            taken[space].append((start, end))
        gaps = []
        for number, host in enumerate(self._hosts):
            if host.size >= size and (last < host.first or host.last < first) and number not in barred:
                gaps += [
                    (room, number, start) for start, room in _gaps(taken.get(number, []), host.size) if room >= size
                ]
        if gaps:
            _, space, offset = min(gaps)
        else:
            *inner, (top, _) = _gaps(taken[-1], self.arena_size)
            space, offset = -1, min([(room, start) for start, room in inner if room >= size], default=(0, top))[1]
            self.arena_size = max(self.arena_size, offset + size)
        entry = space, offset, round_up(offset + size, ALIGNMENT), first, last
        for bucket in buckets:
            self._buckets[bucket].append(entry)
        return None if space < 0 else space, offset


def _gaps(taken: list[tuple[int, int]], size: int) -> list[tuple[int, int]]:
    """The start and length of each free range, the one at the top last."""
    gaps, free = [], 0
    for start, end in sorted(taken):
        if start > free:
            gaps.append((free, start - free))
        free = max(free, end)
    return [*gaps, (free, size - free)]
