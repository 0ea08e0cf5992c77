"""Workbooks, multiple files, directories and JSON documents; row filters, and the file of bad rows."""

import bz2
import csv
import io
import json
import sqlite3
import zipfile
from datetime import datetime, time, timedelta

import openpyxl
import pandas as pd
import pytest

from cutline import InvalidInput
from cutline.files import FileSpec, stage
from cutline.formats import workbook

ROWS = [{"player": "ada", "score": 30}]


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_sheets_cells_keep_their_meaning(read_rows, tmp_path):
    when = datetime(2024, 1, 1)
    rows = [
        ["Results"],
        [],
        [None, "Player", "Score", "At"],
        [None, "007", 1.234, when],
        [None, 101.0, time(2, 9, 1), when],
    ]
    rows += [[None, "a,\nb", timedelta(hours=30, milliseconds=500), when], [None, "cy", "DNF", when]]
    path = write_workbook(tmp_path / "a.xlsx", Empty=[], Race=rows)
    expected = [("007", 1.234), ("101", 7741), ("a,\nb", 108_000.5)]
    assert (
        read_rows(path)
        == read_rows(io.BytesIO(path.read_bytes()))
        == read_rows(path, decimal=",")
        == expected
    )
    assert read_rows(path, time="at", select="time_us")[0] == (1704067200_000000,)


def test_a_workbook_names_its_sheets_its_rows_and_its_limit(
    read_rows, get_error_message, tmp_path, monkeypatch
):
    header = ["player", "score"]
    path = write_workbook(
        tmp_path / "a.xlsx", Men=[header, ["a\nb", 1], [], [76561197960287930, 2]], Women=[header, ["ada", 3]]
    )
    assert "several sheets: 'Men', 'Women'. Choose one with `sheet`" in get_error_message(path)
    assert read_rows(path, sheet="women") == read_rows(path, sheet=2) == [("ada", 3)]
    assert "no sheet 'Kids'" in get_error_message(path, sheet="Kids")
    assert "sheet 'Men', row 4, column 'player'" in get_error_message(path, sheet="Men")
    assert "only for a workbook" in get_error_message("player,score\na,1", sheet="Men")
    assert "not a whole, readable .xlsx" in get_error_message(path.read_bytes()[:900], "cut.xlsx")
    monkeypatch.setattr(workbook, "MAX_WORKBOOK_BYTES", 1000)
    assert "Save the sheet as CSV" in get_error_message(path)


def test_another_binary_format_is_named_and_not_reported_as_an_encoding_error(get_error_message, tmp_path):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("scores.csv", "player,score\n")
    (database := sqlite3.connect(tmp_path / "db")).execute("CREATE TABLE scores (player)")
    database.close()
    pd.DataFrame(ROWS).to_feather(tmp_path / "feather")
    for content, name, named in [
        (packed.getvalue(), "a.zip", "zip archive"),
        (bz2.compress(b"player,score\n" * 99), "a.csv.bz2", "(?i)bzip2"),
        ((tmp_path / "db").read_bytes(), "a.db", "SQLite"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), "a.xls", "Microsoft|Excel"),
        ((tmp_path / "feather").read_bytes(), "a.feather", "another format"),
    ]:
        with pytest.raises(InvalidInput, match=named) as caught, stage(io.BytesIO(content), FileSpec()):
            pass
        assert "encoding" not in str(caught.value) + get_error_message(content, name).rpartition("/")[2]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_a_byte_order_mark_names_the_encoding(read_rows, encoding):
    assert read_rows("player\tscore\r\nZoë\t2\r\n".encode(encoding), "a.txt") == [("Zoë", 2)]
    assert read_rows(io.BytesIO(json.dumps(ROWS).encode(encoding))) == [("ada", 30)]


def test_a_separator_can_have_several_characters(read_rows):
    assert read_rows('1::7::9\n"a::b"::8::3\n', "a.dat", delimiter="::", player=1, score=3) == [
        ("1", 9),
        ("a::b", 3),
    ]


@pytest.mark.parametrize("indent", [None, 2])
def test_rows_under_a_key_are_found(read_rows, get_error_message, indent):
    def build_document(**members):
        return json.dumps(members, indent=indent), "a.json"

    assert read_rows(*build_document(standings=ROWS)) == [("ada", 30)]
    assert read_rows(*build_document(score=1, player="me", links=[{"a": 1}], data={"rows": ROWS})) == [
        ("ada", 30)
    ]
    assert "several keys: 'men', 'women'" in get_error_message(*build_document(men=ROWS, women=ROWS))
    assert (
        read_rows(*build_document(men=ROWS, x={"women": ROWS * 2}), rows_key="x.women") == [("ada", 30)] * 2
    )
    assert "Those that do are 'men'" in get_error_message(*build_document(men=ROWS), rows_key="kids")
    assert "no column 'points'" in get_error_message(*build_document(men=ROWS), score="points")
    assert "record 2" in get_error_message(*build_document(men=[*ROWS, {"player": "bo", "score": "x"}]))


def test_several_files_are_each_read_in_their_own_way(read_rows, get_error_message, save_file, tmp_path):
    first, second = save_file("player,score\na,1.234\n", "1.csv"), save_file("score;player\n1,5;b\n", "2.csv")
    assert read_rows([second, first, second]) == [("b", 1.5), ("a", 1.234)]
    assert read_rows(tmp_path / "*.csv") == [("a", 1.234), ("b", 1.5)]
    assert "give a pattern" in get_error_message(tmp_path)
    save_file("player,score\n\nc,x\n", "3.csv")
    assert "3.csv, line 3" in get_error_message(tmp_path / "*.csv")


def test_a_partitioned_directory_has_its_partitions_as_columns(read_rows, get_error_message, tmp_path):
    frame = pd.DataFrame({"player": list("abc"), "score": [1, 2, 3], "land": ["NA", "a b/c", None]})
    frame.to_parquet(tmp_path, partition_cols=["land"])
    (tmp_path / "_SUCCESS").touch()
    assert sorted(read_rows(tmp_path, segments="land", select="player, segments0")) == [
        ("a", "NA"),
        ("b", "a b/c"),
        ("c", None),
    ]
    assert read_rows(tmp_path / "**" / "*.parquet", where={"land": "NA"}) == [("a", 1)]
    (tmp_path / "_delta_log").mkdir()
    assert "Delta" in get_error_message(tmp_path)


def test_where_picks_rows_before_they_are_checked(read_rows, get_error_message, tmp_path):
    text = "player,score,year,sex\na,1,2024,F\nb,oops,2023,F\nc,3, 2025,F\nd,4,2024,M\nTotal,8,,\n"
    assert read_rows(text, where={"Year": [2024, 2025], "sex": "F"}) == [("a", 1), ("c", 3)]
    assert read_rows(text, where={"year": 2024}, footer=1) == [("a", 1), ("d", 4)]
    assert "The rows have '', '2023', '2024', '2025'" in get_error_message(text, where={"year": 1999})
    pd.DataFrame({"player": list("ab"), "score": 1, "year": [2024.0, None], "pro": [True, False]}).to_parquet(
        tmp_path / "a.pq"
    )
    assert read_rows(tmp_path / "a.pq", where={"year": 2024, "pro": True}) == [("a", 1)]


def test_bad_rows_are_saved_unchanged_and_can_be_corrected_and_imported(read_rows, save_file, tmp_path):
    pd.DataFrame({"player": ["p", None], "score": [1, 2]}).to_parquet(tmp_path / "c.parquet")
    files = [
        save_file("player,score,note\nada,1,x\n=bo,E,y\n\ncy,1,234,5\nNULL,-3,z\n", "a.csv"),
        save_file('{"player": "di", "score": 4}\n{"player": \n{"player": "ed", "score": "?"}\n', "b.jsonl"),
        tmp_path / "c.parquet",
    ]
    with stage(files, FileSpec(), skip_bad=tmp_path / "bad.csv") as staged:
        assert (staged.rows, staged.rows_bad) == (3, 6)
    text = (tmp_path / "bad.csv").read_text()
    rows = list(csv.DictReader(io.StringIO(text)))
    locations = [
        "a.csv, line 3",
        "a.csv, line 5",
        "a.csv, line 6",
        "b.jsonl, line 2",
        "b.jsonl, line 3",
        "c.parquet, row 2",
    ]
    assert [row["import_source"].rpartition("/")[2] for row in rows] == locations
    assert (rows[0]["player"], rows[0]["note"]) == ("'=bo", "y") and "not a finite number" in rows[0][
        "import_problem"
    ]
    corrected = "".join(text.splitlines(keepends=True)[n] for n in (0, 1, 3)).replace("NULL,", "flo,")
    assert read_rows(corrected, values={"E": 0}) == [("=bo", 0), ("flo", -3)]
    with pytest.raises(InvalidInput, match="would overwrite"):
        stage(files, FileSpec(), skip_bad=files[0])
