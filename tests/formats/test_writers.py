import csv
import gzip
import io
import tracemalloc
from datetime import UTC, datetime

import duckdb
import pytest

from cutline.errors import InvalidInput
from cutline.files import write_parquet, write_rows

COLUMNS = {"rank": "int", "player": "text", "score": "float", "top_percent": "float"}
FORMULAS = ["=1+1", "+1", "-1", "@a", "\t=1", "\r=1", " =1", "\uff1d1"]
IDS = [*FORMULAS, "'=1", "''=1", "'", "'tis", " ", "a ", "007", "NA", 'a"b', "a,b", "a\rb", "a\r\nb", "\0"]
IDS += ["\ufeffa", "1.5", "true", "{}", "e\u0301", "Total"]
SCORES = [2**53, 0.1 + 0.2, -1e-300, 1.234, 0]
ROWS = [(rank, player, SCORES[rank % 5], 1.5) for rank, player in enumerate(IDS, 1)]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.parquet", "a.csv.gz"])
def test_unusual_ids_and_scores_read_back_exactly(read_rows, tmp_path, name):
    for rows in (ROWS, ROWS[IDS.index("a\rb") :]):
        assert write_rows(tmp_path / name, COLUMNS, iter(rows)) == len(rows)
        assert read_rows(tmp_path / name) == [(player, score) for _, player, score, _ in rows]


def test_no_id_starts_a_formula_and_negative_scores_stay_numbers():
    stream = io.BytesIO()
    write_rows(stream, COLUMNS, [(1, player, -5, 1) for player in FORMULAS])
    rows = list(csv.DictReader(io.StringIO(stream.getvalue().decode(), newline="")))
    assert [(row["player"], row["score"]) for row in rows] == [("'" + player, "-5") for player in FORMULAS]


def test_parquet_takes_any_columns_and_keeps_their_types(tmp_path):
    columns = {'a "b"': "text", "n": "int", "ok": "bool", "at": "time"}
    at = datetime(2024, 1, 1, 0, 0, 0, 7, UTC)
    write_parquet(tmp_path / "x", columns, [("2024-01-01", 2**63 - 1, True, at), (None,) * 4])
    table = duckdb.read_parquet(str(tmp_path / "x"))
    assert table.columns == list(columns)
    assert table.select('#1, n, ok, epoch_us("at")').fetchall() == [
        ("2024-01-01", 2**63 - 1, True, 1704067200_000007),
        (None,) * 4,
    ]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_no_rows_make_a_file_with_only_columns(read_rows, tmp_path, name):
    assert write_rows(tmp_path / name, COLUMNS, []) == 0
    assert read_rows(tmp_path / name) == []


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(save_file, tmp_path, name):
    def iter_failing_rows():
        yield from ROWS * 500
        raise RuntimeError

    path = save_file("old", name)
    with pytest.raises(RuntimeError):
        write_rows(path, COLUMNS, iter_failing_rows())
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_a_replaced_file_keeps_its_permissions(save_file):
    path = save_file("old", "a.csv.gz")
    path.chmod(0o600)
    write_rows(path, COLUMNS, [])
    assert path.stat().st_mode & 0o777 == 0o600
    assert gzip.decompress(path.read_bytes()) == b"rank,player,score,top_percent\n"


def test_an_unwritable_path_is_named(tmp_path):
    with pytest.raises(InvalidInput, match=r"cannot write .*absent.*No such file"):
        write_rows(tmp_path / "absent" / "a.csv", COLUMNS, ROWS)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_rows(tmp_path):
    def measure_peak_bytes(count):
        tracemalloc.start()
        write_rows(tmp_path / "a.jsonl", COLUMNS, ((n, f"p{n}", n, 1.0) for n in range(count)))
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(90_000) < 1.3 * measure_peak_bytes(30_000)
