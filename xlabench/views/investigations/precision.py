"""Where a narrow type loses accuracy, and what to keep wide."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from xlabench.backends.units import error_text
from xlabench.core import plural
from xlabench.investigate.accuracy.meter import Errors
from xlabench.investigate.accuracy.mixed_precision import KeepF32
from xlabench.investigate.accuracy.report import LineErrors, Precision
from xlabench.views import colors
from xlabench.views.chart import Axis, Chart, Dot, Key, Line
from xlabench.views.chart_svg import chart_html
from xlabench.views.figures import Plots, plots
from xlabench.views.investigations.common import error_axis, next_steps, on_axis, sentence
from xlabench.views.links import line_label, link, source_label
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
    meter,
    note,
    problem,
    table,
    tag,
)
from xlabench.views.page import render
from xlabench.views.rollup import rollup_html

_COLUMNS = (">own", "", ">inherited", ">total", ">overflows", ">underflows")
_LABELLED, _MOST_DOTS, _LINES = 3, 600, 12


def errors_chart(report: Precision) -> Chart:
    rows = report.instructions
    y = error_axis("relative L2 error", [error for each in rows for error in (each.own, each.total)])
    worst = sorted(range(len(rows)), key=lambda i: -rows[i].own)[:_MOST_DOTS]
    labelled: list[int] = []
    for i in worst[:_LABELLED]:
        if all(abs(i - other) > len(rows) / 7 for other in labelled):
            labelled.append(i)

    def dot(i: int) -> Dot:
        each = rows[i]
        hint = f"{each.instruction.name}: own {error_text(each.own)}, inherited {error_text(each.inherited)}"
        color = colors.RED if each.overflows else colors.BLUE
        label = each.instruction.name if i in labelled else ""
        return Dot(i, on_axis(each.own, y), color, label, hint, each.instruction.path)

    totals = [(i, on_axis(each.total, y)) for i, each in enumerate(rows) if each.total][:: len(rows) // 2000 + 1]
    keys = [Key("own error", colors.BLUE)]
    if any(each.overflows for each in rows):
        keys.append(Key("overflows", colors.RED))
    x = Axis("instructions, in the order in which they run", -1, len(rows), whole=True)
    line = [Line(totals, "total")] if totals else []
    return Chart(x, y, [*line, *(dot(i) for i in sorted(worst) if rows[i].own)], keys, height=220)


@plots.register
def _plots(report: Precision) -> Plots:
    return {"errors": lambda: errors_chart(report)}


def _cells(row: Errors | LineErrors, largest: float) -> Sequence[Content]:
    own, inherited, total = map(error_text, (row.own, row.inherited, row.total))
    counts = [tag("span.bad", f"{count:,}") if count else "" for count in (row.overflows, row.underflows)]
    return own, meter(row.own / largest), inherited, total, *counts


def _largest(rows: Iterable[Errors]) -> float:
    return max((each.own for each in rows if each.own < math.inf), default=0) or 1


def worst_instructions_html(errors: Sequence[Errors], limit: int = 200, selected: str | None = None) -> Html:
    """By their own errors, since what one inherits is not its fault."""
    rows, largest = [], _largest(errors)
    for row in sorted(errors, key=lambda each: -each.own):
        each = row.instruction
        place = clip(each.scope, 60), source_label(each.source)
        rows.append((link(each, selected), each.opcode, *place, *_cells(row, largest)))
    return table(("instruction", "opcode", "in", "line", *_COLUMNS), rows, limit=limit, noun="instruction")


@render.register
def _precision(report: Precision) -> Html:
    lines, largest = [], _largest(report.instructions)
    for line in report.lines:
        label = line_label([each.instruction for each in sorted(line.instructions, key=lambda each: -each.own)])
        lines.append((label, clip(", ".join(line.scopes), 60), *_cells(line, largest)))
    has_scopes = any(each.instruction.scope for each in report.instructions)
    by_scope = rollup_html(report.figures(), error_text, max) if has_scopes else None
    return join(
        heading(report.title, f"{report.verdict} against f64"),
        [note(chip("note", "warn"), " ", text) for text in report.warnings],
        table(("line", "in", *_COLUMNS), lines, limit=_LINES, noun="line"),
        fold("The worst own error in each scope", by_scope, is_open=True),
        chart_html(errors_chart(report)),
        fold(plural(len(report.instructions), "instruction"), worst_instructions_html(report.instructions)),
        note("Own error is what an instruction makes of exact operands; inherited error is what its operands bring."),
        next_steps(code(".keep_f32(tolerance)"), " finds what to keep wide.") if report.dtype else next_steps(),
    )


@render.register
def _keep_f32(kept: KeepF32) -> Html:
    if not kept.reachable:
        return problem("The tolerance cannot be met", sentence(kept.verdict))
    lines = [
        (line_label(each.instructions), ", ".join(each.ops), clip(", ".join(each.scopes), 200)) for each in kept.lines
    ]
    figures = [
        (f"all in {kept.dtype}", kept.text(kept.all_narrow_error)),
        ("with these in f32", tag("span.good", kept.text(kept.error)) if lines else None),
        ("tolerance", kept.text(kept.tolerance)),
    ]
    share = f"{len(kept.instructions):,} of {plural(kept.candidate_count, 'instruction')}"
    rows = [
        (link(each), each.opcode, each.scope, kept.text(kept.error_without[name]) if kept.is_minimal else "")
        for name, each in zip(kept.names, kept.instructions)
    ]
    stopped = f"The search stopped after {plural(kept.runs, 'run')}, so fewer instructions may do."
    return join(
        heading(f"Compute {plural(len(lines), 'line')} in f32" if lines else "Nothing needs f32", kept.module.name),
        facts(figures),
        table(("line", "its ops to keep", "in"), lines),
        fold(share, table(("instruction", "opcode", "in", f">error if it were {kept.dtype} too"), rows)),
        None if kept.is_minimal else note(stopped),
        next_steps(code(".module"), " is that program."),
    )
