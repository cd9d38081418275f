"""A module as jaxlib takes it: by way of StableHLO, which has no fusions, layouts, bitcasts or donation."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from xlabench.core import ElementType, Error, Layout, Shape
from xlabench.core.shape import ShapeIndex
from xlabench.interop.server.messages import Port
from xlabench.ir import Editor, Metadata, Module, ModuleEditor, Node, Sharding
from xlabench.ops import Trait

_HOST_MEMORY_SPACE = 5


def check_has_values(module: Module) -> None:
    """That XLA can compute its true values, before a run. For a compile alone, wrong ones will do."""
    for each in module.instructions:
        if each.node.is_elided:
            advice = "dump with --xla_dump_large_constants=true"
            raise Error(f"%{each.name} has no value, since its text left it out; {advice}")
        if each.opcode == "bitcast" and not _is_dense_bitcast(source := each.operands[0].shape, each.shape):
            raise Error(f"%{each.name} reads {source} as {each.shape}, but XLA gets no tiles, padding or packing")


def _is_dense_bitcast(source: Shape, target: Shape) -> bool:
    """Whether it gives the same if each layout only orders the dimensions."""
    types = source.element_type, target.element_type
    if types[0].bits != types[1].bits and min(each.bits for each in types) < 8:
        return False
    if all(shape.layout is None or shape.layout.is_permutation for shape in (source, target)):
        return True
    before, after = (each.offset_map.table().transpose(each.minor_to_major[::-1]).ravel() for each in (source, target))
    return np.array_equal(before, after)


def portable_text(module: Module) -> str:
    """A partitioned module loses its shardings, or XLA would cut it up again."""
    edit = ModuleEditor(module, "export")
    for editor in edit.editors():
        for node in editor:
            _make_portable(editor, node, strip=module.is_partitioned)
    kept = () if module.is_partitioned else ("frontend_attributes",)
    extras = tuple((key, text) for key, text in module.extras if key in kept)
    return str(replace(edit.finish(), extras=extras, stated_signature=None))


def _make_portable(editor: Editor, node: Node, *, strip: bool) -> None:
    if node.control or (strip and node.sharding):
        node = editor.update(node.name, control=(), sharding=None if strip else node.sharding)
    if node.has(Trait.CALLS | Trait.CONTROL_FLOW) and not node.metadata.op_name:
        # XLA would take its name for a scope of all inside it. This one is JAX's own, and so is none.
        node = editor.update(node.name, metadata=Metadata.of("closed_call"))
    if node.opcode == "fusion":
        call = editor.add("call", editor.operands(node), {"to_apply": node.attrs["calls"]}, parents=[node])
        editor.replace(node, editor.update(call.name, shape=node.shape, sharding=node.sharding))
    elif node.opcode == "bitcast":
        editor.replace(node, _spelt_out(editor, node))
    elif node.pinned and node.shape.rank > 1 and not node.has(Trait.FORWARDS) and node.opcode != "parameter":
        attrs = {"custom_call_target": "LayoutConstraint", "operand_layout_constraints": (node.shape,)}
        editor.replace_uses(node, editor.add("custom-call", [node], attrs, parents=[node], shape=node.shape))


def _spelt_out(editor: Editor, bitcast: Node) -> Node:
    """A bitcast is a reshape between the two arrays as they lie in memory."""

    def add(opcode: str, x: Node, shape: Shape | None = None, **attrs: tuple[int, ...]) -> Node:
        return editor.add(opcode, [x], attrs, parents=[bitcast], shape=shape)

    value, shape = editor[bitcast.operands[0]], bitcast.shape
    value = add("transpose", value, dimensions=value.shape.minor_to_major[::-1])
    if value.shape.element_type is not shape.element_type:
        # XLA reads no bits as pred. Between widths, a last dimension holds the pieces.
        old, new = (ElementType.U8 if x.element_type == "pred" else x.element_type for x in (value.shape, shape))
        wide = [min(value.shape.size, shape.size)]
        pieces = [*wide, max(old.bits, new.bits) // min(old.bits, new.bits)]
        value = add("convert", value, value.shape.with_type(old))
        value = add("reshape", value, Shape.array(old, pieces if old.bits < new.bits else wide))
        value = add("bitcast-convert", value, Shape.array(new, pieces if new.bits < old.bits else wide))
        value = add("convert", value, value.shape.with_type(shape.element_type))
    order = shape.minor_to_major[::-1]
    value = add("reshape", value, Shape.array(shape.element_type, [shape.dimensions[d] for d in order]))
    value = add("transpose", value, dimensions=tuple(map(order.index, range(shape.rank))))
    return editor.update(value.name, shape=shape)


def ports(module: Module, donate: Iterable[int] = ()) -> tuple[list[Port], list[Port]]:
    """What is to be said of each array among the parameters, and among the results."""
    signature, donate, root = module.signature, set(donate), module.entry.root
    results = {index: _port(shape) for index, shape in signature.result.leaves()}
    for (index, port), sharding in zip(results.items(), _shardings(root.sharding, signature.result)):
        port["is_sharded"] = _is_closed(sharding) or module.is_partitioned
        if _is_incidental(module, index):
            port.pop("layout", None)
    places: dict[ShapeIndex | None, int] = {index: number for number, index in enumerate(results)}
    donated = module.header.donated
    parameters = []
    for number, (parameter, whole) in enumerate(zip(module.entry.parameters, signature.parameters)):
        for (index, shape), sharding in zip(whole.leaves(), _shardings(parameter.sharding, whole)):
            port = _port(shape)
            port["is_sharded"] = _is_closed(sharding) or module.is_partitioned
            port["is_donor"] = number in donate or (number, index) in donated
            if (result := donated.get((number, index))) in places:
                port["aliases"] = places[result]
            parameters.append(port)
    return parameters, list(results.values())


def _port(shape: Shape) -> Port:
    port = Port()
    if shape.layout and shape.minor_to_major != Layout.default(shape.rank).minor_to_major:
        port["layout"] = shape.minor_to_major
    if shape.layout and shape.layout.memory_space == _HOST_MEMORY_SPACE:
        port["memory_kind"] = "pinned_host"
    return port


def _shardings(sharding: Sharding | None, shape: Shape) -> Iterable[Sharding | None]:
    return sharding.leaves if sharding else [None] * len(shape.arrays)


def _is_closed(sharding: Sharding | None) -> bool:
    return sharding is not None and sharding.kind != "unknown" and "?" not in sharding.text


def _is_incidental(module: Module, index: ShapeIndex) -> bool:
    """JAX prints a result that comes of a transpose with the transposed layout, but asks XLA for row-major."""
    body, stated = module.entry_body, module.signature.result.at(index)
    node = body[body.root]
    if not module.name.startswith(("jit_", "pmap_")) or module.header.is_scheduled or node.shape.at(index) != stated:
        return False
    for position in index:
        node = body[node.operands[position]] if node.opcode == "tuple" else node
    return not node.pinned
