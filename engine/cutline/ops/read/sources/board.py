"""The `RankSource` of a whole board. The protocol documents each public function."""

from collections.abc import Mapping, Sequence

from cutline.model.results import Standing
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.period_tasks import locks, promoter, retention
from cutline.ops.read import distributions, tier_range
from cutline.ops.read.distributions import ShardDistribution
from cutline.ops.read.read_requests import execute_reads
from cutline.ops.read.sources import lookups as shard_lookups
from cutline.ops.read.sources.lookups import KEYS_PER_SCRIPT, plan_optimistic_reads, record_script_lookups
from cutline.ops.read.standing_builder import build_standing, sum_rank_counts
from cutline.ops.segments.segment_read import SegmentRead
from cutline.storage import scripts
from cutline.storage.codec.packed_ids import pack_id
from cutline.storage.codec.records import build_member, decode_sort_value
from cutline.storage.codec.values import hash_ids
from cutline.storage.keys import PeriodShard
from cutline.storage.optimistic_read import ReadResult
from cutline.storage.rank_counts import PlayerLookup, SortKey
from cutline.storage.scripts import TierPage
from cutline.storage.scripts.prepared import LOOKUP_REPLY, PreparedLookup
from cutline.transport.deadline import Deadline
from cutline.transport.effects import Op, PackedCall, pack_command, return_value

_MAX_PREPARED_LOOKUPS = 256

LOOKUPS_ARE_PER_SHARD = True
HAS_TOP_VERSION = True
USES_SEGMENT_CODES = False

look_up_players = shard_lookups.look_up_players
read_rank_counts = shard_lookups.read_rank_counts
read_states = retention.read_retained_states
list_periods = period_states.list_period_infos


def read_standings(view: BoardView, encoded_ids: list[bytes]) -> Op[list[Standing | None]]:
    handle = view.handle
    is_all_time = handle.calendar.is_all_time_only and not view.selector
    period = "all" if is_all_time else (yield from period_states.resolve_period(view))
    if handle.sharded:
        read_results: dict[PeriodShard, ReadResult] = {}
        lookups = yield from look_up_players(handle, period, encoded_ids, False, read_results)
        return (yield from complete_standings(handle, period, lookups, read_results))
    # The most frequent read. It is `look_up_players` for one shard, without the intermediate objects.
    period_shard, hashes = handle.shards[0].get_period_shard(period), hash_ids(encoded_ids)
    read_result = None
    for _ in range(2):
        if not (read := plan_optimistic_reads({period_shard: (encoded_ids, hashes)}).get(period_shard)):
            break
        read_result = read.parse_replies((yield from handle.executor.execute(read.call)), handle.revision)
        if not read.should_retry:
            break
    if not read_result:
        return (yield from _read_by_script(handle, period_shard, encoded_ids, hashes, record_lookups=True))
    standings: list[Standing | None] = [None] * len(encoded_ids)
    (player_count, tier_size, counts), admission_cutoff, records = read_result
    tier_rows: list[int] = []
    for row, record in enumerate(records):
        if record is None:
            continue
        if (sort_value := decode_sort_value(record)) > admission_cutoff:
            member = (
                build_member(handle.definition, encoded_ids[row], record) if handle.needs_members else b""
            )
            rank_counts = (sort_value, member, -1, *counts.count_around(sort_value, tier_size))
            standings[row] = build_standing(handle, period, encoded_ids[row], player_count, rank_counts)
        else:
            tier_rows.append(row)
    period_shard.record_lookups(len(encoded_ids), len(tier_rows))
    if tier_rows:
        tier_standings = yield from _read_by_script(
            handle, period_shard, [encoded_ids[i] for i in tier_rows], [hashes[i] for i in tier_rows]
        )
        for row, standing in zip(tier_rows, tier_standings, strict=True):
            standings[row] = standing
    return standings


def _read_in_tier(
    handle: BoardHandle, period_shard: PeriodShard, encoded_id: bytes, hashes: list[int]
) -> Op[Standing | None]:
    """Return a player's standing from the prepared script, or None if the general script must answer."""
    prepared_lookups, bucket_count = handle.prepared_lookups, period_shard.bucket_count
    if (prepared := prepared_lookups.get(period_shard.period)) is None:
        if len(prepared_lookups) >= _MAX_PREPARED_LOOKUPS:
            prepared_lookups.clear()
        prepared = PreparedLookup(handle.definition, handle.session.prefix, period_shard)
        prepared_lookups[period_shard.period] = prepared
    (page_key,) = period_shard.list_row_keys(bucket_count, hashes)
    arguments = b"%d" % bucket_count, encoded_id, *pack_id(encoded_id)
    data = pack_command((*prepared.before_page_key, page_key, *prepared.after_page_key, *arguments))
    reply = yield from handle.executor.execute(
        PackedCall(period_shard.shard.slot, data, 1, False, prepared.script)
    )
    if not reply:
        return None
    value, player_count, ahead, better, not_worse = LOOKUP_REPLY.unpack(reply)
    rank_counts = value if value % 1 else int(value), b"", ahead, *(better,) * 3, *(not_worse,) * 3
    return build_standing(handle, period_shard.period, encoded_id, player_count, rank_counts)


def _read_by_script(
    handle: BoardHandle,
    period_shard: PeriodShard,
    encoded_ids: list[bytes],
    hashes: list[int],
    record_lookups: bool = False,
) -> Op[list[Standing | None]]:
    """Return standings on a board of one shard. Each chunk's are built while Redis runs the next script."""
    if len(encoded_ids) == 1 and not handle.needs_members and handle.options.track:
        standing = yield from _read_in_tier(handle, period_shard, encoded_ids[0], hashes)
        if standing:
            if record_lookups:
                period_shard.record_lookups(1, 1)
            return [standing]
    standings: list[Standing | None] = []
    lookups: list[PlayerLookup] = []

    def flush_lookups() -> None:
        if record_lookups and lookups:
            record_script_lookups(period_shard, lookups)
        standings.extend(
            [
                rank_counts and build_standing(handle, period_shard.period, encoded_id, total, rank_counts)
                for encoded_id, _, total, rank_counts in lookups
            ]
        )
        lookups.clear()

    for first in range(0, len(encoded_ids), KEYS_PER_SCRIPT):
        chunk = slice(first, first + KEYS_PER_SCRIPT)
        request = scripts.build_lookup_request(
            period_shard, encoded_ids[chunk], hashes[chunk], handle.needs_members
        )
        (reply,) = yield from execute_reads(handle, [request], flush_lookups if lookups else None)
        lookups += reply
    flush_lookups()
    return standings


def read_standings_alongside(
    handle: BoardHandle, period: str, encoded_ids: list[bytes], segment_reads: Sequence[SegmentRead]
) -> Op[list[Standing | None]]:
    players_by_shard = {each.period_shard: (each.encoded_ids, each.hashes) for each in segment_reads}
    reads = plan_optimistic_reads(players_by_shard)
    requests = [
        scripts.build_lookup_request(period_shard, shard_ids, hashes, handle.needs_members)
        for period_shard, (shard_ids, hashes) in players_by_shard.items()
        if period_shard not in reads and 0 < len(shard_ids) <= KEYS_PER_SCRIPT
    ]
    calls = [each.build_call((), reads.get(each.period_shard)) for each in segment_reads]
    revision = handle.revision
    replies = yield from handle.executor.execute_all(calls + [each.pack(handle.rules) for each in requests])
    read_results: dict[PeriodShard, ReadResult] = {}
    for segment_read, reply in zip(segment_reads, replies, strict=False):
        read = reads.get(segment_read.period_shard)
        segment_read.parse_replies(reply[1:] if read else reply)
        if read and (read_result := read.parse_replies(reply[: read.call.reply_count], revision)):
            read_results[segment_read.period_shard] = read_result
    lookups: dict[bytes, PlayerLookup] = {}
    for request, reply in zip(requests, replies[len(segment_reads) :], strict=True):
        if isinstance(shard_reply := request.parse_reply(reply), list):
            record_script_lookups(request.period_shards[0], shard_reply)
            lookups |= {each.encoded_id: each for each in shard_reply}
            del players_by_shard[request.period_shards[0]]
    if remaining := {
        period_shard: players for period_shard, players in players_by_shard.items() if players[0]
    }:
        lookups |= yield from shard_lookups.complete_lookups(handle, remaining, read_results, False)
    return (yield from complete_standings(handle, period, [lookups[x] for x in encoded_ids], read_results))


def complete_standings(
    handle: BoardHandle,
    period: str,
    lookups: Sequence[PlayerLookup],
    read_results: Mapping[PeriodShard, ReadResult] | None = None,
) -> Op[list[Standing | None]]:
    if not handle.sharded:
        return [
            rank_counts and build_standing(handle, period, encoded_id, total, rank_counts)
            for encoded_id, _, total, rank_counts in lookups
        ]
    standings: list[Standing | None] = [None] * len(lookups)
    if ranked := {row: each.rank_counts for row, each in enumerate(lookups) if each.rank_counts}:
        keys = [rank_counts.sort_key for rank_counts in ranked.values()]
        owner_shards = [lookups[row].shard_index for row in ranked]
        other_shards = yield from read_rank_counts(handle, period, keys, owner_shards, read_results)
        for (row, rank_counts), others in zip(ranked.items(), other_shards, strict=True):
            total = lookups[row].player_count + others.player_count
            summed = sum_rank_counts([rank_counts, *others.rank_counts])
            standings[row] = build_standing(handle, period, lookups[row].encoded_id, total, summed)
    return standings


def read_tier_pages(
    handle: BoardHandle, period: str, count: int, start: int, after: SortKey | None
) -> Op[list[TierPage]]:
    period_shards = period_states.get_period_shards(handle, period)
    first = period_shards[0]
    try_plain_commands = not (handle.sharded or start or first.has_long_ties)
    if try_plain_commands and (
        page := (yield from tier_range.try_read_tier_page(handle, first, count, after))
    ):
        return [page]
    requests = [
        scripts.build_list_tier_request(period_shard, count, start, after, with_end_counts=not handle.sharded)
        for period_shard in period_shards
    ]
    pages = yield from execute_reads(handle, requests)
    first.has_long_ties = any(
        end.not_worse_max - end.better_min > tier_range.LOOKAHEAD_ROWS / 2 for end in pages[0].end_counts
    )
    return pages


def refill_tier(
    handle: BoardHandle, period_shard: PeriodShard, min_tier_size: int, deadline: Deadline
) -> Op[None]:
    if period_shard.due_task not in promoter.BLOCKING_TASKS and not handle.session.settings.read_only:
        # No refill is due, so this shard holds far more than its share of the top rows.
        yield from promoter.run_promoter_step(
            handle, [period_shard], min_tier_size=min_tier_size, for_read=True
        )
    period_shards = period_states.get_period_shards(handle, period_shard.period)
    yield from promoter.finish_blocking_tasks(handle, period_shards, deadline, always_check_deadline=True)


def get_refill_threshold(handle: BoardHandle) -> float:
    return handle.definition.get_tier_limits()[0]


def count_players(handle: BoardHandle, period: str) -> Op[int]:
    states = yield from read_states(handle, period)
    locks.require_not_restoring(handle, period, states)
    return sum(state.player_count for state in states)


def read_distributions(handle: BoardHandle, period: str) -> Op[list[ShardDistribution]]:
    period_shards = period_states.get_period_shards(handle, period)
    shards = yield from distributions.read_distributions(handle, period_shards)
    yield from retention.check_retained(handle, period_shards)
    locks.require_not_restoring(handle, period, [shard.state for shard in shards])
    return shards


def read_local_cdf(handle: BoardHandle, period: str) -> Op[None]:
    return return_value(None)


def resolve_segment_filter(handle: BoardHandle) -> Op[None]:
    return return_value(None)
