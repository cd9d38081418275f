"""The workbench's graph, by instruction or by scope, and its colours."""

from __future__ import annotations

from collections.abc import Mapping

from xlabench.backends.timing import Profile
from xlabench.backends.units import error_text
from xlabench.investigate.accuracy.meter import Errors
from xlabench.ir import Module
from xlabench.ops import Trait
from xlabench.views.dataflow import Neighbourhood, graph_html, small_fusions
from xlabench.views.graph_colors import Coloring, by_error, by_kind, by_time, named_coloring
from xlabench.views.investigations.precision import worst_instructions_html
from xlabench.views.markup import Content, Html, fold, measured, note, tag
from xlabench.views.scope_graph import ScopeGraph, has_scopes, scope_graph_html
from xlabench.widgets.inputs import segments, toolbar
from xlabench.widgets.scene import Missing, Scene, why_missing
from xlabench.widgets.selection import follow, kernel_of
from xlabench.widgets.state import CHOICES

_NODES = 90
_RANKED = 10


def graph_tab(scene: Scene) -> Content:
    state = scene.state
    try:
        module, coloring, remark = _colored(scene)
    except Missing as missing:
        module, coloring, remark = scene.module, by_kind, why_missing(missing)
    selected = follow(module, state.selected)
    center, path = selected or module.entry.root, selected.path if selected else None
    kernel = module[kernel_of(center) or center]
    computation = kernel.computation
    can_group = has_scopes(computation)
    by = state.by or ("scope" if can_group and len(computation.body.nodes) > _NODES else "instruction")
    if by == "scope":
        folds = {key[1:]: key[0] == "+" for key in state.flipped if key[:1] in ("+", "-")}
        picture = scope_graph_html(ScopeGraph(computation, folds, kernel if selected else None), coloring)
    else:
        picture = graph_html(Neighbourhood(center, small_fusions(computation) ^ state.flipped, _NODES), coloring, path)
    colors = {str(name): str(name).title() for name in CHOICES["color"] if name != "sharding" or scene.has_devices}
    nodes = segments("by", {"scope": "Scopes", "instruction": "Instructions"}, by) if can_group or state.by else None
    return toolbar(nodes, tag("span.muted", "Colour by "), segments("color", colors, state.color)), remark, picture


def _colored(scene: Scene) -> tuple[Module, Coloring, Content]:
    """The module that has the figures, their colours, and what must be said of them."""
    shown, color = scene.shown, scene.state.color
    if color == "time":
        times = scene.times(shown)
        profile = times if isinstance(times, Profile) else times.as_profile()
        return profile.module, by_time(profile, "" if profile is times else " (estimate)"), None
    if color == "error":
        errors = scene.run(scene.experiments.errors(shown.module))
        return shown.module, by_error(errors), _ranking(errors, scene.selected_path)
    if color == "sharding" and scene.has_devices and not shown.source.is_partitioned:
        remark = note("The input, with the shardings that XLA propagates. ⇄ marks where one changes.")
        return scene.later(scene.experiments.propagated(shown.source)), named_coloring(color), remark
    return shown.module, named_coloring(color), None


def _ranking(errors: Mapping[str, Errors], selected: str | None) -> Html:
    own = [each for each in errors.values() if each.own and not each.instruction.node.has(Trait.CALLS)]
    if (worst := max(own, key=lambda each: each.own, default=None)) is None:
        return note("No instruction adds any error.")
    title = f"The instructions that add the most error, from {worst.instruction.name} at {error_text(worst.own)}"
    return measured(fold(title, worst_instructions_html(own, _RANKED, selected)))
