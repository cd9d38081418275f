"""cuBLAS's products: alpha * dot(lhs, rhs) + beta * addend, then an epilogue, with settings in the backend_config."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xlabench.core import Array, EvaluationError, ShapeError, Value
from xlabench.ops import arithmetic
from xlabench.ops.checks import check_same_dimensions, listed
from xlabench.ops.contraction import dot_flops, dot_shape, wide_dot
from xlabench.ops.custom.call import backend_config, check_operand_count, check_result, target
from xlabench.ops.custom.cudnn import main_result, with_scratch
from xlabench.ops.numeric import widen
from xlabench.ops.record import Site

_ACTIVATIONS: dict[str, Callable[[Array], Any]] = {
    "": lambda x: x,
    "RELU": lambda x: np.maximum(x, 0),
    "GELU": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "SILU": lambda x: x * arithmetic.logistic(x),
}


class _Gemm(NamedTuple):
    dot: Site
    alpha: complex
    beta: float
    epilogue: list[str]
    """Its words, such as BIAS, GELU and AUX."""


def _gemm(site: Site) -> _Gemm:
    check_operand_count(site, 2, 3, 4)
    config = backend_config(site)
    try:
        config = config.get("gemm_backend_config", config)
        attrs = {
            f"{side}_{role}_dims": tuple(map(int, config["dot_dimension_numbers"].get(f"{side}_{role}_dimensions", ())))
            for side in ("lhs", "rhs")
            for role in ("batch", "contracting")
        }
        alpha, beta = complex(config.get("alpha_real", 1), config.get("alpha_imag", 0)), float(config.get("beta", 0))
        epilogue = config.get("epilogue", "DEFAULT").replace("DEFAULT", "").split("_")
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise ShapeError("needs a backend_config with dot_dimension_numbers, alpha_real and beta") from None
    dot = Site(site.operands[:2], attrs, main_result(site), site.callees, site.evaluator)
    check_result(dot.shape, dot_shape(dot))
    check_same_dimensions([dot.shape, *site.operands[2 : len(site.operands) - ("BIAS" in epilogue)]])
    return _Gemm(dot, alpha if alpha.imag else alpha.real, beta, epilogue)


def _flops(site: Site) -> int:
    try:
        return dot_flops(_gemm(site).dot)
    except ShapeError:
        return 0


def _bias(gemm: _Gemm, vector: Array) -> Array:
    """An epilogue's vector, which runs along the result's most minor dimensions in memory."""
    shape = gemm.dot.shape
    sizes = [1] * shape.rank
    for d in shape.minor_to_major:
        if math.prod(sizes) < vector.size:
            sizes[d] = shape.dimensions[d]
    if math.prod(sizes) != vector.size:
        raise ShapeError(f"a bias of {vector.size} elements does not fit the most minor dimensions of {shape}")
    return widen(vector).reshape(sizes)


@target("__cublas$gemm", "__cublas$lt$matmul", flops=_flops)
def _evaluate(site: Site, *operands: Array) -> Value:
    gemm = _gemm(site)
    lhs, rhs, *rest = operands
    activation = "_".join(word for word in gemm.epilogue if word not in ("BIAS", "AUX"))
    if activation not in _ACTIVATIONS:
        raise EvaluationError(f"the epilogue {'_'.join(gemm.epilogue)} is not built in")
    if "BIAS" in gemm.epilogue and not rest:
        raise ShapeError(f"its epilogue needs a bias as the last operand, got {listed(site.operands)}")
    bias = _bias(gemm, rest.pop()) if "BIAS" in gemm.epilogue else None
    sums = wide_dot(gemm.dot, lhs, rhs)
    sums = sums if gemm.alpha == 1 else gemm.alpha * sums
    sums = sums + gemm.beta * widen(rest[0]) if rest and gemm.beta else sums
    sums = sums if bias is None else sums + bias
    results = with_scratch(site, _ACTIVATIONS[activation](sums))
    if "AUX" not in gemm.epilogue:
        return results
    if [part.dimensions for part in site.shape.elements[1:2]] != [sums.shape]:
        raise ShapeError(f"its epilogue also gives the values before the activation, but the result is {site.shape}")
    return results[0], sums, *results[2:]
