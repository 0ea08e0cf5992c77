"""Finishes or undoes the calls whose callers died between two round trips.

Such a call first stores its intent, under a lease if others must be able to tell that it is still running.
`_STEPS` lists every kind of intent in the order in which it is recovered, and the operations that trigger
each. A new kind of interruptible call needs one step there.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import NamedTuple

from cutline.errors import BoardNotFound, CutlineError, PeriodClosed
from cutline.ops.admin import bans, catalog, database_bans, erasure, period_status
from cutline.ops.core import leases, period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.period_tasks import drops, locks
from cutline.ops.write import moves
from cutline.storage.period_state import PeriodState
from cutline.transport.effects import Op
from cutline.transport.session import Session

type StatesByPeriod = dict[str, list[PeriodState]]


class Trigger(Flag):
    """The operations that run a recovery first."""

    #: The promoter's pass over the catalog. It is the only trigger that has no board.
    DATABASE_PASS = auto()
    #: The promoter's pass over a board, or an audit with `repair`.
    BOARD_PASS = auto()
    #: An export, a copy or an archive.
    BULK_READ = auto()
    CLOSE = auto()
    REOPEN = auto()


@dataclass
class _RecoveryContext:
    trigger: Trigger
    session: Session
    #: Whether to watch a lease that has not expired until its owner renews it or it expires.
    wait: bool
    board: BoardHandle | None = None
    states: StatesByPeriod = field(default_factory=dict)
    recovered_count: int = 0

    @property
    def handle(self) -> BoardHandle:
        assert self.board, f"{self.trigger} has no board"
        return self.board


def _release_expired_leases(context: _RecoveryContext) -> Op[int]:
    """Delete the expired leases, and the draft board of each restore or seed that held one."""
    session, draft_count = context.session, 0
    names = yield from leases.list_lease_names(session)
    for name in (yield from leases.find_expired_leases(session, names, wait=context.wait)):
        if name.startswith(catalog.DRAFT_LEASE_PREFIX):
            with suppress(BoardNotFound):
                yield from catalog.drop_board(session, name.removeprefix(catalog.DRAFT_LEASE_PREFIX))
                draft_count += 1
        yield from leases.Lease(session, name).release()
    return draft_count


def _recover_board_drops(context: _RecoveryContext) -> Op[int]:
    return catalog.recover_board_drops(context.session)


def _recover_erasures(context: _RecoveryContext) -> Op[int]:
    return erasure.recover_erasures(context.session, wait=context.wait)


def _recover_database_bans(context: _RecoveryContext) -> Op[int]:
    return database_bans.recover_database_bans(context.session, wait=context.wait)


def _recover_locks(context: _RecoveryContext) -> Op[int]:
    """Release abandoned locks, since a lock refuses the writes of the later steps."""
    count = yield from locks.release_abandoned_locks(context.handle, context.states, wait=context.wait)
    if count:
        context.states = yield from period_states.read_states_by_period(context.handle, list(context.states))
    return count


def _recover_period_drops(context: _RecoveryContext) -> Op[int]:
    """Resolve pending drops at once. The promoter does that as a due task instead, in bounded steps."""
    count = 0
    for period in context.states:
        count += bool((yield from drops.recover_period_drop(context.handle, period)))
    return count


def _apply_database_bans(context: _RecoveryContext) -> Op[int]:
    return database_bans.apply_pending_database_bans(context.handle)


def _recover_bans(context: _RecoveryContext) -> Op[int]:
    """Finish bans. A read or a close must not keep a banned player, so it always waits for running bans."""
    return bans.recover_bans(context.handle, wait=context.wait or context.trigger is not Trigger.BOARD_PASS)


def _recover_moves(context: _RecoveryContext) -> Op[int]:
    return moves.apply_pending_moves(context.handle)


def _recover_period_statuses(context: _RecoveryContext) -> Op[int]:
    """Finish closes and reopens. Runs after bans and moves, which cannot change a closed period."""
    count = 0
    for period, states in context.states.items():
        count += yield from period_status.recover_period_status(context.handle, period, states)
    return count


def _evict_from_reopened_periods(context: _RecoveryContext) -> Op[int]:
    """Run the evictions that an earlier step has queued, as reopening a period does."""
    return (yield from bans.recover_bans(context.handle, wait=False)) if context.recovered_count else 0


class _RecoveryStep(NamedTuple):
    #: Returns the number of calls that it has finished or undone.
    run: Callable[[_RecoveryContext], Op[int]]
    triggers: Trigger
    #: Whether it is skipped while a running archive has locked the board. A close fails instead.
    skip_if_locked: bool = False


_PASS_OR_READ = Trigger.BOARD_PASS | Trigger.BULK_READ
_STEPS = (
    _RecoveryStep(_release_expired_leases, Trigger.DATABASE_PASS),
    _RecoveryStep(_recover_board_drops, Trigger.DATABASE_PASS),
    _RecoveryStep(_recover_erasures, Trigger.DATABASE_PASS),
    _RecoveryStep(_recover_database_bans, Trigger.DATABASE_PASS),
    _RecoveryStep(_recover_locks, _PASS_OR_READ | Trigger.CLOSE | Trigger.REOPEN),
    _RecoveryStep(_recover_period_drops, Trigger.CLOSE | Trigger.REOPEN),
    _RecoveryStep(_apply_database_bans, Trigger.BULK_READ | Trigger.CLOSE, skip_if_locked=True),
    _RecoveryStep(_recover_bans, _PASS_OR_READ | Trigger.CLOSE),
    _RecoveryStep(_recover_moves, _PASS_OR_READ | Trigger.CLOSE, skip_if_locked=True),
    _RecoveryStep(_recover_period_statuses, _PASS_OR_READ, skip_if_locked=True),
    _RecoveryStep(_evict_from_reopened_periods, _PASS_OR_READ),
)


def _run_steps(context: _RecoveryContext, failures: list[CutlineError] | None = None) -> Op[int]:
    """Run the steps of `context.trigger`. With `failures`, collect each step's error there and continue."""
    for step in _STEPS:
        if context.trigger in step.triggers:
            op = step.run(context) if failures is None else run_collecting_errors(step.run(context), failures)
            try:
                context.recovered_count += yield from op
            except PeriodClosed:
                if not step.skip_if_locked or context.trigger is Trigger.CLOSE:
                    raise
    return context.recovered_count


def run_collecting_errors(op: Op[int], failures: list[CutlineError]) -> Op[int]:
    """Run `op`, and append its error to `failures` instead of raising it. A dropped board is no error."""
    try:
        return (yield from op)
    except BoardNotFound:
        pass
    except CutlineError as error:
        failures.append(error)
    return 0


def recover_database(session: Session, failures: list[CutlineError], *, wait: bool) -> Op[int]:
    """Recover the calls that span boards, and return their number."""
    return _run_steps(_RecoveryContext(Trigger.DATABASE_PASS, session, wait), failures)


def recover_board(
    handle: BoardHandle, states: StatesByPeriod, trigger: Trigger, *, wait: bool = False
) -> Op[int]:
    """Recover the calls on a board and on the periods in `states`, and return their number."""
    return _run_steps(_RecoveryContext(trigger, handle.session, wait, handle, states))


def recover_view(view: BoardView, trigger: Trigger, *, wait: bool = False) -> Op[int]:
    return (yield from recover_board(view.handle, (yield from read_view_states(view)), trigger, wait=wait))


def recover_before_read(view: BoardView) -> Op[None]:
    """Keep half-applied calls out of an export, a copy or an archive, if the connection may write."""
    if not (view.handle.session.settings.read_only or view.handle.executor.denied_commands):
        yield from recover_view(view, Trigger.BULK_READ)


def read_view_states(view: BoardView) -> Op[StatesByPeriod]:
    periods = yield from period_states.list_view_periods(view)
    return (yield from period_states.read_states_by_period(view.handle, periods))
