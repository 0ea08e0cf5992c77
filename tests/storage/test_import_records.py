"""Import records stored by each release. If these fail, change the code: the stored files never change."""

import shutil
from pathlib import Path

import pytest

import cutline
from cutline.archive import restore
from cutline.files import import_file
from storage.make_import_fixtures import ROWS, open_rows
from support.import_sources import get_totals, sum_rows
from support.servers import RedisServer


@pytest.fixture(params=["format-1", "format-2", "format-3"])
def directory(request):
    return Path(__file__).parent / request.param


@pytest.fixture
def db(directory):
    with RedisServer() as server:
        server.kill()
        shutil.copy(directory / "imports.rdb", server.data_directory / "dump.rdb")
        server.start()
        with cutline.connect(server.url) as database:
            yield database


@pytest.mark.slow
def test_a_complete_import_is_recognised_on_its_board_and_on_others(db, directory):
    db.board("complete").copy_to("copy", shards=2)
    db.create_board("wider", keep="sum", shards=3)
    boards = ["complete", "copy"]
    for name in ("restored", "wider"):
        restore(db, directory / "imports-archive", into=name)
        # An archive of format 1 has no import records.
        boards += [name] * (directory.name != "format-1")
    for name in boards:
        if directory.name == "format-1":
            # Its record has only a digest of the whole file, until the unchanged file is seen again.
            assert import_file(db, name, open_rows(0, 20)).rows_applied == 0
        assert import_file(db, name, open_rows(0, 30)).rows_applied == 10
        with pytest.raises(cutline.ImportOverlap):
            import_file(db, name, open_rows(0, 15))
        assert get_totals(db.board(name)) == sum_rows(ROWS[:30])


def test_the_name_of_the_period_does_not_matter(db):
    for period in (None, "daily", "2025-03-03"):
        assert import_file(db, "daily", open_rows(0, 20), time="at", period=period).rows_applied == 0
    assert get_totals(db.board("daily").period("2025-03-03")) == sum_rows(ROWS[:20])


def test_an_interrupted_import_resumes(db):
    assert 0 < import_file(db, "interrupted", open_rows(0, 1500)).rows_applied < 1500
    assert import_file(db, "interrupted", open_rows(0, 2000)).rows_applied == 500
    assert get_totals(db.board("interrupted")) == sum_rows(ROWS)


@pytest.mark.parametrize("directory", [Path(__file__).parent / "format-2"])
def test_the_unchanged_file_completes_the_record_of_a_grown_log(db):
    assert import_file(db, "grown", open_rows(0, 200)).rows_applied == 0
    assert import_file(db, "grown", open_rows(150, 250), only_new=True).rows_applied == 50
    assert get_totals(db.board("grown")) == sum_rows(ROWS[:250])
