"""The HTTP benchmark runs, and its load generators count correctly. No speed is asserted."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import msgspec
import pytest
from click.testing import CliRunner

import cutline
from cutline.demo.service import HOST
from cutline_bench.cli import main
from cutline_bench.web import arrivals, command, comparison, generators, scenarios

needs_extra = pytest.mark.skipif(find_spec("locust") is None, reason="needs the `bench` extra")


class _StubHandler(BaseHTTPRequestHandler):
    """Responds with 503 to every path except /200."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.paths.append(self.path)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200 if self.path == "/200" else 503)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"ok")

    do_POST = do_GET

    def log_message(self, *_):
        pass


class _StubServer(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """Ignore errors, because a load generator ends by aborting its connections."""


@pytest.fixture
def stub_server():
    with _StubServer((HOST, 0), _StubHandler) as server:
        server.paths, server.url = [], f"http://{HOST}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def build_get_request(status):
    return b"GET /%d HTTP/1.1\r\nHost: x\r\n\r\n" % status


def test_open_loop_sends_each_request_once_and_counts_failures_as_errors(stub_server):
    load = arrivals.run_open_loop(
        stub_server.url, [build_get_request(200), build_get_request(200), build_get_request(503)] * 100, 2000
    )
    assert sorted(stub_server.paths) == ["/200"] * 200 + ["/503"] * 100
    assert load.errors == 100
    assert load.requests_per_s <= 2000 * 200 / 299


@needs_extra
@pytest.mark.slow
def test_wrk_and_locust_exclude_failed_requests_from_throughput(stub_server, find_program):
    find_program("wrk")
    with ThreadPoolExecutor() as pool:
        by_locust = pool.submit(generators.run_locust, stub_server.url, "arena", 10, 1, "key")
        loads = (
            generators.run_wrk(stub_server.url, [build_get_request(503), build_get_request(401)], 1),
            by_locust.result(),
        )
    assert {"/503", "/401", "/v1/boards/arena/top?n=10"} <= set(stub_server.paths)
    assert [(load.requests_per_s, load.errors > 0) for load in loads] == [(0, True)] * 2


@needs_extra
def test_flask_baseline_returns_the_same_ranks_as_a_board(db, default_url, prefix, monkeypatch):
    from cutline_bench.web import baseline

    monkeypatch.setenv("BASELINE_REDIS_URL", default_url)
    client, path = baseline.create_app().test_client(), f"/v1/boards/{prefix}"
    board = db.create_board("arena")
    for player, score in [("ada", 30), ("bo", 20), ("cy", 10), ("ada", 5), ("cy", 25)]:
        baseline_standing = client.post(f"{path}/scores", json={"player": player, "score": score}).json
        standing = board.submit(player, score)
        assert (baseline_standing["rank"], baseline_standing["total"]) == (standing.rank, standing.total)
    assert client.get(f"{path}/players/bo").json["rank"] == 3
    assert client.get(f"{path}/percentile?score=25").json["rank"] == 2
    assert [row["player"] for row in client.get(f"{path}/top?n=2").json] == ["ada", "cy"]


@needs_extra
@pytest.mark.slow
def test_http_command_compares_services_that_both_serve_every_scenario(find_program, capsys, monkeypatch):
    find_program("wrk")
    measure = comparison._measure_with_wrk

    def try_each_then_measure(scenario, urls, population, seconds, write_key):
        requests = [
            each
            for name in scenarios.SCENARIOS
            for each in scenarios.build_requests(name, population, 3, write_key)
        ]
        assert [arrivals.run_open_loop(url, requests, 1000).errors for url in urls] == [0, 0]
        return measure(scenario, urls, population, seconds, write_key)

    monkeypatch.setattr(comparison, "_measure_with_wrk", try_each_then_measure)
    run = CliRunner().invoke(main, "http --players 2000 --seconds 1 --workers 1 --only submit --json")
    assert run.exit_code == 0, (run.output, run.exception)
    result = msgspec.convert(json.loads(run.stdout), comparison.HttpComparison)
    (scenario_result,) = result.contests
    assert (scenario_result.scenario, scenario_result.cutline.errors) == ("submit", 0)
    assert (
        scenario_result.ratio
        == scenario_result.cutline.requests_per_s / scenario_result.flask.requests_per_s
        > 0
    )
    assert scenario_result.at_twice_flask.requests_per_s > 0
    command.print_comparison(result)
    assert f"{scenario_result.ratio:.1f}x" in capsys.readouterr().out


@needs_extra
def test_missing_wrk_is_reported_before_any_process_starts(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(cutline.CutlineError, match="wrk on PATH"):
        comparison.compare_services()
