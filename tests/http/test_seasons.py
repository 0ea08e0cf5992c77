"""A season from its first score to its payout, and the routes that describe it."""

import csv
import io
import json
from datetime import UTC, datetime, timedelta

from cutline import Season
from cutline_sketches import Snapshot
from support.servers.api import assert_problem


def test_a_season_runs_over_http(api, name, path):
    http, cheat = api.http, f"{name}/..é"
    periods = ["all", "weekly", "2d", {"days": 3}, {"name": "reset", "cron": "30 7 * * MON"}]
    options = http.put(path, json={"periods": periods, "retain": {"2d": 30}, "shards": 2}).json()["options"]
    assert options["periods"] == ["all", "weekly", {"days": 2}, *periods[3:]] and options["retain"] == {
        "2d": 30
    }
    assert http.put(path, json=options).status_code == 200
    rows = [{"player": player, "score": n} for n, player in enumerate([*range(1497), "=bo", "ada", cheat])]
    for half in (rows[:750], rows[750:]):
        assert http.post(f"{path}/scores/batch?period=weekly&ago=2", json={"scores": half}).is_success

    assert_problem(http.post(f"{path}/periods/weekly/close"), 409, "conflict")
    closed = http.post(f"{path}/periods/weekly/close?ago=2").json()
    week = {"period": closed["name"]}
    assert (closed["players"], closed["closed"]) == (1500, True)
    assert datetime.fromisoformat(closed["ends"]) - datetime.fromisoformat(closed["starts"]) == timedelta(
        days=7
    )
    assert http.put("/v1/ban", params={"player": cheat}).json() == {"scores": {}}
    assert_problem(http.delete(f"{path}/standing", params=week | {"player": cheat}), 409, "period_closed")
    assert http.delete(f"{path}/standing", params=week | {"player": cheat, "force": True}).status_code == 204

    winners = http.get(f"{path}/export", params=week | {"top_percent": 0.2})
    assert [json.loads(line)["player"] for line in winners.text.splitlines()] == ["ada", "=bo"]
    everyone = list(
        csv.DictReader(io.StringIO(http.get(f"{path}/export", params=week | {"format": "csv"}).text))
    )
    assert [int(row["rank"]) for row in everyone] == list(range(1, 1500)) and everyone[1]["player"] == "'=bo"
    assert (
        http.get(f"{path}/export", headers={"accept": "text/csv"}).text
        == "rank,player,score,top_percent,reached\n"
    )

    refused = assert_problem(http.delete(f"{path}/ban", params={"player": cheat}), 409, "conflict")
    assert "DELETE /v1/bans/{player}" in refused["detail"] and cheat in http.get("/v1/bans").json()
    assert http.delete("/v1/ban", params={"player": cheat}).status_code == 204
    assert http.post(f"{path}/periods/{closed['name']}/reopen").json()["closed"] is False
    assert http.put(f"{path}/bans/ada").json() == {"scores": {closed["name"]: 1498}}
    assert http.get(f"{path}/bans").json() == ["ada"] and http.delete(f"{path}/bans/ada").status_code == 204
    assert (
        http.delete(f"{path}/periods/weekly?ago=2").status_code == 204
        and http.get(path).json()["periods"] == []
    )


def test_an_erasure_reaches_closed_periods_and_the_profile(single_api, name, path):
    board = single_api.db.create_board(name, periods=["yearly"])
    board.period("2020").submit(name, 5)
    board.period("2020").close()
    single_api.db.set_profile(name, {"name": "Ada"})
    assert single_api.http.get(f"{path}/top?period=2020").json()
    erased = single_api.http.delete(f"/v1/players/{name}").json()
    assert erased == {"scores": {name: {"2020": 5}}, "profile": True}
    assert single_api.http.get(f"{path}/top?period=2020").json() == []


def test_the_badge_loop(single_api, name, path):
    http = single_api.http
    single_api.db.create_board(name, exact=3).submit_many((n, 10 * n) for n in range(10))
    assert http.get(f"{path}/next-badge?player=1").json() == {"badge": "Top 50%", "score": 51}
    assert http.get(f"{path}/next-badge?player=9").json() is None
    assert_problem(http.get(f"{path}/next-badge?player=nobody"), 404, "player_not_found", "player")
    replies = [
        http.post(f"{path}/scores", json={"player": 1, "score": 51}, headers={"idempotency-key": "k"}).json()
        for _ in range(2)
    ]
    assert [(x["previous_score"], x["previous_badge"], x["changed"], x["replayed"]) for x in replies] == [
        (10, None, True, False),
        (51, "Top 50%", False, True),
    ]
    assert (
        "GET /v1/boards/{board}/export lists"
        in assert_problem(http.get(f"{path}/top?n=9"), 422, "past_exact_tier", "n")["detail"]
    )


def test_quantiles_a_trend_and_the_snapshot(single_api, name, path):
    http, board = single_api.http, single_api.db.create_board(name, periods=["yearly", "3d"])
    for ago in range(3):
        board.period("yearly", ago).submit_many((n, n + 100 * ago) for n in range(1, 11))
    board.period("3d").submit("ada", 1)
    for query in ("quantiles=0.5,1", "quantiles=0.5&quantiles=1"):
        rows = http.get(f"{path}/distribution?period=yearly&ago=1&{query}").json()["quantiles"]
        assert [(row["quantile"], row["score"]) for row in rows] == [(0.5, 105), (1, 110)]
    assert_problem(http.get(f"{path}/distribution?quantiles=50"), 400, "malformed", "quantiles[0]")
    assert_problem(http.get(f"{path}/top?ago=1"), 422, "invalid_input", "ago")
    trend = http.get(f"{path}/trend?last=2&quantiles=0.5").json()
    assert [(point["total"], point["quantiles"][0]["score"]) for point in trend] == [(10, 105), (10, 5)]
    assert trend[0]["ends"] == trend[1]["starts"] and len(http.get(f"{path}/trend?period=3d").json()) == 1
    assert Snapshot.from_bytes(http.get(f"{path}/snapshot?period=yearly&ago=2").content).quantile(1) == 210


def test_an_idle_worker_counts_back_through_a_season_that_another_client_added(single_api, name, path):
    first, second, third = (
        Season(f"s{n}", datetime(2024, n, 1, tzinfo=UTC), datetime(2024, n + 1, 1, tzinfo=UTC))
        for n in (1, 2, 3)
    )
    board = single_api.db.create_board(name, periods=["all", first, third])
    params = {"period": "s3", "ago": 1}
    assert single_api.http.get(f"{path}/percentile", params=params | {"score": 1}).json()["period"] == "s1"
    board.configure(periods=["all", first, second, third])
    assert single_api.http.get(f"{path}/percentile", params=params | {"score": 1}).json()["period"] == "s2"
