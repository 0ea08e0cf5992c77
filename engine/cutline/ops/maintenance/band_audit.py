"""Checks bands against the sort values of the players that they count."""

from collections.abc import Sequence

from cutline.model.values import Score
from cutline_sketches.counts import BandCounts


class BandVerifier:
    """Counts the sort values that fall in each band.

    The bands are consistent with the values if and only if no band, together with the bands nested in it,
    counts more players than there are values in its range.
    """

    def __init__(self, counts: BandCounts) -> None:
        import numpy as np

        from cutline_sketches.bands import Bands

        removed, added = (
            np.unique(np.asarray(sort_values), return_counts=True)
            for sort_values in (counts.removed, counts.added)
        )
        self._bands = bands = Bands.from_summary(counts.summary).remove_values(*removed).add_points(*added)
        cumulative_counts = np.append(0, np.cumsum(bands.counts))
        self._expected_counts = (
            cumulative_counts[bands.low.searchsorted(bands.high, "right")] - cumulative_counts[:-1]
        )
        self._actual_counts = self._expected_counts * 0
        self._buffer: list[Score] = []
        self.expected_total = counts.total
        self.actual_total = 0

    def add_sort_values(self, sort_values: Sequence[Score]) -> None:
        self.actual_total += len(sort_values)
        self._buffer += sort_values
        if len(self._buffer) > 250_000:
            self._flush()

    def _flush(self) -> None:
        import numpy as np

        sort_values = np.sort(np.array(self._buffer, np.float64))
        self._actual_counts += sort_values.searchsorted(self._bands.high, "right") - sort_values.searchsorted(
            self._bands.low
        )
        self._buffer = []

    def count_overfull_bands(self) -> int:
        self._flush()
        return int((self._expected_counts > self._actual_counts).sum())
