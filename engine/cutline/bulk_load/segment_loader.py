"""Builds a direct load's segment log entries, and partitions them without reading them back."""

import math
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from cutline.ops.core.handle import BoardHandle
from cutline.ops.segments import log_partition
from cutline.ops.segments.partition_plan import SEGMENTS_PER_PARTITION, LoadedPlayers
from cutline.ops.segments.segment_log_cache import TRAILER_BYTES
from cutline.storage.definition import pack_msgpack
from cutline.storage.keys import PeriodShard
from cutline.transport.effects import Op

#: The time of a partitioning depends more on its segments than on its rows. The second limit is for all
#: shards together.
_ROWS_PER_PARTITION, _MAX_BUFFERED_ROWS = 48_000, 400_000
_COMPACTION_THRESHOLD_FACTOR, _MAX_FINAL_PARTITIONS = 16, 20


class SegmentLogBatch(NamedTuple):
    """The players of one call."""

    sort_values: Any
    #: A row for each player, and a column for each dimension.
    codes: Any
    encoded_ids: list[bytes]
    records: list[bytes]
    #: The changes in the form of lua/segments/segment_log.lua.
    packed: bytes


def build_segment_log_batch(
    sort_values: Any, codes: Any, encoded_ids: list[bytes], records: list[bytes]
) -> SegmentLogBatch:
    if (is_integer := sort_values == np.floor(sort_values)).all():
        numbers = sort_values.astype(np.int64)
    else:
        numbers = sort_values.astype(object)
        numbers[is_integer] = sort_values[is_integer].astype(np.int64)
    flat_changes: list[object] = [math.inf, 0, b"", False, b""] * len(encoded_ids)
    flat_changes[1::5], flat_changes[2::5], flat_changes[4::5] = numbers.tolist(), encoded_ids, records
    has_codes = codes.view("<i8").any(axis=1)
    return SegmentLogBatch(
        sort_values,
        codes,
        encoded_ids,
        records,
        pack_msgpack(
            flat_changes if has_codes.all() else list(compress(flat_changes, has_codes.repeat(5).tolist()))
        ),
    )


class PartitionBuffer:
    """The players that a direct load has appended to one shard's segment log since it was partitioned."""

    def __init__(self, handle: BoardHandle, period_shard: PeriodShard) -> None:
        self._handle, self._period_shard = handle, period_shard
        self._batches: list[SegmentLogBatch] = []
        self._labels: set[bytes] = set()
        self._row_count = self._partitioned_row_count = 0

    def add_batch(self, batch: SegmentLogBatch, labels: list[bytes]) -> None:
        self._batches.append(batch)
        self._labels.update(labels)
        self._row_count += len(batch.encoded_ids)

    def partition_if_due(self, *, is_last: bool) -> Op[None]:
        # The first partitionings are early, as they set the cutoffs beyond which a player is only counted.
        max_rows = min(
            _ROWS_PER_PARTITION, _MAX_BUFFERED_ROWS // len(self._handle.shards), self._partitioned_row_count
        )
        if self._batches and (
            is_last or self._row_count >= max_rows or len(self._labels) >= SEGMENTS_PER_PARTITION // 2
        ):
            log_bytes = sum(len(batch.packed) + TRAILER_BYTES for batch in self._batches)
            yield from log_partition.partition_loaded_players(
                self._handle,
                self._period_shard,
                self._group_by_segment(),
                log_bytes,
                1 if is_last else _COMPACTION_THRESHOLD_FACTOR,
            )
            self._partitioned_row_count += self._row_count
            self._batches, self._labels, self._row_count = [], set(), 0
            # Each partitioning compacts a limited amount, and uncompacted changes take more memory.
            for _ in range(_MAX_FINAL_PARTITIONS * is_last):
                if (
                    yield from log_partition.partition_segment_log(
                        self._handle, self._period_shard, scrub=True
                    )
                ) is None:
                    break

    def _group_by_segment(self) -> dict[bytes, LoadedPlayers]:
        sort_values = np.concatenate([batch.sort_values for batch in self._batches])
        codes = np.concatenate([batch.codes for batch in self._batches])
        encoded_ids = [encoded_id for batch in self._batches for encoded_id in batch.encoded_ids]
        records = [record for batch in self._batches for record in batch.records]
        loaded = {}
        for dimension in range(len(self._handle.options.segments)):
            dimension_codes = codes[:, dimension].astype(np.uint16)
            order = np.argsort(dimension_codes, kind="stable")
            for indexes in np.split(order, np.flatnonzero(np.diff(dimension_codes[order])) + 1):
                if code := int(dimension_codes[indexes[0]]):
                    loaded[bytes([dimension]) + code.to_bytes(2)] = LoadedPlayers(
                        sort_values[indexes], indexes, encoded_ids, records
                    )
        return loaded
