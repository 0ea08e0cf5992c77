"""Parquet files, directories and workbooks, read as files and through pandas, polars and Arrow frames."""

import gzip
import zipfile
from datetime import UTC, datetime, timedelta

import duckdb
import narwhals as nw
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cutline import InvalidInput
from cutline.files import FileSpec, import_file, import_frame, stage

FRAME_READERS = {"pandas": pd.read_parquet, "polars": pl.read_parquet, "arrow": pq.read_table}
NEW_YORK_DAILY = {"periods": "daily", "timezone": "America/New_York"}


def write_parquet(path, player="ada", score=1, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({**columns, "player": [player], "score": [score]}), path)
    return path


def get_scores(db):
    return {standing.player: standing.score for standing in db.board("b").export()}


@pytest.fixture(params=["file", *FRAME_READERS])
def import_parquet(request, db):
    """Return a function that imports a path into the board `b`, directly or through a frame."""

    def run_import(path, **arguments):
        if request.param == "file":
            return import_file(db, "b", path, **arguments)
        return import_frame(db, "b", FRAME_READERS[request.param](path), **arguments)

    return run_import


def test_an_integer_column_obeys_the_score_limit_and_the_missing_value_markers(db, tmp_path):
    path = tmp_path / "scores.parquet"
    scores = {"max": 2**53, "min": -(2**53), "marker": -1, "word": 7, "null": None}
    pq.write_table(pa.table({"player": list(scores), "score": list(scores.values())}), path)
    import_file(db, "b", path, missing=["-1"], values={"7": 70}, ids="text")
    assert get_scores(db) == {"max": 2**53, "min": -(2**53), "word": 70}
    for score in (2**53 + 1, -(2**63)):
        with pytest.raises(InvalidInput, match="cannot be kept exactly"):
            import_file(db, "b", write_parquet(path, score=score))


@pytest.mark.parametrize(("column", "expected"), [("score", 1), ("Score", 2), (4, 1)])
def test_names_that_differ_in_case_match_exactly(db, import_parquet, tmp_path, column, expected):
    import_parquet(write_parquet(tmp_path / "a.parquet", nested=[{"a": [1]}], Score=[2]), score=column)
    assert get_scores(db) == {"ada": expected}


def test_a_name_that_matches_two_columns_inexactly_is_refused(import_parquet, tmp_path):
    with pytest.raises(InvalidInput, match="columns 1 and 3 are all named 'SCORE'"):
        import_parquet(write_parquet(tmp_path / "a.parquet", Score=[2]), score="SCORE")


def test_an_exact_index_name_precedes_an_inexact_column_name(db):
    import_frame(db, "b", pd.DataFrame({"player": ["ada"], "Score": [2], "score": [1]}).set_index("score"))
    assert get_scores(db) == {"ada": 1}


@pytest.mark.parametrize("library", FRAME_READERS)
def test_annotate_matches_a_name_exactly(db, tmp_path, library):
    board = db.create_board("b")
    board.submit_many({"ada": 1, "bo": 2})
    frame = FRAME_READERS[library](write_parquet(tmp_path / "a.parquet", Score=[2]))
    assert nw.from_native(board.annotate(frame, score="score"))["rank"].to_list() == [2]


def test_unused_columns_of_any_type_are_ignored(db, import_parquet, tmp_path):
    path = write_parquet(
        tmp_path / "a.parquet",
        score=timedelta(seconds=61.5),
        binary=[b"\xff"],
        half=pa.array([1.0], pa.float32()).cast(pa.float16()),
        nothing=pa.nulls(1),
    )
    # A `sum` board also hashes the unused columns.
    import_parquet(path, options={"keep": "sum"})
    assert get_scores(db) == {"ada": 61.5}


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize("column_type", ["Int128", "list view"])
def test_an_unused_int128_or_list_view_column_is_ignored(db, tmp_path, column_type, as_frame):
    path, columns = tmp_path / "a.parquet", {"player": ["ada", None], "score": [timedelta(seconds=61.5)] * 2}
    if column_type == "Int128":
        frame = pl.DataFrame({"unused": pl.Series([200 - 2**100, None], dtype=pl.Int128), **columns})
        frame.write_parquet(path)
    else:
        frame = pa.table({"unused": pa.array([[1], None], pa.list_view(pa.int32())), **columns})
        pq.write_table(frame, path)
    arguments = {"options": {"keep": "sum"}, "skip_bad": tmp_path / "bad.csv"}
    report = (
        import_frame(db, "b", frame, **arguments) if as_frame else import_file(db, "b", path, **arguments)
    )
    assert (get_scores(db), report.rows_bad) == ({"ada": 61.5}, 1)
    assert nw.from_native(db.board("b").annotate(frame, player="player"))["rank"].to_list() == [1, None]


def test_an_imported_int128_column_is_never_read_as_raw_bytes(db, get_error_message, tmp_path):
    frame = pl.DataFrame({"player": pl.Series([65], dtype=pl.Int128), "score": [1]})
    frame.write_parquet(tmp_path / "a.parquet")
    assert "Cast it to Int64 or String" in get_error_message(tmp_path / "a.parquet")
    import_frame(db, "b", frame)
    assert get_scores(db) == {"65": 1}


def test_pandas_types_that_duckdb_lacks_are_read_as_text(db):
    frame = pd.DataFrame({"player": ["ada"], "score": [1], "day": pd.PeriodIndex(["2025-01-02"], freq="D")})
    frame["bin"], frame["complex"] = pd.cut([1], 2), [1j]
    assert import_frame(db, "b", frame, time="day", options=NEW_YORK_DAILY).period == "2025-01-02"


def test_text_without_an_annotation_is_read(read_rows, tmp_path):
    assert read_rows(write_parquet(tmp_path / "a.parquet", player="Zoë".encode())) == [("Zoë", 1)]


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_times_are_utc(db, tmp_path, store_schema):
    table = pa.table({"player": ["ada"], "score": [1], "at": [datetime(2025, 1, 2, 1, tzinfo=UTC)]})
    path = tmp_path / "a.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=store_schema)
    assert import_file(db, "b", path, time="at", options=NEW_YORK_DAILY).period == "2025-01-01"


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
@pytest.mark.parametrize(("zone", "expected"), [("UTC", "01"), ("Asia/Tokyo", "01"), (None, "02")])
def test_a_timestamp_is_local_only_if_it_has_no_zone(import_parquet, tmp_path, unit, zone, expected):
    path = write_parquet(
        tmp_path / "a.parquet", at=pa.array([datetime(2025, 1, 2, 1)], pa.timestamp(unit, zone))
    )
    assert import_parquet(path, time="at", options=NEW_YORK_DAILY).period == f"2025-01-{expected}"


def test_a_timestamp_that_duckdb_or_polars_wrote_without_a_zone_is_local(db, tmp_path):
    frame = pl.DataFrame({"player": ["ada"], "score": [1], "at": [datetime(2025, 1, 2, 1)]})
    frame.write_parquet(tmp_path / "polars.parquet")
    duckdb.read_parquet(str(tmp_path / "polars.parquet")).write_parquet(str(tmp_path / "duckdb.parquet"))
    import_file(db, "b", tmp_path, time="at", options=NEW_YORK_DAILY)
    assert [period.name for period in db.board("b").periods() if period.players] == ["2025-01-02"]


def test_a_directory_has_parquet_files_of_any_name(tmp_path):
    root = tmp_path / "data"
    for name in ("a.parquet", "b.parquet.gzip", "000000_0", "a.parquet.bak", "_temporary/0/c.parquet"):
        write_parquet(root / name, player=name)
    (root / "gzipped").write_bytes(gzip.compress(write_parquet(tmp_path / "other/d", "d").read_bytes()))
    (root / "linked").symlink_to(write_parquet(tmp_path / "linked/e.parquet", "e").parent)
    (root / "loop").symlink_to(root)
    (root / "notes.csv").write_text("player,score\nf,1\n")
    with stage(root, FileSpec()) as staged:
        players = [player for (player,) in staged.space.stream("SELECT player FROM staged ORDER BY row")]
        assert players == ["000000_0", "a.parquet", "b.parquet.gzip", "d", "e"]
        assert staged.notes[0].endswith("2 files left out as not data: 'a.parquet.bak', 'notes.csv'")


@pytest.mark.parametrize(("name", "content"), [("000001_0", b"PAR1 truncated"), ("b.parquet", b"")])
def test_a_damaged_file_in_a_directory_stops_the_import(
    get_error_message, save_file, tmp_path, name, content
):
    write_parquet(tmp_path / "a.parquet")
    save_file(content, name)
    assert name in get_error_message(tmp_path)


@pytest.mark.parametrize(
    "log",
    ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json", "_spark_metadata/0"],
)
def test_the_files_of_a_table_format_are_refused_however_they_are_named(get_error_message, tmp_path, log):
    table = tmp_path / "table"
    path = write_parquet(table / "year=2024/a.parquet")
    (table / log).parent.mkdir()
    (table / log).touch()
    for source in (table, tmp_path, path.parent, table / "*/*.parquet", tmp_path / "**/*.parquet", [path]):
        assert "deleted or uncommitted rows" in get_error_message(source)


def test_an_ordinary_metadata_directory_is_no_table_log(read_rows, tmp_path):
    (tmp_path / "metadata").mkdir()
    assert read_rows(write_parquet(tmp_path / "a.parquet").parent) == [("ada", 1)]


def test_a_pattern_leaves_out_auxiliary_files(read_rows, tmp_path):
    committed = write_parquet(tmp_path / "a.parquet")
    uncommitted = write_parquet(tmp_path / "_temporary/0/a.parquet", "bo")
    (tmp_path / "_SUCCESS").touch()
    for source in (tmp_path / "**", tmp_path / "*", tmp_path / "**/*.parquet", [uncommitted, committed]):
        assert read_rows(source) == [("ada", 1)]
    assert read_rows(uncommitted) == read_rows(tmp_path / "_temporary/*/*.parquet") == [("bo", 1)]
    write_parquet(tmp_path / "_b.parquet", "cy")
    assert read_rows(tmp_path / "*.parquet") == [("cy", 1), ("ada", 1)]


@pytest.mark.parametrize("parent", ["score=9", "SCORE=9", "player=bo"])
def test_a_column_of_the_file_precedes_a_parent_directory(read_rows, tmp_path, parent):
    directory = write_parquet(tmp_path / parent / "x/a.parquet").parent
    assert read_rows(directory) == read_rows(directory / "*.parquet") == read_rows(tmp_path) == [("ada", 1)]


def test_the_innermost_partition_directory_gives_a_column(read_rows, tmp_path):
    write_parquet(tmp_path / "year=1999/year=2024/000000_0")
    for source in (tmp_path, tmp_path / "**"):
        assert read_rows(source, segments="year", select="segments0") == [("2024",)]


@pytest.mark.parametrize(("value", "expected"), [("NULL", "NULL"), ("__HIVE_DEFAULT_PARTITION__", None)])
def test_only_the_default_partition_has_no_value(read_rows, tmp_path, value, expected):
    write_parquet(tmp_path / f"team={value}/a.parquet")
    assert read_rows(tmp_path, segments="team", select="segments0") == [(expected,)]


def test_a_partitioned_directory_gives_the_same_segments_through_frames(db, import_parquet, tmp_path):
    write_parquet(tmp_path / "year=2023/a.parquet", "ada")
    write_parquet(tmp_path / "year=2024/a.parquet", "bo")
    import_parquet(tmp_path, segments="year", where={"year": 2024})
    assert [(row.player, row.segment_values) for row in db.board("b").export()] == [("bo", {"year": "2024"})]


def write_formula_workbook(path, values, full_calculation=True):
    """Write a workbook whose `score` column has formulas, with the cached `values` (None for no value)."""
    workbook = openpyxl.Workbook()
    workbook.calculation.fullCalcOnLoad = full_calculation
    rows = [["Results\nof 2024"], [], ["player", "a", "b", "score"]]
    for row in rows + [[f"p{n}", n, 1, f"=B{n + 4}+C{n + 4}"] for n in range(len(values))]:
        workbook.active.append(row)
    workbook.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    sheet = members["xl/worksheets/sheet1.xml"].replace("<v />", "<v></v>").replace("<v/>", "<v></v>")
    for number, value in enumerate(values, 4):
        formula, cell_type = f"<f>B{number}+C{number}</f>", ' t="str"' * isinstance(value, str)
        original = f'<c r="D{number}">{formula}<v></v>'
        assert original in sheet
        if value is not None:
            sheet = sheet.replace(original, f'<c r="D{number}"{cell_type}>{formula}<v>{value}</v>')
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in (members | {"xl/worksheets/sheet1.xml": sheet}).items():
            archive.writestr(name, text)
    return path


@pytest.mark.parametrize("values", [[None, None], [0, 0], [1, None]], ids=["openpyxl", "XlsxWriter", "one"])
def test_uncalculated_formulas_stop_the_import_only_in_imported_columns(
    read_rows, get_error_message, tmp_path, values
):
    path = write_formula_workbook(tmp_path / "a.xlsx", values)
    assert "column 'score' has a formula that was never calculated" in get_error_message(path)
    assert "never calculated" in get_error_message(path, score="a", where={"score": 1})
    assert read_rows(path, score="a") == [("p0", 0), ("p1", 1)]


def test_an_uncalculated_formula_in_a_footer_is_ignored(read_rows, tmp_path):
    assert read_rows(write_formula_workbook(tmp_path / "a.xlsx", [1, None]), footer=1) == [("p0", 1)]


@pytest.mark.parametrize(
    ("values", "full_calculation", "expected"),
    [([0, 0], False, [0, 0]), ([0, 2], True, [0, 2]), (["", 2], False, [2])],
)
def test_calculated_formulas_give_their_saved_values(read_rows, tmp_path, values, full_calculation, expected):
    path = write_formula_workbook(tmp_path / "a.xlsx", values, full_calculation)
    assert [score for _, score in read_rows(path)] == expected


def test_uncalculated_formulas_stop_the_import_of_a_frame(db, tmp_path):
    frame = pd.DataFrame({"player": ["ada"], "score": ["=B2+C2"]})
    frame.to_excel(tmp_path / "a.xlsx", index=False, engine="openpyxl")
    with pytest.raises(InvalidInput, match="never calculated"):
        import_file(db, "b", tmp_path / "a.xlsx")
    with pytest.raises(InvalidInput, match="no row has a score"):
        import_frame(db, "b", pd.read_excel(tmp_path / "a.xlsx"))
    with pytest.raises(InvalidInput, match="is not a finite number"):
        import_frame(db, "b", frame)
