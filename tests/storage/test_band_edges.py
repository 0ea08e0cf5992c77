"""Rank bounds at the limits of a double's range and precision, and for adjacent scores."""

import math
import random

import pytest

import cutline
from support.model import BoardModel, assert_monotonic

_MAGNITUDES = [
    5e-324,
    2.0**-1022,
    2.0**-50,
    0.001,
    0.5,
    1,
    1.5,
    64,
    4096,
    2**31,
    2**52 - 0.5,
    2**53 / 1000,
    2**53,
]
EDGES = sorted(
    {sign * magnitude for x in _MAGNITUDES for magnitude in (x, math.nextafter(x, 0)) for sign in (1, -1)}
)


@pytest.fixture(params=["default_url", "redis70_url", "valkey_url"])
def any_db(request, prefix):
    with cutline.connect(request.getfixturevalue(request.param), prefix=prefix) as database:
        yield database


@pytest.mark.parametrize("track", [True, False])
def test_bounds_hold_as_players_move_among_extreme_scores(any_db, track):
    rng = random.Random(7)
    board, model = (
        any_db.create_board("edges", keep="latest", exact=3, track=track),
        BoardModel(keep="latest"),
    )
    for _ in range(3):
        rows = []
        for _ in range(500):
            player, score = str(rng.randrange(300)), rng.choice(EDGES)
            old_record = None if track else model.players.get(player)
            rows.append(cutline.Entry(player, score, previous=old_record and old_record.score))
            model.submit(player, score)
        board.submit_many(rows)
        standings = [board.standing_of(score) for score in EDGES]
        for standing in standings:
            model.assert_standing(standing)
        assert_monotonic(standings)


@pytest.mark.parametrize("order", ["high", "low"])
def test_adjacent_half_integer_scores_are_counted_exactly(db, order):
    board, model = db.create_board("halves", order=order, exact=1), BoardModel(order=order)
    scores = [halves / 2 for halves in range(64, 128)]
    rows = [(f"{score}/{i}", score) for index, score in enumerate(scores) for i in range(1 + index % 5)]
    board.submit_many(rows)
    for player, score in rows:
        model.submit(player, score)
    for score in scores:
        standing = board.standing_of(score)
        model.assert_standing(standing)
        assert standing.rank_low == model.count_better(score)[0] + 1


@pytest.mark.parametrize("seed", range(3))
def test_cached_bounds_hold_for_every_score_with_an_empty_tier(db, seed):
    rng = random.Random(seed)
    scores = [rng.choice((64, 65, 100, 127, 127.5, 128)) for _ in range(300)]
    board = db.create_board("arena", exact=1, track=False)
    board.submit_many([(f"top{i}", 1000 + i) for i in range(3)])
    board.submit_many(enumerate(scores))
    for i in range(3):
        board.remove(f"top{i}")
    for score in set(scores):
        row = board.standing_of(score, max_age=60)
        assert row.rank_low <= 1 + sum(other > score for other in scores) <= row.rank_high
