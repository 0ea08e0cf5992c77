"""Ids and scores as pure functions of a seed and a player number, so any slice can be generated alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from cutline import Entry
from cutline.model.options import Keep
from cutline_bench.player_ids import ID_GENERATORS, hash_numbers
from cutline_sketches.arrays import FloatArray, IntArray

ID_SHAPES = tuple(ID_GENERATORS)
#: The numbers of values of two typical dimensions, such as country and age group.
DEFAULT_DIMENSIONS = 200, 6
_ROWS_PER_WRITE = 100_000

type ScoreRows = list[tuple[str, Any]]


class PlayerSampler(NamedTuple):
    """Deterministic random numbers for these players in one round."""

    numbers: IntArray
    round_index: int
    seed: int
    players: int

    def uniform(self, stream: int = 0, round_index: int | None = None) -> FloatArray:
        """Return uniform values in (0, 1]."""
        bits = hash_numbers(
            self.numbers, self.seed, 4 * (self.round_index if round_index is None else round_index) + stream
        )
        return np.asarray(((bits >> 11) + 1) / 2**53)

    def normal(self) -> FloatArray:
        return np.asarray(np.sqrt(-2 * np.log(self.uniform(0))) * np.cos(2 * np.pi * self.uniform(1)))

    def player_uniform(self) -> FloatArray:
        """Return uniform values that are the same for a player in every round."""
        return self.uniform(3, round_index=0)


class ScoreGenerator(NamedTuple):
    #: The operator under which later rounds preserve this distribution.
    keep: Keep
    draw: Callable[[PlayerSampler], Any]


def _round_some_scores(sampler: PlayerSampler, scores: FloatArray) -> FloatArray:
    """After the first round, round 5% of players to a multiple of 500, which creates many small ties."""
    return np.where(
        (sampler.player_uniform() < 0.05) & (sampler.round_index > 0), np.round(scores / 500) * 500, scores
    )


DISTRIBUTIONS = {
    "heavy-tail": ScoreGenerator("sum", lambda d: np.floor(1000 / d.uniform() ** 0.7)),
    "ratings": ScoreGenerator("latest", lambda d: np.round(1500 + 300 * d.normal())),
    "few-values": ScoreGenerator("latest", lambda d: np.ceil(10 * d.uniform() ** 2)),
    "mostly-zero": ScoreGenerator(
        "sum", lambda d: (d.player_uniform() > 0.6) * np.ceil(-50 * np.log(d.uniform()))
    ),
    "narrow": ScoreGenerator("latest", lambda d: np.round(1e9 + 20_000 * d.normal())),
    "capped": ScoreGenerator(
        "latest", lambda d: np.clip(np.round(800_000 + 200_000 * d.normal()), 0, 999_999)
    ),
    "signed-floats": ScoreGenerator("latest", lambda d: 100 * d.normal()),
    "round-numbers": ScoreGenerator("latest", lambda d: _round_some_scores(d, 1e5 + 2e4 * d.normal())),
    "stragglers": ScoreGenerator("latest", lambda d: 1e9 - np.exp(3 * d.normal())),
    "ascending": ScoreGenerator("best", lambda d: d.numbers + float(d.round_index * d.players)),
}


@dataclass(frozen=True)
class Workload:
    players: int
    ids: str = "prefixed"
    distribution: str = "heavy-tail"
    keep: Keep = "best"
    shards: int = 1
    exact: int = 10_000
    #: The time over which the players reached their scores. It sets the size of their tie-break timestamps.
    age_days: float = 1.0
    seed: int = 0
    #: How many values each dimension of segments has. The nth value has 1/n of the first one's players.
    dimensions: tuple[int, ...] = ()
    ties: Literal["first", "shared"] = "first"

    @property
    def age_us(self) -> int:
        """The board's age, and at least the time to submit its players at 100,000 per second."""
        return max(int(self.age_days * 86_400e6), 10 * self.players)

    def get_player_ids(self, numbers: IntArray) -> list[str]:
        return ID_GENERATORS[self.ids](numbers, self.seed)

    def generate_scores(self, numbers: IntArray, round_index: int = 0) -> FloatArray:
        sampler = PlayerSampler(numbers, round_index, self.seed, self.players)
        return np.asarray(DISTRIBUTIONS[self.distribution].draw(sampler) + 0.0)

    def generate_improved_scores(self, numbers: IntArray, round_index: int) -> FloatArray:
        """Return the first scores in round 0, and in a later round scores that beat the first ones."""
        if round_index == 0:
            return self.generate_scores(numbers)
        return np.maximum(self.generate_scores(numbers) + 1, self.generate_scores(numbers, round_index))

    def generate_event_ages_us(self, numbers: IntArray, round_index: int) -> IntArray:
        """Return how long ago each score was reached, which is uniformly distributed up to `age_us`."""
        return np.asarray(hash_numbers(numbers, self.seed, -20 - round_index) % self.age_us, np.int64)

    def get_segment_shares(self, dimension: int) -> FloatArray:
        """Return each segment value's share of the players."""
        weights = 1 / np.arange(1, self.dimensions[dimension] + 1)
        return np.asarray(weights / weights.sum())

    def generate_segment_values(self, numbers: IntArray) -> dict[str, IntArray]:
        """Return these players' segment values, numbered from 0, keyed by dimension name."""
        draws = [
            (hash_numbers(numbers, self.seed, -4 - n) >> 11) / 2**53 for n in range(len(self.dimensions))
        ]
        return {
            f"d{n}": np.cumsum(self.get_segment_shares(n))[:-1].searchsorted(draw)
            for n, draw in enumerate(draws)
        }

    def build_segment_values(self, numbers: IntArray) -> list[dict[str, Any]]:
        """Return each player's segment values as `submit` takes them."""
        columns = {name: values.tolist() for name, values in self.generate_segment_values(numbers).items()}
        return [
            {name: str(column[index]) for name, column in columns.items()} for index in range(len(numbers))
        ]

    def build_entries(self, numbers: IntArray, scores: FloatArray) -> list[Entry]:
        rows = zip(self.build_rows(numbers, scores), self.build_segment_values(numbers), strict=True)
        return [Entry(*row, segments=values) for row, values in rows]

    def find_top_indexes(self, numbers: IntArray, count: int) -> IntArray:
        """Return the indexes of the best `count` players, in rank order. The lower number wins a tie."""
        sort_values, candidates = -self.generate_scores(numbers), np.arange(len(numbers))
        if len(numbers) > count:
            candidates = candidates[sort_values <= np.partition(sort_values, count)[count]]
        return np.asarray(candidates[np.lexsort((numbers[candidates], sort_values[candidates]))[:count]])

    def build_rows(self, numbers: IntArray, scores: FloatArray) -> ScoreRows:
        return list(zip(self.get_player_ids(numbers), to_python_scores(scores), strict=True))

    def write_csv(self, path: Path) -> None:
        """Write every player's first score, under the header `player,score`."""
        with path.open("w", encoding="utf-8") as file:
            file.write("player,score\n")
            for numbers in map(range_to_array, self.split_players(_ROWS_PER_WRITE)):
                rows = self.build_rows(numbers, self.generate_scores(numbers))
                file.write("".join([f"{player},{score}\n" for player, score in rows]))

    def split_players(self, size: int) -> list[range]:
        """Split the player numbers into consecutive ranges of `size`."""
        return [range(first, min(first + size, self.players)) for first in range(0, self.players, size)]


def range_to_array(span: range) -> IntArray:
    return np.arange(span.start, span.stop)


def are_integers(scores: FloatArray) -> bool:
    return bool((scores == np.floor(scores)).all())


def to_python_scores(scores: FloatArray) -> list[Any]:
    """Convert `scores` to Python numbers as a game would send them: ints if all are integral."""
    return list((scores.astype(np.int64) if are_integers(scores) else scores).tolist())


class RequestGenerator:
    """Requests for one store that holds the workload's players. Each picks a player at random."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self._random = np.random.default_rng(workload.seed)
        #: The scores that writes have raised, by player's number.
        self._best_scores: dict[int, float] = {}
        self._round_index, self._next_player_number = 0, workload.players

    def sample_players(self, count: int) -> list[str]:
        return self.workload.get_player_ids(self._random.integers(self.workload.players, size=count))

    def sample_scores(self, count: int) -> FloatArray:
        return self.workload.generate_scores(self._random.integers(self.workload.players, size=count))

    def sample_booleans(self, count: int, share: float) -> list[bool]:
        return list((self._random.random(count) < share).tolist())

    def generate_new_players(self, count: int) -> ScoreRows:
        numbers = self._next_player_number + np.arange(count)
        self._next_player_number += count
        return self.workload.build_rows(numbers, self.workload.generate_scores(numbers))

    def generate_writes(self, count: int) -> ScoreRows:
        return [row for batch in self._iter_write_batches(count) for row in self.workload.build_rows(*batch)]

    def generate_segment_writes(self, count: int) -> list[Entry]:
        batches = self._iter_write_batches(count)
        return [entry for batch in batches for entry in self.workload.build_entries(*batch)]

    def _iter_write_batches(self, count: int) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield player numbers and scores. Under `best`, half beat the current score."""
        workload, max_size = self.workload, 1 + self.workload.players // 4
        for start in range(0, count, max_size):
            self._round_index += 1
            size = min(count - start, max_size)
            numbers = self._random.choice(workload.players, size, replace=False)
            scores = workload.generate_scores(numbers, self._round_index)
            if workload.keep == "best":
                picked = numbers.tolist()
                initial = workload.generate_scores(numbers).tolist()
                best = np.array(list(map(self._best_scores.get, picked, initial, strict=True)))
                beats = self._random.random(size) < 0.5
                scores = np.where(beats, np.maximum(scores, best + 1), np.minimum(scores, best))
                self._best_scores.update(zip(picked, np.maximum(scores, best).tolist(), strict=True))
            yield numbers, scores
