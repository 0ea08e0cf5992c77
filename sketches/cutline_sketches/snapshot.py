"""`Snapshot`, an in-memory copy of a board's score distribution: construction, storage and display."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from cutline_base.errors import InvalidInput
from cutline_base.extras import import_optional
from cutline_base.tables import Row, TabularResult
from cutline_sketches import apache, display, storage, summary
from cutline_sketches.arrays import FloatArray
from cutline_sketches.bounded_cdf import BoundedCdf
from cutline_sketches.comparison import Comparison
from cutline_sketches.counts import BandCounts
from cutline_sketches.distribution import ScoreDistribution, require_same_order
from cutline_sketches.histogram import Histogram, build_histogram_section
from cutline_sketches.rules import ScoreRules

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ShardReading(NamedTuple):
    """One shard, as read from Redis."""

    #: The counts of the players outside the exact tier.
    counts: BandCounts
    #: Ascending: the exact tier's first sort value, every `tier_stride`-th after it, and its last.
    tier_sort_values: Sequence[float] | FloatArray
    tier_size: int
    tier_stride: int
    #: No score has a fraction.
    whole: bool
    #: No player in the bands has a lower sort value, so counts below this value are exact.
    exact_cutoff: float = -math.inf


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot(ScoreDistribution, TabularResult):
    """A board's scores at one moment. It never changes, and needs no Redis."""

    @classmethod
    def from_shards(
        cls,
        shards: Sequence[ShardReading],
        *,
        order: str,
        badges: Sequence[float],
        label: str = "",
        rules: ScoreRules | None = None,
    ) -> Self:
        whole = all(shard.whole for shard in shards)
        complete = [
            np.asarray(s.tier_sort_values, np.float64)
            for s in shards
            if len(s.tier_sort_values) == s.tier_size
        ]
        sort_values = np.sort(np.concatenate([*complete, []]), kind="stable")
        # For tiers that were read completely, `from_sorted` determines `whole` from the values.
        tiers = [BoundedCdf.from_sorted(sort_values, len(sort_values), 1, whole=True)] + [
            BoundedCdf.from_sorted(
                np.asarray(s.tier_sort_values, np.float64), s.tier_size, s.tier_stride, whole
            )
            for s in shards
            if len(s.tier_sort_values) != s.tier_size
        ]
        inside = BoundedCdf.sum(tiers)
        outside = [
            BoundedCdf.from_counts(s.counts, whole and inside.whole, s.exact_cutoff)
            for s in shards
            if s.counts.total
        ]
        return cls(BoundedCdf.sum([inside, *outside]), order, tuple(badges), label, rules or ScoreRules())

    @classmethod
    def merge(cls, snapshots: Iterable[Self], label: str | None = None) -> Self:
        """Return the distribution of boards with no player in common, such as regions.

        Their bounds add up.
        """
        parts = [] if isinstance(snapshots, Snapshot) else list(snapshots)
        if not parts or not all(isinstance(part, Snapshot) for part in parts):
            raise InvalidInput("merge takes a list of one snapshot or more", "snapshots")
        require_same_order(parts, "merge")
        if label is None:
            label = " + ".join(dict.fromkeys(part.label for part in parts if part.label))
        badges = tuple(badge for part in parts for badge in part.badges)
        rules = ScoreRules.merge([part.rules for part in parts])
        return cls(BoundedCdf.sum([part.bounded_cdf for part in parts]), parts[0].order, badges, label, rules)

    def __add__(self, other: Self) -> Self:
        return self.merge([self, other]) if isinstance(other, Snapshot) else NotImplemented

    def to_bytes(self) -> bytes:
        return storage.encode_snapshot(self)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(*storage.decode_snapshot(data, "this"))

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file that `load` reads. A file already there is replaced whole or not at all."""
        storage.write_file(path, self.to_bytes())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        return cls(*storage.decode_snapshot(storage.read_snapshot_file(path), str(path)))

    def to_kll(self, k: int = 200) -> bytes:
        """Return an Apache DataSketches KLL sketch of doubles. It needs the `datasketches` extra."""
        return apache.serialize_kll(self, k)

    def to_tdigest(self, k: int = 200) -> bytes:
        """Return an Apache DataSketches t-digest of doubles. It needs the `datasketches` extra."""
        return apache.serialize_tdigest(self, k)

    def histogram(self, bins: int | ArrayLike = 24, scale: str = "auto") -> Histogram:
        """Count players between explicit edges, or in at most `bins` bins on a "linear", "log" or "auto"
        scale.
        """
        return Histogram.from_distribution(self, bins, scale)

    def compare(self, *others: Self, quantiles: Sequence[float] = summary.DEFAULT_QUANTILES) -> Comparison:
        """Compare `others` with this snapshot as the baseline."""
        return Comparison([self, *others], quantiles)

    def summary(self, quantiles: Sequence[float] = summary.DEFAULT_QUANTILES) -> Row:
        """Return the main statistics and their bounds, in JSON-serializable form."""
        return summary.build_summary(self, quantiles)

    def rows(self) -> list[Row]:
        """Return the score at every percentile, and at the 99.9th and 99.99th, with bounds."""
        return summary.build_quantile_rows(self, [*(np.arange(100) / 100), 0.999, 0.9999, 1])

    def plot(
        self,
        path: str | PathLike[str] | None = None,
        *,
        bins: int | ArrayLike = 24,
        scale: str = "auto",
        title: str | None = None,
    ) -> "Figure":
        """Draw the histogram and the top percent of each score. It needs the `plot` extra."""
        import_optional("matplotlib", "plot")
        from cutline_sketches.plots import shapes

        return shapes.plot_distribution(self, self.histogram(bins, scale), title).save_to(path)

    def __repr__(self) -> str:
        return f"<Snapshot {display.format_headline(self)}>"

    def _repr_html_(self) -> str:
        bars = build_histogram_section(self.histogram()) if self.total else None
        return display.render_html(display.build_overview_sections(self, self.summary(), bars))
