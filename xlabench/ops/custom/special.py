"""The elementwise targets that JAX calls: special functions, and its generator's hash."""

from xlabench.core import Array, Shape, ShapeError
from xlabench.ops import arithmetic
from xlabench.ops.custom.call import ApplyOp, check_operand_count, check_result, formula, target
from xlabench.ops.elementwise import FLOAT, one_per_element, same_shape
from xlabench.ops.numeric import convert, widen
from xlabench.ops.random import threefry
from xlabench.ops.record import Site

SPECIAL_FUNCTIONS = {f"{prefix}_{name}_ffi": name for prefix in ("cpu", "cu", "hip") for name in ("lgamma", "digamma")}
"""The function that each target computes."""


def _check(site: Site) -> None:
    check_operand_count(site, 1)
    check_result(site.shape, same_shape(site, FLOAT))


@target(*SPECIAL_FUNCTIONS, check=_check, flops=one_per_element)
def _special_function(site: Site, x: Array) -> Array:
    function = getattr(arithmetic, SPECIAL_FUNCTIONS[site["custom_call_target"]])
    return convert(function(widen(x)), site.shape.element_type)


def _check_threefry(site: Site) -> None:
    check_operand_count(site, 4)
    check_result(site.shape, Shape.tuple_of([same_shape(site, "u")] * 2))
    if site.operands[0].element_type != "u32":
        raise ShapeError(f"needs u32 keys and counters, got {site.operands[0].element_type}")


@formula(
    *("cu_threefry2x32_ffi", "hip_threefry2x32_ffi", "cu_threefry2x32", "cuda_threefry2x32"),
    check=_check_threefry,
    flops=lambda site: 112 * site.operands[0].size,
)
def _threefry(site: Site, apply: ApplyOp, *operands: Array) -> list[Array]:
    return threefry(*operands)
