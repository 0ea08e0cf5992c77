"""Figure and axis helpers for all plots.

They avoid pyplot, which has global state and may require a display.
"""

from collections.abc import Sequence
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator
from numpy.typing import NDArray

from cutline_base.errors import InvalidInput
from cutline_base.tables import Row
from cutline_sketches import storage
from cutline_sketches.axes import LOG_EPSILON, Axis, format_tick

_FORMATS = ("png", "svg")
_MAX_TICKS = 9
#: Scores whose sizes differ by more than this go on a log axis.
_LOG_RATIO = 30
_MARGIN = 0.03


class NotebookFigure(Figure):
    """A figure that a notebook shows without pyplot."""

    def save_to(self, path: str | PathLike[str] | None) -> Self:
        if path is not None:
            image_format = Path(path).suffix.lower().lstrip(".")
            if image_format not in _FORMATS:
                raise InvalidInput(f"a plot's name must end in .png or .svg, unlike {path}", "path")
            storage.write_file(path, self._render(image_format))
        return self

    def _render(self, image_format: str) -> bytes:
        buffer = BytesIO()
        self.savefig(buffer, format=image_format)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self._render("png")


def escape_mathtext(text: str) -> str:
    """Escape dollar signs, so that matplotlib does not parse `text` as mathtext."""
    return text.replace("$", r"\$")


def create_subplots(
    title: str, rows: int, columns: int, **subplot_options: Any
) -> tuple[NotebookFigure, Any]:
    figure = NotebookFigure(figsize=(12, 5.2), dpi=110, layout="constrained")
    figure.suptitle(escape_mathtext(title), fontweight="bold")
    all_axes = figure.subplots(rows, columns, **subplot_options)
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.set_axisbelow(True)
    return figure, all_axes


def format_number_axis(axis: Any, suffix: str = "") -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_tick(float(f"{value:.12g}")) + suffix))
    axis.set_minor_locator(NullLocator())


def configure_log_axis(axes: Axes, low: float, high: float, suffix: str = "") -> None:
    """Configure a logarithmic y axis for counts or percents."""
    axes.set(yscale="log", ylim=(low, high), yticks=Axis("log").get_ticks(low, high, _MAX_TICKS, not suffix))
    format_number_axis(axes.yaxis, suffix)


def configure_score_axis(axes: Axes, name: str, scores: NDArray[np.float64], durations: bool) -> None:
    """Lay out the axis "x" or "y" so that round labels enclose these scores."""
    known = scores[np.isfinite(scores)]
    if not len(known):
        return
    low, high = float(known.min()), float(known.max())
    sizes = np.abs(known[np.abs(known) > LOG_EPSILON])
    axis = Axis()
    if len(sizes) and sizes.max() > _LOG_RATIO * sizes.min():
        axis = Axis("log") if low > LOG_EPSILON else Axis("signed", float(sizes.min()))
    start, stop = axis.to_positions([low, high]).tolist()
    length = next(size for size in (stop - start, abs(start), 1) if size > LOG_EPSILON)
    # Among the ticks of a wider range, the nearest ones outside the scores become the axis's ends.
    wider = axis.to_scores([start - length / 2, stop + length / 2]).tolist()
    ticks = axis.get_ticks(wider[0], wider[1], 2 * _MAX_TICKS, False, durations)
    ticks = ticks[max(0, ticks.searchsorted(low, "right") - 1) : ticks.searchsorted(high) + 1]
    start, stop = axis.to_positions([min(low, ticks[0]), max(high, ticks[-1])]).tolist()
    limits = axis.to_scores([start - _MARGIN * length, stop + _MARGIN * length])
    if axis.kind != "linear":
        floor = np.finfo(float).tiny if axis.kind == "log" else -np.inf
        functions = (lambda values: axis.to_positions(np.maximum(values, floor))), axis.to_scores
        getattr(axes, f"set_{name}scale")("function", functions=functions)
    getattr(axes, f"set_{name}ticks")(ticks, [format_tick(tick, durations) for tick in ticks.tolist()])
    label = "score (bounds shaded)" if axis.kind == "linear" else "score (log scale, bounds shaded)"
    axes.set(**{f"{name}lim": limits, f"{name}label": label})


def to_quantile_arrays(entries: Sequence[Row]) -> list[NDArray[np.float64]]:
    """Return the scores, lower bounds and upper bounds, each indexed by quantile and then by entry."""
    # As floats, the None of an empty period is NaN, which leaves a gap.
    return [
        np.array([[row[name] for row in entry["quantiles"]] for entry in entries], float).T
        for name in ("score", "score_low", "score_high")
    ]
