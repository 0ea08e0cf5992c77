"""Errors as RFC 9457 problem documents."""

import re
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any

import msgspec

from cutline import errors
from cutline.errors import CutlineError
from cutline.http.responses import HttpHeader, HttpReply

MEDIA_TYPE = "application/problem+json"
_MAX_DETAIL_CHARS = 500

#: The first that matches applies.
_STATUS_BY_ERROR: list[tuple[type[CutlineError], int]] = [
    (errors.InvalidInput, 422),
    (errors.BoardNotFound, 404),
    (errors.Unavailable, 503),
    (errors.PastExactTier, 422),
    (errors.Conflict, 409),
    (errors.UnsuitableServer, 503),
    (errors.NotFinal, 409),
]
#: The errors that have a code of their own. Any other takes that of its base.
_ERRORS_WITH_CODES = set(errors.__all__) - {"AppliedBefore", "PeriodDropped"}
_UNKNOWN_OUTCOME_DETAIL = (
    "Redis did not answer in time, so the write may or may not have been applied. "
    "A score is safe to send again with the same Idempotency-Key, and a PUT or DELETE as it is"
)
_ROUTE_BY_CALL = {
    "export()": "GET /v1/boards/{board}/export",
    "top()": "GET /v1/boards/{board}/top",
    "db.unban()": "DELETE /v1/bans/{player}",
    "board.promote()": "`cutline promoter`",
}
_VALIDATION_ERROR_PATTERN = re.compile(
    r"(?P<what>.*?)(?: - at `(?:key` in `)?\$\.?(?P<path>[^`]*)`)?", re.DOTALL
)
_FIELD_NAME_PATTERN = re.compile(r"Object (?:missing required|contains unknown) field `(.*)`", re.DOTALL)


class Problem(msgspec.Struct, omit_defaults=True):
    """An RFC 9457 problem document."""

    type: str
    title: str
    status: int
    detail: str
    code: str
    field: str | None = None
    applied: int | None = None
    refused: "list[RefusedRow] | None" = None
    skipped: list[str] | None = None


class RefusedRow(msgspec.Struct):
    """A row of a batch, counted from 0, that was not applied or whose outcome is unknown."""

    index: int
    status: int
    code: str
    detail: str


class HttpError(CutlineError):
    """An error that the service itself raises, with its HTTP status."""

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        field: str | None = None,
        headers: Iterable[HttpHeader] = (),
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code
        self.field = field
        self.headers = list(headers)


def format_as_http(name: str, value: object) -> str:
    """Format an argument or call that a library error suggests as an HTTP client would write it."""
    if name in _ROUTE_BY_CALL:
        return _ROUTE_BY_CALL[name]
    return f"`{name}`" if value is None else f"{name}={msgspec.json.encode(value).decode()}"


def from_validation_error(error: msgspec.ValidationError) -> HttpError:
    """Convert `error` to a 400 reply. msgspec names the field only in its message."""
    match = _VALIDATION_ERROR_PATTERN.fullmatch(str(error))
    assert match is not None
    named = _FIELD_NAME_PATTERN.fullmatch(match["what"])
    # It gives the key of a mapping as "[...]".
    path = (match["path"] or "").removesuffix("[...]")
    field = ".".join(filter(None, [path, named and named[1]])) or "body"
    return HttpError(400, "malformed", f"{field}: {match['what']}", field)


def to_problem(error: CutlineError) -> Problem:
    field, detail = getattr(error, "field", None), str(error)
    if isinstance(error, HttpError):
        status, code = error.status, error.code
    else:
        status = next((status for kind, status in _STATUS_BY_ERROR if isinstance(error, kind)), 500)
        public = next(kind for kind in type(error).__mro__ if kind.__name__ in _ERRORS_WITH_CODES)
        code = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", public.__name__).lower()
        field = field or {"board_not_found": "board", "past_exact_tier": "n"}.get(code)
        if isinstance(error, errors.UnknownOutcome):
            detail = _UNKNOWN_OUTCOME_DETAIL
        elif status == 503 and error.__cause__ is not None and code in ("unavailable", "unsuitable_server"):
            # The Redis client's message names hosts, sockets and users, which belong only in the log.
            detail = "Redis could not serve the request; the service's log has the reason"
    title = HTTPStatus(status).phrase
    return Problem(
        "about:blank", title, status, detail[:_MAX_DETAIL_CHARS], code, field and field[:_MAX_DETAIL_CHARS]
    )


def build_error_reply(error: CutlineError, **members: Any) -> HttpReply:
    problem = msgspec.structs.replace(to_problem(error), **members)
    headers = [(b"cache-control", b"no-store"), *getattr(error, "headers", ())]
    if problem.status == 503:
        headers.append((b"retry-after", b"1"))
    return HttpReply(msgspec.json.encode(problem), MEDIA_TYPE.encode(), problem.status, headers)
