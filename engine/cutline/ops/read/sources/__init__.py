"""Where ranks come from: a whole board, or one of its segments.

A board's ranks are computed from its shards' exact tiers and summaries. A segment's are computed from
the client's copy of the segment's rankings. The modules `board` and `segment` both implement `RankSource`,
so that standings, listings, snapshots and scans are written once.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from cutline.model.results import PeriodInfo, Standing
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.read.distributions import ShardDistribution
from cutline.ops.read.segments import SegmentCdf
from cutline.ops.read.sources import board, segment
from cutline.ops.segments.segment_read import SegmentRead
from cutline.storage.keys import PeriodShard
from cutline.storage.optimistic_read import ReadResult
from cutline.storage.period_state import PeriodState
from cutline.storage.rank_counts import PlayerLookup, SortKey
from cutline.storage.scripts import RankCountsResult, TierPage
from cutline.transport.deadline import Deadline
from cutline.transport.effects import Op


class RankSource(Protocol):
    #: Whether a `PlayerLookup` counts only the player's own shard, so that the others must be added.
    LOOKUPS_ARE_PER_SHARD: bool
    #: Whether `PeriodState.top_version` changes whenever this source's first rows do.
    HAS_TOP_VERSION: bool
    #: Whether reads depend on segment codes, which are valid only within one revision of the board.
    USES_SEGMENT_CODES: bool

    def read_standings(self, view: BoardView, encoded_ids: list[bytes]) -> Op[list[Standing | None]]:
        """Return each player's live standing, or None for a player without a score."""

    def read_standings_alongside(
        self, handle: BoardHandle, period: str, encoded_ids: list[bytes], segment_reads: Sequence[SegmentRead]
    ) -> Op[list[Standing | None]]:
        """Like `read_standings`, but it may also send the first call of each of `segment_reads`."""

    def look_up_players(
        self,
        handle: BoardHandle,
        period: str,
        encoded_ids: list[bytes],
        with_members: bool,
        read_results: dict[PeriodShard, ReadResult] | None = None,
    ) -> Op[list[PlayerLookup]]:
        """Return each player's sort key and rank counts, which `complete_standings` turns into standings.

        If `read_results` is given, it receives the counts of the shards that the same round trip could read.
        """

    def complete_standings(
        self,
        handle: BoardHandle,
        period: str,
        lookups: Sequence[PlayerLookup],
        read_results: Mapping[PeriodShard, ReadResult] | None = None,
    ) -> Op[list[Standing | None]]:
        """Return the live standing for each of `lookups`. Shards in `read_results` are not read again."""

    def read_rank_counts(
        self, handle: BoardHandle, period: str, keys: Sequence[SortKey]
    ) -> Op[list[RankCountsResult]]:
        """Return, for each of `keys`, the number of players and each shard's rank counts."""

    def read_tier_pages(
        self, handle: BoardHandle, period: str, count: int, start: int, after: SortKey | None
    ) -> Op[list[TierPage]]:
        """Return up to `count` rows of each exact tier, after the key `after` or from index `start`."""

    def refill_tier(
        self, handle: BoardHandle, period_shard: PeriodShard, min_tier_size: int, deadline: Deadline
    ) -> Op[None]:
        """Grow a shard's exact tier towards `min_tier_size`, or raise `RefillPending` at `deadline`."""

    def get_refill_threshold(self, handle: BoardHandle) -> float:
        """Return the size below which a shard's exact tier is refilled."""

    def read_states(self, handle: BoardHandle, period: str) -> Op[list[PeriodState]]:
        """Return each shard's state of `period`, with this source's player count and tier size."""

    def count_players(self, handle: BoardHandle, period: str) -> Op[int]:
        """Return the number of players, or raise if `period` is partly restored."""

    def list_periods(self, view: BoardView) -> Op[list[PeriodInfo]]:
        """Return the board's stored periods, with this source's player counts."""

    def read_distributions(self, handle: BoardHandle, period: str) -> Op[list[ShardDistribution]]:
        """Return each shard's distribution, or raise if `period` is partly restored."""

    def read_local_cdf(self, handle: BoardHandle, period: str) -> Op[SegmentCdf | None]:
        """Return a CDF for `max_age` that each client keeps to itself, or None if clients share one."""

    def resolve_segment_filter(self, handle: BoardHandle) -> Op[bytes | None]:
        """Return the segment code that a record must have to be counted, or None if all records count."""


def get_rank_source(handle: BoardHandle) -> RankSource:
    if handle.segment:
        return segment
    return board
