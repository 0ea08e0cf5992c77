"""The result types of `Board.info`."""

from datetime import datetime

import msgspec

from cutline.model.results import ResultStruct
from cutline.model.values import Score
from cutline_base.tables import format_count


class ShardInfo(ResultStruct, frozen=True):
    players: int
    #: Players in the sorted set, the reserve included.
    tier: int
    #: How many players the tier can lose before a refill starts. None while it contains every player.
    reserve: int | None
    buckets: int
    #: The number of bands in the shard's summary.
    band_nodes: int
    #: The maximum width, in players, of the rank bounds that this shard contributes.
    bounds_width: int
    #: The promoter's next task.
    due: str | None
    journal_backlog: int


class RegionInfo(ResultStruct, frozen=True):
    """The replication backlog from this region to another one."""

    name: str
    backlog: int
    #: The age of the oldest change in the backlog, or 0 if it is empty.
    lag_seconds: float
    #: Whether replication cannot resume from its position, so that one of the two regions must be seeded.
    broken: bool

    def describe_status(self) -> str:
        if self.broken:
            return "cannot resume from its outbox position. The relay says which region to seed"
        backlog_text = (
            f"lacks {format_count(self.backlog, 'change')}, the oldest made {self.lag_seconds:,.1f} s ago"
        )
        return backlog_text if self.backlog else "has every change"


class BoardInfo(ResultStruct, frozen=True):
    name: str
    period: str
    players: int
    closed: bool
    sketches: tuple[str, ...]
    #: The maximum width of a standing's bounds, in percentile points.
    bounds_width_percent: float
    #: The worst score that the exact tier and its reserve cover. None while they contain every player.
    cut_score: Score | None
    shards: list[ShardInfo]
    #: As in `PeriodInfo`.
    starts: datetime | None
    ends: datetime | None
    #: The region of this replica, and the other regions.
    region: str | None = None
    regions: list[RegionInfo] = msgspec.field(default_factory=list)
