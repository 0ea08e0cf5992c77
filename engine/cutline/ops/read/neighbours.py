"""Ranks a player among their neighbours, and ranks a list of friends."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from itertools import islice
from operator import attrgetter

from msgspec.structs import force_setattr, replace

from cutline.errors import InvalidInput
from cutline.model.results import Standings
from cutline.model.values import Player, check_count
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.period_tasks import promoter
from cutline.ops.read import read_requests, segments
from cutline.ops.read.profiles import ProfileOption, attach_profiles
from cutline.ops.read.sources import get_rank_source
from cutline.ops.read.standing_builder import build_standing, get_rank_key
from cutline.ops.read.standings import PLAYERS_PER_ROUND_TRIP, check_players, complete_standings
from cutline.ops.read.tier_slices import TierSlice, build_slice_standings
from cutline.storage import scripts
from cutline.storage.codec.values import encode_id, encode_ids
from cutline.storage.rank_counts import SortKey
from cutline.storage.scripts import NeighboursResult
from cutline.transport.effects import Op

MAX_NEIGHBOURS = 500
MAX_FRIENDS = PLAYERS_PER_ROUND_TRIP


def read_neighbours(
    view: BoardView, player: Player, n: int = 5, *, profiles: ProfileOption = False
) -> Op[Standings]:
    handle, period = view.handle, (yield from period_states.resolve_period(view))
    encoded_id = encode_id(player)
    n = check_count(n, "n", 0, MAX_NEIGHBOURS)
    period_shards = period_states.get_period_shards(handle, period)
    if handle.segment:
        segment_rows = yield from _read_segment_neighbours(view, period, encoded_id, n)
        return (yield from attach_profiles(handle.session, segment_rows, profiles))
    if not handle.sharded:
        (neighbours,) = yield from read_requests.execute_reads(
            handle, [scripts.build_player_neighbours_request(period_shards[0], encoded_id, n)]
        )
        if (
            period_shards[0].due_task not in promoter.BLOCKING_TASKS
            and (rows := _try_build_neighbours(handle, period, neighbours, n)) is not None
        ):
            return rows if profiles is False else (yield from attach_profiles(handle.session, rows, profiles))
    deadline = handle.session.start_deadline()
    while True:
        (found,) = yield from get_rank_source(handle).look_up_players(handle, period, [encoded_id], True)
        if not found.rank_counts:
            return Standings()
        own_key = found.rank_counts.sort_key
        shard_results = yield from read_requests.execute_reads(
            handle,
            [scripts.build_neighbours_request(period_shard, own_key, n) for period_shard in period_shards],
        )
        cutoff = min(result.cutoff for result in shard_results)
        keys = _select_nearest(
            handle, own_key, (key for result in shard_results for key in result.tier + result.sample), n
        )
        rows = yield from _read_neighbour_standings(view, period, keys, own_key, cutoff)
        # A sampled or missing row at a rank that should be exact means that a refill is unfinished.
        is_tier_short = any(row.rank_low <= handle.exact for row in rows if row.sampled or row is rows[-1])
        due_shards = [
            period_shard for period_shard in period_shards if period_shard.due_task in promoter.BLOCKING_TASKS
        ]
        if not (
            is_tier_short and due_shards and (keys[-1] >= cutoff or len(keys) - keys.index(own_key) <= n)
        ):
            return (yield from attach_profiles(handle.session, rows, profiles))
        yield from promoter.finish_blocking_tasks(handle, due_shards, deadline)


def _select_nearest(
    handle: BoardHandle, own_key: SortKey, candidates: Iterable[SortKey], n: int
) -> list[SortKey]:
    """Return `own_key` with up to `n` other players' keys on either side."""
    prefix_bytes = handle.prefix_bytes
    others = sorted({key for key in candidates if key[1][prefix_bytes:] != own_key[1][prefix_bytes:]})
    index = bisect_left(others, own_key)
    return [*others[max(0, index - n) : index], own_key, *others[index : index + n]]


def _read_segment_neighbours(view: BoardView, period: str, encoded_id: bytes, n: int) -> Op[Standings]:
    """Return neighbours in a segment. It has no sample, so beyond its tier it filters the board's."""
    handle = view.handle
    segment_state = yield from segments.read_segment_state(handle, period, [encoded_id])
    rank_counts = segment_state.look_up_player(
        handle, encoded_id, segments.collect_records(segment_state.segment_reads)[encoded_id]
    ).rank_counts
    if not rank_counts:
        return Standings()
    sort_value, member = min(ranking.exact_cutoff for ranking in segment_state.rankings)
    own_key, cutoff = rank_counts.sort_key, (sort_value, member + b"\0")
    candidates = [key for ranking in segment_state.rankings for key in ranking.tier]
    keys = _select_nearest(handle, own_key, candidates, n)
    if sort_value < math.inf and (keys[-1] >= cutoff or len(keys) - keys.index(own_key) <= n):
        count = max(n, MAX_NEIGHBOURS // len(handle.shards))
        shard_results = yield from read_requests.execute_reads(
            handle.board_handle,
            [
                scripts.build_neighbours_request(x.period_shard, own_key, count)
                for x in segment_state.segment_reads
            ],
        )
        encoded_ids = [
            key[1][handle.prefix_bytes :] for result in shard_results for key in result.tier + result.sample
        ]
        candidates += [
            each.rank_counts.sort_key
            for each in (
                yield from get_rank_source(handle).look_up_players(handle, period, encoded_ids, True)
            )
            if each.rank_counts
        ]
        keys = _select_nearest(handle, own_key, candidates, n)
    return (yield from _read_neighbour_standings(view, period, keys, own_key, cutoff))


def _try_build_neighbours(
    handle: BoardHandle, period: str, neighbours: NeighboursResult, n: int
) -> Standings | None:
    """Return the rows from one shard's reply, or None if a player outside the tier ties with its cutoff."""
    shard_counts, cutoff, own_key, tier, start, end_counts, sample = neighbours
    if own_key is None:
        return Standings()
    key, outside = (
        own_key.sort_key,
        sample if own_key.sort_key < cutoff else sorted({*sample, own_key.sort_key}),
    )
    if outside and outside[0][0] <= cutoff[0]:
        return None
    own_index = (tier + outside).index(key)
    first, last = max(0, own_index - n), own_index + n + 1
    rows = build_slice_standings(
        handle, period, shard_counts.player_count, TierSlice(start, tier, end_counts)
    )[first:last]
    for sort_value, member in outside[max(0, first - len(tier)) : max(0, last - len(tier))]:
        rows.append(
            build_standing(
                handle,
                period,
                member[handle.prefix_bytes :],
                shard_counts.player_count,
                shard_counts.count_outside_tier(sort_value, member),
            )
        )
    for index in range(max(0, len(tier) - first) if key < cutoff else 0, len(rows)):
        # The rows are new and not yet shared, so this is safe, and much faster than a copy.
        force_setattr(rows[index], "sampled", index != own_index - first)
    return Standings(rows)


def _read_neighbour_standings(
    view: BoardView, period: str, keys: list[SortKey], own_key: SortKey, cutoff: SortKey
) -> Op[Standings]:
    handle = view.handle
    found = yield from get_rank_source(handle).look_up_players(
        handle, period, [member[handle.prefix_bytes :] for _, member in keys], True
    )
    standings = yield from complete_standings(handle, period, found, None)
    # These were read a moment after the keys, so a player may have moved or been removed.
    rows = [
        (each.rank_counts.sort_key, replace(standing, sampled=key != own_key and max(key, own_key) >= cutoff))
        for key, each, standing in zip(keys, found, standings, strict=True)
        if standing and each.rank_counts
    ]
    return Standings(row for _, row in sorted(rows, key=lambda pair: pair[0]))


def rank_among(
    view: BoardView,
    players: Iterable[Player],
    *,
    max_age: float | None = None,
    profiles: ProfileOption = False,
) -> Op[Standings]:
    handle, period = view.handle, (yield from period_states.resolve_period(view))
    encoded_ids = encode_ids(list(islice(check_players(players), MAX_FRIENDS + 1)))
    if len(encoded_ids) > MAX_FRIENDS:
        raise InvalidInput(f"among takes at most {MAX_FRIENDS:,} players", "players")
    found = yield from get_rank_source(handle).look_up_players(
        handle, period, list(dict.fromkeys(encoded_ids)), True
    )
    found = sorted((each for each in found if each.rank_counts), key=attrgetter("rank_counts"))
    rows = Standings(filter(None, (yield from complete_standings(handle, period, found, max_age))))
    friend_rank, tie = 0, None
    for index, (each, row) in enumerate(zip(found, rows, strict=True), 1):
        key = (
            (row.score, get_rank_key(handle, each.rank_counts.member))
            if handle.shares_ties and each.rank_counts
            else index
        )
        if key != tie:
            friend_rank, tie = index, key
        # The row is new and not yet shared, so this is safe, and much faster than a copy.
        force_setattr(row, "place", friend_rank)
    return (yield from attach_profiles(handle.session, rows, profiles))
