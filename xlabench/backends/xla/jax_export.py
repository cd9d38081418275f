"""Giving a module back to JAX."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from xlabench.core import Error, Shape
from xlabench.core.nesting import leaves, nest
from xlabench.evaluator import flat_arguments
from xlabench.interop.conversion import require_jax
from xlabench.interop.export import check_has_values, portable_text
from xlabench.interop.worker import WORKER, XlaError
from xlabench.ir import Module, verify
from xlabench.ir.module import check_module
from xlabench.ops import Trait
from xlabench.spmd.stating import without_shardings


def to_jax(module: Module) -> Callable[..., Any]:
    """Turn a module into a function that JAX can call, jit and vmap, though not differentiate.

    Args:
        module: A program of whole arrays without side effects. Its shardings are left to the caller's `jax.jit`.

    Returns:
        A function on the pytrees of the function that the module came from, or else on its parameters.

    Example:
        >>> module = xb.from_jax(lambda p: {"y": p["w"] * 2}, {"w": "f32[2]"})
        >>> xb.to_jax(xb.optimize(module))({"w": np.float32([1, 2])})
        {'y': Array([2., 4.], dtype=float32)}
    """
    check_module(module)
    verify(module)
    require_jax("to_jax")
    from xlabench.interop.primitive import as_jax_function

    _check_pure(module)
    check_has_values(module)
    text = portable_text(replace(without_shardings(module), extras=()))
    try:
        stablehlo = WORKER.call("text.to_stablehlo", text).result
    except XlaError as error:
        raise Error(f"jaxlib cannot turn {module.name} into StableHLO: {str(error)[:1000]}") from None
    parameters = [(each.label, shape) for each in module.entry.parameters for shape in each.shape.arrays]
    result, tree = module.signature.result, module.result_tree
    call = as_jax_function(stablehlo, module.name, parameters, result.arrays)

    def function(*arguments: Any, **keywords: Any) -> Any:
        arrays = leaves(tuple(flat_arguments(module, (*arguments, keywords) if keywords else arguments)))
        if len(arrays) != len(parameters):
            raise Error(f"{module.name} takes {len(parameters)} arrays, got {len(arrays)}")
        results = iter(call(*arrays))
        return tree.unflatten(results) if tree else nest(result, results)

    function.__name__ = function.__qualname__ = module.name.removeprefix("jit_")
    return function


def _check_pure(module: Module) -> None:
    callbacks = module.function.callbacks if module.function else ()
    for each in module.instructions:
        target = each.node.attrs.get("custom_call_target", "")
        if module.is_partitioned or each.node.has(Trait.COLLECTIVE) or "GlobalToLocal" in target:
            raise Error(f"to_jax takes a program of whole arrays, but {module.name} is written for each device")
        if target in callbacks or "python" in target or each.node.has(Trait.TRANSFERS):
            raise Error(f"to_jax cannot give JAX a program that calls its host, as %{each.name} does")
    ports = Shape.tuple_of([*module.signature.parameters, module.signature.result])
    if not all(shape.is_array and not shape.dynamic for shape in ports.arrays):
        raise Error(f"JAX takes and gives only arrays of fixed sizes, unlike {module.signature}")
