"""The true standings of sampled players, and the error of a method's results against them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cutline import Standing
from cutline.errors import Conflict
from cutline_bench.results import ErrorStats
from cutline_bench.workload import Workload, range_to_array
from cutline_sketches.arrays import FloatArray, IntArray

# Far below one player's share of any board, and far above floating-point rounding error.
_TOLERANCE_POINTS = 1e-10
_PLAYERS_PER_SLICE = 1_000_000


@dataclass(frozen=True)
class GroundTruth:
    total: int
    exact: int
    players: list[str]
    scores: FloatArray
    ranks: IntArray
    #: Players whose score is at least as good, self included.
    as_good_counts: IntArray

    @property
    def top_percent(self) -> FloatArray:
        return 100 * self.as_good_counts / self.total

    def measure_errors(self, top_percent: FloatArray) -> ErrorStats:
        points = np.abs(top_percent - self.top_percent)
        near = (points / self.top_percent)[(self.ranks > self.exact) & (self.ranks <= 3 * self.exact)]
        relative = round(100 * float(near.max()), 4) if len(near) else None
        return ErrorStats(len(points), float(points.max()), float(points.mean()), relative)

    def check_standings(self, standings: Sequence[Standing | None]) -> ErrorStats:
        """Measure the errors of `standings`.

        A bound counts as missed if it excludes the true value, or if a score, total or exact rank is wrong.
        """
        rows = [row for row in standings if row]
        if len(rows) != len(self.players):
            raise Conflict(f"{len(self.players) - len(rows):,} players who were written are not on the board")

        def get_column(field: str) -> FloatArray:
            return np.array([getattr(row, field) for row in rows], float)

        low, high = get_column("top_percent_low"), get_column("top_percent_high")
        within_bounds = (
            (low <= self.top_percent + _TOLERANCE_POINTS)
            & (self.top_percent <= high + _TOLERANCE_POINTS)
            & (get_column("rank_low") <= self.ranks)
            & (self.ranks <= get_column("rank_high"))
            & ((get_column("exact") == 0) | (get_column("rank") == self.ranks))
            & (get_column("total") == self.total)
            & (get_column("score") == self.scores)
        )
        errors = self.measure_errors(get_column("top_percent"))
        errors.bounds_missed = int((~within_bounds).sum())
        errors.widest_bounds_points = float((high - low).max())
        return errors


def compute_initial_truth(workload: Workload, probe_count: int, shared: bool = False) -> GroundTruth:
    """Compute the true standings of random players and some near the cutoff, one slice at a time.

    With `shared`, a rank is one more than the number of better scores.
    """
    slices, leaders = workload.split_players(_PLAYERS_PER_SLICE), np.empty(0, np.int64)
    for numbers in map(range_to_array, slices):
        candidates = np.concatenate([leaders, numbers])
        leaders = candidates[workload.find_top_indexes(candidates, 3 * workload.exact)]
    random_players = np.random.default_rng(workload.seed).integers(workload.players, size=probe_count)
    probed = np.union1d(
        random_players, leaders[np.linspace(0, len(leaders) - 1, probe_count // 4).astype(np.int64)]
    )
    scores = workload.generate_scores(probed)
    ahead, as_good = np.zeros(len(probed), np.int64), np.zeros(len(probed), np.int64)
    for span in slices:
        sort_values = -workload.generate_scores(range_to_array(span))
        order = np.argsort(sort_values, kind="stable")
        sort_values = sort_values[order]
        better, at_least_as_good = (
            np.searchsorted(sort_values, -scores),
            np.searchsorted(sort_values, -scores, "right"),
        )
        as_good += at_least_as_good
        if not shared:
            indexes = np.empty_like(order)
            indexes[order] = np.arange(len(order))
            own_indexes = indexes[np.clip(probed - span.start, 0, len(span) - 1)]
            better = np.select(
                [probed < span.start, probed < span.stop], [better, own_indexes], at_least_as_good
            )
        ahead += better
    return GroundTruth(
        workload.players, workload.exact, workload.get_player_ids(probed), scores, ahead + 1, as_good
    )
