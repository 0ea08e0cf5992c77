"""The board commands, as a user runs them."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

import cutline
from cutline.cli import COMMANDS, main
from cutline.cli.output import print_standing
from support.servers import wait_until


@pytest.fixture
def env(request, prefix):
    url = request.getfixturevalue(getattr(request, "param", "default_url"))
    return {"CUTLINE_REDIS_URL": url, "CUTLINE_PREFIX": prefix}


@pytest.fixture
def run_cli(env):
    def run_command(*arguments, status=0):
        result = CliRunner().invoke(main, list(arguments), env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments and not status else result

    return run_command


def spawn_cli(env, *arguments, python=()):
    command = [sys.executable, *python, "-m", "cutline", *arguments]
    return subprocess.Popen(
        command, env=os.environ | env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


@pytest.mark.parametrize("env", ["default_url", "cluster_url", "stack_cluster_url"], indirect=True)
@pytest.mark.slow
def test_a_season_runs_from_the_command_line(run_cli):
    season = ("--season", "s1", "2025-01-01T00:00Z", "2025-02-01T00:00Z")
    run_cli("create", "arena", "--keep", "sum", "--periods", "all,daily", *season, "--max-gain", "50")
    for player, score in [("a", "10"), ("b", "-2.5"), ("c", "7"), ("c", "1")]:
        run_cli("submit", "arena", player, score, "--at", "2025-01-05T10:00Z", "--idempotency-key", score)
    assert [(row["player"], row["score"]) for row in run_cli("top", "arena", "--json")] == [
        ("a", 10),
        ("c", 8),
        ("b", -2.5),
    ]
    assert run_cli("rank", "arena", "c", "--period", "s1", "--json")["rank"] == 2
    assert run_cli("percentile", "arena", "-1", "--json")["rank"] == 3
    assert [row["place"] for row in run_cli("among", "arena", "b", "a", "--json")] == [1, 2]
    assert len(run_cli("around", "arena", "a", "-n", "1", "--json")) == 2
    cursor = run_cli("page", "arena", "-n", "2", "--json")["cursor"]
    assert run_cli("page", "arena", f"--cursor={cursor}", "--json")["rows"][0]["player"] == "b"
    assert run_cli("count", "arena", "--low", "0", "--json") == {"value": 2, "low": 2, "high": 2}
    run_cli("close", "arena", "s1")
    assert [p["name"] for p in run_cli("periods", "arena", "--json") if p["closed"]] == ["s1"]
    assert "is closed" in run_cli("submit", "arena", "a", "1", "--period", "s1", status=1).stderr
    assert "expired s1" in run_cli("submit", "arena", "b", "0", "--at", "2025-01-05T00:00Z").stdout
    assert "has not ended" in run_cli("close", "arena", "daily", status=1).stderr
    run_cli("close", "arena", "daily", "--force")
    run_cli("reopen", "arena", "daily")
    assert [p["name"] for p in run_cli("periods", "arena", "--json") if p["closed"]] == ["s1"]
    assert run_cli("ban", "arena", "a", "--json") == {"all": 10, "2025-01-05": 10}
    assert run_cli("bans", "arena", "--json") == ["a"]
    run_cli("unban", "arena", "a")
    assert run_cli("set", "arena", "a", "99", "--period", "all", "--json")["score"] == 99
    assert run_cli("profile", "a", "--set", "name", "A", "--json") == {"name": "A"}
    assert run_cli("top", "arena", "--profiles", "--json")[0]["profile"] == {"name": "A"}
    assert run_cli("erase", "a", "--json") == {"scores": {"arena": {"all": 99, "s1": 10}}, "profile": True}
    run_cli("remove", "arena", "b")
    now = run_cli("configure", "arena", "--max-gain", "none", "--periods", "all,daily,weekly", "--json")
    assert now["max_gain"] is None and len(now["periods"]) == 4
    run_cli("copy", "arena", "wider", "--shards", "3")
    run_cli("drop", "arena", "--yes")
    assert run_cli("boards", "--json") == ["wider"] and run_cli("audit", "wider", "--repair", "--json")["ok"]
    assert run_cli("count", "wider").stdout == "1\n" and "steps" in run_cli("promoter", "--once").stdout


@pytest.mark.parametrize("env", ["cluster_url", "stack_cluster_url"], indirect=True)
@pytest.mark.slow
def test_files_and_distributions_work_on_a_cluster(run_cli, tmp_path):
    rows, exported = tmp_path / "rows.csv", tmp_path / "exported.csv"
    rows.write_text("id,points\n" + "".join(f"p{n},{n}\n" for n in range(3000)))
    run_cli("create", "arena", "--exact", "10")
    run_cli("import", str(rows), "--board", "arena", "--player", "id", "--score", "points")
    run_cli("export", "arena", str(exported))
    assert len(exported.read_text().splitlines()) == 3001
    assert "3,000" in run_cli("stats", "arena").stdout
    assert run_cli("compare", "arena", "arena", "--json")
    assert len({finding["server"] for finding in run_cli("doctor", "--json")} - {None}) == 3


def test_errors_are_one_line_with_a_status(run_cli):
    run_cli("create", "arena")
    assert run_cli("top", "nowhere", status=1).stderr == "Error: there is no board named 'nowhere'\n"
    assert "no player 'x'" in run_cli("rank", "arena", "x", status=1).stderr
    assert "2^53" in run_cli("submit", "arena", "x", "9007199254740993", status=2).stderr
    assert "NaN" in run_cli("submit", "arena", "x", "nan", status=2).stderr
    assert "no time zone" in run_cli("submit", "arena", "x", "1", "--at", "2025-01-01", status=2).stderr


def test_a_mistyped_option_never_becomes_a_player(run_cli):
    run_cli("create", "arena")
    for player in ("--jsno", "-hal"):
        assert "No such option" in run_cli("submit", "arena", player, "5", status=2).stderr
    run_cli("submit", "arena", "--", "-hal", "-5")
    run_cli("submit", "arena", "-7", "-.5e1")
    assert [(row["player"], row["score"]) for row in run_cli("top", "arena", "--json")] == [
        ("-hal", -5),
        ("-7", -5),
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("submit arena a 1e999999999", "too large"),
        ("submit arena a 9007199254740992.5", "too large"),
        ("submit arena a 1 --at yesterday", "ISO 8601"),
        ("create arena --exact lots", "not a whole number"),
        ("promoter --once --interval nan", "not a finite number"),
        ("journal drain --interval nan", "not a finite number"),
    ],
)
def test_a_bad_argument_is_named(run_cli, arguments, cause):
    assert cause in run_cli(*arguments.split(), status=2).stderr


def test_an_untracked_board_does_not_deny_a_player_that_it_counts(run_cli, db):
    db.create_board("runs", track=False, exact=1).submit_many((i, i) for i in range(20))
    assert "untracked" in run_cli("rank", "runs", "3", status=1).stderr
    assert "--previous" in run_cli("remove", "runs", "3", status=1).stderr
    run_cli("remove", "runs", "3", "--previous", "3")
    assert run_cli("count", "runs", "--json") == 19


def test_adding_a_period_leaves_the_reported_one_first(run_cli, db):
    always = cutline.Season("s1", datetime(2020, 1, 1, tzinfo=UTC), datetime(2999, 1, 1, tzinfo=UTC))
    db.create_board("arena", periods=[always, "daily"])
    run_cli("configure", "arena", "--season", "s0", "2019-01-01T00:00Z", "2020-01-01T00:00Z")
    run_cli("configure", "arena", "--periods", "daily,weekly")
    assert run_cli("submit", "arena", "a", "1", "--json")["period"] == "s1"


def test_one_period_can_be_inspected_and_dropped(run_cli):
    run_cli("create", "arena", "--periods", "all,daily")
    run_cli("submit", "arena", "a", "1", "--at", "2025-01-05T10:00Z")
    assert "period 2025-01-05: 1 player" in run_cli("info", "arena", "--period", "2025-01-05").stdout
    run_cli("drop", "arena", "--period", "2025-01-05", status=1)
    run_cli("drop", "arena", "--period", "2025-01-05", "--yes")
    assert [period["name"] for period in run_cli("periods", "arena", "--json")] == ["all"]
    assert run_cli("info", "arena", "--json")["players"] == 1


def test_printed_bounds_still_hold(db, capsys):
    ranks, percents = (2, False, 1, 3), (12.345, 12.339, 12.351, 99.999)
    print_standing(
        db.create_board("arena"), cutline.Standing("a", 1, 9, *ranks, *percents, None, "all"), False
    )
    assert "(from 12.33% to 12.36%), percentile 99.99" in capsys.readouterr().out


def test_an_id_cannot_emit_terminal_escapes(run_cli):
    run_cli("create", "arena")
    output = run_cli("submit", "arena", "a\x1b[2J\nb", "1").stdout + run_cli("top", "arena").stdout
    assert output.count(r"a\x1b[2J\nb") == 2


def test_a_write_prints_its_server_without_the_password(run_cli, restricted_url):
    output = run_cli("create", "arena", "--redis", restricted_url).stderr
    assert output.startswith("Writing to redis://127.0.0.1:") and "secret" not in output
    assert run_cli("boards", "--redis", restricted_url).stderr == ""


def test_every_command_has_help(run_cli):
    assert all("Usage:" in run_cli(name, "--help").stdout for name in COMMANDS)


def test_a_read_imports_no_large_library(db, env):
    db.create_board("arena").submit("a", 1)
    out, imports = spawn_cli(env, "rank", "arena", "a", python=["-X", "importtime"]).communicate(timeout=60)
    assert "rank 1 of 1 (exact)" in out
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "redis" in loaded and not loaded & {"numpy", "duckdb", "rich", "rattler"}


def test_the_promoter_runs_until_it_is_signalled(db, env):
    board = db.create_board("arena", exact=2)
    board.submit_many((i, i) for i in range(500))
    board.configure(exact=100)
    with spawn_cli(env, "promoter", "--interval", "0.05") as promoter:
        try:
            wait_until(lambda: board.standing(400).exact)
        finally:
            promoter.terminate()
        assert promoter.wait(30) == 0
