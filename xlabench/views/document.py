"""Every static view of a module on one page."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Unpack

from xlabench.analysis.cost import cost
from xlabench.analysis.diff import diff
from xlabench.backends import backend_for, find_backend
from xlabench.backends.api import compile_options
from xlabench.backends.options import BackendKeywords
from xlabench.core import Error, Shape, plural
from xlabench.ir import Module
from xlabench.lexer import HloLexer
from xlabench.passes.pipeline import TARGETS, PassSpec
from xlabench.passes.stages import Stage
from xlabench.views.cost import cost_html
from xlabench.views.dataflow import Neighbourhood, graph_html, small_fusions
from xlabench.views.diff import diff_html
from xlabench.views.generated_code import highlighted
from xlabench.views.graph_colors import by_kind
from xlabench.views.hlo import bodies_html, entry_first, module_heading, shape_html, unfused_count
from xlabench.views.markup import Content, Html, code, fold, join, note, problem, tag
from xlabench.views.memory import memory_html
from xlabench.views.page import render, styled
from xlabench.views.scope_graph import ScopeGraph, has_scopes, scope_graph_html
from xlabench.views.shapes import layout_html

_UNLIMITED = sys.maxsize
"""A file has none of a notebook's limits."""
_GRAPH_NODES = 120
_LISTINGS = ("HLO after the passes", "What the passes changed", "HLO as given", "HLO after the passes, as text")
_PAGE_STYLE = Html(
    ":root{color-scheme:light dark}body{max-width:1040px;margin:24px auto;padding:0 16px}"
    ".xb.xb.xb.xb pre{max-height:none}"
)


def report(
    module: Module,
    passes: Iterable[PassSpec] | None = None,
    target: str = TARGETS[0],
    *,
    backend: str | None = None,
    **options: Unpack[BackendKeywords],
) -> str:
    """Write every view that needs no run as one HTML page: the whole program, each pass's diff and every layout.

    Args:
        module: The program.
        passes: As for `optimize`. One that fails is shown with its error, and the page goes on without it and the rest.
        target: "cpu" or "gpu", which stands for the first backend of that kind.
        backend, **options: As for `compile`. With XLA's backends, the passes and the memory are XLA's.

    Returns:
        The page's text, which needs no script or network.

    Example:
        >>> xb.views.report(xb.computation("f32[8]")(lambda x: x * 1))[:15]
        '<!DOCTYPE html>'
    """
    compiler = backend_for(target) if backend is None else find_backend(backend)
    chosen = compile_options(module, compiler, {"passes": passes, **options})
    final, history = _optimized(compiler.stages(module, chosen))
    # A compiler with passes of its own takes only the input, and has kept what it made of that.
    compiled = (module, chosen) if compiler.has_own_passes else (final, replace(chosen, passes=(), off=frozenset()))
    around = Neighbourhood(final.entry.root, small_fusions(final.entry), _GRAPH_NODES)
    sections: dict[str, Callable[[], Content]] = {
        "Passes": lambda: history,
        "HLO after the passes": lambda: bodies_html(final, entry_first(final), None, _UNLIMITED),
        "Scopes": lambda: scope_graph_html(ScopeGraph(final.entry, {}), by_kind) if has_scopes(final.entry) else None,
        "Graph": lambda: graph_html(around, by_kind),
        "Memory": lambda: memory_html(compiler.memory(*compiled)),
        "Cost": lambda: cost_html(cost(final)),
        "GPU time, an estimate": lambda: render(compiler.estimate(*compiled)) if compiler.cards else None,
        "Layouts": lambda: _signature(final),
        "What the passes changed": lambda: diff_html(diff(module, final), None, _UNLIMITED),
        "HLO as given": lambda: highlighted(str(module), HloLexer()),
        "HLO after the passes, as text": lambda: highlighted(str(final), HloLexer()),
    }
    parts = [module_heading(module), note(f"For {compiler.name}. Nothing was run.")]
    for title, draw in sections.items():
        try:
            content = join(draw())
        except Error as error:
            content = problem("This cannot be drawn", str(error))
        parts.append(fold(tag("b", title), content, is_open=title not in _LISTINGS))
    head = tag("head", Html('<meta charset="utf-8">'), tag("title", module.name), tag("style", _PAGE_STYLE))
    return "<!DOCTYPE html>\n" + tag("html", head, tag("body", styled(parts)), lang="en")


def _optimized(stages: Sequence[Stage]) -> tuple[Module, Content]:
    rows: list[Content] = []
    module, idle = stages[0].module, []
    for stage in stages[1:]:
        try:
            before, module = module, module if stage.is_idle else stage.module
        except Error as error:
            rows.append(problem(f"The page stops before {stage.name}", str(error)))
            break
        name = tag("b", stage.name, title=stage.step and stage.step.explanation)
        if module is before:
            idle.append(stage.name)
            continue
        changes = stage.diff
        counts = f"{unfused_count(before):,} → {plural(unfused_count(module), 'instruction')}"
        summary = name, tag("span.muted", f" {counts}; {changes.summary}")
        rows.append(fold(summary, diff_html(changes, None, _UNLIMITED)))
    return module, (rows, note("Idle: ", [(name, " ") for name in idle]) if idle else None)


def _signature(module: Module) -> Content:
    """Every array, with one picture for those of one shape and layout."""
    names = [*(each.label for each in module.entry.parameters), "result"]
    holders: dict[Shape, list[str]] = {}
    for name, shape in zip(names, [*module.signature.parameters, module.signature.result]):
        for path, leaf in shape.leaves():
            holders.setdefault(leaf, []).append(f"{name}{list(path)}" if path else name)
    return [
        fold((shape_html(shape), " ", [(code(name), " ") for name in named]), layout_html(shape), is_open=number == 0)
        for number, (shape, named) in enumerate(holders.items())
    ]
