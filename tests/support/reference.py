"""Named score generators, and shard readings and snapshots built from them without Redis."""

import math
from unittest.mock import patch

import numpy as np

from cutline_sketches import ShardReading, Snapshot, compaction
from cutline_sketches.bands import Bands, get_net_changes
from cutline_sketches.counts import BandCounts, BandSummary

BADGES = (0.1, 1, 5, 10, 25, 50)
EDGE_SORT_VALUES = [
    sign * size
    for sign in (1, -1)
    for base in (
        1e-320,
        2.0**-1022,
        0.1,
        0.5,
        1,
        2,
        3.5,
        31,
        32,
        63,
        64,
        65,
        4096,
        2.0**47,
        2.0**52,
        2.0**53 - 1,
    )
    for size in (math.nextafter(base, 0), float(base), math.nextafter(base, math.inf))
] + [0.0, 5e-324, -5e-324]

SCORE_GENERATORS = {
    "lognormal": lambda rng, n: rng.lognormal(5, 2, n),
    "whole tail": lambda rng, n: np.floor(rng.pareto(1.1, n) * 40),
    "mostly zeros": lambda rng, n: rng.integers(1, 5000, n) * (rng.random(n) > 0.6) * 1.0,
    "narrow": lambda rng, n: np.round(rng.normal(1e9, 2e4, n)),
    "signed": lambda rng, n: rng.normal(0, 3, n),
    "tenths": lambda rng, n: np.round(rng.normal(40, 3, n), 1),
    "edges": lambda rng, n: rng.choice(EDGE_SORT_VALUES, n),
    "any size": lambda rng, n: rng.choice([-1, 1], n) * 2.0 ** rng.uniform(-1074, 53, n),
}


def make_log(old=(), new=()):
    """Build a log that removes the sort values `old` and adds the sort values `new`."""
    return np.array(
        [[sort_value, np.inf] for sort_value in old] + [[np.inf, sort_value] for sort_value in new], "<f8"
    ).tobytes()


def compact_summary(summary, log, hints=None):
    bands = Bands.from_summary(BandSummary.decode(summary))
    return compaction.compact_bands(bands, *get_net_changes(log), hints or compaction.SketchHints()).encode()


def make_counts(sort_values, bands=100):
    """Build counts of `sort_values`, mixed with values that are removed again. The last changes stay logged.

    They are compacted into about `bands` bands. In a small test they would otherwise all stay points.
    """
    transient, summary = sort_values[::7], b""
    *batches, last = np.array_split(np.concatenate([transient, sort_values]), 12)
    with patch.object(compaction, "_MERGE_TARGET_SHARE", 1 / bands):
        for batch in batches:
            summary = compact_summary(summary, make_log(new=batch))
        summary = compact_summary(
            summary, make_log(old=transient[: len(transient) // 2] if len(sort_values) > 20 else ())
        )
    return BandCounts.from_bytes(
        summary, make_log(transient[len(transient) // 2 if len(sort_values) > 20 else 0 :], last)
    )


def make_shard_reading(scores, order="high", exact=50, stride=1, bands=100):
    """Build the reading of a shard to which `scores` were written in order."""
    scores = np.asarray(scores, float)
    sort_values = -scores if order == "high" else scores
    best = np.argsort(sort_values, kind="stable")[:exact]
    tier = sort_values[best].tolist()
    return ShardReading(
        make_counts(np.delete(sort_values, best), bands),
        tier[:-1:stride] + tier[-1:],
        tier_size=len(tier),
        tier_stride=stride,
        whole=bool((scores == np.floor(scores)).all()),
        exact_cutoff=tier[-1] if tier else -math.inf,
    )


def make_snapshot(scores, order="high", label="", **shard_options):
    return Snapshot.from_shards(
        [make_shard_reading(scores, order, **shard_options)], order=order, badges=BADGES, label=label
    )


def generate_scores(shape, count=1500, seed=1):
    return SCORE_GENERATORS[shape](np.random.default_rng(seed), count)
