"""Which scopes to recompute so that a training step fits."""

from __future__ import annotations

import bisect
import functools
import itertools
import numbers
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Unpack

from xlabench.analysis.cost import Cost
from xlabench.analysis.device_cost import cost
from xlabench.analysis.rollup import merged_scopes, pattern
from xlabench.backends import DEFAULT, find_backend
from xlabench.backends.api import compile_options
from xlabench.backends.memory_report import KEPT, Memory
from xlabench.backends.options import BackendKeywords
from xlabench.backends.units import bytes_text
from xlabench.core import Error
from xlabench.investigate.finding import Finding, WorkbenchCall
from xlabench.ir import Module
from xlabench.ir.module import check_module
from xlabench.passes import Rematerialization
from xlabench.passes.rematerialization import differentiated_scopes, flattened, prefixes

_KINDS_DROPPED = 4
_LEAST_GAIN = 0.01
"""A smaller share of the peak is no advice, where the limit is out of reach anyway."""

Scopes = tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Checkpoints(Finding):
    """Scopes to wrap in `jax.checkpoint`. If nothing meets the limit, those that come closest."""

    given: Module
    module: Module
    """With those scopes recomputed, before any other pass."""
    scopes: tuple[str, ...]
    limit_bytes: int
    before: Memory
    after: Memory
    flops: int
    """Of the module as it was given."""
    extra_flops: int

    @property
    def peak_bytes(self) -> int:
        return self.after.peak_bytes

    @property
    def fits(self) -> bool:
        return self.peak_bytes <= self.limit_bytes

    @property
    def verdict(self) -> str:
        limit, peak, was = map(bytes_text, (self.limit_bytes, self.peak_bytes, self.before.peak_bytes))
        if not self.scopes and self.fits:
            return f"it fits in {limit} as it is, with a peak of {peak}"
        given = bytes_text(self.after.argument_bytes + self.after.result_bytes)
        fixed = f"arguments, and results that take no donated one's place, come to {given}"
        if not self.scopes and self.before.has_scopes:
            return f"no checkpoint lowers the peak of {peak} towards {limit}; {fixed}"
        if not self.scopes:
            return f"the peak of {peak} is over {limit}, and has no scopes to recompute; name some with jax.named_scope"
        effect = f"from {was} to {peak}, for {self.extra_flops / self.flops:.1%} more FLOPs"
        if self.fits:
            return f"to fit in {limit}, checkpoint these scopes: the peak falls {effect}"
        return f"{limit} is out of reach; {fixed}. At best, these scopes take the peak {effect}"

    def workbench(self) -> WorkbenchCall:
        return WorkbenchCall(self.module, (), {"tab": "memory"})

    def __repr__(self) -> str:
        return "\n  ".join([f"{self.given.name} on {self.after.where}: {self.verdict}", *merged_scopes(self.scopes)])


def rematerialize(
    module: Module, limit_bytes: int, backend: str = DEFAULT, **options: Unpack[BackendKeywords]
) -> Checkpoints:
    """Find scopes to wrap in `jax.checkpoint` so that a module's peak memory meets a limit, at few extra FLOPs.

    Args:
        module: A gradient or a training step, with scopes from `jax.named_scope` or Flax. Shapes alone will do.
        limit_bytes: The most that may be live on a device, as `xb.memory(...).peak_bytes` counts it.
        backend, **options: Whose memory, as for `memory`.

    Returns:
        The `.scopes`, the `.module` that recomputes them, its `.peak_bytes` and `.extra_flops`. If nothing meets the
        limit, `.fits` is false and the rest is the closest that does.

    Example:
        >>> import jax
        >>> def loss(x):
        ...     for i in range(4):
        ...         with jax.named_scope(f"layer_{i}"):
        ...             x = jax.numpy.tanh(jax.numpy.tanh(jax.numpy.tanh(x @ x) @ x) @ x)
        ...     return x.sum()
        >>> step = xb.from_jax(jax.grad(loss), "f32[512,512]")
        >>> xb.rematerialize(step, xb.memory(step).peak_bytes * 0.8).fits
        True
    """
    check_module(module)
    if isinstance(limit_bytes, bool) or not isinstance(limit_bytes, numbers.Real) or not 0 < float(limit_bytes) < 2**63:
        raise Error(f"limit_bytes is a positive number of bytes, such as 80 << 30, not {limit_bytes!r}")
    chosen = find_backend(backend)
    compiling, inlined = compile_options(module, chosen, options), flattened(module)

    @functools.cache
    def planned(scopes: Scopes) -> tuple[Module, Memory]:
        changed = Rematerialization(scopes)(inlined) if scopes else module
        return changed, chosen.memory(changed, compiling)

    def peak(scopes: Scopes) -> int:
        return planned(scopes)[1].peak_bytes

    before, counted, best = planned(())[1], cost(inlined), tuple[str, ...]()
    if before.peak_bytes > limit_bytes:
        best = _search(_orders(inlined, before, counted, before.peak_bytes - limit_bytes), peak, limit_bytes)
    changed, after = planned(best)
    scopes = tuple(scope for level in differentiated_scopes(inlined) for scope in level if scope in best)
    extra = cost(changed).flops - counted.flops if best else 0
    return Checkpoints(module, changed, scopes, int(limit_bytes), before, after, counted.flops, extra)


def _orders(module: Module, memory: Memory, counted: Cost, excess: int) -> list[Scopes]:
    """The scopes of each depth, by their FLOPs for a byte that they keep. The depth that looks cheapest is first."""
    kept, flops = Counter[str](), Counter[str]()
    for instruction, size in memory.figures_by_role().get(KEPT, ()):
        kept.update(dict.fromkeys(prefixes(instruction.scope), size))
    for instruction, count in counted.figures():
        flops.update(dict.fromkeys(prefixes(instruction.scope), count if instruction.phase == "forward" else 0))

    def likely_flops(order: Scopes) -> int:
        """Of as many of the scopes as hold the excess."""
        held = itertools.accumulate((kept[scope] for scope in order), initial=0)
        return sum(flops[scope] for scope, so_far in zip(order, held) if so_far < excess)

    levels = ([scope for scope in level if kept[scope]] for level in differentiated_scopes(module))
    orders = (tuple(sorted(level, key=lambda scope: flops[scope] / kept[scope])) for level in levels if level)
    return sorted(orders, key=likely_flops)


def _search(orders: Sequence[Scopes], peak: Callable[[Scopes], int], limit: int) -> Scopes:
    """The shortest start of an order that meets the limit, or else whatever comes closest."""
    if (order := next((order for order in orders if peak(order) <= limit), None)) is None:
        return min((each for each in orders if peak(each) < (1 - _LEAST_GAIN) * peak(())), key=peak, default=())
    best = order[: bisect.bisect_left(range(len(order)), True, lo=1, key=lambda count: peak(order[:count]) <= limit)]
    # What is cheap to recompute came first, though the dearer scopes after it may be enough by themselves.
    for kind in list(dict.fromkeys(map(_kind, best)))[:-1][:_KINDS_DROPPED]:
        if peak(fewer := tuple(scope for scope in best if _kind(scope) != kind)) <= limit:
            best = fewer
    return best


def _kind(scope: str) -> tuple[str, ...]:
    return tuple(map(pattern, scope.split("/")))
