"""Benchmark cases for writes to existing players, through the blocking client."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any

import cutline
from cutline import Entry
from cutline_bench.baselines import SortedSetBaseline, load_segmented_baseline
from cutline_bench.board_loader import create_loaded_board
from cutline_bench.cases.context import CUTLINE, BenchmarkCase, CaseContext, TimedCall
from cutline_bench.timing import Contender
from cutline_bench.workload import DEFAULT_DIMENSIONS, RequestGenerator

_WARM_UP_ROWS = 3000


def submit(context: CaseContext) -> list[Contender]:
    board, zset = context.board, context.zset
    return context.build_contenders(
        RequestGenerator.generate_writes,
        lambda row: board.submit(*row),
        {
            f"{zset.command}, ZREVRANK, ZCARD": lambda row: zset.submit(zset.client, *row),
            "the three, pipelined": lambda row: zset.submit(zset.pipeline(), *row).execute(),
        },
    )


def submit_no_standing(context: CaseContext) -> list[Contender]:
    board, zset = context.board, context.zset
    return context.build_contenders(
        RequestGenerator.generate_writes,
        lambda row: board.submit(*row, standing=False),
        {zset.command: lambda row: zset.write(zset.client, *row)},
    )


def submit_many(context: CaseContext) -> list[Contender]:
    zset = context.zset
    baseline: dict[str, TimedCall] = {f"pipelined {zset.command}": zset.write_pipelined}
    if zset.keep != "sum":
        baseline[f"multi-member {zset.command}"] = zset.write_members
    return context.build_contenders(
        RequestGenerator.generate_writes,
        context.board.submit_many,
        baseline,
        context.clamp_batch_size(10_000),
    )


def submit_many_1000(context: CaseContext) -> list[Contender]:
    zset, batch = context.zset, context.clamp_batch_size(1000)
    write = zset.write_pipelined if zset.keep == "sum" else zset.write_members
    return context.build_contenders(
        RequestGenerator.generate_writes,
        context.board.submit_many,
        {f"{zset.command} of 1,000": write},
        batch,
    )


def many_readers(context: CaseContext) -> list[Contender]:
    """Read once from each of 20 clients per 200 batched writes, so that each must apply the whole log."""
    bench_env, board, zset = context.bench_env, context.board, context.zset
    clients = [
        context.stack.enter_context(cutline.connect(bench_env.url, prefix=bench_env.prefix))
        for _ in range(20)
    ]
    readers = [client.board(board.name) for client in clients]
    write = zset.write_pipelined if zset.keep == "sum" else zset.write_members

    def candidate(rows: Any) -> None:
        board.submit_many(rows)
        for reader, player in zip(
            readers, context.get_request_generator("readers").sample_players(len(readers)), strict=True
        ):
            reader.standing(player)

    def baseline(rows: Any) -> None:
        write(rows)
        for player in context.get_request_generator("readers").sample_players(len(readers)):
            zset.standing(zset.pipeline(), player).execute()

    return context.build_contenders(
        RequestGenerator.generate_writes, candidate, {"the same mix": baseline}, 200
    )


def submit_idempotent(context: CaseContext) -> list[Contender]:
    board, zset, key_prefix, serial = context.board, context.zset, context.bench_env.make_key("seen"), count()

    def baseline(row: Any) -> None:
        if zset.client.set(f"{key_prefix}:{next(serial)}", 1, nx=True, ex=3600):
            zset.submit(zset.pipeline(), *row).execute()

    return context.build_contenders(
        RequestGenerator.generate_writes,
        lambda row: board.submit(*row, idempotency_key=str(next(serial))),
        {"SET NX, then a pipeline": baseline},
    )


def submit_periods(context: CaseContext) -> list[Contender]:
    """Write to a full all-time period, and to a daily and a weekly period that start empty."""
    bench_env, workload, zset = context.bench_env, context.workload, context.zset
    board = create_loaded_board(bench_env, workload, periods=["all", "daily", "weekly"])
    others = [SortedSetBaseline(bench_env, workload), SortedSetBaseline(bench_env, workload)]

    def baseline(row: Any) -> object:
        pipe = zset.pipeline()
        for other in others:
            other.write(pipe, *row)
        return zset.submit(pipe, *row).execute()

    return context.build_contenders(
        RequestGenerator.generate_writes,
        lambda row: board.submit(*row),
        {"five, pipelined": baseline},
        stores=("periods", "zset"),
    )


def submit_segments(context: CaseContext) -> list[Contender]:
    """Write a score with two segment values, and read the standing on the whole board."""
    workload = replace(context.workload, dimensions=DEFAULT_DIMENSIONS)
    board = create_loaded_board(context.bench_env, workload)
    sets = load_segmented_baseline(context.bench_env, workload)

    board_requests, set_requests = RequestGenerator(workload), RequestGenerator(workload)
    # The first write of each segment value looks up its code, which the client then caches.
    board.submit_many(board_requests.generate_segment_writes(_WARM_UP_ROWS))
    sets.write_members(set_requests.generate_segment_writes(_WARM_UP_ROWS))

    def candidate(entry: Entry) -> object:
        return board.submit(entry.player, entry.score, segments=entry.segments)

    return [
        Contender(CUTLINE, candidate, board_requests.generate_segment_writes),
        Contender("five, pipelined", sets.submit, set_requests.generate_segment_writes),
    ]


def mixed(context: CaseContext) -> list[Contender]:
    """Mix `standing` and `submit` in the proportion given by --reads."""
    board, zset = context.board, context.zset

    def source(requests: RequestGenerator, calls: int) -> list[Any]:
        reading = requests.sample_booleans(calls, context.read_share)
        players, rows = (
            iter(requests.sample_players(sum(reading))),
            iter(requests.generate_writes(calls - sum(reading))),
        )
        return [(next(players),) if read else next(rows) for read in reading]

    def baseline(target: Any, request: Any) -> Any:
        return zset.standing(target, *request) if len(request) == 1 else zset.submit(target, *request)

    return context.build_contenders(
        source,
        lambda request: board.standing(*request) if len(request) == 1 else board.submit(*request),
        {
            "three calls each": lambda request: baseline(zset.client, request),
            "the three, pipelined": lambda request: baseline(zset.pipeline(), request).execute(),
        },
    )


def set_(context: CaseContext) -> list[Contender]:
    board, zset = context.board, context.zset

    def baseline(row: Any) -> object:
        pipe = zset.pipeline()
        pipe.zadd(zset.key, {row[0]: row[1]})
        pipe.zrevrank(zset.key, row[0])
        return pipe.zcard(zset.key).execute()

    return context.build_contenders(
        RequestGenerator.generate_writes, lambda row: board.set(*row), {"ZADD and rank, pipelined": baseline}
    )


def _build_removal_contenders(
    context: CaseContext, candidate: TimedCall, name: str, baseline: TimedCall
) -> list[Contender]:
    """Build contenders that each remove a player added for that call, so the board's size is constant."""

    def make_preparer(store: str, write: TimedCall) -> Callable[[int], list[str]]:
        def prepare(calls: int) -> list[str]:
            write(rows := context.get_request_generator(store).generate_new_players(calls))
            return [player for player, _ in rows]

        return prepare

    return [
        Contender(CUTLINE, candidate, make_preparer("board", context.board.submit_many)),
        Contender(name, baseline, make_preparer("zset", context.zset.write_members)),
    ]


def remove(context: CaseContext) -> list[Contender]:
    zset = context.zset
    return _build_removal_contenders(
        context, context.board.remove, "ZREM", lambda player: zset.client.zrem(zset.key, player)
    )


def erase(context: CaseContext) -> list[Contender]:
    zset, key_prefix = context.zset, context.bench_env.make_key("profile")

    def baseline(player: str) -> object:
        pipe = zset.pipeline()
        pipe.zrem(zset.key, player)
        pipe.unlink(key_prefix + player)
        return pipe.execute()

    return _build_removal_contenders(context, context.bench_env.db.erase, "pipelined ZREM, UNLINK", baseline)


def ban(context: CaseContext) -> list[Contender]:
    """Ban and unban a player."""
    board, zset, banned = context.board, context.zset, context.bench_env.make_key("banned")

    def baseline(player: str) -> None:
        pipe = zset.pipeline()
        pipe.sadd(banned, player)
        pipe.zrem(zset.key, player).execute()
        zset.client.srem(banned, player)

    return _build_removal_contenders(
        context, lambda player: (board.ban(player), board.unban(player)), "SADD, ZREM; SREM", baseline
    )


CASES = [
    *(
        BenchmarkCase("writes", build)
        for build in (submit, submit_no_standing, submit_many, mixed, submit_idempotent)
    ),
    *(BenchmarkCase("moderation", build) for build in (set_, remove, erase, ban)),
    *(
        BenchmarkCase("writes", build)
        for build in (submit_periods, submit_segments, submit_many_1000, many_readers)
    ),
]
