"""A comparison of the segments of one dimension."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np

from cutline_base.errors import InvalidInput
from cutline_base.extras import import_optional
from cutline_base.tables import Row, TabularResult, format_duration, format_number
from cutline_sketches import display
from cutline_sketches.arrays import validate_quantiles
from cutline_sketches.snapshot import Snapshot
from cutline_sketches.summary import build_quantile_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BREAKDOWN_QUANTILES = (0.25, 0.5, 0.75, 0.9, 0.99, 1)


class Breakdown(TabularResult):
    """The player count and quantiles of each segment value, largest segment first."""

    def __init__(
        self,
        label: str,
        dimension: str,
        snapshots: Mapping[str, Snapshot],
        quantiles: Sequence[float] | None = None,
    ) -> None:
        self.label, self.dimension = label, dimension
        #: Keyed by segment value.
        self.snapshots = {value: snapshot for value, snapshot in snapshots.items() if snapshot.total}
        self._formatter = next((snapshot.formatter for snapshot in snapshots.values()), format_number)
        shares = validate_quantiles(BREAKDOWN_QUANTILES if quantiles is None else quantiles)
        self.quantiles: list[float] = np.unique(shares).tolist()
        if not self.quantiles:
            raise InvalidInput("give one quantile or more", "quantiles")
        self._scores = [build_quantile_rows(snapshot, self.quantiles) for snapshot in self.snapshots.values()]

    def summary(self) -> list[Row]:
        """Return one JSON-serializable entry per segment value."""
        return [
            {"value": value, "total": snapshot.total, "quantiles": [dict(row) for row in scores]}
            for (value, snapshot), scores in zip(self.snapshots.items(), self._scores, strict=True)
        ]

    def columns(self) -> list[str]:
        names = map(display.format_quantile_name, self.quantiles)
        return ["value", "players", *(name + end for name in names for end in ("", "_low", "_high"))]

    def rows(self) -> list[Row]:
        """Return one row per segment value, with three columns per quantile: the estimate and its bounds."""
        columns, rows = self.columns(), []
        for entry in self.summary():
            scores = [
                row[name] for row in entry["quantiles"] for name in ("score", "score_low", "score_high")
            ]
            rows.append(dict(zip(columns, [entry["value"], entry["total"], *scores], strict=True)))
        return rows

    def section(self) -> display.TableSection:
        entries = [entry | {"label": entry["value"]} for entry in self.summary()]
        return display.build_trend_section(entries, self._formatter)._replace(
            title=f"{self.label} by {self.dimension}"
        )

    def plot(self, path: str | PathLike[str] | None = None, *, title: str | None = None) -> "Figure":
        """Draw the quantiles and the players of the largest segments. It needs the `plot` extra."""
        import_optional("matplotlib", "plot")
        from cutline_sketches.plots import breakdown

        title = f"{self.label} by {self.dimension}" if title is None else title
        return breakdown.plot_breakdown(title, self.summary(), self._formatter is format_duration).save_to(
            path
        )

    def __repr__(self) -> str:
        return f"<Breakdown of {self.label} by {self.dimension}: {len(self.snapshots):,} values>"

    def _repr_html_(self) -> str:
        return display.render_html([self.section()])
