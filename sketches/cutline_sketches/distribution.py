"""A snapshot's queries. They convert between scores and the sort values that `BoundedCdf` uses."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cutline_base.errors import InvalidInput
from cutline_base.tables import ScoreFormatter, format_duration, format_number
from cutline_sketches.arrays import (
    BoundedValue,
    Bounds,
    FloatArray,
    IntArray,
    ScalarOrArray,
    propagate_missing,
    to_float_array,
    unwrap_scalar,
    validate_quantiles,
)
from cutline_sketches.badges import BadgeThresholds, get_last_rank_within
from cutline_sketches.bounded_cdf import BoundedCdf
from cutline_sketches.curves import next_below
from cutline_sketches.rules import ScoreRules

_DECIMALS_SAMPLE_SIZE = 4000


@dataclass(frozen=True, eq=False)
class ScoreDistribution:
    """Answers questions about scores.

    Methods take one number and return one, or take an array and return an array. Each estimate has a
    companion, `..._bounds`, whose range contains the truth. Where an array of scores has NaN or
    None, so has the answer.
    """

    bounded_cdf: BoundedCdf
    order: str
    badges: tuple[float, ...]
    label: str = ""
    rules: ScoreRules = field(default_factory=ScoreRules)

    def __post_init__(self) -> None:
        if self.order not in ("high", "low"):
            raise InvalidInput(f"order must be 'high' or 'low', not {self.order!r}", "order")
        object.__setattr__(self, "badges", BadgeThresholds(self.badges).thresholds)

    @property
    def total(self) -> int:
        """The number of players."""
        return self.bounded_cdf.total

    @property
    def whole(self) -> bool:
        """Whether every score is known to be a whole number."""
        return self.bounded_cdf.whole

    @property
    def formatter(self) -> ScoreFormatter:
        """The function that formats this distribution's scores."""
        return format_duration if self.rules.durations else format_number

    @propagate_missing
    def top_percent(self, scores: ArrayLike) -> ScalarOrArray:
        """Return 100 times the share of players whose score is at least as good."""
        return unwrap_scalar(
            self._to_percent(self.bounded_cdf.upper_estimate.evaluate(self._to_sort_values(scores)))
        )

    @propagate_missing
    def top_percent_bounds(self, scores: ArrayLike) -> Bounds[ScalarOrArray]:
        sort_values, bounded_cdf = self._to_sort_values(scores), self.bounded_cdf
        return Bounds(
            *(
                unwrap_scalar(self._to_percent(steps.evaluate(sort_values)))
                for steps in (bounded_cdf.lower_bound, bounded_cdf.upper_bound)
            )
        )

    @propagate_missing
    def badge(self, scores: ArrayLike) -> ScalarOrArray:
        """Return the best badge that each score has earned for certain, or None."""
        sort_values, upper_bound = self._to_sort_values(scores), self.bounded_cdf.upper_bound
        # A score that no player has still ranks after all better players.
        rank = np.minimum(upper_bound.evaluate(next_below(sort_values, whole=False)) + 1, self.total)
        worst_case = self._to_percent(np.maximum(upper_bound.evaluate(sort_values), rank))
        distinct, index = np.unique(worst_case, return_inverse=True)
        awards = np.array(list(map(BadgeThresholds(self.badges).get_badge, distinct.tolist())), object)
        return unwrap_scalar(awards[index.ravel()].reshape(np.shape(worst_case)))

    def badge_scores(self) -> dict[str, float | None]:
        """Return, for each badge, the worst score that is certain to earn it for the next player.

        The score is None if the board has too few players for the badge, or rejects a score that good.
        """
        strictest_index = 1 if self.order == "high" else 0
        return {
            name: bounds and bounds[strictest_index] for name, bounds in self.badge_scores_bounds().items()
        }

    def badge_scores_bounds(self) -> dict[str, Bounds[float] | None]:
        """Return bounds on the worst score that puts one more player within each badge's top percent."""
        thresholds, bounds_by_badge = BadgeThresholds(self.badges), dict[str, Bounds[float] | None]()
        for name, threshold in zip(thresholds.labels, thresholds.thresholds, strict=True):
            last_rank = get_last_rank_within(threshold, self.total)
            if last_rank == 0:
                bounds_by_badge[name] = None
                continue
            # The next player occupies one of the badge's ranks, and so must beat the player at `last_rank`.
            sort_value = self.bounded_cdf.value_at_rank(np.array(last_rank))
            if last_rank < self.total:
                sort_value, gap = sort_value.map(self._get_next_better), self.rules.gap
                if gap and gap[0] <= sort_value.low < gap[1]:
                    sort_value = BoundedValue(
                        sort_value.value, self._get_next_better(np.array(gap[0])), sort_value.high
                    )
            unreachable = self.rules.best_score is not None and sort_value.low < self._to_sort_values(
                self.rules.best_score
            )
            bounds_by_badge[name] = None if unreachable else self._to_scores(sort_value).bounds
        return bounds_by_badge

    def _get_next_better(self, sort_values: FloatArray) -> FloatArray:
        return np.array(self._threshold_rules.get_next_better(float(sort_values), self.whole))

    @cached_property
    def _threshold_rules(self) -> ScoreRules:
        """The rules with `decimals` inferred from the knots, which after the first are actual sort values."""
        sort_values = self.bounded_cdf.lower_bound.knots[1:]
        if self.whole:
            return self.rules
        return self.rules.infer_decimals(
            sort_values[:: len(sort_values) // _DECIMALS_SAMPLE_SIZE + 1].tolist()
        )

    def get_score_limits(self) -> tuple[float, float]:
        """Return `min_score` and `max_score`. Each is infinite if it is unset or a score exceeds it."""
        limits = self.rules.worst_score, self.rules.best_score
        minimum, maximum = limits if self.order == "high" else limits[::-1]
        lowest, highest = self.extent()
        return (
            -np.inf if minimum is None or lowest < minimum else minimum,
            np.inf if maximum is None or highest > maximum else maximum,
        )

    @propagate_missing
    def cdf(self, scores: ArrayLike) -> ScalarOrArray:
        """Return the share of players, from 0 to 1, whose score is at most this, regardless of `order`."""
        return self._estimate_cdf(scores).result

    @propagate_missing
    def cdf_bounds(self, scores: ArrayLike) -> Bounds[ScalarOrArray]:
        return self._estimate_cdf(scores).bounds

    def quantile(self, quantiles: ArrayLike) -> ScalarOrArray:
        """Return the lowest score at which `cdf` reaches each quantile.

        They ascend, whatever the board's order.
        """
        return self.estimate_quantile(quantiles).result

    def quantile_bounds(self, quantiles: ArrayLike) -> Bounds[ScalarOrArray]:
        return self.estimate_quantile(quantiles).bounds

    def count_between(self, low: ArrayLike, high: ArrayLike) -> ScalarOrArray:
        """Count the players whose score is from `low` to `high`, inclusive."""
        return self.estimate_between(low, high).result

    def count_between_bounds(self, low: ArrayLike, high: ArrayLike) -> Bounds[ScalarOrArray]:
        return self.estimate_between(low, high).bounds

    def mean(self) -> float:
        return self.trimmed_mean(0)

    def mean_bounds(self) -> Bounds[float]:
        return self.trimmed_mean_bounds(0)

    def trimmed_mean(self, trim: float = 0.01) -> float:
        """Return the mean without the lowest and the highest `trim` share of players."""
        return float(self.estimate_mean(trim).value)

    def trimmed_mean_bounds(self, trim: float = 0.01) -> Bounds[float]:
        return self.estimate_mean(trim).bounds

    def ks_distance(self, other: "ScoreDistribution") -> float:
        """Return the Kolmogorov-Smirnov distance: the widest gap between the two `cdf`s, from 0 to 1."""
        return float(self.estimate_distance(other).value)

    def ks_distance_bounds(self, other: "ScoreDistribution") -> Bounds[float]:
        return self.estimate_distance(other).bounds

    def estimate_distance(self, other: "ScoreDistribution") -> BoundedValue:
        require_same_order([self, other], "be compared")
        self._require_players()
        ScoreDistribution._require_players(other)
        return self.bounded_cdf.ks_distance(other.bounded_cdf)

    def estimate_quantile(self, quantiles: ArrayLike) -> BoundedValue:
        shares, total = validate_quantiles(quantiles), self._require_players()
        # Correct for rounding: 0.07 * 100 is slightly over 7, but 7 / 100 == 0.07, so the rank is 7.
        ranks = np.ceil(shares * total).astype(np.int64)
        return self.estimate_lowest(np.maximum(ranks - ((ranks - 1) / total >= shares), 1))

    def estimate_lowest(self, ranks: IntArray) -> BoundedValue:
        """Return the score at each rank, where rank 1 is the lowest score."""
        return self._to_scores(
            self.bounded_cdf.value_at_rank(self.total + 1 - ranks if self.order == "high" else ranks)
        )

    def estimate_better(self, scores: ArrayLike) -> BoundedValue:
        """Count the players who beat each score."""
        return self.bounded_cdf.count_below(self._to_sort_values(scores))

    def estimate_under(self, scores: ArrayLike, *, inclusive: bool) -> BoundedValue:
        """Count the players below each score, or at or below it if `inclusive`."""
        sort_values, bounded_cdf = self._to_sort_values(scores), self.bounded_cdf
        if self.order == "low":
            return bounded_cdf.count_up_to(sort_values) if inclusive else bounded_cdf.count_below(sort_values)
        over = bounded_cdf.count_below(sort_values) if inclusive else bounded_cdf.count_up_to(sort_values)
        return (-over).map(lambda counts: counts + self.total)

    def extent(self) -> FloatArray:
        """Return the minimum and maximum score at which the estimates have a player."""
        self._require_players()
        sort_values = self.bounded_cdf.get_extent()
        return 0 - sort_values[::-1] if self.order == "high" else sort_values + 0.0

    def _estimate_cdf(self, scores: ArrayLike) -> BoundedValue:
        return self.estimate_under(scores, inclusive=True).map(
            lambda counts: counts / self._require_players()
        )

    def estimate_between(self, low: ArrayLike, high: ArrayLike) -> BoundedValue:
        first, last = to_float_array(low, "low"), to_float_array(high, "high")
        if first.ndim and last.ndim and first.shape != last.shape:
            raise InvalidInput("low and high must be single numbers, or arrays of one shape", "high")
        if (first > last).any():
            raise InvalidInput("low must not be above high", "low")
        inside = self.estimate_under(last, inclusive=True) - self.estimate_under(first, inclusive=False)
        return inside.map(lambda counts: np.maximum(counts, 0))

    def estimate_mean(self, trim: float) -> BoundedValue:
        if not 0 <= trim < 0.5:
            raise InvalidInput(f"trim is a share from 0 to below 0.5, not {trim}", "trim")
        return self._to_scores(self.bounded_cdf.mean(int(trim * self._require_players())))

    def _to_percent(self, counts: Any) -> Any:
        return 100 * counts / self._require_players()

    def _require_players(self) -> int:
        if not self.total:
            raise InvalidInput(f"{self.label or 'this snapshot'} has no players, so it has no distribution")
        return self.total

    def _to_sort_values(self, scores: ArrayLike) -> FloatArray:
        values = to_float_array(scores, "scores")
        return -values if self.order == "high" else values

    def _to_scores(self, sort_values: BoundedValue) -> BoundedValue:
        return -sort_values if self.order == "high" else sort_values.map(lambda values: values + 0.0)


def require_same_order(distributions: Iterable[ScoreDistribution], action: str) -> None:
    if len({distribution.order for distribution in distributions}) > 1:
        raise InvalidInput(f"a board where high scores win cannot {action} with one where low scores do")
