"""Benchmark cases for bulk loads, exports and analysis."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from cutline import Board
from cutline.model.options import BoardOptions
from cutline_bench.baselines import COMMANDS_PER_PIPELINE, SortedSetBaseline
from cutline_bench.board_loader import create_empty_board
from cutline_bench.cases.context import CUTLINE, BenchmarkCase, CaseContext, make_no_arguments
from cutline_bench.timing import Contender
from cutline_bench.workload import ScoreRows, to_python_scores

_MAX_NEW_PLAYERS = 100_000
_SCORES_PER_ARRAY = 100_000


class EmptyStoreFactory:
    """Creates empty stores, and deletes the ones that it created earlier."""

    def __init__(self, context: CaseContext, **options: Unpack[BoardOptions]) -> None:
        self.bench_env, self.workload, self.options = context.bench_env, context.workload, options
        self._cleanups: list[tuple[Callable[[str], object], str]] = []
        self._keys: set[Any] = set()

    def _clear(self) -> None:
        while self._keys:
            self.bench_env.client.unlink(self._keys.pop())
        while self._cleanups:
            delete, name = self._cleanups.pop()
            delete(name)
        # Background freeing would otherwise slow the next contender.
        self.bench_env.wait_for_lazyfree()

    def track_key(self, key: Any) -> None:
        self._keys.add(key)

    def create_boards(self, calls: int) -> list[Board]:
        self._clear()
        boards = [create_empty_board(self.bench_env, self.workload, **self.options) for _ in range(calls)]
        self._cleanups += [(self.bench_env.db.drop_board, board.name) for board in boards]
        return boards

    def create_sets(self, calls: int) -> list[SortedSetBaseline]:
        self._clear()
        sets = [SortedSetBaseline(self.bench_env, self.workload) for _ in range(calls)]
        self._cleanups += [(self.bench_env.client.unlink, zset.key) for zset in sets]
        return sets


def _build_initial_rows(context: CaseContext) -> ScoreRows:
    numbers = np.arange(min(context.workload.players, _MAX_NEW_PLAYERS))
    return context.workload.build_rows(numbers, context.workload.generate_scores(numbers))


def submit_many_new(context: CaseContext) -> list[Contender]:
    """Load up to 100,000 players into an empty board."""
    rows, factory = _build_initial_rows(context), EmptyStoreFactory(context)
    return [
        Contender(CUTLINE, lambda board: board.submit_many(rows), factory.create_boards, len(rows)),
        Contender(
            "pipelined writes", lambda zset: zset.write_pipelined(rows), factory.create_sets, len(rows)
        ),
        Contender("multi-member ZADD", lambda zset: zset.write_members(rows), factory.create_sets, len(rows)),
    ]


def submit_array(context: CaseContext) -> list[Contender]:
    """Load every score into an empty untracked board. The baseline loads up to 100,000."""
    rows, factory = _build_initial_rows(context), EmptyStoreFactory(context, track=False)
    scores = context.workload.generate_scores(np.arange(context.workload.players))
    return [
        Contender(CUTLINE, lambda board: board.submit_array(scores), factory.create_boards, len(scores)),
        Contender("multi-member ZADD", lambda zset: zset.write_members(rows), factory.create_sets, len(rows)),
    ]


def export_winners(context: CaseContext) -> list[Contender]:
    """Export the top 1% in exact order."""
    board, zset, winners = context.board, context.zset, math.ceil(context.workload.players / 100)
    return [
        Contender(CUTLINE, lambda _: deque(board.export(top_percent=1), 0)),
        Contender("ZREVRANGE in pages", lambda _: zset.read_in_pages(winners)),
    ]


def snapshot(context: CaseContext) -> list[Contender]:
    """Compare `snapshot` with reading 1,000 evenly spaced ranks, which has the same 0.1% resolution."""
    board, zset = context.board, context.zset
    ranks = np.linspace(0, context.workload.players - 1, 1000).astype(np.int64).tolist()

    def baseline(_: object) -> object:
        pipe = zset.pipeline()
        for rank in ranks:
            pipe.zrange(zset.key, rank, rank, withscores=True)
        return pipe.execute()

    return context.build_contenders(
        make_no_arguments, lambda _: board.snapshot(), {"1,000 pipelined ZRANGE": baseline}
    )


def top_percent(context: CaseContext) -> list[Contender]:
    """Call `Snapshot.top_percent` on an array, with the snapshot taken beforehand."""
    snap, zset, requests = context.board.snapshot(), context.zset, context.get_request_generator("board")

    def baseline(scores: list[Any]) -> object:
        pipe = zset.pipeline()
        for score in scores:
            pipe.zcount(zset.key, score, "+inf")
        return pipe.execute()

    def make_arrays(calls: int) -> list[Any]:
        return [requests.sample_scores(_SCORES_PER_ARRAY) for _ in range(calls)]

    def make_lists(calls: int) -> list[Any]:
        return [to_python_scores(requests.sample_scores(COMMANDS_PER_PIPELINE)) for _ in range(calls)]

    return [
        Contender(CUTLINE, snap.top_percent, make_arrays, _SCORES_PER_ARRAY),
        Contender("pipelined ZCOUNT", baseline, make_lists, COMMANDS_PER_PIPELINE),
    ]


CASES = [
    BenchmarkCase("analysis", snapshot),
    BenchmarkCase("analysis", top_percent),
    *(
        BenchmarkCase("bulk", build, is_long=True)
        for build in (export_winners, submit_many_new, submit_array)
    ),
]
