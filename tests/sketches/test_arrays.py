"""`submit_array`, the vectorised write of an untracked board."""

import numpy as np
import pytest

import cutline
from support.reference import generate_scores
from support.truth import assert_snapshot_matches


@pytest.mark.parametrize(
    ("shape", "arrange"),
    [(shape, np.asarray) for shape in ("lognormal", "mostly zeros", "narrow", "tenths")]
    + [("narrow", np.sort)],
)
def test_array_bounds_are_valid_and_tight_and_the_estimate_is_accurate(db, shape, arrange):
    board = db.create_board("arena", track=False)
    scores = arrange(generate_scores(shape, 150_000))
    assert board.submit_array(scores) == 150_000
    snap, ranked = board.snapshot(), np.sort(scores)
    truth = 100 * (len(scores) - ranked.searchsorted(ranked)) / len(scores)
    low, high = snap.top_percent_bounds(ranked)
    assert ((low <= truth) & (truth <= high)).all() and (high - low).max() <= 0.1
    assert np.abs(snap.top_percent(ranked) - truth).max() <= 0.02


def test_estimate_is_accurate_for_a_narrow_range_of_large_scores(db):
    board = db.create_board("arena", track=False, exact=1000)
    scores = generate_scores("narrow", 1_000_000) + 1e15
    board.submit_array(scores)
    snap, ranked = board.snapshot(), np.sort(scores)
    assert np.abs(snap.top_percent(ranked) - (100 - ranked.searchsorted(ranked) / 10_000)).max() <= 0.012


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("ties", ["first", "last", "random", "shared"])
def test_array_gives_the_same_top_as_submit_many(db, ties, shards):
    scores = np.random.default_rng(3).integers(0, 4, 3000)
    one, two = (db.create_board(name, track=False, exact=20, ties=ties, shards=shards) for name in "ab")
    one.submit_array(scores, np.arange(3000))
    two.submit_many(enumerate(scores.tolist()))
    assert [(row.player, row.rank) for row in one.top(20)] == [(row.player, row.rank) for row in two.top(20)]
    assert_snapshot_matches(one.snapshot(), scores)


@pytest.mark.parametrize(
    ("score", "decimals"), [(123456789012345, 9), (2**53 - 1, 9), (2.675, 2), (0.1 + 0.2, 9), (-1e-12, 9)]
)
def test_a_sum_board_rounds_an_array_as_it_rounds_one_score(db, score, decimals):
    board = db.create_board("arena", track=False, keep="sum", decimals=decimals, exact=1)
    stored = board.submit("first", score).score
    board.submit_array(np.full(2000, score))
    assert board.snapshot().count_between_bounds(stored, stored).high == 2001
    assert board.snapshot().quantile([0.1, 0.5, 0.9]).tolist() == [stored] * 3


def test_a_score_from_an_array_can_be_replaced_on_its_players_shard(db):
    board = db.create_board("arena", track=False, keep="latest", exact=5, shards=3)
    scores = generate_scores("lognormal", 2000)
    board.submit_array(scores, [f"p{n}" for n in range(2000)])
    board.submit_many(cutline.Entry(f"p{n}", 7, previous=scores[n]) for n in range(0, 2000, 10))
    scores[::10] = 7
    assert_snapshot_matches(board.snapshot(), scores)


@pytest.mark.parametrize(
    ("scores", "players", "message"),
    [
        ([1, np.nan], None, r"scores\[1\]"),
        ([1, 2**53 + 1], None, r"scores\[1\]"),
        ([-1, 1], None, r"scores\[0\]"),
        (["1"], None, "numbers"),
        ([[1], [1, 2]], None, "flat"),
        (np.ma.array([1, 2], mask=[0, 1]), None, "masked"),
        ([1, 2], ["a"], "shape"),
        ([1, 2], ["a", ""], "empty"),
        ([1, 2], ["a", 2.5], "text or an int"),
        ([1, 2], np.array([6, 7]), "'7' is banned"),
    ],
)
def test_invalid_array_is_rejected_before_any_write(db, scores, players, message):
    board = db.create_board("arena", track=False, min_score=0)
    board.ban(7)
    with pytest.raises(cutline.CutlineError, match=message):
        board.submit_array(scores, players)
    assert board.count() == 0


def test_tracked_board_rejects_an_array(db):
    with pytest.raises(cutline.Conflict, match="track=False"):
        db.create_board("arena").submit_array([1])
