"""Data frames in and out, for pandas, polars and Arrow."""

import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import duckdb
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import cutline
from cutline import Entry, InvalidInput
from cutline.archive import archive
from cutline.files import import_file, import_frame
from cutline_base.frames import to_narwhals

LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}
PLACING = ["rank", "rank_low", "rank_high", "top_percent", "top_percent_low", "top_percent_high", "badge"]


@pytest.fixture(params=LIBRARIES)
def library(request):
    return request.param


def get_columns(frame):
    """Return the columns of `frame` as lists, with None for each missing value."""
    return {
        name: [
            None if is_missing else value
            for value, is_missing in zip(column.to_list(), column.is_null().to_list(), strict=True)
        ]
        for name, column in nw.from_native(frame).to_dict().items()
    }


def test_a_frame_imports_with_its_types(db, library):
    at = datetime(2025, 3, 3, 23, 30, tzinfo=UTC)
    times = [timedelta(seconds=3510.000001), timedelta(hours=30), None]
    frame = LIBRARIES[library](
        {"Name": [101.0, 7.0, None], "took": times, "at": [at] * 3, "land": ["NA", None, "DE"]}
    )
    report = import_frame(
        db, "race", frame, player="name", score="took", time="at", segments="land", options={"order": "low"}
    )
    board = db.board("race")
    assert report.rows_applied == 2 and board.options.durations
    assert [(x.player, x.score, x.reached, x.segment_values) for x in board.export()] == [
        ("101", 3510.000001, at, {"land": "NA"}),
        ("7", 108_000, at, None),
    ]
    assert db.create_board("race", order="low", segments="land").options.durations


def test_pandas_column_types_are_converted(db):
    grouped = pd.DataFrame({"player": ["a", "b", "a"], "score": [1, 2, 3]}).groupby("player").sum()
    mixed = pd.DataFrame({0: [*range(3000), "x"], 1: [*range(3000), "1:00"], "junk": [object()] * 3001})
    assert import_frame(db, "grouped", grouped).players == 2
    assert import_frame(db, "mixed", mixed, player="0", score="1").players == 3001
    for call, message in [
        (lambda: import_file(db, "x", grouped), "use import_frame"),
        (lambda: import_frame(db, "x", [("a", 1)]), "not list"),
        (lambda: import_frame(db, "x", pl.LazyFrame({"a": [1]})), "Collect it first"),
        (
            lambda: import_frame(db, "x", pd.DataFrame({"player": ["a"], "score": ["?"]})),
            "the frame, row 1, column 'score'",
        ),
    ]:
        with pytest.raises(InvalidInput, match=message):
            call()


def test_annotate_leaves_a_missing_value_missing(db, library):
    board = db.create_board("arena", exact=10)
    board.submit_many((n, n * 1.5) for n in range(3000))
    inputs = {
        "id": [2999.0, None, 5.0, 12345.0],
        "name": ["2999 ", None, "5", ""],
        "points": [4498.5, None, 7.5, float("nan")],
    }
    frame = LIBRARIES[library](inputs)
    if library == "pandas":
        frame.index = [9, 9, 3, 1]
    for named, read in [
        ({"player": "id"}, board.standing),
        ({"player": "name"}, board.standing),
        ({"score": "points"}, None),
    ]:
        first, low = (read(n) if read else board.standing_of(n * 1.5) for n in (2999, 5))
        annotated = board.annotate(frame, **named)
        found = get_columns(annotated)
        assert (
            type(annotated) is type(frame)
            and list(found) == [*inputs, *PLACING]
            and list(get_columns(frame)) == [*inputs]
        )
        for name in PLACING:
            assert found[name] == pytest.approx(
                [getattr(first, name), None, getattr(low, name), None], abs=0.01
            ), name
        assert type(found["rank"][0]) is int
    with pytest.raises(InvalidInput, match="'rank' already"):
        board.annotate(annotated, player="id")
    assert "now_rank" in get_columns(board.annotate(annotated, player="id", prefix="now_"))
    empty = nw.from_native(frame).head(0).to_native()
    assert (
        get_columns(board.annotate(empty, score="points"))["badge"]
        == get_columns(board.annotate(empty, player="id"))["rank"]
        == []
    )


def test_annotate_takes_durations_and_a_snapshot_passes_nan_on(db, library):
    board = db.create_board("race", order="low")
    board.submit_many({"ada": 60, "bo": 90.5})
    frame = LIBRARIES[library]({"took": [timedelta(seconds=90.5), None], "text": ["a", "b"]})
    assert get_columns(board.annotate(frame, score="took"))["rank"] == [2, None]
    for named, message in [
        ({}, "name one column"),
        ({"score": "nope"}, "no column"),
        ({"score": "text"}, "not numbers"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            board.annotate(frame, **named)
    snapshot = board.snapshot()
    assert np.array_equal(snapshot.top_percent([60, np.nan]), [50, np.nan], equal_nan=True)
    assert snapshot.badge([60, None]).tolist() == ["Top 50%", None] and np.isnan(
        snapshot.cdf_bounds([np.nan]).low[0]
    )


def test_standings_and_exports_become_frames(db, default_url, prefix, library):
    board, method = db.create_board("arena", segments="land"), f"to_{library}"
    board.submit_many([Entry("ada", 2.5, segments={"land": "DE"}), Entry(7, 1)])
    found = get_columns(getattr(board.standings([7, "nobody", "ada"], segments=True), method)())
    assert [found[name] for name in ("player", "score", "rank", "land", "land_rank")] == [
        *(["7", "nobody", "ada"], [1, None, 2.5], [2, None, 1], [None, None, "DE"], [None, None, 1])
    ]

    async def export_frame():
        async with cutline.aio.connect(default_url, prefix=prefix) as other:
            return await getattr((await other.board("arena")).export(), method)()

    found = get_columns(getattr(board.export(), method)())
    assert found == get_columns(asyncio.run(export_frame())) and (found["rank"], found["land"]) == (
        [1, 2],
        ["DE", None],
    )
    assert get_columns(getattr(board.export(top_percent=1), method)())["rank"] == []
    assert import_frame(db, "again", getattr(board.export(), method)()).players == 2


def test_sql_reads_a_directory_of_archives(db, tmp_path):
    board = db.create_board("arena", periods="daily", segments="land")
    for day in (3, 4):
        board.period(f"2025-03-0{day}").submit("ada", day, segments={"land": "DE"})
    archive(board.period("2025-03-03"), tmp_path, delete=True)
    archive(board, tmp_path)
    rows = duckdb.sql(f"SELECT period, score, land FROM '{tmp_path}/*/*.parquet' ORDER BY 1").fetchall()
    assert rows == [("2025-03-03", 3, "DE"), ("2025-03-04", 4, "DE")]


def test_short_floats_and_decimals_are_annotated_as_they_are_imported(db):
    frame = pd.DataFrame({"player": list("abc"), "score": pd.array([9.58, 9.69, 9.72], "float32")})
    frame["exact"] = [Decimal("9.58"), None, Decimal("9.72")]
    import_frame(db, "dash", frame)
    assert db.board("dash").annotate(frame, score="score")["rank"].tolist() == [3, 2, 1]
    assert db.board("dash").annotate(frame, score="exact")["rank"].tolist() == [3, pd.NA, 1]


@pytest.mark.parametrize("method", ["to_pandas", "to_polars", "to_arrow"])
def test_the_times_in_a_frame_have_a_zone(db, method):
    board, reached = db.create_board("arena"), datetime(2025, 3, 5, 12, tzinfo=UTC)
    board.submit("ada", 1, at=reached)
    frame = getattr(board.export(), method)()
    assert to_narwhals(frame)["reached"].to_list() == [reached]
