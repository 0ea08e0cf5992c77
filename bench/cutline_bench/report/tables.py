"""Formats benchmark results as text tables."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from cutline_bench.accuracy.baseline_sketches import BASELINE_SKETCHES
from cutline_bench.results import (
    AccuracyResult,
    BenchmarkReport,
    CaseResult,
    ChurnResult,
    ErrorStats,
    RefillResult,
    ScaleResult,
    Timing,
)
from cutline_bench.web import command
from cutline_bench.web.comparison import HttpComparison

_MISSING_TEXT = "-"


class ReportTable(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: The columns that hold words, and so are aligned left.
    left_columns: Sequence[int] = (0,)
    note: str = ""


def format_figure(value: float | None) -> str:
    """Format `value` with three significant digits, or with all the digits of its integer part."""
    if value is None:
        return _MISSING_TEXT
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def format_bytes(count: float | None) -> str:
    if count is None:
        return _MISSING_TEXT
    unit, scale = next(((u, s) for u, s in (("GB", 1e9), ("MB", 1e6)) if abs(count) >= s), ("kB", 1e3))
    return f"{format_figure(count / scale)} {unit}"


def format_ratio(ratio: float) -> str:
    return f"{format_figure(ratio)}x"


def classify_ratios(ratios: Sequence[float]) -> str:
    return "won" if min(ratios) > 1 else "lost" if max(ratios) < 1 else "even"


def _format_timing_row(case_result: CaseResult, timing: Timing) -> list[str]:
    candidate, latency, ratios = case_result.timings[0], timing.latency, timing.ratios
    speed = timing.median_per_s
    return [
        "" if ratios else case_result.case,
        timing.contender,
        format_figure(timing.server_cpu_us),
        format_ratio(candidate.server_cpu_us / timing.server_cpu_us)
        if ratios and timing.server_cpu_us
        else "",
        format_figure(speed),
        f"{format_ratio(median(ratios))} ({format_figure(min(ratios))}-{format_figure(max(ratios))})"
        if ratios
        else "",
        classify_ratios(ratios) if ratios else "",
        f"±{50 * (max(timing.per_s) - min(timing.per_s)) / speed:.0f}%",
        format_figure(1000 * timing.batch / speed),
        *map(format_figure, (latency.p50_ms, latency.p99_ms, latency.p999_ms) if latency else [None] * 3),
        format_figure(timing.commands),
        format_figure(timing.longest_ms),
    ]


def group_by_board(report: BenchmarkReport) -> dict[str, list[CaseResult]]:
    boards: dict[str, list[CaseResult]] = {}
    for case_result in report.races:
        shards = "1 shard" if case_result.shards == 1 else f"{case_result.shards} shards"
        boards.setdefault(
            f"{case_result.players:,} players, {shards}, on {report.environment['server']}", []
        ).append(case_result)
    return boards


def build_timing_table(title: str, case_results: Sequence[CaseResult]) -> ReportTable:
    header = ["case", "contender", "server µs/op", "Cutline's over it", "ops/s", "Cutline's speed", ""]
    header += ["spread", "ms/call", "p50 ms", "p99 ms", "p99.9 ms", "cmds/op", "longest ms"]
    rows = [
        _format_timing_row(case_result, timing)
        for case_result in case_results
        for timing in case_result.timings
    ]
    note = (
        "Percentiles are of whole calls, at one fixed arrival rate a case.\n"
        "Longest is the longest command in the server's slow log, by the wall clock."
    )
    if all(len(case_result.timings) == 1 for case_result in case_results):
        header, *rows = ([*row[:3], row[4], *row[7:]] for row in [header, *rows])
        return ReportTable(title, header, rows, (0, 1), note)
    return ReportTable(title, header, rows, (0, 1, 5, 6), note)


def _format_deviation(planned: int | None, measured: int | None) -> str:
    return f"{100 * (planned / measured - 1):+.1f}%" if planned and measured else _MISSING_TEXT


def build_memory_table(report: BenchmarkReport) -> ReportTable:
    header = ["ids", "players", "Cutline", "B/player", "sorted set", "B/player", "set over Cutline"]
    rows = [
        [
            each.ids,
            f"{each.players:,}",
            format_bytes(each.board_bytes),
            format_figure(each.board_bytes / each.players),
            format_bytes(each.sorted_set_bytes),
            format_figure(each.sorted_set_bytes and each.sorted_set_bytes / each.players),
            format_ratio(each.sorted_set_bytes / each.board_bytes)
            if each.sorted_set_bytes
            else _MISSING_TEXT,
            _format_deviation(each.planned_board_bytes, each.board_bytes),
            _format_deviation(each.planned_sorted_set_bytes, each.sorted_set_bytes),
        ]
        for each in report.memory
    ]
    note = "Differences in used_memory. The last columns are how far the planner's figures are from them."
    return ReportTable(
        f"Memory, on {report.environment['server']}",
        [*header, "plan: Cutline", "plan: sorted set"],
        rows,
        note=note,
    )


def build_churn_table(results: Sequence[ChurnResult]) -> ReportTable:
    rows = [
        [
            x.ids,
            x.store,
            x.stage,
            f"{x.players:,}",
            format_bytes(x.used_bytes),
            format_bytes(x.resident_bytes),
        ]
        for x in results
    ]
    header = ["ids", "store", "stage", "players", "used_memory", "resident"]
    return ReportTable("Memory through churn, relative to the empty server", header, rows, (0, 1, 2))


_ERROR_HEADER = ["worst points", "mean points", "near tier %", "bounds missed", "widest bounds"]
_ERROR_NOTE = "Points are of top_percent. Near tier: the worst relative rank error just below the exact tier."


def _format_error_cells(errors: ErrorStats) -> list[str]:
    missed = (
        _MISSING_TEXT if errors.bounds_missed is None else f"{errors.bounds_missed:,} of {errors.probes:,}"
    )
    widest = _MISSING_TEXT if errors.widest_bounds_points is None else f"{errors.widest_bounds_points:.4f}"
    return [
        f"{errors.worst_points:.4f}",
        f"{errors.mean_points:.4f}",
        format_figure(errors.near_tier_percent),
        missed,
        widest,
    ]


def group_by_stage(results: Sequence[AccuracyResult]) -> dict[str, list[AccuracyResult]]:
    stages: dict[str, list[AccuracyResult]] = {}
    for each in sorted(results, key=lambda each: each.updates > 0):
        changes = f"{format_figure(each.updates)} updates a player" if each.updates else "no score changes"
        stages.setdefault(f"{each.players:,} players, {changes}", []).append(each)
    return stages


def format_method_label(method: str) -> str:
    return f"{method} (cannot delete)" if method in BASELINE_SKETCHES else method


def build_accuracy_table(title: str, results: Sequence[AccuracyResult]) -> ReportTable:
    header = ["distribution", "method", *_ERROR_HEADER, "sketches", "board", "writes/s", "reads/s"]
    rows = [
        [
            each.distribution,
            format_method_label(each.method),
            *_format_error_cells(each.errors),
            *map(format_bytes, (each.sketch_bytes, each.board_bytes)),
            *map(format_figure, (each.writes_per_s, each.reads_per_s)),
        ]
        for each in results
    ]
    return ReportTable(title, header, rows, (0, 1), _ERROR_NOTE)


def build_scale_table(scale: ScaleResult) -> ReportTable:
    load = [
        scale.load,
        f"{scale.players:,}",
        format_figure(scale.load_s),
        format_figure(scale.players / scale.load_s),
    ]
    row = [
        *load,
        format_bytes(scale.client_peak_bytes),
        format_figure(scale.longest_ms),
        *_format_error_cells(scale.errors),
    ]
    header = ["load", "players", "seconds", "players/s", "client peak", "longest ms", *_ERROR_HEADER]
    return ReportTable("Load and bounds", header, [row], note=_ERROR_NOTE)


def build_refills_table(results: Sequence[RefillResult]) -> ReportTable:
    rows = [
        [
            f"{x.drift:g}",
            f"{x.writes:,}",
            format_figure(x.server_s),
            format_figure(x.promoter_s),
            f"{x.promoter_s / x.server_s:.1%}",
        ]
        for x in results
    ]
    header = ["drift a game", "writes", "server s", "refills s", "share"]
    return ReportTable("Refills, on ratings that rise and fall", header, rows)


def build_http_table(comparison: HttpComparison) -> ReportTable:
    title = f"HTTP, {comparison.players:,} players, on {comparison.server}"
    return ReportTable(
        title, command.SCENARIO_HEADER, [*map(command.format_scenario_row, comparison.contests)]
    )


def build_context_tables(report: BenchmarkReport) -> list[ReportTable]:
    listed = {"Skipped": report.skipped, "Settings": report.settings, "Environment": report.environment}
    return [
        ReportTable(title, (), [(name, str(value)) for name, value in pairs.items()], (0, 1))
        for title, pairs in listed.items()
        if pairs
    ]


def build_report_tables(report: BenchmarkReport) -> list[ReportTable]:
    return [
        *([build_scale_table(report.scale)] if report.scale else []),
        *(build_timing_table(*board) for board in group_by_board(report).items()),
        *([build_http_table(report.http)] if report.http else []),
        *([build_memory_table(report)] if report.memory else []),
        *([build_churn_table(report.churn)] if report.churn else []),
        *([build_refills_table(report.refills)] if report.refills else []),
        *(build_accuracy_table(*stage) for stage in group_by_stage(report.accuracy).items()),
        *build_context_tables(report),
    ]
