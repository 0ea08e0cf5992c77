"""Seasons, the badge loop and bans from the command line."""

import json

import pytest
from click.testing import CliRunner

from cutline import Rolling, Schedule
from cutline.cli import main


@pytest.fixture
def run_cli(db, default_url, prefix):
    def run_command(*arguments, status=0):
        env = {"CUTLINE_REDIS_URL": default_url, "CUTLINE_PREFIX": prefix}
        result = CliRunner().invoke(main, list(arguments), env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return (
            json.loads(result.stdout) if "--json" in arguments else result.stderr if status else result.stdout
        )

    return run_command


def test_periods_are_made_changed_and_removed(run_cli, db):
    create = "create", "raid", "--periods", "hourly,7d", "--schedule", "reset", "30 7 * * MON"
    create += "--retain", "hourly=48,7d=0", "--season", "far", "2090-01-01T00:00Z", "2090-02-01T00:00Z"
    run_cli(*create)
    run_cli("configure", "raid", "--season", "far", "2090-01-01T00:00Z", "2090-03-01T00:00Z")
    assert "from 2090-01-01T00:00Z to 2090-03-01T00:00Z" in run_cli("info", "raid", "--period", "far")
    assert "no season 'near'" in run_cli("configure", "raid", "--remove-season", "near", status=2)
    run_cli("configure", "raid", "--remove-season", "far", "--periods", "hourly,7d,yearly")
    run_cli(*create)
    options = db.board("raid").options
    assert options.periods == ("hourly", Rolling(7), Schedule("reset", "30 7 * * MON"), "yearly")
    assert options.retain == {"hourly": 48, "7d": 0}


def test_an_earlier_period_is_closed_cleaned_and_paid(run_cli, db):
    db.create_board("raid", periods="yearly").period("2019").submit_many((n, n) for n in range(10))
    earlier = "--period", "2020", "--ago", "1"
    assert "--ago needs --period" in run_cli("top", "raid", "--ago", "1", status=2)
    assert run_cli("next-badge", "raid", "0", *earlier) == "Top 50% needs a score of 6 or more\n"
    assert run_cli("submit", "raid", "0", "6", *earlier).endswith(
        "badge: Top 50%\nwas: score 0, badge: none\n"
    )
    assert run_cli("submit", "raid", "0", "6", *earlier, "--json")["changed"] is False
    assert run_cli("next-badge", "raid", "9", *earlier, "--json") is None
    assert "no player 'x'" in run_cli("next-badge", "raid", "x", status=1)
    assert run_cli("close", "raid", "2020", "--ago", "1") == "Closed 2019 of raid\n"
    assert "2019-01-01T00:00Z  2020-01-01T00:00Z  closed" in run_cli("periods", "raid")
    assert run_cli("ban", "--everywhere", "9", "--json") == {} and run_cli("bans", "--json") == ["9"]
    assert "cutline unban --everywhere" in run_cli("unban", "raid", "9", status=1)
    assert "give BOARD and PLAYER" in run_cli("ban", "9", status=2)
    run_cli("remove", "raid", "9", *earlier, "--force")
    assert run_cli("export", "raid", *earlier, "--top-percent", "12").splitlines()[1].startswith("1,8,8,")
    assert run_cli("stats", "raid", *earlier, "--json")["total"] == 9
    assert run_cli("unban", "--everywhere", "9") == "Unbanned 9\n"
