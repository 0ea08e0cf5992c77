"""Streams a period's players in exact order, in bounded memory, as blocks of columns.

The modules that need numpy are imported on first use, so that a client that never exports does not load it.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from itertools import batched
from typing import TYPE_CHECKING, Literal

from cutline.errors import InvalidInput, PeriodClosed
from cutline.model.values import check_score
from cutline.ops.admin import recovery
from cutline.ops.core import period_states, revisions
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.read import segment_reader, segments, snapshots
from cutline.ops.read.record_scan import RecordScanner, read_complete_states, require_tracked
from cutline.ops.segments import segment_values
from cutline.storage.codec.records import get_segment_codes
from cutline.storage.codec.segment_codes import Labels
from cutline.storage.period_state import PeriodState
from cutline.storage.rank_counts import SortKey
from cutline.transport.effects import Op, RunInThread, StreamOp, build_command
from cutline_sketches.badges import get_last_rank_within

if TYPE_CHECKING:
    from cutline.ops.transfer.export_block import ExportBlock
    from cutline.ops.transfer.rank_sorter import ColumnBlock

#: More rows than this are not read from the tier, since a scan costs less.
_MAX_TIER_ROWS = 250_000
#: On a larger board, a scan for the best players discards the others by an estimate of the last score.
_MIN_FILTERED_PLAYERS = 100_000
_TIER_ROWS_PER_COMMAND = 2500
#: This many rows are read beyond the last rank, to find the end of the tie there.
_TIE_LOOKAHEAD_ROWS = 200


def export_blocks(
    view: BoardView, *, top_percent: float | None = None, ties: Literal["include", "exclude"] | None = None
) -> "StreamOp[ExportBlock]":
    """Emit the players within `top_percent`, in at least one block."""
    if view.is_period_stale():
        yield from revisions.reload_definition(view.handle)
    handle, period = view.handle, (yield from period_states.resolve_period(view))
    limit = 100 if top_percent is None else check_score(top_percent, "top_percent")
    if not 0 < limit <= 100:
        raise InvalidInput(f"top_percent must be above 0 and at most 100, not {limit}", "top_percent")
    if ties not in (None, "include", "exclude"):
        raise InvalidInput(f"ties must be 'include', 'exclude' or None, not {ties!r}", "ties")
    require_tracked(handle)
    yield from recovery.recover_before_read(BoardView(handle, period))
    states = yield from read_complete_states(handle, period)
    if any(state.archived for state in states):
        raise PeriodClosed(f"period {period!r} of board {handle.name!r} was archived and deleted; restore it")
    segment_state = (yield from segments.read_segment_state(handle, period, [])) if handle.segment else None
    total = segment_state.player_count if segment_state else sum(state.player_count for state in states)
    rank_limit = get_last_rank_within(limit, total)
    if limit < 100 and (
        rows := (yield from _try_read_tier_rows(handle, period, states, segment_state, rank_limit, ties))
    ):
        from cutline.ops.transfer.export_block import ExportScope, stream_blocks
        from cutline.ops.transfer.rank_sorter import RankSorter

        sorter = RankSorter()
        sorter.add_block(rows)
        yield from stream_blocks(ExportScope.from_handle(handle, period, total), sorter, rank_limit, ties)
        return
    max_sort_value = math.inf
    if limit < 50 and total > _MIN_FILTERED_PLAYERS:
        max_sort_value = yield from _estimate_max_sort_value(handle, period, limit)
    yield from _export_by_scan(handle, period, states, limit, ties, max_sort_value, with_times=False)


def export_with_times(view: BoardView) -> "StreamOp[ExportBlock]":
    """Emit a whole period for an archive, with a column of assignment times for each dimension."""
    handle, period = view.handle, view.get_read_period()
    states = yield from read_complete_states(handle, period)
    yield from _export_by_scan(handle, period, states, 100, None, math.inf, with_times=True)


def _export_by_scan(
    handle: BoardHandle,
    period: str,
    states: list[PeriodState],
    top_percent: float,
    ties: str | None,
    max_sort_value: float,
    *,
    with_times: bool,
) -> "StreamOp[ExportBlock]":
    from cutline.ops.transfer.export_block import ExportScope, convert_batch, stream_blocks
    from cutline.ops.transfer.rank_sorter import RankSorter

    period_shards = period_states.get_period_shards(handle, period)
    while True:
        dimensions, total = handle.options.segments, 0
        scanner = RecordScanner(
            handle, period_shards, states, max_sort_value=max_sort_value, is_columnar=True
        )
        with closing(RankSorter()) as sorter:
            while (batch := (yield from scanner.read_next_pages())) and handle.options.segments == dimensions:
                sorter.add_block(convert_batch(batch, with_times=with_times))
                total += batch.scanned_count
                if sorter.is_full:
                    yield RunInThread(sorter.spill_rows)
            scope, rank_limit = (
                ExportScope.from_handle(handle, period, total),
                get_last_rank_within(top_percent, total),
            )
            if scope.options.segments != dimensions:
                # The rows that were read before a dimension was added have no column for it.
                continue
            if sorter.row_count >= rank_limit:
                yield from stream_blocks(scope, sorter, rank_limit, ties)
                return
        # Scores have changed since `max_sort_value` was estimated, and it has excluded a selected player.
        max_sort_value = math.inf


def _try_read_tier_rows(
    handle: BoardHandle,
    period: str,
    states: list[PeriodState],
    segment_state: segments.SegmentState | None,
    rank_limit: int,
    ties: str | None,
) -> "Op[ColumnBlock | None]":
    """Return the players up to `rank_limit` and those tied with them, or None if the tier lacks any."""
    from cutline.ops.transfer.export_block import convert_tier_rows

    tiers = segment_state.get_period_states() if segment_state else states
    tier_size = sum(tier.tier_size for tier in tiers)
    row_count = min(rank_limit + _TIE_LOOKAHEAD_ROWS, max(rank_limit + 1, tier_size))
    counts = [min(row_count, tier.tier_size) for tier in tiers]
    lacks_timestamps = handle.options.has_timestamps and handle.options.ties not in ("first", "last")
    if lacks_timestamps or not row_count <= sum(counts) <= _MAX_TIER_ROWS:
        return None
    if segment_state:
        keys = [key for ranking in segment_state.rankings for key in ranking.tier[:row_count]]
    else:
        keys = yield from _read_tier_keys(handle, period, max(counts))
    keys = sorted(keys)[:row_count]
    read = partial(_read_labels, handle, period, [member[handle.prefix_bytes :] for _, member in keys])
    labels = yield from segment_values.read_with_stable_codes(handle, read)
    period_shards = period_states.get_period_shards(handle, period)
    if len(keys) < row_count or (yield from period_states.read_states(handle, period_shards)) != states:
        return None
    # More players may have this sort value than were read, so only the ties before it are complete.
    incomplete_value = min(keys[-1][0], *(tier.exact_cutoff for tier in tiers))
    complete_count = bisect_left(keys, (incomplete_value,))
    if complete_count < rank_limit and not (ties == "exclude" and keys[rank_limit][0] == incomplete_value):
        return None
    return convert_tier_rows(handle, keys[:complete_count], labels[:complete_count])


def _read_tier_keys(handle: BoardHandle, period: str, row_count: int) -> Op[list[SortKey]]:
    """Return the first `row_count` sort keys of each shard's tier."""
    keys: list[SortKey] = []
    for first in range(0, row_count, _TIER_ROWS_PER_COMMAND):
        last = min(first + _TIER_ROWS_PER_COMMAND, row_count) - 1
        calls = [
            build_command(each.shard.slot, "ZRANGE", each.tier_key, first, last, "WITHSCORES")
            for each in period_states.get_period_shards(handle, period)
        ]
        for flat_reply in (yield from handle.executor.execute_all(calls)):
            keys += zip(map(float, flat_reply[1::2]), flat_reply[::2], strict=True)
    return keys


def _read_labels(handle: BoardHandle, period: str, encoded_ids: Sequence[bytes]) -> Op[list[Labels]]:
    if not handle.options.segments:
        return [()] * len(encoded_ids)
    records: dict[bytes, bytes | None] = {}
    for chunk in batched(encoded_ids, _TIER_ROWS_PER_COMMAND, strict=False):
        segment_reads = segment_reader.create_segment_reads(handle, period, list(chunk))
        yield from segment_reader.run_segment_reads(handle, segment_reads, [])
        records |= segments.collect_records(segment_reads)
    codes = [get_segment_codes(records[encoded_id] or b"\0") for encoded_id in encoded_ids]
    labels = yield from segment_values.resolve_codes(handle, codes)
    return [labels[each] for each in codes]


def _estimate_max_sort_value(handle: BoardHandle, period: str, top_percent: float) -> Op[float]:
    """Return a sort value that slightly more than the best `top_percent` of the players reach."""
    snapshot = yield from snapshots.read_snapshot(BoardView(handle, period))
    share = (top_percent + 0.5) / 100
    return float(snapshot.quantile(1 - share if handle.sign < 0 else share)) * handle.sign
