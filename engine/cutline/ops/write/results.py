"""Builds the results of writes: the standing that includes each write, and what it changed."""

from contextlib import suppress

from msgspec.structs import astuple

from cutline.errors import AppliedBefore, BoardNotFound, CutlineError, PeriodClosed, StandingUnavailable
from cutline.model.periods import SEASON_KIND
from cutline.model.results import Standing, WriteResult
from cutline.model.values import to_datetime
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.read.sources.lookups import look_up_players
from cutline.ops.read.standing_builder import build_standing
from cutline.ops.read.standings import complete_standings, read_standings_by_id, read_standings_by_sort_value
from cutline.storage.rank_counts import PlayerLookup, make_player_lookup
from cutline.storage.scripts import RowReport
from cutline.transport.effects import Op


def _build_result(
    handle: BoardHandle, standing: Standing, report: RowReport, old_percent: float | None
) -> WriteResult:
    """Return a write's result. `old_percent` is the current `top_percent_high` of the replaced score."""
    score, badge = (None, None) if report.changed else (standing.score, standing.badge)
    if report.old_sort_value is not None and old_percent is not None:
        # The bounds of two nearby scores can overlap, and the better one must never have the worse badge.
        clamp = min if report.old_sort_value < standing.score * handle.sign else max
        score, badge = (
            report.old_sort_value * handle.sign,
            handle.get_badge(clamp(old_percent, standing.top_percent_high)),
        )
    return WriteResult(
        *astuple(standing),
        previous_score=score,
        previous_badge=badge,
        changed=report.changed,
        replayed=report.replayed,
    )


def try_build_result(handle: BoardHandle, report: RowReport) -> WriteResult | None:
    """Return the result, or None if it needs more than the write's own reply."""
    period, (encoded_id, _, player_count, rank_counts), _, _, _, old_counts = report
    if not rank_counts or handle.sharded:
        return None
    old_percent = (
        100
        * min(old_counts.not_worse_max + (rank_counts.sort_value > old_counts.sort_value), player_count)
        / player_count
        if old_counts
        else None
    )
    return _build_result(
        handle, build_standing(handle, period, encoded_id, player_count, rank_counts), report, old_percent
    )


def sequence_reports(rows: list[RowReport]) -> list[RowReport]:
    """Make each report of one call describe the score after its own row, and return `rows`.

    The script reports final scores, so a player's earlier row takes the old score of their next row.
    """
    next_change: dict[tuple[str, bytes], RowReport] = {}
    for index in reversed(range(len(rows))):
        row = rows[index]
        (encoded_id, shard, player_count, rank_counts), key = row.lookup, (row.period, row.lookup.encoded_id)
        if rank_counts and row.old_rank_counts:
            rows[index] = row = row._replace(
                old_rank_counts=row.old_rank_counts.adjust_for_old_score(rank_counts.sort_value, player_count)
            )
        if rank_counts and (later := next_change.get(key)) and later.old_rank_counts:
            rows[index] = row._replace(
                lookup=make_player_lookup((encoded_id, shard, player_count, later.old_rank_counts))
            )
        if row.changed:
            next_change[key] = row
    return rows


def build_results(
    view: BoardView, period: str, rows: list[RowReport], max_age: float | None
) -> Op[list[WriteResult | CutlineError]]:
    """Return the result or error for each of `rows`, which must come from `sequence_reports`."""
    handle, lookups = view.handle, [row.lookup for row in rows]
    old_lookups = [
        make_player_lookup((*row.lookup[:3], row.old_rank_counts))
        for row in rows
        if row.old_sort_value is not None
    ]
    try:
        standings = yield from _read_report_standings(view, period, lookups, old_lookups, max_age)
        old_percents = iter([each.top_percent_high if each else None for each in standings[len(rows) :]])
        percents = [None if row.old_sort_value is None else next(old_percents) for row in rows]
        for index, row in enumerate(rows):
            if standings[index] and row.old_sort_value is not None and percents[index] is None:
                (score_standing,) = yield from read_standings_by_sort_value(
                    BoardView(handle, period), [row.old_sort_value], max_age
                )
                percents[index] = score_standing.top_percent_high
    except BoardNotFound as error:
        return [error] * len(rows)
    except CutlineError as error:
        unavailable_error = StandingUnavailable(
            f"the write was applied, but reading its standing failed: {error}"
        )
        return [unavailable_error] * len(rows)
    removed_error = AppliedBefore(
        "this write was applied before, and the player or their period has been removed since"
    )
    return [
        _build_result(handle, standing, row, percent) if standing else removed_error
        for standing, row, percent in zip(standings, rows, percents, strict=False)
    ]


def _read_report_standings(
    view: BoardView,
    period: str,
    lookups: list[PlayerLookup],
    old_lookups: list[PlayerLookup],
    max_age: float | None,
) -> Op[list[Standing | None]]:
    """Return the standings of `lookups`, followed by those of the replaced scores in `old_lookups`."""
    handle, standings = view.handle, list[Standing | None]([None] * (len(lookups) + len(old_lookups)))
    with suppress(PeriodClosed):
        if period and not all(each.rank_counts for each in lookups):
            # A repair was running, or a repeated idempotency key names a player who is not in `period`.
            fresh = yield from look_up_players(handle, period, [each.encoded_id for each in lookups], True)
            lookups = [old if old.rank_counts else new for old, new in zip(lookups, fresh, strict=True)]
        standings = yield from complete_standings(
            handle, period, lookups + old_lookups, max_age, after_write=True
        )
    if not all(standings[: len(lookups)]):
        yield from _fill_from_earlier_periods(view, period, [each.encoded_id for each in lookups], standings)
    return standings


def _fill_from_earlier_periods(
    view: BoardView, period: str, encoded_ids: list[bytes], standings: list[Standing | None]
) -> Op[None]:
    """Fill in the standings of duplicates whose original write went to a period that has since ended."""
    handle = view.handle
    stored, calendar = (yield from period_states.list_stored_periods(handle)), handle.calendar
    kind = calendar.get_kind(period) if period else SEASON_KIND
    if view.selector not in (None, kind) or kind == "all":
        return
    earlier = [name for name in stored if calendar.get_kind(name) == kind]
    earlier = [
        name for name in earlier if not period or calendar.get_sort_key(name) < calendar.get_sort_key(period)
    ]
    oldest = to_datetime(handle.get_time_us() - handle.options.idempotency_window * 1_000_000)
    for name in earlier[::-1]:
        missing_rows = [
            row_index for row_index, standing in enumerate(standings[: len(encoded_ids)]) if not standing
        ]
        if missing_rows:
            earlier_standings = yield from read_standings_by_id(
                BoardView(handle, name), [encoded_ids[i] for i in missing_rows], None
            )
            for row_index, standing in zip(missing_rows, earlier_standings, strict=True):
                standings[row_index] = standing
        if (calendar.get_span(name).starts or oldest) <= oldest:
            break
