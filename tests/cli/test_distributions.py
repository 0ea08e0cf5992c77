"""`cutline stats` and `cutline compare`."""

import json
import os
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

import cutline
from cutline.cli import main
from support import public_data
from support.datasketches_proxy import import_datasketches


@pytest.fixture
def run_cli(default_url, prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, *more, status=0):
        environment = {"CUTLINE_REDIS_URL": default_url, "CUTLINE_PREFIX": prefix}
        process = CliRunner().invoke(main, [*line.split(), *more], env=environment, catch_exceptions=False)
        assert process.exit_code == status, process.output
        return process.stderr if status else process.stdout

    return run


@pytest.fixture
def weekly_board(db):
    """Create a board with the scores 1 to 100 in each of three weeks, raised by 10 a week."""
    board = db.create_board("league", periods=["all", "weekly"])
    monday = datetime(2025, 3, 3, tzinfo=UTC)
    board.submit_many(
        cutline.Entry(n, n + 10 * week, monday + timedelta(weeks=week))
        for week in range(3)
        for n in range(1, 101)
    )
    return board


def test_stats_prints_a_summary_the_sketches_and_a_histogram(run_cli, weekly_board):
    lines = [" ".join(line.split()) for line in run_cli("stats league --period 2025-W10").splitlines()]
    assert lines[:2] == [
        "league 2025-W10: 100 players, high scores win",
        f"Sketches: {', '.join(weekly_board.options.sketches)}",
    ]
    assert {"median 50 exact", "mean 50.5 exact", "Top 5% 97 or more", "5 to 9 5 5.00% " + "█" * 32} <= set(
        lines
    )


def test_stats_gives_json_with_chosen_quantiles_and_edges(run_cli, weekly_board):
    report = json.loads(run_cli("stats league --json --quantiles 0.5 --bins 0,50,200"))
    assert report["quantiles"] == [{"quantile": 0.5, "score": 70, "score_low": 70, "score_high": 70}]
    assert [row["count"] for row in report["histogram"]] == [29, 71]
    assert (report["total"], report["sketches"]) == (100, list(weekly_board.options.sketches))


def test_an_empty_board_has_a_summary(run_cli, db):
    db.create_board("new.snap")
    assert "0 players" in run_cli("stats --board new.snap")
    assert json.loads(run_cli("stats --board new.snap --json"))["mean"] is None


@pytest.mark.slow
def test_stats_writes_files_and_reads_saved_ones_with_no_redis(run_cli, weekly_board, tmp_path):
    datasketches = import_datasketches()
    run_cli("stats league --save a.snap --plot a.svg --kll a.kll --tdigest a.td")
    assert b"<svg" in (tmp_path / "a.svg").read_bytes()
    assert datasketches.kll_doubles_sketch.deserialize((tmp_path / "a.kll").read_bytes()).n == 100
    assert datasketches.tdigest_double.deserialize((tmp_path / "a.td").read_bytes()).get_max_value() == 120
    environment = os.environ | {"CUTLINE_REDIS_URL": "", "CUTLINE_DATA_DIR": str(tmp_path / "data")}
    command = [sys.executable, "-m", "cutline", "stats", "a.snap", "a.snap", "--json"]
    process = subprocess.run(command, env=environment, capture_output=True, check=True)
    assert json.loads(process.stdout)["total"] == 200
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("line", "labels"),
    [
        ("league", ["league 2025-W11", "league 2025-W12"]),
        ("league --period 2025-W12 --period 2025-W10", ["league 2025-W12", "league 2025-W10"]),
        ("league --period weekly --last 9", ["league 2025-W10", "league 2025-W11", "league 2025-W12"]),
        ("league league", ["league #1", "league #2"]),
        ("league --trend --last 1", ["league 2025-W12"]),
    ],
)
def test_compare_picks_periods_and_boards(run_cli, weekly_board, line, labels):
    assert [entry["label"] for entry in json.loads(run_cli(f"compare {line} --json"))] == labels


def test_compare_shows_shifts_and_the_distance_from_a_saved_snapshot(run_cli, weekly_board, tmp_path):
    run_cli("stats league --period 2025-W10 --save old.snap")
    text = " ".join(run_cli("compare old.snap league --quantiles 0.5 --plot a.png").split())
    assert "Kolmogorov-Smirnov distance 0.2 (exact)" in text and "median 50 70 +20 exact" in text
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_a_trend_has_a_line_a_period(run_cli, weekly_board):
    lines = run_cli("compare league --trend --quantiles 0.5,1").splitlines()
    assert [line.split()[-2:] for line in lines[1:]] == [
        ["median", "max"],
        ["50", "100"],
        ["60", "110"],
        ["70", "120"],
    ]


def test_a_saved_label_cannot_emit_terminal_escapes(run_cli, weekly_board):
    weekly_board.snapshot().merge([weekly_board.snapshot()], label="\x1b[2J").save("a.snap")
    for line in ("stats a.snap", "compare a.snap league", "compare a.snap --trend"):
        assert r"\x1b[2J" in run_cli(line)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("stats", 2, "Name a board"),
        ("stats nobody", 1, "no board named 'nobody'"),
        ("stats gone.snap", 1, "cannot read gone.snap"),
        ("stats league --quantiles 99", 1, "from 0 to 1"),
        ("stats league --quantiles half", 2, "--quantiles"),
        ("stats league --bins 0", 1, "bins must be"),
        ("stats league --plot a.gif", 2, ".png or .svg"),
        ("stats league --save a.csv", 2, ".snap"),
        ("stats league --period daily", 1, "no period 'daily'"),
        ("compare league --period 2025-W10", 2, "nothing to compare"),
        ("compare league --period 2025-W10 --last 2", 1, "a run of periods is of one kind"),
        ("compare league --period 2025-W10 --period 2025-W30", 1, "2025-W30 has no players"),
    ],
)
def test_a_bad_command_names_its_cause(run_cli, weekly_board, line, status, message):
    assert message in run_cli(line, status=status)


@public_data.requires_public_data
def test_the_tie_of_batters_with_no_home_run_is_counted_and_shown(run_cli):
    run_cli(
        "import --board hr --player playerID --score HR --keep sum",
        str(public_data.DATA_DIRECTORY / "baseball-batting.csv.gz"),
    )
    report = json.loads(run_cli("stats hr --json"))
    assert (report["total"], report["quantiles"][-1]["score"]) == (19_898, 762)
    assert report["ties"][0] == {"score": 0, "count": 11_797, "count_low": 11_797, "count_high": 11_797}
    assert (report["histogram"][0]["stop"], report["histogram"][0]["count"]) == (1, 11_797)


def test_stats_merges_several_periods(run_cli, weekly_board):
    weeks = [info for info in weekly_board.periods() if "-W" in info.name]
    flags = " ".join(f"--period {info.name}" for info in [*weeks, weeks[0]])
    assert len(weeks) > 1 and f": {sum(info.players for info in weeks):,} players" in run_cli(
        f"stats league {flags}"
    )


def test_the_plot_of_a_trend_has_a_gap_for_each_empty_period(run_cli, db, tmp_path):
    board = db.create_board("days", periods=["daily"])
    for day in (1, 2, 5):
        board.submit("ada", day, at=datetime(2025, 3, day, tzinfo=UTC))
    run_cli("compare", "days", "--trend", "--plot", "a.svg", "--title", "Spring")
    svg_text = (tmp_path / "a.svg").read_text()
    assert re.findall(r"2025-03-0(\d)", svg_text) == list("12345") and "Spring" in svg_text
