"""A client computes ranks from its cached summary and log, and the results are never stale."""

import random
from itertools import count

import numpy as np
import pytest

import cutline
from cutline.client.backend import get_backend
from cutline.storage.scripts import COMPACT_LOG
from cutline.transport import cache
from support.fault_injection import FaultInjector, SimulatedKill
from support.model import assert_monotonic
from support.servers import LocalCluster, SentinelGroup

OPTIONS = {"exact": 10, "keep": "latest"}


def generate_scores(seed, players=600, first=0):
    rng = random.Random(seed)
    return {str(n): rng.randrange(10**6) / 4 for n in range(first, first + players)}


def assert_counts_match(board, scores):
    """Assert the counts from plain commands and from a script, for players and for bare scores."""
    ranked = np.sort(list(scores.values()))
    players = list(scores)[:: 1 + len(scores) // 100]
    rows = [board.standing(players[0]), *board.standings(players)]
    assert [row.score for row in rows[1:]] == [scores[player] for player in players]
    assert_monotonic(rows)
    for row in [*rows, board.standing_of(ranked[len(ranked) // 3] + 0.1), board.standing_of(ranked[-3])]:
        not_worse_count = len(ranked) - ranked.searchsorted(row.score)
        assert row.total == len(ranked)
        assert row.top_percent_low <= 100 * not_worse_count / len(ranked) <= row.top_percent_high


def write_scores(board, scores, changes):
    board.submit_many(changes)
    scores |= changes


def find_key(client, suffix):
    (key,) = client.keys(f"*:all:{suffix}")
    return key


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.slow
def test_a_warm_reader_sees_each_write_across_compactions(db, connect, default_url, prefix, shards):
    board, scores = db.create_board("arena", shards=shards, **OPTIONS), {}
    write_scores(board, scores, generate_scores(0, 20_000))
    reader = connect(default_url, prefix=prefix, read_only=True).board("arena")
    for seed, players in enumerate([1, 1, 7, 300, 1, 5000, 2, 20_000, 1], 1):
        assert_counts_match(reader, scores)
        write_scores(board, scores, generate_scores(seed, players))
        board.remove(scores.popitem()[0])
    assert_counts_match(reader, scores)


@pytest.mark.slow
def test_clients_of_any_history_agree_on_an_idle_board(db, default_url, prefix):
    board = db.create_board("arena", **OPTIONS)
    with (
        cutline.connect(default_url, prefix=prefix) as one,
        cutline.connect(default_url, prefix=prefix) as two,
    ):
        for seed in range(30):
            board.submit_many(generate_scores(seed, 1500, first=seed * 700))
            board.submit(0, seed)
            one.board("arena").standing(0)
        answers = [database.board("arena").standings(range(0, 21_000, 7)) for database in (db, one, two)]
    assert answers[0] == answers[1] == answers[2]
    assert any(row.top_percent_low < row.top_percent_high for row in answers[0])


@pytest.mark.parametrize("whole_board", [False, True])
def test_a_warm_reader_notices_that_all_was_dropped_and_recreated(db, default_url, prefix, whole_board):
    board = db.create_board("arena", **OPTIONS)
    with cutline.connect(default_url, prefix=prefix) as other:
        reader = other.board("arena")
        for seed in range(3):
            # The same number of changes each time, so that the log has the length that the reader knows.
            board.submit_many(scores := generate_scores(seed, 50))
            if whole_board and seed:
                with pytest.raises(cutline.BoardNotFound):
                    reader.standing(0)
                reader = other.board("arena")
            assert_counts_match(reader, scores)
            if whole_board:
                db.drop_board("arena")
                board = db.create_board("arena", **OPTIONS)
            else:
                board.period("all").drop()


@pytest.mark.parametrize("later_writes", [1, 2])
@pytest.mark.slow
def test_a_failover_that_loses_the_end_of_the_log(later_writes):
    with SentinelGroup(down_after_ms=500) as group, cutline.connect(group.url, timeout=60) as db:
        board, scores = db.create_board("arena", **OPTIONS), {}
        write_scores(board, scores, generate_scores(0, 50))
        last = min(scores, key=scores.get)
        old, (replica,) = group.primary, group.replicas
        old.client.set("synced", 1)
        assert old.client.wait(1, 10_000) == 1
        old.client.execute_command("ACL", "SETUSER", "default", "-psync", "-sync")
        old.client.client_kill_filter(_type="replica")
        with cutline.connect(group.url, timeout=60) as other:
            reader = other.board("arena")
            board.submit(last, 100)
            assert_counts_match(reader, scores | {last: 100})
            length = old.client.strlen(find_key(old.client, "log"))
            group.kill_primary()
            for n in range(later_writes):
                write_scores(board, scores, {last: 5 + n})
            # Different entries now occupy the log offsets that the reader has cached.
            grown = replica.client.strlen(find_key(replica.client, "log")) - length
            assert grown == 0 if later_writes == 1 else grown > 0
            assert_counts_match(reader, scores)


@pytest.mark.slow
def test_a_warm_reader_follows_a_slot_that_moves():
    with LocalCluster() as cluster, cutline.connect(cluster.url) as db, cutline.connect(cluster.url) as other:
        board, scores = db.create_board("arena", **OPTIONS), {}
        write_scores(board, scores, generate_scores(0))
        reader, slot = other.board("arena"), get_backend(board).handle.shards[0].slot
        for seed in (1, 2):
            assert_counts_match(reader, scores)
            cluster.move_slot(
                slot, next(n for n in cluster.primaries if n is not cluster.get_slot_owner(slot))
            )
            write_scores(board, scores, generate_scores(seed, 5))
        assert_counts_match(reader, scores)


@pytest.mark.parametrize("delivered", [0, 1])
def test_writers_killed_during_compaction_lose_nothing_and_the_log_stays_short(server, delivered):
    with cutline.connect(server.url) as db:
        board, scores = db.create_board("arena", **OPTIONS), {}
        write_scores(board, scores, generate_scores(0))
        deaths = 0
        for seed in count(1):
            changes = generate_scores(seed, 40)
            scores |= changes
            with cutline.connect(server.url) as killed_db:
                FaultInjector(killed_db).kill(COMPACT_LOG.digest, delivered)
                try:
                    killed_db.board("arena").submit_many(changes)
                except SimulatedKill:
                    deaths += 1
            assert_counts_match(board, scores)
            if deaths == 3:
                break
        for seed in range(100, 140):
            write_scores(board, scores, generate_scores(seed, 40))
            assert seed < 105 or server.client.strlen(find_key(server.client, "log")) < 4096
        assert_counts_match(board, scores)
        assert board.audit().ok


def test_two_clients_that_compact_the_same_log_count_it_once(server):
    with cutline.connect(server.url) as db, cutline.connect(server.url) as slow:
        board, scores = db.create_board("arena", **OPTIONS), generate_scores(0)
        board.submit_many(scores)
        concurrent_scores = generate_scores(2, 600)
        FaultInjector(slow).run_before(COMPACT_LOG.digest, lambda: board.submit_many(concurrent_scores))
        slow.board("arena").submit_many(others := generate_scores(1, 400, first=1000))
        assert_counts_match(board, concurrent_scores | others)
        assert board.audit().ok


def test_a_warm_read_runs_no_script_and_a_write_reads_no_clock(server):
    with cutline.connect(server.url) as db:
        board = db.create_board("arena", **OPTIONS)
        board.submit_many((n, n) for n in range(60))
        board.submit(5, 6)
        server.client.config_resetstat()
        board.standing(5), board.standings(range(30)), board.standing_of(7), board.count_between(3, 9)
        board.page(3, board.page(3).cursor)
        assert server.count_calls("evalsha") + server.count_calls("eval") == 0
        board.submit(5, 7)
        assert (server.count_calls("evalsha"), server.count_calls("time")) == (1, 0)


def test_a_reader_goes_back_to_plain_commands_when_the_board_outgrows_its_tier(server):
    with cutline.connect(server.url) as db, cutline.connect(server.url) as other:
        board = db.create_board("arena", **OPTIONS)
        board.submit_many((n, n) for n in range(10))
        reader = other.board("arena")
        assert reader.count() == len(reader.standings(range(10)))
        board.submit_many((n, n) for n in range(10, 100))
        for _ in range(3):
            reader.standings(range(20))
        server.client.config_resetstat()
        reader.standing(5), reader.standing_of(5)
        assert server.count_calls("evalsha") == 0


@pytest.mark.slow
def test_a_changed_score_replicates_at_most_600_bytes():
    with SentinelGroup(modules=True) as group, cutline.connect(group.primary.url) as db:
        board, client = db.create_board("arena", exact=100, keep="latest"), group.primary.client
        board.submit_many(generate_scores(0, 70_000))
        # Enough rows for a compaction, whose summary also counts towards the limit.
        changes, before = generate_scores(1, 4500), client.info("replication")["master_repl_offset"]
        for player, score in changes.items():
            board.submit(player, score, standing=False)
        assert (client.info("replication")["master_repl_offset"] - before) / len(changes) <= 600


def test_a_client_keeps_no_more_than_its_limit(db, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 500_000)
    boards = {db.create_board(f"b{n}", **OPTIONS): generate_scores(n) for n in range(8)}
    for board, scores in boards.items():
        board.submit_many(scores)
    for board, scores in [*boards.items()] * 2:
        assert_counts_match(board, scores)
        assert 0 < len(get_backend(db).session.cache.entries) <= 3
