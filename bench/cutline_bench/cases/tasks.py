"""Benchmark cases for the asyncio client, with one task or with 1,000 concurrent tasks."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import redis.asyncio

from cutline import aio
from cutline_bench.cases.context import ArgumentFactory, BenchmarkCase, CaseContext, TimedCall
from cutline_bench.timing import Contender
from cutline_bench.workload import RequestGenerator, ScoreRows

TASK_COUNT = 1000
#: One task makes this many calls each time that the event loop is started, to amortise the start.
_SEQUENTIAL_CALLS = 100
# Under redis-py's default pool of 100, which raises when it is full.
_CONNECTIONS = 50

type AsyncCall = Callable[[Any], Awaitable[object]]


class _AsyncHarness:
    def __init__(self, context: CaseContext) -> None:
        self.context, bench_env = context, context.bench_env
        self.runner = context.stack.enter_context(asyncio.Runner())
        db = aio.connect(bench_env.url, prefix=bench_env.prefix)
        self.client: Any = (
            redis.asyncio.RedisCluster if bench_env.clustered else redis.asyncio.Redis
        ).from_url(bench_env.url)
        context.stack.callback(lambda: self.runner.run(db.close()))
        context.stack.callback(lambda: self.runner.run(self.client.aclose()))
        self.board = self.runner.run(db.board(context.board.name))
        self.semaphore = asyncio.Semaphore(_CONNECTIONS)

    def make_concurrent(self, task: AsyncCall) -> TimedCall:
        async def gather_all(items: list[Any]) -> None:
            await asyncio.gather(*map(task, items))

        return lambda items: self.runner.run(gather_all(items))

    def make_sequential(self, task: AsyncCall) -> TimedCall:
        async def await_each(items: list[Any]) -> None:
            for item in items:
                await task(item)

        return lambda items: self.runner.run(await_each(items))

    def build_contenders(
        self, source: ArgumentFactory, candidate: AsyncCall, name: str, commands: Any, is_concurrent: bool
    ) -> list[Contender]:
        """Build the contenders. `commands(target, item)` yields the baseline's commands one by one."""

        async def run_sequentially(item: Any) -> None:
            async with self.semaphore:
                for reply in commands(self.client, item):
                    await reply

        async def run_pipelined(item: Any) -> None:
            async with self.semaphore:
                list(commands(pipe := self.client.pipeline(transaction=False), item))
                await pipe.execute()

        wrap = self.make_concurrent if is_concurrent else self.make_sequential
        baselines = {name: wrap(run_sequentially), "the three, pipelined": wrap(run_pipelined)}
        batch_size = TASK_COUNT if is_concurrent else _SEQUENTIAL_CALLS
        return self.context.build_contenders(source, wrap(candidate), baselines, batch_size)


def _build_submit_contenders(context: CaseContext, is_concurrent: bool) -> list[Contender]:
    harness, zset = _AsyncHarness(context), context.zset

    def commands(target: Any, row: Any) -> Any:
        yield zset.write(target, *row)
        yield target.zrevrank(zset.key, row[0])
        yield target.zcard(zset.key)

    name = f"{zset.command}, ZREVRANK, ZCARD"
    return harness.build_contenders(
        RequestGenerator.generate_writes,
        lambda row: harness.board.submit(*row),
        name,
        commands,
        is_concurrent,
    )


def _build_standing_contenders(context: CaseContext, is_concurrent: bool) -> list[Contender]:
    harness, key = _AsyncHarness(context), context.zset.key

    def commands(target: Any, player: str) -> Any:
        yield target.zscore(key, player)
        yield target.zrevrank(key, player)
        yield target.zcard(key)

    name = "ZSCORE, ZREVRANK, ZCARD"
    return harness.build_contenders(
        RequestGenerator.sample_players, harness.board.standing, name, commands, is_concurrent
    )


def aio_submit(context: CaseContext) -> list[Contender]:
    return _build_submit_contenders(context, is_concurrent=True)


def aio_standing(context: CaseContext) -> list[Contender]:
    return _build_standing_contenders(context, is_concurrent=True)


def aio_lone_submit(context: CaseContext) -> list[Contender]:
    return _build_submit_contenders(context, is_concurrent=False)


def aio_lone_standing(context: CaseContext) -> list[Contender]:
    return _build_standing_contenders(context, is_concurrent=False)


def gathered_submits(context: CaseContext) -> list[Contender]:
    """Compare concurrent `submit` calls with one blocking pipeline that writes and ranks the same rows."""
    harness, zset = _AsyncHarness(context), context.zset

    def baseline(rows: ScoreRows) -> object:
        pipe = zset.pipeline()
        for player, score in rows:
            zset.write(pipe, player, score)
            pipe.zrevrank(zset.key, player)
        return pipe.execute()

    return context.build_contenders(
        RequestGenerator.generate_writes,
        harness.make_concurrent(lambda row: harness.board.submit(*row)),
        {f"{zset.command}, ZREVRANK in one pipeline": baseline},
        TASK_COUNT,
    )


CASES = [
    BenchmarkCase("asyncio", build)
    for build in (aio_submit, aio_standing, aio_lone_submit, aio_lone_standing, gathered_submits)
]
