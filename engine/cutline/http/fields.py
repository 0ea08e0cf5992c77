"""The types of the API's parameters and members, with their limits."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from cutline.http import limits
from cutline.model import segments as segment_limits
from cutline.model.calendar import MAX_AGO
from cutline.model.periods import PERIOD_KINDS, WINDOW_NAME_PATTERN
from cutline.model.values import MAX_ID_BYTES, MAX_SCORE
from cutline.ops.core.rows import MAX_IDEMPOTENCY_KEY_LENGTH
from cutline.ops.read.profiles import MAX_PROFILE_FIELDS

_SCORE_RANGE = Meta(ge=-MAX_SCORE, le=MAX_SCORE)
Number = Annotated[int, _SCORE_RANGE] | Annotated[float, _SCORE_RANGE]
PlayerId = Annotated[str, Meta(min_length=1, max_length=MAX_ID_BYTES, description="1 to 256 bytes of UTF-8.")]
PlayerIdList = Annotated[list[PlayerId], Meta(min_length=1, max_length=limits.MAX_QUERY_PLAYERS)]
AwareDatetime = Annotated[datetime, Meta(tz=True)]
RowCount = Annotated[int, Meta(ge=1, le=limits.MAX_PAGE_ROWS)]
IdempotencyKey = Annotated[str, Meta(min_length=1, max_length=MAX_IDEMPOTENCY_KEY_LENGTH)]
PositiveInt = Annotated[int, Meta(ge=1, le=10**9)]
PeriodName = Annotated[
    str,
    Meta(
        min_length=1,
        description="all, a kind such as weekly for the current one, or a name such as 2027-W01.",
    ),
]
MaxAge = Annotated[
    float, Meta(ge=0, le=86_400, description="The maximum age of cached counts, in seconds. 0 is live.")
]
SegmentSelector = Annotated[
    str, Meta(pattern=r"^[^:]+:[\s\S]", description="A dimension and a value, such as country:DE.")
]
DimensionName = Annotated[str, Meta(min_length=1, max_length=segment_limits.MAX_DIMENSION_NAME_LENGTH)]
SegmentValue = Annotated[str, Meta(min_length=1, max_length=segment_limits.MAX_SEGMENT_VALUE_BYTES)]
SegmentValueMap = Annotated[
    dict[str, SegmentValue | int | None], Meta(max_length=segment_limits.MAX_DIMENSIONS)
]
WithSegments = Annotated[bool, Meta(description="Add the standing in each of the player's segments.")]
PeriodKind = Annotated[
    str,
    Meta(
        pattern=f"^({'|'.join(PERIOD_KINDS)}|{WINDOW_NAME_PATTERN.pattern})$",
        description=f"{', '.join(PERIOD_KINDS)}, or a rolling window such as 7d.",
    ),
]
Ago = Annotated[int, Meta(ge=0, le=MAX_AGO, description="Go back this many periods from `period`.")]
Quantiles = Annotated[list[Annotated[float, Meta(ge=0, le=1)]], Meta(max_length=limits.MAX_QUANTILES)]
RetainCount = Annotated[int, Meta(ge=0, le=10**9)]
ProfileFields = Annotated[
    dict[str, str | int | Annotated[float, _SCORE_RANGE]], Meta(max_length=MAX_PROFILE_FIELDS)
]


class StrictStruct(Struct, forbid_unknown_fields=True):
    """Rejects unknown fields, because ignoring a misspelt one would read or write something else."""
