"""Cumulative player counts by sort value: step curves for bounds, piecewise linear ones for estimates.

Both kinds start with a knot below every player, so a lookup needs no special case.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cutline_sketches.arrays import FloatArray, IntArray

#: The magnitude of the sentinel knots beyond every sort value. It is finite so that slopes are finite.
SENTINEL_KNOT = 2.0**60
_BLOCK_SIZE = 1 << 14


def next_below(sort_values: FloatArray, whole: bool) -> FloatArray:
    """Return the greatest possible sort value below each of these."""
    below = np.nextafter(sort_values, -np.inf)
    return np.floor(below) if whole else below


def next_above(sort_values: FloatArray, whole: bool) -> FloatArray:
    """Return the least possible sort value above each of these."""
    return -next_below(-sort_values, whole)


def _count_knots_up_to(knots: FloatArray, sort_values: FloatArray) -> IntArray:
    """Return how many knots lie at or below each sort value."""
    if sort_values.size < _BLOCK_SIZE // 8 or not len(knots):
        return knots.searchsorted(sort_values, "right")
    # On unsorted input, `searchsorted` mispredicts half of its branches. This branchless binary search is
    # three times as fast.
    index = np.zeros(sort_values.shape, np.int64)
    remaining = len(knots)
    while remaining > 1:
        half = remaining // 2
        index += (knots[half:].take(index) <= sort_values) * half
        remaining -= half
    return index + (knots.take(index) <= sort_values)


def _apply_in_blocks[N: np.number](
    function: Callable[[FloatArray], NDArray[N]], sort_values: FloatArray
) -> NDArray[N]:
    """Apply `function` in blocks that fit in the CPU cache."""
    if sort_values.size <= _BLOCK_SIZE:
        return function(sort_values)
    flat = sort_values.ravel()
    blocks = [function(flat[start : start + _BLOCK_SIZE]) for start in range(0, len(flat), _BLOCK_SIZE)]
    return np.concatenate(blocks).reshape(sort_values.shape)


def find_run_ends(knots: FloatArray) -> IntArray:
    return np.flatnonzero(np.append(knots[1:] != knots[:-1], True))


@dataclass(frozen=True, eq=False)
class StepCurve:
    """`counts[i]` players from `knots[i]` up to the next knot. It starts with 0 at `-SENTINEL_KNOT`."""

    knots: FloatArray
    counts: IntArray

    @classmethod
    def from_knots(cls, knots: FloatArray, counts: IntArray) -> Self:
        """Build a curve from ascending `knots`, which may repeat, and the cumulative count at each."""
        return cls(np.append(-SENTINEL_KNOT, knots), np.append(0, counts))

    @classmethod
    def sum(cls, curves: Sequence[Self]) -> Self:
        knots = np.concatenate([curve.knots for curve in curves])
        increments = np.concatenate([np.diff(curve.counts, prepend=0) for curve in curves])
        order = np.argsort(knots, kind="stable")
        knots = knots[order]
        last = find_run_ends(knots)
        return cls(knots[last], np.cumsum(increments[order])[last])

    def evaluate(self, sort_values: FloatArray) -> IntArray:
        return _apply_in_blocks(
            lambda block: self.counts[_count_knots_up_to(self.knots[1:], block)], sort_values
        )

    def value_at_rank(self, ranks: IntArray) -> FloatArray:
        """Return the sort value at each 1-based rank."""
        return self.knots[self.counts.searchsorted(ranks)]

    def mean(self, skip: int, stop: int) -> float:
        """Return the mean sort value of ranks `skip + 1` to `stop`."""
        return float((np.diff(self.counts.clip(skip, stop)) * self.knots[1:]).sum() / (stop - skip))


@dataclass(frozen=True, eq=False)
class LinearCurve:
    """`counts[i]` players at `knots[i]`, linear between knots, from `-SENTINEL_KNOT` to `SENTINEL_KNOT`.

    Sort values are discrete: doubles, or integers if `whole`. A tie therefore needs no discontinuity, and is
    a line from the preceding representable value.
    """

    knots: FloatArray
    counts: FloatArray
    whole: bool

    @classmethod
    def from_intervals(
        cls, low: FloatArray, high: FloatArray, below: FloatArray, upto: FloatArray, whole: bool
    ) -> Self:
        """Build a curve from disjoint, ascending, closed intervals and the cumulative counts around each."""
        knots, counts = np.empty((2, 2 * len(low) + 2))
        knots[0], knots[-1] = -SENTINEL_KNOT, SENTINEL_KNOT
        knots[1:-1:2], knots[2:-1:2] = next_below(low, whole), high
        counts[0], counts[1:-1:2], counts[2:-1:2] = 0, below, upto
        counts[-1] = counts[-2]
        last = find_run_ends(knots)
        return cls(knots[last], counts[last], whole)

    @classmethod
    def sum(cls, curves: Sequence[Self]) -> Self:
        """Sum `curves` by divide and conquer, which takes O(n log n) time in the number of shards."""
        if len(curves) == 1:
            return curves[0]
        one, other = cls.sum(curves[: len(curves) // 2]), cls.sum(curves[len(curves) // 2 :])
        if one.whole != other.whole:
            one, other = one.to_float_domain(), other.to_float_domain()
        if len(one.knots) < len(other.knots):
            one, other = other, one
        # Only the knots that the longer curve lacks are looked up in it. Shards share most of theirs.
        insert_indexes = one.knots.searchsorted(other.knots, "right")
        new = np.flatnonzero(one.knots[insert_indexes - 1] != other.knots)
        insert_indexes, added = insert_indexes[new], other.knots[new]
        knots = np.insert(one.knots, insert_indexes, added)
        counts = np.insert(one.counts, insert_indexes, one.interpolate(added, insert_indexes - 1))
        start, stop = knots.searchsorted(other.knots[[1, -2]])
        inside = knots[start:stop]
        counts[start:stop] += other.interpolate(inside, other.knots.searchsorted(inside, "right") - 1)
        counts[stop:] += other.counts[-1]
        return cls(knots, counts, one.whole)

    def to_float_domain(self) -> Self:
        """Return the equivalent curve with `whole=False`. A tie on an integer stays on that integer."""
        if not self.whole:
            return self
        inner = self.knots[1:-1]
        knots = np.union1d(
            self.knots, next_below(np.append(inner, next_above(inner, whole=True)), whole=False)
        )
        return type(self)(knots, self.evaluate(knots), whole=False)

    def evaluate(self, sort_values: FloatArray) -> FloatArray:
        return _apply_in_blocks(self._evaluate_block, sort_values)

    def _evaluate_block(self, sort_values: FloatArray) -> FloatArray:
        sort_values = np.clip(
            np.floor(sort_values) if self.whole else sort_values, -SENTINEL_KNOT, SENTINEL_KNOT
        )
        return self.interpolate(sort_values, _count_knots_up_to(self.knots[1:-1], sort_values))

    def interpolate(self, sort_values: FloatArray, index: IntArray) -> FloatArray:
        """Return the count at each sort value, given the `index` of the last knot at or below it."""
        left, start, stop = self.knots[index], self.counts[index], self.counts[1:][index]
        fraction = (sort_values - left) / (self.knots[1:][index] - left)
        # Clamp to the segment's end, so that rounding error cannot make the curve decrease.
        return np.minimum(start + (stop - start) * fraction, stop)

    def value_at_rank(self, ranks: IntArray) -> FloatArray:
        """Return the sort value at each 1-based rank."""
        middle = ranks - 0.5
        index = self.counts.searchsorted(middle)
        left, right, start = self.knots[index - 1], self.knots[index], self.counts[index - 1]
        sort_values = left + (right - left) * ((middle - start) / (self.counts[index] - start))
        return np.clip(
            np.ceil(sort_values) if self.whole else sort_values, next_above(left, self.whole), right
        )

    def mean(self, skip: int, stop: int) -> float:
        """Return the mean sort value of ranks `skip + 1` to `stop`."""
        kept = self.counts.clip(skip, stop)
        index = np.flatnonzero(np.diff(kept))
        first, last = next_above(self.knots[index], self.whole), self.knots[index + 1]
        start = self.counts[index]
        fraction = ((kept[index] + kept[index + 1]) / 2 - start) / (self.counts[index + 1] - start)
        weights = kept[index + 1] - kept[index]
        return float((weights * (first + (last - first) * fraction)).sum() / (stop - skip))
