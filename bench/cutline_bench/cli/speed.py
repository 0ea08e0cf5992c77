"""The commands that measure speed and memory."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import median

import click

from cutline.cli.arguments import FiniteFloatRange
from cutline.model.options import MAX_SHARDS
from cutline_bench import timing
from cutline_bench.cases import CASES, run_cases
from cutline_bench.cases import segments as segment_cases
from cutline_bench.cases.context import CaseContext
from cutline_bench.cli.options import (
    dimensions_option,
    log_progress,
    select_names,
    timing_options,
    with_benchmark_report,
    workload_options,
)
from cutline_bench.environment import BenchmarkEnvironment, open_environment
from cutline_bench.footprints import measure_churn, measure_footprint
from cutline_bench.planning.memory import AGED_DAYS, LOADED_DAYS
from cutline_bench.report.tables import format_figure, format_ratio
from cutline_bench.results import BenchmarkReport, CaseResult
from cutline_bench.scale import LOAD_METHODS, check_at_scale
from cutline_bench.timing import TimingConfig
from cutline_bench.web.comparison import compare_services
from cutline_bench.workload import DEFAULT_DIMENSIONS, ID_SHAPES, Workload

_MAX_HTTP_PLAYERS = 1_000_000
_GROUP_BY_CASE = {case.name: case.group for case in CASES}
_CASES_HELP = "\b\n" + "\n".join(
    f"{group}: {', '.join(name for name in _GROUP_BY_CASE if _GROUP_BY_CASE[name] == group)}"
    for group in dict.fromkeys(_GROUP_BY_CASE.values())
)


def _run_named_cases(
    bench_env: BenchmarkEnvironment,
    report: BenchmarkReport,
    workload: Workload,
    names: Sequence[str],
    timing_config: TimingConfig,
    read_share: float = 0,
) -> None:
    cases = [case for case in CASES if case.name in names]
    for case_result in run_cases(bench_env, workload, cases, timing_config, read_share, report):
        candidate, *baseline = case_result.timings
        ratios = "".join(f", {format_ratio(median(each.ratios))} {each.contender}" for each in baseline)
        throughput = format_figure(candidate.median_per_s)
        log_progress(
            f"{case_result.players:,} on {case_result.shards}: {case_result.case} {throughput}/s{ratios}"
        )


@click.command(epilog=_CASES_HELP)
@workload_options(200_000)
@click.option(
    "--small",
    type=click.IntRange(0),
    multiple=True,
    default=[1000],
    help="Players on a smaller board; 0 for none. Repeatable.",
)
@click.option(
    "--reads", type=FiniteFloatRange(0, 1), default=0.8, help="The share of reads in the mixed case."
)
@click.option("--only", multiple=True, metavar="NAMES", help="Cases or groups, as listed below.")
@click.option(
    "--http",
    type=click.IntRange(1, 60),
    metavar="SECONDS",
    help="Also run the locustfile and wrk against `cutline serve` and Flask, on a throwaway server.",
)
@timing_options(0.2)
@with_benchmark_report
def run(
    bench_env: BenchmarkEnvironment,
    report: BenchmarkReport,
    workload: Workload,
    timing_config: TimingConfig,
    small: Sequence[int],
    reads: float,
    only: list[str],
    http: int | None,
) -> None:
    """Time each call beside plain Redis commands, on a large board and a small one.

    The groups `upkeep`, `imports` and `regions` run only if they are named, and `sharded` also with --shards.
    """
    left_out = [] if only else ["upkeep", "imports", "regions", *["sharded"] * (workload.shards == 1)]
    names = [name for name in select_names(only, _GROUP_BY_CASE) if _GROUP_BY_CASE[name] not in left_out]
    # This runs first, so that a missing program is reported before the slow cases.
    if http:
        server_binary = click.get_current_context().params["server_binary"]
        player_count = min(workload.players, _MAX_HTTP_PLAYERS)
        report.http = compare_services(
            player_count, http, seed=workload.seed, server_binary=server_binary, log=log_progress
        )
    for players in [workload.players, *(size for size in small if 0 < size < workload.players)]:
        _run_named_cases(bench_env, report, replace(workload, players=players), names, timing_config, reads)


@click.command()
@workload_options(200_000, without=["shards"])
@click.option(
    "--shards",
    "counts",
    multiple=True,
    type=click.IntRange(1, MAX_SHARDS),
    default=(1, 4, 16, 64),
    help="Repeatable.",
)
@click.option("--only", multiple=True, metavar="NAMES", help="Cases of run's group `sharded`.")
@timing_options(0.2)
@with_benchmark_report
def shards(
    bench_env: BenchmarkEnvironment,
    report: BenchmarkReport,
    workload: Workload,
    timing_config: TimingConfig,
    counts: list[int],
    only: list[str],
) -> None:
    """Count commands and server CPU by shard count, beside hash-sharded sorted sets."""
    names = select_names(only, {name: group for name, group in _GROUP_BY_CASE.items() if group == "sharded"})
    for count in counts:
        _run_named_cases(bench_env, report, replace(workload, shards=count), names, timing_config)


@click.command()
@workload_options(200_000, without=["keep"])
@dimensions_option(*DEFAULT_DIMENSIONS)
@click.option("--games", type=click.IntRange(0, 1000), default=4, help="Games per player, to time refills.")
@click.option(
    "--drift", type=FiniteFloatRange(-100, 100), multiple=True, default=[0], help="Points a game. Repeatable."
)
@timing_options(0.5)
@with_benchmark_report
def segments(
    bench_env: BenchmarkEnvironment,
    report: BenchmarkReport,
    workload: Workload,
    timing_config: TimingConfig,
    dimensions: tuple[int, ...],
    games: int,
    drift: Sequence[float],
) -> None:
    """Measure a board with segments, beside a sorted set for the board and for each segment."""
    workload = replace(workload, dimensions=dimensions)
    context = CaseContext(bench_env, workload, 0, ExitStack())
    sets, footprint = segment_cases.load_segmented_stores(context)
    report.memory.append(footprint)
    for name, build in segment_cases.build_segment_cases(context, sets).items():
        log_progress(f"Timing {name}")
        timings = timing.time_contenders(bench_env, build(), timing_config)
        report.races.append(CaseResult(f"segments_{name}", workload.players, workload.shards, timings))
    bench_env.delete_keys()
    if games and not bench_env.is_temporary:
        report.skipped["refills"] = (
            "they are timed by the slow log, which only a throwaway server is set up for"
        )
    elif games:
        report.refills += [segment_cases.measure_refills(bench_env, workload, games, each) for each in drift]


@click.command()
@workload_options(200_000, without=["ids", "keep"], with_ties=True, age_days=AGED_DAYS)
@click.option(
    "--ids", "shapes", multiple=True, type=click.Choice(ID_SHAPES), default=ID_SHAPES, help="Repeatable."
)
@dimensions_option()
@click.option(
    "--changed",
    type=FiniteFloatRange(0, 1),
    default=0.25,
    help="The share of the players whose scores improve after the load.",
)
@click.option("--churn", is_flag=True, help="Measure the resident size through churn and removals instead.")
@with_benchmark_report
def memory(
    bench_env: BenchmarkEnvironment,
    report: BenchmarkReport,
    workload: Workload,
    shapes: list[str],
    dimensions: tuple[int, ...],
    changed: float,
    churn: bool,
) -> None:
    """Measure a board and sorted sets of the same players, for each shape of id."""
    if churn and not bench_env.is_temporary:
        raise click.BadParameter(
            "it starts a new server for each store, so omit --redis", param_hint="--churn"
        )
    parameters = click.get_current_context().params
    open_server = partial(
        open_environment, modules=parameters["modules"], server_binary=parameters["server_binary"]
    )
    for ids in shapes:
        log_progress(f"Loading {workload.players:,} {ids} ids")
        shape_workload = replace(workload, ids=ids, dimensions=dimensions)
        if churn:
            report.churn += measure_churn(open_server, shape_workload)
        else:
            report.memory.append(measure_footprint(bench_env, shape_workload, changed))


@click.command()
@workload_options(1_000_000, without=["keep"], age_days=LOADED_DAYS)
@click.option(
    "--load",
    type=click.Choice(LOAD_METHODS),
    default="fill",
    help="The importer's path with no file, a whole import of a CSV, or arrays into an untracked board.",
)
@click.option("--probes", type=click.IntRange(4, 10**6), default=10_000, help="Players checked.")
@timing_options(1, rate=1000)
@with_benchmark_report
def scale(
    bench_env: BenchmarkEnvironment,
    report: BenchmarkReport,
    workload: Workload,
    timing_config: TimingConfig,
    load: str,
    probes: int,
) -> None:
    """Load one board of any size, and check its memory, bounds and p99."""
    check_at_scale(bench_env, workload, load, probes, timing_config, report, log_progress)
