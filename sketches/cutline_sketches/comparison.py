"""Comparisons of distributions: against a baseline, or over consecutive periods."""

from collections import Counter
from collections.abc import Iterable, Sequence
from os import PathLike
from typing import TYPE_CHECKING

from cutline_base.errors import InvalidInput
from cutline_base.extras import import_optional
from cutline_base.tables import Row, TabularResult
from cutline_sketches import display
from cutline_sketches.distribution import ScoreDistribution, require_same_order
from cutline_sketches.summary import DEFAULT_QUANTILES, build_quantile_rows, to_bound_columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TREND_QUANTILES = (0.5, 0.9, 0.99)


class _SnapshotSeries(TabularResult):
    def __init__(
        self, snapshots: Iterable[ScoreDistribution], quantiles: Sequence[float], min_count: int
    ) -> None:
        self.snapshots = list(snapshots)
        if len(self.snapshots) < min_count or not all(
            isinstance(one, ScoreDistribution) for one in self.snapshots
        ):
            raise InvalidInput(f"this takes {min_count} or more snapshots", "snapshots")
        require_same_order(self.snapshots, "be compared")
        self.scores = [build_quantile_rows(snapshot, quantiles) for snapshot in self.snapshots]
        self.quantiles: list[float] = [row["quantile"] for row in self.scores[0]]
        if not self.quantiles:
            raise InvalidInput("give one quantile or more", "quantiles")
        # A missing or duplicate label gets its position as a suffix, so that every label is unique.
        uses = Counter(snapshot.label for snapshot in self.snapshots)
        self.labels = [
            one.label if one.label and uses[one.label] == 1 else f"{one.label} #{position}".strip()
            for position, one in enumerate(self.snapshots, 1)
        ]

    def summary(self) -> list[Row]:
        """Return one JSON-serializable entry per snapshot."""
        return [
            {"label": label, "total": snapshot.total, "quantiles": [dict(row) for row in scores]}
            for label, snapshot, scores in zip(self.labels, self.snapshots, self.scores, strict=True)
        ]

    def rows(self) -> list[Row]:
        """Return one row for each snapshot and quantile."""
        return [
            {name: value for name, value in entry.items() if name != "quantiles"} | row
            for entry in self.summary()
            for row in entry["quantiles"]
        ]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {', '.join(self.labels)}>"


class Comparison(_SnapshotSeries):
    """Quantile shifts and Kolmogorov-Smirnov distances from the first snapshot, the baseline."""

    def __init__(
        self, snapshots: Iterable[ScoreDistribution], quantiles: Sequence[float] = DEFAULT_QUANTILES
    ) -> None:
        super().__init__(snapshots, quantiles, min_count=2)
        baseline, *others = self.snapshots
        self._distances = [None, *(baseline.estimate_distance(other) for other in others)]
        base = baseline.estimate_quantile(self.quantiles)
        for row in self.scores[0]:
            row |= to_bound_columns("shift", None)
        for other, rows in zip(others, self.scores[1:], strict=True):
            for row, shift in zip(
                rows, (other.estimate_quantile(self.quantiles) - base).to_list(), strict=True
            ):
                row |= to_bound_columns("shift", shift)

    def summary(self) -> list[Row]:
        entries = zip(super().summary(), self._distances, strict=True)
        return [entry | to_bound_columns("ks_distance", distance) for entry, distance in entries]

    def plot(self, path: str | PathLike[str] | None = None, *, title: str | None = None) -> "Figure":
        """Draw the distributions over each other. It needs the `plot` extra."""
        import_optional("matplotlib", "plot")
        from cutline_sketches.plots import shapes

        return shapes.plot_comparison(self.snapshots, self.summary(), title).save_to(path)

    def _repr_html_(self) -> str:
        return display.render_html(
            display.build_comparison_sections(self.summary(), self.snapshots[0].formatter)
        )


class Trend(_SnapshotSeries):
    """Selected quantiles of consecutive snapshots, oldest first. An empty snapshot leaves a gap."""

    def __init__(
        self, snapshots: Iterable[ScoreDistribution], quantiles: Sequence[float] = TREND_QUANTILES
    ) -> None:
        super().__init__(snapshots, quantiles, min_count=1)

    def plot(self, path: str | PathLike[str] | None = None, *, title: str | None = None) -> "Figure":
        """Draw each quantile as a line within its bounds. It needs the `plot` extra."""
        import_optional("matplotlib", "plot")
        from cutline_sketches.plots import trend

        return trend.plot_trend(self.summary(), title, self.snapshots[0].rules.durations).save_to(path)

    def _repr_html_(self) -> str:
        return display.render_html([display.build_trend_section(self.summary(), self.snapshots[0].formatter)])
