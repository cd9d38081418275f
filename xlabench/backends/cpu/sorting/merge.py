"""A stable merge sort of positions, for comparators that are not known to compare keys."""

from collections.abc import Callable

from xlabench.backends.cpu.llvm import I64, Function, Val


def write_merge_sort(f: Function, items: Val, spare: Val, count: int, less: Callable[[Val, Val], Val]) -> Val:
    """Gives the array that the positions end in. They are a permutation even if the comparator is inconsistent."""
    with f.loop(0, count) as start:
        f.store_at(start.index, items, start.index)
    with f.loop(1, count, carried=[items, spare]) as width:
        source, target = width.values
        with f.loop(0, count, width.index << 1) as low:
            middle = f.intrinsic("smin", low.index + width.index, count)
            high = f.intrinsic("smin", middle + width.index, count)
            with f.loop(low.index, high, carried=[low.index, middle]) as out:
                i, j = out.values
                left, right = (f.load_at(I64, source, f.intrinsic("smin", n, count - 1)) for n in (i, j))
                overtakes = f.compare("slt", j, high) & less(right, left)
                from_right = f.compare("eq", i, middle) | overtakes
                f.store_at(f.select(from_right, right, left), target, out.index)
                step = f.cast("zext", from_right, I64)
                out.next = [i + (1 - step), j + step]
        width.next, width.step = [target, source], width.index
    return width.values[0]
