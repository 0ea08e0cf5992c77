"""Gaps in several races, accounting and dotted numbers, aligned headers, and JSON rows keyed by id."""

import json

import pandas as pd
import pytest

from cutline import InvalidInput
from cutline.files import FileSpec, import_file, stage


def build_text(rows, header="player,score"):
    return "\n".join([header, *rows.split(" / ")]) + "\n"


def build_races(rows):
    return build_text(rows, "year,player,score")


@pytest.mark.parametrize("marker", ["-", "", "Leader"])
def test_each_race_has_its_own_unscored_winner(read_rows, marker):
    text = build_races(f"2023,ada,{marker} / 2023,bo,+0:30 / 2023,x,DNF / 2024,cy,{marker} / 2024,dee,+1:10")
    assert read_rows(text, gaps=True, where={"year": 2024}) == [("cy", 0), ("dee", 70)]
    assert read_rows(text, gaps=True, time="year") == [("ada", 0), ("bo", 30), ("cy", 0), ("dee", 70)]


def test_restarting_gaps_identify_a_winner_and_a_trailing_dash_is_no_winner(read_rows):
    text = build_text("ada,- / bo,+30 / x,- / cy,- / dee,s.t. / eve,+5 / y,-")
    expected = [("ada", 0), ("bo", 30), ("cy", 0), ("dee", 0), ("eve", 5)]
    assert read_rows(text, gaps=True, values={"s.t.": 0}) == expected


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        ("2023,ada,- / 2023,bo,+30 / 2024,cy,- / 2024,dee,+70", {}, "line 4"),
        ("2023,ada,1:00 / 2023,bo,+30 / 2024,cy,- / 2024,dee,+70", {"where": {"year": 2024}}, "line 4"),
        ("2023,ada,- / 2023,bo,+30 / 2024,cy,1:00 / 2024,dee,+70", {"where": {"year": 2023}}, "line 2"),
    ],
)
def test_a_row_that_may_be_a_winner_stops_the_import(get_error_message, rows, options, expected):
    assert f"{expected}, column 'score': '-' may mark the winner" in get_error_message(
        build_races(rows), gaps=True, **options
    )


def test_a_non_finisher_in_the_first_row_is_no_winner(get_error_message):
    assert "no winner's score" in get_error_message(build_text("ada,DNF / bo,+5"), gaps=True)


def test_the_first_message_for_even_par_names_values(read_rows, get_error_message):
    by_position = {"player": 1, "score": 2}
    assert "values={'WORD': 0}" in get_error_message(build_text("ada,E / bo,+1"))
    assert "values={'WORD': 0}" in get_error_message(build_text("ada,Par / bo,+1"))
    assert "values={'E': 0}" in get_error_message("ada,E\nbo,+1\n", **by_position)
    assert read_rows("ada,E\nbo,+1\n", values={"E": 0}, **by_position) == [("ada", 0), ("bo", 1)]


@pytest.mark.parametrize(("text", "delimiter"), [("1::7::9\n", "::"), ("a b~7~9\n" * 3, "~")])
def test_the_first_message_for_an_unknown_delimiter_names_it(get_error_message, text, delimiter):
    assert f"delimiter={delimiter!r}" in get_error_message(text, "a.dat", player=1, score=3)
    assert "`delimiter`" in get_error_message(text, "a.dat")


@pytest.mark.parametrize(
    ("cells", "is_duration"),
    [
        ({"2.09.01": 7741, "2.05.30": 7530}, True),
        ({"2.09.01,5": 7741.5}, True),
        ({"(35.75)": -35.75, "35.75-": -35.75, "(1,200.50)": -1200.5, "35.75": 35.75}, False),
        ({"$ (35.75)": -35.75, "($5)": -5, "$5-": -5, "( 6 )": -6}, False),
        ({"1.200,50-": -1200.5, "35,75- €": -35.75, "(1 234,5 €)": -1234.5}, False),
        ({"(5%)": -5, "5%-": -5}, False),
    ],
)
def test_dotted_durations_and_accounting_negatives(save_file, cells, is_duration):
    with stage(save_file(build_text(" / ".join(f'p,"{cell}"' for cell in cells))), FileSpec()) as staged:
        assert [*staged.space.stream("SELECT score FROM staged ORDER BY row")] == [
            (x,) for x in cells.values()
        ]
        assert staged.files[0].parsed.durations == is_duration


@pytest.mark.parametrize("cell", ["(-5)", "-5-", "(5", "1 (234)", "(1:23)", "1-0", "2.61.01", "1.2.3"])
def test_similar_cells_are_bad_values(get_error_message, cell):
    assert "not a finite number" in get_error_message(build_text(f"ada,{cell}"))


def test_minutes_and_seconds_among_dotted_durations_are_not_read_as_a_decimal(get_error_message):
    assert "line 2, column 'score': '59.30' may be" in get_error_message(build_text("ada,59.30 / bo,1.02.15"))


@pytest.mark.parametrize(
    ("rows", "options"),
    [("ada,0.4 / ada,0.4 / ada,0.4", {"decimals": 0}), ("ada,1e-10 / bo,2e-10", {})],
)
def test_a_sum_import_stops_if_rounding_would_lose_points(db, save_file, rows, options):
    with pytest.raises(InvalidInput, match=r"line 2, .* more decimal places than the board's decimals="):
        import_file(db, "b", save_file(build_text(rows)), options={"keep": "sum", **options})


@pytest.mark.parametrize("decimals", [2, 9])
def test_a_sum_import_accepts_floating_point_noise(db, save_file, decimals):
    path = save_file(build_text("ada,0.30000000000000004 / ada,5.5e-17 / ada,12345.07"))
    import_file(db, "b", path, options={"keep": "sum", "decimals": decimals})
    assert db.board("b").standing("ada").score == 12345.37


@pytest.mark.parametrize(
    "lines",
    [
        "ID Number  Name  Rating / 101  Ada  1800 / 7  Bo  2100",
        "ID Number  Name  Rating / 101  Ada L  1800 / 7  Bo K  2100",
        "ID Number  Name   Rating / 101        Ada    1800 / 7          Bo     2100",
        "ID Number  Name   Rating / 101        Ada L  1800 / 7          Bo K   2100",
        "ID Number  Name   Rating / --------- ------ ------ / "
        "      101  Ada      1800 /         7  Bo       2100",
        "ID Number  Name    Rating Tit Last Game / "
        "101        Ada, L  1800       2024 / 7          Bo, K   2100   FM",
    ],
)
def test_an_aligned_header_can_have_a_name_of_two_words(read_rows, lines):
    text, expected = "Rating list\n\n" + lines.replace(" / ", "\n"), [("101", 1800), ("7", 2100)]
    assert read_rows(text, "a.txt", player="id number", score="Rating") == expected
    assert read_rows(text, "a.txt", player=1, score=3, skip=2, delimiter="space") == expected
    assert [player[:2] for player, _ in read_rows(text, "a.txt", player="Name", score="Rating")] == [
        "Ad",
        "Bo",
    ]


def test_a_word_of_an_aligned_name_is_no_column(read_rows, get_error_message):
    text = "Player Name   Total Points\nAda Lovelace           5 \nCy Youngest            7\n"
    assert "'Player Name', 'Total Points'" in get_error_message(text, "a.txt", score="Total Points")
    assert read_rows(text, "a.txt", player="Player Name", score="Total Points")[0] == ("Ada Lovelace", 5)


def test_a_printed_frame_with_names_of_two_words_is_read_without_its_index(read_rows):
    frame = pd.DataFrame({"Total Points": [5, 7], "Full Name": ["Augusta Lovelace", "Charles Babbages"]})
    for text in (frame.to_string(), frame.iloc[:, ::-1].to_string()):
        rows = read_rows(text, "a.txt", player="Full Name", score="Total Points")
        assert rows == [("Augusta Lovelace", 5), ("Charles Babbages", 7)]


@pytest.mark.parametrize(("value", "line"), [("NaN", 4), ("1,", 5)])
def test_an_error_in_an_indented_json_document_names_its_line(get_error_message, value, line):
    text = f'{{\n "11": {{\n  "player": "ada",\n  "score": {value}\n }}\n}}'
    assert f"line {line}: JSON is malformed" in get_error_message(text, "a.json")


MEMBERS = {"11": {"name": "ada", "points": 30, "days": {"1": {"a": 1}}, "tags": []}, "12": None}


@pytest.mark.parametrize("document", [{"members": MEMBERS}, {"event": 1, "a": {"b": MEMBERS}}, MEMBERS])
def test_json_rows_can_be_keyed_by_id(read_rows, get_error_message, document):
    text = json.dumps(document, indent=1)
    assert read_rows(text, "a.json", player="name", score="points") == [("ada", 30)]
    assert read_rows(text, "a.json", player="key", score="points") == [("11", 30)]
    assert "Its columns are 'key', 'name', 'points'" in get_error_message(text, "a.json")


def test_keyed_rows_keep_their_own_key_column_and_their_digits(read_rows, get_error_message):
    text = '{"007": {"key": "own", "score": 1}}'
    assert read_rows(text, "a.json", player="key") == [("own", 1)]
    assert read_rows(text, "a.json", player="_key") == [("007", 1)]
    assert "2^53" in get_error_message('{"ada": {"score": 9007199254740993}}', "a.json", player="key")


def test_a_json_object_can_map_ids_to_scores(read_rows):
    text = '{"scores": {"ada": 30, "bo": null, "cy": "1:00"}}'
    assert read_rows(text, "a.json", player="key", score="value") == [("ada", 30), ("cy", 60)]


def test_several_sets_of_keyed_rows_need_rows_key(read_rows, get_error_message):
    text = json.dumps({"owner": {"name": "bo", "points": 1}, "members": MEMBERS})
    assert "several keys: '.', 'members'" in get_error_message(text, "a.json", player="name", score="points")
    assert read_rows(text, "a.json", player="name", score="points", rows_key="members") == [("ada", 30)]


def test_a_null_json_score_is_not_replaced_by_a_key_in_another_case(read_rows):
    text = '{"player": "ada", "Score": 9, "score": null}\n{"player": "bo", "Score": 9, "score": 1}\n'
    assert read_rows(text, "a.jsonl") == [("bo", 1)]
