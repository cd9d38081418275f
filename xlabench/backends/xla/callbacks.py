"""Custom calls that Python functions serve. XLA's process passes their operands to ours, and waits for the results."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from xlabench.core import Error, EvaluationError, Shape, ShapeError
from xlabench.core.literal import conform
from xlabench.core.nesting import leaves, nest
from xlabench.ir import Editor, Instruction, Module, ModuleEditor, Node
from xlabench.ops.numeric import zeros


def with_callbacks(module: Module, targets: Collection[str], platform: str) -> tuple[Module, list[Instruction]]:
    """Each call to one of some targets as JAX's kind of callback, whose index is the call's place in the list."""
    edit, calls = ModuleEditor(module, "callbacks"), list[Instruction]()
    for editor in edit.editors(having=("custom-call",)) if targets else ():
        for node in editor:
            if node.attrs.get("custom_call_target") in targets:
                _redirect(editor, node, f"xla_ffi_python_{platform}_callback", len(calls))
                calls.append(module[f"{editor.name}/{node.name}"])
    return edit.finish(), calls


def _redirect(editor: Editor, node: Node, target: str, index: int) -> None:
    """A callback takes and gives only arrays, in row-major order."""

    def arrays(value: Node) -> Iterator[Node]:
        if not value.shape.is_tuple:
            yield value
        for i in range(len(value.shape.elements)):
            yield from arrays(editor.add("get-tuple-element", [value], {"index": i}, parents=[node]))

    def nested(shape: Shape, numbers: Iterator[int]) -> Node:
        if shape.is_tuple:
            return editor.add("tuple", [nested(each, numbers) for each in shape.elements], parents=[node])
        return editor.add("get-tuple-element", [call], {"index": next(numbers)}, parents=[node])

    operands = [array for operand in editor.operands(node) for array in arrays(operand)]
    flat = Shape.tuple_of(node.shape.arrays).with_default_layout()
    attrs = {
        "custom_call_target": target,
        "custom_call_has_side_effect": node.attrs["custom_call_has_side_effect"],
        "operand_layout_constraints": tuple(each.shape.with_default_layout() for each in operands),
        "backend_config": f"{{index = {index} : ui64}}",
    }
    call = editor.add("custom-call", operands, attrs, parents=[node], shape=flat)
    extras = {**dict(node.extras), "api_version": "API_VERSION_TYPED_FFI"}
    call = editor.update(call.name, extras=tuple(extras.items()), sharding=node.sharding)
    editor.replace(node, nested(node.shape, iter(range(len(flat.elements)))))


def answer(
    calls: Sequence[Instruction], functions: Mapping[str, Callable[..., Any]], index: int, *arrays: Any
) -> tuple[Any, ...]:
    """Serve one call. A token is None to XLA."""
    call = calls[index]
    target, shapes = call.node.attrs["custom_call_target"], Shape.tuple_of(each.shape for each in call.operands)
    if target not in functions:
        raise Error(f"%{call.name} calls {target!r}, which is not among custom_calls")
    given = (zeros(shape) if array is None else array for array, (_, shape) in zip(arrays, shapes.leaves()))
    result = functions[target](call, *nest(shapes, given))
    wanted = call.shape.arrays
    if not any(shape.is_array for shape in wanted):
        return (None,) * len(wanted)
    try:
        values = leaves(conform(result, call.shape.with_default_layout()))
    except ShapeError as error:
        raise EvaluationError(f"the function for {target!r} gave the wrong result: {error}") from None
    return tuple(value if shape.is_array else None for value, shape in zip(values, wanted))
