"""The way into a NaN hunt."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

from xlabench.investigate.finding import seeded_run
from xlabench.investigate.nan.screen import is_far_from_nans
from xlabench.ir import Module
from xlabench.ops.options import RunKeywords

if TYPE_CHECKING:
    from xlabench.investigate.nan.report import FirstNan


def first_nan(
    module: Module, *arguments: Any, masked: bool = False, backend: str | None = None, **options: Unpack[RunKeywords]
) -> FirstNan | None:
    """Find the earliest NaN that reaches a module's result, and its cause.

    Args:
        module: The program.
        *arguments: By default, seeded random ones.
        masked: Whether to count a NaN that a select, or anything else, discards on the way.
        backend: Whose arithmetic to follow. None takes the earlier NaN of strict arithmetic's and XLA's.
        **options: The keywords of `evaluate`.

    Returns:
        None if there is no NaN. Otherwise its `.instruction`, `.source`, `.index` and `.operands`, the `.infinity` and
        the `.zero` behind it, and in `.because` what a compiler must do for it to appear.

    Example:
        >>> nan = xb.first_nan(xb.computation("f32[2]")(lambda x: xb.hlo.log(x) * x), [1, 0])
        >>> nan.equation, nan.index, nan.cause.opcode
        ('multiply(-inf, 0) = nan', (1,), 'log')
    """
    run = seeded_run(module, arguments, options).partitioned()
    if backend is None and not masked and is_far_from_nans(run):
        return None
    from xlabench.investigate.nan.search import search  # It loads the compiler, which takes longer than many a run.

    return search(run, backend, masked)
