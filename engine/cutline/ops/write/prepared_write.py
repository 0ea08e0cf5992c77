"""Applies a lone row with the prepared script, which handles the common case at a fraction of the cost."""

import math

from cutline.errors import CutlineError, UnknownOutcome
from cutline.ops.core.handle import BoardView
from cutline.ops.period_tasks import promoter
from cutline.ops.write.dispatch import Fallback, WriteDispatch, WriteReceipt
from cutline.storage import log_cache as log_caches
from cutline.storage.codec.packed_ids import pack_id
from cutline.storage.definition import pack_msgpack
from cutline.storage.rank_counts import make_player_lookup, make_rank_counts
from cutline.storage.rows import WriteRows
from cutline.storage.scripts import RowReport, WriteMode
from cutline.storage.scripts.prepared import MAX_PERIODS, WRITE_REPLY, PreparedWrite, TimestampSource
from cutline.transport.effects import Op, PackedCall, pack_command

_SUPPORTED_COLUMNS = frozenset(
    ("encoded_ids", "hashes", "shards", "sort_values", "timestamps_us", "times", "keys")
)
_MAX_PREPARED_WRITES = 256


def write_prepared(view: BoardView, rows: WriteRows, mode: WriteMode) -> Op[RowReport | int | WriteDispatch]:
    """Apply the single row of `rows`, or else return the dispatch that must apply it or finish it.

    The result is the row's report if `mode` asks for one, and otherwise the number of scores removed.
    """
    handle, columns, (action, _, report, _, _, forced, _) = view.handle, rows.columns, mode
    # Read before the definition: if another thread replaces both, the script then rejects the old revision.
    prepared_writes = handle.prepared_writes
    shard_index = columns["shards"][0] if handle.sharded else 0
    if prepared_writes is None or forced or not columns.keys() <= _SUPPORTED_COLUMNS:
        return WriteDispatch(view, {shard_index: rows}, mode)
    periods, event_times = view.get_write_periods(), columns.get("times")
    timestamp: TimestampSource = (
        "event" if event_times else "client" if "timestamps_us" in columns else "arrival"
    )
    key = shard_index, periods, action, timestamp, "keys" in columns, report
    prepared = prepared_writes.get(key)
    if prepared is None and 0 < len(periods) <= (
        1 if action == "set" and handle.options.keep == "sum" else MAX_PERIODS
    ):
        if len(prepared_writes) >= _MAX_PREPARED_WRITES:
            prepared_writes.clear()
        period_shards = list(map(handle.shards[shard_index].get_period_shard, periods))
        prepared = PreparedWrite(handle.definition, handle.session.prefix, period_shards, *key[2:])
        prepared_writes[key] = prepared
    if prepared is None or ((event_times or view.selector) and not _are_current(view, periods, event_times)):
        return WriteDispatch(view, {shard_index: rows}, mode)
    period_shard = prepared.period_shards[0]

    (encoded_id,), hashes, session = columns["encoded_ids"], columns["hashes"], handle.session
    command, bucket_counts = prepared.command.copy(), []
    for index, each in zip(prepared.page_key_indexes, prepared.period_shards, strict=True):
        if each.rebuilding:  # A write then needs the keys of the second generation too.
            return WriteDispatch(view, {shard_index: rows}, mode)
        bucket_counts.append(bucket_count := each.bucket_count)
        (command[index],) = each.list_row_keys(bucket_count, hashes)
    log_cache, write_id = log_caches.get_log_cache(period_shard), session.begin_write()
    (sort_value,) = columns.get("sort_values") or [0]
    (timestamp_us,) = event_times or columns.get("timestamps_us") or [0]
    arguments = prepared.pack_arguments(
        *write_id,
        hashes[0],
        sort_value,
        timestamp_us,
        log_cache.log_bytes,
        log_cache.log_checksum,
        *bucket_counts,
    )
    command += arguments, encoded_id, *pack_id(encoded_id)
    if "keys" in columns:
        command.append(pack_msgpack(columns["keys"][0]))
    call = PackedCall(period_shard.shard.slot, pack_command(tuple(command)), 1, True, prepared.script)
    reply = yield from handle.executor.execute(call, return_errors=True)

    if type(reply) is list and len(reply) == 1:
        known_logs = [log_cache, *[log_caches.EMPTY_LOG_CACHE] * (len(periods) - 1)]
        fallback = Fallback(write_id, periods, known_logs, reply[0], call.outcome_unknown)
        return WriteDispatch(view, {shard_index: rows}, mode, fallback=fallback)
    if isinstance(reply, CutlineError):
        if isinstance(reply, UnknownOutcome):
            reply.receipts = [WriteReceipt(handle.definition.id, shard_index, write_id, [0])]
        raise reply
    session.end_write(write_id)
    reply, summary = (reply, None) if type(reply) is bytes else reply
    value, old_value, player_count, tier_size, ahead, better, not_worse, old_not_worse, compaction_mask = (
        WRITE_REPLY.unpack_from(reply)
    )
    period_shard.is_empty = not player_count
    if summary is None:
        counts = log_caches.extend_log_cache(period_shard, log_cache, reply[WRITE_REPLY.size :]).counts
    else:
        counts = log_caches.reload_log_cache(period_shard, summary, reply[WRITE_REPLY.size :]).counts
    if compaction_mask:
        for bit, each in enumerate(prepared.period_shards):
            each.generation_to_compact = b"live" if compaction_mask >> bit & 1 else None
        yield from promoter.run_inline_maintenance(handle, prepared.period_shards, False)
    if not report:
        return int(value) if action == "remove" else 0

    # Integers are reported as ints, as they are when they arrive in MessagePack.
    value, is_changed, old_counts = value if value % 1 else int(value), value != old_value, None
    if ahead >= 0:
        rank_counts = value, b"", ahead, better, better, better, not_worse, not_worse, not_worse
    else:
        rank_counts = value, b"", -1, *counts.count_around(value, tier_size)
    if is_changed and old_value < math.inf:
        old_value = old_value if old_value % 1 else int(old_value)
        bounds = counts.count_around(old_value, tier_size) if old_not_worse < 0 else (old_not_worse,) * 6
        old_counts = make_rank_counts((old_value, b"", -1, *bounds))
    lookup = make_player_lookup((encoded_id, shard_index, player_count, make_rank_counts(rank_counts)))
    fields = period_shard.period, lookup, is_changed, False, old_value if old_counts else None, old_counts
    return tuple.__new__(RowReport, fields)


def _are_current(view: BoardView, periods: tuple[str, ...], event_times: list[int] | None) -> bool:
    """Return whether a row belongs to exactly `periods` and none has ended, so that `retain` keeps them."""
    calendar = view.handle.calendar
    if calendar.is_all_time_only:
        return True
    now_us = view.handle.get_time_us()
    if event_times and view.get_write_periods(event_times[0]) != periods:
        return False
    return not any(calendar.has_ended(period, now_us) for period in periods)
