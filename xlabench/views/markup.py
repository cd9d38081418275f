"""The building blocks of every view. A plain `str` is always text: only an `Html` is taken as markup.

A note, a fold, a table or a row of facts that has nothing in it is left out.
"""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence

from xlabench.core import plural

BUDGET = 600_000
"""Bytes that a view's main listing may take, which leaves room for the rest within 1 MB."""


class Html(str):
    """Markup that is safe to put in a page."""

    __slots__ = ()


Content = str | None | Iterable["Content"]


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def escape(text: str, width: int = 2000) -> Html:
    return text if isinstance(text, Html) else Html(html.escape(clip(text, width)))


def join(*content: Content) -> Html:
    return Html("".join([escape(part) if isinstance(part, str) else join(*part) for part in content if part]))


def tag(name: str, /, *content: Content, **attributes: object) -> Html:
    """An element. `tag("td.num.muted", ...)` has two classes; `data_i=` is `data-i`; None and False are left out."""
    name, *classes = name.split(".")
    opening = f'{name} class="{" ".join(filter(None, classes))}"' if any(classes) else name
    for key, value in attributes.items():
        if value is True:
            opening += f" {key.replace('_', '-')}"
        elif value is not None and value is not False:
            opening += f' {key.replace("_", "-")}="{escape(value if isinstance(value, str) else str(value))}"'
    return Html(f"<{opening}>" if name in ("input", "img", "br") else f"<{opening}>{join(*content)}</{name}>")


def byte_length(markup: str) -> int:
    return len(markup.encode(errors="replace"))


def within(budget: int, parts: Iterable[Html]) -> list[Html]:
    """The first parts that fit in so many bytes."""
    kept = []
    for part in parts:
        budget -= byte_length(part)
        if budget < 0:
            break
        kept.append(part)
    return kept


def heading(title: Content, *remarks: Content) -> Html:
    return tag("div.xb-heading", tag("b", title), [(" ", tag("span.muted", remark)) for remark in remarks if remark])


def note(*content: Content) -> Html:
    return _unless_empty("div.xb-note", content)


def _unless_empty(name: str, content: Content) -> Html:
    inside = join(content)
    return inside and tag(name, inside)


def left_out(count: int, noun: str, advice: str = "") -> Html:
    """Says what a view does not show, if anything."""
    return note(f"{plural(count, f'more {noun}')} left out. {advice}".strip()) if count > 0 else Html()


def problem(title: str, message: str) -> Html:
    return tag("div.xb-problem", tag("b", "⚠ ", title), preformatted(message), role="alert")


def preformatted(text: str) -> Html:
    return tag("pre", escape(text, 100_000))


def code(*content: Content) -> Html:
    return tag("code", *content)


def chip(text: str, kind: str = "", hint: str | None = None) -> Html:
    """A small label. The kinds are "good", "bad" and "warn"."""
    return tag(f"span.xb-chip.{kind}", text, title=hint)


def fold(summary: Content, *content: Content, is_open: bool = False) -> Html:
    inside = _unless_empty("div.xb-folded", content)
    return inside and tag("details", tag("summary", summary), inside, open=is_open)


def beside(*panels: Content) -> Html:
    """Panels in a row that wraps."""
    return tag("div.xb-beside", [tag("div", panel) for panel in panels if panel])


def facts(pairs: Iterable[tuple[str, Content]]) -> Html:
    """Figures in a row, each under its name. One without a value is left out."""
    cells = (tag("div", tag("span", name), " ", tag("b", value)) for name, value in pairs if value)
    return _unless_empty("div.xb-facts", cells)


def measured(*content: Content) -> Html:
    """Marks what differs from run to run, so that a notebook's comparison can pass over it."""
    return Html(f"<!--measured-->{join(*content)}<!--/measured-->")


def swatch(color: str, label: str, *, hatched: bool = False) -> Html:
    return tag("span.xb-swatch", tag("i.hatched" if hatched else "i", style=f"background-color:{color}"), label, " ")


def meter(share: float) -> Html:
    """A bar for a table's cell."""
    return tag("span.xb-meter", tag("i", style=f"width:{100 * min(max(share, 0), 1):.0f}%"))


def table(columns: Sequence[str], rows: Sequence[Sequence[Content]], *, limit: int = 200, noun: str = "row") -> Html:
    """A table without its empty columns. One whose name starts with ">" holds numbers, and is set to the right."""
    if not rows:
        return Html()
    filled = (i for i in range(len(columns)) if any(row[i] for row in rows[:limit]))
    kinds = {i: "num" if columns[i].startswith(">") else "" for i in filled}
    head = tag("tr", [tag(f"th.{kind}", columns[i].removeprefix(">")) for i, kind in kinds.items()])
    lines = (tag("tr", [tag(f"td.{kind}", row[i]) for i, kind in kinds.items()]) for row in rows[:limit])
    body = within(BUDGET // 4, lines)
    return join(tag("table.xb-table", tag("thead", head), tag("tbody", body)), left_out(len(rows) - len(body), noun))
