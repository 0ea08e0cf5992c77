"""Benchmark cases: each library call, compared with the plain Redis commands that do the same job."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from cutline_bench.cases import (
    bulk,
    commands,
    imports,
    maintenance,
    reads,
    regions,
    seasons,
    sharded,
    tasks,
    writes,
)
from cutline_bench.cases.context import BenchmarkCase, CaseContext
from cutline_bench.environment import BenchmarkEnvironment
from cutline_bench.results import BenchmarkReport, CaseResult
from cutline_bench.timing import TimingConfig, time_contenders
from cutline_bench.workload import Workload

CASES: list[BenchmarkCase] = [
    case
    for module in (reads, commands, writes, seasons, tasks, sharded, bulk, imports, regions, maintenance)
    for case in module.CASES
]
_LONG_CASE_ROUNDS = 2


def run_cases(
    bench_env: BenchmarkEnvironment,
    workload: Workload,
    cases: Sequence[BenchmarkCase],
    timing_config: TimingConfig,
    read_share: float,
    report: BenchmarkReport,
) -> Iterator[CaseResult]:
    """Add each case's result to the report, and yield it. Stores are loaded when a case first needs them."""
    with ExitStack() as stack:
        context = CaseContext(bench_env, workload, read_share, stack)
        for case in cases:
            case_config = replace(timing_config, seconds=case.duration_factor * timing_config.seconds)
            if case.is_long:
                case_config = TimingConfig(0, min(timing_config.rounds, _LONG_CASE_ROUNDS))
            timings = time_contenders(bench_env, case.build(context), case_config, warm_up=not case.is_long)
            report.races.append(CaseResult(case.name, workload.players, workload.shards, timings))
            yield report.races[-1]
        report.memory += context.get_footprints()
    bench_env.delete_keys()
