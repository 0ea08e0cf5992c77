"""Runs the maintenance tasks that are due on a period.

lua/lib/period.lua determines which task is due, and lua/maintenance/run_task.lua runs one step of it.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import compress

from cutline.errors import CutlineError, RefillPending
from cutline.model.keywords import format_call
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.core.requests import execute_requests
from cutline.ops.period_tasks import compaction, drops, retention
from cutline.ops.segments import log_partition
from cutline.storage import scripts
from cutline.storage.keys import PLAYERS_PER_BUCKET, PeriodShard
from cutline.transport.deadline import NO_DEADLINE, Deadline
from cutline.transport.effects import Op, build_command

_log = logging.getLogger("cutline")

#: A refill, a repair, and the tasks that come before them.
BLOCKING_TASKS = (b"drop", b"upgrade", b"trim", b"grow", b"refill", b"repair")
#: The limit for one call on one period shard. Concurrent writes can make a scan due repeatedly.
_MAX_SCANS = 8
KEYS_PER_PRUNE = 2000


def run_promoter_step(
    handle: BoardHandle,
    period_shards: Sequence[PeriodShard],
    *,
    reset: bool = False,
    reserve: int | None = None,
    min_tier_size: int | None = None,
    for_read: bool = False,
) -> Op[None]:
    """Run one step on each period shard, pipelined, with the options of `build_promote_request`."""
    for period in {period_shard.period for period_shard in period_shards if period_shard.due_task == b"drop"}:
        yield from drops.recover_period_drop(handle, period, max_steps=1)
    requests = [
        scripts.build_promote_request(
            x, reset=reset, reserve=reserve, min_tier_size=min_tier_size, for_read=for_read
        )
        for x in period_shards
    ]
    yield from execute_requests(handle, requests)
    yield from _process_full_logs(handle, period_shards)


def _process_full_logs(handle: BoardHandle, period_shards: Sequence[PeriodShard]) -> Op[None]:
    """Compact or partition the logs that a script has reported to this client as full."""
    yield from compaction.compact_logs(
        handle, [period_shard for period_shard in period_shards if period_shard.generation_to_compact]
    )
    for period_shard in period_shards:
        if period_shard.partition_due:
            yield from log_partition.partition_segment_log(handle, period_shard)


def refresh_due_tasks(handle: BoardHandle, period_shards: Sequence[PeriodShard]) -> Op[None]:
    """Update the due task of each period shard, without writing."""
    yield from execute_requests(
        handle, list(map(scripts.build_due_tasks_request, period_states.chunk_by_shard(period_shards)))
    )


def run_inline_maintenance(
    handle: BoardHandle, period_shards: Sequence[PeriodShard], cleanup_due: bool
) -> Op[None]:
    """Run a few milliseconds of maintenance after a write, so that a board needs no daemon.

    The write has already been applied, so errors are logged and not raised.
    """
    try:
        yield from _process_full_logs(handle, list(dict.fromkeys(period_shards)))
        # Tightening bounds is not urgent, and a drop may have to wait, so a writer runs neither.
        due = [
            period_shard
            for period_shard in dict.fromkeys(period_shards)
            if period_shard.due_task not in (None, b"tighten", b"drop")
        ]
        for _ in range(4):
            if due:
                yield from run_promoter_step(handle, due)
            # Bucket splits must keep up with a batch. The other tasks can wait for the next write.
            due = [period_shard for period_shard in due if period_shard.due_task == b"grow"]
        if cleanup_due:
            yield from retention.drop_expired_periods(handle, max_steps=8)
            yield from prune_idempotency_keys(handle)
    except CutlineError as error:
        _log.debug("maintenance of board %r was deferred: %s", handle.name, error)


def prune_idempotency_keys(handle: BoardHandle) -> Op[int]:
    """Delete one batch of expired idempotency keys on each shard, and return their number."""
    has_keys = yield from handle.executor.execute_all(
        [build_command(s.slot, "EXISTS", s.idempotency_key) for s in handle.shards]
    )
    requests = [scripts.build_prune_request(s, KEYS_PER_PRUNE) for s in compress(handle.shards, has_keys)]
    return sum((yield from execute_requests(handle, requests)))


def finish_blocking_tasks(
    handle: BoardHandle,
    period_shards: Sequence[PeriodShard],
    deadline: Deadline,
    *,
    always_check_deadline: bool = False,
    tasks: Sequence[bytes] = BLOCKING_TASKS,
) -> Op[None]:
    """Run the tasks that prevent a listing of the tier, or raise `RefillPending` at `deadline`.

    A caller that loops passes `always_check_deadline`, which checks it even if no task is due.
    """
    while (
        period_shards := [each for each in period_shards if each.due_task in tasks]
    ) or always_check_deadline:
        if handle.session.settings.read_only or deadline.has_expired():
            raise RefillPending(
                f"board {handle.name!r} is still being refilled, or a period of it dropped. Try again, "
                f"or run {format_call('board.promote()')} on a connection that may write"
            )
        yield from run_promoter_step(handle, period_shards, for_read=True)
        always_check_deadline = False


def refill_segment(
    handle: BoardHandle, period_shard: PeriodShard, segment: bytes, min_tier_size: int, deadline: Deadline
) -> Op[None]:
    """Grow a segment's tier towards `min_tier_size`. The caller must read it again, and may retry."""
    yield from finish_blocking_tasks(handle, [], deadline, always_check_deadline=True)
    yield from log_partition.partition_segment_log(
        handle, period_shard, min_tier_sizes={segment: min_tier_size}
    )
    yield from refresh_due_tasks(handle, [period_shard])
    yield from finish_blocking_tasks(
        handle, [period_shard], deadline, tasks=(*BLOCKING_TASKS, b"segment refill")
    )


def reserve_capacity(view: BoardView, player_count: int) -> Op[None]:
    """Create buckets for `player_count` players in total, in each period that a write would change."""
    handle = view.handle
    players_per_shard = player_count // len(handle.shards)
    periods = [*view.get_write_periods(), *handle.assignment_periods[:1]]
    period_shards = [
        period_shard for period in periods for period_shard in period_states.get_period_shards(handle, period)
    ]
    while handle.options.track and (
        period_shards := [
            each
            for each in period_shards
            if each.bucket_count < min(players_per_shard // PLAYERS_PER_BUCKET, 2**26)
        ]
    ):
        previous_counts = [period_shard.bucket_count for period_shard in period_shards]
        yield from run_promoter_step(handle, period_shards, reserve=players_per_shard)
        # A period that is being dropped does not grow.
        period_shards = [
            each
            for each, bucket_count in zip(period_shards, previous_counts, strict=True)
            if each.bucket_count != bucket_count
        ]


def try_reserve_capacity(view: BoardView, player_count: int) -> Op[None]:
    try:
        yield from reserve_capacity(view, player_count)
    except CutlineError as error:
        _log.debug("board %r will grow as it is written: %s", view.handle.name, error)


def run_due_tasks(
    handle: BoardHandle, period_shards: Sequence[PeriodShard], deadline: Deadline = NO_DEADLINE
) -> Op[int]:
    steps, scan_counts = 0, Counter[PeriodShard]()
    while (
        period_shards := [
            x
            for x in period_shards
            if (x.due_task or x.generation_to_compact) and scan_counts[x] < _MAX_SCANS
        ]
    ) and not deadline.has_expired():
        scan_counts.update(
            x
            for x in period_shards
            if x.due_task in (b"refill", b"segment refill", b"tighten", None) and not x.scan_cursor
        )
        yield from run_promoter_step(handle, period_shards)
        steps += len(period_shards)
    return steps
