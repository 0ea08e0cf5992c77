"""Boards that keep records for the exact tier only."""

import random

import numpy as np
import pytest

import cutline
from support.model import BoardModel, assert_monotonic


def test_previous_keeps_the_bounds_true(create_board):
    board, model = create_board(track=False, keep="latest", exact=5), BoardModel(keep="latest", exact=5)
    rng, rows = random.Random(2), []
    for _ in range(3000):
        player, score = str(rng.randrange(600)), rng.choice([rng.random() * 100, rng.randrange(5)])
        old = model.players.get(player)
        rows.append(cutline.Entry(player, score, previous=old and old.score))
        model.submit(player, score)
    board.submit_many(rows)
    worst = model.get_sorted_players()[-1]
    assert board.standing(worst) is None
    assert board.remove(worst, previous=model.players[worst].score) and model.remove(worst)
    model.submit("new", 50)
    model.assert_standing(board.submit("new", 50), shards=board.options.shards)
    standings = [board.standing_of(score) for score in (0, 1, 2.5, 4, 30, 99)]
    for standing in standings:
        model.assert_standing(standing, shards=board.options.shards)
    assert_monotonic(standings)


def test_previous_follows_the_keep_rule(create_board):
    board = create_board(track=False, keep="sum", exact=1)
    board.submit_many((i, 1000 + i) for i in range(100))
    board.submit("a", 5)
    assert board.submit("a", 3, previous=5).score == 8
    assert (board.count(), board.count_between(8, 8).value) == (101, 1)


def test_a_previous_with_no_count_is_refused(create_board):
    board = create_board(track=False, exact=1)
    board.submit_many((i, i % 50) for i in range(400))
    for previous in (-7, 10**6):
        with pytest.raises(cutline.InvalidInput, match="no count to remove"):
            board.submit("stranger", 1, previous=previous)
    assert board.count() == 400


def test_the_tier_answers_by_player_but_cannot_refill(create_board):
    board = create_board(track=False, exact=3)
    board.submit_many((i, i) for i in range(200))
    assert [row.player for row in board.top(3)] == ["199", "198", "197"] and board.standing(198).exact
    for player in range(100, 200):
        if board.standing(player):
            board.remove(player)
    with pytest.raises(cutline.PastExactTier, match="cannot refill"):
        board.top(3)
    with pytest.raises(cutline.Conflict, match="untracked"):
        list(board.export())


@pytest.mark.parametrize("ties", ["first", "last"])
def test_an_array_gives_the_exact_top_and_true_bounds(create_board, ties):
    rng = np.random.default_rng(3)
    scores = np.minimum(rng.lognormal(3, 1, 6000), 300)
    board = create_board(track=False, exact=8, ties=ties)
    assert board.submit_array(scores, np.arange(len(scores))) == board.count() == len(scores)
    capped = np.flatnonzero(scores == 300)[:: 1 if ties == "first" else -1]
    assert [row.player for row in board.top(8)] == [str(index) for index in capped[:8]]
    for score in (*scores[:20], 300):
        standing = board.standing_of(score)
        assert (
            standing.top_percent_low
            <= 100 * (scores >= score).sum() / len(scores)
            <= standing.top_percent_high
        )


def test_a_bad_array_changes_nothing(create_board):
    board = create_board(track=False)
    with pytest.raises(cutline.InvalidInput, match=r"scores\[1\] is nan"):
        board.submit_array([1, np.nan, 3])
    with pytest.raises(cutline.InvalidInput, match="bool"):
        board.submit_array([True])
    assert board.count() == 0
