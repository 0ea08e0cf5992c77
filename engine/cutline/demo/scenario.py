"""Loads a board, changes its scores, and measures it against the truth."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cutline.client.backend import get_backend
from cutline.client.blocking.database import Board, Database
from cutline.demo import memory
from cutline.demo.memory import MemoryComparison
from cutline.demo.population import GameRows, Population, to_game_rows, to_player_ids
from cutline.errors import UnsuitableServer
from cutline.model.health import BoardInfo
from cutline.model.results import Standing
from cutline_sketches.arrays import IntArray
from cutline_sketches.badges import BadgeThresholds

#: Starts a stage with its description and row count, and returns the function that reports progress.
ProgressFactory = Callable[[str, int], Callable[[int], None]]

BOARD = "arena"
_LEADER_COUNT = 5
_SHOWN_TOP_PERCENTS = (0.05, 0.8, 3, 8, 20, 40, 75)
_CHECKED_PLAYERS = 10_000
_ROWS_PER_TICK = 5000
#: Percentages are doubles, and the true values are computed with different rounding.
_TOLERANCE = 1e-9


class CheckedStanding(NamedTuple):
    """A player's standing on the board, and their true values from a full sort."""

    standing: Standing
    true_rank: int
    true_top_percent: float
    true_badge: str | None

    @property
    def error_points(self) -> float:
        return abs(self.standing.top_percent - self.true_top_percent)

    @property
    def is_within_bounds(self) -> bool:
        standing = self.standing
        return (
            standing.rank_low <= self.true_rank <= standing.rank_high
            and (not standing.exact or standing.rank == self.true_rank)
            and standing.top_percent_low - _TOLERANCE
            <= self.true_top_percent
            <= standing.top_percent_high + _TOLERANCE
        )


class DemoResult(NamedTuple):
    info: BoardInfo
    load_s: float
    changes: int
    change_s: float
    leaders: list[CheckedStanding]
    examples: list[CheckedStanding]
    checked: list[CheckedStanding]
    #: None if the server does not allow MEMORY USAGE.
    memory: MemoryComparison | None


class _ProgressList(GameRows):
    """A list that reports iteration progress. A generator would keep the board from reserving capacity."""

    advance: Callable[[int], None]
    _is_first_pass = True

    def __iter__(self) -> Iterator[tuple[str, int]]:
        # Only the first reader writes the rows. A later one just counts the players.
        is_first_pass, self._is_first_pass = self._is_first_pass, False
        return self._iter_with_progress() if is_first_pass else super().__iter__()

    def _iter_with_progress(self) -> Iterator[tuple[str, int]]:
        for start in range(0, len(self), _ROWS_PER_TICK):
            chunk = self[start : start + _ROWS_PER_TICK]
            yield from chunk
            self.advance(len(chunk))


def submit_timed(board: Board, games: GameRows, description: str, start_stage: ProgressFactory) -> float:
    """Submit `games` and return the elapsed seconds."""
    rows = _ProgressList(games)
    rows.advance = start_stage(description, len(games))
    started = time.perf_counter()
    board.submit_many(rows)
    return time.perf_counter() - started


def run_demo(db: Database, board: Board, population: Population, start_stage: ProgressFactory) -> DemoResult:
    """Run the demo on `board`, which must be an empty `sum` board."""
    size = population.size
    changes = (size + 1) // 2
    load_s = submit_timed(board, population.play_first_games(), "Loading players", start_stage)
    change_s = submit_timed(board, population.play_random_games(changes), "Changing scores", start_stage)
    board.promote()

    order = population.get_ranking()
    ranks = np.empty(size, np.int64)
    ranks[order] = np.arange(1, size + 1)
    thresholds = BadgeThresholds(board.options.badges)

    def pair_with_truth(standings: list[Standing], players: IntArray) -> list[CheckedStanding]:
        truths = zip(standings, ranks[players].tolist(), population.get_top_percents(players), strict=True)
        return [
            CheckedStanding(standing, rank, top, thresholds.get_badge(top)) for standing, rank, top in truths
        ]

    def check_players(players: IntArray) -> list[CheckedStanding]:
        return pair_with_truth(list(filter(None, board.standings(to_player_ids(players)))), players)

    top = board.top(_LEADER_COUNT)
    leaders = np.array([int(str(row.player).rpartition("_")[2]) for row in top])
    indexes = np.unique((np.array(_SHOWN_TOP_PERCENTS) * size / 100).astype(np.int64))
    return DemoResult(
        info=board.info(),
        load_s=load_s,
        changes=changes,
        change_s=change_s,
        leaders=pair_with_truth(top, leaders),
        examples=check_players(order[indexes]),
        checked=check_players(population.random.choice(size, min(size, _CHECKED_PLAYERS), replace=False)),
        memory=_measure_memory(db, board, population, start_stage),
    )


def _measure_memory(
    db: Database, board: Board, population: Population, start_stage: ProgressFactory
) -> MemoryComparison | None:
    driver, session = get_backend(db)
    try:
        board_bytes = driver.run(memory.measure_board_bytes(get_backend(board).view))
    except UnsuitableServer:
        return None
    totals = to_game_rows(np.arange(population.size), population.scores)
    advance = start_stage("Filling a sorted set", len(totals))
    try:
        set_bytes = driver.run(memory.measure_sorted_set_bytes(session, totals, advance))
        return MemoryComparison(board_bytes, set_bytes, driver.run(memory.get_server_version(session)))
    finally:
        driver.run(memory.remove_sorted_set(session))
