"""Synthetic players who earn points, and their true ranks."""

import numpy as np

from cutline_sketches.arrays import IntArray

GameRows = list[tuple[str, int]]


def to_player_ids(players: IntArray) -> list[str]:
    return [f"player_{number}" for number in players.tolist()]


def to_game_rows(players: IntArray, points: IntArray) -> GameRows:
    return list(zip(to_player_ids(players), points.tolist(), strict=True))


class Population:
    """Players with heavy-tailed skill. `scores` has their totals over all generated games."""

    def __init__(self, size: int, seed: int) -> None:
        self.size = size
        self.random = np.random.default_rng(seed)
        self.scores = np.zeros(size, np.int64)
        self._skill = self.random.lognormal(6.5, 1.0, size)
        self._last_game = np.zeros(size, np.int64)
        self._games = 0

    def play_first_games(self) -> GameRows:
        """Generate one game for every player."""
        return self.play(np.arange(self.size))

    def play_random_games(self, count: int) -> GameRows:
        return self.play(self.random.integers(self.size, size=count))

    def play(self, players: IntArray) -> GameRows:
        # Every game scores, so a player's last game is when they reached their total.
        points = 1 + (self._skill[players] * self.random.gamma(4, 0.25, len(players))).astype(np.int64)
        np.add.at(self.scores, players, points)
        np.maximum.at(self._last_game, players, self._games + np.arange(len(players)))
        self._games += len(players)
        return to_game_rows(players, points)

    def get_ranking(self) -> IntArray:
        """Return every player, best first. The first to reach a total wins a tie."""
        return np.lexsort((self._last_game, -self.scores))

    def get_top_percents(self, players: IntArray) -> list[float]:
        worse = np.searchsorted(np.sort(self.scores), self.scores[players])
        percents: list[float] = (100 * (self.size - worse) / self.size).tolist()
        return percents
