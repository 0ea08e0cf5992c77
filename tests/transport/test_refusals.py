"""Servers that cannot accept a write, or whose configuration is unsafe for a board."""

import json

import pytest
import redis

import cutline
from support.servers import RedisServer
from support.workload import BOARD_OPTIONS, assert_board_matches


def dump_keys(server):
    raw = redis.from_url(server.url)
    return {key: raw.dump(key) for key in raw.scan_iter(count=1000)}


@pytest.mark.parametrize("modules", [False, True], ids=["plain", "modules"])
def test_a_full_server_refuses_a_write_atomically(connect, modules):
    with RedisServer(modules=modules) as server:
        board = connect(server.url).create_board("sums", **BOARD_OPTIONS, exact=5, periods=["all", "daily"])
        scores = {f"p{n}": n for n in range(300)}
        board.submit_many(scores)
        server.client.config_set("maxmemory", 1)
        server.client.script_flush()
        before = dump_keys(server)
        with pytest.raises(cutline.ServerFull, match="maxmemory"):
            board.submit("p0", 1000)
        with pytest.raises(cutline.BatchError) as caught:
            board.submit_many(scores)
        assert isinstance(caught.value.__cause__, cutline.ServerFull)
        assert (caught.value.applied, caught.value.also_applied, caught.value.unknown) == (0, [], [])
        assert dump_keys(server) == before
        assert board.remove("p1") and scores.pop("p1")
        assert_board_matches(board, scores)


def test_a_batch_that_fills_the_server_says_which_rows_it_applied(server):
    with cutline.connect(server.url) as db:
        board = db.create_board("sums", **BOARD_OPTIONS, exact=100, shards=2)
        board.submit("first", 1)
        server.client.config_set("maxmemory", server.client.info("memory")["used_memory"] + 1_000_000)
        with pytest.raises(cutline.BatchError) as caught:
            board.submit_many((f"{n:060}", n) for n in range(1_000_000))
        applied = [*range(caught.value.applied), *caught.value.also_applied]
        assert applied and isinstance(caught.value.__cause__, cutline.ServerFull)
        server.client.config_set("maxmemory", 0)
        assert_board_matches(board, {"first": 1, **{f"{n:060}": n for n in applied}})


def test_a_full_server_can_still_be_connected_to_and_emptied(server):
    with cutline.connect(server.url) as db:
        db.create_board("arena").submit_many((n, n) for n in range(500))
    server.client.config_set("maxmemory", 1)
    with cutline.connect(server.url) as db:
        db.drop_board("arena")
    assert server.client.dbsize() == 0


@pytest.mark.parametrize("policy", ["allkeys-lru", "allkeys-lfu", "allkeys-random"])
def test_a_policy_that_could_evict_a_board_is_refused(connect, server, policy):
    server.client.config_set("maxmemory-policy", policy)
    with pytest.raises(cutline.UnsuitableServer, match=f"{policy}.*Set maxmemory-policy to noeviction"):
        connect(server.url)


def test_a_volatile_policy_finds_nothing_to_evict(server):
    server.client.config_set("maxmemory-policy", "volatile-lru")
    with cutline.connect(server.url) as db:
        board = db.create_board("arena", exact=5, periods=["all", "daily"], retain=1)
        board.submit_many((n, n) for n in range(200))
        board.submit("ada", 1, idempotency_key="once")
        keys = server.client.dbsize()
        server.client.config_set("maxmemory", 1)
        with pytest.raises(cutline.ServerFull):
            board.submit("bo", 1)
        assert server.client.dbsize() == keys


def test_a_missing_module_is_a_clear_error(connect, server):
    with pytest.raises(cutline.UnsuitableServer, match="lacks the RedisBloom module"):
        connect(server.url).create_board("arena", sketches=["bands", "tdigest"])
    assert server.client.dbsize() == 0


def test_a_board_that_uses_the_module_does_not_open_without_it(connect):
    with RedisServer(modules=True, durable=True) as server:
        connect(server.url).create_board("arena").submit("ada", 1)
        del server.settings["loadmodule"]
        server.restart()
        with pytest.raises(cutline.UnsuitableServer, match="lacks the RedisBloom module"):
            connect(server.url).board("arena")


def test_a_newer_format_is_a_clear_error_and_is_not_modified(connect, server):
    db = connect(server.url)
    db.create_board("arena").submit("ada", 1)
    catalog = "cutline:{catalog}boards"
    stored = json.loads(server.client.hget(catalog, "arena"))
    server.client.hset(catalog, "arena", json.dumps({**stored, "format": 99, "options": "anything"}))
    before = dump_keys(server)
    for call in (db.board, db.create_board, db.drop_board):
        with pytest.raises(cutline.FormatError, match=r"format 99.*Upgrade"):
            call("arena")
    assert dump_keys(server) == before
