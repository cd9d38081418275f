"""The static count of arithmetic and memory traffic."""

from __future__ import annotations

from collections.abc import Sequence

from xlabench.analysis.cost import Cost, Work
from xlabench.backends.units import bytes_text, metric_text, number_text
from xlabench.ir import Instruction
from xlabench.views.hlo import shape_html
from xlabench.views.links import link, links
from xlabench.views.markup import Content, Html, facts, fold, heading, join, left_out, meter, note, table
from xlabench.views.page import render
from xlabench.views.rollup import rollup_html

_ROWS = 12


def cost_html(cost: Cost, selected: str | None = None) -> Html:
    works = {each: work for each in cost.module.entry.instructions if any(work := cost.by_path[each.path])}
    flops, moved = (max(sum(work[i] for work in works.values()), 1) for i in range(2))

    def row(instruction: Instruction, work: Work) -> Sequence[Content]:
        arithmetic = metric_text(work.flops), " ", meter(work.flops / flops)
        traffic = bytes_text(work.bytes_accessed), " ", meter(work.bytes_accessed / moved)
        return link(instruction, selected), instruction.opcode, arithmetic, traffic, shape_html(instruction.shape)

    dearest = sorted(works.items(), key=lambda pair: -pair[1].flops / flops - pair[1].bytes_accessed / moved)
    columns = ["instruction of the entry", "opcode", ">FLOPs", ">bytes", "shape"]
    flat = table(columns, [row(*pair) for pair in dearest[:_ROWS]]), left_out(len(works) - _ROWS, "cheaper instruction")
    loops, tree = cost.uncounted_loops, rollup_html(cost.figures(), metric_text)
    by_scope = heading("FLOPs by scope and line"), tree, fold("By instruction", flat, is_open=bool(selected))
    intensity = number_text(cost.flops / cost.bytes_accessed, 3) if cost.bytes_accessed else None
    totals = {"FLOPs": metric_text(cost.flops), "read and written": bytes_text(cost.bytes_accessed)}
    return join(
        facts([*totals.items(), ("FLOPs for each byte", intensity)]),
        note("Counted as one iteration, since the trip count depends on data: ", links(loops)) if loops else None,
        by_scope if tree else flat,
    )


@render.register
def _cost(cost: Cost) -> Html:
    return join(heading(cost.module.name, f"counted, not run{cost.whose}"), cost_html(cost))
