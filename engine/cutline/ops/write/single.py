"""Single writes, alone or gathered from concurrent callers."""

import zlib
from datetime import datetime
from functools import cache
from typing import cast

from msgspec.structs import replace

from cutline.errors import CutlineError, InvalidInput, UnknownOutcome
from cutline.model.results import Applied, Entry, WriteResult
from cutline.model.segments import SegmentValues
from cutline.model.values import Player, Score
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.core.rows import FINGERPRINT_MASK, rows_from_entry
from cutline.ops.write import results
from cutline.ops.write.dispatch import WriteDispatch
from cutline.ops.write.prepared_write import write_prepared
from cutline.storage.rows import WriteRows
from cutline.storage.scripts import ReportLevel, RowReport, ShardWriteResult, WriteAction, WriteMode
from cutline.transport.effects import Op
from cutline.transport.executor import raise_first_error

#: With `standing=False` the result is None, or an `Applied` if a period was skipped.
type SingleWriteResult = WriteResult | Applied | None


def build_checked_row(view: BoardView, entry: Entry, *, removing: bool = False) -> WriteRows:
    rows = rows_from_entry(view.handle, entry, removing)
    adapt_rows_to_view(view, rows)
    return rows


def adapt_rows_to_view(view: BoardView, rows: WriteRows) -> None:
    """Check `previous` against the view's periods, and tie idempotency keys to its selector."""
    if "previous" in rows.columns and (
        len(view.get_write_periods()) > 1 or (view.selector is None and len(view.handle.options.periods) > 1)
    ):
        raise InvalidInput("a previous score differs by period, so name the period", "previous")
    if "keys" in rows.columns and view.selector is not None:
        # The same key and score in another period is a different write, so its fingerprint must differ.
        salt = zlib.crc32(view.selector.encode()) & FINGERPRINT_MASK
        rows.columns["keys"] = [key and (key[0], key[1] ^ salt, *key[2:]) for key in rows.columns["keys"]]


def assign_timestamps(view: BoardView, rows: WriteRows) -> None:
    """Timestamp rows in order of arrival. A single shard does this itself, but several need one clock."""
    if view.handle.sharded and "sort_values" in rows.columns:
        first = view.handle.session.allocate_timestamps(len(rows))
        rows.columns["timestamps_us"] = list(range(first, first + len(rows)))


def _choose_report_level(handle: BoardHandle, max_age: float | None) -> ReportLevel:
    if handle.needs_members:
        return "members"
    return "sort_value" if max_age and handle.sharded else "rank_counts"


@cache
def _get_single_write_mode(action: WriteAction, report: ReportLevel) -> WriteMode:
    return WriteMode(action, False, report)


def write_one(
    view: BoardView, rows: WriteRows, action: WriteAction, standing: bool, max_age: float | None
) -> Op[SingleWriteResult]:
    """Apply a single row, and return its result."""
    handle = view.handle
    if handle.session.is_clock_stale():
        yield from handle.session.sync_clock_if_stale(handle.shards[0].slot)
    if handle.sharded:
        assign_timestamps(view, rows)
    mode = _get_single_write_mode(action, standing and _choose_report_level(handle, max_age))
    outcome, skipped = (yield from write_prepared(view, rows, mode)), None
    if isinstance(outcome, WriteDispatch):
        shard_result = yield from _send_one(outcome)
        outcome, skipped = shard_result.reports[0] if standing else 0, shard_result.skipped.get(0)
    result = None
    if not isinstance(outcome, int) and (result := results.try_build_result(handle, outcome)) is None:
        reports = results.sequence_reports([outcome])
        (result,) = raise_first_error(
            (yield from results.build_results(view, outcome.period, reports, max_age))
        )
    return _add_skipped_periods(skipped, result) if skipped else result


def _send_one(dispatch: WriteDispatch) -> Op[ShardWriteResult]:
    ((index, outcome),) = (yield from dispatch.send()).items()
    return dispatch.require_success(index, outcome)


def _add_skipped_periods(skipped: tuple[str, ...], standing: SingleWriteResult) -> SingleWriteResult:
    """Return a write's result with the names of the periods that did not accept it."""
    return replace(standing, skipped=skipped) if isinstance(standing, WriteResult) else Applied(1, skipped)


def submit_each(
    view: BoardView, single_rows: list[WriteRows], standing: bool, max_age: float | None
) -> Op[list[SingleWriteResult | CutlineError]]:
    """Apply one row from each of several callers, and return each row's result or error."""
    handle = view.handle
    if handle.session.is_clock_stale():
        yield from handle.session.sync_clock_if_stale(handle.shards[0].slot)
    if len(single_rows) == 1:
        try:
            return [(yield from write_one(view, single_rows[0], "submit", standing, max_age))]
        except CutlineError as error:
            return [error]
    rows = WriteRows.concatenate(single_rows)
    assign_timestamps(view, rows)
    rows.columns["numbers"] = list(range(len(rows)))
    row_results: list[SingleWriteResult | CutlineError] = [None] * len(rows)
    mode = WriteMode("submit", True, standing and _choose_report_level(handle, max_age))
    skipped: dict[int, tuple[str, ...]] = {}
    reports: dict[str, dict[int, RowReport]] = {}
    for outcome in (yield from WriteDispatch(view, rows.group_by_shard(), mode).send_all()):
        (dispatch, index, shard_result), numbers = outcome, outcome.rows.columns["numbers"]
        if isinstance(shard_result, CutlineError):
            for row, number in enumerate(numbers):
                row_results[number] = _narrow_error_to_row(shard_result, row)
            continue
        for rejected in shard_result.rejected:
            row_results[numbers[rejected.row]] = dispatch.build_row_error(index, rejected)
        skipped |= {numbers[row]: names for row, names in shard_result.skipped.items()}
        for number, report in zip(
            numbers, results.sequence_reports(list(shard_result.reports)), strict=False
        ):
            if row_results[number] is None:
                reports.setdefault(report.period, {})[number] = report
    for period, by_number in reports.items():
        standings = yield from results.build_results(view, period, list(by_number.values()), max_age)
        for number, result in zip(by_number, standings, strict=True):
            row_results[number] = result
    for number, names in skipped.items():
        if not isinstance(row_result := row_results[number], CutlineError):
            row_results[number] = _add_skipped_periods(names, row_result)
    return row_results


def _narrow_error_to_row(error: CutlineError, row: int) -> CutlineError:
    """Return `error` for the caller of one row, with receipts that settle only that row."""
    if not isinstance(error, UnknownOutcome):
        return error
    row_error = UnknownOutcome(*error.args)
    row_error.receipts = [each._replace(numbers=[None] * row + [0]) for each in error.receipts]
    row_error.__cause__ = error.__cause__
    return row_error


def set_score(
    view: BoardView,
    player: Player,
    score: Score,
    *,
    at: datetime | None = None,
    tiebreak: Score | None = None,
    previous: Score | None = None,
    segments: SegmentValues | None = None,
) -> Op[WriteResult]:
    rows = build_checked_row(view, Entry(player, score, at, tiebreak, previous, None, segments))
    return cast(WriteResult, (yield from write_one(view, rows, "set", True, None)))


def remove_player(
    view: BoardView, player: Player, *, previous: Score | None = None, force: bool = False
) -> Op[bool]:
    rows = build_checked_row(view, Entry(player, 0, previous=previous), removing=True)
    outcome = yield from write_prepared(view, rows, WriteMode("remove", forced=bool(force)))
    return bool((yield from _send_one(outcome)).removed if isinstance(outcome, WriteDispatch) else outcome)
