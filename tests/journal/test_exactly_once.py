"""No change is stored twice or lost silently, whichever process crashes."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import cutline
from cutline.client.backend import get_backend
from cutline.journal import Journal, drainer, streams
from cutline.ops.admin import catalog
from support.servers import HOST, RedisServer, wait_until
from support.servers.postgres import PASSWORD
from support.workload import run_worker


def read_totals(journal, player="ada"):
    return [change.score for change in journal.history("arena", player)]


def get_backlog(board):
    return sum(shard.journal_backlog for shard in board.info().shards)


@pytest.fixture
def board(db):
    return db.create_board("arena", keep="sum", shards=2, journal=True)


@pytest.mark.parametrize(
    ("owner", "step"),
    [(streams, "trim_streams"), (drainer.BoardDrainer, "_save_cursors")],
    ids=["after", "before"],
)
def test_a_worker_that_crashes_around_its_commit_doubles_nothing(
    db, board, journal, monkeypatch, owner, step
):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    board.submit("ada", 9)
    db.erase("ada")
    board.submit_many([("ada", 1)] * 3)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, step, raise_interrupt)
        journal.drain()
    assert get_backlog(board) == 6
    board.submit("ada", 1)
    journal.drain()
    assert read_totals(journal) == [1, 2, 3, 4] and get_backlog(board) == 0


def test_workers_in_parallel_store_each_change_once(db, board, journal, sql, monkeypatch):
    def drain_while_writing():
        with Journal(db, sql) as worker_journal:
            stored = 0
            while not writer.done():
                stored += worker_journal.drain()
            return stored + worker_journal.drain()

    monkeypatch.setattr(drainer, "CHANGES_PER_BATCH", 200)
    with ThreadPoolExecutor(4) as pool:
        writer = pool.submit(lambda: [board.submit_many([("ada", 1), ("bo", 1)] * 150) for _ in range(10)])
        assert sum(future.result() for future in [pool.submit(drain_while_writing) for _ in range(3)]) == 3000
    assert read_totals(journal) == read_totals(journal, "bo") == list(range(1, 1501))


def test_a_redis_that_lost_its_trims_doubles_nothing(sql):
    with RedisServer() as server, cutline.connect(server.url) as db, Journal(db, sql) as journal:
        board = db.create_board("arena", keep="sum", journal=True)
        board.submit_many([("ada", 1)] * 2)
        server.client.save()
        journal.drain()
        board.submit("ada", 1)
        journal.drain()
        server.restart()
        assert get_backlog(board) == 2
        board.submit("ada", 10)
        assert journal.drain() == 1 and read_totals(journal) == [1, 2, 3, 12]


def test_a_new_primary_with_a_slower_clock_loses_nothing(sql):
    with RedisServer() as server, cutline.connect(server.url) as db, Journal(db, sql) as journal:
        board = db.create_board("arena", keep="sum", journal=True)
        board.submit("ada", 1)
        stream = get_backend(board).handle.shards[0].journal_key
        # Ids from here on count up from a time that this machine's clock has not reached.
        server.client.execute_command("XSETID", stream, f"{2**42}-0")
        server.client.save()
        board.submit("ada", 1)
        journal.drain()
        server.restart()
        board.submit("ada", 10)
        assert journal.drain() == 1 and read_totals(journal) == [1, 2, 11]


def test_a_worker_that_waits_stores_nothing_that_a_failover_could_undo(tmp_path):
    with RedisServer() as server, cutline.connect(server.url) as db:
        db.create_board("arena", journal=True).submit("ada", 1)
        waiting_db = cutline.connect(server.url, wait_replicas=1, timeout=0.5)
        with waiting_db, Journal(waiting_db, tmp_path / "j") as journal, pytest.raises(cutline.Unavailable):
            journal.drain()
        with Journal(db, tmp_path / "j") as journal:
            assert journal.boards() == [] and journal.drain() == 1


def test_a_full_journal_refuses_writes_until_it_is_drained(db, journal):
    board = db.create_board("arena", keep="sum", journal=True, journal_limit=3)
    board.submit_many([("ada", 1)] * 3)
    with pytest.raises(cutline.JournalFull, match="run the journal worker"):
        board.submit("ada", 1)
    with pytest.raises(cutline.Conflict, match="still holds 3 changes"):
        db.drop_board("arena")
    journal.drain()
    assert board.submit("ada", 1).score == 4 and get_backlog(board) == 1


def test_a_write_just_before_a_drop_keeps_the_board(db, board, monkeypatch):
    lock_board = catalog.locks.lock_board
    monkeypatch.setattr(
        catalog.locks, "lock_board", lambda *arguments: board.submit("ada", 1) and lock_board(*arguments)
    )
    with pytest.raises(cutline.Conflict, match="still holds 1 changes"):
        db.drop_board("arena")
    assert board.submit("ada", 1).score == 2


def test_a_full_server_is_drained_and_a_board_with_a_lost_shard_is_rebuilt(tmp_path):
    with RedisServer() as server, cutline.connect(server.url) as db, Journal(db, tmp_path / "j") as journal:
        board = db.create_board("arena", shards=2, journal=True)
        board.submit_many((n, n) for n in range(50))
        server.client.config_set("maxmemory", 1)
        assert journal.drain() == 50
        server.client.config_set("maxmemory", 0)
        server.client.delete(*server.client.keys(get_backend(board).handle.shards[0].key_prefix + b"*"))
        journal.drain()
        db.drop_board("arena")
        assert journal.rebuild("arena").count() == 50


@pytest.mark.parametrize("other", ["empty", "backup"])
def test_a_database_that_lacks_changes_is_refused_until_a_takeover(db, board, tmp_path, other):
    first, second = tmp_path / "first", tmp_path / "second"
    for _ in range(2):
        if other == "backup" and first.exists():
            shutil.copy(first, second)
        board.submit_many([("ada", 1), ("bo", 1)])
        with Journal(db, first) as journal:
            journal.drain()
    board.submit("ada", 1)
    later = db.create_board("later", journal=True)
    later.submit("ada", 1)
    with Journal(db, second) as journal:
        with pytest.raises(cutline.Conflict, match="lacks changes"):
            journal.drain()
        assert (get_backlog(board), get_backlog(later)) == (1, 0)
        journal.drain(take_over=True)
        assert journal.drain() == 0
        rebuilt = journal.rebuild("arena", into="rebuilt")
        assert [(row.player, row.score) for row in rebuilt.top()] == [("ada", 3), ("bo", 2)]
    with Journal(db, first) as journal, pytest.raises(cutline.Conflict, match="lacks changes"):
        journal.drain("arena")


def test_the_worker_survives_a_crash_of_postgresql(db, board, default_url, prefix, postgres):
    sql = postgres.create_schema()
    with (
        run_worker(default_url, "journal", "drain", "--prefix", prefix, "--sql", sql) as process,
        Journal(db, sql) as journal,
    ):
        board.submit("ada", 1)
        wait_until(lambda: get_backlog(board) == 0)
        postgres.crash()
        board.submit("ada", 1)
        output = [process.stderr.readline() for _ in range(3)]
        assert output[2].startswith("Will try again") and PASSWORD not in "".join(output)
        postgres.start()
        wait_until(lambda: get_backlog(board) == 0)
        process.terminate()
        assert process.wait(30) == 0 and read_totals(journal) == [1, 2]


@pytest.mark.parametrize(
    "start", ["postgresql://u:hush%zz", "postgresql://u:x@hush", "postgresql://u:hush/x", "mysql://u:hush"]
)
def test_a_malformed_url_is_refused_without_its_password(db, postgres, start):
    with pytest.raises(cutline.InvalidInput, match="URL") as caught:
        Journal(db, f"{start}@{HOST}:{postgres.port}/postgres")
    assert "hush" not in str(caught.value)


def test_a_database_that_cannot_be_used_drains_nothing(db, board, postgres, tmp_path):
    board.submit("ada", 1)
    (tmp_path / "text").write_text("This is no database. " * 20)
    cases = {
        postgres.url().replace(PASSWORD, "hush"): "authentication failed",
        "": "SQLite file",
        tmp_path / "text": "not a database",
        tmp_path / "no" / "directory": "unable to open",
    }
    for sql, expected_message in cases.items():
        with pytest.raises(cutline.CutlineError, match=expected_message) as caught:
            Journal(db, sql).drain()
        assert "hush" not in str(caught.value)
    assert get_backlog(board) == 1
