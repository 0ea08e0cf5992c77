"""The journal's player history, erasure from it, and rebuilding a board."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

import cutline
from cutline.archive import archive, restore
from cutline.journal import Journal
from support.boards import BOARD_VARIANTS, DAY, IDS, dump_board, make_cli_runner, populate_board
from support.servers import RedisServer


def read_history(journal, player, board="arena", **options):
    return [(change.kind, change.score) for change in journal.history(board, player, **options)]


def test_a_history_has_each_accepted_change(db, journal):
    board = db.create_board("arena", keep="sum", periods=["all", "daily"], max_gain=10, journal=True)
    board.submit("ada", 5, at=DAY, idempotency_key="once")
    board.submit("ada", 5, at=DAY, idempotency_key="once")
    with pytest.raises(cutline.InvalidInput):
        board.submit("ada", 11)
    board.submit("ada", 0.5, at=DAY + timedelta(days=1))
    board.period("all").remove("ada")
    board.submit_many(cutline.Entry(player, 1, DAY) for player in IDS)
    assert (journal.drain(), journal.drain()) == (5 + 2 * len(IDS), 0)
    assert read_history(journal, "ada", period="all") == [("score", 5), ("score", 5.5), ("remove", None)]
    assert read_history(journal, "ada", limit=2) == [("score", 0.5), ("remove", None)]
    assert journal.history("arena", "ada")[1].reached == DAY
    assert all(read_history(journal, player) == [("score", 1)] * 2 for player in IDS)
    assert read_history(journal, 7) == read_history(journal, "7") and read_history(journal, "nobody") == []


@pytest.mark.parametrize(
    ("kind", "sql"), [*zip(BOARD_VARIANTS, ["sqlite", "postgres"] * 2, strict=True)], indirect=["sql"]
)
@pytest.mark.slow
def test_a_lost_board_is_rebuilt_the_same(request, prefix, sql, kind):
    with (
        cutline.connect(request.getfixturevalue(BOARD_VARIANTS[kind][0]), prefix=prefix) as db,
        Journal(db, sql) as journal,
    ):
        board = populate_board(db, journal=True, **BOARD_VARIANTS[kind][1])
        second = {"tiebreak": 0} if board.options.tiebreak else {}
        again = board.period("2025-03-05")
        again.set("dropped", 1, **second)
        again.close()
        again.drop()
        again.set("kept", 1, **second)
        board.period("2025-03-06").close()
        board.ban("forgiven")
        board.unban("forgiven")
        journal.drain()
        options = board.configure(max_score=5)
        journal.drain()
        before = dump_board(board)
        db.drop_board("arena")
        rebuilt = journal.rebuild("arena")
        assert (dump_board(rebuilt), rebuilt.options, db.boards()) == (before, options, ["arena"])


def test_a_board_outlives_its_server_twice(sql):
    with RedisServer() as server:
        with cutline.connect(server.url) as db, Journal(db, sql) as journal:
            db.create_board("arena", keep="sum", shards=2, journal=True).submit_many([("a", 1), ("b", 7)])
            journal.drain()
        for total in (2, 3):
            server.restart()
            with cutline.connect(server.url) as db, Journal(db, sql) as journal:
                assert db.boards() == []
                board = journal.rebuild("arena")
                assert board.submit("a", 1).score == total and board.standing("b").score == 7
                journal.drain()
        server.kill()
        changes = make_cli_runner(server.url, "cutline")(
            "journal", "history", "arena", "a", "--sql", sql, "--json"
        )
        assert [c["score"] for c in changes if c["kind"] == "score"] == [1, 2, 3]


def test_a_recreated_board_does_not_hide_the_lost_one(db, journal):
    for score in (1, 2):
        db.create_board("arena", journal=True).submit("ada", score)
        journal.drain()
        if score == 1:
            db.drop_board("arena")
    lost, live = journal.boards()
    assert (lost.live, live.live) == (False, True)
    with pytest.raises(cutline.InvalidInput, match=f"2 boards have had the name 'arena'.*\n  {lost.id}"):
        journal.rebuild("arena", into="old")
    with pytest.raises(cutline.Conflict, match="not overwritten"):
        journal.rebuild("arena", id=lost.id)
    assert journal.rebuild("arena", into="old", id=lost.id).standing("ada").score == 1
    db.board("arena").submit("ada", 3)
    assert journal.rebuild("arena", into="rebuilt", id=live.id).standing("ada").score == 3


@pytest.mark.slow
def test_a_board_restored_from_an_archive_can_be_rebuilt(db, journal, tmp_path):
    restore(db, archive(populate_board(db, "source", journal=True), tmp_path / "cold").location, into="arena")
    db.board("arena").period("all").remove("7")
    before = dump_board(db.board("arena"))
    journal.drain("arena")
    db.drop_board("arena")
    assert dump_board(journal.rebuild("arena")) == before


def test_an_erasure_reaches_drained_waiting_and_dropped_history(db, journal):
    board, gone = (db.create_board(name, shards=2, journal=True) for name in ("arena", "gone"))
    for each in (board, gone):
        each.submit_many([("ada", 1), ("bo", 2), ("cheat", 3)])
    board.ban("cheat")
    journal.drain()
    db.drop_board("gone")
    board.submit("ada", 5)
    db.erase("ada")
    db.erase("cheat")
    board.submit("ada", 4)
    journal.drain()
    assert (read_history(journal, "ada"), read_history(journal, "ada", "gone")) == ([("score", 4)], [])
    assert (read_history(journal, "cheat"), read_history(journal, "bo")) == ([("ban", None)], [("score", 2)])
    db.drop_board("arena")
    db.erase("bo")
    rebuilt = journal.rebuild("arena")
    assert ([row.player for row in rebuilt.top()], rebuilt.bans()) == (["ada"], ["cheat"])


def test_an_erased_id_is_left_neither_in_the_file_nor_in_redis(tmp_path):
    with RedisServer({"rdbcompression": "no"}) as server, cutline.connect(server.url) as db:
        with Journal(db, tmp_path / "journal.sqlite") as journal:
            db.create_board("arena", journal=True).submit_many([("forget-me", 1), ("keep-me", 2)])
            journal.drain()
            db.erase("forget-me")
            journal.drain()
        server.client.save()
        for file in (server.data_directory / "dump.rdb", tmp_path / "journal.sqlite"):
            assert b"keep-me" in file.read_bytes() and b"forget-me" not in file.read_bytes()


def test_the_commands_default_to_sqlite_in_the_data_directory(cluster_url, prefix, tmp_path):
    cli = make_cli_runner(cluster_url, prefix, CUTLINE_DATA_DIR=str(tmp_path), CUTLINE_JOURNAL_URL="")
    assert "no journal database" in cli("journal", "history", "arena", "ada", status=1).stderr
    cli("create", "arena", "--journal")
    cli("create", "plain")
    cli("submit", "arena", "ada", 7)
    assert "has no journal" in cli("journal", "drain", "plain", status=1).stderr
    assert cli("journal", "drain", "--once").stdout == "Stored 1 change\n"
    assert cli("journal", "history", "arena", "ada").stdout.splitlines()[1].split()[1:4] == [
        "score",
        "all",
        "7",
    ]
    cli("drop", "arena", "--yes")
    assert [(b["name"], b["live"]) for b in cli("journal", "boards", "--json")] == [("arena", False)]
    cli("journal", "rebuild", "arena")
    assert cli("rank", "arena", "ada", "--json")["score"] == 7
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as connection:
        query = "SELECT name, player, score FROM cutline_changes JOIN cutline_boards USING (board)"
        assert connection.execute(query).fetchall() == [("arena", "ada", 7)]


@pytest.mark.parametrize("version", [1, 2])
def test_tables_of_an_older_format_are_read_and_then_gain_columns(db, journal, version):
    board = db.create_board("arena", periods=["daily"], journal=True)
    board.submit("ada", 5)
    journal.drain()
    with journal._sql.transaction(writes=True):
        for column in ["segments", "segment_times"][version - 1 :]:
            journal._sql.execute(f"ALTER TABLE cutline_changes DROP COLUMN {column}")
        journal._sql.execute("UPDATE cutline_journal SET format = ?", version)
    assert read_history(journal, "ada") == [("score", 5)]
    board.configure(segments="country")
    board.move("ada", {"country": "DE"})
    journal.drain()
    history = [(change.kind, change.score, change.segments) for change in journal.history("arena", "ada")]
    assert history == [("score", 5, None), ("move", 5, {"country": "DE"})]
