"""Finds, before the first write, the rows that a board would reject or miscount."""

from collections.abc import Collection, Sequence

from cutline.bulk_load.aggregation import may_have_duplicate_players
from cutline.errors import InvalidInput, PeriodClosed
from cutline.formats.columns import quote_text
from cutline.formats.spec import Limits
from cutline.formats.staged_table import Staged
from cutline.model.calendar import Calendar
from cutline.model.keywords import format_keyword
from cutline.model.options import Options
from cutline.model.periods import Schedule, Season
from cutline.model.results import PeriodInfo
from cutline.model.segments import MAX_DIMENSION_VALUES
from cutline.model.values import MAX_FUTURE_US, MAX_SCORE, MIN_DATETIME, to_datetime, to_timestamp_us
from cutline.ops.core.handle import BoardHandle
from cutline.ops.segments import segment_values
from cutline.ops.write import unused_values
from cutline.storage.codec.codec_sql import build_decimal_sql
from cutline.transport.effects import Op


def build_row_limits(options: Options, now_us: int) -> Limits:
    """Return the limits for single rows. On a `sum` board the score limits apply to totals instead."""
    low, high = (None, None) if options.keep == "sum" else (options.min_score, options.max_score)
    decimals = options.decimals if options.keep == "sum" else None
    return Limits(
        options.timezone,
        low,
        high,
        to_timestamp_us(MIN_DATETIME),
        now_us + MAX_FUTURE_US,
        options.max_gain,
        decimals,
    )


def check_totals(staged: Staged, options: Options) -> None:
    """Check each player's running total against the score limits of an empty `sum` board."""
    low, high = options.score_range
    (max_total,) = staged.space.fetch_one("SELECT coalesce(sum(abs(score)), 0) FROM staged")
    if (low, high) == (-MAX_SCORE, MAX_SCORE) and max_total < MAX_SCORE / 2:
        return
    decimal_type = f"DECIMAL(38, {options.decimals})"
    found = staged.space.fetch_one(
        f"SELECT row, player FROM (SELECT row, player, sum({build_decimal_sql('score', options.decimals)}) "
        "OVER (PARTITION BY player ORDER BY time_us, row ROWS UNBOUNDED PRECEDING) AS total FROM staged) "
        f"WHERE total NOT BETWEEN '{low}'::{decimal_type} AND '{high}'::{decimal_type} ORDER BY row LIMIT 1"
    )
    if found:
        problem = f"it takes the total of {quote_text(found[1])} outside the board's limits, {low} to {high}"
        raise staged.build_error(found[0], "score", problem)


def check_unique_players(staged: Staged) -> None:
    if not may_have_duplicate_players(staged):
        return
    found = staged.space.fetch_one(
        "SELECT row, player FROM staged QUALIFY row > min(row) OVER (PARTITION BY player) "
        "ORDER BY row LIMIT 1"
    )
    if found:
        problem = f"{quote_text(found[1])} has an earlier row too, and an untracked board would count both"
        raise staged.build_error(found[0], "player", problem)


def check_segment_capacity(staged: Staged, handle: BoardHandle | None) -> Op[None]:
    """Check that no dimension would exceed its value limit. `handle` is None if the board is new."""
    for role, dimension in staged.dimensions.items():
        values = staged.values(role)
        used_count, new_values = (
            (yield from segment_values.read_dimension_usage(handle, dimension, values))
            if handle
            else (0, values)
        )
        if handle and new_values and used_count + len(new_values) > MAX_DIMENSION_VALUES:
            yield from unused_values.free_unused(handle)
            used_count, new_values = yield from segment_values.read_dimension_usage(handle, dimension, values)
        if new_values and used_count + len(new_values) > MAX_DIMENSION_VALUES:
            value = new_values[max(0, MAX_DIMENSION_VALUES - used_count)]
            (row,) = staged.space.sql.execute(
                f"SELECT min(row) FROM staged WHERE {role} = ?", [value]
            ).fetchall()[0]
            problem = (
                f"{quote_text(value)} is past the {MAX_DIMENSION_VALUES:,} values that "
                f"dimension {dimension!r} takes"
            )
            raise staged.build_error(row, role, problem)


def check_periods(
    staged: Staged, options: Options, selector: str | None, closed: Collection[str]
) -> set[str]:
    """Check that each row's time belongs to an open period, and return the periods of all rows."""
    target_periods = set[str]()
    calendar = Calendar(options.periods, options.timezone)
    # Hours begin on a quarter hour in current time zones, schedules on a minute, and seasons at any time. The
    # periods are constant between such boundaries, so checking each range's first and last time suffices.
    seasons = [period for period in options.periods if isinstance(period, Season)]
    step_us = 60e6 if any(isinstance(period, Schedule) for period in options.periods) else 900e6
    edges_us = sorted({to_timestamp_us(edge) for season in seasons for edge in (season.start, season.end)})
    # The join gives each row the last edge at or before its time, at a cost logarithmic in the seasons.
    edge_table = f"(SELECT unnest('{edges_us}'::BIGINT[]) AS edge_us)"
    join, group = (f"ASOF LEFT JOIN {edge_table} ON time_us >= edge_us", ", edge_us") if seasons else ("", "")
    time_ranges = staged.space.sql.execute(
        "SELECT arg_min(row, time_us), min(time_us), arg_max(row, time_us), max(time_us) FROM staged "
        f"{join} GROUP BY floor(time_us / {step_us}){group} ORDER BY min(row)"
    )
    while chunk := time_ranges.fetchmany(10_000):
        for row, time_us in (end for time_range in chunk for end in (time_range[:2], time_range[2:])):
            names = calendar.get_periods_at(time_us, selector)
            if all(name in closed for name in names):
                raise _build_no_period_error(staged, row, time_us, selector, names)
            target_periods.update(names)
    return target_periods


def _build_no_period_error(
    staged: Staged, row: int, time_us: int, selector: str | None, closed: Sequence[str]
) -> InvalidInput:
    where = f"outside the period {selector!r}" if selector else "in none of the board's seasons"
    where = f"in the closed period {closed[0]!r}" if closed else where
    return staged.build_error(row, "time", f"{to_datetime(time_us).isoformat()} is {where}")


def validate_import(
    staged: Staged, options: Options, periods: Sequence[PeriodInfo], period: str | None, now_us: int
) -> tuple[bool, set[str]]:
    """Raise an error if the board would reject a row of `staged`.

    Returns whether the target periods are known to be empty, and the periods known to receive rows.
    """
    closed = {info.name for info in periods if info.closed}
    calendar = Calendar(options.periods, options.timezone)
    # The periods that get every row.
    if period and not calendar.is_alias(period):
        names = {period}
    elif staged.timed:
        names = {"all"} if period is None and "all" in options.periods else set()
    elif not (names := set(calendar.get_periods_at(now_us, period))):
        raise InvalidInput(
            f"no season is running, so name one with {format_keyword('period')}, or give "
            f"{format_keyword('time')}",
            "period",
        )
    if names and names <= closed and (period or not staged.timed or calendar.is_all_time_only):
        raise PeriodClosed(f"the period {min(names)!r} is closed")
    target_periods = names
    if staged.timed and ("all" in closed or "all" not in names):
        target_periods = check_periods(staged, options, period, closed)
    if not options.track:
        check_unique_players(staged)
    empty = bool(names) and not any(info.players for info in periods if info.name in names)
    if empty and options.keep == "sum":
        check_totals(staged, options)
    return empty, target_periods
