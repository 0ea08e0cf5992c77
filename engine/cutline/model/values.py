"""Limits and validation of player ids, scores, counts and times."""

import numbers
import reprlib
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from cutline.errors import InvalidInput

type Player = str | int
type Score = int | float
MAX_ID_BYTES = 256
MAX_SCORE = 2**53
#: How far ahead of the clock an event time may be.
MAX_FUTURE_US = 3600 * 1_000_000
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# Earlier times, counted in microseconds from today, are past what a double holds exactly.
MIN_DATETIME = datetime(1800, 1, 1, tzinfo=UTC)
_MAX_DATETIME = datetime.max.replace(tzinfo=UTC)


def check_score(score: object, name: str = "score") -> Score:
    if type(score) is not int and type(score) is not float:
        if isinstance(score, bool) or not isinstance(score, numbers.Real | Decimal):
            raise InvalidInput(f"{name} must be a number, not {describe_value(score)}", name)
        if isinstance(score, Decimal) and score.is_finite() and score.copy_abs() > MAX_SCORE:
            score = 2 * MAX_SCORE  # Converting it to an int could take minutes.
        try:
            # Integers stay integers, so that one above the limit is rejected and not rounded.
            integer = int(score)  # type: ignore[arg-type]
            score = integer if integer == score else float(score)
        except ValueError, OverflowError:
            score = float("nan") if str(score) == "sNaN" else float(score)
    assert isinstance(score, int | float)
    if -MAX_SCORE <= score <= MAX_SCORE:
        return score
    if score != score:
        raise InvalidInput(f"{name} must be a finite number, not NaN", name)
    if abs(score) == float("inf"):
        raise InvalidInput(f"{name} must be a finite number, not infinity", name)
    raise InvalidInput(f"{name} is too large: beyond ±2^53 a double loses whole numbers", name)


def to_timestamp_us(value: object, name: str = "at") -> int:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise InvalidInput(f"{name} must be a datetime with a time zone, not {describe_value(value)}", name)
    if value < MIN_DATETIME:
        raise InvalidInput(f"{name} is {value.isoformat()}, before the year {MIN_DATETIME.year}", name)
    if value > _MAX_DATETIME:
        raise InvalidInput(f"{name} is {value.isoformat()}, past the year {_MAX_DATETIME.year}", name)
    return (value - _UNIX_EPOCH) // _MICROSECOND


def to_datetime(timestamp_us: int) -> datetime:
    return _UNIX_EPOCH + timedelta(microseconds=timestamp_us)


def check_count(value: object, name: str, minimum: int = 0, maximum: int = 2**40) -> int:
    if type(value) is int and minimum <= value <= maximum:
        return value
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or not minimum <= int(value) <= maximum
    ):
        limits = f"of {minimum:,} or more" if maximum == 2**40 else f"from {minimum:,} to {maximum:,}"
        raise InvalidInput(f"{name} must be a whole number {limits}, not {reprlib.repr(value)}", name)
    return int(value)


def check_max_age(max_age: object) -> float | None:
    """Return the maximum age of a cached result in seconds, or None if the cache must not be used."""
    return None if max_age is None else check_seconds(max_age, "max_age") or None


def check_seconds(value: object, name: str) -> float:
    seconds = check_score(value, name)
    if seconds < 0:
        raise InvalidInput(f"{name} must be 0 seconds or more, not {value}", name)
    return seconds


def describe_value(value: object) -> str:
    return "None" if value is None else f"the {type(value).__name__} {reprlib.repr(value)}"
