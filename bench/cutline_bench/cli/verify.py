"""The command that checks the planner's server CPU against a real load through HTTP."""

import secrets
from pathlib import Path

import click
import numpy as np

from cutline.cli.arguments import FiniteFloatRange, json_option
from cutline.cli.output import print_json, print_table
from cutline.demo.population import Population
from cutline.demo.service import run_cutline_service
from cutline.transport.settings import MAX_GATHER_MS
from cutline_bench.cases import CASES, run_cases
from cutline_bench.cli.options import log_progress
from cutline_bench.environment import open_environment
from cutline_bench.planning.costs import CALIBRATION_CASES
from cutline_bench.planning.load import Requirements
from cutline_bench.planning.sizing import make_plan
from cutline_bench.results import BenchmarkReport
from cutline_bench.server_binary import server_binary_option
from cutline_bench.timing import TimingConfig
from cutline_bench.web import arrivals
from cutline_bench.web.scenarios import BOARD, SCENARIOS
from cutline_bench.workload import Workload

#: Low enough for the server to sleep between calls, which exposes the CPU cost of waking up.
_CALIBRATION_RATE_PER_S = 500


@click.command()
@click.option(
    "--redis", metavar="URL", is_eager=True, help="Your own server or cluster. Default: a throwaway server."
)
@server_binary_option
@click.option("--players", type=click.IntRange(1, 20_000_000), default=1_000_000, show_default=True)
@click.option("--shards", type=click.IntRange(1, 1024), help="Default: one for each primary.")
@click.option(
    "--writes", type=FiniteFloatRange(1, 1e5), default=1000.0, show_default=True, help="Writes per second."
)
@click.option(
    "--reads", type=FiniteFloatRange(0, 1e5), default=3000.0, show_default=True, help="Reads per second."
)
@click.option("--max-age", is_flag=True, help="Serve with --max-age 1.")
@click.option(
    "--gather-ms",
    type=FiniteFloatRange(0, MAX_GATHER_MS),
    default=Requirements.gather_ms,
    help="Passed to `cutline serve`.",
)
@click.option("--seconds", type=click.IntRange(1, 600), default=10, show_default=True)
@json_option
def verify(
    redis: str | None,
    server_binary: Path | None,
    players: int,
    shards: int | None,
    writes: float,
    reads: float,
    max_age: bool,
    gather_ms: float,
    seconds: int,
    as_json: bool,
) -> None:
    """Check the plan against a real load through HTTP.

    It calibrates the plan on this server, sends a steady mix through one worker of `cutline serve`, and sets
    the CPU that Redis used beside the plan's figure.
    """
    population, key = Population(players, 1), secrets.token_hex(16)
    with open_environment(redis, server_binary=server_binary) as bench_env:
        report = BenchmarkReport("verify", {}, bench_env.describe(), bench_env.get_server_profile())
        cases = [case for case in CASES if case.name in CALIBRATION_CASES]
        for case_result in run_cases(
            bench_env,
            Workload(players),
            cases,
            TimingConfig(seconds / 20, rate=_CALIBRATION_RATE_PER_S),
            0,
            report,
        ):
            log_progress(f"Calibrated {case_result.case}: {case_result.timings[0].server_cpu_us:.1f} µs")
        shards = shards or bench_env.primaries
        bench_env.db.create_board(BOARD, shards=shards).submit_many(population.play_first_games())
        games = population.play_random_games(round((writes + reads) * (seconds + 1)))
        kinds = np.where(
            np.random.default_rng(0).random(len(games)) * (writes + reads) < writes, "write", "standing"
        )
        requests = [
            SCENARIOS[kind](*game, key).encode() for kind, game in zip(kinds.tolist(), games, strict=True)
        ]
        arguments, rate = ["--gather-ms", str(gather_ms), *["--max-age", "1"] * max_age], writes + reads
        with run_cutline_service(
            bench_env.url, bench_env.prefix, arguments=arguments, CUTLINE_WRITE_KEY=key
        ) as service:
            arrivals.run_open_loop(service.url, requests[: round(rate)], rate)
            before = bench_env.read_usage()
            load = arrivals.run_open_loop(service.url, requests[round(rate) :], rate)
            measured = bench_env.read_usage_since(before).cpu_s / seconds
        requirements = Requirements(
            writes,
            reads,
            max_age,
            gather_ms=gather_ms,
            clients=1,
            replicas=0,
            shards=shards,
            primaries=bench_env.primaries,
        )
    planned = make_plan(Workload(players), requirements, report).server_cores or 0
    result = {
        "server": report.environment["server"],
        "measured_cores": measured,
        "planned_cores": planned,
        "p99_ms": load.p99_ms,
        "errors": load.errors,
    }
    if as_json:
        return print_json(result)
    cells = (
        report.environment["server"],
        f"{measured:.3f}",
        f"{planned:.3f}",
        f"{planned / measured - 1:+.0%}",
        f"{load.p99_ms:.1f}",
        str(load.errors),
    )
    return print_table(["server", "Redis's cores", "planned", "off by", "p99 ms", "errors"], [cells])
