"""Moves players to other segments, in every running period. See lua/segments/segment_assignments.lua."""

from collections.abc import Sequence

from cutline.errors import InvalidInput, PeriodClosed
from cutline.model.segments import SegmentValues
from cutline.model.values import Player
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.core.rows import rows_from_ids
from cutline.ops.read.record_scan import RecordScanner
from cutline.ops.read.sources.lookups import look_up_players
from cutline.ops.write import pending_moves
from cutline.ops.write.dispatch import send_rows
from cutline.ops.write.fan_out import write_to_periods
from cutline.ops.write.period_routes import MAX_PERIODS_PER_CALL
from cutline.storage.codec.assignment_times import AssignmentTimes, list_times
from cutline.storage.codec.segment_codes import encode_labels
from cutline.storage.codec.values import encode_id, encode_ids
from cutline.storage.scripts import WriteMode
from cutline.transport.effects import Op


def move_player(view: BoardView, player: Player, values: SegmentValues) -> Op[bool]:
    """Set a player's segment values in every running period, and return whether the player exists."""
    handle, rows = view.handle, rows_from_ids(view.handle, [encode_id(player)])
    rows.columns["segments"] = [encode_labels(values, allow_clear=True)]
    if not values:
        raise InvalidInput(
            "segments is empty; give the player's new values, as in {'country': 'FR'}", "segments"
        )
    stored = yield from period_states.list_stored_periods(handle)
    current = BoardView(handle).get_write_periods()
    running = pending_moves.filter_running_periods(handle, stored, handle.get_time_us())
    # The first call updates the most read periods atomically, and leaves a pending move for the others.
    first = [*(name for name in running if name not in current), *current][-MAX_PERIODS_PER_CALL:]
    (result,) = yield from write_to_periods(handle, rows, WriteMode("move"), first)
    # The segment assignments list every player, unless the board had players before it had assignments.
    may_be_unlisted = not result.player_found and (
        handle.definition.older_players or not handle.assignment_periods
    )
    if may_be_unlisted and (yield from _has_score(handle, rows.columns["encoded_ids"], stored)):
        if not handle.assignment_periods:
            raise PeriodClosed(f"period 'all' of board {handle.name!r} is closed")
        yield from write_to_periods(handle, rows, WriteMode("move", forced=True), first)
        result = result._replace(player_found=True)
    yield from apply_pending_moves(handle)
    return result.player_found


def _has_score(handle: BoardHandle, encoded_ids: list[bytes], periods: Sequence[str]) -> Op[bool]:
    """Return whether the player has a score in one of `periods` that the move's script did not search.

    Those are the closed periods, or all periods on a board that has segment assignments.
    """
    for period, states in (yield from period_states.read_states_by_period(handle, periods)).items():
        was_updated = not handle.assignment_periods and not any(each.is_closed_or_locked for each in states)
        if (
            not was_updated
            and (yield from look_up_players(handle, period, encoded_ids, False))[0].rank_counts
        ):
            return True
    return False


def backfill_assignments(handle: BoardHandle, period: str) -> Op[None]:
    """Before `period` is deleted, copy the values that only it stores into the segment assignments."""
    if period == "all" and "all" in handle.assignment_periods:
        scanner = yield from RecordScanner.for_period(handle, period)
        while batch := (yield from scanner.read_next_pages()):
            players = [entry.player for entry in batch.build_entries() if entry.segments]
            yield from import_assignments(handle, players, [()] * len(players))


def import_assignments(
    handle: BoardHandle,
    players: Sequence[Player],
    labels: list[tuple[bytes, ...]],
    times: Sequence[AssignmentTimes] = (),
) -> Op[None]:
    """Store values from a copy or an archive in the segment assignments, unless those have newer ones.

    Without `times`, the values count as assigned when the board was created.
    """
    rows = rows_from_ids(handle, encode_ids(players))
    rows.columns["segments"] = labels
    if times:
        rows.columns["assignment_times"] = [list_times(handle.options.segments, each) for each in times]
    for first in range(0, len(rows), pending_moves.PLAYERS_PER_STEP):
        yield from write_to_periods(
            handle, rows[first : first + pending_moves.PLAYERS_PER_STEP], WriteMode("move", copied=True), []
        )


def apply_pending_moves(handle: BoardHandle) -> Op[int]:
    """Apply every pending move, and return their number."""
    return pending_moves.apply_pending_moves(handle, send_rows)
