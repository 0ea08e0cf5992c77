"""The geometry of a histogram's bars and ticks, shared by the plots and the dashboard."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from cutline_sketches.arrays import FloatArray
from cutline_sketches.axes import format_tick
from cutline_sketches.histogram import Histogram

#: As shares of the chart's width.
_MIN_END_WIDTH, _MAX_END_WIDTH, _TIE_WIDTH = 0.025, 0.08, 0.008


@dataclass(frozen=True)
class HistogramBar:
    """An "end" bar counts the scores outside the axis. A "tie" bar is one score, drawn over its bin."""

    kind: Literal["bin", "end", "tie"]
    #: From 0 to 1 across the chart.
    left: float
    right: float
    #: The scores at `left` and `right`.
    low: float
    high: float
    label: str
    count: float
    count_low: int
    count_high: int


class HistogramChart:
    def __init__(self, bins: Histogram) -> None:
        self.bins, self._axis, self._grid = bins, bins.layout.axis, bins.layout.grid
        self._grid_indexes, cells = bins.get_grid_indexes(), len(self._grid) - 1
        self._end_width = min(max(1 / (cells + 4), _MIN_END_WIDTH), _MAX_END_WIDTH)
        #: A bar at an end has a gap of its own width beside it.
        self._start = 2 * self._end_width * bool(self._grid_indexes[0] < 0)
        self._stop = 1 - 2 * self._end_width * bool(self._grid_indexes[-1] == cells)

    def _project(self, values: ArrayLike) -> FloatArray:
        first, last = self._axis.to_positions(self._grid[[0, -1]])
        positions = self._axis.to_positions(np.clip(values, self._grid[0], self._grid[-1]))
        return np.asarray(self._start + (self._stop - self._start) * ((positions - first) / (last - first)))

    def get_positions(self, scores: ArrayLike) -> FloatArray:
        """Return the position of each score, from 0 to 1.

        An integer score is centred in its unit interval, and a score outside the axis in the end bar.
        """
        values = np.asarray(scores, float)
        positions = np.where(
            values < self._grid[0], self._start / 4, self._project(values + self.bins.whole / 2)
        )
        return np.where(values >= self._grid[-1], 1 - (1 - self._stop) / 4, positions)

    def build_bars(self) -> list[HistogramBar]:
        bins, grid, ties = self.bins, self._grid, self.bins.get_tie_mask()
        sides = [0, self._end_width, *self._project(grid).tolist(), 1 - self._end_width, 1]
        bars = []
        for grid_index in dict.fromkeys(self._grid_indexes.tolist()):
            if members := np.flatnonzero((self._grid_indexes == grid_index) & ~ties).tolist():
                first, last = members[0], members[-1]
                label = bins.format_label(first, last)
                if inside := [bins.format_label(tie, tie) for tie in range(first, last) if ties[tie]]:
                    label += f", but for {' and '.join(inside)}"
                if 0 <= grid_index < len(grid) - 1:
                    where = (
                        "bin",
                        *sides[grid_index + 2 : grid_index + 4],
                        *grid[grid_index : grid_index + 2].tolist(),
                    )
                else:
                    where = (
                        "end",
                        *(sides[:2] if grid_index < 0 else sides[-2:]),
                        *bins.edges[[first, last + 1]].tolist(),
                    )
                bars.append(HistogramBar(*where, label, *self._sum_counts(members)))  # type: ignore[call-arg, arg-type]
        for tie in np.flatnonzero(ties).tolist():
            low, high = bins.edges[tie : tie + 2].tolist()
            left = min(max(0, float(self.get_positions(low)) - _TIE_WIDTH / 2), 1 - _TIE_WIDTH)
            bars.append(
                HistogramBar(
                    "tie",
                    left,
                    left + _TIE_WIDTH,
                    low,
                    high,
                    bins.format_label(tie, tie),
                    *self._sum_counts([tie]),
                )
            )
        return bars

    def _sum_counts(self, members: ArrayLike) -> tuple[float, int, int]:
        bins, chosen = self.bins, np.asarray(members)
        return (
            float(bins.counts[chosen].sum()),
            int(bins.counts_low[chosen].sum()),
            int(bins.counts_high[chosen].sum()),
        )

    def get_ticks(self, max_ticks: int) -> list[tuple[float, str]]:
        """Return the position and text of each tick label, from left to right."""
        bins, (low, high) = self.bins, self._grid[[0, -1]].tolist()
        if len(self._grid) == 2 and bins.is_one_score(low, high):
            return [(float(self._project([low, high]).mean()), format_tick(low, bins.durations))]
        # Where the last bar is one whole score, its edge is the next score, which has no bar.
        last = high - (bins.whole and high - self._grid[-2] == 1)
        scores = self._axis.get_ticks(low, last, max_ticks, bins.whole, bins.durations)
        positions = self._project(scores + bins.whole / 2).tolist()
        ticks = [
            (position, format_tick(score, bins.durations))
            for position, score in zip(positions, scores.tolist(), strict=True)
        ]
        ends = []
        for bar in (bar for bar in self.build_bars() if bar.kind == "end"):
            beyond = (
                f"<{format_tick(low, bins.durations)}"
                if bar.left == 0
                else f"≥{format_tick(high, bins.durations)}"
            )
            ends.append(
                (
                    (bar.left + bar.right) / 2,
                    beyond if " " in bar.label else format_tick(bar.low, bins.durations),
                )
            )
        return sorted(
            ends + [x for x in ticks if all(abs(x[0] - position) > 0.8 / max_ticks for position, _ in ends)]
        )
