"""Ids, scores and times: the forms that are read, and the ones refused by line and column."""

import re
from datetime import datetime

import pytest

from cutline.files import FileSpec, Limits, stage


def build_table(cells, separator=",", column="score"):
    leading_cells = "" if column == "score" else f"1{separator}"
    header = ["player", "score", *([column] if leading_cells else [])]
    return separator.join(header) + "\n" + "".join(f'p{separator}{leading_cells}"{cell}"\n' for cell in cells)


def parse_timestamp_us(iso):
    return round(datetime.fromisoformat(iso).timestamp() * 1_000_000)


def test_scores_are_read_exactly(read_rows):
    scores = {
        "123456789012345": 123456789012345,
        "9007199254740992": 2**53,
        "-9007199254740992": -(2**53),
        "0.30000000000000004": 0.1 + 0.2,
        "1.234": 1.234,
        "+1.5E3": 1500,
        ".5": 0.5,
        "1,234,567": 1234567,
        "12,34,567": 1234567,
        "1'234": 1234,
        "2:09:01": 7741,
        "1:01.1": 61.1,
        "125:30": 7530,
        "-0:01,5": -1.5,
    }
    assert [score for _, score in read_rows(build_table(scores))] == list(scores.values())


@pytest.mark.parametrize(
    "cell", ["inf", "true", "1_0", "+-1", "0x10", "2:61", "1,23,4", "9007199254740993", "1e400"]
)
def test_a_bad_score_names_its_line_and_column(get_error_message, cell):
    text = f'Title\n\nplayer,Score\n"two\nlines",1\n\nb,"{cell}"\nc,2\n'
    assert f"line 7, column 'Score': '{cell}' is " in get_error_message(text)


def test_an_integer_past_the_limit_is_refused_in_json_too(get_error_message):
    assert "2^53" in get_error_message('{"player": "a", "score": 9007199254740993}', "scores.jsonl")


@pytest.mark.parametrize(
    ("cells", "separator"), [(["5", "1,234"], ","), (["5", "1.234"], ";"), (["1,5", "1.234"], ",")]
)
def test_an_ambiguous_decimal_mark_is_not_guessed(read_rows, get_error_message, cells, separator):
    text = build_table(cells, separator)
    assert re.search("line 3, column 'score': .* decimal=", get_error_message(text))
    assert read_rows(text, decimal=",")[1][1] == (1.234 if "," in cells[1] else 1234)


def test_another_cell_determines_the_decimal_mark_and_two_marks_are_an_error(read_rows, get_error_message):
    assert [score for _, score in read_rows(build_table(["1.234", "0,125"], ";"))] == [1234, 0.125]
    assert [score for _, score in read_rows(build_table(["1.234", "2.5"], ";"))] == [1.234, 2.5]
    assert "line 3, column 'score': '2.5'" in get_error_message(build_table(["1,5", "2.5"], ";"))


def test_rows_with_no_score_are_counted_and_empty_rows_are_not(save_file):
    with stage(save_file("player,score\na,\nb,NA\nc, n/a\n,\nd,1\n"), FileSpec()) as staged:
        assert (staged.rows, staged.rows_without_score) == (1, 3)


def test_an_id_has_1_to_256_bytes(read_rows, get_error_message):
    assert read_rows(f"player,score\n{'é' * 128},1\n") == [("é" * 128, 1)]
    assert "line 2, column 'player'" in get_error_message(f"player,score\n{'é' * 128}x,1\n")
    assert "line 3, column 'player': an empty cell" in get_error_message("player,score\na,1\n ,1\n")


def test_a_message_escapes_control_characters(get_error_message):
    assert "'\\x1b[2J'" in get_error_message("player,score\na,\x1b[2J\n")


def test_a_board_s_limits_are_checked_with_the_file(get_error_message):
    limits = Limits(min_score=0, max_score=10, latest_us=parse_timestamp_us("2030-01-01T00:00Z"))
    assert "line 3, column 'score': '11' is above" in get_error_message(build_table([10, 11]), limits=limits)
    assert "line 3, column 'score': '-1' is below" in get_error_message(build_table([0, -1]), limits=limits)
    assert "future" in get_error_message(build_table(["2031-01-01"], column="t"), time="t", limits=limits)
    assert "line 3, column 't'" in get_error_message(build_table([1, ""], column="t"), tiebreak="t")


def test_times_without_a_zone_are_read_in_the_board_s(read_rows):
    times = {
        "2024-07-01": "2024-07-01T04:00Z",
        "2024-01-01 10:00": "2024-01-01T15:00Z",
        "2024-01-01T10:00:00.123456Z": "2024-01-01T10:00:00.123456Z",
        "2024-01-01T10:00Z": "2024-01-01T10:00Z",
        "2024-01-01T10:00+05:30": "2024-01-01T04:30Z",
        "2024-01-01 10:00:00 -0200": "2024-01-01T12:00Z",
        "2024-01-01 10:00:00 UTC": "2024-01-01T10:00Z",
        "2024/1/2": "2024-01-02T05:00Z",
        "31 Jan 2024": "2024-01-31T05:00Z",
        "1/31/2024 2:05 PM": "2024-01-31T19:05Z",
        "1/2/2024": "2024-01-02T05:00Z",
        "01.02.2024": "2024-02-01T05:00Z",
        "1704067200": "2024-01-01T00:00Z",
        "1704067200.25": "2024-01-01T00:00:00.25Z",
        "1704067200001": "2024-01-01T00:00:00.001Z",
        "1704067200000001": "2024-01-01T00:00:00.000001Z",
        "1704067200000001999": "2024-01-01T00:00:00.000001Z",
    }
    found = read_rows(
        build_table(times, column="t"), time="t", limits=Limits("America/New_York"), select="time_us"
    )
    assert found == [(parse_timestamp_us(iso),) for iso in times.values()]


@pytest.mark.parametrize(
    ("cell", "flag", "options"),
    [
        ("01/02/2024", "date_order=", {"date_order": "dmy"}),
        ("02/01/2024", "date_order=", {"date_order": "mdy"}),
        ("20240201", "`time_format`", {"time_format": "%Y%m%d"}),
        ("01/02/24", "`time_format`", {"time_format": "%d/%m/%y"}),
        ("45323", "`time_format`", {"time_format": "excel"}),
    ],
)
def test_an_ambiguous_time_needs_its_flag(read_rows, get_error_message, cell, flag, options):
    text = build_table([cell], column="t")
    assert re.search(f"line 2, column 't': .*{flag}", get_error_message(text, time="t"))
    assert read_rows(text, time="t", select="time_us", **options) == [
        (parse_timestamp_us("2024-02-01T00:00Z"),)
    ]


@pytest.mark.parametrize("cell", ["", "infinity", "2024-02-30", "10:00", "2024-01-01 10:00 EST"])
def test_a_bad_time_names_its_line_and_column(get_error_message, cell):
    assert "line 3, column 't'" in get_error_message(build_table(["2024-01-01", cell], column="t"), time="t")
