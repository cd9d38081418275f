"""The collectives of a sharded program."""

from __future__ import annotations

from xlabench.backends.units import bytes_text, seconds_text
from xlabench.core import plural
from xlabench.investigate.traffic import COLUMNS, Communication, Repeats
from xlabench.views import colors
from xlabench.views.chart import Axis, Box, Chart, Key
from xlabench.views.chart_svg import chart_html
from xlabench.views.links import link, source_label
from xlabench.views.markup import Content, Html, chip, clip, facts, heading, join, note, table, tag
from xlabench.views.page import render

_CAVEAT = "Sizes are of one device. The times are a ring's at nominal rates, with nothing overlapped. "
_COMPUTE = Key("compute", colors.GREY)


def _row(repeats: Repeats, selected: str | None) -> list[Content]:
    shown = next((each for each in repeats if each.instruction.path == selected), repeats[0])
    warning = chip("whole array", "warn", "Each device gets all of it") if shown.is_conspicuous else None
    title = tag("div", tag("b", shown.opcode), " ", warning, style="white-space:nowrap")
    others = tag("div.muted", f"and {len(repeats) - 1:,} like it") if len(repeats) > 1 else None
    where = [*(tag("div", clip(scope, 40)) for scope in repeats.scopes), source_label(shown.source)]
    place = tag("div", where, style="white-space:nowrap") if any(where) else ""
    return [(title, link(shown.instruction, selected), others), *repeats.texts, place, shown.reason]


def communication_chart(sent: Communication) -> Chart:
    """The time on each set of axes by kind of collective, above that of the compute."""
    rows = list(sent.by_axes())[:8]
    keys = {each.opcode: None for each in sent.collectives if each.axes in rows}
    legend = {opcode: Key(opcode, color) for opcode, color in zip(sorted(keys), colors.SERIES)}
    compute = sent.compute_seconds
    boxes = [Box(0, compute, len(rows) - 0.36, len(rows) + 0.36, _COMPUTE.color, seconds_text(compute))]
    for row, axes in enumerate(rows):
        start = 0.0
        for opcode, key in legend.items():
            if seconds := sum(each.seconds for each in sent.collectives if (each.axes, each.opcode) == (axes, opcode)):
                text = seconds_text(seconds)
                boxes.append(Box(start, start + seconds, row - 0.36, row + 0.36, key.color, text, f"{opcode}: {text}"))
                start += seconds
    names = Axis("", len(rows) + 0.5, -0.5, names=[*(", ".join(axes) or "no axis" for axes in rows), "compute"])
    time = Axis("estimated time", 0, 1.05 * max(box.x1 for box in boxes) or 1e-6, seconds_text)
    return Chart(time, names, boxes, [*legend.values(), _COMPUTE], 640, 66 + 22 * len(rows))


def communication_html(sent: Communication, selected: str | None = None) -> Html:
    if not sent.collectives:
        return note("The devices send each other nothing.")
    figures = [
        ("each device sends", bytes_text(sent.sent_bytes)),
        (f"estimate on {sent.links}", seconds_text(sent.seconds)),
        (f"estimated compute on the {sent.card.name}", seconds_text(sent.compute_seconds)),
    ]
    return join(
        facts(figures),
        chart_html(communication_chart(sent)),
        table(COLUMNS, [_row(each, selected) for each in sent.repeats], limit=60, noun="quicker row"),
        note(_CAVEAT, *sent.notes),
    )


@render.register
def _communication(sent: Communication) -> Html:
    remark = f"{plural(len(sent.collectives), 'collective')} on {sent.mesh}, {sent.compiler}"
    return join(heading(sent.module.name, remark), communication_html(sent))
