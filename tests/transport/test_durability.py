"""What an acknowledged write survives, with and without the options that wait."""

import os
import signal

import pytest

import cutline
from cutline import server as embedded
from support.servers import HOST, FaultProxy, RedisServer, get_redis70_binary, wait_until
from support.workload import BOARD_OPTIONS, ConcurrentWriters, assert_board_matches


@pytest.fixture
def replication(server):
    """Yield the proxy through which `server` replicates, and the replica."""
    with (
        FaultProxy(server.url) as replication_proxy,
        RedisServer({"replicaof": (HOST, replication_proxy.port)}) as replica,
    ):
        replica.wait_until_synced()
        yield replication_proxy, replica


def fail_over(server, replica):
    server.kill()
    replica.client.replicaof("NO", "ONE")


def test_without_waiting_a_failover_loses_just_the_writes_that_were_not_replicated(server, replication):
    replication_proxy, replica = replication
    with cutline.connect(server.url) as db:
        board = db.create_board("sums", **BOARD_OPTIONS, exact=3)
        early = {f"p{n}": n for n in range(100)}
        board.submit_many(early)
        wait_until(lambda: count_players(replica) == 100)
        replication_proxy.close()
        board.submit_many({"p1": 1000, "late": 5})
    fail_over(server, replica)
    with cutline.connect(replica.url) as db:
        assert_board_matches(db.board("sums"), early)


def count_players(replica):
    with cutline.connect(replica.url, read_only=True) as db:
        return db.board("sums").count() if db.boards() else 0


def test_with_waiting_a_write_that_no_replica_has_is_not_acknowledged(connect, server, replication):
    replication_proxy, replica = replication
    connect(server.url, wait_replicas=1).create_board("sums", **BOARD_OPTIONS).submit("ada", 10)
    board = connect(server.url, wait_replicas=1, timeout=1).board("sums")
    replication_proxy.close()
    with pytest.raises(cutline.UnknownOutcome, match=r"0 of 1 replicas|Timeout|no reply"):
        board.submit("ada", 5)
    fail_over(server, replica)
    assert connect(replica.url).board("sums").standing("ada").score == 10


def test_min_replicas_refuses_a_write_instead_of_leaving_it_unknown(connect, server):
    connect(server.url).create_board("sums", **BOARD_OPTIONS).submit("ada", 10)
    server.client.config_set("min-replicas-to-write", 1)
    board = connect(server.url, wait_replicas=1, timeout=0.3).board("sums")
    with pytest.raises(cutline.Unavailable) as caught:
        board.submit("ada", 5)
    assert not isinstance(caught.value, cutline.UnknownOutcome) and board.standing("ada").score == 10


@pytest.mark.parametrize("write", ["submit", "ban", "configure"])
def test_a_resent_write_waits_for_what_its_first_attempt_did(server, proxy, replication, write):
    with cutline.connect(proxy.url, wait_replicas=1, timeout=0.9) as db:
        board = db.create_board("sums", **BOARD_OPTIONS)
        call = {
            "submit": lambda value: board.submit("ada", value),
            "ban": lambda value: board.ban(value),
            "configure": lambda value: board.configure(exact=value),
        }[write]
        call(5)
        proxy.drop_replies(1, matching=b"WAIT")
        with replication[1].suspend(), pytest.raises(cutline.UnknownOutcome):
            call(6)
        assert proxy.dropped == 1


def test_one_wait_covers_all_the_shards_of_a_node(connect, server, replication):
    board = connect(server.url, wait_replicas=1).create_board("arena", shards=16)
    board.submit_many((n, n) for n in range(200))
    before = server.count_calls("wait")
    board.submit_many((n, n + 1) for n in range(200))
    assert server.count_calls("wait") - before == 1


def test_waiting_for_the_aof_returns_once_the_write_is_synced(connect):
    with RedisServer({"appendonly": "yes", "appendfsync": "always"}) as server:
        board = connect(server.url, wait_aof=True, timeout=1).create_board("sums", **BOARD_OPTIONS)
        board.submit("ada", 10)
        server.client.config_set("appendfsync", "no")
        with pytest.raises(cutline.UnknownOutcome, match=r"append-only file|Timeout|no reply") as unknown:
            board.submit("ada", 5)
        server.client.config_set("appendfsync", "always")
        assert board.settle(unknown.value) == [0]
        server.restart()
        assert board.standing("ada").score == 15


def test_a_wait_that_could_never_succeed_is_refused_before_any_write(server):
    with pytest.raises(cutline.UnsuitableServer, match="set appendonly to yes"):
        cutline.connect(server.url, wait_aof=True)
    with pytest.raises(cutline.UnsuitableServer, match="'wait' command"):
        cutline.connect(server.add_user("tenant", "secret", "-wait"), wait_replicas=1)
    with (
        RedisServer(binary=get_redis70_binary(), durable=True) as old,
        pytest.raises(cutline.UnsuitableServer, match=r"7\.2"),
    ):
        cutline.connect(old.url, wait_aof=True)


def test_the_embedded_server_loses_no_acknowledged_write_when_killed(tmp_path):
    try:
        with cutline.embedded(tmp_path) as db:
            board = db.create_board("sums", **BOARD_OPTIONS, exact=10)
            with ConcurrentWriters(embedded.ensure(tmp_path), "sums") as load:
                for _ in range(3):
                    load.wait_for_progress(20)
                    os.kill(embedded.status(tmp_path).pid, signal.SIGKILL)
                    wait_until(lambda: not embedded.status(tmp_path).running)
                    embedded.ensure(tmp_path)
                load.wait_for_progress()
            assert_board_matches(board, load.scores)
    finally:
        embedded.stop(tmp_path)


def test_a_snapshot_of_a_live_server_restores_a_consistent_board(server):
    with cutline.connect(server.url) as db:
        db.create_board("sums", **BOARD_OPTIONS, exact=10, shards=2)
        with ConcurrentWriters(server.url, "sums") as load:
            load.wait_for_progress(30)
            server.client.bgsave()
            wait_until(lambda: not server.client.info("persistence")["rdb_bgsave_in_progress"])
    with RedisServer() as restored:
        restored.kill()
        (server.data_directory / "dump.rdb").rename(restored.data_directory / "dump.rdb")
        restored.start()
        with cutline.connect(restored.url) as db:
            board = db.board("sums")
            assert board.count() > 50
            assert_board_matches(board, {entry.player: entry.score for entry in board.entries()})
        restored.settings["appendonly"] = "yes"
        restored.restart()
        assert restored.client.dbsize() == 0
