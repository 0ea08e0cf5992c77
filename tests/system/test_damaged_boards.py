"""Recovery from damaged data and failovers, and servers that restrict commands."""

import json
import re
import time
from datetime import UTC, datetime

import pytest
import redis

import cutline
from cutline.client.backend import get_backend
from cutline.storage.linker import LUA_DIRECTORY
from cutline.transport.permissions import SCRIPT_COMMANDS
from support.servers import RedisServer, SentinelGroup, wait_until
from support.workload import run_cli


@pytest.mark.parametrize(
    ("players", "change"),
    [
        (20_000, lambda board: board.configure(exact="all")),
        (20_000, lambda board: [board.remove(n) for n in range(19_999, 9_999, -1)]),
        (2_100, lambda board: board.audit(repair=True)),
        (12_000, lambda board: board.audit(repair=True)),
    ],
)
@pytest.mark.slow
def test_the_promoter_ends_when_the_tier_contains_every_player(db, players, change):
    board = db.create_board("arena")
    board.submit_many((n, n) for n in range(players))
    change(board)
    board.promote()
    assert (board.promote(), board.info().shards[0].due, board.audit().ok) == (0, None, True)


def test_a_damaged_board_is_named_and_blocks_no_other(server):
    with cutline.connect(server.url) as db, redis.Redis.from_url(server.url) as raw:
        boards = [db.create_board(name, exact=5) for name in "abcde"]
        for board in boards:
            board.submit_many((n, n) for n in range(200))
            board.configure(exact=500)
        lost, garbled, miscounted = (get_backend(board).handle.shards[0] for board in boards[:3])
        raw.delete(lost.revision_key)
        raw.set(garbled.get_period_shard("all").state_key, "?")
        raw.setrange(miscounted.get_period_shard("all").state_key, 2, (300).to_bytes(4, "little"))
        raw.hset("cutline:{catalog}boards", "d", "{")
        with pytest.raises(cutline.FormatError, match="'a' has lost its keys"):
            db.promote()
        assert boards[4].info().shards[0].tier == 200
        with pytest.raises(cutline.FormatError, match="more players than it has records"):
            boards[2].promote()
        assert boards[2].audit(repair=True).ok and boards[2].count() == 200


@pytest.mark.parametrize("kept", [True, False], ids=["definition kept", "revision only"])
@pytest.mark.slow
def test_a_configure_that_the_catalog_has_lost_is_detected_and_restored(server, connect, kept):
    board = connect(server.url).create_board("arena", shards=3)
    before = server.client.hget("cutline:{catalog}boards", "arena")
    board.configure(max_score=50)
    server.client.hset("cutline:{catalog}boards", "arena", before)
    for key in () if kept else server.client.keys("*:marks"):
        server.client.delete(key)

    def run_doctor():
        findings = json.loads(run_cli("doctor", "--json", "--redis", server.url).stdout)
        return [finding["level"] for finding in findings if finding["check"] == "boards"]

    assert run_doctor() == ["fail"]
    fresh = connect(server.url).board("arena")
    assert fresh.submit("a", 1).total == board.submit("a", 2).total == 1
    assert fresh.options.max_score == board.options.max_score == (50 if kept else None)
    assert run_doctor() == ["ok"]


def test_a_full_server_still_lists_a_top_that_needs_a_refill(server, connect):
    board = connect(server.url).create_board("arena", exact=5)
    board.submit_many((n, n) for n in range(2000))
    board.configure(exact=100)
    server.client.config_set("maxmemory", 1)
    assert [row.score for row in board.top(100)] == list(range(1999, 1899, -1))


def test_a_write_under_a_fast_clock_leaves_no_timestamp_in_the_future(db, monkeypatch):
    board, real = db.create_board("arena", keep="latest", shards=3), time.time_ns
    with monkeypatch.context() as fast:
        fast.setattr(time, "time_ns", lambda: real() + 86_400 * 10**9)
        board.submit("early", 1)
    board.submit("a", 1)
    time.sleep(0.05)
    assert [board.submit(player, 2, at=datetime.now(UTC)).score for player in ("early", "a")] == [2, 2]


@pytest.mark.parametrize("next_call", ["write", "promote"])
@pytest.mark.slow
def test_expired_idempotency_keys_are_deleted_once_keyed_writes_have_stopped(server, next_call):
    with cutline.connect(server.url) as db:
        board = db.create_board("arena", idempotency_window=1)
        board.submit_many(cutline.Entry(n, 1, idempotency_key="k") for n in range(2500))
        run_call = board.promote if next_call == "promote" else lambda: board.submit("plain", 1)
        assert server.client.keys("*:idempotency")
        wait_until(lambda: (run_call(), not server.client.keys("*:idempotency"))[1], "the keys to go")


@pytest.mark.slow
def test_a_reader_follows_a_sentinel_failover(connect):
    with SentinelGroup() as group:
        writer = connect(group.url, wait_replicas=1).create_board("arena")
        writer.submit("a", 1)
        reader, old = connect(group.url, read_only=True).board("arena"), group.primary
        assert reader.standing("a").score == 1
        group.kill_primary()
        # The server restarts without its data, and still configured as the primary.
        old.start()
        connect(group.url).board("arena").submit("a", 2)
        assert reader.standing("a").score == 2


def test_a_new_connection_does_not_read_from_a_demoted_primary(connect, monkeypatch):
    monkeypatch.setattr("cutline.transport.nodes._SENTINEL_REFRESH_S", 3600)
    with SentinelGroup() as group:
        connect(group.url, wait_replicas=1).create_board("arena").submit("a", 1)
        reading, old = connect(group.url, read_only=True), group.primary
        reader = reading.board("arena")
        reading.close()
        group.sentinel.client.execute_command("SENTINEL", "FAILOVER", group.name)
        wait_until(lambda: group.primary is not old, "the failover")
        old.client.config_set("masterauth", "wrong")
        old.client.replicaof("127.0.0.1", old.reserve_port())
        connect(group.url).board("arena").submit("a", 2)
        assert reader.standing("a").score == 2


def test_a_server_that_blocks_command_is_no_obstacle():
    with RedisServer({"rename-command": ("COMMAND", "")}) as server:
        with cutline.connect(server.url) as db:
            assert db.create_board("arena").submit("a", 1).rank == 1
        assert run_cli("doctor", "--redis", server.url).returncode == 0
        limited = cutline.connect(server.add_user("u", "p", "-zadd"))
        with limited, pytest.raises(cutline.UnsuitableServer, match="ZADD"):
            limited.board("arena").submit("b", 1)


def test_a_user_who_cannot_run_the_permission_check_is_told_so(server):
    url = server.add_user("u", "p", "-eval")
    with pytest.raises(cutline.UnsuitableServer, match="eval"):
        cutline.connect(url)
    assert "fail    permissions" in run_cli("doctor", "--redis", url).stdout


def test_the_permission_check_knows_every_command_of_the_scripts(stack_url):
    source = "".join(path.read_text() for path in LUA_DIRECTORY.rglob("*.lua"))
    calls = " ".join(re.findall(r'\bp?call\((?:[^,()]*and )?"[A-Z.]+"(?: or "[A-Z.]+")?', source))
    assert set(re.findall(r'"([A-Z.]+)"', calls)) - {"PUBLISH"} == SCRIPT_COMMANDS.keys()
    with redis.Redis.from_url(stack_url, protocol=2) as raw:
        command_info = raw.execute_command("COMMAND", "INFO", *SCRIPT_COMMANDS)
    assert all(
        arguments >= abs(command_info[verb.lower() if verb.lower() in command_info else verb]["arity"])
        for verb, arguments in SCRIPT_COMMANDS.items()
    )


@pytest.mark.parametrize("rules", [[], ["-config"]])
def test_wait_aof_is_refused_where_the_file_is_never_synced(rules):
    with RedisServer({"appendonly": "yes", "appendfsync": "no"}) as server:
        url = server.add_user("u", "p", *rules)
        with pytest.raises(cutline.UnsuitableServer, match="appendfsync"):
            cutline.connect(url, wait_aof=True, timeout=2)
        server.client.config_set("appendfsync", "always")
        cutline.connect(url, wait_aof=True).close()
        assert server.client.dbsize() == 0


def test_doctor_asks_for_one_setting_at_a_time(server):
    run_cli("doctor", "--redis", server.url)
    assert server.count_calls("config|get") == 3
