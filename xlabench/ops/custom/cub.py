"""CUB's radix sort and prefix sum, which XLA:GPU calls for long rows."""

from typing import Any

import numpy as np

from xlabench.core import Array, EvaluationError, ShapeError, Value
from xlabench.ops.checks import check_same_dimensions, listed
from xlabench.ops.custom.call import (
    ApplyOp,
    backend_config,
    check_operand_count,
    check_results,
    formula,
    number_in,
    target,
    with_scratch,
)
from xlabench.ops.numeric import total_order_key, widen
from xlabench.ops.record import Site

_UNSIZED = ("", "_unassigned_scratch_size")
"""A call has the second ending until a pass has found how much scratch space it needs."""
SORT_TARGETS = (
    "__cub$DeviceRadixSort",
    "__cub$DeviceRadixSortUnassignedScratchSize",
    "xla.gpu.ext.cub_sort_unassigned_scratch_size",
    *(f"xla.gpu.ext.cub_sort_{what}{ending}" for what in ("keys", "pairs") for ending in _UNSIZED),
)


def _check_sort(site: Site) -> None:
    check_operand_count(site, 1, 2)
    check_same_dimensions(site.operands)
    if not site.operands[0].rank or site.operands[0].element_type.is_complex:
        raise ShapeError(f"cannot sort {listed(site.operands)}")
    check_results(site, *(shape.dimensions for shape in site.operands))


# One pass over the keys for each of their bytes.
@target(*SORT_TARGETS, check=_check_sort, flops=lambda site: site.operands[0].byte_size)
def _sort(site: Site, *operands: Array) -> Value:
    """A stable sort along the last dimension, in the total order of floats but that -0 equals +0."""
    keys = widen(operands[0])
    keys = total_order_key(np.where(keys == 0, np.zeros_like(keys), keys))
    order = np.argsort(~keys if backend_config(site).get("descending") else keys, -1, kind="stable")
    return with_scratch(site, *(np.take_along_axis(x, order, -1) for x in operands))


def _scan_sizes(site: Site) -> list[int]:
    """The operand's memory as [rows, the scanned dimension, the dimensions inside that]."""
    check_operand_count(site, 1)
    check_results(site, site.operands[0].dimensions)
    sizes = [int(number_in(backend_config(site), f"{key}_length", 1)) for key in ("column", "row", "vector")]
    if min(sizes) < 0 or sizes[0] * sizes[1] * sizes[2] != site.operands[0].size:
        raise ShapeError(f"has lengths {sizes} that do not fit {listed(site.operands)}")
    return sizes


@formula(
    *(f"xla.gpu.ext.cub_scan{end}" for end in _UNSIZED), check=_scan_sizes, flops=lambda site: site.operands[0].size
)
def _scan(site: Site, apply: ApplyOp, x: Any) -> list[Any]:
    config, order = backend_config(site), site.operands[0].minor_to_major[::-1]
    if config.get("kind", 1) not in (1, "SUM"):
        raise EvaluationError(f"a scan of the kind {config['kind']} is not built in")
    physical, step = widen(x).transpose(order), -1 if config.get("is_reverse") else 1
    rows = physical.reshape(_scan_sizes(site))[:, ::step]
    sums = (rows.astype(np.float64) if rows.dtype.kind == "f" else rows).cumsum(1)[:, ::step]
    return [sums.reshape(physical.shape).transpose(np.argsort(order).tolist()).astype(x.dtype)]
