"""Maps timestamps to a board's periods, and periods to their start and end times."""

import reprlib
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from cutline.errors import InvalidInput
from cutline.model.cycles import RollingCycle
from cutline.model.periods import (
    PERIOD_KINDS,
    SEASON_KIND,
    Period,
    Retain,
    Season,
    build_cycle,
    find_kind,
    get_period_kind,
    get_period_name,
)
from cutline.model.season_index import SeasonIndex
from cutline.model.values import check_count, to_datetime, to_timestamp_us
from cutline.model.zones import load_zone

MAX_AGO = 10_000
_CACHE_SIZE = 4096
_US_PER_SECOND = 1_000_000


class PeriodSpan(NamedTuple):
    """A period's start (inclusive) and end (exclusive), in UTC. Both are None for the all-time period."""

    starts: datetime | None
    ends: datetime | None


class Calendar:
    """Resolves period selectors for one board.

    A *selector* is a period name or an *alias*. An alias is a kind, such as "daily", and selects the current
    period of that kind. The selector "daily:2" selects the second period before the current one.
    """

    def __init__(self, periods: Sequence[Period], timezone: str) -> None:
        self.zone = load_zone(timezone)
        self.periods = periods
        #: Whether every write goes to the all-time board and to no other.
        self.is_all_time_only = tuple(periods) == ("all",)
        self._names_and_kinds = [(get_period_name(period), get_period_kind(period)) for period in periods]
        self._seasons = {
            period.name: (to_timestamp_us(period.start), to_timestamp_us(period.end))
            for period in periods
            if isinstance(period, Season)
        }
        self.season_index = SeasonIndex(self._seasons)
        self._positions = {name: position for position, (name, _) in enumerate(self._names_and_kinds)}
        self._other_entries = [entry for entry in self._names_and_kinds if entry[1] != SEASON_KIND]
        self._cycles = {
            get_period_name(period): cycle for period in periods if (cycle := build_cycle(period))
        }
        self._windows = {
            kind: cycle for kind, cycle in self._cycles.items() if isinstance(cycle, RollingCycle)
        }
        #: In the order in which periods are listed.
        self.kinds = list(dict.fromkeys([*PERIOD_KINDS, *sorted(self._cycles), SEASON_KIND]))
        self._kind_positions = {kind: position for position, kind in enumerate(self.kinds)}
        self._get_current = lru_cache(_CACHE_SIZE)(self._compute_current)
        self._get_span = lru_cache(_CACHE_SIZE)(self._compute_span)
        self._get_earlier = lru_cache(64)(self._compute_earlier)

    def _compute_current(self, second: int) -> dict[str, tuple[str, ...]]:
        local = datetime.fromtimestamp(second, self.zone)
        names = {kind: (cycle.get_name_at(local),) for kind, cycle in self._cycles.items()}
        windows = {
            kind: tuple(cycle.get_windows_containing(local.date())) for kind, cycle in self._windows.items()
        }
        return {"all": ("all",), **names, **windows}

    def get_periods_at(
        self, at_us: int, selector: str | None = None, now_us: int | None = None
    ) -> tuple[str, ...]:
        """Return the periods that contain `at_us`, filtered by `selector` if it is given.

        The first period is the one that a write reports. Among the rolling windows of one kind, the window
        that is current at `now_us` comes first if it contains `at_us`.
        """
        current = self._get_current(at_us // _US_PER_SECOND)
        found = list[str]()
        entries = self._other_entries
        if self._seasons:
            running = [(name, SEASON_KIND) for name in self.season_index.find_running(at_us)]
            entries = sorted(entries + running, key=lambda entry: self._positions[entry[0]])
        for entry, kind in entries:
            if kind != SEASON_KIND:
                names = current[kind]
                if (
                    now_us
                    and names[1:]
                    and (today := self._get_current(now_us // _US_PER_SECOND)[kind][0]) in names
                ):
                    names = (today, *(name for name in names if name != today))
            else:
                names = (entry,)
            if selector is None:
                found += names
            elif selector == kind:
                return names
            elif selector in names:
                return (selector,)
        return tuple(found)

    def selects_current_season(self, selector: str | None) -> bool:
        """Return whether `selector` refers to the running season, or to a season relative to it."""
        return (
            bool(self._seasons) and (selector or self._names_and_kinds[0][1]).partition(":")[0] == SEASON_KIND
        )

    def is_season(self, name: str) -> bool:
        return name in self._seasons

    def is_alias(self, name: str) -> bool:
        return name in self._cycles or (name == SEASON_KIND and bool(self._seasons))

    def has_period(self, name: str) -> bool:
        """Return whether the stored period `name` is still configured. A season may have been removed."""
        return name == "all" or name in self._seasons or find_kind(self._cycles, name) is not None

    def get_kind(self, name: object) -> str:
        """Return the kind of the period or alias `name`. Raises `InvalidInput` if the board lacks it."""
        if isinstance(name, str):
            if name in self._seasons:
                return SEASON_KIND
            if self.is_alias(name) or name in self._positions:
                return name
            if kind := find_kind(self._cycles, name):
                self._get_span(kind, name)
                return kind
        period_names = ", ".join(map(get_period_name, self.periods))
        raise InvalidInput(
            f"the board has no period {reprlib.repr(name)}; its periods are {period_names}", "period"
        )

    def _compute_span(self, kind: str, name: str) -> tuple[datetime, datetime]:
        try:
            start_s, end_s = self._cycles[kind].get_span(name, self.zone)
            return to_datetime(start_s * _US_PER_SECOND), to_datetime(end_s * _US_PER_SECOND)
        except ValueError, OverflowError:
            raise InvalidInput(f"the calendar has no period {name!r}", "period") from None

    def get_span(self, name: str) -> PeriodSpan:
        kind = self.get_kind(name)
        if kind == SEASON_KIND:
            return PeriodSpan(*map(to_datetime, self._seasons[name]))
        return PeriodSpan(None, None) if kind == "all" else PeriodSpan(*self._get_span(kind, name))

    def build_selector(self, name: str, ago: int) -> str:
        """Return the selector of the period that is `ago` periods before `name`."""
        kind, ago = self.get_kind(name), check_count(ago, "ago", 0, MAX_AGO)
        if ago and kind == "all":
            raise InvalidInput("no period comes before the all-time one; name a kind, such as weekly", "ago")
        return name if not ago else f"{name}:{ago}" if self.is_alias(name) else self._get_earlier(name, ago)

    def resolve_relative(self, selector: str, now_us: int) -> str:
        """Return the period of a selector of the form `kind:ago`.

        "season:1" is the last season that ended.
        """
        kind, _, ago = selector.partition(":")
        if kind != SEASON_KIND:
            return self._get_earlier(self._get_current(now_us // _US_PER_SECOND)[kind][0], int(ago))
        return self._get_earlier_season(self.season_index.count_ended(now_us), int(ago))

    def _compute_earlier(self, name: str, ago: int) -> str:
        if (kind := self.get_kind(name)) == SEASON_KIND:
            return self._get_earlier_season(
                self.season_index.count_earlier(name, self._seasons[name][1]), ago
            )
        try:
            name = self._cycles[kind].subtract_periods(name, ago, self.zone)
        except ValueError, OverflowError:
            raise InvalidInput(f"the calendar does not go back {ago:,} periods", "ago") from None
        self.get_kind(name)
        return name

    def list_between(self, older: str, newer: str, limit: int) -> list[str]:
        """Return the newest `limit` periods strictly between `older` and `newer`, oldest first."""
        names = [newer]
        while len(names) <= limit and self.get_sort_key(
            name := self._get_earlier(names[-1], 1)
        ) > self.get_sort_key(older):
            names.append(name)
        return names[:0:-1]

    def _get_earlier_season(self, earlier_count: int, ago: int) -> str:
        if ago > earlier_count:
            raise InvalidInput(f"ago is {ago}, and the board's earlier seasons number {earlier_count}", "ago")
        return self.season_index.get_name(earlier_count - ago)

    def get_sort_key(self, name: str) -> tuple[int, int, str]:
        """Return a key that sorts periods by kind, and each kind from the oldest to the newest."""
        kind = self.get_kind(name)
        return self._kind_positions[kind], self._seasons[name][1] if kind == SEASON_KIND else 0, name

    def has_ended(self, name: str, now_us: int) -> bool:
        if name == "all":
            return False
        if name in self._seasons:
            return self._seasons[name][1] <= now_us
        return name < self._get_current(now_us // _US_PER_SECOND)[self.get_kind(name)][0]

    def select_newest(self, names: Iterable[str], kind: str | None, count: int, now_us: int) -> list[str]:
        """Return the newest `count` of the `names` of `kind`, oldest first.

        `kind` defaults to the board's first kind other than "all".
        """
        kinds = [each for _, each in self._names_and_kinds if each != "all"]
        if not kinds:
            raise InvalidInput(
                "the board has only the all-time period, so it has no run of periods", "period"
            )
        if (kind := kind or kinds[0]) not in kinds:
            kind_names = ", ".join(dict.fromkeys(kinds))
            raise InvalidInput(
                f"a run of periods is of one kind ({kind_names}), not {reprlib.repr(kind)}", "period"
            )
        selected = sorted((name for name in names if self.get_kind(name) == kind), key=self.get_sort_key)
        if kind in self._windows:
            # A window that ends after today is incomplete.
            selected = [
                name for name in selected if name <= self._get_current(now_us // _US_PER_SECOND)[kind][0]
            ]
        if kind == SEASON_KIND:
            selected = [name for name in selected if self._seasons[name][0] <= now_us]
        return selected[-count:]

    def select_expired(
        self, names: Iterable[str], now_us: int, retain: Retain, empty: Container[str] = ()
    ) -> list[str]:
        """Return the `names` that have ended and exceed the `retain` limit of their kind.

        The newest periods are retained. A period in `empty` does not count towards the limit.
        """
        kept, expired = Counter[str](), []
        for name in sorted(names, key=self.get_sort_key, reverse=True):
            if self.has_ended(name, now_us):
                kind = self.get_kind(name)
                limit = retain.get(kind) if isinstance(retain, dict) else retain
                if limit is not None and kept[kind] >= limit:
                    expired.append(name)
                kept[kind] += name not in empty
        return expired
