"""Loads and stores: one vector where the lanes are neighbours in memory, and a gather or scatter otherwise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from xlabench.backends.cpu.llvm import I1, I8, I32, PTR, Function, Val, vector
from xlabench.backends.cpu.loops.conversions import memory_type
from xlabench.backends.cpu.loops.emitter import Emitter, Scope
from xlabench.kernels.expr import Expr, MemRef
from xlabench.kernels.index import Index, Var
from xlabench.kernels.program import Store

MAX_SHUFFLED_STRIDE = 4
"""Up to this stride, loading every element and dropping some beats a gather."""
_NEAR = 1024
_PAGE, _LARGER_THAN_CACHE = 4096, 1 << 21


def interleaved(stores: Sequence[Store], var: Var | None) -> list[list[Store]]:
    """The stores in groups, each of one or of those that together fill the gaps between the lanes of its first."""
    left, groups = {(store.buffer, store.offset): store for store in stores}, []
    for store in sorted(left.values(), key=lambda store: store.offset.constant):
        stride = (var and store.offset.stride(var)) or 1
        places = [(store.buffer, store.offset + n) for n in range(stride if stride in (2, 4, 8, 16) else 1)]
        if store.guard or not all(place in left for place in places):
            places = places[:1]
        if places[0] in left:
            groups.append([left.pop(place) for place in places])
    return groups


class MemoryEmitter(Emitter):
    def __init__(self, function: Function, buffers: Callable[[int], Val]) -> None:
        """`buffers` gives the pointer in each of the kernel's slots."""
        super().__init__(function)
        self._buffers = buffers
        self.guarded: set[tuple[MemRef, Index]] = set()
        """Places that the enclosing branch or loop has found to be in their buffers."""
        self.prefetch_distance = _PAGE
        """In bytes."""
        self.staged: dict[Expr, Callable[[], Val]] = {}
        """Values that are at hand on the stack, with the means to read each."""

    def needs(self, expr: Expr) -> Sequence[Expr]:
        return () if expr in self.staged else super().needs(expr)

    def compute(self, expr: Expr) -> Val:
        if expr in self.staged:
            return self.staged[expr]()
        if not expr.is_access:
            return super().compute(expr)
        value = self._load(expr.buffer, expr.index, expr.op == "load")
        return self.f.compare("ne", value, 0) if expr.type == "pred" else value

    def base(self, buffer: MemRef) -> Val:
        def compute() -> Val:
            if buffer.table is None:
                return self.f.address(I8, self._buffers(buffer.slot), buffer.byte_offset)
            name, text = f"@table{len(self.f.unit.globals)}", "\\" + buffer.table.hex("\\")
            self.f.unit.globals[name] = f'{name} = private constant [{len(buffer.table)} x i8] c"{text}", align 16'
            return Val(self.f, PTR, name)

        return self.hoisted(buffer, frozenset(), compute)

    def inside(self, buffer: MemRef, first: Val, lanes: int) -> Val:
        """Which of some neighbouring elements are in the buffer."""
        f = self.f
        if buffer.size < 1 << 30:
            first = f.cast("trunc", f.intrinsic("smin", f.intrinsic("smax", first, -lanes), buffer.size), I32)
        return f.compare("ult", f.splat(first, lanes) + f.const_vector(first.type, range(lanes)), buffer.size)

    def prefetch(self, buffer: MemRef, pointer: Val, distance: int) -> None:
        if buffer.size * buffer.type.byte_size >= _LARGER_THAN_CACHE:
            self.f.prefetch(self.f.address(I8, pointer, distance), level=2)

    def _look_ahead(self, buffer: MemRef, pointer: Val, scope: Scope) -> None:
        """The processor's own prefetcher stops at each page, and while a row's later loops run."""
        distance = self.prefetch_distance if self.scopes[-1] is scope else _PAGE // 4
        for line in range(0, scope.lanes * buffer.type.byte_size, 64):
            self.prefetch(buffer, pointer, distance + line)

    def _holds(self, buffer: MemRef, offset: Index) -> Val:
        return self.f.compare("ult", self.index(offset), min(buffer.size, offset.high + 1))

    def _nearby(self, buffer: MemRef, offset: Index, lanes: int) -> Val:
        """Where a vector starts, unless it is far outside: even with no lane on, an unmapped page is slow."""
        f, first = self.f, self.first_lane(offset)
        if max(-offset.low, offset.high - buffer.size) > _NEAR:
            first = f.select(f.compare("ult", first + lanes, buffer.size + lanes), first, 0)
        return f.address(memory_type(buffer.type), self.base(buffer), first)

    def _load(self, buffer: MemRef, offset: Index, shares: bool) -> Val:
        f, element, base = self.f, memory_type(buffer.type), self.base(buffer)
        checked = (offset.low < 0 or offset.high >= buffer.size) and (buffer, offset) not in self.guarded
        scope = self.vector_scope(offset.free)
        if scope is None or scope.vector is None:
            at = self.first_lane(offset)
            return f.load_at(element, base, f.select(f.compare("ult", at, buffer.size), at, 0) if checked else at)
        lanes, stride = scope.lanes, offset.stride(scope.vector)
        if stride is None or abs(stride) > MAX_SHUFFLED_STRIDE:
            offsets = self.index(offset)
            mask = _both(scope.mask, self._holds(buffer, offset) if checked else None)
            return f.load_at(vector(element, lanes), base, offsets, mask)
        if stride == 1:
            mask = self._holds(buffer, offset) if checked else scope.mask
            pointer = self._nearby(buffer, offset, lanes)
            self._look_ahead(buffer, pointer, scope)
            return f.load(vector(element, lanes), pointer, mask)
        span = lanes << (abs(stride) - 1).bit_length()
        # Neighbours, such as the parts of a complex number, share one wide load.
        phase = offset.constant % abs(stride)
        start = phase if stride > 0 else span - abs(stride) + phase
        first, before = offset - start, start - (lanes - 1) * max(-stride, 0)
        after = span - 1 - before - (lanes - 1) * abs(stride)
        is_safe = scope.mask is None and offset.low - before >= 0 and offset.high + after < buffer.size

        def load() -> Val:
            pointer = self._nearby(buffer, first, span)
            mask = None if is_safe else self.inside(buffer, self.first_lane(first), span)
            return f.load(vector(element, span), pointer, mask)

        wide = self.hoisted((buffer, first, span), offset.free, load) if shares else load()
        return f.shuffle(wide, None, [start + lane * stride for lane in range(lanes)])

    def store_all(self, stores: Sequence[Store]) -> None:
        """Every value is computed before any is stored, since an output may be an input's buffer."""
        if guard := self._shared_guard(stores):
            inner = self.scopes[-1]
            self.guarded = {(store.buffer, store.offset) for store in stores}
            with self.f.when(guard), self.scope(replace(inner, block=self.f.block, known=dict(inner.known))):
                self.store_all([store._replace(guard=None) for store in stores])
            self.guarded = set()
            return
        for store in stores:
            for expr in store.inputs:
                self.value(expr)
        scope = self.vector_scope(frozenset(stores[0].variables)) if stores else None
        for group in interleaved(stores, scope.vector if scope else None):
            if scope and len(group) > 1:
                self._store_interleaved(group, scope)
            else:
                self._store(group[0])

    def _store_interleaved(self, group: Sequence[Store], scope: Scope) -> None:
        f, buffer, lanes, element = self.f, group[0].buffer, scope.lanes, memory_type(group[0].buffer.type)
        rows = [f.cast("zext", self.spread(store.value, lanes), element) for store in group]
        zipped = [n // 2 + n % 2 * lanes for n in range(2 * lanes)]
        for _ in range(len(group).bit_length() - 1):
            pairs = zip(rows, rows[len(rows) // 2 :])
            rows = [f.shuffle(a, b, half) for a, b in pairs for half in (zipped[:lanes], zipped[lanes:])]
        first = f.address(element, self.base(buffer), self.first_lane(group[0].offset))
        for n, row in enumerate(rows):
            mask = scope.mask and f.shuffle(scope.mask, None, [(n * lanes + i) // len(rows) for i in range(lanes)])
            f.store_at(row, first, n * lanes, mask)

    def _shared_guard(self, stores: Sequence[Store]) -> Val | None:
        """A scatter's one test, if a branch on it can enclose the reads of its target, which then need no check."""
        guard = stores[0].guard if stores else None
        if guard is None or any(store.guard is not guard for store in stores):
            return None
        is_hoisted = self.scopes[-1].variables.keys().isdisjoint(stores[0].variables)
        return None if is_hoisted or self.value(guard).lanes else self.value(guard)

    def _store(self, store: Store) -> None:
        f, element, base = self.f, memory_type(store.buffer.type), self.base(store.buffer)
        scope = self.vector_scope(frozenset(store.variables))
        lanes = scope.lanes if scope else 0
        value = f.cast("zext", self.spread(store.value, lanes), element)
        guard = self.value(store.guard) if store.guard else None
        mask = _both(scope.mask if scope else None, guard if guard and guard.lanes else None)
        stride = store.offset.stride(scope.vector) if scope and scope.vector else 1
        if stride == -1:
            backwards = range(lanes)[::-1]
            value, mask = f.shuffle(value, None, backwards), mask and f.shuffle(mask, None, backwards)
            at = self.first_lane(store.offset - (lanes - 1))
        elif stride and 1 < stride <= MAX_SHUFFLED_STRIDE and f.host.vector_bytes == 64:
            span = lanes << (stride - 1).bit_length()
            picks = [n // stride if n % stride == 0 and n < lanes * stride else lanes for n in range(span)]
            none, every = (f.const_vector(I1, [bit] * lanes) for bit in (0, 1))
            value, mask = f.shuffle(value, None, picks), f.shuffle(mask or every, none, picks)
            at = self.first_lane(store.offset)
        else:
            at = self.first_lane(store.offset) if stride == 1 else self.index(store.offset)
        pointer = f.address(element, base, at)
        if scope and stride == 1:
            self._look_ahead(store.buffer, pointer, scope)
        if guard is None or guard.lanes:
            f.store(value, pointer, mask)
            return
        with f.when(guard):
            f.store(value, pointer, mask)


def _both(a: Val | None, b: Val | None) -> Val | None:
    return a & b if a and b else a or b
