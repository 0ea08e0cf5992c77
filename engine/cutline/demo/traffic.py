"""Synthetic traffic that keeps updating a board with periods."""

from datetime import datetime, timedelta

import numpy as np

from cutline.client.blocking.database import Board
from cutline.demo.population import Population, to_player_ids
from cutline.demo.scenario import ProgressFactory, submit_timed
from cutline.model.results import Entry

PERIODS = ("all", "weekly", "daily")
TICK_S = 0.25
_GAMES_PER_TICK = 250
#: Few random games affect the top, so this many leaders play more often than the rest.
_ACTIVE_LEADER_COUNT = 40


class DemoTraffic:
    def __init__(self, board: Board, population: Population) -> None:
        self._board, self._population = board, population
        self._active_leaders = np.arange(1)

    def populate(self, now: datetime, start_stage: ProgressFactory) -> None:
        """Give every player a score today, and some a score yesterday."""
        population, yesterday = self._population, now - timedelta(days=1)
        self._board.submit_many(
            [Entry(*game, at=yesterday) for game in population.play_random_games(1 + population.size // 10)]
        )
        submit_timed(self._board, population.play_first_games(), "Loading players", start_stage)
        self._active_leaders = population.get_ranking()[:_ACTIVE_LEADER_COUNT]

    def pick_example_player(self) -> str:
        """Return a player who has a badge but, on a large board, no exact rank."""
        population = self._population
        return to_player_ids(population.get_ranking()[[population.size // 6]])[0]

    def play_tick(self) -> None:
        population = self._population
        leader = population.random.choice(self._active_leaders, 1)
        self._board.submit_many(population.play_random_games(_GAMES_PER_TICK) + population.play(leader))
