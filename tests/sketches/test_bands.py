"""Compaction, and counting from a summary and its log, compared with a full sort."""

import numpy as np
import pytest

from cutline_base.errors import InvalidInput
from cutline_sketches import compaction
from cutline_sketches.bands import Bands, get_net_changes
from cutline_sketches.bounded_cdf import BoundedCdf
from cutline_sketches.counts import BandCounts, BandSummary
from cutline_sketches.downsampled_cdf import DownsampledCdf, encode_cdf
from support.reference import SCORE_GENERATORS, compact_summary, generate_scores, make_counts, make_log
from support.truth import assert_non_decreasing, make_probe_scores


def assert_counts(count_around, sort_values, max_width):
    """Check the bounds of `count_around`, and return the probes and the upper bounds at them."""
    sort_values = np.sort(sort_values)
    probes = make_probe_scores(sort_values[:: 1 + len(sort_values) // 1500])[1:-1]
    better, _, max_better, as_good, _, max_as_good = np.array(
        [count_around(sort_value) for sort_value in probes.tolist()]
    ).T
    for lower_bound, upper_bound, side in ((better, max_better, "left"), (as_good, max_as_good, "right")):
        truth = sort_values.searchsorted(probes, side)
        assert ((lower_bound <= truth) & (truth <= upper_bound)).all()
    assert (max_as_good - as_good).max() <= max_width
    assert_non_decreasing(as_good, max_as_good)
    return probes, max_as_good


@pytest.mark.parametrize("bands", [10, 100, 5000])
@pytest.mark.parametrize("shape", SCORE_GENERATORS)
def test_bounds_are_valid_and_monotonic_under_updates_and_match_the_cdf(shape, bands, monkeypatch):
    monkeypatch.setattr(compaction, "_MERGE_TARGET_SHARE", 1 / bands)
    random, sort_values = np.random.default_rng(bands), generate_scores(shape, 2000)
    summary = compact_summary(b"", make_log(new=sort_values))
    for round_index in range(8):
        indexes = random.choice(len(sort_values), 400, replace=False)
        # Even rounds concentrate the new values in a few bands, which creates nested bands.
        new = (
            generate_scores(shape, 400, seed=round_index + 2)
            if round_index % 2
            else np.sort(generate_scores(shape, 8000, round_index))[3000:3400]
        )
        log, sort_values[indexes] = make_log(sort_values[indexes], new), new
        counts = BandCounts.from_bytes(summary, log)
        probes, max_as_good = assert_counts(counts.count_around, sort_values, 64)
        assert counts.total == len(sort_values)
        assert (
            BoundedCdf.from_counts(counts, False, -np.inf).upper_bound.evaluate(probes) == max_as_good
        ).all()
        summary = compact_summary(summary, log)


@pytest.mark.parametrize("piece", [1, 3, 200])
def test_log_gives_the_same_counts_for_any_chunk_size(piece):
    sort_values = generate_scores("tenths", 600)
    summary = compact_summary(b"", make_log(new=sort_values))
    log = make_log(new=sort_values[:300] + 0.1) + make_log(old=sort_values[100:])
    whole, counts = BandCounts.from_bytes(summary, log), BandCounts.from_bytes(summary, b"")
    for first in range(0, len(log), 16 * piece):
        counts = counts.apply_log(log[first : first + 16 * piece])
    assert (counts.added, counts.removed) == (whole.added, whole.removed)


def test_converging_scores_keep_the_width_guarantee_and_few_bands():
    indexes = np.arange(1, 120_001)
    sort_values, summary = 5 + (-1.0) ** indexes / indexes**2, b""
    for batch in np.array_split(sort_values, 30):
        summary = compact_summary(summary, make_log(new=batch))
    assert len(BandSummary.decode(summary).low) < 20_000
    assert_counts(BandCounts.from_bytes(summary, b"").count_around, sort_values, 120)


def test_removing_an_uncounted_sort_value_still_lowers_the_total():
    summary = compact_summary(compact_summary(b"", make_log(new=[1, 2, 3])), make_log(old=[2.5, 3, 3]))
    assert BandCounts.from_bytes(summary, b"").total == 0


def test_hinted_tie_stays_a_point_and_knots_skew_a_band():
    sort_values = 1e9 + np.arange(60_000) / 8 + 0.01
    summary = compact_summary(b"", make_log(new=sort_values))
    first = BandSummary.decode(summary)
    tie, (low, high) = sort_values[30_001] + 0.02, (first.low[-2], first.high[-2])
    hints = compaction.SketchHints([tie], (low + (high - low) * np.linspace(0, 0.2, 9)).tolist())
    summary = compact_summary(compact_summary(summary, make_log(new=[tie]), hints), make_log(new=[tie]))
    before = BandCounts.from_bytes(compact_summary(b"", make_log(new=sort_values)), b"")
    after = BandCounts.from_bytes(summary, b"")
    assert after.count_around(tie)[3] - after.count_around(np.nextafter(tie, 0))[3] == 2
    middle = low + (high - low) / 10
    ahead = [counts.count_around(middle)[4] - counts.count_around(middle)[3] for counts in (before, after)]
    assert ahead[1] == pytest.approx(5 * ahead[0], 0.05)


@pytest.mark.parametrize("shape", SCORE_GENERATORS)
def test_downsampled_cdf_keeps_valid_bounds_in_a_few_thousand_knots(shape):
    sort_values = generate_scores(shape, 100_000)
    stored = encode_cdf(BoundedCdf.from_counts(make_counts(sort_values, 5000), True, -np.inf), 115)
    assert len(stored) < 56 * 10_000 and DownsampledCdf(stored).total == len(sort_values)
    assert_counts(DownsampledCdf(stored).count_around, sort_values, 115)


def test_empty_log_compacts_to_an_empty_summary():
    assert BandCounts.from_bytes(compact_summary(b"", b""), b"").count_around(1) == (0,) * 6
    assert [len(part) for part in get_net_changes(make_log([1], [1]))] == [0, 0]


def test_corrupt_summary_is_rejected():
    summary = compact_summary(b"", make_log(new=[1, 2]))
    with pytest.raises(InvalidInput, match="wrong length"):
        BandSummary.decode(summary[:-1])
    with pytest.raises(InvalidInput, match="out of order"):
        Bands.from_summary(BandSummary.decode(summary[8:16] + summary[:8] + summary[16:]))
