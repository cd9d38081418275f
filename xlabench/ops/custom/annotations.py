"""Targets that only tell the compiler something, and TopK."""

from xlabench.core import Array, Shape, ShapeError, Value
from xlabench.ops.checks import listed, one_or_tuple
from xlabench.ops.custom.call import check_result, target
from xlabench.ops.numeric import pack, zeros
from xlabench.ops.record import OPS, Site
from xlabench.ops.sorting import top_k

TOP_K_TARGETS = ("TopK", "__gpu$TopK")
_IDENTITY_TARGETS = (
    "Sharding",
    "LayoutConstraint",
    "MoveToDevice",
    "MoveToHost",
    "PinToDevice",
    "PinToDeviceSram",
    "SetBound",
    "ShardBarrierFrom",
    "ShardBarrierTo",
    "annotate_device_placement",
    "xla.sdy.FuncResultSharding",
    "xla.sdy.PropagationBarrier",
)


@target(*_IDENTITY_TARGETS, check=lambda site: check_result(site.shape, one_or_tuple(site.operands)))
def _identity(site: Site, *operands: Value) -> Value:
    return pack(operands)


@target("AllocateBuffer", "xla.sdy.ShardingGroup")
def _no_value(site: Site, *operands: Value) -> Value:
    return zeros(site.shape)


def _check_top_k(site: Site) -> None:
    values = site.shape.elements[0] if site.shape.elements else Shape.token()
    if not values.rank:
        raise ShapeError(f"gives values and their indices, not {listed([site.shape])}")
    as_op = Site(site.operands, {"k": values.dimensions[-1]}, None, site.callees)
    check_result(site.shape, OPS["topk"].result_shape(as_op))


@target(*TOP_K_TARGETS, check=_check_top_k)
def _top_k(site: Site, x: Array) -> Value:
    return top_k(x, site.shape.elements[0].dimensions[-1])
