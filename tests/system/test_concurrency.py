"""Concurrent writers and promoters, and promoters that are killed."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import cutline
from cutline.client.backend import get_backend
from cutline.ops.core import period_states
from cutline.ops.period_tasks import promoter
from cutline.server import find_module
from cutline.storage import scripts
from support.servers import FaultProxy, RedisServer, wait_until
from support.workload import BOARD_OPTIONS, ConcurrentWriters, assert_board_matches, run_promoter


def test_threads_that_share_a_board_lose_no_increment(db):
    board = db.create_board("sums", **BOARD_OPTIONS, exact=3)

    def add_scores(seed):
        for player in random.Random(seed).sample(range(60), 60):
            board.submit(player, player)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add_scores, range(8)))
    assert_board_matches(board, {str(player): 8 * player for player in range(60)})


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_children_share_neither_connections_nor_identities(db):
    board = db.create_board("sums", **BOARD_OPTIONS)
    board.submit("ada", 1)
    children = []
    for _ in range(3):
        if (child := os.fork()) == 0:
            try:
                for _ in range(30):
                    board.submit("ada", 1)
            finally:
                os._exit(0)
        children.append(child)
    for _ in range(30):
        board.submit("ada", 1)
    for child in children:
        os.waitpid(child, 0)
    assert board.standing("ada").score == 121


def get_refill_cursor(board):
    """Return the scan cursor of the running refill, or None."""
    driver, _, handle = get_backend(board)
    (period_shard,) = period_states.get_period_shards(handle, "all")
    driver.run(promoter.refresh_due_tasks(handle, [period_shard]))
    return period_shard.scan_cursor if period_shard.due_task == b"refill" else None


@pytest.mark.parametrize("modules", [False, True], ids=["plain", "modules"])
@pytest.mark.slow
def test_promoters_killed_mid_refill_leave_the_board_consistent(modules):
    with (
        RedisServer(modules=modules) as server,
        FaultProxy(server.url) as proxy,
        cutline.connect(server.url) as db,
    ):
        board = db.create_board("sums", **BOARD_OPTIONS, exact=20)
        scores = {f"old-{n}": n * 7919 % 500 for n in range(30_000)}
        board.submit_many(scores)
        board.promote()
        for exact in (60, 150):
            board.configure(exact=exact)
            # The promoter's second step runs but gets no reply, so the scan is half done at the kill.
            dropped = proxy.dropped
            server.client.script_load(scripts.maintenance.PROMOTE.source)
            proxy.drop_replies(1, matching=scripts.maintenance.PROMOTE.digest, skip=1, disconnect=False)
            with run_promoter(proxy.url, "--timeout", "300"):
                wait_until(lambda dropped=dropped: proxy.dropped > dropped, "the promoter's second step")
            assert get_refill_cursor(board) > 0

            best = sorted(scores, key=scores.get, reverse=True)[:5]
            for standing in board.standings(best):
                true_rank = 1 + sum(score > standing.score for score in scores.values())
                assert standing.rank_low <= true_rank <= standing.rank_high
            with (
                run_promoter(server.url),
                ConcurrentWriters(server.url, "sums", seed=exact, scores=scores) as load,
            ):
                load.wait_for_progress(15)
            scores = load.scores
            assert_board_matches(board, scores)
            board.promote()


def test_repair_rebuilds_a_lost_tier_and_sketches_from_the_records():
    with RedisServer(modules=bool(find_module())) as server, cutline.connect(server.url) as db:
        board = db.create_board("sums", **BOARD_OPTIONS, exact=20, shards=2)
        scores = {f"old-{n}": n * 7919 % 500 for n in range(3000)}
        board.submit_many(scores)
        for name in ("tier", "bands", "sample", "added", "tied"):
            for key in server.client.keys(f"*:all:{name}"):
                server.client.delete(key)
        assert not board.audit().ok
        assert board.audit(repair=True).ok
        assert_board_matches(board, scores)


@pytest.mark.slow
def test_a_repair_beside_live_writes_loses_none_of_them(default_url, prefix, db):
    board = db.create_board("sums", **BOARD_OPTIONS, exact=20)
    scores = {f"old-{n}": n * 7919 % 500 for n in range(8000)}
    board.submit_many(scores)
    with ConcurrentWriters(default_url, "sums", scores=scores, prefix=prefix) as load:
        for _ in range(2):
            load.wait_for_progress()
            assert board.audit(repair=True).ok
    assert_board_matches(board, load.scores)
