"""Bands as numpy arrays, and how logged changes are applied to them. counts.py defines the terms.

Every player is counted by one band that contains their sort value. A removed value is subtracted from the
innermost non-empty band that contains it. If an outer band had counted that player, the two bands have in
effect swapped players, which is valid because the other player also lies within the outer band. The counts
therefore stay correct under any sequence of updates.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cutline_base.errors import InvalidInput
from cutline_sketches.arrays import FloatArray, IntArray
from cutline_sketches.counts import NO_SORT_VALUE, ROOT_LEAF, ROOT_WITH_CHILDREN, BandSummary

MAX_SORT_VALUE = 2.0**53
#: The `shape` of a point that is never merged with its neighbours, because many players share its value.
PINNED_SHAPE = 255


def get_net_changes(log: bytes) -> tuple[FloatArray, IntArray]:
    """Return the sort values that `log` changes, ascending, and the net change in players at each."""
    old, new = (
        np.sort(column[column < NO_SORT_VALUE]) for column in np.frombuffer(log, "<f8").reshape(-1, 2).T
    )
    return compute_net_changes(old, new)


def compute_net_changes(old: FloatArray, new: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return the changed sort values and their net changes, given ascending `old` and `new` values."""
    sort_values = np.concatenate([old, new])
    if not len(sort_values):
        return sort_values, np.zeros(0, np.int64)
    order = np.argsort(sort_values, kind="stable")
    sort_values, run_starts = sort_values[order], find_run_starts(sort_values[order])
    deltas = np.add.reduceat(np.where(order < len(old), -1, 1), run_starts)
    return sort_values[run_starts[deltas != 0]], deltas[deltas != 0]


def find_run_starts(sorted_values: FloatArray) -> IntArray:
    """Return the index at which each run of equal values begins."""
    return np.flatnonzero(np.append(True, sorted_values[1:] != sorted_values[:-1])[: len(sorted_values)])


@dataclass(frozen=True, eq=False)
class Bands:
    """Bands in ascending order of `low`. A band precedes the bands nested in it."""

    low: FloatArray
    high: FloatArray
    counts: IntArray
    shape: NDArray[np.uint8]

    @classmethod
    def from_summary(cls, summary: BandSummary) -> Self:
        prefix_sums = np.asarray(summary.prefix_sums, np.int64)
        band_counts = prefix_sums[1:] - prefix_sums[:-1]
        bands = cls(np.asarray(summary.low), np.asarray(summary.high), band_counts, np.asarray(summary.shape))
        if not (
            (band_counts > 0).all() and (bands.low <= bands.high).all() and (np.diff(bands.low) >= 0).all()
        ):
            raise InvalidInput("the band summary is damaged: its bands are out of order", "summary")
        return bands

    def encode(self) -> bytes:
        parent = np.where(
            self.parent >= 0, self.parent, np.where(self.is_leaf, ROOT_LEAF, ROOT_WITH_CHILDREN)
        )
        prefix_sums = np.append(0, np.cumsum(self.counts))
        columns = self.low, self.high, prefix_sums.astype("<u4"), parent.astype("<i4"), self.shape
        return b"".join(column.tobytes() for column in columns)

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, selection: IntArray | NDArray[np.bool_]) -> Self:
        return type(self)(
            self.low[selection], self.high[selection], self.counts[selection], self.shape[selection]
        )

    @cached_property
    def is_leaf(self) -> NDArray[np.bool_]:
        return np.append(self.low[1:] > self.high[:-1], True)[: len(self)]

    @cached_property
    def depth(self) -> IntArray:
        """The number of bands that enclose each band. Every earlier band either encloses it or has ended."""
        inner = np.flatnonzero(~self.is_leaf)
        ends = self.low.searchsorted(self.high[inner], "right")
        steps = np.bincount(inner + 1, minlength=len(self) + 1) - np.bincount(ends, minlength=len(self) + 1)
        return np.cumsum(steps)[:-1]

    @cached_property
    def parent(self) -> IntArray:
        """The index of the band that directly encloses each band, or -1."""
        parent = np.full(len(self), -1)
        for outer, inner in zip(self.layers, self.layers[1:], strict=False):
            parent[inner] = outer[outer.searchsorted(inner) - 1]
        return parent

    @cached_property
    def layers(self) -> list[IntArray]:
        """The indexes of the bands at each depth. Bands of the same depth are disjoint."""
        return [np.flatnonzero(self.depth == depth) for depth in range(self.depth.max(initial=-1) + 1)]

    @cached_property
    def ancestor_counts(self) -> IntArray:
        """The total count of the bands that enclose each band."""
        totals = np.zeros(len(self), np.int64)
        for layer in self.layers[1:]:
            totals[layer] = (totals + self.counts)[self.parent[layer]]
        return totals

    @property
    def max_bounds_width(self) -> int:
        """The maximum width, in players, of the bounds on any count."""
        return int((self.ancestor_counts + self.counts)[self.low < self.high].max(initial=0))

    def find_innermost(self, sort_values: FloatArray) -> IntArray:
        """Return the index of the innermost band that contains each sort value, or -1."""
        found = self.low.searchsorted(sort_values, "right") - 1
        unresolved = np.flatnonzero(found >= 0)
        while len(unresolved := unresolved[self.high[found[unresolved]] < sort_values[unresolved]]):
            found[unresolved] = self.parent[found[unresolved]]
            unresolved = unresolved[found[unresolved] >= 0]
        return found

    def remove_values(self, sort_values: FloatArray, counts: IntArray) -> Self:
        """Return the bands with `counts` players removed at the ascending `sort_values`."""
        if not len(sort_values):
            return self
        band_counts, band = self.counts.copy(), self.find_innermost(sort_values)
        pending = np.bincount(band + 1, counts, len(self) + 1).astype(np.int64)
        unmatched = [(sort_values[band < 0], counts[band < 0])]
        pending = pending[1:]
        for depth, layer in reversed(list(enumerate(self.layers))):
            band_counts[layer] -= pending[layer]
            underflowed = layer[band_counts[layer] < 0]
            if depth:
                np.add.at(pending, self.parent[underflowed], -band_counts[underflowed])
            else:
                unmatched.append((self.low[underflowed], -band_counts[underflowed]))
            band_counts[underflowed] = 0
        # Removals are unmatched only after a wrong `previous` on an untracked board. They are subtracted from
        # the nearest bands, so that the total stays correct.
        for unmatched_values, unmatched_counts in unmatched:
            for sort_value, count in zip(unmatched_values.tolist(), unmatched_counts.tolist(), strict=True):
                nearest = np.argsort(np.abs(self.low - sort_value), kind="stable")
                band_counts[nearest] -= np.clip(
                    count - (np.cumsum(band_counts[nearest]) - band_counts[nearest]), 0, band_counts[nearest]
                )
        return type(self)(self.low, self.high, band_counts, self.shape)[band_counts > 0]

    def add_points(self, sort_values: FloatArray, counts: IntArray) -> Self:
        """Return the bands with `counts` players added as points at the ascending `sort_values`."""
        indexes, band_counts = self.low.searchsorted(sort_values, "right"), self.counts.copy()
        exists = indexes > 0
        exists[exists] = (self.low[indexes[exists] - 1] == sort_values[exists]) & (
            self.high[indexes[exists] - 1] == sort_values[exists]
        )
        band_counts[indexes[exists] - 1] += counts[exists]
        indexes, sort_values, counts = indexes[~exists], sort_values[~exists], counts[~exists]
        low, high = np.insert(self.low, indexes, sort_values), np.insert(self.high, indexes, sort_values)
        return type(self)(
            low, high, np.insert(band_counts, indexes, counts), np.insert(self.shape, indexes, 0)
        )
