"""XLA's own readers and printer."""

from typing import Any

from jaxlib import _hlo, _jax

from .messages import Partitioned


def whole_text(module: Any) -> str:
    """The text of one of jaxlib's modules, with no constant left out."""
    options = _hlo.HloPrintOptions()
    options.print_large_constants = True
    return str(module.to_string(options))


def from_proto(proto: bytes) -> str:
    return whole_text(_hlo.HloModule.from_serialized_hlo_module_proto(proto))


def with_shardings(module: Any, parameters: Any, results: Any) -> Partitioned:
    texts = ([str(_hlo.HloSharding.from_proto(each)) for each in side or ()] for side in (parameters, results))
    return Partitioned(text=whole_text(module), parameter_shardings=next(texts), result_shardings=next(texts))


def from_partitioned_proto(proto: bytes) -> Partitioned:
    module = _hlo.HloModule.from_serialized_hlo_module_proto(proto)
    result = module.spmd_output_sharding
    return with_shardings(module, module.spmd_parameters_shardings, result and [result])


def from_stablehlo(program: bytes) -> str:
    computation = _jax.mlir.mlir_module_to_xla_computation(program, use_tuple_args=False, return_tuple=False)
    return whole_text(computation.as_hlo_module())


def to_stablehlo(text: str) -> bytes:
    return bytes(_jax.mlir.hlo_to_stablehlo(_hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()))
