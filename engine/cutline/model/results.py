"""The argument and result types of board methods."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from enum import EnumType, ReprEnum
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import msgspec

from cutline.model.segments import SegmentValues
from cutline.model.values import Player, Score
from cutline_base.tables import ColumnarResult, Row, TabularResult, format_number, render_html_table
from cutline_sketches.percentages import round_upper_bound

#: The fields of a standing that describe its position.
RANK_FIELDS = ("rank", "rank_low", "rank_high", "top_percent", "top_percent_low", "top_percent_high", "badge")
_MAX_HTML_ROWS = 100
_OPTIONAL_HTML_COLUMNS = ("place", "tiebreak", "sampled", "profile")


class ResultStruct(msgspec.Struct, frozen=True):
    """A result that `dict()` accepts, so that a web framework can serialize it."""

    def to_dict(self) -> dict[str, Any]:
        """Return the form that the HTTP service uses: JSON types only, without unused optional fields."""
        plain: dict[str, Any] = msgspec.to_builtins(
            self, enc_hook=lambda model: model.model_dump(mode="json")
        )
        return plain

    def keys(self) -> list[str]:
        return list(self.to_dict())

    def __getitem__(self, name: str) -> Any:
        return self.to_dict()[name]


class Standing(ResultStruct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """The position of a player or a score on a board. docs/boards.md defines each field."""

    #: None for the standing of a score.
    player: str | None
    score: Score
    total: int
    rank: int
    exact: bool
    rank_low: int
    rank_high: int
    top_percent: float
    top_percent_low: float
    top_percent_high: float
    percentile: float
    badge: str | None
    period: str
    #: The second metric, on a board that has one.
    tiebreak: Score | None = None
    #: With `max_age=`: how many seconds old the cached part of the answer is.
    age: float | None = None
    #: From `among`: the rank among the given players.
    place: int | None = None
    #: From `around`: other players may stand between this one and the next row.
    sampled: bool = False
    #: From `export`, on a board that stores it: when the score was reached.
    reached: datetime | None = None
    #: With `profiles=`: a dict or a model instance, if the player has a profile.
    profile: Any = None
    #: From a write: the closed or expired periods that it skipped.
    skipped: tuple[str, ...] = ()
    #: For a standing inside a segment: the segment's value, such as "DE".
    segment: str | None = None
    #: With `segments=True`: by dimension, the standing in each segment that the player is in.
    segments: "dict[str, Standing] | None" = None
    #: From `export`, on a board with segments: the player's values, by dimension.
    segment_values: dict[str, str] | None = None


class WriteResult(Standing, frozen=True, kw_only=True):
    """The standing after a write, and what the write changed."""

    #: None for a new player.
    previous_score: Score | None
    #: The badge that `previous_score` would earn now.
    previous_badge: str | None
    #: Whether this write changed the score.
    changed: bool
    #: Whether it repeated an idempotency key, and so was not applied.
    replayed: bool

    def __eq__(self, other: object) -> bool:
        """Compare only the fields of `Standing`, ignoring those that describe the write."""
        return (
            _get_standing_values(self) == _get_standing_values(other)
            if isinstance(other, Standing)
            else NotImplemented
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(Standing(*_get_standing_values(self)))


def _get_standing_values(standing: Standing) -> tuple[Any, ...]:
    return msgspec.structs.astuple(standing)[: len(Standing.__struct_fields__)]


class NextBadge(ResultStruct, frozen=True):
    """The player's next badge, and a score (a total, on a `sum` board) that is guaranteed to earn it."""

    badge: str
    score: Score


class Standings(list[Standing], TabularResult):
    """A listing. A notebook shows it as a table."""

    def columns(self) -> list[str]:
        """Return the fields of a standing, without the optional ones that no row uses."""
        return [
            field.name
            for field in msgspec.structs.fields(Standing)
            if field.required or any(getattr(row, field.name) is not field.default for row in self)
        ]

    def rows(self) -> list[Row]:
        names = self.columns()
        return [{name: getattr(row, name) for name in names} for row in self]

    def table(self) -> dict[str, list[Any]]:
        return _to_columns(self, self.columns())

    def to_dicts(self) -> list[dict[str, Any]]:
        return [row.to_dict() for row in self]

    def _repr_html_(self) -> str:
        visible_rows = Standings(self[:_MAX_HTML_ROWS])
        extra = [name for name in visible_rows.columns() if name in _OPTIONAL_HTML_COLUMNS]
        cells = [
            {
                "rank": f"{row.rank:,}" if row.exact else f"~{row.rank:,}",
                "player": row.player or "",
                "score": format_number(row.score, 17),
                "top": _format_upper_bound(row),
                "badge": row.badge or "",
            }
            | {name: "" if getattr(row, name) is None else str(getattr(row, name)) for name in extra}
            for row in visible_rows
        ]
        count = (
            f"The first {len(visible_rows)} of {len(self):,}"
            if len(visible_rows) < len(self)
            else str(len(self))
        )
        return render_html_table(
            cells, f"{count} standing{'' if len(self) == 1 else 's'}", left_column="player"
        )


def _format_upper_bound(row: Standing) -> str:
    """Format `top_percent_high` to four significant digits.

    Rounding the estimate would need the badge thresholds, which a listing does not have.
    """
    decimals = 3 - Decimal(row.top_percent_high).adjusted()
    return f"{round_upper_bound(row, decimals).normalize():f}%"


class Lookups(list[Standing | None], ColumnarResult):
    """The result of `standings`. In a frame, a player who is not on the board has missing values."""

    #: The requested player of each row.
    players: Sequence[Player] = ()

    def table(self) -> dict[str, list[Any]]:
        table = _to_columns(self, Standings(filter(None, self)).columns())
        requested = chain(map(str, self.players), repeat(None))
        return table | {
            "player": [row.player if row else player for row, player in zip(self, requested, strict=False)]
        }


def _to_columns(rows: Sequence[Standing | None], names: list[str]) -> dict[str, list[Any]]:
    """Convert `rows` to columns. A segment standing becomes columns such as `country` and `country_rank`."""
    table = {name: [row and getattr(row, name) for row in rows] for name in names}
    if segment_standings := table.pop("segments", None):
        for dimension in dict.fromkeys(name for each in segment_standings for name in each or ()):
            dimension_rows = [each.get(dimension) if each else None for each in segment_standings]
            table[dimension] = [row and row.segment for row in dimension_rows]
            table |= {
                f"{dimension}_{name}": [row and getattr(row, name) for row in dimension_rows]
                for name in RANK_FIELDS
            }
    return table


class _AppliedType(EnumType):
    def __call__(cls, rows: int, skipped: Iterable[str] = ()) -> Any:  # type: ignore[override]
        """Create an instance, where an enum would look up a member."""
        applied: Any = int.__new__(cls, rows)  # type: ignore[arg-type]
        vars(applied).update(_value_=int(rows), _name_=None, skipped=tuple(skipped))
        return applied


class Applied(int, ReprEnum, metaclass=_AppliedType):
    """The number of rows that a write applied.

    It is an enum without members, the only subclass of `int` that msgspec encodes as a number.
    """

    #: The closed or expired periods that skipped some of the rows.
    skipped: tuple[str, ...]

    __repr__ = int.__repr__

    if TYPE_CHECKING:
        # The type checker does not see the metaclass's constructor.
        def __new__(cls, rows: int, skipped: Iterable[str] = ()) -> Self: ...

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return Applied, (int(self), self.skipped)


class Page(NamedTuple):
    rows: Standings
    #: Pass it to `page` for the next rows. None after the last player.
    cursor: str | None

    def to_dict(self) -> dict[str, Any]:
        return {"rows": self.rows.to_dicts(), "cursor": self.cursor}


class Estimate(NamedTuple):
    """A count, with `low <= truth <= high`."""

    value: int
    low: int
    high: int


class Entry(NamedTuple):
    """One row of a batch, with the arguments of `submit`. A `(player, score)` pair is also accepted."""

    player: Player
    score: Score
    at: datetime | None = None
    tiebreak: Score | None = None
    previous: Score | None = None
    idempotency_key: str | None = None
    segments: SegmentValues | None = None


class PeriodInfo(NamedTuple):
    name: str
    players: int
    closed: bool
    #: The start (inclusive) and end (exclusive), in UTC. None for the all-time period.
    starts: datetime | None = None
    ends: datetime | None = None


class Audit(ResultStruct, frozen=True):
    """`complete` is False if writes overlapped the audit, so that totals could not be compared."""

    ok: bool
    players: int
    complete: bool
    problems: list[str]
