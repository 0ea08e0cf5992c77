"""Players counted by score range."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cutline_base.errors import InvalidInput
from cutline_base.tables import Row, TabularResult, format_duration, format_number, normalize_score
from cutline_sketches.arrays import FloatArray, IntArray, to_float_array
from cutline_sketches.curves import next_above
from cutline_sketches.display import BAR_COLUMN, TableSection, render_html
from cutline_sketches.distribution import ScoreDistribution
from cutline_sketches.edges import BinLayout, build_layout_from_edges, choose_bin_layout

MAX_BINS = 10_000
_BAR_CELLS = 32
#: Past this ratio of the tallest bar to the median one, most bars would vanish on a linear axis.
_STEEP_RATIO = 25


@dataclass(frozen=True, eq=False)
class Histogram(TabularResult):
    """Bin `i` holds the scores from `edges[i]` up to, but not including, `edges[i + 1]`.

    With `closed`, the last bin includes its upper edge, as in numpy. That is so for given edges, and for
    a last bin that ends at the board's `max_score`.
    """

    layout: BinLayout
    counts: FloatArray
    counts_low: IntArray
    counts_high: IntArray
    #: "linear" or "log" for automatic edges, else "given".
    scale: str
    whole: bool
    durations: bool
    #: All the players, of whom some may lie outside given edges.
    total: int
    #: The board's `max_score`, if the last bin ends there. The layout's own edge is the next possible score.
    closing_edge: float | None = None

    @classmethod
    def from_distribution(cls, snapshot: ScoreDistribution, bins: int | ArrayLike, scale: str) -> Self:
        if scale not in ("auto", "linear", "log"):
            raise InvalidInput(f"scale must be 'auto', 'linear' or 'log', not {scale!r}", "scale")
        if isinstance(bins, int | np.integer):
            if not 1 <= bins <= MAX_BINS:
                raise InvalidInput(f"bins must be from 1 to {MAX_BINS:,}, not {bins}", "bins")
            sample = snapshot.quantile(np.linspace(0, 1, 1001))
            rules = snapshot.whole, snapshot.rules.durations
            minimum, maximum = snapshot.get_score_limits()
            if snapshot.whole:
                minimum, maximum = float(np.ceil(minimum)), float(np.floor(maximum))
            limits = minimum, float(next_above(np.array(maximum), snapshot.whole))
            layout, scale = choose_bin_layout(sample, snapshot.extent(), int(bins), scale, *rules, limits)
            closing_edge = maximum if layout.edges[-1] == limits[1] else None
            return replace(cls.from_layout(snapshot, layout, scale), closing_edge=closing_edge)
        edges = to_float_array(bins, "bins").copy()
        if edges.ndim != 1 or len(edges) < 2 or (edges[1:] <= edges[:-1]).any():
            raise InvalidInput("bins must be a count, or two or more edges in rising order", "bins")
        return cls.from_layout(snapshot, build_layout_from_edges(edges), "given")

    @classmethod
    def from_layout(cls, snapshot: ScoreDistribution, layout: BinLayout, scale: str) -> Self:
        edges = layout.edges
        inside = snapshot.estimate_under(edges[1:], inclusive=False)
        if scale == "given":
            last = snapshot.estimate_under(edges[-1], inclusive=True)
            inside.value[-1], inside.low[-1], inside.high[-1] = last.value, last.low, last.high
        inside -= snapshot.estimate_under(edges[:-1], inclusive=False)
        counts = inside.value, np.maximum(inside.low, 0), inside.high
        return cls(layout, *counts, scale, snapshot.whole, snapshot.rules.durations, snapshot.total)

    def recount_bins(self, other: ScoreDistribution) -> Self:
        return replace(
            self.from_layout(other, self.layout, self.scale), whole=self.whole, closing_edge=self.closing_edge
        )

    @property
    def edges(self) -> FloatArray:
        edges = self.layout.edges
        return edges if self.closing_edge is None else np.append(edges[:-1], self.closing_edge)

    @property
    def closed(self) -> bool:
        return self.scale == "given" or self.closing_edge is not None

    @property
    def steep(self) -> bool:
        """Whether the bars need a log axis to be seen."""
        filled = self.counts[self.counts >= 0.5]
        if not len(filled) or filled.max() <= _STEEP_RATIO * np.median(filled):
            return False
        # A bell's tails are thin too, but a log axis would flatten its shape.
        return self.scale == "log" or bool(filled.max() > filled.sum() / 2)

    def get_bar_lengths(self) -> FloatArray:
        """Return each bar's length from 0 to 1, on a log scale if `steep`."""
        sizes = np.log1p(self.counts) if self.steep else self.counts
        return np.asarray(sizes / (sizes.max() or 1))

    def get_grid_indexes(self) -> IntArray:
        """Return each bin's index in the grid: -1 before the grid, and the grid's bin count after it."""
        edges, grid, _ = self.layout
        grid_indexes = grid.searchsorted(edges[:-1], "right") - 1
        return np.where((edges[1:] > grid[-1]) & (grid_indexes >= 0), len(grid) - 1, grid_indexes)

    def get_tie_mask(self) -> NDArray[np.bool_]:
        """Return whether each bin is a single heavily tied score that was split out of a grid bin."""
        grid_indexes, edges = self.get_grid_indexes(), self.layout.edges.tolist()
        single = np.array([self.is_one_score(*pair) for pair in pairwise(edges)])
        shares_a_bin = np.bincount(grid_indexes + 1)[grid_indexes + 1] > 1
        return single & shares_a_bin & (grid_indexes >= 0) & (grid_indexes < len(self.layout.grid) - 1)

    def is_one_score(self, start: float, stop: float) -> bool:
        return bool(stop == np.nextafter(start, np.inf) or (self.whole and stop - start == 1))

    def _get_display_edge(self, index: int) -> tuple[float, bool]:
        """Return the edge to display, and whether the actual edge is the next double, as after a tie."""
        edges = self.layout.edges
        if self.closing_edge is not None and index == len(edges) - 1:
            return self.closing_edge, True
        edge = edges[index]
        below = np.nextafter(edge, -np.inf)
        past = not self.whole and index > 0 and below in (0, edges[index - 1])
        return float(below if past else edge), past

    def format_label(self, first: int, last: int) -> str:
        """Return the range of a run of bins: "0" or "5 to 9" for whole scores, else "0.5 to <1"."""
        (start, over), (stop, closed) = self._get_display_edge(first), self._get_display_edge(last + 1)
        closed |= self.closed and last == len(self.counts) - 1
        if self.whole and np.ceil(start) < stop:
            start, stop, closed = np.ceil(start), np.floor(stop) if closed else np.ceil(stop) - 1, True
        low, high = (
            (format_duration if self.durations and np.isfinite(x) else format_number)(x, 17)
            for x in (start, stop)
        )
        return low if start == stop else f"{'>' * over}{low} to {'<' * (not closed)}{high}"

    def labels(self) -> list[str]:
        return [self.format_label(index, index) for index in range(len(self.counts))]

    def rows(self) -> list[Row]:
        columns = self.edges[:-1], self.edges[1:], self.counts, self.counts_low, self.counts_high
        return [
            {
                "start": normalize_score(start),
                "stop": normalize_score(stop),
                "count": count,
                "count_low": low,
                "count_high": high,
            }
            for start, stop, count, low, high in zip(*(column.tolist() for column in columns), strict=True)
        ]

    def _repr_html_(self) -> str:
        return render_html([build_histogram_section(self)])


def _render_bar(length: float, is_overflow: bool) -> str:
    full, eighths = divmod(max(1, round(length * _BAR_CELLS * 8)), 8)
    return "░" * max(1, full) if is_overflow else "█" * full + " ▏▎▍▌▋▊▉"[eighths].strip()


def build_histogram_section(bins: Histogram) -> TableSection:
    total, ends = bins.total or 1, np.isin(bins.get_grid_indexes(), (-1, len(bins.layout.grid) - 1)).tolist()
    rows = [
        {
            "score": label,
            "players": f"{count:,.0f}",
            "share": f"{count / total:.2%}",
            BAR_COLUMN: _render_bar(length, is_end) if count >= 0.5 else "",
        }
        for label, count, length, is_end in zip(
            bins.labels(), bins.counts, bins.get_bar_lengths(), ends, strict=True
        )
    ]
    return TableSection("Histogram, bars on a log scale" if bins.steep else "Histogram", rows)
