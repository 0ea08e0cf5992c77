"""Partitions a segment log by segment. See lua/segments/partition_segment_log.lua.

Any client can do this, and a crash at any step leaves the log intact.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from cutline.errors import Unavailable
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.requests import execute_requests
from cutline.ops.segments import parts, segment_scripts
from cutline.ops.segments.partition_plan import LoadedPlayers, PartitionPlan
from cutline.ops.segments.segment_log_cache import (
    TRAILER_BYTES,
    SegmentLogCache,
    SegmentLogTrailer,
    get_log_epoch,
)
from cutline.storage import log_cache
from cutline.storage.keys import HASH_SPACE, PeriodShard
from cutline.storage.period_state import PeriodState
from cutline.transport.deadline import Deadline
from cutline.transport.effects import CommandArgument, Op, RunInThread, build_command, build_transaction


class _EpochChanged(Exception):
    """Another client has partitioned the log, so the data read so far is inconsistent."""


def _read_in_epoch(
    handle: BoardHandle,
    period_shard: PeriodShard,
    epoch: bytes,
    commands: Sequence[tuple[CommandArgument, ...]],
) -> Op[list[Any]]:
    read_trailer = "GETRANGE", period_shard.segment_log_key, -TRAILER_BYTES, -1
    trailer, *replies = yield from handle.executor.execute(
        build_transaction(period_shard.shard.slot, [read_trailer, *commands])
    )
    if get_log_epoch(trailer) != epoch:
        raise _EpochChanged
    return list(replies)


def _read_index(
    handle: BoardHandle, period_shard: PeriodShard, epoch: bytes, segments: Collection[bytes] | None
) -> Op[dict[bytes, bytes | None]]:
    """Return the index entries of `segments`, or with None of all segments."""
    entries_by_segment: dict[bytes, bytes | None] = dict.fromkeys(segments or ())
    for dimension_index in range(len(handle.options.segments)):
        key, dimension = period_shard.get_segment_index_key(dimension_index), bytes([dimension_index])
        if segments is None:
            (flat_reply,) = yield from _read_in_epoch(handle, period_shard, epoch, [("HGETALL", key)])
            entries_by_segment |= zip(
                (dimension + code for code in flat_reply[::2]), flat_reply[1::2], strict=True
            )
        elif dimension_segments := [segment for segment in segments if segment[0] == dimension_index]:
            (entries,) = yield from _read_in_epoch(
                handle, period_shard, epoch, [("HMGET", key, *(x[1:] for x in dimension_segments))]
            )
            entries_by_segment |= zip(dimension_segments, entries, strict=True)
    return entries_by_segment


def _compact_segments(plan: PartitionPlan, due: Mapping[bytes, int], stored: list[bytes | None]) -> None:
    first = 0
    for segment, count in due.items():
        plan.compact_segment(segment, stored[first : first + count])
        first += count


def _complete_plan(
    handle: BoardHandle,
    period_shard: PeriodShard,
    state: PeriodState,
    plan: PartitionPlan,
    scrub: bool = False,
    min_tier_sizes: Mapping[bytes, int] | None = None,
    only_if_needed: bool = False,
    threshold_factor: int = 1,
) -> Op[PartitionPlan | None]:
    trailer, min_tier_sizes = SegmentLogTrailer.from_log(plan.trailer), min_tier_sizes or {}
    scan_finished = state.segment_refill_cursor == HASH_SPACE
    needs_whole_index = (
        scrub or scan_finished or trailer.unfinished or trailer.segment_exact != handle.options.segment_exact
    )
    affected = plan.changes.keys() | min_tier_sizes.keys()
    index = yield from _read_index(
        handle, period_shard, trailer.epoch, None if needs_whole_index else affected
    )
    yield RunInThread(partial(plan.load_index, dict.fromkeys(affected) | index))
    if only_if_needed and not (needs_whole_index or any(map(plan.needs_refill, plan.entries.values()))):
        return None
    for segment, min_tier_size in min_tier_sizes.items():
        plan.request_tier_size(segment, min_tier_size)
    if scan_finished:
        plan.end_refill()
    due = plan.select_for_compaction(scrub, threshold_factor)
    if scrub and not due and not plan.changes and not scan_finished:
        return None
    names = [name for segment, count in due.items() for name in parts.list_part_names(segment, 0, count)]
    stored = []
    if names:
        command: tuple[CommandArgument, ...] = "HMGET", period_shard.segment_parts_key, *names
        (stored,) = yield from _read_in_epoch(handle, period_shard, trailer.epoch, [command])
    yield RunInThread(partial(_compact_segments, plan, due, stored))
    if (scan_finished or state.segment_refill_cursor is None) and any(
        plan.needs_refill(plan.entries[x]) for x in due
    ):
        plan.load_index(
            {} if needs_whole_index else (yield from _read_index(handle, period_shard, trailer.epoch, None))
        )
        plan.begin_refill()
    return plan


def partition_segment_log(
    handle: BoardHandle,
    period_shard: PeriodShard,
    *,
    scrub: bool = False,
    min_tier_sizes: Mapping[bytes, int] | None = None,
    only_if_needed: bool = False,
) -> Op[bool | None]:
    """Partition the log once. Return None if that was unnecessary, or else whether to do it again.

    `scrub` compacts the segments that players have left. `min_tier_sizes` enlarges some segments' tiers. With
    `only_if_needed`, a log is left to grow unless a tier is short or other work is due.
    """
    period_shard.partition_due, shard = False, period_shard.shard
    call = build_transaction(
        shard.slot,
        [("GET", shard.revision_key), ("GET", period_shard.state_key), ("GET", period_shard.segment_log_key)],
    )
    ((_, stored, log),) = yield from period_states.execute_at_revision(handle, [shard], lambda: [call])
    if not log:
        return None
    state = period_states.parse_state(period_shard, stored)

    def build_plan() -> Op[PartitionPlan | None]:
        log_cache = yield RunInThread(partial(SegmentLogCache, log))
        plan = PartitionPlan(
            handle.definition, log_cache.changes, len(log), log[-TRAILER_BYTES:], state.player_count
        )
        return (
            yield from _complete_plan(
                handle, period_shard, state, plan, scrub, min_tier_sizes, only_if_needed
            )
        )

    return (yield from _execute_plan(handle, period_shard, build_plan()))


def partition_loaded_players(
    handle: BoardHandle,
    period_shard: PeriodShard,
    loaded: Mapping[bytes, LoadedPlayers],
    log_bytes: int,
    threshold_factor: int,
) -> Op[None]:
    """Partition the `log_bytes` that a load has appended, using `loaded` and not reading them back."""
    period_shard.partition_due, shard, log = False, period_shard.shard, period_shard.segment_log_key
    commands: list[tuple[CommandArgument, ...]] = [
        ("GET", shard.revision_key),
        ("GET", period_shard.state_key),
        ("STRLEN", log),
    ]
    call = build_transaction(shard.slot, [*commands, ("GETRANGE", log, -TRAILER_BYTES, -1)])
    ((_, stored, length, trailer),) = yield from period_states.execute_at_revision(
        handle, [shard], lambda: [call]
    )
    # Partitioning leaves only a trailer. Any other length means that another client changed the log.
    if length - log_bytes not in (0, TRAILER_BYTES):
        yield from partition_segment_log(handle, period_shard)
        return
    state = period_states.parse_state(period_shard, stored)
    plan = PartitionPlan(handle.definition, loaded, length, trailer, state.player_count)
    yield from _execute_plan(
        handle,
        period_shard,
        _complete_plan(handle, period_shard, state, plan, threshold_factor=threshold_factor),
    )


def _execute_plan(
    handle: BoardHandle, period_shard: PeriodShard, plan_op: Op[PartitionPlan | None]
) -> Op[bool | None]:
    try:
        plan = yield from plan_op
    except _EpochChanged:
        return True
    except ValueError as error:
        raise log_cache.build_corruption_error(period_shard) from error
    if plan is None:
        return None
    (stored,) = yield from execute_requests(
        handle, [segment_scripts.build_partition_request(period_shard, plan)]
    )
    return plan.unfinished or not stored


def scrub_segments(handle: BoardHandle, period_shard: PeriodShard) -> Op[None]:
    """Remove every former player's id from a period's stored segments."""
    deadline = handle.session.start_deadline()
    while (yield from partition_segment_log(handle, period_shard, scrub=True)):
        if deadline.has_expired():
            raise Unavailable(f"the segments of board {handle.name!r} kept changing until the deadline")


def partition_due_logs(
    handle: BoardHandle, period_shards: Sequence[PeriodShard], deadline: Deadline
) -> Op[list[PeriodShard]]:
    """Partition the logs of periods that have ended or have a short tier, and return those shards.

    Each partitioning costs readers a fetch, so other logs are left to grow.
    """
    calls = [
        build_command(x.shard.slot, "GETRANGE", x.segment_log_key, -TRAILER_BYTES - 1, -1)
        for x in period_shards
    ]
    cache, partitioned, exact = handle.session.cache, list[PeriodShard](), handle.options.segment_exact
    for period_shard, log_tail in zip(
        period_shards, (yield from handle.executor.execute_all(calls)), strict=True
    ):
        if not log_tail or (partitioned and deadline.has_expired()):
            continue
        trailer, cache_key = SegmentLogTrailer.from_log(log_tail), (period_shard.segment_log_key, "checked")
        has_work = len(log_tail) > TRAILER_BYTES or trailer.unfinished or trailer.segment_exact != exact
        has_ended = handle.calendar.has_ended(period_shard.period, handle.get_time_us())
        if has_work and cache.entries.get(cache_key) != (log_tail, exact, has_ended):
            if (yield from partition_segment_log(handle, period_shard, only_if_needed=not has_ended)) is None:
                cache.store(cache_key, (log_tail, exact, has_ended), 300)
            else:
                partitioned.append(period_shard)
    return partitioned
