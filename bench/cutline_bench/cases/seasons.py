"""Benchmark cases for badges, rolling windows and database-wide bans."""

from dataclasses import replace
from typing import Any

import cutline
from cutline_bench.baselines import SortedSetBaseline
from cutline_bench.board_loader import create_empty_board
from cutline_bench.cases.context import BenchmarkCase, CaseContext, make_no_arguments
from cutline_bench.timing import Contender
from cutline_bench.workload import RequestGenerator, range_to_array
from cutline_sketches.badges import BadgeThresholds, get_last_rank_within

_WINDOW_DAYS, _WINDOW_PLAYERS = 7, 500_000


def submit_change(context: CaseContext) -> list[Contender]:
    """Write a score, and return the previous score and badge."""
    board, zset = context.board, context.zset

    def baseline(row: Any) -> object:
        before = zset.client.pipeline(transaction=True)
        before.zscore(zset.key, row[0]).zrevrank(zset.key, row[0])
        return zset.submit(before, *row).execute()

    return context.build_contenders(
        RequestGenerator.generate_writes, lambda row: board.submit(*row), {"the same in a MULTI": baseline}
    )


def next_badge(context: CaseContext) -> list[Contender]:
    board, zset = context.board, context.zset
    thresholds = BadgeThresholds(board.options.badges)

    def baseline(player: str) -> object:
        rank, total = zset.pipeline().zrevrank(zset.key, player).zcard(zset.key).execute()
        last_rank = get_last_rank_within(thresholds.get_next_threshold(100 * (rank + 1) / total) or 0, total)
        return last_rank and zset.read_range(last_rank - 1, 1)

    return context.build_contenders(
        RequestGenerator.sample_players, board.next_badge, {"ZREVRANK, ZCARD; ZREVRANGE": baseline}
    )


def submit_window(context: CaseContext) -> list[Contender]:
    """Write batches into a full seven-day window, which is seven periods or seven sorted sets."""
    bench_env = context.bench_env
    workload = replace(context.workload, players=min(context.workload.players, _WINDOW_PLAYERS))
    board = create_empty_board(bench_env, workload, periods=[cutline.Rolling(_WINDOW_DAYS)])
    sets = [SortedSetBaseline(bench_env, workload) for _ in range(_WINDOW_DAYS)]

    def baseline(rows: Any) -> None:
        for sorted_set in sets:
            (sorted_set.write_pipelined if sorted_set.keep == "sum" else sorted_set.write_members)(rows)

    for numbers in map(range_to_array, workload.split_players(10_000)):
        board.submit_many(rows := workload.build_rows(numbers, workload.generate_scores(numbers)))
        baseline(rows)
    window_context = CaseContext(bench_env, workload, context.read_share, context.stack)
    batch = window_context.clamp_batch_size(1000)
    return window_context.build_contenders(
        RequestGenerator.generate_writes, board.submit_many, {"a ZADD a window": baseline}, batch
    )


def ban_everywhere(context: CaseContext) -> list[Contender]:
    """Ban and unban a player who has no score, on all the boards that the run has created."""
    db, zset, banned = context.bench_env.db, context.zset, context.bench_env.make_key("banned")
    _ = context.board
    boards = len(db.boards())

    def candidate(_: object) -> object:
        return db.ban("cheat"), db.unban("cheat")

    def baseline(_: object) -> object:
        pipe = zset.pipeline().sadd(banned, "cheat")
        for _board in range(boards):
            pipe.zrem(zset.key, "cheat")
        return pipe.execute(), zset.client.srem(banned, "cheat")

    return context.build_contenders(make_no_arguments, candidate, {"SADD, a ZREM a board; SREM": baseline})


CASES = [
    BenchmarkCase("seasons", build) for build in (submit_change, next_badge, ban_everywhere, submit_window)
]
