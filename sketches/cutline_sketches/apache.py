"""Snapshots as Apache DataSketches bytes, for warehouses.

Those sketches take no weights, and a board may hold too many players to feed in one by one. But merging
a sketch with its own copy doubles every weight. So the players are divided into blocks of 1, 2, 4 and so on,
growing from both ends towards the middle, and one score stands for each block. The work grows with the
logarithm of the number of players, and the total, the lowest score and the highest are kept.
"""

from typing import Any

import numpy as np

from cutline_base.errors import InvalidInput
from cutline_base.extras import import_optional
from cutline_sketches.arrays import IntArray
from cutline_sketches.distribution import ScoreDistribution

#: Blocks of each size at each end. No block then has over 1/2000 of the players between it and its end.
_BLOCKS_PER_SIDE = 4096
_MAX_K = 32_767


def _get_block_midpoints(total: int) -> list[IntArray]:
    """Return the middle rank of each block, as one array per block size (1, 2, 4 and so on)."""
    done_low, done_high, size = 0, total, 1
    middles = []
    while done_low < done_high:
        blocks = (done_high - done_low) // size
        # Consume an odd block now, so that the remainder divides into blocks of twice the size.
        high = min(blocks // 2, _BLOCKS_PER_SIDE)
        low = high + blocks % 2
        starts = np.append(done_low + size * np.arange(low), done_high - size * np.arange(1, high + 1))
        middles.append(starts + size // 2 + 1)
        done_low, done_high, size = done_low + size * low, done_high - size * high, 2 * size
    return middles


def _build_sketch(sketch_class: Any, snapshot: ScoreDistribution, k: int, min_k: int) -> bytes:
    if not isinstance(k, int) or not min_k <= k <= _MAX_K:
        raise InvalidInput(f"k must be a whole number from {min_k} to {_MAX_K:,}, not {k!r}", "k")
    # Each doubling adds error, so it runs on a sketch with a larger `k` than requested.
    sketch = sketch_class(min(16 * k, _MAX_K))
    for ranks in reversed(_get_block_midpoints(snapshot.total)):
        if not sketch.is_empty():
            sketch.merge(sketch_class.deserialize(sketch.serialize()))
        sketch.update(snapshot.estimate_lowest(ranks).value)
    result = sketch_class(k)
    result.merge(sketch)
    return bytes(result.serialize())


def serialize_kll(snapshot: ScoreDistribution, k: int) -> bytes:
    return _build_sketch(
        import_optional("datasketches", "datasketches").kll_doubles_sketch, snapshot, k, min_k=8
    )


def serialize_tdigest(snapshot: ScoreDistribution, k: int) -> bytes:
    return _build_sketch(
        import_optional("datasketches", "datasketches").tdigest_double, snapshot, k, min_k=10
    )
