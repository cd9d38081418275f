"""How many threads share one row of a reduction, and how they put their partial results together."""

from collections.abc import Sequence
from dataclasses import dataclass

from xlabench.backends.gpu.cuda.function import Function
from xlabench.backends.gpu.cuda.spelling import c_type
from xlabench.backends.gpu.device import WARP
from xlabench.kernels.expr import Expr


@dataclass(frozen=True)
class Team:
    """`size` threads for each of a block's `rows`. Both are powers of two, and the kernel calls a member `rank`."""

    size: int
    rows: int
    is_column: bool
    """Whether neighbouring threads take neighbouring rows, and not neighbouring parts of one."""

    @property
    def threads(self) -> int:
        return self.size * self.rows

    @property
    def _spacing(self) -> int:
        """From one member's thread to the next."""
        return self.rows if self.is_column else 1

    def introduce(self, f: Function) -> None:
        """Declare `rank`, and `seat`: the row within the block."""
        fast, slow = ("seat", "rank") if self.is_column else ("rank", "seat")
        count = self.rows if self.is_column else self.size
        f.line(f"const int {fast} = threadIdx.x % {count}, {slow} = threadIdx.x / {count};")

    def share(self, f: Function, partials: Sequence[tuple[Expr, Sequence[str]]], members: int) -> None:
        """Leave each reduction's total with every member, from the partial ones of the first `members`."""
        per_warp = min(self.size, max(WARP // self._spacing, 1))
        if per_warp > 1:
            with f.block(f"for (int gap = 1; gap < {per_warp}; gap *= 2)", "unroll"):
                for reduction, names in partials:
                    self._exchange(f, reduction, names, members)
        if per_warp == self.size:
            return
        tables = []
        for reduction, names in partials:
            tables.append([f.shared(e.type, "partials", self.size // per_warp, self.rows) for e in reduction.inits])
            with f.only_if(f"rank % {per_warp} == 0" * (per_warp > 1)):
                f.assign([f"{table}[rank / {per_warp}][seat]" for table in tables[-1]], names)
        f.line("__syncthreads();")
        for (reduction, names), shared in zip(partials, tables):
            f.assign(names, [f"{table}[0][seat]" for table in shared])
            with f.block(f"for (int warp = 1; warp * {per_warp} < {members}; ++warp)", "unroll"):
                f.combine(reduction, names, names, [f"{table}[warp][seat]" for table in shared])

    def _exchange(self, f: Function, reduction: Expr, mine: Sequence[str], members: int) -> None:
        types, flip = [c_type(init.type) for init in reduction.inits], "gap" + f" * {self._spacing}" * self.is_column
        theirs = [f.let(type_, f"shuffle_xor({name}, {flip})") for type_, name in zip(types, mine)]
        if reduction.combiner.identity is not None:
            f.combine(reduction, mine, mine, theirs)
            return
        later = [f.let(type_, f"rank & gap ? {a} : {b}") for type_, a, b in zip(types, mine, theirs)]
        with f.only_if("rank & gap"):
            f.assign(mine, theirs)
        with f.only_if(f"(rank & -gap | gap) < {members}" * (members < self.size)):
            f.combine(reduction, mine, mine, later)
