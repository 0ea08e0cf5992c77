"""Builds the standings of consecutive players in the exact tier, whose ranks follow from their indexes.

The results equal those of `build_standing`, but building them by column is three times as fast.
"""

from itertools import repeat
from typing import NamedTuple

from msgspec.structs import force_setattr

from cutline.model.results import Standing, Standings
from cutline.ops.core.handle import BoardHandle
from cutline.ops.read.standing_builder import build_standing, get_rank_key
from cutline.storage.codec.values import decode_ids, unpack_tiebreak
from cutline.storage.rank_counts import RankCounts, SortKey


class TierSlice(NamedTuple):
    #: How many players come before the first key.
    offset: int
    keys: list[SortKey]
    #: The rank counts of the first and the last key. Only their ties can extend beyond `keys`.
    end_counts: list[RankCounts]
    #: The number of leading keys that get no row.
    skip_count: int = 0


def _compute_ranks(handle: BoardHandle, tier_slice: TierSlice) -> list[int]:
    first, keys, (first_counts, _), _ = tier_slice
    if not handle.shares_ties:
        return list(range(first + 1, first + len(keys) + 1))
    ties = [(sort_value, get_rank_key(handle, member)) for sort_value, member in keys]
    ranks = dict(zip(reversed(ties), range(first + len(keys), first, -1), strict=True))
    # On a sharded board the ends were read a moment later, so they must not contradict the rows.
    ranks[ties[0]] = 1 + (min(first_counts.ahead, first) if first_counts.ahead >= 0 else first)
    return list(map(ranks.__getitem__, ties))


def build_slice_standings(handle: BoardHandle, period: str, total: int, tier_slice: TierSlice) -> Standings:
    first, keys, end_counts, skip_count = tier_slice
    if skip_count >= len(keys):
        return Standings()
    sort_values, members = zip(*keys, strict=True)
    ranks, prefix_bytes, sign = _compute_ranks(handle, tier_slice), handle.prefix_bytes, handle.sign
    encoded_ids = [member[prefix_bytes:] for member in members]
    not_worse = dict(zip(sort_values, range(first + 1, first + len(keys) + 1), strict=True))
    top_percents = [100 * not_worse[sort_value] / total for sort_value in sort_values]
    rows = Standings(
        map(
            Standing,
            decode_ids(encoded_ids),
            [sort_value * sign for sort_value in sort_values],
            repeat(total),
            ranks,
            repeat(True) if ranks[-1] <= handle.exact else [rank <= handle.exact for rank in ranks],
            ranks,
            ranks,
            top_percents,
            top_percents,
            top_percents,
            [100 - top for top in top_percents],
            handle.get_badges(top_percents),
            repeat(period),
        )
    )
    for row, member in zip(rows, members if handle.tiebreak_sign else (), strict=False):
        force_setattr(row, "tiebreak", unpack_tiebreak(member, handle.tiebreak_sign))
    for row in rows if handle.segment_value is not None else ():
        force_setattr(row, "segment", handle.segment_value)
    # The last tie may extend beyond the keys, and a rank beyond `exact` is not reported as exact.
    *_, min_count, estimate, max_count = end_counts[1]
    last_tie_counts = (min_count, estimate, max_count) if max_count > first + len(keys) else None
    for index in reversed(range(len(keys))):
        sort_value, ahead = sort_values[index], ranks[index] - 1
        tie_counts = last_tie_counts if sort_value == sort_values[-1] else None
        if not tie_counts and ahead < handle.exact:
            break
        better = (
            end_counts[0][3:6]
            if sort_value == sort_values[0]
            else (first + sort_values.index(sort_value),) * 3
        )
        rank_counts = (
            sort_value,
            members[index],
            ahead,
            *better,
            *(tie_counts or (not_worse[sort_value],) * 3),
        )
        rows[index] = build_standing(handle, period, encoded_ids[index], total, rank_counts)  # type: ignore[arg-type]
    return Standings(rows[skip_count:]) if skip_count else rows
