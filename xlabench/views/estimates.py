"""What can be shown of a GPU's work without one. Every time here is a model's, and says so."""

from __future__ import annotations

from collections.abc import Mapping

from xlabench.backends.backend import Estimate
from xlabench.backends.gpu.estimates import Report
from xlabench.backends.gpu.nvrtc import Resources
from xlabench.backends.units import bytes_text, metric_text, seconds_text
from xlabench.backends.xla.estimates import XlaEstimate
from xlabench.core import plural
from xlabench.views.generated_code import sources_html
from xlabench.views.markup import Content, Html, chip, facts, heading, join, note, table
from xlabench.views.page import render
from xlabench.views.timings import kernels_html


def estimate_html(estimate: Estimate, selected: str | None = None) -> Html:
    card = estimate.card
    figures = [
        (f"estimate for the {card.name}", seconds_text(estimate.seconds)),
        ("its bandwidth", metric_text(card.bytes_per_second, "B/s")),
        ("its f32 peak", metric_text(card.f32_flops, "FLOP/s")),
        ("its memory", bytes_text(card.memory_bytes)),
    ]
    caveat = "Nothing here was measured: each kernel is put at the card's nominal roofline, plus its launch. "
    return join(
        facts(figures),
        note(chip("estimate", "warn"), " ", caveat, " ".join(estimate.notes)),
        kernels_html(estimate.as_profile(), selected, time="estimated time"),
    )


def cuda_html(report: Report, resources: Mapping[str, Resources] | None, selected: str | None = None) -> Html:
    """A kernel's launches and source, with what NVRTC reported if that is known."""

    def used(symbol: str) -> list[Content]:
        if not resources or symbol not in resources:
            return []
        found = resources[symbol]
        return [str(found.registers), bytes_text(found.shared_bytes), bytes_text(found.spill_bytes)]

    kernels = {kernel.instruction.path: kernel for kernel in report.kernels if kernel.kernel}

    def launches(path: str) -> Content:
        columns = ["launch", ">grid", ">block", *([">registers", ">shared", ">spilled"] if resources else [])]
        rows = [[each.symbol, str(each.grid), str(each.block), *used(each.symbol)] for each in kernels[path].launches]
        calls = len(kernels[path].gemms)
        return table(columns, rows), note(plural(calls, "cuBLAS call")) if calls else None

    return sources_html({path: kernel.source for path, kernel in kernels.items()}, selected, launches)


@render.register
def _estimate(estimate: Report | XlaEstimate) -> Html:
    kernels = plural(len(estimate.kernels), "kernel")
    remark = f"{kernels} on xla-gpu" if isinstance(estimate, XlaEstimate) else kernels
    return join(heading(estimate.module.name, remark), estimate_html(estimate))
