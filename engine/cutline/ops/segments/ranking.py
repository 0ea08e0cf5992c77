"""One segment on one shard: its best players in exact order, and bands for the rest.

It follows the rules of a period's exact tier, except that cutoffs are inclusive. A changed key at or before
`admission_cutoff` enters the tier, and every player at or before `exact_cutoff` is in it. The two differ only
during a refill.
"""

import math
from array import array
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cutline.model.values import MAX_ID_BYTES, Score
from cutline.ops.segments.segment_log_cache import SegmentChange
from cutline.storage.codec.records import build_member
from cutline.storage.definition import BoardDefinition
from cutline.storage.rank_counts import RankCounts, ShardCounts, SortKey, make_rank_counts
from cutline_sketches.counts import BandCounts

MAX_CUTOFF: SortKey = (math.inf, b"")
MIN_CUTOFF: SortKey = (-math.inf, b"")
_MAX_MEMBER = b"\xff" * (2 * MAX_ID_BYTES)


class SegmentRanking(NamedTuple):
    """Immutable, so threads can share it."""

    tier: Sequence[SortKey]
    admission_cutoff: SortKey
    exact_cutoff: SortKey
    #: The counts of the players outside the tier.
    counts: BandCounts
    #: The most players that the bounds of the summary span.
    max_bounds_width: int

    @property
    def player_count(self) -> int:
        return len(self.tier) + self.counts.total

    @property
    def size_bytes(self) -> int:
        """An estimate of the memory that the ranking takes in a client."""
        return 1000 + 170 * len(self.tier) + 25 * len(self.counts.summary.low)

    def get_rank_counts(self, sort_value: Score, member: bytes, rank_key: bytes) -> RankCounts:
        """Return the counts around a key. `rank_key` is the part of `member` that decides its rank."""
        tier = self.tier
        if sort_value > self.admission_cutoff[0]:
            return make_rank_counts(
                (sort_value, member, -1, *self.counts.count_around(sort_value, len(tier)))
            )
        ahead = (
            bisect_left(tier, (sort_value, rank_key)) if (sort_value, rank_key) <= self.exact_cutoff else -1
        )
        better, not_worse = bisect_left(tier, (sort_value, b"")), bisect_left(tier, (sort_value, _MAX_MEMBER))
        if sort_value < self.exact_cutoff[0]:
            return RankCounts(
                sort_value, member, ahead, better, better, better, not_worse, not_worse, not_worse
            )
        return ShardCounts(0, len(tier), self.counts).count_with_tier(
            sort_value, member, ahead, better, not_worse
        )

    def apply_changes(
        self, definition: BoardDefinition, changes: Iterable[SegmentChange], tail_log: bytes = b""
    ) -> "SegmentRanking":
        """Return the updated ranking. `tail_log` has changes beyond the tier, in a period's log format."""
        tier, admission_cutoff = self.tier, self.admission_cutoff
        limit, log = admission_cutoff[0], array("d", tail_log)
        for old_sort_value, sort_value, encoded_id, old_record, new_record in changes:
            if old_sort_value <= limit or sort_value <= limit:
                if not isinstance(tier, list) or tier is self.tier:
                    tier = list(tier)
                if old_record and old_sort_value <= limit:
                    index = bisect_left(
                        tier, key := (old_sort_value, build_member(definition, encoded_id, old_record))
                    )
                    if index < len(tier) and tier[index] == key:
                        del tier[index]
                        old_sort_value = math.inf
                if (
                    new_record
                    and sort_value <= limit
                    and (key := (sort_value, build_member(definition, encoded_id, new_record)))
                    <= admission_cutoff
                ):
                    insort(tier, key)
                    sort_value = math.inf
            if old_sort_value != sort_value:
                log.extend((old_sort_value, sort_value))
        counts = self.counts.apply_log(log.tobytes()) if log else self.counts
        return SegmentRanking(tier, admission_cutoff, self.exact_cutoff, counts, self.max_bounds_width)

    def compact(self, capacity: int, coarse: bool) -> "SegmentRanking":
        """Return the ranking with at most `capacity` players in the tier, and all others in the summary.

        Each cutoff moves to a current player's key, so that none retains the id of a removed player.
        """
        tier, demoted = self.tier[:capacity], [sort_value for sort_value, _ in self.tier[capacity:]]
        if not demoted and not self.counts.total:
            return EMPTY_RANKING._replace(tier=tier)
        from cutline_sketches import compaction

        bands = compaction.compact_counts(self.counts, demoted, coarse=coarse)
        admission_cutoff, exact_cutoff = (
            cutoff if cutoff == MAX_CUTOFF and not demoted else _find_last_key_up_to(tier, cutoff)
            for cutoff in (self.admission_cutoff, self.exact_cutoff)
        )
        return SegmentRanking(
            tier,
            admission_cutoff,
            exact_cutoff,
            BandCounts.from_bytes(bands.encode(), b""),
            bands.max_bounds_width,
        )


def _find_last_key_up_to(tier: Sequence[SortKey], cutoff: SortKey) -> SortKey:
    index = bisect_right(tier, cutoff)
    return tier[index - 1] if index else MIN_CUTOFF


EMPTY_RANKING = SegmentRanking((), MAX_CUTOFF, MAX_CUTOFF, BandCounts.from_bytes(b"", b""), 0)
