"""A graph as a user asks for it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from xlabench.backends.options import as_list
from xlabench.backends.timing import Profile
from xlabench.backends.units import number_text
from xlabench.core import Error
from xlabench.ir import Computation, Instruction, Module, printer
from xlabench.spmd import propagated
from xlabench.views.dataflow import Neighbourhood, graph_html, small_fusions
from xlabench.views.graph_colors import Coloring, FigureColoring, by_time, named_coloring
from xlabench.views.graph_svg import MAX_NODES
from xlabench.views.page import Picture
from xlabench.views.scope_graph import ScopeGraph, scope_graph_html


def graph(
    subject: Module | Computation | Instruction | Profile,
    *,
    color: str | Mapping[Any, float] = "kind",
    by: str = "instruction",
    around: str | Instruction | None = None,
    expand: bool | Iterable[str] | None = None,
    max_nodes: int = MAX_NODES,
) -> Picture:
    """Draw a computation as a graph of its instructions or of its scopes.

    Args:
        subject: A module, a computation or an instruction. A profile is coloured by time.
        color: "kind", "type", "layout", "sharding", or a dict with a number for each of some instructions. With
            "sharding", a module has the shardings that XLA propagates, and ⇄ marks where one changes.
        by: "instruction", or "scope" for one node for each of the user's scopes, so that a whole model fits.
        around: The instruction whose neighbours to draw. By default, the root.
        expand: The fusions or the scopes to draw open: their names, all or none. By default, as many as stay small.
        max_nodes: At most 300.

    Returns:
        A picture, which a notebook displays.

    Example:
        >>> xb.views.graph(xb.parse("x = f32[2] parameter(0)  ROOT y = f32[2] negate(x)"))
        x (parameter)
        y (negate) <- x
    """
    if not isinstance(subject, Module | Computation | Instruction | Profile):
        raise Error(f"graph draws a Module, a computation, an instruction or a profile, not {type(subject).__name__}")
    if max_nodes not in range(1, MAX_NODES + 1):
        raise Error(f"a graph has 1 to {MAX_NODES} nodes, not {max_nodes!r}")
    if by not in ("instruction", "scope"):
        raise Error(f"a graph is by 'instruction' or by 'scope', not {by!r}")
    if color == "sharding" and isinstance(subject, Module) and around is None:
        subject = propagated(subject)
    module = subject if isinstance(subject, Module) else subject.module
    focus = module[around] if around is not None else subject if isinstance(subject, Instruction) else None
    center = focus or (subject if isinstance(subject, Computation) else module.entry).root
    coloring = by_time(subject) if isinstance(subject, Profile) else _coloring(module, color)
    names = expand if isinstance(expand, bool | None) else as_list(expand)
    if by == "scope":
        scopes = ScopeGraph(center.computation, {}, focus)
        if names is not None:
            scopes.open_only(names)
        return Picture(scope_graph_html(scopes, coloring, max_nodes), printer.abridged(str(scopes)))
    if names is None or isinstance(names, bool):
        opened = small_fusions(center.computation, {None: 40, True: MAX_NODES**2, False: 0}[names])
    else:
        opened = {module[name].path for name in names}
    nearest = Neighbourhood(center, opened, max_nodes)
    lines = [f"{each.label} ({each.opcode}) <- {', '.join(each.node.operands)}" for _, each in nearest.instructions()]
    text = printer.abridged("\n".join(line.removesuffix(" <- ") for line in lines))
    return Picture(graph_html(nearest, coloring, focus.path if focus else None), text)


def _coloring(module: Module, color: object) -> Coloring:
    if not isinstance(color, Mapping):
        return named_coloring(str(color))
    try:
        return FigureColoring({module[key].path: float(value) for key, value in color.items()}, number_text, "", max)
    except (TypeError, ValueError) as error:
        raise Error(f"color must have a number for each instruction: {error}") from None
