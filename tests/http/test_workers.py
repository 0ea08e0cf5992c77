"""A service with several worker processes. Each request has a new connection, to reach both workers."""

import json
import os
import signal

import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families

import cutline
from cutline.storage.keys import CatalogKeys
from support.servers import wait_until
from support.servers.api import ApiServer, assert_problem

PREFIX = "workers"


@pytest.fixture(scope="module")
def two_worker_api(cluster_url):
    flags = "--workers", 2, "--timeout", 20, "--write-rate", "20/3600", "--allow-host", "scores.test"
    with (
        ApiServer(*flags, redis_url=cluster_url, prefix=PREFIX) as api,
        cutline.connect(cluster_url, prefix=PREFIX) as db,
    ):
        api.db = db
        api.http.headers.update({"connection": "close", "host": "scores.test"})

        wait_until(lambda: len(get_worker_pids(api)) == 2, "the second worker")
        yield api


def get_worker_pids(api):
    """Return the ids of the workers that have served a request, from the names of their metrics files."""
    api.is_listening()
    files = [file for file in api.directory.glob("*/histogram_*") if b"healthz" in file.read_bytes()]
    return [int(file.stem.removeprefix("histogram_")) for file in files]


def read_samples(api, name, **labels):
    families = text_string_to_metric_families(api.http.get("/metrics").text)
    all_samples = [sample for family in families for sample in family.samples]
    return [
        sample.value
        for sample in all_samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]


def test_every_worker_accepts_the_generated_key_and_an_allowed_host(two_worker_api):
    for _ in range(20):
        assert two_worker_api.http.get("/v1/bans").status_code == 200
        assert two_worker_api.request_without_key("GET", "/v1/bans").status_code == 401
        assert two_worker_api.request_without_key("GET", "/v1/boards").status_code == 200


def test_a_players_write_rate_is_shared_by_the_workers(two_worker_api, name, path):
    board = two_worker_api.db.create_board(name, keep="sum")
    replies = [
        two_worker_api.http.post(f"{path}/scores", json={"player": "ada", "score": 1}) for _ in range(25)
    ]
    assert [reply.status_code for reply in replies] == [200] * 20 + [429] * 5
    assert_problem(replies[-1], 429, "rate_limited", "player")
    assert 3000 < int(replies[-1].headers["retry-after"]) <= 3600
    assert_problem(
        two_worker_api.http.put(f"{path}/players/ada", json={"score": 0}), 429, "rate_limited", "player"
    )

    rows = [{"player": player, "score": 1} for player in ["ada", *["bo"] * 21]]
    batch = two_worker_api.http.post(f"{path}/scores/batch", json={"scores": rows})
    assert [
        row["index"] for row in assert_problem(batch, 429, "rate_limited", "scores[0].player")["refused"]
    ] == [
        0,
        21,
    ]
    assert [row.score for row in board.standings(["ada", "bo"])] == [20, 20]


def test_counts_add_up_over_the_workers(two_worker_api, name, path):
    two_worker_api.db.create_board(name, shards=1).submit("ada", 1)
    for _ in range(40):
        two_worker_api.http.get(f"{path}/standing?player=ada")
    route = "/v1/boards/{board}/standing"
    for _ in range(4):
        assert read_samples(
            two_worker_api, "cutline_http_request_duration_seconds_count", route=route, status="200"
        ) == [40]
        assert read_samples(two_worker_api, "cutline_shard_calls_total", board=name, shard="0") == [40]


def test_gauges_report_each_shard_and_server(two_worker_api, name):
    board = two_worker_api.db.create_board(name, shards=2, exact=10, journal=True)
    board.submit_many((i, i) for i in range(2000))
    board.promote()
    info = board.info()
    assert sum(read_samples(two_worker_api, "cutline_shard_journal_backlog", board=name)) == 2000
    assert read_samples(two_worker_api, "cutline_shard_reserve_players", board=name) == [
        shard.reserve for shard in info.shards
    ]
    assert read_samples(two_worker_api, "cutline_bounds_width_percent", board=name) == [
        info.bounds_width_percent
    ]
    assert read_samples(two_worker_api, "cutline_redis_up") == [1]
    for gauge in ("cutline_redis_memory_bytes", "cutline_redis_fragmentation_ratio"):
        assert [value > 0 for value in read_samples(two_worker_api, gauge)] == [True] * 3


def test_a_board_that_cannot_be_opened_does_not_hide_the_others(two_worker_api, name, cluster_url):
    two_worker_api.db.create_board(name).submit("ada", 1)
    catalog = CatalogKeys(PREFIX.encode()).boards
    with redis.RedisCluster.from_url(cluster_url) as client:
        newer = json.loads(client.hget(catalog, name)) | {"format": 99}
        client.hset(catalog, "a newer board", json.dumps(newer))
        try:
            with pytest.raises(cutline.FormatError):
                two_worker_api.db.board("a newer board")
            assert read_samples(two_worker_api, "cutline_players", board=name) == [1]
        finally:
            client.hdel(catalog, "a newer board")


@pytest.mark.slow
def test_the_promoter_runs_in_the_background(default_url, prefix, db):
    board = db.create_board("arena", exact=10)
    board.submit_many((i, i) for i in range(2000))
    with ApiServer(redis_url=default_url, prefix=prefix):
        board.configure(exact=1000)
        wait_until(lambda: board.info().shards[0].tier >= 1000, "the refill")


@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_its_counts_are_kept(plain_url):
    with ApiServer(redis_url=plain_url) as api:
        api.http.get("/openapi.json")
        (worker,) = get_worker_pids(api)
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda: len(get_worker_pids(api)) == 2, "a new worker")
        assert read_samples(api, "cutline_http_request_duration_seconds_count", route="/openapi.json") == [1]
