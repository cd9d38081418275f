"""A dump of XLA's as a finding."""

from __future__ import annotations

import os
from typing import Any, Unpack

from xlabench.backends.units import text_table
from xlabench.backends.xla.folder import DumpFolder
from xlabench.core import Error
from xlabench.investigate.blame import Blame, blame_stage
from xlabench.investigate.finding import Finding, LazyMapping, WorkbenchCall, seeded_run
from xlabench.ops.options import RunKeywords


class Dump(DumpFolder, Finding):
    """One module of a dump folder, the largest unless chosen. `dump["name"]` is another of `dump.modules`."""

    def first_difference(
        self, *arguments: Any, tolerance: float | None = None, **options: Unpack[RunKeywords]
    ) -> Blame | None:
        """The first step whose result differs from that of the first, as `blame_pass` gives it; None if none does.

        A step that is not valid on its own, or lacks a constant's value, is judged with the next that can run.
        """
        return blame_stage(seeded_run(self.steps[0].module, arguments, options), self.steps, tolerance, lenient=True)

    def workbench(self) -> WorkbenchCall:
        steps = {step.name: step for step in self.steps[1:]}
        return WorkbenchCall(self.steps[0].module, (), {"stages": LazyMapping(steps, lambda step: step.module)})

    def __repr__(self) -> str:
        idle, others = len(self.all_steps) - len(self.steps), len(self.modules) - 1
        title = f"{self.name.partition('.')[2]}: {len(self.steps)} steps, {idle} idle ones hidden"
        rest = f"\n{others} more in .modules" if others else ""
        return f"{title}\n{text_table(('', ''), [(step.name, step.pipeline) for step in self.steps], 200)}{rest}"


def load_dump(folder: str | os.PathLike[str]) -> Dump:
    """Open a folder that XLA filled under `--xla_dump_to`.

    Args:
        folder: Its path. It holds XLA's passes if `--xla_dump_hlo_pass_re=.*` was set too.

    Returns:
        The dump of its largest module, with `.steps`, `.pipelines`, `.history(name)`, `.memory` and `.sources`.

    Example:
        >>> xb.load_dump("/tmp/dump").steps[-1].module  # doctest: +SKIP
    """
    if not isinstance(folder, str | os.PathLike):
        raise Error(f"load_dump needs a folder's path, not {type(folder).__name__}")
    return Dump.open(folder)
