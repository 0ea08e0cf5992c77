"""A restored board or period equals the one that was archived."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import pytest

import cutline
from cutline.archive import archive, restore
from support.boards import BOARD_VARIANTS, DAY, dump_board, make_cli_runner, populate_board
from support.servers.s3 import S3Server


@pytest.mark.parametrize("kind", BOARD_VARIANTS)
@pytest.mark.slow
def test_a_deleted_board_and_a_deleted_period_are_restored_unchanged(request, prefix, tmp_path, kind):
    with cutline.connect(request.getfixturevalue(BOARD_VARIANTS[kind][0]), prefix=prefix) as db:
        board = populate_board(db, **BOARD_VARIANTS[kind][1])
        board.configure(max_score=5)
        before, options = dump_board(board), board.options
        archive(board, tmp_path / "whole", delete=True)
        assert db.boards() == []
        assert restore(db, tmp_path / "whole").created
        board = db.board("arena")
        assert (dump_board(board), board.options, db.boards()) == (before, options, ["arena"])

        archive(board.period("2025-03-04"), tmp_path / "day", delete=True)
        assert [info.name for info in board.periods()] == ["all", "2025-03-03"]
        assert not restore(db, tmp_path / "day").created
        assert dump_board(board) == before


def test_the_file_is_plain_parquet_in_exact_order(db, tmp_path):
    board = db.create_board("../a b*", exact=5, shards=2)
    board.submit_many((f"p{n}", n % 7) for n in range(300))
    directory = Path(archive(board, tmp_path).location)
    rows = duckdb.execute(
        "SELECT rank, player, score FROM read_parquet(?)", [f"{directory}/0000-all.parquet"]
    )
    ranked = sorted(range(300), key=lambda n: -(n % 7))
    assert rows.fetchall() == [(rank, f"p{n}", n % 7) for rank, n in enumerate(ranked, 1)]
    assert directory.parent == tmp_path and board.submit("still open", 1).total == 301


def test_a_board_with_module_sketches_restores_on_a_server_without(stack_url, plain_url, prefix, tmp_path):
    with (
        cutline.connect(stack_url, prefix=prefix) as module_db,
        cutline.connect(plain_url, prefix=prefix) as plain,
    ):
        board = module_db.create_board("arena", exact=5)
        board.submit_many((n, n % 50) for n in range(5000))
        restore(plain, archive(board, tmp_path).location)
        assert dump_board(plain.board("arena")) == dump_board(board)
        assert plain.board("arena").options.sketches == ("bands",)


def test_a_closed_period_stays_closed_while_it_is_archived(db, tmp_path):
    board = populate_board(db)
    before = dump_board(board)
    archive(board.period("2025-03-03"), tmp_path, delete=True)
    with pytest.raises(cutline.PeriodClosed):
        board.period("2025-03-03").submit("new", 1)
    restore(db, tmp_path)
    assert dump_board(board) == before


def test_current_bans_apply_to_a_restored_period(db, tmp_path):
    board = db.create_board("arena")
    board.submit_many([("a", 1), ("b", 2)])
    board.ban("forgiven")
    archive(board.period("all"), tmp_path, delete=True)
    board.unban("forgiven")
    board.ban("b")
    assert restore(db, tmp_path).periods == {"all": 1}
    assert board.bans() == ["b"] and board.submit("c", 1).rank == 2


def test_a_restored_event_of_the_future_does_not_advance_the_clock(db, tmp_path):
    board = db.create_board("arena", periods=["all", "daily"])
    board.submit("soon", 1, at=datetime.now(UTC) + timedelta(minutes=50))
    archive(board.period("all"), tmp_path, delete=True)
    restore(db, tmp_path)
    assert board.submit("now", 1).rank == 1


def test_retain_does_not_delete_what_was_just_restored(db, default_url, prefix, tmp_path):
    with cutline.connect(default_url, prefix=prefix, clock=DAY.timestamp) as past_db:
        board = past_db.create_board("arena", periods="daily", retain=0)
        board.submit("a", 1)
        archive(board.period("daily"), tmp_path, delete=True)
    with pytest.raises(cutline.Conflict, match="retain=0 would delete period '2025-03-03'"):
        restore(db, tmp_path)
    assert "no retain" in restore(db, tmp_path, into="past").notes[0]
    db.promote()
    assert db.board("past").period("2025-03-03").count() == 1


@pytest.mark.slow
def test_s3_from_the_command_line(cluster_url, prefix, monkeypatch):
    cli = make_cli_runner(cluster_url, prefix)
    with S3Server(monkeypatch) as s3, cutline.connect(cluster_url, prefix=prefix) as db:
        board, bucket = populate_board(db, shards=3), s3.create_bucket()
        before, s3_location = dump_board(board), f"s3://{bucket}/cold"
        assert "NoSuchBucket" in cli("archive", "arena", "s3://absent/x", "--delete", status=1).stderr
        day = cli("archive", "arena", s3_location, "--period", "2025-03-04", "--delete", "--json")["location"]
        board_location = cli("archive", "arena", s3_location, "--delete", "--json")["location"]
        assert cli("boards", "--json") == []
        assert f"2 archives. Name one, such as:\n  {day}\n" in cli("restore", s3_location, status=1).stderr
        assert "to the new board arena" in cli("restore", board_location).stdout
        cli("restore", s3_location, "--period", "2025-03-04")
        assert dump_board(db.board("arena")) == before

        key = f"{day.removeprefix(f's3://{bucket}/')}/0000-2025-03-04.parquet"
        s3.client.delete_object(Bucket=bucket, Key=key)
        assert "is missing" in cli("restore", day, "--into", "other", status=1).stderr
        assert "hush" not in cli("restore", "s3://key:hush@bucket/x", status=1).stderr


def test_a_period_is_dropped_from_the_command_line(db, default_url, prefix):
    board, cli = populate_board(db), make_cli_runner(default_url, prefix)
    prompt = cli("drop", "arena", "--period", "2025-03-03", input="n\n", status=1).stdout
    assert f"its {board.period('2025-03-03').count()} players" in prompt and len(board.periods()) == 3
    assert "no period 'soon'" in cli("drop", "arena", "--period", "soon", "--yes", status=1).stderr
    cli("drop", "arena", "--period", "", "--yes", status=1)
    cli("drop", "arena", "--period", "2025-03-03", "--yes")
    assert [info.name for info in board.periods()] == ["all", "2025-03-04"]
