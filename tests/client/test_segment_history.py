"""Ended periods keep their segment values, and event times decide between values in any order of arrival."""

import io
from datetime import UTC, datetime, timedelta

import duckdb
import pandas as pd
import pytest

import cutline
from cutline.archive import archive, restore
from cutline.files import import_file, import_frame
from cutline.journal import Journal
from support import public_data
from support.segment_history import DIMENSIONS, assert_latest_values_win, generate_entries, make_time
from support.segments import assert_segments_match, get_segment_values

BOARD_KINDS = [
    {"keep": "best", "periods": ["all", "yearly"]},
    {"keep": "sum", "periods": ["all", "yearly"], "ties": "shared", "shards": 3},
    {"keep": "latest", "periods": ["yearly"], "tiebreak": "low"},
    {"keep": "best"},
    {"keep": "sum", "ties": "random", "shards": 2},
]


def import_entries(db, name, entries):
    columns = ["player", "score", "time", "tiebreak", *DIMENSIONS]
    frame = pd.DataFrame([(*x[:4], *map(x.segments.get, DIMENSIONS)) for x in entries], columns=columns)
    import_frame(db, name, frame, time="time", segments=DIMENSIONS, again=True)


def test_a_file_sets_each_years_own_values(db):
    file = b"player,score,year,team\nada,60,2021,Red\nbo,40,2021,Red\nada,5,2022,Blue\n"
    options = {"periods": ["all", "yearly"]}
    import_file(
        db, "arena", io.BytesIO(file), options=options, time="year", time_format="%Y", segments="team"
    )
    board = db.board("arena")
    assert [row.player for row in board.period("2021").segment("team", "Red").top()] == ["ada", "bo"]
    assert board.period("2021").segment_counts("team") == {"Red": 2}
    assert board.period("2022").segment_counts("team") == {"Blue": 1}
    assert get_segment_values(board) == {"ada": {"team": "Blue"}, "bo": {"team": "Red"}}


def test_values_that_differ_in_case_are_two_segments_with_a_note(db):
    report = import_file(db, "arena", io.BytesIO(b"player,score,land\nada,1,DE\nbo,2,de\n"), segments="land")
    assert db.board("arena").segment_counts("land") == {"DE": 1, "de": 1}
    assert [note for note in report.notes if "'DE' and 'de'; they are separate segments" in note]
    assert not import_file(db, "arena", io.BytesIO(b"player,score,land\ncy,1,DE\n"), segments="land").notes


@pytest.mark.parametrize("method", ["submit", "submit_many", "import"])
@pytest.mark.parametrize("kind", range(len(BOARD_KINDS)))
@pytest.mark.slow
def test_the_latest_event_wins_in_any_order_of_arrival(db, kind, method):
    board = db.create_board("arena", segments=DIMENSIONS, **BOARD_KINDS[kind])
    entries = generate_entries(kind, board.options.tiebreak and 1)
    if method == "submit":
        for player, score, at, tiebreak, _, _, values in entries:
            board.submit(player, score, at=at, tiebreak=tiebreak, segments=values)
    elif method == "submit_many":
        board.submit_many(entries)
    else:
        # On a board without periods, the first import takes the fast path.
        import_entries(db, "arena", entries[:70])
        import_entries(db, "arena", entries[70:])
    assert_latest_values_win(board, entries)


@pytest.mark.parametrize("method", ["copy", "archive", "journal"])
@pytest.mark.parametrize("kind", [0, 1, 3, 4])
@pytest.mark.slow
def test_assignment_times_survive_a_copy_a_restore_and_a_rebuild(db, tmp_path, kind, method):
    board = db.create_board("arena", segments=DIMENSIONS, journal=method == "journal", **BOARD_KINDS[kind])
    entries = generate_entries(kind)
    board.submit_many(entries[:70])
    if method == "copy":
        board.copy_to("second", shards=2, segments=DIMENSIONS[::-1])
    elif method == "archive":
        restore(db, archive(board, tmp_path).location, into="second")
    else:
        with Journal(db, tmp_path / "journal.sqlite") as journal:
            journal.drain()
            journal.rebuild("arena", into="second")
            assert "confirm" not in {x.kind for n in range(12) for x in journal.history("arena", n)}
    db.board("second").submit_many(entries[70:])
    assert_latest_values_win(db.board("second"), entries)


@pytest.mark.parametrize("periods", [["all"], ["all", "yearly"]])
def test_a_write_without_an_event_time_is_the_latest(db, periods):
    board = db.create_board("arena", periods=periods, segments=DIMENSIONS)
    board.submit("ada", 1, at=datetime.now(UTC) + timedelta(minutes=5), segments={"team": "A", "league": "A"})
    board.move("ada", {"team": "B", "league": None})
    board.submit("ada", 2, at=make_time(2021), segments={"team": "C", "league": "C"})
    assert get_segment_values(board) == {"ada": {"team": "B"}}


def test_a_write_to_a_named_ended_period_is_dated_at_its_end(db):
    board = db.create_board("arena", periods=["all", "yearly"], segments="team")
    board.submit("ada", 1, at=make_time(2022), segments={"team": "Blue"})
    for team in ("Green", "Red"):
        board.period("2021").set("ada", 5, segments={"team": team})
    board.submit("ada", 1)
    teams = {
        info.name: get_segment_values(board.period(info.name))["ada"]["team"] for info in board.periods()
    }
    assert teams.pop("2021") == "Red" and set(teams.values()) == {"Blue"}


def test_a_new_value_reaches_the_running_periods_and_no_ended_one(default_url, prefix, db):
    moment = make_time(2025)
    with cutline.connect(default_url, prefix=prefix, clock=lambda: moment.timestamp()) as clocked:
        board = clocked.create_board("arena", periods=["all", "monthly", "daily"], segments="team")
        board.submit("ada", 1, segments={"team": "Red"})
        moment += timedelta(days=1)
        board.submit("ada", 1)
        board.period("all").submit("ada", 1, segments={"team": "Blue"})
        teams = {
            info.name: get_segment_values(board.period(info.name))["ada"]["team"] for info in board.periods()
        }
    assert teams == {"all": "Blue", "2025-06": "Blue", "2025-06-02": "Blue", "2025-06-01": "Red"}


@public_data.requires_public_data
def test_baseball_by_year_and_team_agrees_with_sql(db):
    file = public_data.DATA_DIRECTORY / "baseball-batting.csv.gz"
    columns = {"player": "playerID", "score": "HR", "time": "yearID", "time_format": "%Y"}
    options = {"keep": "sum", "periods": ["all", "yearly"]}
    import_file(db, "batting", file, options=options, segments={"team": "teamID"}, **columns)
    # Of a player's rows in one year, the last in the file wins.
    expected = duckdb.sql(
        "SELECT coalesce(yearID::VARCHAR, 'all'), playerID, sum(HR), last(teamID ORDER BY yearID, line) "
        f"FROM (SELECT *, row_number() OVER () AS line FROM read_csv('{file}')) WHERE HR IS NOT NULL "
        "GROUP BY GROUPING SETS ((yearID, playerID), (playerID))"
    ).fetchall()
    board = db.board("batting")
    actual = {
        (info.name, entry.player, entry.score, entry.segments["team"])
        for info in board.periods()
        for entry in board.period(info.name).entries()
    }
    assert actual == set(expected)
    in_1998 = {player: {"team": team} for period, player, _, team in expected if period == "1998"}
    assert len(in_1998) == 1186
    assert_segments_match(board.period("1998"), in_1998)
