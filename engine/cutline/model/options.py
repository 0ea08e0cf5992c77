"""Board options: their defaults, their validation, and which of them are mutable."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypedDict, get_args

import msgspec

from cutline.errors import InvalidInput
from cutline.model.calendar import Calendar
from cutline.model.keywords import format_keyword
from cutline.model.periods import (
    Period,
    Retain,
    Rolling,
    Schedule,
    Season,
    decode_period,
    list_expirable_kinds,
    parse_periods,
    parse_retain,
)
from cutline.model.regions import parse_regions
from cutline.model.segments import MAX_SEGMENT_EXACT, parse_dimensions
from cutline.model.values import MAX_SCORE, Score, check_count, check_score
from cutline.model.zones import load_zone
from cutline_sketches.badges import BadgeThresholds

Order = Literal["high", "low"]
Keep = Literal["best", "latest", "sum"]
Ties = Literal["first", "last", "random", "shared"]
if TYPE_CHECKING:
    type _StoredPeriod = Period
else:
    # msgspec cannot decode a union of untagged structs, so `Options.__post_init__` decodes the periods.
    _StoredPeriod = Any

DEFAULT_DECIMALS = 9
MAX_SHARDS = 1024
SKETCHES = ("bands", "tdigest", "cms")
MUTABLE_OPTIONS = (
    "exact",
    "badges",
    "min_score",
    "max_score",
    "max_gain",
    "periods",
    "retain",
    "idempotency_window",
    "journal_limit",
    "segments",
    "segment_exact",
    "durations",
    "regions",
    "relay_limit",
)


class BoardOptions(TypedDict, total=False):
    """The keyword arguments of `create_board`. docs/boards.md describes each."""

    order: Order
    keep: Keep
    ties: Ties
    tiebreak: Order | None
    exact: int | Literal["all"]
    shards: int
    track: bool
    periods: Period | Iterable[Period]
    timezone: str
    retain: int | Mapping[str, int | None] | None
    min_score: Score | None
    max_score: Score | None
    max_gain: Score | None
    decimals: int
    badges: Iterable[float]
    idempotency_window: int
    journal: bool
    journal_limit: int
    sketches: Iterable[str]
    segments: str | Iterable[str]
    segment_exact: int
    durations: bool
    regions: Iterable[str]
    relay_limit: int


class Options(msgspec.Struct, frozen=True):
    order: Order = "high"
    keep: Keep = "best"
    ties: Ties = "first"
    tiebreak: Order | None = None
    exact: int | Literal["all"] = 10_000
    shards: int = 1
    track: bool = True
    periods: tuple[_StoredPeriod, ...] = ("all",)
    timezone: str = "UTC"
    retain: Retain = None
    min_score: Score | None = None
    max_score: Score | None = None
    max_gain: Score | None = None
    decimals: int = DEFAULT_DECIMALS
    badges: tuple[float, ...] = (0.1, 1.0, 5.0, 10.0, 25.0, 50.0)
    idempotency_window: int = 3600
    journal: bool = False
    journal_limit: int = 1_000_000
    sketches: tuple[str, ...] = SKETCHES
    segments: tuple[str, ...] = ()
    segment_exact: int = 100
    durations: bool = False
    regions: tuple[str, ...] = ()
    relay_limit: int = 10_000_000

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "periods", tuple(map(decode_period, self.periods)))
        if self.keep != "sum":
            # A stored definition or a copy of a `sum` board can have another value, which has no effect.
            msgspec.structs.force_setattr(self, "decimals", DEFAULT_DECIMALS)

    @property
    def sign(self) -> int:
        """The factor that converts a score to a sort value, for which lower is better."""
        return -1 if self.order == "high" else 1

    @property
    def tiebreak_sign(self) -> int:
        """As `sign`, for the second metric. It is 0 on a board that has none."""
        return {None: 0, "high": -1, "low": 1}[self.tiebreak]

    @property
    def has_timestamps(self) -> bool:
        """Whether each record stores the timestamp at which its score was reached."""
        return self.keep == "latest" or self.ties in ("first", "last")

    @property
    def stores_assignments(self) -> bool:
        """Whether players' segment assignments are stored separately from their records in the periods."""
        return bool(self.segments) and self.periods != ("all",)

    @property
    def score_range(self) -> tuple[Score, Score]:
        """The minimum and maximum score that the board accepts."""
        low = -MAX_SCORE if self.min_score is None else self.min_score
        return low, MAX_SCORE if self.max_score is None else self.max_score

    def replace(self, given: Mapping[str, Any]) -> "Options":
        """Return a copy of these options with the `given` values validated and applied."""
        options = msgspec.structs.replace(self, **{name: _parse_option(name, given[name]) for name in given})
        if isinstance(options.retain, dict) and "retain" not in given:
            # A board copy may omit a kind of period that `retain` names.
            kept = {kind: options.retain.get(kind) for kind in list_expirable_kinds(options.periods)}
            options = msgspec.structs.replace(options, retain=parse_retain(kept))
        if options.keep != "sum" and given.get("decimals", DEFAULT_DECIMALS) != DEFAULT_DECIMALS:
            raise InvalidInput(
                f"{format_keyword('decimals')} rounds totals, so it needs "
                f"{format_keyword('keep', 'sum')}. A board with "
                f"{format_keyword('keep', options.keep)} stores each score as given, so round it first",
                "decimals",
            )
        _check_combination(options)
        return options

    def find_differences(self, other: "Options") -> dict[str, tuple[Any, Any]]:
        pairs = {name: (getattr(self, name), getattr(other, name)) for name in self.__struct_fields__}
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def _check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> Any:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        choice_text = ", ".join(map(repr, choices))
        raise InvalidInput(f"{name} must be one of {choice_text}, not {reprlib.repr(value)}", name)
    return value


def _to_list(name: str, value: Any) -> list[Any]:
    if isinstance(value, str | Season | Schedule | Rolling):
        return [value]
    if isinstance(value, bytes | Mapping) or not isinstance(value, Iterable):
        raise InvalidInput(f"{name} must be a list, not {reprlib.repr(value)}", name)
    return list(value)


def _parse_option(name: str, value: Any) -> Any:
    match name:
        case "order" | "keep" | "ties":
            return _check_choice(name, value, get_args({"order": Order, "keep": Keep, "ties": Ties}[name]))
        case "tiebreak":
            return _check_choice(name, value, (*get_args(Order), None))
        case "track" | "journal" | "durations":
            return _check_choice(name, value, (True, False))
        case "exact":
            return (
                _check_choice(name, value, ("all",))
                if isinstance(value, str)
                else check_count(value, name, 1)
            )
        case "shards":
            return check_count(value, name, 1, MAX_SHARDS)
        case "decimals":
            return check_count(value, name, 0, 15)
        case "idempotency_window" | "journal_limit" | "relay_limit":
            return check_count(value, name, 1, 10**9)
        case "retain":
            return parse_retain(value)
        case "min_score" | "max_score" | "max_gain":
            return None if value is None else check_score(value, name)
        case "badges":
            return BadgeThresholds(check_score(percent, name) for percent in _to_list(name, value)).thresholds
        case "sketches":
            chosen = {_check_choice(name, sketch, SKETCHES) for sketch in _to_list(name, value)}
            return tuple(sketch for sketch in SKETCHES if sketch in chosen or sketch == "bands")
        case "periods":
            return parse_periods(_to_list(name, value))
        case "segments":
            return parse_dimensions(_to_list(name, value))
        case "regions":
            return parse_regions(_to_list(name, value))
        case "segment_exact":
            return check_count(value, name, 1, MAX_SEGMENT_EXACT)
        case "timezone":
            load_zone(value)
            return value
    known = ", ".join(Options.__struct_fields__)
    raise InvalidInput(f"unknown option {name!r}; the options are {known}", name)


def _check_combination(options: Options) -> None:
    Calendar(options.periods, options.timezone)
    if options.regions:
        _check_convergence(options)
    kinds = list_expirable_kinds(options.periods)
    for kind in options.retain if isinstance(options.retain, dict) else ():
        if kind not in kinds:
            raise InvalidInput(
                f"retain names {kind!r}, but the board's kinds are {', '.join(kinds)}", "retain"
            )
    low, high = options.min_score, options.max_score
    if low is not None and high is not None and low > high:
        raise InvalidInput(f"min_score {low} is above {format_keyword('max_score')} {high}", "min_score")
    if options.max_gain is not None and options.keep != "sum":
        raise InvalidInput(
            f"max_gain caps what a write adds, so it needs {format_keyword('keep', 'sum')}; "
            f"use {format_keyword('max_score')}",
            "max_gain",
        )
    if options.max_gain is not None and options.max_gain <= 0:
        raise InvalidInput(f"max_gain must be above 0, not {options.max_gain}", "max_gain")
    if not options.track and options.exact == "all":
        raise InvalidInput(
            f"{format_keyword('exact', 'all')} keeps every player, so it cannot go with "
            f"{format_keyword('track', False)}",
            "track",
        )
    if not options.track and options.journal:
        raise InvalidInput(
            f"a journal needs each player's record, so it cannot go with {format_keyword('track', False)}",
            "journal",
        )
    if not options.track and options.segments:
        raise InvalidInput(
            f"segments need each player's record, so they cannot go with {format_keyword('track', False)}",
            "segments",
        )


def _check_convergence(options: Options) -> None:
    is_sum_board = options.keep == "sum"
    if not options.track:
        cause = (
            f"{format_keyword('track', False)}: it has no records with which to merge another region's writes"
        )
    elif is_sum_board and (options.min_score, options.max_score) != (None, None):
        cause = "a limit on totals: each could stay inside it, and their sum pass it. Use max_gain"
    elif is_sum_board and options.tiebreak and not options.has_timestamps:
        cause = (
            f"a sum's second metric under {format_keyword('ties', options.ties)}: no record says "
            "which came last"
        )
    else:
        return
    raise InvalidInput(f"regions cannot go with {cause}", "regions")
