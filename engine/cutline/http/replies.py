"""The bodies of replies, where they are not the library's own results."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, defstruct, structs

from cutline.http.bodies import NamedPeriod
from cutline.model.health import BoardInfo
from cutline.model.options import Options, Order
from cutline.model.results import Standing


def _set_schema_name[T: type](name: str) -> Callable[[T], T]:
    """Return a decorator that gives a class the OpenAPI schema name `name`, for generated clients."""

    def set_name(cls: T) -> T:
        # msgspec takes a schema's name and title from `__name__`.
        cls.__name__ = name
        return cls

    return set_name


class PeriodSize(Struct):
    name: str
    players: int
    closed: bool
    starts: datetime | None
    ends: datetime | None


#: `Options`, under a name that generated clients do not use themselves, and with a type for `periods`.
BoardSettings: Any = defstruct(
    "BoardSettings",
    [(x.name, list[str | NamedPeriod] if x.name == "periods" else x.type) for x in structs.fields(Options)],
)


class BoardDetails(Struct):
    """`info` is null on a board of seasons alone, while none is running.

    `periods` are those that have data. `current` has the current period of each of the board's kinds.

    """

    name: str
    options: BoardSettings
    info: BoardInfo | None
    periods: list[PeriodSize]
    current: dict[str, str]


@_set_schema_name("Applied")
class AppliedReply(Struct, omit_defaults=True):
    """`skipped` names the closed or expired periods that skipped a row."""

    applied: int
    skipped: list[str] = []


@_set_schema_name("Page")
class PageReply(Struct):
    """`cursor` asks for the next rows, and is null after the last player."""

    rows: list[Standing]
    cursor: str | None


class Bin(Struct):
    """The players with `low <= score < high`: an estimate, and its bounds."""

    low: int | float
    high: int | float
    count: float
    count_low: int
    count_high: int


class BoundedScore(Struct):
    score: int | float | None
    score_low: int | float | None
    score_high: int | float | None


class Quantile(BoundedScore):
    quantile: float


class BadgeThreshold(BoundedScore):
    """The worst score that is guaranteed to earn a badge; null if the board is too small to award it."""

    badge: str
    top_percent: int | float


class ChartBar(Struct):
    """An `end` holds the scores that lie off the axis. A `tie` is one score, drawn in front of its `bin`.

    `left` and `right` run from 0 to 1 across the chart, and `low` and `high` are the scores there.
    """

    kind: Literal["bin", "end", "tie"]
    left: float
    right: float
    low: float
    high: float
    label: str
    count: float
    count_low: int
    count_high: int


class ChartTick(Struct):
    at: float
    label: str


class Chart(Struct):
    """The bins, laid out for drawing. If it is `steep`, most bars would vanish on a linear axis of counts."""

    bars: list[ChartBar]
    ticks: list[ChartTick]
    steep: bool


class Distribution(Struct):
    """A board's distribution. The first `exact` ranks are exact.

    `exact_score` is the score at the last of those ranks, or null if every rank is exact. `cut_score` is
    further down, at the end of the exact tier's reserve.
    """

    period: str
    total: int
    order: Order
    whole: bool
    mean: int | float | None
    scale: Literal["linear", "log"]
    bins: list[Bin]
    chart: Chart
    exact: int
    exact_score: int | float | None
    cut_score: int | float | None
    bounds_width_percent: float
    badges: list[BadgeThreshold]
    quantiles: list[Quantile]


class SegmentQuantiles(Struct):
    value: str
    total: int
    quantiles: list[Quantile]


class TrendPoint(Struct):
    period: str
    starts: datetime | None
    ends: datetime | None
    total: int
    quantiles: list[Quantile]


class Ban(Struct):
    banned: bool


class Banned(Struct):
    """The scores that the player had, by period. Lifting the ban does not bring them back."""

    scores: dict[str, int | float]


class BannedEverywhere(Struct):
    """The scores that the player had, by board and then by period."""

    scores: dict[str, dict[str, int | float]]


@_set_schema_name("Erased")
class ErasedReply(BannedEverywhere):
    """The scores that the player had, by board and then by period, and whether they had a profile."""

    profile: bool


class Health(Struct):
    status: Literal["ok"]
