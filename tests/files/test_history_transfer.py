"""The import history goes with a board's rows to a copy, a restored board and a rebuilt one."""

from contextlib import suppress

import pytest

from cutline import ImportOverlap
from cutline.archive import archive, restore
from cutline.journal import Journal
from support.import_sources import SUM, generate_rows, interrupt_import, sum_rows

LOG = generate_rows(1500, seed=2)
DATED_LOG = [(*row, f"2025-03-0{1 + index // 100}") for index, row in enumerate(LOG[:300])]
DATED = {"columns": ("player", "score", "at"), "time": "at"}


@pytest.fixture(params=["copy", "restore", "restore into more shards", "rebuild"])
def transfer_board(request, db, tmp_path):
    """Return a function that creates the board "target" from the board "points"."""

    def transfer():
        board = db.board("points")
        if request.param == "copy":
            board.copy_to("target", shards=3)
        elif request.param == "rebuild":
            with Journal(db, tmp_path / "journal.sqlite") as journal:
                journal.drain()
                journal.rebuild("points", into="target")
        else:
            if request.param != "restore":
                db.create_board("target", shards=3, periods=board.options.periods, **SUM)
            restore(db, archive(board, tmp_path / "cold").location, into="target")
        return request.param

    return transfer


@pytest.mark.slow
def test_a_grown_log_adds_only_its_new_rows(importer, transfer_board):
    importer.import_rows(LOG[:2], options=SUM | {"journal": True})
    importer.import_rows(LOG[:300])
    transfer_board()
    importer.board = "target"
    with pytest.raises(ImportOverlap):
        importer.import_rows(LOG[100:400])
    assert importer.import_rows(LOG[:400]).rows_applied == 100
    assert importer.get_totals() == sum_rows(LOG[:400])


@pytest.mark.slow
def test_a_period_that_was_dropped_before_or_after_is_filled_again(importer, db, transfer_board, tmp_path):
    importer.import_rows(
        DATED_LOG[:250], options=SUM | {"journal": True, "periods": ["all", "daily"]}, **DATED
    )
    with Journal(db, tmp_path / "journal.sqlite") as journal:
        journal.drain()
    db.board("points").period("2025-03-01").drop()
    transfer_board()
    importer.board = "target"
    for dropped_period in ("2025-03-09", "2025-03-02"):
        db.board("target").period(dropped_period).drop()
        importer.import_rows(DATED_LOG, **DATED)
        assert importer.get_totals("all") == sum_rows(DATED_LOG)
        for day in range(3):
            assert importer.get_totals(f"2025-03-0{day + 1}") == sum_rows(DATED_LOG[100 * day :][:100])


def test_an_interrupted_import_is_resumed_or_stops(importer, transfer_board):
    with suppress(KeyboardInterrupt):
        importer.import_rows(LOG, options=SUM | {"journal": True}, progress=interrupt_import)
    partial_totals, importer.board = importer.get_totals(), "target"
    if transfer_board() == "restore":
        importer.import_rows(LOG)
        assert importer.get_totals() == sum_rows(LOG)
        return
    with pytest.raises(ImportOverlap, match="was incomplete"):
        importer.import_rows(LOG, only_new=True)
    assert importer.get_totals() == partial_totals != sum_rows(LOG)
