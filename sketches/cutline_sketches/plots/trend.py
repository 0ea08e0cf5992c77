"""The plot of quantiles over consecutive periods."""

from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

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

_MAX_LABELS, _MAX_UNROTATED_CHARS = 26, 100


def plot_trend(entries: Sequence[Row], title: str | None, durations: bool) -> NotebookFigure:
    """Plot `entries`, the result of `Trend.summary`."""
    labels = [entry["label"] for entry in entries]
    title = f"From {labels[0]} to {labels[-1]}" if title is None else title
    figure, (top, bottom) = create_subplots(title, 2, 1, sharex=True, height_ratios=[3, 1])
    positions = np.arange(len(labels))
    scores, lows, highs = to_quantile_arrays(entries)
    for index, quantile in enumerate(row["quantile"] for row in entries[0]["quantiles"]):
        top.plot(
            positions, scores[index], marker="o", markersize=4, label=display.format_quantile_name(quantile)
        )
        top.fill_between(positions, lows[index], highs[index], color=f"C{index}", alpha=0.2, linewidth=0)
    configure_score_axis(top, "y", scores, durations)
    top.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, reverse=True)
    bottom.bar(positions, [entry["total"] for entry in entries], color="0.65")
    bottom.set_ylabel("players")
    bottom.yaxis.set_major_locator(MaxNLocator(3, integer=True))
    format_number_axis(bottom.yaxis)
    # The first period and the last always have their names.
    stride = -(-len(labels) // _MAX_LABELS)
    named = [*range(0, len(labels) - stride, stride), len(labels) - 1]
    names = [escape_mathtext(labels[index]) for index in named]
    bottom.set_xticks(named, names, fontsize=9)
    if len(names) * (max(map(len, names)) + 1) > _MAX_UNROTATED_CHARS:
        bottom.set_xticks(named, names, rotation=50, ha="right", rotation_mode="anchor")
    return figure
