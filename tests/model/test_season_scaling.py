"""The work of a call grows no faster than n log n in a board's seasons, counted in calls."""

import io
import random
import sys
from datetime import UTC, datetime, timedelta

import pytest

import cutline
from cutline import Entry, Schedule, Season
from cutline.files import import_file
from cutline.model.calendar import Calendar
from cutline.model.values import to_timestamp_us

HOUR = timedelta(hours=1)
NOW = datetime(2025, 3, 3, tzinfo=UTC)


def count_calls(function):
    """Count function calls, loop iterations and the comparisons of seasons that `in` makes on a list."""
    count = 0

    def record_call(*_):
        nonlocal count
        count += 1

    def compare_seasons(first, second):
        record_call()
        return original_eq(first, second)

    monitoring, original_eq = sys.monitoring, Season.__eq__
    events = monitoring.events.CALL, monitoring.events.JUMP
    monitoring.use_tool_id(monitoring.PROFILER_ID, "count_calls")
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Season, "__eq__", compare_seasons)
            for event in events:
                monitoring.register_callback(monitoring.PROFILER_ID, event, record_call)
            monitoring.set_events(monitoring.PROFILER_ID, sum(events))
            function()
    finally:
        monitoring.free_tool_id(monitoring.PROFILER_ID)
    return count


def count_calls_by_operation(database, season_count):
    name = f"league-{season_count}"
    seasons = [Season(f"s{n}", NOW - (n + 1) * HOUR, NOW - n * HOUR) for n in range(-1, season_count)]
    future = [Season(f"f{n}", NOW + (n + 1) * HOUR, NOW + (n + 2) * HOUR) for n in range(season_count)]
    rows = [Entry(n, n, at=NOW - HOUR / 2) for n in range(season_count)]
    operations = {
        "create": lambda: database.create_board(name, periods=seasons),
        "open": lambda: database.board(name),
        "configure": lambda: database.board(name).configure(periods=seasons + future),
        "create again": lambda: database.create_board(name, periods=seasons),
        "submit_many": lambda: database.board(name).submit_many(rows),
        "ago": lambda: [
            view.period("season", ago=n + 1).period_name
            for view in [database.board(name)]
            for n in range(season_count)
        ],
    }
    return {operation: count_calls(function) for operation, function in operations.items()}


def test_eight_times_the_seasons_take_at_most_twelve_times_the_calls(default_url, prefix):
    with cutline.connect(default_url, prefix=prefix, clock=NOW.timestamp) as database:
        small, large = (count_calls_by_operation(database, count) for count in (100, 800))
    assert {name: large[name] / small[name] for name in small if large[name] > 12 * small[name]} == {}


def test_parsing_is_linear_in_the_schedules():
    def count_parsing_calls(count):
        schedules = [Schedule(f"reset-{count}-{n}", "0 0 * * *") for n in range(count)]
        return count_calls(lambda: cutline.Options().replace({"periods": schedules}))

    # Both counts overflow the cache of compiled patterns.
    assert count_parsing_calls(1200) < 2.1 * count_parsing_calls(600)


@pytest.mark.parametrize("seed", range(10))
def test_the_index_agrees_with_a_scan_of_overlapping_seasons(seed):
    generator = random.Random(seed)
    starts = [NOW + generator.randrange(30) * HOUR for _ in range(generator.randrange(1, 25))]
    seasons = [Season(f"s{n}", x, x + generator.randrange(1, 12) * HOUR) for n, x in enumerate(starts)]
    calendar, by_end = Calendar(seasons, "UTC"), sorted(seasons, key=lambda x: (x.end, x.name))
    for moment in (NOW + n * HOUR for n in range(-1, 43)):
        expected = tuple(x.name for x in seasons if x.start <= moment < x.end)
        assert calendar.get_periods_at(to_timestamp_us(moment)) == expected
        for ago, season in enumerate(reversed([x for x in by_end if x.end <= moment]), 1):
            assert calendar.resolve_relative(f"season:{ago}", to_timestamp_us(moment)) == season.name
    assert [calendar.build_selector(x.name, 1) for x in by_end[1:]] == [x.name for x in by_end[:-1]]


def test_an_import_finds_a_one_second_gap_among_many_seasons(db):
    second = timedelta(seconds=1)
    seasons = [Season(f"s{n}", NOW + n * second, NOW + (n + 1) * second) for n in range(2000) if n != 450]
    lines = [
        "player,score,at",
        *(f"p{n},1,{(NOW + n * second).isoformat()}" for n in (0, 449, 450, 451, 899)),
    ]
    source = io.BytesIO("\n".join(lines).encode())
    with pytest.raises(cutline.InvalidInput, match=r"00:07:30.* is in none of the board's seasons"):
        import_file(db, "league", source, time="at", options={"periods": seasons})
