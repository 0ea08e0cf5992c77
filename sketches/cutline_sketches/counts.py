"""Counts the players ahead of a sort value, from a band summary and the log of later changes.

A standing needs only this module, so it does not import numpy. bands.py builds the summaries.

A *sort value* is a score signed so that lower is better. A *band* is a closed range of sort values with a
count of players, each of whom has a sort value in that range. Two bands are either disjoint or nested. A band
of a single sort value is a *point*.
"""

import math
from array import array
from bisect import bisect_left, bisect_right
from typing import NamedTuple, Self

from cutline_base.errors import InvalidInput

#: A log entry is two doubles: the old sort value and the new. A value at or above this means "none".
NO_SORT_VALUE = 2.0**60
LOG_ENTRY_BYTES = 16
#: The `parent` of an outermost band without nested bands, and of one with them.
ROOT_LEAF, ROOT_WITH_CHILDREN = -1, -2
#: A band's shape is 0 if its players are uniform, and otherwise the position of their median, in 255ths.
SHAPE_STEPS = 255

#: The lower bound, estimate and upper bound of the number of strictly better players, followed by the same
#: three for the players who are at least as good.
type CountBounds = tuple[int, float, int, int, float, int]


class BandSummary(NamedTuple):
    """Bands in ascending order of `low`, parents first. The stored form concatenates the columns."""

    low: "array[float]"
    high: "array[float]"
    #: The total count of the bands before each band, followed by the overall total.
    prefix_sums: "array[int]"
    parent: "array[int]"
    shape: "array[int]"

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        stored = stored or bytes(4)
        n, remainder = divmod(len(stored) - 4, 25)
        if remainder:
            raise InvalidInput("this is not a band summary: it has the wrong length", "summary")
        return cls(
            array("d", stored[: 8 * n]),
            array("d", stored[8 * n : 16 * n]),
            array("I", stored[16 * n : 20 * n + 4]),
            array("i", stored[20 * n + 4 : 24 * n + 4]),
            array("B", stored[24 * n + 4 :]),
        )


class BandCounts:
    """A summary and its log. It is immutable, so thread-safe, and equal inputs give equal results."""

    __slots__ = ("added", "removed", "summary")

    def __init__(self, summary: BandSummary, added: "array[float]", removed: "array[float]") -> None:
        self.summary = summary
        #: The log's new and old sort values, ascending. No sort value is in both: the two would cancel.
        self.added, self.removed = added, removed

    @classmethod
    def from_bytes(cls, summary: bytes, log: bytes) -> "BandCounts":
        return cls(BandSummary.decode(summary), array("d"), array("d")).apply_log(log)

    @property
    def total(self) -> int:
        return self.summary.prefix_sums[-1] + len(self.added) - len(self.removed)

    def apply_log(self, log: bytes) -> "BandCounts":
        sort_values = array("d", log)
        if len(sort_values) > 64 + len(self.added) // 8:
            added, removed = sorted(self.added + sort_values[1::2]), sorted(self.removed + sort_values[::2])
            del added[bisect_left(added, NO_SORT_VALUE) :], removed[bisect_left(removed, NO_SORT_VALUE) :]
            for sort_value in set(added).intersection(removed):
                i, j = bisect_left(added, sort_value), bisect_left(removed, sort_value)
                both = min(bisect_right(added, sort_value, i) - i, bisect_right(removed, sort_value, j) - j)
                del added[i : i + both], removed[j : j + both]
            return BandCounts(self.summary, array("d", added), array("d", removed))
        target, other = self.removed[:], self.added[:]
        for sort_value in sort_values:
            if sort_value < NO_SORT_VALUE:
                index = bisect_left(other, sort_value)
                if index < len(other) and other[index] == sort_value:
                    del other[index]
                else:
                    target.insert(bisect_right(target, sort_value), sort_value)
            target, other = other, target
        return BandCounts(self.summary, other, target)

    def count_around(self, sort_value: float, ahead: int = 0) -> CountBounds:
        """Return the count bounds at `sort_value`, including `ahead` additional players who are better."""
        lows, highs, prefix_sums, parent, shape = self.summary
        # Comparing an int with a float is slow.
        added, removed, sort_value = self.added, self.removed, float(sort_value)
        new_upto = new_below = bisect_right(added, sort_value)
        if new_upto and added[new_upto - 1] == sort_value:
            new_below = bisect_left(added, sort_value, 0, new_upto)
        new_below += ahead
        new_upto += ahead
        band = bisect_right(lows, sort_value) - 1
        if band >= 0 and parent[band] != ROOT_LEAF:
            return self._count_nested(sort_value, new_below, new_upto)
        if band < 0 or sort_value > (high := highs[band]):
            earlier = prefix_sums[band + 1] - bisect_left(removed, sort_value)
            better, as_good = earlier + new_below, earlier + new_upto
            return better, better, better, as_good, as_good, as_good
        low = lows[band]
        removed_below = bisect_left(removed, low)
        first, last = prefix_sums[band] - removed_below, prefix_sums[band + 1] - removed_below
        if removed_below < len(removed) and removed[removed_below] <= high:
            last -= bisect_right(removed, high, removed_below) - removed_below
        better, max_as_good = first + new_below, last + new_upto
        if low == high:
            return better, better, better, max_as_good, max_as_good, max_as_good
        below, upto = interpolate_shares(low, high, shape[band], sort_value)
        band_count = last - first
        return (
            better,
            better + band_count * below,
            better if sort_value == low else better + band_count,
            max_as_good if sort_value == high else max_as_good - band_count,
            max_as_good - band_count * (1 - upto),
            max_as_good,
        )

    def _count_nested(self, sort_value: float, new_below: int, new_upto: int) -> CountBounds:
        """Return the count bounds at a sort value that may lie in nested bands.

        The log records the sort value of a removed player, but not which band counted them. Subtracting those
        values alone could give a worse value a smaller bound than a better one. The bounds on "at least as
        good" are therefore tightened with the bounds next to nearby removed values.
        """
        removed = self.removed
        better, better_estimate, max_better = self._count_up_to(math.nextafter(sort_value, -math.inf))
        as_good, as_good_estimate, max_as_good = self._count_up_to(sort_value)
        start = index = bisect_right(removed, sort_value)
        while index:
            min_there, _, max_there = self._count_up_to(math.nextafter(removed[index - 1], -math.inf))
            as_good = max(as_good, min_there)
            index = bisect_left(removed, removed[index - 1], 0, index) if max_there > as_good else 0
        while start < len(removed):
            min_there, _, max_there = self._count_up_to(removed[start])
            max_as_good = min(max_as_good, max_there)
            start = bisect_right(removed, removed[start], start) if min_there < max_as_good else len(removed)
        return (
            max(better, 0) + new_below,
            better_estimate + new_below,
            min(max_better, max_as_good) + new_below,
            as_good + new_upto,
            as_good_estimate + new_upto,
            max_as_good + new_upto,
        )

    def _count_up_to(self, sort_value: float) -> tuple[int, float, int]:
        """Count the summary's players at or below `sort_value`, excluding removed players."""
        lows, highs, prefix_sums, parent, shape = self.summary
        band = bisect_right(lows, sort_value) - 1
        min_count = max_count = prefix_sums[band + 1] - bisect_right(self.removed, sort_value)
        estimate = float(max_count)
        while band >= 0:
            if highs[band] > sort_value:
                band_count = prefix_sums[band + 1] - prefix_sums[band]
                min_count -= band_count
                estimate -= band_count * (
                    1 - interpolate_shares(lows[band], highs[band], shape[band], sort_value)[1]
                )
            band = parent[band]
        return min_count, estimate, max_count


def interpolate_shares(low: float, high: float, shape: int, sort_value: float) -> tuple[float, float]:
    """Estimate the shares of a band's players below `sort_value`, and at or below it."""
    if low.is_integer() and high.is_integer():
        width = high - low + 1
        below, upto = (-(-sort_value // 1) - low) / width, (sort_value // 1 - low + 1) / width
    else:
        below = upto = (sort_value - low) / (high - low)
    if shape:
        middle = shape / SHAPE_STEPS
        below, upto = (
            x / middle / 2 if x < middle else 1 - (1 - x) / (1 - middle) / 2 for x in (below, upto)
        )
    return below, upto
