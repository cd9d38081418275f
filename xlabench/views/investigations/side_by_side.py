"""One module on two backends."""

from __future__ import annotations

from collections.abc import Sequence

from xlabench.investigate.divergence import Divergence
from xlabench.investigate.side_by_side import BackendComparison
from xlabench.ir import Instruction
from xlabench.views.errors import side_by_side_view
from xlabench.views.hlo import line_html, listing, shape_html
from xlabench.views.investigations.common import next_steps
from xlabench.views.links import source_label
from xlabench.views.markup import Content, Html, code, fold, heading, join, left_out, measured, note, table, tag
from xlabench.views.page import render

_MOST_KERNELS = 8


def _kernels(kernels: Sequence[Instruction]) -> Content:
    def kind(kernel: Instruction) -> str:
        return str(kernel.node.attrs.get("custom_call_target") or kernel.name)

    lines = [tag("div", code(kind(each)), " ", shape_html(each.shape)) for each in kernels[:_MOST_KERNELS]]
    return join(lines, left_out(len(kernels) - _MOST_KERNELS, "kernel"))


def _divergence(found: Divergence) -> Content:
    return note(str(found), "."), listing(line_html(found.instruction)) if found.instruction else None


@render.register
def _comparison(comparison: BackendComparison) -> Html:
    first, second, values = comparison.first, comparison.second, None
    names = comparison.names
    layouts = [
        (source_label(each.source), *([tag("div", code(text)) for text in side[:_MOST_KERNELS]] for side in each[1:]))
        for each in comparison.layouts
    ]
    kernels = [
        (source_label(source) or "no line", *map(_kernels, sides))
        for source, sides in comparison.kernels_by_line().items()
    ]
    if first.result is not None and second.result is not None:
        both = side_by_side_view(first.result, second.result, names).content
        values = fold("The two results", both, is_open=not comparison.agrees)
    mark = {True: tag("span.good", "✓ "), False: tag("span.bad", "✗ "), None: None}[comparison.agrees]
    return join(
        heading((mark, comparison.verdict)),
        _divergence(comparison.first_difference) if comparison.first_difference else None,
        measured(table(("", *(f">{name}" for name in names)), comparison.rows)),
        fold("The layouts of dots and convolutions", table(("line", *names), layouts), is_open=len(layouts) <= 6),
        fold("The kernels of each line", table(("line", *names), kernels, noun="line")),
        values,
        next_steps("The two were timed one after the other.") if comparison.speedup else next_steps(),
    )
