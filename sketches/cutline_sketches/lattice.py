"""Detects scores that lie on evenly spaced values, such as 10, 25, 40, or a quiz's 0, 3, 7, 10 percent.

Bins that cover two such values and three in alternation would show aliasing.
"""

from math import ceil, floor
from typing import NamedTuple, Self

import numpy as np

from cutline_sketches.arrays import FloatArray

_MIN_SCORES, _MAX_STEPS = 5, 2000
#: How far rounding may have moved a score from its lattice point, as a share of the spacing.
_TOLERANCE = 0.3


class ScoreLattice(NamedTuple):
    origin: float
    spacing: float
    #: Whether the scores equal the lattice points, and are not only close to them.
    exact: bool

    @classmethod
    def from_sample(cls, sample: FloatArray) -> Self | None:
        # The outermost quantiles may be estimates, or outliers.
        scores = np.unique(sample[1:-1])
        gaps = np.diff(scores)
        if len(scores) < _MIN_SCORES or np.ptp(scores) > _MAX_STEPS * gaps.min():
            return None
        steps = np.append(0, np.round(gaps / gaps[gaps < 1.6 * gaps.min()].mean()).cumsum())
        spacing = float(np.ptp(scores) / steps[-1])
        residuals = scores - scores[0] - spacing * steps
        if np.ptp(residuals) > 2 * _TOLERANCE * spacing:
            return None
        exact = bool(np.ptp(residuals) < 1e-9 * spacing)
        return cls(
            float(scores[0] + (0 if exact else (residuals.max() + residuals.min()) / 2)), spacing, exact
        )

    def fits_bin_width(self, width: float) -> bool:
        """Return whether bins of `width` cover equally many points, or so many that one more is invisible."""
        steps = width / self.spacing
        return steps > 30 or (self.exact and abs(steps - round(steps)) < 1e-6 and steps > 0.5)

    def build_edges(self, low: float, high: float, steps: int, whole: bool) -> FloatArray:
        """Return edges that enclose `low` and `high`, between lattice points unless `exact` and `whole`."""
        first, last = (floor((end - self.origin) / self.spacing / steps) for end in (low, high))
        offsets = steps * np.arange(first - 1, last + 3) - 0.5 * (not (self.exact and whole))
        digits = 0 if whole else ceil(-np.log10(self.spacing)) + 2
        edges = self.origin + self.spacing * offsets
        return np.asarray(np.ceil(edges - 1e-6) if whole else edges.round(digits))

    def snap_edges(self, edges: FloatArray) -> FloatArray:
        """Round each edge up to a lattice point, which changes no count."""
        return np.unique(self.origin + self.spacing * np.ceil((edges - self.origin) / self.spacing))
