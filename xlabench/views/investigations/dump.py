"""XLA's own passes, step by step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xlabench.backends.units import bytes_text
from xlabench.core import Error
from xlabench.investigate.dump import Dump, History, Step
from xlabench.views import units
from xlabench.views.diff import diff_html
from xlabench.views.hlo import line_html, listing
from xlabench.views.investigations.common import next_steps
from xlabench.views.markup import Content, Html, chip, clip, code, facts, fold, heading, join, note, table, tag
from xlabench.views.page import render

_READ_BYTES = 1_500_000
"""How much of a dump its display may parse."""
_COLUMNS = ("step", "pipeline", "change", ">instructions", ">FLOPs", ">bytes accessed")


def _figures(step: Step) -> tuple[str, str, str]:
    cost = step.cost
    return f"{step.module.instruction_count:,}", units.metric(cost.flops), bytes_text(cost.bytes_accessed)


def _rows(steps: Sequence[Step]) -> Iterator[Sequence[Content]]:
    """A figure that a step leaves as it was is faint."""
    budget, last = _READ_BYTES, ("", "", "")
    for step in steps:
        label = code(step.name), tag("span.muted", clip(step.pipeline, 40))
        budget -= step.size
        if budget < 0:
            yield *label, tag("span.muted", f"{bytes_text(step.size)}, not read yet"), "", "", ""
            continue
        try:
            figures, change = _figures(step), step.diff.summary if step.previous else ""
        except Error as error:
            yield *label, chip("cannot be read", "bad", str(error)), "", "", ""
            continue
        yield *label, change, *(tag("span.muted" if new == old else "b", new) for new, old in zip(figures, last))
        last = figures


@render.register
def _dump(dump: Dump) -> Html:
    idle, others = len(dump.all_steps) - len(dump.steps), [name for name in dump.modules if name != dump.name]
    has_passes = any(step.pipeline for step in dump.all_steps)
    return join(
        heading(dump.name, units.count(len(dump.steps), "step") + f", and {idle:,} idle ones hidden" * bool(idle)),
        table(_COLUMNS, list(_rows(dump.steps)), limit=400, noun="step"),
        None if has_passes else note("XLA dumps its passes with ", code("--xla_dump_hlo_pass_re=.*"), "."),
        fold(units.count(len(others), "other module"), table(("dump[…]",), [[code(n)] for n in others]))
        if others
        else None,
        next_steps(code(".steps[i]"), " shows a step's diff, and ", code(".history(name)"), " one instruction's fate."),
    )


@render.register
def _step(step: Step) -> Html:
    return join(
        heading(step.name, step.pipeline, step.diff.summary if step.previous else None),
        facts(zip(("instructions", "FLOPs", "bytes accessed"), _figures(step))),
        diff_html(step.diff) if step.previous else render(step.module),
    )


@render.register
def _history(history: History) -> Html:
    def details(lines: Sequence[str]) -> Html:
        return tag("span.xb-remark", clip("; ".join(lines), 300).replace(" -> ", " → "))

    return join(
        (
            tag("div", code(change.step.name), " ", chip(change.kind), details(change.details)),
            listing(line_html(change.instruction, None, "removed" * (change.kind == "removed"))),
        )
        for change in history[:200]
    )
