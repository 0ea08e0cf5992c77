"""Periods' names, starts and ends, in zones whose clocks change."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from cutline import InvalidInput, Options, Rolling, Schedule, Season
from cutline.model.calendar import Calendar
from cutline.model.values import to_timestamp_us

SCHEDULES = [
    Schedule("reset", "30 7 * * MON"),
    Schedule("gap", "30 2 * * *"),
    Schedule("often", "*/20 * * * *"),
]
EVERYTHING = ["hourly", "daily", "weekly", "monthly", "quarterly", "yearly", *SCHEDULES]
#: Each zone with moments near which its clocks change.
ZONES = {
    "America/New_York": ["2025-03-09T07:00Z", "2025-11-02T06:00Z"],
    "Australia/Lord_Howe": ["2025-04-05T15:00Z", "2025-10-04T15:30Z"],
    "America/Havana": ["2025-03-09T05:00Z", "2025-11-02T05:00Z"],
    "Europe/Dublin": ["2025-03-30T01:00Z", "2025-10-26T01:00Z"],
    "Pacific/Chatham": ["2025-04-05T14:00Z", "2025-09-27T14:00Z"],
    "Antarctica/Troll": ["2025-03-30T01:00Z", "2025-10-26T01:00Z"],
    "Asia/Kathmandu": ["2024-12-31T18:15Z"],
    "Pacific/Apia": ["2011-12-30T10:00Z"],
}


def parse_time(text):
    return datetime.fromisoformat(text)


@pytest.mark.parametrize("zone", ZONES)
def test_the_periods_of_a_kind_contain_their_timestamps_and_follow_each_other(zone):
    rng, calendar = random.Random(zone), Calendar(EVERYTHING, zone)
    for change in ZONES[zone]:
        for seconds in [-1, 0, *(rng.randrange(-9000, 9000) for _ in range(40))]:
            moment = parse_time(change) + timedelta(seconds=seconds)
            for name in calendar.get_periods_at(to_timestamp_us(moment)):
                starts, ends = calendar.get_span(name)
                earlier = calendar.build_selector(name, 1)
                assert starts <= moment < ends and calendar.get_span(earlier).ends == starts, name
                assert earlier < name and calendar.has_ended(earlier, to_timestamp_us(moment))
                assert not calendar.has_ended(name, to_timestamp_us(moment))


def test_period_names():
    calendar = Calendar([*EVERYTHING, Rolling(2)], "America/New_York")
    assert calendar.get_periods_at(to_timestamp_us(parse_time("2025-11-02T06:10Z"))) == (
        *("2025-11-02T01b", "2025-11-02", "2025-W44", "2025-11", "2025-Q4", "2025"),
        *("reset@2025-10-27T0730", "gap@2025-11-01T0230", "often@2025-11-02T0140"),
        *("2d@2025-11-02", "2d@2025-11-03"),
    )
    assert calendar.get_span("2d@2025-11-02") == (
        parse_time("2025-11-01T04:00Z"),
        parse_time("2025-11-03T05:00Z"),
    )
    assert calendar.get_span("gap@2025-03-09T0230").starts == parse_time("2025-03-09T07:00Z")
    for name in ("2025-03-09T02", "2025-03-10T01b", "2025-Q5", "2025-Q0", "reset@2025-10-27T0731", "0000"):
        with pytest.raises(InvalidInput, match="calendar has no period"):
            calendar.get_kind(name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"periods": Schedule("reset", "30 7 * *")}, "five fields"),
        ({"periods": Schedule("reset", "61 7 * * *")}, "bad minute"),
        ({"periods": Schedule("reset", "0 0 30 2 *")}, "day-of-month"),
        ({"periods": Schedule("hourly", "0 * * * *")}, "a kind of period"),
        ({"periods": Schedule("a:b", "0 * * * *")}, "no colon"),
        ({"periods": Rolling(0)}, "days must be a whole number from 1 to 45"),
        ({"periods": ["30d", Rolling(16)]}, "45 days in all, not 46"),
        (
            {
                "periods": [
                    "yearly",
                    Season("2025", parse_time("2025-01-01T00Z"), parse_time("2026-01-01T00Z")),
                ]
            },
            "already names",
        ),
        ({"periods": "daily", "retain": {"hourly": 3}}, "retain names 'hourly'"),
        ({"periods": "daily", "retain": {"daily": -1}}, "retain must be a whole number"),
    ],
)
def test_bad_periods_are_refused_by_name(options, message):
    with pytest.raises(InvalidInput, match=message):
        Options().replace(options)


@pytest.mark.parametrize("name", ["2025", "2025-Q1", "hourly", "7d"])
def test_a_season_may_have_the_name_of_a_kind_that_its_board_lacks(name):
    season = Season(name, datetime(2025, 1, 1, tzinfo=UTC), datetime(2025, 2, 1, tzinfo=UTC))
    options = Options().replace({"periods": ["daily", season]})
    assert Calendar(options.periods, "UTC").get_span(name) == (season.start, season.end)
