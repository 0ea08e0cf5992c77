"""The periods that `retain` deletes, and reads of a deleted period."""

import time
from datetime import UTC, datetime, timedelta

import pytest

import cutline
from cutline import Season


def make_march_date(day):
    return datetime(2025, 3, day, 12, tzinfo=UTC)


def list_period_names(board):
    return [info.name for info in board.periods() if info.players]


def test_empty_closed_days_do_not_count_towards_retain(create_board):
    board = create_board(periods="daily", retain=2)
    board.submit_many([("a", 1, make_march_date(1)), ("a", 1, make_march_date(2))])
    for day in ("2025-03-03", "2025-03-04"):
        board.period(day).close()
    board.submit("today", 1)
    board.promote()
    assert list_period_names(board)[:2] == ["2025-03-01", "2025-03-02"]
    assert [info.name for info in board.periods() if info.closed] == ["2025-03-03", "2025-03-04"]


def test_a_fast_clock_deletes_nothing_that_is_running(create_board, connect):
    now = datetime.now(UTC)
    season = Season("running", now - timedelta(days=9), now + timedelta(days=9))
    board = create_board(periods=["all", "daily", season], retain=0)
    tomorrow = board.period(f"{now + timedelta(days=1):%F}")
    board.submit("a", 1), tomorrow.submit("a", 1)
    fast = connect(clock=lambda: time.time() + 30 * 86_400).board("arena")
    fast.submit("b", 1)
    fast.promote()
    assert tomorrow.count() == board.period("running").count() == 1
    with pytest.raises(cutline.Conflict, match="has not ended"):
        fast.period("running").close()


READS = [
    lambda day: day.count(),
    lambda day: day.top(),
    lambda day: day.page(),
    lambda day: day.standing("a"),
    lambda day: day.standings(["a", "b"]),
    lambda day: day.standing_of(1),
    lambda day: day.around("a"),
    lambda day: day.among(["a"]),
    lambda day: day.count_between(0, 9),
    lambda day: day.snapshot(),
    lambda day: day.info(),
    lambda day: list(day.entries()),
    lambda day: list(day.export(top_percent=1)),
    lambda day: day.copy_to("copy"),
]


def test_every_read_of_a_period_that_retain_dropped_is_an_error(create_board):
    board = create_board(periods="daily", retain=1)
    board.submit("a", 1, at=make_march_date(2))
    assert board.period("2025-03-02").top()
    board.submit("a", 1, at=make_march_date(4))
    for retain in (1, None):
        board.configure(retain=retain)
        for read in READS:
            with pytest.raises(cutline.PeriodClosed, match=r"'2025-03-02' .* older than retain"):
                read(board.period("2025-03-02"))
    assert board.period("2025-03-05").top() == []
    with pytest.raises(cutline.PeriodClosed, match="older than retain"):
        board.submit("b", 1, at=make_march_date(2))
    board.period("2025-03-02").drop()
    assert board.submit("b", 1, at=make_march_date(2)).total == board.period("2025-03-02").count() == 1
