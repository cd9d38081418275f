"""The code that a backend generated, kernel by kernel."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

import pygments
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name

from xlabench.backends.executable import Executable
from xlabench.core import plural
from xlabench.views.hlo import shape_html
from xlabench.views.links import link, links
from xlabench.views.markup import BUDGET, Content, Html, clip, facts, fold, heading, join, left_out, note, tag, within
from xlabench.views.page import render

_MAX_LINES = 500
_PLAIN = re.compile(r'<span class="(?:[wpno]|nv|err)">([^<]*)</span>')
"""Tokens that get no colour, and are most of the markup."""
_LANGUAGES = {"llvm": r"^(?:define|declare) ", "ptx": r"^(?:\.\w+ )?\.(?:entry|version) "}


def highlighted(text: str, lexer: Lexer) -> Html:
    return tag("pre.xb-code", Html(_PLAIN.sub(r"\1", pygments.highlight(text, lexer, HtmlFormatter(nowrap=True)))))


def source_html(source: str) -> Html:
    """LLVM IR, PTX or CUDA C++."""
    lines = source.splitlines()
    language = next((name for name, sign in _LANGUAGES.items() if re.search(sign, source, re.MULTILINE)), "cuda")
    shown = highlighted("\n".join(clip(line, 200) for line in lines[:_MAX_LINES]), get_lexer_by_name(language))
    return join(shown, left_out(len(lines) - _MAX_LINES, "line", "`.source` has them all."))


def sources_html(
    sources: Mapping[str, str], selected: str | None = None, about: Callable[[str], Content] | None = None
) -> Html:
    """The selected kernel's code, or else the first one's, and a list of the others."""
    if not sources:
        return note("No code was generated.")
    shown = selected if selected and selected in sources else next(iter(sources))
    others = within(BUDGET // 8, (join(link(path, shown), "\N{EM SPACE}") for path in sources))
    kernels = join(others, left_out(len(sources) - len(others), "kernel"))
    return join(
        fold(plural(len(sources), "kernel"), kernels, is_open=len(sources) <= 24) if len(sources) > 1 else None,
        heading(link(shown), plural(sources[shown].count("\n") + 1, "line")),
        about(shown) if about else None,
        source_html(sources[shown]),
    )


def fallbacks_html(executable: Executable) -> Html | None:
    return note("Left to the evaluator: ", links(executable.fallbacks)) if executable.fallbacks else None


@render.register
def _executable(executable: Executable) -> Html:
    """Without the code, which depends on the machine."""
    module = executable.module
    parameters = [(each.label, shape_html(each.shape)) for each in module.entry.parameters]
    return join(
        heading(module.name, f"compiled for {executable.backend}", plural(module.instruction_count, "instruction")),
        facts([*parameters[:12], ("result", shape_html(module.signature.result))]),
        left_out(len(parameters) - 12, "parameter"),
        fallbacks_html(executable),
    )
