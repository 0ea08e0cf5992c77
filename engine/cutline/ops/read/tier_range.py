"""Lists the exact tier of a board of one shard with plain commands, for a third of the script's CPU time."""

import math
from bisect import bisect_left, bisect_right
from operator import itemgetter

from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle
from cutline.ops.read.standing_builder import get_rank_key
from cutline.storage.keys import PeriodShard
from cutline.storage.period_state import is_state_readable
from cutline.storage.rank_counts import RankCounts, SortKey
from cutline.storage.scripts import TierPage, parse_sort_keys
from cutline.transport.effects import Op, build_transaction

#: Extra rows that are read to find where the ties at both ends stop.
LOOKAHEAD_ROWS = 8
_get_sort_value = itemgetter(0)


def try_read_tier_page(
    handle: BoardHandle, period_shard: PeriodShard, count: int, after: SortKey | None
) -> Op[TierPage | None]:
    """Return up to `count` rows from the top or after the key `after`, or None if the script is needed.

    It is needed if the rows reach the cutoff, a tie at either end is long, or the period is under
    maintenance.
    """
    min_score_bound, limit = b"-inf" if after is None else b"%r" % after[0], count + LOOKAHEAD_ROWS
    commands = [
        (b"MGET", period_shard.shard.revision_key, period_shard.state_key),
        (b"ZCOUNT", period_shard.tier_key, b"-inf", b"(" + min_score_bound),
        (
            b"ZRANGE",
            period_shard.tier_key,
            min_score_bound,
            b"+inf",
            b"BYSCORE",
            b"LIMIT",
            0,
            limit,
            b"WITHSCORES",
        ),
    ]
    (revision, stored_state), preceding_count, flat_reply = yield from handle.executor.execute(
        build_transaction(period_shard.shard.slot, commands)
    )
    if revision != handle.revision or not is_state_readable(stored_state):
        return None
    state, rows = period_states.parse_state(period_shard, stored_state), parse_sort_keys(flat_reply)
    skip_count = 0 if after is None else bisect_right(rows, after)
    keys = rows[skip_count : skip_count + count]
    if not keys or keys[-1][0] >= min(state.exact_cutoff, rows[-1][0] if len(rows) == limit else math.inf):
        return None

    def get_rank_counts(sort_value: float, member: bytes) -> RankCounts:
        ahead = preceding_count + bisect_left(rows, (sort_value, get_rank_key(handle, member)))
        better, not_worse = (
            preceding_count + find(rows, sort_value, key=_get_sort_value)
            for find in (bisect_left, bisect_right)
        )
        return RankCounts(sort_value, member, ahead, better, better, better, not_worse, not_worse, not_worse)

    end_counts, cutoff = [get_rank_counts(*keys[0]), get_rank_counts(*keys[-1])], (state.exact_cutoff, b"")
    return TierPage(
        state.player_count,
        state.top_version,
        cutoff,
        preceding_count + skip_count,
        keys,
        end_counts,
        state.incarnation,
        state.change_count,
    )
