"""Benchmark cases for a sharded board, against the same number of hash-sharded sorted sets."""

from typing import Any

from cutline_bench.cases.context import (
    ArgumentFactory,
    BenchmarkCase,
    CaseContext,
    TimedCall,
    make_no_arguments,
)
from cutline_bench.timing import Contender
from cutline_bench.workload import RequestGenerator

MAX_AGE_S = 1.0


def _build_contenders(
    context: CaseContext, source: ArgumentFactory, candidate: TimedCall, baseline: TimedCall, batch: int = 1
) -> list[Contender]:
    return context.build_contenders(
        source, candidate, {"hash-sharded sets": baseline}, batch, ("board", "sharded")
    )


def _build_standing_contenders(context: CaseContext, max_age: float | None) -> list[Contender]:
    board, sets = context.board, context.sharded_sets
    return _build_contenders(
        context,
        RequestGenerator.sample_players,
        lambda player: board.standing(player, max_age=max_age),
        lambda player: sets.standings([player]),
    )


def _build_submit_contenders(context: CaseContext, max_age: float | None) -> list[Contender]:
    board, sets = context.board, context.sharded_sets
    return _build_contenders(
        context,
        RequestGenerator.generate_writes,
        lambda row: board.submit(*row, max_age=max_age),
        lambda row: sets.submit(*row),
    )


def sharded_standing(context: CaseContext) -> list[Contender]:
    return _build_standing_contenders(context, None)


def sharded_standing_max_age(context: CaseContext) -> list[Contender]:
    """Read with `max_age`. On both sides 1% of calls also write, so that each refresh finds a change."""
    board, sets = context.board, context.sharded_sets

    def source(requests: RequestGenerator, calls: int) -> list[Any]:
        rows = zip(
            requests.generate_writes(calls),
            requests.sample_booleans(calls, 0.01),
            requests.sample_players(calls),
            strict=True,
        )
        return [(row if writes else None, player) for row, writes, player in rows]

    def candidate(request: Any) -> object:
        row, player = request
        if row:
            board.submit(*row, standing=False)
        return board.standing(player, max_age=MAX_AGE_S)

    def baseline(request: Any) -> object:
        row, player = request
        if row:
            sets.write(*row)
        return sets.client.zscore(sets.get_owner_set(player).key, player)

    return context.build_contenders(source, candidate, {"one ZSCORE": baseline}, stores=("board", "sharded"))


def sharded_standings_max_age(context: CaseContext) -> list[Contender]:
    board, baseline = context.board, context.sharded_sets.standings
    return _build_contenders(
        context,
        RequestGenerator.sample_players,
        lambda players: board.standings(players, max_age=MAX_AGE_S),
        baseline,
        100,
    )


def sharded_top(context: CaseContext) -> list[Contender]:
    board, sets, n = context.board, context.sharded_sets, min(100, context.workload.exact)
    return _build_contenders(context, make_no_arguments, lambda _: board.top(n), lambda _: sets.top(n))


def sharded_submit(context: CaseContext) -> list[Contender]:
    return _build_submit_contenders(context, None)


def sharded_submit_max_age(context: CaseContext) -> list[Contender]:
    return _build_submit_contenders(context, MAX_AGE_S)


def sharded_submit_no_standing(context: CaseContext) -> list[Contender]:
    board, sets = context.board, context.sharded_sets
    return _build_contenders(
        context,
        RequestGenerator.generate_writes,
        lambda row: board.submit(*row, standing=False),
        lambda row: sets.write(*row),
    )


CASES = [
    # By default a round then lasts MAX_AGE_S, and so pays for one refresh of the summaries.
    BenchmarkCase("sharded", build, duration_factor=5 if build.__name__.endswith("max_age") else 1)
    for build in (
        sharded_standing,
        sharded_standing_max_age,
        sharded_standings_max_age,
        sharded_top,
        sharded_submit,
        sharded_submit_max_age,
        sharded_submit_no_standing,
    )
]
