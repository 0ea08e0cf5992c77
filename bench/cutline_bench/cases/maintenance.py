"""Benchmark cases for calls that scan a whole board. Their longest command matters as much as speed."""

from collections import deque
from functools import partial

from cutline.files import export_file
from cutline_bench import baselines
from cutline_bench.baselines import MEMBERS_PER_ZADD, SortedSetBaseline
from cutline_bench.board_loader import create_loaded_board
from cutline_bench.cases.bulk import EmptyStoreFactory
from cutline_bench.cases.context import CUTLINE, BenchmarkCase, CaseContext, TimedCall
from cutline_bench.timing import Contender


def _build_scan_baseline(context: CaseContext) -> Contender:
    zset = context.zset
    return Contender(
        "ZSCAN",
        lambda _: deque(zset.client.zscan_iter(zset.key, count=MEMBERS_PER_ZADD), 0),
        batch_size=context.workload.players,
    )


def _build_copy_baseline(context: CaseContext) -> Contender:
    """Copy with ZSCAN, because COPY blocks the server for the whole set and cannot cross cluster slots."""
    zset = context.zset
    return Contender(
        "ZSCAN, multi-member ZADD",
        lambda target: target.write_members(zset.client.zscan_iter(zset.key, count=MEMBERS_PER_ZADD)),
        EmptyStoreFactory(context).create_sets,
        context.workload.players,
    )


def audit(context: CaseContext) -> list[Contender]:
    board = context.board
    return [
        Contender(CUTLINE, lambda _: board.audit(), batch_size=context.workload.players),
        _build_scan_baseline(context),
    ]


def export(context: CaseContext) -> list[Contender]:
    board, zset, players = context.board, context.zset, context.workload.players
    return [
        Contender(CUTLINE, lambda _: deque(board.export(), 0), batch_size=players),
        Contender("ZREVRANGE in pages", lambda _: zset.read_in_pages(players), batch_size=players),
    ]


def export_parquet(context: CaseContext) -> list[Contender]:
    """Export every player to a Parquet file. The baseline only reads them, and writes no file."""
    board, zset, players = context.board, context.zset, context.workload.players
    path = context.directory / "export.parquet"
    return [
        Contender(CUTLINE, lambda _: export_file(board, path), batch_size=players),
        Contender("ZREVRANGE in pages", lambda _: zset.read_in_pages(players), batch_size=players),
    ]


def import_zset(context: CaseContext) -> list[Contender]:
    key, boards = context.zset.key, EmptyStoreFactory(context).create_boards
    return [
        Contender(CUTLINE, lambda target: target.import_zset(key), boards, context.workload.players),
        _build_copy_baseline(context),
    ]


def copy_to(context: CaseContext) -> list[Contender]:
    board, boards = context.board, EmptyStoreFactory(context).create_boards
    return [
        Contender(CUTLINE, lambda target: board.copy_to(target.name), boards, context.workload.players),
        _build_copy_baseline(context),
    ]


def drop_board(context: CaseContext) -> list[Contender]:
    """Time each deletion until its memory is freed."""
    bench_env, workload = context.bench_env, context.workload

    def create_sets(calls: int) -> list[str]:
        sets = [SortedSetBaseline(bench_env, workload) for _ in range(calls)]
        for zset in sets:
            baselines.load_baseline(bench_env, workload, zset)
        return [zset.key for zset in sets]

    def create_boards(calls: int) -> list[str]:
        return [create_loaded_board(bench_env, workload).name for _ in range(calls)]

    def delete_and_wait(delete: TimedCall, name: str) -> None:
        delete(name)
        bench_env.wait_for_lazyfree()

    return [
        Contender(
            CUTLINE, partial(delete_and_wait, bench_env.db.drop_board), create_boards, workload.players
        ),
        Contender("UNLINK", partial(delete_and_wait, bench_env.client.unlink), create_sets, workload.players),
    ]


CASES = [
    BenchmarkCase("upkeep", build, is_long=True)
    for build in (audit, export, export_parquet, import_zset, copy_to, drop_board)
]
