"""The promoter's passes over a board and over a database: recovery first, then the tasks that are due."""

from cutline.errors import CutlineError, FormatError
from cutline.model.values import check_seconds
from cutline.ops.admin import catalog, recovery
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.period_tasks import promoter, retention
from cutline.ops.segments import log_partition
from cutline.ops.write import unused_values
from cutline.storage.keys import PeriodShard
from cutline.transport.deadline import Deadline
from cutline.transport.effects import Op
from cutline.transport.session import Session

_PERIOD_SHARDS_PER_ROUND_TRIP, _STEPS_PER_ROUND_TRIP = 4096, 32
_DROP_STEPS_PER_PASS = 64
#: Concurrent writes can make a partition of the segment log due repeatedly.
_MAX_PARTITION_PASSES = 64


def promote_board(view: BoardView, *, seconds: float | None = None) -> Op[int]:
    handle = view.handle
    deadline = Deadline(None if seconds is None else check_seconds(seconds, "seconds"))
    states = yield from recovery.read_view_states(view)
    steps = yield from recovery.recover_board(
        handle, states, recovery.Trigger.BOARD_PASS, wait=seconds is None
    )
    steps += yield from retention.drop_removed_seasons(handle)
    while view.selector is None:
        dropped = yield from retention.drop_expired_periods(handle, _DROP_STEPS_PER_PASS)
        pruned = yield from promoter.prune_idempotency_keys(handle)
        steps += dropped + bool(pruned)
        if (dropped < _DROP_STEPS_PER_PASS and pruned < promoter.KEYS_PER_PRUNE) or deadline.has_expired():
            break
    for periods in (list(states), handle.assignment_periods[:1]):
        period_shards = [
            period_shard
            for period in periods
            for period_shard in period_states.get_period_shards(handle, period)
        ]
        for first in range(0, len(period_shards), _PERIOD_SHARDS_PER_ROUND_TRIP):
            steps += yield from _run_maintenance(
                handle, period_shards[first : first + _PERIOD_SHARDS_PER_ROUND_TRIP], deadline
            )
    if view.selector is None:
        free_values = unused_values.free_unused if seconds is None else unused_values.free_deferred
        steps += bool((yield from free_values(handle)))
    for period, shards in ((yield from recovery.read_view_states(view)) if steps else states).items():
        if any(each.miscounted for each in shards):
            raise FormatError(
                f"period {period!r} of board {handle.name!r} counts more players than it has records. "
                "Restore it from a backup, or recount it with audit(repair=True)"
            )
    return steps


def _run_maintenance(handle: BoardHandle, period_shards: list[PeriodShard], deadline: Deadline) -> Op[int]:
    steps = 0
    for _ in range(_MAX_PARTITION_PASSES):
        yield from promoter.refresh_due_tasks(handle, period_shards)
        due = [
            period_shard
            for period_shard in period_shards
            if period_shard.due_task or period_shard.generation_to_compact
        ]
        for start in range(0, len(due), _STEPS_PER_ROUND_TRIP):
            steps += yield from promoter.run_due_tasks(
                handle, due[start : start + _STEPS_PER_ROUND_TRIP], deadline
            )
        # A partition can make a scan due, and the end of a scan another partition.
        period_shards = (
            (yield from log_partition.partition_due_logs(handle, period_shards, deadline))
            if handle.options.segments
            else []
        )
        steps += len(period_shards)
        if not period_shards or deadline.has_expired():
            break
    return steps


def promote_board_by_name(session: Session, name: str, seconds: float | None) -> Op[int]:
    return (yield from promote_board((yield from catalog.open_board(session, name)), seconds=seconds))


def promote_database(session: Session, *, seconds: float | None = None) -> Op[int]:
    if seconds is not None:
        check_seconds(seconds, "seconds")
    names, failures = (yield from catalog.list_boards(session)), list[CutlineError]()
    steps = yield from recovery.recover_database(session, failures, wait=seconds is None)
    for name in names:
        steps += yield from recovery.run_collecting_errors(
            promote_board_by_name(session, name, seconds), failures
        )
    if failures:
        raise failures[0]
    return steps
