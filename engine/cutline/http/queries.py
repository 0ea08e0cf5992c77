"""The parameters of each route: those of its path and of its query."""

from typing import Annotated, Literal

from msgspec import Meta

from cutline.http import limits
from cutline.http.fields import (
    Ago,
    DimensionName,
    MaxAge,
    Number,
    PeriodName,
    PlayerId,
    PlayerIdList,
    Quantiles,
    RowCount,
    SegmentSelector,
    StrictStruct,
    WithSegments,
)
from cutline.ops.admin.catalog import MAX_BOARD_NAME_LENGTH
from cutline.storage.definition import WATCHED_TOP_SIZE


class BoardParams(StrictStruct):
    board: Annotated[
        str, Meta(min_length=1, max_length=MAX_BOARD_NAME_LENGTH, description="Printable characters.")
    ]


class PeriodParams(BoardParams):
    period: PeriodName | None = None
    ago: Ago = 0


class ViewParams(PeriodParams):
    segment: SegmentSelector | None = None


class DimensionParams(PeriodParams, kw_only=True):
    dimension: DimensionName


class DropParams(BoardParams):
    discard: bool = False
    discard_journal: bool = False


class GlobalPlayerParams(StrictStruct):
    player: PlayerId


class PlayerParams(PeriodParams, kw_only=True):
    player: PlayerId


class RemoveParams(PlayerParams, kw_only=True):
    previous: Number | None = None
    force: Annotated[bool, Meta(description="Also from a closed period. It needs the admin key.")] = False


class CachedViewParams(ViewParams):
    max_age: MaxAge | None = None


class BadgeParams(CachedViewParams, kw_only=True):
    player: PlayerId


class StandingParams(BadgeParams, kw_only=True):
    segments: WithSegments = False


class StandingsParams(CachedViewParams):
    segments: WithSegments = False


class SubmitParams(PeriodParams):
    max_age: MaxAge | None = None
    standing: Annotated[bool, Meta(description="With false, the reply only says that it was applied.")] = True


class ScoreParams(CachedViewParams, kw_only=True):
    score: Number


class ListingParams(ViewParams):
    profiles: bool = False


class CachedListingParams(ListingParams):
    max_age: MaxAge | None = None


class TopParams(CachedListingParams):
    n: Annotated[RowCount, Meta(description="10 by default.")] | None = None
    offset: Annotated[int, Meta(ge=0, le=10**9)] = 0


class PageParams(ListingParams):
    n: RowCount = 100
    cursor: str | None = None


class AroundParams(ListingParams, kw_only=True):
    player: PlayerId
    n: Annotated[int, Meta(ge=0, le=limits.MAX_NEIGHBOURS)] = 5


class EventsParams(ListingParams):
    n: Annotated[int, Meta(ge=1, le=WATCHED_TOP_SIZE, description="10 by default.")] | None = None


class PlayerListParams(StandingsParams, kw_only=True):
    player: PlayerIdList


class AmongParams(CachedListingParams, kw_only=True):
    player: PlayerIdList


class DistributionParams(ViewParams):
    bins: Annotated[int, Meta(ge=1, le=limits.MAX_BINS)] = 24
    scale: Literal["auto", "linear", "log"] = "auto"
    quantiles: Quantiles | None = None


class BreakdownParams(DimensionParams, kw_only=True):
    quantiles: Quantiles | None = None


class TrendParams(BoardParams):
    period: (
        Annotated[PeriodName, Meta(description="A kind, such as weekly. By default the board's first.")]
        | None
    ) = None
    segment: SegmentSelector | None = None
    last: Annotated[int, Meta(ge=1, le=limits.MAX_TREND_PERIODS)] = 30
    quantiles: Quantiles | None = None


class NextBadgeParams(ViewParams, kw_only=True):
    player: PlayerId


class BanParams(BoardParams):
    player: PlayerId


class NamedPeriodParams(BoardParams):
    period: PeriodName
    ago: Ago = 0


class CloseParams(NamedPeriodParams):
    force: Annotated[bool, Meta(description="Close it although it has not ended.")] = False


class ExportParams(ViewParams):
    top_percent: Annotated[float, Meta(gt=0, le=100)] | None = None
    ties: Literal["include", "exclude"] | None = None
    format: Literal["jsonl", "csv"] | None = None
