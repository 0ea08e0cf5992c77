"""The scores that badges require, payouts on a tie, and events that arrive in any order."""

import io
import random
from datetime import UTC, datetime
from itertools import permutations

import pytest

import cutline
from cutline.files import import_file
from support import public_data

PUBLIC = {
    "baseball": ("baseball*", "sum", {"player": "playerID", "score": "HR"}),
    "marvel": ("marvel*", "best", {"player": "name", "score": "APPEARANCES"}),
}


def make_time(minute):
    return datetime(2025, 3, 5, 10, minute, tzinfo=UTC)


def test_a_badges_required_score_earns_it(create_board, exact):
    board = create_board(exact=exact)
    board.submit_many((f"p{n}", n) for n in range(10, 101, 10))
    assert board.submit("p90", board.snapshot().badge_scores()["Top 10%"]).badge == "Top 10%"


def assert_badge_scores_suffice(board, existing_player):
    """Assert that each badge's score earns it, for a new and an existing player. Undo the writes."""
    original_score = board.standing(existing_player).score
    for badge in board.snapshot().badge_scores():
        for player in ("new_player", existing_player):
            if (score := board.snapshot().badge_scores()[badge]) is not None:
                board.remove(player)
                if player == existing_player:
                    board.set(existing_player, original_score)
                gain = (
                    score - original_score
                    if board.options.keep == "sum" and player == existing_player
                    else score
                )
                earned = board.submit(player, gain).badge
                assert earned and float(earned[4:-1]) <= float(badge[4:-1]), (badge, player, score)
                board.set(existing_player, original_score) if player == existing_player else board.remove(
                    player
                )


@pytest.mark.parametrize(
    "options", [{}, {"order": "low"}, {"keep": "sum", "decimals": 2}, {"keep": "sum", "shards": 3}], ids=str
)
@pytest.mark.parametrize("digits", [0, 2])
def test_required_scores_suffice_for_new_and_existing_players(default_url, prefix, options, digits):
    rng = random.Random(digits)
    with cutline.connect(default_url, prefix=prefix) as db:
        board = db.create_board("arena", exact=20, **options)
        board.submit_many((n, round(rng.lognormvariate(3, 1), digits)) for n in range(3000))
        board.submit("climber", 10**4 if options.get("order") == "low" else 0)
        assert_badge_scores_suffice(board, "climber")


@public_data.requires_public_data
@pytest.mark.parametrize("exact", [10_000, 50])
def test_required_scores_suffice_on_public_data(default_url, prefix, exact):
    with cutline.connect(default_url, prefix=prefix) as db:
        for name, (pattern, keep, spec) in PUBLIC.items():
            (file,) = public_data.DATA_DIRECTORY.glob(pattern)
            import_file(db, name, file, options={"keep": keep, "exact": exact}, **spec)
            db.board(name).submit("climber", 0)
            assert_badge_scores_suffice(db.board(name), "climber")


def test_a_bare_score_gets_no_better_badge_than_its_rank(create_board, exact):
    board = create_board(exact=exact)
    board.submit_many((n, n) for n in range(10, 101, 10))
    for max_age in (None, 60):
        badges = [board.standing_of(score, max_age=max_age).badge for score in (500, 95, 55)]
        assert badges[0] == "Top 10%" and badges[1] in ("Top 25%", "Top 50%") and badges[2] is None
    assert board.snapshot().badge([500, 55]).tolist() == ["Top 10%", None]


def test_a_tie_on_the_payout_line_goes_to_the_first_to_reach_it(default_url, prefix, exact):
    with cutline.connect(default_url, prefix=prefix) as db:
        board = db.create_board("arena", exact=exact)
        board.submit_many((n, 10_000 if n < 101 else n) for n in range(10_000))
        assert [row.player for row in board.export(top_percent=1)] == [str(n) for n in range(100)]
        assert [len(list(board.export(top_percent=1, ties=rule))) for rule in ("include", "exclude")] == [
            101,
            0,
        ]
        with pytest.raises(cutline.InvalidInput, match="ties"):
            next(board.export(top_percent=1, ties="first"))


#: The keep rule, events as (player, score, minute, second metric), and the expected result.
EVENTS = [
    ("best", [("ada", 90, 9, 0), ("bo", 90, 5, 0), ("ada", 90, 1, 0)], [("ada", 90, 1, 0), ("bo", 90, 5, 0)]),
    ("best", [("ada", 90, 9, 2), ("ada", 90, 5, 2), ("ada", 90, 1, 1)], [("ada", 90, 5, 2)]),
    ("latest", [("ada", 1, 9, 0), ("ada", 7, 5, 3), ("ada", 1, 1, 4)], [("ada", 1, 9, 0)]),
    ("sum", [("ada", 0, 9, 1), ("ada", 5, 1, 2), ("ada", 2, 5, 3)], [("ada", 7, 5, 3)]),
    ("sum", [("ada", 5, 1, 1), ("ada", -5, 9, 2), ("ada", 3, 2, 3)], [("ada", 3, 9, 2)]),
    ("sum", [("ada", 0, 9, 1), ("ada", 0, 1, 2)], [("ada", 0, 1, 2)]),
]


@pytest.mark.parametrize(("keep", "events", "expected"), EVENTS)
def test_events_with_times_leave_one_result_in_any_order(default_url, prefix, exact, keep, events, expected):
    options = {"keep": keep, "exact": exact, "tiebreak": "high"}
    with cutline.connect(default_url, prefix=prefix) as db:
        for number, order in enumerate(permutations(events)):
            board = db.create_board(f"sent-{number}", **options)
            board.submit_many((f"leader{n}", 1000, make_time(0), 0) for n in range(5))
            board.submit_many(
                (player, score, make_time(minute), second) for player, score, minute, second in order
            )
            lines = [
                f"{player},{score},{make_time(minute).isoformat()},{second}"
                for player, score, minute, second in order
            ]
            file = io.BytesIO("\n".join(["player,score,at,tiebreak", *lines]).encode())
            import_file(db, f"filed-{number}", file, options=options, time="at")
            for rows in (list(board.export())[5:], db.board(f"filed-{number}").export()):
                assert [(r.player, r.score, r.reached.minute, r.tiebreak) for r in rows] == expected


@pytest.mark.parametrize("seed", [15, 30])
def test_a_required_score_just_behind_the_tiers_last_player_suffices(default_url, prefix, seed):
    rng = random.Random(seed)
    with cutline.connect(default_url, prefix=prefix) as db:
        board = db.create_board("arena", exact=20)
        board.submit_many({f"p{n}": rng.random() * 100 for n in range(3000)})
        assert board.submit("new", board.snapshot().badge_scores()["Top 1%"]).badge == "Top 1%"


def test_a_badge_that_needs_more_than_the_board_takes_is_out_of_reach(create_board):
    board = create_board(max_score=100)
    board.submit_many((n, n % 101) for n in range(1010))
    assert list(board.snapshot().badge_scores().values())[:3] == [None, None, 97]
