"""Period definitions: validation of the `periods` and `retain` options, and of changes to them."""

import re
import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from cutline.errors import InvalidInput
from cutline.model import cycles
from cutline.model.values import check_count, to_timestamp_us

PERIOD_KINDS = ("all", *cycles.FIXED_CYCLES)
#: The alias of the running season, and the kind of all seasons.
SEASON_KIND = "season"
#: The limit on the total length of a board's rolling windows. Each day adds one period to every write.
MAX_WINDOW_DAYS = 45
WINDOW_NAME_PATTERN = re.compile(r"[1-9][0-9]{0,8}d")
#: How far in the past a season's new end may be. A caller's `now()` has passed when it is validated.
_END_TOLERANCE_US = 60_000_000
#: Names that no season or schedule may have, even on a board without these kinds.
_RESERVED_NAMES = ("daily", "weekly", "monthly")


class Season(msgspec.Struct, frozen=True):
    """A named period from `start` up to, but not including, `end`."""

    name: str
    start: datetime
    end: datetime


class Schedule(msgspec.Struct, frozen=True):
    """Periods that run from one match of the `cron` expression to the next, in the board's time zone."""

    name: str
    cron: str


class Rolling(msgspec.Struct, frozen=True):
    """A window of today and the days before it, `days` in all. Seven days are named "7d"."""

    days: int

    @property
    def name(self) -> str:
        return f"{self.days}d"


type Period = str | Season | Schedule | Rolling
type Retain = int | dict[str, int] | None


def get_period_name(period: Period) -> str:
    return period if isinstance(period, str) else period.name


def get_period_kind(period: Period) -> str:
    """Return the kind of `period`. All seasons share one kind; any other entry is its own kind."""
    return SEASON_KIND if isinstance(period, Season) else get_period_name(period)


def build_cycle(period: Period) -> cycles.Cycle | None:
    """Return the cycle of `period`, or None for "all" and for a season, which do not recur."""
    if isinstance(period, Schedule):
        return cycles.CronCycle(period.name, period.cron)
    if isinstance(period, Rolling):
        return cycles.RollingCycle(period.name, period.days)
    return cycles.FIXED_CYCLES.get(period) if isinstance(period, str) else None


def find_kind(cycles_by_kind: Mapping[str, cycles.Cycle], name: str) -> str | None:
    """Return the kind whose name pattern matches `name`. Schedules and windows use `kind@time`."""
    for kind in (name.rpartition("@")[0], *cycles.FIXED_CYCLES):
        if kind in cycles_by_kind and cycles_by_kind[kind].name_pattern.fullmatch(name):
            return kind
    return None


def decode_period(item: Any) -> Period:
    """Decode an entry of `periods` from its JSON form."""
    if not isinstance(item, Mapping):
        return item  # type: ignore[no-any-return]
    kind: Any = Schedule if "cron" in item else Rolling if "days" in item else Season
    return msgspec.convert(item, kind)  # type: ignore[no-any-return]


def parse_periods(given: Iterable[Any]) -> tuple[Period, ...]:
    periods: dict[str, Period] = {}
    for period in map(_parse_period, given):
        if periods.setdefault(name := get_period_name(period), period) != period:
            raise InvalidInput(f"two different periods are named {name!r}", "periods")
    if not periods:
        raise InvalidInput("a board needs at least one period", "periods")
    if (days := sum(x.days for x in periods.values() if isinstance(x, Rolling))) > MAX_WINDOW_DAYS:
        raise InvalidInput(
            f"a board's rolling windows may have {MAX_WINDOW_DAYS} days in all, not {days}, "
            "since each day makes a write change one more period",
            "periods",
        )
    repeating = {
        get_period_name(x): cycle for x in (*periods.values(), *_RESERVED_NAMES) if (cycle := build_cycle(x))
    }
    for name in (x.name for x in periods.values() if isinstance(x, Season | Schedule)):
        if name in ("all", SEASON_KIND, *_RESERVED_NAMES) or find_kind(repeating, name):
            raise InvalidInput(f"{name!r} already names a period, so it cannot name another", "periods")
    return tuple(sorted(periods.values(), key=lambda period: period != "all"))


def _parse_period(item: Any) -> Period:
    try:
        period = decode_period(item)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"the period {reprlib.repr(item)} is invalid: {error}", "periods") from None
    if isinstance(period, str) and WINDOW_NAME_PATTERN.fullmatch(period):
        period = Rolling(int(period[:-1]))
    if isinstance(period, Rolling):
        return Rolling(check_count(period.days, "days", 1, MAX_WINDOW_DAYS))
    if isinstance(period, str) and period in PERIOD_KINDS:
        return period
    if not isinstance(period, Season | Schedule):
        raise InvalidInput(
            f"a period is one of {', '.join(map(repr, PERIOD_KINDS))}, a window such as '7d', a schedule "
            f"or a season, not {reprlib.repr(item)}",
            "periods",
        )
    name = period.name
    if not isinstance(name, str) or not 0 < len(name) <= 64 or not name.isprintable() or ":" in name:
        raise InvalidInput(f"a period's name is 1 to 64 characters with no colon, not {name!r}", "periods")
    if isinstance(period, Schedule):
        if name in PERIOD_KINDS or WINDOW_NAME_PATTERN.fullmatch(name):
            raise InvalidInput(f"{name!r} is a kind of period, so it cannot name a schedule", "periods")
        return Schedule(name, cycles.parse_cron(name, period.cron))
    try:
        start_us, end_us = to_timestamp_us(period.start, "its start"), to_timestamp_us(period.end, "its end")
    except InvalidInput as error:
        raise InvalidInput(f"season {name!r}: {error}", "periods") from None
    if start_us >= end_us:
        raise InvalidInput(f"season {name!r} must start before it ends", "periods")
    return Season(name, period.start.astimezone(UTC), period.end.astimezone(UTC))


def parse_retain(given: Any) -> Retain:
    if not isinstance(given, Mapping):
        return None if given is None else check_count(given, "retain")
    return {kind: check_count(count, "retain") for kind, count in given.items() if count is not None} or None


def list_expirable_kinds(periods: Iterable[Period]) -> list[str]:
    """Return the kinds that `retain` can name. Seasons are included because they can be added later."""
    return list(
        dict.fromkeys([*(get_period_kind(period) for period in periods if period != "all"), SEASON_KIND])
    )


def check_period_change(old: Sequence[Period], new: Sequence[Period], now_us: int) -> None:
    """Raise `InvalidInput` unless the change only adds periods or changes the future part of seasons."""
    seasons = {period.name: period for period in new if isinstance(period, Season)}
    kept = set(new)
    for period in old:
        if period in kept:
            continue
        if not isinstance(period, Season):
            problem = (
                f"the period {get_period_name(period)!r} cannot be changed or removed; copy the board instead"
            )
        elif to_timestamp_us(period.end) <= now_us:
            problem = f"season {period.name!r} has ended, so it cannot be changed or removed"
        elif to_timestamp_us(period.start) > now_us or (
            (new_season := seasons.get(period.name))
            and new_season.start == period.start
            and to_timestamp_us(new_season.end) > now_us - _END_TOLERANCE_US
        ):
            continue
        else:
            problem = f"season {period.name!r} has begun, so only its end can move, and not into the past"
        raise InvalidInput(problem, "periods")


def list_amended_periods(old: Sequence[Period], new: Sequence[Period]) -> list[str]:
    """Return the seasons that a change alters or removes, and the other periods that it adds.

    The result is the `amended` argument of `are_periods_compatible`.
    """
    old_set, new_set = set(old), set(new)
    added = (period for period in new if period not in old_set and not isinstance(period, Season))
    return [
        get_period_name(period) for period in (*(period for period in old if period not in new_set), *added)
    ]


def changes_current_periods(old: Sequence[Period], new: Sequence[Period], until_us: int) -> bool:
    """Return whether the change can alter the period that a selector resolves to, up to `until_us`."""

    def list_started_seasons(periods: Sequence[Period]) -> list[Season]:
        return [x for x in periods if isinstance(x, Season) and to_timestamp_us(x.start) <= until_us]

    def get_default_order(periods: Sequence[Period]) -> list[Period]:
        """Return the candidates for the default period: the first other kind and the seasons before it."""
        count = next((n for n, x in enumerate(periods, 1) if not isinstance(x, Season)), len(periods))
        return [
            x for x in periods[:count] if not isinstance(x, Season) or to_timestamp_us(x.start) <= until_us
        ]

    return any(select(old) != select(new) for select in (list_started_seasons, get_default_order))


def are_periods_compatible(
    stored: Sequence[Period], requested: Sequence[Period], amended: Collection[str]
) -> bool:
    """Return whether `requested` matches `stored`, ignoring added seasons and the `amended` periods."""
    stored_set, requested_set, amended = set(stored), set(requested), set(amended)
    return [
        x
        for x in stored
        if x in requested_set or not (isinstance(x, Season) or get_period_name(x) in amended)
    ] == [x for x in requested if x in stored_set or not (isinstance(x, Season) and x.name in amended)]
