"""Defines one method of one path, and parses a request's parameters and body for its handler."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, get_type_hints
from urllib.parse import unquote

import msgspec
from starlette.types import Receive, Scope

from cutline.http import limits
from cutline.http.authorization import AccessLevel
from cutline.http.fields import StrictStruct
from cutline.http.problems import HttpError, from_validation_error
from cutline.http.service import Service
from cutline.http.tokens import PlayerToken
from cutline.model.values import MAX_SCORE

#: The usual name of a cache buster, and the player token, which `Authorizer` reads.
_IGNORED_QUERY_PARAMS = ("_", "token")


@dataclass(slots=True)
class RequestContext:
    service: Service
    headers: dict[bytes, bytes]
    token: PlayerToken | None


@dataclass
class Endpoint:
    """A handler takes a `RequestContext`, and then any of `board`, `params` and `body` that it declares.

    `board` is the open board, in the period that was asked for. The types of `params` (the path and
    the query) and of `body` are read from the handler's annotations, and its docstring is the summary.
    """

    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    #: The type of the JSON reply, or a tuple of such; a media type or a list of them; None for no content.
    response_type: Any
    access: AccessLevel = "read"
    #: Whether the reply has an ETag.
    has_etag: bool = False
    #: Whether it honours Idempotency-Key.
    idempotent: bool = False
    #: Whether a player's token allows it.
    allows_token: bool = False
    needs_redis: bool = True
    documented: bool = True
    #: The OpenAPI operationId. It defaults to the handler's name.
    operation_id: str | None = None

    params: type[msgspec.Struct] = field(init=False)
    body: Any = field(init=False)

    def __post_init__(self) -> None:
        hints = get_type_hints(self.handler, include_extras=True)
        self.params, self.body = hints.get("params", StrictStruct), hints.get("body")
        self.takes_board, self.takes_params = "board" in hints, "params" in hints
        self.param_fields = msgspec.inspect.type_info(self.params).fields  # type: ignore[attr-defined]
        self._list_params = {each.name for each in self.param_fields if _is_list(each.type)}

    def read_params(self, scope: Scope) -> Any:
        values: dict[str, Any] = {
            name: _decode_url_component(raw, name) for name, raw in scope["path_params"].items()
        }
        if query := scope["query_string"]:
            # A URL path cannot have the segment "." or "..", so such a board name is sent in the query.
            if values.get("board") == "-" and b"&board=" in b"&" + query:
                del values["board"]
            for pair in filter(None, query.decode("latin-1").replace("+", " ").split("&")):
                name, _, raw = pair.partition("=")
                name = _decode_url_component(name, "query")
                if name == "quantiles" and name in self._list_params:
                    values.setdefault(name, []).extend(_decode_url_component(raw, name).split(","))
                elif name in self._list_params:
                    values.setdefault(name, []).append(_decode_url_component(raw, name))
                elif name in values:
                    raise HttpError(400, "malformed", f"{name} is given twice", name)
                elif name not in _IGNORED_QUERY_PARAMS:
                    values[name] = _decode_url_component(raw, name)
        try:
            params = msgspec.convert(values, self.params, strict=False)
        except msgspec.ValidationError as error:
            raise from_validation_error(error) from None
        for name in values:
            if getattr(params, name) is None:
                raise HttpError(400, "malformed", f"{name} cannot be null; leave it out", name)
        return params

    async def read_body(self, headers: dict[bytes, bytes], receive: Receive) -> Any:
        if int(headers.get(b"content-length", 0)) > limits.MAX_BODY_BYTES:
            raise _build_too_large_error()
        # A cross-site page can send a form or plain text without a CORS preflight, but not JSON.
        if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
            raise HttpError(
                415, "not_json", "send the body with Content-Type: application/json", "Content-Type"
            )
        body, more = bytearray(), True
        try:
            async with asyncio.timeout(limits.BODY_TIMEOUT_S):
                while more:
                    message = await receive()
                    if message["type"] != "http.request":
                        raise HttpError(400, "malformed", "the body was truncated", "body")
                    body += message.get("body", b"")
                    more = message.get("more_body", False)
                    if len(body) > limits.MAX_BODY_BYTES:
                        raise _build_too_large_error()
            return msgspec.convert(_parse_json(body), self.body)
        except TimeoutError:
            raise HttpError(
                408, "too_slow", f"the body took over {limits.BODY_TIMEOUT_S:g} s", "body"
            ) from None
        except msgspec.ValidationError as error:
            raise from_validation_error(error) from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise HttpError(400, "malformed", f"the body is not valid JSON: {error}", "body") from None


def _is_list(kind: msgspec.inspect.Type) -> bool:
    choices = kind.types if isinstance(kind, msgspec.inspect.UnionType) else [kind]
    return any(isinstance(choice, msgspec.inspect.ListType) for choice in choices)


def _parse_json(body: bytearray) -> Any:
    float_count = 0

    def parse_float(text: str) -> int | float:
        """Parse an integral number as an int, as JSON Schema does. Some languages always write 5.0."""
        nonlocal float_count
        if (float_count := float_count + 1) > limits.BODY_FLOATS:
            detail = f"a body has at most {limits.BODY_FLOATS:,} numbers with a fraction or an exponent"
            raise HttpError(413, "too_large", detail, "body")
        number = float(text)
        return int(number) if number.is_integer() and abs(number) < MAX_SCORE else number

    return msgspec.json.Decoder(float_hook=parse_float).decode(body)


def _build_too_large_error() -> HttpError:
    return HttpError(413, "too_large", f"a body is at most {limits.MAX_BODY_BYTES:,} bytes", "body")


def _decode_url_component(raw: str, name: str) -> str:
    """Decode strictly, because replacing invalid bytes would make different ids equal."""
    if "%" not in raw and raw.isascii():
        return raw
    try:
        return unquote(raw, "latin-1").encode("latin-1").decode()
    except UnicodeError:
        raise HttpError(400, "malformed", f"{name} is not percent-encoded UTF-8", name) from None
