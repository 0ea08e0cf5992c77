"""A distribution's main statistics as plain data, for JSON and for display."""

from collections.abc import Sequence

import numpy as np

from cutline_base.tables import Row, normalize_score
from cutline_sketches.arrays import BoundedValue, to_float_array
from cutline_sketches.badges import BadgeThresholds
from cutline_sketches.distribution import ScoreDistribution

DEFAULT_QUANTILES = (0, 0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 0.999, 1)
TRIM_SHARE = 0.01
_MASS_TIE_SHARE = 0.05


def to_bound_columns(name: str, estimate: BoundedValue | None) -> Row:
    """Return the three columns of one estimate."""
    values = (
        [None] * 3
        if estimate is None
        else map(normalize_score, (estimate.value, estimate.low, estimate.high))
    )
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))


def build_quantile_rows(distribution: ScoreDistribution, quantiles: Sequence[float]) -> list[Row]:
    """Return one row per quantile. The scores are None if there are no players."""
    shares = to_float_array(quantiles, "quantiles").ravel()
    scores = distribution.estimate_quantile(shares).to_list() if distribution.total else [None] * len(shares)
    return [
        {"quantile": share, **to_bound_columns("score", score)}
        for share, score in zip(shares.tolist(), scores, strict=True)
    ]


def find_mass_ties(distribution: ScoreDistribution) -> list[Row]:
    """Return the scores that a twentieth of the players or more certainly share, the commonest first."""
    scores = np.unique(distribution.quantile(np.linspace(0, 1, 101)))
    counts = distribution.estimate_between(scores, scores).to_list()
    min_count = max(2, _MASS_TIE_SHARE * distribution.total)
    rows = [
        {"score": normalize_score(score), **to_bound_columns("count", count)}
        for score, count in zip(scores, counts, strict=True)
        if count.low >= min_count
    ]
    return sorted(rows, key=lambda row: -row["count"])


def _build_badge_rows(distribution: ScoreDistribution) -> list[Row]:
    required_scores, bounds = distribution.badge_scores(), distribution.badge_scores_bounds()
    thresholds = BadgeThresholds(distribution.badges)
    return [
        {"badge": name, "top_percent": normalize_score(threshold)}
        | to_bound_columns(
            "score", BoundedValue(required_scores[name], *within) if (within := bounds[name]) else None
        )
        for name, threshold in zip(thresholds.labels, thresholds.thresholds, strict=True)
    ]


def build_summary(distribution: ScoreDistribution, quantiles: Sequence[float]) -> Row:
    has_players = distribution.total > 0
    return {
        "label": distribution.label,
        "order": distribution.order,
        "total": distribution.total,
        "whole": distribution.whole,
        **to_bound_columns("mean", distribution.estimate_mean(0) if has_players else None),
        **to_bound_columns("trimmed_mean", distribution.estimate_mean(TRIM_SHARE) if has_players else None),
        "quantiles": build_quantile_rows(distribution, quantiles),
        "badges": _build_badge_rows(distribution),
        "ties": find_mass_ties(distribution) if has_players else [],
    }
