"""Builds the error for a row that the write script rejected."""

from cutline.errors import Conflict, CutlineError, InvalidInput, PeriodClosed, PlayerBanned
from cutline.model.periods import Rolling
from cutline.ops.core.handle import BoardHandle
from cutline.storage.codec.values import decode_id
from cutline.storage.rows import WriteRows
from cutline.storage.scripts import RejectedRow


def build_rejection_error(handle: BoardHandle, rows: WriteRows, rejected: RejectedRow) -> CutlineError:
    row, reason, period = rejected
    options, board = handle.options, f"board {handle.name!r}"
    player = repr(decode_id(rows.columns["encoded_ids"][row]))
    location = f"period {period!r} of {board}" if period else board
    match reason:
        case "limits":
            limits = {"min_score": options.min_score, "max_score": options.max_score}
            limit_text = " and ".join(
                f"{name} {limit}" for name, limit in limits.items() if limit is not None
            )
            subject = "total" if options.keep == "sum" else "score"
            return InvalidInput(
                f"the {subject} of {player} would be outside the {limit_text} of {board}", "score"
            )
        case "gain":
            return InvalidInput(f"a write may add at most max_gain {options.max_gain} on {board}", "score")
        case "overflow":
            return InvalidInput(
                f"the total of {player} in {location} would be too large: beyond ±2^53", "score"
            )
        case "previous":
            return InvalidInput(
                f"{location} has no count to remove for the previous score of {player}", "previous"
            )
        case "no period" if not rows.columns.get("times", [False] * (row + 1))[row]:
            return InvalidInput(f"no season of {board} is running; name a period", "period")
        case "no period":
            return InvalidInput(f"the time of this write is in none of the chosen periods of {board}", "at")
        case "closed":
            return PeriodClosed(f"{location} is closed")
        case "expired":
            retain_text = f"={options.retain}" if isinstance(options.retain, int) else ""
            return PeriodClosed(f"{location} is older than retain{retain_text} keeps")
        case "which total":
            return build_ambiguous_total_error(handle)
        case "banned":
            return PlayerBanned(f"{player} is banned from {board}")
        case "reused":
            subject = "score or segment" if options.segments else "score"
            return Conflict(f"this idempotency_key was already used for another {subject} of {player}")
    return Conflict(f"a shard of {location} is at its limit of 2^31 - 1 players")


def build_ambiguous_total_error(handle: BoardHandle) -> InvalidInput:
    return InvalidInput(
        f"each period of board {handle.name!r} has its own total, so say which period to set it in"
        + ", and give a rolling window's full name"
        * any(isinstance(x, Rolling) for x in handle.options.periods),
        "period",
    )
