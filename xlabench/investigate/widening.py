"""A program in a wider float type, with its instructions' names kept."""

from collections.abc import Collection
from dataclasses import replace

from xlabench.core import ElementType, Literal, Shape
from xlabench.ir import Body, Module, ModuleEditor, Node
from xlabench.ops import Trait
from xlabench.ops.numeric import rounded
from xlabench.passes.retyping import converted


def widened(module: Module, types: Collection[ElementType], to: ElementType, *, wide_result: bool = False) -> Module:
    """Every value of some types in another. The parameters' types stay, and so does the result's unless asked."""
    changes = dict.fromkeys(types, to)
    if ElementType.F32 in types and to is ElementType.F64:
        changes[ElementType.C64] = ElementType.C128

    def wide(shape: Shape) -> Shape:
        return shape.map_arrays(lambda leaf: leaf.with_type(changes.get(leaf.element_type, leaf.element_type)))

    edit = ModuleEditor(module, "widen")
    for editor in edit.editors():
        body = module.bodies[editor.name]
        for node in body.nodes:
            if _keeps_its_types(node, body, is_entry=body.name == module.entry_name):
                pairs = zip(editor.operands(editor[node.name]), node.operands)
                operands = tuple(converted(editor, now, body[old].shape, parent=node).name for now, old in pairs)
                users, kept = list(editor.users(node.name)), editor.update(node.name, operands=operands)
                editor.redirect(users, kept, converted(editor, kept, wide(node.shape), parent=node))
            elif (shape := wide(node.shape)) != node.shape:
                attrs = dict(node.attrs)
                if node.opcode == "constant":
                    attrs["value"] = Literal(shape, rounded(attrs["value"].value, shape))
                editor.update(node.name, shape=shape, attrs=attrs)
        if body.name == module.entry_name and not wide_result:
            root = editor[editor.root]
            editor.set_root(converted(editor, root, body[body.root].shape, parent=root))
    result = edit.finish()
    return replace(result, stated_signature=None) if wide_result else result


def _keeps_its_types(node: Node, body: Body, *, is_entry: bool) -> bool:
    """Those that read bits, draw numbers or meet the world outside."""
    if node.opcode == "bitcast":
        return node.shape.element_type is not body[node.operands[0]].shape.element_type
    if node.opcode == "parameter":
        return is_entry
    return node.opcode in ("bitcast-convert", "custom-call") or node.has(Trait.SIDE_EFFECT)
