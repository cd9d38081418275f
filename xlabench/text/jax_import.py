"""Modules from JAX functions."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from xlabench.core import Shape, Value
from xlabench.interop.conversion import require_jax
from xlabench.ir import Instruction, Module, ModuleEditor
from xlabench.ir.function import PythonFunction
from xlabench.ir.header import with_donors
from xlabench.text.parser import Parser

if TYPE_CHECKING:
    from xlabench.interop.tracing import Traced

_CALLBACK_TARGETS = [
    f"xla_ffi_{kind}python_{device}_callback" for kind in ("", "partitioned_") for device in ("cpu", "gpu")
]


def from_jax(fn: Any, *args: Any, optimized: bool = False, **kwargs: Any) -> Module:
    """Trace a JAX function to a module.

    The module has whole constants, source lines and scopes, and knows the function's pytrees, donation, shardings and
    host callbacks. It has a parameter for each leaf, in the order of `jax.tree.leaves((args, kwargs))`.

    Args:
        fn: A function, jitted or not, or what its `.lower()` or `.compile()` gave.
        *args, **kwargs: Arrays, `jax.ShapeDtypeStruct`s, shapes such as "f32[8,4]", or pytrees of those.
        optimized: Whether to give the module after XLA's own passes.

    Returns:
        A module that runs on the same pytrees, with keyword arguments last, or on their leaves.

    Example:
        >>> module = xb.from_jax(lambda p: {"y": p["w"] * 2}, {"w": "f32[2]"})
        >>> xb.evaluate(module, {"w": [1, 2]}).tree
        {'y': array([2., 4.], dtype=float32)}
    """
    require_jax("from_jax")
    from xlabench.interop.tracing import trace_to_hlo

    traced = trace_to_hlo(fn, args, kwargs, optimized=optimized)
    module = _without_tokens(Parser(traced.text, "<jax>", check=True).module())
    return replace(module, function=_function(module, traced))


def _function(module: Module, traced: "Traced") -> PythonFunction | None:
    """None where JAX adds parameters or results of its own, as it does for a mutable reference."""
    parameters, results = module.entry.parameters, len(module.signature.result.arrays)
    if (len(parameters), results) != (len(traced.kept), len(traced.result.paths)):
        return None
    labels, arguments, first = dict(zip(traced.kept, parameters)), {}, 0
    for number, tree in enumerate(traced.positional):
        named = first in labels and tree.paths and labels[first].argument.removesuffix(tree.paths[0])
        arguments[named if named and named not in arguments else f"args[{number}]"] = tree
        first += len(tree.paths)
    arguments |= traced.keywords
    kept = None if len(traced.kept) == sum(len(tree.paths) for tree in arguments.values()) else traced.kept
    call = functools.partial(_call_back, traced.callbacks)
    callbacks = dict.fromkeys(_CALLBACK_TARGETS, call) if traced.callbacks else {}
    return PythonFunction(arguments, traced.result, tuple(traced.keywords), kept, callbacks)


def _call_back(callbacks: Sequence[Callable[..., Any]], call: Instruction, *operands: Value) -> Value:
    (index,) = re.findall(r"index = (\d+)", call.attributes["backend_config"])
    results = tuple(callbacks[int(index)](*operands))
    return results if call.shape.is_tuple else results[0]


def _without_tokens(module: Module) -> Module:
    """JAX passes a token in and out for each ordered effect, which its caller never sees."""
    body = module.entry_body
    count = sum(not parameter.shape.is_array for parameter in body.parameters)
    if not count or module.header.is_scheduled:
        return module
    edit = ModuleEditor(module, "from-jax")
    editor = edit.edit(body.name)
    for number, parameter in enumerate(body.parameters):
        if number < count:
            editor.update(parameter.name, opcode="after-all", attrs={}, sharding=None)
        else:
            editor.update(parameter.name, attrs={"number": number - count})
    root = editor[editor.root]
    results = root.operands[count:] if root.shape.is_tuple else ()
    shape = Shape.tuple_of(root.shape.elements[count:])
    last = editor.add("tuple", [editor[name] for name in results], parents=[root], shape=shape)
    editor.set_root(editor[results[0]] if len(results) == 1 else editor.update(last.name, origin=None))
    editor.remove_dead([root.name, last.name])
    extras = with_donors(dict(module.extras), [(number - count, ()) for number in module.donated])
    return replace(edit.finish(), stated_signature=None, extras=tuple(extras.items()))
