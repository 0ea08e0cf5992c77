"""A segment's reads, and what moves a player, on every kind of server."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from cutline import Entry, InvalidInput, PastExactTier
from support.segments import assert_segment_matches, get_segment_values

MONDAY = datetime(2025, 3, 3, 12, tzinfo=UTC)


def test_a_segment_has_the_reads_of_a_board_through_a_log_partition_and_a_refill(create_board):
    board = create_board(keep="latest", exact=5, segments=["country", "age"], segment_exact=3)
    rng = random.Random(1)
    countries = {f"p{n}": rng.choice(["DE"] * 5 + ["FR"]) for n in range(600)}
    board.submit_many(
        Entry(player, rng.randrange(300), segments={"country": country, "age": 20})
        for player, country in countries.items()
    )
    germany = board.segment("country", "DE")
    board.submit_many((row.player, -1) for row in list(germany.export())[:250])
    assert_segment_matches(
        board, "country", "DE", {x for x in countries if countries[x] == "DE"}, settled=False
    )

    order = [row.player for row in germany.export()]
    first = germany.page(2)
    assert [row.player for row in [*first.rows, *germany.page(2, first.cursor).rows]] == order[:3]
    with pytest.raises(InvalidInput, match="cursor"):
        board.page(2, first.cursor)
    with pytest.raises(PastExactTier, match="country=DE"):
        germany.top(4)
    friends = germany.among([order[300], order[1], "nobody", *(x for x in countries if countries[x] == "FR")])
    assert [(row.player, row.place) for row in friends] == [(order[1], 1), (order[300], 2)]
    assert [row.player for row in germany.around(order[1], 1)] == order[:3]
    far = [order.index(row.player) for row in germany.around(order[200], 2)]
    assert far == sorted(far) and len(far) == 5 and far[2] == 200
    assert germany.count_between(-1, -1).low <= 250 <= germany.count_between(-1, -1).high
    assert germany.standing_of(1000).rank == 1
    for percent in (0.5, 40):
        paid = [(row.player, row.segment_values) for row in germany.export(top_percent=percent)]
        assert paid == [(x, {"country": "DE", "age": "20"}) for x in order[: int(len(order) * percent / 100)]]

    for player in (order[0], order[200]):
        standing = board.standing(player, segments=True)
        segment_standings = {
            "country": germany.standing(player),
            "age": board.segment("age", 20).standing(player),
        }
        assert standing.segments == segment_standings and standing.rank == board.standing(player).rank
    assert board.standing("nobody", segments=True) is None


def test_a_player_keeps_their_values_and_a_move_reaches_no_ended_period(create_board, clock, db):
    board = create_board(keep="sum", periods=["daily"], segments=["country", "age"])
    days = [board.period(f"2025-03-0{day}") for day in (3, 4, 5)]
    for day, segments in enumerate([{"country": "DE", "age": "25-34"}, None, {"age": None}]):
        clock.now = MONDAY + timedelta(days=day)
        board.submit("ada", 10 + day, segments=segments)
    assert [get_segment_values(day) for day in days] == [{"ada": {"country": "DE", "age": "25-34"}}] * 3

    days[0].close()
    assert board.submit("ada", 5, segments={"country": "FR"}).score == 17
    assert [day.segment_counts("country") for day in days] == [{"DE": 1}, {"DE": 1}, {"FR": 1}]
    assert days[2].segment("country", "FR").standing("ada").score == 17

    assert board.move("ada", {"country": "IT", "age": None}) and not board.move("bo", {"country": "IT"})
    assert [get_segment_values(day)["ada"] for day in days[1:]] == [
        {"country": "DE", "age": "25-34"},
        {"country": "IT"},
    ]
    board.ban("ada")
    assert [day.segment_counts("country") for day in days] == [{"DE": 1}, {}, {}]
    db.erase("ada")
    board.unban("ada")
    board.submit("ada", 1)
    assert days[0].segment_counts("country") == {} and get_segment_values(days[2]) == {"ada": {}}
