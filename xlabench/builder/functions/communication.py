"""Collectives, transfers, and the asynchronous forms of ops.

`replica_groups` lists the devices that take part together, such as [[0, 1], [2, 3]]; none means all. With a
`channel_id`, groups and pairs list partitions rather than replicas.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from xlabench.builder.builder import Builder, Operand, ShapeLike, as_shape, builder_of, emit, lifted
from xlabench.builder.functions.reductions import Function, scalar_callee, several
from xlabench.builder.tracer import Tracer
from xlabench.core import Shape
from xlabench.ops import OPS
from xlabench.ops.attributes import INT_LISTS

Groups: TypeAlias = Sequence[Sequence[int]]


def replica_id(*, builder: Builder | None = None) -> Tracer:
    """The number of the replica that runs it, as u32[]."""
    return builder_of(given=builder).add("replica-id")


def partition_id(*, builder: Builder | None = None) -> Tracer:
    """The number of the partition that runs it, as u32[]."""
    return builder_of(given=builder).add("partition-id")


def _collective(
    opcode: str, x: Operand, groups: Groups, channel_id: int | None, reducer: Function | None = None, **attributes: Any
) -> Tracer:
    inputs = lifted(*several(x))
    if reducer is not None:
        attributes["to_apply"] = scalar_callee(reducer, inputs[:1] * 2)
    if channel_id is not None and len(groups) and "use_global_device_ids" in OPS[opcode].attributes:
        attributes["use_global_device_ids"] = True
    text = groups if isinstance(groups, str) else INT_LISTS.show(groups)
    return emit(opcode, *inputs, replica_groups=text, channel_id=channel_id, **attributes)


def all_reduce(x: Operand, reducer: Function, replica_groups: Groups = (), *, channel_id: int | None = None) -> Tracer:
    """An array, or each of a list, combined over the devices of a group by `reducer(a, b)`."""
    return _collective("all-reduce", x, replica_groups, channel_id, reducer)


def cross_replica_sum(x: Operand, replica_groups: Groups = ()) -> Tracer:
    """The sum over the replicas of a group. Today's XLA spells this op all-reduce."""
    return _collective("cross-replica-sum", x, replica_groups, None, lambda a, b: a + b)


def all_gather(x: Operand, dimension: int, replica_groups: Groups, *, channel_id: int | None = None) -> Tracer:
    """An array, or each of a list, from every device of a group, joined along a dimension."""
    return _collective("all-gather", x, replica_groups, channel_id, dimensions=[dimension])


def reduce_scatter(
    x: Operand, reducer: Function, dimension: int, replica_groups: Groups, *, channel_id: int | None = None
) -> Tracer:
    """An all-reduce of which each device keeps its own part along a dimension."""
    return _collective("reduce-scatter", x, replica_groups, channel_id, reducer, dimensions=[dimension])


def all_to_all(
    x: Operand, dimension: int | None = None, replica_groups: Groups = (), *, channel_id: int | None = None
) -> Tracer:
    """Each device's k-th part goes to the k-th device. The parts lie along a dimension, or are the items of a list."""
    return _collective("all-to-all", x, replica_groups, channel_id, dimensions=[] if dimension is None else [dimension])


def ragged_all_to_all(
    x: Operand,
    output: Operand,
    input_offsets: Operand,
    send_sizes: Operand,
    output_offsets: Operand,
    recv_sizes: Operand,
    replica_groups: Groups = (),
    *,
    channel_id: int | None = None,
) -> Tracer:
    """`output` with runs of rows from each device's `x` written into it, at offsets that the senders choose."""
    operands = [x, output, input_offsets, send_sizes, output_offsets, recv_sizes]
    return _collective("ragged-all-to-all", operands, replica_groups, channel_id)


def collective_broadcast(x: Operand, replica_groups: Groups = (), *, channel_id: int | None = None) -> Tracer:
    """The `x` of the first device in the group. A device in no group gets zeros."""
    return _collective("collective-broadcast", x, replica_groups, channel_id)


def collective_permute(x: Operand, source_target_pairs: Groups, *, channel_id: int | None = None) -> Tracer:
    """The `x` of the device that sends to this one, or zeros where none does."""
    return emit("collective-permute", *several(x), source_target_pairs=source_target_pairs, channel_id=channel_id)


def infeed(token: Operand, shape: ShapeLike) -> Tracer:
    """(the next value of the run's `infeed=` queue, a token)."""
    return emit("infeed", token, shape=Shape.tuple_of([as_shape(shape), Shape.token()]))


def outfeed(x: Operand, token: Operand) -> Tracer:
    """A token, once `x` is on the run's `outfeed=` queue."""
    return emit("outfeed", x, token)


def _channel(channel_id: int, is_host_transfer: bool, pairs: Groups) -> dict[str, Any]:
    routes = f"{{_xla_send_recv_source_target_pairs={INT_LISTS.show(pairs)}}}" if len(pairs) else ""
    return {"channel_id": channel_id, "is_host_transfer": is_host_transfer, "frontend_attributes": routes}


def send(
    x: Operand, token: Operand, channel_id: int, source_target_pairs: Groups = (), *, is_host_transfer: bool = False
) -> Tracer:
    """Starts to send `x` over a channel: to another device, or to the run's `outfeed=` queue."""
    return emit("send", x, token, **_channel(channel_id, is_host_transfer, source_target_pairs))


def recv(
    token: Operand,
    shape: ShapeLike,
    channel_id: int,
    source_target_pairs: Groups = (),
    *,
    is_host_transfer: bool = False,
) -> Tracer:
    """Starts to receive over a channel: from another device, or from the run's `infeed=` queue."""
    state = Shape.tuple_of([as_shape(shape), Shape.array("u32"), Shape.token()])
    return emit("recv", token, shape=state, **_channel(channel_id, is_host_transfer, source_target_pairs))


def all_reduce_start(
    x: Operand, reducer: Function, replica_groups: Groups = (), *, channel_id: int | None = None
) -> Tracer:
    """Starts an `all_reduce`."""
    return _collective("all-reduce-start", x, replica_groups, channel_id, reducer)


def all_gather_start(x: Operand, dimension: int, replica_groups: Groups, *, channel_id: int | None = None) -> Tracer:
    """Starts an `all_gather`."""
    return _collective("all-gather-start", x, replica_groups, channel_id, dimensions=[dimension])


def collective_permute_start(x: Operand, source_target_pairs: Groups, *, channel_id: int | None = None) -> Tracer:
    """Starts a `collective_permute`."""
    return emit("collective-permute-start", *several(x), source_target_pairs=source_target_pairs, channel_id=channel_id)


def copy_start(x: Operand) -> Tracer:
    """Starts a `copy`."""
    return emit("copy-start", x)


def _continuing(opcode: str) -> Callable[[Tracer], Tracer]:
    """It repeats those of its start's attributes that it has too, such as the channel."""

    def function(start: Tracer) -> Tracer:
        attrs = start.node.attrs
        return emit(opcode, start, **{key: value for key, value in attrs.items() if key in OPS[opcode].attributes})

    return function


send_done = _continuing("send-done")
recv_done = _continuing("recv-done")
all_reduce_done = _continuing("all-reduce-done")
all_gather_done = _continuing("all-gather-done")
collective_permute_done = _continuing("collective-permute-done")
copy_done = _continuing("copy-done")
async_update = _continuing("async-update")
async_done = _continuing("async-done")
