"""Looks up players and sort keys on a board's shards, with plain commands where possible or else a script."""

import math
from collections.abc import Mapping, Sequence
from itertools import batched, chain

from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle
from cutline.ops.read.read_requests import NO_PLAYERS, ShardPlayers, execute_reads, group_by_period_shard
from cutline.storage import scripts
from cutline.storage.codec.records import build_member, decode_sort_value
from cutline.storage.codec.values import hash_ids
from cutline.storage.keys import PeriodShard
from cutline.storage.optimistic_read import OptimisticRead, ReadResult
from cutline.storage.rank_counts import (
    PlayerLookup,
    RankCounts,
    SortKey,
    make_player_lookup,
    make_rank_counts,
)
from cutline.storage.scripts import RankCountsResult, ScriptRequest
from cutline.transport.effects import Op

#: The number of keys that one script call looks up in one to two milliseconds.
KEYS_PER_SCRIPT = 250
#: Above this share of recent lookups in the exact tier, plain commands too often need a script afterwards.
_MAX_TIER_HIT_RATE = 0.35


def plan_optimistic_reads(
    players_by_shard: Mapping[PeriodShard, ShardPlayers], *, always_read_counts: bool = False
) -> dict[PeriodShard, OptimisticRead]:
    """Choose between plain commands and a script: a shard that is left out of the result needs the script.

    Plain commands cost Redis less, but cannot rank a player in the exact tier. With `always_read_counts`, a
    shard whose players need the script still gets a read without records.
    """
    reads = {}
    for period_shard, (encoded_ids, hashes) in players_by_shard.items():
        if period_shard.admission_cutoff == math.inf:
            continue  # The tier holds every player, or the client has yet to read the shard's state.
        if period_shard.tier_hit_rate < _MAX_TIER_HIT_RATE or not encoded_ids:
            reads[period_shard] = OptimisticRead(period_shard, encoded_ids, hashes)
        elif always_read_counts:
            reads[period_shard] = OptimisticRead(period_shard, *NO_PLAYERS)
    return reads


def _read_optimistically(
    handle: BoardHandle, players_by_shard: Mapping[PeriodShard, ShardPlayers], always_read_counts: bool
) -> Op[dict[PeriodShard, ReadResult]]:
    """Return the results of the shards that plain commands could read, in at most two round trips."""
    results = {}
    for _ in range(2):
        if not (reads := plan_optimistic_reads(players_by_shard, always_read_counts=always_read_counts)):
            break
        revision = handle.revision
        replies = yield from handle.executor.execute_all([read.call for read in reads.values()])
        for (period_shard, read), reply in zip(reads.items(), replies, strict=True):
            if result := read.parse_replies(reply, revision):
                results[period_shard] = result
        players_by_shard = {key: players_by_shard[key] for key, read in reads.items() if read.should_retry}
        if not players_by_shard:
            break
    return results


def _look_up_by_script(
    handle: BoardHandle, ids_by_shard: Mapping[PeriodShard, list[bytes]], with_members: bool
) -> Op[list[PlayerLookup]]:
    requests: list[ScriptRequest[list[PlayerLookup]]] = []
    for period_shard, encoded_ids in ids_by_shard.items():
        for first in range(0, len(encoded_ids), KEYS_PER_SCRIPT):
            chunk = encoded_ids[first : first + KEYS_PER_SCRIPT]
            requests.append(scripts.build_lookup_request(period_shard, chunk, hash_ids(chunk), with_members))
    return list(chain.from_iterable((yield from execute_reads(handle, requests))))


def record_script_lookups(period_shard: PeriodShard, lookups: list[PlayerLookup]) -> None:
    """Update the shard's `tier_hit_rate` from lookups that a script answered."""
    admission_cutoff = period_shard.admission_cutoff
    hit_count = sum([rank_counts[0] <= admission_cutoff for *_, rank_counts in lookups if rank_counts])
    period_shard.record_lookups(len(lookups), hit_count)


def look_up_players(
    handle: BoardHandle,
    period: str,
    encoded_ids: list[bytes],
    with_members: bool,
    read_results: dict[PeriodShard, ReadResult] | None = None,
) -> Op[list[PlayerLookup]]:
    """Return each player's rank counts on their own shard. Each lookup is atomic.

    If `read_results` is given, it receives every shard's counts from the same round trip, which saves
    `read_rank_counts` from reading them.
    """
    if not encoded_ids:
        return []
    players_by_shard = group_by_period_shard(handle, period, encoded_ids)
    if read_results is None:
        read_results = yield from _read_optimistically(handle, players_by_shard, False)
    else:
        all_shards = dict.fromkeys(period_states.get_period_shards(handle, period), NO_PLAYERS)
        read_results |= yield from _read_optimistically(handle, all_shards | players_by_shard, True)
    lookups = yield from complete_lookups(handle, players_by_shard, read_results, with_members)
    return [lookups[encoded_id] for encoded_id in encoded_ids]


def complete_lookups(
    handle: BoardHandle,
    players_by_shard: Mapping[PeriodShard, ShardPlayers],
    read_results: Mapping[PeriodShard, ReadResult],
    with_members: bool,
) -> Op[dict[bytes, PlayerLookup]]:
    """Return the lookups by id: from `read_results` for players outside the tier, and else from a script."""
    with_members = with_members or handle.needs_members
    lookups: dict[bytes, PlayerLookup] = {}
    script_ids: dict[PeriodShard, list[bytes]] = {}
    unread_shards = []
    for period_shard, (encoded_ids, _) in players_by_shard.items():
        read_result = read_results.get(period_shard)
        if not (read_result and read_result.records):
            script_ids[period_shard] = encoded_ids
            unread_shards.append(period_shard)
            continue
        (player_count, tier_size, counts), admission_cutoff, records = read_result
        shard_index, tier_ids = period_shard.shard.index, []
        for encoded_id, record in zip(encoded_ids, records, strict=True):
            if record is None:
                lookups[encoded_id] = make_player_lookup((encoded_id, shard_index, player_count, None))
            elif (sort_value := decode_sort_value(record)) > admission_cutoff:
                member = build_member(handle.definition, encoded_id, record) if with_members else b""
                rank_counts = make_rank_counts(
                    (sort_value, member, -1, *counts.count_around(sort_value, tier_size))
                )
                lookups[encoded_id] = make_player_lookup((encoded_id, shard_index, player_count, rank_counts))
            else:
                tier_ids.append(encoded_id)
        script_ids[period_shard] = tier_ids
        period_shard.record_lookups(len(encoded_ids), len(tier_ids))
    if any(script_ids.values()):
        for lookup in (yield from _look_up_by_script(handle, script_ids, with_members)):
            lookups[lookup.encoded_id] = lookup
    for period_shard in unread_shards:
        record_script_lookups(period_shard, [lookups[encoded_id] for encoded_id in script_ids[period_shard]])
    return lookups


def read_rank_counts(
    handle: BoardHandle,
    period: str,
    keys: Sequence[SortKey],
    owner_shards: Sequence[int] | None = None,
    read_results: Mapping[PeriodShard, ReadResult] | None = None,
) -> Op[list[RankCountsResult]]:
    """Return, for each key, the player count and rank counts of every shard but its one in `owner_shards`.

    With at most two keys, each shard answers for both atomically, so that their difference is meaningful.
    """
    all_indexes = range(len(keys))
    indexes_by_shard = {
        period_shard: indexes
        for period_shard in period_states.get_period_shards(handle, period)
        if (
            indexes := all_indexes
            if owner_shards is None
            else [i for i in all_indexes if owner_shards[i] != period_shard.shard.index]
        )
    }
    if read_results is None:
        sort_value, _ = (min if len(keys) <= 2 else max)(keys, default=(0, b""))
        outside_tier = {each: NO_PLAYERS for each in indexes_by_shard if sort_value > each.admission_cutoff}
        read_results = yield from _read_optimistically(handle, outside_tier, True)
    totals = [0] * len(keys)
    parts: list[list[RankCounts]] = [[] for _ in keys]
    requests, chunks = [], []
    for period_shard, indexes in indexes_by_shard.items():
        if read_result := read_results.get(period_shard):
            tier_indexes = [i for i in indexes if keys[i][0] <= read_result.admission_cutoff]
            if len(keys) > 2 or not tier_indexes:
                for index in indexes:
                    if keys[index][0] > read_result.admission_cutoff:
                        totals[index] += read_result.shard_counts.player_count
                        parts[index].append(read_result.shard_counts.count_outside_tier(*keys[index]))
                indexes = tier_indexes
        for chunk in batched(indexes, KEYS_PER_SCRIPT, strict=False):
            chunks.append(chunk)
            requests.append(scripts.build_rank_counts_request(period_shard, [keys[i] for i in chunk]))
    for chunk, result in zip(chunks, (yield from execute_reads(handle, requests)), strict=True):
        for index, rank_counts in zip(chunk, result.rank_counts, strict=True):
            totals[index] += result.player_count
            parts[index].append(rank_counts)
    return list(map(RankCountsResult, totals, parts, strict=False))
