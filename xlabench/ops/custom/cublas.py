"""`__cublas$gemm`: alpha * dot(lhs, rhs) + beta * bias, with its settings in the backend_config."""

from typing import NamedTuple

from xlabench.core import Array, ShapeError, Value
from xlabench.ops.checks import check_same_dimensions
from xlabench.ops.contraction import dot_flops, dot_shape, wide_dot
from xlabench.ops.custom.call import backend_config, check_operand_count, check_result, target
from xlabench.ops.custom.cudnn import main_result, with_scratch
from xlabench.ops.numeric import widen
from xlabench.ops.record import Site


class _Gemm(NamedTuple):
    dot: Site
    alpha: complex
    beta: float


def _gemm(site: Site) -> _Gemm:
    check_operand_count(site, 2, 3)
    config = backend_config(site)
    try:
        config = config.get("gemm_backend_config", config)
        attrs = {
            f"{side}_{role}_dims": tuple(map(int, config["dot_dimension_numbers"].get(f"{side}_{role}_dimensions", ())))
            for side in ("lhs", "rhs")
            for role in ("batch", "contracting")
        }
        alpha, beta = complex(config.get("alpha_real", 1), config.get("alpha_imag", 0)), float(config.get("beta", 0))
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise ShapeError("needs a backend_config with dot_dimension_numbers, alpha_real and beta") from None
    dot = Site(site.operands[:2], attrs, main_result(site), site.callees, site.evaluator)
    check_result(dot.shape, dot_shape(dot))
    check_same_dimensions([dot.shape, *site.operands[2:]])
    return _Gemm(dot, alpha if alpha.imag else alpha.real, beta)


def _flops(site: Site) -> int:
    try:
        return dot_flops(_gemm(site).dot)
    except ShapeError:
        return 0


@target("__cublas$gemm", flops=_flops)
def _evaluate(site: Site, lhs: Array, rhs: Array, bias: Array | None = None) -> Value:
    dot, alpha, beta = _gemm(site)
    result = wide_dot(dot, lhs, rhs)
    result = result if alpha == 1 else alpha * result
    return with_scratch(site, result if bias is None or not beta else result + beta * widen(bias))
