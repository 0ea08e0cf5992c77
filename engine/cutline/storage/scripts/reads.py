"""Wrappers of the read-only scripts."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple, cast

from cutline.model.values import Score
from cutline.storage.codec.packed_ids import pack_ids
from cutline.storage.codec.values import hash_ids, to_score
from cutline.storage.keys import PeriodShard
from cutline.storage.log_cache import LogCache, extend_log_cache, get_log_cache, reload_log_cache
from cutline.storage.rank_counts import (
    PlayerLookup,
    RankCounts,
    ShardCounts,
    SortKey,
    make_player_lookup,
    make_rank_counts,
    make_shard_counts,
)
from cutline.storage.scripts.script import LuaScript, ScriptPayload, ScriptRequest

LOOK_UP_PLAYERS = LuaScript("read/look_up_players", "no-writes")
GET_RANK_COUNTS = LuaScript("read/get_rank_counts", "no-writes")
LIST_TIER = LuaScript("read/list_tier", "no-writes")
GET_NEIGHBOURS = LuaScript("read/get_neighbours", "no-writes")


class RankCountsResult(NamedTuple):
    player_count: int
    rank_counts: list[RankCounts]


class TierPage(NamedTuple):
    """A range of rows of one shard's tier."""

    player_count: int
    #: Changes whenever the first 100 ranks may have changed.
    top_version: int
    #: Every player who ranks before this is in the tier.
    cutoff: SortKey
    #: The index of the first row.
    start: int
    keys: list[SortKey]
    #: The rank counts of the first and the last row, if they were requested.
    end_counts: list[RankCounts]
    incarnation: int | None
    change_count: int


class NeighboursResult(NamedTuple):
    shard_counts: ShardCounts
    cutoff: SortKey
    #: The rank counts of the requested player, if they exist.
    player_counts: RankCounts | None
    #: A range of the tier, the index of its first row, and the rank counts of its first and last rows.
    tier: list[SortKey]
    start: int
    end_counts: list[RankCounts]
    sample: list[SortKey]


def parse_shard_counts(
    period_shard: PeriodShard,
    log_cache: LogCache,
    player_count: int,
    tier_size: int,
    log: ScriptPayload,
    summary: ScriptPayload,
) -> ShardCounts:
    """Parse the shard counts of lua/lib/rank_counts.lua, for a request that was built with `log_cache`."""
    if summary is not False:
        log_cache = reload_log_cache(period_shard, summary, log)
    elif log:
        log_cache = extend_log_cache(period_shard, log_cache, log)
    return make_shard_counts((player_count, tier_size, log_cache.counts))


def parse_rank_counts(shard_counts: ShardCounts, entry: ScriptPayload) -> RankCounts:
    """Parse a script's counts for a key in the tier, or the sort value of a player outside it."""
    if type(entry) is not list:
        return shard_counts.count_outside_tier(entry)
    sort_value, member, ahead, better, not_worse, outside = entry
    if not outside:
        return make_rank_counts(
            (sort_value, member, ahead, better, better, better, not_worse, not_worse, not_worse)
        )
    return shard_counts.count_with_tier(sort_value, member, ahead, better, not_worse)


def _build_read_request[R](
    script: LuaScript,
    period_shard: PeriodShard,
    parse: Callable[[ShardCounts, ScriptPayload], R],
    **arguments: object,
) -> ScriptRequest[R]:
    """Build a request for a script whose payload starts with the shard counts."""
    log_cache, keys = get_log_cache(period_shard), [period_shard.shard.revision_key]
    assumptions: tuple[object, ...] = (*period_shard.get_assumptions(), False)
    if "encoded_id" in arguments:
        encoded_ids = [cast(bytes, arguments["encoded_id"])]
        assumptions = period_shard.declare_keys(keys, hash_ids(encoded_ids), 0)
        arguments["packed_ids"] = encoded_ids, *pack_ids(encoded_ids)
    else:
        keys += period_shard.core_keys

    def parse_payload(payload: ScriptPayload) -> R:
        shard_values, *results = payload
        return parse(parse_shard_counts(period_shard, log_cache, *shard_values), results)

    request = {**arguments, "periods": [(*assumptions, log_cache.log_bytes, log_cache.log_checksum)]}
    return ScriptRequest(
        script,
        period_shard.shard,
        [period_shard],
        keys,
        request,
        parse_payload,
        partial(_build_read_request, script, period_shard, parse, **arguments),
    )


def parse_sort_keys(rows: ScriptPayload) -> list[SortKey]:
    """Parse a reply of ZRANGE WITHSCORES."""
    return list(zip(_parse_sort_values(rows), rows[::2], strict=True))


def _parse_sort_values(rows: ScriptPayload) -> list[Score]:
    """Parse the scores of a ZRANGE reply. Integers become ints, as they do in a script's payload."""
    try:
        return list(map(int, rows[1::2]))
    except ValueError:
        return [to_score(float(text), 1) for text in rows[1::2]]


def _parse_incarnation(incarnation: int | Literal[False]) -> int | None:
    return None if incarnation is False else incarnation


def build_lookup_request(
    period_shard: PeriodShard, encoded_ids: list[bytes], hashes: list[int], with_members: bool
) -> ScriptRequest[list[PlayerLookup]]:
    """Build a request that looks up players. `with_members` requests their complete sort keys."""
    shard, keys, spare_splits = period_shard.shard, [period_shard.shard.revision_key], len(encoded_ids) // 16
    log_cache = get_log_cache(period_shard)

    def parse_payload(payload: ScriptPayload) -> list[PlayerLookup]:
        shard_values, entries = payload
        shard_counts, index = parse_shard_counts(period_shard, log_cache, *shard_values), shard.index
        return [
            make_player_lookup(
                (
                    encoded_id,
                    index,
                    shard_counts.player_count,
                    None if entry is False else parse_rank_counts(shard_counts, entry),
                )
            )
            for encoded_id, entry in zip(encoded_ids, entries)  # noqa: B905
        ]

    assumptions = (
        *period_shard.declare_keys(keys, hashes, spare_splits),
        log_cache.log_bytes,
        log_cache.log_checksum,
    )
    arguments = {
        "periods": [assumptions],
        "packed_ids": (encoded_ids, *pack_ids(encoded_ids)),
        "spare_splits": spare_splits,
        "with_members": with_members,
    }
    return ScriptRequest(
        LOOK_UP_PLAYERS,
        shard,
        [period_shard],
        keys,
        arguments,
        parse_payload,
        partial(build_lookup_request, period_shard, encoded_ids, hashes, with_members),
    )


def build_rank_counts_request(
    period_shard: PeriodShard, keys: Sequence[SortKey], *, allow_restoring: bool = False
) -> ScriptRequest[RankCountsResult]:
    """Build a request for the rank counts of `keys`, which need not belong to this shard.

    With `allow_restoring`, it also reads a partly restored period.
    """
    sort_values, members = [sort_value for sort_value, _ in keys], [member for _, member in keys]
    return _build_read_request(
        GET_RANK_COUNTS,
        period_shard,
        _parse_rank_counts_result,
        sort_values=sort_values,
        members=members,
        allow_restoring=allow_restoring,
    )


def _parse_rank_counts_result(shard_counts: ShardCounts, payload: ScriptPayload) -> RankCountsResult:
    (entries,) = payload
    return RankCountsResult(
        shard_counts.player_count, [parse_rank_counts(shard_counts, entry) for entry in entries]
    )


def build_list_tier_request(
    period_shard: PeriodShard, count: int, start: int, after: SortKey | None, *, with_end_counts: bool
) -> ScriptRequest[TierPage]:
    """Build a request for up to `count` rows after the key `after`, or else from the index `start`."""
    return _build_read_request(
        LIST_TIER,
        period_shard,
        _parse_tier_page,
        count=count,
        start=start,
        after=after,
        with_end_counts=with_end_counts,
    )


def _parse_tier_page(shard_counts: ShardCounts, payload: ScriptPayload) -> TierPage:
    version, cutoff, start, rows, end_counts, incarnation, changes = payload
    end_counts = [parse_rank_counts(shard_counts, end) for end in end_counts]
    return TierPage(
        shard_counts.player_count,
        version,
        tuple(cutoff),
        start,
        parse_sort_keys(rows),
        end_counts,
        _parse_incarnation(incarnation),
        changes,
    )


def build_neighbours_request(
    period_shard: PeriodShard, key: SortKey, count: int
) -> ScriptRequest[NeighboursResult]:
    """Build a request for up to `count` players on each side of `key`, in the tier and in the sample."""
    sort_value, member = key
    return _build_read_request(
        GET_NEIGHBOURS, period_shard, _parse_neighbours, sort_value=sort_value, member=member, count=count
    )


def build_player_neighbours_request(
    period_shard: PeriodShard, encoded_id: bytes, count: int
) -> ScriptRequest[NeighboursResult]:
    """Build a request for up to `count` players on each side of one of this shard's players."""
    return _build_read_request(
        GET_NEIGHBOURS, period_shard, _parse_neighbours, encoded_id=encoded_id, count=count
    )


def _parse_neighbours(shard_counts: ShardCounts, payload: ScriptPayload) -> NeighboursResult:
    cutoff, entry, *rows = payload
    tier, start, end_entries, sample = rows or ([], 0, [], [])
    player_counts = parse_rank_counts(shard_counts, entry) if entry else None
    end_counts = [parse_rank_counts(shard_counts, end) for end in end_entries]
    return NeighboursResult(
        shard_counts,
        tuple(cutoff),
        player_counts,
        parse_sort_keys(tier),
        start,
        end_counts,
        parse_sort_keys(sample),
    )
