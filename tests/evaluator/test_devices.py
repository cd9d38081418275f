"""Collectives and transfers, over simulated devices and the host's queues."""

import queue

import numpy as np
import pytest

import xlabench as xb
from tests.op_examples import run_op
from xlabench import hlo
from xlabench.ops.replica_groups import parse_groups

PAIRS = [[0, 2], [3, 1]]
X = np.int32([[0, 1], [10, 11], [20, 21], [30, 31]])


def ring(x):
    pairs, token = [[0, 1], [1, 2], [2, 3]], hlo.after_all()
    incoming = hlo.recv(token, x.shape, 1, pairs)
    hlo.send_done(hlo.send(x, token, 1, pairs))
    return hlo.recv_done(incoming)[0]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: hlo.replica_id(), [0, 1, 2, 3]),
        (lambda x: hlo.cross_replica_sum(x), [[60, 64]] * 4),
        (lambda x: hlo.all_reduce(x, hlo.maximum, PAIRS), [[20, 21], [30, 31]] * 2),
        (lambda x: hlo.all_reduce_done(hlo.all_reduce_start(x, lambda a, b: b, PAIRS)), [[20, 21], [10, 11]] * 2),
        (lambda x: hlo.all_gather(x, 0, PAIRS), [[0, 1, 20, 21], [30, 31, 10, 11]] * 2),
        (lambda x: hlo.all_gather_done(hlo.all_gather_start(x[:1], 0, PAIRS)), [[0, 20], [30, 10]] * 2),
        (lambda x: hlo.reduce_scatter(x, hlo.add, 0, PAIRS), [[20], [42], [22], [40]]),
        (lambda x: hlo.all_to_all(x, 0, PAIRS), [[0, 20], [31, 11], [1, 21], [30, 10]]),
        (lambda x: hlo.all_to_all([x[0], x[1]], None, PAIRS)[1], [20, 11, 21, 10]),
        (lambda x: hlo.collective_broadcast(x[0], [[2, 0, 1]]), [20, 20, 20, 0]),
        (lambda x: hlo.collective_permute(x[1], [[0, 1], [3, 2]]), [0, 1, 31, 0]),
        (lambda x: hlo.collective_permute_done(hlo.collective_permute_start(x[1], [[1, 0]])), [11, 0, 0, 0]),
        (
            lambda x: hlo.ragged_all_to_all(x, -x, [0, 0], [1, 0], [1, 1], [1, 0], PAIRS),
            [[0, 20], [-10, -11], [-20, -21], [-30, 10]],
        ),
        (lambda x: hlo.while_(lambda v: hlo.cross_replica_sum(v) < 70, lambda v: v + 1, x[0]), [3, 13, 23, 33]),
        (ring, [[0, 0], [0, 1], [10, 11], [20, 21]]),
    ],
)
def test_four_replicas(function, expected):
    result = xb.evaluate(xb.computation("s32[2]")(function), X, replicas=4)
    assert [leaf.tolist() for leaf in result.leaves()] == expected


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ("replica_groups={}", [5, 10, 5, 10]),
        ("channel_id=1, replica_groups={{0},{1}}", [3, 3, 12, 12]),
        ("channel_id=1, replica_groups={{0,3},{1,2}}, use_global_device_ids=true", [9, 6, 6, 9]),
    ],
)
def test_replicas_and_partitions(attributes, expected):
    text = f"s32[] all-reduce(s32[]), {attributes}, to_apply=add_s32"
    assert run_op(text, [1, 2, 4, 8], replicas=2, partitions=2) == expected


@pytest.mark.parametrize(
    ("text", "groups"),
    [
        ("[2,2]<=[4]", ((0, 1), (2, 3))),
        ("[2,3]<=[3,2]T(1,0)", ((0, 2, 4), (1, 3, 5))),
        ("mesh['x'=2,'y'=2] {'x'}", ((0, 2), (1, 3))),
        ("mesh['x'=2,'y'=2] {'y','x'}", ((0, 2, 1, 3),)),
        ("mesh['x'=4] {'x':(2)2}", ((0, 1), (2, 3))),
        ("mesh['x'=2,'y'=2], device_ids=([2,2]T(1,0)) {'y'}", ((0, 2), (1, 3))),
    ],
)
def test_replica_groups(text, groups):
    assert parse_groups(text) == groups


def test_devices_that_would_wait_for_ever_raise():
    @xb.computation("s32[]")
    def module(x):
        return hlo.conditional(x > 0, [hlo.cross_replica_sum, hlo.negate], x)

    for arguments in ([0, 1], [1, 0]):
        with pytest.raises(xb.Error, match="will never get here"):
            xb.evaluate(module, arguments, replicas=2)


def test_too_few_replicas_or_arguments():
    module = xb.computation("s32[2]")(lambda x: hlo.cross_replica_sum(x, PAIRS))
    with pytest.raises(xb.Error, match="pass a larger replicas="):
        xb.evaluate(module, X[0])
    with pytest.raises(xb.Error, match="a value for each of 4 devices"):
        xb.evaluate(module, X[0], replicas=4)


def test_infeed_and_outfeed():
    @xb.computation()
    def echo():
        def step(count, token):
            value, token = hlo.infeed(token, "f32[2]")
            return count + 1, hlo.outfeed(2 * value, token)

        return hlo.while_(lambda count, token: count < 2, step, (0, hlo.after_all()))[0]

    source, sink = queue.Queue(), []
    for value in ([1, 2], [3, 4], [5, 6]):
        source.put(value)
    xb.evaluate(echo, infeed=source, outfeed=sink)
    assert [np.asarray(literal).tolist() for literal in sink] == [[2, 4], [6, 8]]
    with pytest.raises(xb.Error, match="queue is empty"):
        xb.evaluate(echo, infeed=source, outfeed=sink)
    with pytest.raises(xb.Error, match="pass infeed="):
        xb.evaluate(echo)
