"""Recurring kinds of period. The period names of each kind sort chronologically.

A *wall time* is a local time, represented as a naive `datetime`. Timestamps are Unix seconds.
"""

import re
import reprlib
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right, insort
from calendar import isleap
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

from cutline.errors import InvalidInput

if TYPE_CHECKING:
    from cronsim import CronSim

_DATE_PATTERN = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_DAY, _MINUTE = timedelta(days=1), timedelta(minutes=1)
_HOUR_S = 3600
_MAX_CACHED_SPANS = 4096
#: With `fold=1`, a time inside a forward transition has the UTC offset that follows the transition.
_START_OF_DAY, _END_OF_DAY = time.min, time.max.replace(fold=1)


def _find_first_second(low_s: int, high_s: int, predicate: Callable[[int], bool]) -> int:
    return low_s + bisect_left(range(low_s, high_s), True, key=predicate)


def _get_fold_timestamps(wall_time: datetime, zone: tzinfo) -> tuple[int, int]:
    """Return the timestamps of `wall_time` under the UTC offsets before and after a nearby transition."""
    before, after = (int(wall_time.replace(tzinfo=zone, fold=fold).timestamp()) for fold in (0, 1))
    return before, after


def to_timestamp_s(wall_time: datetime, zone: tzinfo) -> int:
    """Return the first timestamp at which the local time is `wall_time` or later."""
    before, after = _get_fold_timestamps(wall_time, zone)
    if before <= after:
        return before
    return _find_first_second(
        after, before, lambda at: datetime.fromtimestamp(at, zone).replace(tzinfo=None) >= wall_time
    )


def _get_time_before_dst_end(local_time: datetime) -> datetime:
    """Return the last second before the backward transition that repeats `local_time`."""
    zone = local_time.tzinfo or UTC
    transition_s = _find_first_second(
        *_get_fold_timestamps(local_time, zone), lambda at: datetime.fromtimestamp(at, zone).fold == 1
    )
    return datetime.fromtimestamp(transition_s - 1, zone)


def _get_offset_increase(first_day: date, last_day: date, zone: tzinfo) -> timedelta:
    """Return the change in the zone's UTC offset from the start of `first_day` to the end of `last_day`."""
    first_offset = zone.utcoffset(datetime.combine(first_day, _START_OF_DAY))
    last_offset = zone.utcoffset(datetime.combine(last_day, _END_OF_DAY))
    assert first_offset is not None and last_offset is not None
    return last_offset - first_offset


def _has_only_whole_hours(start_s: int, end_s: int, zone: tzinfo) -> bool:
    """Return whether a range of at most a day starts on the hour and has no offset transition.

    The hour before the range must have no transition either.
    """
    earlier, end = datetime.fromtimestamp(start_s - _HOUR_S, zone), datetime.fromtimestamp(end_s, zone)
    return earlier.utcoffset() == end.utcoffset() and not (earlier.fold or earlier.minute or earlier.second)


class Cycle(ABC):
    #: The pattern that its period names match.
    name_pattern: re.Pattern[str]

    @abstractmethod
    def get_name_at(self, local_time: datetime) -> str: ...

    @abstractmethod
    def get_span(self, name: str, zone: tzinfo) -> tuple[int, int]:
        """Return the period's start and end timestamps. Raises `ValueError` if it does not exist."""

    @abstractmethod
    def subtract_periods(self, name: str, count: int, zone: tzinfo) -> str:
        """Return the name of the period `count` periods before `name`, without enumerating the others.

        A period that an offset transition skips entirely is not counted. Raises `ValueError` or
        `OverflowError` if the result would precede the year 1.
        """


class _WallTimeCycle(Cycle):
    @abstractmethod
    def get_wall_span(self, name: str) -> tuple[datetime, datetime]:
        """Return the period's start and end as wall times."""

    def get_span(self, name: str, zone: tzinfo) -> tuple[int, int]:
        start, end = self.get_wall_span(name)
        return to_timestamp_s(start, zone), to_timestamp_s(end, zone)


class _HourlyCycle(Cycle):
    """Hourly periods. The time that a backward transition repeats is a separate period, suffixed `b`."""

    name_pattern = re.compile(f"{_DATE_PATTERN}T[0-9]{{2}}b?")

    def get_name_at(self, local_time: datetime) -> str:
        if local_time.fold:
            return _get_time_before_dst_end(local_time).isoformat()[:13] + "b"
        # After a backward transition in the middle of an hour, the rest of that hour belongs to the `b`
        # period.
        first, second = _get_fold_timestamps(local_time.replace(minute=0, second=0), local_time.tzinfo or UTC)
        return local_time.isoformat()[:13] + "b" * (first < second <= local_time.timestamp())

    def get_span(self, name: str, zone: tzinfo) -> tuple[int, int]:
        candidates = _get_fold_timestamps(datetime.fromisoformat(name[:13]), zone)
        if (
            candidates[0] == candidates[1]
            and name[-1] != "b"
            and _has_only_whole_hours(candidates[0], candidates[0] + _HOUR_S, zone)
        ):
            return candidates[0], candidates[0] + _HOUR_S
        low, high = min(candidates), max(candidates) + 2 * _HOUR_S
        start = _find_first_second(
            low, high, lambda at: self.get_name_at(datetime.fromtimestamp(at, zone)) >= name
        )
        end = _find_first_second(
            start, high, lambda at: self.get_name_at(datetime.fromtimestamp(at, zone)) > name
        )
        if start == end:
            raise ValueError(name)
        return start, end

    def subtract_periods(self, name: str, count: int, zone: tzinfo) -> str:
        start_s = self.get_span(name, zone)[0]
        while count:
            for hours in (min(count, 24), 1):
                if _has_only_whole_hours(start_s - hours * _HOUR_S, start_s, zone):
                    start_s, count = start_s - hours * _HOUR_S, count - hours
                    break
            else:
                previous_name = self.get_name_at(datetime.fromtimestamp(start_s - 1, zone))
                start_s, count = self.get_span(previous_name, zone)[0], count - 1
        return self.get_name_at(datetime.fromtimestamp(start_s, zone))


class _DailyCycle(_WallTimeCycle):
    name_pattern = re.compile(_DATE_PATTERN)

    def get_name_at(self, local_time: datetime) -> str:
        return local_time.date().isoformat()

    def get_wall_span(self, name: str) -> tuple[datetime, datetime]:
        return (start := datetime.fromisoformat(name)), start + _DAY

    def subtract_periods(self, name: str, count: int, zone: tzinfo) -> str:
        day = date.fromisoformat(name)
        while count:
            stride = min(count, 365)
            # Only a zone that crosses the date line skips a whole day.
            if _get_offset_increase(day - stride * _DAY, day, zone) < _DAY / 2:
                day, count = day - stride * _DAY, count - stride
            else:
                start_s = to_timestamp_s(datetime.combine(day, _START_OF_DAY), zone)
                day, count = datetime.fromtimestamp(start_s - 1, zone).date(), count - 1
        return day.isoformat()


class _WeeklyCycle(_WallTimeCycle):
    name_pattern = re.compile("[0-9]{4}-W[0-9]{2}")

    def get_name_at(self, local_time: datetime) -> str:
        return "{:04}-W{:02}".format(*local_time.isocalendar())

    def get_wall_span(self, name: str) -> tuple[datetime, datetime]:
        return (start := datetime.fromisoformat(f"{name}-1")), start + 7 * _DAY

    def subtract_periods(self, name: str, count: int, zone: tzinfo) -> str:
        return self.get_name_at(self.get_wall_span(name)[0] - 7 * count * _DAY)


class _MonthlyCycle(_WallTimeCycle):
    """Periods of `month_count` months. `template` formats the year and the period's number in that year."""

    def __init__(self, month_count: int, template: str, name_pattern: str) -> None:
        self._month_count = month_count
        self._template = template
        self.name_pattern = re.compile(name_pattern)

    def get_name_at(self, local_time: datetime) -> str:
        return self._template.format(local_time.year, (local_time.month - 1) // self._month_count + 1)

    def get_wall_span(self, name: str) -> tuple[datetime, datetime]:
        year, number = int(name[:4]), int(name[4:].lstrip("-Q") or 1)
        years, months = divmod(number * self._month_count, 12)
        return datetime(year, (number - 1) * self._month_count + 1, 1), datetime(year + years, months + 1, 1)

    def subtract_periods(self, name: str, count: int, zone: tzinfo) -> str:
        start = self.get_wall_span(name)[0]
        year, month_index = divmod(start.year * 12 + start.month - 1 - count * self._month_count, 12)
        return self.get_name_at(datetime(year, month_index + 1, 1))


class RollingCycle(_WallTimeCycle):
    """Overlapping windows of `days` days. One window ends on each day, and is named after that day."""

    def __init__(self, name: str, days: int) -> None:
        self._name_prefix = f"{name}@"
        self._days = days
        self.name_pattern = re.compile(f"{name}@{_DATE_PATTERN}")

    def get_name_at(self, local_time: datetime) -> str:
        return self._name_prefix + local_time.date().isoformat()

    def get_windows_containing(self, day: date) -> list[str]:
        return [self._name_prefix + (day + later * _DAY).isoformat() for later in range(self._days)]

    def get_wall_span(self, name: str) -> tuple[datetime, datetime]:
        end = datetime.fromisoformat(name.removeprefix(self._name_prefix)) + _DAY
        return end - self._days * _DAY, end

    def subtract_periods(self, name: str, count: int, zone: tzinfo) -> str:
        return self.get_name_at(self.get_wall_span(name)[1] - (count + 1) * _DAY)


class CronCycle(_WallTimeCycle):
    """Periods delimited by a cron expression, each named after the wall time of its start.

    A start time that a backward transition repeats starts only one period.
    """

    def __init__(self, name: str, cron: str) -> None:
        self._name_prefix, self._cron = f"{name}@", cron
        self.name_pattern = re.compile(f"{re.escape(name)}@{_DATE_PATTERN}T[0-9]{{4}}")
        self._starts: list[datetime] = []
        self._ends: dict[datetime, datetime] = {}
        #: Zero-based days of the year that match, by the weekday of 1 January and whether it is a leap year.
        self._days_by_year_type: dict[tuple[int, bool], list[int]] = {}

    def _find_span(self, wall_time: datetime) -> tuple[datetime, datetime]:
        starts, ends = self._starts, self._ends
        index = bisect_right(starts, wall_time)
        if index and (start := starts[index - 1]) <= wall_time < ends[start]:
            return start, ends[start]
        from cronsim import CronSim

        minute = wall_time.replace(second=0, microsecond=0)
        start = next(CronSim(self._cron, minute + _MINUTE, reverse=True), datetime.min)
        ends[start] = end = next(CronSim(self._cron, minute), datetime.max)
        insort(starts, start)
        if len(starts) > _MAX_CACHED_SPANS:
            self._starts, self._ends = [], {}
        return start, end

    def get_name_at(self, local_time: datetime) -> str:
        start, _ = self._find_span(
            (_get_time_before_dst_end(local_time) if local_time.fold else local_time).replace(tzinfo=None)
        )
        return self._name_prefix + start.isoformat()[:16].replace(":", "")

    def get_wall_span(self, name: str) -> tuple[datetime, datetime]:
        text = name.removeprefix(self._name_prefix)
        start, end = self._find_span(wall_time := datetime.fromisoformat(f"{text[:13]}:{text[13:]}"))
        if start != wall_time:
            raise ValueError(name)
        return start, end

    @cached_property
    def _expression(self) -> "CronSim":
        from cronsim import CronSim

        return CronSim(self._cron, datetime.min)

    @cached_property
    def _times(self) -> list[time]:
        """The start times on a matching day, in ascending order."""
        hours, minutes = self._expression.hours, self._expression.minutes
        return sorted(time(hour, minute) for hour in hours for minute in minutes)

    @cached_property
    def _has_long_periods(self) -> bool:
        """Whether every period is longer than any daylight-saving transition, which then cannot skip one."""
        minutes = [each.hour * 60 + each.minute for each in self._times]
        return all(end - start > 3 * 60 for start, end in pairwise([*minutes, minutes[0] + 24 * 60]))

    def _get_matching_days(self, january_first: date) -> list[int]:
        """Return the zero-based days of that year that match the expression, in ascending order."""
        year_type = january_first.weekday(), isleap(january_first.year)
        if year_type not in self._days_by_year_type:
            days = (january_first + timedelta(index) for index in range(365 + year_type[1]))
            self._days_by_year_type[year_type] = [
                index
                for index, day in enumerate(days)
                if day.month in self._expression.months and self._expression.match_day(day)
            ]
        return self._days_by_year_type[year_type]

    def subtract_periods(self, name: str, count: int, zone: tzinfo) -> str:
        start = self.get_wall_span(name)[0]
        for year in range(start.year, 0, -1):
            day_indexes = self._get_matching_days(january_first := date(year, 1, 1))
            if (
                year < start.year
                and count > len(day_indexes) * len(self._times)
                and self._has_long_periods
                and _get_offset_increase(january_first, date(year, 12, 31), zone).total_seconds() <= _HOUR_S
            ):
                count -= len(day_indexes) * len(self._times)
                continue
            for index in reversed(day_indexes):
                if (day := january_first + timedelta(index)) > start.date():
                    continue
                times = self._get_nonempty_times(day, zone)
                if day == start.date():
                    times = times[: bisect_left(times, start.time())]
                if count <= len(times):
                    return self.get_name_at(datetime.combine(day, times[-count]))
                count -= len(times)
        raise ValueError(name)

    def _get_nonempty_times(self, day: date, zone: tzinfo) -> list[time]:
        """Return `_times` without those whose whole period is skipped by a forward transition on `day`."""
        if _get_offset_increase(day, day, zone).total_seconds() <= 0:
            return self._times
        starts = [datetime.combine(day, each) for each in self._times]
        skipped = (x for x in starts if zone.utcoffset(x) != zone.utcoffset(x.replace(fold=1)))
        if (first_skipped := next(skipped, None)) is None:
            return self._times
        gap_end = datetime.fromtimestamp(to_timestamp_s(first_skipped, zone), zone).replace(tzinfo=None)
        starts.append(self._find_span(starts[-1])[1] if starts[-1] < gap_end else datetime.max)
        return [start.time() for start, end in pairwise(starts) if start < first_skipped or end > gap_end]


def parse_cron(name: str, cron: object) -> str:
    from cronsim import CronSim, CronSimError

    fields = cron.split() if isinstance(cron, str) and len(cron) <= 256 else []
    try:
        if len(fields) != 5:
            raise CronSimError("it needs five fields: minute, hour, day of the month, month and weekday")
        if next(CronSim(" ".join(fields), datetime(2000, 1, 1)), None) is None:
            raise CronSimError("it names no time that ever comes")
    except CronSimError as error:
        message = f"schedule {name!r} has the cron expression {reprlib.repr(cron)}: {str(error).lower()}"
        raise InvalidInput(message, "periods") from None
    return " ".join(fields)


FIXED_CYCLES: dict[str, Cycle] = {
    "hourly": _HourlyCycle(),
    "daily": _DailyCycle(),
    "weekly": _WeeklyCycle(),
    "monthly": _MonthlyCycle(1, "{:04}-{:02}", "[0-9]{4}-[0-9]{2}"),
    "quarterly": _MonthlyCycle(3, "{:04}-Q{}", "[0-9]{4}-Q[0-9]"),
    "yearly": _MonthlyCycle(12, "{:04}", "[0-9]{4}"),
}
