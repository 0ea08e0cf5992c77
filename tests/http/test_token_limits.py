"""What one player's token may read of segments, and how much of the service it may occupy."""

import socket
import time
from contextlib import ExitStack
from datetime import UTC, datetime

import jwt
import pytest

import cutline
from cutline.http import limits
from support.servers.api import ApiServer, assert_problem
from support.servers.single import wait_until

SECRET, BOARDS = "s" * 32, ["timeless", "periodic"]


def make_headers(player="ada", **claims):
    claims = {"sub": player, "boards": BOARDS, "exp": time.time() + 600} | claims
    return {"authorization": f"Bearer {jwt.encode(claims, jwt.Key.load(SECRET, 'HS256'))}"}


@pytest.fixture(scope="module")
def service(default_url):
    with (
        ApiServer("--timeout", 20, redis_url=default_url, prefix="token-limits", token_secret=SECRET) as api,
        cutline.connect(default_url, prefix="token-limits") as api.db,
    ):
        for name, options in zip(BOARDS, ({}, {"periods": ["all", "yearly"], "shards": 3}), strict=True):
            board = api.db.create_board(name, segments=["age", "country"], **options)
            board.submit("ada", 1, segments={"age": "adult"})
            board.submit("bo", 2, segments={"age": "under-13", "country": "DE"})
        yield api
        assert "Traceback" not in api.log


@pytest.mark.parametrize("board", BOARDS)
@pytest.mark.parametrize(
    ("segment", "claim", "is_allowed"),
    [
        ("age:adult", [], True),
        ("age:under-13", [], False),
        ("age:unused", [], False),
        ("country:DE", [], False),
        ("age:under-13", ["country", "age:senior"], False),
        ("age:under-13", ["age:under-13"], True),
        ("age:under-13", ["age"], True),
    ],
)
def test_every_token_route_checks_its_segment(service, board, segment, claim, is_allowed):
    checked_count = 0
    for template, methods in service.http.get("/openapi.json").json()["paths"].items():
        for method, description in methods.items():
            if {"token": []} not in description["security"]:
                continue
            query = {"segment": segment}
            if any((x["name"], x["in"]) == ("player", "query") for x in description["parameters"]):
                query["player"] = "ada"
            with service.http.stream(
                method,
                template.format(board=board, player="ada"),
                params=query,
                headers=make_headers(segments=claim),
                json={"players": ["ada", "bo"]} if method == "post" else None,
            ) as reply:
                if is_allowed:
                    assert reply.status_code in (200, 404), (method, template)
                else:
                    reply.read()
                    assert_problem(reply, 403, "forbidden", "segment")
            checked_count += 1
    assert checked_count == 9


def test_a_token_receives_no_other_players_segment_values(service):
    for target in ("top", "among?player=bo", "around?player=ada", "standing?player=ada&segments=true"):
        reply = service.http.get(f"/v1/boards/timeless/{target}", headers=make_headers())
        assert "under-13" not in reply.raise_for_status().text


def test_a_players_segments_are_the_current_ones_and_those_of_the_requested_period(service):
    board = service.db.board("periodic")
    board.submit("cy", 3, at=datetime(2020, 6, 1, tzinfo=UTC), segments={"country": "DE"})
    board.period("2020").close()
    board.move("cy", {"country": "FR"})

    def get_status(period, country, player="cy"):
        query = {"period": period, "segment": f"country:{country}"}
        return service.http.get(
            "/v1/boards/periodic/top", params=query, headers=make_headers(player)
        ).status_code

    assert (get_status("yearly", "FR"), get_status("yearly", "DE")) == (200, 403)
    assert (get_status("2020", "FR"), get_status("2020", "DE")) == (200, 200)
    assert get_status("yearly", "DE", "unknown") == 403


def open_event_stream(service, stack, player, row_count):
    """Return the name of the first event. The stream stays open until `stack` closes."""
    target = f"/v1/boards/timeless/events?n={row_count}"
    lines = stack.enter_context(service.http.stream("GET", target, headers=make_headers(player))).iter_lines()
    stack.callback(lines.close)
    return next(line for line in lines if line.startswith("event: ")).removeprefix("event: ")


def test_one_player_cannot_take_all_event_feeds_or_streams(service):
    with ExitStack() as stack:
        events = [open_event_stream(service, stack, "di", n + 1) for n in range(limits.FEEDS_PER_PLAYER + 1)]
        assert events == ["top"] * limits.FEEDS_PER_PLAYER + ["problem"]
        remaining_count = limits.STREAMS_PER_PLAYER - limits.FEEDS_PER_PLAYER
        events = [open_event_stream(service, stack, "di", 1) for _ in range(remaining_count + 1)]
        assert events == ["top"] * remaining_count + ["problem"]
        assert open_event_stream(service, stack, "ed", 50) == "top"
    with ExitStack() as stack:
        wait_until(lambda: open_event_stream(service, stack, "di", 60) == "top", "the release of the streams")


def test_one_player_cannot_take_all_request_slots(service):
    def get_status(player):
        return service.http.get("/v1/boards/timeless/top", headers=make_headers(player)).status_code

    request_without_body = (
        "POST /v1/boards/timeless/among HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
        f"content-length: 20\r\nauthorization: {make_headers('fay')['authorization']}\r\n\r\n"
    )
    with ExitStack() as stack:

        def occupy_slot():
            client = stack.enter_context(socket.create_connection(("127.0.0.1", service.port)))
            client.sendall(request_without_body.encode())

        def is_limit_reached():
            # A probe can take the last slot for a moment, and the request that it displaces must be replaced.
            occupy_slot()
            return get_status("fay") == 503

        for _ in range(limits.REQUESTS_IN_FLIGHT_PER_PLAYER - 1):
            occupy_slot()
        wait_until(is_limit_reached, "the player's limit")
        assert get_status("gus") == 200
    wait_until(lambda: get_status("fay") == 200, "the release of the request slots")
