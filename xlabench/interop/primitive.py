"""A module as one of JAX's primitives."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax._src.interpreters import mlir
from jax.extend.core import Primitive
from jax.interpreters import batching
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

from xlabench.core import Error, Shape
from xlabench.interop.server.devices import load_jax_targets


def as_jax_function(
    stablehlo: bytes, name: str, parameters: Sequence[tuple[str, Shape]], results: Sequence[Shape]
) -> Callable[..., Any]:
    """From flat arrays to a list of them. Each parameter comes with its name."""

    def lower(context: Any, *operands: Any) -> Any:
        module, outer = ir.Module.parse(stablehlo), context.module_context
        types = ir.SymbolTable(module.operation)["main"].type.results
        if b"lapack_" in stablehlo:
            load_jax_targets()
        callee = mlir.merge_mlir_modules(outer.module, name, module, dst_symtab=outer.symbol_table)
        return func.CallOp(list(types), ir.FlatSymbolRefAttr.get(callee), list(operands)).results

    def batch(arrays: Sequence[Any], axes: Sequence[int | None]) -> Any:
        def one(parts: Sequence[Any]) -> Any:
            return primitive.bind(*(whole if part is None else part for whole, part in zip(arrays, parts)))

        mapped = [None if axis is None else jax.numpy.moveaxis(each, axis, 0) for each, axis in zip(arrays, axes)]
        return jax.lax.map(one, mapped), [0] * len(results)

    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(lambda *_: [jax.core.ShapedArray(each.dimensions, _dtype(each)) for each in results])
    primitive.def_impl(jax.jit(primitive.bind))
    mlir.register_lowering(primitive, lower)
    batching.primitive_batchers[primitive] = batch
    return lambda *arrays: primitive.bind(*(_conformed(each, *wanted) for each, wanted in zip(arrays, parameters)))


def _dtype(shape: Shape) -> Any:
    if jax.dtypes.canonicalize_dtype(dtype := shape.element_type.dtype) != dtype:
        raise Error(f"JAX has no {shape.element_type} without jax.config.update('jax_enable_x64', True)")
    return dtype


def _conformed(given: Any, name: str, shape: Shape) -> Any:
    if hasattr(given, "dtype") and jax.dtypes.issubdtype(given.dtype, jax.dtypes.prng_key):
        given = jax.random.key_data(given)
    array = jax.numpy.asarray(given, None if hasattr(given, "dtype") else _dtype(shape))
    if array.weak_type:
        array = array.astype(_dtype(shape))
    if (array.shape, array.dtype) != (shape.dimensions, _dtype(shape)):
        raise Error(f"{name} must be {shape.text(layout=False)}, not {array.dtype}{list(array.shape)}")
    return array
