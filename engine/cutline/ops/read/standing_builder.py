"""Builds standings from the rank counts that shards report."""

from collections.abc import Sequence
from math import fsum

from cutline.model.results import Standing
from cutline.model.values import MAX_ID_BYTES
from cutline.ops.core.handle import BoardHandle
from cutline.storage.codec.values import decode_id, unpack_tiebreak
from cutline.storage.rank_counts import RankCounts, RankCountsTuple, make_rank_counts


def sum_rank_counts(parts: Sequence[RankCounts]) -> RankCounts:
    """Return the sum of the shards' counts. `ahead` is known only if every shard knows its own."""
    if len(parts) == 1:
        return parts[0]
    (
        sort_value,
        member,
        ahead,
        better_min,
        better_estimate,
        better_max,
        not_worse_min,
        not_worse_estimate,
        not_worse_max,
    ) = zip(*parts, strict=True)
    # fsum does not depend on the order of the shards, so equal scores get equal estimates.
    counts = (
        sum(better_min),
        fsum(better_estimate),
        sum(better_max),
        sum(not_worse_min),
        fsum(not_worse_estimate),
        sum(not_worse_max),
    )
    return make_rank_counts((sort_value[0], member[0], -1 if min(ahead) < 0 else sum(ahead), *counts))


def get_rank_key(handle: BoardHandle, member: bytes) -> bytes:
    """Return the part of `member` that decides its rank."""
    return member[: handle.prefix_bytes] if handle.shares_ties else member


def build_standing(
    handle: BoardHandle,
    period: str,
    encoded_id: bytes | None,
    total: int,
    rank_counts: RankCountsTuple,
    age: float | None = None,
) -> Standing:
    """Return the standing of the player `encoded_id`, or with None that of a bare score."""
    (
        sort_value,
        member,
        ahead,
        better_min,
        better_estimate,
        better_max,
        not_worse_min,
        not_worse_estimate,
        not_worse_max,
    ) = rank_counts
    if not_worse_max > total:
        # This happens only when a write falls between the reads of two shards.
        total = not_worse_max
    is_exact = 0 <= ahead < handle.exact
    ties_share_rank = encoded_id is None or (handle.shares_ties and not handle.tiebreak_sign)
    if is_exact or (ties_share_rank and ahead >= 0):
        rank = low = high = ahead + 1
    else:
        low = better_min + 1
        if ties_share_rank:
            high = better_max + (encoded_id is None or better_max < not_worse_max)
            rank = int(better_estimate + 1.5)
        else:
            high = not_worse_max
            rank = ahead + 1 if ahead >= 0 else int((better_estimate + not_worse_estimate) / 2 + 1)
        if high < low:
            high = low
        rank = low if rank < low else high if rank > high else rank

    if total:
        top_low = top = top_high = 100 * not_worse_min / total
        if not_worse_min < not_worse_max:
            top_high, top = 100 * not_worse_max / total, 100 * not_worse_estimate / total
            top = top_low if top < top_low else top_high if top > top_high else top
        # A bare score is not counted in `total`, so its rank can be greater than `not_worse`.
        badge = handle.get_badge(
            top_high if encoded_id is not None else max(top_high, 100 * min(high, total) / total)
        )
    else:
        top_low = top = top_high = 100.0
        badge = None

    tiebreak = None
    # A longer member is a placeholder for a player of an untracked board who has no record.
    if handle.tiebreak_sign and 0 < len(member) <= handle.prefix_bytes + MAX_ID_BYTES:
        tiebreak = unpack_tiebreak(member, handle.tiebreak_sign)
    return Standing(
        None if encoded_id is None else decode_id(encoded_id),
        # Integer sort values are ints, so the score keeps its type.
        sort_value * handle.sign,
        total,
        rank,
        is_exact,
        low,
        high,
        top,
        top_low,
        top_high,
        100 - top,
        badge,
        period,
        tiebreak,
        age,
        segment=handle.segment_value,
    )
