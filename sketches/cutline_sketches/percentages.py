"""Rounds a standing's top percent for display, so that it never contradicts the badge beside it."""

from decimal import ROUND_CEILING, ROUND_HALF_EVEN, Decimal
from typing import Protocol

from cutline_sketches.badges import BadgeThresholds, parse_threshold

_MAX_DECIMALS = 20


class BadgedStanding(Protocol):
    """The fields of a standing that determine its badge."""

    @property
    def player(self) -> str | None: ...
    @property
    def total(self) -> int: ...
    @property
    def rank_high(self) -> int: ...
    @property
    def top_percent(self) -> float: ...
    @property
    def top_percent_high(self) -> float: ...
    @property
    def badge(self) -> str | None: ...


def round_percent(value: float, decimals: int, rounding: str = ROUND_HALF_EVEN) -> Decimal:
    return Decimal(repr(float(value))).quantize(Decimal(10) ** -decimals, rounding)


def get_badge_percent(standing: BadgedStanding) -> float:
    """Return the upper bound that decided the badge. A score without a player ranks after all its ties."""
    if standing.player is not None or not standing.total:
        return standing.top_percent_high
    return max(standing.top_percent_high, 100 * min(standing.rank_high, standing.total) / standing.total)


def round_upper_bound(standing: BadgedStanding, decimals: int) -> Decimal:
    """Round `get_badge_percent` up, with more decimals if it would exceed the badge's threshold."""
    value, threshold = get_badge_percent(standing), parse_threshold(standing.badge)
    while (rounded := round_percent(value, decimals, ROUND_CEILING)) > threshold and decimals < _MAX_DECIMALS:
        decimals += 1
    return rounded


def round_top_percent(standing: BadgedStanding, thresholds: BadgeThresholds, decimals: int) -> Decimal:
    """Return the estimate rounded to nearest, or the upper bound if that would suggest a different badge."""
    nearest = round_percent(standing.top_percent, decimals)
    return (
        nearest
        if thresholds.get_badge(float(nearest)) == standing.badge
        else round_upper_bound(standing, decimals)
    )
