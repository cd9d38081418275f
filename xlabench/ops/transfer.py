"""Values that enter or leave a running program: from and to the host's queues, or another device."""

import queue
import re

import numpy as np

from xlabench.core import EvaluationError, Literal, Shape, ShapeError, Value
from xlabench.core.literal import conform
from xlabench.ops.attributes import BOOL, INT, TEXT, Attribute
from xlabench.ops.checks import check_tokens, listed
from xlabench.ops.numeric import TOKEN, owned, row_major, zeros
from xlabench.ops.record import Site, op
from xlabench.ops.traits import Trait

_TRANSFER = Trait.SIDE_EFFECT | Trait.TRANSFERS
_CHANNEL = {
    "channel_id": Attribute(INT, "Pairs a send with its recv.", None),
    "is_host_transfer": Attribute(BOOL, "Whether the other end is the host: the run's infeed or outfeed queue.", False),
    "frontend_attributes": Attribute(TEXT, "May say who sends to whom, as _xla_send_recv_source_target_pairs.", ""),
}


def _take_from_host(site: Site, shape: Shape) -> Value:
    source = site.runtime.options.infeed
    if source is None:
        raise EvaluationError("there is nothing to read from; pass infeed=queue.Queue() or a list of values")
    try:
        if hasattr(source, "get_nowait"):
            return row_major(conform(source.get_nowait(), shape))
        value = conform(source[0], shape)
    except (queue.Empty, IndexError):
        raise EvaluationError("the infeed queue is empty") from None
    del source[0]
    return row_major(value)


def _give_to_host(site: Site, value: Value) -> None:
    sink = site.runtime.options.outfeed
    if sink is None:
        raise EvaluationError("there is nothing to write to; pass outfeed=queue.Queue() or a list")
    (sink.put if hasattr(sink, "put") else sink.append)(Literal(site.operands[0], owned(value)))


def _stated_data(site: Site) -> Shape:
    if not site.shape.elements:
        raise ShapeError(f"gives a tuple that starts with the data, not {listed([site.shape])}")
    return site.shape.elements[0]


def _has_token(site: Site, position: int) -> bool:
    """Whether the token that ends the operands is there. No transfer had one until 2018."""
    if len(site.operands) not in (position, position + 1):
        raise ShapeError(f"needs {'a value and ' if position else ''}a token, got {listed(site.operands)}")
    check_tokens(site.operands[position:])
    return len(site.operands) > position


def _infeed_shape(site: Site) -> Shape:
    return Shape.tuple_of([_stated_data(site), Shape.token()]) if _has_token(site, 0) else site.shape


@op("infeed", _infeed_shape, traits=_TRANSFER, examples=["(f32[2], token[]) infeed(token[])"])
def _infeed(site: Site, *token: Value) -> Value:
    """The next value of the run's infeed queue, and a token."""
    return (_take_from_host(site, site.shape.elements[0]), TOKEN) if token else _take_from_host(site, site.shape)


@op(
    "outfeed",
    lambda site: Shape.token() if _has_token(site, 1) else Shape.tuple_of([]),
    traits=_TRANSFER | Trait.ANY_SIZE,
    examples=["token[] outfeed(f32[2], token[])"],
)
def _outfeed(site: Site, value: Value, *token: Value) -> Value:
    """A token, once the operand is on the run's outfeed queue."""
    _give_to_host(site, value)
    return zeros(site.shape)


def _in_flight(data: Shape, has_token: bool) -> Shape:
    return Shape.tuple_of([data, Shape.array("u32"), *([Shape.token()] if has_token else [])])


def _send_shape(site: Site) -> Shape:
    has_token = _has_token(site, 1)
    return _in_flight(site.operands[0], has_token)


def _transferred(site: Site) -> tuple[Shape, bool]:
    """The data of the transfer that a done op ends, and whether a token comes with it."""
    (operand,) = site.operands
    has_token = len(operand.elements) > 2
    if not operand.elements or not operand.compatible(_in_flight(operand.elements[0], has_token)):
        raise ShapeError(f"needs the (data, u32[], token[]) of a transfer, got {listed([operand])}")
    return operand.elements[0], has_token


def _recv_done_shape(site: Site) -> Shape:
    data, has_token = _transferred(site)
    return Shape.tuple_of([data, Shape.token()]) if has_token else data


def _pairs(site: Site) -> list[tuple[int, int]]:
    """Who sends to whom. Where the instruction does not say, each device sends to itself."""
    stated = re.search(r"_xla_send_recv_source_target_pairs\W*?((?:\{\d+,\s*\d+\},?\s*)+)", site["frontend_attributes"])
    pairs = re.findall(r"(\d+),\s*(\d+)", stated[1]) if stated else [(site.runtime.device,) * 2]
    return [(int(source), int(target)) for source, target in pairs]


@op(
    "send",
    _send_shape,
    attributes=_CHANNEL,
    traits=_TRANSFER | Trait.ANY_SIZE,
    examples=["(f32[2], u32[], token[]) send(f32[2], token[]), channel_id=1, is_host_transfer=true"],
)
def _send(site: Site, value: Value, *token: Value) -> Value:
    """Starts to send its operand over a channel."""
    runtime = site.runtime
    if site["is_host_transfer"]:
        _give_to_host(site, value)
    else:
        for source, target in _pairs(site):
            if source == runtime.device:
                runtime.post(site["channel_id"], target, value)
    return value, np.zeros((), np.uint32), *token


@op(
    "send-done",
    lambda site: Shape.token() if _transferred(site)[1] else Shape.tuple_of([]),
    attributes=_CHANNEL,
    traits=_TRANSFER | Trait.CONTINUES,
    examples=["token[] send-done((f32[2], u32[], token[])), channel_id=1"],
)
def _send_done(site: Site, transfer: Value) -> Value:
    """A token, once a send has finished."""
    return zeros(site.shape)


@op(
    "recv",
    lambda site: _in_flight(_stated_data(site), _has_token(site, 0)),
    attributes=_CHANNEL,
    traits=_TRANSFER,
    examples=["(f32[2], u32[], token[]) recv(token[]), channel_id=1, is_host_transfer=true"],
)
def _recv(site: Site, *token: Value) -> Value:
    """Starts to receive over a channel. The data is zero until recv-done."""
    has_sender = site["is_host_transfer"] or any(target == site.runtime.device for _, target in _pairs(site))
    return zeros(site.shape.elements[0]), np.array(has_sender, np.uint32), *token


@op(
    "recv-done",
    _recv_done_shape,
    attributes=_CHANNEL,
    traits=_TRANSFER | Trait.CONTINUES,
    examples=["(f32[2], token[]) recv-done((f32[2], u32[], token[])), channel_id=1, is_host_transfer=true"],
)
def _recv_done(site: Site, transfer: Value) -> Value:
    """The data that a recv received, or zeros where no device sends to this one; and a token."""
    (data, has_sender, *token), shape = transfer, site.operands[0].elements[0]
    if site["is_host_transfer"]:
        data = _take_from_host(site, shape)
    elif has_sender:
        data = conform(site.runtime.collect(site["channel_id"]), shape)
    return (data, TOKEN) if token else data
