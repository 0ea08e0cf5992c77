"""An import does not bring an erased player back."""

from datetime import UTC, datetime, timedelta

import pytest

from support.import_sources import SUM, generate_rows, interrupt_import, sum_rows
from support.leaks import connect_raw, find_keys_containing

COLUMNS = ("player", "score", "at")
EVE = "0b9f3c1e-52aa-4d6b-9c41-7f0e2d8a6b35"


@pytest.mark.parametrize("time", ["at", None])
@pytest.mark.parametrize(
    "options",
    [SUM, {"keep": "best", "shards": 2}, {"keep": "latest", "journal": True}, {"track": False}],
    ids=str,
)
@pytest.mark.slow
def test_the_same_file_after_an_erasure(importer, db, options, time):
    rows = [("eve", 9, "2025-03-03"), (EVE, 8, "2025-03-03"), ("ada", 5, "2025-03-03")]
    importer.import_rows(rows, columns=COLUMNS, time=time, options=options)
    for player in ("eve", EVE):
        db.erase(player)
    for board in ("points", "new board"):
        importer.board = board
        report = importer.import_rows(rows, columns=COLUMNS, time=time, options=options)
        assert (report.rows_erased, report.rows_applied + report.rows_applied_earlier) == (2, 1)
        assert [(row.player, row.score) for row in db.board(board).top(5)] == [("ada", 5)]
        assert db.board(board).audit().ok


def test_rows_dated_after_the_erasure_count(importer, db):
    db.erase("eve")
    later = (datetime.now(UTC) + timedelta(minutes=1)).isoformat()
    report = importer.import_rows(
        [("eve", 9, "2025-03-03T00:00Z"), ("eve", 2, later)], columns=COLUMNS, time="at"
    )
    assert (report.rows_applied, report.rows_erased, importer.get_totals()) == (1, 1, {"eve": 2})


def test_include_erased_imports_the_rows(importer, db):
    db.erase("eve")
    assert importer.import_rows([("eve", 9)], include_erased=True).rows_erased == 0
    assert importer.get_totals() == {"eve": 9}


def test_a_segment_value_of_an_erased_player_is_not_stored(importer, db, default_url, prefix):
    db.erase("eve")
    importer.import_rows(
        [("eve", 9, "Atlantis"), ("ada", 5, "DE")], columns=("player", "score", "land"), segments="land"
    )
    with connect_raw(default_url) as raw:
        stored = repr([raw.hgetall(key) for key in raw.scan_iter(f"{prefix}:*values")])
    assert "DE" in stored and "Atlantis" not in stored


@pytest.mark.parametrize(
    "options", [{"exact": 10}, {"max_gain": 100, "shards": 2}], ids=["merged", "row by row"]
)
@pytest.mark.parametrize("moment", ["between runs", "during a run"])
def test_an_erasure_in_the_middle_of_an_import(importer, db, options, moment):
    rows, erased = generate_rows(3000, seed=1), [f"p{i}" for i in range(8)]
    pending = erased.copy()

    def erase_players(row_count=1, total=None):
        while row_count and pending:
            db.erase(pending.pop())

    if moment == "between runs":
        with pytest.raises(KeyboardInterrupt):
            importer.import_rows(rows, options=SUM | options, progress=interrupt_import)
        erase_players()
    report = importer.import_rows(rows, options=SUM | options, progress=erase_players)
    assert report.rows_applied + report.rows_applied_earlier + report.rows_erased == len(rows)
    assert importer.get_totals() == sum_rows(row for row in rows if row[0] not in erased)


def test_the_import_history_does_not_store_a_filter_value(importer, db, default_url, prefix):
    rows, columns = [("eve-4711", 9, "Atlantis"), ("ada", 5, "DE")], ("player", "score", "land")
    importer.import_rows(rows, columns=columns, segments="land", where={"land": "Atlantis"})
    importer.import_rows(rows, columns=columns, segments="land", where={"land": "DE"})
    assert importer.get_totals() == {"eve-4711": 9, "ada": 5}
    db.erase("eve-4711")
    assert find_keys_containing(default_url, prefix, b"eve-4711", b"Atlantis") == []
