"""One HTML file with a report's tables and charts. It has no script and loads nothing."""

import math
from collections.abc import Sequence
from html import escape
from itertools import product
from statistics import median
from typing import NamedTuple

from cutline_bench.report import tables
from cutline_bench.report.tables import ReportTable, classify_ratios, format_ratio
from cutline_bench.results import AccuracyResult, BenchmarkReport, CaseResult, MemoryFootprint

_STYLE = """
body { font: 14px/1.4 system-ui, sans-serif; color: #1c2430; background: #fff;
  max-width: 1400px; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 2em; border-bottom: 1px solid #ccd3dc }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: 2px 6px; text-align: right; white-space: nowrap }
th { border-bottom: 1px solid #8893a2 }
tr.first td { border-top: 1px solid #e3e7ec }
.left { text-align: left }
p { color: #55606e; white-space: pre-line }
svg { display: block; width: 100%; max-width: 1000px; margin: 1em 0; font-size: 12px }
line { stroke: #ccd3dc } line.spread { stroke: #1c2430 }
.won { fill: #2a78b5 } .lost { fill: #d9641e } .even { fill: #9aa4b1 }
"""
_LABEL_PX, _PLOT_PX, _ROW_PX = 400, 520, 18
_MIN_ERROR_POINTS = 1e-4


class SvgBar(NamedTuple):
    label: str
    value: float
    text: str
    #: "won", "lost" or "even", which picks the colour.
    kind: str
    spread: tuple[float, float] | None = None


def _render_chart(caption: str, bars: Sequence[SvgBar], origin: float) -> str:
    """Render an SVG chart of `bars` that start at `origin`, on a log scale."""
    if not bars:
        return ""
    values = [origin, *(value for bar in bars for value in (bar.value, *(bar.spread or ())))]
    low, high = math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 1
    height = _ROW_PX * (len(bars) + 1)

    def to_x(value: float) -> float:
        return round(_LABEL_PX + _PLOT_PX * (math.log10(value) - low) / (high - low), 1)

    parts = []
    for tick in (10.0**power for power in range(low, high + 1)):
        parts.append(f'<line x1="{to_x(tick)}" x2="{to_x(tick)}" y1="{_ROW_PX - 3}" y2="{height}"/>')
        parts.append(f'<text x="{to_x(tick)}" y="11" text-anchor="middle">{tick:g}</text>')
    for row, bar in enumerate(bars, 1):
        y, (left, right) = row * _ROW_PX, sorted((to_x(origin), to_x(bar.value)))
        parts.append(f'<text x="{_LABEL_PX - 8}" y="{y + 12}" text-anchor="end">{escape(bar.label)}</text>')
        parts.append(
            f'<rect class="{bar.kind}" x="{left}" y="{y + 2}" width="{right - left + 1:.1f}" height="13"/>'
        )
        if bar.spread:
            first, last = map(to_x, bar.spread)
            parts.append(f'<line class="spread" x1="{first}" x2="{last}" y1="{y + 8.5}" y2="{y + 8.5}"/>')
            right = max(right, last)
        parts.append(f'<text x="{right + 6}" y="{y + 12}">{escape(bar.text)}</text>')
    frame = f'viewBox="0 0 1000 {height}" role="img" aria-label="{escape(caption)}"'
    return f"<p>{escape(caption)}</p><svg {frame}>{''.join(parts)}</svg>"


def _build_ratio_bar(label: str, ratios: Sequence[float]) -> SvgBar:
    return SvgBar(
        label,
        median(ratios),
        format_ratio(median(ratios)),
        classify_ratios(ratios),
        (min(ratios), max(ratios)),
    )


def _render_timing_chart(case_results: Sequence[CaseResult]) -> str:
    bars = [
        _build_ratio_bar(f"{case_result.case} against {timing.contender}", timing.ratios)
        for case_result in case_results
        for timing in case_result.timings[1:]
    ]
    savings = [
        _build_ratio_bar(
            f"{case_result.case} against {timing.contender}", [timing.server_cpu_us / candidate.server_cpu_us]
        )
        for case_result in case_results
        for candidate, timing in product(case_result.timings[:1], case_result.timings[1:])
        if candidate.server_cpu_us and timing.server_cpu_us
    ]
    return _render_chart(
        "Server time: the baseline's over Cutline's. Blue is won, orange lost.", savings, 1
    ) + _render_chart("Cutline's speed over the baseline's. A line spans the rounds.", bars, 1)


def _render_memory_chart(footprints: Sequence[MemoryFootprint]) -> str:
    bars = []
    for each in footprints:
        if (
            each.sorted_set_bytes
            and each.board_bytes
            and (ratio := each.sorted_set_bytes / each.board_bytes) > 0
        ):
            bars.append(_build_ratio_bar(f"{each.players:,} {each.ids} ids", [ratio]))
    return _render_chart("A sorted set's memory over Cutline's.", bars, 1)


def _render_accuracy_chart(results: Sequence[AccuracyResult]) -> str:
    bars = [
        SvgBar(
            f"{each.distribution}: {tables.format_method_label(each.method)}",
            max(each.errors.worst_points, _MIN_ERROR_POINTS),
            f"{each.errors.worst_points:.4f}",
            "won" if each.method == "cutline" else "even",
        )
        for each in results
    ]
    return _render_chart("Worst error in percentile points. Shorter is better.", bars, _MIN_ERROR_POINTS)


def _render_section(table: ReportTable, chart: str = "") -> str:
    def render_row(tag: str, cells: Sequence[str]) -> str:
        kinds = (' class="left"' if index in table.left_columns else "" for index in range(len(cells)))
        inner = "".join(
            f"<{tag}{kind}>{escape(cell)}</{tag}>" for kind, cell in zip(kinds, cells, strict=True)
        )
        return f'<tr class="first">{inner}</tr>' if cells and cells[0] else f"<tr>{inner}</tr>"

    body = render_row("th", table.header) + "".join(render_row("td", row) for row in table.rows)
    grid = f'<div class="scroll"><table>{body}</table></div>'
    return f"<h2>{escape(table.title)}</h2>{chart}{grid}<p>{escape(table.note)}</p>"


def render_html_report(report: BenchmarkReport) -> str:
    sections = [_render_section(tables.build_scale_table(report.scale))] if report.scale else []
    for title, case_results in tables.group_by_board(report).items():
        sections.append(
            _render_section(
                tables.build_timing_table(title, case_results), _render_timing_chart(case_results)
            )
        )
    if report.http:
        bars = [_build_ratio_bar(each.scenario, [each.ratio]) for each in report.http.contests if each.ratio]
        chart = _render_chart("Cutline's requests a second over Flask's.", bars, 1)
        sections.append(_render_section(tables.build_http_table(report.http), chart))
    if report.memory:
        sections.append(
            _render_section(tables.build_memory_table(report), _render_memory_chart(report.memory))
        )
    for title, results in tables.group_by_stage(report.accuracy).items():
        sections.append(
            _render_section(tables.build_accuracy_table(title, results), _render_accuracy_chart(results))
        )
    sections += map(_render_section, tables.build_context_tables(report))
    title = escape(f"cutline-bench {report.command}")
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>'
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
        f"<h1>{title}</h1>{''.join(sections)}</html>\n"
    )
