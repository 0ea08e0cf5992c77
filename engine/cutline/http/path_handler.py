"""Serves one path: authorizes a request, runs its handler, and converts its result or error to a reply."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from time import perf_counter
from typing import Any

from starlette.types import Receive, Scope, Send

from cutline.aio import Board
from cutline.client.backend import get_backend
from cutline.errors import BoardNotFound, CutlineError, InvalidInput
from cutline.http import events, limits
from cutline.http.authorization import Authorizer
from cutline.http.caches import select_view
from cutline.http.downloads import ExportResponse
from cutline.http.endpoint import Endpoint, RequestContext
from cutline.http.events import EventStream
from cutline.http.problems import HttpError, build_error_reply, format_as_http
from cutline.http.responses import HttpReply, encode_json
from cutline.http.service import Service
from cutline.http.tokens import build_forbidden_error
from cutline.model.keywords import keyword_formatter
from cutline.ops.read.segment_membership import is_segment_member

_log = logging.getLogger("cutline.http")


class PathHandler:
    """The ASGI application of one path. With no endpoints, it handles every unknown path."""

    def __init__(
        self, service: Service, authorizer: Authorizer, route: str, endpoints: Sequence[Endpoint]
    ) -> None:
        self._service, self._authorizer, self._route = service, authorizer, route
        self._endpoints = {endpoint.method: endpoint for endpoint in endpoints}
        if "GET" in self._endpoints:
            self._endpoints["HEAD"] = self._endpoints["GET"]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, service = perf_counter(), self._service
        endpoint = self._endpoints.get(scope["method"])
        service.in_flight += 1
        keyword_formatter.set(format_as_http)
        try:
            if endpoint is None:
                raise self._build_routing_error()
            reply = await self._handle_request(endpoint, scope, receive)
        except CutlineError as error:
            reply = build_error_reply(error)
            if reply.status >= 500 and not isinstance(error, HttpError):
                service.log_error(error)
            if reply.status >= 500 and endpoint and endpoint.response_type == events.MEDIA_TYPE:
                reply = events.build_retry_reply(error)
        except Exception:
            _log.exception("%s %s failed", scope["method"], self._route)
            reply = build_error_reply(
                HttpError(500, "internal", "the service failed; its log has the reason")
            )
        finally:
            service.in_flight -= 1
        method = endpoint.method if endpoint else "other"
        service.metrics.observe(method, self._route, reply.status, perf_counter() - started)
        if isinstance(reply, EventStream | ExportResponse):
            await reply(scope, receive, send)
        else:
            await reply.send(send)

    def _build_routing_error(self) -> HttpError:
        if not self._endpoints:
            return HttpError(404, "not_found", "there is no such path; /openapi.json lists them")
        allowed = ", ".join(self._endpoints)
        return HttpError(
            405, "not_allowed", f"this path takes {allowed}", None, [(b"allow", allowed.encode())]
        )

    async def _handle_request(
        self, endpoint: Endpoint, scope: Scope, receive: Receive
    ) -> HttpReply | EventStream | ExportResponse:
        service, headers = self._service, dict(scope["headers"])
        token = (
            None if endpoint.access == "open" else self._authorizer.read_token(headers, scope["query_string"])
        )
        if token is None:
            self._authorizer.authorize(endpoint.access, headers, scope["http_version"])
        elif not endpoint.allows_token:
            raise build_forbidden_error("a player's token does not allow this route", "Authorization")
        if endpoint.needs_redis:
            if service.redis_down:
                raise HttpError(503, "unavailable", "Redis is not answering; nothing changed")
            if service.in_flight > limits.MAX_REQUESTS_IN_FLIGHT:
                raise HttpError(503, "overloaded", "too many requests are waiting; nothing changed")
        arguments = {"params": endpoint.read_params(scope)} if endpoint.takes_params else {}
        if token:
            token.authorize(arguments["params"])
        elif getattr(arguments.get("params"), "profiles", False):
            self._authorizer.authorize("profiles", headers, scope["http_version"])
        elif getattr(arguments.get("params"), "force", False):
            self._authorizer.authorize("admin", headers, scope["http_version"])
        with self._count_player_request(token.player) if token else nullcontext():
            if endpoint.body is not None:
                arguments["body"] = await endpoint.read_body(headers, receive)
            context = RequestContext(service, headers, token)
            if endpoint.takes_board:
                result = await self._call_with_board(endpoint, context, arguments)
            else:
                result = await endpoint.handler(context, **arguments)
        if isinstance(result, HttpReply):
            if_none_match = headers.get(b"if-none-match")
            return result if if_none_match is None else result.apply_if_none_match(if_none_match)
        return result if isinstance(result, EventStream | ExportResponse) else HttpReply(encode_json(result))

    @contextmanager
    def _count_player_request(self, player: str) -> Iterator[None]:
        counts, limit = self._service.in_flight_by_player, limits.REQUESTS_IN_FLIGHT_PER_PLAYER
        if counts[player] >= limit:
            raise HttpError(503, "overloaded", f"a player may have {limit} requests in progress")
        counts[player] += 1
        try:
            yield
        finally:
            counts[player] -= 1
            if not counts[player]:
                del counts[player]

    async def _call_with_board(
        self, endpoint: Endpoint, context: RequestContext, arguments: dict[str, Any]
    ) -> Any:
        boards, params = self._service.boards, arguments["params"]
        board = boards.get_cached(params.board) or await boards.open(params.board)
        try:
            if getattr(params, "ago", 0) and _is_named_season_stale(board, getattr(params, "period", None)):
                await board.refresh_options()
            return await _call_handler(endpoint, context, board, arguments)
        except BoardNotFound, InvalidInput:
            # Nothing was written, and the error may be caused by a stale board definition.
            stale, board = board, await boards.open(params.board)
            if board is stale:
                raise
        return await _call_handler(endpoint, context, board, arguments)


def _is_named_season_stale(board: Board, period: str | None) -> bool:
    """Return whether `period` names a season and the definition has expired.

    `ago` is resolved when the view is created, so it needs a current definition.
    """
    handle = get_backend(board).handle
    return period is not None and handle.calendar.is_season(period) and handle.is_definition_expired()


async def _call_handler(
    endpoint: Endpoint, context: RequestContext, board: Board, arguments: dict[str, Any]
) -> Any:
    """Call the handler on the requested period and segment, if the token may read that segment."""
    params, token = arguments["params"], context.token
    board = select_view(board, params)
    if token and params.segment is not None and not token.grants_segment(params.segment):
        driver, view, _ = get_backend(board)
        if not await driver.run(is_segment_member(view, token.player)):
            detail = "this token's player is not in that segment, and its segments claim does not grant it"
            raise build_forbidden_error(detail, "segment")
    return await endpoint.handler(context, board, **arguments)
