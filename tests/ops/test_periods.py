"""Daily, weekly, monthly and season boards."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

import cutline
from cutline import Season


def make_utc_time(*parts):
    return datetime(*parts, tzinfo=UTC)


SPRING = Season("Spring 25", make_utc_time(2025, 3, 1), make_utc_time(2025, 6, 1))


def count_players_by_period(board):
    return {info.name: info.players for info in board.periods()}


def test_one_submit_reaches_every_period_and_reports_all_time(create_board, clock, exact):
    clock.now = make_utc_time(2025, 3, 5, 9)
    board = create_board(periods=["daily", "weekly", "monthly", SPRING, "all"], keep="sum", exact=exact)
    board.submit("a", 5, at=make_utc_time(2025, 2, 28))
    standing = board.submit("a", 1)
    assert (standing.period, standing.score) == ("all", 6)
    current = {"daily": "2025-03-05", "weekly": "2025-W10", "monthly": "2025-03", "season": "Spring 25"}
    for alias, name in current.items():
        assert board.period(alias).standing("a") == board.period(name).standing("a")
        assert (board.period(alias).period_name, board.period(name).standing("a").score) == (name, 1)
    assert list(count_players_by_period(board)) == [
        *["all", "2025-02-28", "2025-03-05", "2025-W09", "2025-W10", "2025-02", "2025-03", "Spring 25"]
    ]


def test_without_all_time_submit_reports_the_first_period_listed(create_board):
    assert (
        create_board(periods=["weekly", "daily"]).submit("a", 1, at=make_utc_time(2025, 3, 5)).period
        == "2025-W10"
    )


def test_weeks_at_the_years_end_follow_iso(create_board, exact):
    board = create_board(periods=["weekly"], keep="sum", exact=exact)
    board.submit_many(
        ("a", 1, day)
        for day in (make_utc_time(2024, 1, 1), make_utc_time(2024, 12, 31), make_utc_time(2025, 1, 1))
    )
    assert [board.period(week).standing("a").score for week in ("2024-W01", "2025-W01")] == [1, 2]
    with pytest.raises(cutline.InvalidInput, match="no period '2024-W53'"):
        board.period("2024-W53")


def test_days_follow_the_boards_zone_through_daylight_saving(create_board, exact):
    board = create_board(periods="daily", timezone="America/New_York", exact=exact)
    assert board.submit("a", 1, at=make_utc_time(2025, 3, 10, 4, 30)).period == "2025-03-10"
    assert board.submit("a", 1, at=make_utc_time(2025, 3, 9, 4, 30)).period == "2025-03-08"


def test_nothing_has_to_run_at_midnight(create_board, clock):
    clock.now = make_utc_time(2025, 3, 5, 23, 59, 59)
    board = create_board(periods=["daily"])
    today = board.period("daily")
    board.submit_many({"a": 2, "b": 1})
    cursor = today.page(1).cursor
    assert len(today.top()) == 2
    clock.now += timedelta(seconds=1)
    assert today.top() == [] and board.submit("c", 1).total == 1
    assert [row.player for row in today.page(1, cursor).rows] == ["b"]


def test_a_batch_may_span_many_periods(create_board):
    board = create_board(periods=["all", "daily"], keep="sum")
    days = [make_utc_time(2025, 1, 1) + timedelta(days=i * 7 % 60) for i in range(180)]
    assert board.submit_many((i // 60, 1, day) for i, day in enumerate(days)) == 180
    assert set(count_players_by_period(board).values()) == {3} and len(count_players_by_period(board)) == 61
    assert board.standing(0).score == 60


def test_a_late_event_counts_in_all_but_its_closed_period_and_says_so(create_board, connect, exact):
    board = create_board(periods=["all", "daily"], keep="sum", exact=exact)
    other, day, at = connect().board("arena"), board.period("2025-03-05"), make_utc_time(2025, 3, 5, 12)
    assert board.submit("a", 1, at=at).skipped == ()
    day.close()
    for _ in range(2):
        late = other.submit("a", 1, at=at, idempotency_key="late")
        assert (late.score, late.skipped) == (2, ("2025-03-05",))
    assert other.submit("a", 1, at=at, standing=False).skipped == ("2025-03-05",)
    batch = other.submit_many([("a", 1, at), ("a", 1, make_utc_time(2025, 3, 6))])
    assert (batch, batch.skipped) == (2, ("2025-03-05",))
    for write in (lambda: day.submit("b", 9), lambda: day.set("b", 9), lambda: day.remove("a")):
        with pytest.raises(cutline.PeriodClosed, match=r"'2025-03-05' .* is closed"):
            write()
    assert (board.standing("a").score, day.standing("a").score) == (5, 1)
    assert [info.name for info in board.periods() if info.closed] == ["2025-03-05"]


def test_a_write_whose_first_period_is_closed_reports_the_next(create_board):
    board = create_board(periods=["daily", "weekly"])
    board.period("2025-03-05").close()
    standing = board.submit("a", 1, at=make_utc_time(2025, 3, 5))
    assert (standing.period, standing.rank, standing.skipped) == ("2025-W10", 1, ("2025-03-05",))


def test_a_period_that_has_not_ended_is_closed_only_by_force_and_can_be_reopened(create_board, clock):
    clock.now = make_utc_time(2025, 3, 3, 0, 5)
    board, plain = create_board(periods=["all", "weekly"]), create_board("plain")
    board.submit_many({"a": 2, "eve": 9})
    for checked_board in (board, plain):
        with pytest.raises(cutline.InvalidInput, match="which period"), closing(checked_board):
            pass
    for name in ("weekly", "2025-W10", "2025-W11"):
        with pytest.raises(cutline.Conflict, match="has not ended"):
            board.period(name).close()
    board.period("weekly").close(force=True)
    assert board.submit("b", 1).skipped == ("2025-W10",)
    assert board.ban("eve") == {"all": 9}
    board.period("weekly").reopen()
    assert board.submit("c", 1).skipped == ()
    assert [row.player for row in board.period("weekly").top()] == ["a", "c"]
    plain.period("all").close()
    assert plain.info().closed and not board.period("weekly").info().closed


def test_a_total_is_set_in_one_period_at_a_time(create_board, connect):
    board = create_board(keep="sum")
    stale = connect().board("arena")
    board.configure(periods=["all", "daily"])
    board.submit("a", 5)
    for write in (lambda: stale.set("a", 900), lambda: board.set_many({"a": 900})):
        with pytest.raises(cutline.InvalidInput, match="which period"):
            write()
    assert (board.period("all").set("a", 900).score, board.period("daily").standing("a").score) == (900, 5)


def test_a_retry_after_midnight_gets_the_standing_of_its_own_day(create_board, clock, exact):
    for periods in (["daily"], [Season("ending", make_utc_time(2025, 3, 1), make_utc_time(2025, 3, 6))]):
        clock.now = make_utc_time(2025, 3, 5, 23, 59, 59)
        board = create_board(str(periods)[:9], periods=periods, keep="sum", exact=exact)
        first = board.submit("a", 5, idempotency_key="k")
        clock.now += timedelta(seconds=2)
        assert board.submit("a", 5, idempotency_key="k") == first
        assert list(count_players_by_period(board).values()) == [1]


def test_a_limit_in_one_period_refuses_the_write_in_all(create_board):
    board = create_board(periods=["all", "daily"], keep="sum", min_score=0)
    board.submit("a", 10, at=make_utc_time(2025, 3, 5))
    with pytest.raises(cutline.InvalidInput, match="min_score"):
        board.submit("a", -1, at=make_utc_time(2025, 3, 6))
    assert board.standing("a").score == 10 and "2025-03-06" not in count_players_by_period(board)


def test_a_view_writes_to_its_period_alone(create_board):
    board = create_board(periods=["all", "daily"])
    board.submit_many([("a", 5, make_utc_time(2025, 3, 5)), ("b", 4, make_utc_time(2025, 3, 5))])
    day = board.period("2025-03-05")
    assert day.set("a", 1).rank == 2 and day.remove("b")
    assert [row.score for row in board.top()] == [5, 4]
    with pytest.raises(cutline.InvalidInput, match="none of the chosen periods"):
        day.submit("a", 9, at=make_utc_time(2025, 3, 6))


def test_a_season_added_elsewhere_is_picked_up(create_board, connect, clock):
    clock.now = make_utc_time(2025, 7, 1)
    board = create_board(periods=[SPRING])
    with pytest.raises(cutline.InvalidInput, match="no season"):
        board.submit("a", 1)
    summer = Season("summer", make_utc_time(2025, 6, 1), make_utc_time(2025, 9, 1))
    connect().board("arena").configure(periods=[SPRING, summer])
    assert board.submit("a", 1).period == "summer"
    assert board.submit("a", 1, at=make_utc_time(2025, 6, 1)).period == "summer"


def test_old_periods_are_dropped_so_memory_levels_off(create_board, clock, raw_client, prefix):
    board = create_board(periods=["all", "daily"], retain=2, exact=1)
    keys = []
    for day in range(100 if board.options.shards == 1 else 12):
        clock.now = make_utc_time(2025, 1, 1) + timedelta(days=day)
        board.submit_many((i, i) for i in range(40))
        if day == 5:
            keys = list(raw_client.scan_iter(f"{prefix}*", count=10_000))
    assert list(count_players_by_period(board))[1:] == [
        f"{clock.now - timedelta(days=n):%F}" for n in (2, 1, 0)
    ]
    assert len(list(raw_client.scan_iter(f"{prefix}*", count=10_000))) == len(keys)
    assert board.submit("late", 1, at=make_utc_time(2025, 1, 1)).skipped == ("2025-01-01",)
    assert board.standing("late") and len(count_players_by_period(board)) == 4


def test_a_write_that_retain_would_drop_is_refused_and_not_acknowledged(create_board, clock):
    clock.now = make_utc_time(2025, 3, 9)
    board = create_board(periods=["daily"], retain=1)
    board.submit("a", 1, at=make_utc_time(2025, 3, 5))
    for late in (
        lambda: board.submit("b", 1, at=make_utc_time(2025, 3, 4)),
        lambda: board.period("2025-03-04").set("b", 1),
    ):
        with pytest.raises(cutline.PeriodClosed, match="older than retain=1"):
            late()
    with pytest.raises(cutline.BatchError) as caught:
        board.submit_many(
            [
                cutline.Entry("c", 1, make_utc_time(2025, 3, 5)),
                cutline.Entry("d", 1, make_utc_time(2025, 3, 1)),
            ]
        )
    assert caught.value.applied == 1 and count_players_by_period(board) == {"2025-03-05": 2}

    two_period_board = create_board("both", periods=["all", "daily"], retain=0)
    assert two_period_board.submit("a", 1, at=make_utc_time(2025, 3, 4)).total == 1
    assert count_players_by_period(two_period_board) == {"all": 1}


def test_a_reader_between_seasons_finds_the_one_that_another_client_added(create_board, connect, clock):
    clock.now = make_utc_time(2025, 7, 1)
    board = create_board(periods=[SPRING])
    reads = [lambda b: b.count(), lambda b: len(b.top()), lambda b: b.standing("a").rank]
    readers = [connect().board("arena") for _ in reads]
    for call in (readers[0].count, lambda: board.submit("a", 1), lambda: board.remove("a")):
        with pytest.raises(cutline.InvalidInput, match="no season of board 'arena' is running"):
            call()
    board.configure(
        periods=[SPRING, Season("Summer 25", make_utc_time(2025, 6, 1), make_utc_time(2025, 9, 1))]
    )
    board.submit("a", 1)
    assert [read(reader) for read, reader in zip(reads, readers, strict=True)] == [1, 1, 1]


def test_an_idempotency_key_used_in_one_period_is_no_repeat_in_another(create_board):
    board = create_board(periods=["all", "daily"], keep="sum")
    for _ in range(2):
        assert board.period("daily").submit("a", 1, idempotency_key="k").score == 1
    with pytest.raises(cutline.Conflict, match="already used"):
        board.period("all").submit("a", 1, idempotency_key="k")


def test_a_retry_names_the_period_that_was_closed_for_the_first_try(create_board):
    board = create_board(periods=["all", "daily"])
    for step in (board.period("2025-03-05").close, board.period("2025-03-05").reopen):
        step()
        assert board.submit("a", 1, at=make_utc_time(2025, 3, 5), idempotency_key="k").skipped == (
            "2025-03-05",
        )


def test_a_copy_does_not_skip_a_period_that_is_closed_in_it_and_lacks_players(create_board, db):
    board, copy = create_board(periods="daily"), create_board("copy", periods="daily")
    board.submit_many([("a", 1, make_utc_time(2025, 3, 5)), ("b", 1, make_utc_time(2025, 3, 5))])
    copy.submit("a", 1, at=make_utc_time(2025, 3, 5))
    copy.period("2025-03-05").close()
    with pytest.raises(cutline.Conflict, match="lacks the score of 'b'"):
        board.copy_to("copy")
