"""Segments from files and on the command line."""

import duckdb
import pytest

from cutline import InvalidInput
from cutline.files import export_file, import_file
from support import public_data
from support.boards import IDS, make_cli_runner
from support.segments import assert_segments_match, get_segment_values


@pytest.fixture
def run_cli(db, default_url, prefix):
    return make_cli_runner(default_url, prefix)


def test_the_commands_write_read_and_move(run_cli, tmp_path):
    run_cli("create", "arena", "--segments", "country,age", "--segment-exact", 5)
    for player, score, country in [("ada", 30, "DE"), ("bo", 20, "DE"), ("cy", 25, "a=b")]:
        run_cli("submit", "arena", player, score, "--segment", f"country={country}", "--segment", "age=20")
    assert [row["player"] for row in run_cli("top", "arena", "--segment", "country=DE", "--json")] == [
        "ada",
        "bo",
    ]
    assert "in country=DE: rank 2 of 2" in run_cli("rank", "arena", "bo", "--segments").stdout
    assert (
        "country=DE has no player 'cy'"
        in run_cli("rank", "arena", "cy", "--segment", "country=DE", status=1).stderr
    )
    run_cli("move", "arena", "bo", "country=a=b", "age=")
    assert run_cli("segments", "arena", "country", "--json") == {"a=b": 2, "DE": 1}
    assert run_cli("segments", "arena", "age", "--json") == {"20": 2}
    assert run_cli("export", "arena", "--segment", "country=a=b").stdout.splitlines()[2].endswith("Z,a=b,")
    pair = run_cli("compare", "arena", "--segment", "country=DE", "--segment", "country=a=b", "--json")
    assert [(x["label"], x["total"]) for x in pair] == [("arena country=DE", 1), ("arena country=a=b", 2)]
    assert [x["total"] for x in run_cli("compare", "arena", "--segment", "country=DE", "--json")] == [3, 1]
    run_cli("stats", "arena", "--by", "country", "--plot", tmp_path / "by.svg")
    assert "arena by country" in (tmp_path / "by.svg").read_text()
    run_cli("top", "arena", "--segment", "country=DE", "--segment", "age=20", status=2)
    run_cli("stats", "arena", "--segment", "country=DE", "--segment", "age=20", status=2)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_an_export_gives_every_value_back(db, tmp_path, suffix):
    board = db.create_board("arena", segments=["country", "age"])
    for score, value in enumerate([*IDS, "NA", "25.0", None]):
        board.submit(f"p{score}", score, segments={"country": value, "age": score % 2})
    export_file(board, path := tmp_path / f"all.{suffix}")
    import_file(db, "again", path, segments=["country", "age"])
    assert_segments_match(db.board("again"), get_segment_values(board))


@pytest.mark.parametrize("options", [{}, {"shards": 3}, {"journal": True}, {"periods": ["all", "monthly"]}])
def test_a_player_ends_up_with_their_last_value_on_every_path(db, save_file, options):
    rows = [f"p{n % 700},{n % 97},{'ABC'[n % 3] if n % 5 else ''},{n % 2}" for n in range(2000)]
    file, values = save_file("\n".join(["player,score,land,age", *rows])), {}
    for player, _, country, age in (row.split(",") for row in rows):
        values[player] = values.get(player, {}) | {"age": age} | ({"country": country} if country else {})
    given = {"keep": "sum", "segment_exact": 2, "segments": ["age", "unused", "country"], **options}
    import_file(db, "arena", file, options=given, segments={"country": "land", "age": 4})
    assert_segments_match(db.board("arena"), values)
    assert db.board("arena").audit().ok


def test_numbers_from_a_data_frame_are_the_values_that_were_meant(db, tmp_path):
    frame = (
        "SELECT * FROM (VALUES ('a', 1, 25.0::DOUBLE), ('b', 2, NULL), ('c', 3, 2.5)) t(player, score, age)"
    )
    for suffix in ("parquet", "json"):
        duckdb.execute(f"COPY ({frame}) TO '{tmp_path}/f.{suffix}'")
        import_file(db, suffix, tmp_path / f"f.{suffix}", segments="age")
        assert db.board(suffix).segment_counts("age") == {"25": 1, "2.5": 1}


def test_a_file_that_does_not_fit_is_refused_before_any_write(db, save_file):
    db.create_board("arena", segments="club").submit("ada", 1, segments={"club": "old"})
    many = save_file("player,score,club\n" + "".join(f"p{n},1,c{n}\n" for n in range(10_000)))
    with pytest.raises(InvalidInput, match=r"line 10001, column 'club'.*'c9999' is past the 10,000 values"):
        import_file(db, "arena", many, segments="club")
    with pytest.raises(InvalidInput, match="no dimension 'team'"):
        import_file(db, "arena", many, segments={"team": "club"})
    with pytest.raises(InvalidInput, match=r"line 2, column 'club'.*256 bytes"):
        import_file(db, "new", save_file(f"player,score,club\nbo,1,{'x' * 257}\n"), segments="club")
    assert (db.boards(), db.board("arena").count()) == (["arena"], 1)


@public_data.requires_public_data
def test_home_runs_by_league_and_by_team_agree_with_sql(db, run_cli):
    file = public_data.DATA_DIRECTORY / "baseball-batting.csv.gz"
    columns = [
        "--player",
        "playerID",
        "--score",
        "HR",
        "--segment",
        "league=lgID",
        "--segment",
        "team=teamID",
    ]
    run_cli("import", file, "--board", "hr", "--keep", "sum", *columns)
    sql, board = duckdb.connect(), db.board("hr")
    sql.execute(f"CREATE TABLE rows AS FROM read_csv('{file}', all_varchar = true)")
    for dimension, column in [("league", "lgID"), ("team", "teamID")]:
        truth = sql.execute(
            "SELECT value, count(*), quantile_disc(runs, [0.5, 0.9, 1]), "
            "list(runs ORDER BY runs DESC)[:100] FROM "
            f"(SELECT arg_max({column}, rowid) AS value, sum(HR::INT) AS runs FROM rows WHERE HR IS NOT NULL "
            "GROUP BY playerID) GROUP BY value ORDER BY count(*) DESC, value"
        ).fetchall()
        found = run_cli("stats", "hr", "--by", dimension, "--quantiles", "0.5,0.9,1", "--json")
        assert [(x["value"], x["total"]) for x in found] == [row[:2] for row in truth]
        for entry, (value, _, quantiles, best) in zip(found, truth, strict=True):
            assert [row["score"] for row in entry["quantiles"]] == quantiles
            assert [row.score for row in board.segment(dimension, value).top(100)] == best
    frame = board.breakdown("league").to_pandas().set_index("value")
    assert (frame.loc["NL", "max"], frame.loc["AL", "max"], frame["players"].sum()) == (762, 755, 19_898)
