"""The change that a write reports, and the next badge."""

from cutline import NextBadge


def get_change(result):
    return result.previous_score, result.previous_badge, result.changed, result.replayed


def test_a_write_says_what_it_changed(create_board, exact):
    board = create_board(exact=exact)
    board.submit_many((n, 10 * n) for n in range(1, 10))
    assert get_change(board.submit("ada", 5)) == (None, None, True, False)
    assert get_change(board.submit("ada", 85, idempotency_key="k")) == (5, None, True, False)
    assert get_change(board.submit("ada", 85, idempotency_key="k")) == (85, "Top 25%", False, True)
    assert (
        get_change(board.submit("ada", 85))
        == get_change(board.submit("ada", 1))
        == (85, "Top 25%", False, False)
    )
    assert get_change(board.submit("ada", 95)) == (85, "Top 25%", True, False)
    # A leader who pulls further ahead has not just earned their badge.
    assert get_change(raised := board.submit("ada", 99)) == (95, "Top 10%", True, False)
    assert raised == board.standing("ada") and hash(raised) == hash(board.standing("ada"))
    assert (
        get_change(lowered := board.set("ada", 0)) == (99, "Top 10%", True, False) and lowered.badge is None
    )


def test_the_next_badge_is_earned_by_its_score(create_board, exact):
    board = create_board(exact=exact, max_score=100)
    board.submit_many((n, 10 * n) for n in range(10))
    goal = board.next_badge(0)
    assert goal == NextBadge("Top 50%", 51) or (exact == 1 and goal == NextBadge("Top 50%", 61))
    assert board.submit(0, 50).badge is None and board.submit(0, goal.score).badge == "Top 50%"
    assert board.next_badge(8) == NextBadge("Top 10%", 91)
    assert board.next_badge(9) is board.next_badge("nobody") is None
    board.submit(9, 100)
    assert board.next_badge(8) is None
