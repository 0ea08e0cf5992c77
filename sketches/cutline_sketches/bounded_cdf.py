"""The cumulative distribution of sort values: two bounding curves, and two estimates between them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cutline_base.errors import InvalidInput
from cutline_sketches.arrays import BoundedValue, FloatArray, IntArray
from cutline_sketches.bands import MAX_SORT_VALUE, Bands, find_run_starts
from cutline_sketches.counts import SHAPE_STEPS, BandCounts
from cutline_sketches.curves import (
    SENTINEL_KNOT,
    LinearCurve,
    StepCurve,
    find_run_ends,
    next_above,
    next_below,
)


@dataclass(frozen=True, eq=False)
class BoundedCdf:
    """Four curves that count the players at or below each sort value.

    Everywhere, `lower_bound <= lower_estimate <= upper_estimate <= upper_bound`. The estimates differ only in
    a snapshot of format 1, where a band could be a tie on one unknown value. `upper_estimate` counts that tie
    from the band's start, for "at least as good", and `lower_estimate` from its end.
    """

    lower_bound: StepCurve
    lower_estimate: LinearCurve
    upper_estimate: LinearCurve
    upper_bound: StepCurve

    @property
    def total(self) -> int:
        return int(self.lower_bound.counts[-1])

    @property
    def whole(self) -> bool:
        return self.upper_estimate.whole

    @classmethod
    def from_counts(cls, counts: BandCounts, whole: bool, min_sort_value: float) -> Self:
        """Build the CDF of `counts`, in which no player is below `min_sort_value`.

        The bounds are those of `BandCounts.count_around`, or tighter where that minimum allows.
        """
        bands = Bands.from_summary(counts.summary)
        added, removed = np.asarray(counts.added), np.asarray(counts.removed)
        removed_starts = find_run_starts(removed)
        remaining = bands.remove_values(removed[removed_starts], np.diff(removed_starts, append=len(removed)))
        whole = whole and not ((remaining.low % 1).any() or (remaining.high % 1).any() or (added % 1).any())
        if len(remaining) and min_sort_value <= remaining.high.min():
            floor = math.ceil(min_sort_value) if whole and math.isfinite(min_sort_value) else min_sort_value
            bands, remaining = (replace(each, low=np.maximum(each.low, floor)) for each in (bands, remaining))
        lower_bound = _build_net_curve(bands.high, bands.counts, removed, np.maximum.accumulate)
        upper_bound = _build_net_curve(
            bands.low, bands.counts, removed, lambda n: np.minimum.accumulate(n[::-1])[::-1]
        )
        if (
            not lower_bound.counts[-1] == upper_bound.counts[-1] == remaining.counts.sum()
            or upper_bound.counts[0] < 0
        ):
            # A removed sort value was never counted, as happens after a wrong `previous`.
            lower_bound, upper_bound = (
                _build_net_curve(ends, remaining.counts, removed[:0], np.asarray)
                for ends in (remaining.high, remaining.low)
            )
        new = cls.from_sorted(added, len(added), 1, whole)
        estimate = LinearCurve.sum(
            [new.upper_estimate, *(_interpolate_bands(remaining[layer], whole) for layer in remaining.layers)]
        )
        return cls(
            StepCurve.sum([lower_bound, new.lower_bound]),
            estimate,
            estimate,
            StepCurve.sum([upper_bound, new.upper_bound]),
        )

    @classmethod
    def from_sorted(cls, sort_values: FloatArray, size: int, stride: int, whole: bool) -> Self:
        """Build the CDF of `size` sorted players from the first, every `stride`-th, and the last."""
        ranks = np.minimum(np.arange(len(sort_values)) * stride + 1, size)
        if stride < 1 or ranks[-1:].sum() != size or (ranks[:-2] == size).any() or (ranks < 1).any():
            raise InvalidInput(
                f"{len(sort_values)} values are not one in {stride} of {size} players", "tier_sort_values"
            )
        if not (
            (np.abs(sort_values) <= MAX_SORT_VALUE).all() and (sort_values[1:] >= sort_values[:-1]).all()
        ):
            raise InvalidInput("sort values must ascend, and be numbers within ±2^53", "tier_sort_values")
        whole = whole and bool((sort_values == np.floor(sort_values)).all())
        first = np.flatnonzero(np.diff(sort_values, prepend=-np.inf))
        last = np.flatnonzero(np.diff(sort_values, append=np.inf))
        values, last_ranks = sort_values[first], ranks[last]
        unsampled = np.append(ranks[first], size + 1)[1:] - last_ranks - 1
        # A value sampled twice is a large tie, which on average includes half of the unsampled players on
        # each side.
        tied = (last > first) / 2
        below = ranks[first] - 1 - tied * np.append(0, unsampled)[:-1]
        estimate = LinearCurve.from_intervals(values, values, below, last_ranks + tied * unsampled, whole)
        return cls(
            StepCurve.from_knots(values, last_ranks),
            estimate,
            estimate,
            StepCurve.from_knots(values, last_ranks + unsampled),
        )

    @classmethod
    def sum(cls, cdfs: Sequence[Self]) -> Self:
        """Return the CDF of the union of disjoint sets of players."""
        cdfs = [cdf for cdf in cdfs if cdf.total] or cdfs[:1]
        if len(cdfs) == 1:
            return cdfs[0]
        upper_estimate = LinearCurve.sum([cdf.upper_estimate for cdf in cdfs])
        estimates_equal = all(cdf.lower_estimate is cdf.upper_estimate for cdf in cdfs)
        return cls(
            StepCurve.sum([cdf.lower_bound for cdf in cdfs]),
            upper_estimate if estimates_equal else LinearCurve.sum([cdf.lower_estimate for cdf in cdfs]),
            upper_estimate,
            StepCurve.sum([cdf.upper_bound for cdf in cdfs]),
        )

    def count_up_to(self, sort_values: FloatArray) -> BoundedValue:
        """Count the players at or below each sort value."""
        return BoundedValue(
            self.upper_estimate.evaluate(sort_values),
            self.lower_bound.evaluate(sort_values),
            self.upper_bound.evaluate(sort_values),
        )

    def count_below(self, sort_values: FloatArray) -> BoundedValue:
        """Count the players strictly below each sort value."""
        sort_values = next_below(sort_values, whole=False)
        return BoundedValue(
            self.lower_estimate.evaluate(sort_values),
            self.lower_bound.evaluate(sort_values),
            self.upper_bound.evaluate(sort_values),
        )

    def value_at_rank(self, ranks: IntArray) -> BoundedValue:
        """Return the sort value at each 1-based rank."""
        lower, upper = self.upper_bound.value_at_rank(ranks), self.lower_bound.value_at_rank(ranks)
        middle = (self.upper_estimate.value_at_rank(ranks) + self.lower_estimate.value_at_rank(ranks)) / 2
        return BoundedValue.from_clipped(np.floor(middle) if self.whole else middle, lower, upper)

    def mean(self, skip: int) -> BoundedValue:
        """Return the mean sort value without `skip` players at each end."""
        upper, lower_estimate, upper_estimate, lower = (
            curve.mean(skip, self.total - skip)
            for curve in (self.lower_bound, self.lower_estimate, self.upper_estimate, self.upper_bound)
        )
        # If both bounds are exact, they differ only by rounding error, in either direction.
        return BoundedValue.from_clipped(
            (upper_estimate + lower_estimate) / 2, min(lower, upper), max(lower, upper)
        )

    def get_extent(self) -> FloatArray:
        """Return the minimum and maximum sort value at which the estimates have a player."""
        start = self.upper_estimate.knots[self.upper_estimate.counts.searchsorted(0, "right") - 1]
        return np.array(
            [
                next_above(start, self.whole),
                self.lower_estimate.knots[self.lower_estimate.counts.searchsorted(self.total)],
            ]
        )

    def ks_distance(self, other: Self) -> BoundedValue:
        """Return the Kolmogorov-Smirnov distance between the two normalized CDFs."""

        def get_max_gap(
            minuend: StepCurve | LinearCurve, subtrahend: StepCurve | LinearCurve, sort_values: FloatArray
        ) -> float:
            return float(
                (
                    minuend.evaluate(sort_values) / minuend.counts[-1]
                    - subtrahend.evaluate(sort_values) / subtrahend.counts[-1]
                ).max()
            )

        pairs = (self, other), (other, self)
        sort_values = np.concatenate([self.upper_estimate.knots, other.upper_estimate.knots])
        if self.whole != other.whole:
            sort_values = np.append(sort_values, next_below(sort_values, whole=False))
        # The difference between two step curves is greatest at a knot of the higher one.
        return BoundedValue.from_clipped(
            max(
                get_max_gap(minuend.upper_estimate, subtrahend.upper_estimate, sort_values)
                for minuend, subtrahend in pairs
            ),
            max(
                get_max_gap(minuend.lower_bound, subtrahend.upper_bound, minuend.lower_bound.knots)
                for minuend, subtrahend in pairs
            ),
            max(
                get_max_gap(minuend.upper_bound, subtrahend.lower_bound, minuend.upper_bound.knots)
                for minuend, subtrahend in pairs
            ),
        )


def _build_net_curve(
    ends: FloatArray,
    band_counts: IntArray,
    removed: FloatArray,
    make_monotonic: Callable[[IntArray], IntArray],
) -> StepCurve:
    """Return the cumulative `band_counts` at `ends`, minus the `removed` values, made non-decreasing."""
    knots = np.concatenate([[-SENTINEL_KNOT], ends, removed])
    order = np.argsort(knots, kind="stable")
    knots = knots[order]
    counts = np.cumsum(np.concatenate([[0], band_counts, np.full(len(removed), -1)])[order])
    last = find_run_ends(knots)
    return StepCurve(knots[last], make_monotonic(counts[last]))


def _interpolate_bands(bands: Bands, whole: bool) -> LinearCurve:
    """Return the estimate for disjoint `bands`, each taken as uniform on either side of its median."""
    low, high, band_counts = bands.low, bands.high, bands.counts.astype(np.float64)
    middle = low + (high - low) * (bands.shape / SHAPE_STEPS)
    middle = np.floor(middle) if whole else middle
    skewed = np.flatnonzero((bands.shape > 0) & (middle < high))
    band_counts[skewed] /= 2
    low, high = (
        np.insert(low, skewed + 1, next_above(middle[skewed], whole)),
        np.insert(high, skewed, middle[skewed]),
    )
    upto = np.cumsum(np.insert(band_counts, skewed, band_counts[skewed]))
    return LinearCurve.from_intervals(low, high, np.append(0, upto)[:-1], upto, whole)
