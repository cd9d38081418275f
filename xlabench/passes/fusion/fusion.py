"""Turns each group of instructions into a fusion."""

from dataclasses import dataclass

from xlabench.analysis.schedule import sequential_bodies
from xlabench.core import Shape
from xlabench.ir import Body, Editor, ModuleEditor, Node
from xlabench.ir.graph import Namer
from xlabench.ops import Trait
from xlabench.passes.base import Pass
from xlabench.passes.fusion.grouping import FusionOptions, Group, Grouping
from xlabench.passes.fusion.products import merge_into_products
from xlabench.passes.fusion.siblings import inputs_of, merge_siblings


@dataclass(frozen=True)
class Fusion(FusionOptions, Pass):
    """Puts neighbouring instructions into one kernel, so that the values between them never go to memory.
    `loop` fuses elementwise ops and data movement, `reduce` a reduction with what feeds and follows it, `rows` a whole
    row's work such as a softmax, `multi_output` several results, and `epilogues` what follows a dot or a convolution,
    or widens its weights. With those, `attention` fuses a dot, a row's work and a second dot, and stores no scores.
    """

    name = "fusion"

    def run(self, edit: ModuleEditor) -> None:
        module = edit.module
        scheduled = {body.name for body in sequential_bodies(module)}
        for name in module.reachable:
            # A computation that is also a reducer must stay one of scalars.
            if name in scheduled and all(caller.node.has(Trait.CONTROL_FLOW) for caller in module.callers[name]):
                _rewrite(self.plan(edit.edit(name)))

    def plan(self, editor: Editor) -> Grouping:
        grouping = Grouping(editor, self)
        if self.epilogues:
            merge_into_products(grouping)
        if self.multi_output:
            merge_siblings(grouping)
        return grouping


def _rewrite(grouping: Grouping) -> None:
    editor = grouping.editor
    groups = sorted((group for group in grouping.groups if len(group.members) > 1), key=lambda group: group.position)
    names = list(editor.nodes)
    current: dict[str, Node] = {}
    for group in groups:
        current |= _fuse(editor, group, grouping, current, at=editor[names[group.position]])
    for name, replacement in current.items():
        editor.replace_uses(editor[name], replacement)
    editor.remove_dead([name for group in groups for name in group.members])


def _fuse(editor: Editor, group: Group, grouping: Grouping, current: dict[str, Node], at: Node) -> dict[str, Node]:
    """Add a group's fusion, and give what takes the place of each of its outputs."""
    members = sorted(group.members.values(), key=lambda node: grouping.position[node.name])
    outputs = sorted(group.outputs, key=lambda node: grouping.position[node.name])
    # A dot reads its operands from memory even where the epilogue computes one of them too.
    read_whole = [name for node in members if node.has(Trait.CONTRACTION) for name in node.operands]
    read_whole = [name for name in read_whole if name not in group.computed_operands]
    inputs = list(dict.fromkeys([*read_whole, *group.root.operands[:1], *inputs_of(group)]))
    inputs = [name for name in inputs if name in read_whole or name not in group.members]
    namer = Namer(group.members)
    inside = {name: namer.fresh(name) for name in inputs}
    nodes = [Node.parameter(inside[name], editor[name].shape, n) for n, name in enumerate(inputs)]
    for node in members:
        moved = node if node.origin else node._replace(origin=editor.origin(node))
        nodes.append(moved.with_inputs(inside) if node.has(Trait.CONTRACTION) else moved)
    root = outputs[0].name
    if len(outputs) > 1:
        root = namer.fresh("tuple")
        nodes.append(Node(root, "tuple", Shape.tuple_of(n.shape for n in outputs), tuple(n.name for n in outputs)))

    opcodes = [node.opcode for node in members if not node.has(Trait.FREE_WHEN_FUSED)] or [group.root.opcode]
    name = "_".join([*(["attention"] if group.is_attention else list(dict.fromkeys(opcodes[::-1]))[1::-1]), "fusion"])
    body = Body(f"fused_{name.removesuffix('_fusion')}", tuple(nodes), root)
    kind, rule = _kind(group)
    editor.owner.use_rule(rule)
    fusion = editor.add(
        "fusion",
        [current.get(name) or editor[name] for name in inputs],
        {"kind": kind, "calls": editor.owner.add_body(body)},
        parents=[at, *reversed(members)],
        shape=body.program_shape.result,
        name=name,
        note=f"the kernel ends at %{group.root.name}: {grouping.reasons[group.root.name]}",
    )
    if len(outputs) == 1:
        return {root: fusion}
    return {node.name: editor.element(fusion, n, node) for n, node in enumerate(outputs)}


def _kind(group: Group) -> tuple[str, str]:
    """XLA's kind of fusion, and the name of the rule."""
    if group.has_product:
        return "kOutput", "attention" if group.is_attention else "prologue" if group.computed_operands else "epilogue"
    if group.rows is not None:
        return "kInput", "rows" if len(group.rows) < len(group.order) else "reduce"
    return "kLoop", "multi-output" if len(group.outputs) > 1 else "loop"
