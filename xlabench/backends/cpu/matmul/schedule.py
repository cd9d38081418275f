"""Chooses the quickest arrangement of some contractions, and describes it to the macrokernel."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from xlabench.backends.cpu.kernel import ALIGNMENT, Linker
from xlabench.backends.cpu.matmul import packing
from xlabench.backends.cpu.matmul.contraction import Contraction, Lanes, Matrices, count, run_length, steps
from xlabench.backends.cpu.matmul.macrokernel import MICROKERNELS, TABLE_SLACK, Job
from xlabench.backends.cpu.matmul.microkernel import LOOKAHEAD, Tile, microkernel, write_microkernel
from xlabench.backends.cpu.matmul.tiling import Blocks, OperandSource, Reading, Tiling, tiles
from xlabench.backends.cpu.matmul.vectors import Load, Vectors
from xlabench.core.integers import ceil_div, round_up

_CYCLES_PER_THREAD = 6000
"""Less work than this does not repay handing it to a thread."""
_CYCLES_PER_ITEM = 200_000
_MOST_CYCLES_PER_ITEM = 20_000_000
"""Ctrl-C stops a product between items."""
_MOST_JOBS = 256
_LARGEST_WIDENED = 1 << 16
COPY_CYCLES = 0.25
"""For each element."""


@dataclass(frozen=True)
class GemmSchedule:
    tilings: tuple[Tiling, ...]
    swapped: bool
    """Whether the second operand is a and the first is b."""
    most_threads: int
    parts: int = 1
    """Into how many shares of the terms the tilings fall, one for each thread."""

    @staticmethod
    def choose(
        pieces: Sequence[Contraction],
        operands: Sequence[OperandSource],
        longest_run: int,
        vectors: Vectors,
        threads: int,
    ) -> GemmSchedule:
        """All pieces take the arrangement that suits the few largest."""
        pieces = sorted(pieces, key=lambda piece: -piece.products)
        large = sum(8 * piece.products >= pieces[0].products for piece in pieces[:4])
        options = []
        for lanes, swapped in itertools.product(Lanes, (False, True)):
            sources = [piece.swapped() for piece in pieces] if swapped else pieces
            a, b = operands[swapped], operands[not swapped]
            a_size, b_size = count(x for x in sources[0].axes if x.a), count(x for x in sources[0].axes if x.b)
            if a_size > max(b_size, _LARGEST_WIDENED) and (a.type is None or a.type.is_integer):
                continue  # Quantized weights are widened as they are packed.
            widening = 0 if a.type is vectors.wide else COPY_CYCLES * a_size
            if lanes is Lanes.DEPTH and not (b.type is vectors.wide and all(map(_has_dense_sums, sources))):
                continue
            judges = [Matrices.of(source, lanes) for source in sources[:large]]
            for rank, tile in enumerate(tiles(vectors, lanes)):
                tried = [Tiling(m, tile, vectors, b, longest_run) for m in judges]
                # The first tile is the most likely to be compiled already.
                cycles = sum(tiling.cycles for tiling in tried) * (1.03 if rank else 1)
                options.append((cycles + widening, sources, tried[0]))
        _, sources, best = min(options, key=lambda option: option[0])
        return GemmSchedule(tuple(map(best.applied_to, sources)), sources is not pieces, threads)

    @property
    def can_share_terms(self) -> bool:
        """The sums must be long, and lanes that run along them must find their share in one piece."""
        return 1 < self.threads <= _MOST_JOBS // len(self.tilings) and all(
            t.sizes[3] >= 64 * self.threads and (t.tile.lanes is not Lanes.DEPTH or len(t.matrices.depth) == 1)
            for t in self.tilings
        )

    def with_shared_terms(self, spacing: int) -> GemmSchedule:
        """Each thread sums some of the terms into a result of its own, `spacing` elements after the one before."""
        shares = (t.matrices.source.share(n, self.threads, spacing) for n in range(self.threads) for t in self.tilings)
        return GemmSchedule(tuple(map(self.tilings[0].applied_to, shares)), self.swapped, 1, self.threads)

    @cached_property
    def threads(self) -> int:
        """That share each tiling."""
        alone = sum(max(tiling.cycles, tiling.streaming_cycles) for tiling in self.tilings)
        return max(min(int(alone / _CYCLES_PER_THREAD), self.most_threads), 1)

    @cached_property
    def _blocks(self) -> list[Blocks]:
        return [tiling.blocks(self.threads) for tiling in self.tilings]

    @cached_property
    def cycles(self) -> float:
        """Of the busiest thread."""
        return sum(blocks.cycles for blocks in self._blocks) / self.parts

    @property
    def items(self) -> int:
        """Several for each thread where the work is long, so that one that is held up can be helped."""
        if self.threads == 1:
            return self.parts
        several = min(ceil_div(int(self.cycles) + 1, _CYCLES_PER_ITEM), 8)
        return self.threads * max(several, int(self.cycles) // _MOST_CYCLES_PER_ITEM)

    @cached_property
    def thread_bytes(self) -> int:
        return max(_places(tiling, blocks)[1] for tiling, blocks in zip(self.tilings, self._blocks))

    def jobs(self, unit: Linker, finish: str, prologue: Load | None) -> list[Job]:
        """`prologue` gives b's elements if they are computed."""
        b, vectors = self.tilings[0].b, self.tilings[0].vectors

        @cache
        def pack(width: int) -> str:
            if b.type:
                return unit.link(packing.pack(b.type, vectors, width))
            assert prologue is not None
            return packing.write_pack(unit, f"pack.{width}", vectors, width, prologue, "internal").name

        @cache
        def multiply(tile: Tile, reading: Reading) -> str:
            if stored := b.type if reading is Reading.IN_PLACE else vectors.wide:
                return unit.link(microkernel(tile, vectors, stored))
            assert prologue is not None
            return write_microkernel(unit, f"microkernel.{tile}", tile, vectors, prologue, "internal").name

        def job(part: int, tiling: Tiling, blocks: Blocks) -> Job:
            m, (batch, rows, columns, depth), tile = tiling.matrices, tiling.sizes, tiling.tile
            down, across = ceil_div(rows, blocks.rows), ceil_div(columns, blocks.columns)
            edges = itertools.product((rows < tile.rows, True), (columns < tiling.tile_columns, True))
            multiplies = [multiply(tiling.edge_tile(short, narrow), tiling.reading) for short, narrow in edges]
            transposes = tiling.reading is Reading.TRANSPOSED
            return {
                "first_item": part,
                "items": self.items // self.parts,  # The stage's items that share the units.
                "units": batch * down * across,  # Each is one block of the result.
                "row_blocks": down,
                "column_blocks": across,
                "rows": rows,
                "columns": columns,
                "depth": depth,
                "block_rows": blocks.rows,
                "block_columns": blocks.columns,
                "block_depth": tiling.block_depth,
                "strip_rows": tiling.strip_rows,  # How many rows are finished at a time.
                "tile_rows": tile.rows,
                "tile_columns": tiling.tile_columns,
                "column_step_a": int(m.lanes is Lanes.BOTH),  # Whether the columns move through a too.
                **{f"batch_{array}": (getattr(m.source, array), steps(m.batch, array)) for array in "abc"},
                **{f"rows_{array}": (0, steps(m.rows, array)) for array in "ac"},
                **{f"columns_{array}": (0, steps(m.columns, array)) for array in "bc"},
                **{f"depth_{array}": (0, steps(m.depth, array)) for array in "ab"},
                **dict(zip(MICROKERNELS, multiplies)),
                "pack": None if tiling.reading is Reading.IN_PLACE else pack(0 if transposes else tiling.tile_columns),
                "pack_run": tiling.pack_run,
                "pack_transposes": int(transposes),
                "pack_a": unit.link(packing.pack(vectors.wide, vectors, tile.rows)) if tiling.packs_a else None,
                "pack_a_run": run_length(m.rows, "a"),
                "transpose": unit.link(packing.pack(vectors.wide, vectors, 0)) if tiling.flips else None,
                "finish": finish,
                "finish_run": tiling.finish_run,
                **_places(tiling, blocks)[0],
            }

        per_part = len(self.tilings) // self.parts
        return [job(number // per_part, *each) for number, each in enumerate(zip(self.tilings, self._blocks))]


def _has_dense_sums(source: Contraction) -> bool:
    """Whether the terms of each sum are neighbours in both operands."""
    depth = Matrices.of(source, Lanes.DEPTH).depth
    return run_length(depth, "a") == run_length(depth, "b") == count(depth)


def _places(tiling: Tiling, blocks: Blocks) -> tuple[dict[str, int], int]:
    """Where each of the macrokernel's tables and panels starts in a thread's scratch, and the size of that."""
    rows, columns, _ = blocks
    depth, strip, lanes = tiling.block_depth, tiling.strip_rows, tiling.vectors.lanes
    packs = tiling.reading is not Reading.IN_PLACE
    tables = {"rows_a": rows + LOOKAHEAD, "rows_c": rows + strip, "columns_b": columns, "columns_c": columns}
    tables |= {"depth_a": depth, "depth_b": depth, "panel_rows": depth * packs}
    tables |= {"counting": columns * tiling.flips, "sum_rows": strip * tiling.flips}
    tables |= {"strip_rows": (strip + LOOKAHEAD) * tiling.packs_a, "strip_depth": depth * tiling.packs_a}
    arrays = {
        "strip": (depth * strip + lanes) * tiling.packs_a,
        "panels": (depth + lanes) * columns * packs,
        "sums": (round_up(rows, strip) if tiling.sizes[3] > depth else strip) * columns + lanes,
        "transposed": (round_up(columns, lanes) * strip + lanes) * tiling.flips,
    }
    sizes = {name: 8 * (n + TABLE_SLACK) * bool(n) for name, n in tables.items()}
    sizes |= {name: n * tiling.vectors.wide.byte_size for name, n in arrays.items()}
    *starts, end = itertools.accumulate((round_up(size, ALIGNMENT) for size in sizes.values()), initial=0)
    return {f"{name}_at": start for name, start in zip(sizes, starts)}, end
