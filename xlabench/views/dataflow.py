"""A computation as a graph."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection

from xlabench.ir import Computation, Instruction, Node, printer
from xlabench.ir.module import fusion_around
from xlabench.views.graph_colors import Coloring
from xlabench.views.graph_svg import MAX_NODES, Opener, Vertex, legend_html, picture_html
from xlabench.views.links import links
from xlabench.views.markup import Html, clip, join, left_out, note


class Neighbourhood:
    """The instructions nearest to one, in its computation and in the fusions there that are open."""

    def __init__(self, center: Instruction, opened: Collection[str], limit: int = MAX_NODES) -> None:
        self.module = module = center.module
        if (fusion := fusion_around(center)) and len(center.body.nodes) < limit:
            center, opened = fusion, {fusion.path, *opened}
        self.body = body = center.body
        self.callers = module.callers[body.name]
        self.nodes: dict[str, Node] = {}
        self.open: dict[str, list[Instruction]] = {}
        queue, seen = deque([center.name]), {center.name}
        unconnected = (node.name for node in reversed(body.nodes) if node.name not in seen)
        while limit > 0 and (name := queue.popleft() if queue else next(unconnected, None)):
            seen.add(name)
            self.nodes[name] = node = body[name]
            if f"{body.name}/{name}" in opened and 0 < len(inside := _drawn(Instruction(module, body, node))) <= limit:
                self.open[name] = inside
            limit -= len(self.open[name]) if name in self.open else 1
            fresh = [other for other in dict.fromkeys((*node.operands, *body.users[name])) if other not in seen]
            seen.update(fresh)
            queue.extend(fresh)

    def instructions(self) -> list[tuple[str, Instruction]]:
        """In program order, each with the name of the open fusion that it is in, or with ""."""
        found = []
        for node in self.body.nodes:
            if inside := self.open.get(node.name):
                found += [(node.name, inner) for inner in inside]
            elif node.name in self.nodes:
                found.append(("", Instruction(self.module, self.body, node)))
        return found

    def inputs(self, fusion: str, node: Node) -> list[tuple[str, str]]:
        """What a node reads, seen through the borders of open fusions."""

        def outer(name: str) -> tuple[str, str]:
            return (name, self.open[name][0].body.root) if name in self.open else ("", name)

        if not fusion:
            return [outer(name) for name in (*node.operands, *node.control)]
        inside, passed = self.open[fusion][0].body, self.nodes[fusion].operands
        sources = [node] if node.opcode == "parameter" else [inside[name] for name in node.operands]
        return [outer(passed[s.attrs["number"]]) if s.opcode == "parameter" else (fusion, s.name) for s in sources]

    def has_hidden_neighbours(self, node: Node) -> bool:
        return any(name not in self.nodes for name in (*node.operands, *self.body.users[node.name]))


def small_fusions(computation: Computation, most: int = 40) -> set[str]:
    """The paths of all its fusions if it has at most so many nodes with them open, and otherwise none."""
    fusions = {each.path: len(inside) for each in computation.instructions if (inside := _drawn(each))}
    return set(fusions) if len(computation.body.nodes) - len(fusions) + sum(fusions.values()) <= most else set()


def _drawn(fusion: Instruction) -> list[Instruction]:
    return [each for each in fusion.fused_instructions if each.opcode != "parameter" or each.name == each.body.root]


def graph_html(around: Neighbourhood, coloring: Coloring, selected: str | None = None) -> Html:
    drawn = around.instructions()
    numbers = {(fusion, instruction.name): i for i, (fusion, instruction) in enumerate(drawn)}
    cut_off = {each for fusion, each in drawn if not fusion and around.has_hidden_neighbours(each.node)}
    vertices = [instruction_vertex(each, coloring, selected)._replace(is_dashed=each in cut_off) for _, each in drawn]
    edges = [
        (numbers[source], i)
        for i, (fusion, instruction) in enumerate(drawn)
        for source in dict.fromkeys(around.inputs(fusion, instruction.node))
        if source in numbers
    ]
    clusters = []
    for name in around.open:
        fusion = Instruction(around.module, around.body, around.nodes[name])
        closer = Opener("−", "Close this fusion", {"data_open": fusion.path})
        frame = Vertex(name, coloring(fusion), path=fusion.path, is_selected=fusion.path == selected, opener=closer)
        clusters.append((frame, [i for i, (outer, _) in enumerate(drawn) if outer == name]))
    return join(
        legend_html(coloring, vertices),
        note(f"Inside {clip(around.body.name, 80)}, called by ", links(around.callers)) if around.callers else None,
        left_out(len(around.body.nodes) - len(around.nodes), "instruction", "A dashed box has hidden neighbours."),
        picture_html(f"graph of {around.body.name}", vertices, edges, clusters),
    )


def instruction_vertex(instruction: Instruction, coloring: Coloring, selected: str | None) -> Vertex:
    node, path, paint = instruction.node, instruction.path, coloring(instruction)
    shape = clip(str(node.shape), 40)
    if node.opcode == "constant" and node.shape.is_array and node.shape.rank == 0:
        title, name, detail = clip(printer.operands_text(node), 16), shape, ""
    else:
        title, name = clip(str(node.attrs.get("custom_call_target") or node.opcode), 30), clip(instruction.label, 44)
        detail = f"{shape} · {paint.figure}" if paint.figure else shape
    return Vertex(title, paint, name, detail, repr(instruction), path, path == selected, opener=_opener(instruction))


def _opener(instruction: Instruction) -> Opener | None:
    """It opens a fusion in place, or goes to any other callee."""
    if not (called := instruction.called_computations):
        return None
    if instruction.fused_instructions:
        return Opener("+", "Open this fusion", {"data_open": instruction.path})
    largest = max(called, key=lambda computation: len(computation.body.nodes))
    hint = f"Go to {clip(largest.name, 80)}"
    return None if largest.body.binary_op else Opener("›", hint, {"data_i": largest.root.path})
