"""Wrappers of the scripts that replace a period's summary, and the read that precedes them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgpack import unpackb

from cutline.storage.keys import PeriodShard
from cutline.storage.log_cache import LOG_CHECKSUM_BYTES
from cutline.storage.migrations import format_1_keys
from cutline.storage.scripts.script import LuaScript, ScriptRequest
from cutline.transport.effects import PackedCall, build_command
from cutline.transport.session import WriteId

# A compaction or a migration frees memory or adds a bounded amount, and must work at `maxmemory`.
COMPACT_LOG = LuaScript("maintenance/compact_log", "allow-oom")
MIGRATE_PERIOD = LuaScript("maintenance/migrate_period", "allow-oom")
ADD_COUNTS = LuaScript("write/add_counts")


class CompactionInput(NamedTuple):
    """The stored summary, log and hints of one generation."""

    summary: bytes
    log: bytes
    #: The results of the module sketches at the last compaction. See lua/lib/compaction.lua.
    ties: Sequence[float]
    knots: Sequence[float]


class CompactionOutput(NamedTuple):
    summary: bytes
    band_count: int
    #: The largest number of players between the lower and the upper bound of a rank.
    max_bounds_width: int
    retired_count: int = 0
    #: Samples of the new sort values, for the count-min sketch and for the t-digest.
    tie_candidates: Sequence[float] = ()
    tail_values: Sequence[float] = ()


class AnonymousPlayers(NamedTuple):
    player_count: int
    fraction_count: int
    best_sort_value: float


def build_compaction_read(period_shard: PeriodShard, generation: bytes) -> PackedCall:
    prefix = period_shard.key_prefix + b"next:" * (generation == b"next")
    return build_command(
        period_shard.shard.slot, "MGET", prefix + b"summary", prefix + b"log", prefix + b"hints"
    )


def parse_compaction_input(reply: Any) -> CompactionInput:
    summary, log, hints = reply
    return CompactionInput(summary or b"", log or b"", *(unpackb(hints) if hints else ((), ())))


def _build_summary_request(
    script: LuaScript, period_shard: PeriodShard, compacted: CompactionOutput, **arguments: object
) -> ScriptRequest[bool]:
    keys = period_shard.shard.write_keys + period_shard.list_maintenance_keys()
    arguments |= {**compacted._asdict(), "periods": [period_shard.get_assumptions()]}
    del arguments["summary"]
    return ScriptRequest(
        script, period_shard.shard, [period_shard], keys, arguments, bool, extra_arguments=[compacted.summary]
    )


def build_compaction_request(
    period_shard: PeriodShard, generation: bytes, log: bytes, compacted: CompactionOutput
) -> ScriptRequest[bool]:
    """Build a request that stores a summary including `log`. Its result is False on a conflict."""
    return _build_summary_request(
        COMPACT_LOG,
        period_shard,
        compacted,
        is_next_generation=generation == b"next",
        log_bytes=len(log),
        log_checksum=log[-LOG_CHECKSUM_BYTES:],
    )


def build_add_counts_request(
    period_shard: PeriodShard,
    log: bytes,
    compacted: CompactionOutput,
    write_id: WriteId,
    new: AnonymousPlayers,
) -> ScriptRequest[bool]:
    """Build a compaction request for a summary that also counts the anonymous players in `new`."""
    position = {"log_bytes": len(log), "log_checksum": log[-LOG_CHECKSUM_BYTES:]}
    return _build_summary_request(
        ADD_COUNTS, period_shard, compacted, **position, **write_id._asdict(), **new._asdict()
    )


def build_migration_request(period_shard: PeriodShard, compacted: CompactionOutput) -> ScriptRequest[bool]:
    """Build a request that replaces the sketches of format 1, unless another client already has."""
    request = _build_summary_request(MIGRATE_PERIOD, period_shard, compacted)
    request.keys += format_1_keys.list_sketch_keys(period_shard.key_prefix)
    return request
