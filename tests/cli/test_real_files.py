"""The flags that import errors suggest, and a board of durations."""

import json

import pytest
from click.testing import CliRunner

from cutline.cli import main


@pytest.fixture
def run_cli(db, default_url, prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_command(line, status=0):
        env = {"CUTLINE_REDIS_URL": default_url, "CUTLINE_PREFIX": prefix}
        result = CliRunner().invoke(main, line.split(), env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in line else result.stderr if status else result.stdout

    return run_command


def test_each_refusal_names_a_flag_that_resolves_it(run_cli, save_file):
    save_file("player,score,cup\n101.0,1:00,a\nbo,+5.5,a\ncy,E,a\ndi,1 Lap,a\ned,9,b\nTotal,1,a\n", "a.csv")
    line = "import a.csv --board race --order low --where cup=a"
    for advice, flag in [
        ("--gaps", ""),
        ("--totals drop", ""),
        ("--ids whole", ""),
        ("--value WORD=0", "--value E=2:00"),
        ("--skip-bad", "--skip-bad bad.csv"),
    ]:
        assert advice in run_cli(line, status=1)
        line += f" {flag or advice}"
    report = run_cli(f"{line} --json")
    assert [report[name] for name in ("rows_applied", "rows_bad", "rows_filtered")] == [3, 1, 1]
    assert [(row["player"], row["score"]) for row in run_cli("top race --json")] == [
        ("101", 60),
        ("bo", 65.5),
        ("cy", 120),
    ]


def test_a_board_of_durations_shows_them_so(run_cli, save_file):
    save_file("player,score\nada,58:30\n", "a.csv"), save_file("player,score\nbo,2:09:01.5\n", "b.csv")
    run_cli("import a.csv b.csv --board race --order low")
    assert (
        "score 1:00:00" in run_cli("submit race cy 1:00:00")
        and run_cli("rank race ada --json")["score"] == 3510
    )
    assert "2:09:01.5" in run_cli("top race") and "58:29.9 or less" in run_cli("next-badge race cy")
    stats = run_cli("stats race --save race.snap")
    assert "58:30" in stats and "3,510" not in stats and "58:30" in run_cli("stats race.snap")
    run_cli("configure race --no-durations")
    assert "3510" in run_cli("top race")
