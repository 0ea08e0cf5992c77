"""The plot of a breakdown."""

import unicodedata
from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

from cutline_base.errors import InvalidInput
from cutline_base.tables import Row
from cutline_sketches import display
from cutline_sketches.plots.figures import (
    NotebookFigure,
    configure_score_axis,
    create_subplots,
    escape_mathtext,
    format_number_axis,
    to_quantile_arrays,
)

_MAX_SEGMENTS, _MAX_NAME_CHARS = 40, 28


def _format_name(value: str) -> str:
    text = "".join(" " if unicodedata.category(each) == "Cc" else each for each in value)
    return escape_mathtext(text if len(text) <= _MAX_NAME_CHARS else text[: _MAX_NAME_CHARS - 1] + "…")


def plot_breakdown(title: str, entries: Sequence[Row], durations: bool) -> NotebookFigure:
    """Plot `entries`, the result of `Breakdown.summary`."""
    if not entries:
        raise InvalidInput(f"{title} has no players to draw")
    shown = entries[:_MAX_SEGMENTS]
    if len(shown) < len(entries):
        title += f": the largest {len(shown)} of {len(entries):,}"
    figure, (left, right) = create_subplots(title, 1, 2, sharey=True, width_ratios=[3, 1])
    figure.set_figheight(2.2 + 0.24 * len(shown))
    positions, (scores, lows, highs) = np.arange(len(shown)), to_quantile_arrays(shown)
    left.hlines(positions, scores.min(axis=0), scores.max(axis=0), color="0.8", linewidth=1)
    for index, row in enumerate(shown[0]["quantiles"]):
        left.hlines(positions, lows[index], highs[index], color=f"C{index}", alpha=0.35, linewidth=6)
        # Quantiles that share a score stay visible, as rings around each other.
        size, layer = 4 + 1.3 * index, 10 + len(scores) - index
        name = display.format_quantile_name(row["quantile"])
        left.plot(scores[index], positions, "o", color=f"C{index}", markersize=size, zorder=layer, label=name)
    configure_score_axis(left, "x", scores, durations)
    left.set_yticks(positions, [_format_name(entry["value"]) for entry in shown], fontsize=9)
    left.set_ylim(len(shown) - 0.4, -0.6)
    bars = right.barh(positions, [entry["total"] for entry in shown], color="0.65")
    right.bar_label(bars, [f"{entry['total']:,}" for entry in shown], padding=3, fontsize=8)
    right.set(xlabel="players", xlim=(0, 1.3 * max(entry["total"] for entry in shown)))
    right.xaxis.set_major_locator(MaxNLocator(3, integer=True))
    format_number_axis(right.xaxis)
    figure.legend(loc="outside lower center", ncols=min(len(scores), 10), frameon=False)
    return figure
