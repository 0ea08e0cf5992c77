"""Snapshots of real boards, and the Lua side of the band format against the numpy side."""

from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import cutline
from support.reference import EDGE_SORT_VALUES, SCORE_GENERATORS, generate_scores
from support.truth import assert_snapshot_matches, make_probe_scores

SORT_VALUES = st.one_of(
    st.sampled_from(EDGE_SORT_VALUES),
    st.floats(-(2.0**53), 2.0**53),
    st.integers(-(2**53), 2**53).map(float),
    st.integers(-(2**20), 2**20).map(lambda eighths: eighths / 8),
)


@pytest.fixture
def db(plain_url, prefix):
    with cutline.connect(plain_url, prefix=prefix) as database:
        yield database


@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(SORT_VALUES, min_size=1, max_size=12, unique=True))
@example(EDGE_SORT_VALUES)
def test_python_decodes_every_sort_value_that_lua_stored_and_logged(db, sort_values):
    board = db.create_board("format", order="low", exact=1)
    try:
        # The first scores fill the exact tier, so that the others are read by plain commands.
        board.submit_many([*((f"top{i}", -(2.0**53)) for i in range(5)), *enumerate(sort_values)])
        rows = board.standings([0]) and board.standings(range(len(sort_values)))
    finally:
        db.drop_board("format")
    assert [row.score for row in rows] == sort_values
    for row in rows:
        assert (
            row.top_percent_high
            == 100 * (5 + sum(sort_value <= row.score for sort_value in sort_values)) / row.total
        )


def apply_random_updates(board, shape, count=1200):
    """Submit, overwrite and remove at random, and return the scores that remain."""
    rng = np.random.default_rng(5)
    scores = dict(enumerate(generate_scores(shape, count).tolist()))
    board.submit_many(scores.items())
    for seed in (2, 3):
        changes = dict(
            zip(
                rng.permutation(list(scores)).tolist(),
                generate_scores(shape, 500, seed).tolist(),
                strict=False,
            )
        )
        previous = {} if board.options.track else scores
        board.submit_many([cutline.Entry(p, s, previous=previous.get(p)) for p, s in changes.items()])
        scores |= changes
        for player in rng.permutation(list(scores))[:40].tolist():
            board.remove(player, previous=None if board.options.track else scores[player])
            del scores[player]
    return np.array(list(scores.values()))


@pytest.mark.parametrize(
    "options",
    [{}, {"order": "low"}, {"shards": 4}, {"order": "low", "shards": 3, "track": False}, {"exact": "all"}],
    ids=str,
)
@pytest.mark.parametrize("shape", ["lognormal", "mostly zeros", "narrow", "edges"])
def test_snapshot_matches_the_board_after_updates_and_removals(db, shape, options):
    board = db.create_board("arena", **{"keep": "latest", "exact": 20} | options)
    scores = apply_random_updates(board, shape)
    assert_snapshot_matches(board.snapshot(), scores)
    board.promote()
    assert_snapshot_matches(board.snapshot(), scores)


@pytest.mark.parametrize("shape", SCORE_GENERATORS)
def test_a_snapshots_bounds_lie_inside_those_of_a_standing(db, shape):
    board = db.create_board("arena", exact=10)
    scores = generate_scores(shape, 800)
    board.submit_many(enumerate(scores.tolist()))
    snap = board.snapshot()
    for score in scores[:60].tolist():
        standing, (low, high) = board.standing_of(score), snap.top_percent_bounds(score)
        assert standing.top_percent_low <= low <= high <= standing.top_percent_high


def test_a_cached_standing_on_a_sharded_board_keeps_its_bounds(db):
    board = db.create_board("arena", exact=10, shards=4)
    scores = generate_scores("whole tail", 2000)
    board.submit_many(enumerate(scores.tolist()))
    for player in np.unique(scores, return_index=True)[1].tolist():
        standing = board.standing(player, max_age=600)
        assert (
            standing.top_percent_low
            <= 100 * (scores >= scores[player]).sum() / 2000
            <= standing.top_percent_high
        )


@pytest.mark.parametrize("count", [15_001, 16_001])
def test_sampled_exact_tier_gives_valid_bounds(db, count):
    board = db.create_board("arena", exact="all")
    scores = generate_scores("whole tail", count)
    board.submit_many(enumerate(scores.tolist()))
    snap = board.snapshot()
    assert_snapshot_matches(snap, scores)
    low, high = snap.top_percent_bounds(make_probe_scores(scores))
    assert (high - low).max() <= 0.1


def test_snapshot_is_whole_again_after_the_last_fraction_is_removed(db):
    board = db.create_board("arena", exact=1)
    board.submit_many([*enumerate(range(1000, 3000)), ("half", 3.5)])
    assert not board.snapshot().whole
    board.remove("half")
    assert board.snapshot().whole


def test_a_listing_is_a_table_in_a_notebook_and_a_data_frame(db):
    board = db.create_board("arena")
    assert list(board.top().to_pandas().columns[:2]) == ["player", "score"]
    board.submit_many([("<b>&", 2**53), ("007", 1), *((f"p{n}", 0) for n in range(150))])
    frame = board.top(2).to_pandas()
    assert frame[["player", "score", "rank"]].values.tolist() == [["<b>&", 2**53, 1], ["007", 1, 2]]
    assert "tiebreak" not in frame
    page = ElementTree.fromstring(board.top(152)._repr_html_())
    assert [cell.text for cell in page.find("tbody/tr")][:2] == ["1", "<b>&"]
    assert "first 100 of 152" in page.find("caption").text
