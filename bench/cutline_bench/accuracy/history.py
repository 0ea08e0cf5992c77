"""Rounds of writes, from a named distribution or a file, and an in-memory reference board for them."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cutline.errors import InvalidInput
from cutline.formats.spec import FileSpec
from cutline.formats.staged_table import stage
from cutline.model.options import Options
from cutline_bench.accuracy.truth import GroundTruth
from cutline_bench.workload import ScoreRows, Workload, to_python_scores
from cutline_sketches.arrays import FloatArray, IntArray


class WriteRound(NamedTuple):
    """Writes in arrival order, with at most one per player."""

    numbers: IntArray
    scores: FloatArray


class AppliedWrites(NamedTuple):
    rows: ScoreRows
    #: The new score of each player that the rows changed. This is the input of the baseline sketches.
    changed_scores: FloatArray


class ReferenceBoard:
    def __init__(self, workload: Workload, names: list[str]) -> None:
        self.workload, self.write_count = workload, 0
        self._names = np.array(names, object)
        self._scores = np.full(len(names), np.nan)
        self._write_order = np.zeros(len(names), np.int64)

    def apply_round(self, write_round: WriteRound) -> AppliedWrites:
        numbers, new = write_round
        old, keep = self._scores[numbers], self.workload.keep
        if keep == "best":
            new = np.fmax(old, new)
        elif keep == "sum":
            totals = (np.nan_to_num(old) + new).tolist()
            # Python rounds correctly, as the board does; numpy does not.
            new = np.array([round(total, Options().decimals) if total % 1 else total for total in totals])
        changed = new != old
        moved = changed | (keep == "latest")
        self._scores[numbers] = new
        self._write_order[numbers[moved]] = self.write_count + np.flatnonzero(moved)
        self.write_count += len(numbers)
        rows = list(zip(self._names[numbers].tolist(), to_python_scores(write_round.scores), strict=True))
        return AppliedWrites(rows, new[changed])

    def compute_truth(self, probe_count: int) -> GroundTruth:
        """Sort all players, and probe evenly spaced ranks plus a quarter as many near the tier's cutoff."""
        order = np.lexsort((self._write_order, -self._scores))
        total, exact = len(order), self.workload.exact
        spaced = (
            np.linspace(0, total - 1, probe_count),
            np.linspace(0, min(3 * exact, total) - 1, probe_count // 4),
        )
        indexes = np.unique(np.concatenate(spaced).astype(np.int64))
        sort_values = -self._scores[order]
        as_good = np.searchsorted(sort_values, sort_values[indexes], side="right")
        return GroundTruth(
            total, exact, self._names[order[indexes]].tolist(), -sort_values[indexes], indexes + 1, as_good
        )


def generate_rounds(workload: Workload, round_indexes: range) -> Iterator[WriteRound]:
    for round_index in round_indexes:
        numbers = np.arange(workload.players)
        if workload.distribution != "ascending":
            np.random.default_rng([workload.seed, round_index]).shuffle(numbers)
        yield WriteRound(numbers, workload.generate_scores(numbers, round_index))


def read_rounds(path: Path, player_column: str, score_column: str) -> tuple[list[str], list[WriteRound]]:
    """Return a file's players, and its rows as rounds: every player's first row, then second, and so on."""
    with stage(path, FileSpec(player=player_column, score=score_column)) as staged:
        if not staged.rows:
            raise InvalidInput(f"{path.name} has no rows with a score", "file")
        sql = staged.space.sql
        names = [name for (name,) in sql.execute("SELECT DISTINCT player FROM staged ORDER BY 1").fetchall()]
        rows = sql.execute(
            "SELECT dense_rank() OVER (ORDER BY player) - 1 AS number, score, "
            "row_number() OVER (PARTITION BY player ORDER BY row) AS nth FROM staged ORDER BY nth, row"
        ).fetchnumpy()
    starts = np.flatnonzero(np.diff(rows["nth"])) + 1
    numbers, scores = (np.split(np.asarray(rows[name]), starts) for name in ("number", "score"))
    return names, [WriteRound(*pair) for pair in zip(numbers, scores, strict=True)]
