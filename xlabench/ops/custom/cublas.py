"""cuBLAS's products, alpha * dot(lhs, rhs) + beta * addend and then an epilogue, and its triangular solve."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xlabench.core import Array, EvaluationError, Shape, ShapeError
from xlabench.ops.checks import arrays, check_dimensions, listed
from xlabench.ops.contraction import dot_flops, dot_shape
from xlabench.ops.custom.call import (
    ApplyOp,
    amax,
    backend_config,
    check_operand_count,
    check_result,
    formula,
    main_result,
    number_in,
    scalable,
    unrounded,
)
from xlabench.ops.record import OPS, Site

_F8 = "__cublas$lt$matmul$f8"
_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "": lambda x: x,
    "RELU": lambda x: np.maximum(x, 0),
    "GELU": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    **dict.fromkeys(("SWISH", "SILU"), lambda x: x / (1 + np.exp(-x))),
}


class GemmConfig(NamedTuple):
    dot: Site
    alpha: complex
    beta: float
    epilogue: list[str]
    """Its words, such as BIAS, GELU and AUX."""
    has_amax: bool
    """Whether it also gives the result's largest magnitude, before scaling."""
    is_f8: bool


def _dot(site: Site, config: dict[str, Any]) -> Site:
    """The product as a dot. An operand that has no batch dimensions gets the other's, as its first."""
    try:
        attrs = {
            f"{side}_{role}_dims": tuple(map(int, config["dot_dimension_numbers"].get(f"{side}_{role}_dimensions", ())))
            for side in ("lhs", "rhs")
            for role in ("batch", "contracting")
        }
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise ShapeError("needs a backend_config with dot_dimension_numbers, alpha_real and beta") from None
    operands = dict(zip(("lhs", "rhs"), arrays(site, 2)))
    for side, other in ("lhs", "rhs"), ("rhs", "lhs"):
        if (batch := attrs[f"{other}_batch_dims"]) and not attrs[f"{side}_batch_dims"]:
            check_dimensions(batch, operands[other].rank, "batch dimensions")
            sizes = [*(operands[other].dimensions[d] for d in batch), *operands[side].dimensions]
            operands[side] = Shape.array(operands[side].element_type, sizes)
            attrs[f"{side}_batch_dims"] = tuple(range(len(batch)))
            attrs[f"{side}_contracting_dims"] = tuple(d + len(batch) for d in attrs[f"{side}_contracting_dims"])
    dot = Site(tuple(operands.values()), attrs, main_result(site), site.callees, site.evaluator)
    check_result(dot.shape, dot_shape(dot))
    return dot


def _gemm_config(site: Site) -> GemmConfig:
    config = backend_config(site, "gemm_backend_config")
    alpha = complex(number_in(config, "alpha_real", 1), number_in(config, "alpha_imag", 0))
    epilogue = str(config.get("epilogue", "DEFAULT")).replace("DEFAULT", "").split("_")
    beta, has_amax = number_in(config, "beta", 0), bool(config.get("damax_output"))
    is_f8 = site["custom_call_target"] == _F8
    return GemmConfig(_dot(site, config), alpha if alpha.imag else alpha.real, beta, epilogue, has_amax, is_f8)


def _check(site: Site) -> None:
    # XLA's own tests write these calls with no settings, to be scheduled or counted and never run.
    if "dot_dimension_numbers" in backend_config(site, "gemm_backend_config"):
        _gemm_config(site)


def _addend(gemm: GemmConfig, matrix: Array, shape: Shape) -> Array:
    """cuBLAS sees only memory, so an addend of other dimensions than the result's is matched in physical order."""
    result = gemm.dot.shape
    if shape.dimensions == result.dimensions:
        return matrix
    if shape.size != result.size:
        raise ShapeError(f"cannot add {listed([shape])} to a product of {listed([result])}")
    order = result.minor_to_major[::-1]
    physical = matrix.transpose(shape.minor_to_major[::-1]).reshape([result.dimensions[d] for d in order])
    return physical.transpose(np.argsort(order).tolist())


def _bias(gemm: GemmConfig, vector: Array) -> Array:
    """An epilogue's vector, which runs along the result's most minor dimensions in memory."""
    shape = gemm.dot.shape
    sizes = [1] * shape.rank
    for d in shape.minor_to_major:
        if math.prod(sizes) < vector.size:
            sizes[d] = shape.dimensions[d]
    if math.prod(sizes) != vector.size:
        raise ShapeError(f"a bias of {vector.size} elements does not fit the most minor dimensions of {shape}")
    order = shape.minor_to_major[::-1]
    return vector.reshape([sizes[d] for d in order]).transpose(np.argsort(order).tolist())


def _scale(x: Array) -> Array:
    if x.size != 1:
        raise EvaluationError("scales for each row or block are not built in")
    return x.reshape(())


@formula("__cublas$gemm", "__cublas$lt$matmul", _F8, check=_check, flops=lambda site: dot_flops(_gemm_config(site).dot))
def _matmul(site: Site, apply: ApplyOp, *operands: Any) -> list[Any]:
    """After the factors come (addend, bias). In f8, the factors' scales come before the bias, and the result's last."""
    gemm = _gemm_config(site)
    factors = (np.broadcast_to(x, shape.dimensions) for x, shape in zip(operands, gemm.dot.operands))
    sums, rest = apply("dot", replace(gemm.dot, declared=unrounded(gemm.dot)), *factors), list(operands[2:])
    if rest or gemm.alpha != 1:
        sums, *rest = scalable(sums, *rest)
    activation = "_".join(word for word in gemm.epilogue if word not in ("BIAS", "AUX"))
    if activation not in _ACTIVATIONS:
        raise EvaluationError(f"the epilogue {'_'.join(gemm.epilogue)} is not built in")
    has_bias = "BIAS" in gemm.epilogue
    needed = bool(gemm.beta) + has_bias + 2 * gemm.is_f8
    if len(rest) < needed:
        raise ShapeError(f"its beta, epilogue and scales need {needed + 2} operands, got {listed(site.operands)}")
    sums = sums if gemm.alpha == 1 else gemm.alpha * sums
    addend = gemm.beta * _addend(gemm, rest.pop(0), site.operands[2]) if gemm.beta else None
    scale = None
    if gemm.is_f8:
        sums = sums * _scale(rest.pop(0)) * _scale(rest.pop(0))
        if len(rest) > has_bias:  # Until 2024 the addend's and the result's scales always came before the bias.
            scale = _scale(rest.pop(1 if len(rest) > has_bias + 1 else -1))
    sums = sums if addend is None else sums + addend
    sums = sums + _bias(gemm, rest[-1]) if has_bias else sums
    activated = _ACTIVATIONS[activation](sums)
    results = [activated if scale is None else activated * scale]
    if "AUX" in gemm.epilogue:
        results.append(sums)
    if gemm.has_amax:
        results.append(amax(activated))
    return results


def _as_solve(site: Site) -> Site:
    check_operand_count(site, 2)
    config = backend_config(site)
    attrs = {key: bool(config.get(key)) for key in ("left_side", "lower", "unit_diagonal")}
    transpose = config.get("transpose_a") or "NO_TRANSPOSE"
    return replace(site, attrs={**attrs, "transpose_a": transpose}, declared=main_result(site))


@formula(
    "__cublas$triangularSolve",
    check=lambda site: check_result(main_result(site), OPS["triangular-solve"].infer(_as_solve(site))),
    flops=lambda site: OPS["triangular-solve"].flops(_as_solve(site)),
)
def _triangular_solve(site: Site, apply: ApplyOp, a: Any, b: Any) -> list[Any]:
    return [apply("triangular-solve", _as_solve(site), a, b)]
