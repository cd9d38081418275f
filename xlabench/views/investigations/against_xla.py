"""A backend beside XLA."""

from __future__ import annotations

from xlabench.investigate.against_xla import XlaCheck
from xlabench.views.errors import side_by_side_view
from xlabench.views.investigations.common import next_steps
from xlabench.views.markup import Html, facts, fold, heading, join, measured, tag
from xlabench.views.page import render


@render.register
def _xla_check(check: XlaCheck) -> Html:
    figures = [
        (f"xlabench on {check.backend}", repr(check.time)),
        (f"XLA:CPU of jax {check.version}", repr(check.xla_time)),
        ("XLA's time over xlabench's", f"{check.speedup:.2f}×"),
    ]
    values = side_by_side_view(check.result, check.xla_result, ("xlabench", "XLA")).content
    return join(
        heading((tag("span.good", "✓ ") if check.agrees else tag("span.bad", "✗ "), check.verdict)),
        measured(facts(figures)),
        fold("The two results", values, is_open=not check.agrees),
        next_steps("The two were timed one after the other."),
    )
