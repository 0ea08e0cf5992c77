"""`cutline import` and `cutline export` as subprocesses."""

import csv
import gzip
import io
import json
import os
import sqlite3
import subprocess
import sys

import pytest
import redis

from support import public_data
from support.servers import FaultProxy, wait_until

COMMAND = [sys.executable, "-m", "cutline"]


@pytest.fixture
def environment(default_url, prefix, tmp_path):
    return {**os.environ, "CUTLINE_REDIS_URL": default_url, "CUTLINE_PREFIX": prefix, "TMPDIR": str(tmp_path)}


@pytest.fixture
def run_cli(environment):
    def run(*arguments, stdin=b"", status=0):
        process = subprocess.run(
            [*COMMAND, *map(str, arguments)], input=stdin, env=environment, capture_output=True
        )
        assert process.returncode == status, process.stderr
        return (process.stderr if status else process.stdout).decode()

    return run


@pytest.mark.slow
def test_a_piped_file_is_imported_reported_and_exported(db, run_cli):
    piped = gzip.compress(b"Runner;Time\r\n=a;2:09:01\r\n007;2:01:09,5\r\nc;\r\n")
    flags = ["--board", "b", "--player", "runner", "--score", "time", "--order", "low", "--ties", "shared"]
    output = run_cli("import", "-", *flags, stdin=piped)
    assert "Imported 2 rows" in output
    assert "no score: 1" in output
    assert run_cli("export", "b") == "rank,player,score,top_percent\n1,007,7269.5,50.0\n2,'=a,7741,100.0\n"
    best = json.loads(run_cli("export", "b", "--format", "jsonl", "--top-percent", 50))
    assert best == {"rank": 1, "player": "007", "score": 7269.5, "top_percent": 50}


def test_a_bad_value_is_one_line_of_error_and_nothing_is_written(db, run_cli, save_file):
    error = run_cli("import", save_file("player,score\na,1\nb,oops\n"), "--board", "b", status=1)
    assert "line 3, column 'score': 'oops'" in error.splitlines()[-1]
    assert db.boards() == []


@pytest.mark.parametrize(
    ("text", "flags", "advice"),
    [
        ("player,score\na,1\nb,2\nTotal,3\n", [], "Pass --totals drop to"),
        ("player,2024\na,5\n", ["--player", 1, "--score", 2], "Pass --header or --no-header, and --skip"),
        ('player,score\na,1\n"b,2\nc,3\n', [], "pass --quote ''"),
        ("player,score\na,1\n", ["--tiebreak", "low"], "for --tiebreak-column"),
        ("player,score,t\na,1,2\n", ["--tiebreak-column", "t"], "with --tiebreak high"),
        (
            "player,score\na,1\n",
            ["--max-gain", 5],
            "--max-gain caps what a write adds, so it needs --keep sum",
        ),
        ("player,score\na,1\n", ["--no-track", "--journal"], "cannot go with --no-track"),
    ],
)
@pytest.mark.slow
def test_advice_names_the_commands_flags(run_cli, save_file, text, flags, advice):
    assert advice in run_cli("import", save_file(text), "--board", "b", *flags, status=1)


def test_one_period_is_exported_and_imported(db, run_cli, tmp_path):
    board = db.create_board("b", periods=["all", "monthly"])
    board.period("2024-01").submit("a", 1)
    board.submit("b", 2)
    run_cli("export", "b", tmp_path / "a.parquet", "--period", "2024-01")
    run_cli("import", tmp_path / "a.parquet", "--board", "b", "--period", "2024-02")
    assert [row.player for row in board.period("2024-02").top(5)] == ["a"]
    assert board.count() == 1


def test_a_sorted_set_is_imported(db, run_cli, default_url, prefix):
    with redis.Redis.from_url(default_url) as client:
        client.zadd(f"old-{prefix}", {"a": 1, "b": 2})
        run_cli("import", "--zset", f"old-{prefix}", "--board", "b", "--order", "low")
        client.delete(f"old-{prefix}")
    assert [row.player for row in db.board("b").top(5)] == ["a", "b"]


@pytest.mark.slow
def test_a_killed_import_resumes_and_never_doubles_a_sum(db, run_cli, save_file, environment, default_url):
    path = save_file("player,score\n" + "".join(f"p{n % 10_000},1\n" for n in range(30_000)))
    board = db.create_board("b", keep="sum")
    with FaultProxy(default_url) as proxy:
        # The process waits for a reply that never comes, to a write that was applied.
        proxy.drop_replies(count=1000, matching=b"last_timestamp_us", skip=4, disconnect=False)
        command = [*COMMAND, "import", path, "--board", "b", "--redis", proxy.url]
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(lambda: proxy.dropped)
            finally:
                process.kill()
    assert 0 < board.count() < 10_000
    report = json.loads(run_cli("import", path, "--board", "b", "--json"))
    assert 0 < report["rows_applied_earlier"] == 30_000 - report["rows_applied"]
    assert "--again" in run_cli("import", path, "--board", "b")
    assert [(row.player, row.score) for row in board.export()] == [(f"p{n}", 3) for n in range(10_000)]
    run_cli("import", path, "--board", "b", "--again")
    assert {row.score for row in board.export()} == {6}


@public_data.requires_public_data
@pytest.mark.parametrize(
    ("name", "player", "score", "keep", "players", "unscored", "top"),
    [
        ("baseball-batting.csv.gz", "playerID", "HR", "sum", 19_898, 0, [762, 755, 714]),
        ("marvel-wikia-data.csv.gz", "name", "APPEARANCES", "best", 15_280, 1096, [4043]),
        ("words-ko-50k.txt.gz", 1, 2, "best", 50_000, 0, [39_801]),
    ],
)
def test_public_files_rank_as_sql_ranks_them(db, run_cli, name, player, score, keep, players, unscored, top):
    flags = ["--board", "b", "--player", player, "--score", score, "--keep", keep, "--json"]
    report = json.loads(run_cli("import", public_data.DATA_DIRECTORY / name, *flags))
    assert (report["players"], report["rows_without_score"]) == (players, unscored)
    board = db.board("b")
    assert [row.score for row in board.top(len(top))] == top

    text = io.StringIO(gzip.decompress((public_data.DATA_DIRECTORY / name).read_bytes()).decode(), newline="")
    records = csv.DictReader(text, [1, 2], delimiter=" ") if player == 1 else csv.DictReader(text)
    truth = compute_sql_ranking([(row[player], int(row[score])) for row in records if row[score]], keep)
    standings = board.standings([name for name, *_ in truth])
    for standing, (_, total, rank, top_percent) in zip(standings, truth, strict=True):
        assert standing.score == total
        assert standing.rank_low <= rank <= standing.rank_high
        assert standing.top_percent_low - 1e-9 <= top_percent <= standing.top_percent_high + 1e-9
        assert (standing.exact and standing.rank == rank) or (not standing.exact and rank > 10_000)
    exported = [(row.player, row.score, row.rank) for row in board.export()]
    assert exported == [row[:3] for row in truth]


def compute_sql_ranking(rows, keep):
    """Compute (player, score, rank, top_percent) in SQLite. The first to reach a score wins a tie."""
    totals = {
        "sum": "SELECT player, sum(score) AS score, coalesce(max(rowid) FILTER (WHERE score), min(rowid)) "
        "AS reached FROM events GROUP BY player",
        "best": "SELECT player, score, min(rowid) AS reached FROM (SELECT rowid, *, max(score) OVER "
        "(PARTITION BY player) AS best FROM events) WHERE score = best GROUP BY player",
    }
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE events (player TEXT, score INTEGER)")
    connection.executemany("INSERT INTO events VALUES (?, ?)", rows)
    ranking = connection.execute(
        "SELECT player, score, row_number() OVER (ORDER BY score DESC, reached) AS rank, "
        f"100 * cume_dist() OVER (ORDER BY score DESC) FROM ({totals[keep]}) ORDER BY rank"
    ).fetchall()
    connection.close()
    return ranking


@pytest.mark.slow
def test_an_overlap_names_its_flags_and_an_erased_player_is_reported(db, run_cli):
    run_cli("import", "--board", "b", "--keep", "sum", stdin=b"player,score\nada,5\nbo,7\n")
    db.erase("eve")
    trimmed = b"player,score\nbo,7\ncy,2\neve,9\n"
    message = run_cli("import", "--board", "b", stdin=trimmed, status=1)
    assert (
        "shares 1 row, from line 2" in message and "pass --only-new" in message and "pass --again" in message
    )
    assert "erased players (see --include-erased): 1" in run_cli(
        "import", "--board", "b", "--only-new", stdin=trimmed
    )
    assert {row.player: row.score for row in db.board("b").export()} == {"ada": 5, "bo": 7, "cy": 2}
