"""Sort and top-k as a bitonic network, which gives a permutation whatever the comparator says.

Rows are padded to a power of two. Every exchange puts the earlier element first, so the padding never moves.
Only the keys travel, with their first places, which break ties; the outputs are gathered at the end.
Top-k sorts runs of about k elements, and merges them in pairs, of which it keeps the better half each time.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xlabench.backends.gpu.cuda.function import BLOCK, CudaFunction, index_type, power_of_two
from xlabench.backends.gpu.cuda.spelling import c_type
from xlabench.backends.gpu.device import MAX_SHARED_BYTES
from xlabench.core import ElementType
from xlabench.core.integers import ceil_div, round_up
from xlabench.kernels.expr import Expr, MemRef, reachable
from xlabench.kernels.index import Index, combination, variables_for
from xlabench.kernels.lowering import Lowering
from xlabench.kernels.program import Store, trips
from xlabench.kernels.sort_keys import comparator_words, top_k_words, words_precede
from xlabench.kernels.task import Task

_MAX_TILE = 2048


class _Tiling(NamedTuple):
    """Rows of `length` elements, `padded` apart, cut into a tile for each block."""

    length: int
    padded: int
    total: int
    tile: int

    def is_element(self, position: str) -> str:
        tests = [f"{position} % {self.padded} < {self.length}"] if self.length < self.padded else []
        return " && ".join([*tests, f"{position} < {self.total}"] if self.total % self.tile else tests)


class BitonicSort:
    def __init__(self, task: Task) -> None:
        lowering, attrs = Lowering(task), task.root.attrs
        self.program, graph = lowering.program, lowering.graph
        operands = lowering.results[0].operands
        axis = attrs["dimensions"][0] if task.root.opcode == "sort" else len(operands[0].sizes) - 1
        variables = variables_for(operands[0].sizes)
        at = tuple(map(Index.of, variables))
        self.column, self.kept = variables[axis], task.outputs[0].dimensions[axis]
        self.rows = [variables[d] for d in operands[0].shape.minor_to_major[::-1] if d != axis]
        values = [lowering.element(operand, at) for operand in operands]
        place = graph.index(at[axis]).to(ElementType.S32 if self.column.size < 2**31 else ElementType.S64)
        if task.root.opcode == "sort":
            arguments = lowering.graph.arguments([value.type for value in values for _ in "ab"])
            (less,) = lowering.call(attrs["to_apply"], arguments)
            words = comparator_words(less)
            self.precedes = words_precede(words) if words else less
        else:
            (value,) = lowering.graph.arguments([values[0].type])
            self.precedes = words_precede(top_k_words(value, attrs.get("largest", True)))
            values.append(place)
        self.key_numbers = sorted({expr.data // 2 for expr in reachable([self.precedes]) if expr.op == "argument"})
        self.fields: list[Expr] = [*(values[n] for n in self.key_numbers), place]
        self.stores = [
            Store(t.buffer, combination(at, t.shape.strides), value.to(t.buffer.type), variables)
            for t, value in zip(lowering.outputs, values)
            if t.buffer
        ]
        room = MAX_SHARED_BYTES // sum(field.type.byte_size for field in self.fields)
        self.largest_tile = min(_MAX_TILE, power_of_two(room + 1) // 2)

    def functions(self) -> Iterator[CudaFunction]:
        best, padded = power_of_two(self.kept), power_of_two(self.column.size)
        return self._selecting(best) if best < min(padded, self.largest_tile) else self._sorting(best)

    def _tiling(self, length: int, padded: int) -> _Tiling:
        return _Tiling(length, padded, trips(self.rows) * padded, min(max(padded, 2 * BLOCK), self.largest_tile))

    def _scratch(self, tiling: _Tiling) -> list[MemRef]:
        return [self.program.temporary(field.type, tiling.total) for field in self.fields]

    def _sorting(self, best: int) -> Iterator[CudaFunction]:
        """Sorts runs of `best` elements. While a row has several, it keeps the better half of each pair of them."""

        def tiled(length: int) -> _Tiling:
            return self._tiling(length, round_up(length, 2 * best) if length > best else best)

        tiling = tiled(self.column.size)
        scratch, run = self._scratch(tiling) if tiling.padded > tiling.tile else [], min(tiling.tile, best)
        yield self._in_tiles(tiling, scratch, is_first=True, is_last=run == tiling.padded)
        while (run := 2 * run) <= best:
            yield self._across_tiles(tiling, scratch, run // 2, mirrored=True)
            yield from self._merging(tiling, scratch, run // 2, is_last=run == tiling.padded)
        while tiling.padded > best:
            yield self._across_tiles(tiling, scratch, best, mirrored=True)
            full, rest = divmod(tiling.length, 2 * best)
            before, source, tiling = tiling, scratch, tiled(full * best + min(rest, best))
            scratch = self._scratch(tiling)
            f = CudaFunction("top_k", index_type(before.total), tiling.total // tiling.tile, BLOCK)
            with self._each_element(f, tiling, f.let(f.index_type, f"{f.block_number} * {tiling.tile}", "start")):
                row, column = f"position / {tiling.padded}", f"position % {tiling.padded}"
                at = f"{row} * {before.padded} + {column} / {best} * {2 * best} + {column} % {best}"
                f.assign(
                    [f"{a}[position]" for a in _pointers(f, scratch)], [f"{a}[{at}]" for a in _pointers(f, source)]
                )
            yield f
            yield from self._merging(tiling, scratch, best, is_last=tiling.padded == best)

    def _merging(self, tiling: _Tiling, scratch: list[MemRef], run: int, is_last: bool) -> Iterator[CudaFunction]:
        """Sorts runs that are bitonic."""
        while (run := run // 2) >= tiling.tile:
            yield self._across_tiles(tiling, scratch, run, mirrored=False)
        yield self._in_tiles(tiling, scratch, is_first=False, is_last=is_last)

    def _selecting(self, best: int) -> Iterator[CudaFunction]:
        """For runs shorter than a tile: each round keeps the `best` of every tile, until a row fits in one."""

        def tiled(length: int) -> _Tiling:
            return self._tiling(length, round_up(length, min(power_of_two(length), self.largest_tile)))

        tiling, source = tiled(self.column.size), list[MemRef]()
        while tiling.padded > tiling.tile:
            full, rest = divmod(tiling.length, tiling.tile)
            following = tiled(full * best + min(rest, best))
            f, start, arrays = self._best_of_tiles(tiling, source, best)
            source = self._scratch(following)
            with self._each_element(f, tiling, start), f.only_if(f"place < {best}"):
                row, part = f"position / {tiling.padded}", f"position % {tiling.padded} / {tiling.tile}"
                at = f"{row} * {following.padded} + {part} * {best}"
                f.assign([f"{a}[{at} + place]" for a in _pointers(f, source)], [f"{a}[place]" for a in arrays])
            yield f
            tiling = following
        f, start, arrays = self._best_of_tiles(tiling, source, best)
        self._write_outputs(f, tiling, start, arrays)
        yield f

    def _best_of_tiles(self, tiling: _Tiling, source: list[MemRef], best: int) -> tuple[CudaFunction, str, list[str]]:
        """Leaves the best of each row's part of a tile at its start, in order. An earlier round's runs are sorted."""
        f, start, arrays = self._loading("top_k", tiling, source)
        if not source:
            self._sort_runs(f, tiling, start, arrays, best)
        with f.block(f"for (int apart = {2 * best}; apart <= {min(tiling.tile, tiling.padded)}; apart *= 2)"):
            # A run meets its neighbour reversed, which leaves it the better half of both as a bitonic sequence.
            with f.block(f"for (int pair = threadIdx.x; pair < {tiling.tile} / apart * {best}; pair += {f.threads})"):
                f.line(f"const int low = pair / {best} * apart + pair % {best}, high = low ^ (apart / 2 + {best - 1});")
                self._exchange(f, tiling, arrays, start)
            f.line("__syncthreads();")
            with f.block(f"for (int gap = {best // 2}; gap > 0; gap /= 2)"):
                pairs = f"{tiling.tile} / apart * {best // 2}"
                with f.block(f"for (int pair = threadIdx.x; pair < {pairs}; pair += {f.threads})"):
                    f.line("const int packed = 2 * pair - (pair & (gap - 1));")
                    f.line(f"const int low = packed / {best} * apart + packed % {best}, high = low + gap;")
                    self._exchange(f, tiling, arrays, start)
                f.line("__syncthreads();")
        return f, start, arrays

    def _exchange(self, f: CudaFunction, tiling: _Tiling, arrays: Sequence[str], start: str = "") -> None:
        """Order the places `low` and `high`."""
        with f.only_if(tiling.is_element(f"({start} + high)" if start else "high")):
            a, b = (
                [f.let(c_type(field.type), f"{array}[{place}]") for field, array in zip(self.fields, arrays)]
                for place in ("low", "high")
            )
            in_order, inverted = self._precedes(f, a, b), self._precedes(f, b, a)
            with f.block(f"if ({in_order} == {inverted} ? {b[-1]} < {a[-1]} : {inverted})"):
                f.assign([f"{array}[low]" for array in arrays], b)
                f.assign([f"{array}[high]" for array in arrays], a)

    def _precedes(self, f: CudaFunction, a: Sequence[str], b: Sequence[str]) -> str:
        arguments = [""] * 2 * len(self.stores)
        for number, *pair in zip(self.key_numbers, a, b):
            arguments[2 * number : 2 * number + 2] = pair
        return f.apply([self.precedes], arguments)[0]

    def _across_tiles(self, tiling: _Tiling, scratch: list[MemRef], gap: int, mirrored: bool) -> CudaFunction:
        threads = min(BLOCK, tiling.tile)
        f = CudaFunction("sort_across_tiles", index_type(tiling.total), tiling.total // 2 // threads, threads)
        pair = f.let(f.index_type, f"{f.block_number} * {threads} + threadIdx.x", "pair")
        f.line(_places(pair, str(gap), str(2 * gap - 1 if mirrored else gap)))
        self._exchange(f, tiling, _pointers(f, scratch))
        return f

    def _in_tiles(self, tiling: _Tiling, scratch: list[MemRef], is_first: bool, is_last: bool) -> CudaFunction:
        """The first sorts each tile. The others finish a merge whose wider steps are done."""
        f, start, arrays = self._loading("sort_tiles", tiling, [] if is_first else scratch)
        self._sort_runs(f, tiling, start, arrays, min(tiling.tile, tiling.padded), only_merges=not is_first)
        if is_last:
            self._write_outputs(f, tiling, start, arrays)
        else:
            with self._each_element(f, tiling, start):
                f.assign([f"{a}[position]" for a in _pointers(f, scratch)], [f"{a}[place]" for a in arrays])
        return f

    def _loading(self, kind: str, tiling: _Tiling, source: list[MemRef]) -> tuple[CudaFunction, str, list[str]]:
        """A function that has read its tile, from scratch or else the operands; its first position; and its arrays."""
        index = index_type(max(tiling.total, trips(self.rows) * self.column.size))
        f = CudaFunction(kind, index, ceil_div(tiling.total, tiling.tile), max(tiling.tile // 4, 1))
        arrays = [f.shared(field.type, "tile", tiling.tile) for field in self.fields]
        start = f.let(f.index_type, f"{f.block_number} * {tiling.tile}", "start")
        with self._each_element(f, tiling, start):
            f.bind(self.column, f"(position % {tiling.padded})")
            values = [f"{a}[position]" for a in _pointers(f, source)] or f.values(self.fields)
            f.assign([f"{a}[place]" for a in arrays], values)
        f.line("__syncthreads();")
        return f, start, arrays

    def _sort_runs(
        self, f: CudaFunction, tiling: _Tiling, start: str, arrays: list[str], longest: int, only_merges: bool = False
    ) -> None:
        runs = f.scope() if only_merges else f.block(f"for (int run = 2; run <= {longest}; run *= 2)")
        with runs, f.block(f"for (int gap = {longest // 2 if only_merges else 'run / 2'}; gap > 0; gap /= 2)"):
            with f.block(f"for (int pair = threadIdx.x; pair < {tiling.tile // 2}; pair += {f.threads})"):
                f.line(_places("pair", "gap", "gap" if only_merges else "2 * gap == run ? run - 1 : gap"))
                self._exchange(f, tiling, arrays, start)
            f.line("__syncthreads();")

    @contextlib.contextmanager
    def _each_element(self, f: CudaFunction, tiling: _Tiling, start: str) -> Iterator[None]:
        with f.block(f"for (int place = threadIdx.x; place < {tiling.tile}; place += {f.threads})"):
            f.line(f"const {f.index_type} position = {start} + place;")
            with f.only_if(tiling.is_element("position")):
                f.unravel(f.let(f.index_type, f"position / {tiling.padded}", "row"), self.rows)
                yield

    def _write_outputs(self, f: CudaFunction, tiling: _Tiling, start: str, arrays: list[str]) -> None:
        column = f"(position % {tiling.padded})"
        is_kept = f"{column} < {self.kept}" if self.kept < tiling.length else None
        with self._each_element(f, tiling, start), f.only_if(is_kept):
            f.bind(self.column, f.let(f.index_type, f"{arrays[-1]}[place]", "source"))
            values = f.values([store.value for store in self.stores])
            f.bind(self.column, column)
            f.assign([f.element(store) for store in self.stores], values)


def _pointers(f: CudaFunction, scratch: list[MemRef]) -> list[str]:
    return [f.pointer(buffer, written=True) for buffer in scratch]


def _places(pair: str, gap: str, flip: str) -> str:
    """One pair of a step: a place whose `gap` bit is 0, and the place with the `flip` bits flipped."""
    return f"const auto low = 2 * {pair} - ({pair} & ({gap} - 1)), high = low ^ ({flip});"
