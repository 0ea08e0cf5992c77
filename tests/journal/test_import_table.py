"""The journal database keeps the import history, and never ahead of the rows."""

import pytest

from cutline import ImportOverlap
from cutline.journal import drainer
from support.import_sources import SUM, Importer, generate_rows, sum_rows

LOG = generate_rows(400, seed=4)


@pytest.mark.slow
def test_an_import_is_complete_only_once_all_its_rows_are_drained(db, journal, tmp_path, monkeypatch):
    importer = Importer(db, tmp_path)
    importer.import_rows(LOG[:300], options=SUM | {"journal": True})
    monkeypatch.setattr(drainer, "CHANGES_PER_BATCH", 100)
    assert journal.drain(seconds=0) == 100
    with monkeypatch.context() as patch:
        # A rebuild first drains a board that still exists.
        patch.setattr(journal, "drain", lambda *_: 0)
        journal.rebuild("points", into="partial")
    journal.rebuild("points", into="complete")
    importer.board = "partial"
    with pytest.raises(ImportOverlap, match="was incomplete"):
        importer.import_rows(LOG)
    importer.board = "complete"
    assert importer.import_rows(LOG).rows_applied == 100
    assert importer.get_totals() == sum_rows(LOG)
