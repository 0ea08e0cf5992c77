"""Reads with `max_age`, from the cached CDF that clients share."""

import threading
import time

import numpy as np
import pytest

import cutline
from cutline.ops.read import cdf_cache
from support.fault_injection import FaultInjector, SimulatedKill

SCORES = np.random.default_rng(3).lognormal(6, 1, 30_000).round(1)


class Clock:
    """The monotonic clock of the CDF cache, which a test can advance."""

    ahead_s = 0

    def monotonic(self):
        return time.monotonic() + self.ahead_s


@pytest.fixture
def advance_time(server, monkeypatch):
    monkeypatch.setattr(cdf_cache, "time", clock := Clock())

    def advance(seconds):
        clock.ahead_s += seconds
        for key in server.client.keys("*:outline*"):
            server.client.pexpire(key, server.client.pttl(key) - seconds * 1000)

    return advance


@pytest.fixture
def board(server):
    with cutline.connect(server.url) as db:
        board = db.create_board("arena", shards=4, exact=100, keep="latest")
        board.submit_many(list(enumerate(SCORES.tolist())))
        yield board


def measure_bytes_sent(server, call):
    before = server.client.info("stats")["total_net_output_bytes"]
    call()
    for thread in threading.enumerate():
        if thread.name == "cutline":
            thread.join()
    return server.client.info("stats")["total_net_output_bytes"] - before


def test_bounds_hold_and_are_tight_and_a_read_is_one_command(board, server):
    ranked = np.sort(SCORES)
    for row in board.standings(range(0, 30_000, 11), max_age=60):
        assert (
            row.top_percent_low
            <= 100 * (30_000 - ranked.searchsorted(row.score)) / 30_000
            <= row.top_percent_high
        )
        assert (row.top_percent_high - row.top_percent_low) * 300 <= 4 * 64
        assert 0 <= row.age <= 60 and not row.exact
    server.client.config_resetstat()
    board.standing(7, max_age=60)
    assert set(server.client.info("commandstats")) == {"cmdstat_mget", "cmdstat_config|resetstat"}


def test_a_connection_can_set_a_default_max_age(board, server, connect):
    cached = connect(server.url, max_age=60).board("arena")
    assert None not in (cached.standing(7).age, cached.submit(7, 5).age, cached.standing_of(5).age)
    board.submit("new", 5)
    assert (cached.standing(7).total, cached.standing(7, max_age=0).total) == (30_000, 30_001)


@pytest.mark.parametrize("read_only", [False, True])
def test_one_client_builds_the_cdf_for_all(board, server, connect, read_only):
    first = board.standing(7, max_age=60)
    other = connect(server.url, read_only=read_only).board("arena")
    server.client.config_resetstat()
    assert other.standing(7, max_age=60).top_percent == first.top_percent
    assert server.count_calls("zrange") == 0


def test_a_reader_that_may_not_publish_builds_its_own_cdf(board, server, connect):
    assert connect(server.url, read_only=True).board("arena").standing(7, max_age=60).total == 30_000
    assert server.client.keys("*:outline*") == []


def test_a_refresh_that_finds_no_change_fetches_nothing(board, server, advance_time):
    assert measure_bytes_sent(server, lambda: board.standing(7, max_age=60)) > 100_000
    advance_time(61)
    assert measure_bytes_sent(server, lambda: board.standing(7, max_age=60)) < 5000
    assert board.standing(7, max_age=60).age < 30


def test_the_cdf_is_refreshed_early_and_never_too_old(board, server, advance_time):
    board.standing(7, max_age=60)
    board.submit("one", 5)
    advance_time(40)
    answers = []
    measure_bytes_sent(server, lambda: answers.append(board.standing(7, max_age=60)))
    assert (answers[0].total, board.standing(7, max_age=60).total) == (30_000, 30_001)
    board.submit("two", 5)
    advance_time(61)
    assert board.standing(7, max_age=60).total == 30_002


def test_a_client_killed_while_building_the_cdf_blocks_no_other(board, server):
    with cutline.connect(server.url) as killed_db, pytest.raises(SimulatedKill):
        FaultInjector(killed_db).kill(b"ZRANGE")
        killed_db.board("arena").standing(7, max_age=60)
    assert server.client.keys("*:outline:claim")
    assert board.standing(7, max_age=0.2).total == 30_000


def test_players_added_since_the_cdf_do_not_inflate_a_writes_standing(server):
    with cutline.connect(server.url, max_age=60) as db:
        board = db.create_board("young", shards=2)
        rows = [board.submit(n, -n) for n in range(300)]
    assert {(row.badge, row.top_percent_high) for row in rows} == {(None, 100)}


def test_writes_that_were_lost_and_replaced_count_as_a_change(advance_time, server):
    with cutline.connect(server.url) as db:
        board = db.create_board("arena", shards=2, keep="latest")
        board.submit_many((n, n) for n in range(1000))
        server.client.save()
        board.submit(5, 6)
        assert board.standing_of(100.5, max_age=60).rank == 900
        server.restart()
        board.submit(5, 200)
        advance_time(61)
        assert board.standing_of(100.5, max_age=60).rank == 901


def test_a_client_that_loads_a_shared_cdf_follows_the_options(board, server, advance_time):
    with cutline.connect(server.url) as db:
        readers = [db.board("arena"), db.board("arena")]
        assert [reader.standing_of(10**6, max_age=60).badge for reader in readers] == ["Top 0.1%"] * 2
        board.configure(badges=[33])
        advance_time(61)
        board.standing(7, max_age=60)
        assert [reader.standing_of(10**6, max_age=60).badge for reader in readers] == ["Top 33%"] * 2


def test_a_drop_deletes_the_cached_cdf(board, server):
    board.standing(7, max_age=60)
    board.period("all").drop()
    assert server.client.keys("*:outline*") == []
    assert board.submit("only", 5, max_age=60).total == 1
