"""Builds the script calls of a direct load for one shard."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from cutline.bulk_load import page_batches
from cutline.bulk_load.load_order import OrderedRows
from cutline.bulk_load.segment_loader import PartitionBuffer, SegmentLogBatch, build_segment_log_batch
from cutline.model.segments import MAX_DIMENSIONS
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.import_jobs import ImportPlan
from cutline.ops.period_tasks.compaction import compact_log
from cutline.ops.write.reservations import Reservation
from cutline.storage.codec.byte_columns import ByteColumn
from cutline.storage.codec.codec_numpy import ColumnBlock, encode_records
from cutline.storage.codec.page_encoder import encode_pages
from cutline.storage.keys import PeriodShard
from cutline.storage.scripts import Checkpoint, CompactionInput, CompactionOutput, ScriptRequest
from cutline.storage.scripts.loads import CompactionHints, LoadedBatch, LoadedSegments, build_fill_request

#: What a row adds to the cost of a call (see page_batches.py), besides its id.
_RECORD_COST, _TIEBREAK_COST, _TIER_COST, _BAN_CHECK_COST, _SEGMENT_COST = 12, 8, 600, 120, 60
#: Calls start at this size and then double, so that the first compactions find the ties in the data.
_MIN_ROWS_PER_CALL = 250


class DimensionCodes(NamedTuple):
    dimension_index: int
    #: The labels of a column of `OrderedRows`, and the code for each number in that column.
    labels: list[bytes]
    codes: Any


class LoadContext(NamedTuple):
    """What all shards of a direct load share."""

    handle: BoardHandle
    ordered: OrderedRows
    plan: ImportPlan
    has_event_times: bool
    codes_by_role: Mapping[str, DimensionCodes]
    reservation: Reservation


class LoadStep(NamedTuple):
    request: ScriptRequest[CompactionHints | None]
    player_count: int
    #: On a board with segments: the players, and the labels that they have.
    segment_batch: tuple[SegmentLogBatch, list[bytes]] | None


class ShardLoader:
    """Builds one shard's steps. `position` is the checkpoint after the last step that was built."""

    def __init__(
        self, context: LoadContext, period_shard: PeriodShard, position: int, has_bans: bool
    ) -> None:
        self._context, self._has_bans = context, has_bans
        self.period_shard, self.position = period_shard, position
        self._bucket_count = period_shard.bucket_count
        self._row_count = context.ordered.row_counts[period_shard.shard.index]
        self._compaction_input = CompactionInput(b"", b"", (), ())
        self.partition_buffer = PartitionBuffer(context.handle, period_shard)

    def iter_top_steps(self) -> Iterator[LoadStep]:
        """Yield the steps that fill the exact tier."""
        blocks = self._iter_blocks(self.position, self._context.plan.top_count, is_new=True)
        for rows in self._iter_batches(blocks, _TIER_COST):
            yield self._build_step(rows, 1, None)

    def iter_tail_steps(self, stored: CompactionInput) -> Iterator[LoadStep]:
        """Yield the steps for the players outside the tier. `stored` is the period's summary and log."""
        if self.position >= self._row_count:
            return
        self._compaction_input = stored
        # A step overwrites whole pages, so it repeats the tier's players that are in them.
        top_blocks = list(self._iter_blocks(0, self._context.plan.top_count, is_new=False))
        blocks = page_batches.merge_stored_rows(
            self._iter_blocks(self.position, self._row_count, is_new=True),
            page_batches.concatenate_blocks(top_blocks),
        )
        for rows in self._iter_batches(blocks, 0):
            if len(sort_values := np.sort(rows["sort_value"][rows["is_new"]])):
                compacted = compact_log(self.period_shard, self._compaction_input, sort_values)
                self._compaction_input = self._compaction_input._replace(summary=compacted.summary, log=b"")
                yield self._build_step(rows, self._choose_stride(self.position + len(sort_values)), compacted)

    def record_success(self, step: LoadStep, hints: CompactionHints) -> None:
        self._compaction_input = self._compaction_input._replace(ties=hints[0], knots=hints[1])
        if step.segment_batch:
            self.partition_buffer.add_batch(*step.segment_batch)

    def _iter_blocks(self, start: int, end: int, *, is_new: bool) -> Iterator[ColumnBlock]:
        for block in self._context.ordered.iter_blocks(self.period_shard.shard.index, start, end):
            yield page_batches.add_batch_columns(block, self._bucket_count, is_new=is_new)

    def _iter_batches(self, blocks: Iterator[ColumnBlock], row_cost: int) -> Iterator[ColumnBlock]:
        row_cost += _RECORD_COST + _TIEBREAK_COST * bool(self._context.handle.tiebreak_sign)
        row_cost += _BAN_CHECK_COST * self._has_bans + _SEGMENT_COST * len(self._context.codes_by_role)
        id_copies = 1 + self._has_bans + bool(self._context.codes_by_role)
        return page_batches.iter_page_batches(
            blocks,
            lambda id_lengths: id_lengths * id_copies + row_cost,
            lambda: max(_MIN_ROWS_PER_CALL, self.position),
        )

    def _choose_stride(self, position: int) -> int:
        """Return the stride of the neighbour sample at the checkpoint `position`.

        Each doubling rescans the sample, so it stays small until it has its final stride. A quarter of the
        maximum size is enough for the promoter not to rebuild it.
        """
        top_count = self._context.plan.top_count
        max_size = self._context.handle.definition.max_sample_size
        final_exponent = math.ceil(math.log2((self._row_count - top_count) / max_size))
        exponent = math.floor(math.log2((position - top_count) / (max_size / 4)))
        return 1 << max(0, min(exponent, final_exponent))

    def _build_step(self, rows: ColumnBlock, stride: int, compacted: CompactionOutput | None) -> LoadStep:
        context, is_new = self._context, rows["is_new"]
        if context.codes_by_role:
            rows["codes"] = np.zeros((len(is_new), MAX_DIMENSIONS), ">u2")
            for role, dimension in context.codes_by_role.items():
                rows["codes"][:, dimension.dimension_index] = dimension.codes[rows[role]]
        records = encode_records(context.handle.definition, rows)
        starts_page = np.diff(rows["bucket"], prepend=-1) > 0
        pages = encode_pages(np.cumsum(starts_page) - 1, rows["encoded_id"], records)
        sort_values = rows["sort_value"][is_new]
        sampled = np.flatnonzero(is_new & (rows["hash"] & (stride - 1) == 0))
        batch = LoadedBatch(
            player_count=len(sort_values),
            fraction_count=int(np.count_nonzero(sort_values != np.floor(sort_values))),
            last_timestamp_us=0 if context.has_event_times else int(rows["timestamp_us"].max()),
            sort_values=rows["sort_value"][sampled].tolist(),
            hashes=rows["hash"][sampled].tolist(),
            encoded_ids=rows["encoded_id"][sampled].to_list(),
            records=records[sampled].to_list(),
            stride=stride,
            ids_to_check=rows["encoded_id"][is_new].to_list() if self._has_bans else None,
        )
        segments = segment_batch = None
        if context.codes_by_role:
            segment_batch = log_batch, labels = self._build_segment_batch(rows, records)
            named = [context.reservation.segment_by_label[label] for label in labels]
            segments = LoadedSegments(log_batch.packed, labels, named, context.reservation.revision)
        request = build_fill_request(
            self.period_shard,
            self._bucket_count,
            Checkpoint(context.plan.checkpoint_name, self.position),
            dict(zip(rows["bucket"][starts_page].tolist(), pages, strict=True)),
            batch,
            compacted,
            segments,
        )
        self.position += batch.player_count
        return LoadStep(request, batch.player_count, segment_batch)

    def _build_segment_batch(
        self, rows: ColumnBlock, records: ByteColumn
    ) -> tuple[SegmentLogBatch, list[bytes]]:
        new_indexes = np.flatnonzero(rows["is_new"])
        rows = page_batches.select_rows(rows, new_indexes)
        labels = [
            dimension.labels[number - 1]
            for role, dimension in self._context.codes_by_role.items()
            for number in np.unique(rows[role]).tolist()
            if number
        ]
        batch = build_segment_log_batch(
            rows["sort_value"], rows["codes"], rows["encoded_id"].to_list(), records[new_indexes].to_list()
        )
        return batch, labels
