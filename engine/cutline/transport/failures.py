"""Classifies Redis errors as transient or permanent, and translates them into Cutline's errors."""

from collections.abc import Sequence
from typing import Any

from cutline.errors import (
    CutlineError,
    FormatError,
    ServerFull,
    Unavailable,
    UnknownOutcome,
    UnsuitableServer,
)
from cutline.transport.effects import PackedCall
from cutline.transport.redispy import redis_errors

_REROUTE_ERRORS = (
    redis_errors.MovedError,
    redis_errors.ClusterDownError,
    redis_errors.ReadOnlyError,
    redis_errors.MasterDownError,
)
# While a slot is being migrated, its keys are split between two nodes.
_SLOT_MIGRATION_ERRORS = (redis_errors.AskError, redis_errors.TryAgainError)
_TRANSIENT_ERRORS = (redis_errors.NoScriptError, *_SLOT_MIGRATION_ERRORS, *_REROUTE_ERRORS)
# After one of these errors, the client switches to another replica.
UNHEALTHY_NODE_ERRORS = (redis_errors.BusyLoadingError, redis_errors.MasterDownError)
_TRANSIENT_CODES = ("BUSY", "NOREPLICAS", "UNBLOCKED", "LOADING")
_ACCESS_ERRORS = (redis_errors.AuthenticationError, redis_errors.NoPermissionError)


def translate_error(
    call: PackedCall, error: Exception, timeout_s: float, has_connected: bool
) -> CutlineError:
    translated: CutlineError
    reason = "its slot is being moved to another node" if isinstance(error, _SLOT_MIGRATION_ERRORS) else error
    if call.writes and call.outcome_unknown:
        translated = UnknownOutcome(
            f"a write may or may not have been applied ({reason}). Call board.settle(error) to find "
            "out, or repeat it with the same idempotency_key"
        )
    elif isinstance(error, redis_errors.OutOfMemoryError):
        translated = ServerFull("Redis is at its maxmemory and refused the write; nothing changed")
    elif isinstance(error, _ACCESS_ERRORS):
        translated = UnsuitableServer(f"Redis denied access: {error}")
    elif is_transient(error) and not has_connected:
        translated = Unavailable(f"could not reach Redis: {error}")
    elif is_transient(error):
        translated = Unavailable(f"Redis did not serve the call within {timeout_s:g} s: {reason}")
    elif call.script and "damaged page" in str(error):
        translated = FormatError("a page of the board is damaged. Restore the board from a backup")
    elif getattr(error, "status_code", None) == "MISCONF":
        translated = Unavailable(f"Redis cannot save to disk and refuses writes: {error}")
    else:
        translated = UnsuitableServer(
            f"Redis refused the call: {call.script.map_error_lines(str(error)) if call.script else error}"
        )
    translated.__cause__ = error
    return translated


def find_access_error(error: BaseException | None) -> BaseException | None:
    while error is not None and not isinstance(error, _ACCESS_ERRORS):
        error = error.__cause__ or error.__context__
    return error


def needs_topology_refresh(error: Exception) -> bool:
    return isinstance(error, _REROUTE_ERRORS) or not isinstance(error, redis_errors.ResponseError)


def is_transient(result: Any) -> bool:
    if not isinstance(result, Exception) or isinstance(result, _ACCESS_ERRORS):
        return False
    if isinstance(result, redis_errors.ResponseError):
        return isinstance(result, _TRANSIENT_ERRORS) or result.status_code in _TRANSIENT_CODES
    return True


def needs_reconnect(errors: Sequence[Exception]) -> bool:
    """Return whether to reconnect, because after a failover the host name may resolve to a new primary."""
    return any(isinstance(error, redis_errors.ReadOnlyError) for error in errors)
