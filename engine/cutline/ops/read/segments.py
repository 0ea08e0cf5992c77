"""Reads a segment's rankings from all shards, and the sizes of a dimension's segments."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from cutline.model.values import Score
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.read import segment_reader
from cutline.ops.read.distributions import ShardDistribution
from cutline.ops.read.standing_builder import get_rank_key, sum_rank_counts
from cutline.ops.segments import segment_values
from cutline.ops.segments.ranking import SegmentRanking
from cutline.ops.segments.segment_read import SegmentRead
from cutline.storage.codec.records import build_member, decode_sort_value, get_segment_codes
from cutline.storage.codec.segment_codes import decode_label, decode_segments
from cutline.storage.period_state import PeriodState
from cutline.storage.rank_counts import PlayerLookup, RankCounts, SortKey
from cutline.transport.effects import Op
from cutline_sketches.counts import CountBounds


class SegmentState(NamedTuple):
    """One segment in one period."""

    segment: bytes
    segment_reads: Sequence[SegmentRead]
    #: One ranking for each shard.
    rankings: Sequence[SegmentRanking]

    @property
    def player_count(self) -> int:
        return sum([ranking.player_count for ranking in self.rankings])

    def get_rank_counts(self, handle: BoardHandle, key: SortKey) -> list[RankCounts]:
        sort_value, member = key
        rank_key = get_rank_key(handle, member)
        return [ranking.get_rank_counts(sort_value, member, rank_key) for ranking in self.rankings]

    def look_up_player(self, handle: BoardHandle, encoded_id: bytes, record: bytes | None) -> PlayerLookup:
        """Return the rank counts, over all shards, of the player with `record`."""
        if not record or self.segment not in decode_segments(get_segment_codes(record)):
            return PlayerLookup(encoded_id, 0, self.player_count, None)
        key = decode_sort_value(record), build_member(handle.definition, encoded_id, record)
        return PlayerLookup(
            encoded_id, 0, self.player_count, sum_rank_counts(self.get_rank_counts(handle, key))
        )

    def get_period_states(self) -> list[PeriodState]:
        """Return each shard's state of the period, with the segment's counts in place of the board's."""
        return [
            replace(
                period_states.parse_state(segment_read.period_shard, segment_read.state),
                player_count=ranking.player_count,
                tier_size=len(ranking.tier),
                exact_cutoff=ranking.exact_cutoff[0],
                band_count=len(ranking.counts.summary.low),
                max_bounds_width=ranking.max_bounds_width,
            )
            for segment_read, ranking in zip(self.segment_reads, self.rankings, strict=True)
        ]

    def get_distributions(self) -> list[ShardDistribution]:
        return [
            ShardDistribution(state, ranking.counts, 0, [sort_value for sort_value, _ in ranking.tier], 1)
            for state, ranking in zip(self.get_period_states(), self.rankings, strict=True)
        ]


class SegmentCdf:
    """A segment's rankings at one read, with the interface of `DownsampledCdf`, for `max_age`."""

    def __init__(self, rankings: Sequence[SegmentRanking]) -> None:
        self._rankings, self.total = rankings, sum([ranking.player_count for ranking in rankings])
        self.size_bytes = sum([ranking.size_bytes for ranking in rankings])

    def count_around(self, sort_value: Score) -> CountBounds:
        parts = [ranking.get_rank_counts(sort_value, b"", b"") for ranking in self._rankings]
        return sum_rank_counts(parts)[3:]


def get_segment_state(segment_reads: Sequence[SegmentRead], segment: bytes) -> SegmentState:
    return SegmentState(
        segment, segment_reads, [segment_read.rankings[segment] for segment_read in segment_reads]
    )


def read_segment_state(handle: BoardHandle, period: str, encoded_ids: list[bytes]) -> Op[SegmentState]:
    """Return the state of the handle's segment, with the records of `encoded_ids`."""

    def read_segment() -> Op[SegmentState]:
        segment = yield from segment_values.resolve_segment(handle)
        segment_reads = segment_reader.create_segment_reads(handle, period, encoded_ids)
        yield from segment_reader.run_segment_reads(handle, segment_reads, [segment])
        return SegmentState(segment, segment_reads, [each.rankings[segment] for each in segment_reads])

    return segment_values.read_with_stable_codes(handle, read_segment)


def collect_records(segment_reads: Sequence[SegmentRead]) -> dict[bytes, bytes | None]:
    return {
        encoded_id: record
        for x in segment_reads
        for encoded_id, record in zip(x.encoded_ids, x.records, strict=True)
    }


def read_segment_sizes(handle: BoardHandle, period: str, dimension: str) -> Op[dict[bytes, tuple[str, int]]]:
    """Return each non-empty segment's value and player count, largest first and then by value.

    It must run inside `read_with_stable_codes`.
    """
    dimension_index = yield from segment_values.resolve_dimension_index(handle, dimension)
    segment_reads = segment_reader.create_segment_reads(handle, period, [])
    for segment_read in segment_reads:
        segment_read.dimension = dimension_index
    yield from segment_reader.run_segment_reads(handle, segment_reads, [])
    totals: dict[bytes, int] = {}
    for segment_read in segment_reads:
        for segment, player_count in segment_read.segment_sizes.items():
            totals[segment] = totals.get(segment, 0) + player_count
    non_empty = [segment for segment, player_count in totals.items() if player_count]
    labels = yield from segment_values.resolve_segments(handle, non_empty)
    return {
        x: (decode_label(labels[x])[1], totals[x])
        for x in sorted(non_empty, key=lambda x: (-totals[x], labels[x]))
    }


def read_segment_counts(view: BoardView, dimension: str) -> Op[dict[str, int]]:
    read = partial(
        read_segment_sizes, view.handle, (yield from period_states.resolve_period(view)), dimension
    )
    return dict((yield from segment_values.read_with_stable_codes(view.handle, read)).values())
