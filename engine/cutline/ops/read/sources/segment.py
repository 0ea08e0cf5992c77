"""The `RankSource` of one segment. The protocol documents each public function."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence

from cutline.model.results import PeriodInfo, Standing
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.period_tasks import promoter
from cutline.ops.read.distributions import ShardDistribution
from cutline.ops.read.segments import SegmentCdf, collect_records, read_segment_state
from cutline.ops.read.standing_builder import build_standing, get_rank_key
from cutline.ops.segments import segment_values
from cutline.ops.segments.segment_read import SegmentRead
from cutline.storage.keys import PeriodShard
from cutline.storage.optimistic_read import ReadResult
from cutline.storage.period_state import PeriodState
from cutline.storage.rank_counts import PlayerLookup, SortKey
from cutline.storage.scripts import RankCountsResult, TierPage
from cutline.transport.deadline import Deadline
from cutline.transport.effects import Op, return_value

LOOKUPS_ARE_PER_SHARD = False
HAS_TOP_VERSION = False
USES_SEGMENT_CODES = True

resolve_segment_filter = segment_values.resolve_segment


def read_standings(view: BoardView, encoded_ids: list[bytes]) -> Op[list[Standing | None]]:
    handle = view.handle
    is_all_time = handle.calendar.is_all_time_only and not view.selector
    period = "all" if is_all_time else (yield from period_states.resolve_period(view))
    return _build_standings(handle, period, (yield from look_up_players(handle, period, encoded_ids, True)))


def read_standings_alongside(
    handle: BoardHandle, period: str, encoded_ids: list[bytes], segment_reads: Sequence[SegmentRead]
) -> Op[list[Standing | None]]:
    return read_standings(BoardView(handle, period), encoded_ids)


def look_up_players(
    handle: BoardHandle,
    period: str,
    encoded_ids: list[bytes],
    with_members: bool,
    read_results: dict[PeriodShard, ReadResult] | None = None,
) -> Op[list[PlayerLookup]]:
    if not encoded_ids:
        return []
    segment_state = yield from read_segment_state(handle, period, encoded_ids)
    records = collect_records(segment_state.segment_reads)
    return [
        segment_state.look_up_player(handle, encoded_id, records[encoded_id]) for encoded_id in encoded_ids
    ]


def _build_standings(
    handle: BoardHandle, period: str, lookups: Sequence[PlayerLookup]
) -> list[Standing | None]:
    return [
        rank_counts and build_standing(handle, period, encoded_id, total, rank_counts)
        for encoded_id, _, total, rank_counts in lookups
    ]


def complete_standings(
    handle: BoardHandle,
    period: str,
    lookups: Sequence[PlayerLookup],
    read_results: Mapping[PeriodShard, ReadResult] | None = None,
) -> Op[list[Standing | None]]:
    return return_value(_build_standings(handle, period, lookups))


def read_rank_counts(handle: BoardHandle, period: str, keys: Sequence[SortKey]) -> Op[list[RankCountsResult]]:
    segment_state = yield from read_segment_state(handle, period, [])
    total = segment_state.player_count
    return [RankCountsResult(total, segment_state.get_rank_counts(handle, key)) for key in keys]


def read_tier_pages(
    handle: BoardHandle, period: str, count: int, start: int, after: SortKey | None
) -> Op[list[TierPage]]:
    segment_state = yield from read_segment_state(handle, period, [])
    pages = []
    for ranking, state in zip(segment_state.rankings, segment_state.get_period_states(), strict=True):
        first = start if after is None else bisect_right(ranking.tier, after)
        keys = list(ranking.tier[first : first + count])
        end_counts = [
            ranking.get_rank_counts(*key, get_rank_key(handle, key[1])) for key in keys[:1] + keys[-1:]
        ]
        # A segment's cutoff is inclusive and a page's is exclusive.
        sort_value, member = ranking.exact_cutoff
        cutoff = sort_value, member + b"\0" * math.isfinite(sort_value)
        pages.append(
            TierPage(
                ranking.player_count,
                state.top_version,
                cutoff,
                first,
                keys,
                end_counts,
                state.incarnation,
                state.change_count,
            )
        )
    return pages


def refill_tier(
    handle: BoardHandle, period_shard: PeriodShard, min_tier_size: int, deadline: Deadline
) -> Op[None]:
    segment = yield from segment_values.resolve_segment(handle)
    yield from promoter.refill_segment(handle, period_shard, segment, min_tier_size, deadline)


def get_refill_threshold(handle: BoardHandle) -> float:
    return handle.definition.get_segment_tier_limits()[0]


def read_states(handle: BoardHandle, period: str) -> Op[list[PeriodState]]:
    return (yield from read_segment_state(handle, period, [])).get_period_states()


def count_players(handle: BoardHandle, period: str) -> Op[int]:
    return (yield from read_segment_state(handle, period, [])).player_count


def list_periods(view: BoardView) -> Op[list[PeriodInfo]]:
    infos = yield from period_states.list_period_infos(view)
    for index, info in enumerate(infos):
        infos[index] = info._replace(players=(yield from count_players(view.handle, info.name)))
    return infos


def read_distributions(handle: BoardHandle, period: str) -> Op[list[ShardDistribution]]:
    return (yield from read_segment_state(handle, period, [])).get_distributions()


def read_local_cdf(handle: BoardHandle, period: str) -> Op[SegmentCdf]:
    return SegmentCdf((yield from read_segment_state(handle, period, [])).rankings)
