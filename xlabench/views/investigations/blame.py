"""The pass that changed a result, and how."""

from __future__ import annotations

from xlabench.investigate.blame import Blame
from xlabench.investigate.finding import error_text
from xlabench.views.diff import diff_html
from xlabench.views.errors import side_by_side_view
from xlabench.views.investigations.common import next_steps
from xlabench.views.markup import BUDGET, Html, chip, code, fold, heading, join, link, note, source_label, table, tag
from xlabench.views.page import render


@render.register
def _blame(blame: Blame) -> Html:
    rule = (", by its rule ", code(blame.rule), ",") if blame.rule not in (None, blame.pass_name) else None
    rules = [
        tag(
            "div",
            code(each.name),
            " ",
            chip(each.label, "bad" if each.label == "unsafe" else ""),
            " ",
            each.explanation,
        )
        for each in blame.rules
    ]
    *earlier, last = blame.steps
    steps = [(each.name, error_text(each.error)) for each in earlier]
    where, actual = blame.instruction, blame.actual
    values = None
    if actual is not None and actual.shape.compatible(blame.expected.shape):
        values = side_by_side_view(actual, blame.expected, (f"after {blame.pass_name}", "at first")).content
    return join(
        heading((code(blame.step), rule, " ", blame.effect)),
        rules,
        note("The first value to move is ", link(where), " ", source_label(where.source)) if where else None,
        diff_html(blame.diff, budget=BUDGET // 2),
        fold("The two results", values) if values else None,
        fold(
            "The error after each step",
            table(("step", ">error"), [*steps[-100:], (last.name, tag("b.bad", error_text(last.error)))]),
        )
        if earlier
        else None,
        next_steps(),
    )
