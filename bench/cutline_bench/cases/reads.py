"""Reads through the blocking client."""

from typing import Any

import numpy as np

from cutline_bench.cases.context import ArgumentFactory, BenchmarkCase, CaseContext, make_no_arguments
from cutline_bench.timing import Contender
from cutline_bench.workload import RequestGenerator, to_python_scores


def _sample_scores(requests: RequestGenerator, count: int) -> list[Any]:
    return to_python_scores(requests.sample_scores(count))


def _clamp_listing_size(context: CaseContext, limit: int) -> int:
    return min(limit, context.workload.exact, context.workload.players)


def _make_leader_source(context: CaseContext, limit: int) -> ArgumentFactory:
    """Return a source of players who are among the best `limit`, and so in the exact tier."""
    leaders = [row.player for row in context.board.top(_clamp_listing_size(context, limit))]
    rng = np.random.default_rng(context.workload.seed)
    return lambda _, calls: [leaders[index] for index in rng.integers(len(leaders), size=calls)]


def _build_standing_contenders(context: CaseContext, source: ArgumentFactory) -> list[Contender]:
    zset = context.zset
    return context.build_contenders(
        source,
        context.board.standing,
        {
            "ZSCORE, ZREVRANK, ZCARD": lambda player: zset.standing(zset.client, player),
            "the three, pipelined": lambda player: zset.standing(zset.pipeline(), player).execute(),
        },
    )


def standing(context: CaseContext) -> list[Contender]:
    return _build_standing_contenders(context, RequestGenerator.sample_players)


def standing_exact(context: CaseContext) -> list[Contender]:
    """Read the standings of players in the exact tier."""
    return _build_standing_contenders(context, _make_leader_source(context, 10_000))


def standings(context: CaseContext) -> list[Contender]:
    baseline = {"pipelined ZSCORE, ZREVRANK, ZCARD": context.zset.standings}
    return context.build_contenders(
        RequestGenerator.sample_players, context.board.standings, {**baseline}, batch_size=1000
    )


def standings_100(context: CaseContext) -> list[Contender]:
    baseline = {"pipelined ZSCORE, ZREVRANK, ZCARD": context.zset.standings}
    return context.build_contenders(
        RequestGenerator.sample_players, context.board.standings, {**baseline}, batch_size=100
    )


def among(context: CaseContext) -> list[Contender]:
    zset = context.zset

    def baseline(friends: list[str]) -> object:
        *replies, _ = zset.standings(friends)
        return sorted(zip(replies[1::2], replies[::2], friends, strict=True))

    return context.build_contenders(
        RequestGenerator.sample_players,
        context.board.among,
        {"pipelined ZSCORE, ZREVRANK, ZCARD": baseline},
        200,
    )


def standing_of(context: CaseContext) -> list[Contender]:
    zset = context.zset

    def baseline(score: float) -> object:
        pipe = zset.pipeline()
        pipe.zcount(zset.key, score, "+inf")
        return pipe.zcard(zset.key).execute()

    return context.build_contenders(
        _sample_scores, context.board.standing_of, {"pipelined ZCOUNT, ZCARD": baseline}
    )


def count(context: CaseContext) -> list[Contender]:
    board, zset = context.board, context.zset
    return context.build_contenders(
        make_no_arguments, lambda _: board.count(), {"ZCARD": lambda _: zset.client.zcard(zset.key)}
    )


def count_between(context: CaseContext) -> list[Contender]:
    board, zset = context.board, context.zset
    return context.build_contenders(
        lambda requests, calls: [sorted(_sample_scores(requests, 2)) for _ in range(calls)],
        lambda ends: board.count_between(*ends),
        {"ZCOUNT": lambda ends: zset.client.zcount(zset.key, *ends)},
    )


def _build_top_contenders(context: CaseContext, max_age: float | None) -> list[Contender]:
    board, zset, n = context.board, context.zset, _clamp_listing_size(context, 100)
    return context.build_contenders(
        make_no_arguments,
        lambda _: board.top(n, max_age=max_age),
        {"ZREVRANGE WITHSCORES": lambda _: zset.read_range(0, n)},
    )


def top(context: CaseContext) -> list[Contender]:
    """Read the top 100 through the cache that is validated on every call."""
    return _build_top_contenders(context, None)


def top_max_age(context: CaseContext) -> list[Contender]:
    return _build_top_contenders(context, 1)


def top_profiles(context: CaseContext) -> list[Contender]:
    board, zset, n = context.board, context.zset, _clamp_listing_size(context, 100)
    key_prefix = context.bench_env.make_key("profile").encode()
    fields: dict[Any, Any] = {"name": "A player's name", "level": 42}
    for row, (member, _) in zip(board.top(n), zset.read_range(0, n), strict=True):
        context.bench_env.db.set_profile(str(row.player), fields)
        zset.client.hset(key_prefix + member, mapping=fields)

    def baseline(_: object) -> object:
        pipe = zset.pipeline()
        for member, _score in zset.read_range(0, n):
            pipe.hgetall(key_prefix + member)
        return pipe.execute()

    return context.build_contenders(
        make_no_arguments, lambda _: board.top(n, profiles=True), {"ZREVRANGE, HGETALLs": baseline}
    )


def page(context: CaseContext) -> list[Contender]:
    """Read the second page of 100, which is not cached."""
    board, zset, n = context.board, context.zset, max(1, _clamp_listing_size(context, 200) // 2)
    cursor = board.page(n).cursor
    return context.build_contenders(
        make_no_arguments,
        lambda _: board.page(n, cursor),
        {"ZREVRANGE WITHSCORES": lambda _: zset.read_range(n, n)},
    )


def _build_around_contenders(context: CaseContext, source: ArgumentFactory) -> list[Contender]:
    board, zset = context.board, context.zset

    def baseline(player: str) -> object:
        return zset.read_range(max(0, zset.client.zrevrank(zset.key, player) - 5), 11)

    return context.build_contenders(
        source, lambda player: board.around(player, 5), {"ZREVRANK, ZREVRANGE": baseline}
    )


def around(context: CaseContext) -> list[Contender]:
    """Read any player's neighbours. Outside the exact tier Cutline samples them; the baseline does not."""
    return _build_around_contenders(context, RequestGenerator.sample_players)


def around_top(context: CaseContext) -> list[Contender]:
    return _build_around_contenders(context, _make_leader_source(context, 1000))


CASES = [
    *(
        BenchmarkCase("reads", build)
        for build in (
            standing,
            standing_exact,
            standings,
            standings_100,
            among,
            standing_of,
            count,
            count_between,
        )
    ),
    *(
        BenchmarkCase("listings", build)
        for build in (top, top_max_age, top_profiles, page, around, around_top)
    ),
]
