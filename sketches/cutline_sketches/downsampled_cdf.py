"""A board's distribution, downsampled to a few thousand knots. Decoding it does not import numpy."""

import struct
from array import array
from bisect import bisect_left
from typing import TYPE_CHECKING

from cutline_sketches.counts import CountBounds

if TYPE_CHECKING:
    from cutline_sketches.bounded_cdf import BoundedCdf

_HEADER = struct.Struct("<?7x")
#: The players between two knots are at most this share of all, and fewer near the top.
_STEP_SHARE, _STEP_NEAR_TOP = 1 / 4000, 0.01


def encode_cdf(cdf: "BoundedCdf", max_width: float) -> bytes:
    """Encode a `DownsampledCdf` whose bounds span at most `max_width` players, if the source's allow it."""
    import numpy as np

    total, knots = cdf.total, np.array([2.0**60])
    if total:
        steps = cdf.upper_bound
        source_width = int((steps.counts - cdf.lower_bound.evaluate(steps.knots)).max())
        step = max(1, int(min(total * _STEP_SHARE, max(max_width - source_width, max_width / 10))))
        near_top = (1 + _STEP_NEAR_TOP) ** np.arange(np.log(step / _STEP_NEAR_TOP) / _STEP_NEAR_TOP)
        ranks = np.append(np.arange(1, total + 1, step), near_top.astype(np.int64)).clip(max=total)
        knots = np.unique(
            [*steps.value_at_rank(ranks), *cdf.lower_bound.value_at_rank(np.array([total])), *knots]
        )
    below, upto = cdf.count_below(knots), cdf.count_up_to(knots)
    counts = np.stack([below.low, below.value, below.high, upto.low, upto.value, upto.high], axis=1)
    return _HEADER.pack(cdf.whole) + knots.tobytes() + counts.astype("<f8").tobytes()


class DownsampledCdf:
    def __init__(self, stored: bytes) -> None:
        (self._whole,) = _HEADER.unpack_from(stored)
        values = array("d", stored[_HEADER.size :])
        #: The last knot is above every sort value. Each knot has the six numbers of `CountBounds`.
        self._knots, self._counts = values[: len(values) // 7], values[len(values) // 7 :]
        self.total = int(self._counts[-1])

    def count_around(self, sort_value: float) -> CountBounds:
        index = bisect_left(self._knots, sort_value)
        right, first = self._knots[index], 6 * index
        if right == sort_value:
            better, below, max_better, as_good, upto, max_as_good = self._counts[first : first + 6]
            return int(better), below, int(max_better), int(as_good), upto, int(max_as_good)
        if not index:
            return 0, 0, 0, 0, 0, 0
        min_better, start, _, _, stop, max_as_good = self._counts[first - 3 : first + 3]
        left = self._knots[index - 1]
        if self._whole and right - left > 1:
            rise = (stop - start) / (right - left - 1)
            below, upto = (
                start - rise * (-sort_value // 1 + left + 1),
                start + rise * (sort_value // 1 - left),
            )
        else:
            below = upto = start + (stop - start) * (sort_value - left) / (right - left)
        return int(min_better), below, int(max_as_good), int(min_better), upto, int(max_as_good)
