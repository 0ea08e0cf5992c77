"""Chooses a histogram's bin edges and scale from the data.

The bins have equal width on their axis, because a wider bin would look like a false peak. Scores that the
axis cannot show, such as far outliers or zero on a log axis, share one bin at that end.
"""

from collections.abc import Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from itertools import count, islice
from math import floor, isclose, log10
from typing import NamedTuple

import numpy as np

from cutline_sketches.arrays import FloatArray
from cutline_sketches.axes import LOG_EPSILON, Axis, iter_round_steps, to_decimal
from cutline_sketches.curves import next_above
from cutline_sketches.lattice import ScoreLattice

#: Candidate mantissas for the width of a bin on a log axis, where the width is in powers of ten.
_LOG_STEPS = (1, 1.25, 2, 2.5, 10 * log10(2), 10 / 3, 5)
#: A log scale is harder to read, so it must give this many more bits of entropy than a linear one.
_LOG_PENALTY_BITS = 0.7
#: Outliers get an end bin if they would lengthen the axis by this factor.
_OUTLIER_RANGE_RATIO = 4
#: A score that this share of the players have would hide its neighbours in a bin, so it gets its own.
_TIE_BIN_SHARE = 0.2
#: As shares of a bin's width and of the tallest bar: how far rounding may move an edge, and a bar.
_EDGE_TOLERANCE, _BAR_TOLERANCE = 0.003, 0.03
#: Over a range shorter than this many powers of ten, a log axis is effectively linear.
_MIN_LOG_RANGE = 1e-4
#: A bin that a score limit clips to less than this share of its width is merged with its neighbour.
_MIN_CLIPPED_SHARE = 0.25
_MAX_STEP_ATTEMPTS, _MAX_LOG_STEP = 12, 20


class BinLayout(NamedTuple):
    edges: FloatArray
    #: The edges of the equal bins. `edges` adds those of ties, and of the bins at the ends.
    grid: FloatArray
    axis: Axis


class _ScoreSample(NamedTuple):
    #: Evenly spaced quantiles, from the lowest score to the highest.
    sample: FloatArray
    extent: FloatArray
    whole: bool
    durations: bool
    lattice: ScoreLattice | None
    #: No edge lies outside these. The upper one is exclusive.
    limits: tuple[float, float]


def _trim_edges(edges: list[float], low: float, high: float) -> FloatArray:
    """Return the shortest run of `edges` whose half-open bins cover `low` to `high`."""
    values = np.unique(edges) + 0.0
    start, stop = values.searchsorted([low, high], "right")
    return np.asarray(values[start - 1 : stop + 1])


def _build_linear_grid(scores: _ScoreSample, low: float, high: float, max_bins: int) -> FloatArray | None:
    min_step = max(
        to_decimal(high - low) / max_bins, to_decimal(np.spacing(max(-low, high))), Decimal(scores.whole)
    )
    for step in islice(iter_round_steps(min_step, scores.durations), _MAX_STEP_ATTEMPTS):
        first, last = (floor(to_decimal(end) / step) for end in (low, high))
        grid = _trim_edges([float(step * at) for at in range(first - 1, last + 4)], low, high)
        if len(grid) <= max_bins + 1:
            break
    else:
        return None
    if (lattice := scores.lattice) and not lattice.fits_bin_width(float(step)):
        min_steps = max(1, floor(float(min_step) / lattice.spacing))
        for steps in range(min_steps, min_steps + _MAX_STEP_ATTEMPTS):
            lattice_grid = _trim_edges(
                lattice.build_edges(low, high, steps, scores.whole).tolist(), low, high
            )
            if len(lattice_grid) <= max_bins + 1:
                return lattice_grid
    return grid


def _round_edge(edge: float, tolerance: float, whole: bool) -> float:
    # Doubling gives such edges as 2,048, which are better left exact.
    if (whole and tolerance < 0.5) or (abs(edge) < 1e9 and isclose(edge, round(edge), rel_tol=1e-13)):
        return round(edge)
    return next(x for digits in range(1, 18) if abs((x := float(f"{edge:.{digits}g}")) - edge) <= tolerance)


def _iter_log_grids(
    scores: _ScoreSample, axis: Axis, low: float, high: float, max_bins: int
) -> Iterator[FloatArray]:
    start, stop = axis.to_positions([low, high]).tolist()
    min_step = (stop - start) / max_bins
    steps = (size * 10.0**power for power in count(floor(log10(min_step))) for size in _LOG_STEPS)
    for step in islice((step for step in steps if step >= min_step), _MAX_STEP_ATTEMPTS):
        if step > _MAX_LOG_STEP:
            return
        ideal = axis.to_scores(step * np.arange(floor(start / step) - 1, floor(stop / step) + 3))
        widths = np.diff(ideal, prepend=-np.inf, append=np.inf)
        tolerances = _EDGE_TOLERANCE * np.minimum(widths[1:], widths[:-1])
        edges = [
            _round_edge(*pair, scores.whole) for pair in zip(ideal.tolist(), tolerances.tolist(), strict=True)
        ]
        # A log axis cannot represent zero, so the adjacent integer is the last edge.
        edges = [edge for edge in edges if axis.kind == "signed" or edge != axis.pivot]
        if (
            min(edges) <= low
            and high < max(edges)
            and len(grid := _trim_edges(edges, low, high)) <= max_bins + 1
        ):
            yield grid


def _measure_distortion(scores: _ScoreSample, axis: Axis, grid: FloatArray) -> float:
    """Return the largest error in a bar's height from rounding edges to integers, relative to the tallest."""
    widths, counts = np.diff(axis.to_positions(grid)), np.histogram(scores.sample, grid)[0]
    # The bins farthest from zero are the ones that rounding changes least.
    reference_width = widths[np.abs(grid[1:] + grid[:-1]).argmax()]
    return float(np.abs(counts - counts * reference_width / widths).max() / max(1, counts.max()))


def _build_log_grid(
    scores: _ScoreSample, axis: Axis, low: float, high: float, max_bins: int
) -> FloatArray | None:
    candidates: list[tuple[float, int, FloatArray]] = []
    for grid in _iter_log_grids(scores, axis, low, high, max_bins):
        if (lattice := scores.lattice) and lattice.exact and scores.whole and axis.kind == "log":
            snapped = lattice.snap_edges(grid)
            grid = snapped if snapped[0] <= low else grid
        if not scores.whole or (distortion := _measure_distortion(scores, axis, grid)) <= _BAR_TOLERANCE:
            return grid
        candidates.append((distortion, len(candidates), grid))
    return min(candidates)[-1] if candidates else None


def _choose_log_axis(scores: _ScoreSample) -> tuple[Axis, FloatArray]:
    """Return the log axis that fits all but the outermost scores, and the scores that it can represent."""
    all_scores = np.concatenate([scores.extent[:1], scores.sample[1:-1], scores.extent[1:]])
    nonzero = (
        inner
        if len(inner := all_scores[1:-1][np.abs(all_scores[1:-1]) > LOG_EPSILON])
        else all_scores[np.abs(all_scores) > LOG_EPSILON]
    )
    if not len(nonzero):
        return Axis(), all_scores
    if nonzero[0] > 0:
        return Axis("log"), all_scores[all_scores > LOG_EPSILON]
    if nonzero[-1] < 0:
        # An integer score covers the interval up to the next integer, so -1 mirrors 1 about this pivot.
        return Axis("mirrored", float(scores.whole)), all_scores[all_scores < -LOG_EPSILON]
    # A pivot at the median magnitude prevents a false dip in the middle of a unimodal distribution.
    return Axis("signed", float(np.median(np.abs(nonzero)))), all_scores


def _clip_grid(grid: FloatArray, axis: Axis, limits: tuple[float, float]) -> FloatArray:
    clipped = grid.clip(*limits)
    shares = np.diff(axis.to_positions(clipped)) / np.diff(axis.to_positions(grid))
    kept = np.ones(len(grid), bool)
    if len(grid) > 2:
        kept[1] &= shares[0] >= _MIN_CLIPPED_SHARE
        kept[-2] &= shares[-1] >= _MIN_CLIPPED_SHARE
    return np.asarray(clipped[kept])


def _build_bin_layout(scores: _ScoreSample, bins: int, log: bool) -> BinLayout:
    low, high = scores.extent.tolist()
    ends = np.array([low, next_above(scores.extent, scores.whole)[1]])
    if scores.sample[0] == scores.sample[-1] or bins == 1:
        return BinLayout(ends, ends, Axis())
    axis, on_axis = _choose_log_axis(scores) if log else (Axis(), np.array([low, *scores.sample[1:-1], high]))
    positions = axis.to_positions(on_axis)
    if (
        bins > 4
        and len(on_axis) > 4
        and 0 < (positions[-2] - positions[1]) * _OUTLIER_RANGE_RATIO < np.ptp(positions)
    ):
        on_axis, positions = on_axis[1:-1], positions[1:-1]
    first, last = float(on_axis[0]), float(on_axis[-1])
    max_bins = max(1, bins - (low < first) - (last < high))
    if log and np.ptp(positions) > _MIN_LOG_RANGE:
        grid = _build_log_grid(scores, axis, first, last, max_bins)
    else:
        axis, grid = Axis(), _build_linear_grid(scores, first, last, max_bins)
    if grid is not None:
        grid = _clip_grid(grid, axis, scores.limits)
        before = [float(Context(3, ROUND_FLOOR).plus(to_decimal(low)))] * bool(low < grid[0])
        beyond = [float(Context(3, ROUND_CEILING).plus(to_decimal(ends[1])))] * bool(high >= grid[-1])
        if len(edges := np.clip([*before, *grid, *beyond], *scores.limits)) <= bins + 1:
            return BinLayout(edges, grid, axis)
    return BinLayout(ends, ends, Axis())


def _compute_entropy_bits(layout: BinLayout, sample: FloatArray) -> float:
    shares = np.unique(layout.edges.searchsorted(sample, "right"), return_counts=True)[1] / len(sample)
    return float(-(shares * np.log2(shares)).sum())


def choose_bin_layout(
    sample: FloatArray,
    extent: FloatArray,
    bins: int,
    scale: str,
    whole: bool,
    durations: bool,
    limits: tuple[float, float],
) -> tuple[BinLayout, str]:
    """Return at most `bins` half-open bins over `extent`, and their scale.

    `sample` holds evenly spaced quantiles, from the lowest score to the highest. `limits` are the
    lowest edge allowed and the highest, and contain `extent`.
    """
    scores = _ScoreSample(sample, extent, whole, durations, ScoreLattice.from_sample(sample), limits)
    options = {
        each: _build_bin_layout(scores, bins, each == "log")
        for each in ("linear", "log")
        if scale in (each, "auto")
    }
    if scale == "auto":
        gain = _compute_entropy_bits(options["log"], sample) - _compute_entropy_bits(
            options["linear"], sample
        )
        # Discount the entropy gained only by having more bins, since round linear edges may use fewer.
        gain -= max(0, np.log2(len(options["log"].edges) / len(options["linear"].edges)))
        scale = "log" if gain > _LOG_PENALTY_BITS else "linear"
    layout, (values, repeats) = options[scale], np.unique(sample, return_counts=True)
    bin_indexes = layout.edges.searchsorted(values, "right")
    ties = values[(repeats >= _TIE_BIN_SHARE * len(sample)) & (np.bincount(bin_indexes)[bin_indexes] > 1)]
    if 0 < 4 * len(ties) < bins:
        layout = _build_bin_layout(scores, bins - 2 * len(ties), scale == "log")
        layout = layout._replace(
            edges=np.unique(np.concatenate([layout.edges, ties, next_above(ties, whole)])) + 0.0
        )
    return layout, scale


def build_layout_from_edges(edges: FloatArray) -> BinLayout:
    """Return the layout for explicit `edges`, on a log axis if they are evenly spaced on one."""
    grid = edges[np.isfinite(edges)]
    if len(grid) < 2:
        start = grid[0] if len(grid) else 0.0
        return BinLayout(edges, np.array([start, start + max(1.0, abs(start))]), Axis())
    is_log = (
        len(grid) > 2
        and grid[0] > 0
        and not is_evenly_spaced(grid, Axis())
        and is_evenly_spaced(grid, Axis("log"))
    )
    return BinLayout(edges, grid, Axis("log") if is_log else Axis())


def is_evenly_spaced(grid: FloatArray, axis: Axis) -> bool:
    widths = np.diff(axis.to_positions(grid))
    return bool(widths.max() <= (1 + _BAR_TOLERANCE) * widths.min())
