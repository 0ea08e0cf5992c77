"""Repeated requests, late events, and reads that follow a write."""

from datetime import datetime
from itertools import permutations

import pytest

from cutline import Entry
from support.servers.api import ApiServer, assert_problem

KEYED = {"Idempotency-Key": "upload-1"}


def build_batch(*pairs):
    return {"scores": [{"player": player, "score": score} for player, score in pairs]}


def read_totals(board):
    return {entry.player: entry.score for entry in board.entries()}


def test_a_batch_that_is_resent_in_another_shape_counts_once(api, name, path):
    board = api.db.create_board(name, keep="sum", max_gain=50)
    first = [("a", 900), ("a", 1), ("b", 2), ("a", 1), ("a", 4)]
    assert (
        api.http.post(f"{path}/scores/batch", json=build_batch(*first), headers=KEYED).json()["applied"] == 4
    )
    for again in (first[1:], first[:0:-1], first[2:3]):
        reply = api.http.post(f"{path}/scores/batch", json=build_batch(*again), headers=KEYED)
        assert reply.json() == {"applied": len(again)} and read_totals(board) == {"a": 6, "b": 2}
    altered = api.http.post(f"{path}/scores/batch", json=build_batch(("b", 3)), headers=KEYED)
    assert_problem(altered, 409, "conflict", "scores[0]")
    api.http.post(
        f"{path}/scores/batch", json=build_batch(("a", 9), *first[1:]), headers=KEYED
    ).raise_for_status()
    assert read_totals(board) == {"a": 15, "b": 2}


@pytest.mark.parametrize("period", [None, "all"])
@pytest.mark.parametrize("at", [None, "2025-03-05T00:00:00Z"])
def test_one_key_counts_once_across_routes_and_library_calls(api, name, path, at, period):
    board, key = api.db.create_board(name, keep="sum", periods=["all", "yearly"]), KEYED["Idempotency-Key"]
    view, event_time = board.period(period) if period else board, at and datetime.fromisoformat(at)

    def post_json(route, body, headers=None):
        parameters = {"period": period} if period else {}
        api.http.post(f"{path}/{route}", json=body, headers=headers, params=parameters).raise_for_status()

    senders = [
        lambda row: post_json("scores", row, KEYED),
        lambda row: post_json("scores/batch", {"scores": [row]}, KEYED),
        lambda row: post_json("scores/batch", {"scores": [row | {"idempotency_key": key}]}),
        lambda row: view.submit(row["player"], 5, at=event_time, idempotency_key=key),
        lambda row: view.submit_many([Entry(row["player"], 5, event_time, idempotency_key=key)]),
    ]
    for index, pair in enumerate(permutations(senders, 2)):
        for send in pair:
            send({"player": f"p{index}", "score": 5, "at": at})
    assert read_totals(board) == {f"p{index}": 5 for index in range(20)}


def test_a_single_write_matches_one_row_of_a_larger_batch(api, name, path):
    board = api.db.create_board(name, keep="sum")

    def make_row(player, score, day):
        return {"player": player, "score": score, "at": f"2025-03-0{day}T00:00:00Z"}

    def post_json(route, body):
        return api.http.post(f"{path}/{route}", json=body, headers=KEYED)

    batch = {"scores": [make_row("a", 7, 1), make_row("a", 5, 2), make_row("a", 5, 2), make_row("b", 1, 1)]}
    post_json("scores", make_row("a", 5, 2)).raise_for_status()
    for _ in range(2):
        post_json("scores/batch", batch).raise_for_status()
        assert post_json("scores", make_row("a", 7, 1)).json()["replayed"]
    assert_problem(post_json("scores", make_row("b", 2, 1)), 409, "conflict")
    # The stored single write has no event time, so it could be either of these two rows.
    post_json("scores", make_row("c", 5, 2)).raise_for_status()
    ambiguous = post_json("scores/batch", {"scores": [make_row("c", 5, 1), make_row("c", 5, 2)]})
    assert assert_problem(ambiguous, 409, "conflict", "scores[0]")["applied"] == 0
    for days in ((1, 2), (2, 1), (2,)):
        post_json("scores/batch", {"scores": [make_row("d", 5, day) for day in days]}).raise_for_status()
    assert read_totals(board) == {"a": 17, "b": 1, "c": 5, "d": 10}


def test_a_late_event_names_the_closed_period(api, name, path):
    api.db.create_board(name, periods=["all", "weekly"]).period("2025-W10").close()
    late = {"player": "a", "score": 1, "at": "2025-03-05T00:00:00Z"}
    assert api.http.post(f"{path}/scores", json=late).json()["skipped"] == ["2025-W10"]
    batch = api.http.post(f"{path}/scores/batch", json={"scores": [late]})
    assert batch.json() == {"applied": 1, "skipped": ["2025-W10"]}


@pytest.mark.parametrize(("keep", "score"), [("latest", 0), ("sum", -99)])
def test_the_top_drops_a_leader_who_has_just_fallen(api, name, path, keep, score):
    api.db.create_board(name, keep=keep).submit_many((n, n) for n in range(1, 30))
    for leader in ("29", "28", "27"):
        assert api.http.get(f"{path}/top?n=1").json()[0]["player"] == leader
        api.http.post(f"{path}/scores", json={"player": leader, "score": score})


def test_the_top_of_another_period_shows_a_write_at_once(api, name, path):
    api.db.create_board(name, periods=["all", "monthly"]).period("all").submit_many(
        (n, n) for n in range(9, 40)
    )
    for score in (1, 2, 3):
        api.http.post(f"{path}/scores", json={"player": "new", "score": score})
        assert api.http.get(f"{path}/top?period=monthly").json()[0]["score"] == score


def test_retries_do_not_use_up_the_write_rate(default_url, db, prefix):
    db.create_board("arena", keep="sum")
    with ApiServer("--write-rate", "3/600", "--timeout", 20, redis_url=default_url, prefix=prefix) as api:

        def post_json(route, body, **headers):
            return api.http.post(f"/v1/boards/arena/{route}", json=body, headers=headers).status_code

        one = {"player": "a", "score": 1}
        assert {post_json("scores", one, **KEYED) for _ in range(5)} == {200}
        assert {post_json("scores/batch", {"scores": [one, one, one]}, **KEYED) for _ in range(3)} == {200}
        assert (post_json("scores", one), post_json("scores", one, **KEYED)) == (429, 200)
    assert db.board("arena").standing("a").score == 3
