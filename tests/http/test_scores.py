from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from support.servers.api import assert_problem

IDS = [
    "a/b",
    "/",
    "a//b/",
    "é😀",
    "%2F",
    "a b+c",
    "a?b#c&d=e",
    "007",
    "null",
    "a\nb",
    "\0",
    "../x",
    "é" * 128,
]


def test_a_standing_includes_the_last_write(api, name, path):
    api.db.create_board(name, keep="sum", exact=2).submit_many([("x", 50), ("y", 60), ("z", 70)])
    for total, rank in ((40, 4), (80, 1)):
        written = api.http.post(f"{path}/scores", json={"player": "ada", "score": 40}).json()
        assert (written["score"], written["rank"], written["total"]) == (total, rank, 4)
        assert api.http.get(f"{path}/players/ada").json().items() < written.items()


@pytest.mark.parametrize("player", IDS)
def test_any_legal_id_works_in_a_path_and_in_a_query(single_api, name, path, player):
    http, player_path = single_api.http, f"{path}/players/{quote(player, safe='')}"
    board = single_api.db.create_board(name)
    assert http.put(player_path, json={"score": 5}).json()["player"] == player
    assert board.standing(player).score == 5
    assert http.get(player_path).json()["player"] == player
    assert http.get(f"{path}/standing", params={"player": player}).json()["player"] == player
    assert http.delete(player_path).status_code == 204
    assert board.count() == 0


@pytest.mark.parametrize("player", [".", ".."])
def test_ids_that_clients_rewrite_in_a_path_work_in_a_query(single_api, name, path, player):
    http, query = single_api.http, {"player": player}
    single_api.db.create_board(name)
    http.put(f"{path}/standing", params=query, json={"score": 5})
    assert http.get(f"{path}/standing", params=query).json()["player"] == player
    assert http.delete(f"{path}/standing", params=query).status_code == 204
    assert_problem(http.delete(f"{path}/standing", params=query), 404, "player_not_found", "player")


def test_a_put_ignores_keep(api, name, path):
    api.db.create_board(name).submit("ada", 900)
    assert api.http.post(f"{path}/scores", json={"player": "ada", "score": 5}).json()["score"] == 900
    assert api.http.put(f"{path}/players/ada", json={"score": 5}).json()["score"] == 5


def test_large_integer_scores_read_back_exactly(single_api, name, path):
    single_api.db.create_board(name)
    assert '"score":9007199254740992,' in single_api.http.put(f"{path}/players/1", json={"score": 2**53}).text


def test_an_integer_may_be_written_with_a_point(single_api, path):
    assert single_api.http.put(path, json={"exact": 50.0}).json()["options"]["exact"] == 50
    for player in (7.0, 76561198000000001):
        reply = single_api.http.post(f"{path}/scores", json={"player": player, "score": 2.0})
        assert reply.json()["player"] == str(int(player))


def test_a_repeat_with_the_same_idempotency_key_counts_once(api, name, path):
    board = api.db.create_board(name, keep="sum")
    row = {"player": "ada", "score": 5}
    for key in ("k1", "k1", "k2"):
        api.http.post(f"{path}/scores", json=row, headers={"Idempotency-Key": key}).raise_for_status()
    for key in ("k1", "k1"):
        reply = api.http.post(
            f"{path}/scores/batch", json={"scores": [row, row]}, headers={"Idempotency-Key": key}
        )
        assert reply.json() == {"applied": 2}
    assert board.standing("ada").score == 15
    other = api.http.post(f"{path}/scores", json=row | {"score": 6}, headers={"Idempotency-Key": "k1"})
    assert_problem(other, 409, "conflict")


def test_concurrent_writes_are_each_applied_once_and_see_themselves(api, name, path):
    api.db.create_board(name, keep="sum")
    with ThreadPoolExecutor(16) as pool:
        replies = pool.map(
            lambda _: api.http.post(f"{path}/scores", json={"player": 7, "score": 1}), range(64)
        )
        returned_scores = sorted(reply.json()["score"] for reply in replies)
    assert all(score >= min_score for min_score, score in enumerate(returned_scores, 1))
    assert api.db.board(name).standing("7").score == 64


def test_event_time_picks_the_period(api, name, path):
    api.db.create_board(name, periods=["all", "daily"], timezone="America/New_York")
    api.http.post(f"{path}/scores", json={"player": "ada", "score": 5, "at": "2025-03-10T03:30:00Z"})
    assert api.http.get(f"{path}/players/ada?period=2025-03-09").json()["period"] == "2025-03-09"
    assert_problem(api.http.get(f"{path}/players/ada?period=2025-03-10"), 404, "player_not_found", "player")
    assert api.http.delete(f"{path}/players/ada?period=2025-03-09").status_code == 204
    assert api.http.get(f"{path}/players/ada").json()["score"] == 5


def test_tiebreak_and_previous_reach_the_board(single_api, name, path):
    board = single_api.db.create_board(name, tiebreak="low", track=False, exact=2, keep="latest")
    for player, seconds in (("slow", 50), ("fast", 40)):
        single_api.http.post(f"{path}/scores", json={"player": player, "score": 9, "tiebreak": seconds})
    assert [row.player for row in board.top(2)] == ["fast", "slow"]
    row = {"player": "gone", "score": 1, "tiebreak": 1, "previous": 3}
    assert_problem(single_api.http.post(f"{path}/scores", json=row), 422, "invalid_input", "previous")


def test_a_full_batch_is_applied_in_order(api, name, path):
    board = api.db.create_board(name, keep="latest")
    rows = [{"player": f"p{i % 500}", "score": 1 if i >= 500 else i} for i in range(1000)]
    rows[1]["score"] = 2
    assert api.http.post(f"{path}/scores/batch", json={"scores": rows}).json() == {"applied": 1000}
    assert [(row.player, row.score) for row in board.top(500)] == [(f"p{i}", 1) for i in range(500)]


@pytest.mark.parametrize(
    ("bad_value", "status", "code", "field"),
    [
        ({"player": "b", "score": "1"}, 400, "malformed", "scores[1].score"),
        ({"player": "b"}, 400, "malformed", "scores[1].score"),
        ({"player": "é" * 129, "score": 1}, 422, "invalid_input", "scores[1].player"),
    ],
)
def test_a_malformed_row_refuses_the_whole_batch(single_api, name, path, bad_value, status, code, field):
    board = single_api.db.create_board(name)
    reply = single_api.http.post(
        f"{path}/scores/batch", json={"scores": [{"player": "a", "score": 1}, bad_value]}
    )
    assert_problem(reply, status, code, field)
    assert board.count() == 0


def test_rows_that_the_board_refuses_are_listed_and_stop_no_other(api, name, path):
    board = api.db.create_board(name, max_score=100)
    board.ban("cheat")
    rows = [{"player": p, "score": s} for p, s in (("a", 1), ("cheat", 2), ("b", 101), ("c", 3))]
    document = assert_problem(
        api.http.post(f"{path}/scores/batch", json={"scores": rows}), 409, "player_banned", "scores[1]"
    )
    assert document["applied"] == 2
    assert [(row["index"], row["status"]) for row in document["refused"]] == [(1, 409), (2, 422)]
    assert [row.player for row in board.top()] == ["c", "a"]
