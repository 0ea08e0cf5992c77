"""Schedules, rolling windows, earlier periods, and seasons that change."""

import io
import random
from datetime import UTC, datetime, timedelta

import pytest

import cutline
from cutline import BoardExists, Conflict, Entry, InvalidInput, PeriodClosed, Rolling, Schedule, Season
from cutline.archive import archive, restore
from cutline.files import import_file
from cutline.journal import Journal
from support.boards import dump_board
from support.clock import SettableClock
from support.fault_injection import FaultInjector
from support.leaks import connect_raw

DAY, HOUR = timedelta(days=1), timedelta(hours=1)
MONDAY = datetime(2025, 3, 3, tzinfo=UTC)
RESET = Schedule("reset", cron="30 7 * * MON")


@pytest.fixture
def clock():
    return SettableClock(MONDAY)


@pytest.fixture
def db(db, default_url, prefix, clock):
    with cutline.connect(default_url, prefix=prefix, clock=clock) as timed:
        yield timed


def read_scores(view):
    return {row.player: row.score for row in view.export()}


def test_a_week_can_begin_at_a_reset_hour(db, clock):
    board, clock.now = db.create_board("raid", keep="sum", periods=RESET), MONDAY + 9 * HOUR
    board.submit("ada", 1, at=MONDAY + 7 * HOUR)
    board.submit("ada", 2, at=MONDAY + 8 * HOUR)
    last_week, reset_time = board.period("reset", ago=1), MONDAY + 7.5 * HOUR
    assert (read_scores(last_week), read_scores(board)) == ({"ada": 1}, {"ada": 2})
    assert [(x.starts, x.ends) for x in board.periods()] == [
        (reset_time - 7 * DAY, reset_time),
        (reset_time, reset_time + 7 * DAY),
    ]
    assert (
        (board.period_starts, board.period_ends)
        == (board.info().starts, board.info().ends)
        == board.periods()[1][3:]
    )
    clock.now += 7 * DAY
    assert read_scores(last_week) == {"ada": 2} and board.count() == 0
    last_week.close()
    assert [info.closed for info in board.periods()] == [False, True]


@pytest.mark.parametrize("keep", ["sum", "best", "latest"])
def test_a_rolling_window_has_exactly_the_scores_of_its_days(db, clock, keep):
    rng, events = random.Random(keep), []
    board = db.create_board("raid", keep=keep, periods=Rolling(days=3), retain=1, shards=2, exact=2)
    merge = {"sum": sum, "best": max, "latest": lambda scores: scores[-1]}[keep]
    for day in range(8):
        clock.now = MONDAY + day * DAY + 23 * HOUR
        for _ in range(0 if day in (4, 5, 6) else 12):
            event = clock.now - rng.uniform(0, 40) * HOUR, str(rng.randrange(15)), rng.randrange(99)
            view = rng.choice([board, board.period("3d")])
            assert (
                view.submit(*event[1:], at=event[0]).period == board.period_name == f"3d@2025-03-{3 + day:02}"
            )
            events.append(event)
        inside = [event for event in sorted(events) if event[0] >= MONDAY + (day - 2) * DAY]
        assert read_scores(board) == {p: merge([s for _, q, s in inside if q == p]) for _, p, _ in inside}
        assert bool(inside) == (day != 6)
    board.promote()
    assert len(board.periods()) == 4 and board.audit().ok
    player = board.top()[0].player
    assert len(board.ban(player)) >= 2
    clock.now += DAY
    assert board.standing(player) is None


def test_the_longest_window_works_beside_other_kinds(db):
    board = db.create_board("raid", periods=["all", "hourly", "45d"], segments="side")
    board.submit_many(Entry(n, n, MONDAY - n * DAY, segments={"side": 1}) for n in range(3))
    assert board.move(1, {"side": 2}) and board.period("45d@2025-04-15").segment_counts("side") == {
        "1": 1,
        "2": 1,
    }
    assert len(db.ban(0)["raid"]) == 47 and len(db.erase(1).scores["raid"]) == 47
    assert {info.players for info in board.periods()} == {0, 1}


def test_ago_counts_back_from_a_kind_a_name_or_the_seasons(db, clock):
    seasons = [Season(f"s{n}", MONDAY + (2 * n - 5) * DAY, MONDAY + (2 * n - 4) * DAY) for n in range(4)]
    board = db.create_board(
        "raid", periods=["all", "hourly", "weekly", "quarterly", "yearly", "7d", *seasons]
    )
    requests = [("hourly", 1), ("weekly", 10), ("quarterly", 1), ("yearly", 2), ("7d", 1), ("2025-W02", 2)]
    requests += [("season", 1), ("season", 3), ("s3", 1), ("weekly", 0)]
    assert [board.period(*arguments).period_name for arguments in requests] == [
        *("2025-03-02T23", "2024-W52", "2024-Q4", "2023", "7d@2025-03-02", "2024-W52"),
        *("s2", "s0", "s2", "2025-W10"),
    ]
    for name, ago, message in [
        ("all", 1, "all-time"),
        ("season", 4, "number 3"),
        ("weekly", -1, "ago must be"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            board.period(name, ago).count()
    last_week = board.period("weekly", ago=1)
    last_week.submit_many((n, n) for n in range(3))
    assert [info.name for info in board.periods()] == ["2025-W09"]
    assert last_week.page(2, last_week.page(2).cursor).rows[0].player == "0"
    with pytest.raises(InvalidInput, match="none of the chosen periods"):
        last_week.submit("ada", 1, at=MONDAY)


def test_retain_can_differ_by_kind(db, clock):
    board = db.create_board("raid", periods=["hourly", "daily", RESET], retain={"hourly": 2, "reset": 0})
    for hours in (0, 1, 2, 3, 30, 60):
        clock.now = MONDAY + hours * HOUR
        board.submit("ada", 1)
    board.promote()
    assert [info.name for info in board.periods()] == [
        *("2025-03-03T03", "2025-03-04T06", "2025-03-05T12", "2025-03-03", "2025-03-04", "2025-03-05"),
        "reset@2025-03-03T0730",
    ]
    assert board.submit("bo", 1, at=MONDAY).skipped == ("2025-03-03T00", "reset@2025-02-24T0730")
    assert board.copy_to("days", periods="daily").options.retain is None


@pytest.mark.slow
def test_every_kind_goes_through_files_copies_archives_and_the_journal(db, tmp_path):
    periods = ("all", "hourly", "quarterly", Schedule("odd", "7 * * * *"), Rolling(2))
    options = {"periods": periods, "keep": "sum", "retain": {"hourly": 9}, "journal": True}
    file = b"player,score,at\nada,1,2025-03-02T23:06Z\nada,2,2025-03-02T23:08Z\nbo,4,2025-03-01T00:00Z\n"
    import_file(db, "raid", io.BytesIO(file), time="at", options=options)
    board = db.board("raid")
    assert board.options.periods == periods and read_scores(board.period("2d")) == {"ada": 3}
    assert read_scores(board.period("odd")) == {"ada": 2}
    restore(db, archive(board, tmp_path / "cold").location, into="restored")
    with Journal(db, tmp_path / "journal.sqlite") as journal:
        journal.drain("raid")
        rebuilt = journal.rebuild("raid", into="rebuilt")
    for other in (board.copy_to("copy"), db.board("restored"), rebuilt):
        assert dump_board(other) == dump_board(board) and other.options.periods == periods


OLD, NOW, NEXT = (
    Season(name, MONDAY + n * DAY, MONDAY + (n + 2) * DAY)
    for name, n in [("old", -3), ("now", -1), ("next", 3)]
)


def test_a_running_season_is_extended_and_a_future_one_changed_or_removed(db, clock):
    board = db.create_board("raid", periods=[OLD, NOW, NEXT])
    writer, closing_board, future_season = db.board("raid"), db.board("raid"), db.board("raid").period("next")
    for periods, message in [
        ([NOW, NEXT], "'old' has ended"),
        ([Season("old", OLD.start, NEXT.end), NOW, NEXT], "'old' has ended"),
        ([OLD, NEXT], "'now' has begun"),
        ([OLD, Season("now", NOW.start, MONDAY - HOUR), NEXT], "not into the past"),
        ([OLD, Season("now", NOW.start - HOUR, NOW.end + HOUR), NEXT], "only its end can move"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            board.configure(periods=periods)
    longer = Season("now", NOW.start, NOW.end + DAY)
    board.configure(periods=[OLD, longer, Season("next", NEXT.start + DAY, NEXT.end)])
    clock.now = NOW.end + HOUR
    assert writer.submit("ada", 1).period == "now"
    with pytest.raises(Conflict, match="has not ended"):
        closing_board.period("now").close()

    future_season.submit("early", 1)
    with pytest.raises(Conflict, match="has scores already"):
        board.configure(periods=[OLD, longer])
    future_season.drop()
    board.configure(periods=[OLD, longer])
    with pytest.raises(InvalidInput, match="no period 'next'"):
        future_season.submit("early", 1)
    assert [info.name for info in board.periods()] == ["now"]


def test_a_write_that_races_the_removal_of_its_season_leaves_nothing(db, default_url, prefix, clock):
    board = db.create_board("raid", periods=["all", NEXT])
    with cutline.connect(default_url, prefix=prefix, clock=clock) as other:
        FaultInjector(other).run_before(b"amended", lambda: board.period("next").submit("ada", 1))
        other.board("raid").configure(periods="all")
    board.configure(periods=["all", NEXT])
    assert board.period("next").count() == 0 and board.audit().ok


def test_a_program_that_creates_its_board_keeps_starting_after_its_periods_are_configured(db):
    first = ["all", "weekly", NOW, NEXT]
    board, later = db.create_board("raid", periods=first), Season("later", NEXT.end, NEXT.end + DAY)
    board.configure(periods=["all", "weekly", Season("now", NOW.start, NOW.end + DAY), later, RESET])
    for periods in (first, ["all", "weekly"], ["all", "weekly", later]):
        assert db.create_board("raid", periods=periods).options == board.options
    assert import_file(db, "raid", io.BytesIO(b"player,score\nada,1"), options={"periods": first}).rows == 1
    for periods in (
        ["all"],
        [*first, "daily"],
        [*first, OLD],
        ["all", "weekly", Schedule("reset", "0 0 * * *")],
    ):
        with pytest.raises(BoardExists, match="periods"):
            db.create_board("raid", periods=periods)


@pytest.mark.parametrize("shards", [1, 3])
def test_a_player_is_removed_from_a_closed_period_which_stays_closed(db, shards, tmp_path):
    board = db.create_board("raid", periods="weekly", shards=shards, journal=True, segments="side")
    week = board.period("weekly", ago=1)
    week.submit_many(Entry(n, n, segments={"side": 1}) for n in range(100))
    week.close()
    assert db.ban(99) == {} and week.top(1)[0].player == "99"
    with pytest.raises(PeriodClosed):
        week.remove(99)
    assert week.remove(99, force=True) and not week.remove(99, force=True)
    with Journal(db, tmp_path / "journal.sqlite") as journal:
        journal.drain("raid")
        rebuilt = journal.rebuild("raid", into="rebuilt").period("weekly", ago=1)
    for view in (week, week.segment("side", 1), rebuilt):
        assert [row.player for row in view.export(top_percent=3)] == ["98", "97"] and view.info().closed


def test_a_season_ends_early_and_a_stale_reader_follows_a_moved_end(db, clock):
    board = db.create_board("raid", periods=[OLD, NOW])
    board.period("old").submit("veteran", 1)
    board.submit("ada", 1)
    clock.now = NOW.end - timedelta(milliseconds=1)
    payer, reader = db.board("raid"), db.board("raid")
    board.configure(periods=[OLD, Season("now", NOW.start, NEXT.start), NEXT])
    clock.now = NOW.end
    assert (
        read_scores(payer.period("season", ago=1)) == {"veteran": 1}
        and reader.standing("ada").period == "now"
    )

    reset_time, clock.now = clock.now + HOUR, clock.now + HOUR + timedelta(seconds=2)
    board.configure(periods=[OLD, Season("now", NOW.start, reset_time), Season("next", reset_time, NEXT.end)])
    assert board.submit("bo", 1).period == reader.top()[0].period == "next"
    assert read_scores(payer.period("season", ago=1)) == {"ada": 1}


@pytest.mark.slow
def test_create_board_still_opens_an_amended_board_after_a_restore(db, tmp_path):
    options = {"periods": ["all", NOW], "journal": True}
    board = db.create_board("raid", **options)
    board.configure(periods=["all", Season("now", NOW.start, NEXT.end), "daily"])
    board.submit("ada", 1)
    restore(db, archive(board, tmp_path / "cold").location, into="restored")
    with Journal(db, tmp_path / "journal.sqlite") as journal:
        journal.drain("raid")
        journal.rebuild("raid", into="rebuilt")
    assert [db.create_board(name, **options).count() for name in ("restored", "rebuilt")] == [1, 1]


def test_a_sorted_set_fills_every_window_that_contains_today(db, default_url, prefix):
    board = db.create_board("raid", periods=["3d", "daily"])
    with connect_raw(default_url) as raw:
        raw.zadd(f"{prefix}-old", {"ada": 1})
    board.import_zset(f"{prefix}-old")
    assert [(info.name[:3], info.players) for info in board.periods()] == [("3d@", 1)] * 3
