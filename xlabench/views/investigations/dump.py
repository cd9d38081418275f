"""XLA's own passes, step by step."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from xlabench.backends.units import bytes_text, metric_text, seconds_text
from xlabench.backends.xla.folder import DumpFolder
from xlabench.backends.xla.steps import DumpStep, History, XlaStage
from xlabench.core import Error, plural
from xlabench.views.diff import details_html, diff_html
from xlabench.views.hlo import line_html, listing
from xlabench.views.investigations.common import next_steps
from xlabench.views.markup import (
    Content,
    Html,
    chip,
    clip,
    code,
    facts,
    fold,
    heading,
    join,
    measured,
    note,
    table,
    tag,
)
from xlabench.views.page import render

_PARSED_BYTES, _SCANNED_BYTES = 1_500_000, 100_000_000
"""How much of a dump its display may parse, and how much it may compare line by line, which is far quicker."""
_COLUMNS = ("pipeline", "step", "change", ">instructions", ">FLOPs", ">bytes accessed", ">time")


def _figures(step: XlaStage) -> tuple[str, str, str]:
    cost = step.cost
    return f"{step.module.instruction_count:,}", metric_text(cost.flops), bytes_text(cost.bytes_accessed)


def _time(step: XlaStage) -> Html:
    return Html() if step.seconds is None else measured(seconds_text(step.seconds))


def _scanned(before: Mapping[str, str], after: Mapping[str, str]) -> str:
    """From each instruction's line by its name. So one that is only renamed counts as added and removed."""
    kept = before.keys() & after.keys()
    counts = {"added": len(after) - len(kept), "removed": len(before) - len(kept)}
    counts["changed"] = sum(before[name] != after[name] for name in kept)
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count) or "no instruction changed"


def _rows(steps: Sequence[DumpStep]) -> Iterator[Sequence[Content]]:
    """A pipeline is named where it begins, and a figure that a step leaves as it was is faint."""
    size, last, pipeline, lines = 0, ("", "", ""), "", dict[str, str]()
    for step in steps:
        label = tag("span.muted", clip(step.pipeline, 40)) if step.pipeline != pipeline else "", code(step.name)
        size, pipeline = size + step.size, step.pipeline
        before, lines = lines, step.lines() if size <= _SCANNED_BYTES else {}
        figures = f"{len(lines):,}" if lines else "", "", ""
        change = _scanned(before, lines) if before and lines else ""
        try:
            if size <= _PARSED_BYTES:
                figures, change = _figures(step), step.diff.summary if step.previous else ""
        except Error as error:
            yield *label, chip("cannot be read", "bad", str(error)), "", "", "", ""
            continue
        cells = (tag("span.muted" if new == old else "b", new) if new else "" for new, old in zip(figures, last))
        yield *label, change, *cells, _time(step)
        last = figures


def _idle(dump: DumpFolder) -> Html:
    groups = [(name, [each.pass_name for each in stages if each.is_idle]) for name, stages in dump.pipelines]
    rows = [(name, ", ".join(dict.fromkeys(idle))) for name, idle in groups if idle]
    count = sum(len(idle) for _, idle in groups)
    return fold(f"{count:,} runs of passes changed nothing", table(("pipeline", "passes"), rows))


@render.register
def _dump(dump: DumpFolder) -> Html:
    others = [[code(name)] for name in dump.modules if name != dump.name]
    is_large = sum(step.size for step in dump.steps) > _PARSED_BYTES
    has_passes = any(step.pipeline for step in dump.all_steps)
    return join(
        heading(dump.name.partition(".")[2], plural(len(dump.steps), "step")),
        table(_COLUMNS, list(_rows(dump.steps)), limit=400, noun="step"),
        note("Later steps are compared line by line, without their cost.") if is_large else None,
        _idle(dump),
        None if has_passes else note("XLA dumps its passes with ", code("--xla_dump_hlo_pass_re=.*"), "."),
        fold(plural(len(others), "other module"), table(("dump[…]",), others)),
        next_steps(code(".steps[i]"), " shows a step's diff, and ", code(".history(name)"), " one instruction's fate."),
    )


@render.register
def _step(step: XlaStage) -> Html:
    return join(
        heading(step.name, step.pipeline, step.diff.summary if step.previous else None),
        facts(zip(("instructions", "FLOPs", "bytes accessed", "the pass took"), (*_figures(step), _time(step)))),
        diff_html(step.diff) if step.previous else render(step.module),
    )


@render.register
def _history(history: History) -> Html:
    return join(
        (
            tag("div", code(change.step.name), " ", chip(change.kind), details_html(change.details)),
            listing(line_html(change.instruction, None, "removed" if change.kind == "removed" else "")),
        )
        for change in history[:200]
    )
