"""Axis scales for scores, and the choice of round tick values."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import count
from math import ceil, floor
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cutline_base.tables import format_duration, format_number
from cutline_sketches.arrays import FloatArray

#: On a log axis, a score nearer to zero than this is zero.
LOG_EPSILON = 1e-60
_DURATION_STEPS_S = (1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1200, 1800)
_HOUR_S = 3600
#: Tick mantissas within one power of ten, finest first.
_DECADE_SUBDIVISIONS = (("1", "1.5", "2", "3", "5", "7"), ("1", "2", "5"), ("1", "3"))
_UNITS = {"k": 1e3, "M": 1e6, "B": 1e9, "T": 1e12}


def to_decimal(value: float) -> Decimal:
    return Decimal(repr(float(value)))


def iter_round_steps(min_step: Decimal, durations: bool = False) -> Iterator[Decimal]:
    """Yield steps from `min_step` up: 1, 2, 5, 10, 20 and so on, or clock intervals if `durations`."""
    if not durations:
        steps = (Decimal(size).scaleb(power) for power in count(min_step.adjusted()) for size in (1, 2, 5))
        yield from (step for step in steps if step >= min_step)
        return
    if min_step < 1:
        for step in iter_round_steps(min_step):
            if step >= 1:
                break
            yield step
    yield from (Decimal(step) for step in _DURATION_STEPS_S if step >= min_step)
    yield from (_HOUR_S * hours for hours in iter_round_steps(max(Decimal(1), min_step / _HOUR_S)))


def format_tick(value: float, durations: bool = False) -> str:
    """Format a round number in its shortest exact form: 500, 20k, 1.5M or 58:30."""
    if durations:
        return format_duration(value, 17)
    forms = [format_number(value, 17)]
    forms += [
        format_number(float(to_decimal(value) / to_decimal(unit)), 17) + suffix
        for suffix, unit in _UNITS.items()
        if abs(value) >= unit
    ]
    return min(forms, key=len)


class Axis(NamedTuple):
    """A "mirrored" axis is a log axis for negative scores.

    A "signed" one is linear near zero, and log beyond.
    """

    kind: Literal["linear", "log", "mirrored", "signed"] = "linear"
    #: For a mirrored axis, the score at its infinite end. For a signed axis, the magnitude at which it
    #: changes from linear to logarithmic.
    pivot: float = 0

    def to_positions(self, scores: ArrayLike) -> FloatArray:
        """Convert scores to axis positions. On a non-linear axis, a power of ten is one unit long."""
        values = np.asarray(scores, float)
        match self.kind:
            case "log":
                return np.asarray(np.log10(values))
            case "mirrored":
                return np.asarray(-np.log10(self.pivot - values))
            case "signed":
                return np.asarray(np.arcsinh(values / self.pivot) / np.log(10))
        return values

    def to_scores(self, positions: ArrayLike) -> FloatArray:
        values = np.asarray(positions, float)
        match self.kind:
            case "log":
                return np.asarray(10**values)
            case "mirrored":
                return np.asarray(self.pivot - 10**-values)
            case "signed":
                return np.asarray(self.pivot * np.sinh(values * np.log(10)))
        return values

    def get_ticks(
        self, low: float, high: float, max_ticks: int, whole: bool = False, durations: bool = False
    ) -> FloatArray:
        """Return round scores from `low` to `high`, at least 1/`max_ticks` of that range apart."""
        if low == high:
            return np.array([low])
        length = float(np.ptp(self.to_positions([low, high])))
        candidates = (
            self._iter_log_ticks(low, high)
            if self.kind != "linear" and length > 1
            else _iter_linear_ticks(low, high, max_ticks, durations)
        )
        for candidate in candidates:
            ticks = np.unique([float(tick) for tick in candidate if not whole or tick == floor(tick)]) + 0.0
            ticks = ticks[(low <= ticks) & (ticks <= high)]
            if (np.diff(self.to_positions(ticks + whole / 2)) >= 0.999 * length / max_ticks).all():
                break
        return np.asarray(ticks if len(ticks) else [low])

    def _iter_log_ticks(self, low: float, high: float) -> Iterator[list[Decimal]]:
        min_magnitude = self.pivot if self.kind == "signed" else min(abs(low), abs(high)) or 1
        first, last = to_decimal(min_magnitude).adjusted(), to_decimal(max(-low, high)).adjusted()
        for subdivision, stride in [
            *((each, 1) for each in _DECADE_SUBDIVISIONS),
            *((("1",), n) for n in range(1, 400)),
        ]:
            # From the top, so that the far end of the axis has a label.
            sizes = [
                Decimal(size).scaleb(power)
                for power in range(last, first - 1, -stride)
                for size in subdivision
            ]
            sizes = [size for size in sizes if self.kind != "signed" or size >= to_decimal(min_magnitude) / 2]
            yield [*[Decimal(0)] * (self.kind == "signed"), *sizes, *(-size for size in sizes)]


def _iter_linear_ticks(low: float, high: float, max_ticks: int, durations: bool) -> Iterator[list[Decimal]]:
    min_step = max(to_decimal(high - low) / max_ticks, to_decimal(np.spacing(max(-low, high))))
    for step in iter_round_steps(min_step, durations):
        yield [step * at for at in range(ceil(to_decimal(low) / step), floor(to_decimal(high) / step) + 1)]
