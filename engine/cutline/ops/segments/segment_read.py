"""Reads the segments of one period on one shard, with plain commands.

One pipeline reads some players' records, the state, and the tail of the segment log. The log contains any
record that changed after it was read, so together they are a consistent snapshot. The segments' parts change
only when the log is partitioned, after which a client fetches the new parts that it needs.
"""

import os
import threading
from collections.abc import Collection
from typing import Any, NamedTuple

from cutline.ops.segments import parts
from cutline.ops.segments.parts import SegmentIndexEntry
from cutline.ops.segments.ranking import EMPTY_RANKING, SegmentRanking
from cutline.ops.segments.segment_log_cache import TRAILER_BYTES, SegmentLogCache
from cutline.storage import log_cache, period_state
from cutline.storage.codec.records import get_segment_codes
from cutline.storage.codec.segment_codes import EMPTY_SEGMENT, decode_segments
from cutline.storage.definition import FORMAT_VERSION, BoardDefinition
from cutline.storage.keys import PeriodShard
from cutline.storage.optimistic_read import OptimisticRead, RecordRead
from cutline.storage.period_state import STATE_HEADER, is_state_readable
from cutline.transport.effects import PackedCall, pack_command

#: Roughly what a client's memory holds for each byte of a log, and for each band.
_MEMORY_PER_LOG_BYTE, _MEMORY_PER_BAND = 10, 50
_MULTI, _EXEC = pack_command((b"MULTI",)), pack_command((b"EXEC",))

#: Guards every `SegmentLogCache`. Nothing waits for Redis while holding it.
_lock = threading.Lock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _CachedSegment(NamedTuple):
    """A client's copy of one segment."""

    epoch: bytes
    #: The number of stored parts, their digest, and the ranking that they produce.
    part_count: int
    digest: bytes
    stored: SegmentRanking
    #: That ranking after the segment's first `applied_count` changes in the log cache with `token`.
    live: SegmentRanking
    token: object = None
    applied_count: int = 0


_EMPTY_CACHED_SEGMENT = _CachedSegment(b"?", 0, SegmentIndexEntry().digest, EMPTY_RANKING, EMPTY_RANKING)


class SegmentRead:
    """Send `build_call`, and pass its replies to `parse_replies`, until `try_resolve` returns True."""

    def __init__(
        self,
        definition: BoardDefinition,
        period_shard: PeriodShard,
        encoded_ids: list[bytes],
        hashes: list[int],
    ) -> None:
        self._definition, self.period_shard = definition, period_shard
        self.encoded_ids, self.hashes = encoded_ids, hashes
        self.log_cache: SegmentLogCache | None = period_shard.shard.cache.entries.get(
            period_shard.segment_log_key
        )
        self._cached_segments: dict[bytes, _CachedSegment] = {}
        self._fetched_records: list[bytes | None] | None = None if encoded_ids else []
        self.attempt_count = 0
        #: If set, `segment_sizes` receives the player count of each segment of this dimension.
        self.dimension: int | None = None
        self.segment_sizes: dict[bytes, int] = {}
        #: The shard's revision and the period's state, undecoded.
        self.revision: bytes | None = None
        self.state: bytes | None = None
        #: The results of `try_resolve`: each player's record if it is in some segment, and the rankings.
        self.records: list[bytes | None] = []
        self.rankings: dict[bytes, SegmentRanking] = {}

    def _get_cached_segment(self, segment: bytes) -> _CachedSegment:
        """Return the shared cache's copy of `segment`, or this read's own if that was evicted or differs."""
        shared: _CachedSegment | None = self.period_shard.shard.cache.entries.get(
            (self.period_shard.segment_log_key, segment)
        )
        own = self._cached_segments.get(segment)
        return shared if shared and (not own or shared.epoch == own.epoch) else own or _EMPTY_CACHED_SEGMENT

    def build_call(
        self, requested: Collection[bytes], optimistic_read: OptimisticRead | None = None
    ) -> PackedCall:
        """Return the next call. An `optimistic_read` of the same players can share the first call."""
        period_shard, log_cache = self.period_shard, self.log_cache
        self._fetching = {}
        if optimistic_read:
            data, replies = optimistic_read.call.data, optimistic_read.call.reply_count
            self.record_read = optimistic_read.record_read
        else:
            self.record_read = RecordRead(period_shard, self.encoded_ids, self.hashes)
            data, replies = self.record_read.data, self.record_read.reply_count
        self._log_offset = len(log_cache.log) - TRAILER_BYTES if log_cache else -1
        data += pack_command(
            (b"GETRANGE", period_shard.segment_log_key, b"%d" % max(0, self._log_offset), b"-1")
        )
        for segment in requested:
            cached = self._get_cached_segment(segment)
            if segment != EMPTY_SEGMENT and not (log_cache and cached.epoch == log_cache.epoch):
                # If compactions keep invalidating the cached parts, read all parts, which cannot fail.
                self._fetching[segment] = cached = cached if self.attempt_count < 3 else _EMPTY_CACHED_SEGMENT
                data += pack_command((b"HGET", period_shard.get_segment_index_key(segment[0]), segment[1:]))
                data += pack_command(
                    (
                        b"HMGET",
                        period_shard.segment_parts_key,
                        *parts.list_part_names(segment, cached.part_count),
                    )
                )
        replies += 1 + 2 * len(self._fetching)
        if self.dimension is not None:
            data += pack_command((b"HGETALL", period_shard.get_segment_index_key(self.dimension)))
            replies += 1
        self.attempt_count += 1
        if self._log_offset < 0 or self._fetching or self.dimension is not None:
            return PackedCall(period_shard.shard.slot, _MULTI + data + _EXEC, replies + 2)
        return PackedCall(period_shard.shard.slot, data, replies, pipelined=True)

    def parse_replies(self, replies: list[Any]) -> None:
        """Process a call's replies. If it included an `OptimisticRead`, omit the first reply."""
        period_shard, count = self.period_shard, self.record_read.reply_count
        (records, self.revision, self.state), log = (
            self.record_read.parse_replies(replies[:count]),
            replies[count],
        )
        if self.state and self.state[0] <= FORMAT_VERSION and len(self.state) > STATE_HEADER.size:
            period_shard.bucket_count = STATE_HEADER.unpack_from(self.state)[7]
        if not is_state_readable(self.state) and (
            not self.state or period_state.decode_state(self.state).is_dropping
        ):
            records = [None] * len(records)
        self._fetched_records = (
            None
            if period_shard.bucket_count != self.record_read.bucket_count and None in records
            else records
        )
        self.records = records
        try:
            self._extend_log_cache(log)
            fetched = replies[count + 1 :]
            for (segment, cached), entry, stored in zip(
                self._fetching.items(), fetched[::2], fetched[1::2], strict=False
            ):
                self._update_segment(
                    segment, cached, SegmentIndexEntry.decode(entry), list(filter(None, stored))
                )
            if self.dimension is not None:
                self._count_segments(bytes([self.dimension]), fetched[-1])
        except ValueError as error:
            period_shard.shard.cache.invalidate(period_shard.segment_log_key)
            raise log_cache.build_corruption_error(period_shard) from error

    def _extend_log_cache(self, log: bytes) -> None:
        cache, key = self.period_shard.shard.cache, self.period_shard.segment_log_key
        with _lock:
            if self._log_offset < 0:
                self.log_cache = SegmentLogCache(log)
            elif not (self.log_cache and self.log_cache.extend(self._log_offset, log)):
                cache.invalidate(key)
                self.log_cache = None
                return
        if self._log_offset < 0 or len(log) > TRAILER_BYTES:
            cache.store(key, self.log_cache, 1000 + _MEMORY_PER_LOG_BYTE * len(self.log_cache.log))

    def _update_segment(
        self, segment: bytes, cached: _CachedSegment, entry: SegmentIndexEntry, stored: list[bytes]
    ) -> None:
        if not self.log_cache:
            return
        if parts.chain_digest(cached.digest, stored) == entry.digest:
            stored_ranking = parts.apply_parts(self._definition, cached.stored, stored)
            cached = _CachedSegment(
                self.log_cache.epoch, entry.part_count, entry.digest, stored_ranking, stored_ranking
            )
        elif cached.part_count:
            cached = _EMPTY_CACHED_SEGMENT
        else:
            raise ValueError(f"segment {segment!r}: the parts do not match the digest {entry.digest.hex()}")
        self._cached_segments[segment] = cached
        size_bytes = cached.stored.size_bytes + _MEMORY_PER_BAND * (entry.compacted_size + entry.change_count)
        self.period_shard.shard.cache.store((self.period_shard.segment_log_key, segment), cached, size_bytes)

    def _count_segments(self, dimension: bytes, flat_reply: list[bytes]) -> None:
        entries = zip(flat_reply[::2], map(SegmentIndexEntry.decode, flat_reply[1::2]), strict=True)
        self.segment_sizes = {dimension + code: entry.player_count for code, entry in entries}
        with _lock:
            for segment, changes in self.log_cache.changes.items() if self.log_cache else ():
                if segment.startswith(dimension):
                    net_change = sum(bool(new) - bool(old) for *_, old, new in changes)
                    self.segment_sizes[segment] = self.segment_sizes.get(segment, 0) + net_change

    def list_player_segments(self) -> list[bytes]:
        """Return the segments of the players whose records are known."""
        return [
            x
            for record in self.records
            for x in (decode_segments(get_segment_codes(record)) if record else ())
        ]

    def try_resolve(self, requested: Collection[bytes]) -> bool:
        """Update `records` and `rankings` consistently. Return False if that needs another call."""
        log_cache, entries = self.log_cache, self.period_shard.shard.cache.entries
        if log_cache is None or self._fetched_records is None:
            return False
        with _lock:
            latest = log_cache.latest_records
            self.records = [
                latest.get(x, record) or None
                for x, record in zip(self.encoded_ids, self._fetched_records, strict=False)
            ]
            for segment in requested:
                cached = self._get_cached_segment(segment)
                if cached.epoch != log_cache.epoch and segment != EMPTY_SEGMENT:
                    return False
                changes = log_cache.changes.get(segment, ())
                if cached.token is not log_cache.token or cached.applied_count < len(changes):
                    live, applied_count = (
                        (cached.live, cached.applied_count)
                        if cached.token is log_cache.token
                        else (cached.stored, 0)
                    )
                    live = live.apply_changes(self._definition, changes[applied_count:])
                    cached = _CachedSegment(*cached[:4], live, log_cache.token, len(changes))
                    if (self.period_shard.segment_log_key, segment) in entries:
                        entries[self.period_shard.segment_log_key, segment] = cached
                self._cached_segments[segment], self.rankings[segment] = cached, cached.live
        return True
