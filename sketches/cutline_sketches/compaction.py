"""Compaction: merges logged changes into the bands, keeping the bands few and their bounds tight.

The bounds at a sort value span the players of all the bands that contain it. That width is guaranteed not to
exceed `get_max_bounds_width`, so it is a budget shared by each chain of nested bands. The `*_BUDGET_SHARE`
constants are fractions of it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutline_sketches.arrays import FloatArray, IntArray
from cutline_sketches.bands import PINNED_SHAPE, Bands, compute_net_changes
from cutline_sketches.counts import SHAPE_STEPS, BandCounts

#: Neighbours are merged until each has about this share of the players. A band cannot be split, so the share
#: is independent of board size: bands then grow with the board, and need no nested bands.
_MERGE_TARGET_SHARE = 1 / 5000
#: A coarse band may have `_COARSE_BAND_PLAYERS` players, provided that `_MIN_COARSE_BANDS` bands remain.
_COARSE_BAND_PLAYERS, _MIN_COARSE_BANDS = 10, 500
#: The capacity of an outermost band, and of a nested band.
_ROOT_BUDGET_SHARE, _INNER_BUDGET_SHARE = 0.36, 0.16
#: Any band may use the base share. The narrow share is released gradually, with each halving of a band's
#: width, so that a narrower band always has capacity. The remainder is reserved for merged curves.
_BASE_BUDGET_SHARE, _NARROW_BUDGET_SHARE = 0.72, 0.18
#: A band's width is at most 1/64 of the magnitude of its sort values, and 1/4 of its parent's width.
_MIN_NARROWNESS_BITS, _MANTISSA_BITS, _MAX_PARENT_FRACTION = 6, 53, 1 / 4
_MAX_PINNED = 4000
_TAIL_SHARE = 0.001
_MIN_KNOTS = 6


class SketchHints(NamedTuple):
    """Query results from the Redis module sketches, which earlier compactions populated."""

    #: From the count-min: sort values that many players share.
    ties: Sequence[float] = ()
    #: From the t-digest: evenly spaced quantiles of the worst sort values, which are in no sorted set.
    knots: Sequence[float] = ()


class SketchSamples(NamedTuple):
    """Samples of the new sort values, for the module sketches."""

    #: Values in bands so sparse that a uniform distribution would not explain a tie.
    tie_candidates: FloatArray
    tail_values: FloatArray


def get_max_bounds_width(players: int) -> float:
    return max(64, players / 1000)


class _BandLimits(NamedTuple):
    budget: float
    merge_target: int


def compact_counts(counts: BandCounts, extra_values: Sequence[float], *, coarse: bool) -> Bands:
    """Return the compacted bands of `counts`, with one more player at each of `extra_values`."""
    old, new = np.asarray(counts.removed), np.append(counts.added, extra_values)
    return compact_bands(
        Bands.from_summary(counts.summary),
        *compute_net_changes(old, np.sort(new)),
        SketchHints(),
        coarse=coarse,
    )


def compact_bands(
    bands: Bands, sort_values: FloatArray, deltas: IntArray, hints: SketchHints, *, coarse: bool = False
) -> Bands:
    """Apply `deltas` at the ascending `sort_values`, and return the compacted bands.

    `coarse` bands save memory when there are many small sets, but need nested bands if a set grows.
    """
    bands = bands.remove_values(sort_values[deltas < 0], -deltas[deltas < 0])
    sort_values, deltas = sort_values[deltas > 0], deltas[deltas > 0]
    players = int(bands.counts.sum() + deltas.sum())
    merge_target = max(
        round(players * _MERGE_TARGET_SHARE), coarse * min(players // _MIN_COARSE_BANDS, _COARSE_BAND_PLAYERS)
    )
    limits = _BandLimits(get_max_bounds_width(players), merge_target)
    is_tie = _is_tie(deltas, limits) | np.isin(sort_values, hints.ties)
    band_counts, unabsorbed = _absorb_into_leaves(bands, sort_values, np.where(is_tie, 0, deltas), limits)
    unabsorbed |= is_tie
    bands = Bands(bands.low, bands.high, band_counts, bands.shape).add_points(
        sort_values[unabsorbed], deltas[unabsorbed]
    )
    _pin_ties(bands, np.array(hints.ties))
    bands = _collapse_children(bands, limits)
    if len(bands) * _MERGE_TARGET_SHARE > 1 or (coarse and len(bands) > _MIN_COARSE_BANDS):
        bands = _merge_neighbours(bands, limits)
    _fit_shapes(bands, np.array(hints.knots))
    return bands


def _is_tie(band_counts: IntArray, limits: _BandLimits) -> NDArray[np.bool_]:
    return band_counts >= max(3, limits.merge_target * 0.4)


def _is_isolated_point(bands: Bands, limits: _BandLimits) -> NDArray[np.bool_]:
    return np.asarray(
        (bands.low == bands.high) & (_is_tie(bands.counts, limits) | (bands.shape == PINNED_SHAPE))
    )


def _get_narrowness_bits(low: FloatArray, high: FloatArray) -> IntArray:
    """Return approximately log2 of the ratio of each band's magnitude to its width."""
    return np.frexp(np.maximum(-low, high))[1] - np.frexp(high - low)[1].astype(np.int64)


def _get_path_budget(low: FloatArray, high: FloatArray, limits: _BandLimits) -> FloatArray:
    """Return the maximum combined count of a band and its ancestors."""
    released = (_get_narrowness_bits(low, high) - _MIN_NARROWNESS_BITS) / (
        _MANTISSA_BITS - _MIN_NARROWNESS_BITS
    )
    return np.asarray(limits.budget * (_BASE_BUDGET_SHARE + _NARROW_BUDGET_SHARE * released.clip(0, 1)))


def _get_band_capacity(bands: Bands, limits: _BandLimits) -> FloatArray:
    size = limits.budget * np.where(bands.depth == 0, _ROOT_BUDGET_SHARE, _INNER_BUDGET_SHARE)
    return np.minimum(size, _get_path_budget(bands.low, bands.high, limits) - bands.ancestor_counts)


def _absorb_into_leaves(
    bands: Bands, sort_values: FloatArray, deltas: IntArray, limits: _BandLimits
) -> tuple[IntArray, NDArray[np.bool_]]:
    """Add `deltas` to each leaf band that has capacity for all of those within it.

    Return the new band counts, and a mask of the sort values that were not absorbed.
    """
    band = bands.find_innermost(sort_values) + 1
    grown = bands.counts + np.bincount(band, deltas, len(bands) + 1)[1:].astype(np.int64)
    absorbs = bands.is_leaf & ((grown <= _get_band_capacity(bands, limits)) | (bands.low == bands.high))
    return np.where(absorbs, grown, bands.counts), ~np.append(False, absorbs)[band]


def _pin_ties(bands: Bands, ties: FloatArray) -> None:
    points = bands.low == bands.high
    bands.shape[points & np.isin(bands.low, ties)] = PINNED_SHAPE
    pinned = np.flatnonzero(bands.shape == PINNED_SHAPE)
    bands.shape[pinned[np.argsort(-bands.counts[pinned], kind="stable")[_MAX_PINNED:]]] = 0


def _collapse_children(bands: Bands, limits: _BandLimits) -> Bands:
    """Merge nested bands into each enclosing band that has capacity for all of them."""
    outer, mergeable = np.flatnonzero(~bands.is_leaf), ~_is_isolated_point(bands, limits)
    ends = bands.low.searchsorted(bands.high[outer], "right")
    prefix_sums = np.append(0, np.cumsum(bands.counts * mergeable))
    totals = prefix_sums[ends] - prefix_sums[outer]
    fits = totals <= _get_band_capacity(bands, limits)[outer]
    outer, ends, band_counts = outer[fits], ends[fits], bands.counts.copy()
    band_counts[outer] = totals[fits]
    reach = np.zeros(len(bands) + 1, np.int64)
    reach[outer + 1] = ends
    inside = np.maximum.accumulate(reach)[:-1] > np.arange(len(bands))
    return Bands(bands.low, bands.high, band_counts, bands.shape)[~(inside & mergeable)]


def _merge_neighbours(bands: Bands, limits: _BandLimits) -> Bands:
    """Merge pairs of small adjacent bands until no pair fits within `limits`."""
    low, high, band_counts, shape = bands.low, bands.high.copy(), bands.counts.copy(), bands.shape.copy()
    parent, kept = bands.parent, np.ones(len(bands), bool)
    max_width = np.where(parent < 0, np.inf, (high - low)[parent] * _MAX_PARENT_FRACTION)
    mergeable = bands.is_leaf & ~_is_isolated_point(bands, limits)
    # Each candidate pair is a band in `left` and the next surviving band, in `right`.
    left = np.flatnonzero(mergeable[:-1] & mergeable[1:] & (parent[:-1] == parent[1:]))
    right = left + 1
    while True:
        fits = band_counts[left] + band_counts[right] <= limits.merge_target
        left, right = left[fits], right[fits]
        start, stop = low[left], high[right]
        fits = stop - start <= np.minimum(max_width[left], np.maximum(-start, stop) / 2**_MIN_NARROWNESS_BITS)
        fits &= band_counts[left] + band_counts[right] + bands.ancestor_counts[left] <= _get_path_budget(
            start, stop, limits
        )
        left, right = left[fits], right[fits]
        if not len(left):
            return Bands(low, high, band_counts, shape)[kept]
        indexes, follows = np.arange(len(left)), np.append(False, left[1:] == right[:-1])
        chosen = (indexes - np.maximum.accumulate(np.where(follows, 0, indexes))) % 2 == 0
        into, absorbed = left[chosen], right[chosen]
        high[into] = high[absorbed]
        band_counts[into] += band_counts[absorbed]
        shape[into] = 0
        kept[absorbed] = False
        # Each remaining pair follows a merged pair, so its left band is the result of that merge.
        left, right = left[indexes[~chosen] - 1], right[~chosen]


def _fit_shapes(bands: Bands, knots: FloatArray) -> None:
    """Give a band a shape where enough of the t-digest's quantiles lie inside it."""
    if len(knots) and len(bands):
        first, last = knots.searchsorted(bands.low), knots.searchsorted(bands.high, "right")
        # Only the outermost bands have always been within the tail that is sampled for the t-digest.
        from_end = np.cumsum(bands.counts[::-1])[::-1]
        outermost = from_end <= from_end[0] * _TAIL_SHARE * 0.6
        skewed = np.flatnonzero(
            (last - first >= _MIN_KNOTS) & (bands.low < bands.high) & bands.is_leaf & outermost
        )
        middle = knots[(first + last)[skewed] // 2]
        position = (middle - bands.low[skewed]) / (bands.high - bands.low)[skewed]
        # With so few knots, a small skew is indistinguishable from sampling noise.
        steep = np.abs(position - 0.5) > 0.25
        bands.shape[skewed] = steep * np.round(position * SHAPE_STEPS).clip(1, SHAPE_STEPS - 1)


def sample_for_sketches(
    bands: Bands, sort_values: FloatArray, deltas: IntArray, max_samples: int
) -> SketchSamples:
    """Sample up to `max_samples` added values for each sketch. `bands` must already include them."""
    cumulative_added = np.cumsum(deltas.clip(0))
    if not len(bands) or not cumulative_added[-1:].sum():
        return SketchSamples(np.zeros(0), np.zeros(0))
    # The seed depends on the data, so that two clients that compact the same log draw the same sample.
    random = np.random.default_rng(int(cumulative_added[-1]))

    def draw_sample(first: int, last: int, size: int) -> FloatArray:
        start, stop = (int(cumulative_added[index - 1]) if index else 0 for index in (first, last))
        offsets = np.sort(random.choice(stop - start, min(size, stop - start), replace=False, shuffle=False))
        return sort_values[cumulative_added.searchsorted(start + offsets, "right")]

    sample = draw_sample(0, len(sort_values), max_samples)
    band = bands[bands.find_innermost(sample)]
    whole = (band.low % 1 == 0) & (band.high % 1 == 0)
    sparse = (band.low < band.high) & ~(whole & (band.high - band.low < band.counts))
    cumulative = np.cumsum(bands.counts)
    tail = int(
        sort_values.searchsorted(bands.low[cumulative.searchsorted(cumulative[-1] * (1 - _TAIL_SHARE))])
    )
    return SketchSamples(sample[sparse], draw_sample(tail, len(sort_values), max_samples))
