"""The board settings that a snapshot needs to compute badge scores and to format scores."""

import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Self

import msgspec

#: Scores with more decimals than this count as continuous.
_MAX_INFERRED_DECIMALS = 9
#: Arithmetic such as 6621 * 0.01 misses the nearest double by a few units in the last place.
_RELATIVE_TOLERANCE = 1e-15


class ScoreRules(msgspec.Struct, frozen=True, omit_defaults=True):
    #: The number of decimals to which the board rounds a score, if any.
    decimals: Annotated[int, msgspec.Meta(ge=0, le=15)] | None = None
    #: The best score that the board accepts, if it has a limit.
    best_score: float | None = None
    #: The sort values from the exact tier's last player up to the cutoff. No player outside the tier is in
    #: this range, so its counts are exact, but a new score in it may be stored outside and get wider bounds.
    gap: tuple[float, float] | None = None
    durations: bool = False
    #: The worst score that the board accepts, if it has a limit.
    worst_score: float | None = None

    def infer_decimals(self, sort_values: Iterable[float]) -> Self:
        """Return these rules with the fewest `decimals`, at least 1, that represent all `sort_values`.

        A sample suffices: too few decimals make `get_next_better` stricter than necessary, never too lenient.
        """
        decimals, limit = 1, min(_MAX_INFERRED_DECIMALS, 15 if self.decimals is None else self.decimals)
        for sort_value in sort_values:
            while decimals <= limit and abs(
                round(sort_value, decimals) - sort_value
            ) > _RELATIVE_TOLERANCE * abs(sort_value):
                decimals += 1
            if decimals > limit:
                return self
        return msgspec.structs.replace(self, decimals=min(decimals, limit))

    def get_next_better(self, sort_value: float, whole: bool) -> float:
        """Return the worst possible sort value that beats `sort_value`.

        `whole` means that all are integers.
        """
        below = math.nextafter(sort_value, -math.inf)
        if whole:
            return below // 1
        if self.decimals is None:
            return below
        nearest = round(sort_value, self.decimals)
        return (
            nearest
            if nearest < sort_value
            else round(min(nearest - 10.0**-self.decimals, below), self.decimals)
        )

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        best, worst = {part.best_score for part in parts}, {part.worst_score for part in parts}
        decimals = min((part.decimals for part in parts if part.decimals is not None), default=None)
        return cls(
            decimals,
            best.pop() if len(best) == 1 else None,
            None,
            all(x.durations for x in parts),
            worst.pop() if len(worst) == 1 else None,
        )
