"""An archive deletes nothing until its files are verified, and a restore overwrites nothing."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

import cutline
from cutline.archive import archive, restore, write_archive
from cutline.files import write_parquet
from cutline.formats.archives import stores
from cutline.journal import Journal
from support.boards import dump_board, make_cli_runner
from support.servers import wait_until

both_scopes = pytest.mark.parametrize("period", [None, "all"], ids=["board", "period"])


@pytest.fixture
def board(db):
    board = db.create_board("arena", exact=5, shards=2)
    board.submit_many((f"p{n}", n % 7) for n in range(100))
    return board


def get_view(board, period):
    return board.period(period) if period else board


def run_after_each_upload(monkeypatch, action):
    put = stores._LocalStore.put

    def put_and_act(store, name, source):
        put(store, name, source)
        action(Path(store.location, name))

    monkeypatch.setattr(stores._LocalStore, "put", put_and_act)


@both_scopes
@pytest.mark.parametrize("suffix", [".parquet", ".json"])
def test_a_file_that_is_stored_wrongly_deletes_nothing(board, tmp_path, monkeypatch, period, suffix):
    run_after_each_upload(monkeypatch, lambda path: path.suffix == suffix and os.truncate(path, 50))
    with pytest.raises(cutline.FormatError, match="damaged"):
        archive(get_view(board, period), tmp_path, delete=True)
    assert board.submit("new", 1).total == 101


def test_a_file_with_one_wrong_score_deletes_nothing(board, tmp_path, monkeypatch):
    def export_wrong_score(view, file, empty):
        rows = ((row.player, row.score + (row.rank == 50), row.reached) for row in view.export())
        return write_parquet(file, {"player": "text", "score": "float", "reached": "time"}, rows)

    monkeypatch.setattr(write_archive, "_write_period", export_wrong_score)
    with pytest.raises(cutline.Conflict, match="differs from its file"):
        archive(board, tmp_path, delete=True)
    assert board.count() == 100


@both_scopes
def test_every_acknowledged_write_is_in_the_archive(db, board, tmp_path, period):
    def write_until_refused():
        with suppress(cutline.PeriodClosed, cutline.BoardNotFound):
            for n in count():
                board.submit(f"live{n}", n, standing=False)
                acknowledged.append(f"live{n}")

    acknowledged = []
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write_until_refused)
        wait_until(lambda: len(acknowledged) > 20)
        archive(get_view(board, period), tmp_path, delete=True)
        writer.result(60)
    restore(db, tmp_path)
    assert {e.player for e in db.board("arena").entries() if e.player.startswith("live")} == set(acknowledged)


@both_scopes
def test_an_archive_whose_lock_was_released_deletes_nothing(board, tmp_path, monkeypatch, period):
    def unlock_and_write(path):
        if path.suffix == ".json":
            write_archive.release(board)
            board.submit("new", 1)

    run_after_each_upload(monkeypatch, unlock_and_write)
    with pytest.raises(cutline.Conflict, match=r"is complete, but .* released the lock"):
        archive(get_view(board, period), tmp_path, delete=True)
    assert board.count() == 101


def test_a_period_that_is_dropped_under_a_backup_fails_it(board, tmp_path, monkeypatch):
    export = write_archive._write_period
    monkeypatch.setattr(
        write_archive,
        "_write_period",
        lambda view, file, empty: view.drop() or export(view, file, empty=empty),
    )
    with pytest.raises(cutline.Conflict, match="dropped during"):
        archive(board, tmp_path)


def test_a_ban_during_a_failed_archive_still_takes_effect(board, tmp_path, monkeypatch):
    run_after_each_upload(monkeypatch, lambda path: (board.ban("p1"), path.unlink()))
    with pytest.raises(cutline.FormatError, match="missing"):
        archive(board.period("all"), tmp_path, delete=True)
    assert board.standing("p1") is None


KILL_AT_FIRST_UPLOAD = """
import os, signal
from cutline.formats.archives import stores
from cutline.cli import main
stores._LocalStore.put = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


@both_scopes
@pytest.mark.slow
def test_a_killed_run_loses_nothing_and_is_released_or_repeated(
    db, board, default_url, prefix, tmp_path, period
):
    before = dump_board(board)
    arguments = ["archive", "arena", tmp_path, "--delete", "--redis", default_url, "--prefix", prefix]
    arguments += ["--period", period] if period else []
    assert (
        subprocess.run([sys.executable, "-c", KILL_AT_FIRST_UPLOAD, *arguments]).returncode == -signal.SIGKILL
    )
    with pytest.raises(cutline.PeriodClosed):
        board.submit("new", 1)
    with pytest.raises(cutline.InvalidInput, match="no finished archive"):
        restore(db, tmp_path, into="other")
    if period:
        archive(board.period(period), tmp_path, delete=True)
        restore(db, tmp_path)
    else:
        make_cli_runner(default_url, prefix)("archive", "arena", "--release")
    assert dump_board(board) == before and board.submit("new", 1).total == 101


def test_an_undrained_journal_keeps_its_board(default_url, prefix, tmp_path):
    with cutline.connect(default_url, prefix=prefix, timeout=0.5) as db:
        board = db.create_board("arena", journal=True)
        board.submit("a", 1)
        with pytest.raises(cutline.Conflict, match="Drain it first"):
            archive(board, tmp_path, delete=True)
        assert board.submit("b", 1).total == 2


def test_a_restore_overwrites_nothing(db, board, tmp_path):
    archive(board.period("all"), tmp_path, delete=True)
    restore(db, tmp_path)
    board.set("p1", 99)
    with pytest.raises(cutline.Conflict, match="not empty"):
        restore(db, tmp_path)
    assert board.submit("p1", 1).score == 99
    db.create_board("golf", order="low", periods="daily")
    with pytest.raises(cutline.Conflict, match=r"order is 'low', not 'high'; .* no period 'all'"):
        restore(db, tmp_path, into="golf")


@pytest.mark.slow
def test_an_interrupted_restore_resumes_from_its_checkpoint(db, tmp_path):
    source = db.create_board("arena", exact=5)
    source.submit_many((n, n % 9) for n in range(3000))
    archive(source, tmp_path / "cold")
    target = db.create_board("target", exact=5, shards=2, journal=True, journal_limit=100)
    with pytest.raises(cutline.JournalFull, match="Run it again"):
        restore(db, tmp_path / "cold", into="target")
    target.configure(journal_limit=10_000)
    with pytest.raises(cutline.PeriodClosed):
        target.submit("new", 1)
    with pytest.raises(cutline.Conflict, match="half restored"):
        archive(target, tmp_path / "other")
    restore(db, tmp_path / "cold", into="target")
    assert dump_board(target) == dump_board(source)
    with Journal(db, tmp_path / "journal.sqlite") as journal:
        assert journal.drain() == 3000


@pytest.mark.parametrize(
    ("change", "error", "expected_message"),
    [
        ({"sha256": "0"}, cutline.FormatError, "SHA-256"),
        ({"file": "../0000-all.parquet"}, cutline.FormatError, "damaged"),
        ({"players": 101}, cutline.Conflict, "has 100 players, and 101 were saved"),
        ({"format": 3}, cutline.FormatError, "Upgrade Cutline"),
    ],
)
def test_a_damaged_archive_creates_nothing(db, board, tmp_path, change, error, expected_message):
    path = Path(archive(board, tmp_path).location, "manifest.json")
    manifest = json.loads(path.read_text())
    (manifest if "format" in change else manifest["parts"][0]).update(change)
    path.write_text(json.dumps(manifest))
    with pytest.raises(error, match=expected_message):
        restore(db, tmp_path, into="other")
    assert db.boards() == ["arena"]


def test_what_cannot_be_archived_is_refused_and_stays_open(db, board, tmp_path):
    (tmp_path / "file").touch()
    for location in ("", "gs://bucket/x", tmp_path / "file"):
        with pytest.raises(cutline.InvalidInput, match="directory"):
            archive(board, location, delete=True)
    assert board.submit("new", 1).total == 101
    with pytest.raises(cutline.Conflict, match="untracked"):
        archive(db.create_board("untracked", track=False), tmp_path, delete=True)
    with pytest.raises(cutline.Conflict, match="nothing to archive"):
        archive(db.create_board("days", periods="daily").period("2025-01-01"), tmp_path, delete=True)
