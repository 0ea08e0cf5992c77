"""Sentinel, and reading from replicas."""

import json
from urllib.parse import urlsplit

import pytest

import cutline
from cutline.client.backend import get_backend
from support.servers import (
    HOST,
    LocalCluster,
    RedisServer,
    SentinelGroup,
    TlsServer,
    get_redis70_binary,
    get_redis_binary,
    wait_until,
)
from support.workload import BOARD_OPTIONS, assert_board_matches, run_cli

SCORES = {f"p{n}": n for n in range(300)}


def load_board(url, **options):
    with cutline.connect(url, wait_replicas=1, timeout=60, **options) as db:
        db.create_board("sums", **BOARD_OPTIONS, exact=5, shards=3).submit_many(SCORES)
        db.promote()


def assert_reads_work(board):
    assert_board_matches(board, SCORES)
    assert len(board.around("p50", 2)) == 5
    assert board.snapshot().quantile([1.0]).tolist() == [299]
    assert next(board.watch(1))[0].player == "p299"


@pytest.mark.slow
def test_a_sentinel_client_follows_a_failover(connect, package):
    with SentinelGroup({"requirepass": "secret", "masterauth": "secret"}, down_after_ms=500) as group:
        url = group.url.replace("//", "//:secret@")
        load_board(url)
        watchers = package.Sentinel([(HOST, group.sentinel.port)])
        board = connect(watchers.master_for(group.name, password="secret"), timeout=60).board("sums")
        group.primary.kill()
        assert board.submit("p0", 1000).rank == 1
        assert_board_matches(board, SCORES | {"p0": 1000})


def test_the_command_line_takes_a_sentinel_url_and_skips_a_dead_sentinel(server):
    server.kill()
    with SentinelGroup(replicas=0, down_after_ms=60_000) as group:
        group.sentinel.client.execute_command("ACL", "SETUSER", "watcher", "on", ">hunter2", "+@all")
        url = group.url.replace("//", f"//{HOST}:{server.port},")
        url += "/2?sentinel_username=watcher&sentinel_password=hunter2"
        created = run_cli("create", "arena", "--redis", url)
        assert "redis+sentinel://" in created.stderr and "hunter2" not in created.stderr
        assert json.loads(run_cli("submit", "arena", "ada", 7, "--json", "--redis", url).stdout)["rank"] == 1
        assert list(group.primary.client.info("keyspace")) == ["db2"]
        with pytest.raises(cutline.UnsuitableServer, match=r"redis\+sentinel://"):
            cutline.connect(group.sentinel.url)


def test_sentinel_and_its_servers_are_reached_over_tls(connect):
    with TlsServer() as primary:
        tls = dict.fromkeys(("tls-cert-file", "tls-key-file"), primary.data_directory / "server.pem")
        tls |= {"tls-ca-cert-file": primary.ca_path, "tls-replication": "yes", "tls-auth-clients": "no"}
        with RedisServer() as sentinel:
            watch = ("monitor", "boards", HOST, primary.port, 1)
            sentinel.settings = {"bind": HOST, "tls-port": sentinel.port, **tls, "sentinel": watch}
            sentinel.restart()
            url = f"rediss+sentinel://{HOST}:{sentinel.port}/boards?{urlsplit(primary.url).query}"
            assert connect(url).create_board("arena").submit("ada", 1).rank == 1


def test_reads_under_sentinel_use_a_replica_and_fall_back_to_the_primary(connect):
    with SentinelGroup(down_after_ms=60_000) as group:
        load_board(group.url)
        board = connect(group.url, read_only=True, replicas=True).board("sums")
        before = group.primary.count_calls("evalsha")
        assert_reads_work(board)
        assert group.primary.count_calls("evalsha") == before
        group.replicas[0].kill()
        assert_reads_work(board)


@pytest.mark.parametrize("binary", [get_redis_binary, get_redis70_binary])
@pytest.mark.slow
def test_reads_in_a_cluster_use_replicas_and_fall_back_to_the_primary(binary):
    with LocalCluster({"cluster-node-timeout": 4000}, replicas=1, binary=binary()) as cluster:
        load_board(cluster.url)
        cluster.wait_until_replicated()
        with cutline.connect(cluster.url, read_only=True, replicas=True) as db:
            before = [node.count_calls("evalsha") for node in cluster.primaries]
            board = db.board("sums")
            assert_reads_work(board)
            assert [node.count_calls("evalsha") for node in cluster.primaries] == before
            cluster.nodes[-1].kill()
            assert_reads_work(board)


@pytest.mark.slow
def test_a_replica_does_not_answer_from_what_is_left_of_a_moving_slot():
    with LocalCluster({"cluster-node-timeout": 4000}, primaries=2, replicas=1) as cluster:
        load_board(cluster.url)
        cluster.wait_until_replicated()
        with cutline.connect(cluster.url, read_only=True, replicas=True, timeout=0.6) as db:
            board = db.board("sums")
            slot = get_backend(board).handle.shards[0].slot
            (target,) = set(cluster.primaries) - {cluster.get_slot_owner(slot)}

            def read():
                with pytest.raises(cutline.Unavailable, match="slot is being moved"):
                    board.standings(list(SCORES))

            cluster.move_slot(slot, target, keys_per_step=4, between_steps=read)
            assert_reads_work(board)


def test_a_read_only_connection_never_writes(connect, server):
    writable = connect(server.url).create_board("sums", **BOARD_OPTIONS, exact=5)
    writable.submit_many(SCORES)
    db = connect(server.url, read_only=True)
    board = db.board("sums")
    assert_reads_work(board)
    writable.configure(exact=100)
    before = server.client.info("persistence")["rdb_changes_since_last_save"]
    with pytest.raises(cutline.RefillPending):
        board.top(100)
    for write in (
        lambda: board.submit("ada", 1),
        lambda: board.remove("p1"),
        lambda: board.submit_many(SCORES),
        lambda: board.ban("p1"),
        lambda: board.configure(exact=7),
        lambda: board.audit(repair=True),
        board.promote,
        lambda: db.create_board("new"),
        lambda: db.drop_board("sums"),
        lambda: db.set_profile("ada", {"name": "Ada"}),
        lambda: db.erase("p1"),
    ):
        with pytest.raises((cutline.ReadOnly, cutline.BatchError), match="read-only"):
            write()
    assert server.client.info("persistence")["rdb_changes_since_last_save"] == before


def test_a_name_that_moves_to_the_new_primary_is_followed(connect, server, proxy):
    """As on managed services, where the old primary stays up as a replica and keeps its connections."""
    board = connect(proxy.url).create_board("sums", **BOARD_OPTIONS)
    board.submit("ada", 10)
    with RedisServer({"replicaof": (HOST, server.port)}) as successor:
        successor.wait_until_synced()
        successor.client.replicaof("NO", "ONE")
        server.client.replicaof(HOST, successor.port)
        wait_until(lambda: server.client.info("replication")["master_link_status"] == "up")
        proxy.upstream = (HOST, successor.port)
        assert board.submit("ada", 5).score == 15
