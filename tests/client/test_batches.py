"""Batches whose next round is packed while the last is in flight."""

import asyncio
import math
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
import redis

import cutline
import cutline.aio
from support.servers import FaultProxy


def generate_rows(count, players=700):
    rng = random.Random(count)
    return [(f"{rng.randrange(players):0{100 if i % 1500 == 0 else 1}}", i + 1) for i in range(count)]


def compute_totals(rows):
    summed = Counter()
    for player, score in rows:
        summed[player] += score
    return dict(summed)


def read_scores(board):
    return {row.player: row.score for row in board.export()}


@pytest.mark.parametrize("shards", [1, 3])
def test_rows_count_once_through_lost_replies_and_a_concurrent_writer_that_grows_the_board(
    default_url, db, prefix, shards
):
    rival = db.create_board("arena", keep="sum", exact=20, shards=shards)
    rows, others = generate_rows(6000), []
    with FaultProxy(default_url) as proxy, cutline.connect(proxy.url, prefix=prefix) as remote:

        def iter_rows():
            for number, row in enumerate(rows):
                if number % 1000 == 999:
                    proxy.drop_replies()
                    others.extend((f"rival{number}.{i}", 1) for i in range(600))
                    rival.submit_many(others[-600:])
                yield row

        assert remote.board("arena").submit_many(iter_rows()) == len(rows)
        assert proxy.dropped >= 2
    assert read_scores(rival) == compute_totals(rows + others) and rival.audit().ok


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("index", [0, 699, 700, 4321])
def test_a_refused_row_stops_the_round_packed_behind_it(db, shards, index):
    board = db.create_board("arena", keep="sum", exact=20, shards=shards, max_gain=10_000)
    rows = generate_rows(7000)
    rows[index] = "cheat", 10_001
    with pytest.raises(cutline.BatchError) as caught:
        board.submit_many(rows)
    error = caught.value
    assert error.applied == index
    assert read_scores(board) == compute_totals(
        rows[:index] + [rows[number] for number in error.also_applied]
    )


def test_rows_read_before_the_iterable_fails_are_all_applied(db):
    board, rows = db.create_board("arena", keep="sum", exact=20, shards=3), generate_rows(5000)

    def iter_rows():
        yield from rows
        raise OSError("the disk has gone")

    with pytest.raises(cutline.BatchError, match="the disk has gone") as caught:
        board.submit_many(iter_rows())
    assert caught.value.applied == len(rows) and read_scores(board) == compute_totals(rows)


@pytest.mark.parametrize("shards", [1, 3])
def test_settling_completes_the_result_of_a_batch_that_lost_its_server(default_url, db, prefix, shards):
    board, rows = db.create_board("arena", keep="sum", exact=20, shards=shards), generate_rows(12_000)
    with FaultProxy(default_url) as proxy, cutline.connect(proxy.url, prefix=prefix, timeout=0.5) as remote:
        far = remote.board("arena")
        proxy.drop_replies(math.inf, matching=b"submit", skip=2)
        with pytest.raises(cutline.BatchError) as caught:
            far.submit_many(iter(rows))
    error = caught.value
    assert error.unknown
    numbers = [*range(error.applied), *error.also_applied, *board.settle(error)]
    assert read_scores(board) == compute_totals(rows[number] for number in numbers)


def test_an_interrupt_with_a_round_in_flight_leaves_no_reply_for_the_next_call(db):
    board = db.create_board("arena", exact=20)

    def iter_rows():
        yield from ((i, i) for i in range(3000))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        board.submit_many(iter_rows())
    assert board.submit("ada", 10**6).rank == 1
    assert 0 < len(found := read_scores(board)) - 1 < 3000
    assert found == {"ada": 10**6} | {str(i): i for i in range(len(found) - 1)}


def test_a_cancelled_batch_has_applied_a_prefix_of_its_rows(default_url, db, prefix):
    board = db.create_board("arena", keep="sum", exact=20)

    async def cancel_batch():
        async with cutline.aio.connect(default_url, prefix=prefix) as remote:
            far = await remote.board("arena")

            def iter_rows():
                for i in range(10_000):
                    if i == 3000:
                        task.cancel()
                    yield i, 1

            task = asyncio.create_task(far.submit_many(iter_rows()))
            with pytest.raises(asyncio.CancelledError):
                await task
            return await far.submit("ada", 2)

    assert asyncio.run(cancel_batch()).rank == 1
    assert 0 < len(found := read_scores(board)) - 1 < 10_000
    assert found == {"ada": 2} | {str(i): 1 for i in range(len(found) - 1)}


def test_a_sized_iterable_is_read_only_once(db):
    class Cursor:
        rows = ((i, i) for i in range(20_000))

        def __len__(self):
            return 20_000

        def __iter__(self):
            return self.rows

    board = db.create_board("arena")
    assert board.submit_many(Cursor()) == board.count() == 20_000


def test_a_batch_is_refused_where_its_own_rows_push_a_period_out(db):
    now = datetime.now(UTC)
    board = db.create_board("arena", periods=["daily"], retain=1)
    with pytest.raises(cutline.BatchError) as caught:
        board.submit_many([cutline.Entry("ada", 1, at=now - timedelta(days=days)) for days in (1, 2, 3)])
    assert caught.value.applied == 1


def test_a_late_write_to_a_period_that_is_kept_does_not_read_the_other_periods(db, default_url):
    board, yesterday = db.create_board("arena", periods=["daily"], retain=2), datetime.now(UTC) - timedelta(1)
    board.submit("ada", 1, at=yesterday)
    with redis.Redis.from_url(default_url) as client:
        listings = client.info("commandstats")["cmdstat_smembers"]["calls"]
        assert board.submit("bo", 2, at=yesterday).total == 2
        assert client.info("commandstats")["cmdstat_smembers"]["calls"] == listings
