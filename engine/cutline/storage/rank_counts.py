"""The number of a shard's players before a sort key, computed from its tier and its log."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from cutline.model.values import Score
from cutline_sketches.counts import BandCounts

#: A sort value and a member. Players rank in ascending order of this key.
type SortKey = tuple[Score, bytes]
#: The fields of `RankCounts` in a plain tuple, which is faster to create.
type RankCountsTuple = tuple[Score, bytes, int, int, float, int, int, float, int]


class RankCounts(NamedTuple):
    """The numbers of players before a sort key. The counts of several shards can be added."""

    sort_value: Score
    #: Empty far outside the exact tier, unless the request asked for members.
    member: bytes
    #: The number of players before the key, or -1 if the key is past the exact cutoff.
    ahead: int
    #: The number of players with a better score: a lower bound, an estimate and an upper bound.
    better_min: int
    better_estimate: float
    better_max: int
    #: The same for a score at least as good.
    not_worse_min: int
    not_worse_estimate: float
    not_worse_max: int

    @property
    def sort_key(self) -> SortKey:
        return self.sort_value, self.member

    def adjust_for_old_score(self, current_sort_value: Score, player_count: int) -> "RankCounts":
        """Return the counts that a player's old key would have if the player had kept it.

        The stored counts include the player at `current_sort_value`, so that contribution is moved.
        """
        (
            sort_value,
            member,
            ahead,
            better,
            better_estimate,
            better_max,
            not_worse,
            not_worse_estimate,
            not_worse_max,
        ) = self
        if current_sort_value < sort_value:
            counts = (
                max(0, better - 1),
                max(0, better_estimate - 1),
                max(0, better_max - 1),
                not_worse or 1,
                not_worse_estimate,
                not_worse_max,
            )
            return make_rank_counts((sort_value, member, ahead - (ahead > 0), *counts))
        if current_sort_value > sort_value:
            return make_rank_counts(
                (*self[:6], not_worse + 1, not_worse_estimate + 1, min(not_worse_max + 1, player_count))
            )
        return self


#: Equivalent to `RankCounts._make`, without a Python-level call. A listing creates thousands.
make_rank_counts: Callable[[Sequence[object]], RankCounts] = partial(tuple.__new__, RankCounts)


class PlayerLookup(NamedTuple):
    """The result of looking up a player on their own shard."""

    encoded_id: bytes
    shard_index: int
    #: The number of players on that shard.
    player_count: int
    rank_counts: RankCounts | None


make_player_lookup: Callable[[Sequence[object]], PlayerLookup] = partial(tuple.__new__, PlayerLookup)


class ShardCounts(NamedTuple):
    """One period of one shard at one instant."""

    player_count: int
    tier_size: int
    #: The counts of the players outside the tier.
    counts: BandCounts

    def count_outside_tier(self, sort_value: Score, member: bytes = b"") -> RankCounts:
        """Return the rank counts of a key that sorts after every player in the tier."""
        return make_rank_counts(
            (sort_value, member, -1, *self.counts.count_around(sort_value, self.tier_size))
        )

    def count_with_tier(
        self, sort_value: Score, member: bytes, ahead: int, better: int, not_worse: int
    ) -> RankCounts:
        """Return the rank counts of a key, given how many tier players are ahead, better and not worse."""
        counts, tied = self.counts.count_around(sort_value, better), not_worse - better
        return make_rank_counts(
            (sort_value, member, ahead, *counts[:3], *(count + tied for count in counts[3:]))
        )


make_shard_counts: Callable[[Sequence[object]], ShardCounts] = partial(tuple.__new__, ShardCounts)
