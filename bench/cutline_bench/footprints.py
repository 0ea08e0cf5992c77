"""Measures the memory of a board that has been in use, and of sorted sets with the same tie rule."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np

from cutline import Entry
from cutline.client.backend import get_backend
from cutline.ops.core.rows import rows_from_entry
from cutline.ops.write.batches import load_rows
from cutline.storage.rows import WriteRows
from cutline.storage.scripts import WriteMode
from cutline_bench.baselines import MEMBERS_PER_ZADD, SegmentedBaseline
from cutline_bench.board_loader import create_loaded_board
from cutline_bench.environment import BenchmarkEnvironment
from cutline_bench.planning.memory import estimate_board_bytes, estimate_sorted_set_bytes
from cutline_bench.results import ChurnResult, MemoryFootprint
from cutline_bench.workload import Workload, range_to_array
from cutline_sketches.arrays import IntArray


def _needs_time_fraction(workload: Workload) -> bool:
    """Return whether the baseline breaks ties by time. Sets for segments do not, which favours them."""
    return workload.ties == "first" and not workload.dimensions


class _BoardStore:
    def __init__(self, bench_env: BenchmarkEnvironment, workload: Workload) -> None:
        self._workload, self._started_at = workload, datetime.now(UTC)
        self._board = create_loaded_board(bench_env, workload, ties=workload.ties)

    def write_scores(self, numbers: IntArray, round_index: int) -> None:
        workload = self._workload
        rows = workload.build_rows(numbers, workload.generate_improved_scores(numbers, round_index))
        ages_us = workload.generate_event_ages_us(numbers, round_index).tolist()
        self._board.submit_many(
            Entry(*row, self._started_at - timedelta(microseconds=age_us), segments=values or None)
            for row, age_us, values in zip(rows, ages_us, workload.build_segment_values(numbers), strict=True)
        )

    def remove_players(self, numbers: IntArray) -> None:
        # The public API removes one player for each round trip, which would take minutes.
        driver, view, handle = get_backend(self._board)
        players = self._workload.get_player_ids(numbers)
        rows = WriteRows.concatenate([rows_from_entry(handle, Entry(x, 0), removing=True) for x in players])
        driver.run(load_rows(view, [rows], WriteMode("remove")))

    def run_maintenance(self) -> None:
        self._board.promote()


class _SortedSetStore:
    """To break ties by time, it stores the event's age in the fraction of the score."""

    def __init__(self, bench_env: BenchmarkEnvironment, workload: Workload) -> None:
        bench_env.require_free_memory(estimate_sorted_set_bytes(workload, bench_env.get_server_profile()))
        self._workload, self._sets = workload, SegmentedBaseline(bench_env, workload)
        for span in workload.split_players(MEMBERS_PER_ZADD):
            self.write_scores(range_to_array(span), 0)

    def write_scores(self, numbers: IntArray, round_index: int) -> None:
        workload = self._workload
        scores = workload.generate_improved_scores(numbers, round_index)
        if _needs_time_fraction(workload):
            scores = scores + workload.generate_event_ages_us(numbers, round_index) / (workload.age_us + 1)
        self._sets.write_members(workload.build_entries(numbers, scores))

    def remove_players(self, numbers: IntArray) -> None:
        self._sets.remove_members(self._workload.build_entries(numbers, np.zeros(len(numbers))))

    def run_maintenance(self) -> None:
        """Sorted sets need none."""


type _Store = _BoardStore | _SortedSetStore


def _split_batches(numbers: IntArray) -> list[IntArray]:
    return [numbers[start : start + MEMBERS_PER_ZADD] for start in range(0, len(numbers), MEMBERS_PER_ZADD)]


def _shuffle_players(workload: Workload) -> IntArray:
    return np.random.default_rng(workload.seed).permutation(workload.players)


def _measure_stores(bench_env: BenchmarkEnvironment, workload: Workload, changed_share: float) -> list[int]:
    """Return the sizes of the board and of the sorted sets, and delete both."""
    changed_numbers = _shuffle_players(workload)[: round(changed_share * workload.players)]
    used_bytes = []
    for store_class in _BoardStore, _SortedSetStore:
        before = bench_env.measure_memory_bytes()
        store = store_class(bench_env, workload)
        for numbers in _split_batches(changed_numbers):
            store.write_scores(numbers, 1)
        store.run_maintenance()
        used_bytes.append(bench_env.measure_memory_bytes() - before)
    bench_env.delete_keys()
    return used_bytes


def _warm_up(bench_env: BenchmarkEnvironment, workload: Workload) -> None:
    """Make the server allocate its statistics for each command, so that neither store is charged for them."""
    _measure_stores(bench_env, replace(workload, players=2000, shards=1, exact=10), 1)


def measure_footprint(
    bench_env: BenchmarkEnvironment, workload: Workload, changed_share: float
) -> MemoryFootprint:
    """Load both stores, improve the scores of `changed_share` of the players, and measure `used_memory`."""
    _warm_up(bench_env, workload)
    board_bytes, sorted_set_bytes = _measure_stores(bench_env, workload, changed_share)
    server = bench_env.get_server_profile()
    return MemoryFootprint(
        workload.ids,
        workload.players,
        board_bytes,
        estimate_board_bytes(workload, server).total,
        sorted_set_bytes,
        estimate_sorted_set_bytes(workload, server, with_time_fraction=_needs_time_fraction(workload)),
    )


class _ChurnStage(NamedTuple):
    name: str
    player_count: int


def _run_churn(store: _Store, workload: Workload) -> Iterator[_ChurnStage]:
    """Change the store in stages, and yield after each."""
    yield _ChurnStage("loaded", workload.players)
    numbers = _shuffle_players(workload)
    replaced_count = workload.players // 4
    for removed_numbers in _split_batches(numbers[:replaced_count]):
        store.remove_players(removed_numbers)
        store.write_scores(removed_numbers + workload.players, 0)
    for changed_numbers in _split_batches(numbers[replaced_count:]):
        store.write_scores(changed_numbers, 1)
    yield _ChurnStage("after churn", workload.players)
    numbers[:replaced_count] += workload.players
    for removed_numbers in _split_batches(numbers[1::2]):
        store.remove_players(removed_numbers)
    yield _ChurnStage("half removed", len(numbers[::2]))


def measure_churn(
    open_server: Callable[[], AbstractContextManager[BenchmarkEnvironment]], workload: Workload
) -> Iterator[ChurnResult]:
    """Yield each store's memory after each stage.

    Each store gets a new server, because a process's resident size depends on all its earlier allocations.
    """
    for store_name, store_class in ("Cutline", _BoardStore), ("sorted set", _SortedSetStore):
        with open_server() as bench_env:
            _warm_up(bench_env, workload)
            used_before, resident_before = (
                bench_env.measure_memory_bytes(),
                bench_env.measure_resident_bytes(),
            )
            store = store_class(bench_env, workload)
            for stage in _run_churn(store, workload):
                store.run_maintenance()
                used_bytes = bench_env.measure_memory_bytes() - used_before
                resident_bytes = bench_env.measure_resident_bytes() - resident_before
                yield ChurnResult(
                    workload.ids, store_name, stage.name, stage.player_count, used_bytes, resident_bytes
                )
