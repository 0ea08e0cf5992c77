"""Exact ranks for the top of a board, bounded percentiles for everyone else, on Redis."""

from cutline import aio
from cutline.client.blocking.database import Board, Database
from cutline.client.connection import connect, embedded
from cutline.errors import (
    AppliedBefore,
    BatchError,
    BoardExists,
    BoardNotFound,
    Conflict,
    CutlineError,
    FormatError,
    ImportOverlap,
    ImportStopped,
    InvalidInput,
    JournalFull,
    MissingExtra,
    NotFinal,
    PastExactTier,
    PeriodClosed,
    PeriodDropped,
    PlayerBanned,
    ReadOnly,
    RefillPending,
    ServerFull,
    StandingUnavailable,
    Unavailable,
    UnknownOutcome,
    UnsuitableServer,
)
from cutline.model.health import BoardInfo, RegionInfo, ShardInfo
from cutline.model.options import Options
from cutline.model.periods import Rolling, Schedule, Season
from cutline.model.results import (
    Applied,
    Audit,
    Entry,
    Estimate,
    NextBadge,
    Page,
    PeriodInfo,
    Standing,
    Standings,
    WriteResult,
)
from cutline.model.zones import load_zone
from cutline.ops.admin.erasure import Erased

__all__ = [
    "Applied",
    "AppliedBefore",
    "Audit",
    "BatchError",
    "Board",
    "BoardExists",
    "BoardInfo",
    "BoardNotFound",
    "Conflict",
    "CutlineError",
    "Database",
    "Entry",
    "Erased",
    "Estimate",
    "FormatError",
    "ImportOverlap",
    "ImportStopped",
    "InvalidInput",
    "JournalFull",
    "MissingExtra",
    "NextBadge",
    "NotFinal",
    "Options",
    "Page",
    "PastExactTier",
    "PeriodClosed",
    "PeriodDropped",
    "PeriodInfo",
    "PlayerBanned",
    "ReadOnly",
    "RefillPending",
    "RegionInfo",
    "Rolling",
    "Schedule",
    "Season",
    "ServerFull",
    "ShardInfo",
    "Standing",
    "StandingUnavailable",
    "Standings",
    "Unavailable",
    "UnknownOutcome",
    "UnsuitableServer",
    "WriteResult",
    "aio",
    "connect",
    "embedded",
    "load_zone",
]

# So that tracebacks and help() show the names that users import.
for _name in __all__:
    if _name != "aio":
        globals()[_name].__module__ = __name__
