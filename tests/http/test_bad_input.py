import socket

import pytest

from cutline.http import limits
from support.servers.api import assert_problem

JSON = {"content-type": "application/json"}


@pytest.fixture
def http(single_api, name):
    board = single_api.db.create_board(name, max_score=100)
    yield single_api.http
    assert board.count() == 0


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        (b"", 400, "body"),
        (b"[]", 400, "body"),
        (b'{"player": "a", "score": NaN}', 400, "body"),
        (b'{"player": "\xff", "score": 1}', 400, "body"),
        (b'{"player": "\\ud800", "score": 1}', 400, "body"),
        (b'{"player": "a"}', 400, "score"),
        (b'{"player": "", "score": 1}', 400, "player"),
        (b'{"player": true, "score": 1}', 400, "player"),
        (b'{"player": 1.5, "score": 1}', 400, "player"),
        (b'{"player": 7.6561198e16, "score": 1}', 400, "player"),
        (b'{"player": "a", "score": "1"}', 400, "score"),
        (b'{"player": "a", "score": true}', 400, "score"),
        (b'{"player": "a", "score": 1e999}', 400, "score"),
        (b'{"player": "a", "score": -9007199254740993}', 400, "score"),
        (b'{"player": "a", "score": 1, "time": 1}', 400, "time"),
        (b'{"player": "a", "score": 1, "at": "2025-01-01T00:00:00"}', 400, "at"),
        (b'{"player": "a", "score": 1, "at": "9999-12-31T23:59:59-23:00"}', 422, "at"),
        (b'{"player": "a", "score": 1, "at": "0001-01-01T00:00:00+23:00"}', 422, "at"),
        (b'{"player": "a", "score": 101}', 422, "score"),
        (b'{"player": "a", "score": 1, "tiebreak": 1}', 422, "tiebreak"),
    ],
)
def test_a_bad_score_is_refused_by_field(http, path, body, status, field):
    reply = http.post(f"{path}/scores", content=body, headers=JSON)
    assert_problem(reply, status, {400: "malformed", 422: "invalid_input"}[status], field)


@pytest.mark.parametrize(
    ("target", "status", "field"),
    [
        ("top?n=0", 400, "n"),
        ("top?n=null", 400, "n"),
        (f"top?n={limits.MAX_PAGE_ROWS + 1}", 400, "n"),
        (f"page?n={limits.MAX_PAGE_ROWS + 1}", 400, "n"),
        (f"around?player=a&n={limits.MAX_NEIGHBOURS + 1}", 400, "n"),
        (f"distribution?bins={limits.MAX_BINS + 1}", 400, "bins"),
        ("events?n=101", 400, "n"),
        ("top?n=1&n=2", 400, "n"),
        ("top?peroid=daily", 400, "peroid"),
        ("top?board=other", 400, "board"),
        ("percentile", 400, "score"),
        ("percentile?score=nan", 400, "score"),
        ("percentile?score=9007199254740993", 400, "score"),
        ("players/%FF", 400, "player"),
        ("standing?player=%FF", 400, "player"),
        ("page?cursor=%C3%A9", 422, "cursor"),
        ("events?period=weekly", 422, "period"),
    ],
)
def test_a_bad_parameter_is_refused_by_name(http, path, target, status, field):
    assert_problem(
        http.get(f"{path}/{target}"), status, {400: "malformed", 422: "invalid_input"}[status], field
    )


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"timezone": "Mars/Olympus"}, "timezone"),
        ({"max_gain": 5}, "max_gain"),
        (
            {"periods": [{"name": "s", "start": "2025-01-01T00:00:00Z", "end": "9999-12-31T23:00:00-23:00"}]},
            "periods",
        ),
    ],
)
def test_bad_options_create_nothing(single_api, name, path, options, field):
    assert_problem(single_api.http.put(path, json=options), 422, "invalid_input", field)
    assert name not in single_api.db.boards()


@pytest.mark.parametrize("body", [b'{"level": 1e999}', b'{"level": null}', b'{"level": {}}'])
def test_a_bad_profile_is_refused(single_api, name, body):
    assert_problem(
        single_api.http.put(f"/v1/profiles/{name}", content=body, headers=JSON), 400, "malformed", "body"
    )
    assert single_api.db.profile(name) is None


def test_lists_past_their_limits_are_refused(http, path):
    rows = [{"player": "a", "score": 1}] * (limits.MAX_BATCH_ROWS + 1)
    assert_problem(http.post(f"{path}/scores/batch", json={"scores": rows}), 400, "malformed", "scores")
    assert_problem(
        http.post(f"{path}/among", json={"players": ["a"] * (limits.MAX_PLAYERS + 1)}),
        400,
        "malformed",
        "players",
    )


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: %d\r\n\r\n" % (limits.MAX_BODY_BYTES + 1),
        b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n"
        % (limits.MAX_BODY_BYTES + 1, b" " * (limits.MAX_BODY_BYTES + 1)),
    ],
    ids=["declared", "chunked"],
)
def test_a_large_body_is_refused_before_it_ends(single_api, path, rest):
    head = f"POST {path}/scores HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    with socket.create_connection(("127.0.0.1", single_api.port), 60) as client:
        client.sendall(head.encode() + rest)
        assert client.recv(12) == b"HTTP/1.1 413"


def test_a_bad_idempotency_key_is_refused(http, path):
    reply = http.post(
        f"{path}/scores", json={"player": "a", "score": 1}, headers={"Idempotency-Key": "k" * 257}
    )
    assert_problem(reply, 400, "malformed", "Idempotency-Key")


def test_unknown_paths_and_methods_get_problem_documents(http, path):
    assert_problem(http.get("/v2/boards"), 404, "not_found")
    assert_problem(http.get("/static/%2E%2E/app.py"), 404, "not_found")
    reply = http.post(f"{path}/players/a")
    assert_problem(reply, 405, "not_allowed")
    assert set(reply.headers["allow"].split(", ")) == {"GET", "HEAD", "PUT", "DELETE"}


def test_head_and_a_cache_buster_are_accepted(http, path):
    assert http.get(f"{path}/top?_=123").json() == []
    for target in ("top", "events"):
        assert http.head(f"{path}/{target}").status_code == 200


def test_a_body_with_too_many_floats_is_refused_while_it_is_parsed(single_api, path):
    body = '{"players": [%s1]}' % ("1e0," * 200_000)
    refusal = assert_problem(
        single_api.http.post(f"{path}/among", content=body, headers=JSON), 413, "too_large", "body"
    )
    assert "20,000 numbers" in refusal["detail"]
