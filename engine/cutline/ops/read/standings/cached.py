"""Standings with `max_age`: each player's current record, ranked in a CDF that the client has cached."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import force_setattr

from cutline.model.results import Standing
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle, BoardView, SegmentHandle
from cutline.ops.core.revisions import build_contention_error
from cutline.ops.read.cdf_cache import CachedCdf, get_cached_cdf
from cutline.ops.read.read_requests import group_by_period_shard
from cutline.ops.read.sources import get_rank_source
from cutline.ops.read.sources.lookups import look_up_players
from cutline.ops.segments import segment_values
from cutline.storage.codec.records import build_member, decode_sort_value, get_segment_codes
from cutline.storage.codec.segment_codes import decode_label, decode_segments
from cutline.storage.optimistic_read import RecordRead
from cutline.storage.rank_counts import PlayerLookup
from cutline.transport.effects import Op, PackedCall


def complete_standings(
    handle: BoardHandle, period: str, lookups: Sequence[PlayerLookup], max_age: float, after_write: bool
) -> Op[list[Standing | None]]:
    if not any(each.rank_counts for each in lookups):
        return [None] * len(lookups)
    cached_cdf = yield from get_cached_cdf(handle, period, max_age)
    return [
        each.rank_counts and cached_cdf.build_standing(handle, period, each, each.rank_counts, after_write)
        for each in lookups
    ]


def read_standings(
    view: BoardView, encoded_ids: list[bytes], max_age: float, *, with_segments: bool
) -> Op[list[Standing | None]]:
    uses_codes = with_segments or get_rank_source(view.handle).USES_SEGMENT_CODES
    read = partial(_read_standings, view, encoded_ids, max_age, with_segments, uses_codes)
    return segment_values.read_with_stable_codes(view.handle, read) if uses_codes else read()


def _read_standings(
    view: BoardView, encoded_ids: list[bytes], max_age: float, with_segments: bool, uses_codes: bool
) -> Op[list[Standing | None]]:
    handle, period = view.handle, (yield from period_states.resolve_period(view))
    cached_cdf = yield from get_cached_cdf(handle, period, max_age)
    records = yield from _fetch_records(handle, period, encoded_ids, uses_codes)
    if missing_ids := [encoded_id for encoded_id in encoded_ids if encoded_id not in records]:
        records |= yield from _fetch_moved_records(handle, period, missing_ids, uses_codes)
    if uses_codes and (segment := (yield from get_rank_source(handle).resolve_segment_filter(handle))):
        records = {
            encoded_id: record
            for encoded_id, record in records.items()
            if segment in decode_segments(get_segment_codes(record))
        }
    standings = {
        encoded_id: _estimate_standing(cached_cdf, handle, period, encoded_id, record)
        for encoded_id, record in records.items()
    }
    if with_segments:
        labels = yield from segment_values.resolve_codes(handle, map(get_segment_codes, records.values()))
        for encoded_id, record in records.items():
            by_dimension = {}
            for dimension, value in map(decode_label, labels[get_segment_codes(record)]):
                segment_handle = SegmentHandle(handle, dimension, value)
                segment_cdf = yield from get_cached_cdf(segment_handle, period, max_age)
                by_dimension[dimension] = _estimate_standing(
                    segment_cdf, segment_handle, period, encoded_id, record
                )
            force_setattr(standings[encoded_id], "segments", by_dimension)
    return [standings.get(encoded_id) for encoded_id in encoded_ids]


def _fetch_records(
    handle: BoardHandle, period: str, encoded_ids: list[bytes], check_revision: bool
) -> Op[dict[bytes, bytes]]:
    """Return the records found, by id. With `check_revision`, also update `handle` if it is stale."""
    players_by_shard = group_by_period_shard(handle, period, encoded_ids)
    reads = [RecordRead(period_shard, *players) for period_shard, players in players_by_shard.items()]
    revision, found, is_stale = handle.revision, dict[bytes, bytes](), False
    replies = yield from handle.executor.execute_all(
        [
            PackedCall(period_shard.shard.slot, read.data, read.reply_count, pipelined=True)
            for period_shard, read in zip(players_by_shard, reads, strict=True)
        ]
    )
    for (shard_ids, _), read, reply in zip(players_by_shard.values(), reads, replies, strict=True):
        records, stored_revision, _ = read.parse_replies(reply)
        found |= {encoded_id: record for encoded_id, record in zip(shard_ids, records, strict=True) if record}
        is_stale |= stored_revision != revision
    if check_revision and is_stale:
        yield from period_states.read_period_states(handle, period)
    return found


def _fetch_moved_records(
    handle: BoardHandle, period: str, missing_ids: list[bytes], check_revision: bool
) -> Op[dict[bytes, bytes]]:
    """Return the records that a bucket split has moved. A live lookup updates the client's bucket count."""
    records: dict[bytes, bytes] = {}
    deadline = handle.session.start_deadline()
    while True:
        lookups = yield from look_up_players(handle.board_handle, period, missing_ids, False)
        if existing_ids := [each.encoded_id for each in lookups if each.rank_counts]:
            records |= yield from _fetch_records(handle, period, existing_ids, check_revision)
        if not (missing_ids := [encoded_id for encoded_id in existing_ids if encoded_id not in records]):
            return records
        if deadline.has_expired():
            raise build_contention_error(handle)


def _estimate_standing(
    cached_cdf: CachedCdf, handle: BoardHandle, period: str, encoded_id: bytes, record: bytes
) -> Standing:
    member = build_member(handle.definition, encoded_id, record) if handle.needs_members else b""
    rank_counts = decode_sort_value(record), member, -1, 0, 0, 0, 0, 0, 0
    return cached_cdf.build_standing(handle, period, PlayerLookup(encoded_id, 0, 0, None), rank_counts)
