"""Closes, reopens and drops periods at a user's request."""

from cutline.errors import Conflict, InvalidInput, NotFinal
from cutline.model.keywords import format_keyword
from cutline.ops.admin import bans, recovery
from cutline.ops.admin.period_status import set_period_status
from cutline.ops.core import period_states, replication_status
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.core.revisions import reload_definition
from cutline.ops.period_tasks import drops, promoter, retention
from cutline.ops.write import moves
from cutline.transport.effects import Op, Sleep

_POLL_S = 0.02


def close_period(view: BoardView, force: bool = False) -> Op[None]:
    handle = view.handle
    if view.selector is None and not (force and handle.calendar.is_all_time_only):
        raise InvalidInput("say which period to close: board.period(name).close()", "period")
    yield from reload_definition(handle)  # The season may have been extended.
    period = yield from period_states.resolve_period(view)
    if (
        not force
        and period != "all"
        and not handle.calendar.has_ended(period, (yield from retention.read_earliest_time_us(handle)))
    ):
        raise Conflict(
            f"period {period!r} of board {handle.name!r} has not ended. "
            f"Name one that has, or close it with {format_keyword('force', True)}"
        )
    yield from _recover_period(handle, period, recovery.Trigger.CLOSE)
    if not handle.options.regions:
        yield from set_period_status(handle, period, "close")
        return
    # A repeated call waits for the first call's close, which the regions may have acknowledged since.
    if not all(
        each.closed and each.close_override
        for each in (yield from period_states.read_period_states(handle, period))
    ):
        yield from set_period_status(handle, period, "close")
    yield from _wait_for_regions(handle, period)


def _wait_for_regions(handle: BoardHandle, period: str) -> Op[None]:
    """Wait until every region acknowledges the close, which it sends after its writes to `period`."""
    deadline = handle.session.start_deadline()
    while True:
        # Read in this order, so that `states` includes any reopen that preceded an acknowledgement.
        replication_states = yield from replication_status.read_replication_states(handle)
        states = yield from period_states.read_period_states(handle, period)
        overrides = [each.close_override for each in states if each.closed and each.close_override]
        if len(overrides) < len(states):
            raise Conflict(
                f"period {period!r} of board {handle.name!r} has been reopened or dropped during the call"
            )
        pending_regions = [
            other
            for other in handle.definition.other_regions
            if any(
                each.get_progress(other).acknowledged.get(x, 0) < number
                for each, (x, number) in zip(replication_states, overrides, strict=True)
            )
        ]
        if not pending_regions:
            return
        if deadline.has_expired():
            raise NotFinal(
                f"period {period!r} of board {handle.name!r} is closed here, but its last writes may still "
                f"be in {', '.join(map(repr, pending_regions))}, whose acknowledgement has not arrived. "
                "Close it again before paying out",
                pending_regions,
            )
        yield Sleep(_POLL_S)


def reopen_period(view: BoardView) -> Op[None]:
    handle = view.handle
    if view.selector is None and not handle.calendar.is_all_time_only:
        raise InvalidInput("say which period to reopen: board.period(name).reopen()", "period")
    period = yield from period_states.resolve_period(view)
    yield from _recover_period(handle, period, recovery.Trigger.REOPEN)
    yield from set_period_status(handle, period, "reopen")
    yield from bans.recover_bans(handle)


def drop_view_period(view: BoardView) -> Op[None]:
    if view.selector is None:
        raise InvalidInput("say which period to drop: board.period(name).drop()", "period")
    yield from reload_definition(view.handle)
    view.handle.require_no_regions("drop a period", "Use retain")
    handle, period = view.handle, (yield from period_states.resolve_period(view))
    yield from moves.backfill_assignments(handle, period)
    yield from drops.drop_period(handle, period)
    if handle.calendar.has_ended(period, handle.get_time_us()) and (
        yield from retention.read_ended_periods(handle)
    ).is_behind_retention(period):
        # An old period without a state counts as dropped by `retain`. This step stores an empty state.
        yield from promoter.run_promoter_step(
            handle, period_states.get_period_shards(handle, period), reserve=0
        )


def _recover_period(handle: BoardHandle, period: str, trigger: recovery.Trigger) -> Op[None]:
    """Recover the interrupted calls on `period`, and raise if `retain` has dropped it."""
    states = yield from period_states.read_states_by_period(handle, [period])
    yield from recovery.recover_board(handle, states, trigger)
    yield from retention.read_retained_states(handle, period)
