"""Files that would give a wrong ranking if their cells were read literally."""

import re
from datetime import timedelta

import pandas as pd
import polars as pl
import pytest

from cutline.files import FileSpec, stage

TEN = "".join(f"p{n},{n}\n" for n in range(1, 11))


def build_csv(rows, header="player,score"):
    return "\n".join([header, *rows.split(" / ")]) + "\n"


def get_scores(rows):
    return [score for _, score in rows]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_typed_durations_are_seconds(read_rows, tmp_path, unit):
    times = pd.to_timedelta(["2:09:01", None, "30:00:00"]).as_unit(unit)
    pd.DataFrame({"player": list("abc"), "score": times}).to_parquet(tmp_path / "pandas.parquet")
    pl.DataFrame({"player": ["a"], "score": [timedelta(seconds=61.1)]}).write_parquet(
        tmp_path / "polars.parquet"
    )
    assert read_rows(tmp_path / "pandas.parquet") == [("a", 7741), ("c", 108_000)]
    assert read_rows(tmp_path / "polars.parquet") == [("a", 61.1)]


@pytest.mark.parametrize(
    ("rows", "line", "expected"),
    [
        ("ada,1:30:00.000 / bo,+5.500 / cy,+62.000", 3, [5400, 5405.5, 5462]),
        ("ada,1:30:00.1 / bo,+ 0.2s / cy,+1:02.2 / di,DNF", 3, [5400.1, 5400.3, 5462.3]),
        ("bo,+5 / ada,100", 2, [105, 100]),
        ("ada,1:00 / bo,+1 / cy,2:00 / di,+2", 3, [60, 61, 120, 122]),
        ("ada, / bo,+5.5", 3, [0, 5.5]),
        ("ada,Leader / bo,+5.5", 3, [0, 5.5]),
    ],
)
def test_gaps_to_the_winner_stop_until_they_are_named(read_rows, get_error_message, rows, line, expected):
    assert re.search(
        f"line {line}, column 'score': .* gap to the winner.* gaps=True", get_error_message(build_csv(rows))
    )
    assert get_scores(read_rows(build_csv(rows), gaps=True)) == expected


def test_plus_signs_around_zero_are_no_gaps(read_rows):
    assert get_scores(read_rows(build_csv("ada,-2 / bo,0 / cy,+1"))) == [-2, 0, 1]
    assert get_scores(read_rows(build_csv("bo,0 / cy,+1"))) == [0, 1]
    assert get_scores(read_rows(build_csv("bo,7 / cy,+1"), gaps=False)) == [7, 1]


@pytest.mark.parametrize(
    "lines",
    [
        "ID    Name  Tit  Rating Games / 101   Ada        1800   9 / 102   Bo    FM   2100   4",
        " ID Name    Tit Rating Games / --- ------- --- ------ ----- / 101 Ada L         1800     9 / 102 "
        "Bo      FM    2100",
        "ID  Tit Rating Games / 101     1800   9 / 102 FM  2100   4   ",
        "ID Tit Rating / 101  1800 / 102 FM 2100".replace("101  1800", '101 "" 1800'),
    ],
)
def test_a_blank_cell_of_aligned_text_shifts_nothing(read_rows, lines):
    text = lines.replace(" / ", "\n")
    assert read_rows(text, "list.txt", player="ID", score="Rating") == [("101", 1800), ("102", 2100)]


def test_a_short_row_of_text_that_is_not_aligned_stops(get_error_message):
    text = "ID Name Tit Rating Games\n101 Ada 1800 9\n102 Bo FM 2100 4\n"
    assert re.search(
        "line 2: it has 4 cells .* `skip_bad`", get_error_message(text, "a.txt", player="ID", score="Rating")
    )


@pytest.mark.parametrize(
    ("text", "line", "players"),
    [
        (build_csv("ada,10 / bo,20 / Total,30 / Average,15"), 4, 2),
        (build_csv("Total,30 / ada,10 / bo,20"), 2, 2),
        (build_csv("1,ada,10 / 2,bo,20 / Total,,30", "rank,player,score"), 4, 2),
        (build_csv("ada,10 / bo,20 / EU Total,30 / cy,5 / Subtotal,5 / GRAND TOTAL:,35"), 4, 3),
        (build_csv("ada,10 / bo,20 / Total EU,30 / cy,5 / di,6 / Total NA,11 / All,41"), 4, 4),
        (f"player,score\n{TEN}Yhteensä,55\n", 12, 10),
        (f"player,score\nكل,55\n{TEN}", 2, 10),
        (f"player,score\n{TEN},55\n", 12, 10),
        (f"player,score\n{TEN}x,0.333\ny,0.333\nHepsi,55.67\n", 14, 12),
    ],
)
def test_totals_stop_until_they_are_dropped_or_kept(read_rows, get_error_message, text, line, players):
    assert re.search(f"line {line}: .* row of totals.* totals='drop'", get_error_message(text))
    assert len(read_rows(text, totals="drop")) == players


@pytest.mark.parametrize(
    "rows",
    [
        "ada,10 / bo,20 / cy,30",
        "Total Recall,30 / Totalbiscuit,1 / Summer,2 / All Blacks,7",
        " / ".join(f"p{n},0" for n in range(12)),
        " / ".join(["ada,5", *(f"p{n},0" for n in range(12)), "bo,5"]),
        " / ".join(["ada,-3", *(f"p{n},{n}" for n in range(-5, 6) if n != 3)]),
    ],
)
def test_ordinary_rows_are_not_detected_as_totals(read_rows, rows):
    assert len(read_rows(build_csv(rows))) == rows.count(" / ") + 1


def test_a_word_in_a_long_sorted_list_is_no_total_but_one_among_unsorted_rows_is(
    read_rows, get_error_message
):
    rows = [f"w{n},{5000 - n}" for n in range(2000)]
    assert len(read_rows(build_csv(" / ".join([*rows[:900], "total,4100", *rows[900:]])))) == 2001
    assert "row of totals" in get_error_message(
        build_csv(" / ".join([*rows[:900], "total,9999", *rows[900:]]))
    )


@pytest.mark.parametrize(
    "ids",
    [
        ["7.65612E+16", "7.65612E+16"],
        ["1e+05"],
        ['"7,65612E+16"'],
        ["76561197960287900", "76561197960287900", "76561198000000100"],
        ["101.0"],
        *([cell] for cell in ("NULL", "\\N", "#N/A", "#REF!", "nan", "<NA>")),
    ],
)
@pytest.mark.slow
def test_corrupted_and_missing_ids_stop_unless_they_are_taken_as_text(read_rows, get_error_message, ids):
    text = build_csv(" / ".join(f"{cell},5" for cell in ["ada", *ids]))
    assert re.search("line 3, column 'player': .* ids='text'", get_error_message(text))
    assert [player for player, _ in read_rows(text, ids="text")][1:] == [cell.strip('"') for cell in ids]


def test_an_id_is_the_same_in_every_format(read_rows, tmp_path):
    pd.DataFrame({"player": [101.0], "score": [5]}).to_parquet(tmp_path / "floats.parquet")
    pd.DataFrame({"player": [" 101 "], "score": [5]}).to_parquet(tmp_path / "padded.parquet")
    assert (
        read_rows(build_csv("101.0,5"), ids="whole")
        == read_rows(build_csv("101\u00a0,5"))
        == read_rows(tmp_path / "floats.parquet")
        == read_rows(tmp_path / "padded.parquet")
        == read_rows('{"player": "101 ", "score": 5}', "a.jsonl")
        == [("101", 5)]
    )
    assert len(read_rows(build_csv("NA,1 / 1e5,2 / v1.0,3 / 76561197960287900,4 / 76561197960287931,5"))) == 5


@pytest.mark.parametrize(
    "cells",
    [
        {"29m26s": 1766, "1h2m3s": 3723, "0 days 02:09:01": 7741, "1 day, 0:00:01.5": 86401.5},
        {"1h 02 min": 3720, "12.5s": 12.5, "250ms": 0.25, "PT29M": 1740, "P0DT2H9M1S": 7741, "1m1.1s": 61.1},
        {"4h 32' 10''": 16330, "2:09:01": 7741},
        {"$1,200.50": 1200.5, "-$5": -5, "$ -6": -6, "($1,000)": -1000, "7": 7},
        {"1.200,50 €": 1200.5},
        {"95%": 95, "12.5 %": 12.5, "0": 0},
    ],
)
def test_score_units_are_parsed(read_rows, save_file, cells):
    text = build_csv(" / ".join(f'p,"{cell}"' for cell in cells))
    with stage(save_file(text), FileSpec()) as staged:
        assert staged.files[0].parsed.durations == (not re.search("[$€%]", text))
    assert get_scores(read_rows(text)) == list(cells.values())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,$5 / b,€6", "different units"),
        ("a,95% / b,0.9", "different units"),
        ("a,8.95m", "not a finite number"),
    ],
)
def test_units_that_do_not_compare_stop(get_error_message, rows, message):
    assert message in get_error_message(build_csv(rows))


def test_all_bad_values_are_listed_and_the_advice_drops_no_row_silently(read_rows, get_error_message):
    golf = build_csv("ada,-2 / bo,E / cy,+1 / di,e / ed,CUT / flo,E")
    message = get_error_message(golf)
    assert "line 3" in message and "'E' (2 rows), 'e' (1 row), 'CUT' (1 row)" in message
    assert "values={'WORD': 0}" in message and "missing" not in message
    assert get_scores(read_rows(golf, values={"E": 0}, missing="cut")) == [-2, 0, 1, 0, 0]


def test_those_who_did_not_finish_have_no_score(save_file, tmp_path):
    pl.DataFrame({"player": list("ab"), "score": [1.0, float("nan")]}).write_parquet(tmp_path / "a.parquet")
    files = [save_file(build_csv("a,1:00 / b,DNF / c,dns / d,DQ / e,DSQ")), tmp_path / "a.parquet"]
    with stage(files, FileSpec()) as staged:
        assert (staged.rows, staged.rows_without_score) == (2, 5)


def test_a_gap_keeps_its_winner_through_a_filter_and_a_same_time(read_rows, get_error_message):
    rows = "player,score,class\na,1:00,x\nb,+5,y\nc,s.t.,y\nd,+9,y\n"
    assert get_scores(read_rows(rows, gaps=True, where={"class": "y"}, values={"s.t.": 0})) == [65, 65, 69]
    assert "gap to the winner" in get_error_message(rows, where={"class": "y"})


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ("ada,2-09-01 / bo,+5", "line 2.*winner's score"),
        ("bo,+5 / cy,+7", "line 2.*no winner's score"),
        ("ada,100 / ada,+9 / bo,+5 / bo,200", "line 4.*which winner"),
    ],
)
def test_a_gap_with_no_clear_winner_is_refused(get_error_message, rows, problem):
    assert re.search(problem, get_error_message(build_csv(rows), gaps=True))


@pytest.mark.parametrize(
    "footer", ["Team average,6", "** Total **,3", "Average score,6", "Yhteensä,78 / Keskiarvo,6.5"]
)
def test_further_forms_of_a_total_are_found(read_rows, get_error_message, footer):
    text = build_csv(" / ".join([*(f"p{n},{n}" for n in range(1, 13)), footer]))
    assert "row of totals" in get_error_message(text)
    assert get_scores(read_rows(text, totals="drop")) == list(range(1, 13))


def test_a_total_is_found_by_a_label_beside_a_count_of_players(get_error_message):
    assert "row of totals" in get_error_message("place,player,score\n1,ada,20\n2,bo,10\nTotal,2,30\n")


def test_a_printed_index_and_runs_of_tabs_shift_no_cell(read_rows, get_error_message):
    assert read_rows("  player  score\n0    ada     10\n1     bo     20\n") == [("ada", 10), ("bo", 20)]
    assert "runs of tabs" in get_error_message("player\t\tscore\tage\nada\t\t10\t33\nlongername\t20\t44\n")


def test_a_document_that_is_not_strict_json_is_named_as_such(get_error_message):
    assert "null in place of NaN" in get_error_message(
        '{"rows": [{"player": "ada", "score": NaN}]}', "a.json"
    )
