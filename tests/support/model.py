"""A reference model of a board as a sorted list, and assertions that compare a real board with it."""

import uuid
from dataclasses import dataclass
from hashlib import sha1
from itertools import count, pairwise


@dataclass
class ModelRecord:
    score: float
    tiebreak: float | None
    sequence: int


def encode_model_id(player):
    """Return the encoded id, which orders players who tie on everything else."""
    try:
        parsed = uuid.UUID(player)
    except ValueError:
        return player.encode()
    tags = {str(parsed).upper(): b"\xfe", str(parsed): b"\xff"}
    return tags[player] + parsed.bytes if player in tags else player.encode()


class BoardModel:
    def __init__(self, order="high", keep="best", ties="first", tiebreak=None, exact=10_000, **_):
        self.sign = -1 if order == "high" else 1
        self.tiebreak_sign = {None: 0, "high": -1, "low": 1}[tiebreak]
        self.keep, self.ties = keep, ties
        self.exact = float("inf") if exact == "all" else exact
        self.players = {}
        self.peak = 0
        self._sequence = count()

    def _get_score_key(self, score, tiebreak):
        return score * self.sign, (tiebreak or 0) * self.tiebreak_sign

    def _put(self, player, score, tiebreak):
        self.players[player] = ModelRecord(score, tiebreak, next(self._sequence))
        self.peak = max(self.peak, len(self.players))

    def submit(self, player, score, tiebreak=None):
        old = self.players.get(player)
        if self.keep == "sum":
            score = round(score + (old.score if old else 0), 9)
            if old and score == old.score:
                return
        elif (
            self.keep == "best"
            and old
            and self._get_score_key(score, tiebreak) >= self._get_score_key(old.score, old.tiebreak)
        ):
            return
        self._put(player, score, tiebreak)

    def set(self, player, score, tiebreak=None):
        old = self.players.get(player)
        if self.keep == "latest" or not old or (old.score, old.tiebreak) != (score, tiebreak):
            self._put(player, score, tiebreak)

    def remove(self, player):
        return self.players.pop(player, None) is not None

    def _get_sort_key(self, player):
        record, encoded_id = self.players[player], encode_model_id(player)
        tie = {
            "first": record.sequence,
            "last": -record.sequence,
            "random": sha1(encoded_id).digest()[16:],
            "shared": 0,
        }
        return *self._get_score_key(record.score, record.tiebreak), tie[self.ties], encoded_id

    def get_sorted_players(self):
        return sorted(self.players, key=self._get_sort_key)

    def get_ranks(self):
        """Each player's rank, best first."""
        ranks, last, rank = {}, None, 0
        for position, player in enumerate(self.get_sorted_players(), 1):
            sort_key = self._get_sort_key(player)[:2]
            if self.ties != "shared" or sort_key != last:
                rank, last = position, sort_key
            ranks[player] = rank
        return ranks

    def count_better(self, score):
        """Return the number of players who are strictly better, and the number at least as good."""
        sort_values = [record.score * self.sign for record in self.players.values()]
        return sum(sort_value < score * self.sign for sort_value in sort_values), sum(
            sort_value <= score * self.sign for sort_value in sort_values
        )

    def assert_standing(self, standing, ranks=None, shards=1):
        """Assert that a player's or a score's standing is correct if exact, and has valid, tight bounds."""
        total = len(self.players)
        better, as_good = self.count_better(standing.score)
        if standing.player is None:
            rank = better + 1
        else:
            record = self.players[standing.player]
            assert (standing.score, standing.tiebreak) == (record.score, record.tiebreak), standing
            assert isinstance(standing.score, int) == (record.score % 1 == 0), standing
            rank = (ranks or self.get_ranks())[standing.player]
        assert standing.total == total, standing
        assert standing.rank_low <= rank <= standing.rank_high, (rank, standing)
        assert standing.rank_low <= standing.rank <= standing.rank_high, standing
        if standing.exact:
            assert standing.rank_low == standing.rank_high == rank <= self.exact, (rank, standing)
        if total:
            low, high = standing.top_percent_low, standing.top_percent_high
            assert low <= 100 * as_good / total <= high, (as_good, standing)
            assert low <= standing.top_percent <= high, standing
            assert standing.percentile == 100 - standing.top_percent
            assert (high - low) * total / 100 <= max(64 * shards, self.peak / 1000) + 1e-6, standing


def assert_monotonic(standings, sign=-1):
    """Equal scores get equal percentiles, and a better score never worse bounds."""
    ordered = sorted(standings, key=lambda row: row.score * sign)
    for better, worse in pairwise(ordered):
        a, b = [
            (row.top_percent_low, row.top_percent_high, row.top_percent, row.badge) for row in (better, worse)
        ]
        if better.score == worse.score:
            assert a == b, (better, worse)
        assert a[0] <= b[0] and a[1] <= b[1], (better, worse)
        assert worse.badge is None or float(better.badge[4:-1]) <= float(worse.badge[4:-1]), (better, worse)
