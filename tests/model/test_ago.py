"""`ago` gives the period that single steps reach, without taking those steps."""

import random
from datetime import datetime, timedelta

import pytest

from cutline import InvalidInput, Rolling, Schedule
from cutline.model import cycles
from cutline.model.calendar import MAX_AGO, Calendar
from cutline.model.values import to_timestamp_us

CRON_EXPRESSIONS = ["0 0 * * *", "*/20 * * * *", "0,30 2,3 * * SUN", "30 7 L * MON#2", "15 23 * 3,10-12 *"]
SCHEDULES = [Schedule(f"schedule{index}", cron) for index, cron in enumerate(CRON_EXPRESSIONS)]
PERIODS = ["hourly", "daily", "weekly", "monthly", "quarterly", "yearly", *SCHEDULES]
#: A forward or backward transition of each zone. Apia's skips a whole day.
TRANSITIONS = [
    ("UTC", "2025-01-01T00:00Z"),
    ("America/New_York", "2025-03-09T07:00Z"),
    ("America/New_York", "2025-11-02T06:00Z"),
    ("America/Havana", "2025-03-09T05:00Z"),
    ("America/Nuuk", "2025-03-30T01:00Z"),
    ("Australia/Lord_Howe", "2025-04-05T15:00Z"),
    ("Australia/Lord_Howe", "2025-10-04T15:30Z"),
    ("Pacific/Chatham", "2025-04-05T14:00Z"),
    ("Antarctica/Troll", "2025-03-30T01:00Z"),
    ("Antarctica/Troll", "2025-10-26T01:00Z"),
    ("Pacific/Apia", "2011-12-30T10:00Z"),
]


def get_previous_period(calendar, name):
    """Return the period that contains the last second before `name` starts, as a reference for `ago`."""
    last_second = calendar.get_span(name).starts - timedelta(seconds=1)
    return calendar.get_periods_at(to_timestamp_us(last_second), calendar.get_kind(name))[0]


@pytest.mark.parametrize(("zone", "transition"), TRANSITIONS)
@pytest.mark.slow
def test_ago_equals_repeated_single_steps(zone, transition):
    calendar, generator = Calendar(PERIODS, zone), random.Random(zone)
    start = datetime.fromisoformat(transition) + timedelta(hours=generator.randrange(26, 40))
    for name in calendar.get_periods_at(to_timestamp_us(start)):
        names = [name]
        for _ in range(150):
            names.append(get_previous_period(calendar, names[-1]))
        for index in range(150):
            for ago in (1, generator.randint(1, 150 - index)):
                assert calendar.build_selector(names[index], ago) == names[index + ago], (names[index], ago)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("2027-01-08T15", "2025-11-17T23"),
        ("2027-01-08", "1999-08-23"),
        ("2027-W01", "1835-W20"),
        ("2027-01", "1193-09"),
        ("7d@2027-01-08", "7d@1999-08-23"),
        ("schedule0@2027-01-08T0000", "schedule0@1999-08-23T0000"),
        ("schedule1@2027-01-08T1500", "schedule1@2026-08-22T1740"),
    ],
)
def test_the_largest_ago_evaluates_few_periods(monkeypatch, name, expected):
    calendar = Calendar([*PERIODS, Rolling(7)], "America/New_York")
    calls = []
    get_timestamps = cycles._get_fold_timestamps
    monkeypatch.setattr(
        cycles, "_get_fold_timestamps", lambda *arguments: calls.append(1) or get_timestamps(*arguments)
    )
    assert calendar.build_selector(name, MAX_AGO) == expected
    assert len(calls) < 500


@pytest.mark.parametrize(
    "name", ["2027", "2027-Q1", "0002-01-01", "0001-03-01T00", "schedule0@0002-01-01T0000"]
)
def test_an_ago_before_the_year_1_is_refused(name):
    with pytest.raises(InvalidInput, match="does not go back 10,000 periods"):
        Calendar(PERIODS, "UTC").build_selector(name, MAX_AGO)


def test_an_hour_of_a_skipped_day_is_no_period():
    with pytest.raises(InvalidInput, match="calendar has no period"):
        Calendar(["hourly"], "Pacific/Apia").get_span("2011-12-30T15")
