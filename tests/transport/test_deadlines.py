"""Every call has a deadline. The clients here have no socket timeout, so a call without one would hang."""

from contextlib import ExitStack

import pytest

import cutline
from cutline.client.backend import get_backend
from support.clients import unwrap_client
from support.servers import HOST, LocalCluster, SentinelGroup

NO_TIMEOUT = {"socket_timeout": None, "socket_connect_timeout": None}
TIMEOUT_S = 0.6


def assert_calls_time_out(board, servers):
    board.submit("ada", 1)
    with ExitStack() as hung:
        for server in servers:
            hung.enter_context(server.suspend())
        with pytest.raises(cutline.UnknownOutcome) as unknown:
            board.submit("ada", 2)
        with pytest.raises(cutline.Unavailable, match=r"within 0\.6 s"):
            board.top(3)
    applied = board.settle(unknown.value)
    assert board.standing("ada").score == (2 if applied else 1)


def test_calls_to_a_hung_server_time_out(connect, package, server):
    db = connect(package.Redis(host=HOST, port=server.port, **NO_TIMEOUT), timeout=TIMEOUT_S)
    assert_calls_time_out(db.create_board("arena"), [server])


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster() as started:
        yield started


def test_calls_to_a_hung_cluster_time_out(connect, package, cluster, prefix):
    client = package.RedisCluster(host=HOST, port=cluster.nodes[0].port, **NO_TIMEOUT)
    db = connect(client, prefix=prefix, timeout=TIMEOUT_S)
    assert_calls_time_out(db.create_board("arena", shards=3), cluster.nodes)


@pytest.mark.slow
def test_one_hung_node_does_not_stop_the_other_shards(connect, cluster, prefix):
    board = connect(cluster.url, prefix=prefix, timeout=1.5).create_board("arena", shards=3)
    rows = [(f"p{n}", n) for n in range(90)]
    with cluster.get_slot_owner(get_backend(unwrap_client(board)).handle.shards[0].slot).suspend():
        with pytest.raises(cutline.BatchError) as caught:
            board.submit_many(rows)
        error = caught.value
        assert error.applied + len(error.also_applied) + len(error.unknown) == 90
        assert 10 < len(error.unknown) < 50
        assert board.submit(f"p{error.also_applied[0]}", 1000, standing=False) is None


def test_calls_time_out_when_sentinel_hangs_too(connect, package):
    with SentinelGroup(replicas=0, down_after_ms=60_000) as group:
        watchers = package.Sentinel([(HOST, group.sentinel.port)], **NO_TIMEOUT)
        db = connect(watchers.master_for(group.name), timeout=TIMEOUT_S)
        assert_calls_time_out(db.create_board("arena"), [group.primary, group.sentinel])


def test_connecting_to_a_hung_server_times_out(connect, server):
    with server.suspend(), pytest.raises(cutline.Unavailable, match="could not reach"):
        connect(server.url, timeout=0.3)


def test_an_address_that_refuses_is_reported_without_waiting_for_the_deadline(server):
    server.kill()
    with pytest.raises(cutline.Unavailable, match=f"could not reach Redis.*{server.port}"):
        cutline.connect(server.url, timeout=300)
