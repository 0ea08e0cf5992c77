"""Runs both services on one scratch server, and loads each in turn while the other idles."""

import math
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import msgspec
import redis

import cutline
from cutline.client.backend import get_backend
from cutline.demo.memory import fill_sorted_set
from cutline.demo.population import Population
from cutline.demo.service import HOST, ServiceProcess, find_free_port, run_cutline_service, run_service
from cutline.errors import Unavailable
from cutline.model.values import check_count
from cutline.server import scratch
from cutline_base.errors import MissingExtra
from cutline_bench.server_version import get_server_version
from cutline_bench.web import arrivals, generators
from cutline_bench.web.generators import LoadTestResult
from cutline_bench.web.scenarios import BOARD, MIX_SCENARIO, SCENARIO_NAMES, build_requests

_PREFIX = "cutline"
#: More than either service takes, so that no submit is a repeat, which would change nothing and cost less.
_REQUESTS_PER_S = 30_000


class ScenarioResult(msgspec.Struct, frozen=True):
    scenario: str
    cutline: LoadTestResult
    flask: LoadTestResult
    #: Cutline's requests a second over Flask's.
    ratio: float
    #: Cutline alone, with requests arriving at twice Flask's rate. None for the Locust mix.
    at_twice_flask: LoadTestResult | None = None


class HttpComparison(msgspec.Struct, frozen=True):
    players: int
    seconds: int
    connections: int
    cores: int | None
    workers: int
    sketches: tuple[str, ...]
    contests: list[ScenarioResult]
    #: The name and version. Reports saved by 0.2.0 lack it.
    server: str = "an unknown server"


def compare_services(
    players: int = 1_000_000,
    seconds: int = 5,
    *,
    workers: int = 2,
    only: Sequence[str] = (),
    seed: int = 1,
    server_binary: Path | None = None,
    log: Callable[[str], None] = lambda _: None,
) -> HttpComparison:
    """Compare `cutline serve` (`workers` processes) with Flask under gunicorn (2 workers, 4 threads)."""
    for name, value in {"players": players, "seconds": seconds, "workers": workers}.items():
        check_count(value, name, 1)
    _check_programs()
    population, write_key = Population(players, seed), secrets.token_hex(16)
    with scratch(binary=server_binary) as url:
        with redis.Redis.from_url(url) as client:
            server = get_server_version(client)
        log(f"Loading {players:,} players into a board and into a sorted set")
        sketches = _load_stores(url, population)
        arguments = ["--workers", str(workers)]
        with (
            run_cutline_service(url, _PREFIX, arguments=arguments, CUTLINE_WRITE_KEY=write_key) as candidate,
            run_flask_service(url) as baseline,
        ):
            urls, scenario_results = (candidate.url, baseline.url), []
            for scenario in only or SCENARIO_NAMES:
                log(f"Measuring {scenario}")
                if scenario == MIX_SCENARIO:
                    mixes = [generators.run_locust(each, BOARD, players, seconds, write_key) for each in urls]
                    scenario_results.append(_build_scenario_result(MIX_SCENARIO, *mixes))
                else:
                    scenario_results.append(_measure_with_wrk(scenario, urls, population, seconds, write_key))
    return HttpComparison(
        players, seconds, generators.CONNECTIONS, os.cpu_count(), workers, sketches, scenario_results, server
    )


@contextmanager
def run_flask_service(redis_url: str) -> Iterator[ServiceProcess]:
    port = find_free_port()
    command = [sys.executable, "-m", "gunicorn", "--workers", "2", "--threads", "4", "--log-level", "error"]
    command += ["--bind", f"{HOST}:{port}", "cutline_bench.web.baseline:create_app()"]
    with run_service("gunicorn", command, {**os.environ, "BASELINE_REDIS_URL": redis_url}, port) as service:
        yield service


def _check_programs() -> None:
    # Not imported: importing Locust would patch this process for gevent.
    if missing := [name for name in ("flask", "gunicorn", "locust") if find_spec(name) is None]:
        raise MissingExtra(f"this needs {', '.join(missing)}: install Cutline's extra, cutline[bench]")
    if shutil.which("wrk") is None:
        raise Unavailable("this needs the program wrk on PATH: apt install wrk, or brew install wrk")


def _load_stores(url: str, population: Population) -> tuple[str, ...]:
    rows = population.play_first_games()
    with cutline.connect(url, prefix=_PREFIX) as db:
        board = db.create_board(BOARD)
        board.submit_many(rows)
        board.promote()
        get_backend(db).driver.run(fill_sorted_set(get_backend(db).session, BOARD.encode(), rows))
        return board.options.sketches


def _measure_with_wrk(
    scenario: str, urls: tuple[str, str], population: Population, seconds: int, write_key: str
) -> ScenarioResult:
    def make_requests(count: float) -> list[bytes]:
        return build_requests(scenario, population, math.ceil(count), write_key)

    warm_up, measured = make_requests(_REQUESTS_PER_S), make_requests(_REQUESTS_PER_S * seconds)
    loads = []
    for url in urls:
        # A one-second run is only a smoke test, and needs no warm-up.
        if seconds > 1:
            generators.run_wrk(url, warm_up, 1)
        loads.append(generators.run_wrk(url, measured, seconds))
    result = _build_scenario_result(scenario, *loads)
    per_s = 2 * result.flask.requests_per_s
    steady = arrivals.run_open_loop(urls[0], make_requests(per_s * seconds), per_s)
    return msgspec.structs.replace(result, at_twice_flask=steady)


def _build_scenario_result(
    scenario: str, candidate: LoadTestResult, baseline: LoadTestResult
) -> ScenarioResult:
    if baseline.errors or not baseline.requests_per_s:
        raise Unavailable(
            f"the Flask baseline failed in {scenario!r}, so a ratio would mean nothing: {baseline}"
        )
    return ScenarioResult(scenario, candidate, baseline, candidate.requests_per_s / baseline.requests_per_s)
