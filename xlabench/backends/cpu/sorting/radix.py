"""Orders the positions of 32-bit keys. An item is a key in the high half, its position in the low."""

import functools

from xlabench.backends.cpu.host import Host
from xlabench.backends.cpu.kernel import SharedRoutine
from xlabench.backends.cpu.llvm import I1, I8, I32, I64, VOID, Function, Unit, Val, vector

SLACK = 16
"""Elements past the end of the keys and of the items that may be written."""
_DIGITS, _BUCKETS = 4, 256


@functools.cache
def order_by(host: Host) -> SharedRoutine:
    """Stably sort by keys, so that at least the first `wanted` items are right.

    With `again`, start from the order that the items have, as for a more significant part of a long key.
    """
    unit, lanes = Unit(host), host.vector_bytes // 4
    _write_sort(unit, lanes // 2)
    f = Function(unit, f"order_by.{host.vector_bytes}", "keys items spare", "count wanted again")
    keys, items, spare, count, wanted, again = f.parameters
    groups = ((wanted << 1) + (lanes - 1)) & -lanes
    is_fresh = f.compare("eq", again, 0)
    selects = is_fresh & f.compare("sle", groups << 1, count)
    f.store_at(f.const(vector(I32, lanes), -1), keys, count)

    with f.loop(0, f.select(is_fresh, 0, count)) as i:
        position = f.cast("zext", f.load(I32, slot := f.address(I64, items, i.index)), I64)
        f.store(_item(f, f.load_at(I32, keys, position), position), slot)

    # Each of `groups` interleaved groups has a least key. The wanted-th of those bounds the keys that can matter.
    with f.loop(0, f.select(selects, groups, f.select(is_fresh, count, 0)), lanes) as j:
        with f.loop(j.index, count, f.select(selects, groups, count), [f.const(vector(I32, lanes), -1)]) as i:
            i.next = [f.intrinsic("umin", i.values[0], f.load_at(vector(I32, lanes), keys, i.index))]
        f.store_at(_item(f, i.values[0], _positions(f, j.index, lanes)), items, j.index)
    f.call(VOID, "sort", items, spare, f.select(selects, groups, count))

    with f.when(selects):
        bound = f.load_at(I64, items, wanted - 1) >> 32
        f.call(VOID, "sort", items, spare, _collect(f, keys, items, count, f.splat(f.cast("trunc", bound, I32), lanes)))
    return SharedRoutine.of(f)


def _item(f: Function, key: Val, position: Val) -> Val:
    return (f.cast("zext", key, I64) << 32) | position


def _positions(f: Function, first: Val, lanes: int) -> Val:
    return f.splat(first, lanes) + f.const_vector(I64, range(lanes))


def _collect(f: Function, keys: Val, items: Val, count: Val, bound: Val) -> Val:
    """Make items of the keys up to a bound, and count them."""
    with f.loop(0, count, bound.lanes, [f.const(I64, 0)]) as i:
        hits = f.compare("ule", f.load_at(bound.type, keys, i.index), bound)
        word = f"i{bound.lanes}"
        bits = f.cast("zext", f.op(word, f"bitcast {hits} to {word}"), I64)
        i.next = [i.values[0] + f.intrinsic("ctpop", bits)]
        with f.loop(i.values[0], i.next[0], carried=[bits]) as hit:
            position = i.index + f.intrinsic("cttz", hit.values[0], f.const(I1, 1))
            f.store_at(_item(f, f.load_at(I32, keys, position), position), items, hit.index)
            hit.next = [hit.values[0] & (hit.values[0] - 1)]
    return i.values[0]


def _write_sort(unit: Unit, lanes: int) -> None:
    f = Function(unit, "sort", "items spare", "count", "internal")
    items, spare, count = f.parameters
    most = 16 * lanes
    with f.when(f.compare("sle", count, most)):
        _by_rank(f, items, spare, count, lanes, most)
    with f.when(f.compare("sgt", count, most)):
        _by_digits(f, items, spare, count, lanes)


def _by_rank(f: Function, items: Val, spare: Val, count: Val, lanes: int, most: int) -> None:
    """An item's place is the number of smaller ones. That is quadratic, but has no branch and fills vectors."""
    type_, distinct, ranks = vector(I64, lanes), f.stack(8 * most), f.stack(8 * most)
    with f.loop(0, count, lanes) as i:
        f.store_at(some := f.load_at(type_, items, i.index), spare, i.index)
        tied_by_order = ((some >> 16) & (-1 << 16)) | _positions(f, i.index, lanes)
        f.store_at(tied_by_order, distinct, i.index)
    with f.loop(0, count, 2 * lanes) as i:
        starts = [i.index, i.index + lanes]
        mine = [f.load_at(type_, distinct, start) for start in starts]
        with f.loop(0, count, carried=[f.const(type_, 0)] * 2) as j:
            other = f.splat(f.load_at(I64, distinct, j.index), lanes)
            j.next = [n - f.cast("sext", f.compare("slt", other, x), I64) for n, x in zip(j.values, mine)]
        for start, rank in zip(starts, j.values):
            f.store_at(rank, ranks, start)
    with f.loop(0, count) as i:
        item, rank = (f.load_at(I64, array, i.index) for array in (spare, ranks))
        f.store_at(item, items, rank)


def _by_digits(f: Function, items: Val, spare: Val, count: Val, lanes: int) -> None:
    """A counting sort for each byte of the keys in which they differ, the least significant first."""
    counts, wide = f.stack(4 * _DIGITS * _BUCKETS), vector(I32, 2 * lanes)

    def counter(array: Val, i: Val | int, digit: Val) -> Val:
        byte = f.load_at(I8, f.address(I64, array, i), digit + 4)
        return f.address(I32, f.address(I32, counts, digit * _BUCKETS), f.cast("zext", byte, I64))

    def take_next(slot: Val) -> Val:
        f.store((taken := f.load(I32, slot)) + 1, slot)
        return f.cast("zext", taken, I64)

    with f.loop(0, _DIGITS * _BUCKETS, 2 * lanes) as i:
        f.store_at(f.const(wide, 0), counts, i.index)
    with f.loop(0, count) as i:
        for n in range(_DIGITS):
            take_next(counter(items, i.index, f.index(n)))
    with f.loop(0, _DIGITS, carried=[items, spare]) as digit:
        source, target = digit.values
        differs = f.compare("ne", f.cast("zext", f.load(I32, counter(source, 0, digit.index)), I64), count)
        with f.when(differs):
            buckets = f.address(I32, counts, digit.index * _BUCKETS)
            with f.loop(0, _BUCKETS, carried=[f.const(I32, 0)]) as bucket:
                bucket.next = [bucket.values[0] + f.load(I32, slot := f.address(I32, buckets, bucket.index))]
                f.store(bucket.values[0], slot)
            with f.loop(0, count) as i:
                place = take_next(counter(source, i.index, digit.index))
                f.store_at(f.load_at(I64, source, i.index), target, place)
        digit.next = [f.select(differs, target, source), f.select(differs, source, target)]
    ended_aside = f.op(I1, f"icmp ne {digit.values[0]}, {items.ref}")
    with f.loop(0, f.select(ended_aside, count, 0), lanes) as i:
        f.store_at(f.load_at(vector(I64, lanes), spare, i.index), items, i.index)
