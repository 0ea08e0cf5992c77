"""The bodies of requests."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from cutline.http import limits
from cutline.http.fields import (
    AwareDatetime,
    DimensionName,
    IdempotencyKey,
    Number,
    PeriodKind,
    PlayerId,
    PositiveInt,
    RetainCount,
    SegmentValueMap,
    StrictStruct,
)
from cutline.model import segments as segment_limits
from cutline.model.options import MAX_SHARDS, Keep, Order, Ties
from cutline.model.regions import MAX_REGIONS, REGION_NAME_PATTERN


class NewScore(StrictStruct):
    score: Number
    at: AwareDatetime | None = None
    tiebreak: Number | None = None
    previous: Number | None = None
    segments: SegmentValueMap | None = None


class Move(StrictStruct):
    """A null value removes the player from that dimension's segment."""

    player: PlayerId | int
    segments: SegmentValueMap


class Submission(NewScore, kw_only=True):
    player: PlayerId | int


class BatchRow(Submission, kw_only=True):
    idempotency_key: IdempotencyKey | None = None


class Batch(StrictStruct):
    scores: Annotated[list[BatchRow], Meta(max_length=limits.MAX_BATCH_ROWS)]


class Players(StrictStruct):
    players: Annotated[list[PlayerId | int], Meta(max_length=limits.MAX_PLAYERS)]


class NamedPeriod(StrictStruct, omit_defaults=True):
    """A season has `name`, `start` and `end`; a schedule has `name` and `cron`; a window has `days`."""

    name: str | None = None
    start: AwareDatetime | None = None
    end: AwareDatetime | None = None
    cron: str | None = None
    days: int | None = None


class BoardChanges(StrictStruct):
    """The options that can change once a board exists."""

    exact: PositiveInt | Literal["all"] | UnsetType = UNSET
    periods: Annotated[list[PeriodKind | NamedPeriod], Meta(min_length=1)] | UnsetType = UNSET
    retain: RetainCount | dict[str, RetainCount] | UnsetType | None = UNSET
    min_score: Number | UnsetType | None = UNSET
    max_score: Number | UnsetType | None = UNSET
    max_gain: Number | UnsetType | None = UNSET
    badges: Annotated[list[Annotated[float, Meta(gt=0, le=100)]], Meta(max_length=100)] | UnsetType = UNSET
    idempotency_window: PositiveInt | UnsetType = UNSET
    durations: bool | UnsetType = UNSET
    regions: (
        Annotated[
            list[Annotated[str, Meta(pattern=f"^{REGION_NAME_PATTERN}$")]], Meta(max_length=MAX_REGIONS)
        ]
        | UnsetType
    ) = UNSET
    relay_limit: PositiveInt | UnsetType = UNSET
    journal_limit: PositiveInt | UnsetType = UNSET
    segments: Annotated[list[DimensionName], Meta(max_length=segment_limits.MAX_DIMENSIONS)] | UnsetType = (
        UNSET
    )
    segment_exact: Annotated[int, Meta(ge=1, le=segment_limits.MAX_SEGMENT_EXACT)] | UnsetType = UNSET


class NewBoard(BoardChanges):
    """A board's options. Any may be left out."""

    order: Order | UnsetType = UNSET
    keep: Keep | UnsetType = UNSET
    ties: Ties | UnsetType = UNSET
    tiebreak: Order | UnsetType | None = UNSET
    shards: Annotated[int, Meta(ge=1, le=MAX_SHARDS)] | UnsetType = UNSET
    track: bool | UnsetType = UNSET
    timezone: str | UnsetType = UNSET
    decimals: Annotated[int, Meta(ge=0, le=15)] | UnsetType = UNSET
    journal: bool | UnsetType = UNSET
    sketches: list[Literal["bands", "tdigest", "cms"]] | UnsetType = UNSET
