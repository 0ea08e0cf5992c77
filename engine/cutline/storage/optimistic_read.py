"""Reads with plain commands, which cost Redis much less than a script.

An optimistic read pipelines the end of the log, then the players' pages with the period's state. The state
says where the log ends. If that matches what was read, nothing outside the tier changed in between, so the
replies are consistent. Otherwise, or if the period is in an unusual state, the caller must use a script.

A client without a current copy of the counts reads the summary and the whole log instead.
"""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from cutline.errors import FormatError
from cutline.storage import log_cache as log_caches
from cutline.storage.codec.packed_ids import pack_id
from cutline.storage.codec.pages import DamagedPage, find_record
from cutline.storage.keys import PeriodShard
from cutline.storage.log_cache import LOG_CHECKSUM_BYTES
from cutline.storage.migrations import format_2
from cutline.storage.period_state import ABSENT_STATE, STATE_HEADER, is_state_readable
from cutline.storage.rank_counts import ShardCounts, make_shard_counts
from cutline.transport.effects import PackedCall, pack_command

#: More pages than this in one reply would block Redis for over a millisecond.
_PAGES_PER_COMMAND = 250


class ReadResult(NamedTuple):
    shard_counts: ShardCounts
    #: A record with a greater sort value is outside the tier. Only a script can rank any other.
    admission_cutoff: float
    #: Each player's record, or None.
    records: list[bytes | None]


class RecordRead:
    """Plain commands that read some players' records, then the shard's revision and the period's state."""

    __slots__ = (
        "_encoded_ids",
        "_hash_read_count",
        "_period_shard",
        "bucket_count",
        "data",
        "has_missing_pages",
        "page_keys",
        "reply_count",
    )

    def __init__(
        self, period_shard: PeriodShard, encoded_ids: Sequence[bytes], hashes: Sequence[int]
    ) -> None:
        self._period_shard, self._encoded_ids = period_shard, encoded_ids
        self.bucket_count = period_shard.bucket_count
        self.has_missing_pages = False
        self.page_keys = keys = period_shard.list_row_keys(self.bucket_count, hashes)
        shard, self.data, self.reply_count = period_shard.shard, b"", 1
        self._hash_read_count = 0
        if keys and not shard.tracked:
            self.data, self.reply_count, keys = pack_command((b"HMGET", keys[0], *encoded_ids)), 2, []
        elif period_shard.last_state[1].is_migrating:
            # The old hashes are read before the pages, so that a concurrent migration hides no record.
            for key, encoded_id in zip(keys, encoded_ids, strict=True):
                self.data += pack_command((b"HMGET", format_2.get_hash_key(key, encoded_id), encoded_id))
            self._hash_read_count, self.reply_count = len(keys), len(keys) + 1
        while len(keys) > _PAGES_PER_COMMAND:
            self.data += pack_command((b"MGET", *keys[:_PAGES_PER_COMMAND]))
            self.reply_count, keys = self.reply_count + 1, keys[_PAGES_PER_COMMAND:]
        self.data += pack_command((b"MGET", *keys, shard.revision_key, period_shard.state_key))

    def parse_replies(self, replies: list[Any]) -> tuple[list[bytes | None], bytes | None, bytes | None]:
        """Return each player's record or None, the revision and the state."""
        *values, revision, state = replies[0] if len(replies) == 1 else chain.from_iterable(replies)
        if not self._period_shard.shard.tracked:
            return values, revision, state
        pages = values[self._hash_read_count :]
        try:
            records = [
                page and find_record(page, *pack_id(encoded_id))
                for page, encoded_id in zip(pages, self._encoded_ids, strict=True)
            ]
        except DamagedPage as error:
            raise build_damaged_page_error(self._period_shard, error) from error
        if self._hash_read_count:
            records = [records[index] if page else values[index] for index, page in enumerate(pages)]
            if is_state_readable(state):
                # The migration has ended, so later reads must omit the hashes.
                self._period_shard.last_state = None, ABSENT_STATE
        else:
            self.has_missing_pages = None in pages
        return records, revision, state


def build_damaged_page_error(period_shard: PeriodShard, cause: DamagedPage) -> FormatError:
    return FormatError(
        f"a page under {period_shard.key_prefix.decode()!r} is damaged: {cause}. "
        "Restore the board from a backup"
    )


class OptimisticRead:
    __slots__ = ("_log_cache", "_period_shard", "call", "record_read", "should_retry")

    def __init__(
        self, period_shard: PeriodShard, encoded_ids: Sequence[bytes], hashes: Sequence[int]
    ) -> None:
        self._period_shard = period_shard
        self.record_read = record_read = RecordRead(period_shard, encoded_ids, hashes)
        self._log_cache = log_cache = log_caches.get_log_cache(period_shard)
        #: Whether the read failed only because of cached state that it has now refreshed.
        self.should_retry = False
        if log_cache.log_bytes:
            data = pack_command(
                (b"GETRANGE", period_shard.log_key, b"%d" % (log_cache.log_bytes - LOG_CHECKSUM_BYTES), b"-1")
            )
        else:
            data = pack_command((b"MGET", period_shard.summary_key, period_shard.log_key))
        self.call = PackedCall(
            period_shard.shard.slot, data + record_read.data, record_read.reply_count + 1, pipelined=True
        )

    def parse_replies(self, replies: list[Any], revision: bytes) -> ReadResult | None:
        period_shard, log_cache, tail = self._period_shard, self._log_cache, replies[0]
        values, stored_revision, state = self.record_read.parse_replies(replies[1:])
        if stored_revision != revision or state is None or not is_state_readable(state):
            period_shard.admission_cutoff = math.inf
            return None
        _, _, players, fractions, log_bytes, _, log_checksum, buckets, tier, _, admission_cutoff, _, _ = (
            STATE_HEADER.unpack_from(state)
        )
        period_shard.admission_cutoff, period_shard.bucket_count = admission_cutoff, buckets
        period_shard.all_integers = not fractions
        if not log_cache.log_bytes:
            summary, log = tail
            log_cache = log_caches.reload_log_cache(period_shard, summary or b"", log) if log else log_cache
        elif tail[:LOG_CHECKSUM_BYTES] != log_cache.log_checksum:
            period_shard.shard.cache.invalidate(period_shard.log_key)
            self.should_retry = log_bytes > 0
            return None
        elif len(tail) > LOG_CHECKSUM_BYTES:
            log_cache = log_caches.extend_log_cache(period_shard, log_cache, tail[LOG_CHECKSUM_BYTES:])
        if log_bytes != log_cache.log_bytes or log_checksum != log_cache.log_checksum:
            return None
        if buckets != self.record_read.bucket_count and None in values:
            self.should_retry = True
            return None
        return tuple.__new__(
            ReadResult, (make_shard_counts((players, tier, log_cache.counts)), admission_cutoff, values)
        )
