"""The macrokernel: the loops around the microkernel. It is compiled once, and each product is a table for it."""

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from xlabench.backends.cpu.kernel import Linker, SharedRoutine
from xlabench.backends.cpu.llvm import I8, I64, PTR, VOID, Function, Unit, Val, vector
from xlabench.backends.cpu.matmul.microkernel import LOOKAHEAD
from xlabench.backends.cpu.matmul.vectors import Vectors, entry, runs

TABLE_SLACK = 8
"""Entries past its end that filling a table of offsets may write."""
_PACKED_ROWS = 8

Walk = tuple[int, Sequence[tuple[int, int]]]
"""The offsets along a group of axes: the first one, then each axis's size and stride, innermost first."""
Job = Mapping[str, int | str | Walk | None]
"""A batch of matrix products, with the fields that `GemmSchedule.jobs` gives. A string is a function's name."""
MICROKERNELS = "multiply", "multiply_last_columns", "multiply_last_rows", "multiply_corner"
"""A job's first fields, among which a tile's place chooses. The others follow in the order of their first use."""


def call_macrokernel(
    f: Function, unit: Linker, vectors: Vectors, jobs: Sequence[Job], arrays: Sequence[Val], *items: Val | int
) -> None:
    """From a stage. The arrays are a, b, the result and the thread's scratch, and the items a range's ends."""
    (routine, fields), table = _macrokernel(vectors), f"@jobs{len(unit.globals)}"
    unit.globals[table] = f"{table} = private constant {_job_table(jobs, fields)}"
    f.call(VOID, unit.link(routine), Val(f, PTR, table), f.parameters[0], *arrays, len(jobs), *items)


def _job_table(jobs: Sequence[Job], fields: Sequence[str]) -> str:
    """The jobs as an LLVM constant. A walk stands at the end, and its field holds the distance to it."""
    words: list[str] = []
    walks: list[int] = []
    for number, job in enumerate(jobs):
        for value in (job[name] for name in fields):
            if isinstance(value, tuple):
                words.append(str((len(jobs) - number) * len(fields) + len(walks)))
                walks += [value[0], len(value[1]), *(n for step in value[1] for n in step)]
            else:
                words.append(f"ptrtoint (ptr @{value} to i64)" if isinstance(value, str) else str(value or 0))
    return f"[{len(words) + len(walks)} x i64] [{', '.join([f'i64 {word}' for word in (*words, *walks)])}]"


@functools.cache
def _macrokernel(vectors: Vectors) -> tuple[SharedRoutine, list[str]]:
    """The routine that does each job's share of the items in [begin, end), and the fields of a job as it reads them."""
    unit = Unit(vectors.host)
    _write_fill(unit)
    f = Function(unit, f"macrokernel.{vectors}", "jobs buffers a b c scratch", "count begin end")
    jobs, *_, count, begin, end = f.parameters
    with f.loop(0, count, carried=[jobs]) as job:
        writer = _Macrokernel(f, vectors, job.values[0])
        writer.units(begin, end)
        job.next = [f.address(I64, writer.job, len(writer.fields))]
    return SharedRoutine.of(f), writer.fields


def _write_fill(unit: Unit) -> None:
    """Write `count` offsets of a walk from its point `first`. Past its end it starts again, so all are valid."""
    f = Function(unit, "fill", "walk table", "first count", "internal")
    walk, table, first, count = f.parameters
    start, rank, size, stride = (entry(f, walk, i) for i in range(4))
    strides = f.splat(stride, TABLE_SLACK)
    with runs(f, first % size, count, size) as (low, high):
        with f.loop(0, rank, carried=[first + low, start]) as axis:
            point, offset = axis.values
            step = f.address(vector(I64, 2), walk, axis.index)
            outer = point // (length := entry(f, step, 2))
            index = point - outer * length
            axis.next = [outer, offset + index * entry(f, step, 3)]
        ramp = strides * f.const_vector(I64, range(TABLE_SLACK))
        with f.loop(low, high, TABLE_SLACK, [f.splat(axis.values[1], TABLE_SLACK) + ramp]) as i:
            f.store_at(i.values[0], table, i.index)
            i.next = [i.values[0] + strides * TABLE_SLACK]


class _Macrokernel:
    """Writes the loops of one job. `self["name"]` reads a field of it."""

    def __init__(self, f: Function, vectors: Vectors, job: Val) -> None:
        self.f, self.vectors, self.job, self.fields = f, vectors, job, list[str](MICROKERNELS)
        _, self.buffers, self.a, self.b, self.c, self.scratch, *_ = f.parameters

    def __getitem__(self, name: str) -> Val:
        if name not in self.fields:
            self.fields.append(name)
        return entry(self.f, self.job, self.fields.index(name))

    def has(self, name: str) -> Val:
        return self.f.compare("ne", self[name], 0)

    def at(self, name: str, index: Val | int = 0) -> Val:
        """A place in scratch, or an entry of a table there."""
        return self.f.address(I64, self.f.address(I8, self.scratch, self[f"{name}_at"]), index)

    def moved(self, pointer: Val, offset: Val, times: Val | None = None) -> Val:
        return self.f.address(self.vectors.element, pointer, offset * times if times else offset)

    def fill(self, name: str, first: Val, count: Val | int, table: Val | None = None) -> None:
        self.f.call(VOID, "fill", self.f.address(I64, self.job, self[name]), table or self.at(name), first, count)

    def count_up(self, name: str, count: Val, step: Val | int) -> None:
        with self.f.loop(0, count) as i:
            self.f.store(i.index * step, self.at(name, i.index))

    def call(self, function: Val, *arguments: Val | int) -> None:
        self.f.call(VOID, self.f.cast("inttoptr", function, PTR), *arguments)

    def extent(self, first: Val, step: Val, total: Val) -> Val:
        return self.f.intrinsic("smin", step, total - first)

    @contextmanager
    def unless_held(self, *key: Val) -> Iterator[None]:
        """Skip work whose result is still in scratch from the last time that the key was the same."""
        f, slots = self.f, [self.f.stack(8) for _ in key]
        with f.at(self._prologue):
            f.store(f.const(I64, -1), slots[0])
        changes = [f.compare("ne", f.load(I64, slot), part) for slot, part in zip(slots, key)]
        with f.when(functools.reduce(operator.or_, changes)):
            for slot, part in zip(slots, key):
                f.store(part, slot)
            yield

    def units(self, begin: Val, end: Val) -> None:
        f = self.f

        def unit_of(item: Val) -> Val:
            own = f.intrinsic("smin", f.intrinsic("smax", item - self["first_item"], 0), self["items"])
            return own * self["units"] // self["items"]

        first, last = unit_of(begin), unit_of(end)
        with f.when(f.compare("slt", first, last)):
            self._prologue = f.block
            with f.when(self.has("pack")):
                self.count_up("panel_rows", self["block_depth"], self["tile_columns"])
            with f.when(self.has("transpose")):
                self.count_up("counting", self["block_columns"], 1)
                self.count_up("sum_rows", self["strip_rows"], self["block_columns"])
            with f.when(self.has("pack_a")):
                self.count_up("strip_rows", self["tile_rows"] + LOOKAHEAD, 1)
                self.count_up("strip_depth", self["block_depth"], self["tile_rows"])
            with f.loop(first, last) as unit:
                self.unit(unit.index)

    def unit(self, number: Val) -> None:
        f = self.f
        outer = number // self["column_blocks"]
        self.column = number % self["column_blocks"] * self["block_columns"]
        self.row = outer % self["row_blocks"] * self["block_rows"]
        self.rows = self.extent(self.row, self["block_rows"], self["rows"])
        self.columns = self.extent(self.column, self["block_columns"], self["columns"])
        batch, self.starts = outer // self["row_blocks"], f.stack(8 * (3 + TABLE_SLACK))
        with self.unless_held(batch):
            for i, array in enumerate("abc"):
                self.fill(f"batch_{array}", batch, 1, f.address(I64, self.starts, i))
        with self.unless_held(self.row):
            self.fill("rows_a", self.row, self["block_rows"] + LOOKAHEAD)
            self.fill("rows_c", self.row, self.rows + self["strip_rows"])
        with self.unless_held(self.column):
            self.fill("columns_b", self.column, self["block_columns"])
            self.fill("columns_c", self.column, self.columns)
        # An empty sum takes one turn too, which writes zeros.
        with f.loop(0, f.intrinsic("smax", self["depth"], 1), self["block_depth"]) as k:
            depth = self.extent(k.index, self["block_depth"], self["depth"])
            with self.unless_held(k.index):
                self.fill("depth_a", k.index, depth)
                self.fill("depth_b", k.index, depth)
            with f.when(self.has("pack")), self.unless_held(k.index, self.column, self.start("b")):
                self.pack(k.index, depth)
            with f.loop(0, self.rows, self["strip_rows"]) as strip:
                rows = self.extent(strip.index, self["strip_rows"], self.rows)
                # Sums need room for the whole block only if they wait for more terms.
                kept = f.select(f.compare("sgt", self["depth"], self["block_depth"]), strip.index, 0)
                sums = self.moved(self.at("sums"), kept, self["block_columns"])
                self.multiply(sums, strip.index, rows, k.index, depth)
                with f.when(f.compare("eq", k.index + depth, self["depth"])):
                    self.finish(sums, strip.index, rows)

    def start(self, array: str) -> Val:
        return entry(self.f, self.starts, "abc".index(array))

    def panel(self, column: Val) -> Val:
        return self.moved(self.at("panels"), column, self["block_depth"] + self.vectors.lanes)

    def pack(self, k: Val, depth: Val) -> None:
        f, width = self.f, self["tile_columns"]
        transposes = self.has("pack_transposes")
        # A few rows go to every panel before the next few, so that b is read along its rows.
        step = f.select(transposes, depth, _PACKED_ROWS)
        with f.loop(0, depth, step) as i, f.loop(0, self.columns, width) as j:
            point = f.select(transposes, k, self.column + j.index)
            self.call(
                self["pack"],
                self.moved(self.panel(j.index), i.index, width),
                *(self.b, self.at("depth_b", i.index), self.at("columns_b", j.index), self.start("b")),
                *(width, self.extent(i.index, step, depth), self.extent(j.index, width, self.columns)),
                *(self["pack_run"], point % self["pack_run"]),
            )

    def multiply(self, sums: Val, strip: Val, rows: Val, k: Val, depth: Val) -> None:
        f, packs_a = self.f, self.has("pack_a")
        height, step = self["tile_rows"], f.index(4 * _PACKED_ROWS)
        with f.when(packs_a), f.loop(0, depth, step) as k_part, f.loop(0, rows, height) as i:
            row = strip + i.index
            self.call(
                self["pack_a"],
                self.moved(self.moved(self.at("strip"), i.index, depth), k_part.index, height),
                *(self.a, self.at("depth_a", k_part.index), self.at("rows_a", row), self.start("a")),
                *(height, self.extent(k_part.index, step, depth), self.extent(i.index, height, rows)),
                *(self["pack_a_run"], (self.row + row) % self["pack_a_run"]),
            )
        a_depth = f.select(packs_a, self.at("strip_depth"), self.at("depth_a"))
        with f.loop(0, rows, self["tile_rows"]) as i, f.loop(0, self.columns, self["tile_columns"]) as j:
            columns = self.columns - j.index
            short = f.compare("slt", rows - i.index, self["tile_rows"])
            narrow = f.compare("slt", columns, self["tile_columns"])
            variant = f.select(short, 2, 0) + f.cast("zext", narrow, I64)
            packed = self.has("pack")
            a = self.moved(self.moved(self.a, self.start("a")), self.column + j.index, self["column_step_a"])
            in_place = self.start("b") + entry(f, self.at("columns_b"), j.index)
            self.call(
                entry(f, self.job, variant),
                f.select(packs_a, self.moved(self.at("strip"), i.index, depth), a),
                f.select(packs_a, self.at("strip_rows"), self.at("rows_a", strip + i.index)),
                a_depth,
                *(f.select(packed, self.panel(j.index), self.b), self.at("columns_b", j.index)),
                f.select(packed, self.at("panel_rows"), self.at("depth_b")),
                self.moved(self.moved(sums, j.index), i.index, self["block_columns"]),
                *(f.select(packed, 0, in_place), self["block_columns"], depth, columns, k),
            )

    def finish(self, sums: Val, strip: Val, rows: Val) -> None:
        f, flips = self.f, self.has("transpose")
        with f.when(flips):
            self.call(
                self["transpose"],
                *(self.at("transposed"), sums, self.at("counting"), self.at("sum_rows"), 0),
                *(self["strip_rows"], self.columns, rows, self.columns, 0),
            )
        along_rows = (self.at("rows_c", strip), rows, self.row + strip, self["strip_rows"])
        along_columns = (self.at("columns_c"), self.columns, self.column, self["block_columns"])
        inner, inner_count, first, stride = (f.select(flips, x, y) for x, y in zip(along_rows, along_columns))
        outer, outer_count = (f.select(flips, y, x) for x, y in zip(along_rows[:2], along_columns))
        here = self.at("rows_c", strip)
        ahead = entry(f, here, self["strip_rows"]) - entry(f, here, 0)
        block = f.select(flips, self.at("transposed"), sums)
        with runs(f, first % self["finish_run"], inner_count, self["finish_run"]) as (low, high):
            self.call(
                self["finish"],
                *(self.buffers, self.c, self.moved(block, low), outer, stride, outer_count),
                *(high - low, self.start("c") + entry(f, inner, low), ahead),
            )
