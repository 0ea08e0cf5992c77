"""Plots of one or several distributions: a histogram, next to the top percent of each score."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from cutline_base.tables import Row, format_number
from cutline_sketches import display
from cutline_sketches.badges import format_required_score
from cutline_sketches.bounded_cdf import BoundedCdf
from cutline_sketches.chart import HistogramBar, HistogramChart
from cutline_sketches.distribution import ScoreDistribution
from cutline_sketches.edges import is_evenly_spaced
from cutline_sketches.histogram import Histogram
from cutline_sketches.plots.figures import (
    NotebookFigure,
    configure_log_axis,
    create_subplots,
    escape_mathtext,
    format_number_axis,
)
from cutline_sketches.rules import ScoreRules
from cutline_sketches.summary import find_mass_ties

_MAX_TICKS, _AXIS_WIDTH_CHARS = 10, 64
_STYLES: dict[str, dict[str, Any]] = {
    "bin": {"color": "C0", "edgecolor": "white", "linewidth": 0.5},
    "end": {"color": "0.85", "edgecolor": "0.45", "hatch": "//", "linewidth": 0.5},
    "tie": {"color": "C1"},
}


def _configure_chart_axis(axes: Axes, chart: HistogramChart) -> None:
    longest = max(len(text) for _, text in chart.get_ticks(_MAX_TICKS))
    positions, texts = zip(
        *chart.get_ticks(min(_MAX_TICKS, max(2, _AXIS_WIDTH_CHARS // (longest + 2)))), strict=True
    )
    axes.set_xticks(positions, texts, fontsize=9)
    axes.set(
        xlim=(-0.02, 1.02), xlabel="score" if chart.bins.layout.axis.kind == "linear" else "score (log scale)"
    )


def _draw_top_percent_curve(
    axes: Axes, chart: HistogramChart, snapshot: ScoreDistribution, colour: str
) -> Any:
    low, high = snapshot.extent()
    tail = np.geomspace(1 / snapshot.total, 1, 400).clip(0, 1)
    scores = snapshot.quantile(np.concatenate([np.linspace(0, 1, 400), tail, 1 - tail]))
    # Add the adjacent doubles of each score, so that a tie is drawn as a vertical step.
    scores = np.concatenate([scores, np.nextafter(scores, -np.inf), np.nextafter(scores, np.inf)])
    if snapshot.whole:
        scores = np.concatenate([scores, np.round(scores) - 1, np.round(scores) + 1])
    scores = np.unique(scores.clip(low, high))
    floor = 100 / snapshot.total
    lower, upper = (np.maximum(side, floor) for side in snapshot.top_percent_bounds(scores))
    axes.fill_between(chart.get_positions(scores), lower, upper, color=colour, alpha=0.2, linewidth=0)
    marker = "o" if len(scores) == 1 else ""
    return axes.plot(
        chart.get_positions(scores),
        np.maximum(snapshot.top_percent(scores), floor),
        color=colour,
        marker=marker,
    )[0]


def _configure_top_percent_axes(axes: Axes, chart: HistogramChart, players: int) -> None:
    configure_log_axis(axes, min(10, 10 ** np.floor(np.log10(100 / players))) / 1.3, 130, "%")
    axes.set_ylabel("top percent (log scale, bounds shaded)")
    _configure_chart_axis(axes, chart)


def _draw_bars(axes: Axes, chart: HistogramChart) -> None:
    """Draw the histogram's bars. With explicit, uneven edges, a bar's area represents its count."""
    bins, bars = chart.bins, chart.build_bars()
    by_area = bins.scale == "given" and not is_evenly_spaced(bins.layout.grid, bins.layout.axis)

    # An unbounded end bin has no finite score width, so its drawn width is used.
    width_per_point = next(((x.right - x.left) / (x.high - x.low) for x in bars if x.kind == "bin"), 1.0)

    def get_height(bar: HistogramBar, count: float) -> float:
        if not by_area:
            return count
        return count / (bar.right - bar.left) * width_per_point

    for kind, style in _STYLES.items():
        kind_bars = [bar for bar in bars if bar.kind == kind]
        sizes = [get_height(bar, bar.count) for bar in kind_bars], [bar.right - bar.left for bar in kind_bars]
        drawn = axes.bar([bar.left for bar in kind_bars], *sizes, align="edge", **style)
        if kind == "end":
            axes.bar_label(drawn, [f"{bar.count:,.0f}" for bar in kind_bars], padding=4, fontsize=8)
    if approximate_bars := [bar for bar in bars if bar.count_high > bar.count_low]:
        lows, highs = (
            [get_height(x, x.count_low) for x in approximate_bars],
            [get_height(x, x.count_high) for x in approximate_bars],
        )
        axes.vlines(
            [(bar.left + bar.right) / 2 for bar in approximate_bars], lows, highs, color="0.2", linewidth=1
        )
    tallest = max(get_height(bar, bar.count) for bar in bars) or 1
    if bins.steep and not by_area:
        configure_log_axis(axes, 0.5, tallest * 4)
        axes.set_ylabel("players (log scale)")
    else:
        axes.set(ylim=(0, tallest * 1.25), ylabel="players for each point of score" if by_area else "players")
        axes.yaxis.set_major_locator(MaxNLocator(integer=not by_area, steps=[1, 2, 5, 10]))
        format_number_axis(axes.yaxis)


def plot_distribution(snapshot: ScoreDistribution, bins: Histogram, title: str | None) -> NotebookFigure:
    figure, (left, right) = create_subplots(
        display.format_headline(snapshot) if title is None else title, 1, 2
    )
    _draw_bars(left, chart := HistogramChart(bins))
    _configure_chart_axis(left, chart)
    left.grid(False, axis="x")
    ties = [
        f"{tie['count']:,.0f} ({tie['count'] / snapshot.total:.0%}) "
        f"tie at {snapshot.formatter(tie['score'], 17)}"
        for tie in find_mass_ties(snapshot)[:3]
    ]
    left.text(0.98, 0.98, "\n".join(ties), transform=left.transAxes, ha="right", va="top")

    # A caller's own edges may cover only some of the scores.
    chart = (
        HistogramChart(Histogram.from_distribution(snapshot, 24, "auto")) if bins.scale == "given" else chart
    )
    _draw_top_percent_curve(right, chart, snapshot, "0.3")
    _configure_top_percent_axes(right, chart, snapshot.total)
    required_scores = {name: score for name, score in snapshot.badge_scores().items() if score is not None}
    for name, score in required_scores.items():
        label = f"{name}: {format_required_score(score, snapshot.order, snapshot.formatter)}"
        right.plot(
            chart.get_positions(score),
            max(snapshot.top_percent(score), 100 / snapshot.total),
            "o",
            label=label,
        )
    if required_scores:
        right.legend(loc="lower left" if snapshot.order == "high" else "lower right")
    return figure


def _draw_step_histogram(axes: Axes, chart: HistogramChart, players: int, colour: str) -> None:
    """Draw the bins as a step line, with a marker for each end bar and each tie."""
    bars = chart.build_bars()
    if run := [bar for bar in bars if bar.kind == "bin"]:
        shares, sides = [100 * bar.count / players for bar in run], [run[0].left, *(bar.right for bar in run)]
        axes.stairs(shares, sides, color=colour, fill=True, alpha=0.12)
        axes.stairs(shares, sides, color=colour, linewidth=1.6)
    for bar in (bar for bar in bars if bar.kind != "bin" and bar.count):
        axes.plot((bar.left + bar.right) / 2, 100 * bar.count / players, "D", color=colour, alpha=0.7)


def plot_comparison(
    snapshots: Sequence[ScoreDistribution], entries: Sequence[Row], title: str | None
) -> NotebookFigure:
    """Plot `snapshots` together. `entries` is the result of `Comparison.summary`."""
    figure, (left, right) = create_subplots(
        f"Compared with {entries[0]['label']}" if title is None else title, 1, 2
    )
    rules = ScoreRules.merge([snapshot.rules for snapshot in snapshots])
    pooled = ScoreDistribution(
        BoundedCdf.sum([snapshot.bounded_cdf for snapshot in snapshots]), snapshots[0].order, (), "", rules
    )
    common, max_players = (
        Histogram.from_distribution(pooled, 24, "auto"),
        max(snapshot.total for snapshot in snapshots),
    )
    chart, lines, names = HistogramChart(common), [], []
    for index, (snapshot, entry) in enumerate(zip(snapshots, entries, strict=True)):
        _draw_step_histogram(left, HistogramChart(common.recount_bins(snapshot)), snapshot.total, f"C{index}")
        lines.append(_draw_top_percent_curve(right, chart, snapshot, f"C{index}"))
        distance = f", KS distance {format_number(entry['ks_distance'], 3)}" if index else ""
        names.append(
            escape_mathtext(f"{entry['label']}: {display.format_player_count(snapshot.total)}{distance}")
        )
    left.set_ylabel("share of players" + " (log scale)" * common.steep)
    if common.steep:
        configure_log_axis(left, 50 / max_players, 130, "%")
    else:
        format_number_axis(left.yaxis, "%")
    _configure_chart_axis(left, chart)
    _configure_top_percent_axes(right, chart, max_players)
    figure.legend(lines, names, loc="outside lower center", ncols=2, frameon=False)
    return figure
