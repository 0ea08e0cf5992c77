import json
import math
import os
import resource
import selectors
import signal
import socket
from contextlib import ExitStack

import pytest

import cutline
from cutline import server as embedded
from cutline.http import limits
from support.servers import FaultProxy, RedisServer, wait_until
from support.servers.api import ApiServer, assert_problem

BOARD = "/v1/boards/b"
ROW = {"player": "ada", "score": 5}


@pytest.fixture
def server():
    with RedisServer(durable=True) as server:
        with cutline.connect(server.url) as db:
            db.create_board("b", keep="sum").submit("ada", 10)
        yield server


def start_request(api, line, body=b""):
    client = socket.create_connection(("127.0.0.1", api.port), 60)
    head = f"{line} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Type: application/json\r\n"
    client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    return client


def finish_request(client):
    with client, client.makefile("rb") as reply:
        head, _, body = reply.read().partition(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(body)


def assert_recovers(api, score):
    wait_until(lambda: api.http.get("/readyz").is_success, "readiness")
    assert wait_until(lambda: api.http.get(f"{BOARD}/players/ada").json().get("score")) == score


def assert_unavailable(api):
    wait_until(lambda: api.http.get("/readyz").status_code == 503, "the outage")
    for reply in (api.http.get(f"{BOARD}/top"), api.http.post(f"{BOARD}/scores", json=ROW)):
        assert (
            assert_problem(reply, 503, "unavailable")["detail"] == "Redis is not answering; nothing changed"
        )
        assert reply.headers["retry-after"] == "1"
    assert api.http.get("/healthz").status_code == 200
    assert "cutline_redis_up 0.0" in api.http.get("/metrics").text


@pytest.mark.slow
def test_it_answers_503_while_redis_is_absent_dead_or_hung_and_recovers(server):
    server.kill()
    with ApiServer("--timeout", 1, redis_url=server.url) as api:
        assert_unavailable(api)
        server.start()
        assert_recovers(api, 10)

        server.kill()
        assert (
            str(server.port)
            not in assert_problem(api.http.get(f"{BOARD}/players/ada"), 503, "unavailable")["detail"]
        )
        assert_unavailable(api)
        server.start()
        assert_recovers(api, 10)

        with server.suspend():
            assert_unavailable(api)
        assert_recovers(api, 10)
        assert "Traceback" not in api.log


@pytest.mark.slow
def test_a_write_whose_reply_is_lost_is_reported_and_safe_to_repeat(server):
    with FaultProxy(server.url) as proxy, ApiServer("--timeout", 1, redis_url=proxy.url) as api:
        assert_recovers(api, 10)
        # This loads the script, so that the lost reply is that of the write and not NOSCRIPT.
        warm_up = {"json": ROW | {"player": "bo"}, "headers": {"Idempotency-Key": "warm-up"}}
        api.http.post(f"{BOARD}/scores", **warm_up).raise_for_status()
        request = {"json": ROW, "headers": {"Idempotency-Key": "once"}}
        proxy.drop_replies(math.inf, matching=b"ada")
        assert_problem(api.http.post(f"{BOARD}/scores", **request), 503, "unknown_outcome")
        batch = api.http.post(f"{BOARD}/scores/batch", json={"scores": [ROW | {"idempotency_key": "once"}]})
        assert (
            assert_problem(batch, 503, "unknown_outcome", "scores[0]")["refused"][0]["code"]
            == "unknown_outcome"
        )
        proxy.clear_fault()
        assert_recovers(api, 15)
        assert api.http.post(f"{BOARD}/scores", **request).json()["score"] == 15


@pytest.mark.slow
def test_requests_past_the_limit_are_shed_and_the_rest_served(server):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    with ApiServer("--timeout", 120, redis_url=server.url) as api, ExitStack() as clients:
        assert_recovers(api, 10)
        with server.suspend():
            waiting = [
                clients.enter_context(start_request(api, f"POST {BOARD}/scores", json.dumps(ROW).encode()))
                for _ in range(limits.MAX_REQUESTS_IN_FLIGHT + 10)
            ]
            wait_until(lambda: any(map(is_answered, waiting)), "a refusal")
            assert api.http.get("/healthz").status_code == 200
        replies = [finish_request(client) for client in waiting]
        served = sum(status == 200 for status, _ in replies)
        assert {body["code"] for status, body in replies if status != 200} == {"overloaded"}
        assert served >= limits.MAX_REQUESTS_IN_FLIGHT - 1
        assert_recovers(api, 10 + 5 * served)


def is_answered(client):
    with selectors.DefaultSelector() as selector:
        selector.register(client, selectors.EVENT_READ)
        return bool(selector.select(0))


@pytest.mark.slow
def test_sigterm_finishes_accepted_requests_and_ends_event_streams(server):
    with (
        ApiServer("--timeout", 60, redis_url=server.url) as api,
        api.http.stream("GET", f"{BOARD}/events") as stream,
    ):
        server.client.client_pause(60_000, all=False)
        writer = start_request(api, f"POST {BOARD}/scores", json.dumps(ROW).encode())
        wait_until(
            lambda: any("b" in connection["flags"] for connection in server.client.client_list()), "the write"
        )
        api.process.terminate()
        assert stream.read().startswith(b"retry:")
        wait_until(lambda: not api.is_listening(), "the port to close")
        server.client.client_unpause()
        status, standing = finish_request(writer)
        assert (status, standing["score"]) == (200, 15)
        assert api.process.wait(60) == 0
        assert "Traceback" not in api.log
        assert [file.name for file in api.directory.iterdir()] == ["log"]


def test_streams_share_a_subscription_and_release_it(server):
    def count_subscribers():
        return len(server.client.client_list("pubsub"))

    with ApiServer("--timeout", 20, redis_url=server.url) as api:
        with ExitStack() as streams:
            for n in [1, 1, *range(1, limits.MAX_BROADCASTS + 1)]:
                assert (
                    streams.enter_context(start_request(api, f"GET {BOARD}/events?n={n}"))
                    .recv(12)
                    .endswith(b"200")
                )
            assert '"code":"overloaded"' in api.http.get(f"{BOARD}/events?n=100").text
            wait_until(lambda: count_subscribers() == limits.MAX_BROADCASTS, "the subscriptions")
        wait_until(lambda: count_subscribers() == 0, "the subscriptions to end")

        api.process.kill()
        wait_until(lambda: not api.is_listening(), "the orphaned worker to stop")


@pytest.mark.slow
def test_with_no_configuration_it_runs_the_embedded_server_and_restarts_it_after_a_crash(tmp_path):
    try:
        with ApiServer("--timeout", 1, data_dir=tmp_path) as api:
            assert api.url.startswith("http://127.0.0.1:")
            with cutline.embedded(tmp_path) as db:
                db.create_board("b").submit("ada", 5)
            assert_recovers(api, 5)
            os.kill(embedded.status(tmp_path).pid, signal.SIGKILL)
            assert_recovers(api, 5)
            embedded.stop(tmp_path)
            assert_unavailable(api)
            assert not embedded.status(tmp_path).running
    finally:
        embedded.stop(tmp_path)


def test_an_event_stream_reports_an_outage_in_a_way_that_browsers_retry(server):
    with ApiServer("--timeout", 0.5, redis_url=server.url) as api:
        server.kill()
        reply = api.http.get(f"{BOARD}/events")
    assert (reply.status_code, reply.headers["content-type"]) == (200, "text/event-stream")
    assert reply.text.startswith("retry: 1000\n\nevent: problem\ndata: ") and '"status":503' in reply.text
