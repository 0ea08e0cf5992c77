"""Reads with `max_age`, and writes that return no standing."""

import pytest

import cutline
from support.servers.api import ApiServer, assert_problem


def test_a_request_can_allow_an_older_answer(api, name, path):
    board = api.db.create_board(name, shards=3, exact=5)
    board.submit_many((n, n) for n in range(100))
    assert api.http.get(f"{path}/players/7?max_age=60").json()["age"] >= 0
    board.submit("new", 1)
    totals = [api.http.get(f"{path}/players/7{query}").json()["total"] for query in ("?max_age=60", "")]
    assert totals == [100, 101]
    written = api.http.post(f"{path}/scores?max_age=60", json={"player": "7", "score": 50}).json()
    assert (written["score"], "age" in written) == (50, True)


@pytest.mark.parametrize("bad_value", ["-1", "nan", "soon"])
def test_a_bad_age_is_named(api, name, path, bad_value):
    api.db.create_board(name)
    assert_problem(api.http.get(f"{path}/players/7?max_age={bad_value}"), 400, "malformed", "max_age")


def test_a_write_can_omit_its_standing(api, name, path):
    board = api.db.create_board(name)
    response = api.http.post(f"{path}/scores?standing=false", json={"player": "ada", "score": 5})
    assert (response.json(), board.standing("ada").score) == ({"applied": 1}, 5)


def test_the_service_can_set_a_default_max_age(default_url, prefix):
    flags = "--max-age", 60, "--gather-ms", 2, "--timeout", 20
    with (
        ApiServer(*flags, redis_url=default_url, prefix=prefix) as api,
        cutline.connect(default_url, prefix=prefix) as db,
    ):
        board = db.create_board("arena", shards=3, exact=5)
        board.submit_many((n, n) for n in range(100))
        assert "age" in api.http.get("/v1/boards/arena/players/7").json()
        board.submit("new", 1)
        assert api.http.get("/v1/boards/arena/players/7?max_age=0").json()["total"] == 101


def test_the_top_is_no_older_than_asked(api, name, path):
    board = api.db.create_board(name)
    for score in range(5):
        board.submit("ada", score)
        assert api.http.get(f"{path}/top?max_age=0").json()[0]["score"] == score
