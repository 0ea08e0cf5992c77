"""Every variant of a file gives the same rows, or an error that names the cause and the flag to use."""

import gzip
import io
import subprocess
import sys
import tempfile

import duckdb
import pytest

from cutline.files import FileSpec, stage

CLEAN = 'player,score\n007,1200.5\n"Doe, J",-3\nNA,0\n1e5,7\n'
ROWS = [("007", 1200.5), ("Doe, J", -3), ("NA", 0), ("1e5", 7)]
SEMICOLONS = "player;score\n007;1200,5\nDoe, J;-3\nNA;0\n1e5;7\n"
JSON_LINES = "".join(f'{{"player": "{player}", "score": {score}}}\n' for player, score in ROWS)

FORMS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "empty rows": CLEAN.replace("NA,", "\n,\n   \nNA,") + ",\n\n",
    "title": "Results by player, week 1\n\n" + CLEAN,
    "title that names the columns": "player score report\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + SEMICOLONS,
    "decimal commas": SEMICOLONS,
    "grouped decimal commas": SEMICOLONS.replace("1200", "1.200"),
    "no-break spaces": SEMICOLONS.replace("1200", "1\u00a0200"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "tabs": SEMICOLONS.replace(";", "\t").replace("0,5", "0.5"),
    "header in capitals": CLEAN.replace("player,score", " PLAYER , Score"),
    "padding": 'player, score\n 007 , 1200.5\n   "Doe, J", \u22123\nNA, 0\n1e5, 7\n',
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "short rows": CLEAN.replace("score", "score,note"),
    "aligned with spaces": 'player   score\n007      1200.5\n"Doe, J" -3\nNA       0\n1e5      7\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_a_delimited_file_reads_the_same_in_every_form(read_rows, form):
    assert read_rows(FORMS[form]) == ROWS


@pytest.mark.parametrize(
    "text",
    [
        JSON_LINES,
        "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"),
        JSON_LINES.replace('"score": 7', '"Score": "7"').replace('"player"', '"Player"'),
        "[" + JSON_LINES.strip().replace("\n", ",\n") + "]",
    ],
)
def test_json_reads_the_same_in_every_form(read_rows, text):
    assert read_rows(text, "scores.JSONL") == ROWS


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_format_is_read_from_a_stream(read_rows, tmp_path, pack):
    duckdb.sql(f"COPY (FROM (VALUES {str(ROWS)[1:-1]}) t(player, score)) TO '{tmp_path}/p.parquet'")
    for content in (CLEAN.encode(), JSON_LINES.encode(), (tmp_path / "p.parquet").read_bytes()):
        assert read_rows(io.BytesIO(pack(content))) == ROWS


def test_parquet_types_become_ids_seconds_and_times(read_rows, tmp_path):
    path = tmp_path / "p.parquet"
    columns = "12::DOUBLE AS player, INTERVAL 90 SECOND AS score, TIMESTAMPTZ '2024-01-01 01:00:00+01' AS t"
    duckdb.sql(f"COPY (SELECT {columns}) TO '{path}'")
    assert read_rows(path, time="T", select="player, score, time_us") == [("12", 90, 1704067200_000000)]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("#a 1\n'b' 2\n", {}),
        ("who,points\n#a,1\n'b',2\n", {}),
        ("A title\nwho;points\n#a;1\n'b';2\n", {}),
        ("who,2024\n#a,1\n'b',2\n", {"header": True}),
        ("Season,2024\n#a,1\n'b',2\n", {"skip": 1}),
        ("#a;1,0\n'b';2,0\n", {"delimiter": "semicolon"}),
    ],
)
def test_columns_go_by_position_with_or_without_a_header(read_rows, text, options):
    assert read_rows(text, "scores.txt", player=1, score="2", **options) == [("#a", 1), ("'b'", 2)]


def test_a_name_of_digits_is_a_name_and_exact_case_comes_first(read_rows):
    assert read_rows("id,ID,1\na,b,5\n", player="ID", score="1") == [("b", 5)]


POSITIONS = {"player": 1, "score": 2}


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a;1,5\nb;2,5\n", POSITIONS, "delimiter='semicolon'"),
        ("who,round1\na,5\n", POSITIONS, "line 1: cannot tell whether .* header=True"),
        ("player,2024\na,5\n", POSITIONS, "header=False"),
        ("player,score\na,1\nb,2\nTotal,3\n", {}, "line 4: 'Total' .* totals='drop'"),
        ("player,score\na,1\nb,1,234\nc,1,234\n", {}, "line 3: '234' lies beyond"),
        ('player,score\na,1\n"b,2\nc,3\n', {}, "line 3: a quoted cell .* quote=''"),
        ("player,score\nZoe,1\nZoë,2\n".encode("cp1252"), {}, "line 3: .* `encoding`"),
        ("name,points\na,1\n", {"score": "points"}, "no column 'player' for `player`.* 'name', 'points'"),
        ("player,score,score\na,1,2\n", {}, "columns 2 and 3 are all named 'score'"),
        ("a,1\n", {"player": 1, "score": 3}, "no column '3' for `score`"),
        ("player,score\na,\n", {}, "no row has a score"),
        ("", {}, "is empty"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {}, "gzip data is damaged"),
        (b"PK\x03\x04....", {}, "workbook"),
        (b"PAR1 cut short", {"format": "parquet"}, "not a whole, readable Parquet"),
        (JSON_LINES + '\n{"player": \n', {"format": "jsonl"}, "line 6: this is not one JSON"),
        (JSON_LINES + "[1, 2]\n", {"format": "jsonl"}, "line 5, column 'player'"),
        ('{"player": {"a": 1}, "score": 1}', {"format": "jsonl"}, "line 1, column 'player': .* no id"),
    ],
)
def test_an_ambiguous_or_malformed_file_is_refused_with_its_cause(read_rows, text, options, expected):
    with pytest.raises(ValueError, match=expected):
        read_rows(text, **options)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("player,score\nZoë,2\n".encode("cp1252"), {"encoding": "cp1252"}, "Zoë"),
        ("player\tscore\r\nZoë\t2\r\n".encode("utf-16"), {"encoding": "utf-16"}, "Zoë"),
        ('player\tscore\n"Big" Al\t2\n', {"quote": ""}, '"Big" Al'),
        ('player,score\n"a\\"b",2\n', {"escape": "\\"}, 'a"b'),
        ("player,score\na,2\nTotal,2\n,\n", {"footer": 1}, "a"),
        ("player,score\nTotal,2\n", {"footer": 0}, "Total"),
        ("player,score\na,2\nb,dnf\nc,-1\n", {"missing": ["DNF", "-1"]}, "a"),
    ],
)
def test_the_flag_that_a_refusal_names_resolves_it(read_rows, text, options, expected):
    assert read_rows(text, **options) == [(expected, 2)]


def test_a_key_that_first_appears_late_is_found(read_rows):
    text = '{"player": "a"}\n' * 1500 + '{"player": 7, "score": 1}\n'
    assert read_rows(text, "scores.jsonl") == [("7", 1)]


def test_a_name_that_exists_is_no_pattern(read_rows, get_error_message, save_file, tmp_path):
    save_file("player,score\nother,1\n", "a1.csv")
    assert read_rows(CLEAN, "a[1].csv") == ROWS
    assert "No such file" in get_error_message(tmp_path / "*.tsv")


def test_the_fingerprint_follows_content_and_columns_but_not_compression(save_file):
    def compute_fingerprint(content, name, **options):
        with stage(save_file(content, name), FileSpec(**options)) as staged:
            return staged.fingerprint

    text = "player,score,other\na,1,2\n"
    same = compute_fingerprint(text, "a.csv")
    assert compute_fingerprint(gzip.compress(text.encode()), "b.csv.gz", player=1, score="SCORE") == same
    assert compute_fingerprint(text, "a.csv", score="other") != same
    assert compute_fingerprint(text.replace("a,1", "a,3"), "a.csv") != same


def test_the_scratch_directory_of_a_killed_run_is_removed_and_a_live_one_is_not(
    read_rows, save_file, tmp_path, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with stage(save_file(CLEAN), FileSpec()) as live:
        exit_script = "import os, cutline.formats.workspace as w\nwith w.open_workspace(): os._exit(0)"
        subprocess.run([sys.executable, "-c", exit_script], check=True)
        assert len(list(tmp_path.glob("cutline-files-*"))) == 2
        read_rows(CLEAN)
        assert list(tmp_path.glob("cutline-files-*")) == [live.space.directory]
    assert not list(tmp_path.glob("cutline-files-*"))
