"""The errors that boards and databases raise."""

from collections.abc import Sequence
from typing import Any

from cutline_base.errors import CutlineError, InvalidInput, MissingExtra

__all__ = [
    "AppliedBefore",
    "BatchError",
    "BoardExists",
    "BoardNotFound",
    "Conflict",
    "CutlineError",
    "FormatError",
    "ImportOverlap",
    "ImportStopped",
    "InvalidInput",
    "JournalFull",
    "MissingExtra",
    "NotFinal",
    "PastExactTier",
    "PeriodClosed",
    "PeriodDropped",
    "PlayerBanned",
    "ReadOnly",
    "RefillPending",
    "ServerFull",
    "StandingUnavailable",
    "Unavailable",
    "UnknownOutcome",
    "UnsuitableServer",
]


class BoardNotFound(CutlineError, LookupError):
    """No board has this name, or the board behind this handle was dropped."""


class Conflict(CutlineError):
    """The request is valid, but conflicts with the board's state. Nothing changed."""


class BoardExists(Conflict):
    """A board of this name exists with other options."""


class PeriodClosed(Conflict):
    """Every period of a write is closed or expired, or a read is of a period that `retain` has dropped."""


class PeriodDropped(Conflict):
    """A period was dropped in the middle of a call that needs all of it."""


class AppliedBefore(Conflict):
    """The idempotency key belongs to an applied write whose player no longer has a standing."""


class PlayerBanned(Conflict):
    """The player is banned from this board."""


class ImportOverlap(Conflict):
    """A file shares rows with an earlier import, and is not provably that import extended."""

    def __init__(self, message: str, new_row_count: int | None = None) -> None:
        super().__init__(message)
        #: The file's rows that `only_new` would add. None if they cannot be determined.
        self.new_row_count = new_row_count


class PastExactTier(CutlineError):
    """A listing requested ranks beyond the exact tier."""


class ReadOnly(CutlineError):
    """A write was attempted on a read-only connection."""


class FormatError(CutlineError):
    """Stored data has a format that this version cannot read."""


class UnsuitableServer(CutlineError):
    """The server's version, settings, modules or permissions do not support the request."""


class Unavailable(CutlineError):
    """Redis could not serve the call before its deadline. Unless a subclass says so, nothing changed."""


class ServerFull(Unavailable):
    """Redis is at its memory limit and rejected the whole write."""


class RefillPending(Unavailable, PastExactTier):
    """The call timed out while the exact tier was being refilled or repaired."""


class JournalFull(Unavailable):
    """The journal's backlog is at its limit, so the whole write was rejected."""


class StandingUnavailable(Unavailable):
    """The write was applied, but another shard did not reply, so it has no standing. Do not repeat it."""


class UnknownOutcome(Unavailable):
    """A write was sent and no reply came in time. `board.settle(error)` finds out whether it applied."""

    #: The data with which `settle` identifies the write.
    receipts: Sequence[Any] = ()


class NotFinal(CutlineError):
    """A period is closed in this region, but writes from `regions` may not have been replicated yet."""

    def __init__(self, message: str, regions: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.regions = tuple(regions)


class ImportStopped(CutlineError):
    """An import was interrupted, and resumes when it is run again. `__cause__` is the reason."""


class BatchError(CutlineError):
    """A batch stopped early. `__cause__` is the reason; rows are numbered from 0.

    The first `applied` rows were applied. On a sharded board so were those in `also_applied`.
    Rows in `unknown` got no reply: `board.settle(error)` resolves them. No other row was applied.
    """

    def __init__(
        self,
        message: str,
        applied: int = 0,
        also_applied: Sequence[int] = (),
        unknown: Sequence[int] = (),
        receipts: Sequence[Any] = (),
        skipped: Sequence[str] = (),
    ) -> None:
        super().__init__(message)
        self.applied = applied
        self.also_applied = also_applied
        self.unknown = unknown
        self.receipts = receipts
        #: The closed or expired periods that skipped a row that other periods applied.
        self.skipped = tuple(skipped)
