import dataclasses
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest

from cutline_base.errors import InvalidInput
from cutline_sketches import Snapshot
from cutline_sketches.badges import BadgeThresholds, format_badge_label
from support.reference import BADGES, SCORE_GENERATORS, generate_scores, make_shard_reading, make_snapshot
from support.truth import assert_snapshot_matches, assert_within_bounds

TIER_OPTIONS = [{}, {"exact": 0}, {"exact": 5000}, {"exact": 900, "stride": 7}]


@pytest.mark.parametrize("tier_options", TIER_OPTIONS, ids=str)
@pytest.mark.parametrize("order", ["high", "low"])
@pytest.mark.parametrize("shape", SCORE_GENERATORS)
def test_bounds_are_valid_and_curves_are_monotonic(shape, order, tier_options):
    scores = generate_scores(shape)
    assert_snapshot_matches(make_snapshot(scores, order, **tier_options), scores)


@pytest.mark.parametrize("scores", [[0], [5], [-2.5], [3.7] * 90, [1, 2], [2**53, -(2**53)], [5e-324, 0]])
@pytest.mark.parametrize("exact", [0, 50])
def test_tiny_and_extreme_boards_have_valid_bounds(scores, exact):
    assert_snapshot_matches(make_snapshot(scores, exact=exact), np.array(scores, float))


@pytest.mark.parametrize("shape", SCORE_GENERATORS)
def test_merging_regions_keeps_the_bounds_even_if_only_some_are_whole(shape):
    parts = [
        generate_scores(shape, 600),
        np.round(generate_scores(shape, 400, seed=2)),
        [],
        generate_scores("tenths", 300),
    ]
    merged = Snapshot.merge(make_snapshot(part, stride=2, label=f"r{n % 2}") for n, part in enumerate(parts))
    assert merged.label == "r0 + r1"
    assert_snapshot_matches(merged, np.concatenate(parts))


@pytest.mark.parametrize("shape", SCORE_GENERATORS)
def test_shards_read_together_keep_the_bounds(shape):
    scores = generate_scores(shape)
    shards = [make_shard_reading(scores[n::4], stride=1 + n // 3) for n in range(4)] + [
        make_shard_reading([])
    ]
    assert_snapshot_matches(Snapshot.from_shards(shards, order="high", badges=BADGES), scores)


@pytest.mark.parametrize("shape", ["lognormal", "whole tail", "mostly zeros", "narrow"])
def test_the_estimate_is_within_two_hundredths_of_a_point(shape):
    scores = generate_scores(shape, 80_000)
    snap = make_snapshot(scores, bands=5000)
    truth = 100 * (len(scores) - np.sort(scores).searchsorted(scores)) / len(scores)
    low, high = snap.top_percent_bounds(scores)
    assert np.abs(snap.top_percent(scores) - truth).max() <= 0.02
    assert (high - low).max() <= 0.1


def test_a_board_inside_its_exact_tier_agrees_with_numpy():
    scores = generate_scores("tenths", 400)
    snap = make_snapshot(scores, exact=400)
    shares = [0, 0.25, 0.5, 1]
    assert snap.quantile(shares).tolist() == np.quantile(scores, shares, method="inverted_cdf").tolist()
    edges = [30, 38.5, 40, 41.1]
    assert snap.histogram(edges).counts.tolist() == np.histogram(scores, edges)[0].tolist()
    assert snap.mean() == pytest.approx(scores.mean(), rel=1e-14)
    assert snap.trimmed_mean(0.1) == pytest.approx(np.sort(scores)[40:-40].mean(), rel=1e-14)


def test_mean_bounds_contain_the_true_mean_and_the_estimate():
    scores = generate_scores("narrow")
    snap = make_snapshot(scores)
    low, high = snap.mean_bounds()
    assert scores.min() < low < high < scores.max()
    assert low <= scores.mean() <= high and low <= snap.mean() <= high


def test_a_mass_tie_at_zero_is_the_median_and_beats_nobody():
    snap = make_snapshot([0] * 900 + list(range(1, 101)), exact=10)
    assert (snap.quantile(0.5), snap.top_percent(0), snap.count_between(0, 0)) == (0, 100, 900)
    assert math.copysign(1, snap.quantile(0.5)) == 1
    assert snap.summary()["ties"] == [{"score": 0, "count": 900, "count_low": 900, "count_high": 900}]
    assert snap.histogram().labels()[0] == "0"


def test_tie_on_a_fractional_score_is_counted_exactly():
    snap = make_snapshot([3.7] * 30, exact=0)
    assert (snap.top_percent(3.7), snap.count_between(3.7, 3.7), snap.cdf(3.7)) == (100, 30, 1)


def test_scores_above_the_exact_cutoff_are_exact():
    scores = generate_scores("narrow")
    best = np.sort(scores)[-40:]
    low, high = make_snapshot(scores).top_percent_bounds(best)
    assert (low == high).all()


def test_a_quantile_is_not_moved_by_rounding():
    assert make_snapshot(range(1, 101), exact=100).quantile([0.07, 0.29, 0.57]).tolist() == [7, 29, 57]


def test_badge_score_beats_the_last_player_with_the_badge():
    snap = make_snapshot(range(1, 201), exact=200)
    assert list(snap.badge_scores().values()) == [None, 200, 192, 182, 152, 102]
    assert snap.badge([[199, 198], [101, 100]]).tolist() == [["Top 1%", "Top 5%"], ["Top 50%", None]]
    assert snap.badge(191) == "Top 5%"


def test_badge_labels_omit_trailing_zeros_and_thresholds_are_inclusive():
    assert [format_badge_label(top) for top in (5, 0.1, 100, 1e-5)] == [
        "Top 5%",
        "Top 0.1%",
        "Top 100%",
        "Top 0.00001%",
    ]
    assert [BadgeThresholds([10, 1]).get_badge(top) for top in (1, 1.0001, 10.5)] == [
        "Top 1%",
        "Top 10%",
        None,
    ]


def test_one_number_gives_a_python_number_and_an_array_keeps_its_shape():
    snap = make_snapshot(generate_scores("lognormal"))
    assert {type(value) for value in (snap.top_percent(9), snap.quantile(0.5), *snap.cdf_bounds(9))} == {
        float
    }
    many = generate_scores("lognormal", 40_000).reshape(200, 200)
    assert snap.top_percent(many).shape == (200, 200)
    assert snap.top_percent(many)[-1].tolist() == [snap.top_percent(score) for score in many[-1]]
    assert snap.top_percent([]).shape == snap.badge([]).shape == (0,)


@pytest.mark.parametrize("order", ["high", "low"])
@pytest.mark.parametrize("shapes", [("lognormal", "whole tail"), ("tenths", "tenths"), ("narrow", "narrow")])
def test_the_ks_distance_and_the_shifts_contain_the_truth(shapes, order):
    one, two = generate_scores(shapes[0]), generate_scores(shapes[1], 1000, seed=2)
    first, second = make_snapshot(one, order), make_snapshot(two, order)
    probes = np.append(one, two)
    gap = np.abs(
        np.sort(one).searchsorted(probes, "right") / 1500 - np.sort(two).searchsorted(probes, "right") / 1000
    )
    assert_within_bounds(
        first.ks_distance_bounds(second), gap.max(), first.ks_distance(second), tolerance=1e-15
    )
    assert first.ks_distance(second) == pytest.approx(gap.max(), abs=0.02)
    assert first.ks_distance(first) == 0
    for row in first.compare(second, quantiles=[0.25, 0.5]).rows()[2:]:
        before, after = (np.quantile(s, row["quantile"], method="inverted_cdf") for s in (one, two))
        assert row["shift_low"] <= after - before <= row["shift_high"]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda snap: snap.quantile(99), "from 0 to 1"),
        (lambda snap: snap.top_percent(math.nan), "NaN"),
        (lambda snap: snap.top_percent(None), "missing"),
        (lambda snap: snap.cdf("12"), "must be a number"),
        (lambda snap: snap.cdf([[1], [1, 2]]), "must be a number"),
        (lambda snap: snap.count_between(2, 1), "above high"),
        (lambda snap: snap.count_between([1, 2], [3, 4, 5]), "one shape"),
        (lambda snap: snap.trimmed_mean(0.5), "trim"),
        (lambda snap: snap.histogram(0), "bins"),
        (lambda snap: snap.histogram([3, 1]), "rising"),
        (lambda snap: snap.histogram(scale="sqrt"), "scale"),
        (lambda snap: snap + make_snapshot([1], "low"), "cannot merge"),
        (lambda snap: snap.compare(make_snapshot([1], "low")), "cannot be compared"),
        (lambda snap: snap.compare(), "2 or more"),
        (lambda snap: snap.compare(make_snapshot([], label="monday")), "monday has no players"),
        (lambda snap: Snapshot.merge([]), "one snapshot or more"),
        (lambda snap: make_snapshot([]).quantile(0.5), "no players"),
    ],
)
def test_invalid_query_error_names_the_cause(query, message):
    with pytest.raises(InvalidInput, match=message):
        query(make_snapshot([1, 2, 3]))


def test_snapshot_is_immutable_and_picklable():
    snap = make_snapshot([1, 2, 3])
    with pytest.raises(dataclasses.FrozenInstanceError):
        snap.order = "low"
    assert pickle.loads(pickle.dumps(snap)).quantile(0.5) == 2


def test_errors_badges_and_tables_load_without_numpy():
    code = "import sys, cutline_sketches.badges, cutline_base.tables; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
