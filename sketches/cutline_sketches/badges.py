"""The one rule that names badges and awards them. It needs no numpy, so every read may import it."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

from cutline_base.errors import InvalidInput
from cutline_base.tables import ScoreFormatter, format_number

_SHORT_DIGITS = 12


def format_badge_label(threshold: float) -> str:
    """Return the name of the badge for a top-percent threshold: "Top 5%", "Top 0.1%"."""
    return f"Top {Decimal(repr(float(threshold))).normalize():f}%"


def parse_threshold(badge: str | None) -> Decimal:
    """Invert `format_badge_label`. Return 100 if `badge` is None."""
    return Decimal(100 if badge is None else badge.removeprefix("Top ").removesuffix("%"))


def get_last_rank_within(top_percent: float, total: int) -> int:
    """Return the last rank that lies within the best `top_percent` of these players."""
    return bisect_right(range(1, total + 1), top_percent, key=lambda rank: 100 * rank / total)


class BadgeThresholds:
    """Badges from the rarest to the commonest, as top-percent thresholds."""

    __slots__ = ("_badges", "labels", "thresholds")

    def __init__(self, thresholds: Iterable[float]) -> None:
        self.thresholds = tuple(sorted({float(threshold) for threshold in thresholds}))
        for threshold in self.thresholds:
            if not 0 < threshold <= 100:
                raise InvalidInput(
                    f"a badge is a top percent above 0 and at most 100, not {threshold:g}", "badges"
                )
        self.labels = tuple(format_badge_label(threshold) for threshold in self.thresholds)
        self._badges = (*self.labels, None)

    def get_badges(self, sorted_top_percents: Sequence[float]) -> list[str | None]:
        """Return `get_badge` of each of one or more sorted top percents."""
        if (first := self.get_badge(sorted_top_percents[0])) == self.get_badge(sorted_top_percents[-1]):
            return [first] * len(sorted_top_percents)
        return list(map(self.get_badge, sorted_top_percents))

    def get_badge(self, top_percent_high: float) -> str | None:
        """Return the best badge that the upper bound earns, so that no badge is awarded wrongly."""
        return self._badges[bisect_left(self.thresholds, top_percent_high)]

    def get_next_threshold(self, top_percent_high: float) -> float | None:
        """Return the threshold of the next better badge, or None if there is none."""
        earned = bisect_left(self.thresholds, top_percent_high)
        return self.thresholds[earned - 1] if earned else None


def format_required_score(score: float | None, order: str, formatter: ScoreFormatter = format_number) -> str:
    """Format a badge's score, rounded towards the better side so that the displayed score earns it."""
    if score is None:
        return "more players"
    worse, rounding, inclusive, strict = {
        "high": (-math.inf, ROUND_CEILING, "or more", "over"),
        "low": (math.inf, ROUND_FLOOR, "or less", "under"),
    }[order]
    beaten = math.nextafter(score, worse)
    if float(f"{beaten:.8g}") == beaten and score != int(score):
        return f"{strict} {formatter(beaten, 8)}"
    # A score that is short in decimal is at the precision of the board's scores, and is shown in full.
    digits = _SHORT_DIGITS if float(f"{score:.{_SHORT_DIGITS}g}") == score else 7
    return f"{formatter(score, digits, rounding)} {inclusive}"
