from urllib.parse import quote

import pytest

from support.servers.api import assert_problem

SEASON = {"name": "spring", "start": "2025-03-01T00:00:00Z", "end": "2025-06-01T00:00:00Z"}


def test_a_board_is_created_changed_and_dropped(api, name, path):
    created = api.http.put(path, json={"keep": "sum", "max_score": 9}).json()
    assert (created["name"], created["options"]["keep"], created["info"]["players"]) == (name, "sum", 0)
    assert name in api.http.get("/v1/boards").json()
    assert api.http.put(path, json={"keep": "sum", "max_score": 9}).json() == created
    assert "keep is 'sum'" in assert_problem(api.http.put(path, json={}), 409, "board_exists")["detail"]

    changed = api.http.patch(path, json={"max_score": None, "badges": [2]}).json()["options"]
    assert changed == created["options"] | {"max_score": None, "badges": [2]}
    assert_problem(api.http.patch(path, json={"keep": "best"}), 400, "malformed", "keep")
    api.http.post(f"{path}/scores", json={"player": "a", "score": 10})
    assert api.http.get(path).json()["periods"] == [
        {"name": "all", "players": 1, "closed": False, "starts": None, "ends": None}
    ]

    assert api.http.delete(path).status_code == 204
    for target in ("", "/top", "/players/a"):
        assert_problem(api.http.get(path + target), 404, "board_not_found", "board")


def test_a_name_may_contain_a_slash(single_api, name):
    path = f"/v1/boards/{quote(f'{name}/top é', safe='')}"
    assert single_api.http.put(path, json={}).json()["name"] == f"{name}/top é"
    assert single_api.http.get(f"{path}/top").json() == []


def test_a_board_between_seasons_is_still_described(single_api, path):
    assert single_api.http.put(path, json={"periods": [SEASON]}).json()["info"] is None
    described = single_api.http.get(f"{path}?period=spring").json()
    assert (described["options"]["periods"], described["info"]["period"]) == ([SEASON], "spring")


@pytest.mark.parametrize("route", ["scores", "scores/batch"])
@pytest.mark.parametrize("options", [{}, {"tiebreak": "low"}])
def test_a_board_that_another_client_recreated_is_followed(api, name, path, route, options):
    api.db.create_board(name, shards=2)
    api.http.post(f"{path}/scores", json={"player": "old", "score": 1})
    api.db.drop_board(name)
    board = api.db.create_board(name, shards=2, **options)
    row = {"player": "new", "score": 1, "tiebreak": 3 if options else None}
    api.http.post(f"{path}/{route}", json={"scores": [row]} if "batch" in route else row).raise_for_status()
    assert [row.player for row in board.top()] == ["new"]


def test_a_period_that_another_client_added_is_found(single_api, name, path):
    board = single_api.db.create_board(name)
    assert_problem(single_api.http.get(f"{path}/top?period=daily"), 422, "invalid_input", "period")
    board.configure(periods=["all", "daily"])
    assert single_api.http.get(f"{path}/top?period=daily").json() == []


def test_a_season_that_another_client_started_is_found(single_api, name, path):
    board = single_api.db.create_board(name, periods=[SEASON])
    assert_problem(single_api.http.get(f"{path}/top"), 422, "invalid_input", "period")
    running = {"name": "long", "start": SEASON["end"], "end": "9000-01-01T00:00:00Z"}
    board.configure(periods=[SEASON, running])
    assert single_api.http.get(f"{path}/percentile?score=1").json()["period"] == "long"


def test_a_journal_is_dropped_only_with_discard(single_api, name, path):
    single_api.db.create_board(name, journal=True).submit("a", 1)
    assert_problem(single_api.http.delete(path), 409, "conflict")
    assert single_api.http.delete(f"{path}?discard_journal=true").status_code == 204


def test_a_profile_is_set_read_and_deleted(api, name):
    profile_path = f"/v1/profiles/{name}%2F%C3%A9"
    assert api.http.put(profile_path, json={"name": "Ada", "level": 3}).status_code == 204
    assert api.db.profile(f"{name}/é") == api.http.get(profile_path).json() == {"name": "Ada", "level": "3"}
    assert api.http.delete("/v1/profile", params={"player": f"{name}/é"}).status_code == 204
    assert_problem(api.http.get(profile_path), 404, "profile_not_found", "player")
