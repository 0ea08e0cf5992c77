"""Segments that version 0.2.0 stored, without assignment times. The stored files never change."""

import shutil
from pathlib import Path

import pytest

import cutline
from cutline.archive import restore
from cutline.journal import Journal
from support.leaks import find_keys_containing
from support.segment_history import make_time
from support.segments import assert_segments_match, get_segment_values

FIXTURE_DIRECTORY = Path(__file__).parent / "segments-0.2.0"
STORED_VALUES = {str(n): {"team": f"t{n % 3}"} for n in range(30)}


@pytest.fixture
def db(server):
    server.kill()
    shutil.copy(FIXTURE_DIRECTORY / "boards.rdb", server.data_directory / "dump.rdb")
    server.start()
    with cutline.connect(server.url) as database:
        yield database


@pytest.mark.parametrize("source", ["years", "timeless", "archive", "journal", "copy"])
def test_values_open_whole_and_date_from_their_scores(db, tmp_path, source):
    name = source if source in db.boards() else "second"
    if source == "archive":
        restore(db, FIXTURE_DIRECTORY / "archive", into=name)
    elif source == "copy":
        db.board("years").copy_to(name)
    elif source == "journal":
        with Journal(db, tmp_path / "journal.sqlite") as journal:
            journal.drain()
            journal.rebuild("years", into=name)
    board = db.board(name)
    for info in board.periods():
        assert_segments_match(board.period(info.name), STORED_VALUES)
    board.submit(0, 1, at=make_time(2021), segments={"team": "older", "league": "added"})
    board.submit(1, 1, at=make_time(2023), segments={"team": "newer"})
    board.move(2, {"team": "moved"})
    changed = {"0": {"team": "t0", "league": "added"}, "1": {"team": "newer"}, "2": {"team": "moved"}}
    assert_segments_match(board, STORED_VALUES | changed)
    if source != "timeless":
        assert get_segment_values(board.period("2022")) == STORED_VALUES
    assert board.audit().problems == []


def test_the_values_of_refused_writes_are_freed(db, server):
    assert find_keys_containing(server.url, "cutline", b"refused")
    db.promote()
    assert find_keys_containing(server.url, "cutline", b"refused") == []
    assert get_segment_values(db.board("years")) == get_segment_values(db.board("timeless")) == STORED_VALUES
