"""A file that has grown since it was imported adds only its new rows to a sum."""

import gzip
import io
import json

import pandas as pd
import pytest

from cutline import ImportOverlap, InvalidInput
from cutline.archive import archive, restore
from cutline.files import import_file, import_frame

SUM = {"keep": "sum"}


def read_totals(board):
    return {row.player: row.score for row in board.export()}


def encode_rows(rows, kind):
    frame, stream = pd.DataFrame(rows, columns=["player", "score"]), io.BytesIO()
    if kind == "frame":
        return frame
    if kind in ("parquet", "xlsx"):
        {"parquet": frame.to_parquet, "xlsx": frame.to_excel}[kind](stream, index=False)
    elif kind in ("json", "jsonl"):
        records = frame.to_dict("records")
        stream.write(
            (
                json.dumps({"n": len(rows), "rows": records})
                if kind == "json"
                else "\n".join(map(json.dumps, records))
            ).encode()
        )
    else:
        text = frame.to_csv(index=False, lineterminator="\r\n" if len(rows) % 2 else "\n").rstrip()
        text += f"\nTotal,{frame.score.sum()}\n,\n" * (kind == "total")
        stream.write(gzip.compress(f"Up to row {len(rows)}\n{text}".encode()))
    return io.BytesIO(stream.getvalue())


@pytest.mark.parametrize("kind", ["csv", "total", "jsonl", "json", "parquet", "xlsx", "frame"])
@pytest.mark.slow
def test_only_the_new_rows_count(db, kind):
    rows = [("ada", 10), ("bo", 5), ("ada", 10), ("cy", 1)]
    load = import_frame if kind == "frame" else import_file
    # A stream of so few rows does not show that it is the earlier one extended.
    arguments = {"options": SUM, "totals": "drop", "only_new": True}
    reports = [load(db, "log", encode_rows(rows[:n], kind), **arguments) for n in (1, 2, 2, 4, 1)]
    assert [(x.rows_applied, x.rows_applied_earlier) for x in reports] == [
        (1, 0),
        (1, 1),
        (0, 2),
        (2, 2),
        (0, 1),
    ]
    assert read_totals(db.board("log")) == {"ada": 20, "bo": 5, "cy": 1}


def test_a_log_with_its_newest_rows_first(db):
    rows = [(f"p{n}", n + 1) for n in range(16)]
    for count in (12, 14, 16):
        import_file(db, "log", encode_rows(rows[:count][::-1], "csv"), options=SUM)
    assert read_totals(db.board("log")) == dict(rows)


def test_other_rows_are_another_file_and_again_adds_all(db, save_file):
    for text in (
        "match,player,score\n1,ada,10\n",
        "match,player,score\n2,ada,10\n",
        "match,player,score\n2,ada,100\n",
    ):
        import_file(db, "log", save_file(text), options=SUM)
    grown = save_file("match,player,score\n1,ada,10\n3,bo,1\n")
    assert [import_file(db, "log", grown, again=again).rows_applied for again in (True, False)] == [2, 0]
    assert read_totals(db.board("log")) == {"ada": 130, "bo": 1}


@pytest.mark.slow
def test_a_pattern_that_matches_more_files_and_longer_ones(db, save_file, tmp_path):
    save_file("player,score\nbo,1\n", "b.csv"), save_file("player,score\ncy,2\n", "c.csv")
    import_file(db, "log", tmp_path / "*.csv", options=SUM)
    save_file("player,score\nada,4\n", "a.csv"), save_file("player,score\nbo,1\nbo,8\n", "b.csv")
    for files in (tmp_path / "*.csv", tmp_path / "*.csv", tmp_path / "b.csv", tmp_path / "c.csv"):
        import_file(db, "log", files)
        assert read_totals(db.board("log")) == {"ada": 4, "bo": 9, "cy": 2}
    db.board("log").period("all").drop()
    assert import_file(db, "log", tmp_path / "c.csv").rows_applied == 1
    import_file(db, "log", tmp_path / "*.csv")
    assert read_totals(db.board("log")) == {"ada": 4, "bo": 9, "cy": 2}
    save_file("player,score\ncy,2\n", "copy of c.csv")
    with pytest.raises(ImportOverlap, match=r"copy of c\.csv shares 1 row"):
        import_file(db, "log", tmp_path / "*.csv")


def test_a_stopped_import_is_finished_from_the_grown_file(db):
    rows = [(f"p{n % 3000}", 1) for n in range(9000)]

    def interrupt_import(row_count, total):
        if row_count:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        import_file(
            db,
            "log",
            encode_rows(rows[:6000], "csv"),
            options=SUM | {"exact": 10, "shards": 2},
            progress=interrupt_import,
        )
    report = import_file(db, "log", encode_rows(rows, "csv"))
    assert (
        0 < report.rows_applied_earlier < 6000 and report.rows_applied + report.rows_applied_earlier == 9000
    )
    assert read_totals(db.board("log")) == {f"p{n}": 3 for n in range(3000)}


def test_old_rows_may_lie_in_a_period_that_has_closed(db, save_file):
    old, board = "player,score,at\nada,1,2025-03-03\n", db.create_board("log", periods="daily", **SUM)
    import_file(db, "log", save_file(old), time="at")
    board.period("2025-03-03").close()
    assert import_file(db, "log", save_file(old + "ada,2,2025-03-04\n"), time="at").rows_applied == 1
    with pytest.raises(InvalidInput, match=r"line 4.* closed period"):
        import_file(db, "log", save_file(old + "ada,2,2025-03-04\nbo,1,2025-03-03\n"), time="at")


def test_an_ambiguous_overlap_stops_the_import(db, save_file, tmp_path):
    import_file(db, "log", save_file("player,score\nada,10\nbo,1"), options=SUM)
    with pytest.raises(ImportOverlap, match="read only a part of the last of them"):
        import_file(db, "log", save_file("player,score\nada,10\nbo,15\n"))
    golf = save_file("player,score\ncy,-2\ndi,E\n")
    import_file(db, "log", golf, skip_bad=tmp_path / "bad.csv")
    with pytest.raises(ImportOverlap, match="only the 1 row not yet counted"):
        import_file(db, "log", golf, values={"E": 0})
    assert read_totals(db.board("log")) == {"ada": 10, "bo": 1, "cy": -2}


def test_a_restored_board_still_knows_a_file_that_has_grown(db, tmp_path):
    (log := tmp_path / "log.csv").write_text("player,score\na,1\nb,2\n")
    import_file(db, "points", log, options=SUM)
    restore(db, archive(db.board("points"), tmp_path / "cold", delete=True).location)
    log.write_text(log.read_text() + "c,3\n")
    import_file(db, "points", log)
    assert read_totals(db.board("points")) == {"a": 1, "b": 2, "c": 3}


def test_a_wider_filter_does_not_count_rows_twice(db, save_file):
    log = save_file("player,score,year\na,1,2025\na,2,2026.0\n", "log.csv")
    import_file(db, "points", log, options=SUM, where={"year": 2025})
    for wider in ({}, {"year": [2025, 2026]}, {"player": "a"}):
        with pytest.raises(ImportOverlap, match="another filter"):
            import_file(db, "points", log, where=wider)
    import_file(db, "points", log, where={"year": 2026})
    assert read_totals(db.board("points")) == {"a": 3}
