"""Assertions that compare every result of a snapshot with a full sort of the same scores."""

import math

import numpy as np
import pytest

from cutline_sketches.badges import BadgeThresholds

QUANTILES = np.arange(201) / 200


def assert_within_bounds(bounds, *values, tolerance=0):
    for value in values:
        assert np.all(bounds.low - tolerance <= value) and np.all(value <= bounds.high + tolerance)


def assert_non_decreasing(*series):
    for values in series:
        assert np.all(np.diff(values) >= 0)


def make_probe_scores(scores):
    """Return each score, its adjacent doubles, and values between and beyond the scores."""
    distinct = np.unique(scores)
    near = [
        np.nextafter(distinct, -np.inf),
        np.nextafter(distinct, np.inf),
        distinct + 0.5,
        distinct - 1,
        [-np.inf, np.inf],
    ]
    return np.unique(np.concatenate([distinct, *near]))


def assert_snapshot_matches(snap, scores):
    ranked, total, probes = np.sort(scores), len(scores), make_probe_scores(scores)
    below, upto = ranked.searchsorted(probes), ranked.searchsorted(probes, "right")
    assert snap.total == total

    assert_within_bounds(snap.cdf_bounds(probes), upto / total, snap.cdf(probes))
    assert_non_decreasing(snap.cdf(probes), *snap.cdf_bounds(probes))

    high = snap.order == "high"
    top = 100 * (total - below if high else upto) / total
    assert_within_bounds(snap.top_percent_bounds(probes), top, snap.top_percent(probes))
    worsening = probes[::-1] if high else probes
    assert_non_decreasing(snap.top_percent(worsening), *snap.top_percent_bounds(worsening))

    quantiles = ranked[(np.arange(1, total + 1) / total).searchsorted(QUANTILES)]
    estimates = snap.quantile(QUANTILES)
    assert_within_bounds(snap.quantile_bounds(QUANTILES), quantiles, estimates)
    assert_non_decreasing(estimates, *snap.quantile_bounds(QUANTILES))
    assert not snap.whole or (estimates == np.floor(estimates)).all()

    first, last = np.sort(np.random.default_rng(0).integers(len(probes), size=(2, 500)), axis=0)
    for start, stop in ((first, last), (first, first)):
        ends = probes[start], probes[stop]
        assert_within_bounds(
            snap.count_between_bounds(*ends), upto[stop] - below[start], snap.count_between(*ends)
        )

    for trim in (0, 0.1, 0.49):
        kept = ranked[int(trim * total) : total - int(trim * total)]
        rounding = 1e-12 * np.abs(kept).max()
        assert_within_bounds(
            snap.trimmed_mean_bounds(trim), kept.mean(), snap.trimmed_mean(trim), tolerance=rounding
        )

    for scale in ("auto", "linear", "log"):
        bins = snap.histogram(scale=scale)
        counts = np.diff(ranked.searchsorted(bins.edges))
        assert len(counts) <= 24 and bins.counts.sum() == pytest.approx(total)
        for inside in (counts, bins.counts):
            assert (bins.counts_low <= inside).all() and (inside <= bins.counts_high).all()

    thresholds = BadgeThresholds(snap.badges)
    decimals = next((n for n in range(1, 10) if np.allclose(ranked.round(n), ranked, 1e-15, 0)), None)
    for threshold, (name, score) in zip(thresholds.thresholds, snap.badge_scores().items(), strict=True):
        assert (score is None) == (100 / total > threshold)
        if score is not None:
            worse = (
                score - (1 if high else -1)
                if snap.whole
                else math.nextafter(score, -math.inf if high else math.inf)
                if decimals is None
                else round(score - (1 if high else -1) * 10.0**-decimals, decimals)
            )
            # The next player to reach the score adds one to the count at it.
            certain, short = (
                round(snap.top_percent_bounds(x).high * total / 100) + 1 for x in (score, worse)
            )
            assert abs(score) >= 2**53 or 100 * certain / total <= threshold
            assert abs(worse) >= 2**53 or snap.rules.gap or 100 * short / total > threshold
            low, upper = snap.badge_scores_bounds()[name]
            representable = probes == np.floor(probes) if snap.whole else np.full(len(probes), True)
            if decimals is not None:
                representable &= np.isclose(probes.clip(-1e16, 1e16).round(decimals), probes, 0, 0)
            joined = 100 * (np.round(top * total / 100) + 1) / total
            assert (joined[representable & (probes < low if high else probes > upper)] > threshold).all()
