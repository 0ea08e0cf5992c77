"""Edge cases of ranks, ties and bounds, inside the exact tier and outside it."""

import random
import uuid
from datetime import UTC, datetime, timedelta

import pytest

import cutline
from support.model import BoardModel, assert_monotonic

NOON = datetime(2025, 6, 1, 12, tzinfo=UTC)


def list_players(board):
    return [row.player for row in board.export()]


def bounds_contain(standing, rank):
    return standing.rank_low <= rank <= standing.rank_high and (not standing.exact or standing.rank == rank)


def test_shared_ties_skip_ranks(create_board, exact):
    board = create_board(ties="shared", exact=exact)
    board.submit_many(zip("abcd", [9, 7, 7, 3], strict=True))
    assert [row.rank for row in board.standings(["a", "b", "c", "d"])] == [1, 2, 2, 4]
    assert [row.rank for row in board.export()] == [1, 2, 2, 4]


@pytest.mark.parametrize(("ties", "expected"), [("first", "bca"), ("last", "acb"), ("shared", "abc")])
def test_arrival_order_breaks_ties_inside_a_batch(create_board, exact, ties, expected):
    board = create_board(ties=ties, exact=exact)
    board.submit_many([("b", 5), ("c", 5), ("a", 5)])
    assert list_players(board) == list(expected)
    assert board.top(1)[0].player == expected[0]


def test_random_ties_do_not_depend_on_arrival(create_board):
    players = [f"p{i}" for i in range(30)]
    one, two = create_board("one", ties="random"), create_board("two", ties="random")
    one.submit_many((player, 1) for player in players)
    two.submit_many((player, 1) for player in reversed(players))
    assert list_players(one) == list_players(two) != sorted(players)


def test_the_first_to_reach_a_sum_wins(create_board, exact):
    board = create_board(keep="sum", exact=exact)
    for player, points in [("z", 4), ("m", 10), ("z", 6), ("a", 10), ("m", 0)]:
        board.submit(player, points)
    assert [(row.player, row.score) for row in board.export()] == [("m", 10), ("z", 10), ("a", 10)]


def test_sums_are_rounded_so_that_they_tie(create_board, exact):
    board = create_board(keep="sum", ties="shared", exact=exact)
    board.submit_many([("a", 0.1), ("a", 0.2), ("b", 0.3), ("c", 0.5), ("c", 0.5)])
    assert [(row.score, row.rank) for row in board.export()] == [(1, 1), (0.3, 2), (0.3, 2)]


def test_event_time_breaks_a_tie_without_touching_the_score(create_board, exact):
    board = create_board(exact=exact)
    board.submit("later", 10**12, at=NOON + timedelta(milliseconds=1))
    board.submit("sooner", 10**12, at=NOON)
    rows = [(row.player, row.score) for row in board.export()]
    assert rows == [("sooner", 10**12), ("later", 10**12)]
    assert next(board.export()).reached == NOON


def test_an_older_event_never_overwrites_a_newer_one(create_board, exact):
    board = create_board(keep="latest", exact=exact)
    board.submit("a", 2, at=NOON)
    assert board.submit("a", 1, at=NOON - timedelta(seconds=1)).score == 2
    assert board.submit("a", 3).score == 3
    assert board.submit("a", 4, at=NOON).score == 3


def test_a_total_is_reached_with_its_last_event(create_board):
    board = create_board(keep="sum")
    board.submit_many(
        [("a", 5, NOON + timedelta(hours=2)), ("a", 5, NOON), ("b", 10, NOON + timedelta(hours=1))]
    )
    assert list_players(board) == ["b", "a"]


def test_a_second_metric_comes_before_arrival(create_board, exact):
    board = create_board(tiebreak="low", exact=exact)
    board.submit("slow", 100, tiebreak=50)
    assert board.submit("fast", 100, tiebreak=40).tiebreak == 40
    assert list_players(board) == ["fast", "slow"]
    assert board.submit("slow", 100, tiebreak=39.5).rank == 1
    assert board.submit("slow", 100, tiebreak=60).tiebreak == 39.5


def test_large_integers_read_back_exactly_or_are_refused(create_board, exact):
    board = create_board(keep="sum", exact=exact)
    values = [2**53, 2**53 - 1, 123456789012345, 2**31, 2**23, 128, -128, -(2**47), -(2**53)]
    board.submit_many(enumerate(values))
    found = [row.score for row in board.standings(range(len(values)))]
    assert found == values and {type(score) for score in found} == {int}
    for player, score in [("new", 2**53 + 1), (0, 1), (8, -1)]:
        with pytest.raises(cutline.InvalidInput, match=r"2\^53"):
            board.submit(player, score)
    assert [row.score for row in board.export()] == values


def test_fractions_read_back_exactly(create_board, exact):
    board = create_board(exact=exact)
    values = [2**52 - 0.5, 1e13 + 0.125, 99.99, 0.1 + 0.2, 0.001, 5e-324, -1e-300, -1234.567]
    board.submit_many(enumerate(values))
    assert [row.score for row in board.standings(range(len(values)))] == values
    assert board.top(1)[0].score == values[0]


def test_ids_read_back_as_written(create_board, exact):
    key = str(uuid.UUID(int=0xFACE))
    ids = ["7", "007", "-7", "7.0", "1e5", " 7", "a/b:{c}", "한글", "\0", "é" * 128, key, key.upper()]
    board = create_board(exact=exact)
    board.submit_many((player, -i) for i, player in enumerate(ids))
    assert list_players(board) == ids == [row.player for row in board.standings(ids)]
    assert board.standing(7).player == "7"


def test_an_ignored_write_changes_nothing(create_board, exact):
    board = create_board(exact=exact)
    board.submit_many([("a", 50), ("b", 10)])
    before = board.snapshot().to_bytes()
    assert board.submit("a", 40).score == 50
    assert board.count() == 2 and bounds_contain(board.standing("b"), 2)
    assert board.snapshot().to_bytes() == before


def test_an_updated_score_is_counted_once(create_board, exact):
    board = create_board(exact=exact)
    board.submit_many([("b", 50), ("a", 10), ("a", 20), ("a", 30), ("a", 40)])
    assert (board.count(), board.standing("b").percentile) == (2, 50)


def test_removal_moves_the_rest_up(create_board, exact):
    board = create_board(exact=exact)
    board.submit_many([("a", 30), ("b", 20), ("c", 10)])
    assert board.remove("a") and not board.remove("a")
    assert board.standing("a") is None
    assert [row.rank for row in board.standings(["b", "c"])] == [1, 2]


def test_set_ignores_the_keep_rule(create_board, exact):
    board = create_board(exact=exact)
    board.submit("a", 4200)
    assert board.set("a", 900).score == 900
    assert board.set_many({"a": 5, "b": 6}) == 2
    assert list_players(board) == ["b", "a"]


def test_a_large_tie_is_counted_at_its_score(create_board, exact):
    board = create_board(ties="shared", exact=exact)
    board.submit_many([(f"z{i}", 0) for i in range(900)] + [(i, i) for i in range(1, 101)])
    zero = board.standing("z5")
    assert (zero.percentile, zero.rank, zero.rank_low, zero.rank_high, zero.badge) == (0, 101, 101, 101, None)
    assert board.snapshot().quantile(0.5) == 0


def test_a_better_score_is_never_ranked_worse_across_the_cutoff(create_board):
    board = create_board(exact=10)
    board.submit_many((i, i) for i in range(1, 101))
    standings = board.standings(range(1, 101))
    assert_monotonic(standings)
    assert [row.exact for row in standings] == [False] * 90 + [True] * 10
    assert all(bounds_contain(row, 101 - row.score) for row in standings)
    assert (standings[-1].badge, standings[-5].badge, standings[0].badge) == ("Top 1%", "Top 5%", None)


def test_a_score_past_the_cutoff_gets_bounds(create_board):
    board = create_board(exact=3)
    board.submit_many((i, i) for i in range(1, 11))
    for standing in (board.standing(1), board.standing_of(1)):
        assert not standing.exact and bounds_contain(standing, 10)


def test_an_empty_board_answers(create_board):
    board = create_board()
    assert (board.count(), board.top(), list(board.export()), board.standing("a")) == (0, [], [], None)
    assert (board.standing_of(5).rank, board.standing_of(5).badge) == (1, None)
    assert board.page() == ([], None) and board.around("a") == board.among(["a"]) == []


def test_a_dropped_board_leaves_nothing_and_refuses_stale_handles(create_board, db, raw_client, prefix):
    old = create_board(exact=2, periods=["all", "daily"])
    old.submit_many((f"{i:070}" if i % 9 == 0 else i, i) for i in range(700))
    old.submit("a", 1, idempotency_key="k")
    old.ban("cheat")
    old.top(2)
    db.drop_board("arena")
    assert list(raw_client.scan_iter(f"{prefix}*", count=10_000)) == []
    new = create_board()
    for stale in (lambda: old.submit("x", 1), lambda: old.top(2), old.count, old.snapshot):
        with pytest.raises(cutline.BoardNotFound, match="dropped"):
            stale()
    only = new.submit("solo", 1)
    assert (only.rank, only.total) == (1, 1)


def test_the_tier_refills_with_no_promoter(create_board):
    board, model = create_board(exact=20), BoardModel(exact=20)
    rng = random.Random(4)
    rows = [(f"p{i}", rng.randrange(300)) for i in range(1500)]
    board.submit_many(rows)
    for row in rows:
        model.submit(*row)
    ordered = model.get_sorted_players()
    for player in ordered[:120]:
        board.remove(player)
    assert [row.player for row in board.top(20)] == ordered[120:140]
    assert all(row.exact for row in board.standings(ordered[120:140]))


def test_exact_can_change_later(create_board):
    board = create_board(exact=3)
    board.submit_many((i, i) for i in range(900))
    board.configure(exact="all")
    assert [row.score for row in board.top(900)] == list(range(899, -1, -1))
    board.configure(exact=5)
    board.promote()
    assert sum(shard.tier for shard in board.info().shards) <= 7 * board.options.shards
    assert bounds_contain(board.standing(100), 800)
