"""Applies rows that carry no score to any number of periods, `MAX_PERIODS_PER_CALL` at a time."""

from collections.abc import Sequence
from contextlib import suppress

from cutline.model.periods import get_period_name
from cutline.ops.core import leases, period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.core.requests import PeriodsChanged
from cutline.ops.write.dispatch import send_rows
from cutline.ops.write.period_routes import MAX_PERIODS_PER_CALL
from cutline.storage.rows import WriteRows
from cutline.storage.scripts import ShardWriteResult, WriteMode
from cutline.transport.effects import Op


def write_to_periods(
    handle: BoardHandle,
    rows: WriteRows,
    mode: WriteMode,
    periods: Sequence[str],
    lease: leases.Lease | None = None,
) -> Op[list[ShardWriteResult]]:
    """Return each call's result. Bans and changes of segment assignments are sent even without `periods`."""
    if handle.options.regions and mode.action in ("ban", "erase"):
        return (yield from _write_to_all_atomically(handle, rows, mode, periods))
    outcomes = []
    is_board_wide = mode.action in ("ban", "move") or (
        mode.action == "erase" and bool(handle.assignment_periods)
    )
    for first in range(0, len(periods) or is_board_wide, MAX_PERIODS_PER_CALL):
        if lease:
            yield from lease.acquire_or_renew()
        outcomes += yield from send_rows(handle, rows, mode, periods[first : first + MAX_PERIODS_PER_CALL])
    return outcomes


def _write_to_all_atomically(
    handle: BoardHandle, rows: WriteRows, mode: WriteMode, periods: Sequence[str]
) -> Op[list[ShardWriteResult]]:
    """Write to every period in one call, as replication requires. See lua/regions/append_outbox.lua.

    The script needs at least one period, even on a board that has stored none.
    """
    names = list(
        periods or BoardView(handle).get_write_periods() or [get_period_name(handle.options.periods[0])]
    )
    while True:
        with suppress(PeriodsChanged):
            return (yield from send_rows(handle, rows, mode, names))
        names = sorted((yield from period_states.read_period_names(handle))) or names
