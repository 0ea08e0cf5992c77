"""Scans of pages while other clients write, and the commands that they cost."""

import pytest
import redis

import cutline
import cutline.files
from cutline.client.backend import get_backend
from cutline.ops.read.record_scan import RecordScanner


def test_a_scan_returns_each_player_once_while_pages_split(db, monkeypatch):
    monkeypatch.setattr("cutline.ops.read.record_scan._BUCKETS_PER_STEP", 1)
    board = db.create_board("arena")
    board.submit_many((number, number) for number in range(600))
    board.promote()
    driver, _, handle = get_backend(board)
    scanner, players, bucket_counts = driver.run(RecordScanner.for_period(handle, "all")), [], set()
    while batch := driver.run(scanner.read_next_pages()):
        players += batch.list_players()
        bucket_counts.add(batch.state.bucket_count)
        if len(bucket_counts) < 4:
            board.submit_many((f"new-{len(players)}-{number}", 1) for number in range(400))
            board.promote()
    assert len(bucket_counts) >= 4 and len(players) == len(set(players))
    assert set(map(str, range(600))) <= set(players)


@pytest.mark.parametrize(
    ("name", "subject"), [("tier", "the exact tier"), ("sample", "the neighbour sample")]
)
def test_an_audit_of_a_busy_board_names_a_missing_player_and_no_other(
    db, default_url, prefix, monkeypatch, name, subject
):
    board = db.create_board("arena", exact=5, ties="shared")
    board.submit_many((number, number) for number in range(500))
    board.promote()
    read_next_pages = RecordScanner.read_next_pages

    def read_then_write(scanner):
        batch = yield from read_next_pages(scanner)
        # The scanned record of this player is then no longer in the tier.
        board.submit(498, board.standing(498).score + 1)
        return batch

    monkeypatch.setattr(RecordScanner, "read_next_pages", read_then_write)
    with redis.Redis.from_url(default_url) as raw:
        (key,) = raw.scan_iter(f"{prefix}:*:all:{name}", count=10_000)
        ((member, _),) = raw.zpopmin(key)
    report = board.audit()
    assert not report.complete
    assert report.problems == [f"period all, shard 0: {subject} is wrong about {member.decode()!r}"]


def test_an_export_runs_no_script(server, tmp_path):
    with cutline.connect(server.url) as db, redis.Redis.from_url(server.url) as raw:
        board = db.create_board("arena", exact=10)
        board.submit_many((number, number) for number in range(2000))
        raw.config_resetstat()
        assert cutline.files.export_file(board, tmp_path / "all.parquet") == 2000
        calls = {name: stats["calls"] for name, stats in raw.info("commandstats").items()}
    assert calls["cmdstat_mget"] <= 4 and not [name for name in calls if "eval" in name]
