"""What to recompute, and what that buys."""

from __future__ import annotations

from xlabench.analysis.rollup import merged_scopes
from xlabench.backends.units import bytes_text
from xlabench.investigate.checkpointing import Checkpoints
from xlabench.views.investigations.common import next_steps, sentence
from xlabench.views.markup import Html, code, facts, heading, join, note, problem, table, tag
from xlabench.views.memory import change_html
from xlabench.views.page import render


@render.register
def _checkpoints(advice: Checkpoints) -> Html:
    verdict = sentence(advice.verdict)
    if not advice.scopes:
        return note(verdict) if advice.fits else problem("Nothing fits", verdict)
    figures = [
        ("peak now", bytes_text(advice.before.peak_bytes)),
        ("with these recomputed", tag("span.good" if advice.fits else "span.bad", bytes_text(advice.peak_bytes))),
        ("limit", bytes_text(advice.limit_bytes)),
        ("more FLOPs", f"{advice.extra_flops / advice.flops:.1%}"),
    ]
    return join(
        heading(("Wrap these scopes in ", code("jax.checkpoint")), f"{advice.given.name} on {advice.after.where}"),
        None if advice.fits else problem("Nothing fits", verdict),
        table(["scope"], [[code(scope)] for scope in merged_scopes(advice.scopes)]),
        facts(figures),
        change_html(advice.before.compare(advice.after)),
        next_steps(code(".module"), " is that program."),
    )
