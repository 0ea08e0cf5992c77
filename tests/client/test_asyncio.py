"""The asyncio client under load."""

import asyncio
import math
import time

import pytest
import redis

import cutline
from support.servers import FaultProxy, RedisServer


def run_scenario(url, prefix, scenario, **options):
    async def main():
        async with cutline.aio.connect(url, prefix=prefix) as db:
            await scenario(await db.create_board("arena", **options))

    asyncio.run(main())


@pytest.mark.parametrize("shards", [1, 4])
def test_a_thousand_tasks_share_calls_and_fail_independently(default_url, prefix, shards):
    async def scenario(board):
        await board.submit("warm", 1)
        before = proxy.round_trips
        scores = [{3: math.nan, 7: 5000}.get(i % 100, i) for i in range(1000)]
        calls = [board.submit(i, score) for i, score in enumerate(scores)]
        results = await asyncio.gather(*calls, return_exceptions=True)
        assert proxy.round_trips - before < 100
        for i, result in enumerate(results):
            if i % 100 in (3, 7):
                assert isinstance(result, cutline.InvalidInput)
            else:
                assert (result.player, result.score) == (str(i), i)
        standings = await asyncio.gather(*map(board.standing, range(1000)))
        assert standings == await board.standings(range(1000))
        assert (await board.audit()).ok

    with FaultProxy(default_url) as proxy:
        run_scenario(proxy.url, prefix, scenario, max_score=1000, exact=20, shards=shards)


def test_gathered_writes_apply_once_each_and_in_order(default_url, prefix):
    async def scenario(board):
        await asyncio.gather(*(board.submit(i % 3, i) for i in range(999)))
        assert [row.score for row in await board.top()] == [998, 997, 996]

    run_scenario(default_url, prefix, scenario, keep="latest")


def test_a_cancelled_task_affects_no_other(default_url, prefix):
    async def scenario(board):
        tasks = [asyncio.create_task(board.submit("a", 1)) for _ in range(500)]
        for _ in range(2):
            await asyncio.sleep(0)
        # The first call is in flight by now, and the last is still queued.
        tasks[0].cancel()
        tasks[-1].cancel()
        assert all(row.player == "a" for row in await asyncio.gather(*tasks[1:-1]))
        assert (await board.standing("a")).score == 499

    run_scenario(default_url, prefix, scenario, keep="sum")


def test_many_tasks_open_few_connections(prefix):
    async def scenario(board):
        await board.submit("a", 1)
        assert set(await asyncio.gather(*(board.count() for _ in range(1000)))) == {1}
        assert server.client.info("stats")["total_connections_received"] < 40

    with RedisServer() as server:
        run_scenario(server.url, prefix, scenario)


def test_a_database_outlives_its_event_loop_and_takes_a_client(default_url, prefix):
    db = cutline.aio.connect(redis.asyncio.Redis.from_url(default_url, decode_responses=True), prefix=prefix)
    board = asyncio.run(db.create_board("arena", keep="sum"))
    assert [asyncio.run(board.submit("a", 1)).score for _ in range(2)] == [1, 2]
    asyncio.run(db.close())


def test_both_clients_have_the_same_names():
    for name in ("Board", "Database"):
        blocking, asynchronous = (
            {member for member in dir(getattr(package, name)) if not member.startswith("_")}
            for package in (cutline, cutline.aio)
        )
        assert blocking == asynchronous


def test_gather_ms_delays_calls_to_batch_them(server):
    async def count_scripts_for_spaced_writes(gather_ms):
        async with cutline.aio.connect(server.url, gather_ms=gather_ms) as db:
            board, tasks = await db.create_board("arena"), []
            await board.submit("warm", 1)
            before, started = server.count_calls("evalsha"), time.monotonic()
            for n in range(60):
                tasks.append(asyncio.ensure_future(board.submit(n, n)))
                await asyncio.sleep(0.002)
            assert [row.score for row in await asyncio.gather(*tasks)] == list(range(60))
            return server.count_calls("evalsha") - before, time.monotonic() - started

    scripts, seconds = asyncio.run(count_scripts_for_spaced_writes(100))
    assert scripts <= 2 + seconds / 0.09


@pytest.mark.parametrize("bad_value", [-1, 101, math.nan, "5", True])
def test_a_bad_gather_ms_is_named(bad_value):
    with pytest.raises(cutline.InvalidInput, match="gather_ms must be from 0 to 100"):
        cutline.aio.connect(gather_ms=bad_value)


def test_the_blocking_client_refuses_gather_ms(default_url):
    with pytest.raises(cutline.InvalidInput, match=r"gather_ms is for cutline\.aio"):
        cutline.connect(default_url, gather_ms=5)
