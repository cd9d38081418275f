"""The history of an instruction."""

from __future__ import annotations

from collections.abc import Sequence

from xlabench.analysis.why import CONFLICT, Why
from xlabench.ir import Step
from xlabench.passes.fusion import WhyNotFused
from xlabench.views.hlo import line_html, listing
from xlabench.views.links import link, links, source_label
from xlabench.views.markup import Content, Html, beside, clip, code, heading, join, note, tag
from xlabench.views.page import render


@render.register
def why_html(why: Why) -> Html:
    instruction = why.instruction
    chains = list(map(_chain, ("The layout that it gets", "The layout that is needed"), why.chains))
    steps = [tag("li", _step(step, has_chains=bool(chains))) for step in why.steps]
    origin: Content = why.summary
    preposition = " at "
    if steps and (originals := ", ".join(path.rpartition("/")[2] for path in why.originals)):
        origin = "From ", code(clip(originals, 400))
    elif steps or chains or why.reason:
        origin, preposition = "Made by the compiler", " for "
    users = (". Used by ", links(instruction.users)) if instruction.users else None
    return join(
        listing(line_html(instruction)),
        tag("ol.xb-steps", steps) if steps else None,
        beside(*chains) if chains else None,
        tag("div", tag("b", "It is needed because "), why.reason, ".") if why.reason else None,
        note(origin, (preposition, source_label(why.source)) if why.source else None, users, "."),
    )


def _chain(title: str, reasons: Sequence[str]) -> Content:
    items = [tag("li", "so " if number else "", reason) for number, reason in enumerate(reasons[:40])]
    return tag("b", title), tag("ol.xb-steps", items)


@render.register
def _why_not_fused(answer: WhyNotFused) -> Html:
    producer, consumer = answer.producer, answer.consumer
    verdict = " can be fused with " if answer.fusible else " is not fused into "
    title = heading((link(producer), verdict, link(consumer)))
    return join(title, tag("div", answer.reason, "."), listing(line_html(producer), line_html(consumer)))


def _step(step: Step, *, has_chains: bool) -> Content:
    reason = "two chains of constraints met" if has_chains and step.rule == CONFLICT else step.note
    return tag("b", step.pass_name), [" ", code(step.rule)] if step.rule else None, reason and f": {reason}"
