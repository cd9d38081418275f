"""Which devices take part in a collective together."""

import functools
import itertools
import math
import re

import numpy as np

from xlabench.core import Array, EvaluationError, ShapeError
from xlabench.ops.attributes import INT_LISTS
from xlabench.ops.record import Site

Groups = tuple[tuple[int, ...], ...]

_IOTA = r"\[([\d,\s]+)\](?:T\(([\d,\s]+)\))?"
_MOST_DEVICES = 1 << 22


@functools.lru_cache(maxsize=256)
def parse_groups(text: str) -> Groups:
    """Groups from a list `{{0,1},{2,3}}`, an iota `[2,2]<=[4]` or axes of a mesh `mesh['x'=2,'y'=2] {'y'}`."""
    try:
        if iota := re.fullmatch(r"\[(\d+),\s*(\d+)\]<=" + _IOTA, text):
            return tuple(map(tuple, _iota(iota[3], iota[4]).reshape(int(iota[1]), int(iota[2])).tolist()))
        if mesh := re.fullmatch(r"mesh\[(.*?)\](.*?)\{(.*)\}", text, re.DOTALL):
            return _mesh_groups(*mesh.groups())
        groups: Groups = INT_LISTS.parse(text)
    except (ValueError, KeyError):
        raise ShapeError(f"needs replica groups such as {{{{0,1}},{{2,3}}}} or [2,2]<=[4], got {text[:60]}") from None
    members = [member for group in groups for member in group]
    if len(set(members)) != len(members) or not all(groups) or min(members, default=0) < 0:
        raise ShapeError(f"needs each device in at most one replica group, and no empty group, got {text[:60]}")
    return groups


def _integers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def _device_range(sizes: list[int]) -> Array:
    if not 0 < math.prod(sizes) <= _MOST_DEVICES:
        raise ValueError(sizes)
    return np.arange(math.prod(sizes)).reshape(sizes)


def _iota(sizes: str, order: str | None) -> Array:
    devices = _device_range(_integers(sizes))
    return devices.transpose(_integers(order)) if order else devices


def _mesh_groups(axes: str, device_ids: str, chosen: str) -> Groups:
    sizes = {name: int(size) for name, size in re.findall(r"'([^']*)'=(\d+)", axes)}
    # A part of an axis, written 'x':(before)size, splits that axis into factors.
    parts = [
        (name, int(before or 1), int(before or 1) * int(size or sizes[name]))
        for name, before, size in re.findall(r"'([^']*)'(?::\((\d+)\)(\d+))?", chosen)
    ]
    factors = []
    for name, size in sizes.items():
        cuts = sorted({1, size, *(cut for part in parts if part[0] == name for cut in part[1:])} - {0})
        factors += [(name, start, stop // start) for start, stop in itertools.pairwise(cuts)]
    inner = [i for name, start, stop in parts for i, f in enumerate(factors) if f[0] == name and start <= f[1] < stop]
    if iota := re.search(_IOTA, device_ids):
        devices = _iota(*iota.groups())
    else:
        devices = np.array(_integers(device_ids)) if device_ids.strip() else _device_range(list(sizes.values()))
    devices = devices.reshape([f[2] for f in factors])
    ordered = devices.transpose([i for i in range(len(factors)) if i not in inner] + inner)
    return tuple(map(tuple, ordered.reshape(-1, math.prod(factors[i][2] for i in inner)).tolist()))


def _own_id(site: Site) -> int:
    """What a collective's groups or pairs call this device: with a channel, a partition, and otherwise a replica."""
    replica, partition = divmod(site.runtime.device, site.runtime.options.partitions)
    return replica if site["channel_id"] is None else partition


def device_of(site: Site, member: int) -> int:
    """The inverse of `_own_id`, for a device that differs from this one in nothing else."""
    options, by_replica = site.runtime.options, site["channel_id"] is None
    _check_exists(member, *((options.replicas, "replicas") if by_replica else (options.partitions, "partitions")))
    return site.runtime.device + (member - _own_id(site)) * (options.partitions if by_replica else 1)


def _check_exists(member: int, count: int, keyword: str) -> None:
    if member >= count:
        raise EvaluationError(f"it names device {member}, but the run has {keyword}={count}; pass a larger {keyword}=")


def own_group(site: Site) -> list[int]:
    """The devices in this one's group, in the group's order. It is empty where no group has this device."""
    options, device, groups = site.runtime.options, site.runtime.device, parse_groups(site["replica_groups"])

    def containing(member: int, count: int, keyword: str) -> tuple[int, ...]:
        _check_exists(max(map(max, groups), default=0), count, keyword)
        return next((group for group in groups or [tuple(range(count))] if member in group), ())

    if site["channel_id"] is None:
        return [device_of(site, r) for r in containing(_own_id(site), options.replicas, "replicas")]
    if "use_global_device_ids" not in site.attrs:
        return [device_of(site, p) for p in containing(_own_id(site), options.partitions, "partitions")]
    if site["use_global_device_ids"]:
        return list(containing(device, options.device_count, "replicas" if options.replicas > 1 else "partitions"))
    replicas = containing(device // options.partitions, options.replicas, "replicas")
    return [r * options.partitions + p for r in replicas for p in range(options.partitions)]
