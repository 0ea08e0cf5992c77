"""A client's copy of one period's summary and log, which each read brings up to date."""

from typing import NamedTuple

from cutline.errors import FormatError, InvalidInput
from cutline.storage.keys import PeriodShard
from cutline_sketches.counts import BandCounts

LOG_CHECKSUM_BYTES = 8
#: The cache size charged to an entry besides its summary: that of a log that is due for compaction.
_MAX_LOG_BYTES = 131_072


class CorruptCounts(FormatError):
    """A summary or a log cannot be decoded. An audit reports this as a problem instead of raising it."""


class LogCache(NamedTuple):
    counts: BandCounts
    #: The length of the log that `counts` includes, and its checksum. See lua/lib/log.lua.
    log_bytes: int
    log_checksum: bytes


EMPTY_LOG_CACHE = LogCache(BandCounts.from_bytes(b"", b""), 0, b"")


def get_log_cache(period_shard: PeriodShard) -> LogCache:
    log_cache: LogCache = period_shard.shard.cache.entries.get(period_shard.log_key, EMPTY_LOG_CACHE)
    return log_cache


def extend_log_cache(period_shard: PeriodShard, log_cache: LogCache, tail: bytes) -> LogCache:
    """Return `log_cache` extended by `tail`, the bytes appended to the log since it was read."""
    if tail:
        values = log_cache.counts.apply_log(tail), log_cache.log_bytes + len(tail), tail[-LOG_CHECKSUM_BYTES:]
        log_cache = tuple.__new__(LogCache, values)
        entries = period_shard.shard.cache.entries
        if period_shard.log_key in entries:
            entries[period_shard.log_key] = log_cache
    return log_cache


def reload_log_cache(period_shard: PeriodShard, summary: bytes, log: bytes) -> LogCache:
    try:
        log_cache = LogCache(BandCounts.from_bytes(summary, log), len(log), log[-LOG_CHECKSUM_BYTES:])
    except (InvalidInput, ValueError) as error:
        raise build_corruption_error(period_shard) from error
    period_shard.shard.cache.store(period_shard.log_key, log_cache, len(summary) + _MAX_LOG_BYTES)
    return log_cache


def build_corruption_error(period_shard: PeriodShard) -> FormatError:
    return CorruptCounts(
        f"the counts under {period_shard.key_prefix.decode()!r} are damaged. Repair the board with an "
        "audit, or if it is untracked, restore it from a backup"
    )
