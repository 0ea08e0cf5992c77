"""Loads a workload's players into an empty board by the importer's direct load, without a file.

A direct load takes players in the order of their hashes. They are hashed a slice at a time into sorted runs
on disk and merged from there, so the client's memory does not grow with the board.
"""

import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np

from cutline import Board
from cutline.bulk_load.direct_load import fill_period
from cutline.bulk_load.load_order import OrderedRows
from cutline.client.backend import get_backend
from cutline.errors import Conflict
from cutline.model.options import BoardOptions
from cutline.ops.core.import_jobs import ImportPlan
from cutline.storage.codec.byte_columns import ByteColumn
from cutline.storage.codec.codec_numpy import ColumnBlock
from cutline.storage.codec.segment_codes import encode_label
from cutline.storage.codec.values import compute_digest, encode_id
from cutline.storage.keys import HASH_SPACE
from cutline_bench.environment import BenchmarkEnvironment
from cutline_bench.planning.memory import ServerProfile, estimate_board_bytes
from cutline_bench.workload import Workload, range_to_array
from cutline_sketches.arrays import IntArray

_ROWS_PER_RUN = 500_000
_ROWS_PER_BLOCK = 20_000
_MIN_PLAYERS_FOR_POOL = 1_000_000
_ROW_DTYPE = np.dtype([("hash", "<i8"), ("number", "<i8")])
_DIGEST_DTYPE = np.dtype([("head", ">u8"), ("shard", ">u4"), ("rest", "V8")])


def _encode_ids(workload: Workload, numbers: IntArray) -> list[bytes]:
    return list(map(encode_id if workload.ids == "uuid" else str.encode, workload.get_player_ids(numbers)))


def _get_dimension_names(workload: Workload) -> list[str]:
    return list(workload.generate_segment_values(np.arange(0)))


def _select_top_rows(workload: Workload, rows: Any, count: int) -> Any:
    return rows[workload.find_top_indexes(rows["number"], count)]


def _write_run(
    workload: Workload, directory: Path, range_count: int, top_count: int, span: range
) -> tuple[Any, ...]:
    """Return the run's path, the offset of each hash range of each shard, and each shard's top rows."""
    numbers = range_to_array(span)
    digests = np.frombuffer(b"".join(map(compute_digest, _encode_ids(workload, numbers))), _DIGEST_DTYPE)
    hashes = (digests["head"] >> 12).astype(np.int64)
    keys = (digests["shard"] % workload.shards).astype(np.int64) * HASH_SPACE + hashes
    order = np.argsort(keys)
    rows = np.empty(len(span), _ROW_DTYPE)
    rows["hash"], rows["number"] = hashes[order], numbers[order]
    rows.tofile(path := directory / str(span.start))
    offsets = np.searchsorted(
        keys[order], np.arange(workload.shards * range_count + 1) * (HASH_SPACE // range_count)
    )
    return (
        path,
        offsets,
        [
            _select_top_rows(workload, part, top_count)
            for part in np.split(rows, offsets[range_count:-1:range_count])
        ],
    )


class _SortedRuns:
    """Has the interface of `OrderedRows`: each shard's top rows and then the others, both by hash."""

    def __init__(self, workload: Workload, directory: Path, top_count: int, created_us: int) -> None:
        self._workload, self._created_us = workload, created_us
        sizes = zip(_get_dimension_names(workload), workload.dimensions, strict=True)
        self.labels = {name: [encode_label(name, value) for value in range(size)] for name, size in sizes}
        spans = workload.split_players(_ROWS_PER_RUN)
        self._range_count = 1 << len(spans).bit_length()
        self._runs: list[tuple[Path, Any]] = []
        self._top_rows = [np.empty(0, _ROW_DTYPE)] * workload.shards
        with ExitStack() as stack:
            mapped: Any = map
            if workload.players > _MIN_PLAYERS_FOR_POOL:
                pool = ProcessPoolExecutor(min(4, os.cpu_count() or 1), get_context("spawn"))
                stack.callback(pool.shutdown, cancel_futures=True)
                mapped = pool.map
            for path, offsets, run_top_rows in mapped(
                partial(_write_run, workload, directory, self._range_count, top_count), spans
            ):
                self._runs.append((path, offsets))
                pairs = zip(self._top_rows, run_top_rows, strict=True)
                self._top_rows = [
                    _select_top_rows(workload, np.concatenate(pair), top_count) for pair in pairs
                ]
        self.row_counts = np.sum(
            [np.diff(offsets[:: self._range_count]) for _, offsets in self._runs], axis=0
        ).tolist()

    def _iter_remaining_rows(self, shard: int) -> Iterator[Any]:
        for range_index in range(shard * self._range_count, (shard + 1) * self._range_count):
            rows = np.concatenate(
                [
                    np.fromfile(
                        path,
                        _ROW_DTYPE,
                        offsets[range_index + 1] - offsets[range_index],
                        offset=offsets[range_index] * _ROW_DTYPE.itemsize,
                    )
                    for path, offsets in self._runs
                ]
            )
            yield rows[~np.isin(rows["number"], self._top_rows[shard]["number"], kind="sort")]

    def iter_blocks(self, shard: int, start: int, end: int) -> Iterator[ColumnBlock]:
        workload = self._workload
        for part in self._iter_remaining_rows(shard) if start else [self._top_rows[shard]]:
            part = part[np.argsort(part["hash"])]
            for first in range(0, len(part), _ROWS_PER_BLOCK):
                rows = part[first : first + _ROWS_PER_BLOCK]
                numbers = rows["number"]
                # Timestamps precede the board's creation, so that later writes follow them. They take as
                # many bytes as they would at the same distance after it.
                step_us = workload.age_us // workload.players
                jitter_us = workload.generate_event_ages_us(numbers, 0) % step_us
                ages_us = (workload.players - numbers) * step_us - jitter_us
                yield {
                    "encoded_id": ByteColumn.from_list(_encode_ids(workload, numbers)),
                    "hash": rows["hash"],
                    "sort_value": 0.0 - workload.generate_scores(numbers),
                    "timestamp_us": self._created_us - ages_us,
                    **{
                        name: values + 1 for name, values in workload.generate_segment_values(numbers).items()
                    },
                }


def create_empty_board(
    bench_env: BenchmarkEnvironment, workload: Workload, **options: Unpack[BoardOptions]
) -> Board:
    board_options: BoardOptions = {
        "keep": workload.keep,
        "shards": workload.shards,
        "exact": workload.exact,
        "segments": _get_dimension_names(workload),
        **options,
    }
    return bench_env.db.create_board(bench_env.make_name("board"), **board_options)


def create_loaded_board(
    bench_env: BenchmarkEnvironment,
    workload: Workload,
    progress: Callable[[int], None] = lambda rows: None,
    **options: Unpack[BoardOptions],
) -> Board:
    """Return a new board whose all-time period holds every player's first score."""
    bench_env.require_free_memory(estimate_board_bytes(workload, ServerProfile()).total)
    board = create_empty_board(bench_env, workload, **options)
    handle = get_backend(board).handle
    top_count = int(handle.definition.get_tier_limits()[1]) + 1
    with tempfile.TemporaryDirectory(prefix="cutline-bench-") as directory:
        runs = cast(
            OrderedRows, _SortedRuns(workload, Path(directory), top_count, handle.definition.created_us)
        )
        plan = ImportPlan("bench", 1, "players", top_count, 0, workload.players)
        get_backend(board).driver.run(
            fill_period(handle, "all", runs, plan, [0] * workload.shards, True, progress)
        )
    if (player_count := board.period("all").count()) != workload.players:
        raise Conflict(f"the load stopped at {player_count:,} of {workload.players:,} players")
    board.promote()
    return board


def warm_up(bench_env: BenchmarkEnvironment, workload: Workload) -> None:
    """Have the server allocate what it keeps for each script and command, which is no part of a board."""
    small = replace(workload, players=200 * workload.shards, exact=workload.shards)
    bench_env.db.drop_board(create_loaded_board(bench_env, small).name)
