"""The pass that changed a result, and how."""

from __future__ import annotations

from xlabench.backends.units import error_text
from xlabench.investigate.blame import Blame
from xlabench.views.diff import diff_html
from xlabench.views.errors import side_by_side_view
from xlabench.views.investigations.common import next_steps
from xlabench.views.links import link, source_label
from xlabench.views.markup import BUDGET, Html, chip, code, fold, heading, join, note, table, tag
from xlabench.views.page import render


@render.register
def _blame(blame: Blame) -> Html:
    rule = (", by its rule ", code(blame.rule), ",") if blame.rule not in (None, blame.pass_name) else None
    labels = [chip(each.label, "bad" if each.label == "unsafe" else "") for each in blame.rules]
    rules = [tag("div", code(each.name), " ", label, " ", each.explanation) for each, label in zip(blame.rules, labels)]
    *earlier, last = blame.steps
    steps = [(each.name, error_text(each.error)) for each in earlier[-100:]]
    steps.append((last.name, tag("b.bad", error_text(last.error))))
    where, actual = blame.instruction, blame.actual
    values = None
    if actual is not None and actual.shape.compatible(blame.expected.shape):
        values = side_by_side_view(actual, blame.expected, (f"after {blame.pass_name}", "at first")).content
    return join(
        heading((code(blame.step), rule, " ", blame.effect)),
        rules,
        note("The first value to move is ", link(where), " ", source_label(where.source)) if where else None,
        diff_html(blame.diff, budget=BUDGET // 2),
        fold("The two results", values),
        fold("The error after each step", table(("step", ">error"), steps)) if earlier else None,
        next_steps(),
    )
