"""Results formatted as table sections, which both the terminal and notebooks render."""

from collections.abc import Sequence
from typing import NamedTuple

from cutline_base.tables import (
    Row,
    ScoreFormatter,
    format_bounds,
    format_count,
    format_number,
    render_html_table,
)
from cutline_sketches.badges import format_required_score
from cutline_sketches.distribution import ScoreDistribution
from cutline_sketches.summary import TRIM_SHARE

BAR_COLUMN = " "


class TableSection(NamedTuple):
    title: str
    rows: list[dict[str, str]]


def render_html(sections: Sequence[TableSection]) -> str:
    return "".join(
        render_html_table(section.rows, section.title, left_column=BAR_COLUMN) for section in sections
    )


def format_player_count(count: int) -> str:
    return format_count(count, "player")


def format_headline(distribution: ScoreDistribution) -> str:
    name = f"{distribution.label}: " if distribution.label else ""
    return f"{name}{format_player_count(distribution.total)}, {distribution.order} scores win"


def format_quantile_name(quantile: float) -> str:
    return {0: "min", 0.5: "median", 1: "max"}.get(quantile) or f"p{format_number(100 * quantile, 10)}"


def _format_value(row: Row, name: str, formatter: ScoreFormatter, digits: int = 6) -> str:
    if row[name] is None:
        return "-"
    # An exact score is shown at full precision. A mean is a quotient, so its last digits are noise.
    return formatter(row[name], 17 if name == "score" and row["score_low"] == row["score_high"] else digits)


def _format_bounds(row: Row, name: str, formatter: ScoreFormatter, digits: int = 6) -> str:
    return (
        "" if row[name] is None else format_bounds(row[f"{name}_low"], row[f"{name}_high"], digits, formatter)
    )


def build_overview_sections(
    distribution: ScoreDistribution, summary: Row, histogram: TableSection | None
) -> list[TableSection]:
    if histogram is None:
        return [TableSection(format_headline(distribution), [])]
    formatter = distribution.formatter
    figures = [(format_quantile_name(row["quantile"]), row, "score") for row in summary["quantiles"]]
    figures += [("mean", summary, "mean"), (f"mean, {TRIM_SHARE:.0%} trimmed", summary, "trimmed_mean")]
    scores = [
        {
            "": title,
            "score": _format_value(row, name, formatter),
            "bounds": _format_bounds(row, name, formatter),
        }
        for title, row, name in figures
    ]
    badges = [
        {"badge": row["badge"], "needs": format_required_score(row["score"], distribution.order, formatter)}
        for row in summary["badges"]
    ]
    ties = [
        {
            "score": formatter(row["score"], 17),
            "players": f"{row['count']:,.0f}",
            "share": f"{row['count'] / summary['total']:.1%}",
        }
        for row in summary["ties"]
    ]
    sections = (
        TableSection(format_headline(distribution), scores),
        TableSection("Badges", badges),
        TableSection("Mass ties", ties),
    )
    return [*(section for section in sections if section.rows), histogram]


def build_comparison_sections(entries: Sequence[Row], formatter: ScoreFormatter) -> list[TableSection]:
    baseline, *others = entries
    sections = []
    for entry in others:
        rows = [
            {
                "": format_quantile_name(row["quantile"]),
                "from": _format_value(base, "score", formatter),
                "to": _format_value(row, "score", formatter),
                "shift": ("+" if row["shift"] > 0 else "") + _format_value(row, "shift", formatter),
                "bounds of the shift": _format_bounds(row, "shift", formatter),
            }
            for base, row in zip(baseline["quantiles"], entry["quantiles"], strict=True)
        ]
        ends = " to ".join(
            f"{end['label']} ({format_player_count(end['total'])})" for end in (baseline, entry)
        )
        distance = _format_value(entry, "ks_distance", format_number, 3)
        bounds = _format_bounds(entry, "ks_distance", format_number, 3)
        sections.append(TableSection(f"From {ends}\nKolmogorov-Smirnov distance {distance} ({bounds})", rows))
    return sections


def build_trend_section(entries: Sequence[Row], formatter: ScoreFormatter) -> TableSection:
    rows = [
        {"": entry["label"], "players": f"{entry['total']:,}"}
        | {
            format_quantile_name(row["quantile"]): _format_value(row, "score", formatter)
            for row in entry["quantiles"]
        }
        for entry in entries
    ]
    return TableSection("Trend", rows)
