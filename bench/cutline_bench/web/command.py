"""The `cutline-bench http` command."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cutline.cli.arguments import json_option
from cutline.cli.output import print_json, print_table
from cutline_bench.server_binary import server_binary_option
from cutline_bench.web.scenarios import SCENARIO_NAMES

if TYPE_CHECKING:
    from cutline_bench.web.comparison import HttpComparison, ScenarioResult

SCENARIO_HEADER = [
    "scenario",
    "Cutline /s",
    "Flask /s",
    "ratio",
    "p99 ms",
    "Flask p99",
    "p99 at 2x Flask",
    "errors",
]


@click.command()
@click.option("--players", type=click.IntRange(1, 20_000_000), default=1_000_000, show_default=True)
@click.option("--seconds", type=click.IntRange(1, 60), default=5, show_default=True, help="Per run.")
@click.option("--workers", type=click.IntRange(1, 64), default=2, show_default=True, help="API workers.")
@click.option("--only", type=click.Choice(SCENARIO_NAMES), multiple=True, help="Default: every scenario.")
@server_binary_option
@json_option
def http(
    players: int, seconds: int, workers: int, only: tuple[str, ...], server_binary: Path | None, as_json: bool
) -> None:
    """Compare `cutline serve` with Flask under gunicorn, on a throwaway server. Needs wrk on PATH."""
    from cutline_bench.web.comparison import compare_services

    result = compare_services(
        players,
        seconds,
        workers=workers,
        only=only,
        server_binary=server_binary,
        log=partial(click.echo, err=True),
    )
    return print_json(result) if as_json else print_comparison(result)


def print_comparison(result: "HttpComparison") -> None:
    click.echo(
        f"{result.players:,} players on {result.server}, {result.connections} connections, "
        f"{result.seconds} s a run. The services, Redis and the load share {result.cores} cores.\n"
    )
    print_table(
        SCENARIO_HEADER, [format_scenario_row(scenario_result) for scenario_result in result.contests]
    )
    click.echo(
        "\n'p99 at 2x Flask' is Cutline's, with requests arriving at a fixed rate of twice Flask's peak."
        "\nLocust is itself Python and takes up to a core, so the mix understates the faster service."
    )


def format_scenario_row(scenario_result: "ScenarioResult") -> list[str]:
    candidate, baseline, steady = (
        scenario_result.cutline,
        scenario_result.flask,
        scenario_result.at_twice_flask,
    )
    return [
        scenario_result.scenario,
        f"{candidate.requests_per_s:,.0f}",
        f"{baseline.requests_per_s:,.0f}",
        f"{scenario_result.ratio:.1f}x",
        f"{candidate.p99_ms:.1f}",
        f"{baseline.p99_ms:.1f}",
        f"{steady.p99_ms:.1f}" if steady else "",
        f"{candidate.errors + (steady.errors if steady else 0):,}",
    ]
