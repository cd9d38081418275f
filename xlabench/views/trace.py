"""The values of a traced run, one line for each instruction."""

from __future__ import annotations

import numpy as np

from xlabench.backends.tracing import Trace
from xlabench.backends.units import number_text
from xlabench.core import Literal, plural
from xlabench.ir import Instruction
from xlabench.views.hlo import shape_html
from xlabench.views.links import link
from xlabench.views.literal import array_digits, flaws_html, leaves, severity
from xlabench.views.markup import Content, Html, heading, join, left_out, table, tag
from xlabench.views.page import render

_ROWS, _FLAWED_ROWS, _LAST_ROWS = 60, 12, 6
_ELEMENTS = 4


def _value_text(value: Literal) -> str:
    if value.shape.is_tuple:
        parts = [leaf for _, leaf in leaves(value)]
        texts = [f"[{_value_text(each)}]" if each.shape.rank else _value_text(each) for each in parts[:_ELEMENTS]]
        return f"({', '.join([*texts, '…'] if len(parts) > _ELEMENTS else texts)})"
    if not value.shape.is_dense:
        return "…" if value.shape.is_array else "token"
    first = np.asarray(value).flat[:_ELEMENTS]
    texts = [number_text(each, array_digits(first)) for each in first.tolist()]
    return ", ".join([*texts, "…"] if value.shape.size > _ELEMENTS else texts)


def _telling(trace: Trace, instructions: list[Instruction], severities: list[int]) -> list[int]:
    """The result, the first NaNs and infinities with what they came from, and both ends of the run."""
    places = {each: place for place, each in enumerate(instructions)}
    wanted = [places[root]] if (root := trace.module.entry.root) in places else []
    for level in (2, 1):
        flawed = [place for place, each in enumerate(severities) if each == level][:_FLAWED_ROWS]
        operands = instructions[flawed[0]].operands[:_ELEMENTS] if flawed else ()
        wanted += [*flawed, *(places[each] for each in operands if each in places)]
    everything = range(len(instructions))
    return sorted(list(dict.fromkeys([*wanted, *everything[-_LAST_ROWS:], *everything[:_ROWS]]))[:_ROWS])


@render.register
def _trace(trace: Trace) -> Html:
    instructions = list(trace)
    severities = [max(map(severity, trace.history(each))) for each in instructions]

    def row(place: int) -> list[Content]:
        instruction = instructions[place]
        value = trace[instruction]
        earlier = " had NaN earlier" if severities[place] == 2 else " had infinities earlier"
        flaws = flaws_html(value) if severity(value) == severities[place] else tag("span.bad", earlier)
        name = link(instruction), tag("span.muted", " result") if instruction == trace.module.entry.root else None
        return [name, instruction.opcode, shape_html(value.shape), (tag("code", _value_text(value)), flaws)]

    shown = _telling(trace, instructions, severities)
    rows: list[list[Content]] = []
    for previous, place in zip([-1, *shown], shown):
        if place > previous + 1:
            rows.append([tag("span.muted", f"⋯ {place - previous - 1:,} more"), "", "", ""])
        rows.append(row(place))
    return join(
        heading(f"Trace of {trace.module.name}", plural(len(trace), "instruction")),
        table(["instruction", "opcode", "shape", "last value"], rows),
        left_out(len(trace) - len(shown), "instruction", 'trace["name"] gives any of them.'),
    )
