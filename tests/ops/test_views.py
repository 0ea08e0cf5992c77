"""Listings, neighbours, friends, ranges, payouts and the cached top."""

import math
import random

import pytest

import cutline


def get_players(rows):
    return [row.player for row in rows]


def test_shared_ties_span_pages(create_board):
    board = create_board(ties="shared")
    board.submit_many(zip("abcde", [9, 7, 7, 7, 3], strict=True))
    pages, cursor = [], None
    while cursor or not pages:
        rows, cursor = board.page(2, cursor)
        pages.append([row.rank for row in rows])
    assert pages == [[1, 2], [2, 2], [5]]
    assert [[row.rank for row in board.top(2, offset)] for offset in (0, 2, 4)] == pages
    assert [row.top_percent for row in board.top(2)] == [20, 80]


def test_paging_under_writes_repeats_and_skips_nobody(create_board):
    board = create_board()
    board.submit_many({"a": 40, "b": 30, "c": 20, "d": 10})
    _, cursor = board.page(2)
    board.submit("new", 50)
    assert [(row.score, row.rank) for row in board.page(2, cursor).rows] == [(20, 4), (10, 5)]
    board.remove("b")
    assert get_players(board.page(2, cursor).rows) == ["c", "d"]


def test_a_cursor_belongs_to_its_board(create_board):
    one, two = create_board("one"), create_board("two")
    one.submit_many({"a": 2, "b": 1})
    with pytest.raises(cutline.InvalidInput, match="cursor"):
        two.page(1, one.page(1).cursor)


def test_a_listing_past_the_tier_points_to_export(create_board):
    board = create_board(exact=3)
    board.submit_many((i, i) for i in range(3))
    assert len(board.top(50)) == 3
    board.submit("worst", -1)
    rows, cursor = board.page(50)
    assert len(rows) == len(board.top()) == 3
    for listing in (lambda: board.top(50), lambda: board.top(2, 2), lambda: board.page(1, cursor)):
        with pytest.raises(cutline.PastExactTier, match="export"):
            listing()


def test_a_long_listing_is_read_in_pages(create_board, monkeypatch):
    monkeypatch.setattr("cutline.ops.read.listings.MAX_PAGE_ROWS", 7)
    board = create_board(ties="shared", exact="all")
    board.submit_many((i, i // 3) for i in range(60))
    assert board.top(40, 15) == board.standings(get_players(board.export())[15:55])


def test_around_is_exact_in_the_tier(create_board):
    board = create_board(exact=50)
    board.submit_many((i, i) for i in range(300))
    rows = board.around(280, 2)
    assert [(row.player, row.rank) for row in rows] == [(str(300 - rank), rank) for rank in range(18, 23)]
    assert all(row.exact and not row.sampled for row in rows)
    assert get_players(board.around(299, 1)) == ["299", "298"]


def test_around_outside_the_tier_shows_current_players_and_says_they_are_sampled(create_board):
    board = create_board(exact=5, keep="latest")
    board.submit_many((i, i) for i in range(5000))
    board.submit_many((i, i + 0.5) for i in range(5000))
    removed_player = board.around(2500, 3)[0].player
    board.remove(removed_player)
    rows = board.around(2500, 3)
    assert [row.sampled for row in rows] == [True] * 3 + [False] + [True] * 3
    assert all(row.score == int(row.player) + 0.5 and abs(row.score - 2500) < 300 for row in rows)
    assert rows == sorted(rows, key=lambda row: -row.score) and removed_player not in get_players(rows)


def test_among_orders_friends_exactly_wherever_they_are(create_board, exact):
    board = create_board(exact=exact)
    rng = random.Random(1)
    board.submit_many((i, rng.randrange(20)) for i in range(900))
    friends = [*range(0, 900, 2), 4, "stranger"]
    rows = board.among(friends)
    truth = [row for row in board.export() if int(row.player) % 2 == 0]
    assert [(row.player, row.place) for row in rows] == [(row.player, i) for i, row in enumerate(truth, 1)]
    assert all(a.rank_low <= b.rank <= a.rank_high for a, b in zip(rows, truth, strict=True))


def test_friends_share_a_rank_when_ties_are_shared(create_board, exact):
    board = create_board(ties="shared", exact=exact)
    board.submit_many(zip("xabcd", [99, 9, 7, 7, 3], strict=True))
    assert [(row.place, row.rank) for row in board.among(list("dcba"))] == [(1, 2), (2, 3), (2, 3), (4, 5)]


@pytest.mark.parametrize("order", ["high", "low"])
def test_count_between_includes_both_ends(create_board, exact, order):
    board = create_board(exact=exact, order=order)
    board.submit_many((i, i % 50) for i in range(1000))
    assert board.count_between(10, 19) == (200, 200, 200)
    assert board.count_between(45, math.inf).value == 100


def test_a_payout_gets_exact_winners_by_rank(create_board, exact, monkeypatch):
    monkeypatch.setattr("cutline.ops.transfer.export._MIN_FILTERED_PLAYERS", 100)
    monkeypatch.setattr("cutline.ops.transfer.export._MAX_TIER_ROWS", 100)
    board = create_board(exact=exact)
    board.submit_many((i, i // 4) for i in range(1000))
    winners = list(board.export(top_percent=1))
    whole = ["996", "997", "998", "999", "992", "993", "994", "995"]
    assert get_players(winners) == [*whole, "988", "989"]
    assert get_players(board.export(top_percent=1, ties="exclude")) == whole
    assert get_players(board.export(top_percent=1, ties="include")) == [*whole, "988", "989", "990", "991"]
    assert [(row.rank, row.total, row.top_percent) for row in winners[3:5]] == [
        (4, 1000, 0.4),
        (5, 1000, 0.8),
    ]
    assert [row.rank for row in board.export()] == list(range(1, 1001))


@pytest.mark.parametrize(
    "options", [{}, {"ties": "last", "tiebreak": "low", "order": "low"}, {"ties": "shared", "keep": "latest"}]
)
def test_a_payout_inside_the_tier_equals_a_scan_and_needs_none(create_board, options, monkeypatch):
    monkeypatch.setattr("cutline.ops.transfer.export._TIER_ROWS_PER_COMMAND", 7)
    board, rng = create_board(exact=40, **options), random.Random(3)
    second = 1 if "tiebreak" in options else None
    board.submit_many((i, rng.randrange(-150, 150) / 2, None, second and i % 2) for i in range(400))
    everyone = list(board.export())
    for limit in (0.1, 50, 12.5, 11.25, 8, 2.25, 1):
        if limit == 8 and "keep" not in options:
            monkeypatch.delattr("cutline.ops.transfer.export.RecordScanner")
        by_rank = [row for row in everyone if 100 * row.rank / 400 <= limit]
        expected = {
            None: by_rank,
            "exclude": [row for row in everyone if row.top_percent <= limit],
            "include": [row for row in everyone if row.score in {winner.score for winner in by_rank}],
        }
        for ties, winners in expected.items():
            assert repr(list(board.export(top_percent=limit, ties=ties))) == repr(winners)


def test_the_cached_top_is_never_stale(create_board, connect):
    board = create_board(exact=200)
    other = connect().board("arena")
    other.submit_many((i, i) for i in range(1000))
    changes = [
        lambda: other.submit("last", -1),
        lambda: other.submit("tied", 997),
        lambda: other.submit(5, 5000),
        lambda: other.remove(999),
        lambda: other.configure(badges=[0.25]),
    ]
    for change in changes:
        before = board.top(3)
        before.clear()
        before = board.top(3)
        change()
        assert board.top(3) == other.standings(get_players(other.export())[:3]) != before


def test_max_age_allows_an_old_top(create_board):
    board = create_board()
    board.submit("a", 1)
    board.top(5)
    board.submit("b", 2)
    assert get_players(board.top(5, max_age=60)) == ["a"]
    assert get_players(board.top(5)) == ["b", "a"]


def test_max_age_keeps_a_players_own_write_and_says_its_age(create_board):
    board = create_board(exact=5)
    board.submit_many((i, i / 7) for i in range(500))
    rows = [board.standing(100, max_age=60), board.submit(100, 50.01, max_age=60)]
    assert [row.score for row in rows] == [100 / 7, 50.01]
    assert rows[0].rank_low <= 400 <= rows[0].rank_high and rows[1].rank_low <= 150 <= rows[1].rank_high
    best = board.standing(499, max_age=60)
    assert (best.exact, best.age is None) == (board.options.shards == 1,) * 2
    by_score = board.standing_of(10, max_age=60)
    assert by_score.age >= 0 and not by_score.exact and by_score.rank_low <= 430 <= by_score.rank_high


def test_a_write_without_a_standing_returns_none(create_board):
    board = create_board()
    assert board.submit("a", 1, standing=False) is None
    assert board.standing("a").score == 1


def test_a_watcher_is_woken_by_changes_at_the_top(create_board, connect, monkeypatch):
    monkeypatch.setattr("cutline.ops.read.top_watch._POLL_S", 60)
    board = create_board()
    other = connect().board("arena")
    watcher = board.watch(2, interval=0)
    assert next(watcher) == []
    other.submit_many({"a": 2, "b": 1})
    assert get_players(next(watcher)) == ["a", "b"]
    other.submit("below", 0)
    other.submit("b", 3)
    assert get_players(next(watcher)) == ["b", "a"]
    watcher.close()


def test_listings_carry_profiles(create_board, db):
    board = create_board()
    board.submit_many({"a/1": 2, "b": 1})
    db.set_profile("a/1", {"name": "Åsa", "level": 7})
    expected = [{"name": "Åsa", "level": "7"}, None]
    listings = (
        board.top(profiles=True),
        board.page(profiles=True).rows,
        board.around("b", profiles=True),
        board.among(["b", "a/1"], profiles=True),
    )
    assert [[row.profile for row in rows] for rows in listings] == [expected] * 4
    assert board.top()[0].profile is None
    db.set_profile("a/1", {})
    assert db.profile("a/1") is None


@pytest.mark.parametrize("ties", ["first", "shared"])
@pytest.mark.parametrize("run", [1, 3, 12])
def test_pages_agree_with_standings_whatever_the_length_of_the_ties(db, ties, run):
    board = db.create_board("arena", exact=90, ties=ties)
    board.submit_many((n, n // run) for n in range(200))
    rows, cursor = [], None
    while len(rows) < 90:
        page = board.page(10, cursor)
        rows, cursor = rows + list(page.rows), page.cursor
    assert rows == board.standings([row.player for row in rows])
    assert len({row.player for row in rows}) == 90
